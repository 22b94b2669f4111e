"""Contrasts, curves against a reference, differences, marginal effects, draws and anova."""

import functools
import pickle
import re
import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import panne
from panne import PanneError, anova, fit
from tests.models.samples import FOLDER, sample_data, sample_model
from tests.test_results_effects import dense_root

pytestmark = pytest.mark.filterwarnings("ignore::panne.ExtrapolationWarning")
DATA = sample_data().assign(sick=lambda d: 1 * (d.event == "sick"), flag=lambda d: d.v > 0.5)
REFERENCES = Path(__file__).parent / "references"
NUMBERS = ["estimate", "se", "lower", "upper", "p_value"]
close = functools.partial(np.testing.assert_allclose, rtol=1e-6, atol=1e-9)


@functools.cache
def model_of(formula, family="gaussian"):
    return fit(formula, DATA, family=family)


# ---- Without s() terms, against statsmodels


@pytest.mark.parametrize(
    ("response", "family", "other"),
    [("y", "gaussian", smf.ols), ("sick", "binomial", smf.logit)],
)
def test_contrasts_are_those_of_statsmodels(response, family, other):
    model = model_of(f"{response} ~ x * f + np.log(z) + g", family)
    theirs = other(f"{response} ~ x * f + np.log(z) + g", DATA).fit(disp=0)
    rows, others = np.arange(20), np.arange(20, 40)
    test = theirs.t_test(theirs.model.exog[rows] - theirs.model.exog[others])
    expected = np.column_stack([test.effect, test.sd, test.conf_int(), test.pvalue])
    table = model.contrast(DATA.iloc[rows], DATA.iloc[others])
    close(table, expected)
    assert table.index.equals(DATA.index[rows]) and list(table) == NUMBERS
    if family == "binomial":
        ratios = model.contrast(DATA.iloc[rows], DATA.iloc[others], "ratio")
        close(ratios[["estimate", "lower", "upper"]], np.exp(expected[:, [0, 2, 3]]))


@pytest.mark.parametrize(
    ("response", "family", "other"),
    [
        ("sick", "binomial", smf.logit),
        ("sick", sm.families.Binomial(sm.families.links.CLogLog()), None),
        ("count", "poisson", smf.poisson),
    ],
)
def test_marginal_effects_are_those_of_statsmodels(response, family, other):
    formula = f"{response} ~ f + x + z"
    theirs = other(formula, DATA).fit(disp=0) if other else smf.glm(formula, DATA, family=family)
    theirs = theirs if other else theirs.fit(tol=1e-13)
    expected = theirs.get_margeff(dummy=True)
    table = fit(formula, DATA, family=family, scale=1).marginal_effects()
    assert list(table.index) == ["f[yes]", "x", "z"]
    close(table[["estimate", "se"]], np.column_stack([expected.margeff, expected.margeff_se]))


def test_a_slope_goes_through_every_term_of_its_column():
    model = model_of("y ~ z * f + I(z^2) + log(z)")
    b, table = model.params, model.marginal_effects("z", by="f")
    slopes = b["z"] + b["z:f[T.yes]"] * (DATA.f == "yes") + 2 * b["I(z^2)"] * DATA.z
    close(table.estimate, (slopes + b["log(z)"] / DATA.z).groupby(DATA.f).mean())
    assert list(table.f) == ["no", "yes"]


def test_ratios_in_the_summary():
    model = model_of("sick ~ x + f", "binomial")
    summary = model.summary(exponentiate=True, level=0.9)
    close(summary.coefficients.estimate, np.exp(model.params))
    close(summary.coefficients[["lower", "upper"]], np.exp(model.conf_int(level=0.9)))
    assert "odds ratio, 90% limits" in summary.as_text()


def test_terms_can_be_sorted_by_importance():
    for model in map(sample_model, ("panne", "groupsam")):
        assert model.summary(sort="importance").terms.importance.is_monotonic_decreasing
    assert not sample_model("panne").summary().terms.importance.is_monotonic_decreasing


# ---- With s() terms, against the posterior written out


def dense_rows(model, data):
    design = model.spec.replay(data).design
    columns = [design.ordinary]
    for term, part in zip(design.terms, model.solution.components, strict=True):
        if part.basis is not None:
            by, values = (
                term.multiplier(design.columns),
                part.basis.matrix(term.inputs(design.columns)),
            )
            columns.append((values - part.means) * (1 if by is None else by[:, None]))
    return np.hstack(columns)


