"""The calls that give several columns."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from panne.design import splines, transforms
from panne.design.arrays import Array
from panne.formula.syntax import Node
from panne.sql.arithmetic import by_interval, number, polynomial, product, standardised, total
from panne.sql.values import Columns


def _poly(call: Node, x: str, state: tuple[Any, ...]) -> Columns:
    """Write each orthogonal polynomial by its roots: its powers of x would cancel."""
    from scipy.linalg import eigvalsh_tridiagonal

    if transforms.poly_options(call)[1]:
        return lambda weights: polynomial([*weights[::-1], 0.0], x)
    z, shifts, norms = standardised(x, *state[:2]), state[3::2], state[2::2]
    columns = []
    for degree in range(1, len(shifts) + 1):
        roots = eigvalsh_tridiagonal(shifts[:degree], norms[1:degree])
        columns.append([standardised(z, root) for root in roots])
    scales = np.cumprod(norms)[1:]
    return lambda weights: total(
        product(number(weight), *factors)
        for weight, factors in zip(weights / scales, columns, strict=True)
    )


def _spline(call: Node, x: str, knots: tuple[Any, ...]) -> Columns:
    """Write a spline by its Taylor series at each knot, which also continues it past the ends."""
    spline, natural = splines.basis(call, knots), splines.options(call).natural
    span, breaks = knots[-1] - knots[0], np.unique(knots)
    series = np.array(
        [
            spline((breaks - knots[0]) / span, power) / math.factorial(power)
            for power in range(spline.k, -1, -1)
        ]
    )

    def combination(weights: Array) -> str:
        pieces, z = (series @ weights).T, [standardised(x, start, span) for start in breaks]
        inner = [*map(polynomial, pieces[:-1], z[:-1], strict=True)]
        if not natural:
            return by_interval(x, breaks[1:-1], inner)
        below, above = (polynomial(pieces[end, -2:], z[end]) for end in (0, -1))
        return by_interval(x, breaks, [below, *inner, above])

    return combination


#: Each takes the call, its argument in SQL, and the numbers that freeze it.
MATRICES: dict[str, Callable[[Node, str, tuple[Any, ...]], Columns]] = {
    "poly": _poly,
    "ns": _spline,
    "bs": _spline,
}
