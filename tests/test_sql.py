"""The SQL of a model, run in DuckDB and SQLite, equals its prediction."""

import contextlib
import sqlite3
from dataclasses import replace

import duckdb
import numpy as np
import pandas as pd
import pytest
import sqlglot
import statsmodels.api as sm
from hypothesis import given, settings
from hypothesis import strategies as st

import panne
from panne.design.calls import BUILT_IN
from panne.engines.bases.nodes import REPEAT
from panne.errors import OptionError
from panne.families.links import LINKS
from panne.formula.syntax import name_node
from panne.sql import to_sql
from panne.sql.dialects import DIALECTS
from panne.sql.expressions import _CALLS
from panne.sql.functions import ELEMENTWISE
from panne.sql.matrices import MATRICES
from tests.models.samples import CASES, FOLDER, HOSTILE, hostile_model, sample_data, sample_model

pytestmark = pytest.mark.filterwarnings("ignore::panne.errors.PanneWarning")
DATA = sample_data()
DUCKDB = duckdb.connect(config={"threads": 1})


def run(sql, data, dialect):
    if dialect == "duckdb":
        DUCKDB.register("t", data)
        return np.array(DUCKDB.execute(f"SELECT {sql} FROM t").fetchall(), float).ravel()
    with contextlib.closing(sqlite3.connect(":memory:")) as connection:
        dates = data.select_dtypes(["datetime", "datetimetz"])
        data = data.assign(**{c: dates[c].map(str, na_action="ignore") for c in dates})
        data.to_sql("t", connection, index=False)
        return np.array(connection.execute(f"SELECT {sql} FROM t").fetchall(), float).ravel()


def check(model, data, dialects=("duckdb", "sqlite"), **options):
    expected = model.predict(data, **options)
    assert expected.notna().any()
    for dialect in dialects:
        found = run(model.to_sql(dialect, **options), data, dialect)
        np.testing.assert_allclose(found, expected, 1e-9, 1e-9 * min(1, expected.abs().median()))


def awkward_rows():
    """Rows beyond both ends of every range, and a gap in each column."""
    data = sample_data(120, seed=2).reset_index(drop=True)
    data = data.assign(x=1.6 * data.x - 0.3, v=1.4 * data.v - 0.2, hour=3 * data.hour - 24)
    data["day"] += pd.to_timedelta(np.linspace(-90, 90, len(data)), "D").round("us")
    return data.mask(np.eye(*data.shape, dtype=bool))


@pytest.mark.parametrize("name", [n for n in CASES if not n.endswith(("sam", "spam"))])
def test_every_kind_of_model(name):
    check(sample_model(name), awkward_rows())
    check(sample_model(name), awkward_rows(), ["sqlite"], type="link", extrapolate="linear")


def test_hostile_labels_and_new_levels_of_shrunk_terms():
    rows = awkward_rows().rename(columns=dict(zip(["y", "x", "z", "g", "f"], HOSTILE, strict=True)))
    check(hostile_model(), rows.replace({"no": "_$a^$", "yes": "[b]\\&"}))


@pytest.mark.parametrize("path", sorted(FOLDER.glob("*-panne*.panne")), ids=lambda path: path.stem)
def test_saved_models(path):
    check(panne.load(path), awkward_rows(), ["sqlite"])


@pytest.mark.parametrize("link", LINKS)
def test_every_link_far_into_its_tails(link):
    family, response = (sm.families.Gamma, "size") if LINKS[link].means[1] > 1 else (None, "share")
    family = (family or sm.families.Binomial)(LINKS[link].function, check_link=False)
    model = panne.fit(f"{response} ~ v + offset(o)", DATA.assign(o=0.0), family=family)
    least = 0 if link == "inverse_squared" else -40
    check(model, pd.DataFrame({"v": 0.5, "o": np.linspace(least, 40, 641)}))


def test_every_function_of_formulas_has_a_translation():
    assert set(_CALLS) | set(MATRICES) == BUILT_IN


