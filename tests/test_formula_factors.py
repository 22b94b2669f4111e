"""Factors: their order, contrasts and limits.

The values of R 4.2 come from ``model.matrix(lm(y ~ term, d))[1:3, -1]`` on the frame of `df`, and
from ``sort()`` after ``icuSetCollate(locale = "en_US")``.
"""

import dataclasses
import pickle
import re

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import panne
from panne.design import survey
from panne.design.prepare import prepare
from panne.errors import DataError, DataWarning, FormulaError

pytestmark = pytest.mark.filterwarnings("error::panne.errors.DataWarning")
ORDER = ["lo", "mid", "hi"]
FIRST, SECOND, THIRD = np.eye(3).tolist()
TREND = [[-0.7071068, 0, 0.7071068], [0.4082483, -0.8164966, 0.4082483]]


@pytest.fixture
def df():
    k = [10, 20, 40] * 2
    return pd.DataFrame(
        {
            "y": np.arange(1.0, 7),
            "k": k,
            "t": list("bac") * 2,
            "kf": pd.Categorical(k),
            "f": pd.Categorical(ORDER * 2, ORDER),
            "o": pd.Categorical(ORDER * 2, ORDER, ordered=True),
            "u": pd.Categorical(["lo", "hi"] * 3, ORDER),
        }
    )


def in_partitions(frame, count=3):
    return dd.from_pandas(frame, npartitions=count)


AS_IN_R = {
    "as.numeric(f)": [[1, 2, 3]],
    "as.numeric(kf)": [[1, 2, 3]],
    "as.numeric(k)": [[10, 20, 40]],
    "as.numeric(u)": [[1, 3, 1]],
    "as.numeric(factor(u))": [[1, 2, 1]],
    "as.integer(factor(k))": [[1, 2, 3]],
    "as.numeric(factor(t))": [[2, 1, 3]],
    "as.numeric(relevel(f, 'hi'))": [[2, 3, 1]],
    "as.numeric(factor(t, levels=c('c', 'z', 'a', 'b')))": [[4, 3, 1]],
    "scale(as.numeric(f))": [[-1.118034, 0, 1.118034]],
    "relevel(f, ref=2)": [FIRST, THIRD],
    "relevel(kf, ref=2)": [FIRST, THIRD],
    "relevel(kf, ref='20')": [FIRST, THIRD],
    "relevel(u, ref=3)": [[1, 0, 1]],
    "relevel(relevel(f, 'hi'), 'mid')": [THIRD, FIRST],
    "relevel(factor(f, levels=c('hi', 'mid', 'lo')), 2)": [THIRD, FIRST],
    "C(f, contr.treatment(3))": [SECOND, THIRD],
    "C(f, contr.treatment(3, 2))": [FIRST, THIRD],
    "C(f, contr.treatment(3, base=2))": [FIRST, THIRD],
    "C(f, contr.treatment, base=2)": [FIRST, THIRD],
    "C(f, contr.sum(3))": [[1, 0, -1], [0, 1, -1]],
    "C(f, helmert)": [[-1, 1, 0], [-1, -1, 2]],
    "C(f, contr.poly)": TREND,
    "o": TREND,
    "factor(o)": TREND,
    "C(o)": TREND,
    "ordered(k)": TREND,
    "factor(k, ordered=TRUE)": TREND,
    "factor(o, ordered=FALSE)": [SECOND, THIRD],
    "C(o, treatment)": [SECOND, THIRD],
    "I(o > 'lo')": [[0, 1, 1]],
    "I('mid' >= o)": [[1, 1, 0]],
}
REFUSED_BY_R = {
    "float(kf)": [[10, 20, 40]],
    "relevel(kf, ref=20)": [FIRST, THIRD],
    "relevel(k / 10, ref=1)": [SECOND, THIRD],
    "relevel(k / 10 + 1, ref=3)": [FIRST, THIRD],
    "relevel(o, 'mid')": [FIRST, THIRD],
    "C(k / 10 + 1, Treatment(3))": [FIRST, THIRD],
    "C(f, contr.treatment('mid'))": [FIRST, THIRD],
}


@pytest.mark.parametrize(("term", "expected"), (AS_IN_R | REFUSED_BY_R).items())
def test_columns_at_the_fit_at_replay_and_from_dask(df, term, expected):
    prepared = prepare(f"y ~ {term}", df)
    assert_allclose(prepared.design.ordinary[:3, 1:].T, expected, atol=1e-6)
    undeclared = df.astype(object)[::-1][:2]
    replayed = prepared.spec.replay(undeclared).design.ordinary
    assert_array_equal(replayed, prepared.design.ordinary[::-1][:2])
    lazy = prepare(f"y ~ {term}", in_partitions(df))
    stacked = lazy.partitions.reduce(lambda d: d.ordinary, lambda a, b: np.vstack([a, b]))
    assert_allclose(stacked, prepared.design.ordinary, atol=1e-12)


@pytest.mark.parametrize(
    ("term", "message"),
    [
        ("C(f, contr.treatment(4))", "the number of levels, and there are 3"),
        ("relevel(f, ref=4)", "no row has the level 4"),
        ("relevel(u, ref='mid')", "no row has the level 'mid'"),
        ("as.numeric(t)", "'t' must hold numbers"),
        ("I(f > 'lo') + as.numeric(f)", "'f' must hold numbers"),
        ("I(o > 'low')", "Did you mean 'lo'?"),
    ],
)
def test_refusals(df, term, message):
    with pytest.raises(DataError, match=re.escape(message)):
        prepare(f"y ~ {term}", df)


