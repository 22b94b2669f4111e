"""Where a numeric variable has values: its range, its far outliers and the gaps before them."""

import re
from typing import NamedTuple

import numpy as np

from panne.design.arrays import Array

_RUNS = 24
_SAMPLE = 2048
_NEAR = 0.1  # of the bulk's width, or of an outlier's distance from the bulk
_CODE = re.compile(r"-9+|-?99+[678]?(\.9+)?|-?(777+|888+)|-9[678]")  # as surveys mark "unknown"


class Extent(NamedTuple):
    """Sorted values, cut into a few runs at their widest gaps. Extents of partitions add up."""

    lows: Array
    highs: Array
    counts: Array

    @classmethod
    def of(cls, x: Array) -> Extent:
        """Summarise finite values, of which there must be some."""
        if len(x) > 4 * _SAMPLE:
            # Only the tails need sorting if a sample finds the middle filled.
            middle = np.sort(x[:: len(x) // _SAMPLE])[_SAMPLE // 100 : -_SAMPLE // 100]
            low, high = float(middle[0]), float(middle[-1])
            steps = np.diff(middle.astype(float))
            if steps.max() < (high - low) / 4 and np.count_nonzero(steps) > _RUNS:
                tails = x[(x < low) | (x > high)]
                inner = cls(np.array([low]), np.array([high]), np.array([len(x) - len(tails)]))
                return inner.merge(cls._of_all(tails)) if len(tails) else inner
        return cls._of_all(x)

    @classmethod
    def _of_all(cls, x: Array) -> Extent:
        ordered = np.sort(x).astype(float, copy=False)
        starts, ends = _cuts(ordered, ordered)
        return cls(ordered[starts], ordered[ends - 1], ends - starts)

    def merge(self, other: Extent) -> Extent:
        lows, highs, counts = map(np.concatenate, zip(self, other, strict=True))
        order = lows.argsort(kind="stable")
        lows, highs = lows[order], np.maximum.accumulate(highs[order])
        starts, ends = _cuts(lows, highs)
        return Extent(lows[starts], highs[ends - 1], np.add.reduceat(counts[order], starts))

    def bulk(self, reach: float = 1.0) -> tuple[int, int]:
        """Return the first and last run of the values that are not far outliers.

        It grows from the middle 60 % of the rows over every gap of at most `reach` times its width.
        """
        ranks, lows, highs = self.counts.cumsum(), self.lows.tolist(), self.highs.tolist()
        first, last = ranks.searchsorted([0.2 * ranks[-1], 0.8 * ranks[-1]]).tolist()
        while True:
            below = lows[first] - highs[first - 1] if first else np.inf
            above = lows[last + 1] - highs[last] if last + 1 < len(lows) else np.inf
            gap, width = min(below, above), highs[last] - lows[first]
            # A heap on one value has no width to judge a gap by.
            if gap == np.inf or 0 < reach * width < gap:
                return first, last
            first, last = (first - 1, last) if below < above else (first, last + 1)

    def gaps(self) -> list[tuple[float, float]]:
        """List the empty stretches beside far outliers, without their edges."""
        first, last = self.bulk()
        if last - first + 1 == len(self.lows):
            return []
        low, high = self.lows[first], self.highs[last]
        margins = _NEAR * np.maximum(np.maximum(self.lows - high, low - self.highs), high - low)
        starts, ends = (self.highs + margins)[:-1], (self.lows - margins)[1:]
        wide = (starts < ends) & (self.lows[1:] - self.highs[:-1] > high - low)
        return list(zip(starts[wide].tolist(), ends[wide].tolist(), strict=True))

    def sentinels(self) -> dict[float, int]:
        """Count the rows at far values that look like codes, and not like a long tail."""
        first, last = self.bulk(3.0)
        low, high = self.lows[first], self.highs[last]
        measured = last - first >= 10 or (self.lows < self.highs)[first : last + 1].any()
        found = {}
        for side in (np.arange(first), np.arange(last + 1, len(self.lows))):
            if len(side) > 3 or (self.lows[side] < self.highs[side]).any():
                continue
            for value, rows in zip(self.lows[side].tolist(), self.counts[side], strict=True):
                heaped = measured and value != 0 and rows >= max(3, 0.01 * self.counts.sum())
                remote = max(value - high, low - value) > 10 * (high - low)
                if _CODE.fullmatch(f"{value:.12g}") or (heaped and remote):
                    found[value] = int(rows)
        return found


def _cuts(lows: Array, highs: Array) -> tuple[Array, Array]:
    """Return where the runs of some sorted stretches start, and where they have ended."""
    with np.errstate(over="ignore"):
        gaps = lows[1:] - highs[:-1]
    cuts = np.flatnonzero(gaps > 0)
    if len(cuts) >= _RUNS:
        cuts = np.sort(cuts[gaps[cuts].argpartition(-_RUNS + 1)[-_RUNS + 1 :]])
    edges = np.concatenate([[0], cuts + 1, [len(lows)]])
    return edges[:-1], edges[1:]
