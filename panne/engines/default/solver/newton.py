"""Newton's method, with a line search on the true objective."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from panne.engines.default.rows.passes import Point
from panne.engines.default.solver.joint import Joint, Target
from panne.engines.default.solver.quadratic import Quadratic
from panne.engines.default.solver.state import State

STALE = 0.25  # how far the linear predictor may move, in root mean square, on the same products
_SUFFICIENT = 0.2  # of the promised decrease, in Armijo's condition
_SHORTEST = 1e-12

type Proposal = Callable[[Quadratic, State], Target]


class Ending(NamedTuple):
    """The last point of expansion, and the optimum as seen from there."""

    state: State
    quadratic: Quadratic
    target: Target
    converged: bool


def posterior_mode(quadratic: Quadratic, state: State) -> Target:
    """Propose the optimum of the quadratic under the blocks' present priors."""
    return Joint.of(quadratic, state.blocks).mode()


def advance_point(state: State, quadratic: Quadratic, target: Target, length: float) -> Point:
    """Move the parametric coefficients and random effects a fraction `length` towards `target`."""
    point = replace(state.point, coefficients=state.point.coefficients + length * target.step)
    if point.effects is None:
        return point
    change = quadratic.effects_change(target.step, target.blocks)
    return replace(point, effects=point.effects + length * change)


def step(state: State, quadratic: Quadratic, target: Target, stale: float) -> tuple[State, float]:
    """Move towards the target; return the new state and the share of the way that was taken.

    The target minimises the quadratic plus a convex penalty, so along the way the penalty rises
    by at most the quadratic's descent less its curvature. The penalised objective therefore meets
    Armijo's condition if the likelihood does not bend much more than the quadratic does.
    """
    (slope, bend), totals, length = quadratic.along(target.step, target.blocks), state.totals, 1.0
    noise = np.sqrt(state.rounding * state.problem.rows)
    noise = 1e-13 * abs(state.objective) + 10 * noise * (noise + np.sqrt(abs(state.objective)))
    noise += 0.0 if state.likelihood.is_quadratic else 1e-14 * state.dispersion * state.problem.rows
    distance = state.likelihood.drift(bend, totals)
    while True:
        blocks = target.blocks
        if length < 1:
            pairs = zip(state.blocks, target.blocks, strict=True)
            blocks = tuple(
                replace(new, weights=old.weights + length * (new.weights - old.weights))
                for old, new in pairs
            )
        point = advance_point(state, quadratic, target, length)
        drift = distance if length == 1 or not distance else np.inf
        due = state.curvature is not None and state.curvature.drift + drift > stale
        trial = state.moved(point, blocks, drift, due and state.problem.passes.is_costly)
        seen = trial.objective - state.objective - length * slope - noise
        if seen <= 2 * (1 - _SUFFICIENT) * length * bend:
            return trial, length
        length *= float(np.clip(length * bend / seen, 0.1, 0.7)) if np.isfinite(seen) else 0.4
        if length < _SHORTEST:
            return state, 0.0


def minimise(
    state: State, tolerance: float, limit: int = 200, propose: Proposal = posterior_mode
) -> Ending:
    """Take steps until the Newton decrement is below `tolerance` times the dispersion.

    The likelihood's own parameters are fitted on the way.
    """
    stale, converged = min(STALE, 3 * np.sqrt(tolerance)), False
    for _ in range(limit):
        state = state.expanded(stale=stale)
        quadratic = Quadratic.at(state)
        target = propose(quadratic, state)
        ending = Ending(state, quadratic, target, False)
        decrement = quadratic.along(target.step, target.blocks)[1]
        likelihood = state.likelihood.updated(state.totals, state.total_edf, tolerance)
        converged = decrement <= tolerance * state.dispersion + state.rounding * state.problem.rows
        if converged and likelihood is state.likelihood:
            return ending._replace(converged=True)
        if not converged:
            state, length = step(state, quadratic, target, stale)
            if not length:
                break
            likelihood = state.likelihood.updated(state.totals, state.total_edf, tolerance)
        if likelihood is not state.likelihood:
            state = state.under(likelihood=likelihood)
    # The optimum of the last quadratic is not to be trusted, but the point itself is valid.
    return ending._replace(target=Target(0 * ending.target.step, ending.state.blocks))
