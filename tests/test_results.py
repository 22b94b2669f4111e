"""Predictions, residuals, the path and refits."""

import copy
import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from statsmodels.genmod import families

from panne import PanneError, PanneWarning, compare, fit
from panne.errors import ExtrapolationWarning
from tests.models.samples import CASES, sample_data, sample_model

DATA = sample_data()
REGRESSIONS = [name for name in CASES if "sam" not in name and "spam" not in name]


def test_ordinary_model_equals_weighted_least_squares():
    model = fit("y ~ x + f", DATA, weights="w")
    known = smf.wls("y ~ x + f", DATA, weights=DATA.w).fit()
    order = list(model.params.index)
    for name in ("params", "bse", "tvalues", "pvalues"):
        np.testing.assert_allclose(getattr(model, name), getattr(known, name)[order], rtol=1e-6)
    for name in ("rsquared", "rsquared_adj", "scale", "llf", "df_resid", "nobs"):
        assert getattr(model, name) == pytest.approx(getattr(known, name)), name
    for name in ("aic", "bic"):  # with the residual variance
        assert getattr(model, name) == pytest.approx(known.info_criteria(name, dk_params=1))
    np.testing.assert_allclose(model.conf_int(level=0.9), known.conf_int(0.1).loc[order])
    np.testing.assert_allclose(model.cov_params(), known.cov_params().loc[order, order])
    pd.testing.assert_series_equal(model.resid, known.resid, check_names=False)
    table = known.get_prediction(DATA, weights=DATA.w).summary_frame(0.2)
    for interval, kind in (("confidence", "mean"), ("prediction", "obs")):
        expected = table[["mean", "mean_se", f"{kind}_ci_lower", f"{kind}_ci_upper"]]
        np.testing.assert_allclose(model.predict(DATA, interval=interval, level=0.8), expected)


def test_ordinary_model_equals_a_glm():
    data = DATA.assign(sick=(DATA.event == "sick") * 1)
    model = fit("sick ~ x + f + offset(v)", data, family="binomial")
    known = smf.glm("sick ~ x + f", data, family=families.Binomial(), offset=data.v).fit()
    table = known.get_prediction(data, offset=data.v).summary_frame()
    np.testing.assert_allclose(model.predict(data, interval="confidence"), table, rtol=1e-4)
    for kind in ("response", "deviance", "pearson", "working"):
        expected = getattr(known, f"resid_{kind}")
        np.testing.assert_allclose(model.residuals(kind), expected, rtol=1e-4)


@pytest.mark.parametrize("name", REGRESSIONS)
def test_the_kinds_of_prediction_agree(name):
    model = sample_model(name)
    link, terms = model.predict(DATA, "link"), model.predict(DATA, "terms")
    np.testing.assert_allclose(terms.sum(axis=1) + model.params["Intercept"], link, atol=1e-9)
    np.testing.assert_allclose(model.predict(DATA), model.family.mean(link.to_numpy()))
    pd.testing.assert_series_equal(model.predict(), model.fittedvalues, check_names=False)
    table = model.predict(DATA, interval="confidence")
    assert table.index.equals(DATA.index)
    assert ((table.lower < table.fit) & (table.fit < table.upper)).all()
    working = model.partial_residuals().sub(terms).dropna(axis=1, how="all")
    for label in working:
        assert (working[label] - model.residuals("working")).abs().max() < 1e-9
    weights = model.diagnostics().weight
    for label, size in model.importance.items():
        assert size == pytest.approx(np.cov(terms[label], aweights=weights, ddof=0) ** 0.5)


@settings(max_examples=15, derandomize=True, deadline=None)
@given(
    st.lists(st.tuples(st.integers(0, 399), st.sampled_from(["x", "g", "noise", "w"])), max_size=9)
)
def test_each_row_gets_its_own_prediction_or_nan(holes):
    model = sample_model("panne")
    new = DATA.iloc[[row for row, _ in holes]].astype({"w": float})
    expected = model.predict(DATA, interval="confidence").loc[new.index].copy()
    for at, (_, column) in enumerate(holes):
        new.iloc[at, new.columns.get_loc(column)] = np.nan
        if f"s({column})" in model.selected:
            expected.iloc[at] = np.nan
    pd.testing.assert_frame_equal(model.predict(new, interval="confidence"), expected)
    np.testing.assert_allclose(model.predict(new), expected.fit)


