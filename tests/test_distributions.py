"""A predictor for each parameter, and several quantiles at once."""

import pickle
from itertools import combinations_with_replacement

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import optimize, stats

import panne
from panne import DataError, FormulaError, OptionError, fit
from panne.families.distributions import DISTRIBUTIONS
from tests.responses import from_r, reference_data, same, simulated

CASES = {
    "gaussian": (["normal ~ x + f", "sigma ~ z"], "gaussian"),
    "gamma": (["positive ~ x + f", "sigma ~ z"], "gamma"),
    "shash": (["skewed ~ x + f", "sigma ~ z", "skew ~ x"], "shash"),
    "poisson": (["count ~ x + f + offset(o)", "zero ~ z"], "poisson"),
    "negbin": (["burst ~ x + f + offset(o)", "zero ~ z"], "negative_binomial"),
}
CENTRES = {"gamma": [0, -1], "beta": [0, -1.5], "student": [0, 0, 1.5], "multinomial": [0] * 3}
CENTRES |= {"poisson": [1, -1], "negative_binomial": [1, -1, -1]}
FORMULAS = ["y ~ s(a) + s(b) + s(c)", "sigma ~ s(a) + s(b) + s(c)"]


@pytest.fixture(scope="module")
def data():
    data, rng = simulated(1500)
    data["spread"] = np.exp(np.cos(5 * data["c"]) - 1)
    return data.assign(y=rng.normal(data["signal"], data["spread"]))


@pytest.fixture(scope="module")
def model(data):
    return fit(FORMULAS, data)


@pytest.mark.parametrize("case", CASES)
def test_plain_models_are_those_of_r(case):
    model = fit(CASES[case][0], reference_data(), family=CASES[case][1])
    for name, expected in from_r(case).items():
        same(model.fittedvalues[:5] if name == "mean" else getattr(model, name), expected)


def test_a_plain_beta_model_is_that_of_statsmodels():
    from statsmodels.othermod.betareg import BetaModel

    data = reference_data()
    model = fit(["share ~ x", "sigma ~ z"], data, family="beta")
    x, z = (np.column_stack([np.ones(len(data)), data[name]]) for name in "xz")
    other = BetaModel(data["share"].to_numpy(), x, z).fit(method="newton", disp=False)
    same(model.params * [1, 1, -2, -2], other.params)
    same(model.bse * [1, 1, 2, 2], other.bse)
    same(model.llf, other.llf)


def test_a_plain_student_model_maximises_scipy_s_likelihood():
    data = reference_data()
    model = fit("heavy ~ x", data, family="student")
    assert list(model.params.index) == ["Intercept", "x", "sigma:Intercept", "df:Intercept"]

    def value(p):
        return stats.t.logpdf(
            data["heavy"], np.exp(p[3]), p[0] + p[1] * data["x"], np.exp(p[2])
        ).sum()

    same(value(model.params.to_numpy()), model.llf, 1e-10)
    same(optimize.approx_fprime(model.params, value, 1e-7), np.zeros(4), 1e-4)


