"""The error of a curve beyond the data."""

import numpy as np
import pytest

from panne import fit

pytestmark = pytest.mark.filterwarnings("ignore::panne.ExtrapolationWarning")


def test_a_curve_that_swings_may_swing_again():
    random = np.random.default_rng(0)
    x = 20 * random.random(1000)
    model = fit("y ~ s(x)", {"x": x, "y": np.sin(np.pi * x) + 0.2 * random.normal(size=1000)})
    se = model.predict({"x": [20.25, 21, 25, -1]}, interval="confidence").se
    # A wave of height 1 changes by √2·sin(πd/2) in root mean square, and by √2 at most.
    np.testing.assert_allclose(se, [0.54, 1.41, 1.41, 1.41], rtol=0.15)


def test_a_steady_trend_that_is_held_is_one_standard_error_off():
    random = np.random.default_rng(0)
    x = 10 * random.random(1000)
    y = x + 0.3 * np.sin(2 * np.pi * x) + 0.1 * random.normal(size=1000)
    se = fit("y ~ s(x)", {"x": x, "y": y}).predict({"x": [12, 16]}, interval="confidence").se
    np.testing.assert_allclose(se, [2, 6], rtol=0.15)
