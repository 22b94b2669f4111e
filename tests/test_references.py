"""Fits beside those of R's glm, MASS and mgcv, which references/make.R has stored."""

import functools
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from statsmodels.genmod import families
from statsmodels.genmod.families import links

from panne import fit

OFFSET = " + offset(log(exposure))"
# case: formula, family, weights
GLMS = {
    "gaussian": ("normal ~ x + f", "gaussian", None),
    "gaussian_weights": ("normal ~ x + f", "gaussian", "w"),
    "gaussian_log": ("normal ~ x + f", families.Gaussian(links.Log()), None),
    "logit": ("event ~ x + f", "binomial", None),
    "probit": ("event ~ x + f", families.Binomial(links.Probit()), None),
    "cloglog": ("event ~ x + f", families.Binomial(links.CLogLog()), None),
    "cloglog_offset": ("event ~ x + f" + OFFSET, families.Binomial(links.CLogLog()), None),
    "binomial_log": ("event ~ x + f", families.Binomial(links.Log()), None),
    "trials": ("cbind(successes, trials - successes) ~ x + f", "binomial", None),
    "proportion": ("I(successes / trials) ~ x + f", "binomial", "trials"),
    "poisson": ("count ~ x + f", "poisson", None),
    "poisson_identity": (
        "count ~ x + f",
        families.Poisson(links.Identity(), check_link=False),
        None,
    ),
    "poisson_sqrt": ("count ~ x + f", families.Poisson(links.Sqrt(), check_link=False), None),
    "poisson_offset": ("count ~ x + f" + OFFSET, "poisson", None),
    "poisson_weights": ("count ~ x + f", "poisson", "w"),
    "gamma": ("positive ~ x + f", "gamma", None),
    "gamma_inverse": ("positive ~ x + f", families.Gamma(check_link=False), None),
    "gamma_weights": ("positive ~ x + f", "gamma", "w"),
    "inverse_gaussian": ("duration ~ x + f", families.InverseGaussian(), None),
    "inverse_gaussian_weights": ("duration ~ x + f", families.InverseGaussian(links.Log()), "w"),
    "negative_binomial": ("clumped ~ x + f", "negative_binomial", None),
    "negative_binomial_offset": ("clumped ~ x + f" + OFFSET, "negative_binomial", None),
}
# R's gamma likelihood takes another dispersion, and its inverse Gaussian reads weights as counts.
SAME_LIKELIHOOD = [c for c in GLMS if "gamma" not in c and c != "inverse_gaussian_weights"]
SMOOTHS = ["gaussian", "binomial", "poisson", "gamma"]


def read(name, case=None):
    table = pd.read_csv(Path(__file__).parent / "references" / f"{name}.csv")
    return table if case is None else table.set_index("case").loc[case]


@functools.cache
def glm(case):
    formula, family, weights = GLMS[case]
    return fit(formula, read("glm_data"), family=family, weights=weights)


@functools.cache
def random_intercepts(family):
    return fit("y ~ x + s(g)", read(f"groups_{family}"), family=family)


@functools.cache
def smooth(family):
    return fit(f"{family} ~ s(x) + s(z)", read("smooth_data"), family=family)


@pytest.mark.parametrize("case", GLMS)
def test_coefficients_and_their_tests_are_glms(case):
    model, expected = glm(case), read("glm_coefficients", case)
    assert model.converged
    assert list(model.params.index) == ["Intercept", "x", "f[T.b]", "f[T.c]"]
    np.testing.assert_allclose(model.params, expected.estimate, rtol=1e-5, atol=1e-5)
    np.testing.assert_allclose(model.bse, expected.se, rtol=1e-4)
    np.testing.assert_allclose(model.pvalues, expected.p_value, rtol=1e-2)


@pytest.mark.parametrize("case", GLMS)
def test_deviances_and_dispersion_are_glms(case):
    model, expected = glm(case), read("glm_fits", case)
    assert model.deviance == pytest.approx(expected.deviance, rel=1e-4)
    assert model.null_deviance == pytest.approx(expected.null_deviance, rel=1e-4)
    assert model.scale == pytest.approx(expected.dispersion, rel=1e-4)


