"""Indicators of a factor's levels."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from panne.design.arrays import Array


@dataclass(frozen=True)
class Levels:
    """One node per level of a factor with `count` levels."""

    count: int

    def matrix(self, inputs: Sequence[Array], extend: bool = False) -> Array:
        return (inputs[0][:, None] == np.arange(self.count)).astype(float)

    def combine(self, inputs: Sequence[Array], weights: Array, extend: bool = False) -> Array:
        values = weights.take(inputs[0], axis=0, mode="clip")
        values[inputs[0] < 0] = 0  # a new level
        return values

    def table(self) -> dict[str, Array]:
        missing = np.full(self.count, np.nan)
        return {"kind": np.full(self.count, "level"), "center": missing, "width": missing}
