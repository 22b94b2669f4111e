"""Parametric coefficients beside terms that predict their columns."""

import numpy as np
import pandas as pd
import pytest

from panne import fit
from tests.round_trips import check_file_and_sql

pytestmark = pytest.mark.filterwarnings("ignore::panne.PanneWarning")


def simulate_confounded(seed, row_count=300, effect=0.3, noise=0.4):
    """Return data in which `z` has no effect, but follows the same curve in `x` as the response."""
    rng = np.random.default_rng(seed)
    data = pd.DataFrame(rng.random((row_count, 2)), columns=["x", "u"])
    curve = np.sin(1.5 * data.x) * np.sqrt(data.x)
    curve = (curve - curve.mean()) / curve.std()
    eta = effect * curve
    return data.assign(
        z=curve + noise * rng.normal(size=row_count),
        y=eta + rng.normal(size=row_count),
        binary=eta + rng.logistic(size=row_count) > 0,
        grade=pd.cut(eta + rng.logistic(size=row_count), [-99, -1, 0, 1, 99]),
        time=rng.exponential(np.exp(-eta)),
        event=1,
        g=rng.integers(30, size=row_count),
        h=rng.choice(["p", "q"], row_count),
        f=pd.cut(data.x, 12, labels=list("abcdefghijkl")),
    )


def compute_p_value(model, label):
    return model.summary().terms.p_value[label]


def test_null_curve_beside_correlated_exposure_has_nominal_size():
    p_values = []
    for seed in range(40):
        rng = np.random.default_rng(seed)
        x = rng.normal(size=200)
        z = np.sin(2 * x) + x + 0.15 * rng.normal(size=200)
        model = fit("y ~ z + s(x)", {"x": x, "z": z, "y": z + rng.normal(size=200)})
        p_values.append(compute_p_value(model, "s(x)"))
    assert np.mean(np.less(p_values, 0.05)) <= 0.15 and min(p_values) > 1e-3


def test_null_curve_beside_fixed_effects_is_dropped():
    selections = []
    for seed in range(20):
        rng, g = np.random.default_rng(seed), np.repeat(np.arange(40), 6)
        x, y = (rng.normal(size=40)[g] + scale * rng.normal(size=240) for scale in (0.1, 1))
        selections.append(bool(fit("y ~ s(x) + factor(g)", {"x": x, "g": g, "y": y}).selected))
    assert sum(selections) <= 3


def test_periods_of_a_panel_are_not_exposures():
    rng = np.random.default_rng(0)
    unit, period = np.repeat(np.arange(48), 7), np.tile(np.arange(7), 48)
    data = pd.DataFrame({"unit": unit, "period": period})
    data["x"] = rng.lognormal(size=48)[unit] * (1 + 0.01 * period)
    data["y"] = rng.normal(size=48)[unit] + 0.1 * period + 0.2 * rng.normal(size=len(unit))
    formula = "y ~ factor(unit) + factor(period)"
    model = fit(formula + " + s(x)", data, cluster="unit")
    assert not model.selected
    assert model.rsquared == pytest.approx(fit(formula, data).rsquared, abs=1e-6)


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ z + s(x)", {}),
        ("y ~ 0 + h + z + s(x)", {}),
        ("y ~ z + factor(g) + s(x)", {}),
        ("y ~ z + s(x, max_df=3)", {}),
        ("y ~ z + s(x, shape='increasing')", {}),
        ("y ~ z + s(f)", {}),
        ("y ~ z + s(f, shape='increasing')", {}),
        ("y ~ z + h + s(x, by=h)", {}),
        ("y ~ z + te(x, u)", {}),
        ("y ~ z + s(x) + (1 | g)", {}),
        ("y ~ z + s(x)", {"cluster": "g"}),
        ("y ~ z + s(x)", {"criterion": "bic"}),
        ("y ~ z + s(x)", {"family": "student"}),
        ("binary ~ z + s(x)", {"family": "binomial"}),
        ("grade ~ z + s(x)", {"family": "ordinal"}),
        ("Surv(time, event) ~ z + s(x)", {"family": "cox"}),
    ],
    ids=str,
)
def test_exposure_matches_fit_with_unpenalized_confounder(formula, options):
    data = simulate_confounded(3)
    model = fit(formula, data, **options)
    family = options.get("family", "gaussian")
    expected = fit(formula.split("~")[0] + "~ z + poly(x, 3)", data, family=family)
    (estimate, error), (expected_estimate, expected_error) = (
        (each.params.filter(regex="z$").item(), each.bse.filter(regex="z$").item())
        for each in (model, expected)
    )
    assert estimate == pytest.approx(expected_estimate, abs=0.6 * expected_error)
    assert error == pytest.approx(expected_error, rel=0.4 if "cluster" in options else 0.25)


