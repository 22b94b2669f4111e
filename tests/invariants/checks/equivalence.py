"""Invariant 4: equivalent formulas give the same predictions and standard errors."""

from dataclasses import replace

from tests.invariants.comparison import (
    assert_close,
    assert_same_estimates,
    assert_same_predictions,
    list_predictors,
    predict_link,
)
from tests.invariants.matrix import DEPENDENCE_TERMS, Not
from tests.invariants.registry import register_check


def assert_same_first_predictor(case, inputs):
    """Compare the shared fit with the first predictor of a model that has several."""
    predictor, query = list_predictors(case.fit_inputs(inputs).model)[0], case.inputs.query
    actual, expected = predict_link(predictor, query), predict_link(case.model, query)
    assert_same_estimates(actual, expected, "predictions")


@register_check(4, sample_size=4, engine="panne")
def check_line_as_curve(case):
    assert_same_predictions(case.fit_inputs(case.inputs.replace_term("z", "s(z, df=1)")), case.fit)


@register_check(4, sample_size=3, dependence="nested")
def check_nested_groups(case):
    inputs = case.inputs.replace_term(DEPENDENCE_TERMS["nested"], "(1 | g)", "(1 | g:f)")
    assert_same_predictions(case.fit_inputs(inputs), case.fit)


#: What a model with several predictors accepts.
JOINT_SCOPE = {
    "engine": "panne",
    "dependence": "independent",
    "search": "additive",
    "library": Not("dask"),
}


@register_check(4, sample_size=2, family="binomial", **JOINT_SCOPE)
def check_two_classes(case):
    assert_same_first_predictor(case, case.inputs.set_options(family="multinomial"))


@register_check(4, sample_size=2, family=("gaussian", "gamma"), **JOINT_SCOPE)
def check_constant_sigma(case):
    assert_same_first_predictor(case, replace(case.inputs, other_formulas=("sigma ~ 1",)))


#: The scope of the checks that use `build_strong_inputs`.
STRONG_EFFECTS = {
    "family": ("binomial", "ordinal"),
    "engine": "panne",
    "term": "parametric",
    "curve": "absent",
    "search": "additive",
    "weights": "unweighted",
    "missing": Not("keep"),
}


def build_strong_inputs(case):
    """Return inputs in which z and v nearly separate the responses, but only together."""
    predictors = case.predictors.assign(z=case.predictors.v + 0.3 * case.predictors.z)
    return case.build_inputs(case.simulate_response(predictors, 20 * (predictors.z - predictors.v)))


@register_check(4, sample_size=4, **STRONG_EFFECTS, dependence="independent")
def check_line_near_separation(case):
    """A weak prior keeps a model with s() terms finite, so the two agree only approximately."""
    inputs = build_strong_inputs(case)
    expected = case.fit_inputs(inputs).model
    actual = case.fit_inputs(inputs.replace_term("v", "s(v, df=1)")).model
    error = expected.bse["z"]
    assert_close(actual.params["z"], expected.params["z"], 0.5 * error, "coefficient")
    assert_close(actual.bse["z"], error, 0.2 * error, "standard error")
