"""Data frames as users bring them."""

import datetime
import decimal
import io
import re
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from panne.design.frames import LONG
from panne.design.prepare import prepare
from panne.errors import DataError, DataWarning

pytestmark = pytest.mark.filterwarnings("error::panne.errors.DataWarning")
FORMULA = "y ~ s(x) + s(f) + I(k * k) + scale(x):f"


def sample(n=60):
    random = np.random.default_rng(1)
    return pd.DataFrame(
        {
            "y": random.normal(size=n),
            "x": random.integers(1, 400, n) / 4,
            "k": random.integers(100, 127, n).astype(float),
            "f": pd.Series(random.choice(["ash", "birch", "cedar"], n), dtype=object),
        }
    )


@pytest.fixture
def df():
    return sample()


def assert_same(first, second):
    assert_array_equal(first.response, second.response)
    assert_allclose(first.ordinary, second.ordinary, rtol=1e-12)
    assert_array_equal(first.columns, second.columns)


@settings(derandomize=True, deadline=None, max_examples=30)
@given(
    holes=st.lists(st.tuples(st.integers(0, 59), st.integers(0, 3)), max_size=8),
    index=st.sampled_from(
        [
            pd.RangeIndex(60)[::-1],
            pd.Index(np.arange(60) % 2),
            pd.date_range("2020", periods=60),
            pd.MultiIndex.from_product([list("aab"), range(20)]),
        ]
    ),
)
def test_missing_rows_go_by_position_before_anything_is_learnt(holes, index):
    frame = sample()
    for row, column in holes:
        frame.iloc[row, column] = None
    complete = frame.notna().all(axis=1).to_numpy()
    clean = prepare(FORMULA, frame[complete])
    frame.index = index
    prepared = prepare(FORMULA, frame)
    assert_same(prepared.design, clean.design)
    assert (prepared.rows_used, prepared.rows_dropped) == (complete.sum(), (~complete).sum())
    assert prepared.index.equals(index[complete])

    replayed = prepared.spec.replay(frame)
    assert replayed.index.equals(index)
    assert_array_equal(replayed.complete, frame[["x", "k", "f"]].notna().all(axis=1))
    assert replayed.design.rows == replayed.complete.sum()


def test_unused_columns_have_no_effect(df):
    junk = pd.DataFrame({"a": np.nan, "b": [[1]] * len(df), "c": np.inf, "d": 1j})
    frame = pd.concat([junk, df, junk], axis=1)
    assert_same(prepare(FORMULA, frame).design, prepare(FORMULA, df).design)
    assert prepare("y ~ s(.) - s(gone)", df.assign(gone=np.nan)).rows_used == len(df)


def test_a_level_seen_only_in_dropped_rows_is_no_level(df):
    df.loc[0, ["f", "x"]] = ["alder", np.nan]
    assert prepare(FORMULA, df).spec.variables[1].levels == ("ash", "birch", "cedar")


@pytest.mark.parametrize("hole", [None, np.nan, pd.NA, pd.NaT])
def test_a_column_that_is_all_missing_at_prediction(df, hole):
    df["t"] = pd.date_range("2020", periods=len(df), tz="UTC")
    spec = prepare(FORMULA + " + s(t)", df).spec
    for name in ("x", "f", "t"):
        assert not spec.replay(df[:2].assign(**{name: hole})).complete.any()


def test_no_rows_left(df):
    with pytest.raises(DataError, match=r"all 60 have a missing value \('x' in 60"):
        prepare(FORMULA, df.assign(x=np.nan))
    with pytest.raises(DataError, match="no rows"):
        prepare(FORMULA, df[:0])