EXPRESSIONS = [
    *(f"{name}(x)" for name in ELEMENTWISE),
    *(f"{name}(3 * noise - 2)" for name in ("trunc", "floor", "ceil", "cbrt", "sign", "expm1")),
    *(f"I(x * {name}(z))" for name in ("mean", "sd", "std", "min", "max", "median")),
    *(f"I((3 * noise - 1) {sign} (z - 2))" for sign in ["+", "-", "*", "/", "%%", "%/%"]),
    *(f"I(w {sign} 2)" for sign in ["<", "<=", ">", ">=", "==", "!=", "/", "^", "//", "%"]),
    *["I(z^x)", "power(x - 1, w)", "I(w %% 0.1)", "I(-x - -v + pi - z)", "I((w > 1) / (w > 0))"],
    *["log(z)", "np.log(z, 3)", "log1p(x / 1e9)", "scale(x)", "center(log(z))", "clip(z, 1, 3)"],
    *["round(w / 2)", "round(z, 1)", "round(hour, -1)", "pmin(x, v, 0.5)", "np.maximum(x, v)"],
    *["poly(hour, 12)", "poly(z, 3, raw=TRUE)", "poly(x, 2):poly(v, 2):f", "g:poly(x, 2)"],
    *["ifelse(x > 0.5, log(x - 0.5), v)", 'ifelse(x > v, "up", g)', "I(!(x > v) & v | w > 3)"],
    *['I(g == "east")', 'I("no" != f)', "I(f == other)", 'I(g %in% c("east", "west"))'],
    *["I(w %in% c(1, 3))", "C(w)", "C(w / 2)", "C(g, Sum) * C(f, Helmert)", "ordered(g):x"],
    *['relevel(g, "west")', "as.numeric(factor(g))", 'I(ordered(g) >= "north")', "g / f / x"],
    *["flag", "flag:x", "I(flag * x)", "s(x, by=flag)", "code", "I(code + 1)", "s(code)"],
    *["day", 'I(day > "2021-01-01")', 'I(day - "2020-06-01")', "C(month)", "zoned"],
    *['I(zoned >= "2021-01-01")', "0 + g", "x + I(2 * x)", "1"],
]  # fmt: skip


@pytest.mark.parametrize("term", EXPRESSIONS)
def test_expressions_and_codings(term):
    data = DATA.assign(
        flag=DATA.v > 0.4,
        other=DATA.f.to_numpy()[::-1],
        code=pd.Categorical(DATA.w * 10),
        month=DATA.day.dt.to_period("Q").dt.to_timestamp(),
        zoned=(DATA.day + pd.Timedelta("12:34:56.9997")).dt.tz_localize("Asia/Kolkata"),
    )
    model = panne.fit(f"y ~ {term}", data)
    check(model, data[["y", *model.spec.columns()]])


@pytest.mark.parametrize(
    "term",
    [
        *["ns(x, 4)", "bs(x, 6):f", "bs(x, degree=1, knots=c(0.2, 0.2, 0.5))", "ns(day, 1)"],
        *["cut(x, 40)", "s(cut(x, c(-Inf, 0.5, Inf)))", "cut(w, c(1, 2, 3))"],
        *["cut(w, c(1, 2, 3), right=FALSE)", "cut(w, c(1, 2, 3), include.lowest=TRUE)"],
        *["as.numeric(cut(w, c(1, 2, 4)))", 'I(cut(x, 2, labels=c("a", "b")) == "a")'],
        *["is.na(v) + s(ifelse(is.na(v), mean(v), v))", 'ifelse(is.na(g), "none", g)'],
        *["I(is.na(v) | v > 0.5)", "is.na(v + x) + v", "I(!is.na(v) & x > v)"],
    ],
)
def test_splines_intervals_and_tests_for_gaps(term):
    data = DATA.assign(v=DATA.v.mask(DATA.noise < 0.2), g=DATA.g.mask(DATA.noise > 0.9))
    check(panne.fit(f"y ~ {term}", data), awkward_rows().drop(index=0))


@pytest.mark.parametrize(
    "term",
    [
        *["(1 + v | id)", "(f || id)", "(1 | g/id)", "s(hour) + (s(hour) | id)"],
        *["ar(day)", "ar(day, by=g)"],
    ],
)
def test_random_effects_and_forecasts(term):
    data = DATA.drop_duplicates("day")[["day", "hour", "v", "f", "g", "y"]]
    data["id"], days = np.arange(len(data)) % 12, (data.day - data.day.min()).dt.days
    data["y"] += np.sin(data.id * (1 + data.v + data.hour / 24)) + 2 * np.sin(days / 20)
    later = data.assign(id=data.id + 2, day=data.day + pd.Timedelta(days=30), hour=data.hour * 1.2)
    check(panne.fit(f"y ~ v + {term}", data), later.assign(g=later.g.replace("east", "new")))


@pytest.mark.parametrize("term", ["te(x, v)", "te(x, v, hour)", "s(x, v, isotropic=True)"])
def test_whole_surfaces(term):
    model = panne.fit(f"twisted ~ {term}", DATA)
    check(model, awkward_rows(), ["sqlite" if "hour" in term else "duckdb"])
    check(model, awkward_rows(), ["sqlite"], extrapolate="linear")


def test_durations_need_a_database_that_has_them():
    data = DATA[["y"]].assign(wait=pd.to_timedelta(DATA.z * 400, "D").dt.round("us"))
    model = panne.fit("y ~ s(wait)", data)
    check(model, data, ["duckdb"])
    with pytest.raises(OptionError, match=r"s\(wait\) cannot be written.*durations"):
        model.to_sql("sqlite")


def test_repeated_values_and_long_codes():
    rng = np.random.default_rng(0)
    batch = rng.integers(80, size=2000)
    data = pd.DataFrame({"x": batch / 7, "id": 2**60 + rng.integers(3, size=2000)})
    data["y"] = rng.normal(size=80)[batch] + data.x + data.id % 4 + rng.normal(0, 0.1, 2000)
    model = panne.fit("y ~ s(x) + C(id)", data)
    assert (model.solution.components[0].basis.kinds == REPEAT).sum() > 32
    check(model, data.assign(x=data.x + np.arange(2000) % 2 * 0.01))


