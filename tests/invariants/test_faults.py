"""Each check can fail: inject a fault into panne, and expect the check to detect it."""

import re

import numpy as np
import pytest

import panne
from panne.engines.default import engine
from panne.results.base import Result
from panne.results.regression import RegressionResult
from panne.results.survival import SurvivalResult
from tests.invariants.case import Case
from tests.invariants.checks import CHECKS
from tests.invariants.checks.exceptions import COSTLY_PREFIXES
from tests.invariants.known_failures import find_known_failure
from tests.invariants.matrix import Combination
from tests.invariants.simulation import PRIVATE_TEXT

pytestmark = pytest.mark.filterwarnings("ignore::panne.PanneWarning")


def wrap_attribute(owner, name, wrapper):
    """Return a fault that calls ``wrapper(original, *arguments)`` in place of an attribute."""

    def inject(monkeypatch):
        original = getattr(owner, name)
        if isinstance(original, property):
            call_wrapper = property(lambda self: wrapper(original.fget, self))
        else:

            def call_wrapper(*arguments, **options):
                return wrapper(original, *arguments, **options)

        monkeypatch.setattr(owner, name, call_wrapper)

    return inject


def change_output(name, change, owner=RegressionResult):
    """Return a fault that applies `change` to what a member of a result returns."""
    return wrap_attribute(
        owner, name, lambda call, *arguments, **options: change(call(*arguments, **options))
    )


def change_formula(pattern, replacement):
    """Return a fault in which `fit` misreads a part of its first formula."""

    def fit(call, formula, data, **options):
        first, *others = [formula] if isinstance(formula, str) else formula
        return call([re.sub(pattern, replacement, first), *others], data, **options)

    return wrap_attribute(panne, "fit", fit)


def change_data(change):
    """Return a fault in which `fit` uses ``change(data, formula, options)`` as its data."""
    return wrap_attribute(
        panne,
        "fit",
        lambda call, formula, data, **options: call(
            formula, change(data, formula, options), **options
        ),
    )


def skip_rows_if(condition):
    return change_data(lambda data, *call: data.iloc[40:] if condition(*call) else data)


def add_failing_method(*names):
    def inject(monkeypatch):
        # Replace the existing members with such a name too, since the costly ones are sampled.
        for name in filter(lambda name: name.startswith(names), [*dir(RegressionResult), *names]):
            monkeypatch.setattr(RegressionResult, name, lambda self: {}["key"], raising=False)

    return inject


def fit_lazily(monkeypatch):
    """Make `update` read the caller's frame."""
    fit = panne.fit

    def fit_with_reference(formula, data, **options):
        model = fit(formula, data, **options)
        vars(model)["update"] = lambda: fit(formula, data, **options)
        return model

    monkeypatch.setattr(panne, "fit", fit_with_reference)


def update_with_positional_weights(call, model, data):
    return call(model, data=data, weights=data.w.to_numpy()[::-1])


def load_without_weights(call, path):
    model = call(path)
    average = model.marginal_effects
    vars(model)["marginal_effects"] = lambda name, data: average(name, data=data.assign(w=1.0))
    return model


def save_with_suffix(text):
    def save(call, model, path):
        call(model, path)
        path.write_bytes(path.read_bytes() + text.encode())

    return wrap_attribute(Result, "save", save)


def add_to_predictions(compute_offset):
    def predict(call, model, rows, *arguments):
        return call(model, rows, *arguments) + compute_offset(rows)

    return wrap_attribute(RegressionResult, "predict", predict)


def add_noise_to_draws(draws):
    return draws + np.random.default_rng(0).normal(size=draws.shape)


def widen_errors(table):
    return table.assign(se=1.01 * table.se)


PARAMETRIC = {"term": "parametric", "curve": "absent"}
add_spikes = add_to_predictions(lambda rows: np.sin(1e5 * rows.x))

