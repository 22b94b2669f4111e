"""The start of every fit: a valid point, and the ordinary terms alone."""

from dataclasses import replace

import numpy as np

from panne.design.arrays import Array
from panne.engines.default.algebra import inverse_root
from panne.engines.default.rows.grid import Grid
from panne.engines.default.rows.passes import Chunk, Point, Sums
from panne.engines.default.rows.problem import Problem
from panne.engines.default.solver.components import settled
from panne.engines.default.solver.latent import Latent
from panne.engines.default.solver.newton import Ending, minimise
from panne.engines.default.solver.state import State
from panne.engines.ordinary import dense
from panne.errors import DataError, FormulaError
from panne.families.likelihood import Likelihood

EXACT = 1e-17  # the Newton decrement at which a plain GLM stops
_SEPARATED = 1e-6  # the information left along the last step, relative to the start
_SEPARATION_SD = 10.0


def _constant_products(chunk: Chunk) -> list:
    columns = chunk.ordinary
    return [dense(columns.T @ columns), columns.T @ np.ones(chunk.design.rows)]


def constant_of(problem: Problem) -> Array:
    """Return the ordinary coefficients that come nearest to a constant 1."""
    if problem.ordinary.has_intercept:
        return (np.arange(problem.width) == 0) / problem.ordinary.transform.flat[0]
    ((gram, sums),) = problem.passes.run(_constant_products)
    half = inverse_root(gram)
    constant = half.T @ (half @ sums)
    centred = [grid.term.label for grid in problem.grids if not grid.is_varying]
    if centred and sums @ constant < (1 - 1e-8) * problem.rows:
        raise FormulaError(f"{centred[0]} is centred, so the formula needs its intercept.")
    return constant


def at_mean(
    problem: Problem, likelihood: Likelihood, constant: Array, watched: tuple[Grid, ...] = ()
) -> State:
    """Return the state at the mean response, or as near it as the link's range allows."""
    family, width = likelihood.family, problem.width
    level = family.predictor(problem.response.mean)
    for offset in problem.offsets:
        point = Point(likelihood, constant * (level - offset))
        blank = State(
            problem, point, (), watched, np.zeros(width), Sums({}, point.coefficients, {})
        )
        state = blank.moved(point, (), products=not watched)
        if np.isfinite(state.objective):
            return state
    raise DataError(f"The {family.link} link gives means outside the {family.name} family's range.")


def fit_ordinary(start: State, tolerance: float) -> Ending:
    """Fit the ordinary terms, under a wide prior if the likelihood has no maximum."""
    if not start.likelihood.can_separate or start.problem.width < 2 or start.likelihood.shrinkage:
        return minimise(start, tolerance)
    start = start.expanded()
    ending = minimise(start, min(tolerance, 1e-8))
    first, last = (state.curvature.products.shared for state in (start, ending.state))  # type: ignore[union-attr]
    direction = ending.target.step if ending.converged else ending.state.point.coefficients
    if direction @ last @ direction >= _SEPARATED * (direction @ first @ direction):
        return ending
    ridge = np.full(start.problem.width, _SEPARATION_SD**-2)
    ridge[0] *= not start.problem.ordinary.has_intercept
    return minimise(replace(start, ridge=ridge), tolerance)


def with_effects(state: State) -> State:
    """Start the random effects, if there are any."""
    if not state.problem.groups:
        return state
    weight = state.totals["information"] / state.problem.rows
    return state.with_latent(Latent.of(state.problem, weight, state.likelihood.family))


def sharpened(ending: Ending) -> Ending:
    """Follow a plain GLM's smoothed or shrunk objective to the exact one."""
    while (likelihood := ending.state.likelihood.sharper()) is not None:
        ending = minimise(ending.state.under(likelihood=likelihood), 1e-10)
    return ending


def plain_glm(
    problem: Problem, likelihood: Likelihood, constant: Array, tolerance: float = EXACT
) -> tuple[Ending, State]:
    """Fit a model without ``s()`` terms; also return the state that gives its covariance."""
    if likelihood.family.is_bounded:  # the edge of the range is approached from inside
        likelihood = likelihood.regularised()
    smooth = fit_ordinary(at_mean(problem, likelihood, constant), tolerance)
    if problem.groups and not problem.is_clustered:
        smooth = settled(with_effects(smooth.state), tolerance)
    ending = sharpened(smooth)
    return ending, (ending if likelihood.family.has_distribution else smooth).state