@pytest.mark.parametrize("dialect", ["duckdb", "sqlite"])
def test_a_row_that_predict_refuses_is_null(dialect):
    model = panne.fit("count ~ s(x) + f + pmax(log(z), 0)", DATA, family="poisson")
    rows = {"x": [0.5, np.inf, 0.5, 0.5], "f": ["no", "no", "new", "no"], "z": [1, 1, 1, -1]}
    found = run(model.to_sql(dialect), pd.DataFrame(rows), dialect)
    assert np.isnan(found).tolist() == [False, True, True, True]


def test_nan_is_a_gap_and_an_absent_column_is_an_error():
    model = panne.fit("y ~ s(x)", DATA)
    assert np.isnan(run(model.to_sql(), pd.DataFrame({"x": ["nan"]}), "duckdb")).all()
    found = run(model.to_sql("sqlite"), pd.DataFrame({"x": ["", "NA", "0.5"]}), "sqlite")
    assert np.isnan(found).tolist() == [True, True, False]
    with pytest.raises(sqlite3.OperationalError, match="no such column"):
        run(model.to_sql("sqlite"), DATA[["v"]], "sqlite")


def test_long_sums_and_many_levels_stay_within_the_depth_of_sqlite():
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(30, 1100))).add_prefix("x").assign(y=rng.normal(size=30))
    check(panne.fit(f"y ~ I({' - '.join(data.columns[:-1])})", data), data, ["sqlite"])
    offsets = " + ".join(f"offset({name})" for name in data.columns[:-1])
    check(panne.fit(f"y ~ 1 + {offsets}", data), data, ["sqlite"])
    level = np.arange(7500) % 2500
    data = pd.DataFrame({"g": pd.Categorical(level), "y": level % 7 + rng.normal(size=7500)})
    check(panne.fit("y ~ s(g)", data), data[::9], ["sqlite"])


TEXT = st.lists(
    st.sampled_from([*"'\"`\\;{}$%?:[] \nµa", "--", "/*", "${x}", "{0}", "NULL"]), max_size=5
).map("".join)


@settings(max_examples=25, deadline=None, derandomize=True, database=None)
@given(TEXT, st.lists(TEXT, min_size=3, max_size=3, unique=True))
def test_names_and_levels_stay_text(name, levels):
    name, levels = f"n{name}n", [f"l{level}" for level in levels]
    data = pd.DataFrame({name: levels * 4, "y": np.arange(12.0) ** 2})
    model = panne.fit(f"y ~ {name_node(name).text}", data)
    check(model, data)
    for dialect in DIALECTS.values():
        if any(text in name for text in dialect.unquotable):
            with pytest.raises(OptionError, match="cannot quote"):
                model.to_sql(dialect.name)
            continue
        tree = sqlglot.parse_one(model.to_sql(dialect.name), dialect.name)
        assert {column.name for column in tree.find_all(sqlglot.exp.Column)} == {name}
        listed = tree.find(sqlglot.exp.In).expressions
        parts = [each.find_all(sqlglot.exp.Literal) for each in listed]
        assert {"".join(part.this for part in each) for each in parts} == set(levels)


@pytest.mark.parametrize("dialect", ["postgres", "bigquery", "snowflake", "spark"])
def test_other_dialects_mean_the_same_when_read_back(dialect):
    model, data = sample_model("panne-poisson"), awkward_rows()
    (sql,) = sqlglot.transpile(model.to_sql(dialect), dialect, "duckdb")
    np.testing.assert_allclose(run(sql, data, "duckdb"), model.predict(data), 1e-9)
    probit = sm.families.Binomial(sm.families.links.Probit())
    model = panne.fit("event ~ day + I(x %% v)", DATA, family=probit)
    assert len(sqlglot.parse(model.to_sql(dialect), dialect)) == 1


def test_what_cannot_be_written_is_an_error_that_names_it():
    model = panne.fit("y ~ s(log(x)) + v", DATA, functions={"log": np.sqrt})
    with pytest.raises(OptionError, match=r"s\(log\(x\)\) cannot be written.*your own function"):
        model.to_sql()
    model = panne.fit("y ~ x + X", DATA.assign(X=DATA.v))
    with pytest.raises(OptionError, match="'x' and 'X' for one column"):
        model.to_sql()
    assert '"X"' in model.to_sql("postgres")
    with pytest.raises(OptionError, match="Did you mean 'duckdb'"):
        model.to_sql("duck")
    model = sample_model("gamma")
    other = replace(model.solution.components[0], basis=object())
    with pytest.raises(OptionError, match=r"s\(x\) cannot be written"):
        to_sql(model.spec, replace(model.solution, components=(other,)), "duckdb", "link", "hold")
