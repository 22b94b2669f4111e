"""Ordinal and multinomial regression."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import expit, softmax

import panne
from panne import DataError, FormulaError, OptionError, fit
from panne.design.arrays import Design
from panne.families.coupled import Matrix
from panne.families.ordinal import Grades
from tests.responses import from_r, reference_data, same, simulated

GRADES = ["low", "fair", "good", "top"]
TERMS = "s(a) + s(b) + s(c) + f"


@pytest.fixture(scope="module")
def data():
    data, rng = simulated(1500)
    codes = np.searchsorted([-1, 0, 1.5], data["signal"] + rng.logistic(size=len(data)))
    utilities = np.column_stack([data["signal"], 0 * codes, 2 * data["b"] - 1])
    kinds = np.array(["x", "y", "z"])[
        np.argmax(utilities + rng.gumbel(size=utilities.shape), axis=1)
    ]
    return data.assign(grade=pd.Categorical.from_codes(codes, GRADES, ordered=True), kind=kinds)


@pytest.fixture(scope="module")
def ordinal(data):
    return fit(f"grade ~ {TERMS}", data, family="ordinal")


@pytest.fixture(scope="module")
def multinomial(data):
    return fit(f"kind ~ {TERMS}", data, family="multinomial")


def test_a_plain_ordinal_model_is_polr_s():
    data, r = reference_data(), from_r("ordinal")
    model = fit("grade ~ x + z + f + offset(o)", data, family="ordinal", weights="w")
    same(model.params, r["params"])
    same(model.llf, r["llf"])
    same(model.predict(data[:3], "probability"), r["probability"])
    assert list(model.thresholds.index) == ["0|1", "1|2", "2|3"] and model.edf == 7


def test_two_grades_or_classes_are_a_logistic_regression():
    data = reference_data()
    logistic = fit("event ~ x + f", data, family="binomial")
    expected = logistic.predict(data, interval="confidence")
    same(logistic.predict(data, "probability")[1], expected["fit"])
    slopes = logistic.marginal_effects().to_numpy()
    for family in ("ordinal", "multinomial"):
        model = fit("event ~ x + f", data, family=family)
        same(model.predict(data, interval="confidence").xs(1, axis=1, level=1), expected)
        same(model.marginal_effects().query("`class` == 1").iloc[:, 1:], slopes)
        same(model.aic, logistic.aic)


def test_a_plain_multinomial_model_is_nnet_s():
    model = fit("`class` ~ x + z + f", reference_data(), family="multinomial", weights="w")
    for name, expected in from_r("multinomial").items():
        same(getattr(model, name), expected)
    assert list(model.params.index[[0, 6]]) == ["2:Intercept", "3:x"]


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.integers(0, 10**6), st.integers(2, 6))
def test_the_derivatives_of_grades_hold_with_the_thresholds_maximised_out(seed, count):
    rng = np.random.default_rng(seed)
    x, eta = rng.normal(size=(30, 2)), 3 * rng.normal(size=30)
    grades = Grades(Design(np.arange(30.0) % count, x, (), (), rng.random(30) + 0.5))
    at = grades.expand(eta)
    ends = [[grades.expand(eta + h * column) for h in (-1e-3, 1e-3)] for column in x.T]
    same([(low.deviance - high.deviance) / 4e-3 for low, high in ends], at.score @ x)
    level = at.weight @ x
    lacking = at.coupling(Matrix(x)) + np.outer(level, level) / at.weight.sum()
    curvature = [(low.score - high.score) @ x / 2e-3 for low, high in ends]
    same(curvature, (x.T * at.weight) @ x - lacking, 1e-4)


def test_an_ordinal_model_finds_its_curves(ordinal, data):
    assert ordinal.selected == ["s(a)", "s(b)"] and ordinal.classes == GRADES
    below = expit(np.array([-np.inf, -1, 0, 1.5, np.inf]) - data[["signal"]].to_numpy())
    truth, found = np.diff(below), ordinal.predict(data, interval="confidence")
    assert np.abs(found["fit"] - truth).mean().max() < 0.03
    assert ((found["lower"] <= truth) & (truth <= found["upper"])).mean().mean() > 0.85
    assert ordinal.predict(data, "class").dtype == data["grade"].dtype
    cumulative = found["fit"].cumsum(axis=1).to_numpy()
    same(ordinal.predict(data, "cdf"), cumulative[np.arange(len(data)), data["grade"].cat.codes])
    same(expit(ordinal.thresholds.iloc[0] - ordinal.predict(data, "link")), cumulative[:, 0])
    assert (ordinal.predict(data, "quantile", tau=0.5).cat.codes == (cumulative < 0.5).sum(1)).all()


def test_a_multinomial_model_finds_its_curves(multinomial, data):
    truth = softmax(np.column_stack([data["signal"], 0 * data["a"], 2 * data["b"] - 1]), axis=1)
    found = multinomial.predict(data, "probability", interval="confidence")
    assert list(found["fit"].columns) == ["x", "y", "z"]
    assert np.abs(found["fit"] - truth).mean().max() < 0.035
    assert ((found["lower"] <= truth) & (truth <= found["upper"])).mean().mean() > 0.85
    p_values = multinomial.summary().terms["p_value"]
    assert p_values[["y:s(a)", "y:s(b)", "z:s(a)"]].max() < 1e-3 < p_values["z:s(b)"]
    curve = multinomial.partial_dependence("z:s(a)")
    assert np.abs(curve["effect"] + np.sin(6 * curve["a"])).mean() < 0.2
    assert multinomial.partial_dependence("s(a)")["class"].unique().tolist() == ["y", "z"]


@pytest.mark.parametrize("terms", [TERMS, "s(a) + s(b) + s(a, b) + s(level)"])
def test_probabilities_do_not_depend_on_the_order_of_the_classes(data, terms):
    data = data[:600].assign(level=(data["a"] * data["b"] * 8).astype(int).astype(str))
    turned = data.assign(kind=pd.Categorical(data["kind"], ["z", "x", "y"]))
    first, second = (fit(f"kind ~ {terms}", own, family="multinomial") for own in (data, turned))
    assert second.classes == ["z", "x", "y"]
    same(second.predict(data)[first.classes], first.predict(data), 1e-6)


@pytest.mark.parametrize("family", ["ordinal", "multinomial"])
def test_a_table_of_counts_is_fitted_like_its_rows(family, data):
    rows = data.assign(b=(data["b"] * 6).astype(int))
    table = rows.groupby(["b", "f", "grade"], observed=True).size().reset_index(name="n")
    counted = fit("grade ~ s(b) + f", table, family=family, weights="n")
    listed = fit("grade ~ s(b) + f", rows, family=family)
    assert counted.selected and not counted.summary().notes
    same(counted.predict(table), listed.predict(table), 0.02)


@pytest.mark.parametrize("family", ["binomial", "poisson"])
@pytest.mark.parametrize("cells", [["b", "f"], ["b", "f", "unused"]])
def test_a_table_of_outcomes_is_fitted_like_its_rows(cells, family, data):
    rows = data.assign(b=(data["b"] * 6).astype(int), unused=np.arange(len(data)) % 2)
    rows["top"] = (rows["grade"] == rows["grade"].max()).astype(int)
    table = rows.groupby([*cells, "top"], observed=True).size().reset_index(name="n")
    counted = fit("top ~ s(b) + s(f)", table, family=family, weights="n")
    listed = fit("top ~ s(b) + s(f)", rows, family=family)
    assert counted.selected == listed.selected != []
    same(counted.predict(table), listed.predict(table), 0.02)


def test_separable_classes_stay_finite(data):
    a = data["a"][:300].round(1)
    data = data[:300].assign(a=a, kind=np.digitize(a, [0.35, 0.65]))
    for family in ("ordinal", "multinomial"):
        with pytest.warns(panne.ConvergenceWarning, match="Separation"):
            plain = fit("kind ~ a", data, family=family)
        for model in (plain, fit("kind ~ s(a) + s(b)", data, family=family)):
            assert np.mean(model.predict(data, "class") == data["kind"]) > 0.98
            assert model.converged and np.isfinite(model.bse).all()


@pytest.mark.parametrize("name", ["ordinal", "multinomial"])
def test_questions_draws_and_files(name, request, data, tmp_path):
    model, new = request.getfixturevalue(name), data[:3]
    found = model.predict(new, interval="confidence")
    drawn = model.draws(new, 4000)
    same(drawn.T.groupby(level=0, sort=False).std().T, found["se"], 0.003)
    shares = model.draws(new[:1], 1500, type="observation").iloc[0].value_counts(normalize=True)
    same(shares[model.classes], found["fit"].iloc[0], 0.04)
    change = model.contrast(new[:1], new[1:2], "response")
    same(change["estimate"], found["fit"].iloc[0] - found["fit"].iloc[1])
    assert abs(model.marginal_effects("b")["estimate"].sum()) < 1e-6
    model.save(tmp_path / "model.panne")
    loaded = panne.load(tmp_path / "model.panne")
    assert str(loaded.summary()) == str(model.summary())
    assert loaded.predict(new, interval="confidence").equals(found)
    assert model.predict(new[:0], interval="confidence").shape == (0, found.shape[1])
    assert len(loaded.plot_diagnostics(data=data).axes) == len(model.classes)
    loaded.report(tmp_path / "model.html")
    with pytest.raises(OptionError, match="no single response scale"):
        model.partial_dependence("s(a)", scale="response")


def test_bad_classes_are_refused(data):
    text = data.assign(grade=data["grade"].astype(str))
    with pytest.raises(DataError, match="have no order"):
        fit("grade ~ a", text, family="ordinal")
    listed = fit(f"factor(grade, levels={GRADES}) ~ a", text, family="ordinal")
    assert listed.classes == GRADES
    assert len(fit("cut(signal, c(-9, 0, 1, 9)) ~ b", data, family="ordinal").thresholds) == 2
    with pytest.raises(DataError, match="only one row of the class 'w'"):
        fit("kind ~ a", data.assign(kind=["w", *data["kind"][1:]]), family="multinomial")
    with pytest.raises(DataError, match="continuous"):
        fit("signal ~ a", data, family="ordinal")
    with pytest.raises(FormulaError, match="offset"):
        fit("kind ~ a + offset(b)", data, family="multinomial")
    with pytest.raises(FormulaError, match="intercept"):
        fit("grade ~ 0 + a", data, family="ordinal")
    with pytest.raises(OptionError, match="takes one formula"):
        fit(["kind ~ a", "y ~ b"], data, family="multinomial")
