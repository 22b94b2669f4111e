"""Unusual column types, spellings and arguments give the result of the plain equivalent."""

import datetime
import unicodedata
import warnings
from decimal import Decimal

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_allclose

import panne
from panne import DataWarning, FormulaError, OptionError, fit

pytestmark = pytest.mark.filterwarnings("error::panne.DataWarning")


@pytest.fixture
def frame():
    rng = np.random.default_rng(0)
    x, code = rng.uniform(size=240), np.arange(240) % 6
    y = np.sin(5 * x) + code + rng.normal(0, 0.3, 240)
    return pd.DataFrame({"x": x, "code": code, "f": np.array(list("abcdef"))[code], "y": y})


def wrap_arrow(frame, library, **arrays):
    table = pa.table({name: frame[name].to_numpy() for name in ("x", "y")} | arrays)
    if library == "pandas":
        return table.to_pandas(types_mapper=pd.ArrowDtype)
    if library == "dict":
        return {name: table[name] for name in table.column_names}
    return pl.from_arrow(table) if library == "polars" else table


LIBRARIES = ["pandas", "polars", "arrow", "dict"]


@pytest.mark.parametrize("read_parquet", [pl.read_parquet, pq.read_table])
def test_dot_skips_index_saved_in_parquet(frame, read_parquet, tmp_path):
    frame = frame[["x", "y"]].sort_values("y", ignore_index=True).sample(frac=1, random_state=0)
    frame.to_parquet(tmp_path / "data.parquet")
    with pytest.warns(DataWarning, match="__index_level_0__"):
        model = fit("y ~ s(.)", read_parquet(tmp_path / "data.parquet"))
    assert_allclose(model.fittedvalues, fit("y ~ s(.)", frame).fittedvalues)


def test_dot_skips_index_that_duckdb_reads_from_csv(frame, tmp_path):
    frame[["x", "y"]].to_csv(path := str(tmp_path / "data.csv"))
    with duckdb.connect() as connection, pytest.warns(DataWarning, match="column0"):
        assert list(fit("y ~ .", connection.read_csv(path)).params.index) == ["Intercept", "x"]
    headerless = {"column0": frame.x, "column1": frame.y}
    assert "column0" in fit("column1 ~ .", headerless).params


@pytest.mark.parametrize("library", LIBRARIES)
def test_string_view_is_a_factor(frame, library):
    frame.loc[3, "f"] = None
    labels = pa.array(frame.f).cast(pa.string_view())
    data = wrap_arrow(frame, library, f=labels)
    for formula in "y ~ x + f", "y ~ s(x) + s(f)", "y ~ x + (1 | f)":
        model = fit(formula, data)
        assert_allclose(model.predict(data), fit(formula, frame).predict(frame))
        assert_allclose(
            model.marginal_effects("x", by="f").estimate,
            fit(formula, frame).marginal_effects("x", by="f").estimate,
        )
    assert_allclose(model.calibration(by="f").actual, frame.groupby("f").y.mean())
    classes = fit("f ~ x", data, family="multinomial").predict(type="class")
    assert (
        classes.tolist() == fit("f ~ x", frame, family="multinomial").predict(type="class").tolist()
    )


def test_string_view_index_is_text(frame):
    frame.loc[3, "x"] = np.nan
    frame.index = frame.index.astype(str)
    data = frame.set_axis(pd.Index(frame.index, pd.ArrowDtype(pa.string_view())))
    expected = fit("y ~ x", frame, weights=frame.code + 1).fittedvalues
    for rows in data, dict(data.items()):
        actual = fit("y ~ x", rows, weights=data.code.add(1)).fittedvalues
        pd.testing.assert_series_equal(actual, expected)


def test_binary_view_is_a_factor(frame):
    data = wrap_arrow(frame, "pandas", f=pa.array(frame.f.str.encode("ascii"), pa.binary_view()))
    assert_allclose(fit("y ~ f", data).params, fit("y ~ f", frame).params)


def test_dictionary_of_string_views_is_a_factor(frame):
    labels = pa.DictionaryArray.from_arrays(frame.code, pa.array(list("abcdef"), pa.string_view()))
    for library in LIBRARIES:
        actual = fit("y ~ f", wrap_arrow(frame, library, f=labels)).params
        assert_allclose(actual, fit("y ~ f", frame).params)


@pytest.mark.parametrize("dtype", [pl.UInt128, pl.Int128, pl.Decimal(20, 2)])
def test_polars_128_bit_columns_are_numbers(frame, dtype):
    data = pl.from_pandas(frame).with_columns(pl.col("code").cast(dtype))
    for formula in "y ~ code", "y ~ C(code)", "code ~ x":
        assert_allclose(fit(formula, data).params, fit(formula, frame).params)
    model = fit("y ~ x", data)
    assert_allclose(
        model.calibration(by="code").actual, fit("y ~ x", frame).calibration(by="code").actual
    )


