"""Tests of each term, on a basis that is fixed before the response is seen.

A term is tested in its cavity, as it is selected: with the other terms integrated out.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.special import chdtrc, fdtrc

from panne.design.arrays import Array, Design, Partitions, Term
from panne.engines.default.algebra import inverse_root, low_rank
from panne.engines.default.clusters import flipped_tail, null_scores
from panne.engines.default.concurvity import widen_substitute_priors
from panne.engines.default.mixed import Sensitivity
from panne.engines.default.residuals import Residuals
from panne.engines.default.rows.grid import Grid
from panne.engines.default.screening import duplicates
from panne.engines.default.solver.joint import Joint
from panne.engines.default.solver.quadratic import Quadratic
from panne.engines.default.solver.state import State
from panne.engines.default.solver.sweep import sweep
from panne.engines.default.terms import kind_of
from panne.engines.default.terms.block import Block, TestBasis, fixed_block
from panne.engines.default.terms.evidence import DiagonalCavity
from panne.engines.default.variance import reweighted
from panne.engines.posterior import VarianceErrors
from panne.engines.solution import Solution
from panne.execution import one_blas_thread, progress

_BATCH = 30  # dropped terms that are tested given each other, besides the kept ones
_GUARD = 4  # leading functions of each other term that a test allows for, kept or not
_OVERLOOKED = 20.0  # their prior variance, as a squared z-score: more would not have been missed
_FREE = 100.0  # the prior deviation of a function that is as good as free, over a row's
_FLAT = 1e9  # that of nodes which were fitted without a prior
_MANY = 10_000  # events, from which scores are as good as normal
_SLACK = 10.0  # by which fitting a prior may have flattered its Bayes factor
_ODDS = 3.0  # against a lone dropped term having an effect, per unit of its p-value
_POINTS = 25  # at which the room of a dropped curve is tabulated
_ALIASED = 1e-4  # the share of its information below which a function cannot be tested


def _tail(squares: Array, emphasis: Array, df: float) -> float:
    """Return the p-value of a weighted sum of chi-squares, by matching three moments."""
    first, second, third = (float(np.sum(emphasis**power)) for power in (1, 2, 3))
    if first == 0:
        return np.nan
    shape = second**3 / third**2
    statistic = max((emphasis @ squares - first) * second / third + shape, 0.0)
    return float(chdtrc(shape, statistic) if np.isinf(df) else fdtrc(shape, df, statistic / shape))


def _normalised(z: Array, functions: Array, counts: Array) -> Array:
    """Turn scores of counts into signed likelihood roots, whose tails are close to normal.

    One event where a function is extreme makes a huge score, but it is only one event.
    """
    z = z.copy()
    for j in np.flatnonzero(np.abs(z) > 1):
        values = functions[:, j] - counts @ functions[:, j] / counts.sum()
        tilts = z[j] * np.geomspace(0.02, 1, 24)
        steps = np.minimum(tilts[:, None] * values / np.sqrt(counts @ values**2 + 1e-300), 50.0)
        rate = np.max(tilts * z[j] - (np.expm1(steps) - steps) @ counts)
        z[j] = np.sign(z[j]) * np.sqrt(np.clip(2 * rate, 1.0, z[j] ** 2))
    return z


def _if_kept(functions: Array, z: Array, basis: TestBasis, scale: float) -> Array:
    """Return a term's estimate and error at its knots, with a free line and the rest shrunk."""
    shares = 2 * basis.emphasis**2 / (1 + 2 * basis.emphasis**2)
    shares[: basis.linear] = 1.0
    return np.array([functions @ (shares * z), np.sqrt(functions**2 @ shares * scale)])


def _room(grid: Grid, columns: Array) -> Array:
    """Tabulate x, and the estimate and error of a curve."""
    knots = grid.axes[0]
    x = np.linspace(*grid.sketches[0].core, _POINTS)
    x = np.linspace(knots.values[0], knots.values[-1], _POINTS) if x[0] == x[-1] else x
    return np.array([x, *(np.interp(x, knots.values, column) for column in columns)])


