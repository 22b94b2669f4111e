"""Predictions where the fit had no data, and codes such as 9999 in ordinary terms."""

import functools
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import panne
from panne import fit
from panne.design.distributed import Lazy
from panne.design.extents import Extent
from panne.design.prepare import prepare
from panne.errors import DataError, DataWarning, ExtrapolationWarning

pytestmark = pytest.mark.filterwarnings("error::panne.errors.PanneWarning")


def sample(rows=300):
    random = np.random.default_rng(0)
    frame = pd.DataFrame({"x": np.linspace(0, 100, rows), "z": random.uniform(size=rows)})
    frame["day"] = pd.Timestamp("2020-01-01") + pd.to_timedelta(frame.x, "D")
    return frame.assign(y=frame.x / 50 * (1 + frame.z) + 0.1 * random.normal(size=rows))


def coded(value, rows=9):
    return sample().assign(x=lambda d: d.x.mask(d.index.isin(range(10, 10 + rows)), value))


def at(*x):
    return pd.DataFrame({"x": x, "z": 0.5})


@pytest.mark.parametrize(
    ("right", "shown"),
    [
        ("x", r"x \(0 to 100\)"),
        ("poly(x, 2)", r"x \(0 to 100\)"),
        ("I(x^2)", r"\(0 to 10000\)"),
        ("x:z", r"x \(0 to 100\)"),
        ("s(z, by=x)", r"x \(0 to 100\)"),
    ],
)
def test_ordinary_terms_flag_far_values_also_when_loaded(tmp_path, right, shown):
    model = fit(f"y ~ {right}", sample())
    model.save(tmp_path / "m")
    for each in (model, panne.load(tmp_path / "m")):
        each.predict(at(0, 50, 103), extrapolate="raise")
        with pytest.warns(ExtrapolationWarning, match=f"1 of 2 rows is .*{shown}"):
            each.predict(at(50, 300))
        with pytest.raises(DataError, match=shown):
            each.predict(at(-300), extrapolate="raise")


def test_dates_are_shown_as_dates_and_bounded_terms_never_leave_their_range():
    with pytest.warns(ExtrapolationWarning, match="2020-01-01 to 2020-04-10"):
        fit("y ~ day", sample()).predict({"day": [pd.Timestamp("2021-01-01")]})
    fit("y ~ sin(x) + I(x > 50) + offset(x)", sample()).predict(at(1e4))


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize(
    ("formula", "method"),
    [("y ~ s(x, select=False)", "panne"), ("y ~ x", "panne"), ("I(y > 1) ~ s(x)", "groupsam")],
)
def test_the_gap_before_an_outlier_is_flagged(tmp_path, formula, method, sign):
    with warnings.catch_warnings(action="ignore", category=DataWarning):
        model = fit(formula, coded(9999, 1).assign(x=lambda d: sign * d.x), method=method)
    model.save(tmp_path / "m")
    for each in (model, panne.load(tmp_path / "m")):
        each.predict(at(sign * 50, sign * 9990, sign * 9999), extrapolate="raise")
        with pytest.warns(ExtrapolationWarning, match="2 of 3 rows .* empty from"):
            each.predict(at(sign * 50, sign * 300, sign * 5000))
        with pytest.raises(DataError, match="empty from"):
            each.predict(at(sign * 300), extrapolate="raise")


def test_a_dummy_has_no_gap():
    fit("y ~ x", sample().assign(x=lambda d: 1 * (d.x > 95))).predict(at(0.5))


def test_a_file_of_format_1_has_no_ranges():
    assert panne.load(Path(__file__).parent / "models/format-1-panne.panne").spec.ranges == ()


def test_dask_finds_the_same_ranges_in_its_one_pass(monkeypatch):
    frames, passes, reduce = pytest.importorskip("dask.dataframe"), [], Lazy.reduce
    lazy = frames.from_pandas(coded(9999), 7)
    with monkeypatch.context() as patch, pytest.warns(DataWarning, match="9999 in 9 rows"):
        patch.setattr(Lazy, "reduce", lambda *given: passes.append(1) or reduce(*given))
        specs = [prepare("y ~ x + s(z)", data).spec for data in (lazy, coded(9999))]
    assert len(passes) == 1 and specs[0].ranges == specs[1].ranges
    model = fit("y ~ x", frames.from_pandas(sample(), 3))
    with pytest.raises(DataError, match=r"x \(0 to 100\)"):
        model.predict(frames.from_pandas(at(1, 300), 2), extrapolate="raise").compute()


@pytest.mark.parametrize("parts", [1, 3, 50])
def test_extents_of_many_rows_add_up(parts):
    x = np.random.default_rng(1).uniform(0, 100, 60_000)
    x[7::33], x[5] = 9999, -999
    extent = functools.reduce(Extent.merge, map(Extent.of, np.array_split(x, parts)))
    assert extent.counts.sum() == len(x) and extent.sentinels() == {-999: 1, 9999: 1818}
    np.testing.assert_allclose(extent.gaps(), [(-899.1, -10), (110, 9009.1)], atol=0.1)


@pytest.mark.parametrize("right", ["x", "poly(x, 2)", "I(x^2)", "scale(x):z", "s(z, by=x)"])
@pytest.mark.parametrize("value", [9999, -999, 12345])
def test_a_code_in_an_ordinary_term_is_named(right, value):
    with pytest.warns(DataWarning, match=f"'x' is {value} in 9 rows"):
        prepare(f"y ~ {right}", coded(value))


@pytest.mark.parametrize("right", ["s(x)", "pmin(x, 100)", "x + I(x == 9999)", "I(x > 50)"])
def test_a_code_that_the_formula_deals_with_is_not(right):
    prepare(f"y ~ {right}", coded(9999))


def test_skewed_and_heaped_columns_hold_no_codes():
    random = np.random.default_rng(2)
    for rows in (30, 300, 3000) * 20:
        tail, rare = np.exp(2.5 * random.normal(size=rows)), random.uniform(size=rows) < 0.05
        doses = 10.0 ** random.integers(5, size=rows)
        for x in (tail, tail.round(), tail * rare, 500.0 * rare, (1e4 + tail) * ~rare, doses):
            assert not Extent.of(x).sentinels()
