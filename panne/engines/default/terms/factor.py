"""A factor whose effects are shrunk together."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from panne.design.arrays import Array
from panne.engines.bases.levels import Levels
from panne.engines.default.rows.grid import Grid
from panne.engines.default.rows.passes import TermSums
from panne.engines.default.terms.block import (
    LEVEL_SD,
    Block,
    Dictionary,
    Partial,
    TestBasis,
    surprisal,
)
from panne.engines.default.terms.evidence import FREE, NodeFit, Prior, maximise
from panne.engines.solution import Component

_PRECISE = 0.003  # a gain in the evidence; the variance is in the errors of ordinary terms
_FEW_ROWS = 3
_ODD = 12.0  # times the mean of the squared effects, but a quarter to a half of their sum


@dataclass(frozen=True, eq=False)
class Factor(Block):
    """An indicator for each level, all with one prior variance."""

    example_term = "s(h)"
    has_indicators = True

    @classmethod
    def start(cls, grid: Grid, partial: Partial, depth: int) -> Self:
        zeros = np.zeros(grid.size)
        dictionary = Dictionary(grid, Levels(grid.size), None, zeros, zeros, zeros)
        prior = Prior(zeros, np.full((grid.size, 1), LEVEL_SD), np.zeros(1))
        return cls(dictionary, prior, zeros, np.zeros((grid.size, 0)))

    @classmethod
    def screen(cls, grids: Sequence[Grid], sums: Sequence[TermSums], dispersion: float) -> Array:
        found, df = np.zeros((len(grids), 4)), np.zeros(len(grids))
        for row, (score, weight, *_) in enumerate(sums):
            between = score @ (score / (weight + 1e-300)) - score.sum() ** 2 / (
                weight.sum() + 1e-300
            )
            found[row, 1], df[row] = between / dispersion, np.count_nonzero(weight) - 1
        found[:, 0] = surprisal(found[:, 1], df)
        return found

    @classmethod
    def test_basis(cls, grid: Grid, count: int, information: Array | None) -> TestBasis:
        if information is None:
            return TestBasis(None, np.ones(grid.size), 0)
        # One event in a level that expects almost none is far from normal, and no proof.
        return TestBasis(None, information / (information + 2), 0)

    def _first_prior(self, regression: Any) -> Prior:
        """Take one step of expectation-maximisation from a prior as informative as a level."""
        typical = -np.log(np.exp(regression.log_norms).mean()) - regression.unit
        fit = regression.fit(self.prior.mean + typical)
        ratio = fit.standardised @ fit.standardised / fit.dispersion / (fit.edf.sum() + 1e-300)
        return self.prior.at(np.array([typical + 2 * np.log(np.clip(ratio, 0.3, 1e3))]) / LEVEL_SD)

    def _best(self, regression: Any, start: Prior) -> tuple[Prior, NodeFit]:
        """Keep a level of one or two rows, which may just be odd, from setting the variance."""
        prior, fit = maximise(regression, start, _PRECISE)
        sparse = self.columns.project(self.grid.axes[0].counts) < _FEW_ROWS
        squares = fit.standardised**2
        odd = sparse & (squares > np.clip(_ODD / len(squares), 0.25, 0.5) * squares.sum())
        if not odd.any() or sparse.mean() > 0.5:  # among small levels, a small one is not odd
            return prior, fit
        # With free effects of their own, such levels say nothing about the others.
        free = np.where(odd, FREE - regression.log_norms - regression.unit, -np.inf)
        apart = Prior(
            np.where(odd, free, prior.mean), prior.covariates * ~odd[:, None], prior.hyper
        )
        others, with_all = maximise(regression, apart)
        prior, evidence = prior.at(others.hyper), with_all.evidence - regression.fit(free).evidence
        return prior, regression.fit(prior.log_variances)._replace(evidence=evidence)

    def _metric(self, cavity: Any) -> None:
        return None

    def under(self, deviations: Array, metric: Array | None = None) -> Self:
        return replace(self, root=deviations, deviations=deviations)

    def as_lasso(self, partial: Partial, deviations: Array) -> Self:
        return self.under(np.sqrt(np.mean(deviations**2)) * np.isfinite(self.prior.mean))

    def lasso_nodes(self, partial: Partial) -> tuple[Array | None, Array, Array]:
        """Return one node: the shrunk effects, with standard deviation 1."""
        score, weight, mass = map(
            self.columns.project, (partial.sums.score, partial.weight, partial.sums.mass)
        )
        variance = self.root**2 if self.is_kept else 1 / (weight.mean() + 1e-300)
        precision = weight + 1 / (variance + 1e-300)
        effects = (
            self.weights if self.weights.any() else score / precision * np.isfinite(self.prior.mean)
        )
        spread = np.sqrt(mass @ effects**2 / partial.sums.mass.sum()) + 1e-300
        edf = np.array([max(float(np.sum(weight / precision)) - 1, 1.0)])
        return effects[:, None] / spread, 2 * np.sqrt(edf), edf

    def component(self, nodes: Array, partial: Partial) -> Component:
        # Only the intercept could take what centring removes, and it has no by=.
        shares = partial.sums.mass / partial.sums.mass.sum() * (self.grid.term.by is None)
        return Component("factor", self.dictionary.basis, self.weights, shares)
