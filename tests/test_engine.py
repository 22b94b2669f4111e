"""The default engine on a Gaussian response: its mathematics, and what it must not depend on."""

import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.interpolate import BSpline

import panne
from panne import PanneOptions, datasets, fit
from panne.design.arrays import InMemory
from panne.design.prepare import prepare
from panne.engines.bases.locator import Locator
from panne.engines.bases.nodes import CUBIC, STEP, TRIANGLE, Nodes, activation
from panne.engines.default.engine import Estimator
from panne.engines.default.lasso import Lasso
from panne.engines.default.rows.problem import Problem
from panne.families import Family

seeded = settings(derandomize=True, deadline=None, max_examples=15)
seeds = st.integers(0, 10**6)


def curve_data(function, n=600, noise=0.5, seed=0):
    random = np.random.default_rng(seed)
    data = pd.DataFrame(random.random((n, 3)), columns=["x", "u", "v"])
    truth = function(data.x.to_numpy())
    return data.assign(y=truth + noise * random.normal(size=n)), truth


def error(model, truth):
    return np.mean((model.fittedvalues - truth) ** 2)


def test_activations_are_b_splines():
    z = np.linspace(-0.7, 0.7, 141)
    for kind, knots, height in ((TRIANGLE, 3, 1.0), (CUBIC, 5, 1.5)):
        spline = BSpline.basis_element(np.linspace(-0.5, 0.5, knots), extrapolate=False)
        np.testing.assert_allclose(
            activation(kind, z), height * np.nan_to_num(spline(z)), atol=1e-12
        )
    integral = BSpline.basis_element(np.linspace(-0.5, 0.5, 4)).antiderivative()
    np.testing.assert_allclose(activation(STEP, z), 3 * integral(z.clip(-0.5, 0.5)), atol=1e-12)


@seeded
@given(seeds, st.sampled_from([None, 1.0]), st.booleans())
def test_the_piecewise_polynomial_equals_the_nodes(seed, period, extend):
    random = np.random.default_rng(seed)
    kinds = random.choice([TRIANGLE, CUBIC] if period else 5, 8)
    core = (0, 1) if period else (0.1, 0.8)
    nodes = Nodes(kinds, random.random(8), random.uniform(0.01, 1, 8), 0, 1, *core, period)
    x, weights = [random.uniform(-0.5, 1.5, 5000)], random.normal(size=8)
    expected = nodes.matrix(x, extend) @ weights
    np.testing.assert_allclose(nodes.combine(x, weights, extend), expected, atol=1e-9)


@seeded
@given(seeds)
def test_the_locator_equals_binary_search(seed):
    random = np.random.default_rng(seed)
    x = np.round(random.lognormal(0, 2, 6000), 2)
    edges = np.unique(random.choice(x, 200))
    np.testing.assert_array_equal(Locator(edges, len(x))(x), edges.searchsorted(x, "right"))


def assert_optimal(matrix, y, weights, prices, terms, kappa):
    """Check the conditions of ½·RSS + 2κ Σ sqrt(Σ price·|weight|), from the rows."""
    gradient = matrix.T @ (y - matrix @ weights)
    assert weights.any()
    for term in np.unique(terms[weights != 0]):
        own = terms == term
        bounds = kappa * prices[own] / np.sqrt(prices[own] @ np.abs(weights[own]))
        active = weights[own] != 0
        expected = (bounds * np.sign(weights[own]))[active]
        np.testing.assert_allclose(gradient[own][active], expected, rtol=1e-4)
        assert np.all(np.abs(gradient[own]) <= bounds * (1 + 1e-4))


