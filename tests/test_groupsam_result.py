import pickle

import numpy as np
import pandas as pd
import pytest

import panne
from panne import GroupSAMOptions, datasets, fit
from panne.errors import ConvergenceWarning, ExtrapolationWarning, PanneError

FORMULA = "y ~ s(a) + s(b, c) + s(d, e, f) + s(noise) + z"


def make(rows=300, classes=2, seed=0):
    random = np.random.default_rng(seed)
    frame = pd.DataFrame(random.uniform(-1, 1, (rows, 7)), columns=[*"abcde", "noise", "z"])
    frame["f"] = random.choice(["u", "v"], rows)
    score = 2 * frame.a + 4 * frame.b * frame.c + 3 * frame.d * np.where(frame.f == "u", 1, -1)
    score += frame.z + 0.5 * random.logistic(size=rows)
    edges = [-np.inf, 0, np.inf] if classes == 2 else [-np.inf, -1, 1, np.inf]
    frame["y"] = np.array(["low", "mid", "top"])[pd.cut(score, edges, labels=False)]
    return frame.set_axis(np.arange(rows)[::-1] // 2)


@pytest.fixture(scope="module", params=[2, 3])
def fitted(request):
    frame = make(600, classes=request.param)
    return frame, fit(FORMULA, frame, method="groupsam")


def test_the_kinds_of_prediction_agree(fitted):
    frame, model = fitted
    classes, chances = model.predict(frame), model.predict(frame, "probability")
    assert classes.index.equals(frame.index) and classes.equals(model.fittedvalues)
    assert (classes == frame.y).mean() > 0.75
    assert (chances.idxmax(axis=1) == classes).all()
    terms, decisions = model.predict(frame, "terms"), model.predict(frame, "decision")
    if len(model.classes) == 2:
        total = terms.sum(axis=1)
        np.testing.assert_allclose(model.predict(frame, "response"), chances["mid"])
    else:
        total = terms.T.groupby("class").sum().T
    np.testing.assert_allclose(total + model.params.loc["Intercept"], decisions, atol=1e-9)
    np.testing.assert_allclose(terms["s(b, c)"].mean(), 0, atol=1e-8)


@pytest.mark.filterwarnings("ignore::panne.errors.ExtrapolationWarning")
def test_probabilities_and_accuracy_hold_on_new_rows(fitted):
    model = fitted[1]
    new = make(8000, len(model.classes), seed=1)
    chances = model.predict(new, "probability").to_numpy().ravel()
    happened = pd.get_dummies(new.y).to_numpy().ravel()
    bins = pd.DataFrame({"said": chances, "seen": happened}).groupby((chances * 5).astype(int))
    assert (bins.said.mean() - bins.seen.mean()).abs().max() < 0.08
    assert (model.predict(new) == new.y).mean() == pytest.approx(model.accuracy, abs=0.05)


def test_the_summary_shows_groups_accuracy_and_confusion(fitted):
    frame, model = fitted
    summary = model.summary()
    assert summary.terms.status.tolist() == ["smooth"] * 3 + ["dropped"]
    assert summary.terms[["edf", "p_value"]].isna().all(axis=None)
    assert model.confusion.sum(axis=1).to_dict() == frame.y.value_counts().to_dict()
    assert np.trace(model.confusion) / len(frame) == pytest.approx(model.accuracy)
    for text in (str(summary), summary.as_html(), summary.as_latex(), summary.as_markdown()):
        assert f"{model.accuracy:.4f}" in text and "value" not in text.replace("values", "")


def test_the_path_runs_from_no_group(fitted):
    model = fitted[1]
    assert model.path["lambda"].is_monotonic_decreasing
    assert model.at(0).selected == [] and model.at(0).accuracy < 0.65
    assert [len(model.at(k).selected) for k in (1, 4)] == model.path.terms[[1, 4]].tolist()


def test_profiles_equal_the_terms_of_a_prediction(fitted):
    frame, model = fitted
    table = model.partial_dependence("s(d, e, f)", points=5)
    assert table.varies.unique().tolist() == ["d", "e", "f"]
    assert (table.e[table.varies == "d"] == frame.e.median()).all()
    table = table[table["class"] == "top"] if "class" in table else table
    effect = model.predict(table.assign(a=0, b=0, c=0, z=0), "terms")["s(d, e, f)"]
    np.testing.assert_allclose(effect["top"] if effect.ndim == 2 else effect, table.effect)


def test_plots_have_a_curve_contours_and_profiles(fitted):
    model = fitted[1]
    contours = 1 if len(model.classes) == 2 else 3
    assert [ax.get_xlabel() for ax in model.plot().axes] == ["a", *"b" * contours, "d", "e", "f"]
    np.testing.assert_allclose(model.plot_path().axes[0].lines[0].get_ydata(), model.path.criterion)
    cells = [int(text.get_text()) for text in model.plot_diagnostics().axes[0].texts]
    assert cells == model.confusion.to_numpy().ravel().tolist()


@pytest.mark.parametrize("method", ["groupsam", "sam", "groupspam"])
def test_saved_and_pickled_models_behave_the_same(method, tmp_path):
    frame, options = make(150, 3), GroupSAMOptions(tau={"s(a)": 0.5}, lambdas=[1, 0.1])
    model = fit(FORMULA, frame, method=method, options=options)
    model.save(tmp_path / "model")
    for copy in (panne.load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        assert copy.predict(frame, "probability").equals(model.predict(frame, "probability"))
        assert str(copy.summary()) == str(model.summary())
        # A file does not name the levels of f if its group was dropped.
        actual, expected = (m.partial_dependence("s(d, e, f)") for m in (copy, model))
        assert actual.drop(columns="f").equals(expected.drop(columns="f"))


def test_the_nodes_of_a_spline_group_are_in_each_variables_own_units():
    frame = make().assign(t=lambda rows: pd.Timestamp("2020-06-01") + rows.a * pd.Timedelta("9D"))
    nodes = fit("y ~ s(t, z, f)", frame, method="groupspam").nodes.set_index("variable")
    assert {center.year for center in nodes.center["t"]} == {2020}
    assert nodes.center["z"].abs().max() < 2 and nodes.level["f"].tolist() == ["u", "v"]


def test_a_dask_frame_is_predicted_like_a_pandas_one(fitted):
    dask_frames = pytest.importorskip("dask.dataframe")
    frame, model = fitted[0].reset_index(drop=True), fitted[1]
    for kind in ("class", "probability"):
        lazy = model.predict(dask_frames.from_pandas(frame, 3), kind).compute(scheduler="sync")
        assert pd.DataFrame(lazy).round(9).equals(pd.DataFrame(model.predict(frame, kind)).round(9))


def test_a_report_holds_three_figures_and_labels_stay_text(tmp_path):
    frame = make(100).replace({"low": "<script>", "mid": "$a_$"})
    fit("y ~ s(a)", frame, method="groupsam").report(tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text(encoding="utf-8")
    assert page.count("<img") == 3 and "<script>" not in page and "&lt;script&gt;" in page


@pytest.mark.parametrize(
    "labels",
    [
        pd.Series([True, False]),
        pd.Series([7, -3], dtype="int8"),
        pd.Series([0.5, 1.5]),
        pd.Series(pd.Categorical(["b", "a"], ["b", "unused", "a"])),
        pd.Series(pd.to_datetime(["2020-01-01", "2021-01-01"])),
    ],
)
def test_labels_come_back_as_given(labels):
    x = np.r_[0:20, 30:50]
    frame = pd.DataFrame({"x": x, "y": labels.repeat(20).reset_index(drop=True)})
    model = fit("y ~ s(x)", frame, method="groupsam")
    pd.testing.assert_series_equal(model.predict(frame), frame.y, check_names=False)
    assert model.predict(pd.DataFrame({"x": [1, np.nan]})).isna().tolist() == [False, True]
    assert model.predict(frame[:0], "probability").shape == (0, 2)


def test_classes_of_one_and_two_rows_do_not_break_the_folds():
    frame = make(200)
    frame["y"] = ["one", "two", "two", *frame.y[3:]]
    model = fit(FORMULA, frame, method="groupsam")
    assert model.confusion.sum(axis=1)[["one", "two"]].tolist() == [1, 2] and model.accuracy > 0.7


def test_components_hold_their_edge_value_or_continue(fitted):
    frame, model = fitted
    new = frame[:3].assign(a=frame.a.max() + np.array([0, 5, 10]))
    with pytest.warns(ExtrapolationWarning, match="2 of 3 rows"):
        held, continued = (model.predict(new, "terms", extrapolate=e) for e in ("hold", "linear"))
    np.testing.assert_allclose(np.diff(held["s(a)"], axis=0), 0, atol=1e-9)
    np.testing.assert_allclose(np.diff(continued["s(a)"], 2, axis=0), 0, atol=1e-5)
    assert np.abs(np.diff(continued["s(a)"], axis=0)).min() > 0


def test_ordinary_terms_alone_give_a_linear_classifier():
    model = fit("y ~ a + z + I(2 * z)", make(), method="groupsam")
    assert model.params["a"] > 0 and np.isnan(model.params.iloc[-1]) and len(model.path) == 1
    assert "Not estimated" in str(model.summary())


def test_a_fit_that_runs_out_of_iterations_says_so():
    with pytest.warns(ConvergenceWarning, match="max_iterations"):
        model = fit(FORMULA, make(), method="groupsam", options=GroupSAMOptions(max_iterations=1))
    assert not model.converged


@pytest.mark.parametrize(
    ("formula", "arguments", "cause"),
    [
        ("y ~ s(a) + offset(z)", {}, "offset"),
        ("y ~ s(a, by=z)", {}, "by="),
        ("y ~ s(a, period=2)", {}, "period="),
        ("y ~ s(a, shape='convex')", {}, "shape="),
        ("y ~ s(a, degree=1)", {}, "degree="),
        ("y ~ s(a, select=False)", {}, "select="),
        ("y ~ s(a) - 1", {}, "intercept"),
        ("z ~ s(a)", {}, "class"),
        ("y ~ s(a)", {"criterion": "bic"}, "likelihood"),
        ("y ~ s(a)", {"options": GroupSAMOptions(tau={"s(aa)": 2})}, r"Did you mean 's\(a\)'"),
        ("y ~ s(a)", {"method": "sam", "options": GroupSAMOptions(bandwidth=1)}, "bandwidth"),
        ("y ~ s(a)", {"method": "groupspam", "options": GroupSAMOptions(mu=1)}, "mu"),
    ],
)
def test_what_the_classifiers_lack_is_refused_by_name(formula, arguments, cause):
    with pytest.raises(PanneError, match=cause):
        fit(formula, make(), **{"method": "groupsam", **arguments})


@pytest.mark.parametrize(
    "setting",
    [{"mu": 0}, {"kernel": "rbf"}, {"tau": {"a": -1}}, {"lambdas": []}, {"bandwidth": np.nan}],
)
def test_bad_options_are_refused(setting):
    with pytest.raises(PanneError, match=next(iter(setting))):
        GroupSAMOptions(**setting)


def test_what_a_hinge_loss_cannot_give_is_refused(fitted):
    frame, model = fitted
    for name in ("bic", "resid", "pvalues", "partial_residuals"):
        assert not hasattr(model, name)
        with pytest.raises(PanneError, match=name):
            getattr(model, name)
    with pytest.raises(PanneError, match="no intervals"):
        model.predict(frame, interval="confidence")


def test_the_generator_has_the_stated_structure():
    sample = datasets.grouped_classes(8000, 8, seed=2)
    means = sample.data.groupby("y").mean()
    spread = {name: np.ptp(means[columns[0]]) for name, columns in sample.groups.items()}
    assert spread == pytest.approx({g: 3.2 * (g in sample.relevant) for g in spread}, abs=0.2)
    within = sample.data.drop(columns="y") - means.loc[sample.data.y].to_numpy()
    assert within.g1_1.cov(within.g1_2) == pytest.approx(0.8, abs=0.1)
    assert sample.formula.startswith("y ~ s(g1_1, g1_2, g1_3) + s(g2_1")


@pytest.mark.parametrize("label", [False, True])
def test_one_wild_value_does_not_empty_a_linear_kernel(label):
    random = np.random.default_rng(0)
    frame = pd.DataFrame(random.normal(size=(300, 3)), columns=["a", "b", "noise"])
    frame["y"] = frame.a + frame.b > 0
    frame.loc[0, ["a", "y"]] = 1e8, label
    model = fit("y ~ s(.)", frame, method="groupsam", options=GroupSAMOptions(kernel="linear"))
    assert model.selected == ["s(a)", "s(b)"]
    assert (model.predict(frame) == frame.y).mean() > 0.95