@pytest.mark.parametrize("name", DISTRIBUTIONS)
@settings(max_examples=6, deadline=None, derandomize=True)
@given(st.lists(st.integers(-10, 10), min_size=4, max_size=4))
def test_each_distribution_agrees_with_its_own_density(name, steps):
    kind = DISTRIBUTIONS[name]
    centres = CENTRES.get(name, [0] * len(kind.links))
    eta = [np.array([centre + step / 20]) for centre, step in zip(centres, steps, strict=False)]
    at, normal = kind(eta), np.linspace(-5.5, 5.5, 401)
    if at.is_discrete:
        y = np.arange(3.0 if name == "multinomial" else 200.0)
        mass = np.exp(at.log_density(y))
        assert np.all(at.quantile(0.6) == np.sum(mass.cumsum() < 0.6))
    else:
        y, mass = at.quantile(stats.norm.cdf(normal)), stats.norm.pdf(normal) * 11 / 400
        same(at.cdf(y), stats.norm.cdf(normal), 1e-7)
        inner, step = y[100:301], np.gradient(y)[100:301] * 1e-3
        same(
            (at.cdf(inner + step) - at.cdf(inner - step)) / step / 2, np.exp(at.log_density(inner))
        )
    same(mass.sum(), 1)
    if name != "multinomial":
        same(mass @ y, at.mean(), 1e-3)
    for k in range(len(eta)):
        low, high = (kind([*eta[:k], eta[k] + h, *eta[k + 1 :]]) for h in (-1e-5, 1e-5))
        same((high.log_density(y) - low.log_density(y)) / 2e-5, at.score(k, y))
        same(at.varying(k, y)(eta[k])[1], at.score(k, y))
    for j, k in combinations_with_replacement(range(len(eta)), 2):
        same(mass @ (at.score(j, y) * at.score(k, y)), at.information(j, k), 3e-3)
        same(np.sum(mass * at.observed(j, k, y)), at.information(j, k), 3e-3)


def test_each_predictor_selects_its_own_terms(model, data):
    assert model.selected == ["mu:s(a)", "mu:s(b)", "sigma:s(c)"]
    assert model.predictors["sigma"].selected == ["s(c)"]
    assert list(model.params.index) == ["mu:Intercept", "sigma:Intercept"]
    found, truth = (
        model.predict(data, "parameters", interval="confidence"),
        data[["signal", "spread"]],
    )
    assert np.abs(found["fit"] - truth.to_numpy()).mean().max() < 0.03
    inside = (found["lower"] <= truth.to_numpy()) & (truth.to_numpy() <= found["upper"])
    assert inside.mean().mean() > 0.85
    assert model.summary().terms["p_value"].lt(0.001).tolist() == [1, 1, 0, 0, 0, 1]


def test_quantiles_cdf_and_scores_agree(model, data):
    quantiles = model.predict(data, "quantile", tau=[0.1, 0.9])
    same(model.predict(data.assign(y=quantiles[0.9]), "cdf"), np.full(len(data), 0.9))
    same(model.predict(data, "z"), model.residuals("quantile"))
    assert abs(np.mean(data["y"] < quantiles[0.1]) - 0.1) < 0.02
    wide = model.predict(data, interval="prediction", level=0.8)
    assert (wide["lower"] < quantiles[0.1]).all() and (wide["upper"] > quantiles[0.9]).all()
    assert (
        abs(model.draws(data[:1], 3000, type="observation").iloc[0].std() / data["spread"][0] - 1)
        < 0.2
    )


@pytest.mark.parametrize(
    ("formula", "family"),
    [("skewed ~ s(x)", "gaussian"), ("positive ~ x", "gamma"), ("burst ~ x", "negative_binomial")],
)
def test_a_model_with_one_predictor_has_quantiles_too(formula, family):
    data, name = reference_data(), formula.split()[0]
    model = fit(formula, data, family=family)
    quantiles = model.predict(data, "quantile", tau=[0.2, 0.8])
    shares = model.predict(data.assign(**{name: quantiles[0.8]}), "cdf")
    assert shares.min() > 0.8 - 1e-9 and shares.median() < 0.85
    assert abs(np.mean(data[name] <= quantiles[0.8]) - 0.8) < 0.06
    assert abs(model.predict(data, "z").std() - 1) < 0.15


def test_units_and_the_order_of_rows_do_not_matter(model, data):
    other = fit(FORMULAS, data.assign(y=data["y"] * 1e-6 + 1).sample(frac=1, random_state=1))
    same((other.predict(data) - 1) * 1e6, model.predict(data), 2e-3)


def test_sigma_allows_for_what_mu_has_fitted():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"g": np.arange(240) // 2, "x": rng.random(240)})
    data["y"] = rng.normal(0, 5, 120)[data["g"]] + rng.normal(size=240)
    model = fit(["y ~ s(factor(g))", "sigma ~ s(x)"], data)
    assert 0.85 < model.predict(type="parameters")["sigma"].mean() < 1.15


