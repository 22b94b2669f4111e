"""A surface in two numbers, made of products of centred nodes."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from panne.design.arrays import Array
from panne.engines.bases import surface
from panne.engines.bases.nodes import LINEAR, Nodes
from panne.engines.default.rows.grid import Grid
from panne.engines.default.rows.passes import TermSums
from panne.engines.default.terms.axis import Axis, waves
from panne.engines.default.terms.block import (
    LEVEL_SD,
    Block,
    Dictionary,
    Finding,
    Partial,
    TestBasis,
    surprisal,
)
from panne.engines.default.terms.evidence import Prior, Regression
from panne.engines.default.terms.flat_prior import build_weighted_design
from panne.engines.default.terms.placement import thinned
from panne.engines.default.terms.spline import PRICE_POWER
from panne.engines.solution import Component

_WAVES, _FINE_WAVES = (1, 2, 3, 5), (8, 12)
_MOST_PRODUCTS = 700
_DEEPEST = 4
_DETAIL = 11.0  # the surprisal of the fine waves that calls for a rougher prior


def _interaction_test(score: Array, variance: Array, counts: Sequence[int]) -> tuple[float, float]:
    """Test a two-way table of scores for more than its margins: the surprisal and chi-squared.

    Each test is on the products of so many cosines along the two sides.
    """
    total, sides = variance.sum() + 1e-300, []
    for margin in (variance.sum(axis=1), variance.sum(axis=0)):
        ranks = (margin.cumsum() - margin / 2) / total
        orders = np.arange(1, min(int(np.count_nonzero(margin)), max(counts) + 1))
        values = np.cos(np.pi * ranks[:, None] * orders)
        sides.append(values - margin @ values / total)
    first, second = sides
    squares = (first.T @ score @ second) ** 2 / ((first**2).T @ variance @ second**2 + 1e-300)
    if not squares.size:
        return 0.0, 0.0
    corners = [squares[:k, :k] for k in counts]
    chi2 = np.array([corner.sum() for corner in corners])
    tests = surprisal(chi2, np.array([corner.size for corner in corners]))
    return float(tests.max()), float(chi2[tests.argmax()])


def _margin(grid: Grid, side: int, depth: int, mass: Array) -> tuple[Nodes, Array, Array, Array]:
    """Return one variable's nodes, with their means, effective log widths and depths."""
    axis = Axis(grid, side)
    centers, spacings, depths, density = axis.candidates(depth)
    wanted = (spacings <= 0.5) & (centers / spacings % 1 == 0)
    order = np.flatnonzero(wanted)[np.argsort(depths[wanted], kind="stable")]
    kinds = np.append(LINEAR, np.full(len(order), axis.kind))
    widths = np.append(1, spacings[order] * axis.span)
    nodes = axis.nodes(kinds, np.append(0.5, centers[order]), widths)
    shares = mass.reshape(len(grid.axes[0].values), -1).sum(axis=1 - side) / mass.sum()
    effective = np.append(-np.log(axis.spread()), 2 * np.log(spacings[order]) + density[order]) / 2
    return nodes, shares @ nodes.within(axis.knots.values), effective, np.append(0, depths[order])