class _Tester:
    def __init__(self, residuals: Residuals, rooms: Array, sizes: Array) -> None:
        self.rooms, self.sizes = rooms, sizes
        self.max_evidence = np.full(len(sizes), np.inf)
        self.residuals, self.solution, state = residuals, residuals.solution, residuals.state
        self.family, self.spare = state.likelihood.family, self.solution.nobs - self.solution.edf
        estimated = self.family.scale is None and (self.family.has_scale or self.solution.scale > 1)
        self.counted = self.family.has_distribution and not self.family.has_scale
        self.df = max(self.spare, 1.0) if estimated else np.inf

    def _basis(self, grid: Grid, terms: int) -> TestBasis:
        count = int(np.clip(grid.rows / 6, 4, 32 if terms <= 20 else 16))
        if (problem := self.residuals.state.problem).is_clustered:
            count = int(np.clip(len(problem.groups[0].keys) / 3, 3, count))
        weight = self.residuals.state.sums.terms[grid.position].weight
        return kind_of(grid.term).test_basis(
            grid, count, weight / self.solution.scale if self.counted else None
        )

    def _blocks(self, grid: Grid, basis: TestBasis | None, guard: int) -> list[Block]:
        """Return a term's test functions, then its prior's directions and its fitted function.

        The effects of its repeated values, if it has any, are a second block.
        """
        component = self.solution.components[grid.position]
        weight = self.residuals.state.term_sums(grid.position).weight.clip(0)
        fitted, extra = self.residuals.fitted.get(grid.position, np.zeros(grid.size)), []
        if kind_of(grid.term).has_indicators:
            root = np.sqrt(component.variances) if component.basis else np.zeros((grid.size, 0))
            return [fixed_block(grid, None, fitted, root)]
        tests = np.zeros((grid.size, 0)) if basis is None or basis.values is None else basis.values
        directions, count = tests[:, :0], tests.shape[1]
        if component.basis is not None:
            points, repeats = grid.points(), component.basis.table()["kind"] == "repeat"
            nodes, variances = component.basis, component.variances
            if repeats.any():
                own = np.column_stack([component.weights, np.sqrt(variances)]) * repeats[:, None]
                effects, deviations = nodes.combine(points, own).T
                extra, fitted = [fixed_block(grid, None, effects, deviations)], fitted - effects
                nodes, variances = nodes.take(~repeats), variances[~repeats]  # type: ignore[attr-defined]
            values = nodes.matrix(points) - component.means[~repeats]
            flat = _FLAT / (weight @ values**2 + 1e-9 * weight.mean())
            values *= np.sqrt(variances if len(variances) else flat)
            directions = values @ np.linalg.qr(low_rank((values.T * weight) @ values, 0.05)[1])[0]
        matrix, guard = np.column_stack([tests, directions, fitted]), min(guard, count)
        deviations, last = np.ones(matrix.shape[1]), matrix.shape[1] - 1
        deviations[:guard] = np.sqrt(_OVERLOOKED / (weight @ tests[:, :guard] ** 2 + 1e-300))
        root = np.diag(deviations)[:, np.r_[:guard, count:last]]
        return [fixed_block(grid, matrix, 1.0 * (np.arange(last + 1) == last), root), *extra]

    def _p_values(
        self, grid: Grid, cavity: Any, basis: TestBasis, sizes: Array, scale: float, df: float
    ) -> list[float]:
        if isinstance(cavity, DiagonalCavity):
            left = cavity.weight - np.einsum("ij,ij->i", cavity.overlap, cavity.overlap)
            testable = left > _ALIASED * sizes
            squares = testable * cavity.score**2 / (np.abs(left) + 1e-300) / scale
            return [_tail(squares, basis.emphasis * testable, df), np.nan]
        own, k, values = slice(len(sizes)), basis.linear, []
        whiten = inverse_root(cavity.gram[own, own] + np.diag(1e-12 * sizes))
        testable = (whiten.diagonal() * np.sqrt(sizes) < _ALIASED**-0.5) & (sizes > 1e-290)
        # Each function is tested given those before it, so the line is out of all the others.
        z = whiten @ cavity.score[own] * testable
        squares = z * z / scale
        counts = self.residuals.state.sums.terms[grid.position].weight.clip(0) / scale
        if self.counted and counts.sum() < _MANY:
            functions = whiten.T if basis.values is None else basis.values @ whiten.T
            squares = _normalised(z / np.sqrt(scale), functions, counts + 1e-300) ** 2
        is_curve, state = k and len(grid.axes) == 1, self.residuals.state
        is_dropped = self.solution.components[grid.position].basis is None
        if is_dropped and (is_curve or state.problem.groups):
            functions = (whiten.T if basis.values is None else basis.values @ whiten.T) * testable
            if not grid.is_varying:
                mass = grid.axes[0].counts if is_curve else counts + 1e-300
                functions = functions - mass @ functions / mass.sum()
            columns = _if_kept(functions, z, basis, scale)
            squared = np.sum(columns * columns @ counts)
            self.sizes[grid.position] = squared * scale / (state.totals["information"] + 1e-300)
            if is_curve:
                self.rooms[grid.position] = _room(grid, columns)
        values.append(_tail(squares, basis.emphasis * testable, df))
        linear = _tail(squares[k:], basis.emphasis[:-k] * testable[k:], df) if k else np.nan
        return [*values, linear]

    def test(self, tested: Sequence[Grid], others: Sequence[Grid]) -> dict[int, list[float]]:
        """Return both p-values of some terms, given each other and some kept ones."""
        terms = len({grid.term.columns for grid in self.residuals.grids})
        bases = {grid.position: self._basis(grid, terms) for grid in tested}
        guard = int(min(_GUARD, self.spare / 4 / len(tested)))
        parts = [self._blocks(grid, bases.get(grid.position), guard) for grid in (*tested, *others)]
        blocks = [own[0] for own in parts] + [block for own in parts for block in own[1:]]
        state = replace(self.residuals.state, watched=())
        state = state.moved(state.point, blocks, products=state.problem.passes.is_costly)
        state = reweighted(state, [*tested, *others]).expanded()
        scale, found = self.residuals.dispersion(state), {}
        quadratic = Quadratic.at(state)
        blocks, substituted = widen_substitute_priors(
            quadratic, blocks, bases, scale, state.effective_rows
        )
        state = state.with_blocks(blocks)
        dfs = dict(zip(bases, self._degrees_of_freedom(state, len(tested)), strict=True))
        # Groups of many rows leave a variable that differs only between them a small share.
        least = 1 / max((groups.counts.mean() for groups in state.problem.groups), default=1.0)

        def visit(block: Block, cavity: Any) -> Block:
            basis, sizes = bases[block.grid.position], state.term_sums(block.grid.position).weight
            sizes = sizes if basis.values is None else sizes @ basis.values**2
            found[block.grid.position] = self._p_values(
                block.grid,
                cavity,
                basis,
                np.abs(sizes) * least + 1e-300,
                scale,
                dfs[block.grid.position],
            )
            if block.grid.position in substituted:  # its evidence ignored the substitute
                information = abs(block.weights @ cavity.gram @ block.weights) * scale + 1e-300
                chi2 = (block.weights @ cavity.score) ** 2 / information
                self.max_evidence[block.grid.position] = chi2
            return block

        sweep(quadratic, blocks, visit, [k < len(tested) for k in range(len(blocks))])
        if state.problem.is_clustered:
            return self._over_clusters(
                state, [(b, bases[b.grid.position]) for b in blocks[: len(tested)]], found
            )
        return found

    def _degrees_of_freedom(self, state: State, count: int) -> Array:
        """Return those of the first blocks' smoothest functions, of which few groups leave few."""
        if state.latent is None:
            return np.full(count, self.df)
        blocks = list(state.blocks)
        for index, block in enumerate(blocks[:count]):
            if block.columns.values is not None:
                free = np.eye(len(block.weights), 1) * _FREE * np.exp(state.unit(block.grid) / 2)
                blocks[index] = replace(block, root=np.hstack([free, block.root[:, 1:]]))
        joint = Joint.of(Quadratic.at(state), blocks)
        sensitivity = Sensitivity(state, joint)
        unsure = VarianceErrors.of(sensitivity.covariances(), sensitivity.dispersion)
        rows = joint.half.T[[min(span.start, len(joint.half) - 1) for span in joint.spans[:count]]]
        return 1 / (unsure.inverse_df(rows, (rows * rows).sum(axis=1)) + 1 / self.df + 1e-12)

    def _over_clusters(
        self, state: State, tested: list[tuple[Block, TestBasis]], found: dict[int, list[float]]
    ) -> dict[int, list[float]]:
        """Replace each p-value that exists by that of the clusters' summed scores."""
        functions = {}
        for block, basis in tested:
            weight = state.sums.terms[block.grid.position].weight.clip(0)
            own = np.eye(block.grid.size)
            if basis.values is not None:
                gram = (basis.values.T * weight) @ basis.values
                own = inverse_root(gram + np.diag(1e-9 * gram.diagonal() + 1e-300)).T
            functions[block] = own
        for (block, basis), (scores, corrected) in zip(
            tested, null_scores(state, functions), strict=True
        ):
            k, emphasis, position = basis.linear, basis.emphasis, block.grid.position
            tails = (
                flipped_tail(scores, corrected, emphasis),
                flipped_tail(scores[:, k:], corrected[:, k:], emphasis[: len(emphasis) - k]),
            )
            found[position] = np.where(np.isnan(found[position]), np.nan, tails).tolist()
            self.rooms[position, 2] *= max(
                np.sqrt(np.sum(scores[:, 0] ** 2) / self.residuals.dispersion(state)), 1.0
            )
        return found


