"""Inference on data that are confounded, unevenly noisy, rare or heaped."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import panne
from panne import fit

pytestmark = pytest.mark.filterwarnings("ignore::panne.ExtrapolationWarning")


def uniform(seed, rows, columns="xzu"):
    random = np.random.default_rng(seed)
    return random, pd.DataFrame({name: random.random(rows) for name in columns})


def covers(table, truth):
    return np.asarray((table.lower <= truth) & (truth <= table.upper))


def test_a_null_exposure_is_adjusted_for_terms_too_weak_to_keep():
    statistics = []
    for seed in range(40):
        random, data = uniform(seed, 400, "abcef")
        shared = np.sin(5 * data).sum(axis=1)
        data["d"] = shared + 0.5 * random.normal(size=400)
        data["y"] = 0.12 * shared + random.normal(size=400)
        model = fit("y ~ d + s(a) + s(b) + s(c) + s(e) + s(f)", data)
        statistics.append(model.params["d"] / model.bse["d"])
    assert abs(np.mean(statistics)) < 0.45 and 0.7 < np.std(statistics) < 1.3


def test_a_dropped_terms_band_holds_a_weak_slope():
    covered = []
    for seed in range(40):
        random, data = uniform(seed, 300)
        data["y"] = np.sin(6 * data.x) + 0.35 * data.z + random.normal(size=300)
        model = fit("y ~ s(x) + s(z) + s(u)", data)
        if "s(z)" not in model.selected:
            band = model.partial_dependence("s(z)", points=11)
            covered.append(covers(band, 0.35 * (band.z - data.z.mean())))
            assert covers(band, 0.0).all() and band.se[0] > 1.3 * band.se[5]
    assert len(covered) > 15 and np.mean(covered, axis=0).min() > 0.85


def test_intervals_hold_at_the_quiet_and_at_the_noisy_end():
    bands, new = [], []
    for seed in range(15):
        random, data = uniform(seed, 1000)
        truth, spread = np.sin(6 * data.x), 0.1 + data.x
        model = fit("y ~ s(x) + s(z)", data.assign(y=truth + spread * random.normal(size=1000)))
        ends = [data.x < 0.15, data.x > 0.85]
        band = covers(model.predict(data, interval="confidence"), truth)
        fresh = truth + spread * random.normal(size=1000)
        inside = covers(model.predict(data, interval="prediction"), fresh)
        bands.append([band[end].mean() for end in ends])
        new.append([inside[end].mean() for end in ends])
    np.testing.assert_allclose(np.mean(new, axis=0), 0.95, atol=0.025)
    assert np.mean(bands, axis=0).min() > 0.87


def test_prediction_intervals_follow_skewed_noise(tmp_path):
    random, data = uniform(0, 3000)
    truth = np.sin(6 * data.x)
    model = fit(
        "y ~ s(x) + s(z)", data.assign(y=truth + (0.5 + data.z) * random.exponential(size=3000))
    )
    table = model.predict(data, interval="prediction")
    below, above = (
        stats.expon.cdf((table[k] - truth) / (0.5 + data.z)) for k in ("lower", "upper")
    )
    assert 0.005 < below.mean() < 0.05 and 0.96 < above.mean() < 0.99
    model.save(tmp_path / "model")
    loaded = panne.load(tmp_path / "model")
    pd.testing.assert_frame_equal(loaded.predict(data, interval="prediction"), table)


def test_person_time_is_not_taken_for_overdispersion():
    random, data = uniform(0, 2000)
    data["time"] = random.exponential(np.exp(-data.z))
    model = fit("y ~ s(z) + s(x) + offset(log(time))", data.assign(y=1), family="poisson")
    assert model.selected == ["s(z)"] and model.scale < 1.2


def test_one_event_at_an_extreme_value_is_weak_evidence():
    _, data = uniform(0, 2000)
    data = np.exp(stats.norm.ppf(data.x)).round(3)
    data = pd.DataFrame({"x": data, "y": np.arange(2000) < 10})
    data.loc[0, "x"] = data.x.max()
    assert fit("y ~ s(x)", data, family="binomial").summary().terms.p_value.iloc[0] > 1e-3


def test_a_narrow_spike_that_is_kept_is_significant():
    random, data = uniform(0, 3000)
    data["y"] = 2.0 * (abs(data.x - 0.4) < 0.004) + random.normal(size=3000)
    model = fit("y ~ s(x) + s(z)", data)
    assert model.selected == ["s(x)"] and model.summary().terms.p_value["s(x)"] < 1e-3


def test_an_ordinary_slope_takes_the_line_from_its_curve():
    random, data = uniform(0, 500)
    data["y"] = 2 * data.x + np.cos(2 * np.pi * data.x) + 0.3 * random.normal(size=500)
    model = fit("y ~ x + s(x)", data)
    assert model.params["x"] == pytest.approx(np.polyfit(data.x, data.y, 1)[0], abs=0.01)
    assert model.bse["x"] == pytest.approx(0.3 / data.x.std() / np.sqrt(500), rel=0.15)


def test_an_extreme_quantile_has_its_share_of_rows_beyond_it():
    shares, covered = [], []
    for seed in range(6):
        random, data = uniform(seed, 1000)
        data["y"] = np.sin(6 * data.x) + random.random(1000)
        band = fit("y ~ s(x)", data, family="quantile", tau=0.98).predict(
            data, interval="confidence"
        )
        shares.append(np.mean(data.y > band.fit))
        covered.append(covers(band, np.sin(6 * data.x) + 0.98))
    assert np.mean(shares) == pytest.approx(0.02, abs=0.006) and np.mean(covered) > 0.8


def test_one_odd_row_does_not_set_its_levels_effect():
    random, data = uniform(0, 1000)
    data["g"] = ["rare", *random.choice(list("abcde"), 999)]
    data["y"] = data.x + 0.02 * (data.g == "a") + 0.1 * random.normal(size=1000)
    data.loc[0, "y"] -= 0.7
    effects = fit("y ~ s(x) + s(g)", data).predict(data.head(1), "terms")
    assert abs(effects["s(g)"].iloc[0]) < 0.1


def test_intervals_widen_beyond_the_data():
    random, data = uniform(0, 1000)
    data["y"] = 10 * data.x + np.sin(6 * data.x) + 0.2 * random.normal(size=1000)
    table = fit("y ~ s(x)", data).predict(pd.DataFrame({"x": [1, 1.2, 1.5]}), interval="confidence")
    assert (np.diff(table.se) > 0.5).all() and table.upper.iloc[2] > 15


def test_heaped_values_have_effects_of_their_own(tmp_path):
    random = np.random.default_rng(0)
    values, effects = np.sort(random.random(60)), 0.5 * random.normal(size=60)
    which = random.integers(60, size=3000)
    data = pd.DataFrame({"x": values[which]})
    truth = 4 * data.x + effects[which]
    model = fit("y ~ s(x)", data.assign(y=truth + 0.3 * random.normal(size=3000)))
    assert np.std(model.predict(data) - truth) < 0.06
    between = pd.DataFrame({"x": (values[1:] + values[:-1]) / 2})
    assert np.std(model.predict(between) - 4 * between.x) < 0.25
    new = 4 * between.x + 0.5 * random.normal(size=59) + 0.3 * random.normal(size=59)
    assert covers(model.predict(between, interval="prediction"), new).mean() > 0.85
    model.save(tmp_path / "model")
    np.testing.assert_array_equal(panne.load(tmp_path / "model").predict(data), model.predict(data))


@pytest.mark.parametrize("seed", range(12))
def test_one_huge_exposure_among_overdispersed_counts(seed):
    random, data = uniform(0, 400, "x")
    data["e"] = random.uniform(0.5, 2, 400)
    data.loc[0, "e"] = 1e4
    random = np.random.default_rng(seed)
    data["y"] = random.poisson(random.gamma(10, 0.3 * data.e))
    model = fit("y ~ s(x) + log(e)", data, family="negative_binomial")
    assert model.converged and model.params.iloc[1] == pytest.approx(1, abs=0.15)


def test_a_lone_row_far_out_does_not_pass_for_a_quiet_one():
    from statsmodels.datasets import engel

    data = engel.load_pandas().data
    se = fit("foodexp ~ s(income)", data).predict(data, interval="confidence").se
    assert se[data.income.idxmax()] > 100


@pytest.mark.parametrize("code", [9999, -9999])
@pytest.mark.parametrize(("shape", "power"), [("convex", 2), ("increasing", 3)])
def test_a_code_does_not_flatten_a_shaped_curve(shape, power, code):
    random, data = uniform(0, 1000)
    truth = (4 * data.x - 2) ** power
    data = data.assign(y=truth + 0.3 * random.normal(size=1000), x=data.x.mask(data.z < 0.03, code))
    fitted = fit(f'y ~ s(x, shape="{shape}")', data).predict(data)
    assert np.std((fitted - truth)[data.x != code]) < 0.1


def test_the_search_for_interactions_keeps_a_shape():
    random, data = uniform(0, 2000)
    data["y"] = data.x + 8 * (data.z - 0.5) * (data.x + data.u - 1) + random.normal(size=2000)
    model = fit('y ~ s(x, shape="increasing") + s(z) + s(u)', data, interactions=3)
    assert "s(z, u)" in model.selected
    assert (model.predict(data.assign(x=0.6)) >= model.predict(data.assign(x=0.4))).all()


@pytest.mark.parametrize("seed", range(4))
def test_a_tall_peak_in_counts_is_not_taken_for_overdispersion(seed):
    random, data = uniform(seed, 500)
    peak = np.exp(-(((data.u - 0.5) / 0.03) ** 2))
    truth = 2.4 * np.sin(12 * data.x) + 1.8 * np.cos(9 * data.z) + 4.8 * peak
    model = fit(
        "y ~ s(x) + s(z) + s(u)", data.assign(y=random.poisson(np.exp(truth))), family="poisson"
    )
    assert len(model.selected) == 3 and np.mean((model.predict(type="link") - truth) ** 2) < 0.2


def test_noise_may_depend_on_a_factor_that_was_dropped(tmp_path):
    random, data = uniform(0, 2000)
    data["g"] = np.where(data.z < 0.5, "quiet", "loud")
    data["y"] = np.sin(6 * data.x) + np.where(data.z < 0.5, 0.2, 1) * random.normal(size=2000)
    fit("y ~ s(x) + s(g)", data).save(tmp_path / "model")
    model = panne.load(tmp_path / "model")
    new = pd.DataFrame({"x": 0.5, "g": ["quiet", "loud", "new", None]})
    assert model.selected == ["s(x)"]
    widths = model.predict(new[:2], interval="prediction").eval("upper - lower")
    np.testing.assert_allclose(widths, [0.784, 3.92], rtol=0.1)
    for rows in (new, new[["x"]]):
        widths = model.predict(rows, interval="prediction").eval("upper - lower")
        assert widths[2:].between(1.5, 3.9).all()


@pytest.mark.parametrize("seed", range(6))
def test_a_few_huge_weights_do_not_hide_a_term(seed):
    random, data = uniform(seed, 1000)
    data["y"] = np.sin(6 * data.x) + random.normal(size=1000)
    model = fit("y ~ s(x) + s(z) + s(u)", data, weights=np.exp(3 * random.normal(size=1000)))
    assert "s(x)" in model.selected and model.edf < 10
    assert model.summary().terms.p_value["s(x)"] < 0.01


@pytest.mark.parametrize("seed", range(3))
def test_counts_over_seven_orders_of_magnitude_keep_their_terms(seed):
    random, data = uniform(seed, 1000)
    peak = np.exp(-(((data.u - 0.5) / 0.03) ** 2))
    truth = 1 + 2.4 * np.sin(12 * data.x) + 1.8 * np.cos(9 * data.z) + 9 * peak
    data["y"] = random.poisson(np.exp(truth))
    model = fit("y ~ s(x) + s(z) + s(u)", data, family="poisson")
    assert model.family.name == "poisson" and len(model.selected) == 3 and model.scale < 1.5
    assert np.mean((model.predict(type="link") - truth) ** 2) < 0.02
    assert model.fittedvalues.sum() == pytest.approx(data.y.sum(), rel=1e-3)


@pytest.mark.parametrize("tau", [0.5, 0.8])
def test_quantile_bands_hold_in_groups_of_three(tau):
    covered = []
    for seed in range(5):
        random, data = uniform(seed, 300, "x")
        data["g"] = pd.Categorical(np.arange(300) // 3)
        middle = np.sin(6 * data.x) + random.normal(size=100).repeat(3)
        data["y"] = middle + random.normal(size=300)
        model = fit("y ~ s(x) + s(g)", data, family="quantile", tau=tau)
        band = model.predict(data, interval="confidence")
        covered.append(covers(band, middle + stats.norm.ppf(tau)))
    assert 0.9 < np.mean(covered) < 0.985


@pytest.mark.parametrize("digits", [0, 12])
def test_standard_errors_do_not_depend_on_the_order_of_many_rows(digits):
    random, data = uniform(0, 25_000, "xz")
    data = (20 * data).round(digits)
    data["y"] = (np.sin(data.x / 3) + (1 + data.z / 5) * random.normal(size=25_000)).round(digits)
    first, second = (
        fit("y ~ s(x) + s(z)", rows).predict(data.head(50), interval="prediction")
        for rows in (data, data.sort_values("y"))
    )
    np.testing.assert_allclose(first, second, rtol=1e-3, atol=1e-3)
    spread = (first.upper - first.lower) / 3.92
    np.testing.assert_allclose(spread, 1 + data.z.head(50) / 5, rtol=0.12)


def test_batches_among_single_rows_leave_smooth_curves():
    random = np.random.default_rng(0)
    recipes, sizes = random.random((260, 3)).round(3), np.repeat([10, 1], [80, 180])
    which = np.arange(260).repeat(sizes)
    # Half the rows of a batch were recorded with another rounding.
    data = pd.DataFrame(recipes[which] + np.arange(980)[:, None] % 2 / 1e4, columns=list("xzu"))
    curves = {"x": lambda x: 4 * x, "z": lambda z: np.sin(4 * z), "u": lambda u: 2 * u**2}
    batch = 0.4 * random.normal(size=260)[which]
    data["y"] = sum(f(data[k]) for k, f in curves.items()) + batch + 0.3 * random.normal(size=980)
    model = fit("y ~ s(x) + s(z) + s(u)", data)
    assert model.summary().terms.note.str.contains("repeated").any()
    for name, curve in curves.items():
        shown = model.partial_dependence(f"s({name})")
        assert np.std(shown.effect - curve(shown[name])) < 0.09
        assert (
            np.abs(np.diff(shown.effect)).sum() < 1.25 * np.abs(np.diff(curve(shown[name]))).sum()
        )


def test_a_curve_does_not_swing_between_a_few_uneven_values():
    random = np.random.default_rng(0)
    days = np.array([1, 3, 7, 14, 28, 56, 90, 91, 100, 120, 180, 270, 360, 365])
    which = random.integers(14, size=1000)
    y = 8 * np.log(days) + 3 * (-1) ** np.arange(14)
    model = fit("y ~ s(x)", {"x": days[which], "y": y[which] + 4 * random.normal(size=1000)})
    between = np.arange(4.5, 360)
    assert np.abs(model.predict({"x": between}) - 8 * np.log(between)).max() < 6


@pytest.mark.parametrize("sign", [1, -1])
def test_mostly_zero_columns_may_bend_like_logarithms(sign):
    errors = []
    for seed in range(4):
        random = np.random.default_rng(seed)
        x = np.exp(2 * random.normal(size=(1000, 8))) * (random.random((1000, 8)) < 0.3)
        truth = 0.25 * np.log(x + 0.02).sum(axis=1)
        data = pd.DataFrame(sign * x).add_prefix("x").assign(y=truth + random.normal(size=1000))
        errors.append(np.mean((fit("y ~ s(.)", data).fittedvalues - truth) ** 2))
    assert np.mean(errors) < 0.033


def test_the_noise_model_does_not_follow_single_days():
    random, data = uniform(0, 4000, "x")
    closed = np.isin((400 * data.x).astype(int), np.arange(10, 400, 40)) & (
        random.random(4000) < 0.6
    )
    data["y"] = np.sin(6 * data.x) + 0.3 * random.normal(size=4000) - 8 * closed
    table = fit("y ~ s(x, max_df=6)", data, outliers="keep").predict(data, interval="prediction")
    widths = table.upper - table.lower
    assert widths.max() < 3 * widths.median()


@pytest.mark.parametrize("value_count", [8, 12, 22])
def test_curvature_is_detected_among_few_values(value_count):
    rng = np.random.default_rng(0)
    x = np.resize(np.linspace(-1, 1, value_count), 528)
    data = {"x": x, "y": x + 0.8 * x**2 + rng.normal(size=len(x))}
    assert fit("y ~ s(x)", data).summary().terms.p_linear.item() < 0.002


@pytest.mark.parametrize("family", ["binomial", "poisson"])
def test_dropped_curve_leaves_a_strong_effect_on_rare_events_unshrunk(family):
    rng = np.random.default_rng(0)
    x, z = rng.normal(size=(2, 2000))
    data = {"x": x, "z": z, "y": rng.logistic(size=2000) < 3 * z - 8}
    data["y"] = data["y"].astype(int)
    model, expected = (fit(f"y ~ z{term}", data, family=family) for term in (" + s(x)", ""))
    assert not model.selected
    np.testing.assert_allclose(model.params, expected.params, rtol=0.01)
    np.testing.assert_allclose(model.bse, expected.bse, rtol=0.03)


@pytest.mark.filterwarnings("ignore::panne.ConvergenceWarning")
@pytest.mark.parametrize("family", ["binomial", "poisson"])
def test_level_without_events_leaves_other_tests_unchanged(family):
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"x": rng.normal(size=1500), "rare": np.arange(1500) < 20})
    data["y"] = 1 * ((rng.logistic(size=1500) < 1.2 * data.x - 4) & ~data.rare)
    actual = fit("y ~ rare + s(x)", data, family=family).summary().terms
    expected = fit("y ~ s(x)", data[~data.rare], family=family).summary().terms
    assert actual.p_linear.item() == pytest.approx(expected.p_linear.item(), abs=0.1)


@pytest.mark.filterwarnings("ignore::panne.ConvergenceWarning")
def test_level_without_events_leaves_cox_tests_unchanged():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"x": rng.normal(size=200), "immune": np.arange(200) % 8 == 0})
    time = rng.exponential(np.exp(30 * data.immune - 0.5 * data.x))
    data = data.assign(time=np.minimum(time, 0.4), event=time < 0.4)
    actual = fit("Surv(time, event) ~ immune + s(x)", data, family="cox").summary().terms
    expected = fit("Surv(time, event) ~ s(x)", data[~data.immune], family="cox").summary().terms
    assert np.log(actual.p_value.item()) == pytest.approx(np.log(expected.p_value.item()), abs=0.7)


@pytest.mark.parametrize("subject_count", [3, 4])
def test_few_subjects_are_the_units_of_a_treatment(subject_count):
    rng, subject = np.random.default_rng(0), np.arange(subject_count).repeat(10)
    y = 3 * rng.normal(size=subject_count)[subject] + rng.normal(size=len(subject))
    data = pd.DataFrame({"subject": pd.Categorical(subject), "treated": subject % 2, "y": y})
    actual, expected = (
        fit(f"y ~ treated + {term}", data) for term in ("s(subject)", "(1 | subject)")
    )
    widths = [np.ptp(model.conf_int().loc["treated"]) for model in (actual, expected)]
    assert widths[0] == pytest.approx(widths[1], rel=0.3)