@dataclass(frozen=True, eq=False)
class Surface(Block):
    """An interaction, without the main effects of its variables."""

    example_term = "s(x, v)"
    roughened: bool = False

    @classmethod
    def start(cls, grid: Grid, partial: Partial, depth: int) -> Self:
        return cls._at_depth(grid, partial.sums.mass, 2)

    @classmethod
    def _at_depth(cls, grid: Grid, mass: Array, depth: int) -> Self:
        (first, *one), (second, *two) = (_margin(grid, side, depth, mass) for side in (0, 1))
        a, b = np.indices((len(first.kinds), len(second.kinds))).reshape(2, -1)
        depths, total = np.maximum(one[2][a], two[2][b]), one[2][a] + two[2][b]
        # Products that are fine in both directions are the first to go, a whole depth at a time.
        limit = np.sort(total)[_MOST_PRODUCTS] if len(total) > _MOST_PRODUCTS else np.inf
        a, b, depths = a[total < limit], b[total < limit], depths[total < limit]
        basis = surface.Surface(first, second, one[0], two[0], np.column_stack([a, b]))
        widths, zeros = np.column_stack([one[1][a], two[1][b]]) + np.log(2), np.zeros(len(a))
        area, bilinear = widths.sum(axis=1), (a == 0) & (b == 0)
        covariates = [zeros + LEVEL_SD, 1.5 * area, *widths.T, 3 * bilinear, a == 0, b == 0]
        prior = Prior(4 * area, np.column_stack(covariates), np.zeros(len(covariates)))
        prices, depths = (
            np.exp(PRICE_POWER * (area - np.log(4))) / 4,
            np.where(bilinear, -np.inf, depths),
        )
        dictionary = Dictionary(grid, basis, basis.matrix(grid.points()), zeros, depths, prices)
        return cls(dictionary, prior, zeros, np.zeros((len(a), 0)), depth)

    @classmethod
    def screen(cls, grids: Sequence[Grid], sums: Sequence[TermSums], dispersion: float) -> Array:
        found = np.zeros((len(grids), 4))
        for row, (grid, own) in enumerate(zip(grids, sums, strict=True)):
            shape = (len(grid.axes[0].values), -1)
            tables = own.score.reshape(shape), dispersion * own.weight.clip(0).reshape(shape)
            detail = _interaction_test(*tables, _FINE_WAVES)[0]
            found[row] = *_interaction_test(*tables, (*_WAVES, *_FINE_WAVES)), detail, 3
        return found

    @classmethod
    def test_basis(cls, grid: Grid, count: int, information: Array | None) -> TestBasis:
        sides = zip(grid.axes, grid.sketches, strict=True)
        first, second = (waves(knots, sketch.core, int(np.sqrt(count))) for knots, sketch in sides)
        ranks = np.outer(np.arange(first.shape[1]) + 1, np.arange(second.shape[1]) + 1).ravel()
        order = np.argsort(ranks, kind="stable")
        return TestBasis(np.kron(first, second)[:, order], 1 / ranks[order], 1)

    def _first_prior(self, regression: Regression) -> Prior:
        total = float(regression.target @ regression.target)
        dispersion = regression.noise.estimate(regression.rss - total / 2)
        chi2, hyper = total / dispersion - len(regression.target), np.zeros(len(self.prior.hyper))
        hyper[:2] = (np.log(max(chi2, 2.0) / self.grid.rows) + 1) / LEVEL_SD, -2.5 * self.roughened
        return self.prior.at(hyper)

    def grown(self, partial: Partial, finding: Finding, deepest: int) -> Self:
        block = self
        if finding.detail > _DETAIL and not self.roughened:
            # From a smooth prior, a surface that is all detail would look like nothing.
            rough = replace(self._down_to(max(3, self.depth), partial), roughened=True, fit=None)
            rough = rough.refitted(partial.cavity(rough.dictionary))
            gain = rough.evidence - self.refitted(partial.cavity(self.dictionary)).evidence
            block = rough if gain > 2 else replace(self, roughened=True)
        while block.depth < _DEEPEST and block.is_finest_in_use():
            deeper = block._down_to(block.depth + 1, partial)
            same = deeper.dictionary is block.dictionary
            block = deeper if same else deeper.refitted(partial.cavity(deeper.dictionary))
        return block

    def _down_to(self, depth: int, partial: Partial) -> Self:
        deeper = self._at_depth(self.grid, partial.sums.mass, depth)
        old, new = (
            list(zip(*(c.tolist() for c in each.dictionary.basis.table().values()), strict=True))
            for each in (self, deeper)
        )
        weights = dict(zip(old, self.weights, strict=True))
        if not weights.keys() < set(new):  # the limit on products leaves no room
            return replace(self, depth=depth)
        return replace(
            deeper,
            prior=deeper.prior.at(self.prior.hyper),
            weights=np.array([weights.get(key, 0.0) for key in new]),
            root=np.zeros((len(new), 1)),
            fit=self.fit,
            roughened=self.roughened,
        )

    def redrawn(self, partial: Partial, place: bool) -> Self:
        if self.flat_directions is None:
            design = self.dictionary.matrix * np.sqrt(partial.weight)[:, None]
        else:
            design = build_weighted_design(self, partial.weight)
        allowed = self.thinning_error(partial)
        weights = thinned(design.T @ design, self.weights, self.marginal_deviations, allowed)
        return replace(self, weights=weights)

    def component(self, nodes: Array, partial: Partial) -> Component:
        basis = replace(self.dictionary.basis, pairs=self.dictionary.basis.pairs[nodes])
        return Component("smooth", basis, self.weights[nodes], self.dictionary.means[nodes])
