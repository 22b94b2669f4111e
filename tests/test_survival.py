"""The Cox model: beside R's survival package, against its own definition, and as users meet it."""

import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import panne
from panne import DataError, FormulaError, OptionError, fit
from panne.design.arrays import Design
from panne.families.coupled import Matrix
from panne.families.cox import RiskSets
from panne.inference.concordance import concordance
from tests.responses import from_r, reference_data, same, simulated

CASES = {
    "right": ("Surv(length, event) ~ x + z + f", None),
    "counting": ("Surv(start, stop, event) ~ x + z + f + strata(g)", None),
    "weighted": ("Surv(length, event) ~ x + z + f + offset(o) + strata(g)", "w"),
}


def cox(formula, data, **options):
    return fit(formula, data, family="cox", **options)


@pytest.fixture(scope="module")
def cohort():
    data, rng = simulated(1500)
    times, ends = rng.exponential(np.exp(-data["signal"])), rng.exponential(2, len(data))
    return data.assign(time=np.minimum(times, ends), event=times < ends)


@pytest.fixture(scope="module")
def model(cohort):
    return cox("Surv(time, event) ~ s(a) + s(b) + s(c) + strata(f)", cohort)


@pytest.mark.parametrize("case", CASES)
def test_a_plain_model_is_that_of_r(case):
    (formula, weights), data, r = CASES[case], reference_data(), from_r(case)
    model = cox(formula, data, weights=weights)
    curves = model.survival_curves(data[:3], [3, 8, 15])
    assert list(model.params.index) == ["x", "z", "f[T.b]", "f[T.c]"]
    for name in ("params", "bse", "llf"):
        same(getattr(model, name), r[name])
    same(model.resid[:20], r["resid"])
    same(model.residuals("deviance")[:20], r["deviance"])
    same(model.concordance(), r["concordance"])
    same(curves["survival"], r["survival"])
    same(curves["se"], r["se"])
    if weights is None:
        same(model.proportional_hazards()["statistic"], r["zph"])


def follow_ups(seed, rows=25):
    rng = np.random.default_rng(seed)
    start = rng.integers(0, 4, rows).astype(float)
    times = (rng.integers(0, 3, rows), start + rng.integers(1, 5, rows), start)[: 2 + seed % 2]
    events = np.append(1.0, rng.random(rows - 1) < 0.7)
    return Design(events, np.ones((rows, 1)), (), (), rng.random(rows) + 0.5, follow_up=times), rng


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.integers(0, 10**6))
def test_scores_and_information_are_the_derivatives(seed):
    design, rng = follow_ups(seed)
    sets, x, eta = RiskSets(design), rng.normal(size=(25, 2)), rng.normal(size=25)
    at, ends = sets.expand(eta), [[sets.expand(eta + h * c) for h in (-1e-5, 1e-5)] for c in x.T]
    same([(low.deviance - high.deviance) / 4e-5 for low, high in ends], at.score @ x)
    level = at.weight @ x  # a constant is given the information that it lacks
    lacking = at.coupling(Matrix(x)) + np.outer(level, level) / at.weight.sum()
    curvature = [(low.score - high.score) @ x / 2e-5 for low, high in ends]
    same(curvature, (x.T * at.weight) @ x - lacking)


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.integers(0, 10**6), st.integers(1, 12))
def test_periods_add_up_the_means_of_their_risk_sets(seed, count):
    design, rng = follow_ups(seed)
    sets, columns = RiskSets(design), Matrix(rng.normal(size=(25, 2)))
    hazards, periods = sets.at(rng.normal(size=25)), sets.periods(count)
    starts = sets.slots.searchsorted(periods.edges[:-1])
    exact = np.add.reduceat(hazards.means(columns) * sets.shares[:, None], starts)
    same(hazards.summed_means(columns, sets.shares, periods), exact, 1e-9)


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.integers(0, 10**6))
def test_concordance_counts_every_pair(seed):
    design, rng = follow_ups(seed)
    (stratum, stop, *start), event, eta = (
        design.follow_up,
        design.response > 0,
        rng.integers(0, 6, 25),
    )
    later = (stop > stop[:, None]) | ((stop == stop[:, None]) & ~event)
    pairs = later & (stratum == stratum[:, None]) & event[:, None]
    pairs = pairs & (start[0] < stop[:, None]) if start else pairs
    weights = pairs * np.outer(design.weights, design.weights)
    expected = np.sum(weights * (1 + np.sign(eta[:, None] - eta)) / 2) / weights.sum()
    same(concordance(RiskSets(design), eta), expected, 1e-12)