def test_confounder_is_part_of_the_model(tmp_path):
    data = simulate_confounded(0, effect=0.0)
    model = fit("y ~ z + s(x) + s(u)", data)
    assert model.selected == ["s(x)"]
    assert "kept to adjust" in model.summary().terms.note["s(x)"]
    # No coefficient is held fixed, so the residuals are orthogonal to the exposure.
    assert abs(np.corrcoef(data.y - model.predict(data), data.z)[0, 1]) < 0.005
    check_file_and_sql(model, data[["z", "x", "u"]][:20], tmp_path)


def test_nonlinear_confounder_is_drawn_with_few_nodes():
    terms = fit("y ~ z + s(x)", simulate_confounded(4, effect=0.0)).summary().terms
    assert terms.status["s(x)"] == "smooth" and terms.nodes["s(x)"] <= 6


def test_confounder_stays_bounded_where_there_are_no_data():
    extremes = []
    for seed in range(5):
        rng = np.random.default_rng(seed)
        values = np.append(rng.uniform(0, 0.5, 58), [0.97, 1.0])
        codes = np.append(rng.integers(58, size=370), rng.integers(58, 60, size=130))
        data = pd.DataFrame({"x": values[codes], "f": rng.integers(8, size=60)[codes]})
        data["z"] = rng.normal(size=60)[codes] + 2 * data.x + 0.2 * rng.normal(size=500)
        model = fit("y ~ z + factor(f) + s(x)", data.assign(y=rng.normal(size=500)))
        curve = model.partial_dependence("s(x)", values=np.linspace(0.5, 0.97, 20))
        extremes.append(curve.effect.abs().max())
    assert max(extremes) < 1


def test_selection_frequencies_ignore_adjustment():
    model = fit("y ~ z + s(x)", simulate_confounded(0, effect=0.0))
    assert model.selected == ["s(x)"] and model.selection_frequencies(10).item() <= 0.2


def test_negligible_confounder_is_dropped():
    data = simulate_confounded(0, row_count=5000, effect=0.0, noise=10)
    assert abs(np.corrcoef(data.x, data.z)[0, 1]) > 4 / np.sqrt(len(data))
    assert not fit("y ~ z + s(x)", data).selected


def test_adjustment_ignores_the_coding_of_a_factor():
    data = simulate_confounded(1)
    data["dose"] = pd.qcut(data.z, 4, labels=False)
    first = fit("y ~ u + factor(dose) + s(x)", data)
    second = fit("y ~ s(x) + factor(3 - dose) + u", data)
    pd.testing.assert_frame_equal(
        *(model.predict(data, interval="confidence") for model in (first, second)), atol=1e-5
    )


def test_function_of_the_curves_variable_takes_its_effect():
    data = simulate_confounded(0)
    data["y"] += 3 * np.log(1 + data.x)
    model, expected = (fit(f"y ~ log(1 + x){term}", data) for term in (" + s(x)", ""))
    np.testing.assert_allclose(model.params, expected.params, rtol=1e-6)


def test_exposure_that_another_column_determines_has_a_wide_interval():
    data = simulate_confounded(0, effect=1.0, noise=0.0)
    lower, upper = fit("y ~ z + s(x)", data).conf_int().loc["z"]
    assert lower < 0 < upper and upper - lower < 20


