"""polars, Arrow and dicts, at fit and at prediction."""

import datetime
import decimal
import itertools
import subprocess
import sys

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from dateutil import tz
from numpy.testing import assert_allclose, assert_array_equal

import panne
from panne.design.prepare import prepare
from panne.design.zones import zone_name
from panne.errors import DataError

ROWS = 48
FORMULA = "y ~ s(x) + s(k) + s(f) + s(t) + s(day) + s(lapse) + s(money) + b + g"


def values():
    random, start = np.random.default_rng(0), datetime.datetime(2021, 3, 1, tzinfo=datetime.UTC)
    lapses = [datetime.timedelta(hours=7 * row) for row in range(ROWS)]
    columns = {
        "y": random.normal(size=ROWS).tolist(),
        "x": random.random(ROWS).tolist(),
        "k": random.integers(0, 9, ROWS).tolist(),
        "f": random.choice(["ash", "birch", "cedar"], ROWS).tolist(),
        "g": ["v", "u"] * (ROWS // 2),
        "b": (random.random(ROWS) < 0.5).tolist(),
        "t": [start + lapse for lapse in lapses],
        "day": [(start + lapse).date() for lapse in lapses],
        "lapse": lapses,
        "money": [decimal.Decimal(row) / 4 for row in range(ROWS)],
    }
    for row, column in enumerate(columns.values()):
        column[row] = None
    columns["x"][20] = float("nan")
    return {**columns, "unused": [[1, 2]] * ROWS}


KINDS = {
    "pandas": pd.DataFrame,
    "pandas on Arrow": lambda data: pa.table(data).to_pandas(types_mapper=pd.ArrowDtype),
    "polars": pl.DataFrame,
    "lazy polars": lambda data: pl.LazyFrame(data).cast({"g": pl.Categorical}),
    "Arrow": pa.table,
    "lists": dict,
    "arrays": lambda data: {name: np.array(column) for name, column in data.items()},
    "polars columns": lambda data: pl.DataFrame(data).to_dict(),
}


@pytest.mark.parametrize(("fitted", "new"), list(itertools.product(KINDS, repeat=2)))
def test_any_mix_of_frames_gives_the_same_design(fitted, new):
    expected = prepare(FORMULA, pd.DataFrame(values()))
    prepared = prepare(FORMULA, KINDS[fitted](values()))
    replayed = prepared.spec.replay(KINDS[new](values()), response=True)
    assert prepared.spec == expected.spec
    assert prepared.rows_dropped == 11
    assert prepared.index.equals(expected.index)
    assert replayed.index.equals(pd.RangeIndex(ROWS))
    for design in (prepared.design, replayed.design):
        assert_array_equal(design.columns, expected.design.columns)
        assert_array_equal(design.ordinary, expected.design.ordinary)
        assert_array_equal(design.response, expected.design.response)


def test_a_declared_order_of_levels_is_kept():
    order, data = ["low", "unused", "high"], {"y": [1.0, 2, 3], "f": ["high", "low", None]}
    frames = [
        pl.DataFrame(data).cast({"f": pl.Enum(order)}),
        pa.Table.from_pandas(pd.DataFrame(data).astype({"f": pd.CategoricalDtype(order)})),
    ]
    for frame in frames:
        assert prepare("y ~ f", frame).spec.ordinary_names == ("Intercept", "f[T.high]")


DICTIONARY_HOLDERS = {
    "Arrow": lambda table: table,
    "pandas": lambda table: table.to_pandas(types_mapper=pd.ArrowDtype),
    "Dask": lambda table: dd.from_pandas(table.to_pandas(types_mapper=pd.ArrowDtype), 2),
}


def dictionary(codes, entries, index="int8", ordered=False):
    return pa.DictionaryArray.from_arrays(pa.array(codes, index), entries, ordered=ordered)


@pytest.mark.parametrize("holder", DICTIONARY_HOLDERS)
@pytest.mark.parametrize("index", ["int8", "uint8", "uint32"])
def test_an_arrow_dictionary_keeps_its_order_and_nulls(holder, index):
    column = dictionary([2, None, 0, 2], ["well", "unused", "ill"], index)
    data = DICTIONARY_HOLDERS[holder](pa.table({"y": [1.0, 2, 3, 4], "f": column}))
    prepared = prepare("y ~ f + as.numeric(f)", data)
    assert (prepared.spec.ordinary_names[1], prepared.rows_dropped) == ("f[T.ill]", 1)
    assert_array_equal(prepared.partitions.reduce(lambda d: d.ordinary[:, 2], np.append), [3, 1, 3])
    assert prepare("f ~ y", data, response="binary").spec.classes == ("well", "ill")


@pytest.mark.parametrize("holder", ["Arrow", "pandas"])
def test_chunks_with_dictionaries_of_their_own(holder):
    chunks = [
        dictionary([0, 1, 2, 3], ["lo", None, "hi", "lo"], ordered=True),
        dictionary([None, 1, 0], ["top", "hi"], ordered=True),
    ]
    data = DICTIONARY_HOLDERS[holder](pa.table({"y": range(7), "f": pa.chunked_array(chunks)}))
    prepared = prepare("y ~ f + s(f)", data)
    assert prepared.spec.variables[0].levels == ("lo", "hi", "top")
    assert prepared.spec.ordinary_names[1:] == ("f[.L]", "f[.Q]")
    assert_array_equal(prepared.design.columns[0], [0, 1, 0, 1, 2])


class Nameless(datetime.tzinfo):
    """Summer time in a zone that has no name."""

    def dst(self, date):
        return datetime.timedelta(hours=3 < date.month < 11)

    def utcoffset(self, date):
        return date and datetime.timedelta(hours=1) + self.dst(date)


@pytest.mark.parametrize("dtype", [None, object])
@pytest.mark.parametrize(
    ("zone", "name"),
    [
        (tz.gettz("Europe/Paris"), "Europe/Paris"),
        (tz.tzoffset("own", -12_600), "UTC-03:30"),
        (tz.tzstr("UTC+3"), "UTC+03:00"),
        (tz.UTC, "UTC"),
    ],
)
def test_dateutil_zones_are_kept(zone, name, dtype):
    dates = [datetime.datetime(2021, month, 1, tzinfo=zone) for month in (1, 7)]
    frame = pd.DataFrame({"y": [1, 2], "t": pd.Series(dates, dtype=dtype)})
    prepared = prepare("y ~ s(t) + I(t >= '2021-07-01')", frame)
    (variable,) = prepared.spec.variables
    assert variable.zone == name
    assert list(variable.decode(prepared.design.columns[0]).hour) == [0, 0]
    for new in ("Pacific/Auckland", "America/Anchorage"):
        moved = frame.assign(t=pd.to_datetime(frame.t, utc=True).dt.tz_convert(new))
        assert_array_equal(prepared.spec.replay(moved).design.ordinary[:, 1], [0, 1])


def test_zones_that_hide_their_name(monkeypatch):
    def name(zone):
        return zone_name(datetime.datetime(2021, 7, 1, tzinfo=zone))

    class FromFile(Nameless):
        def __repr__(self):
            return "tzfile('/usr/share/zoneinfo/Europe/Paris')"

    monkeypatch.setenv("TZ", "Asia/Tokyo")
    assert name(tz.tzlocal()) == "Asia/Tokyo"
    assert name(FromFile()) == "Europe/Paris"
    assert name(Nameless()) == "UTC+01:00"


@pytest.mark.parametrize("weights", ["w", pl.Series([1, 2, 0]), pa.array([1, 2, 0])])
def test_weights_from_other_libraries(weights):
    frame = pl.DataFrame({"y": [1.0, 2, 3], "w": [1, 2, 0]})
    assert_array_equal(prepare("y ~ 1", frame, weights=weights).design.weights, [1, 2])


def test_dicts_with_single_values_series_and_records():
    spec = prepare("y ~ x + f", {"y": [1, 2], "x": [3, 4], "f": ["a", "b"], "other": [1]}).spec
    assert_array_equal(spec.replay({"x": 7, "f": "b"}).design.ordinary, [[1, 7, 1]])
    replayed = spec.replay({"x": pd.Series([1, 2], index=["p", "q"]), "f": "a"})
    assert list(replayed.index) == ["p", "q"] and replayed.design.rows == 2
    records = np.array([(7.0, "b")], dtype=[("x", ">f8"), ("f", "U1")])
    assert_array_equal(spec.replay(records).design.ordinary, [[1, 7, 1]])


@pytest.mark.parametrize("kind", KINDS)
def test_rows_are_counted_when_no_column_is_needed(kind):
    spec = prepare("y ~ s(x)", values()).spec
    assert spec.replay(KINDS[kind](values()), terms=[]).design.rows == ROWS


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (np.ones((3, 2)), "got ndarray"),
        ("data.csv", "got str"),
        (None, "got NoneType"),
        (pd.Series([1, 2]), "got Series"),
        ({"y": [1, 2, 3], "x": [1]}, "'y' has 3, 'x' has 1"),
        ({"y": [1, 2], "x": np.ones((2, 2))}, "one-dimensional"),
        ({"y": pd.Series([1, 2]), "x": pd.Series([1, 2], [1, 0])}, "different indexes"),
        (pa.table([[1], [2], [3]], names=["y", "x", "x"]), "name"),
        (pl.DataFrame({"y": [1], "x": [[1, 2]]}), "one number, date or label"),
    ],
)
def test_data_that_are_no_table(data, message):
    with pytest.raises(DataError, match=message):
        prepare("y ~ x", data)


def test_a_fit_on_polars_predicts_as_one_on_pandas():
    data = values()
    first, second = (panne.fit("y ~ s(x) + f", kind(data)) for kind in (pd.DataFrame, pl.DataFrame))
    assert_allclose(second.predict(pa.table(data)), first.predict(pd.DataFrame(data)))


def test_polars_needs_no_pyarrow():
    script = """
import datetime, sys
sys.modules["pyarrow"] = None
import polars as pl
from panne.design.prepare import prepare
days = [datetime.date(2020, 1, day) for day in (1, 2, 3)]
frame = pl.DataFrame({"y": [1, 2, None], "f": list("abb"), "t": days})
frame = frame.with_columns(g=pl.col("f").cast(pl.Categorical))
assert prepare("y ~ f + s(g) + s(t)", frame).design.ordinary.tolist() == [[1, 0], [1, 1]]
"""
    subprocess.run([sys.executable, "-c", script], check=True)
