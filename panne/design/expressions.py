"""An interpreter for the expressions in formulas. It calls only what `calls` allows."""

import functools
from dataclasses import dataclass, field, replace
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd

from panne.design import intervals, transforms
from panne.design.arrays import Array
from panne.design.calls import (
    ELEMENTWISE,
    PAIRWISE,
    RANK_FUNCTIONS,
    Functions,
    build_unknown_function_error,
    match_text_comparison,
)
from panne.design.columns import (
    TIMES,
    Column,
    as_factor,
    count_infinite,
    infinite_error,
    match_levels,
    plain,
    read,
    to_times,
)
from panne.design.factor_calls import FACTOR_CALLS, Ranking, bare, core
from panne.design.factors import not_numbers, unseen_level
from panne.design.levels import MAX_SHRUNK_LEVELS, Seen
from panne.design.transforms import function_of
from panne.design.user_functions import UserCall
from panne.errors import DataError, FormulaError
from panne.formula.arguments import ARITHMETIC, bind, constant, whole_number
from panne.formula.syntax import Node, shorten

_COMPARISONS = {
    "==": np.equal,
    "!=": np.not_equal,
    "<": np.less,
    "<=": np.less_equal,
    ">": np.greater,
    ">=": np.greater_equal,
    "&": np.logical_and,
    "|": np.logical_or,
}
_CHOICE = ("test", "yes", "no")