@pytest.mark.parametrize("shape", [(-1,), (-1, 1)])
def test_masked_values_are_missing(frame, shape):
    mask = np.arange(240) % 40 == 0
    masked = np.ma.array(np.where(mask, 9.0, frame.x), mask=mask).reshape(shape)
    expected = fit("y ~ x", frame[~mask]).params
    assert_allclose(fit("y ~ x", {"x": masked, "y": frame.y}).params, expected)
    weights = np.ma.array(np.ones(240, int), mask=mask).reshape(shape)
    assert_allclose(fit("y ~ x", frame, weights=weights).params, expected)


def test_masked_record_array_keeps_its_mask(frame):
    records = np.ma.array(frame[["x", "y"]].to_records(index=False).view(np.ndarray))
    records["x"][:5] = np.ma.masked
    assert_allclose(fit("y ~ x", records).params, fit("y ~ x", frame[5:]).params)


@pytest.mark.parametrize("library", LIBRARIES)
def test_decimals_are_rounded_to_the_nearest_float(frame, library):
    doses = pa.array([Decimal(code + 1) / 10 for code in frame.code], pa.decimal128(5, 1))
    formula = "y ~ I(dose > 0.3) + I(dose == 0.6)"
    expected = fit(formula, frame.assign(dose=(frame.code + 1) / 10)).params
    assert_allclose(fit(formula, wrap_arrow(frame, library, dose=doses)).params, expected)


def test_categorical_of_decimals_compares_as_numbers(frame):
    doses = pd.Categorical([Decimal(f"0.{code + 1}0") for code in frame.code])
    formula = "y ~ I(dose > 0.3) + I(dose == 0.6)"
    expected = fit(formula, frame.assign(dose=(frame.code + 1) / 10)).params
    assert_allclose(fit(formula, frame.assign(dose=doses)).params, expected)


@pytest.mark.parametrize("formula", ["y ~ C(f)", "y ~ I(is.na(f) | x > 0.5) + C(f)"])
def test_long_identifiers_stay_distinct_beside_a_missing_value(frame, formula):
    identifiers = [None, *(10**18 + frame.code[1:]).tolist()]
    masked = np.ma.array(10**18 + frame.code, mask=frame.index == 0)
    columns = {"x": frame.x, "y": frame.y}
    records = frame.assign(f=pd.Series(identifiers, dtype=object)).to_dict("records")
    expected = fit(formula, frame[1:]).params
    for data in columns | {"f": identifiers}, columns | {"f": masked}, records:
        assert_allclose(fit(formula, data).params, expected)


@pytest.mark.parametrize("base", [10**18, -(10**18), 10**19, 10**30])
@pytest.mark.parametrize("library", ["int", "decimal", *LIBRARIES])
def test_long_identifiers_stay_distinct(frame, library, base, tmp_path):
    identifiers = [None, *(base + code for code in frame.code.tolist()[1:])]
    decimals = [value and Decimal(value) for value in identifiers]
    if library in LIBRARIES:
        data = wrap_arrow(frame, library, f=pa.array(decimals, pa.decimal128(38, 0)))
    else:
        data = frame.assign(
            f=pd.Series(identifiers if library == "int" else decimals, dtype=object)
        )
    frame.loc[0, "f"] = None
    for formula in "y ~ x + C(f)", "y ~ x + (1 | f)":
        fit(formula, data).save(tmp_path / "model")
        actual = panne.load(tmp_path / "model").predict(data)
        assert_allclose(actual, fit(formula, frame).predict(frame), atol=1e-6)


@pytest.mark.parametrize(
    "variant",
    [unicodedata.normalize("NFD", "São Paulo"), "São\xa0Paulo", "São  Paulo", "\ufeffSão Paulo"],
)
def test_levels_that_print_alike_give_a_warning(frame, variant):
    frame["f"] = frame.f.replace({"a": "São Paulo", "b": variant})
    with pytest.warns(DataWarning, match="'f' has levels that differ only"):
        assert len(fit("y ~ f", frame).params) == 6
    with pytest.warns(DataWarning, match="^'f' has levels that differ only"):
        fit("y ~ x", frame, cluster="f")


def test_accents_distinguish_levels_without_a_warning(frame):
    assert len(fit("y ~ f", frame.replace({"f": {"a": "côte", "b": "cote"}})).params) == 6


