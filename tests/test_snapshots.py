"""Inputs are evaluated once, and a model is isolated from later changes to them."""

import inspect
import pickle

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal

import panne
from panne import DataError, OptionError, fit
from panne.design import snapshot

ROW_COUNT = 200


def make_columns():
    rng = np.random.default_rng(0)
    x, z, u = rng.uniform(size=(3, ROW_COUNT))
    y = np.sin(5 * x) + np.exp(2 * z - 3) * rng.normal(size=ROW_COUNT)
    return {
        "x": x,
        "z": z,
        "u": u,
        "y": y,
        "w": 0.1 + 5 * x**3,
        "g": (u > 0.5).astype(int),
        "time": rng.exponential(np.exp(-2 * x)),
        "event": (rng.uniform(size=ROW_COUNT) < 0.8).astype(int),
        "grade": np.digitize(y + rng.normal(size=ROW_COUNT), [-0.3, 0.6]),
    }


def make_shuffling_frame(columns, evaluations):
    """Return a LazyFrame whose row order differs in each evaluation, which it records."""

    def shuffle_rows(frame):
        evaluations.append(len(frame))
        return frame if len(evaluations) == 1 else frame.sample(len(frame), shuffle=True, seed=1)

    frame = pl.DataFrame(columns)
    return frame.lazy().map_batches(shuffle_rows, schema=frame.schema, streamable=False)


MODELS = {
    "weighted": ("y ~ s(x) + s(z) + C(g)", {"weights": "w"}),
    "mixed": ("y ~ s(x) + (1 | g)", {}),
    "distribution": (["y ~ s(x)", "sigma ~ s(z)"], {}),
    "quantiles": ("y ~ s(x)", {"family": "quantile", "tau": [0.3, 0.7]}),
    "cox": ("Surv(time, event) ~ s(x) + strata(g)", {"family": "cox"}),
    "ordinal": ("grade ~ s(x)", {"family": "ordinal"}),
    "classifier": ("grade ~ s(x)", {"method": "sam"}),
}


@pytest.mark.parametrize("name", MODELS)
def test_lazy_frame_is_evaluated_once_per_call(name):
    (formula, arguments), columns, evaluations = MODELS[name], make_columns(), []
    model = fit(formula, make_shuffling_frame(columns, evaluations), **arguments)
    expected = fit(formula, columns, **arguments)
    assert_allclose(model.predict(columns), expected.predict(columns))
    assert_allclose(model.update().predict(), expected.predict())
    assert len(evaluations) == 1

    calls = [
        (method_name, {"resamples": 2} if method_name == "selection_frequencies" else {})
        for method_name, method in inspect.getmembers(type(model), inspect.isfunction)
        if not method_name.startswith("_") and method_name != "stability"
        if "data" in method.__code__.co_varnames
    ]
    calls += [
        ("predict", {"interval": "prediction"}),
        ("predict", {"type": "cdf"}),
        ("draws", {"type": "observation", "n": 2}),
        ("calibration", {"by": "u"}),
        ("marginal_effects", {"by": "g"}),
    ]
    checked_count = 0
    for method_name, options in calls:
        evaluations.clear()
        try:
            getattr(model, method_name)(data=make_shuffling_frame(columns, evaluations), **options)
        except TypeError, AttributeError, OptionError:  # this kind of model lacks the query
            continue
        assert len(evaluations) == 1, (method_name, options)
        checked_count += 1
    assert checked_count >= 2


def test_outlier_in_lazy_frame_is_removed_from_its_own_row():
    columns = make_columns()
    columns["y"][17] = -999
    with pytest.warns(panne.DataWarning, match="row 17"):
        model = fit("y ~ s(x)", make_shuffling_frame(columns, []))
    expected = fit("y ~ s(x)", pd.DataFrame(columns).drop(index=17))
    assert_allclose(model.fittedvalues, expected.fittedvalues)


def test_duckdb_relation_is_read_once():
    columns = make_columns()
    with duckdb.connect() as connection:
        connection.from_arrow(pa.table(columns)).create("observations")
        relation = connection.sql("FROM observations ORDER BY random()")
        model = fit(["y ~ s(x)", "sigma ~ s(z)"], relation)
    expected = fit(["y ~ s(x)", "sigma ~ s(z)"], columns)
    assert_allclose(model.update().predict(columns), expected.predict(columns), atol=1e-4)


WRAPPERS = {
    "dict": dict,
    "pandas": lambda columns: pd.DataFrame(columns, copy=False),
    "series": lambda columns: {name: pd.Series(v, copy=False) for name, v in columns.items()},
    "polars": pl.DataFrame,
    "polars series": lambda columns: {name: pl.Series(v) for name, v in columns.items()},
    "lazy": pl.LazyFrame,
    "arrow": pa.table,
    "arrow pandas": lambda columns: pa.table(columns).to_pandas(types_mapper=pd.ArrowDtype),
    "arrow arrays": lambda columns: {name: pa.array(v) for name, v in columns.items()},
}


