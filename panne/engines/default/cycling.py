"""Several linear predictors: each is searched given the others, and all are then joined."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from panne.design.arrays import Array, Design, InMemory
from panne.engines.default.algebra import inverse_root
from panne.engines.default.engine import Estimator
from panne.engines.default.finish import Outcome, finish
from panne.engines.default.rows.problem import Problem
from panne.engines.default.search import Search
from panne.engines.default.several import System, Variables, block_spans
from panne.engines.default.solver.components import stretched
from panne.engines.default.solver.joint import Joint, Target, times_root
from panne.engines.default.solver.newton import Ending
from panne.engines.default.solver.quadratic import Quadratic
from panne.engines.default.solver.state import State
from panne.engines.default.start import at_mean, constant_of
from panne.engines.default.subjects import keep_subject_factors
from panne.engines.default.terms.block import Block
from panne.engines.default.terms.curve import Curve
from panne.engines.default.variance import unweighted
from panne.engines.ordinary import dense
from panne.engines.solution import Solution
from panne.errors import DataError
from panne.families.distributions import Distribution, Multinomial
from panne.families.joint import Conditional, JointLikelihood
from panne.options import PanneOptions

_CYCLES = 10
_QUIETEST = 3e-4  # the least sigma, over the constant one that the first search of mu leaves
_EXACT, _TOLERANCE = 1e-14, 0.05  # of the Newton decrement, without s() terms and with them
_SETTLED = 0.1  # the change of a predictor's log weights, in root mean square, that needs no search
_NEWS = 0.5  # and that of its scores, as a chi-squared for each of its degrees of freedom


class Several(NamedTuple):
    """A solution for each predictor, whose posteriors load on the same noise."""

    solutions: list[Solution]
    edf: float
    converged: bool
    is_unbounded: bool


@dataclass(frozen=True, eq=False)
class _Part:
    """One predictor: its last search, if it has terms, and where it stands now.

    `seen` is the distribution that the search left.
    """

    state: State
    constant: Array
    variables: Variables
    values: Array
    estimator: Estimator | None = None
    seen: Distribution | None = None

    def under(self, family: Conditional) -> State:
        """Return the state at the present values, under the likelihood of a new family."""
        state, width = self.state, self.state.problem.width
        blocks = [
            replace(
                b, weights=times_root(self.values[span], b.root.T) if b.is_kept else 0 * b.weights
            )
            for b, span in zip(state.blocks, block_spans(width, state.blocks), strict=True)
        ]
        likelihood = family.likelihood(state.problem.response, state.likelihood.penalised)
        point = replace(state.point, likelihood=likelihood, coefficients=self.values[:width])
        state = replace(state, problem=replace(state.problem, response=likelihood.response))
        return state.moved(point, blocks, np.inf)

    def after(self, estimator: Estimator, state: State) -> _Part:
        """Take the mode under the priors that a search has fitted."""
        state = state.expanded(stale=np.inf)
        values = Joint.of(Quadratic.at(state), state.blocks).shared_mode().copy()
        values[: state.problem.width] += state.point.coefficients
        return _Part(state, self.constant, Variables.of(state, state.blocks), values, estimator)


@dataclass(frozen=True, eq=False)
class _Fit:
    likelihood: JointLikelihood
    parts: tuple[_Part, ...]
    options: PanneOptions
    half: Array | None = None
    converged: bool = True

    @classmethod
    def start(
        cls, likelihood: JointLikelihood, designs: Sequence[Design], options: PanneOptions
    ) -> _Fit:
        at = likelihood.kind(likelihood.centres)
        parts: list[_Part] = []
        for k, design in enumerate(designs):
            family = Conditional.of(likelihood, at, k)
            if k and isinstance(at, Multinomial):  # the classes share their design
                problem = parts[0].state.problem
            else:
                problem = keep_subject_factors(Problem.of(InMemory(design), design.terms, family))
            constant = constant_of(problem)
            own = family.likelihood(problem.response, likelihood.is_bounded)
            state = at_mean(problem, own, constant)
            parts.append(_Part(state, constant, Variables.of(state, ()), state.point.coefficients))
        needed = sum(part.state.problem.width for part in parts) + 3 * likelihood.is_bounded
        needed = parts[0].state.problem.width + 1 if isinstance(at, Multinomial) else needed
        if designs[0].rows < needed:
            raise DataError(
                f"There are {designs[0].rows} usable rows, but this model needs at least {needed}."
            )
        return cls(likelihood, tuple(parts), options)

    @property
    def system(self) -> System:
        values = np.concatenate([part.values for part in self.parts])
        return System(self.likelihood, tuple(part.variables for part in self.parts), values)

    def with_part(self, k: int, part: _Part) -> _Fit:
        return replace(self, parts=(*self.parts[:k], part, *self.parts[k + 1 :]))

    def joined(self, tolerance: float = _TOLERANCE) -> _Fit:
        """Find the optimum in all predictors, under their present priors."""
        system, half, converged = self.system.minimised(tolerance)
        pairs = zip(self.parts, system.spans, strict=True)
        parts = tuple(replace(part, values=system.values[span]) for part, span in pairs)
        return replace(self, parts=parts, half=half, converged=converged)

    def with_blur(self) -> _Fit:
        """Allow in `sigma` for what `mu` has fitted."""
        if not self.likelihood.has_floor(1):
            return self
        system, first = self.system, self.parts[0]
        weight, matrix = np.asarray(self.likelihood.weight(system.at, 0, 0)), first.variables.matrix
        precision = dense(matrix.T @ (matrix * weight[:, None])) + np.diag(
            first.variables.precision
        )
        loadings = matrix @ inverse_root(precision).T
        variances = np.einsum("ij,ij->i", loadings, loadings) * self.likelihood.typical_weight
        return replace(self, likelihood=self.likelihood.blurred(system.at, variances))

    def searched(self, k: int, at: Distribution, is_free: bool = False) -> _Fit:
        """Choose one predictor's terms and priors, given the others."""
        part, family = self.parts[k], Conditional.of(self.likelihood, at, k, is_free)
        problem, limit = part.state.problem, self.options.max_iterations
        if part.estimator is None:
            likelihood = family.likelihood(problem.response, True)
            search = Search.run(problem, likelihood, part.constant, limit)
        else:
            state = part.under(family)
            if k == 0 and self.likelihood.has_floor(1):
                state = state.with_blocks(list(map(_without_new_spikes, state.blocks)))
            search = part.estimator.search.resumed(state, limit)
        state = unweighted(search.state)
        part = part.after(Estimator(search, part.constant, self.options), state)
        if is_free:  # the priors were held relative to a dispersion that is now to be fitted
            factor = np.sqrt(state.dispersion / self.likelihood.typical_weight)
            state = part.state.with_blocks([stretched(b, factor) for b in state.blocks])
            values = part.values.copy()
            values[problem.width :] /= factor
            part = replace(
                part, state=state, variables=Variables.of(state, state.blocks), values=values
            )
        eta = [*at.eta[:k], part.variables.predictor(part.values), *at.eta[k + 1 :]]
        return self.with_part(k, replace(part, seen=None if is_free else type(at)(eta)))

    def is_due(self, k: int, at: Distribution) -> bool:
        """Say whether the others have moved enough to change what a predictor's search saw."""
        part, likelihood = self.parts[k], self.likelihood
        if part.seen is None:
            return True
        now = type(at)([*at.eta[:k], part.seen.eta[k], *at.eta[k + 1 :]])
        before, after = (np.asarray(likelihood.weight(own, k, k)) for own in (part.seen, now))
        shares = (before + after) / (before + after).sum()
        if shares @ np.log((after + 1e-300) / (before + 1e-300)) ** 2 > _SETTLED**2:
            return True
        change = at.eta[k] - part.seen.eta[k]
        return bool(np.sum(after * change**2) > _NEWS * part.state.edf * part.state.dispersion)

    def adjusted(self, k: int) -> _Fit:
        """Adjust one predictor's ordinary coefficients for its terms."""
        part = self.parts[k]
        assert part.estimator is not None
        state = part.under(Conditional.of(self.likelihood, self.system.at, k))
        adjusted = part.estimator.adjust_state(state)
        return (
            self if adjusted is state else self.with_part(k, part.after(part.estimator, adjusted))
        )

    def cycled(self, order: Sequence[int]) -> _Fit:
        """Search the predictors in turn, until none has more to learn from the others."""
        fit, at = self, self.system.at
        if isinstance(at, Multinomial):
            # Each class starts against the rest, so that no class's effect is handed to the others.
            for k in order:
                fit = fit.searched(k, at)
            fit = replace(
                fit,
                parts=tuple(
                    replace(p, values=_halved(p, s))
                    for p, s in zip(fit.parts, self.parts, strict=True)
                ),
            )
        elif order[0] == 0:
            fit, order = fit.searched(0, at, True), [*order[1:], 0]
            noise = fit.parts[0].state.dispersion / fit.likelihood.typical_weight
            fit = replace(fit, likelihood=replace(fit.likelihood, floor=_QUIETEST**2 * noise))
        for _ in range(_CYCLES):
            before = fit = fit.with_blur().joined()
            for k in order:
                if fit.is_due(k, at := fit.system.at):
                    fit = fit.searched(k, at)
                    fit = fit if isinstance(at, Multinomial) or k == order[-1] else fit.joined()
            if fit is before:
                break
        for k in order:
            if not fit.parts[k].state.problem.is_constant:
                fit = fit.adjusted(k)
        return fit if fit is before else fit.joined()

    def _outcome(self, k: int, at: Distribution, edf: Array) -> Outcome:
        part = self.parts[k]
        state = replace(part, state=replace(part.state, watched=())).under(
            Conditional.of(self.likelihood, at, k)
        )
        ending = Ending(state, None, Target(0 * state.point.coefficients, state.blocks), True)  # type: ignore[arg-type]
        if part.estimator is None:
            return Outcome(ending, (), (), (), state)
        sums = [float(edf[span].sum()) for span in block_spans(state.problem.width, state.blocks)]
        sums = [
            min(own, b.edf) if b.is_kept and b.constraints() is not None else own
            for own, b in zip(sums, state.blocks, strict=True)
        ]
        return part.estimator.outcome(ending, sums, state)

    def finished(self, is_unbounded: bool = False) -> Several:
        system, half = self.system, self.half
        assert half is not None
        at, shrunk = system.at, 1 - np.einsum("ij,ij->j", half, half)
        outcomes = [self._outcome(k, at, shrunk[span]) for k, span in enumerate(system.spans)]
        banded = [
            Variables.of(
                own.curved,
                [
                    b if d.weights.any() else b.dropped()
                    for b, d in zip(own.banded, own.drawn, strict=True)
                ],
            )
            for own in outcomes
        ]
        system = replace(system, variables=tuple(banded))
        is_plain = not self.likelihood.is_bounded
        precision = system.information(at, is_plain)
        solutions, roots = [], _roots(precision, system.spans, outcomes)
        for part, outcome, root in zip(self.parts, outcomes, roots, strict=True):
            dropped = part.estimator.search.as_dropped() if part.estimator else ()
            solutions.append(finish(replace(outcome, root=root), part.constant, dropped))
        searches = [part.estimator.search.converged for part in self.parts if part.estimator]
        edf = sum(own.edf for own in solutions)
        edf -= self.parts[0].state.problem.width * isinstance(at, Multinomial)
        return Several(solutions, edf, self.converged and all(searches), is_unbounded)


