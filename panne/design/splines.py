"""The regression splines ``ns()`` and ``bs()``, with the knots and columns that R gives them."""

import functools
from typing import Any, NamedTuple

import numpy as np

from panne.design.arrays import Array
from panne.design.intervals import numbers
from panne.errors import DataError, FormulaError
from panne.formula.arguments import bind, flag, whole_number
from panne.formula.syntax import Node, shorten

PARAMETERS = {
    "ns": ("x", "df", "knots", "intercept", "Boundary.knots"),
    "bs": ("x", "df", "knots", "degree", "intercept", "Boundary.knots"),
}
_MOST_COLUMNS = 500


class Options(NamedTuple):
    """What a call asks for; `quantiles` counts the inner knots that the data must place."""

    natural: bool
    degree: int
    intercept: bool
    knots: tuple[float, ...]
    quantiles: int
    boundary: tuple[float, ...]


def options(call: Node) -> Options:
    """Read and check a call's arguments."""
    name, where = call.value.rpartition(".")[2], shorten(call.label)
    given, degree, quantiles = bind(call, PARAMETERS[name]), 3, 0
    if "degree" in given:
        degree = whole_number(given["degree"], f"The degree of {where}", 1, 10)
    intercept = "intercept" in given and flag(given["intercept"], f"intercept in {where}")
    knots, boundary = (
        tuple(sorted(numbers(given[key], f"{key} in {where}"))) if key in given else ()
        for key in ("knots", "Boundary.knots")
    )
    if not np.isfinite([*knots, *boundary]).all() or len(knots) > _MOST_COLUMNS:
        raise FormulaError(f"{where}: the knots must be finite, and at most {_MOST_COLUMNS}.")
    if boundary and not (len(boundary) == 2 and boundary[0] < boundary[1]):
        raise FormulaError(f"{where}: Boundary.knots must be two different numbers.")
    if "df" in given:
        least = (1 if name == "ns" else degree) + intercept
        inner = whole_number(given["df"], f"The df of {where}", least, _MOST_COLUMNS) - least
        if knots and inner != len(knots):
            raise FormulaError(f"{where}: these knots make df={least + len(knots)}.")
        quantiles = inner - len(knots)
    return Options(name == "ns", degree, intercept, knots, quantiles, boundary)


def learn(call: Node, least: float, most: float, x: Array | None = None) -> tuple[float, ...]:
    """Return all the knots in order; `x` is needed only if some lie at its quantiles."""
    asked, where = options(call), shorten(call.label)
    (low, high), knots = asked.boundary or (least, most), np.array(asked.knots)
    if asked.quantiles and x is not None and len(inside := x[(x >= low) & (x <= high)]):
        knots = np.quantile(inside, np.linspace(0, 1, asked.quantiles + 2)[1:-1])
        # A heap at an end would put knots on it, and lose their columns.
        if len(free := knots[(knots > low) & (knots < high)]):
            knots = knots.clip(low + (free[0] - low) / 8, high - (high - free[-1]) / 8)
    misplaced = len(knots) and not low < knots[0] <= knots[-1] < high
    if asked.knots and misplaced:
        raise DataError(f"{where}: the knots must lie between {low:.6g} and {high:.6g}.")
    if low >= high or misplaced or len(knots) < asked.quantiles:
        raise DataError(f"{where} needs more distinct values; lower df, or give the knots=.")
    return float(low), *knots.tolist(), float(high)


@functools.lru_cache(maxsize=64)
def basis(call: Node, knots: tuple[float, ...]) -> Any:
    """Return the columns as one `scipy.interpolate.BSpline`, of x scaled from 0 to 1."""
    from scipy.interpolate import BSpline

    asked = options(call)
    scaled = (np.array(knots) - knots[0]) / (knots[-1] - knots[0])
    padded = np.pad(scaled, asked.degree, "edge")
    columns = np.eye(len(padded) - asked.degree - 1)[:, int(not asked.intercept) :]
    if asked.natural:  # keep the functions that are straight at both ends
        bends = BSpline(padded, columns, 3)([0.0, 1.0], 2)
        columns = columns @ np.linalg.qr(bends.T, "complete")[0][:, 2:]
    return BSpline(padded, columns, asked.degree)


def apply(call: Node, x: Array, knots: tuple[float, ...]) -> Array:
    """Evaluate the columns. Beyond the ends ``ns()`` is straight, and ``bs()`` a polynomial."""
    spline, z = basis(call, tuple(knots)), (x - knots[0]) / (knots[-1] - knots[0])
    if not options(call).natural:
        return spline(z)
    inside = z.clip(0, 1)
    values, beyond = spline(inside), np.flatnonzero(z != inside)
    values[beyond] += spline(inside[beyond], 1) * (z - inside)[beyond, None]
    return values
