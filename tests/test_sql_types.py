"""SQL reads each type of column as predict does, and avoids PostgreSQL's range errors."""

import datetime
import math
import sqlite3
from contextlib import closing

import numpy as np
import pandas as pd
import pytest
import sqlglot

import panne
from panne.sql.dialects import DIALECTS
from panne.sql.functions import apply_function, operate
from tests.test_sql import DUCKDB, check, run

pytestmark = pytest.mark.filterwarnings("ignore::panne.errors.PanneWarning")
CODES = np.arange(90) % 3
RESPONSE = 2.0 * CODES + np.random.default_rng(0).normal(size=90)
TIMESTAMPS = pd.DatetimeIndex(["2020-01-01", "2020-06-01 10:00:00.5", "2021-01-01 23:00"])


def create_data(levels):
    return pd.DataFrame({"g": pd.Categorical(pd.Index(levels).take(CODES)), "y": RESPONSE})


@pytest.mark.parametrize("term", ["g", "s(g)", "(1 | g)", "as.numeric(g)"])
@pytest.mark.parametrize("zone", [None, "Europe/Paris"])
def test_categorical_of_timestamps(term, zone):
    data = create_data(TIMESTAMPS.tz_localize(zone))
    model = panne.fit(f"y ~ {term}", data)
    check(model, data.astype({"g": data.g.cat.categories.dtype}))
    for dialect in DIALECTS:
        assert len(sqlglot.parse(model.to_sql(dialect), DIALECTS[dialect].name)) == 1


def test_text_that_is_not_a_timestamp_differs_from_one():
    data = create_data(["2020-01-01", "unknown", "other"]).astype({"g": str})
    check(panne.fit('y ~ I(g != "2020-01-01")', data), data)


def test_categorical_of_durations():
    data = create_data(pd.to_timedelta(["1 days", "400 days 2h", "-1h"]))
    check(panne.fit("y ~ g", data), data, ["duckdb"])


def test_categorical_of_times_of_day():
    data = create_data([datetime.time(1), datetime.time(10, 30, 0, 500_000), datetime.time(23)])
    check(panne.fit("y ~ g", data), data.astype({"g": object}), ["duckdb"])


def test_time_of_day():
    data = pd.DataFrame({"y": np.sin(np.arange(90) / 14) + RESPONSE / 50})
    data["clock"] = [datetime.time(row // 4, row % 4 * 15, 1, 500) for row in range(90)]
    check(panne.fit("y ~ s(clock)", data), data, ["duckdb"])


@pytest.mark.parametrize("missing", ["drop", "keep"])
@pytest.mark.parametrize("term", ["s(g)", "(1 | g)", "is.na(g)", "I(g != 2)"])
def test_nan_in_numeric_categorical_is_missing(term, missing):
    data = create_data([0.5, 2.0, np.nan])
    model = panne.fit(f"y ~ {term}", data, missing=missing)
    rows = "(VALUES (0.5::DOUBLE), (2), ('NaN'::DOUBLE)) AS t(g)"
    actual = DUCKDB.execute(f"SELECT {model.to_sql()} FROM {rows}").fetchall()
    np.testing.assert_allclose(np.array(actual, float).ravel(), model.predict(data[:3]))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("term", ["g", "C(number)"])
def test_postgres_real_matches_levels_of_either_precision(term, dtype):
    data = create_data(np.array([0.1, 0.2, 0.7], dtype))
    data["number"] = data.g.astype(dtype)
    model = panne.fit(f"y ~ {term}", data)
    (sql,) = sqlglot.transpile(model.to_sql("postgres"), "postgres", "duckdb")
    np.testing.assert_allclose(run(sql, data.astype(np.float32), "duckdb"), model.predict(data))


def test_postgres_keeps_padding_only_for_padded_levels():
    # CONCAT keeps the trailing spaces of char(n), which a cast to text removes.
    for levels, has_padding in ((["a  ", "bb ", "ccc"], True), (["a", "bb", "ccc"], False)):
        sql = panne.fit("y ~ g", create_data(levels)).to_sql("postgres")
        assert ('CONCAT("g")' in sql) == has_padding != ('CAST("g" AS TEXT)' in sql)


def reject_range_errors(function):
    """Wrap `function` to fail where PostgreSQL does: at an overflow or an underflow to 0."""

    def call_function(*arguments):
        if (result := function(*arguments)) == 0 and arguments[0] != 0:
            raise ArithmeticError("underflow")
        return result

    return call_function


@pytest.mark.parametrize(
    ("operation", "x", "y", "expected"),
    [
        ("exp", -800, 0, 0),
        ("exp", -700, 0, math.exp(-700)),
        ("exp", 800, 0, math.inf),
        ("expm1", -800, 0, -1),
        ("square", 1e-200, 0, 0),
        ("^", -1e200, 3, -math.inf),
        ("^", 2, -2000, 0),
        ("*", -1e200, 1e200, -math.inf),
        ("/", 1e-200, 1e200, 0),
        ("+", 1e308, 1e308, math.inf),
    ],
)
def test_postgres_guards_give_ieee_results(operation, x, y, expected):
    dialect = DIALECTS["postgres"]
    if operation.isalnum():
        sql = apply_function(dialect, operation, "x")
    else:
        sql = operate(dialect, operation, "x", "y")
    with closing(sqlite3.connect(":memory:")) as connection:
        connection.create_function("EXP", 1, reject_range_errors(math.exp))
        connection.create_function("POWER", 2, reject_range_errors(math.pow))
        connection.create_function("LEAST", 2, min)
        connection.create_function("GREATEST", 2, max)
        query = f"SELECT {sql.replace("'Infinity'", '9e999')} FROM (SELECT ? AS x, ? AS y)"
        assert connection.execute(query, (float(x), float(y))).fetchone() == (expected,)


@pytest.mark.parametrize("term", ["exp(-t)", "s(exp(-t))", "I(1 / (1 + exp(t)))"])
def test_postgres_sql_equals_predict_at_extreme_values(term):
    model = panne.fit(f"y ~ {term}", pd.DataFrame({"t": CODES + RESPONSE / 10, "y": RESPONSE}))
    rows = pd.DataFrame({"t": [0, 1e-320, 1, 740, 800, 1e300]})
    (sql,) = sqlglot.transpile(model.to_sql("postgres"), "postgres", "duckdb")
    np.testing.assert_allclose(run(sql, rows, "duckdb"), model.predict(rows), 1e-9, 1e-9)


def test_bigquery_refuses_sql_over_its_length_limit():
    model = panne.fit("y ~ g", create_data([letter * 250_000 for letter in "abc"]))
    assert len(model.to_sql("duckdb")) > 1_024_000
    with pytest.raises(panne.OptionError, match="bigquery allows 1,024,000"):
        model.to_sql("bigquery")