def test_one_early_event_at_an_extreme_value_does_not_roughen_a_line():
    rng = np.random.default_rng(0)
    age = np.append(np.minimum(50 + rng.exponential(11, 3000), 97).round(), [100, 101])
    time = np.append(rng.exponential(np.exp(-0.1 * (age[:-2] - 75))), [1e-5, 2e-5])
    model = cox("Surv(pmin(time, 1), time < 1) ~ s(age)", {"age": age, "time": time})
    assert np.abs(model.predict(type="link") - 0.1 * (age - age.mean())).max() < 1


def test_curves_are_found_and_noise_is_dropped(model, cohort):
    assert model.selected == ["s(a)", "s(b)"]
    band = model.predict(cohort, "link", interval="confidence")
    truth = cohort["signal"] - cohort["signal"].mean()
    assert np.mean((band["fit"] - truth) ** 2) < 0.02
    assert truth.between(band["lower"], band["upper"]).mean() > 0.85
    assert model.summary().terms["p_value"].lt(0.01).tolist() == [True, True, False]
    assert abs(model.resid.sum()) < 1e-8


def test_survival_bands_hold_the_truth(model, cohort):
    found = model.predict(cohort, "survival", times=[0.3, 1.0], interval="confidence")
    truth = np.exp(-np.outer(np.exp(cohort["signal"]), [0.3, 1.0]))
    assert ((found["lower"] <= truth) & (truth <= found["upper"])).mean().min() > 0.8
    medians = model.predict(cohort[:20], "quantile", tau=0.5).dropna()
    for row, time in medians.items():
        around = model.predict(cohort.loc[[row]], "survival", times=[time - 1e-9, time])
        assert around.iloc[0, 0] > 0.5 >= around.iloc[0, 1]
    same(-np.log1p(-model.predict(cohort, "cdf")), cohort["event"] - model.resid, 1e-9)


def test_only_the_order_of_the_times_counts(model, cohort):
    days = pd.to_timedelta(np.sqrt(cohort["time"]) * 100, "D")
    other = cox(model.formula, cohort.assign(time=days).sample(frac=1, random_state=0))
    same(other.predict(cohort, "link"), model.predict(cohort, "link"), 1e-4)
    assert other.predict(cohort[:2], "survival", times=pd.Timedelta(30, "D")).shape == (2, 1)
    assert other.predict(cohort[:9], "quantile", tau=[0.1]).dtypes.iloc[0].kind == "m"


def test_splitting_a_follow_up_changes_nothing():
    data = reference_data()
    middle = data["start"] + data["length"] / 2
    halves = pd.concat([data.assign(stop=middle, event=0), data.assign(start=middle)])
    formula = CASES["counting"][0]
    same(cox(formula, halves).cov_params(), cox(formula, data).cov_params(), 1e-9)


def test_an_effect_that_fades_fails_the_check(cohort):
    rng = np.random.default_rng(1)
    early = rng.exponential(np.exp(-2 * cohort["signal"]))
    time = np.where(early < 0.3, early, 0.3 + rng.exponential(1, len(cohort)))
    fading = cox("Surv(time, event) ~ s(a) + c", cohort.assign(time=time, event=True))
    table = fading.proportional_hazards()["p_value"]
    assert table["s(a)"] < 1e-6 and table["Global"] < 1e-6 and table["c"] > 0.01
    effects = fading.diagnostics().query("term == 's(a)'")["effect"]
    assert effects.iloc[0] > 1.3 and effects.iloc[-6:].mean() < 0.5


