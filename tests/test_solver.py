"""Newton's method reaches the optimum, also on the edge of a link's range and with few events."""

import warnings

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy.optimize import minimize

import panne
from panne import fit
from panne.engines.default import zero_regions

families, links = sm.families, sm.families.links


def uniform(n, seed):
    random = np.random.default_rng(seed)
    return random, pd.DataFrame(random.random((n, 2)), columns=["x", "z"])


def bounded(kind, seed):
    """Return data whose mean comes close to the edge of its range, the mean and the family."""
    random, data = uniform(400, seed)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # statsmodels doubts these links
        if kind == "poisson":
            mean = 0.1 + 8 * data.x**2 + 3 * np.sin(3 * data.z) ** 2
            return data.assign(y=random.poisson(mean)), mean, families.Poisson(links.Identity())
        mean = 0.95 * np.exp(-2 * data.x**2 - 0.7 * data.z)
        return data.assign(y=random.binomial(1, mean)), mean, families.Binomial(links.Log())


@pytest.mark.parametrize(("kind", "limit"), [("poisson", 0.25), ("binomial", 0.012)])
def test_curves_converge_near_the_edge_of_the_range(kind, limit):
    for seed in range(20):
        data, mean, family = bounded(kind, seed)
        model = fit("y ~ s(x) + s(z)", data, family=family)
        bands = model.predict(data, interval="confidence")
        assert model.converged
        assert np.mean((bands.fit - mean) ** 2) < limit
        assert bands.lower.min() >= 0 and (kind == "poisson" or bands.upper.max() <= 1)


@pytest.mark.parametrize("kind", ["poisson", "binomial"])
@pytest.mark.parametrize("seed", range(4))
def test_a_plain_glm_finds_the_constrained_maximum(kind, seed):
    data, _, family = bounded(kind, seed)
    matrix, y = np.column_stack([np.ones(400), data.x, data.z]), data.y.to_numpy()
    sign, start = (1, [3, 0, 0]) if kind == "poisson" else (-1, [-1, 0, 0])

    def deviance(coefficients):
        eta = sign * np.maximum(sign * matrix @ coefficients, 1e-12)
        return family.deviance(y, family.link.inverse(eta))

    inside = {"type": "ineq", "fun": lambda coefficients: sign * matrix @ coefficients}
    best = minimize(deviance, start, method="SLSQP", constraints=inside, options={"ftol": 1e-12})
    model = fit("y ~ x + z", data, family=family)
    assert model.converged
    assert model.deviance == pytest.approx(best.fun, abs=1e-3)


def test_a_hazard_model_on_person_periods():
    random, n = np.random.default_rng(0), 40_000
    data = pd.DataFrame({"age": random.integers(50, 100, n), "male": random.integers(0, 2, n)})
    data["time"] = np.where(random.random(n) < 0.1, random.random(n) ** 3, 1.0)
    hazard = data.time * np.exp(-4.5 + 0.1 * (data.age - 50) + 0.3 * data.male)
    data["y"] = random.random(n) < -np.expm1(-hazard)
    data.loc[:30, ["time", "y"]] = 1e-3, True  # deaths on the day of entry
    family = families.Binomial(links.CLogLog())
    model = fit("y ~ s(age) + male + offset(log(time))", data, family=family)
    plain = fit("y ~ age + male + offset(log(time))", data, family=family)
    assert model.converged and model.edf < 6
    assert model.params["male"] == pytest.approx(plain.params["male"], abs=0.005)


def test_long_runs_of_zeros_keep_their_term_and_get_small_limits():
    x = np.linspace(0, 1, 100)
    mean = 200 * np.exp(-(((x - 0.5) / 0.07) ** 2))
    for seed in range(20):
        random = np.random.default_rng(seed)
        data = pd.DataFrame({"x": x, "y": random.poisson(mean * random.exponential(size=100))})
        model = fit("y ~ s(x)", data, family="negative_binomial")
        upper = model.predict(data, interval="confidence").upper[mean < 1e-3]
        assert model.selected == ["s(x)"] and model.converged
        assert upper.median() < 0.5 and upper.max() < 3


@pytest.mark.parametrize("family", ["binomial", "ordinal"])
def test_strong_effect_beside_a_curve_has_its_standard_error(family):
    estimates = []
    for seed in range(8):
        rng = np.random.default_rng(seed)
        data = pd.DataFrame({"x": rng.uniform(-2, 2, 400), "z": rng.normal(size=400)})
        latent = 6 * data.z + 5 * data.x**2 - 6 + rng.logistic(size=400)
        data["y"] = np.digitize(latent, [0] if family == "binomial" else [-2, 2])
        models = (fit(f"y ~ z + {term}", data, family=family) for term in ("s(x)", "I(x**2)"))
        estimates.append([(model.params["z"], model.bse["z"]) for model in models])
    actual, expected = np.median(estimates, axis=0)
    assert actual == pytest.approx(expected, rel=0.15)


def test_region_without_events_gets_the_information_that_its_bound_implies():
    values, information = np.array([-30.0, -2.0, 0.0, 1.0]), np.array([1e-4, 0.1, 2.0, 5.0])
    errors = (information * zero_regions._compute_factors(values, information)) ** -0.5
    assert errors == pytest.approx([7.5, 1, 2**-0.5, 5**-0.5])


def test_alpha_allows_for_what_the_terms_take():
    alphas = []
    for seed in range(15):
        random, data = uniform(160, seed)
        data["g"] = pd.Categorical(np.arange(160) // 2)
        mean = np.exp(2.5 + data.x + random.normal(size=80).repeat(2) * 0.7)
        data["y"] = random.poisson(mean * random.gamma(5, 0.2, 160))
        alphas.append(fit("y ~ x + s(g)", data, family="negative_binomial").family.parameter)
    assert np.mean(alphas) == pytest.approx(0.2, rel=0.15)


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_copied_rows_give_the_fit_of_the_distinct_ones_from_any_frame(family):
    random, data = uniform(250, 0)
    eta = np.sin(6 * data.x) + 1
    data["y"] = (
        eta + random.normal(size=250) if family == "gaussian" else random.poisson(np.exp(eta))
    )
    once = fit("y ~ s(x) + s(z)", data, family=family)
    expected = once.predict(data, interval="confidence")
    for times in (4, 399, 401):
        copied = pd.concat([data] * times, ignore_index=True)
        with dask.config.set(scheduler="synchronous"):
            whole, lazy = (
                fit("y ~ s(x) + s(z)", frame, family=family)
                for frame in (copied, dd.from_pandas(copied, 7))
            )
        bands = whole.predict(data, interval="confidence")
        assert whole.selected == once.selected and abs(whole.edf - once.edf) < 1.5
        np.testing.assert_allclose(bands.se.mean(), expected.se.mean(), rtol=0.15)
        np.testing.assert_allclose(lazy.predict(data, interval="confidence"), bands, rtol=1e-4)


def test_a_threshold_that_decides_the_outcome_always_warns():
    for seed in range(20):
        random, data = uniform(160, seed)
        with pytest.warns(panne.ConvergenceWarning, match="Separation"):
            fit(
                "y ~ s(x) + s(z)",
                data.assign(y=data.x > random.uniform(0.2, 0.8)),
                family="binomial",
            )
