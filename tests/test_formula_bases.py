"""ns(), bs(), cut() and is.na() against R, and the hints for what is misspelt."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import panne
from panne import DataWarning, PanneError, fit
from panne.errors import suggest

FOLDER = Path(__file__).parent / "references"
DATA = pd.read_csv(FOLDER / "questions_data.csv")
FITS = pd.read_csv(FOLDER / "questions_fits.csv", index_col="side", keep_default_na=False)


def numbers(text):
    return np.array(text.replace("NA", "nan").split(), float)


@pytest.mark.filterwarnings("ignore::panne.PanneWarning")
@pytest.mark.parametrize("side", FITS.index)
def test_fits_and_predictions_are_those_of_r(side, tmp_path):
    model, expected = fit(f"y ~ {side}", DATA), FITS.loc[side]
    fitted = model.fittedvalues.reindex(DATA.index)
    np.testing.assert_allclose(fitted, numbers(expected.fitted), atol=1e-7)
    coefficients = np.sort(numbers(expected.coefficients))
    np.testing.assert_allclose(np.sort(model.params), coefficients, atol=1e-6)
    if side.startswith("cut"):
        assert " ".join(model.spec.ordinary_variables[0].levels) == expected.levels.replace(
            ", ", ","
        )
    model.save(tmp_path / "model")
    predicted = panne.load(tmp_path / "model").predict(DATA.assign(x=DATA.x * 1.3 - 10))
    np.testing.assert_allclose(predicted, numbers(expected.new), atol=1e-6)


@settings(max_examples=10, deadline=None, derandomize=True)
@given(st.integers(3, 8), st.floats(-1e6, 1e6), st.floats(-3, 8), st.sampled_from(["ns", "bs"]))
def test_a_spline_ignores_the_units_of_x(df, shift, power, name):
    moved = DATA.assign(x=DATA.x * 10**power + shift)
    fits = [fit(f"y ~ {name}(x, {df})", data).fittedvalues for data in (DATA, moved)]
    np.testing.assert_allclose(*fits, atol=1e-5)


def test_a_heap_at_an_end_costs_no_column():
    data = DATA.assign(x=(DATA.x - 35).clip(0))
    assert fit("y ~ ns(x, 4)", data).params.notna().all()


def test_rows_outside_the_breaks_are_counted():
    with pytest.warns(DataWarning, match=f"{(DATA.x > 50).sum()} of 60 rows lie outside"):
        model = fit('y ~ cut(x, c(0, 30, 50), labels=c("young", "old"))', DATA)
    assert model.nobs == (DATA.x <= 50).sum() and model.params.index[1].endswith("[T.old]")


@pytest.mark.parametrize("dtype", ["float", "Float64", "Int64", "double[pyarrow]", object])
def test_a_gap_can_be_filled_and_marked(dtype):
    whole = (DATA.gap * 100).round()
    model = fit(
        "y ~ is.na(g) + s(ifelse(is.na(g), mean(g), g))", DATA.assign(g=whole.astype(dtype))
    )
    filled = DATA.assign(g=whole.fillna(whole.mean()), lost=whole.isna())
    plain = fit("y ~ lost + s(g)", filled)
    np.testing.assert_allclose(model.fittedvalues, plain.fittedvalues, atol=1e-6)
    slope = plain.marginal_effects("g", data=filled[~filled.lost]).estimate
    np.testing.assert_allclose(model.marginal_effects("g").estimate, slope, rtol=1e-4)


def test_a_dask_frame_takes_what_one_pass_can_learn():
    frames = pytest.importorskip("dask.dataframe")
    import dask

    formula = "y ~ ns(x, knots=c(30, 50)) + cut(z, 3) + is.na(gap)"
    with dask.config.set(scheduler="synchronous"):
        pieces = frames.from_pandas(DATA, npartitions=3)
        np.testing.assert_allclose(fit(formula, pieces).params, fit(formula, DATA).params)
        with pytest.raises(PanneError, match="give the knots="):
            fit("y ~ ns(x, 4)", pieces)


@pytest.mark.parametrize(
    ("side", "message"),
    [
        ("bs(x, 2)", "from 3 to"),
        ("ns(x, knots=c(30, 500))", "must lie between"),
        ("ns(x, 5, knots=30)", "make df=2"),
        ("ns(x, Boundary.knots=1)", "two different"),
        ("ns(f, 3)", "must hold numbers"),
        ("ns(I(0 * x), 3)", "distinct values"),
        ("ns(log(x - 20), 3)", "undefined"),
        ("s(ns(x, 3))", "several columns"),
        ("cut(x)", "does not match"),
        ("cut(x, c(0, 0, 9))", "same break twice"),
        ("cut(x, z)", "written out"),
        ('cut(x, c(0, 40, Inf), labels=c("a"))', "2 different labels"),
        ("lag(x)", "pandas' shift"),
    ],
)
def test_refusals(side, message):
    with pytest.raises(PanneError, match=re.escape(message)):
        fit(f"y ~ {side}", DATA)


@pytest.mark.parametrize("name", ["Surv", "lag", "rank", "sine2", "tt", "frailty", "exp2"])
def test_another_function_is_not_taken_for_a_slip(name):
    with pytest.raises(PanneError) as caught:
        fit(f"y ~ {name}(x)", DATA)
    assert "Did you mean" not in str(caught.value)


@pytest.mark.parametrize(
    ("word", "meant"),
    [("wieght", "weight"), ("Solar_R", "Solar.R"), ("gauss", "gaussian"), ("AGE", "age"),
     ("x3", None), ("ape", None), ("eight", None), ("s(z)", None)],
)  # fmt: skip
def test_a_hint_is_right_or_absent(word, meant):
    choices = ["weight", "height", "Solar.R", "gaussian", "age", "x1", "x2", "s(x)"]
    assert suggest(word, choices) == (f" Did you mean {meant!r}?" if meant else "")