def test_columns_that_cannot_be_estimated():
    data = reference_data()
    model = cox("Surv(length, event) ~ x + I(g / 7) + strata(g)", data)
    assert model.params.isna().tolist() == [False, True]
    with pytest.warns(panne.ConvergenceWarning, match="Separation"):
        lucky = cox(
            "Surv(length, event) ~ x + f", data.assign(event=data["event"] * (data["f"] != "c"))
        )
    assert -30 < lucky.params["f[T.c]"] < -3


def test_questions_and_comparisons():
    data = reference_data()
    small, large = (cox(f"Surv(length, event) ~ {terms}", data) for terms in ("x", "x + f"))
    ratio = large.contrast({"x": 1, "f": "a"}, {"x": 0, "f": "a"}, "ratio")
    same(ratio[["lower", "upper"]], np.exp(large.conf_int().loc["x"]))
    same(large.summary(exponentiate=True).coefficients["estimate"], np.exp(large.params))
    same(panne.anova(small, large)["statistic"].iloc[1], 2 * (large.llf - small.llf))
    same(small.update(". ~ . + f").params, large.params)
    same(cox("Surv(length, event + 1) ~ x", data).params, small.params)
    null = cox("Surv(length, event) ~ 1", data)
    assert null.params.empty and null.baseline_hazard()["survival"].is_monotonic_decreasing
    assert "Events" in str(null.summary())


def test_saving_and_plotting(model, cohort, tmp_path):
    model.save(tmp_path / "cox.panne")
    new = cohort[:3].assign(f=["u", None, "v"])
    expected = model.predict(new, "survival", times=[0.5], interval="confidence")
    assert expected.isna().all(axis=1).tolist() == [False, True, False]
    for other in (panne.load(tmp_path / "cox.panne"), pickle.loads(pickle.dumps(model))):
        assert str(other.summary()) == str(model.summary())
        actual = other.predict(new, "survival", times=[0.5], interval="confidence")
        pd.testing.assert_frame_equal(actual, expected, rtol=1e-12, atol=0)
        assert other.concordance(cohort) == pytest.approx(model.concordance())
    assert len(model.plot_survival(new).axes[0].lines) == 2
    assert model.plot(scale="ratio").axes[0].get_ylabel() == "Hazard ratio"
    model.report(tmp_path / "cox.html")


@pytest.mark.parametrize(
    ("formula", "options", "error", "message"),
    [
        ("Surv(length, 0 * event) ~ x", {}, DataError, "no events"),
        ("Surv(stop, start, event) ~ x", {}, DataError, "stop must come after the start"),
        ("Surv(length, g) ~ x", {}, DataError, "which value is the event"),
        ("Surv(length, f) ~ x", {}, DataError, "which value is the event"),
        ("Surv(length / 0, event) ~ x", {}, DataError, "infinite"),
        ("Surv(length) ~ x", {}, FormulaError, "Surv\\(time, event\\)"),
        ("length ~ x", {}, FormulaError, "go together"),
        ("Surv(length, event) ~ x + log(length)", {}, FormulaError, "among the predictors"),
        ("Surv(length, event) ~ x:strata(f)", {}, FormulaError, "term of its own"),
        ("Surv(length, event) ~ s(x)", {"criterion": "cv"}, OptionError, "not available"),
        ("Surv(length, event) ~ x", {"scale": 1}, OptionError, "no dispersion"),
    ],
)
def test_bad_models_are_refused(formula, options, error, message):
    with pytest.raises(error, match=message):
        cox(formula, reference_data(), **options)


def test_what_needs_a_mean_is_refused(model, cohort):
    for ask in (
        lambda: model.calibration(),
        lambda: model.partial_residuals(),
        lambda: model.predict(interval="prediction"),
        lambda: model.draws(cohort[:2], type="observation"),
        lambda: model.predict(cohort, "survival"),
        lambda: model.plot(residuals=True),
    ):
        with pytest.raises(OptionError):
            ask()
    with pytest.raises(DataError, match="'w'"):
        model.predict(cohort[:1].assign(f="w"), "survival", times=1)
    with pytest.raises(FormulaError, match="cox"):
        fit("Surv(time, event) ~ a", cohort)
