"""Autocorrelated noise, asked for or not, and forecasts."""

import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter

from panne import ExtrapolationWarning, PanneOptions, fit


def series(rho, seed=0, rows=500):
    rng, t = np.random.default_rng(seed), np.arange(rows)
    noise = lfilter([1], [1, -rho], rng.normal(0, 0.6 * np.sqrt(1 - rho**2), rows + 100))[100:]
    truth = np.sin(2 * np.pi * t / rows)
    count = rng.poisson(np.exp(2 + truth + noise))
    return pd.DataFrame({"u": t / 7, "truth": truth, "y": truth + noise, "count": count})


@pytest.mark.parametrize("rho", [0.4, 0.8])
def test_autocorrelation_is_found_unasked(rho):
    covered = []
    for seed in range(8):
        data = series(rho, seed)
        model = fit("y ~ s(u)", data)
        (effect,), found = model.solution.random, model.predict(data, interval="confidence")
        assert abs(effect.correlations[0, 0] - rho) < 0.12 and model.solution.components[0].edf < 8
        covered.append(np.mean((found.lower < data.truth) & (data.truth < found.upper)))
    assert np.mean(covered) > 0.88 and "ar(u) was added" in model.summary().as_text()
    assert not fit("y ~ s(u)", data, options=PanneOptions(autocorrelation=False)).solution.random


@pytest.mark.parametrize(
    "curve",
    [
        lambda x: np.sin(6 * x),
        lambda x: np.sqrt(x * (1 - x)) * np.sin(3 / (x + 0.08)) * 4,
        lambda x: np.floor(9 * x) % 3,
        lambda x: np.sin(100 * x),
        lambda x: 3 * np.exp(-(((x[:, None] - [0.2, 0.27, 0.6, 0.9]) / 0.006) ** 2)).sum(axis=1),
    ],
)
def test_a_rough_curve_on_an_even_grid_is_still_a_curve(curve):
    x = np.linspace(0, 1, 1000)
    model = fit("y ~ s(t)", {"t": x, "y": curve(x) + np.random.default_rng(0).normal(0, 0.4, 1000)})
    assert not model.solution.random and np.mean((model.fittedvalues - curve(x)) ** 2) < 0.025


def test_counts_keep_their_mean_and_a_smooth_trend():
    data = series(0.7)
    for formula in ("count ~ s(u)", "count ~ s(u) + ar(u)"):
        model = fit(formula, data, family="poisson")
        assert model.variance_components().sd[0] == pytest.approx(0.6, abs=0.12)
        assert model.solution.components[0].edf < 7
        assert model.fittedvalues.sum() == pytest.approx(data["count"].sum(), rel=0.07)


def test_tied_missing_and_unordered_times():
    data, rng = series(0.8), np.random.default_rng(1)
    twice = pd.concat([data, data]).assign(y=lambda d: d.y + rng.normal(0, 0.3, 1000))
    twice = twice.assign(u=twice.u.mask(rng.random(1000) < 0.1)).sample(frac=1, random_state=0)
    model = fit("y ~ s(u) + ar(u)", twice)
    assert model.solution.random[0].correlations[0, 0] == pytest.approx(0.8, abs=0.08)
    assert model.solution.details["dispersion"] == pytest.approx(0.09, rel=0.2)


def test_a_forecast_starts_from_the_last_value_and_widens():
    data = series(0.9, 3).assign(day=pd.date_range("2020-01-01", periods=500))
    model = fit("y ~ s(day) + ar(day)", data)
    ahead = pd.DataFrame({"day": data.day.max() + pd.to_timedelta([1, 5, 30, 300], "D")})
    with pytest.warns(ExtrapolationWarning):
        found = model.predict(ahead, interval="prediction")
    widths = (found.upper - found.lower).to_numpy()
    assert np.all(np.diff(widths) > 0) and widths[0] == pytest.approx(3.92 * 0.26, rel=0.25)
    assert found.fit[0] == pytest.approx(
        model.fittedvalues.iloc[-1] + 0.9 * model.resid.iloc[-1], abs=0.06
    )


def test_the_diagnostics_show_autocorrelation_beside_what_is_expected():
    data = series(0.7).rename(columns={"u": "time"})
    plain, serial = (fit(f"y ~ truth + time{own}", data) for own in ("", " + ar(time)"))
    assert plain.autocorrelation().eval("correlation > upper")[:3].all()
    assert serial.autocorrelation().eval("lower < correlation < upper")[:3].all()
    assert len(serial.plot_diagnostics().axes) == 5
    assert len(fit("y ~ truth", data).plot_diagnostics().axes) == 4
