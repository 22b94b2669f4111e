"""The effect of the rows in which a term's variable is missing."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from panne.design.arrays import Array
from panne.engines.bases.nodes import LINEAR, Nodes
from panne.engines.default.rows.grid import Grid
from panne.engines.default.rows.passes import TermSums
from panne.engines.default.terms.block import LEVEL_SD, Block, Dictionary, Partial, TestBasis
from panne.engines.default.terms.evidence import NodeFit, Prior, Regression, maximise
from panne.engines.default.terms.factor import Factor
from panne.engines.solution import Component

#: The gap's indicator, less ½.
RAMP = Nodes(np.array([LINEAR]), np.array([0.5]), np.ones(1), 0.0, 1.0, 0.0, 1.0)
_FEW_ROWS = 3  # fewer gaps may just be odd rows, and do not set their own prior
_OF_FEW = np.log(0.25)  # their prior variance, over a row's
_TAKEN = 1e-6  # the share of its information that ordinary columns leave, if they hold the gap


def _share(grid: Grid, mass: Array) -> float:
    return 0.0 if grid.is_varying else float(mass[1] / mass.sum())


@dataclass(frozen=True, eq=False)
class Gap(Block):
    """One node on a variable that is 1 at a gap, with a prior variance of its own."""

    example_term = None

    @classmethod
    def start(cls, grid: Grid, partial: Partial, depth: int) -> Self:
        zero, means = np.zeros(1), np.array([_share(grid, partial.sums.mass) - 0.5])
        prices = 2 * np.sqrt(grid.axes[0].counts.prod(keepdims=True)) / grid.rows
        dictionary = Dictionary(grid, RAMP, RAMP.matrix(grid.points()), means, zero, prices)
        return cls(dictionary, Prior(zero, np.full((1, 1), LEVEL_SD), zero), zero, np.zeros((1, 0)))

    @classmethod
    def screen(cls, grids: Sequence[Grid], sums: Sequence[TermSums], dispersion: float) -> Array:
        return Factor.screen(grids, sums, dispersion)

    @classmethod
    def test_basis(cls, grid: Grid, count: int, information: Array | None) -> TestBasis:
        values = np.array([[0.0], [1.0]]) - _share(grid, grid.axes[0].counts)
        return TestBasis(values, np.ones(1), 0)

    def refitted(self, cavity: Any, threshold: float = -np.inf) -> Self:
        if cavity.own.item() * np.exp(cavity.unit) < _TAKEN * self.grid.rows:  # as by is.na(x)
            return replace(self, fit=None).dropped()
        return super().refitted(cavity, threshold)

    def _first_prior(self, regression: Regression) -> Prior:
        squares = regression.target @ regression.target / regression.noise.estimate(regression.rss)
        return self._at(np.log(max(squares - 1, 1.0)) - regression.log_norms - regression.unit)

    def _at(self, log_variance: Array) -> Prior:
        return self.prior.at(np.minimum(log_variance, 40.0) / LEVEL_SD)

    def _best(self, regression: Regression, start: Prior) -> tuple[Prior, NodeFit]:
        """Shrink the effect by half at most, or an uncertain one would look known to be 0."""
        if self.grid.axes[0].counts.min() < _FEW_ROWS:
            prior = self._at(np.array([_OF_FEW]))
            return prior, regression.fit(prior.log_variances)
        prior, fit = maximise(regression, start)
        least = np.minimum(-regression.log_norms - regression.unit, 0.0)
        if prior.log_variances < least:
            return prior, regression.fit(least)._replace(evidence=fit.evidence)
        return prior, fit

    def under(self, deviations: Array, metric: Array | None = None) -> Self:
        return Block.under(self, deviations, np.eye(1) / (deviations + 1e-300))

    def component(self, nodes: Array, partial: Partial) -> Component:
        return Component("linear", RAMP, self.weights, self.dictionary.means)
