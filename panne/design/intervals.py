"""``cut()``: a number as the factor of the intervals that it falls in."""

import math
from typing import NamedTuple

import numpy as np

from panne.design.arrays import Array
from panne.design.columns import Column
from panne.errors import FormulaError
from panne.formula.arguments import bind, constant, flag, whole_number
from panne.formula.syntax import Node, shorten

PARAMETERS = ("x", "breaks", "labels", "include.lowest", "right", "dig.lab", "ordered_result")
_MOST_BREAKS = 5000


def numbers(node: Node, what: str) -> tuple[float, ...]:
    """Evaluate a list of numbers, which may hold ``Inf`` and ``seq(from, to, by)``."""
    if node.calls("c"):
        return tuple(value for arg in node.args for value in numbers(arg, what))
    if node.text.lstrip("+-") == "Inf":
        return (-math.inf if node.text[0] == "-" else math.inf,)
    if node.calls("seq"):
        given = {key: constant(arg) for key, arg in bind(node, ("from", "to", "by"), 2).items()}
        start, stop, step = given["from"], given["to"], given.get("by", 1.0)
        sound = all(isinstance(value, float) for value in (start, stop, step))
        if not (sound and step and 0 <= (stop - start) / step <= _MOST_BREAKS):
            raise FormulaError(f"{shorten(node.label)} must give from 1 to {_MOST_BREAKS} numbers.")
        return tuple(start + step * k for k in range(int((stop - start) / step + 1e-10) + 1))
    computed = node.kind in ("call", "name") and node.text != "pi"
    if computed or not isinstance(value := constant(node), float) or math.isnan(value):
        raise FormulaError(f"{what} must be numbers written out, such as c(0, 18, 65, Inf).")
    return (value,)


def written_breaks(call: Node) -> tuple[float, ...]:
    """Return the breaks in order, or the number of intervals alone."""
    where, given = shorten(call.label), bind(call, PARAMETERS, 2)["breaks"]
    breaks = tuple(sorted(numbers(given, f"The breaks of {where}")))
    if len(breaks) < 2:
        return (whole_number(given, f"The number of intervals of {where}", 2, _MOST_BREAKS),)
    if len(set(breaks)) < len(breaks):
        raise FormulaError(f"{where} has the same break twice.")
    return breaks


def learn(call: Node, least: float, most: float) -> tuple[float, ...]:
    """Cut a range into equal parts, with a thousandth more at each end."""
    count, margin = int(written_breaks(call)[0]), (most - least or abs(least) or 1.0) / 1000
    if least == most:
        return tuple(np.linspace(least - margin, most + margin, count + 1).tolist())
    return least - margin, *np.linspace(least, most, count + 1)[1:-1].tolist(), most + margin


class Intervals(NamedTuple):
    """The intervals of one call. `closed` says whether the outermost holds both its ends."""

    breaks: tuple[float, ...]
    labels: tuple[str, ...]
    right: bool
    closed: bool
    ordered: bool

    @classmethod
    def of(cls, call: Node, learned: tuple[float, ...]) -> Intervals:
        given, where = bind(call, PARAMETERS, 2), shorten(call.label)
        breaks, digits = tuple(learned) or written_breaks(call), 3
        right, closed, ordered = (
            flag(given[key], f"{key} in {where}") if key in given else key == "right"
            for key in ("right", "include.lowest", "ordered_result")
        )
        if "dig.lab" in given:
            digits = whole_number(given["dig.lab"], f"dig.lab in {where}", 1, 17)
        labels = _labels(breaks, digits, right, closed)
        if "labels" in given:
            own = constant(given["labels"])
            own = own if isinstance(own, tuple) else (own,) * isinstance(own, str)
            if not len(own) == len(set(own)) == len(labels):
                raise FormulaError(f"{where} needs {len(labels)} different labels.")
            labels = [label if isinstance(label, str) else f"{label:.15g}" for label in own]
        return cls(breaks, tuple(labels), right, closed, ordered)

    def column(self, x: Array) -> Column:
        """Give each value its interval; one outside them all is missing."""
        codes = np.searchsorted(self.breaks, x, "left" if self.right else "right") - 1
        missing = (codes < 0) | (codes >= len(self.labels))
        if self.closed:
            missing &= x != self.breaks[0 if self.right else -1]
        codes, gaps = codes.clip(0, len(self.labels) - 1), missing if missing.any() else None
        return Column(codes, "factor", self.labels, True, None, gaps, True, self.ordered)


def _labels(breaks: tuple[float, ...], digits: int, right: bool, closed: bool) -> list[str]:
    for count in range(digits, 18):
        ends = [f"{end + 0.0:.{count}g}".replace("inf", "Inf") for end in breaks]
        if len(set(ends)) == len(ends):
            break
    pattern = "({},{}]" if right else "[{},{})"
    labels = [pattern.format(*pair) for pair in zip(ends, ends[1:], strict=False)]
    if closed:
        labels[0 if right else -1] = f"[{labels[0 if right else -1][1:-1]}]"
    return labels