#: For each check: the values of its combination, the fault, and the expected message.
FAULTS = {
    "members": (PARAMETRIC, add_failing_method("new_method"), r"new_method\(\): KeyError"),
    "derived_members": (PARAMETRIC, add_failing_method(*"abcdef"), "KeyError"),
    "costly_members": (PARAMETRIC, add_failing_method(*COSTLY_PREFIXES), "KeyError"),
    "representation": (
        PARAMETRIC,
        change_data(lambda data, *_: data.head(200)),
        "reverse_rows: predictions",
    ),
    "sign": (PARAMETRIC, change_formula("z", "pmax(z, -1)"), "predictions"),
    "counts": (
        PARAMETRIC | {"family": "poisson"},
        wrap_attribute(
            panne, "fit", lambda call, *arguments, weights, **options: call(*arguments, **options)
        ),
        "predictions",
    ),
    "trials": (
        PARAMETRIC | {"family": "binomial"},
        change_formula("6 - y", "7 - y"),
        "predictions",
    ),
    "line_as_curve": (PARAMETRIC, change_formula("df=1", "df=3"), "predictions"),
    "line_near_separation": (
        PARAMETRIC | {"family": "binomial"},
        wrap_attribute(engine, "relax_prior", lambda _, state: state),
        "coefficient",
    ),
    "nested_groups": (
        PARAMETRIC | {"dependence": "nested"},
        change_formula("g/f", "g"),
        "predictions",
    ),
    "two_classes": (
        PARAMETRIC | {"family": "binomial"},
        skip_rows_if(lambda _, options: options["family"] == "multinomial"),
        "predictions",
    ),
    "constant_sigma": (
        PARAMETRIC,
        skip_rows_if(lambda formula, _: "sigma ~ 1" in formula),
        "predict",
    ),
    "slope": (PARAMETRIC, change_output("contrast", widen_errors), "standard errors of contrast"),
    "level_difference": (
        PARAMETRIC,
        change_output("marginal_effects", widen_errors),
        "marginal_eff",
    ),
    "slope_draws": (PARAMETRIC, change_output("draws", lambda draws: 1.1 * draws), "draw"),
    "curve_difference": ({}, change_output("partial_dependence", widen_errors), "partial_dep"),
    "curve_draws": ({"curve": "df"}, change_output("draws", lambda draws: 1.2 * draws), "draw"),
    "plotted_terms": (
        {},
        change_output(
            "partial_dependence", lambda table: table.assign(effect=table.effect * 1.001)
        ),
        "sum of the terms",
    ),
    "equation": (
        {},
        wrap_attribute(
            RegressionResult, "equation", lambda call, model, digits: call(model, digits=3)
        ),
        "equation",
    ),
    "sql": (PARAMETRIC, change_output("to_sql", lambda sql: f"{sql} + 1e-5"), "SQL"),
    "rating_table": (
        PARAMETRIC | {"family": "poisson"},
        change_output("relativities", lambda t: t.assign(relativity=t.relativity.round(3))),
        "base rate",
    ),
    "loaded_file": (
        PARAMETRIC,
        wrap_attribute(
            Result, "save", lambda call, model, path: call(model.update(". ~ . - v"), path)
        ),
        "loaded model",
    ),
    "chosen_path_row": (
        {"engine": "panne-classic"},
        change_output("path", lambda path: path.assign(chosen=path.index == 0), Result),
        "path has",
    ),
    "period": ({"curve": "period"}, change_formula("period=5", "period=5.1"), "one period"),
    "period_draws": ({"curve": "period"}, change_output("draws", add_noise_to_draws), "one period"),
    "shape": ({"curve": "shape"}, change_formula(', shape="increasing"', ""), "has a step"),
    "shape_draws": ({"curve": "shape"}, change_output("draws", add_noise_to_draws), "has a step"),
    "level_order": (
        {"term": "OrderedFactor"},
        add_to_predictions(lambda rows: 2.0 * (rows.o == "medium")),
        "has a step",
    ),
    "df": ({"curve": "df"}, change_formula("df=4", "df=5"), "edf"),
    "aliased_coefficient": (
        PARAMETRIC,
        change_output("params", lambda p: p.fillna(0)),
        "expected NaN",
    ),
    "empty_cell": (PARAMETRIC, change_output("contrast", lambda t: t.fillna(0)), "expected NaN"),
    "survival_after_follow_up": (
        PARAMETRIC | {"family": "cox"},
        change_output("predict", lambda table: table.fillna(0), SurvivalResult),
        "expected NaN",
    ),
    "overwritten_data": (PARAMETRIC, fit_lazily, "update"),
    "reordered_update": (
        PARAMETRIC | {"weights": "array"},
        wrap_attribute(Result, "update", update_with_positional_weights),
        "update",
    ),
    "reordered_average": (
        PARAMETRIC | {"family": "poisson", "weights": "sampling"},
        wrap_attribute(panne, "load", load_without_weights),
        "marginal effects",
    ),
    "unused_rows_in_pickle": (
        PARAMETRIC,
        change_output("__getstate__", lambda state: state | {"label": PRIVATE_TEXT}, Result),
        "the pickle holds",
    ),
    "unused_rows_in_file": (PARAMETRIC, save_with_suffix(PRIVATE_TEXT), "the model file holds"),
    "needless_labels": (
        PARAMETRIC | {"dependence": "cluster"},
        save_with_suffix("group07"),
        "group07",
    ),
    "irrelevant_term": (
        PARAMETRIC,
        change_data(lambda d, formula, _: d.assign(y=d.y + 0.1 * d.z * ("noise" in formula))),
        "coefficients",
    ),
    "irrelevant_term_near_separation": (
        PARAMETRIC | {"family": "binomial"},
        change_data(lambda d, formula, _: d.assign(z=d.z * (1 + ("noise" in formula)))),
        "coefficients",
    ),
    "empty_interval": (
        {},
        add_to_predictions(lambda rows: 50 * rows.x.between(2.5, 3.5)),
        "empty interval",
    ),
    "nesting": ({}, change_formula(r"z \+ f \+ s\(x\) \+ s\(v\)", "s(noise)"), "the deviance is"),
    "continuity": ({}, add_spikes, "change in one step"),
    "continuity_at_ties": ({}, add_spikes, "change in one step"),
}


@pytest.mark.parametrize("name", CHECKS)
def test_check_detects_fault(name, monkeypatch, tmp_path):
    values, inject_fault, message = FAULTS[name]
    combination = Combination(**values)
    if not find_known_failure(name, combination):
        CHECKS[name].function(Case(combination, tmp_path))
    inject_fault(monkeypatch)
    with pytest.raises(AssertionError, match=message):
        CHECKS[name].function(Case(combination, tmp_path))
