"""``method="panne-classic"`` as users call it."""

import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import panne
from panne import ClassicOptions, PanneError, datasets
from panne.errors import ConvergenceWarning

SAMPLE = datasets.example2(200, 6, seed=11)
DATA = SAMPLE.data.assign(f=np.tile(list("abcd"), 50), w=np.linspace(0.5, 3, 200))


def fit(formula=SAMPLE.formula, data=DATA, *, weights=None, **options):
    options = ClassicOptions(**options)
    return panne.fit(formula, data, method="panne-classic", weights=weights, options=options)


def error(model, truth):
    return np.mean((model.fittedvalues - truth) ** 2)


@pytest.fixture(scope="module")
def model():
    return fit()


def test_slump_as_published():
    slump = datasets.load("concrete_slump").drop(columns=["slump", "strength"])
    stopped = fit("flow ~ s(.)", slump, nodes=25, lambdas=100)
    complete = fit("flow ~ s(.)", slump, nodes=25, lambdas=100, complete_search=True)
    assert set(stopped.selected) == {"s(water)", "s(slag)"}
    assert np.mean(stopped.resid**2) == pytest.approx(125.19, rel=0.05)
    assert len(stopped.path) == stopped.path.bic.idxmin() + 12 < len(complete.path)
    pd.testing.assert_frame_equal(stopped.nodes, complete.nodes)


@pytest.mark.parametrize(
    ("generate", "n", "published"),
    [(datasets.example1, 100, 0.451), (datasets.example2, 200, 0.229)],
)
def test_the_papers_examples(generate, n, published):
    samples = [generate(n, 10, seed) for seed in range(500, 503)]
    models = [fit(sample.formula, sample.data) for sample in samples]
    errors = [error(model, sample.truth) for model, sample in zip(models, samples, strict=True)]
    assert np.mean(errors) < 1.25 * published
    assert all(model.selected == [f"s({x})" for x in samples[0].relevant] for model in models)


def test_the_parameters_give_the_components_and_the_objective_in_the_datas_units():
    data = DATA.assign(x1=40 * DATA.x1 - 7, y=30 * DATA.y)
    model = fit(data=data, weights="w")
    parameters, effects = pd.DataFrame(model.details["parameters"]), model.predict(type="terms")
    for label, nodes in parameters.groupby("term"):
        z = nodes.alpha0.to_numpy() + np.outer(data[label[2:-1]], nodes.alpha1)
        curve = np.maximum(0, 1 - np.abs(z)) @ (nodes.gamma * nodes.beta).to_numpy()
        np.testing.assert_allclose(
            curve - np.average(curve, weights=data.w), effects[label], atol=1e-6
        )
    row = model.path[model.path.chosen].iloc[0]
    loss = data.w @ model.resid**2 / 2
    penalty = (
        parameters.groupby("term").gamma.first().sum() + row["lambda"] * parameters.beta.abs().sum()
    )
    assert model.details["iterations"]["objective"][-1] == pytest.approx(loss + penalty)
    assert row.loss == pytest.approx(loss)
    assert row.bic == pytest.approx(200 * np.log(loss) + len(parameters) * np.log(200))
    assert row.nodes == len(parameters) == len(model.nodes)


def test_the_path_starts_empty_on_a_log_grid_and_the_objective_never_rises(model):
    assert model.path.nodes[0] == 0 and model.at(0).selected == []
    ratios = np.diff(np.log(model.path["lambda"]))
    np.testing.assert_allclose(ratios, ratios[0])
    for step in range(0, len(model.path), 4):
        assert np.diff(model.at(step).details["iterations"]["objective"]).max() < 1e-8


def test_given_lambdas_are_in_the_units_of_the_path(model):
    again = fit(lambdas=model.path["lambda"], patience=10)
    np.testing.assert_allclose(again.fittedvalues, model.fittedvalues, atol=1e-6)


@settings(derandomize=True, deadline=None, max_examples=6)
@given(st.floats(-60, 60), st.floats(-60, 60), st.floats(-1e3, 1e3), st.integers(0, 99))
def test_units_origins_and_order_do_not_matter(model, x_power, y_power, shift, seed):
    random = np.random.default_rng(seed)
    data = ((SAMPLE.data + shift) * 10**x_power).assign(y=(DATA.y - shift) * 10**y_power)
    terms = random.permutation(SAMPLE.formula[4:].split(" + "))
    other = fit("y ~ " + " + ".join(terms), data.iloc[random.permutation(200)])
    fitted = other.fittedvalues.sort_index() / 10**y_power + shift
    np.testing.assert_allclose(fitted, model.fittedvalues, atol=1e-6)


def test_without_smooths_it_is_weighted_least_squares():
    from statsmodels.regression.linear_model import WLS

    model = fit("y ~ x1 + x3 + I(2 * x1) + offset(x2)", weights="w")
    columns = np.column_stack([np.ones(200), DATA.x1, DATA.x3])
    expected = WLS(DATA.y - DATA.x2, columns, DATA.w).fit()
    np.testing.assert_allclose(model.params, [*expected.params, np.nan])
    np.testing.assert_allclose(model.bse[:3], expected.bse)
    assert model.llf == pytest.approx(expected.llf)


def test_ordinary_terms_and_offsets_are_fitted_beside_the_components(model):
    plain = fit(SAMPLE.formula + " + f")
    shifted = DATA.assign(y=DATA.y + 50 * (DATA.f == "c") + DATA.w)
    moved = fit(SAMPLE.formula + " + f + offset(w)", shifted)
    np.testing.assert_allclose(moved.params - plain.params, [0, 0, 50, 0], atol=1e-6)
    np.testing.assert_allclose(moved.resid.groupby(DATA.f).sum(), 0, atol=1e-8)
    assert moved.selected == model.selected


