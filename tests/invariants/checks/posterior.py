"""Invariant 5: every method gives one estimate and one standard error for one estimand."""

import numpy as np

from tests.invariants.comparison import (
    Estimates,
    assert_close,
    assert_same_estimates,
    list_predictors,
    read_estimates,
)
from tests.invariants.matrix import Not
from tests.invariants.registry import REGRESSION, register_check

#: The Monte Carlo errors of the median and the range are at most a sixth of the tolerance.
DRAW_COUNT, DRAW_TOLERANCE = 10_000, 0.08


def build_row_pair(case, column, values):
    """Return two rows that differ only in `column`."""
    return case.inputs.query.iloc[[0, 0]].assign(**{column: values})


def compute_contrast(predictor, rows):
    return read_estimates(predictor.contrast(rows.tail(1), rows.head(1)))


def assert_same_draws(predictor, rows):
    differences = np.diff(predictor.draws(rows, n=DRAW_COUNT, type="link"), axis=0)
    # Quantiles, because the draws may follow a t distribution.
    expected = predictor.contrast(rows.tail(1), rows.head(1), level=0.8).iloc[0]
    lower, median, upper = np.quantile(differences, [0.1, 0.5, 0.9])
    width = expected.upper - expected.lower
    assert_close(median, expected.estimate, DRAW_TOLERANCE * expected.se, "median draw")
    assert_close(upper - lower, width, DRAW_TOLERANCE * width, "80 % range of the draws")


def assert_same_coefficient(case, name, column, values):
    """Compare a coefficient with the effect of changing `column` between two `values`."""
    predictor, rows = list_predictors(case.model)[0], build_row_pair(case, column, values)
    expected = read_estimates(predictor.summary().coefficients.loc[[name]])
    effects = predictor.marginal_effects(column, scale="link", **case.data_argument)
    curve = predictor.partial_dependence(column, reference=values[0], values=values[1:])
    routes = {
        "params": Estimates(predictor.params[name], predictor.bse[name]),
        "marginal_effects": read_estimates(effects),
        "partial_dependence": read_estimates(curve, "effect"),
    }
    # In a contrast, f also changes the random effect of g:f, which is another estimand.
    if (column, case.combination.dependence) != ("f", "nested"):
        routes["contrast"] = compute_contrast(predictor, rows)
    for route, actual in routes.items():
        assert_same_estimates(actual, expected, route)


@register_check(5, sample_size=24, engine=REGRESSION)
def check_slope(case):
    assert_same_coefficient(case, "z", "z", [0.0, 1.0])


@register_check(5, sample_size=14, engine=REGRESSION, curve=Not("by_factor"))
def check_level_difference(case):
    assert_same_coefficient(case, "f[T.b]", "f", ["a", "b"])


@register_check(5, sample_size=20, engine=REGRESSION)
def check_slope_draws(case):
    assert_same_draws(list_predictors(case.model)[0], build_row_pair(case, "z", [0.0, 1.0]))


#: Where s(x) is the only term in x.
SINGLE_CURVE_SCOPE = {
    "engine": REGRESSION,
    "search": "additive",
    "curve": ("plain", "period", "shape", "df"),
    "term": ("Curve", "Factor", "OrderedFactor", "parametric"),
}


@register_check(5, sample_size=12, **SINGLE_CURVE_SCOPE)
def check_curve_difference(case):
    predictor, values = (
        list_predictors(case.model)[0],
        case.predictors.x.quantile([0.2, 0.7]).values,
    )
    curve = predictor.partial_dependence("x", reference=values[0], values=values[1:])
    expected = compute_contrast(predictor, build_row_pair(case, "x", values))
    actual = read_estimates(curve, "effect")
    assert_same_estimates(actual, expected, "partial_dependence")


@register_check(5, sample_size=19, **SINGLE_CURVE_SCOPE)
def check_curve_draws(case):
    """Compare a short step at the end of the range, where the posterior is least constrained."""
    rows = build_row_pair(case, "x", case.public_rows.dropna().x.quantile([0.99, 1.0]).values)
    assert_same_draws(list_predictors(case.model)[0], rows)
