"""A small plasmode simulation on the bundled tables; `benchmarks.plasmode` runs a large one."""

import numpy as np
import pandas as pd
import pytest
from scipy.stats import binom

import panne
from benchmarks.plasmode import score_fit, simulate_response

FIT_COUNT = 80


def simulate_fits(fit_count):
    tables = [panne.datasets.load(name) for name in ("breast_cancer", "concrete_slump")]
    tables = [table.select_dtypes("number").astype(float) for table in tables]
    simulations = (
        simulate_response(tables[seed % 2], np.random.default_rng(seed))
        for seed in range(fit_count)
    )
    return pd.DataFrame(score_fit(simulation) for simulation in simulations if simulation)


def check_calibration(scores):
    """Fail if a count is improbable under its nominal rate."""
    counts = {
        "p < 0.05": ((scores.p_value < 0.05).sum(), 0.05),
        "p < 0.001": ((scores.p_value < 0.001).sum(), 0.001),
        "misses": (round((1 - scores.slope_coverage).sum()), 0.05),
    }
    for name, (count, rate) in counts.items():
        assert count <= binom.isf(0.005, len(scores), rate), name


def test_tests_and_intervals_are_calibrated_on_real_predictors():
    scores = simulate_fits(FIT_COUNT)
    assert len(scores) > 0.9 * FIT_COUNT
    check_calibration(scores)


def test_check_fails_on_anticonservative_p_values():
    scores = pd.DataFrame({"p_value": np.linspace(0, 1, FIT_COUNT) ** 3, "slope_coverage": 1.0})
    with pytest.raises(AssertionError, match=r"p < 0\.05"):
        check_calibration(scores)