@seeded
@given(seeds)
def test_the_lasso_meets_its_optimality_conditions(seed):
    random = np.random.default_rng(seed)
    matrix = random.normal(size=(40, 24)) + random.normal(size=(40, 1))
    matrix[:, 5] = matrix[:, 3] + matrix[:, 4]  # as between nodes of different scales
    y = matrix[:, [0, 5, 9]] @ [3, -2, 2] + random.normal(size=40)
    gram, prices, terms = matrix.T @ matrix, random.uniform(0.5, 3, 24), np.arange(24) // 6
    lasso = Lasso(gram, matrix.T @ y, gram.diagonal(), prices, terms)
    weights, converged = lasso.solve(3.0, lasso.with_entrants(3.0, np.zeros(24)), 1e-8, 1000)
    assert converged
    assert_optimal(matrix, y, weights, prices, terms, 3.0)


def test_every_step_of_a_real_path_is_optimal_on_the_rows():
    sample = datasets.example2(300, 5, seed=4)
    design = prepare(sample.formula, sample.data, response="numeric").design
    problem = Problem.of(InMemory(design), design.terms, Family())
    walk = Estimator.of(problem, Family(), PanneOptions()).walk(None)
    blocks = walk.state.blocks
    matrices = [b.dictionary.basis.matrix(b.grid.term.inputs(design.columns)) for b in blocks]
    matrix, y = np.hstack(matrices), design.response - design.response.mean()
    matrix -= matrix.mean(axis=0)
    prices = np.concatenate([own.prices for own in walk.candidates])
    terms = np.repeat(np.arange(len(blocks)), [each.shape[1] for each in matrices])
    assert len(walk.steps) > 8
    for index, step in list(enumerate(walk.steps))[2:]:
        weights = np.concatenate([b.weights for b in walk.polished(index, False)[0].target.blocks])
        assert_optimal(matrix, y, weights, prices, terms, step.kappa * y.std() ** 1.5)
        rough = np.concatenate(step.weights)
        assert step.deviance == pytest.approx(np.sum((y - matrix @ rough) ** 2))


def test_the_slump_analysis():
    slump = datasets.load("concrete_slump").drop(columns=["slump", "strength"])
    model = fit("flow ~ s(.)", slump)
    assert set(model.selected) == {"s(water)", "s(slag)"}
    assert np.mean(model.resid**2) < 135
    whole = fit("flow ~ s(.)", slump, options=PanneOptions(complete_search=True))
    assert whole.selected == model.selected
    assert len(whole.path) > len(model.path)
    assert whole.path.terms.max() == 7


def test_the_path_and_its_models_agree():
    sample = datasets.example2(400, 6, seed=3)
    model = fit(sample.formula, sample.data)
    path = model.path
    assert path["lambda"].is_monotonic_decreasing
    assert path.chosen.idxmax() == path.criterion.idxmin()
    assert model.at(0).selected == []
    for step in path.index[~path.chosen][::3]:
        other = model.at(step)
        assert np.sum(other.resid**2) / 2 == pytest.approx(path.loss[step], rel=0.02)
        assert abs(len(other.nodes) - path.nodes[step]) <= 2
    again = pickle.loads(pickle.dumps(model))
    np.testing.assert_array_equal(again.at(4).fittedvalues, model.at(4).fittedvalues)


def test_placement_takes_nodes_off_the_lattice():
    data, truth = curve_data(lambda x: np.sin(7 * x), noise=0.2)
    fixed, moved = (
        fit("y ~ s(x)", data, options=PanneOptions(refine=False, place_nodes=place))
        for place in (False, True)
    )
    assert error(moved, truth) < 0.004
    # Lattice nodes are a power of two times the range wide.
    for model, on_lattice in ((fixed, True), (moved, False), (fit("y ~ s(x)", data), False)):
        octaves = np.log2(model.nodes.width / np.ptp(data.x))
        assert np.allclose(octaves, octaves.round()) == on_lattice


@pytest.mark.parametrize("criterion", [None, "bic", "cv"])
def test_each_criterion_finds_example_2(criterion):
    sample = datasets.example2(500, 8, seed=5)
    model = fit(sample.formula, sample.data, criterion=criterion)
    assert model.selected == ["s(x1)", "s(x2)", "s(x3)", "s(x4)"]
    assert error(model, sample.truth) < 0.1
    if criterion == "bic":
        assert model.path.chosen.idxmax() == model.path.bic.idxmin()


