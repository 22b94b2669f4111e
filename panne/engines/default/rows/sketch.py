"""A few thousand sorted values that stand for a variable, and the knots chosen among them."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from panne.design.arrays import Array

_SIZE = 4096
_TAIL = 32  # values at each end that are always kept, as they may be outliers
_OFFSET = 0.4137  # keeps round data off the thresholds, where rounding would decide
_CODE = 5  # rows
_GAP = 1.5  # an outlier lies this many ranges of the other values away from them


def _starts(ordered: Array) -> Array:
    """Mark the first of each run of equal values."""
    starts = np.empty(len(ordered), bool)
    starts[:1] = True
    np.not_equal(ordered[1:], ordered[:-1], out=starts[1:])
    return starts


@dataclass(frozen=True, eq=False)
class Sketch:
    """Sorted values of a variable, and the rows nearest to each; `exact` if it has no others."""

    values: Array
    counts: Array
    exact: bool

    @classmethod
    def of(cls, x: Array) -> Sketch:
        """Keep every distinct value if there are few, and else order statistics."""
        ordered, rows = np.sort(x), len(x)
        starts = _starts(ordered)
        distinct = np.count_nonzero(starts)
        if distinct == rows <= _SIZE:
            return cls(ordered, np.ones(rows), True)
        if distinct <= _SIZE:
            first = np.flatnonzero(starts)
            return cls(ordered[first], np.diff(first, append=rows).astype(float), True)
        evenly = ordered[0] + (ordered[-1] - ordered[0]) * (np.arange(512) + _OFFSET) / 512
        tail, quantiles = np.arange(_TAIL), np.arange(_SIZE // 2) * rows // (_SIZE // 2)
        ranks = np.concatenate([tail, rows - 1 - tail, quantiles, ordered.searchsorted(evenly)])
        ranks.sort()
        values, ends = (
            ordered[ranks],
            np.concatenate([[0], (ranks[1:] + ranks[:-1] + 1) / 2, [rows]]),
        )
        first = np.flatnonzero(_starts(values))
        return cls(values[first], ends[np.append(first[1:], len(ranks))] - ends[first], False)

    def __add__(self, other: Sketch) -> Sketch:
        values, where = np.unique(np.concatenate([self.values, other.values]), return_inverse=True)
        counts = np.bincount(where, np.concatenate([self.counts, other.counts]), len(values))
        merged = Sketch(values, counts, self.exact and other.exact)
        return merged if len(values) <= 2 * _SIZE else merged.thinned(_SIZE, _TAIL)

    @cached_property
    def ranks(self) -> Array:
        """The share of the rows below the middle of each value."""
        below = self.counts.cumsum()
        return (below - self.counts / 2) / below[-1]

    def groups(self, count: int) -> Array:
        """Assign the values to `count` groups of about equal numbers of rows."""
        return (self.ranks * (count - 1e-7)).astype(np.intp)

    @cached_property
    def core(self) -> tuple[float, float]:
        """The range without the few values that lie far from all the others."""
        x = self.values
        reach = min(len(x) // 10, _TAIL - 2)
        low, high = 0, len(x) - 1
        if reach and (x[-1] - x[0]) > (1 + _GAP) * (x[-1 - reach] - x[reach]):
            top = x[-1 - reach :]
            far = np.flatnonzero(np.diff(top) > _GAP * (top[:-1] - x[reach]))
            high = high - reach + far[0] if len(far) else high
            far = np.flatnonzero(np.diff(x[: reach + 1]) > _GAP * (x[high] - x[1 : reach + 1]))
            low = far[-1] + 1 if len(far) else low
        return float(x[low]), float(x[high])

    @property
    def measured(self) -> tuple[float, float]:
        """The range without a code: a lone far value that several rows share."""
        x, (lower, upper) = self.values, self.core
        low, high = (
            own.sum() == 1 and self.counts[own].sum() >= _CODE for own in (x < lower, x > upper)
        )
        return lower if low else float(x[0]), upper if high else float(x[-1])

    def thinned(self, count: int, tail: int = 1) -> Sketch:
        """Keep about `count` values, at equal steps in the mean of their rank and their place."""
        x, (lower, upper) = self.values, self.core
        place = (x.clip(lower, upper) - lower) / (upper - lower)
        kept = _starts(((self.ranks + place) * ((count - 1) / 2) + _OFFSET).astype(np.intp))
        kept[:tail] = kept[-tail:] = kept[x.searchsorted([lower, upper])] = True
        kept |= (x < lower) | (x > upper)
        values = x[kept]
        previous = kept.cumsum() - 1
        previous += x > np.append(midpoints(values), np.inf)[previous]
        return Sketch(values, np.bincount(previous, self.counts), False)


def midpoints(values: Array) -> Array:
    """Return the borders between sorted values, just off the middle so that no tie is on one."""
    return values[:-1] + (values[1:] - values[:-1]) * 0.500_004_137