# In its gamma and inverse Gaussian likelihoods R reads weights as numbers of copies of a row.
@pytest.mark.parametrize(
    "case",
    [
        *SAME_LIKELIHOOD,
        "gaussian",
        "gaussian_weights",
        "gaussian_log",
        "inverse_gaussian",
    ],
)
def test_the_log_likelihood_is_glms(case):
    assert glm(case).llf == pytest.approx(read("glm_fits", case).llf, abs=1e-4)


@pytest.mark.parametrize("case", ["gamma", "gamma_inverse"])
def test_the_gamma_log_likelihood_is_at_least_glms(case):
    # R takes the mean deviance for the dispersion, which falls just short of the maximum.
    assert -1e-4 < glm(case).llf - read("glm_fits", case).llf < 0.1


@pytest.mark.parametrize("case", SAME_LIKELIHOOD)
def test_the_aic_is_glms(case):
    assert glm(case).aic == pytest.approx(read("glm_fits", case).aic, abs=1e-3)


@pytest.mark.parametrize("case", ["negative_binomial", "negative_binomial_offset"])
def test_alpha_is_glm_nbs(case):
    assert glm(case).family.parameter == pytest.approx(read("glm_fits", case).alpha, rel=1e-4)


GROUPED = ["gaussian", "poisson", "negative_binomial"]


@pytest.mark.parametrize("family", GROUPED)
def test_the_effects_of_levels_are_mgcvs(family):
    expected = read("groups_effects", family).reset_index()
    effects = random_intercepts(family).predict(expected.assign(x=0.0), type="terms")["s(g)"]
    # panne centres a term over the rows, and mgcv's random effects sum to zero over the levels.
    np.testing.assert_allclose(effects - effects.mean(), expected.effect, atol=0.02, rtol=0.05)


@pytest.mark.parametrize("family", GROUPED)
def test_a_slope_beside_random_intercepts_is_mgcvs(family):
    model, expected = random_intercepts(family), read("groups_fits", family)
    assert model.params["x"] == pytest.approx(expected.slope, abs=0.05 * expected.se)
    assert model.bse["x"] == pytest.approx(expected.se, rel=0.03)
    assert model.edf == pytest.approx(expected.edf, rel=0.03)
    assert model.scale == pytest.approx(expected.dispersion, rel=0.02)


def test_alpha_in_groups_of_two_is_mgcvs():
    expected = read("groups_fits", "negative_binomial").alpha
    assert random_intercepts("negative_binomial").family.parameter == pytest.approx(
        expected, rel=0.1
    )


# The two smoothers have different bases and priors, so these compare on the scale of mgcv's
# standard errors, by which either differs from the truth.
@pytest.mark.parametrize("family", SMOOTHS)
def test_smooth_curves_and_their_standard_errors_are_near_mgcvs(family):
    expected = read("smooth_values", family).reset_index()
    rows = read("smooth_data").head(len(expected))
    found = smooth(family).predict(rows, type="link", interval="confidence")
    distances = (found.fit - expected.link) / expected.se
    assert np.sqrt(np.mean(distances**2)) < 0.6
    assert distances.abs().max() < 1.5
    ratios = found.se / expected.se
    assert 0.75 < ratios.median() < 1.25
    assert ratios.between(0.6, 1.6).all()


@pytest.mark.parametrize("family", SMOOTHS)
def test_a_smooth_fit_is_about_as_flexible_as_mgcvs(family):
    model, expected = smooth(family), read("smooth_fits", family)
    assert model.selected == ["s(x)", "s(z)"]
    assert model.edf == pytest.approx(expected.edf, rel=0.45)
    assert model.deviance == pytest.approx(expected.deviance, rel=0.025)
    assert model.scale == pytest.approx(expected.dispersion, rel=0.04)


def test_only_an_estimated_alpha_counts_in_the_criteria():
    free = glm("negative_binomial")
    family = families.NegativeBinomial(alpha=free.family.parameter)
    given = fit(free.formula, read("glm_data"), family=family)
    assert free.aic - given.aic == pytest.approx(2, abs=1e-4)
    assert free.bic - given.bic == pytest.approx(np.log(free.nobs), abs=1e-4)