@settings(seeded, max_examples=8)
@given(seeds, st.sampled_from([150, 900, 6000]), st.sampled_from([1e-9, 3.7, 1e12]))
def test_units_origin_and_order_do_not_matter(seed, n, unit):
    data = datasets.example2(n, 5, seed).data
    model = fit("y ~ s(x1) + s(x2) + s(x3) + s(x4) + s(x5)", data)
    other = data.assign(x1=(data.x1 + 1000) * unit, x2=data.x2 / unit, y=(data.y - 500) / unit)
    other = other.sample(frac=1, random_state=seed)
    changed = fit("y ~ s(x5) + s(x3) + s(x1) + s(x4) + s(x2)", other, weights=np.full(n, unit))
    assert set(changed.selected) == set(model.selected)
    restored = changed.fittedvalues.sort_index() * unit + 500
    np.testing.assert_allclose(restored, model.fittedvalues, atol=1e-4)


@pytest.mark.parametrize("n", [500, 20_000])
@pytest.mark.parametrize(
    "function",
    [
        lambda x: 2.0 * (x > 0.43),
        lambda x: x + 4 * np.exp(-(((x - 0.7) / 0.01) ** 2)),
        lambda x: 40 * x + 0.7 * np.sin(100 * x),
    ],
    ids=["jump", "spike", "ripple"],
)
def test_fine_structure_is_found(function, n):
    data, truth = curve_data(function, n)
    model = fit("y ~ s(.)", data)
    assert model.selected == ["s(x)"]
    assert error(model, truth) < 0.25 * 90 / n + 4 / 1024 / 2  # a jump is placed within a bin


def test_components_are_centred_and_add_up():
    data, _ = curve_data(lambda x: np.sin(7 * x), n=5000)
    weights = np.exp(2 * data.x)
    model = fit("y ~ s(x) + u", data, weights=weights)
    effect = model.predict(data, type="terms")["s(x)"]
    assert np.average(effect, weights=weights) == pytest.approx(0, abs=1e-10)
    assert weights @ model.resid**2 == pytest.approx(model.solution.deviance)


@pytest.mark.parametrize("n", [30, 3000])
def test_a_noise_free_line_is_recovered(n):
    data, _ = curve_data(lambda x: 1000 * x, n, noise=0)
    model = fit("y ~ s(.)", data)
    assert model.summary().terms.status.tolist() == ["linear", "dropped", "dropped"]
    assert model.resid.abs().max() < 1e-4
    assert model.summary().terms.p_linear["s(x)"] > 0.5


def test_binning_does_not_limit_a_precise_fit():
    data, truth = curve_data(lambda x: 100 * np.sin(5 * x), 20_000, noise=0.01)
    assert error(fit("y ~ s(.)", data), truth) < 2e-6


def test_awkward_columns_are_explained():
    data, truth = curve_data(lambda x: 2 * np.sin(6 * x))
    data = data.assign(flat=7.0, x_again=3 * data.x + 1, flag=1.0 * (data.u > 0.5))
    model = fit("y ~ s(.)", data.assign(y=data.y + data.flag))
    terms = model.summary().terms
    assert model.selected == ["s(x)", "s(flag)"]
    assert terms.note[["s(flat)", "s(x_again)", "s(flag)"]].tolist() == [
        "constant",
        "same values as s(x)",
        "two distinct values",
    ]


def test_a_constant_response_keeps_nothing():
    model = fit("y ~ s(.)", curve_data(lambda x: 0 * x + 3.3, noise=0)[0])
    assert model.selected == []
    np.testing.assert_allclose(model.fittedvalues, 3.3)


