"""A curve in one number: how it is screened, fitted, grown and drawn."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from panne.design.arrays import Array
from panne.engines.bases.nodes import CONSTANT, LINEAR, Nodes
from panne.engines.default.rows.grid import Grid
from panne.engines.default.rows.passes import TermSums
from panne.engines.default.terms import placement, shapes
from panne.engines.default.terms.axis import waves
from panne.engines.default.terms.block import (
    LEVEL_SD,
    Block,
    Finding,
    Partial,
    TestBasis,
    surprisal,
)
from panne.engines.default.terms.evidence import NodeFit, Prior, Regression, maximise
from panne.engines.default.terms.flat_prior import build_weighted_design
from panne.engines.default.terms.haar import haar_tests
from panne.engines.default.terms.jumps import THRESHOLD, with_jumps
from panne.engines.default.terms.repeats import Repeats, beside_repeats, repeat_variance
from panne.engines.default.terms.spline import LEVEL, OWN_SD, SHARED, WIDTH, Spline
from panne.engines.default.terms.stiffness import depth_for, stiff_fit
from panne.engines.solution import Component

_BATCH = 256  # curves that are screened at a time
# A curve is a line if its evidence over the line's, or the edf of its bends, is below these.
_STRAIGHT, _BENT = -0.3, 0.25
_RIPPLE = 11.0  # the surprisal at one depth that earns that depth a variance of its own
_PARAMETRIC_TOLERANCE = 1e-4  # the 1 - R² below which a line counts as a parametric column
# A steady trend that is held flat is then one standard error off.
_LAST, _TYPICAL = 0.8, 0.6
_BATCH_ROWS = 0.6  # the most that a batch counts for, so that a spike needs seven
_DEEP = 6
_AT_LIMIT = 0.1  # within which of its max_df= a curve looks for no more detail
# Noise makes a first-stage function violate shape=, so the nodes need some df to correct it.
_SHAPED_CONFOUNDER_DF = 4.0
_UNIFORM_POINT_COUNT = 128
_SHRUNK = 0.93
_FORBIDDEN = 10.0  # the chi-squared from which what a shape forbids is more than noise


@dataclass(frozen=True, eq=False)
class Curve(Spline):
    """A spline that finds its own smoothness, or becomes a line.

    Attributes
    ----------
    examined : float
        The dispersion at the last search for jumps.
    heaped : bool
        Whether its repeated values have shown effects of their own.
    ripples : frozenset
        The depths that were tried with a variance of their own.
    parametric_nodes : ndarray
        The indices of the straight nodes that the parametric columns span, as in ``x + s(x)``.
    """

    examined: float = np.inf
    heaped: bool = False
    ripples: frozenset[int] = frozenset()
    parametric_nodes: Array = field(default_factory=lambda: np.zeros(0, np.intp))

    example_term = "s(v)"
    is_ordered = True

    @classmethod
    def screen(cls, grids: Sequence[Grid], sums: Sequence[TermSums], dispersion: float) -> Array:
        count = 1 << int(np.log2(min(max(max(grid.rows for grid in grids) / 3, 4), 256)))
        table = np.empty((2, len(grids), count))
        for row, (grid, own) in enumerate(zip(grids, sums, strict=True)):
            groups = grid.axes[0].groups(count)
            table[0, row] = np.bincount(groups, own.score, count)
            table[1, row] = np.bincount(groups, own.weight, count)
        score, weight = table[0] / np.sqrt(dispersion), table[1].clip(0)
        batches = [slice(start, start + _BATCH) for start in range(0, len(grids), _BATCH)]
        found = np.vstack([haar_tests(score[batch], weight[batch]) for batch in batches])
        for row in (row for row, grid in enumerate(grids) if grid.is_varying):
            constant = score[row].sum() ** 2 / (weight[row].sum() + 1e-300)
            found[row, :2] = max((float(surprisal(constant, 1)), constant), tuple(found[row, :2]))
        return found

    @classmethod
    def line(cls, grid: Grid) -> Array | None:
        return grid.axes[0].values if grid.term.period is None else None

    @classmethod
    def test_basis(cls, grid: Grid, count: int, information: Array | None) -> TestBasis:
        knots, period = grid.axes[0], grid.term.period
        if period is None:
            values, linear = waves(knots, grid.sketches[0].core, count), 1
        else:
            turns = 2 * np.pi * (knots.values - grid.origin)[:, None] / period
            turns = turns * np.arange(1, min(count, grid.size) // 2 + 1)
            values, linear = np.stack([np.cos(turns), np.sin(turns)], 2).reshape(grid.size, -1), 0
        if grid.is_varying:
            values, linear = np.column_stack([np.ones(grid.size), values]), 2 * linear
        return TestBasis(values, 1 / np.arange(1, values.shape[1] + 1), linear)

    # ---- The prior

    def _lines(self, regression: Regression, prior: Prior) -> tuple[Prior, float]:
        """Start the straight nodes at their least-squares sizes; also return what they explain."""
        count = np.count_nonzero(self.straight)
        noise, target, log_norms = regression.noise, regression.target, regression.log_norms[:count]
        squares = (target @ regression.design[:, :count]) ** 2 * np.exp(-log_norms)
        explained = squares.max(initial=0.0)
        chi2 = squares / noise.estimate(regression.rss - explained)
        # Other terms may leave a line little room to show, which is no reason to think it small.
        mean, unit = prior.mean.copy(), -log_norms - regression.unit
        mean[:count] = np.maximum(self.prior.mean[:count], np.minimum(unit + np.log(3), 9.0))
        hyper, own = prior.hyper.copy(), slice(SHARED, SHARED + count)
        sizes = prior.covariates[:count, own].diagonal()
        wanted = np.minimum(np.log(np.maximum(chi2 - 1, 1.0)) + unit, 40.0) - mean[:count]
        hyper[own] = wanted / (sizes + 2 / sizes)
        return Prior(mean, prior.covariates, hyper), explained

    def _first_prior(self, regression: Regression) -> Prior:
        prior, line = self._lines(regression, self.prior.at(0 * self.prior.hyper))
        target = regression.target
        total = float(target @ target)
        dispersion = regression.noise.estimate(regression.rss - total / 2)
        chi2 = max((total - line) / dispersion - len(target), 2.0)
        prior.hyper[LEVEL] = (np.log(chi2 / self.grid.rows) + 1) / LEVEL_SD
        return prior

    def _best(self, regression: Regression, start: Prior) -> tuple[Prior, NodeFit]:
        term = self.grid.term
        if term.df:
            return start, stiff_fit(self, regression, self.parametric_nodes, term.df)
        prior, fit = self._curve_or_line(regression, start)
        evidence = fit.evidence
        if self.grid.is_varying:  # its constant is no more shrunk than the levels of a factor by=
            free = np.setdiff1d(np.flatnonzero(self.nodes.kinds == CONSTANT), self.parametric_nodes)
            with np.errstate(divide="ignore"):
                variances = 2 * np.log(fit.deviations) - regression.unit
            variances[free] = np.maximum(variances, regression.unshrunk)[free]
            fit = regression.fit(variances)
        if term.max_df and fit.edf.sum() > term.max_df:
            fit = stiff_fit(self, regression, self.parametric_nodes, term.max_df)
        return prior, fit._replace(evidence=evidence)

    def with_df(self, cavity: Any, df: float) -> Self:
        fit = stiff_fit(self, cavity.regression(self.dictionary.span[1]), self.parametric_nodes, df)
        fit = fit._replace(evidence=self.evidence)
        return replace(self, fit=fit, metric=self._metric(cavity)).under(fit.deviations)

    @property
    def df_limit(self) -> float:
        return self.grid.term.df or self.grid.term.max_df or np.inf

    @property
    def is_stiff(self) -> bool:
        return bool(self.grid.term.df) or self.edf > self.df_limit - _AT_LIMIT

    def _curve_or_line(self, regression: Regression, start: Prior) -> tuple[Prior, NodeFit]:
        prior, fit = self._within_shape(regression, *maximise(regression, start))
        straight = self.straight
        has_line = straight.sum() > len(self.parametric_nodes)
        if has_line and not straight.all() and fit.edf.sum() < 4 + straight.sum():
            lines = self._lines(regression, prior.at(0 * prior.hyper))[0].without(~straight)
            line = regression.fit(lines.log_variances)
            line = line._replace(evidence=line.evidence - lines.penalty())
            line = self._within_shape(regression, lines, line)[1]
            if fit.evidence < line.evidence + _STRAIGHT or fit.edf[~straight].sum() < _BENT:
                return prior, line._replace(evidence=max(line.evidence, fit.evidence))
        return prior, fit

    def _within_shape(
        self, regression: Regression, prior: Prior, fit: NodeFit
    ) -> tuple[Prior, NodeFit]:
        """Take what a shape forbids out of the evidence and, if it is much, out of the prior."""
        shape = self.grid.term.shape
        if shape is None:
            return prior, fit
        for again in (False, True):
            fit = fit._replace(deviations=fit.deviations * (fit.edf > 1e-3))
            rows = shapes.constraints(self.grid.sketches[0], self.nodes, fit.deviations > 0, shape)
            weights, lost, pinned = shapes.constrained(regression, fit, rows)
            if again or lost < _FORBIDDEN:
                break
            noise = regression.noise._replace(least=fit.dispersion, most=fit.dispersion)
            allowed = replace(regression, target=regression.design @ weights, noise=noise)
            prior = maximise(allowed, self.smoothed(prior))[0]
            fit = regression.fit(prior.log_variances)
            fit = fit._replace(evidence=fit.evidence - prior.penalty())
        return prior, shapes.less(fit, lost, pinned)

    def under(self, deviations: Array, metric: Array | None = None) -> Self:
        if self.grid.term.shape is None and np.count_nonzero(deviations) > 1:
            return self._free(deviations, metric)
        # A shape needs the nodes themselves, to be flat over a stretch.
        used = np.flatnonzero(deviations)
        root = np.zeros((len(deviations), len(used)))
        root[used, np.arange(len(used))] = deviations[used]
        if self.grid.term.shape is None:
            root = self._remove_parametric_lines(root)
        return replace(self, root=root, deviations=deviations)

    def _free(self, deviations: Array, metric: Array | None) -> Self:
        """Return the block under a prior, without any straight part that is an ordinary column."""
        block = super().under(deviations, metric)
        return replace(block, root=self._remove_parametric_lines(block.root))

    def _remove_parametric_lines(self, weights: Array) -> Array:
        """Make each column of `weights` a function that is orthogonal to `parametric_nodes`."""
        if not len(indices := self.parametric_nodes):
            return weights
        loadings, result = self.dictionary.span[1], weights.copy()
        assert loadings is not None
        result[indices] -= np.linalg.lstsq(loadings[:, indices], loadings @ weights)[0]
        # A parametric line must cancel exactly, or rounding would decide whether it is selected.
        return result * (np.abs(result).max(axis=0) > 1e-12 * np.abs(weights).max(axis=0))

    def _select_fallback_node(self, fit: NodeFit) -> int:
        edf = fit.edf.copy()
        edf[self.parametric_nodes] -= 1  # last, since `under` would reduce them to zero
        return int(edf.argmax())

    def _find_parametric_nodes(self, cavity: Any) -> Array:
        """Return the indices of the straight, full-range nodes that the parametric columns span."""
        lines = self.dictionary.span[1][:, self.straight]  # type: ignore[index]
        information = np.einsum("ij,ij->j", lines, cavity.own @ lines) * np.exp(cavity.unit)
        # The intercept alone explains most of a by= that is far from zero.
        tolerance = _PARAMETRIC_TOLERANCE ** (2.5 if self.grid.is_varying else 1) * self.grid.rows
        indices = np.flatnonzero(information < tolerance * np.einsum("ij,ij->j", lines, lines))
        return indices[self.nodes.widths[indices] == self.nodes.upper - self.nodes.lower]

    def refitted(self, cavity: Any, threshold: float = -np.inf) -> Self:
        block = self
        if self.fit is None and len(indices := self._find_parametric_nodes(cavity)):
            block = replace(self, parametric_nodes=indices)
        return super(Curve, block).refitted(cavity, threshold)

    @cached_property
    def _constraints(self) -> Array | None:
        shape = self.grid.term.shape
        return (
            shapes.constraints(
                self.grid.sketches[0], self.nodes, np.asarray(self.root.any(axis=1)), shape
            )
            if shape
            else None
        )

    def constraints(self) -> Array | None:
        return self._constraints

    def as_lasso(self, partial: Partial, deviations: Array) -> Self:
        block, shape = super().as_lasso(partial, deviations), self.grid.term.shape
        if shape is None:
            return block
        regression = partial.cavity(self.dictionary).regression(self.dictionary.span[1])
        fit = NodeFit(
            0.0, partial.dispersion, deviations, self.weights / deviations, 0 * deviations, None
        )
        rows = shapes.constraints(self.grid.sketches[0], self.nodes, deviations > 0, shape)
        return replace(block, weights=shapes.constrained(regression, fit, rows)[0])

    def widened(self, partial: Partial) -> Self:
        """Allow for the error of the variances, which are most likely too small if it is rough."""
        assert self.metric is not None
        if self.is_stiff:
            return self
        extra = np.clip(2.2 * (0.5 * self.local.any() - self.prior.hyper[WIDTH]), 0, 2)
        curved = np.exp(np.minimum(self.prior.log_variances + partial.unit, 200) / 2)
        deviations = np.where(self.deviations > 0, self.deviations, curved * ~self.straight)
        # In a gap the data say nothing, and the band must still widen there.
        x, metric = self.grid.axes[0].values, self.metric
        gaps = np.flatnonzero(np.diff(x) > (self.nodes.upper - self.nodes.lower) / 16)
        if len(gaps):
            matrix = self.dictionary.matrix
            sag = (
                self.nodes.within((x[gaps] + x[gaps + 1]) / 2)
                - (matrix[gaps] + matrix[gaps + 1]) / 2
            )
            metric = np.vstack([metric, sag * np.exp(-partial.unit / 2)])
        block = self._free(deviations * np.exp(extra / 2), metric)
        return block if block.is_kept else self

    @property
    def net_evidence(self) -> float:
        return float(
            self.evidence - THRESHOLD * (np.count_nonzero(self.local) + len(self.ripples) / 2)
        )

    # ---- The flat prior of a confounder

    @property
    def min_confounder_df(self) -> float:
        return min(_SHAPED_CONFOUNDER_DF, self.df_limit) if self.grid.term.shape else 0.0

    @property
    def _uniform_points(self) -> Array:
        """Evenly spaced values of x. The knots follow the data, so they leave intervals empty."""
        return np.linspace(self.nodes.lower, self.nodes.upper, _UNIFORM_POINT_COUNT)

    def evaluate_uniformly(self) -> Array:
        return self.nodes.within(self._uniform_points) - self.dictionary.means

    def interpolate_uniformly(self, values: Array) -> Array:
        x, knots, period = self._uniform_points, self.grid.axes[0].values, self.grid.term.period
        return np.column_stack([np.interp(x, knots, column, period=period) for column in values.T])

    def constrain_directions(self, directions: Array, weight_sums: Array) -> Array:
        return self._remove_parametric_lines(directions)

    # ---- Growth

    def companion(self, partial: Partial) -> Block | None:
        variance = 0.0 if self.df_limit < np.inf else repeat_variance(self.grid, partial)
        if not variance:
            return None
        block = Repeats.start(self.grid, partial, 0)
        # A curve that has followed them would leave them nothing, unless they are there at once.
        root = np.sqrt(variance) * np.isfinite(block.prior.mean)
        return replace(block, root=root) if self._interpolates else block

    @property
    def _interpolates(self) -> bool:
        return self.edf > self.grid.size / 2

    def grown(self, partial: Partial, finding: Finding, deepest: int) -> Self:
        if self.is_stiff:
            return self._down_to(depth_for(self.df_limit), partial)
        judged = self
        if self.df_limit == np.inf and (variance := repeat_variance(self.grid, partial)):
            # Narrower nodes must find more than the effects of repeated values would.
            partial = beside_repeats(self.grid, partial, variance)
            finding = Finding(*self.screen([self.grid], [partial.sums], partial.dispersion)[0])
            judged = replace(self.refitted(partial.cavity(self.dictionary)), heaped=True)
            if self._interpolates and not self.heaped and judged.is_kept:
                return replace(judged, prior=self.smoothed(judged.prior))
        block = judged._grown(partial, finding, deepest)
        if block.dictionary is judged.dictionary and block.prior is judged.prior:
            return replace(
                self,
                examined=block.examined,
                ripples=block.ripples,
                depth=block.depth,
                heaped=block.heaped,
            )
        return block

    @property
    def witnesses(self) -> Array:
        return np.minimum(self.grid.axes[0].counts, _BATCH_ROWS if self.heaped else np.inf)

    def _grown(self, partial: Partial, finding: Finding, deepest: int) -> Self:
        """Make the first change that the residuals call for."""
        block = self._rippled(partial, finding, deepest) if finding.detail > 3 * _RIPPLE else self
        # A few jumps or spikes may be all that calls for narrow nodes, so they come before those.
        steps = [
            lambda block: block._deepened(partial, min(deepest, _DEEP)),
            lambda block: block._examined(partial),
            lambda block: (
                block._rippled(partial, finding, deepest)
                if finding.detail > (_RIPPLE if self.is_kept else 3)
                else block
            ),
            lambda block: block._deepened(partial, deepest),
            lambda block: block.on_finer_grid() if block._needs_knots(partial) else block,
        ]
        for step in steps:
            if block.dictionary is self.dictionary and block.prior is self.prior:
                block = step(block)
        return block

    def _deepened(self, partial: Partial, deepest: int) -> Self:
        block = self
        while block.grid is self.grid and block.depth < deepest and block.is_finest_in_use():
            deeper = block._down_to(block.depth + 1, partial)
            same = deeper.grid is not self.grid or deeper.dictionary is block.dictionary
            block = deeper if same else deeper.refitted(partial.cavity(deeper.dictionary))
        return block

    def _examined(self, partial: Partial) -> Self:
        """Look for jumps, which pays again only once the noise about the fit has shrunk."""
        if partial.dispersion > _SHRUNK * self.examined:
            return self
        found = with_jumps(partial, self)
        return replace(found, examined=partial.dispersion) if found.grid is self.grid else found

    def _needs_knots(self, partial: Partial) -> bool:
        """Say whether interpolation errs by more than the noise of a degree of freedom."""
        if self.grid.exact or self.grid.size != len(partial.fitted):
            return False
        x, y = self.grid.axes[0].values, partial.fitted
        bend = y[1:-1] - y[:-2] - (y[2:] - y[:-2]) * (x[1:-1] - x[:-2]) / (x[2:] - x[:-2])
        error = (partial.weight[1:-1] * (self.grid.axes[0].counts[1:-1] > 1)) @ (bend / 6) ** 2
        return error > partial.dispersion and self.grid.refined is not self.grid

    def _down_to(self, depth: int, partial: Partial) -> Self:
        if 2**depth > self.grid.size / 3 and self.grid.refined is not self.grid:
            return self.on_finer_grid()
        return self.deepened(depth, partial.sums.mass) if depth > self.depth else self

    def _rippled(self, partial: Partial, finding: Finding, deepest: int) -> Self:
        """Give the nodes at a depth, and at the next, variances of their own if that pays."""
        depth = int(finding.depth)
        if depth < 3 or depth in self.ripples:
            return self
        tried = replace(self, ripples=self.ripples | {depth})
        if depth >= deepest:
            return tried
        block = self._down_to(depth + 1, partial)
        if block.grid is not self.grid:
            return block
        prior = block.prior
        for level in (depth, depth + 1):
            if (nodes := block.dictionary.depths == level).any():
                variance = np.log(max(2**level, finding.detail) / self.grid.rows)
                prior = prior.with_effect(nodes, OWN_SD, variance)
        block = replace(block, prior=prior, ripples=tried.ripples)
        block = block.refitted(partial.cavity(block.dictionary))
        plain = self.refitted(partial.cavity(self.dictionary))
        return block if block.evidence > plain.evidence + 2 else tried

    # ---- The final nodes

    def _with_moved(
        self, weights: Array, penalties: Array, data: tuple[Array, ...], steps: int, mass: Array
    ) -> tuple[Self, Array]:
        """Add moved copies of the active B-splines; also return their originals."""
        active, depths = np.flatnonzero(weights), self.dictionary.depths
        moves = np.isfinite(depths[active])
        if self.grid.size < 8 or not moves.any():
            return self, active[:0]
        nodes = self.nodes.take(active)
        moved = placement.moved(nodes, weights[active], penalties[active], moves, data, steps)
        distance = np.abs(moved.centers - nodes.centers) + np.abs(moved.widths - nodes.widths)
        new = distance > 1e-3 * nodes.widths
        return self.with_moved(moved.take(new), depths[active[new]], mass), active[new]

    def placed(self, partial: Partial, penalties: Array) -> Self:
        data = self.grid.axes[0].values, partial.weight, partial.target
        return self._with_moved(self.weights, penalties, data, 4, partial.sums.mass)[0]

    def redrawn(self, partial: Partial, place: bool) -> Self:
        if not self.weights[~self.straight].any():
            return self
        allowed = self.thinning_error(partial)
        block, deviations, originals = self, self.marginal_deviations, np.zeros(0, np.intp)
        root, shape = np.sqrt(partial.weight)[:, None], self.grid.term.shape
        loadings, columns = self.dictionary.span[1], self.columns.values * root
        gram = loadings.T @ (columns.T @ columns) @ loadings  # type: ignore[union-attr]
        if self.flat_directions is not None:
            design = build_weighted_design(self, partial.weight)
            gram = design.T @ design
        elif place and shape is None and self.edf < 60:
            # Moved, the first few nodes do the work of many.
            few = placement.thinned(gram, self.weights, deviations, 8 * allowed)
            some = np.arange(0, self.grid.size, max(int(self.grid.size / (100 + 6 * self.edf)), 1))
            weight = np.add.reduceat(partial.weight, some)
            fitted = self.dictionary.at_knots(self.weights)[some]
            data = (
                self.grid.axes[0].values[some],
                weight,
                weight * (fitted - weight @ fitted / weight.sum()),
            )
            block, originals = self._with_moved(few, 0 * few, data, 1, partial.sums.mass)
            new = (
                block.dictionary.matrix[:, len(few) :] - block.dictionary.means[len(few) :]
            ) * root
            cross = new.T @ columns @ loadings
            gram = np.vstack([np.hstack([gram, cross.T]), np.hstack([cross, new.T @ new])])
            deviations = np.append(deviations, deviations[originals])
        weights = placement.thinned(gram, block.weights, deviations, allowed, len(originals))
        if (
            shape
            and (
                shapes.constraints(self.grid.sketches[0], self.nodes, weights != 0, shape) @ weights
                < 0
            ).any()
        ):
            return self
        return replace(block, weights=weights)

    def component(self, nodes: Array, partial: Partial) -> Component:
        basis, weights, note = self.nodes.take(nodes), self.weights[nodes], ""
        kinds = basis.kinds[weights != 0]
        linear = bool(((kinds == CONSTANT) | (kinds == LINEAR)).all())
        if self.grid.size == 2:
            note = "two distinct values"
        elif (basis.lower, basis.upper) != (basis.minimum, basis.maximum):
            note = "far outliers fitted apart"
        basis = replace(basis, continues=linear or self.grid.term.shape in ("convex", "concave"))
        # The posterior leaves out where each jump and spike was placed.
        placing = 2 * np.count_nonzero(self.local) * partial.dispersion / partial.weight.sum()
        means = self.dictionary.means[nodes]
        drift = (0.0, 0.0) if linear or basis.period else _drift(basis, weights)
        status = "linear" if linear else "smooth"
        return Component(
            status, basis, weights, means, note=note, omitted_variance=placing, drift=drift
        )


def _drift(nodes: Nodes, weights: Array) -> tuple[float, float]:
    """Return the slopes that a curve may have beyond its ends: its last, and its typical one."""
    x = np.linspace(nodes.lower, nodes.upper, 11)
    slopes = np.diff(nodes.combine([x], weights)) / np.diff(x)
    last = slopes[[0, -1]] * (not nodes.continues)
    return tuple(np.hypot(_LAST * last, _TYPICAL * np.abs(slopes).mean()).tolist())
