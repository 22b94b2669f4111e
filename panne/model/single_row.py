"""The linear predictor of one plain row, without the arrays that only many rows repay.

Whatever might call for a warning, an error or a missing result is left to the general way.
"""

import math
from bisect import bisect_right
from collections.abc import Callable
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import pandas as pd

from panne.design.arrays import Term
from panne.design.columns import Column, level_codes
from panne.design.expressions import Evaluator
from panne.design.ordinary import model_matrix
from panne.design.spec import Spec, Variable
from panne.engines.bases.levels import Levels
from panne.engines.bases.nodes import REPEAT, Nodes
from panne.engines.bases.surface import Surface
from panne.engines.solution import Component
from panne.formula.syntax import Node, read_expression
from panne.model.coverage import margins
from panne.model.fitted import FittedModel
from panne.model.reasons import data_columns

_Row = dict[Any, Any]
_MOST_COLUMNS = 500  # the whole row is read, needed or not


class _NotPlain(Exception):
    """A model or a row that needs the general way."""


def linear_predictor(model: FittedModel, data: Any) -> float | None:
    """Return the linear predictor, if `data` is a frame of one row that needs no other care."""
    if type(data) is not pd.DataFrame or len(data) != 1 or len(data.columns) > _MOST_COLUMNS:
        return None
    try:
        if model not in _SCORERS:
            _SCORERS[model] = None
            _SCORERS[model] = _Scorer(model)
        scorer = _SCORERS[model]
        if scorer is None:
            return None
        (values,) = data.to_numpy(object).tolist()
        row = dict(zip(data.columns.tolist(), values, strict=True))
        eta = scorer(row) if len(row) == len(values) else math.nan
    except _NotPlain:
        return None
    return eta if math.isfinite(eta) else None


class _Scorer:
    """A model as plain functions of numbers."""

    def __init__(self, model: FittedModel) -> None:
        self.spec = spec = model.spec
        if spec.grouped:
            raise _NotPlain
        self.coefficients = np.nan_to_num(model.solution.coefficients)
        parts = [(spec.terms[j], model.solution.components[j]) for j in model.kept]
        self.effects = [(term, _effect(term, component)) for term, component in parts]
        needed = {at for term, _ in parts for at in (*term.columns, term.by) if at is not None}
        self.readers = {at: _reader(spec, spec.variables[at]) for at in needed}
        self.limits = [
            (column, nodes.minimum, nodes.maximum)
            for term, component in parts
            for column, nodes in zip(term.columns, margins(component.basis), strict=False)
            if nodes.period is None
        ]
        self.ordinary = [_reader(spec, variable) for variable in spec.ordinary_variables]
        self.offsets = [_reader(spec, offset) for offset in spec.offsets]
        self.constant = None if self.ordinary else float(self.coefficients.sum())

    def __call__(self, row: _Row) -> float:
        values = {at: read(row) for at, read in self.readers.items()}
        if any(values[at] < low or values[at] > high for at, low, high in self.limits):
            raise _NotPlain
        eta = self._ordinary(row) if self.constant is None else self.constant
        for term, effect in self.effects:
            if term.by is None:
                eta += effect(*[values[at] for at in term.columns])
            elif term.by_level in (None, values[term.by]):
                by = values[term.by] - term.by_center if term.by_level is None else 1.0
                eta += by * effect(*[values[at] for at in term.columns])
        return eta + sum(read(row) for read in self.offsets)

    def _ordinary(self, row: _Row) -> float:
        values, spec = [np.array([read(row)]) for read in self.ordinary], self.spec
        matrix = model_matrix(spec.ordinary_blocks, spec.ordinary_variables, values, 1)
        return float((matrix @ self.coefficients)[0])


_SCORERS: WeakKeyDictionary[FittedModel, _Scorer | None] = WeakKeyDictionary()


def _reader(spec: Spec, variable: Variable) -> Callable[[_Row], Any]:
    """Return what finds a variable's number, or its level's code, in a row."""
    node, names = read_expression(variable.expression), data_columns(spec, [variable])
    kinds = {source.kind for source in spec.sources if source.label in names} - {"number"}
    if node.kind == "name" and variable.levels and kinds <= {"factor", "boolean"}:
        code, gap = partial(_code, node.value, level_codes(variable.labels)), len(variable.labels)
        return partial(_or_gap, node.value, code, gap) if variable.has_gaps else code
    if variable.levels or variable.width or kinds - {"boolean"} or spec.functions:
        raise _NotPlain
    read = partial(_number, node.value)
    if node.kind != "name" or not names:
        if kinds or any(part.calls("cut") for part in node.walk()):
            raise _NotPlain
        read = partial(_computed, node, names, dict(spec.learned))
    known = next((each for text, each in spec.ranges if text == variable.expression), None)
    read = read if known is None else partial(_within, read, known)
    is_kept = variable.has_gaps and node.kind == "name"
    return partial(_or_gap, node.value, read, math.nan) if is_kept else read


def _or_gap(name: str, read: Callable[[_Row], Any], gap: float, row: _Row) -> Any:
    x = row.get(name, 0)
    return gap if x is None or x is pd.NA or (type(x) is float and x != x) else read(row)


def _code(name: str, codes: dict[Any, int], row: _Row) -> int:
    if type(level := row.get(name)) not in (str, int, bool) or level not in codes:
        raise _NotPlain
    return codes[level]


def _number(name: str, row: _Row) -> float:
    x: Any = row.get(name)
    if type(x) not in (float, int, bool) or not abs(x) < 1e300:
        raise _NotPlain
    return float(x)


def _computed(node: Node, names: list[str], learned: dict[str, Any], row: _Row) -> float:
    columns = {name: Column(np.array([_number(name, row)])) for name in names}
    (x,) = Evaluator(columns, 1, learned=learned).variable(node).values.tolist()
    if not math.isfinite(x):
        raise _NotPlain
    return x


def _within(read: Callable[[_Row], float], known: Any, row: _Row) -> float:
    x = read(row)
    if not known.low <= x <= known.high or any(start < x < end for start, end in known.gaps):
        raise _NotPlain
    return x


def _effect(term: Term, component: Component) -> Callable[..., float]:
    """Return a term's function of gaps, and of values within its fitted range."""
    if len(term.columns) > 1:
        return _function(term, component)
    known, (at_gap, elsewhere) = component.known, component.gap
    effect = _function(term, known) if known.basis is not None else lambda *_: 0.0
    return lambda x: at_gap if x != x else effect(x) + elsewhere


def _function(term: Term, component: Component) -> Callable[..., float]:
    nodes, weights = component.basis, component.weights
    if type(nodes) not in (Levels, Nodes, Surface):
        raise _NotPlain
    if type(nodes) is Levels:
        return component.evaluate([np.arange(term.levels[0])]).tolist().__getitem__
    if type(nodes) is Nodes and nodes.period is None and REPEAT not in nodes.kinds:
        active = nodes.take(weights != 0)
        if len(active.kinds) and nodes.maximum > nodes.minimum:
            breaks = active.breakpoints()
            pieces = active.pieces(weights[weights != 0], breaks)
            pieces[-1] -= component.means @ weights
            return partial(_cubic, breaks.tolist(), pieces.T.tolist())
    return lambda *values: float(component.evaluate([np.array([x]) for x in values])[0])


def _cubic(breaks: list[float], pieces: list[list[float]], x: float) -> float:
    at = bisect_right(breaks, x, 1, len(pieces)) - 1
    t, (a, b, c, d) = (x - breaks[at]) / (breaks[at + 1] - breaks[at]), pieces[at]
    return ((a * t + b) * t + c) * t + d
