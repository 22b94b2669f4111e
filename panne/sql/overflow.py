"""IEEE results for PostgreSQL, which aborts a query at an overflow or an underflow.

Each function tests the magnitude of its result first, and gives 0 or infinity as NumPy does.
"""

from collections.abc import Callable

from panne.sql.arithmetic import ZERO, case, is_literal, number

_INFINITY = "CAST('Infinity' AS DOUBLE PRECISION)"
_MIN_LOG, _MAX_LOG = -744.4, 709.78  # the logarithms of the smallest and the largest float
_MAX_INLINE_LENGTH = 100  # characters; repeating longer operands makes nested calls exponential


def bind_operands(write_body: Callable[..., str], *operands: str) -> str:
    """Return ``write_body(*operands)``, in a subquery that names them if any is long."""
    if max(map(len, operands), default=0) <= _MAX_INLINE_LENGTH:
        return write_body(*operands)
    names = [f"panne_{index}" for index in range(len(operands))]
    columns = ", ".join(map("{} AS {}".format, operands, names, strict=True))
    return f"(SELECT {write_body(*names)} FROM (SELECT {columns} OFFSET 0) AS panne_row)"


def write_exp(x: str) -> str:
    """Write the exponential of `x`."""
    return _guard_result(f"EXP({x})", x, "1")


def write_product(x: str, y: str) -> str:
    """Write `x` times `y`."""
    return _guard_result(
        f"{x} * {y}", f"{_write_log(x)} + {_write_log(y)}", f"SIGN({x}) * SIGN({y})"
    )


def write_quotient(x: str, y: str) -> str:
    """Write `x` over `y`, which is NULL if `y` is 0."""
    quotient = f"CAST({x} AS DOUBLE PRECISION) / NULLIF({y}, 0)"
    return _guard_result(quotient, f"{_write_log(x)} - {_write_log(y)}", f"SIGN({x}) * SIGN({y})")


def write_power(x: str, y: str) -> str:
    """Write `x` to the power `y`, which must be real."""
    exponent = y if is_literal(y) else f"SIGN({y}) * LEAST(GREATEST(ABS({y}), 1e-30), 1e30)"
    return _guard_result(
        f"POWER({x}, {y})", f"{exponent} * {_write_log(x)}", f"POWER(SIGN({x}), {y})"
    )


def write_sum(x: str, y: str) -> str:
    """Write `x` plus `y`."""
    half = f"({x} / 2 + {y} / 2)"
    branches = [
        (f"LEAST(ABS({x}), ABS({y})) < 1e290", f"{x} + {y}"),
        (f"ABS{half} > 8.98e307", f"{half} * {_INFINITY}"),
    ]
    return case(branches, f"{x} + {y}")


def _write_log(x: str) -> str:
    return f"LN(NULLIF(ABS({x}), 0))"


def _guard_result(result: str, log_magnitude: str, sign: str) -> str:
    branches = [
        (f"{log_magnitude} < {number(_MIN_LOG)}", ZERO),
        (f"{log_magnitude} > {number(_MAX_LOG)}", f"{sign} * {_INFINITY}"),
    ]
    return case(branches, result)
