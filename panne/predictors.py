"""Estimating a model that has several linear predictors: parameters, classes or quantiles."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from panne.design.arrays import Array, Design
from panne.design.prepare import Prepared
from panne.engines.default.cycling import Several, run_several
from panne.engines.default.gaps import Split
from panne.engines.differences import difference
from panne.engines.solution import Solution
from panne.errors import DataError, FormulaError, quietly, suggest
from panne.estimation import Call, estimate, prepared_for
from panne.execution import one_blas_thread
from panne.families.distributions import DISTRIBUTIONS, Distribution, Multinomial
from panne.families.joint import Parameter
from panne.formula.syntax import read_formula, shorten

_INFLATED = (
    1.3  # the variance of a predictor's scores over its claim, from which the summary says so
)
_MOST_CLASSES = 200


@dataclass(frozen=True)
class JointFit:
    """What a fit says of all its predictors together; their `names` are in order."""

    call: Call
    names: tuple[str, ...]
    edf: float
    loglikelihood: float = np.nan
    null_loglikelihood: float = np.nan
    converged: bool = True
    notes: tuple[str, ...] = ()


class Predictor(NamedTuple):
    """One predictor of a joint fit."""

    prepared: Prepared
    solution: Solution


def formulas_by_parameter(call: Call, kind: type[Distribution]) -> dict[str, str]:
    """Return each parameter's formula, with the response on its left for a dot to leave out."""
    response = read_formula(call.formula)[0]
    if response is None:
        raise FormulaError('The first formula needs the response on the left, as in "y ~ s(x)".')
    names, given = [name for name in list(kind.links)[1:] if name not in kind.constants], {}
    for text in call.formulas or ():
        left, right = read_formula(text)
        name = "" if left is None else left.label
        if name not in names:
            raise FormulaError(
                f"The left side of {shorten(text)!r} must name a parameter of the {kind.title} "
                f"family: {', '.join(names)}.{suggest(name, names)}"
            )
        if name in given:
            raise FormulaError(f"There are two formulas for {name}.")
        given[name] = right.text
    others = {name: f"{response.text} ~ {given.get(name, '1')}" for name in list(kind.links)[1:]}
    return {"mu": call.formula, **others}


def _marked(mask: Array, frame: pd.DataFrame) -> Array:
    return mask


def _without_wild(call: Call, data: Any) -> tuple[Prepared, pd.Index]:
    """Prepare the first formula, without the responses that a fit of it alone would set aside."""
    prepared, family = prepared_for(call, data), call.family
    if not (family and family.can_be_wild and call.outliers is None and prepared.spec.terms):
        return prepared, pd.Index([])
    assert prepared.design is not None
    DISTRIBUTIONS[family.name].check(prepared.design.response)
    return estimate(call, data, prepared)[::2]


def _on_same_rows(
    call: Call, formulas: Sequence[str], data: Any, first: Prepared
) -> list[Prepared]:
    """Prepare each formula on the rows that are complete in all of them."""
    calls = [replace(call, formula=formula) for formula in formulas]
    prepared = [first, *(prepared_for(own, data, first.cuts) for own in calls[1:])]
    if not (masks := [own.used for own in prepared if own.used is not None]):
        return prepared
    used = np.all(masks, axis=0)
    if not used.any():
        raise DataError("No rows are left: none is complete in all the formulas.")
    weightless = min(own.rows_weightless for own in prepared)
    counts = {"rows_dropped": int((~used).sum()) - weightless, "rows_weightless": weightless}
    with quietly():  # again, so that no level, range or transform learns from the other rows
        prepared = [
            own
            if own.rows_used == used.sum()
            else prepared_for(one, data, (*first.cuts, partial(_marked, ~used)))
            for own, one in zip(prepared, calls, strict=True)
        ]
    return [replace(own, **counts) for own in prepared]  # type: ignore[arg-type]


