"""The functions of a term whose variables were missing in some of the fitted rows."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from panne.design.arrays import Array
from panne.design.by_levels import gaps_of


@dataclass(frozen=True)
class Gapped:
    """Centred functions that are 0 at a gap, and last of all the gap's indicator.

    Attributes
    ----------
    known : Basis or None
        The functions of the known values; None if only the gap has an effect.
    means : ndarray
        Their means over the rows with known values.
    """

    known: Any
    means: Array

    def matrix(self, inputs: Sequence[Array], extend: bool = False) -> Array:
        return self.combine(inputs, np.eye(len(self.means) + 1), extend)

    def combine(self, inputs: Sequence[Array], weights: Array, extend: bool = False) -> Array:
        gaps = gaps_of(inputs)
        values = np.multiply.outer(gaps, weights[-1]).astype(float, copy=False)
        if self.known is not None:
            own = self.known.combine([x[~gaps] for x in inputs], weights[:-1], extend)
            values[~gaps] = own - self.means @ weights[:-1]
        return values

    def table(self) -> dict[str, Array]:
        empty = dict.fromkeys(("center", "width"), np.zeros(0)) | {"kind": np.zeros(0, str)}
        table = empty if self.known is None else self.known.table()
        return {k: np.append(own, "gap" if k == "kind" else np.nan) for k, own in table.items()}
