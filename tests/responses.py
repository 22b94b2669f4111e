"""Data and stored values that the tests of survival, classes and distributions share."""

import functools
from pathlib import Path

import numpy as np
import pandas as pd

FOLDER = Path(__file__).parent / "references"


@functools.cache
def reference_data():
    return pd.read_csv(FOLDER / "responses_data.csv")


def from_r(case):
    """Return the values that references/responses.R has stored for a fit, by name."""
    table = pd.read_csv(FOLDER / "responses_fits.csv").query("case == @case")
    return {name: own["value"].to_numpy() for name, own in table.groupby("name")}


def simulated(rows, seed=0):
    """Return predictors, of which a and b make the signal, and a generator for the response."""
    rng = np.random.default_rng(seed)
    data = pd.DataFrame(rng.random((rows, 3)), columns=["a", "b", "c"])
    data["f"] = rng.choice(["u", "v"], rows)
    data["signal"] = np.sin(6 * data["a"]) + 1.5 * (data["b"] - 0.5)
    return data, rng


def same(actual, expected, tolerance=1e-5):
    np.testing.assert_allclose(np.ravel(actual), np.ravel(expected), tolerance, tolerance)