@pytest.mark.parametrize(
    ("formula", "value", "term"),
    [
        ("y ~ s(x)", np.inf, "s(x)"),
        ("y ~ s(log(x))", 0, "s(log(x))"),
        ("y ~ s(log(x))", -1, "s(log(x))"),
        ("y ~ sqrt(x)", -1, "sqrt(x)"),
        ("y ~ I(log(x) > 1)", -1, "I(log(x) > 1)"),
        ("y ~ scale(x)", -np.inf, "scale(x)"),
        ("y ~ offset(log(x))", 0, "offset(log(x))"),
        ("log(x) ~ y", 0, "log(x)"),
    ],
)
def test_infinite_values_name_the_term_and_count_the_rows(df, formula, value, term):
    spec = prepare(formula, df).spec
    df.loc[[3, 5], "x"] = value
    message = re.escape(f"{term} is infinite or undefined in 2 rows")
    with pytest.raises(DataError, match=message):
        prepare(formula, df)
    with pytest.raises(DataError, match=message):
        spec.replay(df, response=True)


@pytest.mark.parametrize(
    ("name", "dtype"),
    [
        *[("x", t) for t in ("Float64", "float32", "float64[pyarrow]", "Sparse[float]", object)],
        *[("k", t) for t in ("int8", "uint8", "Int8", "int8[pyarrow]", "float16", object)],
        *[("f", t) for t in ("str", "string", "string[pyarrow]", "utf8[pyarrow]", "category")],
    ],
)
def test_dtypes_give_the_same_design_at_fit_and_prediction(df, name, dtype):
    if dtype not in ("int8", "uint8", "str"):
        df.loc[7, name] = None
    plain, other = prepare(FORMULA, df), df.astype({name: dtype})
    prepared = prepare(FORMULA, other)
    assert prepared.spec == plain.spec
    assert_same(prepared.design, plain.design)
    assert_same(plain.spec.replay(other, response=True).design, plain.design)


def test_decimals_are_numbers(df):
    exact = df.assign(x=df.x.map(decimal.Decimal))
    assert_same(prepare(FORMULA, exact).design, prepare(FORMULA, df).design)


@pytest.mark.parametrize("dtype", ["bool", "boolean", "bool[pyarrow]", object])
def test_booleans(df, dtype):
    df["b"] = df.x > 50
    formula = "y ~ b + s(b) + I(b + b)"
    numbers, prepared = df.astype({"b": float}), prepare(formula, df.astype({"b": dtype}))
    assert_same(prepared.design, prepare(formula, numbers).design)
    assert_same(prepared.spec.replay(numbers, response=True).design, prepared.design)
    assert prepared.spec.ordinary_names[1] == "b[T.True]"


def test_a_categorical_keeps_its_order_and_loses_unused_levels(df):
    df["f"] = pd.Categorical(df.f, ["alder", "cedar", "ash", "birch"])
    assert prepare("y ~ f", df).spec.ordinary_names == ("Intercept", "f[T.ash]", "f[T.birch]")


def test_long_whole_numbers_stay_distinct_levels(df):
    df["id"] = pd.array([None, *(2**60 + np.arange(59) % 3)], dtype="Int64")
    assert prepare("y ~ s(C(id))", df).spec.variables[0].levels == (2**60, 2**60 + 1, 2**60 + 2)


@pytest.mark.parametrize(
    "convert",
    [
        *[lambda t, unit=unit: t.dt.as_unit(unit) for unit in ("s", "ms", "us", "ns")],
        lambda t: t.dt.date,
        lambda t: t.astype(object),
        lambda t: t.dt.to_period("D"),
        lambda t: t.astype("timestamp[ms][pyarrow]"),
        lambda t: t.dt.date.astype("date32[pyarrow]"),
    ],
)
def test_dates_count_in_days(df, convert):
    dates = pd.Series(pd.date_range("1969-12-01", periods=len(df))).mask(df.index == 0)
    prepared = prepare("y ~ s(t, period=7)", df.assign(t=convert(dates)))
    (variable,) = prepared.spec.variables
    assert variable.is_time
    assert_array_equal(prepared.design.columns[0], np.arange(-30, 29))
    assert_array_equal(variable.decode(prepared.design.columns[0]), dates[1:])
    assert_array_equal(variable.encode(["1970-01-02", "1970-01-01 12:00"]), [1, 0.5])