def test_only_the_kept_terms_columns_are_needed():
    model = sample_model("panne-binomial")
    assert model.selected == ["s(x)"]
    assert model.predict(DATA[["f", "x"]]).equals(model.predict(DATA))


def test_classes_are_the_labels_given():
    model, new = sample_model("panne-binomial"), DATA.assign(x=DATA.x.mask(DATA.index == 1000))
    labels, chance = model.predict(new, "class"), model.predict(new)
    assert labels.isna().equals(chance.isna()) and labels.isna().sum() == 1
    assert list(labels.dropna()) == list(np.where(chance.dropna() > 0.5, "sick", "healthy"))


def test_extrapolation_holds_continues_or_refuses():
    model, edge = sample_model("negative_binomial"), DATA.x.max()
    new = pd.DataFrame({"x": [edge - 1e-7, edge, edge + 1, edge + 2]})
    with pytest.warns(ExtrapolationWarning, match="2 of 4 rows are outside the fitted range of x"):
        held, continued = (model.predict(new, "link", extrapolate=e) for e in ("hold", "linear"))
    np.testing.assert_allclose(held[2:], held[1])
    np.testing.assert_allclose(np.diff(continued)[1:], (held[1] - held[0]) / 1e-7, rtol=1e-4)
    with pytest.raises(PanneError, match="2 of 4 rows"):
        model.predict(new, extrapolate="raise")


@pytest.mark.filterwarnings("ignore::panne.errors.ExtrapolationWarning")
@pytest.mark.parametrize(
    "name", ["panne", "trials", "panne-poisson", "negative_binomial", "gamma", "tweedie"]
)
def test_prediction_intervals_cover_new_responses(name):
    model, new = sample_model(name), sample_data(3000, seed=5)
    table, y = model.predict(new, interval="prediction", level=0.9), new[model.spec.response]
    # The ends of a discrete response's interval have mass of their own.
    assert ((y >= table.lower - 1e-9) & (y <= table.upper + 1e-9)).mean() > 0.87
    assert ((y > table.lower + 1e-9) & (y < table.upper - 1e-9)).mean() < 0.93
    scores = model.residuals("quantile", data=new)
    assert abs(scores.mean()) < 0.12 and 0.9 < scores.std() < 1.12


def test_quantile_residuals_owe_nothing_to_the_seed_of_simulated_data():
    assert stats.kstest(sample_model("panne-binomial").residuals("quantile"), "norm").pvalue > 0.01


@pytest.mark.parametrize(
    ("name", "arguments", "message"),
    [
        ("gamma", {"type": "respons"}, "Did you mean 'response'"),
        ("gamma", {"type": "class"}, "needs the binomial"),
        ("gamma", {"interval": "confidence", "level": 95}, "between 0 and 1"),
        ("gamma", {"interval": "confidence", "type": "terms"}, "no interval"),
        ("gamma", {"interval": "prediction", "type": "link"}, "for the response"),
        ("gamma", {"weights": "w"}, "only for"),
        ("gamma", {"interval": "prediction", "weights": [1, 2]}, "one for each row"),
        ("gamma", {"interval": "prediction", "weights": -1}, "not negative"),
        ("quantile", {"interval": "prediction"}, "two ends"),
        ("panne-binomial", {"interval": "prediction"}, "numbers of trials"),
        ("trials", {"interval": "prediction"}, "no column 'trials'"),
    ],
)
def test_a_meaningless_prediction_is_refused(name, arguments, message):
    with pytest.raises(PanneError, match=message):
        sample_model(name).predict(DATA.drop(columns="trials"), **arguments)


