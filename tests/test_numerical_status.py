"""Failures of LAPACK and of optimizers are detected, never used as results."""

import re
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

import panne
from panne.engines import lapack
from panne.engines.default.algebra import cholesky
from panne.engines.default.terms.shapes import shortest_move
from panne.engines.groupsam.calibration import calibrate

INDEFINITE = np.array([[1.0, 1e6], [1e6, 1.0]])


def test_only_one_module_imports_lapack():
    importers = [
        path.name
        for path in Path(panne.__file__).parent.rglob("*.py")
        if re.search(r"^\s*(from|import) scipy.*lapack", path.read_text("utf-8"), re.MULTILINE)
    ]
    assert importers == ["lapack.py"]


def test_indefinite_matrix_gives_no_factor():
    assert lapack.factorize_cholesky(INDEFINITE) is None
    assert lapack.solve_positive_definite(INDEFINITE, np.ones(2)) is None
    assert lapack.factorize_banded(np.array([[1.0, 1.0], [1e6, 0.0]])) is None
    with pytest.raises(panne.NumericalError, match="not positive definite"):
        cholesky(INDEFINITE)


def test_singular_triangle_raises():
    with pytest.raises(panne.NumericalError, match="dtrtri"):
        lapack.invert_lower(np.diag([1.0, 0.0]))
    with pytest.raises(panne.NumericalError, match="dtbtrs"):
        lapack.solve_banded_lower(np.array([[1.0, 0.0], [1.0, 0.0]]), np.ones((2, 1)), False)


def test_failed_calibration_raises(monkeypatch):
    def minimize(objective, start, **options):
        return SimpleNamespace(x=start, jac=start + 1, success=False, message="line search")

    monkeypatch.setattr("scipy.optimize.minimize", minimize)
    with pytest.raises(panne.NumericalError, match="line search"):
        calibrate(np.array([[-1.0], [1.0]]), np.array([0, 1]), np.ones(2))


def test_failed_shape_projection_raises(monkeypatch):
    def solve_nnls(*arguments, **options):
        raise RuntimeError("iteration limit")

    monkeypatch.setattr("scipy.optimize.nnls", solve_nnls)
    with pytest.raises(panne.NumericalError, match="iteration limit"):
        shortest_move(np.eye(2), -np.ones(2))


@pytest.mark.filterwarnings("ignore::panne.PanneWarning")
@pytest.mark.parametrize("seed", range(2))
def test_group_level_columns_are_aliased_on_many_rows(seed):
    rng = np.random.default_rng(seed)
    g = rng.integers(100, size=300_000)
    data = pd.DataFrame(
        {
            "g": pd.Categorical(g),
            "rate": rng.choice([0.1, 0.2, 0.3], 100)[g],
            "urban": rng.choice([0.3, 0.7], 100)[g],
            "x": rng.normal(size=len(g)),
        }
    )
    model = panne.fit("y ~ g + rate + urban + x", data.assign(y=data.x + rng.normal(size=len(g))))
    assert list(model.params.index[model.params.isna()]) == ["rate", "urban"]
    assert model.bse.max() < 0.1


def test_sweep_recovers_from_corrupted_updates(monkeypatch):
    data = panne.datasets.example2(200, 5).data
    expected = panne.fit("y ~ s(.)", data).predict()
    # Every update now counts as inaccurate, so each term's cavity is factorized anew.
    monkeypatch.setattr("panne.engines.default.solver.sweep._MAX_UPDATE_ERROR", -1.0)
    np.testing.assert_allclose(panne.fit("y ~ s(.)", data).predict(), expected, atol=1e-6)


@pytest.mark.filterwarnings("ignore::panne.PanneWarning")
def test_tabulated_pair_has_information_wherever_it_has_a_score():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"x": rng.lognormal(size=9000), "f": rng.choice(list("abcdef"), 9000)})
    data["x"] *= data.groupby("f").ngroup() ** 2 + 1
    mean = data.x * (data.f < "d")
    data["y"] = mean + np.sqrt(mean + 0.01) * rng.normal(size=9000)
    model = panne.fit("y ~ s(x) + s(f)", data, interactions="auto")
    assert (
        model.converged and model.predict(data, interval="confidence").se.max() < np.ptp(mean) / 4
    )
