"""How the rows are split into partitions does not change a fit."""

import pickle

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose

from panne import DataError, DataWarning, FormulaError, fit

LEVELS = ["low", "medium", "high", "extreme"]


@pytest.fixture(autouse=True)
def use_synchronous_scheduler():
    with dask.config.set(scheduler="synchronous"):
        yield


@pytest.fixture
def frame():
    rng = np.random.default_rng(0)
    x, code = rng.uniform(size=600), np.arange(600) % 4
    levels = pd.Categorical.from_codes(code, LEVELS, ordered=True)
    return pd.DataFrame({"x": x, "f": levels, "y": code + rng.normal(size=600)})


def split_by_levels(frame, subsets, is_known=False):
    parts = [frame[frame.f.isin(subset)] for subset in subsets]
    delayed = [
        dask.delayed(part.assign(f=part.f.cat.set_categories(subset)))
        for part, subset in zip(parts, subsets, strict=True)
    ]
    meta = frame[:0] if is_known else dd.utils.clear_known_categories(frame[:0])
    return dd.from_delayed(delayed, meta, verify_meta=False), pd.concat(parts)


@pytest.mark.parametrize("formula", ["y ~ as.numeric(f)", "y ~ f", 'y ~ I(f > "medium")'])
@pytest.mark.parametrize(
    ("subsets", "is_known"),
    [
        ([["low", "extreme"], ["medium", "high"], ["high", "extreme"], ["low", "medium"]], False),
        ([["medium", "extreme"], LEVELS], False),
        ([["extreme"], ["low", "high"], ["medium"]], True),
    ],
)
def test_subsets_of_categories_keep_the_declared_order(frame, formula, subsets, is_known):
    partitioned, combined = split_by_levels(frame, subsets, is_known)
    assert_allclose(fit(formula, partitioned).params, fit(formula, combined).params)


@pytest.mark.parametrize("subsets", [[LEVELS[:2], LEVELS[2:]], [LEVELS, LEVELS[::-1]]])
def test_undetermined_order_is_refused_until_it_is_set(frame, subsets):
    partitioned, combined = split_by_levels(frame, subsets)
    for formula in "y ~ f", "y ~ as.numeric(f)":
        with pytest.raises(DataError, match="set_categories"):
            fit(formula, partitioned)
    partitioned["f"] = partitioned.f.cat.set_categories(LEVELS, ordered=True)
    assert_allclose(fit("y ~ f", partitioned).params, fit("y ~ f", combined).params)


@pytest.mark.parametrize("function", [lambda t: t - t.mean(), np.cumsum, lambda t: t / t.max()])
@pytest.mark.parametrize("is_constant_per_partition", [False, True])
def test_function_of_other_rows_is_refused(frame, function, is_constant_per_partition):
    if is_constant_per_partition:
        frame["x"] = 1.0 + np.arange(600) // 100
    with pytest.raises(FormulaError, match="depends on other rows"):
        fit("y ~ z(x)", dd.from_pandas(frame, 6), functions={"z": function})


def test_row_wise_function_is_accepted_beside_missing_values(frame):
    frame.loc[:99, "x"] = np.nan
    actual = fit("y ~ z(scale(x)) + f", dd.from_pandas(frame, 6), functions={"z": np.exp}).params
    assert_allclose(actual, fit("y ~ exp(scale(x)) + f", frame).params)


@pytest.mark.parametrize("interactions", [0, 1])
def test_outlying_residual_is_removed_as_in_memory(frame, interactions):
    frame["z"] = np.random.default_rng(1).uniform(size=600)
    frame["y"] = 0.3 * frame.y + 300 * np.sin(5 * frame.x) + 10 * frame.x * frame.z
    frame.loc[250, "y"] += 200
    models = []
    for data in frame, dd.from_pandas(frame, 4):
        with pytest.warns(DataWarning, match="row 250"):
            models.append(fit("y ~ s(x) + s(z) + f", data, interactions=interactions))
    assert [model.outliers.tolist() for model in models] == [[250], [250]]
    assert_allclose(models[1].scale, models[0].scale, rtol=0.02)


def test_string_view_column_is_text(frame):
    frame["label"] = np.where(frame.y > 1, "yes", "no")
    frame.loc[3, "x"] = np.nan
    dtype = pd.ArrowDtype(pa.string_view())
    views = frame.assign(label=pd.array(frame.label.tolist(), dtype))
    with dask.config.set({"dataframe.convert-string": False}):
        partitioned = dd.from_pandas(views, 2, sort=False)
    actual, expected = (
        fit("label ~ g(x)", data, family="binomial", functions={"g": np.exp})
        for data in (partitioned, frame)
    )
    assert_allclose(actual.params, expected.params)
    assert (
        actual.predict(frame[4:], "class").tolist() == expected.predict(frame[4:], "class").tolist()
    )


def test_serialized_prediction_keeps_unused_categories(frame):
    frame["label"] = pd.Categorical.from_codes(2 * (frame.y > 1), ["no", "unused", "yes"])
    model = fit("label ~ f", frame, family="binomial")
    prediction = pickle.loads(pickle.dumps(model.predict(dd.from_pandas(frame, 3), "class")))
    pd.testing.assert_series_equal(prediction.compute(), model.predict(frame, "class"))