@pytest.mark.parametrize("is_large", [False, True])
@pytest.mark.parametrize("wrapper", WRAPPERS)
def test_editing_wrapped_arrays_changes_no_answer(wrapper, is_large, monkeypatch):
    if is_large:
        monkeypatch.setattr(snapshot, "_MAX_FULL_COPY_CELLS", 0)
    columns, change = make_columns(), ". ~ ." if is_large else ". ~ . + u"
    weights = columns["w"].copy()
    model = fit("y ~ s(x) + z", WRAPPERS[wrapper](columns), weights=weights)
    effects, params = model.marginal_effects(), model.update(change).params
    for values in (*columns.values(), weights):
        values[:50] = values[50:100]
    assert_frame_equal(model.marginal_effects(), effects)
    assert_allclose(model.update(change).params, params)


@pytest.mark.parametrize("max_cells", [0, 10**6])
def test_editing_frames_and_files_changes_no_answer(tmp_path, monkeypatch, max_cells):
    monkeypatch.setattr(snapshot, "_MAX_FULL_COPY_CELLS", max_cells)
    path, eager, table = tmp_path / "data.parquet", pl.DataFrame(make_columns()), make_columns()
    eager.write_parquet(path)
    frame, records = pd.DataFrame(table), pd.DataFrame(table).to_records(index=False)
    rows, lists = frame.to_dict("records"), frame.to_dict("list")
    sources = eager, pl.scan_parquet(path), frame, records, rows, lists
    models = [fit("y ~ x", data) for data in sources]
    eager[0, "u"] = frame.loc[0, "u"] = records.u[0] = rows[0]["u"] = lists["u"][0] = 50.0
    frame.index.name = "renamed"
    eager.write_parquet(path)
    for model in models:
        assert_allclose(model.update(". ~ . + u").params, fit("y ~ x + u", table).params)
        assert model.fittedvalues.index.name is None


def test_editing_category_codes_changes_no_answer():
    columns = make_columns()
    codes = columns["g"].astype(np.uint8)
    table = pa.table(columns | {"g": pa.DictionaryArray.from_arrays(codes, ["a", "b"])})
    frame = pl.DataFrame(columns | {"g": pl.Series(codes).cat.to(pl.Enum(["a", "b"]))})
    models = [fit("y ~ g", data) for data in (table, frame)]
    codes[:100] = 0
    for model in models:
        assert_allclose(model.update().params, model.params)


def test_editing_groups_and_functions_changes_no_answer():
    columns, functions, groups = make_columns(), {"f": np.square}, {"first": ["x"]}
    regression = fit("y ~ f(x)", columns, functions=functions)
    classifier = fit("grade ~ .", columns, groups=groups, method="sam")
    functions["f"] = np.sqrt
    groups["first"][0], groups["second"] = "u", ["z"]
    assert_allclose(regression.predict(columns), regression.fittedvalues)
    assert classifier.update().importance.equals(classifier.importance)


@pytest.mark.parametrize("wrapper", ["dict", "pandas", "polars", "arrow"])
def test_large_frame_is_not_copied_beyond_the_design(wrapper, monkeypatch):
    monkeypatch.setattr(snapshot, "_MAX_FULL_COPY_CELLS", 0)
    columns = make_columns()
    model = fit("y ~ s(x)", WRAPPERS[wrapper](columns))
    assert np.shares_memory(np.asarray(model._data["x"]), model._model.rows()[0].columns[0])
    assert np.shares_memory(np.asarray(model._data["u"]), columns["u"]) == (wrapper != "dict")


def test_array_weights_are_refused_for_other_rows():
    frame = pd.DataFrame(make_columns())
    model = fit("y ~ x", frame, weights=frame.w.to_numpy())
    reordered = frame.sort_values("y")
    for data in reordered, reordered.reset_index(drop=True), pl.from_pandas(reordered), frame[:50]:
        with pytest.raises(DataError, match="pass weights="):
            model.update(data=data)
    assert_allclose(model.update(data=reordered, weights=reordered.w).params, model.params)
    assert_allclose(model.update(data=frame.assign(extra=1)).params, model.params)


def test_array_weights_apply_to_equal_rows_with_a_nested_column():
    frame = pd.DataFrame(make_columns())
    frame["tags"] = [np.arange(1 + row % 3) for row in range(ROW_COUNT)]
    model = fit("y ~ x", frame, weights=frame.w.to_numpy())
    assert_allclose(
        model.update(data=frame.assign(tags=frame.tags.map(np.copy))).params, model.params
    )


