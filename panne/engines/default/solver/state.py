"""Where a fit stands. Every step returns a new state."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from panne.design.arrays import Array
from panne.engines.default.rows.grid import Grid
from panne.engines.default.rows.passes import Point, Sums, TermSums
from panne.engines.default.rows.problem import Problem
from panne.engines.default.rows.products import Layout, Products
from panne.engines.default.solver.latent import Crossed, Latent
from panne.engines.default.terms.block import Block, Partial
from panne.engines.default.terms.evidence import Noise
from panne.families.likelihood import Dispersion, Likelihood, Totals

_RESOLUTION = 1e-11  # the least dispersion, as a share of the terms' variance


class Curvature(NamedTuple):
    """The cross-products, and how far the linear predictor has moved since, in root mean square."""

    layout: Layout
    products: Products
    drift: float = 0.0
    random: Crossed | None = None


@dataclass(frozen=True, eq=False)
class State:
    """A model, and the sums of a pass at it.

    Attributes
    ----------
    blocks : tuple of Block
        The terms under consideration, kept or not.
    watched : tuple of Grid
        Other terms, against which the residuals are summed for screening.
    ridge : ndarray
        The prior precision of the ordinary coefficients: 0, except under separation.
    latent : Latent or None
        The prior of the point's random effects.
    """

    problem: Problem
    point: Point
    blocks: tuple[Block, ...]
    watched: tuple[Grid, ...]
    ridge: Array
    sums: Sums
    curvature: Curvature | None = None
    latent: Latent | None = None

    @property
    def likelihood(self) -> Likelihood:
        return self.point.likelihood

    @cached_property
    def edf(self) -> float:
        return self.problem.width + sum(block.edf for block in self.blocks)

    @property
    def total_edf(self) -> float:
        """The edf with that of the random effects, which `totals` allow for in another way."""
        return self.edf + (self.latent.edf if self.latent else 0.0)

    @property
    def effective_rows(self) -> float:
        """Kish's effective sample size under the working weights."""
        return self.totals["information"] ** 2 / (self.totals["information_squares"] + 1e-300)

    @cached_property
    def penalty(self) -> float:
        """That of the random effects."""
        effects: Any = self.point.effects
        return float(effects @ self.latent.times(effects)) if self.latent else 0.0

    def with_latent(self, latent: Latent | None) -> State:
        """Start random effects at zero, or take them out."""
        effects = np.zeros(sum(each.size for each in self.problem.groups)) if latent else None
        state = replace(self, latent=latent, curvature=None)
        return state.moved(replace(self.point, effects=effects, errors=None), self.blocks)

    @property
    def is_separated(self) -> bool:
        return bool(self.ridge.any())

    @property
    def objective(self) -> float:
        """The deviance, with the penalties of the ordinary coefficients and random effects."""
        ridge_penalty = float(self.ridge @ self.point.coefficients**2)
        return self.sums.totals["objective"] + self.penalty + ridge_penalty

    @property
    def deviance(self) -> float:
        """The deviance itself, where the objective smooths it."""
        return self.sums.totals.get("deviance", self.sums.totals["objective"]) + self.penalty

    @property
    def has_free_variance(self) -> bool:
        """Whether the rows' variances are more than their means imply."""
        value, least, most = self._dispersion
        is_free = least < value and most == np.inf and not self.problem.groups
        return is_free or self.likelihood.keeps_variance_function

    @cached_property
    def totals(self) -> Totals:
        """The totals, with the chi-squared of the terms' knots if there are weights."""
        totals, terms = self.sums.totals, self.sums.terms.values()
        if (
            self.penalty and totals["pearson"]
        ):  # the effects' squares then count among the residuals'
            factor = 1 + self.penalty / (totals["pearson"] + 1e-300)
            totals = totals | {name: factor * totals[name] for name in ("pearson", "score_squares")}
        if self.problem.response.typical_weight == 1:
            return totals
        chi2 = sum(float(t.score @ (t.score / (np.abs(t.weight) + 1e-300))) for t in terms)
        df = sum(np.count_nonzero(t.weight) - 1 for t in terms)
        return totals | {"cell_chi2": chi2, "cell_df": float(df)}

    @cached_property
    def rounding(self) -> float:
        """The dispersion that rounding the linear predictor alone would cause."""
        response, size = self.problem.response, 1.0
        if self.likelihood.family.link == "identity":
            size = max(-response.least, response.most) ** 2
        return 1e-30 * size * (self.sums.totals["information"] / response.rows) + 1e-300

    @cached_property
    def _dispersion(self) -> Dispersion:
        value, least, most = self.likelihood.dispersion(self.totals, self.edf)
        signal = sum(
            self.sums.terms[grid.position].weight @ (values * values)
            for grid, values in self.point.terms
        )
        floor = max(least, self.rounding, _RESOLUTION * (value + signal / self.problem.rows))
        return Dispersion(max(value, floor), floor, max(most, floor))

    @property
    def dispersion(self) -> float:
        return self._dispersion.value

    @property
    def least_dispersion(self) -> float:
        return self._dispersion.least

    def noise(self) -> tuple[float, Noise]:
        """Return the residual sum of squares, and how the dispersion follows it near this point."""
        (value, least, most), rows = self._dispersion, self.problem.rows
        spare = max(rows - self.edf, 0.5)
        # Rows with a tiny mean can make Pearson's statistic as large as they like.
        rss = min(self.totals["pearson"], 10 * value * spare)
        effect = value * spare / rss if value > least and rss > 0 else 1.0
        if not self.likelihood.is_quadratic:
            least = max(least, value / 10)
        return rss, Noise(least, most, max((rows - self.problem.width) / effect, 1.0))

    def unit(self, grid: Grid) -> float:
        """Return the log variance of a typical row over the dispersion, on a term's scale."""
        weight = abs(self.sums.terms[grid.position].weight.sum()) / grid.rows
        return -float(np.log(weight / (self.latent.inflation if self.latent else 1.0) + 1e-300))

    def term_sums(self, position: int) -> TermSums:
        """Return a term's sums, with no more weight than a row has beside a series."""
        sums = self.sums.terms[position]
        return sums._replace(weight=sums.weight / self.latent.inflation) if self.latent else sums

    @cached_property
    def _companions(self) -> dict[Grid, Block]:
        return {block.grid: block for block in self.blocks if block.is_companion}

    def partial(self, block: Block) -> Partial:
        """Return a term's regression on its own knots."""
        fitted = block.dictionary.at_knots(block.weights)
        sums, other = self.term_sums(block.grid.position), self._companions.get(block.grid)
        if other is not None and not block.is_companion:  # its effects count as residuals
            score = sums.score + sums.weight * other.dictionary.at_knots(other.weights)
            squares = sums.squares + (score**2 - sums.score**2) / block.grid.axes[0].counts
            sums = sums._replace(score=score, squares=squares)
        return Partial(sums, fitted, self.dispersion, self.unit(block.grid))

    def with_blocks(self, blocks: Sequence[Block]) -> State:
        """Swap in blocks that have the same functions, on the same knots."""
        return replace(self, blocks=tuple(blocks))

    def has_products(self, blocks: Sequence[Block], stale: float) -> bool:
        """Say whether the cross-products are those of these blocks, and have drifted no more."""
        known, columns = self.curvature, tuple(block.columns for block in blocks)
        return known is not None and known.drift <= stale and known.layout.columns == columns

    def moved(
        self, point: Point, blocks: Sequence[Block], drift: float = 0.0, products: bool = False
    ) -> State:
        """Make one pass at a point with these blocks' functions; optionally for the products too.

        `drift` is how much the working weights may have changed.
        """
        blocks, problem = tuple(blocks), self.problem
        terms = [(b.grid, b.dictionary.at_knots(b.weights)) for b in blocks if b.weights.any()]
        point = replace(point, terms=tuple(terms))
        inside = {block.grid.position: block.grid for block in blocks}
        outside = [grid for grid in self.watched if grid.position not in inside]
        tasks: list[Any] = [Sums.at(point, [*inside.values()], outside)]
        if products:
            layout = Layout.of([block.columns for block in blocks], problem)
            tasks.append(partial(layout.products, point))
        sums, *found = problem.passes.run(*tasks)
        curvature = self.curvature and self.curvature._replace(drift=self.curvature.drift + drift)
        if found:
            curvature = self._curvature(layout, found[0], sums)
        return replace(self, point=point, blocks=blocks, sums=sums, curvature=curvature)

    def _curvature(self, layout: Layout, products: Products, sums: Sums) -> Curvature:
        random = Crossed(products.random, self.latent) if products.random and self.latent else None
        return Curvature(layout, layout.completed(products, sums), 0.0, random)

    def held(self) -> State:
        """Return the state with the likelihood's own parameters held."""
        likelihood = replace(self.likelihood, held=True)
        return self if likelihood.is_quadratic else self.under(likelihood=likelihood).expanded()

    def under(self, **changes: Any) -> State:
        """Change the point's likelihood or precisions."""
        point = replace(self.point, **changes)
        return self.moved(point, self.blocks, np.inf, self.problem.passes.is_costly)

    def expanded(self, blocks: Sequence[Block] | None = None, stale: float = 0.0) -> State:
        """Return the state with cross-products, which may have drifted by `stale`."""
        blocks, problem = self.blocks if blocks is None else blocks, self.problem
        if self.has_products(blocks, stale):
            return self if blocks is self.blocks else self.with_blocks(blocks)
        if not {block.grid for block in blocks} <= {block.grid for block in self.blocks}:
            return self.moved(self.point, blocks, products=True)
        layout = Layout.of([block.columns for block in blocks], problem)
        (products,) = problem.passes.run(partial(layout.products, self.point))
        curvature = self._curvature(layout, products, self.sums)
        return replace(self, blocks=tuple(blocks), curvature=curvature)
