"""Invariant 6: plots, the equation, SQL, the rating table, files and `path` describe one model."""

import re

import duckdb
import numpy as np
import pandas as pd

from tests.invariants.case import list_names
from tests.invariants.comparison import (
    assert_close,
    assert_same_estimates,
    list_predictors,
    predict_link,
)
from tests.invariants.matrix import Families, Not
from tests.invariants.registry import REGRESSION, register_check

TOLERANCE = 1e-7


def compute_parametric_part(predictor, rows):
    """Return the linear predictor of z, f and a parametric v, from the coefficients."""
    columns = {"Intercept": 1.0, "z": rows.z, "f[T.b]": 1.0 * (rows.f == "b"), "v": rows.v}
    return sum(
        value * columns[name]
        for name, value in predictor.params.dropna().items()
        if name in columns
    )


def sum_random_effects(predictor, rows):
    terms = predictor.predict(rows, "terms")
    return terms[[label for label in terms if "|" in label]].sum(axis=1)


@register_check(6, sample_size=24, engine=REGRESSION)
def check_plotted_terms(case):
    """Compare differences between rows, because a Cox model centers its predictor."""
    predictor, rows = list_predictors(case.model)[-1], case.inputs.query.dropna()
    total = compute_parametric_part(predictor, rows) + sum_random_effects(predictor, rows)
    for label in predictor.selected:
        variables, _, by = label.partition(":")
        columns = [name for name in rows if name in list_names(variables)]
        values = rows[columns[0]] if len(columns) == 1 else rows[columns]
        effect = predictor.partial_dependence(label, values=values).effect.to_numpy()
        if by == "v":
            # Beside s(x), v is measured from a center, which one row determines.
            first = predictor.predict(rows.head(1), "terms")[label].item() / effect[0]
            total += effect * (rows.v - rows.v.iloc[0] + first)
        else:
            total += effect * (rows.f == by.removeprefix("f[").removesuffix("]") if by else 1.0)
    expected = predictor.predict(rows, "link")
    if case.response_model.role == "survival":
        total, expected = total - total.mean(), expected - expected.mean()
    assert_close(total, expected, TOLERANCE, "sum of the terms")


def evaluate_equation(text, rows):
    """Evaluate the text of an equation as Python, without its random effects."""
    head, *definitions = re.sub(r"\n +", " ", text).splitlines()
    functions = {"sign": np.sign, "exp": np.exp}
    for line in definitions:
        if match := re.fullmatch(r"(\w+)\((.*?)\) = (.*)", line):
            functions[match[1]] = eval(f"lambda {match[2]}: {match[3]}", functions)
    expression = head.split(" = ", 1)[1].replace("f[T.b]", "(f == 'b')")
    expression = re.sub(r" \+ \((?:s\(t\)|[^()|]*) \| [^()]*\)", "", expression)
    return [eval(expression, functions, row) for row in rows.to_dict("records")]


@register_check(6, engine=REGRESSION, term=Not("Field", "Pair"), search="additive")
def check_equation(case):
    """Whole surfaces and pairs have no equation."""
    predictor, rows = list_predictors(case.model)[0], case.inputs.query
    actual = evaluate_equation(predictor.equation(digits=15).as_text(), rows)
    expected = predictor.predict(rows, "link")
    actual = np.where(expected.isna(), np.nan, actual + sum_random_effects(predictor, rows))
    assert_close(actual, expected, TOLERANCE, "equation")


@register_check(6, sample_size=5, engine=REGRESSION)
def check_sql(case):
    predictor, rows = list_predictors(case.model)[0], case.inputs.query
    with duckdb.connect(config={"threads": 1}) as connection:
        connection.register("query_rows", rows)
        sql = predictor.to_sql("duckdb", type="link")
        actual = connection.sql(f"SELECT {sql} AS link FROM query_rows").df().link
    assert_close(actual, predictor.predict(rows, "link"), TOLERANCE, "SQL")


@register_check(
    6,
    sample_size=6,
    engine=REGRESSION,
    family=Families(lambda model: model.is_glm and model.family.link in ("log", "logit")),
)
def check_rating_table(case):
    """Compare each relativity with the ratio of predictions that defines it."""
    table = case.model.relativities(bands=3, **case.data_argument)
    cells, base = table.iloc[1:], case.inputs.query.iloc[0].to_dict()
    # The columns of a term, in the order of its values: the group of a random effect is first.
    labels = (" ".join(label.split("|")[::-1]) for label in cells.term)
    columns = [[*dict.fromkeys(n for n in re.findall(r"\w+", s) if n in base)] for s in labels]
    points = [
        dict(zip(names, value if isinstance(value, tuple) else [value], strict=True))
        for names, value in zip(columns, cells.value, strict=True)
    ]
    # A column's base has an interval of width 0, and of several such levels the most exposure.
    for index in np.argsort(cells.exposure.to_numpy(), kind="stable"):
        if len(points[index]) == 1 and cells.lower.iloc[index] == cells.upper.iloc[index]:
            base |= points[index]

    def predict_at(changes):
        return case.model.predict(
            pd.DataFrame([base | change for change in changes]), "link"
        ).values

    intercept = predict_at([{}])
    assert_close(np.log(table.relativity.iloc[0]), intercept, TOLERANCE, "base rate")
    expected = predict_at(points) - intercept
    is_pair = np.array([len(point) == 2 for point in points])
    for index in (0, -1):
        margins = [dict([list(point.items())[index]]) for point in points]
        expected -= is_pair * (predict_at(margins) - intercept)
    expected[cells.relativity.isna()] = np.nan  # the levels of an aliased column
    assert_close(np.log(cells.relativity), expected, TOLERANCE, "log relativities")


@register_check(6, sample_size=12)
def check_loaded_file(case):
    actual, expected = (predict_link(m, case.inputs.query) for m in (case.loaded_model, case.model))
    assert_same_estimates(actual, expected, "predictions of the loaded model", TOLERANCE)
    assert case.loaded_model.selected == case.model.selected, "the loaded selection differs"


@register_check(6, sample_size=14, family=Families(lambda model: model.has_one_predictor))
def check_chosen_path_row(case):
    model = case.model
    row = model.path.query("chosen").iloc[0]
    assert row.terms == len(model.selected), f"path has {row.terms} terms: {model.selected}"
    assert_close(row.nodes, model.summary().terms.nodes.sum(), 0.5, "nodes of the chosen row")
    if not case.is_classifier:
        assert_close(2 * row.loss, model.deviance, 1e-6 * model.deviance, "deviance of the row")
