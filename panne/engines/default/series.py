"""Telling whether a curve's variable is the time of a series whose noise may be autocorrelated."""

from collections.abc import Collection
from functools import partial

import numpy as np

from panne.design.arrays import Array, Design
from panne.design.sums import add
from panne.engines.default.rows.grid import Grid
from panne.engines.default.rows.problem import Problem
from panne.engines.default.solver.joint import Joint
from panne.engines.default.solver.quadratic import Quadratic
from panne.engines.default.solver.state import State
from panne.engines.solution import Solution

_LEAST_TIMES = 20
_CLOSE = 24  # values at the start, all of which a sketch holds
_ROUGH = 10.0  # the edf from which a curve may have taken the autocorrelation up
_HINT = 1.0  # standard errors of the correlation between neighbours


def _is_series(grid: Grid, is_time: bool) -> bool:
    """Say whether nearly every row has a value of its own: a time, or one on an even lattice."""
    x, counts = grid.sketches[0].values, grid.sketches[0].counts
    if grid.term.levels != (0,) or grid.is_varying or len(x) < _LEAST_TIMES:
        return False
    known = slice(None if grid.sketches[0].exact else _CLOSE)
    steps = np.diff(x[known]) / np.diff(x[known]).min()
    is_even = np.median(steps) < 1.5 and np.abs(steps - steps.round()).max() < 0.1
    return bool(counts[known].mean() < 1.2 and (is_time or is_even))


def _neighbours(solution: Solution, column: int, by: int | None, design: Design) -> Array:
    """Sum the products of the residuals of neighbouring times, and their squares."""
    assert solution.family is not None
    mean = solution.family.mean(solution.linear_predictor(design))
    residuals = (design.response - mean) / np.sqrt(solution.family.variance(mean) + 1e-300)
    order = np.lexsort([design.columns[k] for k in (column, by) if k is not None])
    residuals = residuals[order] / np.sqrt(solution.scale + 1e-300)
    products = residuals[1:] * residuals[:-1]
    return np.array([products.sum(), products @ products])


def likely_series(problem: Problem, solution: Solution, times: Collection[int]) -> int | None:
    """Return the term along which ``ar()`` is worth trying; `times` are the columns of times."""
    found = [g for g in problem.grids if _is_series(g, g.term.columns[0] in times)]
    if not found or not solution.deviance > 1e-12 * solution.null_deviance:
        return None
    edf = [solution.components[grid.position].edf for grid in found]
    best = max(zip(found, edf, strict=True), key=lambda p: (p[0].term.columns[0] in times, p[1]))[0]
    if max(edf) < _ROUGH:
        task = partial(_neighbours, solution, best.term.columns[0], best.term.by)
        total, squares = problem.partitions.reduce(task, add)
        if total < _HINT * np.sqrt(squares):
            return None
    return best.position


def criterion(state: State, solution: Solution) -> float:
    """Return minus twice the log marginal likelihood, with which noise models are compared."""
    state = state.expanded()
    quadratic, (rss, noise), family = Quadratic.at(state), state.noise(), state.likelihood.family
    joint, df = Joint.of(quadratic, state.blocks), state.problem.rows - state.problem.width
    total = state.objective + joint.rss - rss
    dispersion = noise._replace(df=df).estimate(total)
    value = total / dispersion + df * np.log(dispersion) + joint.logdet
    if state.latent and quadratic.random:
        value += quadratic.random.factor.logdet - state.latent.logdet
    for block in (block for block in state.blocks if block.is_fitted):
        value += block.prior.penalty() + block.evidence - block.net_evidence
    return float(value - 2 * solution.details["saturated"] * (not family.has_scale))
