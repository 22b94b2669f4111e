"""Tests of one predictor's terms, with the other predictors integrated out."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from panne.design.arrays import Array, Design, InMemory
from panne.engines.default.algebra import inverse_root
from panne.engines.default.gaps import term_tests
from panne.engines.default.several import System, Variables
from panne.engines.ordinary import Factorised, dense
from panne.engines.solution import Solution
from panne.execution import one_blas_thread
from panne.families.coupled import ColumnSums
from panne.families.distributions import Distribution, Multinomial
from panne.families.joint import Conditional, JointLikelihood

_WIDEST = 300  # columns; a wider term of another predictor, a large factor, is taken as known


def _variables(solution: Solution, design: Design) -> Variables:
    """Return the columns in which a finished predictor can move, under the priors of its bands."""
    assert solution.posterior is not None
    parts = [dense(Factorised.of(design).ordinary().apply(design.ordinary))]
    terms = zip(design.terms, solution.components, solution.posterior.terms, strict=True)
    for term, component, own in terms:
        if component.basis is not None and len(own.columns) <= _WIDEST:
            values = component.combine(term.inputs(design.columns), own.shared)
            by = term.multiplier(design.columns)
            parts.append(values if by is None else values * by[:, None])
    matrix = np.hstack(parts)
    precision = 1.0 * (np.arange(matrix.shape[1]) >= parts[0].shape[1])
    return Variables(matrix, None, precision, matrix[:0])


def _coupling(
    system: System, at: Distribution, precision: Array, k: int, columns: ColumnSums
) -> Array | float:
    crosses = []
    places: list[int] = []
    for j, (own, span) in enumerate(zip(system.variables, system.spans, strict=True)):
        weight = None if j == k else system.likelihood.weight(at, j, k)
        if weight is not None and len(own.precision):
            crosses.append(columns.against(own.matrix, weight))
            places += range(span.start, span.stop)
    if not crosses:
        return 0.0
    removed = inverse_root(precision[np.ix_(places, places)]) @ np.vstack(crosses)
    return removed.T @ removed


def tests_given_others(
    kind: type[Distribution], designs: Sequence[Design], solutions: Sequence[Solution]
) -> list[dict[str, Array]]:
    """Return `term_tests` for each predictor; for classes, each is against the first class."""
    first = int(kind is Multinomial)  # the first class's predictor is 0, and has no variables
    pairs = list(zip(solutions, designs, strict=True))
    with one_blas_thread():
        variables = [_variables(*pair) for pair in pairs]
        eta = [own.linear_predictor(design) for own, design in pairs]
        at = kind([np.zeros(1)] * first + [own[: len(own) if np.ptp(own) else 1] for own in eta])
        likelihood = JointLikelihood.of(kind, [*designs[:first], *designs])
        likelihood = replace(likelihood, centres=tuple(at.eta), is_bounded=True)
        empty = Variables(variables[0].matrix[:, :0], None, eta[0][:0], eta[0][:0])
        system = System(likelihood, (*[empty] * first, *variables), np.zeros(0))
        precision, tests = system.information(at), []
        for k, (solution, design) in enumerate(pairs, first):
            coupling = partial(_coupling, system, at, precision, k)
            given = replace(solution, family=Conditional.of(likelihood, at, k, coupling=coupling))
            tests.append(term_tests(InMemory(design), design.terms, given))
    return tests
