"""SQL that every database reads alike. Each result can be an operand without more brackets.

Long sums and choices are trees of few levels: SQLite allows an expression a depth of 1,000, and
its parser about 20 nested ``CASE``.
"""

import math
import re
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from panne.design.arrays import Array
from panne.sql.dialects import Dialect, Unwritable

ZERO, ONE = "0e0", "1e0"
_ROUNDING = 1e-13  # below this share of the largest, a coefficient is a rounded 0
_RUN = 32  # the operands of one sum, or the branches of one choice


def number(value: Any) -> str:
    """Write all of a float's digits, with an exponent so that it is not read as a decimal."""
    if not math.isfinite(value):
        raise Unwritable("it has a constant that is not finite")
    text = repr(abs(float(value))).removesuffix(".0")
    text += "" if "e" in text else "e0"
    return f"(-{text})" if value < 0 else text


def is_literal(sql: str) -> bool:
    """Return whether `sql` is a constant, as `number` writes it."""
    return bool(re.fullmatch(r"(\(-)?[\d.]+e[-+]?\d+\)?", sql))


def joined(operator: str, operands: Sequence[str]) -> str:
    """Apply an associative operator to one operand or more."""
    if len(operands) > _RUN:
        runs = range(0, len(operands), _RUN)
        return joined(operator, [joined(operator, operands[at : at + _RUN]) for at in runs])
    return f"({operator.join(operands)})" if operands[1:] else operands[0]


def total(summands: Iterable[str], plus: str = " + ") -> str:
    """Add up."""
    return joined(plus, [each for each in summands if each != ZERO] or [ZERO])


def product(*factors: str) -> str:
    """Multiply."""
    return ZERO if ZERO in factors else joined(" * ", [f for f in factors if f != ONE] or [ONE])


def standardised(x: str, center: float, scale: float = 1.0) -> str:
    """Subtract a centre and divide by a scale."""
    x = f"({x} {'-' if center > 0 else '+'} {number(abs(center))})" if center else x
    return x if scale == 1 else f"({x} / {number(scale)})"


def polynomial(coefficients: Iterable[float], x: str) -> str:
    """Write Horner's scheme; the highest coefficient comes first."""
    value = ZERO
    for term in map(number, coefficients):
        value = term if value == ZERO else f"({value} * {x}{f' + {term}' * (term != ZERO)})"
    return value


def cubics(x: str, breaks: Array, pieces: Array) -> list[str]:
    """Write the columns of `pieces`, each a polynomial from 0 to 1 between two breaks."""
    pieces = np.where(np.abs(pieces) > _ROUNDING * np.abs(pieces).max(axis=0), pieces, 0.0)
    return [
        polynomial(piece, standardised(x, start, width))
        for piece, start, width in zip(pieces.T, breaks, np.diff(breaks), strict=False)
    ]


def finite(x: str) -> str:
    """Test for a number: false or NULL for NULL, NaN and infinity, wherever NaN is sorted."""
    return f"ABS({x}) < 1e308"


def clipped(dialect: Dialect, x: str, low: float, high: float) -> str:
    """Keep a number, which must not be NULL, within bounds that may be infinite."""
    x = dialect.greatest.format(x, number(low)) if math.isfinite(low) else x
    return dialect.least.format(x, number(high)) if math.isfinite(high) else x


def case(branches: Iterable[tuple[str, str]], otherwise: str | None = None, key: str = "") -> str:
    """Take the value of the first condition that holds, or of the first that equals `key`."""
    whens = "".join(f" WHEN {condition} THEN {value}" for condition, value in branches)
    if not whens:
        return otherwise or "NULL"
    return f"CASE{key and ' '}{key}{whens}{f' ELSE {otherwise}' if otherwise else ''} END"


def by_interval(
    x: str, edges: Array | Sequence[float], values: Sequence[str], below: str = "<"
) -> str:
    """Choose among one more value than there are edges; `below` compares x with them."""
    changes = [at for at in range(len(edges)) if values[at] != values[at + 1]]
    edges, values = [edges[at] for at in changes], [*(values[at] for at in changes), values[-1]]
    if len(values) > _RUN:
        step = math.ceil(len(values) / min(_RUN, math.sqrt(len(values))))
        values = [
            by_interval(x, edges[at : at + step - 1], values[at : at + step], below)
            for at in range(0, len(values), step)
        ]
        edges = edges[step - 1 :: step]
    tests = (f"{x} {below} {number(edge)}" for edge in edges)
    return case(zip(tests, values, strict=False), values[-1])
