"""What happens between read_csv and a first result, mistakes included."""

import io
import re

import joblib
import numpy as np
import pandas as pd
import polars as pl
import pytest
from joblib.parallel import ThreadingBackend
from statsmodels.genmod.families import Poisson

import panne
from panne import DataWarning, ExtrapolationWarning, PanneError, PanneWarning, compare, fit


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.uniform(size=(300, 3)), columns=["a", "b", "c"])
    signal = np.sin(6 * frame.a) + 2 * frame.b + 3 * frame.c**2
    return frame.assign(y=signal + rng.normal(0, 0.2, 300))


def reread(frame, **arguments):
    return pd.read_csv(io.StringIO(frame.to_csv(index=False, **arguments)))


@pytest.mark.parametrize("read", [pd.read_csv, pl.read_csv])
def test_a_saved_index_does_not_give_the_response_away(data, read):
    ranked = data.sort_values("y", ignore_index=True)
    with pytest.warns(DataWarning, match="row labels"):
        model = fit("y ~ s(.)", read(io.StringIO(ranked.to_csv())))
    np.testing.assert_allclose(model.fittedvalues, fit("y ~ s(.)", ranked).fittedvalues, atol=1e-6)


def test_a_saved_index_is_used_if_the_formula_names_it(data):
    saved = pd.read_csv(io.StringIO(data.to_csv()))
    assert "Unnamed: 0" in fit("y ~ s(.) + `Unnamed: 0`", saved).params.index


def test_a_level_that_was_read_as_missing_is_explained(data):
    frame = reread(data.assign(f=np.where(data.a < 0.8, "None", np.where(data.b < 0.5, "u", "v"))))
    with pytest.warns(DataWarning, match="keep_default_na=False"):
        fit("y ~ s(a) + f", frame)


def test_single_rows_and_records_are_predicted(data):
    model = fit("y ~ s(a) + b", data)
    expected = model.predict(data.iloc[[7]])
    pd.testing.assert_series_equal(model.predict(data.assign(text="u").iloc[7]), expected)
    records = data.iloc[[7]].to_dict("records")
    assert model.predict(records).item() == pytest.approx(expected.item(), rel=1e-12)


@pytest.mark.parametrize(
    ("mistake", "advice"),
    [
        (lambda d: fit(d, "y ~ s(a)"), "formula comes first"),
        (lambda d: fit("y ~ s(a)", "data.csv"), "pandas.read_csv"),
        (lambda d: fit("y ~ s(a)", d.to_numpy()), "Name its columns"),
        (lambda d: fit("y ~ s(a)", d.set_index("a")), "reset_index()"),
        (lambda d: fit("y ~ s(a)", reread(d, sep=";")), "sep=';'"),
        (lambda d: fit("y ~ s(a)", d, offset=d.b), "+ offset(column)"),
        (lambda d: fit("y ~ s(a)", d, family="logistic"), 'family="binomial"'),
        (lambda d: fit("y ~ s(a)", d, family=Poisson), "family=Poisson()"),
        (lambda d: fit("y ~ s(a) + s(b)", d).partial_dependence("width"), "It has s(a), s(b)."),
        (lambda d: fit("I(y > 2) ~ s(c)", d, method="sam").predict_proba(d), '"probability"'),
    ],
)
def test_a_mistake_is_answered_with_the_remedy(data, mistake, advice):
    with pytest.raises(PanneError, match=re.escape(advice)):
        mistake(data)


def test_the_extrapolation_warning_says_what_each_term_does(data):
    model = fit('y ~ s(a) + s(b) + s(c, shape="convex")', data)
    far = pd.DataFrame(dict.fromkeys("abc", [2.0, 3.0]))
    with pytest.warns(ExtrapolationWarning) as caught:
        change = model.predict(far, type="terms").diff().iloc[1]
    continued, held = str(caught[0].message).split("Continued")[1].split("Held")
    assert change["s(a)"] == 0 and change["s(c)"] > 1
    for label, moved in change.items():
        assert (label in continued, label in held) == (moved != 0, moved == 0)


def test_models_of_as_many_other_rows_are_not_compared(data):
    first = fit("y ~ s(a)", data[:150])
    with pytest.warns(PanneWarning, match="differ in their rows"):
        assert compare(first, first.update(data=data[150:])).delta_aic.isna().all()
    assert compare(first, first.update(data=data[:150][::-1])).delta_aic.max() < 1e-6


def test_a_long_latex_table_comes_in_parts_that_fit_a_page(data):
    summary = fit("y ~ C(k)", data.assign(k=np.arange(300) % 70)).summary()
    parts = summary.as_latex().split(r"\begin{tabular}")
    assert max(part.count("\n") for part in parts) < 35
    assert sum(part.count("C(k)") for part in parts) == 69 + 1  # and once in the formula


def test_a_back_end_that_takes_all_workers_gets_the_resamples(data):
    asked = []

    class Cluster(ThreadingBackend):
        default_n_jobs = -1  # as Dask's has

        def effective_n_jobs(self, n_jobs):
            asked.append(n_jobs)
            return 2

    model = fit("y ~ s(a) + s(b)", data)
    with joblib.parallel_config(Cluster()):
        shares = model.selection_frequencies(2)
    assert set(asked) == {-1} and shares.equals(model.selection_frequencies(2))


def test_the_estimators_need_no_import_of_their_own():
    assert panne.__getattr__("sklearn").PanneRegressor.__module__ == "panne.sklearn"
    assert not hasattr(panne, "nothing")
