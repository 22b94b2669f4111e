"""A saved classifier gives away neither its rows nor their classes."""

import zipfile

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist
from sklearn.metrics import roc_auc_score

import panne
from panne import GroupSAMOptions, fit
from panne.engines.groupsam.landmarks import Rewriter

pytestmark = pytest.mark.filterwarnings("ignore::panne.errors.ExtrapolationWarning")


def sample(rows, width, seed):
    random = np.random.default_rng(seed)
    x = random.normal(size=(rows, width))
    y = 1.5 * x[:, 0] + random.normal(size=rows) > 0
    return pd.DataFrame(x).add_prefix("x").assign(y=y), x, y


def saved(frame, path, method="groupsam", **options):
    groups = {"g": list(frame.columns[:-1])}
    fit("y ~ .", frame, method=method, groups=groups, options=GroupSAMOptions(**options)).save(path)
    return panne.load(path)


@pytest.mark.parametrize("method", ["groupsam", "sam", "groupspam"])
@pytest.mark.parametrize("width", [1, 2, 10])
def test_a_file_holds_no_value_of_a_row_but_each_variables_ends(tmp_path, method, width):
    frame, x, _ = sample(200, width, 0)
    assert saved(frame, tmp_path / "m", method).selected
    numbers = np.frombuffer(zipfile.ZipFile(tmp_path / "m").read("arrays.bin"))
    numbers, inner = numbers[np.isfinite(numbers)], np.sort(x, axis=0)[1:-1]
    for values in (inner, (inner - x.mean(axis=0)) / x.std(axis=0)):
        assert np.abs(values.reshape(-1, 1) - numbers).min() > 1e-11


@pytest.mark.parametrize(("width", "kernel"), [(3, "gaussian"), (10, "gaussian"), (5, "laplacian")])
def test_landmarks_tell_neither_membership_nor_classes(tmp_path, width, kernel):
    areas, gains = [], []
    for seed in range(4):
        frame, x, y = sample(400, width, seed)
        model, member = saved(frame[:200], tmp_path / "m", kernel=kernel), np.arange(400) < 200
        part = model.solution.components[0]
        distances = cdist(part.basis.standardise(x.T, hold=False), part.basis.landmarks)
        assert distances.min() > 1e-3
        areas.append(roc_auc_score(member, -distances.min(axis=1)))
        # The nearest weight's sign must not know the rows that the model itself gets wrong.
        right = (part.weights[distances.argmin(axis=1)] > 0) == y
        wrong = model.predict(frame).to_numpy() != y
        assert right[member].mean() <= 1 - wrong[member].mean()
        gains.append(right[member & wrong].mean() - right[~member & wrong].mean())
    assert abs(np.mean(areas) - 0.5) < 0.05 and np.mean(gains) < 0.12


def test_the_means_say_nothing_that_the_weights_do_not(tmp_path):
    frame, x, _ = sample(200, 3, 1)
    part = saved(frame, tmp_path / "m").solution.components[0]
    assert abs(np.corrcoef(part.means, part.weights)[0, 1]) == pytest.approx(1)
    assert part.evaluate(x.T).mean() == pytest.approx(0, abs=1e-8)


@pytest.mark.parametrize("method", ["groupsam", "sam", "groupspam"])
@pytest.mark.parametrize("width", [1, 2])
def test_a_histogram_locates_no_row(tmp_path, method, width):
    counts = saved(sample(100, width, 2)[0], tmp_path / "m", method)._model.coverage[0].counts
    assert counts.sum() == pytest.approx(100)
    assert min(counts[counts == level].sum() for level in counts[counts > 0]) > 5 - 1e-9


def hard_cases():
    random = np.random.default_rng(3)
    x, (a, b) = random.normal(size=(1200, 3)), random.integers(12, size=(2, 1200))
    county = random.integers(100, size=1200)
    return {
        "skewed": pd.DataFrame(np.exp(x)).add_prefix("x").assign(y=x[:, 0] * x[:, 1] > 0),
        "fine": pd.DataFrame({"x": x[:, 0], "y": np.sin(8 * x[:, 0]) > 0}),
        "mixed": pd.DataFrame(
            {"a": pd.Categorical(a), "b": pd.Categorical(b), "x": x[:, 0], "y": x[:, 0] > a % 2}
        ),
        "nested": pd.DataFrame(
            {"a": pd.Categorical(county), "b": pd.Categorical(county // 4), "y": county % 3}
        ),
    }


@pytest.mark.parametrize("case", hard_cases())
def test_the_new_landmarks_give_the_fitted_function(tmp_path, monkeypatch, case):
    frame = hard_cases()[case]
    model = saved(frame[:500], tmp_path / "m")
    monkeypatch.setattr(Rewriter, "__call__", lambda self, *function: (*function, 0.0))
    on_rows = saved(frame[:500], tmp_path / "m")
    new, old = (each.predict(frame[500:], "decision").to_numpy() for each in (model, on_rows))
    assert model.selected and (new - old).std() < 0.05 * old.std()


def test_a_function_that_the_landmarks_miss_is_noted(tmp_path):
    options = {"bandwidth": 0.3, "max_rank": 20, "entry_level": 1, "lambdas": [1e-3]}
    model = saved(sample(200, 8, 4)[0], tmp_path / "m", **options)
    assert "landmarks miss" in str(model.summary())