def test_weights_discount_noisy_rows_and_their_scale_does_not_matter():
    noisy = np.arange(200) % 4 == 0
    data = DATA.assign(y=DATA.y + noisy * np.random.default_rng(0).normal(0, 8, 200))
    weights = np.where(noisy, 0.01, 1.0)
    weighted = fit(data=data, weights=weights)
    assert error(weighted, SAMPLE.truth) < error(fit(data=data), SAMPLE.truth) / 3
    np.testing.assert_allclose(
        fit(data=data, weights=weights * 1e6).resid, weighted.resid, atol=1e-6
    )


def test_bands_cover_the_truth_and_sigma_is_about_right(model):
    band = model.predict(interval="confidence")
    assert SAMPLE.truth.between(band.lower, band.upper).mean() > 0.9
    assert np.mean(band.se**2) < 3 * error(model, SAMPLE.truth)
    assert model.solution.scale == pytest.approx(0.64, rel=0.35)


def test_a_weak_signal_is_not_leapt_over():
    sample = datasets.example2(800, 4, seed=1)
    data = sample.data.assign(y=sample.truth + 5 * (sample.data.y - sample.truth))
    assert error(fit(sample.formula, data), sample.truth) < sample.truth.var() / 3


def test_many_rows_are_binned_without_losing_the_curve():
    sample = datasets.example2(6000, 5, seed=2)
    model = fit(sample.formula, sample.data)
    assert len(model.selected) == 4 and error(model, sample.truth) < 0.04
    assert model.path.loss[model.path.chosen].item() == pytest.approx(model.deviance / 2, rel=0.01)


@pytest.mark.filterwarnings("ignore::panne.PanneWarning")
def test_awkward_columns():
    random = np.random.default_rng(5)
    x, skewed, flag = random.random(300), random.lognormal(0, 1.5, 300), np.arange(300) % 2
    truth = np.sin(6 * x) + np.log(skewed) + flag
    x[0] = 1e9
    data = pd.DataFrame({"x": x, "skewed": skewed, "flag": flag, "same": 1.0})
    model = fit("y ~ s(.)", data.assign(y=truth + random.normal(0, 0.3, 300)))
    assert list(model.summary().terms.status) == ["smooth", "smooth", "linear", "dropped"]
    assert error(model, truth) < 0.04
    constant = fit("y ~ s(.)", data.assign(y=3.0))
    assert constant.selected == [] and np.allclose(constant.fittedvalues, 3)


def test_the_quantile_start_beats_the_random_ones_without_a_penalty():
    def losses(initialization, **options):
        with pytest.warns(ConvergenceWarning):
            model = fit(
                "y ~ s(x1) + s(x2)",
                nodes=20,
                lambdas=[0],
                tolerance=0,
                max_iterations=30,
                initialization=initialization,
                **options,
            )
        return model.details["iterations"]["loss"]

    own, first = losses("quantile"), losses("random")
    assert len(own) == 31 and (np.diff(own) <= 0).all()
    for other in first, losses("random", random_sd=0.1), losses("he_normal"), losses("he_uniform"):
        assert (own[1:] < other[1:]).all()
    assert (losses("random") == first).all() and (losses("random", seed=1) != first).any()


def test_a_result_survives_pickling_and_saving(model, tmp_path):
    assert pickle.loads(pickle.dumps(model)).at(5).nodes.equals(model.at(5).nodes)
    model.save(tmp_path / "model")
    loaded = panne.load(tmp_path / "model")
    assert pd.DataFrame(loaded.details["parameters"]).equals(
        pd.DataFrame(model.details["parameters"])
    )


@pytest.mark.parametrize(
    ("formula", "arguments", "message"),
    [
        ("y ~ s(x1, x2)", {}, r"s\(x1, x2\).*several variables"),
        ("y ~ s(f)", {}, r"s\(f\).*factor"),
        ("y ~ s(x1, by=x2)", {}, "by="),
        ("y ~ s(x1, degree=3)", {}, "degree=3"),
        ("y ~ s(x1, select=False)", {}, "select=False"),
        ("y ~ s(x1, period=1)", {}, "period="),
        ("y ~ s(x1, shape='convex')", {}, "shape="),
        ("y ~ 0 + s(x1)", {}, "intercept"),
        ("y ~ 0 + x2 + s(x1)", {}, "intercept"),
        ("w ~ s(x1)", {"family": "gamma"}, "gamma"),
        ("y ~ s(x1)", {"criterion": "cv"}, "cv"),
    ],
)
def test_what_is_not_supported_is_refused_by_name(formula, arguments, message):
    with pytest.raises(PanneError, match=message):
        panne.fit(formula, DATA, method="panne-classic", **arguments)


@pytest.mark.parametrize(
    "options",
    [
        {"nodes": 1},
        {"lambdas": 0.5},
        {"lambdas": []},
        {"lambdas": [1, float("nan")]},
        {"initialization": "xavier"},
        {"random_sd": 0.1},
        {"patience": 5, "complete_search": True},
        {"tolerance": -1},
    ],
)
def test_bad_options_are_refused_by_name(options):
    with pytest.raises(PanneError, match=next(iter(options))):
        ClassicOptions(**options)


def test_a_response_of_zeros_has_converged():
    model = fit(data=DATA.assign(y=0.0))
    assert model.converged
    assert model.selected == []
