"""From the columns of the data to a model's variables, and back to each column's own units."""

import functools
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from panne.design import gaps
from panne.design.arrays import Array, Design
from panne.design.calls import check_calls
from panne.design.columns import Column, read_columns, with_gaps
from panne.design.columns import read as read_column
from panne.design.expressions import Evaluator
from panne.design.frames import Table
from panne.design.rows import Rows
from panne.design.spec import Spec, Variable
from panne.errors import DataError, OptionError
from panne.formula.arguments import NAMED_NUMBERS
from panne.formula.syntax import Node, columns_of, name_node, read_expression
from panne.model.fitted import FittedModel

_PROBES = 2001  # at which a transform is checked for being monotone
_parsed = functools.lru_cache(maxsize=1 << 14)(read_expression)


def node(variable: Variable) -> Node:
    """Return a variable's expression."""
    return _parsed(variable.expression)


def sources(spec: Spec, variable: Variable) -> list[str]:
    """Name the columns that a variable is computed from."""
    names = columns_of([node(variable)])
    return [n for n in names if n not in NAMED_NUMBERS or n not in dict(spec.learned)]


def term_sources(spec: Spec, position: int) -> list[str]:
    """Name the columns that an ``s()`` term reads, that of its ``by=`` included."""
    term = spec.terms[position]
    columns = term.columns if term.by is None else (*term.columns, term.by)
    return [name for column in columns for name in sources(spec, spec.variables[column])]


def source(spec: Spec, name: str) -> Variable:
    """Describe a column of the data."""
    plain = Variable(name, name_node(name).text)
    return next((each for each in spec.sources if each.label == name), plain)


def evaluator(model: FittedModel, columns: Mapping[str, Column], rows: int) -> Evaluator:
    """Return what computes the model's expressions from these columns."""
    given = model.call.functions or {}
    functions = {name: given[name] for name in model.spec.functions if name in given}
    return Evaluator(dict(columns), rows, functions, dict(model.spec.learned))


def read(model: FittedModel, frame: pd.DataFrame, terms: Collection[int]) -> Evaluator:
    """Read the columns that some terms and the ordinary ones need, from usable rows."""
    names = model.spec.columns(terms)
    known = {name: source(model.spec, name) for name in names}
    kinds = {name: each.kind for name, each in known.items()}
    columns = read_columns(Table(frame).select(names), names, kinds, copy=False)
    zoned = {name: with_gaps(c._replace(zone=known[name].zone)) for name, c in columns.items()}
    return evaluator(model, zoned, len(frame))


def assemble(model: FittedModel, columns: Evaluator, terms: Collection[int]) -> Design:
    """Return the design of some terms and the ordinary ones."""
    rows = Rows(columns, None, None, {}, 0, 0, {})
    evaluate = functools.cache(lambda text: gaps.evaluate(columns, _parsed(text)))
    return model.spec.assemble(rows, evaluate, terms, response=False, unseen={})


def constant(value: Any, kind: str, rows: int) -> Column:
    """Return a column of some kind with one value in every row."""
    column = read_column(pd.Series([value], dtype=object), str(value), kind)
    return column._replace(values=column.values.repeat(rows))


def fitted_range(model: FittedModel, name: str) -> tuple[float, float] | None:
    """Return the ends of a numeric column's fitted values, if the model knows them."""
    spec, text = model.spec, name_node(name).text
    if known := dict(spec.ranges).get(text):
        return known.low, known.high
    for position, term in enumerate(spec.terms):
        basis: Any = model.solution.components[position].known.basis
        texts = [spec.variables[column].expression for column in term.columns]
        if term.by_level is None and texts == [text] and hasattr(basis, "minimum"):
            return basis.minimum, basis.maximum
    return None