def _check_classes(prepared: Prepared, design: Design) -> None:
    spec, codes = prepared.spec, design.response.astype(np.intp)
    classes, name = spec.classes or (), shorten(spec.response)
    if spec.has_offset:
        raise FormulaError("An offset() would move all classes alike, so the multinomial has none.")
    if len(classes) > _MOST_CLASSES:
        raise DataError(f"{name!r} has {len(classes):,} classes; the limit is {_MOST_CLASSES}.")
    lone = (np.bincount(codes) == 1) & (np.bincount(codes, design.prior_weights()) <= 1)
    if lone.any():
        listing = shorten(", ".join(repr(classes[code]) for code in np.flatnonzero(lone)[:10]), 120)
        raise DataError(
            f"{name!r} has only one row of the class {listing}, from which nothing can be learnt. "
            "Merge it with another class, or leave the row out."
        )
    if len({str(label) for label in classes}) < len(classes):
        raise DataError(f"Two classes of {name!r} are spelt alike; convert them to one type.")


def _notes(fit: Several, names: Sequence[str], kind: type[Distribution]) -> tuple[str, ...]:
    notes = []
    if fit.is_unbounded:
        cause = "Separation: some rows are predicted perfectly"
        cause = cause if kind is Multinomial else "A parameter reaches the edge of its range"
        notes.append(
            f"{cause}, so the likelihood has no maximum. A prior keeps the fit finite; trust the "
            "signs of such coefficients, not their size."
        )
    ratios = {
        name: own.details["dispersion"] for name, own in zip(names, fit.solutions, strict=True)
    }
    if inflated := [f"{name} ({r:.3g} times)" for name, r in ratios.items() if r > _INFLATED]:
        notes.append(
            f"The rows hold less information than the family claims about {', '.join(inflated)}, "
            "as under heavier tails or sampling weights. The selection, intervals and tests allow "
            "for that."
        )
    return (*notes, *["The fit did not converge."] * (not fit.converged))


def estimate_jointly(call: Call, data: Any) -> tuple[JointFit, list[Predictor], pd.Index]:
    """Fit a distribution's parameters, or each class's log odds against the first class.

    Also return the rows that were set aside.
    """
    assert call.family is not None
    kind, null = DISTRIBUTIONS[call.family.name], np.nan
    if kind is Multinomial:
        first, wild = prepared_for(call, data), pd.Index([])
        names = [str(label) for label in first.spec.classes or ()]
        prepared, families = [first] * len(names), [Parameter("odds", "logit")] * len(names)
    else:
        formulas = formulas_by_parameter(call, kind)
        first, wild = _without_wild(call, data)
        names, prepared = list(formulas), _on_same_rows(call, list(formulas.values()), data, first)
        families = [Parameter(name, link) for name, link in kind.links.items()]
    designs: list[Any] = [own.design for own in prepared]
    if kind is Multinomial:
        _check_classes(prepared[0], designs[0])
    elif any(own.spec.has_offset for own in prepared[1:]):
        raise FormulaError("Only the first formula takes an offset().")
    splits = [Split.of(design.terms) for design in designs]
    designs = list(map(Split.design, splits, designs, strict=True))
    with one_blas_thread():
        fit = run_several(kind, designs, call.options)
    y, weights = designs[0].response, designs[0].prior_weights()
    solutions = [
        replace(own, family=family, notes=(), converged=fit.converged, **_UNMEASURED)
        for own, family in zip(fit.solutions, families, strict=True)
    ]
    at = kind([own.linear_predictor(one) for own, one in zip(solutions, designs, strict=True)])
    notes = _notes(fit, names, kind)
    if kind is Multinomial:
        null = float(weights @ kind([np.array([s]) for s in kind.start(y, weights)]).log_density(y))
        solutions = [difference(own, solutions[0]) for own in solutions[1:]]
        names, prepared, splits = names[1:], prepared[1:], splits[1:]
    value = float(weights @ at.log_density(y))
    joint = JointFit(call, tuple(names), fit.edf, value, null, fit.converged, notes)
    return (
        joint,
        list(
            map(Predictor, prepared, map(Split.joined, splits, solutions, strict=True), strict=True)
        ),
        wild,
    )


# Only all predictors together have these.
_UNMEASURED: dict[str, Any] = dict.fromkeys(
    ("deviance", "null_deviance", "loglikelihood", "bic"), np.nan
)