@functools.cache
def grouped():
    rng = np.random.default_rng(1)
    data = sample_data(1500, 2).assign(site=rng.integers(300, size=1500))
    data["y"] += rng.normal(size=300)[data.site]
    return fit("y ~ s(x) + s(factor(site)) + f", data), data


@pytest.mark.parametrize("name", ["panne", "panne-terms", "panne-surface", "gamma", "grouped"])
def test_errors_agree_with_their_definition(name, monkeypatch):
    monkeypatch.setattr("panne.inference.errors._ENTRIES", 64)
    monkeypatch.setattr("panne.model.omitted.in_question", lambda *_: None)
    model, data = grouped() if name == "grouped" else (sample_model(name), DATA)
    a, b = data.iloc[:150], data.iloc[100:250].assign(noise=data.noise.to_numpy()[:150])
    slopes = [model.family.mean_slope(model.predict(d, "link").to_numpy())[:, None] for d in (a, b)]
    gradient = slopes[0] * dense_rows(model, a) - slopes[1] * dense_rows(model, b)
    loadings = gradient @ dense_root(model._model.inferred)
    table, mean = (model.contrast(a, b, "response", average=flag) for flag in (False, True))
    close(table.estimate, model.predict(a).to_numpy() - model.predict(b).to_numpy())
    close(table.se, np.linalg.norm(loadings, axis=1), rtol=1e-3)
    close(mean.se, np.linalg.norm(loadings.mean(axis=0)), rtol=1e-3)


@settings(max_examples=10, deadline=None, derandomize=True)
@given(st.sampled_from(["panne", "panne-poisson", "quantile"]), *[st.floats(0.01, 0.99)] * 2)
def test_a_curve_against_a_reference_is_a_contrast(name, value, reference):
    model, row = sample_model(name), DATA.iloc[:1]
    curve = model.partial_dependence("x", values=[value, reference], reference=reference)
    sides = row.assign(x=value), row.assign(x=reference)
    there, back = model.contrast(*sides), model.contrast(*sides[::-1])
    close(curve.iloc[0, 1:], there.iloc[0, :4])
    close([back.estimate, back.se], [-there.estimate, there.se])
    assert not curve.iloc[1, 1:].any()


@pytest.mark.parametrize(
    "side",
    ["s(x, by=f)", "s(x) + s(x, by=f) + f:x", "s(x, by=f) + C(f, Sum) * z", "s(x, by=f) + s(f)"],
)
def test_a_difference_holds_all_that_the_level_changes(side):
    model, x = model_of(f"rich ~ {side}"), [0.1, 0.5, 0.9]
    table = model.difference("s(x):f", "yes", "no", values=x)
    a, b = ({"x": x, "f": level, "z": DATA.z.mean()} for level in ("yes", "no"))
    close(table.iloc[:, 1:], model.contrast(a, b).iloc[:, :4])
    heights = model.partial_dependence("s(x):f", values=x, centered=False).effect.to_numpy()
    close(heights[3:] - heights[:3], table.effect)


def test_a_difference_stays_where_both_levels_have_data():
    data = DATA[(DATA.f == "no") | (DATA.x > 0.4)]
    model = fit("size ~ s(x, by=f)", data, family="gamma")
    link, ratio = (model.difference("x", "yes", "no", scale=s) for s in ("link", "ratio"))
    assert link.x.min() == data.x[data.f == "yes"].min()
    close(ratio[["effect", "lower", "upper"]], np.exp(link[["effect", "lower", "upper"]]))


def test_surfaces_and_cycles_are_told_apart_by_name():
    assert (
        len(model_of("twisted ~ te(x, v, by=f)").difference("te(x, v):f", "yes", "no", points=4))
        == 16
    )
    model = model_of("rich ~ s(hour) + s(hour, period=12, by=f)")
    assert "f" in model.partial_dependence("s(hour, period=12, by=f)")
    assert "f" not in model.partial_dependence("hour")


