"""A finished model as a point of expansion, for tests of what it has and what it lacks."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from panne.design.arrays import Array, Design, Partitions, Term
from panne.engines.default.rows.exact import exact_products
from panne.engines.default.rows.grid import Grid
from panne.engines.default.rows.passes import Point, Sums
from panne.engines.default.rows.problem import Problem
from panne.engines.default.solver.latent import Crossed, Latent
from panne.engines.default.solver.state import State
from panne.engines.default.start import at_mean, constant_of
from panne.engines.solution import Solution

_STEPS = 30


def _with_effects(problem: Problem, point: Point, latent: Latent, solution: Solution) -> Point:
    """Add the random effects. A solution holds no series, so that is found again."""
    parts = [
        own.weights.ravel() if own.ends is None else np.zeros(groups.size)
        for own, groups in zip(solution.random, problem.groups, strict=True)
    ]
    effects, is_linear = np.concatenate(parts), point.likelihood.family.link == "identity"
    for _ in range(0 if solution.random[0].ends is None else 1 if is_linear else _STEPS):
        here = replace(point, effects=effects)
        sums, (_, products) = problem.passes.run(
            Sums.at(here, (), ()), partial(exact_products, here, ())
        )
        integrated = Crossed(products, latent).eliminated(
            latent, sums.random - latent.times(effects)
        )
        change = integrated.change(np.zeros(problem.width))
        effects = effects + (change if is_linear else change.clip(-1, 1))
        if np.abs(change).max() < 0.01:
            break
    return replace(point, effects=effects)


@dataclass(frozen=True, eq=False)
class Residuals:
    """The sums of every term at a regression engine's solution.

    Attributes
    ----------
    fitted : dict
        By position, the values at the knots of each function that the point holds.
    """

    solution: Solution
    state: State
    fitted: dict[int, Array]

    @classmethod
    def of(
        cls, partitions: Partitions[Design], terms: Sequence[Term], solution: Solution
    ) -> Residuals:
        assert solution.family is not None
        problem = Problem.of(partitions, terms, solution.family)
        likelihood = solution.family.likelihood(problem.response, True).at_solution(
            solution.details
        )
        grids = []
        for grid in (problem.grids[position] for position in problem.order):
            component = solution.components[grid.position]
            detailed = component.basis is not None and component.edf > 15
            grids += [] if grid.is_constant else [grid.refined if detailed else grid]
        if solution.details.get("separated") and not solution.details.get("has_unseparated_rows"):
            # Where rows are fitted as certain their weights vanish, and so would every test.
            return cls(
                solution, at_mean(problem, likelihood, constant_of(problem), tuple(grids)), {}
            )
        fitted = {
            grid.position: solution.components[grid.position].evaluate(grid.points())
            for grid in grids
            if solution.components[grid.position].basis is not None
        }
        values = tuple((grid, fitted[grid.position]) for grid in grids if grid.position in fitted)
        point = Point(likelihood, problem.ordinary.convert(solution.coefficients), values)
        if "reference_coefficients" in solution.details:
            reference = problem.ordinary.convert(solution.details["reference_coefficients"])
            point = replace(point, reference=reference)
        latent = None
        if solution.random:
            details = solution.details
            latent = Latent.of(problem, details["weight"], solution.family)
            latent = replace(latent.at(details["theta"]), errors=details["theta_errors"])
            point = _with_effects(problem, point, latent, solution)
        (sums,) = problem.passes.run(Sums.at(point, (), grids))
        state = State(
            problem, point, (), tuple(grids), np.zeros(problem.width), sums, latent=latent
        )
        return cls(solution, state, fitted)

    @property
    def grids(self) -> tuple[Grid, ...]:
        return self.state.watched

    def dispersion(self, state: State | None = None) -> float:
        """Return the variance of the scores over their weights."""
        state, solution = state or self.state, self.solution
        value = state.likelihood.dispersion(state.totals, solution.edf).value
        # A perfect fit leaves only rounding errors, which would be significant against themselves.
        floor = replace(state, point=self.state.point).least_dispersion
        return max(value, floor)