@pytest.mark.parametrize("family", [name for name in DISTRIBUTIONS if name != "multinomial"][1:])
def test_every_family_recovers_two_curves(family, data):
    kind, rng = DISTRIBUTIONS[family], np.random.default_rng(2)
    second, centres = list(kind.links)[1], CENTRES.get(family, [0, -1, 0.5, -0.2])
    eta = [centres[0] + data["signal"].to_numpy(), centres[1] + 2 * (data["c"].to_numpy() - 0.5)]
    truth = kind([*eta, *np.array(centres[2:], float)[:, None]])
    rows = data.assign(y=truth.quantile(rng.random(len(data))))
    model = fit(["y ~ s(a) + s(b) + s(c)", f"{second} ~ s(a) + s(c)"], rows, family=family)
    assert model.converged and {"mu:s(a)", "mu:s(b)", f"{second}:s(c)"} <= set(model.selected)
    errors = model.predict(type="link").iloc[:, :2] - np.transpose(eta)
    assert (errors**2).mean().lt([0.03, 0.08]).all()
    assert abs(model.residuals("quantile").std() - 1) < 0.05


def test_rows_are_dropped_from_all_formulas_alike(data):
    gaps = data[:300].assign(c=data["c"].where(data.index % 7 > 0))
    formulas = ["y ~ scale(a)", "sigma ~ c"]
    model = fit(formulas, gaps)
    same(model.params, fit(formulas, gaps.dropna()).params, 1e-9)
    assert "43 dropped" in str(model.summary())
    assert model.predict(gaps).isna().equals(gaps["c"].isna().rename("fit"))
    assert model.marginal_effects("a")["p_value"].iloc[0] < 0.001
    assert fit(["y ~ s(.)", "sigma ~ s(.)"], gaps[["y", "a", "c"]]).nobs == 300


def test_wild_responses_are_set_aside_before_sigma_can_take_them(data):
    rows = data[:400].assign(y=data["y"].where(data.index != 5, -999))
    with pytest.warns(panne.DataWarning, match="out of line"):
        model = fit(FORMULAS, rows)
    assert list(model.outliers) == [5] and model.nobs == 399
    same(model.predict(), fit(FORMULAS, rows.drop(5)).predict(), 1e-9)


def test_shapes_hold_in_the_joint_fit(data):
    model = fit(["y ~ s(a, shape='decreasing')", "sigma ~ s(c, shape='increasing') + f"], data)
    assert model.partial_dependence("s(a)")["effect"].diff().max() < 1e-6
    assert model.partial_dependence("sigma:s(c)")["effect"].diff().min() > -1e-6


def test_a_parameter_at_its_edge_stays_finite(data):
    counts = data[:300].assign(y=np.random.default_rng(0).binomial(6, 0.3, 300))
    with pytest.warns(panne.ConvergenceWarning, match="edge of its range"):
        model = fit(["y ~ a", "zero ~ 1"], counts, family="poisson")
    same(model.predict(counts), fit("y ~ a", counts, family="poisson").predict(counts), 0.02)


def test_nested_models_are_tested_predictor_by_predictor(data):
    small, large, other = (
        fit(["y ~ b", f"sigma ~ {terms}"], data) for terms in ("c", "c + f", "f")
    )
    same(panne.anova(small, large)["statistic"].iloc[1], 2 * (large.llf - small.llf))
    assert panne.anova(other, other.update("sigma ~ . + s(c)"))["p_value"].iloc[1] < 1e-6
    with pytest.raises(OptionError, match="sigma:c"):
        panne.anova(small, fit(["y ~ b + c", "sigma ~ f"], data))