@dataclass(frozen=True)
class Axis:
    """One of a term's variables, as a table or a plot shows it.

    Attributes
    ----------
    variable : Variable
        As the term takes it, such as ``log(x)``.
    shown : Variable
        The same, or the one column that it is computed from.
    """

    model: FittedModel
    variable: Variable
    shown: Variable

    @classmethod
    def of(cls, model: FittedModel, variable: Variable, own: Collection[str] = ()) -> Axis:
        """Show a variable as its column if `own` names that, and otherwise as it is."""
        names = sources(model.spec, variable)
        if variable.levels is None and len(names) == 1:
            column = source(model.spec, names[0])
            if node(variable).kind == "name" or (names[0] in own and column.kind != "factor"):
                return cls(model, variable, column)
        return cls(model, variable, variable)

    @property
    def label(self) -> str:
        return self.shown.label

    @property
    def is_transformed(self) -> bool:
        return self.shown.expression != self.variable.expression

    @property
    def is_boolean(self) -> bool:
        return self.shown.kind == "boolean"

    @property
    def is_logarithmic(self) -> bool:
        """Whether equal ratios of the column are equal steps of the term's variable."""
        call = node(self.variable)
        logs = call.kind == "call" and call.value.split(".")[-1] in ("log", "log2", "log10")
        return (
            self.is_transformed and logs and call.args[0].kind == "name" and not self.shown.is_time
        )

    def forward(self, numbers: Array) -> Array:
        """Compute the term's variable from the shown one's numbers."""
        if not self.is_transformed:
            return numbers
        for name in check_calls(
            [node(self.variable)], dict.fromkeys(self.model.spec.functions, id)
        ):
            if name not in (self.model.call.functions or {}):
                raise OptionError(f"{self.variable.label} calls your function; pass functions=.")
        x = np.asarray(numbers, float)
        column = Column(x, self.shown.kind, zone=self.shown.zone, missing=np.isnan(x))
        values = evaluator(self.model, {self.label: with_gaps(column)}, len(numbers))
        return np.asarray(gaps.evaluate(values, node(self.variable)).values, float)

    def numbers(self, values: Any) -> Array:
        """Return users' values as numbers or level codes of the shown variable."""
        shown = replace(self.shown, keeps_gaps=True, gap_rows=self.variable.gap_rows)
        return np.asarray(shown.encode(values if np.ndim(values) else [values]))

    def inputs(self, numbers: Array) -> Array:
        """Apply `forward`, to values where it must be defined."""
        values = self.forward(numbers)
        if not (np.isfinite(values) | np.isnan(numbers)).all():
            raise DataError(f"{self.variable.label} is infinite or undefined at these values.")
        return values

    def values(self, numbers: Array) -> Any:
        """Return the shown variable's numbers as users know them."""
        if not self.is_boolean:
            return self.shown.decode(numbers)
        truths, missing = np.asarray(numbers) > 0.5, np.isnan(numbers)
        return np.where(missing, np.array(None), truths) if missing.any() else truths

    def decode(self, inputs: Array) -> Any:
        """Return values of the term's variable as the shown one's."""
        return self.values(self.backward(inputs))

    @functools.cached_property
    def _table(self) -> tuple[Array, Array, int] | None:
        """Numbers, the transform there made rising, and its direction; None if it turns."""
        if known := fitted_range(self.model, self.label):
            x = np.linspace(*known, _PROBES)
        else:  # an older file does not know the column's range
            x = np.geomspace(1e-100, 1e100, _PROBES)
            x = np.concatenate([-x[::-1], [0.0], x])
        try:
            y = self.forward(x)
        except ValueError:
            return None
        x, y = x[np.isfinite(y)], y[np.isfinite(y)]
        sign = int(np.sign(y[-1] - y[0])) if len(y) > 1 else 0
        return (x, sign * y, sign) if sign and (np.diff(sign * y) >= 0).all() else None

    @property
    def is_invertible(self) -> bool:
        return not self.is_transformed or self._table is not None

    def backward(self, inputs: Array) -> Array:
        """Invert `forward` by bisection, within the fitted range."""
        if not self.is_transformed:
            return inputs
        if self._table is None:
            raise OptionError(
                f"{self.variable.label} does not rise or fall throughout with {self.label}. Ask "
                f"for {self.variable.label!r}, or give the values= of {self.label}."
            )
        x, y, sign = self._table
        wanted = sign * np.asarray(inputs, float)
        cell = y.searchsorted(wanted).clip(1, len(x) - 1)
        low, high = x[cell - 1], x[cell]
        for _ in range(60):
            middle = (low + high) / 2
            below = sign * self.forward(middle) < wanted
            low, high = np.where(below, middle, low), np.where(below, high, middle)
        high = np.where(np.isnan(wanted), np.nan, high)
        return np.where(wanted <= y[0], x[0], np.where(wanted >= y[-1], x[-1], high))

    def rate(self, inputs: Array, numbers: Array) -> Array:
        """Return the slope of the term's variable in the shown one."""
        if not self.is_transformed:
            return np.ones(len(inputs))
        step = 1e-6 * np.where(numbers != 0, np.abs(numbers), np.abs(numbers).max() * 1e-3 or 1.0)
        up, down = (self.forward(numbers + s) - inputs for s in (step, -step))
        return np.where(np.isfinite(down), up - down, 2 * up) / (2 * step)