def test_simultaneous_intervals_follow_the_correlation():
    model = model_of("y ~ x + g")
    line = model.contrast(
        {"x": np.linspace(0.1, 1, 50), "g": "east"}, {"x": 0, "g": "east"}, simultaneous=True
    )
    close((line.upper - line.estimate) / line.se, stats.t.ppf(0.975, model.df_resid), rtol=0.03)
    table = model.marginal_effects("g", simultaneous=True)
    close((table.upper - table.estimate) / table.se, 2.36, rtol=0.03)  # Dunnett's, for three
    assert (table.p_value >= model.marginal_effects("g").p_value).all()


def test_a_dropped_term_is_not_known_to_be_zero():
    model, kept = model_of("y ~ s(x) + s(noise)"), model_of("y ~ s(x) + noise")
    assert model.selected == ["s(x)"]
    ours, line = (each.marginal_effects("noise").iloc[0] for each in (model, kept))
    assert ours.estimate == 0 and line.se < ours.se < 3 * line.se
    assert model.contrast({"x": 0.2}, {"x": 0.7}).se.item() > 0  # it need not be given


def test_a_slope_allows_for_bends_too_slight_to_find(monkeypatch):
    model = sample_model("gamma")
    ours = model.marginal_effects("x", scale="link").se.item()
    monkeypatch.setattr("panne.model.omitted._FINER", 0.0)
    assert 1.03 < ours / model.marginal_effects("x", scale="link").se.item() < 1.3


def test_the_average_slope_counts_a_jump_by_the_rows_near_it():
    rng = np.random.default_rng(0)
    x = rng.uniform(size=4000)
    model = fit("y ~ s(x)", {"x": x, "y": x + 2 * (x > 0.5) + rng.normal(0, 0.1, 4000)})
    assert model.marginal_effects("x").estimate.item() == pytest.approx(3, abs=0.6)


def test_the_effects_of_repeated_values_have_no_slope():
    rng = np.random.default_rng(0)
    batch = rng.integers(60, size=1200)
    x = rng.uniform(size=60)[batch]
    y = 3 * x + rng.normal(0, 0.4, 60)[batch] + rng.normal(0, 0.2, 1200)
    effect = fit("y ~ s(x)", {"x": x, "y": y}).marginal_effects("x").iloc[0]
    assert effect.lower < 3 < effect.upper and effect.se < 0.6


def test_marginal_effects_are_averaged_contrasts():
    model = sample_model("panne-poisson")
    moved = model.contrast(DATA.assign(x=DATA.x + 0.1), DATA, "response", average=True)
    close(model.marginal_effects("x", step=0.1), moved)
    west = model.contrast(DATA.assign(g="west"), DATA.assign(g="east"), "response", average=True)
    close(model.marginal_effects("g").loc[["g[west]"]], west)


def test_grouped_trials_average_as_their_rows_would():
    table = DATA.groupby(["g", "w"], as_index=False).sick.agg(["sum", "size"])
    model = fit("cbind(sum, size - sum) ~ g + w", table, family="binomial", scale=1)
    expected = model_of("sick ~ g + w", "binomial").marginal_effects()
    close(model.marginal_effects(), expected)
    close(model.marginal_effects(data=table), expected)


def test_a_missing_value_gives_a_missing_contrast():
    a = DATA.iloc[:4].assign(x=[0.1, np.nan, 0.3, 0.4])
    table = sample_model("gamma").contrast(a, a.iloc[[3]])
    assert table.estimate.isna().tolist() == [False, True, False, False] and table.se.iloc[3] == 0


def test_an_aliased_column_has_no_known_effect():
    model = fit("y ~ x + twin", DATA.assign(twin=2 * DATA.x))
    assert model.marginal_effects("twin").isna().all(axis=None)


@pytest.mark.filterwarnings("ignore::panne.DataWarning")
def test_random_effects_enter_every_answer():
    data = grouped()[1].assign(count=lambda d: np.exp(d.y / 2).round())
    model = fit("count ~ s(x) + z + (1 + z | site)", data, family="poisson")
    a, b = data[:40], data[40:80]
    means = [model.predict(rows).to_numpy() for rows in (a, b)]
    close(model.contrast(a, b, "response").estimate, means[0] - means[1])
    draws = model.draws(data[:80], 4000, type="link").to_numpy()
    close(np.std(draws[:40] - draws[40:], axis=1), model.contrast(a, b).se, rtol=0.1)
    up, down = (model.predict(data.assign(z=data.z + step)).mean() for step in (1e-5, -1e-5))
    close(model.marginal_effects("z").estimate, (up - down) / 2e-5, rtol=1e-4)
    close(model.marginal_effects("z", scale="link").se, model.bse["z"])
    new = model.draws(a.iloc[[0, 0, 0]].assign(site=[-1, -1, -2]), 2000, type="link").to_numpy()
    assert new[0].std() > 1.2 * draws[0].std() and np.allclose(new[0], new[1])
    assert np.corrcoef(new)[0, 2] < 0.2


