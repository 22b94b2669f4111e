"""Bands for shares of trials, some of which have no event."""

import numpy as np
import pandas as pd
from scipy.special import expit

from panne import fit


def test_grouped_rows_have_the_bands_of_their_trials():
    random = np.random.default_rng(0)
    x = np.repeat(np.linspace(0, 1, 40), 25)
    rows = pd.DataFrame({"x": x, "y": random.random(1000) < expit(2 * np.sin(5 * x) - 2)})
    groups = rows.groupby("x", as_index=False).y.mean().assign(trials=25)
    assert (groups.y == 0).any()
    single = fit("y ~ s(x)", rows, family="binomial")
    grouped = fit("y ~ s(x)", groups, family="binomial", weights="trials")
    expected, found = (model.partial_dependence("s(x)").se for model in (single, grouped))
    np.testing.assert_allclose(found, expected, rtol=0.25)