def test_kept_curve_leaves_its_line_to_a_near_copy():
    data = simulate_confounded(0, effect=0.0)
    data["copy"] = data.x + 1e-3 * data.u
    model, expected = (fit(f"y ~ copy{term}", data) for term in (" + s(x, select=False)", ""))
    assert model.params["copy"] == pytest.approx(expected.params["copy"], abs=0.01)


@pytest.mark.parametrize("substitute", [lambda x: np.exp(3 * x), lambda x: np.round(12 * x)])
def test_term_is_not_significant_beside_its_substitute(substitute):
    p_values = []
    for seed in range(5):
        data = simulate_confounded(seed, row_count=1000, effect=0.0)
        data["y"] += np.sin(6 * data.x)
        data["null"] = substitute(data.x)
        p_values.append(compute_p_value(fit("y ~ s(x) + s(null)", data), "s(null)"))
    assert min(p_values) > 0.005


def test_selection_frequencies_without_terms_are_empty():
    assert fit("y ~ z", simulate_confounded(0)).selection_frequencies(2).empty


def compute_mean_t_value(formula, simulate, seed_count):
    """Return the mean t statistic of `z`, which has no effect in the data of `simulate`."""
    models = (fit(formula, simulate(seed)) for seed in range(seed_count))
    return np.mean([model.params["z"] / model.bse["z"] for model in models])


@pytest.mark.parametrize("level_count", [10, 30])
def test_exposure_is_adjusted_for_curves_by_many_levels(level_count):
    data = simulate_confounded(0)
    curve, noise = -3.3 * (2 * data.x - 1) ** 2, np.random.default_rng(1).normal(size=(2, 300))
    data = data.assign(z=curve + 0.4 * noise[0], y=0.3 * curve + noise[1], g=data.g % level_count)
    model = fit("y ~ z + factor(g) + s(x, by=factor(g))", data)
    expected = fit("y ~ z + factor(g) * poly(x, 2)", data)
    assert model.params["z"] == pytest.approx(expected.params["z"], abs=expected.bse["z"])
    assert model.bse["z"] == pytest.approx(expected.bse["z"], rel=0.2)


def test_exposure_is_adjusted_for_many_weak_confounders():
    def simulate(seed):
        rng = np.random.default_rng(seed)
        data = pd.DataFrame(rng.normal(size=(150, 30))).add_prefix("x")
        total, noise = data.sum(axis=1), rng.normal(size=(2, 150))
        return data.assign(z=0.15 * total + noise[0], y=0.1 * total + noise[1])

    assert abs(compute_mean_t_value("y ~ z + s(.)", simulate, 4)) < 1.2


def test_exposure_with_its_own_curve_is_adjusted_for_other_terms():
    assert abs(compute_mean_t_value("y ~ z + s(z) + s(x)", simulate_confounded, 8)) < 1


@pytest.mark.parametrize("term", ["s(a, select=False)", "s(a, h, select=False)"])
def test_term_that_the_parametric_columns_span_changes_no_prediction(term):
    data = simulate_confounded(0).eval("a = 1.0 * (x > 0.5)")
    model, expected = fit(f"y ~ a * h + {term}", data), fit("y ~ a * h", data)
    assert "s(a)" not in model.selected
    np.testing.assert_allclose(model.fittedvalues, expected.fittedvalues, atol=1e-6)


@pytest.mark.filterwarnings("ignore::panne.ConvergenceWarning")
def test_noise_is_no_substitute_for_a_term_near_separation():
    for seed in range(6):
        rng = np.random.default_rng(seed)
        x, noise, deviation = rng.normal(size=(3, 200))
        data = {"x": x, "noise": noise, "z": x + 0.3 * deviation}
        data["y"] = 20 * deviation > rng.logistic(size=200)
        model = fit("y ~ z + s(x) + s(noise)", data, family="binomial")
        assert compute_p_value(model, "s(x)") < 1e-3