@pytest.mark.filterwarnings("ignore::panne.DataWarning")
def test_a_new_level_of_a_shrunk_factor_is_unsure():
    model, new = sample_model("panne"), DATA.assign(g=DATA.g.mask(DATA.x > 0.9, "centre"))
    row = DATA[:1]
    errors = [
        model.contrast(row.assign(g=g), row.assign(g="east")).se.item() for g in ("west", "centre")
    ]
    assert errors[1] > 3 * errors[0]
    with pytest.warns(panne.DataWarning, match="centre"):
        model.contrast(row.assign(g="centre"), row)
    assert model.exposure("g", data=new).rows.sum() == (DATA.x <= 0.9).sum()
    assert len(model.plot(data=new).axes) == 3


# ---- Own units, and ordinary curves


def test_a_transformed_variable_answers_in_its_own_units():
    model, z = sample_model("panne"), np.array([0.7, 1.0, 3.0])
    own = model.partial_dependence("z", values=z, reference=2)
    logs = model.partial_dependence("s(log(z))", values=np.log(z), reference=np.log(2))
    assert list(own.z) == list(z) and "log(z)" in logs
    close(own.iloc[:, 1:], logs.iloc[:, 1:])
    close(model.partial_dependence("z", points=5).z, np.linspace(DATA.z.min(), DATA.z.max(), 5))
    slopes = model.derivative("log(z)", values=np.log(z)).slope / z
    close(model.derivative("z", values=z).slope, slopes, rtol=1e-5)


@pytest.mark.parametrize("call", ["sqrt(z)", "I(1 / z)", "scale(log1p(z))", "I(z^2)"])
def test_any_monotone_transform_is_undone(call):
    model = model_of(f"y ~ s({call})")
    table = model.partial_dependence("z")
    assert table.z.is_monotonic_increasing
    close(table.z.iloc[[0, -1]], [DATA.z.min(), DATA.z.max()])
    close(table.effect, model.predict(table, "terms").iloc[:, 0], atol=1e-7)


def test_a_truth_value_stays_one():
    model = model_of("y ~ s(flag, select=False) + s(x, by=flag)")
    assert model.partial_dependence("flag").flag.tolist() == [False, True]
    assert model.partial_dependence("x").flag.dtype == bool
    curve = model.partial_dependence("flag", reference=False)
    assert curve.flag.dtype == bool and curve.effect[0] == 0
    assert list(model.marginal_effects("flag").index) == ["flag[True]"]


@pytest.mark.parametrize("side", ["ns(z, 4)", "z + I(z^2)", "log(z)", "cut(z, 3)"])
def test_ordinary_terms_have_curves_too(side):
    model = model_of(f"sick ~ {side} + f", "binomial")
    curve = model.partial_dependence("z", reference=1, scale="ratio", points=9)
    expected = model.contrast({"z": curve.z, "f": "no"}, {"z": 1, "f": "no"}, "ratio")
    close(curve.iloc[:, 1:], expected.iloc[:, :4])
    assert model.partial_dependence("z", values=DATA.z).effect.mean() == pytest.approx(0, abs=1e-9)


# ---- Draws


@pytest.mark.parametrize("name", ["panne", "panne-terms", "panne-binomial", "panne-classic"])
def test_draws_have_the_errors_of_a_prediction(name):
    model, new = sample_model(name), DATA.iloc[:30].assign(x=np.linspace(-0.1, 1.1, 30))
    draws, expected = (
        model.draws(new, 4000, type="link"),
        model.predict(new, "link", interval="confidence"),
    )
    assert draws.shape == (30, 4000) and draws.index.equals(new.index)
    close(draws.std(axis=1), expected.se, rtol=0.06)
    assert (np.abs(draws.mean(axis=1) - expected.fit) < 0.08 * expected.se).all()
    close(model.draws(new, 5, 3), model.family.mean(model.draws(new, 5, 3, "link").to_numpy()))
    assert not model.draws(new, 5, 3).equals(model.draws(new, 5, 4))