@dataclass
class Evaluator:
    """Evaluates expressions on complete rows, in which only ``is.na()`` lets a value be missing.

    Attributes
    ----------
    columns : mapping
    rows : int
    functions : mapping
        The user's functions.
    learned : dict
        The numbers or levels that freeze each transform, by its text.
    learning : bool
        Whether these are the fitted rows, from which `learned` is filled in.
    probing : bool
        Whether the rows are still to be sifted by `missing`.
    """

    columns: dict[str, Column]
    rows: int
    functions: Functions = field(default_factory=dict)
    learned: dict[str, tuple[Any, ...]] = field(default_factory=dict)
    learning: bool = False
    probing: bool = False

    def missing(self, node: Node) -> Array:
        """Mark the rows in which an expression is missing, as R would find them."""
        if node.kind == "name" and node.value in self.columns:
            mask = self.columns[node.value].missing
            return np.zeros(self.rows, bool) if mask is None else mask
        name = function_of(node) if node.kind == "call" and node.value not in self.functions else ""
        if not node.args or name == "is.na" or name in transforms.STATISTICS:
            return np.zeros(self.rows, bool)
        masks = [self.missing(arg) for arg in node.args]
        probe = replace(self, probing=True)
        if name in ("ifelse", "where"):
            test, yes, no = (bind(node, _CHOICE, 3)[key] for key in _CHOICE)
            chosen = np.where(probe.variable(test).values != 0, self.missing(yes), self.missing(no))
            return self.missing(test) | chosen
        if name == "cut" and (node.text in self.learned or not transforms.learns(node)):
            masks.append(np.False_ if (gaps := probe.variable(node).missing) is None else gaps)  # type: ignore[arg-type]
        mask = functools.reduce(np.logical_or, masks)
        if node.kind == "chain" and node.value[0] in "&|" and mask.any():
            for arg, own in zip(node.args, masks, strict=True):  # one operand may decide
                mask = mask & (own | ((probe.variable(arg).values != 0) == (node.value[0] == "&")))
        return mask

    def known(self, values: Array, node: Node) -> Array:
        """Leave out the rows in which an expression is missing."""
        if all(column.missing is None for column in self.columns.values()):
            return values
        return values[~self.missing(node)]

    def variable(self, node: Node) -> Column:
        """Return one value, or one row of a matrix, per row."""
        if node.kind == "name" and node.value in self.columns:
            return self.columns[node.value]
        with np.errstate(all="ignore"):
            column = self.value(node)
        if column.missing is not None and bare(node).calls("cut") and not self.probing:
            raise infinite_error(node.label, int(np.sum(column.missing)))
        if np.size(column.values) == 1 and np.ndim(column.values) < 2:
            return column._replace(values=np.full(self.rows, column.values))
        return column

    def value(self, node: Node) -> Column:
        if node.kind == "name":
            if node.value in self.columns:
                return self.columns[node.value]
            if node.value in self.learned:  # pi
                return Column(np.array(self.learned[node.value][0]))
        if node.kind == "literal":
            if isinstance(node.value, str):
                return Column(np.array(0), "factor", [node.value], finite=True)
            return Column(np.array(float(node.value)), _literal_kind(node))
        if node.kind == "brackets":
            return self.value(node.args[0])
        if node.kind == "unary":
            x = self.numbers(node.args[0])
            if node.value == "!":
                return _truth(x == 0, x)
            return Column(-x if node.value == "-" else x)
        if node.kind == "chain":
            total = self.value(node.args[0])
            for at, operator in enumerate(node.value):
                total = self.operate(total, operator, node.args[at + 1], node, node.args[at])
            return total
        if node.kind == "call":
            return self.call(node)
        raise FormulaError(f"{shorten(node.label)} cannot be computed.")

    def numbers(self, node: Node) -> Array:
        """Evaluate an expression to floats, which cannot overflow as small integers do."""
        return as_numbers(self.value(node), node)

    def operate(self, left: Column, operator: str, arg: Node, whole: Node, before: Node) -> Column:
        if operator == "%in%":
            wanted = constant(arg)
            factor = as_factor(left)
            found = match_levels(factor.levels, wanted if isinstance(wanted, tuple) else [wanted])
            return _truth((found >= 0)[factor.values])
        right = self.value(arg)
        if arg.kind == "literal" and isinstance(arg.value, str) and left.kind in TIMES:
            right = self.time(arg, left)
        if operator in ("==", "!=") and "factor" in (left.kind, right.kind):
            first, second = as_factor(left), as_factor(right)
            same = match_levels(first.levels, second.levels)[first.values] == second.values
            return _truth(same == (operator == "=="))
        if left.kind == right.kind == "factor" and (compared := match_text_comparison(whole)):
            ranking = Ranking(compared[0], compared=True)
            if levels := self.get_level_order(ranking, left if ranking.node is before else right):
                left, right = (_rank_levels(side, levels, ranking.node) for side in (left, right))
        x, y = as_numbers(left, before), as_numbers(right, arg)
        if operator in ("&", "|"):  # FALSE & NA is FALSE, and TRUE | NA is TRUE
            decided = _decides(x, operator) | _decides(y, operator)
            x, y = (np.where(decided, operator == "|", side) for side in (x, y))
        if operator in _COMPARISONS:
            return _truth(_COMPARISONS[operator](x, y), x, y)
        if operator not in ARITHMETIC:
            raise FormulaError(f"{shorten(whole.label)}: in an expression, multiply with *.")
        lapse = operator == "-" and left.kind == right.kind == "date"
        return Column(ARITHMETIC[operator](x, y), "duration" if lapse else "number")

    def get_level_order(self, ranking: Ranking, column: Column) -> tuple[Any, ...] | None:
        """Return a factor's levels in the fitted order, or None if the fit stored no order."""
        is_factor = column.kind == "factor" and np.ndim(column.values)
        if self.learning and is_factor and ranking.key not in self.learned:
            self.learned.update(ranking.learn(Seen.of(column, MAX_SHRUNK_LEVELS)))
        levels = self.learned.get(ranking.key)
        if is_factor and self.rows and levels and None in levels:
            return ranking.restore_levels(levels, Seen.of(column, MAX_SHRUNK_LEVELS))
        return levels

    def time(self, literal: Node, like: Column) -> Column:
        """Read text such as "2020-03-01" in the time zone of the dates that it meets."""
        column = read(pd.Series([literal.value], dtype=object), literal.value, like.kind)
        if like.zone is not None and column.zone is None:
            local = pd.Series(to_times(column.values, like.kind, None))
            zoned = local.dt.tz_localize(like.zone, np.array([True]), "shift_forward")
            column = read(zoned, literal.value)
        return column._replace(values=column.values[0])

    def call(self, node: Node) -> Column:
        name = function_of(node)
        if node.value in self.functions:
            return self.call_user_function(node)
        if name in ELEMENTWISE:
            inner = bind(node, ["x"])["x"]
            column = self.value(inner)
            if name in RANK_FUNCTIONS and (levels := self.get_level_order(Ranking(inner), column)):
                return _rank_levels(as_factor(column), levels, inner)
            return Column(ELEMENTWISE[name](as_numbers(column, inner)))
        if name in PAIRWISE:
            bind(node, ["x", "y"] + ["..."] * (len(node.args) - 2) * (name != "power"), 2)
            return Column(functools.reduce(PAIRWISE[name], map(self.numbers, node.args)))
        if name in transforms.PARAMETERS:
            return self.transform(node)
        if name in FACTOR_CALLS:
            inner = core(node)
            return as_factor(self.finite(single(self.variable(inner), inner), node))
        if name == "is.na":
            inner = bind(node, ["x"])["x"]
            values = single(replace(self, probing=True).variable(inner), inner).values
            return _truth(self.missing(inner) | pd.isna(values))
        if name == "I":
            return self.value(bind(node, ["x"])["x"])
        if name == "log":
            given = bind(node, ["x", "base"])
            logarithm = np.log(self.numbers(given["x"]))
            if "base" in given:
                logarithm = logarithm / np.log(self.numbers(given["base"]))
            return Column(logarithm)
        if name == "round":
            given = bind(node, ["x", "digits"])
            what = f"The digits of {shorten(node.label)}"
            digits = whole_number(given["digits"], what, -15, 15) if "digits" in given else 0
            return Column(np.round(self.numbers(given["x"]), digits))
        if name == "clip":
            given = bind(node, ["x", "lower", "upper"], 3)
            return Column(np.clip(*(self.numbers(given[key]) for key in ("x", "lower", "upper"))))
        if name in ("ifelse", "where"):
            return self.choose(node)
        if name == "cbind":
            raise FormulaError("cbind(successes, failures) can only be a binomial response.")
        raise build_unknown_function_error(node, self.functions)

    def finite(self, column: Column, where: Node) -> Column:
        if rows := count_infinite(column):
            raise infinite_error(where.label, rows)
        return column

    def transform(self, node: Node) -> Column:
        inner = transforms.argument(node)
        x = as_numbers(self.variable(inner), inner)
        if transforms.learns(node) and node.text not in self.learned:
            if not self.learning:
                raise FormulaError(f"The model does not hold the values that fix {node.label}.")
            known = self.known(x, inner)
            if self.probing:  # these rows are not yet those of the fit
                known = known[np.isfinite(known)]
            self.finite(Column(known), node)
            if not len(known):
                raise DataError(f"{shorten(node.label)} has no values to learn from.")
            self.learned[node.text] = transforms.learn(node, known)
        state = self.learned.get(node.text, ())
        if function_of(node) == "cut":
            return intervals.Intervals.of(node, state).column(x)
        return Column(transforms.apply(node, x, state))

    def choose(self, node: Node) -> Column:
        given = bind(node, _CHOICE, 3)
        test, yes, no = self.numbers(given["test"]), *map(self.value, (given["yes"], given["no"]))
        if yes.kind == no.kind == "factor":
            if not self.probing:
                self.finite(Column(test), node)
            codes, levels = pd.factorize(pd.Series([*yes.levels, *no.levels], dtype=object))
            chosen = np.where(test != 0, yes.values, no.values + len(yes.levels))
            return Column(codes[chosen], "factor", levels.tolist(), finite=True)
        values = np.where(test != 0, as_numbers(yes, given["yes"]), as_numbers(no, given["no"]))
        return Column(np.where(np.isnan(test), np.nan, values))

    def call_user_function(self, node: Node) -> Column:
        """Call one of `functions`. While `learning`, also check that it is row-wise."""
        if not self.rows:
            return Column(np.zeros(0))
        arguments = [
            (arg.value, self.evaluate_argument(arg.args[0]))
            if arg.kind == "keyword"
            else ("", self.evaluate_argument(arg))
            for arg in node.args
        ]
        call = UserCall(self.functions[node.value], shorten(node.label), arguments)
        result = call.evaluate_rows(np.arange(self.rows))
        if self.learning and self.rows > 1:
            call.check_row_wise(result)
        column = read(result, node.label)
        if column.missing is not None:
            raise infinite_error(node.label, int(column.missing.sum()))
        return column

    def evaluate_argument(self, node: Node) -> Any:
        """Evaluate an argument of a user's function to a Python, NumPy or pandas value."""
        if node.kind == "literal" or node.calls("c"):
            is_integer = node.kind == "literal" and node.text.isdecimal() and node.value < 2**53
            return int(node.value) if is_integer else constant(node)
        column = self.value(node)
        if column.kind == "factor":
            return pd.Series(column.levels, dtype=object).to_numpy()[column.values]
        if column.kind in TIMES and np.ndim(column.values):
            return pd.Index(to_times(column.values, column.kind, column.zone))
        return np.asarray(column.values, dtype=bool if column.kind == "boolean" else float)[()]


