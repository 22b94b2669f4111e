"""The terms of a model, added up under the conditions in which a row has a prediction."""

import contextlib
from collections.abc import Callable, Iterator

import numpy as np

from panne.design.arrays import Term
from panne.design.spec import Spec
from panne.engines.solution import Component, Solution
from panne.errors import OptionError, check_choice
from panne.formula.syntax import shorten
from panne.sql import bases, groups, links, ordinary
from panne.sql.arithmetic import case, joined, number, product, standardised, total
from panne.sql.dialects import DIALECTS, Dialect, Unwritable
from panne.sql.observed import list_marginal_nodes
from panne.sql.overflow import bind_operands
from panne.sql.scope import Scope
from panne.sql.values import Input, Value


def to_sql(spec: Spec, solution: Solution, dialect: str, type: str, extrapolate: str) -> str:
    """Write a regression's prediction as one expression."""
    check_choice("dialect", dialect, DIALECTS)
    check_choice("type", type, ("response", "link"))
    check_choice("extrapolate", extrapolate, ("hold", "linear"))
    scope = Scope(spec, solution, DIALECTS[dialect])
    value = total(_summands(scope, solution, extrapolate == "linear"), "\n  + ")
    if type == "response" and solution.family is not None:
        with _naming(f"The {solution.family.link} link"):
            value = links.mean(scope.dialect, solution.family, value)
    with _naming("The model"):
        if conditions := scope.conditions():
            sql = "CASE WHEN {}\nTHEN {}\nEND".format(joined("\n  AND ", conditions), value)
        else:
            sql = scope.dialect.cast(value)
        if len(sql) > scope.dialect.max_length:
            raise Unwritable(
                f"it has {len(sql):,} characters, and {dialect} allows "
                f"{scope.dialect.max_length:,}; fit fewer terms or levels"
            )
    return sql


@contextlib.contextmanager
def _naming(label: str) -> Iterator[None]:
    try:
        yield
    except Unwritable as error:
        raise OptionError(f"{shorten(label)} cannot be written in SQL: {error}.") from None


def _summands(scope: Scope, solution: Solution, extend: bool) -> Iterator[str]:
    spec, coefficients = scope.spec, np.nan_to_num(solution.coefficients)
    labels = [label for label, first, stop in spec.ordinary_terms for _ in range(first, stop)]
    variables = spec.ordinary_variables
    for start, block, table in ordinary.tables(spec.ordinary_blocks, variables, coefficients):
        with _naming(labels[start]):
            yield ordinary.contracted(table, ordinary.axes(scope, block, variables))
    for term, component in zip(spec.terms, solution.components, strict=True):
        if component.basis is not None:
            with _naming(term.label):
                yield _smooth(scope, term, component, extend)
    grouped = {each.term: each for each in spec.grouped}
    for effect in solution.random:
        if effect.term in grouped:
            with _naming(effect.term.label):
                yield groups.random_effect(scope, grouped[effect.term], effect)
    for offset in spec.offsets:
        with _naming(f"offset({offset.label})"):
            yield scope.value(offset).number


def _smooth(scope: Scope, term: Term, component: Component, extend: bool) -> str:
    variables = [scope.spec.variables[column] for column in term.columns]
    known, (at_gap, elsewhere) = component.known, component.gap
    is_unbounded = extend or term.period or getattr(known.basis, "rotation", None)
    is_held = not is_unbounded and not any(n.continues for n in list_marginal_nodes(known.basis))
    inputs = [Input(scope.value(each, True, is_held), each.levels) for each in variables]
    shift = float(known.means @ known.weights) - elsewhere
    if known.basis is None:
        effect = number(elsewhere)
    else:
        effect = _bind_inputs(
            scope.dialect,
            inputs,
            lambda bound: bases.combination(known.basis, bound, known.weights, extend, shift),
        )
    sides = zip(variables, inputs, component.binned_gaps or [False] * len(inputs), strict=True)
    present = [x.value.present for v, x, own in sides if v.keeps_gaps and not (v.levels or own)]
    if present:
        effect = case([(joined(" AND ", present), effect)], number(at_gap))
    if term.by is None:
        return effect
    by = scope.spec.variables[term.by]
    if by.levels is None or term.by_level is None:
        return product(standardised(scope.value(by).number, term.by_center), effect)
    return scope.value(by).lookup([by.levels[term.by_level]], [effect])


def _bind_inputs(
    dialect: Dialect, inputs: list[Input], write_effect: Callable[[list[Input]], str]
) -> str:
    """Return ``write_effect(inputs)``, with each guarded number evaluated only once."""
    if not dialect.aborts_on_overflow:
        return write_effect(inputs)
    numeric = [index for index, variable in enumerate(inputs) if not variable.levels]

    def write_body(*names: str) -> str:
        bound = dict(zip(numeric, (Input(Value(dialect, name)) for name in names), strict=True))
        return write_effect([bound.get(index, variable) for index, variable in enumerate(inputs)])

    return bind_operands(write_body, *(inputs[index].value.number for index in numeric))