@pytest.mark.parametrize("lacking", [[], ["noise"]])
def test_dropped_terms_widen_the_draws_whether_or_not_they_are_read(lacking, monkeypatch):
    monkeypatch.setattr("panne.model.draws._MOST_DROPPED", 1)
    model, new = model_of("y ~ s(x) + s(noise) + s(hour) + s(day)"), DATA[:9].drop(columns=lacking)
    close(
        model.draws(new, 4000).std(axis=1), model.predict(new, interval="confidence").se, rtol=0.06
    )


def test_rows_of_one_level_share_its_draws():
    model, data = grouped()
    draws = model.draws(data.iloc[[0, 0, 1]], 2000).to_numpy()
    assert np.allclose(draws[0], draws[1])
    close(np.std(draws[0] - draws[2]), model.contrast(data[:1], data[1:2]).se.item(), rtol=0.1)


@pytest.mark.parametrize(
    "name",
    ["panne", "panne-noise", "panne-poisson", "trials", "negative_binomial", "gamma", "tweedie"],
)
def test_new_observations_fill_the_prediction_interval(name):
    model, new = sample_model(name), DATA.iloc[:20]
    draws = model.draws(new, 1500, type="observation")
    limits = model.predict(new, interval="prediction", level=0.8)
    closed = (draws.ge(limits.lower, axis=0) & draws.le(limits.upper, axis=0)).mean(axis=None)
    opened = (draws.gt(limits.lower, axis=0) & draws.lt(limits.upper, axis=0)).mean(axis=None)
    assert opened < 0.82 and closed > 0.78
    assert draws.mean(axis=None) == pytest.approx(limits.fit.mean(), rel=0.05)


def test_binary_observations_are_zeros_and_ones():
    draws = sample_model("panne-binomial").draws(n=20, type="observation")
    assert set(np.unique(draws)) == {0, 1} and abs(draws.mean(axis=None) - DATA.sick.mean()) < 0.03


# ---- anova


@pytest.mark.parametrize("case", [*pd.read_csv(REFERENCES / "questions_tests.csv").itertuples()])
def test_the_analysis_of_deviance_is_that_of_r(case):
    data = pd.read_csv(REFERENCES / "questions_data.csv")
    models = (
        fit(f"{case.response} ~ {s}", data, family=case.family) for s in (case.small, case.large)
    )
    table = anova(*models)
    close(table[["df", "p_value"]].iloc[1], [case.df, case.p_value], rtol=1e-5)
    assert np.isnan(table.p_value.iloc[0])


def test_anova_finds_what_each_model_adds():
    data = DATA.assign(rich=DATA.rich + np.sin(9 * DATA.x))
    sides = ["x", "s(x)", "s(x) + s(noise)", "s(x) + s(noise) + f", "s(x, by=f) + s(noise) + f"]
    table = anova(*(fit(f"rich ~ {side}", data) for side in sides))
    assert (table.p_value < 0.01).tolist() == [False, True, False, True, True]


def test_anova_tests_lines_by_level_against_curves():
    table = anova(model_of("rich ~ x * f"), model_of("rich ~ s(x, by=f)"))
    assert table.p_value.iloc[1] < 0.01 and table.df.iloc[1] == 4


def test_anova_holds_its_level():
    p_values = []
    for seed in range(30):
        data = sample_data(200, seed)
        small = fit("y ~ s(x) + f", data)
        p_values.append(anova(small, small.update(". ~ . + s(noise) + hour")).p_value.iloc[1])
    assert stats.kstest(p_values, "uniform").pvalue > 0.01


# ---- Without the rows, and with many


def answers(model, **rows):
    return [
        model.contrast(DATA[:5], DATA[5:10], simultaneous=True),
        model.partial_dependence("x", reference=0.5),
        model.marginal_effects(**rows),
        model.draws(DATA[:5], 9),
    ]


