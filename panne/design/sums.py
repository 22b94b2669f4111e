"""Combining what the partitions of a data set have found."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from panne.design.arrays import Array


def add(first: Any, second: Any) -> Any:
    """Add two nests of sums. A key that one of them lacks counts as zero there."""
    if hasattr(first, "merge"):
        return first.merge(second)
    if isinstance(first, dict):
        return first | {k: add(first[k], v) if k in first else v for k, v in second.items()}
    if isinstance(first, list | tuple):
        parts = [add(a, b) for a, b in zip(first, second, strict=True)]
        return first._make(parts) if hasattr(first, "_make") else parts
    return None if first is None else first + second


@dataclass(frozen=True, eq=False)
class Largest:
    """Values of which a pass keeps the largest, rather than the sum."""

    values: Array

    def __add__(self, other: Largest) -> Largest:
        return Largest(np.maximum(self.values, other.values))


@dataclass(frozen=True, eq=False)
class Gathered:
    """Columns of some rows, to which those of the next partition are appended."""

    columns: list[Array]

    def __add__(self, other: Gathered) -> Gathered:
        return Gathered(list(map(np.append, self.columns, other.columns, strict=True)))
