"""Dunn and Smyth's series for the Tweedie density, at a power between 1 and 2.

With t = weight * y ** (2 - power) / dispersion, the log density at a mean of y itself is a
function of log t alone, less log y.
"""

import numpy as np
from scipy.special import gammaln

from panne.design.arrays import Array

_WINDOW = np.arange(-32, 41)  # terms around the largest
_SADDLEPOINT = 1e6  # amounts in a sum, from which the series loses more digits than it gains
_SPACING = 0.005  # of log t, in the table that stands in for many rows


def series(log_t: Array, power: float) -> tuple[Array, Array, Array]:
    """Return the log of y times the density at the mean y, and two derivatives in log t."""
    shape, log_rate = (2 - power) / (power - 1), log_t - np.log(2 - power)
    far = log_rate > np.log(_SADDLEPOINT)
    log_rate = np.where(far, 0.0, log_rate)
    rate = np.exp(log_rate)
    # The terms form a bell, so where it is wide every few of them give the same sum.
    stride = np.where(rate > 25, np.floor(np.sqrt(rate * (power - 1)) / 1.2), 1).clip(1)
    counts = np.maximum(np.rint(rate), 1 - _WINDOW[0] * (stride == 1))[:, None]
    counts = counts + stride[:, None] * _WINDOW
    valid, counts = counts >= 1, counts.clip(1)
    if (most := int(counts.max(initial=1))) < counts.size:
        each = np.arange(1.0, most + 1)
        divisors = (gammaln(each + 1) + gammaln(each * shape))[counts.astype(np.intp) - 1]
    else:
        divisors = gammaln(counts + 1) + gammaln(counts * shape)
    terms = counts * ((1 + shape) * log_rate + shape * np.log(shape))[:, None] - divisors
    largest = terms.max(axis=1)
    shares = np.exp(np.maximum(terms - largest[:, None], -50)) * valid
    total, excess = shares.sum(axis=1), counts - rate[:, None]
    first = np.einsum("ij,ij->i", shares, excess) / total
    variance = np.einsum("ij,ij,ij->i", shares, excess, excess) / total - first * first
    value = largest + np.log(total * stride) - (1 + shape) * rate
    return (
        np.where(far, (log_t - np.log(2 * np.pi)) / 2, value),
        np.where(far, 0.5, (1 + shape) * first),
        np.where(far, 0.0, (1 + shape) * ((1 + shape) * variance - rate)),
    )


def summed_series(log_t: Array, power: float) -> float:
    """Add up the values of `series`; for many rows, from its Taylor expansions on a lattice."""
    if len(log_t) < 1000:
        return float(series(log_t, power)[0].sum())
    steps = np.rint(log_t / _SPACING)
    rest, least = log_t - steps * _SPACING, steps.min()
    places = (steps - least).astype(np.intp)
    sums = [np.bincount(places, weights) for weights in (None, rest, rest * rest / 2)]
    used = np.flatnonzero(sums[0])
    parts = series((used + least) * _SPACING, power)
    return float(sum(own[used] @ part for own, part in zip(sums, parts, strict=True)))
