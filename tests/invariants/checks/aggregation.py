"""Invariant 3: a table of counts or trials answers every query as its expanded rows do."""

from dataclasses import replace

import numpy as np

from tests.invariants.comparison import (
    assert_same_estimates,
    assert_same_predictions,
    read_estimates,
)
from tests.invariants.matrix import Families
from tests.invariants.registry import register_check

CELL_STEP, REPLICATE_COUNT = 3, 6


def build_expanded_inputs(case):
    """Return unweighted inputs in which rows share their predictors, with independent responses."""
    inputs = case.inputs
    cells = np.repeat(np.arange(0, len(case.predictors), CELL_STEP), REPLICATE_COUNT)
    table = case.simulate_response(case.predictors.iloc[cells].reset_index(drop=True))
    is_missing = case.public_rows[list("xvho")].isna().iloc[cells].reset_index(drop=True)
    table[list("xvho")] = table[list("xvho")].mask(is_missing)
    inputs = replace(inputs, table=table, query=table.dropna().iloc[::40], has_array_weights=False)
    return inputs.set_options(weights=None)


def assert_same_answers(case, inputs, expanded_inputs):
    actual, expected = case.fit_inputs(inputs), case.fit_inputs(expanded_inputs)
    assert actual.model.selected == expected.model.selected, (
        f"selected {actual.model.selected}, expected {expected.model.selected}"
    )
    assert_same_predictions(actual, expected)
    if not case.is_classifier:
        effects = (
            read_estimates(fit.model.marginal_effects("z", data=fit.inputs.table))
            for fit in (actual, expected)
        )
        assert_same_estimates(*effects, "marginal effects")


@register_check(3, sample_size=3, family=Families(lambda model: model.is_discrete))
def check_counts(case):
    """Weights are frequencies for a discrete response, and precisions for any other."""
    expanded = build_expanded_inputs(case)
    counts = expanded.table.groupby(list(expanded.table), observed=True, dropna=False).size()
    table = counts.astype(float).rename("w").reset_index().astype(expanded.table.dtypes)
    assert_same_answers(case, replace(expanded, table=table).set_options(weights="w"), expanded)


@register_check(3, sample_size=2, family="binomial", engine="panne")
def check_trials(case):
    expanded = build_expanded_inputs(case)
    successes = expanded.table.y.to_numpy().reshape(-1, REPLICATE_COUNT).sum(axis=1)
    table = expanded.table.iloc[::REPLICATE_COUNT].assign(y=successes)
    left_side = f"cbind(y, {REPLICATE_COUNT} - y)"
    assert_same_answers(case, replace(expanded, table=table, left_side=left_side), expanded)
