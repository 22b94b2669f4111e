"""Dask DataFrames, in one process and on a cluster on loopback."""

import operator
import os
import pickle
import re

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster
from numpy.testing import assert_allclose, assert_array_equal

import panne
from panne.design.arrays import Term
from panne.design.distributed import Lazy, map_rows
from panne.design.prepare import prepare
from panne.errors import DataError, PanneError

FORMULA = "s(x) + s(z) + s(noise) + s(g) + f"


def sample(n=4000):
    """Sorted by x, so that each partition sees its own range, and the last its own levels."""
    random = np.random.default_rng(0)
    x, z = np.sort(random.random(n)), random.random(n)
    frame = pd.DataFrame({"x": x, "z": z, "noise": random.random(n), "w": random.integers(0, 4, n)})
    frame["f"] = np.where(x > 0.97, "a", random.choice(["b", "c"], n))
    frame["g"] = np.where(x > 0.98, "p", random.choice(list("qrs"), n))
    frame["t"] = pd.date_range("2020", periods=n, freq="h")
    signal = np.sin(6 * x) + z + 0.5 * (frame.f == "c") + 0.5 * (frame.g == "r")
    frame["y"] = signal + random.normal(0, 0.3, n)
    frame["count"] = random.poisson(np.exp(signal))
    frame["event"] = np.where(random.logistic(size=n) < 2 * signal - 1, "yes", "no")
    frame.loc[10:19, "z"] = np.nan
    return frame


