"""NumPy's functions and operators in SQL: NULL outside their domain, where databases differ."""

import math
import re
from collections.abc import Callable
from functools import partial

from panne.sql import overflow
from panne.sql.arithmetic import case, is_literal, number
from panne.sql.dialects import Dialect

LOG = "LN(CASE WHEN {0} > 0 THEN {0} END)"
_UNIT = "CASE WHEN ABS({0}) <= 1 THEN {0} END"
_SAME = ("exp", "abs", "sign", "floor", "ceil", "sin", "cos", "tan", "sinh", "cosh", "tanh")
_WHOLE_NUMBER = re.compile(r"\d+e0")

ELEMENTWISE = {
    **{name: f"{name.upper()}({{0}})" for name in _SAME},
    **dict.fromkeys(("arcsin", "asin"), f"ASIN({_UNIT})"),
    **dict.fromkeys(("arccos", "acos"), f"ACOS({_UNIT})"),
    **dict.fromkeys(("arctan", "atan"), "ATAN({0})"),
    **dict.fromkeys(("arcsinh", "asinh"), "ASINH({0})"),
    **dict.fromkeys(("logit", "qlogis"), LOG.format("{0} / NULLIF(1 - {0}, 0)")),
    **dict.fromkeys(("expit", "plogis"), "(0.5e0 + 0.5e0 * TANH({0} / 2e0))"),
    **dict.fromkeys(("as.numeric", "float"), "{0}"),
    **dict.fromkeys(("trunc", "as.integer", "int"), "(SIGN({0}) * FLOOR(ABS({0})))"),
    "ceiling": "CEIL({0})",
    "log2": f"({LOG} / {number(math.log(2))})",
    "log10": f"({LOG} / {number(math.log(10))})",
    # Near 0, where adding 1 would lose the digits, the series is exact enough.
    "log1p": "CASE WHEN ABS({0}) < 1e-5 THEN {0} * (1 - {0} / 2) "
    "WHEN {0} > -1 THEN LN(1 + {0}) END",
    "expm1": "(TANH({0} / 2e0) * (EXP({0}) + 1))",
    "sqrt": "SQRT(CASE WHEN {0} >= 0 THEN {0} END)",
    "cbrt": f"(SIGN({{0}}) * POWER(ABS({{0}}), {number(1 / 3)}))",
    "square": "POWER({0}, 2)",
}


def _guard_function(name: str, condition: str, otherwise: str) -> Callable[[str], str]:
    return case([(condition, ELEMENTWISE[name])], otherwise).format


#: The replacements for a dialect that `Dialect.aborts_on_overflow`, each of one argument.
_GUARDED_FUNCTIONS: dict[str, Callable[[str], str]] = {
    "exp": overflow.write_exp,
    "square": lambda x: overflow.write_power(x, number(2)),
    "expm1": lambda x: case(
        [(f"ABS({x}) < 1e-100", x)], f"TANH({x} / 2e0) * ({overflow.write_exp(x)} + 1)"
    ),
    "log1p": _guard_function("log1p", "ABS({0}) > 1e-100", "{0}"),
    **{
        name: _guard_function(name, "ABS({0}) > 1e-100", "0.5e0 + {0}")
        for name in ("expit", "plogis")
    },
    **{name: _guard_function(name, "ABS({0}) < 1e308", "NULL") for name in ("sin", "cos", "tan")},
}
CONDITIONS = {
    **{symbol: f"{{0}} {symbol} {{1}}" for symbol in ("<", "<=", ">", ">=")},
    "==": "{0} = {1}",
    "!=": "{0} <> {1}",
    "&": "{0} <> 0 AND {1} <> 0",
    "|": "{0} <> 0 OR {1} <> 0",
}


def apply_function(dialect: Dialect, name: str, x: str) -> str:
    """Apply the function `name` of `ELEMENTWISE` to `x`."""
    if dialect.aborts_on_overflow and name in _GUARDED_FUNCTIONS:
        return overflow.bind_operands(_GUARDED_FUNCTIONS[name], x)
    return ELEMENTWISE[name].format(x)


def operate(dialect: Dialect, operator: str, x: str, y: str) -> str:
    """Apply an arithmetic operator of a formula."""
    is_shift = operator in ("+", "-") and (is_literal(x) or is_literal(y))  # cannot overflow
    if dialect.aborts_on_overflow and not is_shift:
        is_integer = bool(_WHOLE_NUMBER.fullmatch(y))
        return overflow.bind_operands(partial(_write_guarded_operation, operator, is_integer), x, y)
    if operator in ("+", "-", "*"):
        return f"({x} {operator} {y})"
    if operator in ("^", "**"):
        power = f"POWER({x}, {y})"
        return power if _WHOLE_NUMBER.fullmatch(y) else _restrict_to_real(power, x, y)
    divisor = f"NULLIF({y}, 0)"
    if operator == "/":
        return f"({dialect.cast(x)} / {divisor})"
    return _write_floor_division(operator, x, y, dialect.remainder.format(x, divisor))


def _write_guarded_operation(operator: str, is_integer: bool, x: str, y: str) -> str:
    if operator in ("+", "-"):
        return overflow.write_sum(x, y if operator == "+" else f"(-{y})")
    if operator == "*":
        return overflow.write_product(x, y)
    if operator in ("^", "**"):
        power = overflow.write_power(x, y)
        return power if is_integer else _restrict_to_real(power, x, y)
    quotient = overflow.write_quotient(x, y)
    if operator == "/":
        return quotient
    return _write_floor_division(operator, x, y, f"({x} - {y} * TRUNC({quotient}))")


def _restrict_to_real(power: str, x: str, y: str) -> str:
    return case([(f"{x} > 0 OR {x} = 0 AND {y} >= 0 OR {x} < 0 AND {y} = FLOOR({y})", power)])


def _write_floor_division(operator: str, x: str, y: str, truncated_remainder: str) -> str:
    """Write the remainder with the sign of `y` or, for ``%/%``, the matching quotient."""
    has_other_sign = f"SIGN({truncated_remainder}) * {y} < 0"
    remainder = case([(has_other_sign, f"{truncated_remainder} + {y}")], truncated_remainder)
    if operator in ("%", "%%"):
        return remainder
    return f"FLOOR(({x} - {remainder}) / NULLIF({y}, 0) + 0.5e0)"


def rounded(dialect: Dialect, x: str, digits: int) -> str:
    """Round half to even, in NumPy's steps."""
    scale, (there, back) = number(10.0 ** abs(digits)), "*/" if digits >= 0 else "/*"
    x = operate(dialect, there, x, scale) if digits else x
    tie = f"{x} - FLOOR({x}) = 0.5e0", f"2 * FLOOR({x} / 2 + 0.5e0)"
    whole = case([tie], f"FLOOR({x} + 0.5e0)")
    return f"({whole} {back} {scale})" if digits else whole