def test_few_dates_as_text_give_a_warning_in_smooth_terms(frame):
    frame["day"] = [f"2024-03-{1 + row % 20:02}" for row in range(240)]
    with pytest.warns(DataWarning, match="'day'.*pandas.to_datetime"):
        fit("y ~ s(day)", frame)
    assert len(fit("y ~ day", frame).params) == 20
    assert fit("y ~ s(C(day))", frame).spec.variables[0].kind == "factor"
    dated = frame.assign(day=pd.to_datetime(frame.day))
    assert fit("y ~ s(day)", dated).spec.variables[0].kind == "date"


@pytest.mark.parametrize("column", ["x", "f"])
def test_column_that_is_newly_missing_gives_a_warning(frame, column):
    model = fit("y ~ s(.)", frame.drop(columns="code"))
    expected = model.predict(frame) - model.predict(frame, "terms")[f"s({column})"]
    for empty in np.nan, None:
        with pytest.warns(DataWarning, match=f"'{column}' in 240 of 240 rows"):
            assert_allclose(model.predict(frame.assign(**{column: empty})), expected)
    with pytest.warns(DataWarning, match=f"'{column}' in 1 of 1 rows"):
        model.predict(frame[:1].assign(**{column: np.nan}))
    frame.loc[:9, column] = None
    assert model.predict(frame).notna().all()
    assert fit("y ~ s(.)", frame).predict(frame.assign(**{column: np.nan})).notna().all()


def test_step_takes_a_duration_in_any_unit(frame):
    frame["day"] = pd.Timestamp("2024-01-01") + pd.to_timedelta(100 * frame.x, unit="D")
    model, week = fit("y ~ day", frame), np.timedelta64(7, "D")
    steps = [week.astype(f"m8[{unit}]") for unit in ("W", "D", "h", "s", "us", "ns")]
    steps.append(steps[-1].astype("m8[ps]"))
    for step in *steps, 7, "7 days", "168h", datetime.timedelta(7), pd.Timedelta(week):
        assert_allclose(model.marginal_effects("day", step=step).estimate, 7 * model.params["day"])
    for step in "7", "7.0", "1e3", "week", np.timedelta64(1, "M"), np.timedelta64("NaT", "D"), [7]:
        with pytest.raises(OptionError, match="step must be"):
            model.marginal_effects("day", step=step)
    with pytest.raises(OptionError, match="step must be"):
        fit("y ~ x", frame).marginal_effects("x", step=week.astype("m8[ns]"))


@pytest.mark.parametrize("term", ["x", "s(x)"])
@pytest.mark.parametrize("tied_values", [(0.3, 0.1 + 0.2), (0.0, 1e-20)])
def test_slope_where_quartiles_differ_by_a_rounding_error(frame, term, tied_values):
    frame.loc[:199, "x"] = np.resize(tied_values, 200)
    model = fit(f"y ~ {term}", frame.assign(y=2 * frame.x + frame.code // 2 / 50))
    assert_allclose(model.marginal_effects("x").estimate, 2, rtol=0.02)


def test_slope_includes_a_row_whose_float_spacing_exceeds_the_step(frame):
    frame.loc[0, "x"] = 1e14
    model = fit("y ~ x", frame)
    assert_allclose(model.marginal_effects("x").estimate, model.params["x"])
    model = fit("code ~ x", frame.assign(code=frame.code + 1), family="poisson")
    expected = model.params["x"] * model.fittedvalues.mean()
    assert_allclose(model.marginal_effects("x").estimate, expected, rtol=1e-5)


@pytest.mark.parametrize(
    "function", [np.cumsum, lambda x: x - x.min(), lambda x: np.append(0, x[:-1]), np.sort]
)
def test_function_of_earlier_rows_is_refused(frame, function):
    with pytest.raises(FormulaError, match="depends on other rows"):
        fit("y ~ g(x)", frame.sort_values("x"), functions={"g": function})


@pytest.mark.parametrize("term", ["ns(x, 3)", "cut(x, 3)", "scale(x)", "poly(x, 2)"])
def test_transforms_learn_from_complete_rows(frame, term):
    frame["code"] = frame.code.where(frame.x < 0.8)
    with warnings.catch_warnings(action="ignore", category=DataWarning):
        actual = fit(f"y ~ {term} + code", frame).params
    assert_allclose(actual, fit(f"y ~ {term} + code", frame.dropna()).params)


def test_double_bar_keeps_the_levels_of_a_factor_correlated(frame):
    frame["g"], frame["f"] = np.arange(240) // 12, frame.code < 3
    expected = fit("y ~ x + (1 | g) + (0 + f | g)", frame)
    assert_allclose(fit("y ~ x + (f || g)", frame).fittedvalues, expected.fittedvalues)
