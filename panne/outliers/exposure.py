"""How much of a row's distance its offset or its weight accounts for."""

import operator
from dataclasses import dataclass

import numpy as np

from panne.design.arrays import Array, Design, Partitions
from panne.families import Family


@dataclass(frozen=True)
class Exposure:
    """A typical row's offset and log weight.

    A large exposure or a small weight brings a row nearer. The reverse moves none further out, or
    one event in a moment, and any row with a large sampling weight, would be wild.
    """

    family: Family
    offset: float
    log_weight: float

    @classmethod
    def of(cls, partitions: Partitions[Design], family: Family) -> Exposure:
        rows, offset, log_weight = partitions.reduce(_sums, operator.add)
        return cls(family, offset / rows, log_weight / rows)

    def typical(self, values: Array, design: Design) -> Array:
        """Return responses or means as they would be at the typical offset."""
        if design.offset is None or self.family.link not in ("identity", "log"):
            return values
        excess = design.offset - self.offset
        return values * np.exp(-excess.clip(0)) if self.family.link == "log" else values - excess

    def discounted(self, distances: Array, design: Design) -> Array:
        """Shorten the distances of light rows."""
        if design.weights is None:
            return distances
        share = np.minimum(design.weights / np.exp(self.log_weight), 1.0)
        # A rate is one event over its weight, where a mean's error goes with the root.
        return distances * (share if self.family.allows_zero else np.sqrt(share))


def _sums(design: Design) -> Array:
    offset = 0.0 if design.offset is None else design.offset.sum()
    return np.array(
        [design.rows, offset, 0.0 if design.weights is None else np.log(design.weights).sum()]
    )
