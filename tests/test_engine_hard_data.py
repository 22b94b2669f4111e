"""Data that mislead a search for terms: the default engine must still get them right."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, ndtri

import panne
from panne import fit

FORMULA = "y ~ s(x) + s(z) + s(u)"


def sample(n, seed=0):
    """Return a generator, a frame, a wave in x and standard normal noise."""
    random = np.random.default_rng(seed)
    data = pd.DataFrame(random.random((n, 3)), columns=list("xzu"))
    return random, data, np.sin(6 * data.x), random.normal(size=n)


def link_error(model, truth):
    return np.sqrt(np.mean((model.predict(type="link") - truth) ** 2))


@pytest.mark.parametrize(
    ("function", "n"),
    [
        (lambda x: 0.7 * np.sin(130 * x), 3000),
        (lambda x: 2 * np.sin(90 * x) * (x > 0.7), 300),
        (lambda x: 4 * np.exp(-(((x - 0.3) / 0.015) ** 2)), 600),
    ],
    ids=["ripple", "burst", "spike"],
)
def test_a_term_that_is_all_detail_is_kept(function, n):
    _, data, _, noise = sample(n)
    truth = function(data.x) + 3 * data.z
    model = fit(FORMULA, data.assign(y=truth + noise))
    assert model.selected == ["s(x)", "s(z)"]
    assert link_error(model, truth) < 0.6 * function(data.x).std()


def test_several_jumps_do_not_mask_each_other():
    _, data, _, noise = sample(2000)
    truth = 3 * (np.floor(4.3 * data.x) % 2)
    model = fit(FORMULA, data.assign(y=truth + noise))
    assert (model.nodes.kind == "step").sum() == 4
    assert model.edf < 12


@pytest.mark.parametrize(("n", "p"), [(40, 10), (100, 30)])
def test_many_effects_that_show_only_together(n, p):
    random = np.random.default_rng(1)
    x = random.normal(size=(n, 1)) + random.normal(size=(n, p))
    y = x @ (-1.0) ** np.arange(p) + 0.3 * random.normal(size=n)
    assert len(fit("y ~ s(.)", pd.DataFrame(x).add_prefix("x").assign(y=y)).selected) == p


@pytest.mark.parametrize("tau", [0.01, 0.97])
def test_an_outer_quantile(tau):
    _, data, wave, noise = sample(1000)
    model = fit(
        FORMULA, data.assign(y=2 * wave + (0.2 + data.z) * noise), family="quantile", tau=tau
    )
    assert model.selected == ["s(x)", "s(z)"]
    assert link_error(model, 2 * wave + (0.2 + data.z) * ndtri(tau)) < 0.3


def test_a_median_whose_spread_changes_a_thousandfold():
    _, data, wave, noise = sample(1000)
    model = fit(FORMULA, data.assign(y=np.exp(4 * wave + noise)), family="quantile")
    assert model.selected == ["s(x)"]
    assert model.edf < 25
    assert link_error(model, np.exp(4 * wave)) < 5


def test_overdispersion_that_grows_with_the_mean():
    random, data, wave, _ = sample(1000)
    y = random.poisson(np.exp(3 + 2.5 * wave) * random.exponential(size=1000))
    model = fit(FORMULA, data.assign(y=y), family="poisson")
    assert model.selected == ["s(x)"]
    assert model.edf < 12
    assert link_error(model, 3 + 2.5 * wave) < 0.25


@pytest.mark.parametrize("seed", range(3))
def test_a_stretch_of_zero_counts(seed):
    random, data, _, _ = sample(3000, seed)
    mean = np.where(data.x > 0.5, 50, 0)
    model = fit(FORMULA, data.assign(y=random.poisson(mean)), family="poisson")
    assert model.converged
    assert np.quantile(np.abs(model.fittedvalues - mean), 0.98) < 1


def test_the_scale_of_sampling_weights_does_not_hide_a_term():
    random, data, wave, noise = sample(2000)
    data = data.assign(y=random.binomial(1, expit(wave)), w=np.exp(noise) / np.exp(noise).sum())
    assert fit(FORMULA, data, family="binomial", weights="w").selected == ["s(x)"]


def test_fractions_that_are_no_counts_have_their_own_dispersion():
    _, data, wave, noise = sample(1000)
    model = fit(FORMULA, data.assign(y=expit(wave + data.z / 2 + noise / 10)), family="binomial")
    assert model.selected == ["s(x)", "s(z)"]


def test_a_bootstrap_sample_is_not_interpolated():
    _, data, wave, noise = sample(500)
    model = fit(
        FORMULA, data.assign(y=wave + 0.3 * noise).sample(1500, replace=True, random_state=0)
    )
    assert model.selected == ["s(x)"]
    assert model.edf < 10


def test_a_numeric_by_far_from_zero():
    random, data, _, noise = sample(500)
    data["z"] = 100 + random.normal(size=500)
    assert link_error(fit("y ~ s(x, by=z)", data.assign(y=(data.z + noise) / 2)), data.z / 2) < 0.1


def test_a_confounder_is_found_behind_an_ordinary_term():
    random, data, _, noise = sample(1500)
    data["z"] = data.x + 0.05 * random.normal(size=1500)
    model = fit("y ~ z + s(x)", data.assign(y=4 * data.x + noise))
    assert model.selected == ["s(x)"]
    assert abs(model.tvalues["z"]) < 3


def test_a_fine_surface():
    _, data, _, noise = sample(5000)
    truth = np.sin(20 * data.x) * np.sin(20 * data.z)
    assert link_error(fit("y ~ s(x, z)", data.assign(y=truth + noise / 2)), truth) < 0.2


def test_a_trend_and_a_cycle_in_one_date():
    _, _, _, noise = sample(700)
    days = np.arange(700)
    truth = np.sin(days / 150) + (days % 7 > 4)
    data = {"t": pd.Timestamp("2024") + pd.to_timedelta(days, "D"), "y": truth + 0.3 * noise}
    assert link_error(fit("y ~ s(t) + s(I(t), period=7)", data), truth) < 0.08


def test_a_centred_term_needs_a_constant():
    _, data, wave, noise = sample(300)
    data = data.assign(y=10 + wave + noise, f=data.u > 0.5)
    with pytest.raises(panne.FormulaError, match="needs its intercept"):
        fit("y ~ 0 + s(x)", data)
    assert fit("y ~ 0 + f + s(x)", data).selected == ["s(x)"]


@pytest.mark.parametrize("case", ["clusters", "uneven noise", "quantile", "rare levels"])
def test_p_values_hold_their_level(case):
    values = []
    for seed in range(60):
        random, data, wave, noise = sample(400, seed)
        cluster = random.integers(0, 40, 400)
        if case == "clusters":
            y = random.normal(size=40)[cluster] + noise
            data = data.assign(z=random.random(40)[cluster], g=pd.Categorical(cluster), y=y)
            model = fit("y ~ s(z) + s(g)", data)
        elif case == "uneven noise":
            model = fit("y ~ s(z) + s(x)", data.assign(y=wave + 0.2 * np.exp(3 * data.z) * noise))
        elif case == "quantile":
            model = fit("y ~ s(z) + s(x)", data.assign(y=wave + noise), family="quantile", tau=0.8)
        else:
            levels = pd.Categorical(random.zipf(1.5, 400).clip(1, 100))
            model = fit("y ~ s(z)", data.assign(z=levels, y=data.u < 0.08), family="binomial")
        values.append(model.summary().terms.p_value["s(z)"])
    assert np.mean(np.array(values) < 0.05) < 0.14
    assert np.mean(np.array(values) < 0.5) > 0.2


def test_copies_show_among_discrete_predictors():
    _, data, _, noise = sample(300)
    data = (4 * data).round().assign(y=data.x + noise)
    once, often = (
        fit("y ~ s(x) + s(z)", rows).predict(data, interval="confidence").se.mean()
        for rows in (data, pd.concat([data] * 5))
    )
    assert often == pytest.approx(once, rel=0.15)


@pytest.mark.parametrize(
    "tie",
    [np.round, lambda y: y.round(2), lambda y: y.clip(0), lambda y: np.log(np.rint(20 * y + 99))],
    ids=["whole", "rounded", "censored", "transformed"],
)
@pytest.mark.parametrize("slope", [0.3, 50])
def test_ties_by_chance_are_no_copies(tie, slope):
    _, data, _, noise = sample(2000)
    data["x"] = (4 * data.x).round()
    model = fit("y ~ s(x)", data.assign(y=tie(slope * data.x + noise)))
    assert "less information" not in str(model.summary())


def test_strong_binary_effect_of_a_discrete_variable_is_not_taken_for_copies():
    for seed in range(5):
        rng = np.random.default_rng(seed)
        x = rng.integers(-40, 40, 400) / 20
        model = fit("y ~ s(x)", {"x": x, "y": 9 * x > rng.logistic(size=400)}, family="binomial")
        assert "less information" not in str(model.summary())


def test_one_much_copied_row_does_not_hide_weak_terms():
    _, data, wave, noise = sample(1000)
    data["y"] = wave + 0.7 * data.z + noise
    copied = pd.concat([data, data.iloc[[np.abs(noise).argmin()] * 150], data[:30]])
    assert fit(FORMULA, copied).selected == ["s(x)", "s(z)"]


@pytest.mark.filterwarnings("ignore::panne.ConvergenceWarning")
@pytest.mark.parametrize(
    ("seed", "row_count", "zero_proportion", "log_deviation"),
    [(1, 4000, 0.08, 2), (6, 2000, 0.1, 3), (7, 2000, 0.1, 3)],
)
def test_term_that_separates_a_small_class_is_kept_and_drawn_faithfully(
    seed, row_count, zero_proportion, log_deviation
):
    rng = np.random.default_rng(seed)
    x = np.exp(log_deviation * rng.normal(size=row_count)) * (
        rng.random(row_count) > zero_proportion
    )
    model = fit("y ~ s(x)", {"x": x, "y": x > 0}, family="binomial")
    assert model.selected == ["s(x)"] and model.deviance_explained > 0.9