def test_updating_saving_and_plotting(model, data, tmp_path):
    assert model.update("sigma ~ . - s(a)").formula == [FORMULAS[0], "sigma ~ s(b) + s(c)"]
    assert fit("y ~ a", data).update([". ~ .", "sigma ~ c"]).params.index[-1] == "sigma:c"
    model.save(tmp_path / "model.panne")
    expected = model.centiles("c", at={"a": 0.5, "b": 0.5})
    for other in (panne.load(tmp_path / "model.panne"), pickle.loads(pickle.dumps(model))):
        assert str(other.summary()) == str(model.summary())
        assert other.centiles("c", at={"a": 0.5, "b": 0.5}).equals(expected)
    assert [axes.get_title() for axes in model.plot().axes] == model.selected
    assert len(model.plot_centiles("c", at={"a": 0.5, "b": 0.5}).axes[0].lines) == 8
    model.report(tmp_path / "model.html")
    table = panne.compare(plain=fit(FORMULAS[0], data), spread=model)
    assert table["delta_aic"].idxmin() == "spread"
    with pytest.raises(OptionError, match="also depend on a, b"):
        model.centiles("c")


def test_several_quantiles_never_cross(data, tmp_path):
    taus, rows = [0.03, 0.06, 0.1], data[:60]
    model, new = fit("y ~ s(a) + b", rows, family="quantile", tau=taus), data[200:]
    with pytest.warns(panne.ExtrapolationWarning):
        alone = np.transpose([model.predictors[tau].predict(new) for tau in taus])
        found = model.predict(new, interval="confidence")
    assert np.diff(alone).min() < 0 <= np.diff(found["fit"]).min()
    assert list(found["fit"].columns) == taus and (found["lower"] < found["fit"]).all().all()
    same(found["fit"], np.sort(alone), 1e-12)
    same(
        model.params[["0.06:b"]], fit("y ~ s(a) + b", rows, family="quantile", tau=0.06).params["b"]
    )
    inner = rows.assign(b=rows["b"].clip(0.1, 0.9))
    slopes = (model.predict(inner.assign(b=inner["b"] + 1e-6)) - model.predict(inner)).mean() * 1e6
    same(model.marginal_effects("b", data=inner)["estimate"], slopes, 1e-3)
    model.save(tmp_path / "model.panne")
    assert panne.load(tmp_path / "model.panne").predict(rows).equals(model.predict(rows))
    assert model.update(tau=[0.2, 0.8]).centiles("a", at={"b": 0.5}).shape == (400, 6)


@pytest.mark.parametrize(
    ("formula", "options", "error", "message"),
    [
        ("event ~ x", {"family": "beta"}, DataError, "strictly between 0 and 1"),
        (["normal ~ x", "zero ~ 1"], {"family": "poisson"}, DataError, "whole number"),
        (["g ~ x", "zero ~ 1"], {"family": "poisson"}, DataError, "no zeros"),
        (["I(0 * g) ~ x", "sigma ~ 1"], {}, DataError, "no spread"),
        (["normal ~ x", "sigam ~ z"], {}, FormulaError, "Did you mean 'sigma'"),
        (["normal ~ x", "sigma ~ z", "sigma ~ x"], {}, FormulaError, "two formulas"),
        (["normal ~ x", "sigma ~ normal"], {}, FormulaError, "among the predictors"),
        (["normal ~ x", "sigma ~ offset(z)"], {}, FormulaError, "Only the first"),
        (["event ~ x", "sigma ~ z"], {"family": "binomial"}, OptionError, "takes one formula"),
        (["normal ~ x + (1 | g)", "sigma ~ z"], {}, OptionError, "not available"),
        ("normal ~ s(x)", {"family": "student", "criterion": "bic"}, OptionError, "not available"),
        ("normal ~ x", {"family": "quantile", "tau": [0.5, 0.5]}, OptionError, "different"),
        ("normal ~ x", {"family": "quantile", "tau": [0.5, 2]}, OptionError, "between 0 and 1"),
    ],
)
def test_bad_models_are_refused(formula, options, error, message):
    with pytest.raises(error, match=message):
        fit(formula, reference_data(), **options)
