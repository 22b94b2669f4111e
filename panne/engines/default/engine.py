"""The steps of the default engine, in order."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from panne.design.arrays import Array, Design, Partitions, Term
from panne.engines.default import series
from panne.engines.default.admission import first_blocks, outside
from panne.engines.default.clusters import only, without_effects
from panne.engines.default.confounding import adjust_for_confounders, find_confounders
from panne.engines.default.crossval import cross_validate
from panne.engines.default.finish import Outcome, finish
from panne.engines.default.path import Walk
from panne.engines.default.predictor_prior import relax_prior
from panne.engines.default.rows.problem import Problem
from panne.engines.default.search import Search
from panne.engines.default.significance import term_tests, with_omitted
from panne.engines.default.solver.components import settled
from panne.engines.default.solver.fixed_df import with_exact_df
from panne.engines.default.solver.joint import Joint
from panne.engines.default.solver.newton import STALE, Ending, advance_point
from panne.engines.default.solver.quadratic import Quadratic
from panne.engines.default.solver.selection import SWEEPS, select
from panne.engines.default.solver.state import State
from panne.engines.default.start import constant_of, plain_glm
from panne.engines.default.subjects import keep_subject_factors
from panne.engines.default.terms.block import Block
from panne.engines.default.variance import unweighted
from panne.engines.default.zero_regions import compute_weight_factors
from panne.engines.solution import Solution
from panne.errors import DataError
from panne.families import Family
from panne.options import PanneOptions

_TOLERANCE = 0.05  # of the Newton decrement: the fit is then within a fifth of a standard error
_DOUBTFUL = 0.1  # the p-value, over clusters, above which a term is not kept
_COMPLETE = 100  # the most extra terms that a complete search takes


def _kept_only(state: State) -> State:
    return state.with_blocks([b for b in state.blocks if b.is_kept or b.weights.any()])


def _for_inference(state: State) -> State:
    likelihood, factors = state.likelihood.for_inference(), compute_weight_factors(state)
    if factors or likelihood is not state.likelihood:
        state = state.under(likelihood=likelihood, weight_factors=factors)
    return state.expanded(stale=0.05 if state.blocks else 1e-8)


def _is_distorted(ending: Ending, drawn: Sequence[Block]) -> bool:
    """Return whether drawing the terms with few nodes has spoiled the fit.

    The drawing is judged by the working weights, which ignore rows that are fitted as certain.
    """
    state, quadratic, target, _ = ending
    point = advance_point(state, quadratic, target, 1.0)
    increase = state.moved(point, drawn).objective - state.objective
    return not increase < (1 + state.edf - state.problem.width) * state.dispersion


@dataclass(frozen=True, eq=False)
class Estimator:
    """A finished search, from which each model of the engine is made."""

    search: Search
    constant: Array
    options: PanneOptions

    @classmethod
    def of(cls, problem: Problem, family: Family, options: PanneOptions) -> Estimator:
        problem = keep_subject_factors(problem)
        constant, likelihood = constant_of(problem), family.likelihood(problem.response, True)
        search = Search.run(problem, likelihood, constant, options.max_iterations)
        if problem.is_clustered:
            search = replace(search, state=without_effects(search.state))
            return cls(search, constant, options)._confirmed()
        return cls(search, constant, options)

    def adjust_state(self, state: State) -> State:
        """Return `state` with the priors that adjust its parametric coefficients for all terms."""
        searched, findings = self.search.state, self.search.findings
        if confounders := find_confounders(state, searched.watched, self.constant):
            start_blocks = partial(first_blocks, searched, findings)
            return adjust_for_confounders(state, confounders, start_blocks)
        return state

    def _confirmed(self) -> Estimator:
        """Drop the terms that only a dependence beyond a random intercept has let in."""
        state = self.search.state
        terms = [grid.term for grid in state.problem.grids]
        p_values = term_tests(state.problem.partitions, terms, self.refined())["p_value"]
        kept = [j for j, term in enumerate(terms) if not (term.select and p_values[j] > _DOUBTFUL)]
        return replace(self, search=replace(self.search, state=only(state, kept)))

    def refined(self, chosen: Collection[int] | None = None) -> Solution:
        """Return the posterior mode under the fitted priors; of these terms, if they are given."""
        search = self.search
        state = replace(search.state, watched=())
        if chosen is not None:
            state = self._working_set(state, chosen)
            blocks = select(
                Quadratic.at(state),
                state.blocks,
                replace(search.rule, chosen=chosen),
                SWEEPS,
                [True] * len(state.blocks),
            )
            state = state.with_blocks(blocks)
        if state.point.precisions or not state.likelihood.has_fixed_weights:
            state = _kept_only(state)  # the products must be found again anyway
        ending = settled(self.adjust_state(relax_prior(unweighted(state))), _TOLERANCE)
        ending = with_exact_df(ending, lambda state: settled(state, _TOLERANCE))
        edf = Joint.of(ending.quadratic, ending.target.blocks).edf()
        outcome = self.outcome(ending, edf, _for_inference(ending.state))
        return finish(outcome, self.constant, search.as_dropped())

    def outcome(self, ending: Ending, edf: Sequence[float], curved: State) -> Outcome:
        """Draw the kept terms of an optimum with few nodes, and give them their bands' priors."""
        state, blocks = ending.state, ending.target.blocks
        drawn, banded = list(blocks), list(blocks)
        for index, block in enumerate(blocks):
            if block.is_kept:
                regression = state.partial(block)
                drawn[index] = block.redrawn(regression, self.options.place_nodes)
                banded[index] = block.with_band_prior(regression)
        if state.likelihood.shrinkage and _is_distorted(ending, drawn):
            drawn = list(blocks)
        ending = ending._replace(converged=ending.converged and self.search.converged)
        return Outcome(ending, drawn, banded, edf, curved)

    def _working_set(self, state: State, positions: Collection[int]) -> State:
        """Add those of some terms that the search has left out."""
        searched, findings = self.search.state, self.search.findings
        extra = [grid for grid in outside(searched, findings) if grid.position in positions]
        return state.expanded((*state.blocks, *first_blocks(searched, findings, extra)), STALE)

    def walk(self, criterion: str | None, kappas: Array | None = None) -> Walk:
        """Follow the lasso on the terms that were kept or, for another criterion, tried."""
        search, wanted = self.search, set(self.search.tried if criterion else ())
        state = replace(search.state, watched=())
        if self.options.complete_search:
            wanted |= {grid.position for grid in outside(search.state, search.findings)[:_COMPLETE]}
        elif not criterion:
            state = _kept_only(state)
        # A Bayes factor has already paid about log(n) for its parameters; this criterion has not.
        price = max(search.threshold + np.log(state.problem.rows) - 3.5, 0.0)
        state = unweighted(self._working_set(state, wanted)).expanded(stale=STALE)
        return Walk.of(state, price, criterion, self.options, kappas)

    def lasso(self, walk: Walk, step: int, place: bool = False) -> Solution:
        """Return the hierarchical lasso itself at one step."""
        ending, banded, edf = walk.polished(step, place)
        outcome = Outcome(ending, ending.target.blocks, banded, edf, _for_inference(ending.state))
        return finish(outcome, self.constant, self.search.as_dropped())

    def returned(self, walk: Walk, step: int) -> Solution:
        """Return the model that stands for a step once a criterion has chosen it."""
        if self.options.refine:
            return self.refined(walk.terms(step))
        return self.lasso(walk, step, self.options.place_nodes)


