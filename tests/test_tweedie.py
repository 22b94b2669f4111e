"""The Tweedie likelihood, its power, and the totals of pure premiums."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm

from panne import fit, load
from panne.families import Family


def reference(name):
    return pd.read_csv(Path(__file__).parent / "references" / f"tweedie_{name}.csv")


def log_likelihood(y, mean, weights, power, scale):
    family = Family("tweedie", "log", power, scale)
    deviance = weights @ family.unit_deviance(y, mean)
    return family.log_likelihood(family.saturated(y, weights, scale), deviance, len(y))


def premiums(power, n=3000, scale=3.0, seed=0):
    random = np.random.default_rng(seed)
    x, w = random.random(n), random.uniform(0.05, 1, n)
    mean = np.exp(1 + np.sin(5 * x))
    claims = random.poisson(w * mean ** (2 - power) / scale / (2 - power))
    size = scale / w * (power - 1) * mean ** (power - 1)
    y = random.gamma(claims * (2 - power) / (power - 1), size)
    return pd.DataFrame({"x": x, "w": w, "y": y})


@pytest.mark.parametrize("copies", [1, 1000])
def test_the_density_is_that_of_mgcv(copies):
    ones = np.ones(copies)
    for y, mean, power, scale, expected in reference("density").to_numpy():
        found = log_likelihood(y * ones, mean * ones, ones, power, scale) / copies
        assert found == pytest.approx(expected, rel=1e-7, abs=1e-6)


def test_a_glm_maximises_the_likelihood_and_counts_the_power():
    expected = reference("fit").iloc[0]
    model = fit("y ~ x", reference("data"), family="tweedie", weights="w")
    assert model.family.parameter == pytest.approx(expected.power, abs=2e-3)
    assert model.params["x"] == pytest.approx(expected.slope, abs=1e-3)
    assert model.llf == pytest.approx(expected.llf, abs=5e-3)
    assert model.aic == pytest.approx(-2 * model.llf + 2 * 4)
    fixed = model.update(family=sm.families.Tweedie(var_power=expected.power))
    assert fixed.family.parameter == expected.power
    assert fixed.aic == pytest.approx(-2 * expected.llf + 2 * 3, abs=1e-3)


@pytest.mark.parametrize(("power", "name"), [(2, "gamma"), (3, "inverse_gaussian")])
def test_whole_powers_have_the_likelihood_of_their_family(power, name):
    data = reference("data").query("y > 0")
    model = fit("y ~ x", data, family=sm.families.Tweedie(var_power=power))
    assert model.llf == pytest.approx(fit("y ~ x", data, family=name).llf)


@pytest.mark.parametrize("power", [1.15, 1.5, 1.8])
def test_curves_find_the_power_and_keep_the_total(power, tmp_path):
    data = premiums(power)
    model = fit("y ~ s(x)", data, family="tweedie", weights="w")
    family, (y, w) = model.family, data[["y", "w"]].to_numpy().T
    assert model.converged and family.parameter == pytest.approx(power, abs=0.02)
    assert w @ model.fittedvalues == pytest.approx(w @ y)
    mean = model.fittedvalues.to_numpy()
    assert model.llf == pytest.approx(
        log_likelihood(y, mean, w, family.parameter, family.likeliest_scale)
    )
    model.save(tmp_path / "model.panne")
    assert load(tmp_path / "model.panne").aic == model.aic


def test_partitions_give_the_same_power():
    dd = pytest.importorskip("dask.dataframe")
    data = premiums(1.3, 1500)
    whole = fit("y ~ s(x)", data, family="tweedie", weights="w")
    parts = whole.update(data=dd.from_pandas(data, npartitions=3))
    assert parts.family.parameter == pytest.approx(whole.family.parameter, abs=1e-3)
    assert parts.llf == pytest.approx(whole.llf, abs=0.05)
