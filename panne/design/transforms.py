"""Functions such as ``scale(x)`` that learn from the fitted rows and are frozen thereafter."""

import math
from typing import NamedTuple

import numpy as np

from panne.design import intervals, splines
from panne.design.arrays import Array
from panne.errors import DataError
from panne.formula.arguments import bind, flag, whole_number
from panne.formula.syntax import Node

MAX_POLY_DEGREE = 20
STATISTICS = ("mean", "sd", "std", "min", "max", "median")

# scale() and center() are not formulaic's, whose means do not add up across partitions.
PARAMETERS = {
    **dict.fromkeys((*STATISTICS, "center"), ("x",)),
    "scale": ("x", "center", "scale"),
    "poly": ("x", "degree", "raw"),
    **splines.PARAMETERS,
    "cut": intervals.PARAMETERS,
}
#: Those that give several columns, or a factor, and whose later arguments are options.
EXPANSIONS = ("poly", *splines.PARAMETERS, "cut")


class Moments(NamedTuple):
    """A summary of numbers that adds up across partitions; `norm` is that of the deviations."""

    rows: int = 0
    mean: float = 0.0
    norm: float = 0.0
    least: float = math.inf
    most: float = -math.inf

    @classmethod
    def of(cls, x: Array) -> Moments:
        if not x.size:
            return cls()
        least, most = float(x.min()), float(x.max())
        mean, span = min(max(float(x.mean()), least), most), (most - least) or 1.0
        return cls(x.size, mean, span * float(np.linalg.norm((x - mean) / span)), least, most)

    def merge(self, other: Moments) -> Moments:
        if not self.rows or not other.rows:
            return self if self.rows else other
        rows, gap = self.rows + other.rows, other.mean - self.mean
        norm = math.hypot(self.norm, other.norm, gap * math.sqrt(self.rows * other.rows / rows))
        least, most = min(self.least, other.least), max(self.most, other.most)
        return Moments(rows, self.mean + gap * other.rows / rows, norm, least, most)


def function_of(call: Node) -> str:
    """Return the name of the function called, without NumPy's prefix."""
    return call.value.removeprefix("np.").removeprefix("numpy.")


def argument(call: Node) -> Node:
    """Return the expression that a transform applies to."""
    return bind(call, PARAMETERS[function_of(call)])["x"]


def poly_options(call: Node) -> tuple[int, bool]:
    """Return the degree of ``poly()`` and whether its powers are raw."""
    given = bind(call, PARAMETERS["poly"])
    raw = "raw" in given and flag(given["raw"], f"raw in {call.label}")
    if "degree" not in given:
        return 1, raw
    return whole_number(given["degree"], f"The degree of {call.label}", 1, MAX_POLY_DEGREE), raw


def learns(call: Node) -> bool:
    """Tell whether a call of one of these functions depends on other rows."""
    if function_of(call) == "cut":
        return len(intervals.written_breaks(call)) == 1
    return function_of(call) != "poly" or not poly_options(call)[1]


def needs_all_rows(call: Node) -> bool:
    """Tell whether a transform learns more than `Moments` hold."""
    if function_of(call) in splines.PARAMETERS:
        return splines.options(call).quantiles > 0
    return function_of(call) in ("poly", "median")


def learn(call: Node, x: Array) -> tuple[float, ...]:
    """Return the numbers that freeze a transform."""
    if function_of(call) == "median":
        return (float(np.median(x)),)
    if function_of(call) == "poly":
        return _learn_poly(call, x)
    if function_of(call) in splines.PARAMETERS:
        return splines.learn(call, x.min(), x.max(), x)
    return learn_from_moments(call, Moments.of(x))


def learn_from_moments(call: Node, moments: Moments) -> tuple[float, ...]:
    """Freeze any transform for which `needs_all_rows` is false."""
    function, freedom = function_of(call), math.sqrt(max(moments.rows - 1, 1))
    if function in EXPANSIONS:
        return (intervals if function == "cut" else splines).learn(
            call, moments.least, moments.most
        )
    if function not in ("center", "scale"):
        statistics = {"mean": moments.mean, "min": moments.least, "max": moments.most}
        return (statistics.get(function, moments.norm / freedom),)
    given = bind(call, PARAMETERS[function])
    centres, scales = (
        name not in given or flag(given[name], f"{name} in {call.label}")
        for name in ("center", "scale")
    )
    shift = moments.mean if centres else 0.0
    spread = math.hypot(moments.norm, (moments.mean - shift) * math.sqrt(moments.rows)) / freedom
    return shift, spread if scales and function == "scale" and spread > 0 else 1.0


def _learn_poly(call: Node, x: Array) -> tuple[float, ...]:
    """Return the centre and scale of `x`, a norm, and each degree's shift and ratio of norms."""
    degree, moments = poly_options(call)[0], Moments.of(x)
    if len(np.unique(x)) <= degree:
        raise DataError(f"{call.label} needs more than {degree} distinct values.")
    from formulaic.transforms import poly

    # Standardised first, since formulaic's powers of x itself overflow or cancel.
    state: dict[str, dict[int, float]] = {}
    poly((x - moments.mean) / moments.norm, degree, _state=state)
    norms = np.sqrt([state["norms2"][power] for power in range(degree + 1)])
    steps = [(state["alpha"][power], norms[power + 1] / norms[power]) for power in range(degree)]
    return moments.mean, moments.norm, float(norms[0]), *np.ravel(steps).tolist()


def apply(call: Node, x: Array, state: tuple[float, ...]) -> Array:
    """Apply a frozen transform."""
    function = function_of(call)
    if function in ("center", "scale"):
        return (x - state[0]) / state[1]
    if function in splines.PARAMETERS:
        return splines.apply(call, x, state)
    if function != "poly":
        return np.array(state[0])
    from formulaic.transforms import poly

    degree, raw = poly_options(call)
    if raw:
        return np.asarray(poly(x, degree, raw=True))
    recurrence = {
        "alpha": dict(enumerate(state[3::2])),
        "norms2": dict(enumerate(np.cumprod(state[2::2]) ** 2)),
    }
    return np.asarray(poly((x - state[0]) / state[1], degree, _state=recurrence))
