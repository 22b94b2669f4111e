"""``df=`` and ``max_df=``."""

import numpy as np
import pandas as pd
import pytest
from scipy.interpolate import make_smoothing_spline
from scipy.optimize import brentq

import panne
from panne import fit


def wave(rows=600):
    random = np.random.default_rng(0)
    data = pd.DataFrame(random.random((rows, 2)), columns=list("xz"))
    data["y"] = np.sin(12 * data.x) + (0.1 + data.x) * random.normal(size=rows)
    return data.assign(count=random.poisson(np.exp(np.sin(12 * data.x))), f=data.z > 0.5)


@pytest.mark.parametrize(
    ("formula", "family", "edf"),
    [
        ("y ~ s(x, df=1) + s(z, df=2.5)", "gaussian", [1, 2.5]),
        ("y ~ s(x, df=70)", "gaussian", [70]),
        ("y ~ x + s(x, df=5)", "gaussian", [5]),
        ("y ~ s(x, by=f, df=6)", "gaussian", [6, 6]),
        ("y ~ s(x, period=0.5236, df=4)", "gaussian", [4]),
        ("y ~ s(x, df=6)", "quantile", [6]),
        ("count ~ s(x, df=6) + s(z, df=3)", "poisson", [6, 3]),
    ],
)
def test_a_term_has_the_degrees_of_freedom_that_it_is_given(formula, family, edf):
    np.testing.assert_allclose(fit(formula, wave(), family=family).summary().terms.edf, edf, 0.003)


def test_the_curve_is_near_the_smoothing_spline():
    data = wave(120).assign(x=np.linspace(0, 1, 120))
    data["y"] += 3 * np.sin(9 * data.x)

    def smoother(log_penalty):
        fits = [make_smoothing_spline(data.x, e, lam=np.exp(log_penalty)) for e in np.eye(120)]
        return np.column_stack([spline(data.x) for spline in fits])

    # Its trace counts the intercept.
    expected = smoother(brentq(lambda v: smoother(v).trace() - 8, -9, -3, xtol=0.05)) @ data.y
    assert np.std(fit("y ~ s(x, df=7)", data).predict(data) - expected) < 0.05 * expected.std()


def test_a_limit_binds_only_when_it_is_reached():
    data = wave()
    free, loose = fit("y ~ s(x) + s(z)", data), fit("y ~ s(., max_df=30)", data[["x", "z", "y"]])
    np.testing.assert_allclose(loose.predict(data), free.predict(data))
    tight = fit("y ~ s(x, max_df=4) + s(z, max_df=4)", data)
    assert tight.selected == ["s(x)"] and 3.8 < tight.summary().terms.edf["s(x)"] < 4.01


def test_degrees_of_freedom_that_cannot_be_had_are_refused():
    with pytest.raises(panne.DataError, match=r"s\(x\): df=9 is more .* about 4"):
        fit("y ~ s(x, df=9)", wave().assign(x=lambda data: (4 * data.x).round()))
    with pytest.raises(panne.FormulaError, match="always kept"):
        fit("y ~ s(x, df=3, select=True)", wave())