def test_a_loaded_model_gives_the_same_answers(tmp_path):
    model = sample_model("panne-terms")
    model.save(tmp_path / "model")
    for other in (panne.load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        for ours, theirs in zip(answers(model), answers(other, data=DATA), strict=True):
            pd.testing.assert_frame_equal(ours, theirs)
        pd.testing.assert_frame_equal(*(m.difference("x", "yes", "no") for m in (model, other)))
        assert anova(model_of("rich ~ f + s(x, by=f)"), other).p_value.iloc[1] < 1e-6
        with pytest.raises(PanneError, match="pass data="):
            other.marginal_effects("x")


@pytest.mark.parametrize(
    "path", sorted(FOLDER.glob("format-[12]-panne*.panne")), ids=lambda p: p.stem
)
def test_older_files_answer_too(path):
    model = panne.load(path)
    assert all(
        np.isfinite(t.select_dtypes(float)).all(axis=None) for t in answers(model, data=DATA)
    )
    if "s(log(z))" in model.selected:
        close(model.partial_dependence("z").z.iloc[[0, -1]], [DATA.z.min(), DATA.z.max()])


def test_memory_is_linear_in_rows_and_levels():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"x": rng.uniform(size=20_000), "g": rng.integers(4000, size=20_000)})
    data["y"] = np.sin(6 * data.x) + rng.normal(size=4000)[data.g] + rng.normal(size=20_000)
    model, other = fit("y ~ s(x) + s(factor(g))", data), data.sample(frac=1, random_state=0)
    tracemalloc.start()
    model.contrast(data, other), model.marginal_effects("x", by="g"), model.draws(data, 10)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 80e6  # rows times levels would be 640 MB


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m: m.contrast(DATA, DATA[:2]), "400 rows and b has 2"),
        (lambda m: m.contrast(DATA, DATA, "ratio"), "not a ratio"),
        (lambda m: m.contrast(DATA, DATA, "respons"), "Did you mean 'response'"),
        (lambda m: m.contrast(DATA, {"x": 1}), "no column"),
        (lambda m: m.summary(exponentiate=True), "not a ratio"),
        (lambda m: m.summary(level=0.9), "exponentiate=True"),
        (lambda m: m.partial_dependence("x", reference=[1, 2]), "one value of x"),
        (lambda m: m.partial_dependence("x", reference={"v": 1}), "names 'v'"),
        (lambda m: m.partial_dependence("day", centered=False), "by= a factor"),
        (lambda m: m.difference("x", "yes", "noo"), "Did you mean 'no'"),
        (lambda m: m.difference("day", "yes", "no"), "no curve for each level"),
        (lambda m: m.marginal_effects("huor"), "Did you mean 'hour'"),
        (lambda m: m.marginal_effects("x", by="nothing"), "no column 'nothing'"),
        (lambda m: m.marginal_effects("f", step=1), "is a factor"),
        (lambda m: m.marginal_effects("x", step="1"), "finite number"),
        (lambda m: model_of("y ~ x + I(x > 0.5)").marginal_effects("x"), "pass step=1"),
        (lambda m: model_of("y ~ sqrt(w - 1)").marginal_effects("w"), "is vertical"),
        (lambda m: model_of("y ~ floor(z)").marginal_effects("z"), "pass step=1"),
        (lambda m: model_of("y ~ s(abs(x - 0.5))").partial_dependence("x"), "rise or fall"),
        (lambda m: m.draws(n=0), "n must be"),
        (lambda m: m.draws(weights=1), "only for"),
        (lambda m: sample_model("quantile").draws(type="observation"), "no distribution"),
        (lambda m: anova(m), "two or more"),
        (lambda m: anova(m, m), "same terms"),
        (lambda m: anova(m, model_of("rich ~ f")), "Put the smaller first"),
        (lambda m: anova(model_of("y ~ x"), model_of("y ~ z + v")), "only the first has x"),
        (lambda m: anova(model_of("y ~ x"), fit("y ~ x + v", DATA[1:])), "number of rows"),
        (lambda m: anova(model_of("y ~ x"), fit("y ~ x + v", DATA, weights="w")), "weights"),
        (lambda m: anova(model_of("size ~ x"), sample_model("gamma")), "family or link"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(PanneError, match=re.escape(message)):
        call(sample_model("panne-terms"))