def split(frame):
    """Make partitions of which two are empty and one has no complete row."""
    cuts = [0, 0, 10, 20, len(frame) // 3, len(frame) // 3, len(frame) * 2 // 3, len(frame)]
    pieces = [frame.iloc[start:stop] for start, stop in zip(cuts, cuts[1:], strict=False)]
    return dd.from_map(operator.getitem, [pieces] * len(pieces), range(len(pieces)), meta=frame[:0])


def gather(partitions, part):
    return np.concatenate(partitions.reduce(lambda design: [part(design)], operator.add))


@pytest.fixture
def serial():
    with dask.config.set(scheduler="synchronous"):
        yield


@pytest.mark.usefixtures("serial")
class TestDesign:
    @pytest.mark.parametrize(
        ("formula", "role"),
        [
            (f"y ~ {FORMULA} + s(t) + offset(log1p(w))", "numeric"),
            ("event ~ s(z, by=f) + scale(x):C(w) + I(z - mean(z)) + poly(x, 2, raw=T)", "binary"),
            ("cbind(count, w) ~ s(x, z) + I(x > max(z) / 2)", "binary"),
            ("I(1 + (x > 0.9)) ~ s(z)", "binary"),
        ],
    )
    def test_partitions_join_to_the_design_in_memory(self, formula, role):
        frame = sample(600)
        whole, lazy = (
            prepare(formula, data, response=role, weights="w") for data in (frame, split(frame))
        )
        assert lazy.design is None and lazy.index is None
        for name in ("terms", "variables", "ordinary_names", "classes"):
            assert getattr(lazy.spec, name) == getattr(whole.spec, name)
        for name in ("rows_used", "rows_dropped", "rows_weightless"):
            assert getattr(lazy, name) == getattr(whole, name)

        def table(design):
            return np.column_stack(
                [design.response, design.weights, design.ordinary, *design.columns]
            )

        assert_allclose(gather(lazy.partitions, table), table(whole.design), atol=1e-12)

    def test_categories_known_and_unknown(self):
        frame = sample(600)
        declared = frame.astype({"f": pd.CategoricalDtype(["z", "c", "a", "b"])})
        for data, levels in [
            (dd.from_pandas(declared, 4), ("c", "a", "b")),
            (split(frame).astype({"f": "category"}), ("a", "b", "c")),
        ]:
            prepared = prepare("y ~ s(f)", data)
            assert prepared.spec.variables[0].levels == levels
            codes = gather(prepared.partitions, lambda design: design.columns[0])
            assert_array_equal(np.array(levels)[codes], frame.f)

    def test_labels_of_unknown_categories(self):
        data = split(sample(600)).astype({"event": "category"})
        assert prepare("event ~ x", data, response="binary").spec.classes == ("no", "yes")

    @pytest.mark.parametrize(("right", "passes"), [("s(x) + f", 1), ("scale(x) + center(z)", 2)])
    def test_passes_are_few_and_no_rows_are_kept(self, tmp_path, right, passes):
        def load(seed):
            with open(tmp_path / "log", "a") as log:
                log.write(".")
            return sample(5000)

        prepared = prepare(f"y ~ {right}", dd.from_map(load, range(3), meta=sample(30)[:0]))
        extended = prepared.with_terms([Term("s(again)", (0,))])
        assert len((tmp_path / "log").read_text()) == 3 * passes
        assert len(pickle.dumps(prepared.spec)) < 2000
        assert extended.partitions.reduce(lambda d: d.terms, max) == extended.spec.terms

    @pytest.mark.parametrize("count", [1, 4, 5, 23])
    def test_summaries_are_combined_in_order(self, count):
        pieces = Lazy.of(dd.from_pandas(pd.DataFrame({"a": range(count)}), count))
        assert pieces.map(lambda piece: piece.a).reduce(list, operator.add) == list(range(count))

    @pytest.mark.parametrize(
        ("right", "weights", "message"),
        [
            ("poly(x, 2)", None, "poly(x, 2) cannot be learnt in one pass"),
            ("I(x - median(x))", None, "median(x) cannot be learnt"),
            ("scale(x - min(x))", None, "scale(x - min(x)) cannot be learnt"),
            ("x", np.ones(600), "name of a column"),
            ("s(xx)", None, "no column 'xx'"),
            ("s(log(w))", None, "s(log(w)) is infinite or undefined in {zeros} rows"),
            ("scale(log(w))", None, "undefined in {zeros} rows"),
        ],
    )
    def test_refusals(self, right, weights, message):
        frame = sample(600)
        message = message.format(zeros=(frame.w == 0).sum())
        with pytest.raises(PanneError, match=re.escape(message)):
            prepare(f"y ~ {right}", split(frame), weights=weights)

    def test_a_level_per_row_is_refused(self):
        with pytest.raises(DataError, match="more than 5,000 levels"):
            prepare("y ~ C(x)", split(sample(6000)))

    def test_map_rows_is_lazy_and_reads_only_the_named_columns(self):
        frame = sample(600)
        totals = map_rows(split(frame), lambda d: d.sum(axis=1), pd.Series([0.0]), ["x", "noise"])
        assert isinstance(totals, dd.Series)
        pd.testing.assert_series_equal(totals.compute(), frame.x + frame.noise)
        with pytest.raises(DataError, match="no column 'xx'"):
            map_rows(split(frame), len, pd.Series([0.0]), ["xx"])


@pytest.fixture(scope="module")
def client():
    cluster = LocalCluster(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None, silence_logs=50
    )
    with cluster, Client(cluster) as connected:
        yield connected


@pytest.fixture(scope="module")
def parquet(tmp_path_factory, client):
    folder = tmp_path_factory.mktemp("parquet")
    # Each pass costs one task per partition; the empty partitions are tested without a cluster.
    dd.from_pandas(sample(), 2).to_parquet(folder, compute_kwargs={"scheduler": "synchronous"})
    return dd.read_parquet(folder)


@pytest.mark.parametrize(
    ("response", "options"), [("y", {"weights": "w"}), ("event", {"family": "binomial"})]
)
@pytest.mark.filterwarnings("ignore::panne.errors.ExtrapolationWarning")  # in rows of weight 0
def test_a_cluster_predicts_as_pandas_does(parquet, response, options):
    frame, formula = sample(), f"{response} ~ {FORMULA}"
    lazy, whole = (panne.fit(formula, data, **options) for data in (parquet, frame))
    assert (lazy.selected, lazy.nobs) == (whole.selected, whole.nobs)
    predicted, expected = lazy.predict(parquet), whole.predict(frame)
    assert isinstance(predicted, dd.Series)
    assert_allclose(predicted.compute(), expected, atol=0.01 * expected.std())


def test_losing_a_worker_does_not_change_the_fit(client, tmp_path):
    frame, log = sample(), tmp_path / "log"

    def load(start, crash_at):
        with open(log, "a") as file:
            file.write(".")
        if crash_at and log.stat().st_size >= crash_at:
            try:
                (tmp_path / "crashed").touch(exist_ok=False)
                os._exit(1)
            except FileExistsError:
                pass
        return frame[start : start + 1000]

    def fit(crash_at):
        data = dd.from_map(load, range(0, 4000, 1000), crash_at=crash_at, meta=frame[:0])
        return panne.fit(f"y ~ {FORMULA}", data).predict(frame)

    calm = fit(None)
    shaken = fit(log.stat().st_size * 3 // 2)  # halfway through the second fit
    assert (tmp_path / "crashed").exists()
    assert_array_equal(shaken, calm)