def test_the_path_leads_to_its_models():
    model = sample_model("panne-classic")
    (chosen,) = model.path.index[model.path.chosen]
    assert model.at(chosen) is model
    for step in (0, 2, -1):
        other, row = model.at(step), model.path.iloc[step]
        assert (len(other.selected), len(other.nodes)) == (row["terms"], row["nodes"])
    assert "step 2 of the path" in str(model.at(2).summary())
    with pytest.raises(PanneError, match="step must be"):
        model.at(len(model.path))


def test_update_refits_the_data_as_they_were():
    data = DATA.copy()
    model = fit("size ~ s(x) + s(noise)", data, family="gamma", weights=data.w.to_numpy())
    data["size"] = 1.0
    changed = model.update(". ~ . - s(noise) + f")
    direct = fit("size ~ s(x) + f", DATA, family="gamma", weights="w")
    pd.testing.assert_series_equal(changed.fittedvalues, direct.fittedvalues)
    assert model.update(data=DATA.head(99), weights=None, family="gaussian").nobs == 99
    assert sample_model("quantile").update("y ~ x", tau=0.3).family.parameter == 0.3


def test_results_pickle_without_unused_columns():
    model = fit("y ~ s(x)", DATA.assign(secret="confidential"))
    assert b"confidential" not in pickle.dumps(model)
    twin = copy.deepcopy(pickle.loads(pickle.dumps(model)))
    assert str(twin.summary()) == str(model.summary()) and twin.resid.equals(model.resid)
    assert twin.at(1).predict(DATA).equals(model.at(1).predict(DATA))
    with pytest.raises(PanneError, match="pass data="):
        twin.update()


def test_changing_a_table_leaves_the_model_alone():
    model = fit("y ~ s(x)", DATA)
    for get in ("params", "fittedvalues", "importance", "path", "nodes"):
        before, table = getattr(model, get).copy(), getattr(model, get)
        table.iloc[0] = table.iloc[-1] if get in ("path", "nodes") else 99.0
        assert getattr(model, get).equals(before)


def test_compare_ranks_models_and_knows_when_it_cannot():
    line, curve = fit("y ~ x", DATA), fit("y ~ s(x)", DATA)
    table = compare(line, curved=curve)
    assert list(table.index) == ["1", "curved"]
    assert list(table.delta_bic) == [pytest.approx(line.bic - curve.bic), 0]
    with pytest.warns(PanneWarning, match="number of rows"):
        assert compare(line, fit("y ~ x", DATA.head(50))).delta_aic.isna().all()


def test_selection_frequencies_tell_signal_from_noise():
    shares = fit("y ~ s(x) + s(noise)", DATA).selection_frequencies(6)
    assert shares["s(x)"] == 1 and shares["s(noise)"] < 0.5


def test_a_dask_fit_answers_as_one_in_memory_does():
    dask = pytest.importorskip("dask")
    frames = pytest.importorskip("dask.dataframe")
    data = DATA.sort_index()[["y", "x", "f", "noise"]]
    with dask.config.set(scheduler="synchronous"):
        pieces = frames.from_pandas(data, npartitions=3)
        model = fit("y ~ s(x) + s(noise) + f", pieces)
        lazy = model.predict(pieces[pieces.x > 0.2], interval="prediction")
        assert isinstance(lazy, frames.DataFrame)
        expected = model.predict(data[data.x > 0.2], interval="prediction")
        pd.testing.assert_frame_equal(lazy.compute(), expected)
        effect = model.predict(data, "terms")["s(x)"]
        assert model.summary().terms.importance["s(x)"] == pytest.approx(effect.std(ddof=0))
        assert model.partial_dependence("x").x.max() == data.x.max()
        np.testing.assert_allclose(model.concurvity(), model.concurvity(data), atol=1e-9)
        twin = pickle.loads(pickle.dumps(model))
    assert len(twin.plot().axes) == 1 and str(twin.summary()) == str(model.summary())
    with pytest.raises(PanneError, match="pass data="):
        model.partial_residuals()