class DefaultPath:
    """The default engine's run. The lasso's path is followed only when it is needed."""

    def __init__(
        self,
        partitions: Partitions[Design],
        terms: Sequence[Term],
        family: Family,
        criterion: str | None,
        options: PanneOptions,
    ) -> None:
        self._problem = problem = Problem.of(partitions, terms, family)
        self._settings, self._criterion = (family, options), criterion
        needed = problem.width + (3 if terms else 1)
        if problem.rows < needed:
            raise DataError(
                f"There are {problem.rows} usable rows, but this formula needs at least {needed}."
            )
        self._estimator = Estimator.of(problem, family, options) if terms else None
        if self._estimator is None:
            constant = constant_of(problem)
            ending, curved = plain_glm(
                problem, family.likelihood(problem.response, False), constant
            )
            self.best = finish(Outcome(ending, (), (), (), _for_inference(curved)), constant, ())
        elif criterion is None and options.refine:
            self.best = self._estimator.refined()
        else:
            self.best = self._estimator.returned(self._walk, self.chosen)
        self._release()
        if problem.groups:
            self.best = with_omitted(partitions, terms, self.best)

    def likely_series(self, times: Collection[int]) -> int | None:
        """Return the term along which ``ar()`` is worth trying; `times` are columns of times."""
        return series.likely_series(self._problem, self.best, times)

    def criterion(self) -> float:
        """Return minus twice the log marginal likelihood of the search's model."""
        assert self._estimator is not None
        state = replace(self._estimator.search.state, watched=())
        value = series.criterion(_kept_only(unweighted(state)), self.best)
        self._release()
        return value

    def _release(self) -> None:
        """Free the cross-products and what the passes remember."""
        self._problem.passes.release()
        if self._estimator is not None:
            search = self._estimator.search
            state = replace(search.state, curvature=None)
            self._estimator = replace(self._estimator, search=replace(search, state=state))

    @cached_property
    def _walk(self) -> Walk:
        assert self._estimator is not None
        return self._estimator.walk(self._criterion)

    @cached_property
    def _criteria(self) -> Array:
        if self._estimator is None:
            return np.zeros(1)
        if self._criterion == "cv":
            kappas = np.array([step.kappa for step in self._walk.steps])
            return cross_validate(self._problem.partitions, _Validated(*self._settings, kappas))
        return np.array([step.criterion for step in self._walk.steps])

    @property
    def chosen(self) -> int:
        return int(self._criteria.argmin())

    @cached_property
    def table(self) -> dict[str, Array]:
        best = self.best
        if self._estimator is None:
            row = {"lambda": 0.0, "nodes": 0, "terms": 0, "loss": best.deviance / 2}
            row |= {name: float(np.nan_to_num(best.bic)) for name in ("bic", "criterion")}
            return {name: np.array([value]) for name, value in row.items()}
        steps, criteria = self._walk.steps, self._criteria
        self._release()
        # This puts the path's BIC on the scale of the solution's.
        constant = np.nan_to_num(-2 * best.loglikelihood - self._walk.misfit(best.deviance))
        return {
            "lambda": np.array([step.kappa**2 for step in steps]),
            "nodes": np.array([round(step.nodes) for step in steps]),
            "terms": np.array([step.terms for step in steps]),
            "loss": np.array([step.deviance / 2 for step in steps]),
            "bic": np.array([step.bic for step in steps]) + constant,
            "criterion": criteria + constant * (self._criterion != "cv"),
        }

    def solution(self, step: int) -> Solution:
        """Return the final model at the chosen step, and the plain lasso at any other."""
        if step == self.chosen or self._estimator is None:
            return self.best
        solution = self._estimator.lasso(self._walk, step)
        self._release()
        return solution


@dataclass(frozen=True, eq=False)
class _Validated:
    """The whole engine, as cross-validation runs it on each fold."""

    family: Family
    options: PanneOptions
    kappas: Array

    def __call__(
        self, partitions: Partitions[Design], terms: Sequence[Term], share: float
    ) -> list[Solution]:
        """Return the model that would be returned at each step, from a share of the rows."""
        estimator = Estimator.of(
            Problem.of(partitions, terms, self.family), self.family, self.options
        )
        walk = estimator.walk("cv", self.kappas * share)  # the penalty keeps its size per row
        made: dict[object, Solution] = {}
        keys = [walk.terms(k) if self.options.refine else k for k in range(len(walk.steps))]
        for step, key in enumerate(keys):
            if key not in made:
                made[key] = estimator.returned(walk, step)
        return [made[key] for key in keys]