@pytest.mark.parametrize("n", [200, 8000])
@pytest.mark.parametrize("wild", [-999.0, 1e9])
def test_one_wild_value_spoils_nothing(n, wild):
    data, truth = curve_data(lambda x: 2 * np.sin(7 * x), n)
    clean = error(fit("y ~ s(.)", data), truth)
    data.loc[0, "x"] = wild
    assert np.mean((fit("y ~ s(.)", data).fittedvalues - truth)[1:] ** 2) < 1.5 * clean


def test_strong_skew():
    random = np.random.default_rng(0)
    x = random.lognormal(0, 2.5, 2000)
    truth = np.sin(np.log(x))
    fits = [fit("y ~ s(x)", {"x": x, "y": truth + e}) for e in random.normal(0, 0.5, (5, 2000))]
    assert np.mean([error(model, truth) for model in fits]) < 0.007


def test_predictors_that_hide_each_other_are_found():
    random = np.random.default_rng(0)
    a, gap, noise = random.normal(size=(3, 1000))
    data = pd.DataFrame({"a": a, "b": a + 0.05 * gap, "y": 0.3 * gap + noise})
    assert fit("y ~ s(a) + s(b)", data).selected == ["s(a)", "s(b)"]


def test_more_terms_than_rows():
    sample = datasets.example2(250, 600, seed=1)
    assert fit("y ~ s(.)", sample.data).selected == ["s(x1)", "s(x2)", "s(x3)", "s(x4)"]


def test_too_few_rows_are_refused():
    with pytest.raises(panne.DataError, match="3 usable rows"):
        fit("y ~ s(x)", curve_data(np.sin, 3)[0])


def test_a_fit_that_did_not_converge_says_so():
    sample = datasets.example2(300, 4)
    with pytest.warns(panne.ConvergenceWarning, match="did not converge"):
        model = fit(sample.formula, sample.data, options=PanneOptions(max_iterations=2))
    assert "did not converge" in str(model.summary())


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"method": "pane"}, "Did you mean 'panne'"),
        ({"familly": "poisson"}, "Did you mean 'family'"),
        ({"tau": 0.3}, "only to family"),
        ({"family": "quantile", "tau": 1}, "between 0 and 1"),
        ({"criterion": "aic"}, "criterion must be"),
        ({"options": {"refine": False}}, "PanneOptions"),
        ({"method": "panne-classic", "family": "poisson"}, "only the gaussian"),
        ({"method": "sam", "interactions": 1}, "interactions="),
    ],
)
def test_wrong_options_are_named(arguments, message):
    with pytest.raises(panne.OptionError, match=message):
        fit("y ~ s(x)", curve_data(np.sin)[0], **arguments)


def test_uneven_noise_does_not_pass_for_structure():
    random = np.random.default_rng(0)
    x = random.beta(1.2, 4, 5000)
    y = np.sin(5 * x) + 0.15 * np.exp(4 * x) * random.normal(size=len(x))
    model = fit("y ~ s(x)", {"x": x, "y": y})
    assert model.summary().terms.edf.sum() < 9
    assert model.resid.mean() == pytest.approx(0, abs=1e-4)


def test_an_outlier_in_the_response_gets_no_spike():
    data, truth = curve_data(lambda x: 2 * np.sin(5 * x), 200)
    data.loc[7, "y"] += 15
    assert abs(fit("y ~ s(x)", data, outliers="keep").fittedvalues[7] - truth[7]) < 1


@pytest.mark.parametrize("unit", [1e-140, 1e140])
def test_extreme_units_give_the_same_fit_or_are_refused(unit):
    data, _ = curve_data(lambda x: np.sin(6 * x))
    scaled = fit("y ~ s(.)", data * unit)
    np.testing.assert_allclose(
        scaled.fittedvalues / unit, fit("y ~ s(.)", data).fittedvalues, atol=1e-8
    )
    with pytest.raises(panne.DataError, match="other units"):
        fit("y ~ s(.)", data.assign(y=data.y * unit**1.5))
