"""Random effects and ``cluster=``: against R, against dense algebra, and their bad inputs."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse

import panne
from panne import DataWarning, PanneError, fit
from panne.engines.default.sparse import Precision

FOLDER = Path(__file__).parent / "references"
DATA = pd.read_csv(FOLDER / "mixed_data.csv")
FITS = pd.read_csv(FOLDER / "mixed_fits.csv", keep_default_na=False)
SLOPES = "y ~ x + treated + (x | g)"


def numbers(text):
    return np.array(text.split(), float)


def cases(rows):
    return pytest.mark.parametrize("case", list(rows.itertuples()), ids=list(rows.formula))


@cases(FITS[FITS.formula.str.contains("|", regex=False)])
def test_estimates_errors_and_variances_are_those_of_lme4(case):
    model = fit(case.formula, DATA, family=case.family, weights=case.weights or None)
    tolerance, deviations = (
        0.005 if case.family == "gaussian" else 0.03,
        model.variance_components(),
    )
    np.testing.assert_allclose(model.params, numbers(case.estimates), tolerance)
    np.testing.assert_allclose(model.bse, numbers(case.se), tolerance)
    found = deviations.sd if case.family == "gaussian" else deviations.sd[:-1]
    np.testing.assert_allclose(np.sort(found) ** 2, numbers(case.sd) ** 2, tolerance * 1.6, 1e-4)
    assert model.llf == pytest.approx(float(case.other), abs=0.1)
    assert model.converged and deviations.group.iloc[-1] == "Residual"


@cases(FITS[FITS.cluster != ""])
def test_clustered_errors_are_those_of_clubsandwich(case):
    model = fit(case.formula, DATA, family=case.family, cluster=case.cluster)
    np.testing.assert_allclose(model.params, numbers(case.estimates), 1e-5)
    np.testing.assert_allclose(model.bse, numbers(case.se), 0.02)
    assert model.pvalues["treated"] == pytest.approx(numbers(case.other)[2], rel=0.25)


def test_an_autoregression_at_uneven_times_is_that_of_nlme():
    case = FITS.iloc[-1]
    model = fit(case.formula, DATA)
    np.testing.assert_allclose(model.params, numbers(case.estimates), atol=0.06 * model.bse.max())
    np.testing.assert_allclose(model.bse, numbers(case.se), 0.03)
    (effect,) = model.solution.random
    assert effect.correlations[0, 0] ** (1 / effect.step) == pytest.approx(float(case.other), 0.01)
    assert np.sqrt(model.scale) == pytest.approx(float(case.sd), 0.01)


@pytest.mark.parametrize("terms", ["(x | g)", "(1 | school/g)", "(1 | g) + (1 | item)"])
def test_predictions_have_the_errors_of_hendersons_equations(terms):
    model = fit(f"y ~ x + {terms}", DATA)
    solution, design = model.solution, model._model.rows()[0]
    columns = np.hstack([design.ordinary, solution.random_matrix(design).toarray()])
    priors = [
        sparse.kron(sparse.eye_array(len(e.keys)), np.linalg.inv(e.covariance))
        for e in solution.random
    ]
    precision = columns.T @ columns / model.scale + sparse.block_diag([np.zeros((2, 2)), *priors])
    covariance, found = np.linalg.inv(np.asarray(precision)), model.predict(interval="confidence")
    np.testing.assert_allclose(
        found.fit, columns @ covariance @ columns.T @ DATA.y / model.scale, atol=1e-3
    )
    np.testing.assert_allclose(found.se**2, np.sum(columns @ covariance * columns, axis=1), 1e-3)


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.integers(0, 10**6), st.integers(1, 3), st.booleans(), st.booleans())
def test_the_staged_factor_is_choleskys(seed, width, nested, crossed):
    rng, rows = np.random.default_rng(seed), 900
    first = rng.integers(240, size=rows)
    groups = [(first, width, 240), *[(first // 2, 2, 120)] * nested]
    groups += [(rng.integers(9, size=rows), 1, 9)] * crossed
    matrix = sparse.hstack(
        [panne.engines.random.group_matrix(g, rng.normal(size=(rows, k)), n) for g, k, n in groups],
        "csr",
    )
    blocks, widths = [np.arange(n).repeat(k) for _, k, n in groups], [k for _, k, _ in groups]
    priors = [np.eye(k, 1) * np.ones(k * n) for _, k, n in groups]
    factor = Precision(sparse.csr_array(matrix.T @ matrix), blocks, widths).factor(priors)
    whole = (matrix.T @ matrix).toarray() + np.eye(matrix.shape[1])
    values, root = rng.normal(size=(len(whole), 2)), factor.root().toarray()
    assert factor.logdet == pytest.approx(np.linalg.slogdet(whole)[1])
    np.testing.assert_allclose(whole @ factor.backward(factor.forward(values)), values, atol=1e-8)
    np.testing.assert_allclose(root @ root.T, np.linalg.inv(whole), atol=1e-8)


def test_known_new_and_typical_groups():
    model, new = fit(SLOPES, DATA), pd.DataFrame({"x": 2.0, "treated": 1, "g": [7, 999]})
    with pytest.warns(DataWarning, match="999 of g"):
        found = model.predict(new, interval="confidence")
    typical = model.predict(new[["x", "treated"]], interval="confidence", exclude="(x|g)")
    own = model.random_effects().query("level == 7").effect.to_numpy()
    assert typical.fit[0] == pytest.approx(model.params @ [1, 2, 1]) == found.fit[1]
    assert found.fit[0] == pytest.approx(typical.fit[0] + own @ [1, 2])
    (effect,) = model.solution.random
    sizes = effect.deviations[:, 0] * [1, 2]
    assert found.se[1] ** 2 == pytest.approx(
        typical.se[0] ** 2 + sizes @ effect.correlations @ sizes
    )
    assert model.predict(exclude=["(1 + x | g)"]).to_numpy() == pytest.approx(
        model.predict(DATA, exclude=["(x | g)"]).to_numpy()
    )
    with pytest.raises(PanneError, match="999"):
        model.predict(new, unseen="raise")
    with pytest.raises(PanneError, match="no s.. term or random effect"):
        model.predict(new, exclude=["(1 | h)"])


def test_a_new_level_of_a_shrunk_factor_has_its_variance():
    model, new = fit("y ~ s(x) + s(item)", DATA), pd.DataFrame({"x": 0.0, "item": ["a", "new"]})
    with pytest.warns(DataWarning, match="'new' of item"):
        found = model.predict(new, interval="confidence")
    typical = model.predict(new[["x"]], interval="confidence", exclude="s(item)")
    deviation = fit("y ~ s(x) + (1 | item)", DATA).variance_components().sd[0]
    assert found.fit[1] == pytest.approx(typical.fit[1])
    assert found.se[1] == pytest.approx(np.hypot(typical.se[1], deviation), rel=0.1)


def test_a_shrunk_factor_gives_the_errors_of_a_random_intercept():
    shrunk, mixed = (
        fit(f"y ~ x + treated + {own}", DATA) for own in ("s(C(school))", "(1 | school)")
    )
    np.testing.assert_allclose(shrunk.bse.drop("x"), mixed.bse.drop("x"), 0.04)
    np.testing.assert_allclose(shrunk.pvalues["treated"], mixed.pvalues["treated"], 0.2)


def test_a_balanced_design_has_the_textbook_degrees_of_freedom():
    from scipy.stats import ttest_ind

    rng, g = np.random.default_rng(0), np.arange(12).repeat(8)
    data = pd.DataFrame({"g": g, "d": g % 2, "y": rng.normal(size=12)[g] + rng.normal(size=96)})
    means = data.groupby("g").y.mean()
    expected = ttest_ind(means[1::2], means[::2]).pvalue
    assert fit("y ~ d + (1 | g)", data).pvalues["d"] == pytest.approx(expected, rel=0.01)
    assert fit("y ~ d", data, cluster="g").pvalues["d"] == pytest.approx(expected, rel=0.01)


@pytest.mark.parametrize(("term", "cluster"), [(" + (1 | g)", None), ("", "g")])
def test_a_variable_that_differs_only_between_groups_is_not_taken_for_their_effects(term, cluster):
    g, found = np.arange(15).repeat(30), []
    for seed in range(30):
        rng = np.random.default_rng(seed)
        data = pd.DataFrame({"g": g, "age": rng.random(15)[g], "t": rng.random(450)})
        data["y"] = np.sin(6 * data.t) + rng.normal(size=15)[g] + rng.normal(size=450)
        found.append(fit(f"y ~ s(t) + s(age){term}", data, cluster=cluster).summary().terms)
    assert all(terms.p_value["s(t)"] < 0.01 for terms in found)
    assert sum(terms.p_value["s(age)"] < 0.05 for terms in found) <= 4
    assert sum(terms.status["s(age)"] != "dropped" for terms in found) <= 5


def test_random_curves_follow_each_subject():
    rng, g = np.random.default_rng(1), np.arange(40).repeat(20)
    t, own = rng.random(800), rng.normal(size=(3, 40))[:, g]
    truth = np.sin(6 * t) + own[0] + own[1] * t + 0.5 * own[2] * np.cos(7 * t)
    data = pd.DataFrame({"g": g, "t": t, "y": truth + rng.normal(0, 0.3, 800)})
    model = fit("y ~ (s(t) | g)", data)
    found = model.predict(interval="confidence")
    assert model.selected == ["s(t)"] and np.sqrt(model.scale) == pytest.approx(0.3, rel=0.08)
    assert 0.9 < np.mean((found.lower < truth) & (truth < found.upper)) < 0.99
    assert np.mean((found.fit - truth) ** 2) < 0.03
    assert len(model.plot_random_effects().axes[0].collections[0].get_paths()) == 40


@pytest.mark.parametrize(
    ("family", "response"),
    [("gamma", "exp(y / 2)"), ("inverse_gaussian", "exp(y / 4)"), ("tweedie", "I(count * w)")],
)
def test_other_families_take_random_effects(family, response):
    model = fit(f"{response} ~ s(x) + (1 | g)", DATA, family=family)
    effects = fit("y ~ x + (1 | g)", DATA).random_effects().effect
    assert model.converged and model.random_effects().effect.corr(effects) > 0.6


def test_units_origins_and_the_order_of_rows_do_not_matter():
    moved = DATA.assign(x=2000 + DATA.x / 1000, y=DATA.y * 1e6, g=DATA.g.map("id {}".format))
    first, second = fit(SLOPES, DATA), fit(SLOPES, moved.sample(frac=1, random_state=0))
    np.testing.assert_allclose(
        second.fittedvalues.sort_index() / 1e6, first.fittedvalues, atol=1e-3
    )


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ s(x) + treated + (x | g) + (1 | item)", {}),
        ("count ~ s(x) + (1 | school/g)", {"family": "poisson"}),
        ("level ~ s(x) + ar(t, by=g)", {}),
        ("y ~ s(x) + treated", {"cluster": "school"}),
    ],
)
def test_every_frame_and_a_saved_model_give_the_same(formula, options, tmp_path):
    import dask.dataframe as dd
    import polars as pl

    model = fit(formula, DATA, **options)
    model.save(tmp_path / "model")
    others = [
        fit(formula, own, **options) for own in (pl.from_pandas(DATA), dd.from_pandas(DATA, 3))
    ]
    expected = model.predict(DATA, interval="confidence")
    for other in (panne.load(tmp_path / "model"), *others):
        np.testing.assert_allclose(other.predict(DATA, interval="confidence"), expected, atol=0.01)
        np.testing.assert_allclose(
            other.variance_components().sd, model.variance_components().sd, 0.01
        )
    model.report(tmp_path / "report.html")
    assert ("Random effects" in (tmp_path / "report.html").read_text()) == (
        "cluster" not in options
    )


def test_a_singular_covariance_is_fitted_and_named():
    data = DATA.assign(y=DATA.y - DATA.groupby("item").y.transform("mean"))
    model = fit("y ~ 1 + (1 | item)", data)
    assert model.converged and model.variance_components().sd[0] < 0.01
    assert "singular" in model.summary().as_text()


def test_residuals_within_groups_are_as_correlated_as_the_model_expects():
    right, wrong = (
        fit(f"{y} ~ x + (x | g) + (1 | item)", DATA).autocorrelation() for y in ("y", "level")
    )
    assert right.lower[0] < right.correlation[0] < right.upper[0] < 0
    assert wrong.correlation[0] > wrong.upper[0]


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("y ~ (1 | one)", {}, "only one level"),
        ("y ~ x", {"cluster": "one"}, "only one level"),
        ("y ~ (1 | row)", {}, "a level for every row"),
        ("event ~ (1 | row)", {"family": "binomial"}, "a level for every row"),
        ("y ~ (one | g)", {}, "constant"),
        ("y ~ (s(one) | g)", {}, "constant"),
        ("y ~ (s(f) | g)", {}, "a number or a date"),
        ("y ~ (item | g)", {}, "the limit is 8"),
        ("y ~ (1 | g) + (x | g)", {}, "cannot be told apart"),
        ("y ~ (1 + s(x) | g)", {}, "stands alone"),
        ("y ~ x * (1 | g)", {}, "a term of its own"),
        ("y ~ (0 | g)", {}, "no effect"),
        ("y ~ ar(one)", {}, "several different times"),
        ("y ~ ar(t) + ar(x)", {}, "one ar"),
        ("y ~ (1 | g)", {"cluster": "g"}, "one of them"),
        ("y ~ (1 | g)", {"family": "quantile"}, "needs a likelihood"),
        ("y ~ s(x) + (1 | g)", {"criterion": "cv"}, "independent"),
        ("y ~ s(x) + (1 | g)", {"method": "panne-classic"}, 'method="panne"'),
        ("y ~ x", {"cluster": "absent"}, "absent"),
    ],
)
def test_what_cannot_be_fitted_names_its_cause(formula, options, message):
    with pytest.raises(PanneError, match=message):
        fit(formula, DATA.assign(one=1, row=DATA.index), **options)


def test_anova_tests_variances_by_their_likelihoods():
    from scipy.stats import chi2

    small, large = fit("y ~ x + treated + (1 | g)", DATA), fit(SLOPES, DATA)
    found, ratio = (
        panne.anova(small, large).iloc[1],
        2 * float(FITS.other[1]) - 2 * float(FITS.other[0]),
    )
    assert found.p_value == pytest.approx(chi2.sf(ratio, [1, 2]).mean(), rel=0.05)
    with pytest.raises(PanneError, match="not nested"):
        panne.anova(large, small)
    rng = np.random.default_rng(0)
    frames = (DATA.assign(y=np.sin(DATA.x) + rng.normal(size=600)) for _ in range(40))
    tests = (panne.anova(fit("y ~ s(x)", d), fit("y ~ s(x) + (1 | g)", d)) for d in frames)
    assert sum(table.p_value.iloc[1] < 0.05 for table in tests) <= 5


def test_the_limits_of_a_variance_do_not_depend_on_how_the_fit_started():
    data = DATA.assign(
        count=np.random.default_rng(0).poisson(np.exp(2 + 1.2 * np.sin(DATA.g) + DATA.x))
    )
    curved, plain = (
        fit(f"count ~ {term} + (1 | g)", data, family="poisson").variance_components().iloc[0, 2:]
        for term in ("s(x)", "x")
    )
    np.testing.assert_allclose(curved.astype(float), plain.astype(float), 0.03)


@pytest.mark.parametrize("term", ["s(age)", "s(cut(age, 3))"])
def test_intervals_allow_for_a_dropped_term_between_groups(term):
    rng, covered = np.random.default_rng(0), []
    g = np.arange(30).repeat(20)
    for _ in range(25):
        age = rng.uniform(size=30)[g]
        truth = 0.6 * np.sin(5 * age)
        y = truth + rng.normal(size=30)[g] + rng.normal(0, 0.5, len(g))
        rows = pd.DataFrame({"g": g, "age": age, "y": y})
        if not (model := fit(f"y ~ {term} + (1 | g)", rows)).selected:
            table = model.predict(rows, interval="confidence", exclude=["(1 | g)"])
            covered.append(np.mean((table["lower"] < truth) & (truth < table["upper"])))
    assert len(covered) > 5 and np.mean(covered) > 0.87


def test_the_lasso_refuses_fixed_degrees_of_freedom():
    with pytest.raises(panne.OptionError, match="refine=False"):
        fit("y ~ s(x, df=4)", DATA, options=panne.PanneOptions(refine=False))