def _without_new_spikes(block: Block) -> Block:
    """Close the search for jumps and spikes in `mu`, now that `sigma` has been fitted around it.

    Quiet rows favour a spike on a stiff curve, and `sigma` would grow to hide what that misses.
    """
    return replace(block, examined=0.0) if isinstance(block, Curve) else block


def _halved(searched: _Part, start: _Part) -> Array:
    """Return the values halfway from the start, as all classes at once would overshoot."""
    values = searched.values / 2
    values[: len(start.values)] += start.values / 2
    return values


def _roots(precision: Array, spans: Sequence[slice], outcomes: Sequence[Outcome]) -> list[Array]:
    """Return each predictor's rows of a root of the joint covariance."""
    root = inverse_root(precision).T
    scales = np.sqrt(
        [own.curved.dispersion if own.curved.likelihood.penalised else 1.0 for own in outcomes]
    )
    if isinstance(outcomes[0].curved.likelihood.family.given.at, Multinomial):  # type: ignore[attr-defined]
        scales[:] = scales.max()  # or what the classes share would not cancel
    return [root[span] * scale for span, scale in zip(spans, scales, strict=True)]


def _class_order(design: Design) -> list[int]:
    """Order the classes by their rows, so that their names and their order decide nothing."""
    codes, weights = design.response.astype(np.intp), design.prior_weights()
    terms = sorted(design.terms, key=lambda term: term.label)
    columns = [np.nan_to_num(design.columns[term.columns[0]]) for term in terms]
    sums = [np.bincount(codes, weights * x) for x in (*columns[::-1], -1.0)]
    return np.lexsort(
        np.array([own / (np.abs(own).max() or 1.0) for own in sums], np.float32)
    ).tolist()


def run_several(
    kind: type[Distribution], designs: Sequence[Design], options: PanneOptions
) -> Several:
    """Fit a predictor on each design. All have the same rows, response and weights."""
    likelihood = JointLikelihood.of(kind, designs)
    order = [k for k, design in enumerate(designs) if design.terms]
    bounded = replace(likelihood, is_bounded=True)
    if order:
        order = _class_order(designs[0]) if kind is Multinomial else order
        return _Fit.start(bounded, designs, options).cycled(order).finished()
    start = _Fit.start(likelihood, designs, options)
    if (fit := start.joined(_EXACT)).converged:
        return fit.finished()
    return replace(start, likelihood=bounded).joined(1e-8).finished(True)
