"""Missing values that cost no row, because their ``s()`` terms give them an effect."""

from collections.abc import Collection, Mapping
from dataclasses import replace

import numpy as np

from panne.design.arrays import Array
from panne.design.columns import Column
from panne.design.expressions import Evaluator
from panne.formula import Formula
from panne.formula.syntax import Node, columns_of


def keeping(formula: Formula, missing: str | None) -> frozenset[Node]:
    """Return the expressions whose gaps are kept: by default, those that only a dot brings in."""
    if missing == "drop":
        return frozenset()
    variables = {node for smooth in formula.smooths for node in smooth.variables}
    if missing is None:
        named = set(formula.mentioned)
        return frozenset(n for n in variables if n.kind == "name" and n.value not in named)
    others = replace(formula, smooths=()).predictors()
    return frozenset(variables - {formula.response, *others, *(s.by for s in formula.smooths)})


def list_keepable(missing: Collection[str], formula: Formula) -> list[str]:
    """Pick the columns of `missing` that would cost no row under ``missing="keep"``."""
    kept = keeping(formula, "keep")
    others = [node for node in (formula.response, *formula.predictors()) if node not in kept]
    keepable = columns_of(kept).keys() - columns_of(others).keys()
    return [name for name in missing if name in keepable]


def take(column: Column, rows: Array) -> Column:
    """Return some rows of a column."""
    missing = None if column.missing is None else column.missing[rows]
    return column._replace(values=column.values[rows], missing=missing)


def known(column: Column) -> Column:
    """Return a column without its gaps."""
    if column.missing is None:
        return column
    return column._replace(values=column.values[~column.missing], missing=None)


def spread(values: Array, gaps: Array, filling: float) -> Array:
    """Put gaps back among the known values."""
    full = np.full((len(gaps), *values.shape[1:]), filling, np.result_type(values, filling))
    full[~gaps] = values
    return full


def evaluate(evaluator: Evaluator, node: Node) -> Column:
    """Compute an expression in the rows where it is not missing, so no function sees a gap."""
    if node.kind == "name":
        return evaluator.variable(node)
    columns = {n: evaluator.columns[n] for n in columns_of([node]) if n in evaluator.columns}
    if all(column.missing is None for column in columns.values()):
        return evaluator.variable(node)
    if not (gaps := evaluator.missing(node)).any():
        return evaluator.variable(node)
    columns = {name: _settled(take(column, ~gaps)) for name, column in columns.items()}
    column = replace(evaluator, columns=columns, rows=int((~gaps).sum())).variable(node)
    values = spread(column.values, gaps, 0 if column.kind == "factor" else np.nan)
    return column._replace(values=values, missing=gaps, finite=column.kind == "factor")


def _settled(column: Column) -> Column:
    return column._replace(missing=None) if not np.any(column.missing) else column


def counts(columns: Mapping[str, Column]) -> dict[str, int]:
    """Count the gaps of each column that has any."""
    found = {name: own.missing for name, own in columns.items() if own.missing is not None}
    return {name: int(gaps.sum()) for name, gaps in found.items() if gaps.any()}


def costly(missing: Collection[str], formula: Formula) -> list[str]:
    """Pick, of the columns that lost rows, those that are predictors."""
    predictors = columns_of(formula.predictors()).keys() - columns_of([formula.response]).keys()
    return [name for name in missing if name in predictors]
