"""The arguments of calls, and the constants that options are set to."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from panne.errors import FormulaError, suggest
from panne.formula.syntax import Node, shorten

ARITHMETIC = {
    "+": np.add,
    "-": np.subtract,
    "*": np.multiply,
    "/": np.divide,
    "^": np.power,
    "**": np.power,
    "%%": np.mod,
    "%": np.mod,
    "%/%": np.floor_divide,
    "//": np.floor_divide,
}
NAMED_NUMBERS = {"pi": math.pi, "np.pi": math.pi}


def bind(call: Node, parameters: Sequence[str], required: int = 1) -> dict[str, Node]:
    """Match a call's arguments to its parameters, by name and then by position."""
    where = shorten(call.label)
    bound: dict[str, Node] = {}
    for arg in call.args:
        if arg.kind == "keyword":
            if arg.value not in parameters:
                raise FormulaError(
                    f"{where} has no option {arg.value!r}.{suggest(arg.value, parameters)}"
                )
            if arg.value in bound:
                raise FormulaError(f"{where} sets {arg.value} twice.")
            bound[arg.value] = arg.args[0]
    positional = [arg for arg in call.args if arg.kind != "keyword"]
    free = [name for name in parameters if name not in bound]
    bound.update(zip(free, positional, strict=False))
    if len(positional) > len(free) or any(name not in bound for name in parameters[:required]):
        raise FormulaError(f"{where} does not match {call.value}({', '.join(parameters)}).")
    return bound


def constant(node: Node) -> Any:
    """Evaluate an option: a number, text, a truth value, or a list of these as a tuple."""
    if node.kind == "literal":
        return node.value
    if node.text in ("T", "F"):
        return node.text == "T"
    if node.text in NAMED_NUMBERS:
        return NAMED_NUMBERS[node.text]
    if node.kind == "brackets":
        return constant(node.args[0])
    values = [constant(arg) for arg in node.args]
    if node.calls("c") and not any(isinstance(value, tuple) for value in values):
        return tuple(values)
    if all(isinstance(value, float) for value in values):
        if node.kind == "unary" and node.value != "!":
            return -values[0] if node.value == "-" else values[0]
        if node.kind == "chain" and set(node.value) <= ARITHMETIC.keys():
            total = values[0]
            with np.errstate(all="ignore"):
                for operator, value in zip(node.value, values[1:], strict=True):
                    total = ARITHMETIC[operator](total, value)
            return float(total)
    raise FormulaError(
        f"{shorten(node.label)} must be a constant here: a number, True, False, or text in quotes."
    )


def flag(node: Node, what: str) -> bool:
    """Evaluate an option that is true or false."""
    value = constant(node)
    if not isinstance(value, bool):
        raise FormulaError(f"{what} must be True or False; got {shorten(node.label)}.")
    return value


def whole_number(node: Node, what: str, least: int, most: int) -> int:
    """Evaluate an option that is a whole number in a range."""
    value = constant(node)
    if not (isinstance(value, float) and value.is_integer() and least <= value <= most):
        raise FormulaError(
            f"{what} must be a whole number from {least} to {most}; got {shorten(node.label)}."
        )
    return int(value)
