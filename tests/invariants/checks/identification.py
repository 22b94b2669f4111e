"""Invariant 8: a quantity that the design cannot identify is NaN with a warning, or an error."""

import contextlib
import warnings

import numpy as np

import panne
from tests.invariants.comparison import list_predictors
from tests.invariants.registry import REGRESSION, register_check


def assert_no_answer(compute_answer, description):
    with contextlib.suppress(panne.PanneError), warnings.catch_warnings(record=True) as records:
        warnings.simplefilter("always", panne.PanneWarning)
        answer = np.ravel(compute_answer())
        assert np.isnan(answer).all(), f"{description} is {answer}; expected NaN"
        assert records, f"{description} is NaN without a warning"


def fit_first_predictor(case, inputs):
    fit = case.fit_inputs(inputs)
    for record in fit.warnings:
        warnings.warn(record.message, stacklevel=1)
    return list_predictors(fit.model)[0]


@register_check(8, sample_size=4, engine=REGRESSION)
def check_aliased_coefficient(case):
    inputs = case.inputs.map_tables(lambda d: d.assign(alias=0.3 * d.z - 1.7 * (d.f == "b")))
    inputs = inputs.add_terms("alias")
    assert_no_answer(lambda: fit_first_predictor(case, inputs).params["alias"], "the coefficient")


@register_check(8, sample_size=2, engine=REGRESSION)
def check_empty_cell(case):
    inputs = case.inputs.map_tables(lambda d: d.assign(treated=(d.f == "a") & (d.noise > 0)))
    inputs = inputs.add_terms("treated", "f:treated")
    row = inputs.query.head(1).assign(f="b")

    def compute_contrast():
        predictor = list_predictors(case.fit_inputs(inputs).model)[0]
        return predictor.contrast(row.assign(treated=True), row.assign(treated=False)).estimate

    assert_no_answer(compute_contrast, "the contrast with an empty cell")


@register_check(8, family="cox")
def check_survival_after_follow_up(case):
    row, time = case.inputs.query.head(1), 3 * case.inputs.table.y.max()
    assert_no_answer(lambda: case.model.predict(row, "survival", times=[time]), "the survival")
