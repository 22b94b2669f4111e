"""Invariants 11 to 13, which are approximate: irrelevant terms, nesting and continuity."""

from dataclasses import replace

import numpy as np

from tests.invariants.case import PARAMETRIC_TERMS
from tests.invariants.checks.equivalence import STRONG_EFFECTS, build_strong_inputs
from tests.invariants.comparison import assert_close, list_predictors
from tests.invariants.matrix import Not
from tests.invariants.registry import REGRESSION, register_check

#: In standard errors.
IRRELEVANT_TERM_TOLERANCE = 0.5
#: As a proportion of the deviance.
NESTING_TOLERANCE = 0.02
#: The number of points of a plotted curve.
PLOT_GRID_SIZE = 200
#: The number of steps from each row, since a discontinuity may lie just beside an observed value.
STEP_COUNT = 100


def assert_irrelevant_term_is_harmless(case, base_fit):
    fit = case.fit_inputs(base_fit.inputs.add_terms("s(noise)"))
    actual, expected = (list_predictors(each.model)[0] for each in (fit, base_fit))
    names = ["z", "f[T.b]"]
    margin = IRRELEVANT_TERM_TOLERANCE * expected.bse[names].to_numpy()
    assert_close(actual.params[names], expected.params[names], margin, "coefficients")
    lost = {w.category for w in base_fit.warnings} - {w.category for w in fit.warnings}
    assert not lost, f"s(noise) removes warnings: {lost}"


@register_check(11, sample_size=7, engine=REGRESSION)
def check_irrelevant_term(case):
    assert_irrelevant_term_is_harmless(case, case.fit)


@register_check(11, sample_size=4, **STRONG_EFFECTS, dependence=("independent", "intercept"))
def check_irrelevant_term_near_separation(case):
    assert_irrelevant_term_is_harmless(case, case.fit_inputs(build_strong_inputs(case)))


@register_check(12, sample_size=14, engine=REGRESSION)
def check_nesting(case):
    inputs, response_model = case.inputs, case.response_model
    terms = (*PARAMETRIC_TERMS, *(term for term in inputs.terms if term == "v"))
    # The deviance is comparable only on the same rows, and at the same power or alpha.
    smaller = replace(
        inputs,
        table=case.fitted_rows,
        terms=terms,
        other_formulas=tuple(text.replace("s(z)", "1") for text in inputs.other_formulas),
        library="pandas",
    ).set_options(method="panne", cluster=None, interactions=0, outliers="keep")
    if response_model.is_glm:
        smaller = smaller.set_options(family=case.model.family)
    models = case.model, case.fit_inputs(smaller).model
    if response_model.tau:
        models = [list_predictors(model)[0] for model in models]
    actual, limit = (model.deviance for model in models)
    assert actual <= limit + NESTING_TOLERANCE * abs(limit), (
        f"the deviance is {actual:.6g}, and {limit:.6g} with the parametric terms alone"
    )


def assert_continuous(model, rows, observed):
    """Move x in steps of a millionth of its range. Allow the change that a plot shows there."""
    grid = np.linspace(observed.min(), observed.max(), PLOT_GRID_SIZE)
    cells = np.searchsorted(grid, rows.x).clip(1, PLOT_GRID_SIZE - 1)
    steps = rows.x.to_numpy()[:, None] + 1e-6 * np.ptp(grid) * np.arange(STEP_COUNT)
    x = np.column_stack([grid[cells - 1], grid[cells], steps])
    link = model.predict(rows.loc[rows.index.repeat(x.shape[1])].assign(x=x.ravel()), "link")
    changes = np.abs(np.diff(link.to_numpy().reshape(*x.shape, -1), axis=1))
    assert_close(changes[:, 2:].max(axis=1), 0, 1e-3 + changes[:, 0], "change in one step")


@register_check(13, sample_size=20)
def check_continuity(case):
    assert_continuous(case.model, case.inputs.query.dropna(), case.predictors.x)


@register_check(13, sample_size=3, family=("gaussian", "gamma"), curve="plain", term="Curve")
def check_continuity_at_ties(case):
    """Give x 24 unevenly spaced values, each with an effect of its own, as batches would have."""
    x, rng = case.predictors.x, case.create_rng("ties")
    codes = rng.integers(24, size=len(x))
    predictors = case.predictors.assign(x=x.to_numpy()[codes])
    inputs = case.build_inputs(case.simulate_response(predictors, rng.normal(size=24)[codes]))
    assert_continuous(case.fit_inputs(inputs).model, inputs.query.dropna(), predictors.x)


@register_check(13, sample_size=5, engine="panne", curve=Not("absent"))
def check_empty_interval(case):
    """Move most values of x together, and make z depend on x, so that its curve is not shrunk."""
    predictors, rng = case.predictors, case.create_rng("interval")
    values = np.append(rng.uniform(0, 2, 38), [3.9, 4.0])
    codes = np.where(rng.random(len(predictors)) < 0.25, 38, rng.integers(40, size=len(predictors)))
    z = rng.normal(size=40)[codes] + values[codes] + 0.2 * predictors.z
    inputs = case.build_inputs(case.simulate_response(predictors.assign(x=values[codes], z=z)))
    model, row = case.fit_inputs(inputs).model, inputs.query.iloc[[0] * len(values)]
    observed, unobserved = (
        model.predict(row.assign(x=x), "link").to_numpy()
        for x in (values, np.linspace(2, 3.9, len(values)))
    )
    center, margin = np.median(observed, axis=0), 0.1 + 2 * np.ptp(observed, axis=0)
    assert_close(unobserved, center, margin, "predictions in the empty interval")