def test_dask_refuses_an_order_that_takes_two_passes(df):
    with pytest.raises(FormulaError, match="cannot be learnt in one pass"):
        prepare("y ~ as.numeric(factor(k > mean(k)))", in_partitions(df))


def test_a_position_that_is_also_another_level_warns(df):
    with pytest.warns(DataWarning, match="2 is a position"):
        spec = prepare("y ~ relevel(factor(k / 5), 2)", df).spec
    assert spec.ordinary_variables[0].levels == (4, 2, 8)


def test_codes_are_saved_and_a_new_level_has_none(df, tmp_path):
    model = panne.fit("y ~ as.numeric(f)", df)
    model.save(tmp_path / "model.panne")
    loaded = panne.load(tmp_path / "model.panne")
    assert_allclose(loaded.predict({"f": ["hi"]}), model.predict(df)[2])
    with pytest.raises(DataError, match="level 'top'"):
        loaded.predict({"f": ["top"]})


def test_a_spec_saved_without_codes_still_takes_the_values(df):
    spec = dataclasses.replace(prepare("y ~ as.numeric(kf)", df).spec, learned=())
    assert_array_equal(spec.replay(df).design.ordinary[:, 1], df.k)


def test_a_long_ordered_factor_takes_treatment_contrasts():
    frame = pd.DataFrame({"y": 0.0, "o": pd.Categorical(range(21), ordered=True)})
    assert prepare("y ~ o", frame[:20]).spec.ordinary_names[1] == "o[.L]"
    assert prepare("y ~ o", frame).spec.ordinary_names[1] == "o[T.1]"


@pytest.mark.parametrize(
    "levels",
    [
        [
            *(" z", "_x", "-1", "(x)", "+1", "<5", ">5", "$3", "10", "9", "a", "A", "a b", "a_b"),
            *("a-b", "a.b", "ab", "aB", "Ab", "ad", "Æ", "af", "apple", "Ärger", "b", "B"),
            *("eclair", "éclair", "Éclair", "Ez", "ł", "m", "ø", "oz", "p", "ss", "ß", "st"),
            "Zebra",
        ],
        list(" _-,;:!?.'\"()[]{}@*/\\&#%`^+<=>|~$019aAbBzZ"),
    ],
)
def test_text_is_sorted_as_in_r(levels):
    frame = pd.DataFrame({"y": 0.0, "f": np.random.default_rng(0).permutation(levels)})
    for data in (frame, in_partitions(frame)):
        with pytest.warns(DataWarning, match="differ only in case"):
            spec = prepare("y ~ C(f)", data).spec
        assert spec.ordinary_variables[0].levels == tuple(levels)


def test_events_are_sorted_as_in_r_and_classes_as_in_scikit_learn():
    frame = {"y": ["Yes", "no"], "sign": ["+", "-"]}
    assert prepare("y ~ 1", frame, response="binary").spec.classes == ("no", "Yes")
    assert prepare("sign ~ 1", frame, response="binary").spec.classes == ("-", "+")
    assert prepare("y ~ 1", frame, response="classes").spec.classes == ("Yes", "no")


@pytest.mark.parametrize("kind", [pd.DataFrame, pl.from_pandas, in_partitions])
@pytest.mark.parametrize("dtype", [str, "category"])
def test_a_shrunk_factor_may_have_many_levels(kind, dtype):
    labels = np.array([f"id{code:05}" for code in range(20_000)])
    codes = np.random.default_rng(0).permutation(40_000) // 2
    frame = pd.DataFrame({"y": 0.0, "f": pd.Series(labels[codes], dtype=dtype)})
    prepared = prepare("y ~ s(f)", kind(frame))
    assert prepared.spec.variables[0].levels == tuple(labels)
    found = prepared.partitions.reduce(lambda d: d.columns[0], np.append)
    assert_array_equal(found, codes)
    size = len(pickle.dumps(prepared.spec))
    assert_array_equal(prepared.spec.replay(frame[:9]).design.columns[0], codes[:9])
    assert len(pickle.dumps(prepared.spec)) == size
    assert list(prepared.spec.replay({"f": ["new"]}).unseen.values()) == [("new", 1)]


def test_the_limit_of_a_shrunk_factor(monkeypatch):
    frame = pd.DataFrame({"y": 0.0, "id": np.arange(1_000_001)})
    assert prepare("y ~ s(C(id))", frame[1:]).spec.terms[0].levels == (1_000_000,)
    with pytest.raises(DataError, match="more than 1,000,000 levels"):
        prepare("y ~ s(C(id))", frame)
    monkeypatch.setattr(survey, "MAX_SHRUNK_LEVELS", 8_000)
    with pytest.raises(DataError, match="more than 8,000 levels"):
        prepare("y ~ s(C(id))", in_partitions(frame[:9_000]))


@pytest.mark.parametrize(
    ("right", "role"),
    [("s(f) + f", "numeric"), ("s(f) + s(x, by=f)", "numeric"), ("s(f)", "classes")],
)
def test_other_uses_of_a_factor_keep_the_lower_limit(right, role):
    rows = np.arange(5_001)
    frame = pd.DataFrame({"y": rows % 2, "x": rows, "f": pd.Categorical(rows)})
    with pytest.raises(DataError, match="more than 5,000 levels"):
        prepare(f"y ~ {right}", frame, response=role)
