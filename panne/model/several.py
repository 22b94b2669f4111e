"""A fitted model with several linear predictors, each of which is a `FittedModel`."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd

from panne.design.arrays import Array
from panne.engines.default.given import tests_given_others
from panne.errors import ConvergenceWarning, DataWarning, quietly, warn
from panne.estimation import Call
from panne.families.distributions import DISTRIBUTIONS
from panne.formula.syntax import shorten
from panne.model.fitted import FittedModel, Record
from panne.model.stacking import Stacked
from panne.predictors import JointFit, Predictor, estimate_jointly


class SeveralModel:
    """The `joint` fit, and its predictors in the order of its names."""

    def __init__(self, joint: JointFit, parts: Sequence[FittedModel]) -> None:
        self.joint, self.call, self.parts = joint, joint.call, list(parts)

    @cached_property
    def tests(self) -> list[dict[str, Array]]:
        """The p-values of each predictor's terms."""
        assert self.call.family is not None
        designs, solutions = [p.rows()[0] for p in self.parts], [p.solution for p in self.parts]
        return tests_given_others(DISTRIBUTIONS[self.call.family.name], designs, solutions)

    @cached_property
    def stacked(self) -> Stacked:
        """All predictors as one model."""
        return Stacked.of_several(self.joint, self.parts)


class _Part(FittedModel):
    """A predictor whose tests depend on the others."""

    find_tests: Callable[[], dict[str, Array]]

    @cached_property
    def tests(self) -> dict[str, Array]:
        return self.find_tests()


def _tests_of(model: SeveralModel, k: int) -> dict[str, Array]:
    return model.tests[k]


def _part(call: Call, predictor: Predictor, wild: pd.Index) -> _Part:
    prepared, solution = predictor
    # The predictors have no common lasso, so each one's path is its fit alone.
    path = {name: np.zeros(1) for name in ("lambda", "nodes", "terms", "loss", "bic", "criterion")}
    call = replace(call, formula=prepared.spec.formula, formulas=None)
    counts = prepared.rows_dropped, prepared.rows_weightless, len(wild)
    return _Part(
        Record(call, prepared.spec, solution, path, 0, 0, *counts), prepared, outliers=wild
    )


def _quantiles(call: Call, data: Any) -> SeveralModel:
    assert call.taus is not None and call.family is not None
    calls = [replace(call, family=replace(call.family, parameter=t), taus=None) for t in call.taus]
    parts = [FittedModel.estimated(calls[0], data)]
    with quietly():  # what there is to say of the data has been said
        parts += [FittedModel.estimated(own, data) for own in calls[1:]]
    solutions = [part.solution for part in parts]
    if not (converged := all(own.converged for own in solutions)) and solutions[0].converged:
        warn("The fit did not converge.", ConvergenceWarning)
    notes = tuple(dict.fromkeys(note for own in solutions for note in own.notes))
    names, edf = tuple(map(str, call.taus)), float(sum(own.edf for own in solutions))
    return SeveralModel(JointFit(call, names, edf, converged=converged, notes=notes), parts)


def _warn_of_aliased_columns(parts: Sequence[FittedModel]) -> None:
    names = dict.fromkeys(
        name
        for part in parts
        for name, values in zip(part.spec.ordinary_names, part.solution.coefficients, strict=True)
        if np.isnan(values).any()
    )
    if names:
        warn(
            f"The coefficients of {shorten(', '.join(names), 200)} are NaN: in the fitted rows, "
            "these columns are linear combinations of earlier ones.",
            DataWarning,
        )


def estimated(call: Call, data: Any) -> FittedModel | SeveralModel:
    """Fit `data`, with one predictor or with several."""
    if call.taus or call.is_joint:
        several = _quantiles(call, data) if call.taus else _fit_jointly(call, data)
        _warn_of_aliased_columns(several.parts)
        return several
    model = FittedModel.estimated(call, data)
    _warn_of_aliased_columns([model])
    return model


def _fit_jointly(call: Call, data: Any) -> SeveralModel:
    joint, predictors, wild = estimate_jointly(call, data)
    parts = [_part(call, predictor, wild) for predictor in predictors]
    model = SeveralModel(joint, parts)
    for k, part in enumerate(parts):
        part.find_tests = partial(_tests_of, model, k)
    if failures := [note for note in joint.notes if "no maximum" in note or "converge" in note]:
        warn(" ".join(failures), ConvergenceWarning)
    return model