def single(column: Column, node: Node) -> Column:
    """Refuse a matrix where one variable is needed."""
    if np.ndim(column.values) > 1:
        raise FormulaError(
            f"{shorten(node.label)} gives several columns, so it can only be an ordinary term."
        )
    return column


def as_numbers(column: Column, node: Node) -> Array:
    """Return the values as floats. A factor qualifies only if its levels are numbers."""
    if single(column, node).kind != "factor":
        return np.asarray(column.values, dtype=float)
    levels = (plain(level) for level in column.levels if not isinstance(level, Decimal))
    if np.size(column.values) and any(isinstance(level, str) for level in levels):
        raise not_numbers(node.label, column.levels)
    return np.array(column.levels if np.size(column.values) else [], dtype=float)[column.values]


def _rank_levels(factor: Column, levels: tuple[Any, ...], node: Node) -> Column:
    """Return the 1-based index in `levels` of each row's level. None marks a redacted level."""
    codes = {level: code for code, level in enumerate(levels) if level is not None}
    indices = match_levels(factor.levels, codes)[factor.values]
    if indices.min(initial=0) < 0:
        level = factor.levels[np.ravel(factor.values)[indices.argmin()]]
        raise unseen_level(node.label, level, list(codes))
    return Column(indices + 1.0, finite=True)


def _decides(x: Array, operator: str) -> Array:
    return x == 0 if operator == "&" else np.abs(x) > 0


def _literal_kind(node: Node) -> str:
    return "boolean" if isinstance(node.value, bool) else "number"


def _truth(values: Array, *operands: Array) -> Column:
    """Return truth values as 0 and 1. What is undefined stays undefined, as in R."""
    values = np.asarray(values, dtype=float)
    for operand in operands:
        values = np.where(np.isnan(operand), np.nan, values)
    return Column(values, "boolean")
