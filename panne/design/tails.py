"""The two ends of a numeric response, and the values that are out of line even for a heavy tail."""

import math
from typing import NamedTuple

import numpy as np

from panne.design.arrays import Array

WILD = 10.0  # times as far out as all the others
_KEPT = 128  # different values at each end
_SAMPLE = 1 << 14
_SPACINGS = 20  # that measure how heavy the tail is
_CHANCE = 0.003  # of such a gap in a Pareto tail of any index


class Tails(NamedTuple):
    """The least and the greatest different values, with their rows. Tails of partitions add up."""

    values: Array
    counts: Array
    rows: int
    total: float

    @classmethod
    def of(cls, y: Array) -> Tails:
        """Summarise finite values."""
        ends = y
        if len(y) > 2 * _SAMPLE and len(seen := np.unique(y[:: len(y) // _SAMPLE])) > 2 * _KEPT:
            ends = y[(y <= seen[_KEPT]) | (y >= seen[-_KEPT - 1])]  # only these need sorting
        values, counts = np.unique(ends, return_counts=True)
        with np.errstate(over="ignore", invalid="ignore"):
            return cls(_ends(values), _ends(counts), len(y), float(y.sum()))

    def merge(self, other: Tails) -> Tails:
        values, places = np.unique(np.append(self.values, other.values), return_inverse=True)
        counts = np.bincount(places, np.append(self.counts, other.counts)).astype(int)
        return Tails(_ends(values), _ends(counts), self.rows + other.rows, self.total + other.total)

    @property
    def is_heaped(self) -> bool:
        """Whether most rows have one value, as sparse counts and claims do."""
        return bool(2 * self.counts.max() > self.rows)

    def center(self) -> float:
        """Return the midpoint of the values between the tails; with few values, the median."""
        below, above = self.counts[:_KEPT].cumsum(), self.counts[: -_KEPT - 1 : -1].cumsum()
        low, high = (min(int(c.searchsorted(self.rows / 2)), len(c) - 1) for c in (below, above))
        return float(self.values[low] / 2 + self.values[-1 - high] / 2)

    def small_event(self) -> float:
        """Return a positive value that few of the positive values are below."""
        values, counts = self.values[:_KEPT], self.counts[:_KEPT] * (self.values[:_KEPT] > 0)
        events = self.rows - self.counts[self.values <= 0].sum()
        return float(values[min(int(counts.cumsum().searchsorted(events / 10)), len(values) - 1)])

    def wild(self) -> Array:
        """Return the values that stand apart from all the others."""
        distances = np.abs(self.values - self.center())
        order = distances.argsort()[::-1]
        return self.values[order[: count_apart(distances[order], self.counts[order], self.rows)]]

    def grand_total(self, tolerance: float) -> Array:
        """Return the value that is the sum of all the others, if there is one."""
        last, before = (-1, -2) if self.total > 0 else (0, 1)
        value = self.values[last]
        if self.counts[last] > 1 or self.rows - self.counts[self.values == 0].sum() <= 10:
            return self.values[:0]
        # Among a few, or beside another as large, it could be a coincidence.
        alone = abs(value) > 2 * abs(self.values[before])
        is_sum = abs(self.total - 2 * value) <= tolerance * abs(value)
        return np.array([value] if alone and is_sum else [])


def _ends(values: Array) -> Array:
    return values if len(values) <= 2 * _KEPT else np.append(values[:_KEPT], values[-_KEPT:])


def most_wild(rows: int) -> int:
    """Return how many rows can be wild; more would be a part of the distribution."""
    return math.ceil(rows / 100)


def count_apart(
    distances: Array, counts: Array, rows: int, ratio: float = WILD, chance: float = _CHANCE
) -> int:
    """Count the first of some falling distances, each of `counts` rows, that a gap sets apart.

    In a Pareto tail the k-th spacing of the logs is exponential with mean 1/(k·index), so the
    next spacings tell how wide an honest gap can be.
    """
    for last in np.flatnonzero(distances[:-1] / ratio > distances[1:])[::-1].tolist():
        beyond, inner = int(counts[: last + 1].sum()), slice(last + 1, last + 2 + _SPACINGS)
        others = rows - beyond - int(counts[distances == 0].sum())
        spacings = min(_SPACINGS, others // 2)
        if beyond > most_wild(rows) or spacings < 4:
            continue
        rest = np.repeat(distances[inner], np.minimum(counts[inner], spacings + 1))
        if len(rest) <= spacings or not rest[spacings]:
            continue
        # Counts hide their spacings in ties, so each stands for the half step below it too.
        steps = -np.diff(distances[inner], append=0)
        bases = rest - np.minimum(steps[steps > 0].min(), rest) / 2
        # A heavy tail on a light bulk shows only in the first few.
        hill = max(np.log(rest[:count] / bases[count]).mean() for count in (4, spacings))
        gap = (last + 1) * (np.log(distances[last]) - np.log(rest[0]))
        share = chance / (last + 1) ** 2  # every place is another chance of a gap
        if gap > hill * spacings * (share ** (-1 / spacings) - 1):
            return last + 1
    return 0
