"""Values that many rows share, each of which may carry an effect of its own: a batch, a recipe.

A curve that followed those effects would need a node for every value, and could not be read.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from panne.design.arrays import Array
from panne.engines.bases.nodes import REPEAT
from panne.engines.default.rows.grid import Grid
from panne.engines.default.rows.passes import TermSums
from panne.engines.default.terms.axis import Axis
from panne.engines.default.terms.block import Functions, Partial
from panne.engines.default.terms.evidence import Prior
from panne.engines.default.terms.factor import Factor
from panne.engines.solution import Component

# The effects of fewer values are the curve itself. But a curve through unevenly spaced ones
# would swing wildly between them.
_LEAST_EVEN, _LEAST_VALUES = 64, 8
# Residuals must scatter 2 standard errors more than their noise, and neighbours' differences,
# which overlap, 3.
_CLEAR, _CLEAR_APART = 2 * 2**0.5, 3 * 2.0
_COVERED = 1 / 3  # of the rows, below which the effects of a few values would change little
_CLIP = 9.0  # of a squared z-score, so that a few jumps do not count as scatter


def _inner(grid: Grid) -> Array:
    """Mark the values within the core. Those at its ends belong to the curve, which holds them."""
    x, (lower, upper) = grid.axes[0].values, grid.sketches[0].core
    return (x > lower) & (x < upper)


def _variance(squares: Array, own: Array, clear: float) -> float:
    """Estimate by how much squares exceed their `own` means; 0 unless that is `clear`."""
    variance = 0.0
    for step in range(8):
        precision = 1 / (own + variance)
        excess = precision @ (np.minimum(squares * precision, _CLIP) - 1)
        if not step and excess <= clear * np.sqrt(precision @ precision):
            return 0.0
        variance = max(variance + excess / (precision @ precision), 0.0)
    return variance


def repeat_variance(grid: Grid, partial: Partial) -> float:
    """Estimate the effects' variance over the dispersion; 0 unless there is a sign of it.

    What sets a value apart from its neighbours shows even once a curve has followed it. Its mean
    residual is the keener sign among single rows, but on an even grid it rather means detail.
    """
    plain = grid.term.by is None and grid.term.period is None and grid.term.shape is None
    if not (plain and grid.exact and _LEAST_VALUES <= grid.size <= grid.rows / 1.5):
        return 0.0
    gaps = np.diff(grid.axes[0].values)
    uneven = gaps.min() <= np.median(gaps) / 3
    if not uneven and grid.size < _LEAST_EVEN:
        return 0.0
    weight = partial.weight[1:-1] + 1e-300
    mean, noise = partial.target[1:-1] / weight, 1 / weight
    left = gaps[2:-1] / (gaps[1:-2] + gaps[2:-1])
    right, multiple = 1 - left, 1 + left**2 + (1 - left) ** 2
    squares = (left * mean[:-2] + right * mean[2:] - mean[1:-1]) ** 2 / partial.dispersion
    own = noise[1:-1] + left**2 * noise[:-2] + right**2 * noise[2:]
    variance = _variance(squares / multiple, own / multiple, _CLEAR_APART)
    if variance or not uneven:
        return variance
    return _variance((partial.sums.score[1:-1] * noise) ** 2 / partial.dispersion, noise, _CLEAR)


def beside_repeats(grid: Grid, partial: Partial, variance: float) -> Partial:
    """Integrate effects of that variance out of a curve's regression."""
    score, weight, mass, squares, spread = partial.sums
    assert squares is not None
    share = 1 / (1 + variance * partial.weight * _inner(grid))
    return replace(
        partial, sums=TermSums(score * share, weight * share, mass, squares * share**2, spread)
    )


@dataclass(frozen=True, eq=False)
class Repeats(Factor):
    """A shrunk effect for each value of a number, beside its curve."""

    is_companion = True

    @classmethod
    def start(cls, grid: Grid, partial: Partial, depth: int) -> Self:
        block = super().start(grid, partial, depth)
        return replace(block, prior=block.prior.without(~_inner(grid)))

    def narrowed(self, most: int) -> Self | None:
        """Keep the effects of only the values with most rows, which matter most."""
        if self.grid.size <= most:
            return self
        counts = self.grid.axes[0].counts * _inner(self.grid)
        chosen = np.sort(np.argsort(-counts, kind="stable")[:most])
        if counts[chosen].sum() < _COVERED * counts.sum():
            return None
        matrix, zeros = 1.0 * (np.arange(self.grid.size)[:, None] == chosen), np.zeros(most)
        prior = Prior(self.prior.mean[chosen], self.prior.covariates[chosen], self.prior.hyper)
        dictionary = Functions(self.grid, None, matrix, zeros, zeros, zeros)
        return replace(
            self, dictionary=dictionary, prior=prior, weights=zeros, root=self.root[chosen]
        )

    def component(self, nodes: Array, partial: Partial) -> Component:
        x, shares = self.grid.axes[0].values, partial.sums.mass / partial.sums.mass.sum()
        gaps = np.minimum(np.diff(x, prepend=-np.inf), np.diff(x, append=np.inf))
        x, gaps, shares = (self.columns.project(own)[nodes] for own in (x, gaps, shares))
        basis = Axis(self.grid).nodes(np.full(len(gaps), REPEAT), gaps, gaps)
        basis = replace(basis, centers=x, widths=gaps / 1000)
        shares = shares * self.grid.term.is_everywhere
        note = "repeated values have effects of their own"
        return Component("smooth", basis, self.weights[nodes], shares, note=note)
