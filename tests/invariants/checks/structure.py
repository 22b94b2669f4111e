"""Invariant 7: a declared period, shape or df holds in predictions and in draws."""

import numpy as np

from tests.invariants.comparison import assert_close, list_predictors
from tests.invariants.matrix import DF, PERIOD
from tests.invariants.registry import register_check

TOLERANCE, GRID_SIZE = 1e-6, 40


def evaluate_along(case, column, values, use_draws):
    """Return the first linear predictor, with shape (query rows, values, draws or 1)."""
    predictor, query = list_predictors(case.model)[0], case.inputs.query.dropna()
    rows = query.loc[query.index.repeat(len(values))].assign(**{column: [*values] * len(query)})
    link = (
        predictor.draws(rows, n=50, type="link") if use_draws else predictor.predict(rows, "link")
    )
    return link.to_numpy().reshape(len(query), len(values), -1)


def assert_periodic(case, use_draws):
    start = case.predictors.x.min() + 0.3 * PERIOD
    link = evaluate_along(case, "x", [start, start + PERIOD], use_draws)
    assert_close(link[:, 1], link[:, 0], TOLERANCE, "values one period apart")


def assert_increasing(case, column, use_draws):
    observed = case.public_rows[column].dropna()
    if column == "o":
        values = observed.cat.remove_unused_categories().cat.categories
    else:
        values = np.linspace(observed.min(), observed.max(), GRID_SIZE)
    step = np.diff(evaluate_along(case, column, values, use_draws), axis=1).min()
    assert step > -TOLERANCE, f"the increasing effect of {column} has a step of {step:.3g}"


@register_check(7, curve="period")
def check_period(case):
    assert_periodic(case, use_draws=False)


@register_check(7, curve="period")
def check_period_draws(case):
    assert_periodic(case, use_draws=True)


@register_check(7, curve="shape")
def check_shape(case):
    assert_increasing(case, "x", use_draws=False)


@register_check(7, curve="shape")
def check_shape_draws(case):
    assert_increasing(case, "x", use_draws=True)


@register_check(7, term="OrderedFactor")
def check_level_order(case):
    assert_increasing(case, "o", use_draws=False)


@register_check(7, curve="df")
def check_df(case):
    """The effect of a missing value adds up to one degree of freedom to the term's."""
    edf = list_predictors(case.model)[0].summary().terms.edf["s(x)"]
    extra = 0.5 * (case.combination.missing == "keep")
    assert_close(edf, DF + extra, 0.25 + extra, "edf of s(x)")