def term_tests(
    partitions: Partitions[Design], terms: Sequence[Term], solution: Solution
) -> dict[str, Array]:
    """Test that each term is zero, and that it is linear, given the other terms.

    The nodes that a fit chose for a term follow the noise, so a test on them would be invalid.
    Each term is tested on a line and cosines instead, with most emphasis on the smoothest.

    Returns
    -------
    dict of ndarray
        ``p_value`` and ``p_linear``, by term; NaN where there is nothing to test. For a dropped
        curve, ``rooms`` has rows of x, and of the estimate and its error had it been kept.
    """
    return _tested(partitions, terms, solution)[0]


def _tested(
    partitions: Partitions[Design], terms: Sequence[Term], solution: Solution
) -> tuple[dict[str, Array], Array]:
    """Also return the mean square of each dropped term's estimate and error."""
    sizes = np.zeros(len(terms))
    values, rooms = np.full((len(terms), 2), np.nan), np.full((len(terms), 3, _POINTS), np.nan)
    is_kept, clustered = [component.basis is not None for component in solution.components], False
    evidence = np.array([component.evidence for component in solution.components], float)
    if terms and (any(is_kept) or not solution.deviance <= 1e-20 * solution.null_deviance):
        with one_blas_thread():
            residuals = Residuals.of(partitions, terms, solution)
            clustered = residuals.state.problem.is_clustered
            grids = sorted(residuals.grids, key=lambda grid: not is_kept[grid.position])
            twins = duplicates(grids, residuals.state.sums)
            kept = [grid for grid in grids if is_kept[grid.position]]
            # The levels of by= cost nothing together, as they share no row.
            rest = [g for g in grids[len(kept) :] if g.position not in twins]
            first = kept + [grid for grid in rest if grid.term.by_level is not None]
            rest, tester = (
                [grid for grid in rest if grid.term.by_level is None],
                _Tester(residuals, rooms, sizes),
            )
            for start in progress(range(0, len(rest) or bool(first), _BATCH), "Testing terms"):
                batch = rest[start : start + _BATCH]
                found = tester.test(batch, kept) if start else tester.test(first + batch, ())
                values[list(found)] = list(found.values())
            evidence = np.minimum(evidence, tester.max_evidence)
    # A Bayes factor bounds a p-value, and it has seen features too fine for the fixed basis.
    gain = (solution.null_deviance - solution.deviance) / (solution.scale + 1e-300)
    bound = _SLACK * np.exp(-np.fmin(evidence, gain).clip(0) / 2)  # no more than the likelihood
    bound = np.inf if clustered else bound
    p_values = np.minimum(values[:, 0], bound)
    return {"p_value": p_values, "p_linear": values[:, 1], "rooms": rooms}, sizes


def with_omitted(
    partitions: Partitions[Design], terms: Sequence[Term], solution: Solution
) -> Solution:
    """Size what each dropped term may still hold by its test, where rows are dependent.

    The search sizes it by the residuals, from which random effects have taken most of a term that
    varies between their groups or along their time.
    """
    components = list(solution.components)
    dropped = [j for j, own in enumerate(components) if own.basis is None and not own.note]
    if not dropped:
        return solution
    tests, sizes = _tested(partitions, terms, solution)
    for j in dropped:
        chance = min(1 / (1 + _ODDS * len(dropped) * tests["p_value"][j]), 0.5)
        size = 3 * chance * sizes[j]
        if size > components[j].omitted_variance:
            components[j] = replace(components[j], omitted_variance=float(size))
    return replace(solution, components=tuple(components))
