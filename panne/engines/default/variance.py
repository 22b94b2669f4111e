"""The variance function: noise that is larger in some rows than in others.

Where the noise is larger than average, an unweighted fit takes it for fine structure. So while
terms, nodes and priors are chosen, such rows count for less.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from panne.design.arrays import Array
from panne.engines.default.rows.grid import Grid
from panne.engines.default.rows.passes import Chunk, TermSums
from panne.engines.default.solver.newton import STALE, minimise
from panne.engines.default.solver.quadratic import Quadratic
from panne.engines.default.solver.state import State
from panne.engines.default.solver.sweep import sweep
from panne.engines.default.terms import kind_of

_LEAST_ROWS, _MOST_GROUPS = 15, 32
_QUIETEST = 0.05  # the least variance of a row, over the average
_MOST_FACTORS = 4
_FEW_LEVELS = 5  # and rows in each
_CAP_STEPS = 8  # of Newton's method, a pass each
_KERNEL = np.array([0.5, 1, 0.5])


def _smoothed(grid: Grid, sums: Array) -> tuple[Array, Array, Array]:
    """Pool the knots' sums into groups; return their means and rows, and each knot's place."""
    counts = grid.axes[0].counts
    # A group ends once it has enough knots and enough rows.
    pace = np.minimum(counts / _LEAST_ROWS, min(_MOST_GROUPS / grid.size, 1)).cumsum()
    count = min(int(pace[-1] + 1e-9), grid.size)
    if count < 3:
        return np.array([sums.sum() / grid.rows]), np.array([grid.rows]), 0 * pace
    places = pace * (count / pace[-1])
    groups = np.minimum(places - 1e-9, count - 1).astype(np.intp)
    totals, rows = (
        np.convolve(np.bincount(groups, values, count), _KERNEL, "same") + 1e-300
        for values in (sums, counts)
    )
    return totals / rows, rows, places - 0.5


def _clarity(ratios: Array, rows: Array) -> Array:
    return (ratios - 1) / np.maximum(0.7, 5.5 / np.sqrt(rows + 1e-9))


def relative_variance(grid: Grid, sums: TermSums) -> tuple[float, Array | None]:
    """Return how clearly the noise varies along a term and, from 1 on, its variance by knot."""
    if sums.spread is None and (local := kind_of(grid.term).local_noise(grid, sums)):
        clearest = float(_clarity(*local).max())
        return (clearest, np.maximum(local[0], _QUIETEST)) if clearest > 1 else (0.0, None)
    if not kind_of(grid.term).is_ordered or grid.size < 3:
        return 0.0, None
    if sums.spread is not None:
        means, rows, places = _smoothed(grid, sums.spread)
        logs = means - sums.spread.sum() / grid.rows
        clarity, logs = np.abs(logs) / np.maximum(0.3, 4.5 / np.sqrt(rows)), 2 * logs.clip(-2)
    else:
        # From the scatter at each knot and between neighbours, which a misfit hardly raises.
        score, weight = sums.score, np.abs(sums.weight) + 1e-300
        mean = score / weight
        squares = np.maximum(sums.squares * grid.axes[0].counts / weight - score * mean, 0.0)
        steps = (mean[1:] - mean[:-1]) ** 2 / (1 / weight[1:] + 1 / weight[:-1])
        squares += np.concatenate([steps[:1], (steps[1:] + steps[:-1]) / 2, steps[-1:]])
        means, rows, places = _smoothed(grid, squares)
        ratios = means / (squares.sum() / grid.rows + 1e-290)
        clarity = _clarity(ratios, rows)
        logs = np.log(np.maximum(ratios, _QUIETEST))
    if not clarity.max() > 1:
        return 0.0, None
    return float(clarity.max()), np.exp(np.interp(places, np.arange(len(logs)), logs))


def _within(cap: float, chunk: Chunk) -> Array:
    """Sum the weights up to a cap, and count those above it."""
    weights = chunk.design.prior_weights()
    return np.array([weights[weights <= cap].sum(), np.count_nonzero(weights > cap)])


def _truncated(state: State) -> State:
    """Let no row have more than 1/√n of all weight (Ionides, 2008).

    Else a few rows are the whole sample, and neither their noise nor any term can be measured.
    """
    response, likelihood = state.problem.response, state.likelihood
    root = np.sqrt(response.rows)
    cap = response.weight / root
    if likelihood.heaviest < np.inf or response.heaviest <= cap:
        return state
    for _ in range(_CAP_STEPS):
        ((rest, above),) = state.problem.passes.run(partial(_within, cap))
        before, cap = cap, rest / max(root - above, 1.0)
        if cap > 0.9 * before:
            break
    return _same_priors(state.under(likelihood=replace(likelihood, heaviest=cap)), state)


def reweighted(state: State, grids: Sequence[Grid]) -> State:
    """Weight the rows by those terms along which the noise clearly varies; itself if none."""
    if not state.likelihood.shows_noise:
        return state
    state = _truncated(state) if state.has_free_variance else state
    while len(state.point.precisions) < _MOST_FACTORS and grids and state.has_free_variance:
        tests = [(*relative_variance(g, state.sums.terms[g.position]), g) for g in grids]
        _, variances, grid = max(tests, key=lambda test: test[0])
        if variances is None:
            break
        before = state
        state = state.under(precisions=(*state.point.precisions, (grid, 1 / variances)))
        state = _same_priors(state, before)
    return state


def unweighted(state: State) -> State:
    """Go back to the model's own weights, but for a variance function that the fit gains from."""
    likelihood, precisions = state.likelihood.final(), state.point.precisions
    if likelihood is state.likelihood and (not precisions or likelihood.keeps_variance_function):
        return state
    precisions = precisions if likelihood.keeps_variance_function else ()
    plain = state.under(likelihood=likelihood, precisions=precisions)
    if state.likelihood.stands_for is not None:  # else misfit would pass for noise
        plain = minimise(plain, 0.1).state
    return _with_own_variances(_same_priors(plain, state))


def _with_own_variances(state: State) -> State:
    """Fit again the variance of each factor of subjects, who may differ most in the noisy rows."""
    due = [
        block.is_kept
        and block.has_indicators
        and not block.is_companion
        and _FEW_LEVELS <= block.grid.size <= block.grid.rows / _FEW_LEVELS
        for block in state.blocks
    ]
    if not any(due):
        return state
    state = state.expanded(stale=STALE)
    return state.with_blocks(
        sweep(Quadratic.at(state), state.blocks, lambda b, c: b.refitted(c), due)
    )


def _same_priors(state: State, before: State) -> State:
    """Keep the priors' variances, which are held relative to the dispersion."""
    factor = np.sqrt(before.dispersion / state.dispersion)
    return state.with_blocks([block.rescaled(factor) for block in state.blocks])
