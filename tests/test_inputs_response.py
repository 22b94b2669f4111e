"""Responses and weights."""

import datetime
import enum
import re

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from panne.design.prepare import prepare
from panne.errors import DataError, PanneError

Colour = enum.Enum("Colour", "RED GREEN")


def frame(y):
    y = pd.Series(y)
    return pd.DataFrame({"y": y, "x": np.arange(len(y), dtype=float)})


@pytest.mark.parametrize(
    ("y", "classes"),
    [
        ([1, 0, 1], (0, 1)),
        ([1.0, 0.0, 1.0], (0, 1)),
        ([True, False, True], (False, True)),
        (pd.array([True, False, True], dtype="boolean"), (False, True)),
        (["yes", "no", "yes"], ("no", "yes")),
        (["Yes", "no", "Yes"], ("no", "Yes")),
        ([2, 1, 2], (1, 2)),
        ([1, -1, 1], (-1, 1)),
        (pd.Categorical(["ill", "well", "ill"], ["unused", "well", "ill"]), ("well", "ill")),
    ],
)
def test_the_event_is_the_second_label(y, classes):
    data = frame(y)
    prepared = prepare("y ~ x", data, response="binary")
    assert prepared.spec.classes == classes
    assert prepared.design.response.dtype == float
    assert_array_equal(prepared.design.response, [1, 0, 1])
    assert_array_equal(prepared.spec.replay(data[:1], response=True).design.response, [1])
    assert pd.Series(prepared.spec.decode_classes([1, 0, 1])).equals(data.y)


def test_the_event_can_be_chosen_in_the_formula():
    for left in ('y == "a"', 'I(y == "a")', 'relevel(y, ref="b")'):
        design = prepare(f"{left} ~ x", frame(list("abb")), response="binary").design
        assert_array_equal(design.response, [1, 0, 0])


def test_proportions_and_counts_of_successes():
    data = pd.DataFrame({"s": [1, 0, 3, 0], "n": [4, 2, 3, 0], "x": 1.0, "w": 2})
    counts = prepare("cbind(s, n - s) ~ .", data, response="binary", weights="w")
    shares = prepare("I(s / n) ~ x", data, response="binary", weights=data.n * 2)
    for prepared in (counts, shares):
        assert_allclose(prepared.design.response, [0.25, 0, 1])
        assert_array_equal(prepared.design.weights, [8, 4, 6])
        assert (prepared.rows_weightless, prepared.spec.ordinary_names) == (1, ("Intercept", "x"))
    assert_array_equal(counts.spec.replay(data, response=True).design.weights, [8, 4, 6])
    with pytest.raises(DataError, match="s - n is negative in 2"):
        prepare("cbind(s, s - n) ~ x", data, response="binary")
    with pytest.raises(PanneError, match='family="binomial"'):
        prepare("cbind(s, n) ~ x", data)


@pytest.mark.parametrize(
    ("y", "role", "message"),
    [
        (["no", "yes"], "numeric", 'family="binomial" or method="groupsam"'),
        (["a", "b", "c"], "numeric", 'pass method="groupsam"'),
        (["1.5", "2.5", "n/a"], "numeric", "text such as 'n/a'"),
        (pd.date_range("2020", periods=3), "numeric", "holds dates"),
        ([0, 1, 2], "binary", "runs from 0 to 2"),
        ([0.5, 1.5], "binary", "runs from 0.5 to 1.5"),
        (["a", "b", "c"], "binary", "has 3: 'a', 'b', 'c'"),
        (["a", "a"], "binary", "only one class"),
        ([1, 1], "classes", "only one class"),
        ([1, np.inf], "classes", "infinite"),
        (np.linspace(0, 1, 50), "classes", "is continuous"),
        (np.arange(1001), "classes", "limit is 1,000"),
    ],
)
def test_a_response_that_does_not_fit_its_role(y, role, message):
    with pytest.raises(DataError, match=re.escape(message)):
        prepare("y ~ x", frame(y), response=role)