@pytest.mark.parametrize("dtype", [None, object, "timestamp[us, tz=Europe/Oslo][pyarrow]"])
def test_time_zones(df, dtype):
    moments = pd.Series(pd.date_range("2021-03-27", periods=60, freq="1h7ms", tz="Europe/Oslo"))
    df["t"] = moments.astype(dtype or moments.dtype)
    prepared = prepare('y ~ s(t) + I(t >= "2021-03-28")', df)
    decoded = pd.Series(prepared.spec.variables[0].decode(prepared.design.columns[0]))
    assert (decoded == moments).all() and str(decoded.dt.tz) == "Europe/Oslo"
    assert_array_equal(prepared.design.ordinary[:, 1], moments.dt.day > 27)
    elsewhere = df.assign(t=moments.dt.tz_convert("Asia/Tokyo"))
    assert_array_equal(prepared.spec.replay(elsewhere).design.columns, prepared.design.columns)
    with pytest.raises(DataError, match="time zone Europe/Oslo"):
        prepared.spec.replay(df.assign(t=moments.dt.tz_localize(None)))
    with pytest.raises(DataError, match="holds numbers, but dates are expected"):
        prepared.spec.replay(df.assign(t=1.0))


def test_dates_as_objects_keep_their_fractions_and_offsets():
    zone = datetime.timezone(datetime.timedelta(hours=-5), "Winter time")
    moments = [
        pd.Timestamp("2020", tz=zone).as_unit("s"),
        pd.Timestamp("2020-01-01 00:00:00.5", tz=zone),
    ]
    prepared = prepare("y ~ s(t)", pd.DataFrame({"y": 1.0, "t": pd.Series(moments, dtype=object)}))
    decoded = prepared.spec.variables[0].decode(prepared.design.columns[0])
    assert list(map(str, decoded)) == list(map(str, moments))


def test_durations_and_times_of_day(df):
    hours = np.arange(60) % 24
    df["lapse"] = pd.to_timedelta(hours, "h")
    df["clock"] = [datetime.time(hour) for hour in hours]
    df["start"] = pd.Timestamp("2020")
    prepared = prepare(
        "y ~ s(lapse) + s(clock) + s(end - start)", df.assign(end=df.start + df.lapse)
    )
    for variable, days in zip(prepared.spec.variables, prepared.design.columns, strict=True):
        assert_allclose(days, hours / 24, atol=1e-10)
        assert variable.is_time
    assert_array_equal(prepared.spec.variables[0].decode(hours / 24), df.lapse)


