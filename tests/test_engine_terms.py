"""Factors, by=, cyclic and constrained curves, surfaces, and the tests of terms."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from panne import fit


def frame(n=1200, seed=0):
    random = np.random.default_rng(seed)
    data = pd.DataFrame(random.random((n, 4)), columns=list("abcd"))
    return data.assign(f=random.choice(list("pqr"), n), y=0.5 * random.normal(size=n))


def fitted_error(formula, data, truth, **arguments):
    model = fit(formula, data.assign(y=data.y + truth), **arguments)
    return model, np.mean((model.fittedvalues - truth) ** 2)


@pytest.mark.parametrize("n", [900, 4000])
def test_a_factor_is_shrunk_or_dropped_whole(n):
    data, effects = frame(n), np.random.default_rng(1).normal(size=150) * 0.3
    data["g"] = pd.Categorical(np.arange(n) % 150)
    truth = effects[np.arange(n) % 150] + data.a
    model, shrunk = fitted_error("y ~ s(g) + s(f) + s(a)", data, truth)
    assert model.selected == ["s(g)", "s(a)"]
    assert shrunk < fitted_error("y ~ g + s(a)", data, truth)[1] < 0.25 * 200 / n
    assert model.at(len(model.path) - 1).summary().terms.status["s(g)"] == "factor"


@pytest.mark.parametrize("n", [1200, 4000])
def test_one_curve_per_level(n):
    data = frame(n)
    truth = np.select([data.f == "p", data.f == "q"], [np.sin(7 * data.a), 3 + 2 * data.a], -1.0)
    model, error = fitted_error("y ~ s(a, by=f)", data, truth)
    assert model.selected == ["s(a):f[p]", "s(a):f[q]"]
    assert error < 0.25 * 25 / n


@pytest.mark.parametrize("unit", [1.0, 1e6])
def test_a_varying_coefficient(unit):
    data = frame().assign(z=lambda data: unit * (data.b * 4 - 1))
    model, _ = fitted_error("y ~ s(a, by=z)", data, (2 + np.cos(5 * data.a)) * data.z / unit)
    curve = model.partial_dependence("s(a):z")
    np.testing.assert_allclose(curve.effect * unit, 2 + np.cos(5 * curve.a), atol=0.15)


def test_a_cyclic_curve_closes_smoothly():
    data = frame().assign(hour=lambda data: 72 * data.a + 5)
    model, error = fitted_error(
        "y ~ s(hour, period=24)", data, np.exp(np.sin(data.hour * np.pi / 12))
    )
    assert error < 0.005
    hours = np.linspace(0, 24, 2401)
    curve = model.predict({"hour": hours}).to_numpy()
    np.testing.assert_allclose(model.predict({"hour": hours - 240}), curve, atol=1e-9)
    assert np.abs(np.diff(curve, 2)).max() < 1e-4


def test_a_forced_term_is_kept_and_triangles_are_triangles():
    data = frame()
    model, error = fitted_error(
        "y ~ s(a, degree=1) + s(b, select=False)", data, 4 * abs(data.a - 0.5)
    )
    assert model.selected == ["s(a)", "s(b)"]
    assert set(model.nodes.query("term == 's(a)'").kind) <= {"triangle", "linear"}
    assert error < 0.004


def test_a_line_given_as_an_ordinary_term_is_not_fitted_twice():
    data = frame()
    model, _ = fitted_error("y ~ a + s(a)", data, 3 * data.a)
    assert model.selected == []
    assert model.params["a"] == pytest.approx(3, abs=0.15)


@pytest.mark.filterwarnings("ignore::panne.ExtrapolationWarning")
@settings(derandomize=True, deadline=None, max_examples=24)
@given(
    st.integers(0, 10**6),
    st.sampled_from(["increasing", "decreasing", "convex", "concave"]),
    st.sampled_from([1, 3]),
    st.sampled_from(["gaussian", "poisson"]),
)
def test_a_shape_holds_for_every_x_whatever_the_data(seed, shape, degree, family):
    random, data = np.random.default_rng(seed), frame(400, seed)
    truth = (
        np.cos(np.outer(data.a, [3, 7, 15])) @ random.normal(size=3) / 2 + (data.a > 0.6) + data.b
    )
    data["y"] = data.y + truth if family == "gaussian" else random.poisson(np.exp(truth + 1))
    model = fit(f"y ~ s(a, shape='{shape}', degree={degree}) + s(b)", data, family=family)
    grid = {"a": np.linspace(-0.5, 1.5, 20_001), "b": np.full(20_001, 0.5)}
    sign = 1 if shape in ("increasing", "convex") else -1
    for result in (model, model.at(len(model.path) // 2)):
        curve = result.predict(grid, type="link").to_numpy()
        assert (sign * np.diff(curve, 1 if "creasing" in shape else 2)).min() > -1e-9


def test_a_true_shape_helps():
    data = frame(500)
    truth = 8 * np.maximum(data.a - 0.6, 0)
    free = fitted_error("y ~ s(a)", data, truth)[1]
    assert fitted_error("y ~ s(a, shape='convex')", data, truth)[1] < free
    assert fitted_error("y ~ s(a, shape='decreasing')", data, truth)[0].selected == []


def test_a_surface_is_separate_from_its_main_effects():
    data = frame(3000)
    pure = np.sin(2 * np.pi * data.a) * np.cos(2 * np.pi * data.b)
    model, error = fitted_error("y ~ s(a, b) + s(c, d)", data, pure + 2 * data.a)
    assert set(model.selected) == {"s(a)", "s(a, b)"}
    assert error < 0.008
    assert np.mean((model.predict(data, type="terms")["s(a, b)"] - pure) ** 2) < 0.008


@pytest.mark.parametrize("strength", [0, 4])
def test_the_interaction_search(strength):
    data = frame()
    truth = np.sin(6 * data.a) + data.b + data.c + strength * (data.a - 0.5) * (data.c - 0.5)
    model, _ = fitted_error("y ~ s(a) + s(b) + s(c) + s(d)", data, truth, interactions=2)
    assert model.selected == ["s(a)", "s(b)", "s(c)"] + ["s(a, c)"] * bool(strength)
    np.testing.assert_allclose(model.predict(data), model.fittedvalues)


def test_p_values_are_uniform_beside_a_correlated_real_term():
    nothing, straight = [], []
    for seed in range(80):
        data = frame(200, seed).assign(b=lambda data: data.a + data.b / 2)
        model, _ = fitted_error("y ~ s(a) + s(b) + s(c)", data, np.sin(6 * data.a) + data.c)
        terms = model.summary().terms
        assert terms.p_value["s(a)"] < 1e-6
        assert terms.p_linear["s(a)"] < 1e-3
        nothing.append(terms.p_value["s(b)"])
        straight.append(terms.p_linear["s(c)"])
    for values in (nothing, straight):
        shares = np.mean(np.array(values)[:, None] < [0.05, 0.5], axis=0)
        assert shares[0] < 0.1
        assert 0.35 < shares[1] < 0.65


def test_selection_frequencies():
    data = frame(400)
    model, _ = fitted_error("y ~ s(a) + s(b)", data, np.sin(6 * data.a))
    frequencies = model.selection_frequencies(20)
    assert frequencies["s(a)"] == 1
    assert frequencies["s(b)"] < 0.3


def test_a_strong_line_beside_a_correlated_curve_is_not_called_curved():
    values = []
    for seed in range(20):
        data = frame(400, seed).assign(b=lambda data: data.a + data.b / 2)
        model, _ = fitted_error("y ~ s(a) + s(b)", data, np.sin(6 * data.a) + 500 * data.b)
        values.append(model.summary().terms.p_linear["s(b)"])
    assert np.median(values) > 0.2
