import importlib
import sys

import numpy as np
import pandas as pd
import polars as pl
import pytest
from matplotlib.figure import Figure
from sklearn.base import clone
from sklearn.feature_selection import SelectFromModel
from sklearn.impute import SimpleImputer
from sklearn.inspection import PartialDependenceDisplay
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks

from panne import PanneError, PanneOptions, fit
from panne.sklearn import (
    EXPECTED_FAILED_CHECKS,
    GroupSAMClassifier,
    PanneClassifier,
    PanneRegressor,
)

pytestmark = pytest.mark.filterwarnings("ignore::panne.errors.PanneWarning")
ESTIMATORS = [PanneRegressor(), PanneClassifier(), GroupSAMClassifier()]


def make(estimator=None, rows=150):
    random = np.random.default_rng(0)
    X = pd.DataFrame(random.uniform(-1, 1, (rows, 3)), columns=["a", "b c", "y"])
    y = 3 * X.a + 0.3 * random.normal(size=rows)
    return X, np.where(y > 0, "yes", "no") if hasattr(estimator, "predict_proba") else y


@parametrize_with_checks(ESTIMATORS, expected_failed_checks=lambda _: EXPECTED_FAILED_CHECKS)
def test_scikit_learns_own_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_a_grid_search_over_a_pipeline_finds_the_right_formula(estimator):
    X, y = make(estimator)
    pipeline = make_pipeline(SimpleImputer().set_output(transform="pandas"), clone(estimator))
    name = pipeline.steps[-1][0] + "__formula"
    search = GridSearchCV(pipeline, {name: ["s(`b c`)", "s(a)"]}, cv=2, error_score="raise")
    search.fit(X.mask(X > 0.99), y)
    assert search.best_params_[name] == "s(a)" and search.best_score_ > 0.85


@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_partial_dependence_rises_with_the_real_predictor(estimator):
    X, y = make(estimator)
    display = PartialDependenceDisplay.from_estimator(
        clone(estimator).fit(X, y), X, ["a"], grid_resolution=4, ax=Figure().add_subplot()
    )
    curve = display.pd_results[0].average[0]
    assert curve[-1] - curve[0] > 0.8


def test_the_regressor_is_fit_on_any_kind_of_table():
    X, y = make()
    X["f"], weights = np.resize(["u", "v"], len(X)), np.resize([1.0, 2, 3], len(X))
    expected = fit("r ~ s(a) + f", X.assign(r=y), weights=weights).fittedvalues
    for table in (X, X.set_axis([0] * len(X)), pl.DataFrame(X.to_dict("list"))):
        estimator = PanneRegressor("r ~ s(a) + f").fit(table, y, weights)
        np.testing.assert_allclose(estimator.predict(table), expected)
    assert PanneRegressor().fit(X.iloc[:, :3].to_numpy(), y).model_.selected == ["s(x0)"]


def test_a_column_named_on_the_left_is_no_predictor():
    X, y = make()
    assert PanneRegressor("y ~ s(.)").fit(X.assign(y=y), y).model_.selected == ["s(a)"]


def test_three_classes_equal_a_multinomial_logistic_regression():
    X, y = make(rows=300)
    classes = np.digitize(y + np.random.default_rng(1).normal(0, 2, 300), [-1, 1])
    expected = LogisticRegression(alpha=1e-9, tol=1e-9).fit(X, classes)
    found = PanneClassifier(".").fit(X, classes).predict_proba(X)
    np.testing.assert_allclose(found, expected.predict_proba(X), atol=1e-4)


def test_groups_can_be_given_by_name_or_position():
    X, y = make(GroupSAMClassifier())
    named = GroupSAMClassifier(groups={"one": ["a", "b c"], "two": "y"}).fit(X, y)
    placed = GroupSAMClassifier(groups=[[0, 1], [2]]).fit(X.to_numpy(), y)
    assert named.model_.selected == ["one"] and list(named.model_.classes) == ["no", "yes"]
    np.testing.assert_allclose(named.predict_proba(X), placed.predict_proba(X.to_numpy()))


