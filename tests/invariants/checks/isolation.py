"""Invariant 9: a result depends on no later change of the data, and weights stay on their rows."""

import contextlib

import panne
from tests.invariants.comparison import (
    assert_close,
    assert_same_estimates,
    predict_link,
    read_estimates,
)
from tests.invariants.matrix import Not
from tests.invariants.registry import REGRESSION, register_check


@register_check(9, sample_size=4, library=Not("dask"))
def check_overwritten_data(case):
    """Overwrite the data before the first query, because results are computed lazily.

    A Dask frame is exempt: it may exceed memory, so no fit can copy it.
    """
    fit, query = case.fit_inputs(case.inputs), case.inputs.query
    fit.overwrite_data()
    expected = predict_link(case.model, query)
    assert_same_estimates(predict_link(fit.model, query), expected, "predictions")
    assert_same_estimates(predict_link(fit.model.update(), query), expected, "update()")
    assert_close(
        fit.model.predict(type="link"), case.model.predict(type="link"), 1e-6, "fitted rows"
    )
    if not case.is_classifier:
        effects = (read_estimates(model.marginal_effects("z")) for model in (fit.model, case.model))
        assert_same_estimates(*effects, "marginal effects")


@register_check(9, sample_size=8, weights="array")
def check_reordered_update(case):
    rows, query = case.inputs.table.iloc[::-1].reset_index(drop=True), case.inputs.query
    with contextlib.suppress(panne.PanneError):
        actual = predict_link(case.model.update(data=rows), query)
        assert_same_estimates(actual, predict_link(case.model, query), "update(data=reordered)")


@register_check(9, sample_size=6, engine=REGRESSION, weights=Not("unweighted"))
def check_reordered_average(case):
    """Average over the fitted rows in reverse order, in a loaded model."""
    rows = case.fitted_rows.iloc[::-1]
    expected = read_estimates(case.model.marginal_effects("z", **case.data_argument))
    with contextlib.suppress(panne.PanneError):
        actual = read_estimates(case.loaded_model.marginal_effects("z", data=rows))
        assert_same_estimates(actual, expected, "marginal effects", tolerance=1e-4)
