"""AIC and BIC count parameters and observations as R does."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf

import panne
from tests.result_kinds import simulate_data

DATA = simulate_data()


@pytest.mark.parametrize(
    ("formula", "options", "parameter_count"),
    [
        ("y ~ x", {}, 3),
        ("y ~ x", {"scale": 2.0}, 2),
        ("y ~ x", {"method": "panne-classic"}, 3),
        (["y ~ x", "sigma ~ 1"], {}, 3),
        ("time ~ x", {"family": "gamma"}, 3),
        ("event ~ x", {"family": "binomial"}, 2),
        ("grade ~ x", {"family": "ordinal"}, 3),
        ("y ~ x + (1 | g)", {}, 4),
        ("event ~ x + (1 | g)", {"family": "binomial"}, 3),
    ],
)
def test_parameter_count(formula, options, parameter_count):
    model = panne.fit(formula, DATA, **options)
    assert model.aic + 2 * model.llf == pytest.approx(2 * parameter_count)
    assert model.bic + 2 * model.llf == pytest.approx(np.log(len(DATA)) * parameter_count)


def test_equivalent_models_compare_as_equal():
    table = panne.compare(panne.fit("y ~ x", DATA), panne.fit(["y ~ x", "sigma ~ 1"], DATA))
    np.testing.assert_allclose(table[["delta_aic", "delta_bic"]], 0, atol=1e-6)


@pytest.mark.parametrize("effects", ["1", "1 + x"])
def test_mixed_model_has_maximum_likelihood_criteria(effects):
    rng = np.random.default_rng(3)
    data = pd.DataFrame({"x": rng.normal(size=96), "g": np.arange(96) % 8})
    intercepts, slopes = rng.normal(size=(2, 8))[:, data.g]
    data["y"] = intercepts + slopes * data.x + rng.normal(size=96)
    expected = smf.mixedlm("y ~ x", data, groups="g", re_formula=effects).fit(reml=False)
    model = panne.fit(f"y ~ x + ({effects} | g)", data)
    assert (model.aic, model.bic) == pytest.approx((expected.aic, expected.bic), abs=0.005)


def test_cox_bic_counts_events():
    model = panne.fit("Surv(time, event) ~ x + z", DATA, family="cox")
    assert model.bic == pytest.approx(-2 * model.llf + 2 * np.log(DATA.event.sum()))
    assert f"{model.bic:.1f}" in str(model.summary())