def test_series_weights_follow_the_index_only_for_the_fitted_rows():
    frame = pd.DataFrame(make_columns())
    weights = frame.pop("w")
    model, reordered = fit("y ~ x", frame, weights=weights), frame.sort_values("y")
    assert_allclose(model.update(data=reordered).params, model.params)
    with pytest.raises(DataError, match="pass weights="):
        model.update(data=reordered.reset_index(drop=True))


def test_weights_that_equal_a_column_follow_that_column():
    frame = pd.DataFrame(make_columns())
    model = fit("y ~ x", frame, weights=frame.w)
    reordered = frame.sort_values("y", ignore_index=True)
    assert_allclose(model.update(data=reordered).params, model.params)


def test_marginal_effects_of_other_rows_require_their_weights(tmp_path):
    frame = pd.DataFrame(make_columns())
    model = fit("y ~ s(x)", frame, weights=frame.w.to_numpy())
    model.save(tmp_path / "model")
    expected, reordered = model.marginal_effects("x"), frame.sort_values("y")
    for other in model, panne.load(tmp_path / "model"), pickle.loads(pickle.dumps(model)):
        with pytest.raises(DataError, match="pass weights="):
            other.marginal_effects("x", data=reordered)
        for weights in "w", frame.w, reordered.w.to_numpy():
            assert_frame_equal(
                other.marginal_effects("x", data=reordered, weights=weights), expected
            )
    slope = panne.load(tmp_path / "model").marginal_effects("x", data=frame, weights=1).estimate
    difference = model.predict(frame.assign(x=frame.x - 1e-7), extrapolate="linear")
    assert_allclose(slope, (model.fittedvalues - difference).mean() / 1e-7, rtol=1e-2)


def test_loaded_model_reruns_its_path_with_array_weights(tmp_path):
    frame = pd.DataFrame(make_columns())
    model = fit("y ~ s(x)", frame, weights=frame.w.to_numpy())
    model.save(tmp_path / "model")
    with pytest.raises(DataError, match="pass weights="):
        panne.load(tmp_path / "model").at(1, frame)
    actual = panne.load(tmp_path / "model").at(1, frame, weights=frame.w.to_numpy())
    assert_allclose(actual.fittedvalues, model.at(1).fittedvalues)


INDEXES = {
    "multi": lambda labels: pd.MultiIndex.from_arrays([labels, np.arange(len(labels))]),
    "categorical": pd.CategoricalIndex,
    "nested": lambda labels: pd.MultiIndex.from_arrays([pd.Categorical(labels), labels]),
    "string": lambda labels: pd.Index(labels, dtype="string[pyarrow]"),
    "dictionary": lambda labels: pd.Index(
        pd.arrays.ArrowExtensionArray(pa.array(labels).dictionary_encode())
    ),
}


@pytest.mark.parametrize(
    ("index", "name"), [*((index, "mixed") for index in INDEXES), *(("multi", n) for n in MODELS)]
)
def test_pickle_holds_only_the_fitted_rows(index, name):
    formula, arguments = MODELS[name]
    labels = [
        f"{'excluded' if row % 100 < 5 or row >= 150 else 'fitted'}{row}" for row in range(200)
    ]
    frame = pd.DataFrame(make_columns(), INDEXES[index](labels))
    is_excluded = np.char.startswith(labels, "excluded")
    frame["g"] = pd.Categorical(np.where(is_excluded, labels, frame.g.astype(str)))
    weights = frame.pop("w") * (np.arange(ROW_COUNT) >= 5)
    values = frame[["y", "z", "time"]].assign(w=weights)[is_excluded].to_numpy().ravel()
    frame.iloc[100:105, frame.columns.get_loc("x")] = np.nan
    weights = weights if index == "multi" else weights.to_numpy()[:150]
    model = fit(formula, frame.iloc[:150], **arguments | {"weights": weights})
    model.summary()
    payload = pickle.dumps(model)
    assert b"excluded" not in payload
    assert not [value for value in values if value and value.tobytes() in payload]
    assert pickle.loads(payload).predict().index.tolist() == frame.index[~is_excluded].tolist()


def test_pickle_omits_unused_categories_of_the_response():
    frame = pd.DataFrame(make_columns())
    frame["label"] = pd.Categorical.from_codes(2 * frame.event, ["no", "excluded", "yes"])
    model = fit("label ~ x", frame, family="binomial")
    expected, payload = model.predict(frame, "class"), pickle.dumps(model)
    assert b"excluded" not in payload
    assert pickle.loads(payload).predict(frame, "class").tolist() == expected.tolist()


def test_array_weights_apply_to_the_same_rows_in_another_library():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {"x": rng.random(50), "f": rng.choice(["a", "b"], 50), "y": rng.random(50)}
    )
    frame.loc[3, "x"] = np.nan
    model = panne.fit("y ~ f", frame, weights=rng.random(50))
    for rows in (pl.from_pandas(frame), frame.astype({"f": "category"})):
        pd.testing.assert_series_equal(model.update(data=rows).params, model.params)
