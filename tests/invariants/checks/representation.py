"""Invariant 2: the representation of the data changes no prediction, error or selection."""

import re
from dataclasses import replace

from tests.invariants.case import list_names
from tests.invariants.comparison import (
    assert_same_estimates,
    assert_same_predictions,
    list_predictors,
    read_estimates,
)
from tests.invariants.matrix import PERIOD
from tests.invariants.registry import register_check

#: In standard errors. The search for priors stops at a tolerance, and where it stops depends on the
#: order of the terms by up to half of this.
SEARCH_TOLERANCE = 0.1
NEW_NAMES = {"x": "day", "v": "Solar_R", "z": "log", "h": "größe", "g": "class", "t": "amount"}


def reverse_rows(inputs):
    return replace(inputs, table=inputs.table.iloc[::-1])


def reverse_terms(inputs):
    return replace(inputs, terms=inputs.terms[::-1])


def change_units(inputs):
    terms = (term.replace(f"period={PERIOD}", f"period={60 * PERIOD}") for term in inputs.terms)
    inputs = replace(inputs, terms=tuple(terms))
    return inputs.map_tables(lambda d: d.assign(x=60 * d.x, v=d.v / 1000, z=1e4 * d.z, t=7 * d.t))


def shift_origins(inputs):
    # The origin of a numeric by= is part of the model.
    shift = 0 if "by=v" in str(inputs.formula) else 40
    return inputs.map_tables(lambda d: d.assign(x=d.x + 1001, v=d.v + shift, z=d.z - 30, t=d.t + 9))


def negate_predictors(inputs):
    terms = (re.sub(r'x, shape="increasing"', 'x, shape="decreasing"', t) for t in inputs.terms)
    return replace(inputs, terms=tuple(terms)).map_tables(
        lambda d: d.assign(x=-d.x, v=-d.v, z=-d.z)
    )


def reverse_levels(inputs):
    def reverse_categories(column):
        return column.cat.reorder_categories(column.cat.categories[::-1])

    return inputs.map_tables(
        lambda d: d.assign(
            f=reverse_categories(d.f), h=reverse_categories(d.h), g=reverse_categories(d.g)
        )
    )


def change_library(inputs):
    if inputs.library != "pandas":
        return replace(inputs, library="pandas")
    if "s(o," in str(inputs.formula):  # polars has no ordered factors
        return replace(inputs, library="arrow")
    return replace(inputs, library="unordered_lazy", has_array_weights=False)


def rename_columns(inputs):
    def rename_identifiers(text):
        return re.sub(r"\w+", lambda match: NEW_NAMES.get(match[0], match[0]), text)

    inputs = inputs.map_tables(lambda table: table.rename(columns=NEW_NAMES).iloc[:, ::-1])
    if "cluster" in inputs.options:
        inputs = inputs.set_options(cluster=rename_identifiers(inputs.options["cluster"]))
    terms, others = (
        tuple(map(rename_identifiers, texts)) for texts in (inputs.terms, inputs.other_formulas)
    )
    return replace(inputs, terms=terms, other_formulas=others)


# rename_columns is last, because the others use the original names.
TRANSFORMATIONS = (
    reverse_rows,
    reverse_terms,
    shift_origins,
    change_units,
    reverse_levels,
    change_library,
    rename_columns,
)


def list_selected_terms(model):
    """Return the selected terms in a form that depends on no name and no order."""
    old_names = {new: old for old, new in NEW_NAMES.items()}
    names = (list_names(label) for label in model.selected)
    return sorted(sorted(old_names.get(name, name) for name in label) for label in names)


def compute_contrasts(fit):
    """Return the contrasts of the query rows with the first of them."""
    query = fit.inputs.query
    return read_estimates(list_predictors(fit.model)[0].contrast(query.iloc[1:], query.head(1)))


def find_difference(case, transformations):
    """Return how the fit to the transformed inputs differs from the shared one, or None."""
    inputs = case.inputs
    for transform in transformations:
        inputs = transform(inputs)
    fit = case.fit_inputs(inputs)
    if list_selected_terms(fit.model) != list_selected_terms(case.model):
        return f"selected {fit.model.selected}, expected {case.model.selected}"
    try:
        assert_same_predictions(fit, case.fit, SEARCH_TOLERANCE)
        if not case.is_classifier:
            contrasts = map(compute_contrasts, (fit, case.fit))
            assert_same_estimates(*contrasts, "contrasts", SEARCH_TOLERANCE)
    except AssertionError as error:
        return str(error)
    return None


@register_check(2, sample_size=20)
def check_representation(case):
    """Apply all transformations in one refit. If it differs, find the first that does so alone."""
    if difference := find_difference(case, TRANSFORMATIONS):
        for transform in TRANSFORMATIONS:
            single_difference = find_difference(case, [transform])
            assert not single_difference, f"{transform.__name__}: {single_difference}"
        raise AssertionError(f"all transformations together: {difference}")


@register_check(2, sample_size=6)
def check_sign(case):
    difference = find_difference(case, [negate_predictors])
    assert not difference, difference
