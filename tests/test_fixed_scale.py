"""``scale=`` fixes the dispersion."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy import stats

from panne import OptionError, fit, load


def noisy_data(n=60):
    random = np.random.default_rng(0)
    x = random.random(n)
    mean = np.exp(1 + x)
    columns = {
        "gaussian": x + random.normal(size=n),
        "gamma": random.gamma(3, mean / 3),
        "poisson": random.poisson(random.gamma(1, mean)),
        "binomial": 1.0 * (random.random(n) < x),
    }
    return pd.DataFrame({"x": x, **columns})


@pytest.mark.parametrize(
    ("name", "reference"),
    [
        ("gaussian", sm.families.Gaussian()),
        ("gamma", sm.families.Gamma(sm.families.links.Log())),
        ("poisson", sm.families.Poisson()),
        ("binomial", sm.families.Binomial()),
    ],
)
def test_a_glm_equals_that_of_statsmodels(name, reference):
    data = noisy_data()
    model = fit(f"{name} ~ x", data, family=name, scale=2)
    expected = sm.GLM(data[name], sm.add_constant(data.x), reference).fit(scale=2.0, tol=1e-13)
    np.testing.assert_allclose(model.bse, expected.bse, rtol=1e-5)
    assert model.scale == 2 and "2.000 (fixed)" in model.summary().as_text()
    if model.family.has_scale:
        assert model.llf == pytest.approx(reference.loglike(data[name], expected.mu, scale=2.0))


def test_a_known_variance_gives_normal_quantiles():
    data = noisy_data(12)
    model = fit("gaussian ~ x", data, scale=4)
    np.testing.assert_allclose(model.pvalues, 2 * stats.norm.sf(model.tvalues.abs()))
    table = model.predict(data, interval="prediction")
    np.testing.assert_allclose(table.upper - table.fit, 1.959964 * np.hypot(table.se, 2), 1e-6)


def test_selection_bands_and_tests_use_it(tmp_path):
    data = noisy_data(400)
    free = fit("poisson ~ s(x)", data, family="poisson")
    fixed = free.update(scale=1)
    assert free.scale > 3 and fixed.scale == 1
    assert fixed.bse["Intercept"] == pytest.approx(data.poisson.sum() ** -0.5, rel=0.15)
    vague = free.update(scale=1000)
    assert not vague.selected and vague.summary().terms.p_value.iloc[0] > 0.5
    fixed.save(tmp_path / "model.panne")
    again = load(tmp_path / "model.panne")
    assert again.update(data=data).scale == 1
    assert again.update(data=data, scale=None).scale == free.scale


@pytest.mark.parametrize(
    "arguments",
    [
        *({"scale": value} for value in (0, -1, np.nan, np.inf, "1", True)),
        {"scale": 1, "family": "quantile"},
        {"scale": 1, "method": "panne-classic"},
        {"scale": 1, "method": "groupsam"},
    ],
)
def test_what_cannot_be_fixed_is_refused(arguments):
    with pytest.raises(OptionError, match="scale"):
        fit("binomial ~ s(x)", noisy_data(), **arguments)