@pytest.mark.parametrize(
    ("estimator", "cause"),
    [
        (PanneRegressor("log(r) ~ s(a)"), "plain name"),
        (PanneRegressor(method="groupsam"), "GroupSAMClassifier"),
        (GroupSAMClassifier(groups=[[0, 7]]), "column 7"),
    ],
)
def test_mistakes_are_named(estimator, cause):
    with pytest.raises(PanneError, match=cause):
        estimator.fit(*make(estimator))


@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_a_missing_value_that_is_not_kept_never_becomes_a_prediction(estimator):
    X, y = make(estimator)
    if "missing" in estimator.get_params():
        estimator = clone(estimator).set_params(missing="drop")
    with pytest.raises(PanneError, match="missing values"):
        clone(estimator).fit(X, y).predict(X.assign(a=np.nan))


def test_without_scikit_learn_the_import_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "sklearn.base", None)
    monkeypatch.delitem(sys.modules, "panne.sklearn")
    with pytest.raises(ImportError, match='"sklearn" extra'):
        importlib.import_module("panne.sklearn")


def graded_columns(rows=600):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(rows, 4)), columns=["strong", "noise", "weak", "plain"])
    return X, 3 * X.strong + X.weak + 2 * X.plain + rng.normal(0, 0.3, rows)


def test_feature_importances_are_shares_of_the_effects_of_columns():
    X, y = graded_columns()
    model = PanneRegressor("s(weak) + s(noise) + plain + s(strong)").fit(X, y)
    sizes = X.std() * [3, 0, 1, 2]
    np.testing.assert_allclose(model.feature_importances_, sizes / sizes.sum(), atol=0.01)
    selector = SelectFromModel(PanneRegressor(), threshold=0.05).fit(X.to_numpy(), y)
    assert selector.get_support().tolist() == [True, False, True, True]
    assert not PanneRegressor("1").fit(X, y).feature_importances_.any()
    assert not hasattr(PanneRegressor(), "feature_importances_")
    for classifier in PanneClassifier(), GroupSAMClassifier():
        shares = classifier.fit(X[:200], np.digitize(y[:200], [-2, 2])).feature_importances_
        assert shares.argsort().tolist() == [1, 2, 3, 0] and shares.sum() == pytest.approx(1)


@pytest.mark.parametrize("class_weight", ["balanced", {"rare": 7}, {"rare": 700, "usual": 100}])
def test_class_weight_agrees_with_logistic_regression(class_weight):
    X, y = graded_columns()
    labels = np.where(y > 4, "rare", "usual")
    ours = PanneClassifier("strong + weak", class_weight=class_weight).fit(X, labels)
    theirs = LogisticRegression(alpha=1e-12, tol=1e-10, class_weight=class_weight)
    expected = theirs.fit(X[["strong", "weak"]], labels).predict_proba(X[["strong", "weak"]])
    np.testing.assert_allclose(ours.predict_proba(X), expected, atol=1e-5)
    assert ours.models_[0].diagnostics().weight.sum() == pytest.approx(len(X))
    with pytest.raises(ValueError, match="class_weight must be"):
        PanneClassifier(class_weight="even").fit(X, labels)


def test_a_search_reaches_the_options():
    X, y = graded_columns(100)
    search = GridSearchCV(PanneRegressor(), {"options__refine": [False]}, cv=2).fit(X, y)
    assert search.best_estimator_.model_.call.options == PanneOptions(refine=False)
    model = PanneRegressor(options=PanneOptions(folds=3)).set_params(options__seed=4)
    assert clone(model).get_params()["options__folds"] == 3 and model.options.seed == 4
    with pytest.raises(ValueError, match="Did you mean 'refine'"):
        model.set_params(options__refined=True)


def test_several_classes_get_one_multinomial_model():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.random((300, 2)), columns=["a", "b"])
    y = np.array(["u", "v", "w"])[np.digitize(X["a"] + rng.normal(0, 0.2, 300), [0.3, 0.7])]
    ours = PanneClassifier().fit(X, y)
    expected = fit("y ~ s(.)", X.assign(y=y), family="multinomial").predict(X)
    np.testing.assert_allclose(ours.predict_proba(X), expected, atol=1e-9)
    assert ours.feature_importances_[0] > 0.9
    assert len(PanneClassifier(criterion="bic").fit(X, y).models_) == 3
    assert PanneClassifier().fit(X, ["z", *y[1:]]).predict_proba(X).shape == (300, 4)
