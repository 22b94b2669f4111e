"""Rows that are copies of each other, as in a bootstrap sample or after a careless join.

They are found in samples of the distinct rows with the smallest hashes (bottom-k sketches),
which are the same however the rows are ordered or partitioned.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from panne.design.arrays import Array, Design

_SAMPLE = 2048
_ODD, _HALF = np.uint64(0x9E3779B97F4A7C15), np.uint64(32)
_SCRAMBLE = 0x9E3779B1  # odd, so that multiplying 32 bits by it can be undone
_LEAST_GROUPS = 20  # fewer sets of copies bear on a few places, not on the whole fit
_AGREEMENT = 0.9  # beyond chance, from which equal rows begin to count as copies
# Where over this proportion of all responses tie, a strong effect alone gives much agreement.
_DISCRETE_CHANCE, _DISCRETE_AGREEMENT = 0.2, 0.99
_MIXED = 0.25  # the least share of neighbouring responses whose predictors differ


def hashed(columns: Iterable[Array], rows: int) -> Array:
    """Return 64 bits for each row."""
    state = np.zeros(rows, np.uint64)
    for column in columns:
        state += column.astype(float, copy=False).view(np.uint64)
        state ^= state >> _HALF
        state *= _ODD
    return state


@dataclass(frozen=True, eq=False)
class Smallest:
    """The smallest distinct keys, at most `size`, and the rows that have each."""

    keys: Array
    counts: Array
    size: int

    @classmethod
    def of(cls, keys: Array, size: int) -> Smallest:
        keys = np.sort(keys)
        starts = np.flatnonzero(np.concatenate([[True], keys[1:] != keys[:-1], [True]]))
        starts = starts[: size + 1 if len(keys) else 1]
        return cls(keys[starts[:-1]], np.diff(starts).astype(float), size)

    def __add__(self, other: Smallest) -> Smallest:
        keys, where = np.unique(np.concatenate([self.keys, other.keys]), return_inverse=True)
        counts = np.bincount(where, np.concatenate([self.counts, other.counts]))
        return Smallest(keys[: self.size], counts[: self.size], self.size)


def _pairs(keys: Array, counts: Array) -> float:
    """Count the ordered pairs of rows with equal keys."""
    sizes = np.bincount(np.unique(keys, return_inverse=True)[1], counts)
    return float(sizes @ (sizes - 1))


def _multiplicity(counts: Array, agreement: float, min_agreement: float = _AGREEMENT) -> float:
    """Return how many times a typical row occurs, as far as equal rows are copies."""
    if len(counts) < _LEAST_GROUPS:
        return 1.0
    counts = np.minimum(counts, np.partition(counts, -_LEAST_GROUPS)[-_LEAST_GROUPS])
    certainty = np.clip(2 * (agreement - min_agreement) / (1 - min_agreement), 0, 1)
    return 1 + float(certainty * (counts @ (counts - 1)) / counts.sum())


@dataclass(frozen=True, eq=False)
class Copies:
    """Samples of the distinct rows: all with some predictors, and all with some responses."""

    by_predictors: Smallest
    by_response: Smallest

    @classmethod
    def of(cls, columns: Sequence[Array], response: Array) -> Copies:
        x, y = (hashed(own, len(response)) >> _HALF for own in (columns, [response]))
        with np.errstate(over="ignore"):
            bits = response.astype(np.float32).view(np.uint32) * np.uint32(_SCRAMBLE)
        return cls(
            Smallest.of(x << _HALF | y, _SAMPLE),
            Smallest.of(bits.astype(np.uint64) << _HALF | x, _SAMPLE),
        )

    def __add__(self, other: Copies) -> Copies:
        return Copies(
            self.by_predictors + other.by_predictors, self.by_response + other.by_response
        )

    def measures(self) -> tuple[float, float]:
        """Return how many times a typical row occurs, and the chance that two responses tie.

        Equal rows are copies if rows with equal predictors hardly ever differ otherwise, or if
        rows with equal responses hardly ever do.
        """
        keys, counts = self.by_predictors.keys, self.by_predictors.counts
        rows, equal = counts.sum(), float(counts @ (counts - 1))
        chance = _pairs(keys << _HALF, counts) / max(rows * (rows - 1), 1.0)
        if not equal or chance == 1:
            return 1.0, chance
        agreement = (equal / _pairs(keys >> _HALF, counts) - chance) / (1 - chance)
        min_agreement = _DISCRETE_AGREEMENT if chance > _DISCRETE_CHANCE else _AGREEMENT
        return max(_multiplicity(counts, agreement, min_agreement), self._from_responses()), chance

    def _from_responses(self) -> float:
        """Compare tied responses with neighbouring ones, which they resemble if by rounding."""
        keys, counts = self.by_response.keys, self.by_response.counts
        bits = (keys >> _HALF).astype(np.uint32) * np.uint32(pow(_SCRAMBLE, -1, 1 << 32))
        _, first, where, patterns = np.unique(bits.view(np.float32), True, True, True)
        alone, repeated = patterns == 1, np.bincount(where, counts) > 1
        predictors = (keys << _HALF)[first[alone]]
        if len(predictors) < _LEAST_GROUPS or not repeated.any():
            return 1.0
        mixed = np.mean(predictors[1:] != predictors[:-1])
        if mixed < _MIXED:
            return 1.0
        return _multiplicity(counts[first[alone]], 1 - np.mean(~alone[repeated]) / mixed)


@dataclass(frozen=True, eq=False)
class Cells:
    """A sample of the distinct predictors with their responses, while all weights are whole."""

    sample: Smallest | None

    @classmethod
    def of(cls, design: Design, columns: Sequence[Array]) -> Cells:
        if design.weights is None or design.follow_up or np.any(design.weights % 1):
            return cls(None)
        x = design.ordinary
        ordinary = x.T if isinstance(x, np.ndarray) else [x @ np.log(np.arange(x.shape[1]) + 2.5)]
        cell, y = (hashed(own, design.rows) for own in ([*columns, *ordinary], [design.response]))
        return cls(Smallest.of(cell >> _HALF << _HALF | y >> _HALF, _SAMPLE))

    def __add__(self, other: Cells) -> Cells:
        return Cells(self.sample and other.sample and self.sample + other.sample)

    def is_table(self) -> bool:
        """Tell whether the rows are those of a table of counts, whose weights are frequencies.

        A table has each response about equally often in every cell: once, or once for each level
        of what the formula leaves out. In a sample those numbers vary as Poisson counts do.
        """
        if self.sample is None:
            return False
        from scipy.special import chdtr

        keys, counts = self.sample.keys, self.sample.counts
        cells = len(np.unique(keys >> _HALF))
        response = np.unique(keys << _HALF, return_inverse=True)[1]
        means = np.bincount(response, counts) / cells
        if counts.sum() < max(1.5 * cells, 2 * len(means), cells * len(means) / 3):
            return False
        if counts.max() == 1:
            return True
        chi2, df = counts @ (counts / means[response]) - counts.sum(), len(means) * (cells - 1)
        return bool(chi2 < df / 3 and chdtr(df, max(chi2, 0.0)) < 0.01)
