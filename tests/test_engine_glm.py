"""Without s() terms the default engine is a GLM; with them, every family finds the truth."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy.special import expit

import panne
from panne import fit

families, links = sm.families, sm.families.links


def draw(family, eta, random, weights=1.0):
    mean = np.exp(eta)
    if family == "gaussian":
        return eta + random.normal(size=len(eta)) / np.sqrt(weights)
    if family == "binomial":
        return random.binomial(np.int64(weights), expit(eta)) / weights
    if family == "poisson":
        return random.poisson(mean).astype(float)
    if family == "negative_binomial":
        return random.poisson(mean * random.gamma(2, 0.5, len(eta))).astype(float)
    if family == "gamma":
        return mean * random.gamma(4, 0.25, len(eta))
    return random.gamma(2 * random.poisson(np.sqrt(mean)), np.sqrt(mean) / 2)


def linear_data(family, seed=0, n=300):
    random = np.random.default_rng(seed)
    data = pd.DataFrame(
        {
            "x": random.normal(size=n),
            "f": random.choice(list("abc"), n),
            "w": random.integers(1, 6, n).astype(float),
            "o": random.uniform(-0.3, 0.3, n),
        }
    )
    eta = 0.6 + 0.3 * data.x + 0.4 * (data.f == "b") + data.o
    matrix = np.column_stack([np.ones(n), data.x, data.f == "b", data.f == "c"])
    return data.assign(y=draw(family, eta.to_numpy(), random, data.w.to_numpy())), matrix


def by_name(series):
    return series[["Intercept", "x", "f[T.b]", "f[T.c]"]].to_numpy()


def test_least_squares_equals_ols():
    data, matrix = linear_data("gaussian")
    model, expected = fit("y ~ x + f", data), sm.OLS(data.y.to_numpy(), matrix).fit()
    table = model.summary().coefficients
    np.testing.assert_allclose(by_name(model.params), expected.params, rtol=1e-10)
    np.testing.assert_allclose(by_name(table.se), expected.bse, rtol=1e-10)
    np.testing.assert_allclose(by_name(table.p_value), expected.pvalues, rtol=1e-8)
    assert model.bic == pytest.approx(expected.info_criteria("bic", dk_params=1))
    np.testing.assert_allclose(model.resid, expected.resid, atol=1e-10)
    frame = expected.get_prediction(matrix).summary_frame()
    np.testing.assert_allclose(model.predict(data, interval="prediction").upper, frame.obs_ci_upper)


@pytest.mark.parametrize(
    ("kind", "given", "reference"),
    [
        ("gaussian", "gaussian", families.Gaussian()),
        ("binomial", "binomial", families.Binomial()),
        ("poisson", "poisson", families.Poisson()),
        ("gamma", "gamma", families.Gamma(links.Log())),
        ("tweedie", None, families.Tweedie(var_power=1.5)),
        ("negative_binomial", None, families.NegativeBinomial(alpha=0.4)),
        ("binomial", None, families.Binomial(links.Probit())),
        ("binomial", None, families.Binomial(links.CLogLog())),
        ("gamma", None, families.Gaussian(links.Log())),
        ("gamma", None, families.InverseGaussian(links.Log())),
        ("poisson", None, families.Poisson(links.Sqrt())),
    ],
)
def test_families_equal_glm(kind, given, reference):
    data, matrix = linear_data(kind)
    model = fit("y ~ x + f + offset(o)", data, family=given or reference, weights="w")
    settings = {"offset": data.o.to_numpy(), "var_weights": data.w.to_numpy()}
    expected = sm.GLM(data.y.to_numpy(), matrix, reference, **settings).fit(tol=1e-13)
    np.testing.assert_allclose(by_name(model.params), expected.params, atol=1e-6)
    np.testing.assert_allclose(by_name(model.summary().coefficients.se), expected.bse, rtol=1e-5)
    assert model.solution.deviance == pytest.approx(expected.deviance, rel=1e-9)
    assert model.solution.null_deviance == pytest.approx(expected.null_deviance, rel=1e-6)


def test_negative_binomial_alpha_is_the_maximum_likelihood_one():
    data, matrix = linear_data("negative_binomial")
    model = fit("y ~ x + f", data, family="negative_binomial")
    expected = sm.NegativeBinomial(data.y.to_numpy(), matrix).fit(method="newton", disp=0)
    assert model.solution.family.parameter == pytest.approx(expected.params[-1], rel=1e-4)
    np.testing.assert_allclose(by_name(model.params), expected.params[:-1], atol=1e-5)


@pytest.mark.parametrize("tau", [0.1, 0.5, 0.93])
def test_quantiles_equal_quantreg(tau):
    data, matrix = linear_data("gaussian", n=601)
    model = fit("y ~ x + f", data, family="quantile", tau=tau)
    expected = sm.QuantReg(data.y.to_numpy(), matrix).fit(tau, p_tol=1e-10, max_iter=10**4)
    least = np.sum(expected.resid * (tau - (expected.resid < 0)))
    assert model.solution.deviance / 2 == pytest.approx(least, rel=1e-6)
    # With a factor the minimum need not be at a single point.
    np.testing.assert_allclose(by_name(model.params), expected.params, atol=0.02)
    np.testing.assert_allclose(by_name(model.summary().coefficients.se), expected.bse, rtol=0.5)


def curved_data(n=1500, seed=1):
    random = np.random.default_rng(seed)
    data = pd.DataFrame(random.random((n, 4)), columns=list("abcd"))
    return data, (0.5 + np.sin(6 * data.a) + 1.5 * data.b - 0.75).to_numpy(), random


@pytest.mark.parametrize("family", ["binomial", "poisson", "negative_binomial", "gamma", "tweedie"])
def test_each_family_finds_the_curves(family):
    data, eta, random = curved_data()
    model = fit("y ~ s(.)", data.assign(y=draw(family, eta, random)), family=family)
    assert model.selected == ["s(a)", "s(b)"]
    assert np.mean((model.predict(data, type="link") - eta) ** 2) < 0.06
    for step in (0, 3):
        assert model.at(step).deviance / 2 == pytest.approx(model.path.loss[step], rel=0.02)


def test_a_quantile_curve_follows_changing_spread():
    data, eta, random = curved_data(4000)
    y = eta + (0.2 + data.c) * random.normal(size=len(eta))
    model = fit("y ~ s(.)", data.assign(y=y), family="quantile", tau=0.9)
    assert model.selected == ["s(a)", "s(b)", "s(c)"]
    assert np.mean(y <= model.fittedvalues) == pytest.approx(0.9, abs=0.01)
    assert np.mean((model.fittedvalues - eta - 1.2816 * (0.2 + data.c)) ** 2) < 0.01


def test_overdispersed_counts_give_a_calm_curve_and_wide_bands():
    data, eta, random = curved_data()
    y = draw("negative_binomial", eta + 3, random)
    model = fit("y ~ s(.)", data.assign(y=y), family="poisson")
    bands = model.predict(data, type="link", interval="confidence")
    assert model.summary().terms.edf.sum() < 15
    assert np.mean((bands.lower < eta + 3) & (eta + 3 < bands.upper)) > 0.8
    assert "times as much" in str(model.summary())


@pytest.mark.parametrize("formula", ["y ~ a", "y ~ s(a) + s(b)", "y ~ s(b) + I(a > 0.5)"])
def test_separation_gives_a_finite_fit_and_says_so(formula):
    data = curved_data(300)[0].eval("y = a > 0.5")
    with pytest.warns(panne.ConvergenceWarning, match="Separation"):
        model = fit(formula, data, family="binomial")
    assert model.solution.converged
    assert np.isfinite(model.predict(data, type="link", interval="confidence")).all().all()
    assert np.mean((model.fittedvalues > 0.5) == data.y) > 0.98


@pytest.mark.parametrize(
    ("family", "y", "message"),
    [
        ("poisson", [1, 2, -1, 3, 1], "0 or more"),
        ("gamma", [1, 2, 0, 3, 1], "positive"),
        ("poisson", [0, 0, 0, 0, 0], "every row"),
    ],
)
def test_a_response_outside_the_range_is_refused(family, y, message):
    with pytest.raises(panne.DataError, match=message):
        fit("y ~ x", {"x": np.arange(5.0), "y": np.array(y)}, family=family)


def test_trials_equal_their_single_outcomes():
    random = np.random.default_rng(2)
    x = np.repeat(np.linspace(0, 1, 60), 25)
    single = pd.DataFrame({"x": x, "y": random.binomial(1, expit(2 * np.sin(6 * x)))})
    grouped = single.groupby("x", as_index=False).y.mean().assign(n=25)
    one = fit("y ~ s(x)", single, family="binomial").predict(grouped)
    other = fit("y ~ s(x)", grouped, family="binomial", weights="n").predict(grouped)
    np.testing.assert_allclose(one, other, atol=0.02)


@pytest.mark.parametrize("family", ["gaussian", "binomial", "poisson"])
def test_sampling_weights_do_not_pass_for_structure(family):
    data, eta, random = curved_data(3000)
    data = data.assign(y=draw(family, eta, random), w=500 * random.lognormal(size=len(eta)))
    model = fit("y ~ s(.)", data, family=family, weights="w")
    bands = model.predict(data, type="link", interval="confidence")
    assert model.selected == ["s(a)", "s(b)"]
    assert model.summary().terms.edf.sum() < 12
    assert np.mean((bands.lower < eta) & (eta < bands.upper)) > 0.8


def test_a_table_of_counts_equals_its_rows():
    random = np.random.default_rng(3)
    x = np.repeat(np.linspace(0, 1, 40), 200)
    rows = pd.DataFrame({"x": x, "y": random.binomial(1, expit(np.sin(6 * x)))})
    table = rows.value_counts().rename("n").reset_index()
    one = fit("y ~ s(x)", rows, family="binomial").predict(table, interval="confidence")
    other = fit("y ~ s(x)", table, family="binomial", weights="n").predict(
        table, interval="confidence"
    )
    np.testing.assert_allclose(one, other, atol=0.01)