@pytest.mark.parametrize(
    "y",
    [
        ["b", "a", "c"],
        pd.array(["b", "a"], dtype="string"),
        pd.array(["b", "a"], dtype="utf8[pyarrow]"),
        pd.Series(["b", "a"], dtype=object),
        np.array([7, -2, 3], dtype="int8"),
        np.array([0.1, 2.5], dtype="float32"),
        pd.array([2**60 + 1, 2**60], dtype="Int64"),
        [True, False],
        [1, "1st", 2.5],
        [(1, 2), (0, 5)],
        [Colour.GREEN, Colour.RED],
        [datetime.date(2020, 1, 2), datetime.date(2020, 1, 1)],
        pd.to_datetime(["2020-01-01 10:00", "2020-01-01 00:00"]),
        pd.date_range("2020", periods=2, tz="Europe/Oslo"),
        pd.period_range("2020", periods=2, freq="Q"),
        pd.to_timedelta([2, 1], "h"),
        pd.Categorical(["low", "high"], ["low", "medium", "high"], ordered=True),
        pd.cut([1, 9], [0, 2.5, 5, 10]),
    ],
    ids=lambda y: str(pd.Series(y).dtype),
)
def test_class_labels_come_back_as_given(y):
    data = frame(y)
    prepared = prepare("y ~ x", data, response="classes")
    codes = prepared.design.response
    assert sorted(codes) == list(range(len(data))) and codes.dtype.kind == "i"
    decoded = prepared.spec.decode_classes(codes)
    assert decoded.dtype == data.y.dtype
    assert pd.Series(decoded, dtype=decoded.dtype).equals(data.y)
    assert_array_equal(prepared.spec.replay(data[::-1], response=True).design.response, codes[::-1])


@pytest.fixture
def weighted():
    return pd.DataFrame(
        {"y": [1.0, 2, 3, 4], "x": [np.inf, 1, 2, 3], "f": list("abcb"), "w": [0, 2, np.nan, 5]},
        index=[30, 10, 20, 0],
    )


@pytest.mark.parametrize(
    "given",
    [
        lambda d: "w",
        lambda d: d.w,
        lambda d: d.w.sort_index(),
        lambda d: d.w.to_numpy(),
        lambda d: d[["w"]].to_numpy(),
        lambda d: d.w.tolist(),
        lambda d: d.w.astype("Int8").rename(None),
    ],
)
def test_weights_of_zero_and_missing_weights_leave_rows_out(weighted, given):
    prepared = prepare("y ~ s(x) + s(f)", weighted, weights=given(weighted))
    assert (prepared.rows_used, prepared.rows_dropped, prepared.rows_weightless) == (2, 1, 1)
    assert_array_equal(prepared.design.weights, [2, 5])
    assert_array_equal(prepared.index, [10, 0])
    assert prepared.spec.variables[1].levels == ("b",)


def test_the_column_of_weights_is_no_predictor(weighted):
    for weights in ("w", weighted.w):
        spec = prepare("y ~ s(.)", weighted, weights=weights).spec
        assert ([term.label for term in spec.terms], spec.weights_name) == (["s(x)", "s(f)"], "w")
    assert spec.replay(weighted.loc[[10]].drop(columns="w")).design.weights is None


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        ([1, -1, 1, 1], "not negative; 1 of them"),
        ([1, np.inf, 1, 1], "finite"),
        ([0, 0, 0, 0], "weight 0"),
        ([1, 2], "2 weights for 4 rows"),
        (2.0, "column name or one number per row"),
        (np.ones((4, 2)), "one-dimensional"),
        (pd.Series([1, 2, 3, 4]), "weights.to_numpy()"),
        ("f", "must hold numbers"),
        ("ww", "Did you mean 'w'?"),
    ],
)
def test_wrong_weights(weighted, weights, message):
    with pytest.raises(DataError, match=re.escape(message)):
        prepare("y ~ 1", weighted, weights=weights)
