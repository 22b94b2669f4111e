"""Harrell's concordance, in time n log n."""

import numpy as np

from panne.design.arrays import Array
from panne.families.cox import RiskSets


def _before(values: Array) -> Array:
    return np.concatenate([np.zeros(1, values.dtype), values.cumsum()])


def _lower(ranks: Array, weights: Array, counts: Array, asked: Array) -> tuple[Array, Array]:
    """Weigh, among the first `counts` rows, those below each `asked` rank, ties by half; and all.

    The rows are split by one bit of their rank after another, as in a wavelet matrix.
    """
    low, high, below, total = 0 * counts, counts, np.zeros(len(asked)), _before(weights)[counts]
    for bit in reversed(range(int(ranks.max()).bit_length())):
        clear, is_set = (ranks >> bit) & 1 == 0, (asked >> bit) & 1 == 1
        zeros, mass = _before(clear.astype(np.intp)), _before(weights * clear)
        below += is_set * (mass[high] - mass[low])
        low, high = (np.where(is_set, zeros[-1] + e - zeros[e], zeros[e]) for e in (low, high))
        order = np.concatenate([np.flatnonzero(clear), np.flatnonzero(~clear)])
        ranks, weights = ranks[order], weights[order]
    mass = _before(weights)
    return below + (mass[high] - mass[low]) / 2, total


def concordance(sets: RiskSets, eta: Array) -> float:
    """Return the share of the pairs in which the earlier event has the higher risk."""
    ranks = np.unique(eta, return_inverse=True)[1]
    weights = np.ones(len(eta)) if sets.prior is None else sets.prior
    # Tied events are not compared, and a row counts only once it has entered.
    ends = [(1, sets.last - sets.outcome.astype(np.intp))]
    sums = np.zeros(2)
    for sign, slots in ends + ([] if sets.first is None else [(-1, sets.first)]):
        order = np.argsort(-slots)
        counts = (-slots[order]).searchsorted(-sets.slots)
        found = _lower(ranks[order], weights[order], counts, ranks[sets.events])
        sums += sign * (np.array(found) @ weights[sets.events])
    return float(sums[0] / sums[1]) if sums[1] > 0 else np.nan