@pytest.mark.parametrize("term", ["s(x)", "x", "s(log(x))", "s(.)"])
@pytest.mark.parametrize(
    ("spell", "offender"),
    [
        (lambda x: x.astype(str).str.replace(".", ","), r"'\d+,\d+'"),
        (lambda x: x.astype(int).astype(str) + " kg", r"'\d+ kg'"),
        (lambda x: (x * 1000).map("${:,.2f}".format), r"'\$\d"),
        (lambda x: x.astype(str) + "%", "%'"),
        (lambda x: x.astype(object).mask(x.index == 9, "n/a"), "'n/a'"),
        (lambda x: (x // 30).astype(int).astype(str).mask(x.index == 9, "?"), r"'\?'"),
        (lambda x: x.astype(str), r"'\d+\.\d+'"),
    ],
)
def test_numbers_read_as_text(df, term, spell, offender):
    with pytest.raises(DataError, match=f"'x'.*text.*{offender}"):
        prepare(f"y ~ {term}", df.assign(x=spell(df.x)))


@pytest.mark.parametrize(
    "levels",
    [
        ["1", "2", "3"],
        ["0", "1", "2", "3+"],
        ["1st", "2nd", "3rd", "Crew"],
        ["36 months", "60 months"],
        ["<18", "18-64", "65+"],
        ["2020-01-01", "2021-01-01"],
        [f"{row}{seat}" for row in range(1, 5) for seat in "ABCDEF"],
    ],
)
def test_labels_that_hold_digits_are_factors(df, levels):
    spec = prepare("y ~ s(f)", df.assign(f=np.resize(levels, len(df)))).spec
    assert set(spec.variables[0].levels) == set(levels)


def test_text_is_never_a_silent_factor_with_a_level_per_row(df):
    names = df.assign(f=[f"plot {i}" for i in df.index])
    with pytest.raises(DataError, match=re.escape("s(.) - s(f)")):
        prepare("y ~ s(f)", names)
    with pytest.warns(DataWarning, match="nearly every row: 'f'"):
        assert "s(f)" not in [term.label for term in prepare("y ~ s(.)", names).spec.terms]
    assert prepare("y ~ s(C(f))", names).spec.terms[0].levels == (60,)
    with pytest.raises(DataError, match="pandas.to_datetime"):
        prepare("y ~ s(f)", df.assign(f=pd.date_range("2020", periods=60).strftime("%d/%m/%Y")))
    with pytest.warns(DataWarning, match="whole numbers as text"):
        prepare("y ~ s(f)", sample(600).assign(f=(np.arange(600) % 30).astype(str)))


def test_a_file_read_with_the_wrong_separator_names_the_right_one():
    frame = pd.read_csv(io.StringIO("flow;water;slag\n1;2;3\n"))
    with pytest.raises(DataError, match="sep=.;."):
        prepare("flow ~ s(water)", frame)


def test_levels_that_differ_in_case_or_spaces(df):
    df.loc[:1, "f"] = ["Ash", "birch "]
    with pytest.warns(DataWarning, match="'ash' and 'Ash'; 'birch' and 'birch '") as caught:
        prepare(FORMULA, df)
    assert len(caught) == 1 and caught[0].filename == __file__


@pytest.mark.parametrize("term", ["f", "s(x, by=f)", "C(f)"])
def test_an_unseen_level_is_an_error(df, term):
    spec = prepare(f"y ~ {term}", df).spec
    with pytest.raises(DataError, match="f.*level 'birh'.*Did you mean 'birch'"):
        spec.replay(df.assign(f="birh"))
    unused = df.assign(f=pd.Categorical(df.f, ["oak", "cedar", "birch", "ash"]))
    assert_same(spec.replay(unused).design, spec.replay(df).design)


@pytest.mark.parametrize("fitted", ["category", str])
@pytest.mark.parametrize("new", [int, float, str, "Int8", "category"])
def test_levels_are_matched_by_value(df, fitted, new):
    codes = pd.Series(np.arange(60) % 3 * 10)
    spec = prepare("y ~ f", df.assign(f=codes.astype(fitted))).spec
    design = spec.replay(pd.DataFrame({"f": pd.Series([20, 0]).astype(new)})).design
    assert_array_equal(design.ordinary, [[1, 0, 1], [1, 0, 0]])


def test_columns_are_matched_by_name(df):
    prepared = prepare(FORMULA, df)
    other = df[["f", "k", "x", "y"]].assign(extra=1).astype({"x": str, "k": "category"})
    assert_same(prepared.spec.replay(other, response=True).design, prepared.design)
    with pytest.raises(DataError, match="no column 'k'"):
        prepared.spec.replay(df.drop(columns="k"))
    with pytest.raises(DataError, match="2 columns named 'x'"):
        prepared.spec.replay(pd.concat([df, df.x], axis=1))
    with pytest.raises(DataError, match="'x' must hold numbers, but has the value '1,5'"):
        prepared.spec.replay(df.assign(x="1,5"))
    with pytest.raises(DataError, match="no column 'wter'. Did you mean 'water'"):
        prepare("y ~ s(wter)", df.assign(water=1))


@pytest.mark.parametrize(
    "name",
    [
        *["Solar.R", "größe", "वज़न", "class", "lambda", "log", "s", "C", "I", "pi", "T", ".hidden"],
        *["`fly ash`", "`a+b`", "`2nd`", "`TRUE`", "`.`", "`<b>&_$%|`", "`it's`", "`log(y)`"],
    ],
)
def test_any_column_name(df, name):
    label = name.strip("`")
    frame = df[["y", "x"]].rename(columns={"x": label})
    prepared = prepare(f"y ~ s({name}) + s(log({name})) + {name}", frame)
    assert [term.label for term in prepared.spec.terms] == [f"s({label})", f"s(log({label}))"]
    assert prepared.spec.ordinary_names == ("Intercept", label)
    assert_allclose(prepared.spec.replay(frame).design.columns, [df.x, np.log(df.x)])
    assert prepare("y ~ s(.)", frame).spec.terms[0].label == f"s({label})"
    spec = prepare(f"log({name}) ~ .", frame).spec
    assert (spec.response, spec.ordinary_names) == (f"log({label})", ("Intercept", "y"))


def test_names_that_are_numbers_or_differently_composed():
    frame = pd.DataFrame(np.arange(12.0).reshape(4, 3), columns=[0, 1, "cafe\u0301"])
    assert_array_equal(prepare("`0` ~ s(`1`) + s(caf\xe9)", frame).design.columns, frame.T[1:])


def test_outer_spaces_in_a_header_do_not_count(df):
    padded = df.rename(columns=lambda name: f" {name} ")
    prepared = prepare("y ~ s(.) - s(f)", padded, weights="k")
    assert_array_equal(prepared.design.columns, [df.x])
    assert_array_equal(prepared.spec.replay(df).design.columns, [df.x])
    with pytest.raises(DataError, match="no column 'x'"):
        prepare("y ~ s(x)", padded.assign(**{"x ": 1}))


def test_the_dot_passes_over_an_empty_column(df):
    lines = df.to_csv(index=False).splitlines()
    trailing = pd.read_csv(io.StringIO("".join(f"{line},\n" for line in lines)))
    with pytest.warns(DataWarning, match="no values: 'Unnamed: 4'"):
        assert prepare("y ~ s(.)", trailing).spec == prepare("y ~ s(.)", df).spec


def test_losing_most_rows_is_not_silent(df):
    df.loc[10:, "k"] = np.nan
    with pytest.warns(DataWarning, match=r"50 of 60.*'k' in 50"):
        assert prepare("y ~ x + k", df).rows_used == 10


def test_a_constant_column_is_left_for_the_engine(df):
    prepared = prepare("y ~ f + scale(x) + s(f)", df.assign(f="ash", x=0.1))
    assert prepared.spec.ordinary_names == ("Intercept", "f[ash]", "scale(x)")
    assert_array_equal(prepared.design.ordinary, [[1, 1, 0]] * len(df))


@pytest.mark.parametrize(
    "cell",
    [[1, 2], {"a": 1}, 1j, 10**400, datetime.timedelta.max],
    ids=lambda cell: type(cell).__name__,
)
def test_cells_that_are_no_values(df, cell):
    with pytest.raises(DataError, match="'x'"):
        prepare("y ~ s(x)", df.assign(x=pd.Series([cell] * len(df), dtype=object)))


@pytest.mark.parametrize("rows", [60, LONG + 1])
def test_the_frame_and_the_design_are_independent(rows):
    frame = sample(rows).astype({"k": "Float64", "f": "category"})
    frame["w"] = frame["e"] = 1.0
    before = frame.copy(deep=True)
    design = prepare("y ~ s(x) + s(k) + s(f) + offset(e)", frame, weights="w").design
    for array in (design.response, design.weights, design.offset, *design.columns):
        assert array.flags.c_contiguous
        array[:] = 0
    pd.testing.assert_frame_equal(frame, before)


def test_long_frames_are_read_like_short_ones():
    frame = sample(LONG + 50).astype({"k": "int8"}).set_axis(np.arange(LONG + 50) % 7)
    frame.iloc[[3, -3], 1] = np.nan
    prepared = prepare("y ~ s(x) + s(k) + f", frame)
    assert_array_equal(prepared.design.columns, frame.dropna()[["x", "k"]].T)
    assert prepared.index.equals(frame.dropna().index)
    assert prepared.spec.replay(frame).complete.sum() == LONG + 48


@pytest.mark.parametrize("holes", [0, 5])
def test_extra_memory_stays_near_one_frame(holes):
    frame = pd.DataFrame(np.random.default_rng(0).random((100_000, 11))).add_prefix("x")
    frame.iloc[:holes, 3] = np.nan
    tracemalloc.start()
    try:
        prepare("x0 ~ s(.)", frame)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 1.35 * frame.memory_usage().sum()
