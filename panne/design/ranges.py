"""The ranges that prediction is checked against, and the codes that spoil an ordinary term."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

from panne.design import transforms
from panne.design.arrays import Array
from panne.design.columns import TIMES, Column, count_infinite
from panne.design.expressions import Evaluator
from panne.design.extents import Extent
from panne.errors import DataWarning, warn
from panne.formula import Formula
from panne.formula.syntax import Node, columns_of, name_node, shorten

_SLACK = 0.1  # of the range: a formula that the user chose is trusted a little beyond the data


@dataclass(frozen=True)
class Range:
    """Where an expression had values in the fit.

    Attributes
    ----------
    low, high : float
    gaps : tuple
        The two ends of each empty stretch between the bulk of the values and a far outlier.
    """

    low: float
    high: float
    gaps: tuple[tuple[float, float], ...] = ()

    def far_from(self, x: Array) -> Array:
        """Mark the values well beyond the range."""
        filled = self.high - self.low - sum(end - start for start, end in self.gaps)
        return (x < self.low - _SLACK * filled) | (x > self.high + _SLACK * filled)


def measured(node: Node, functions: Collection[str]) -> Node:
    """Return the expression whose range counts for a variable: that of ``poly(x, 2)`` is x."""
    wide = node.kind == "call" and transforms.function_of(node) in ("poly", "ns", "bs")
    return transforms.argument(node) if wide and node.value not in functions else node


def _ordinary(formula: Formula, functions: Collection[str]) -> list[Node]:
    """List what enters the model as it is: the ordinary variables and those of ``by=``."""
    nodes = [node for product in formula.ordinary for node in product]
    nodes += [smooth.by for smooth in formula.smooths if smooth.by is not None]
    return [measured(node, functions) for node in nodes]


def watched(formula: Formula, functions: Collection[str]) -> list[Node]:
    """List the expressions whose extents a fit needs."""
    ordinary = _ordinary(formula, functions)
    smooth = [node for each in formula.smooths for node in each.variables]
    nodes = [*ordinary, *map(name_node, columns_of([*ordinary, *smooth])), *smooth]
    return list({node.text: node for node in nodes}.values())


def extents(
    nodes: list[Node], evaluator: Evaluator, values: dict[str, Column]
) -> dict[str, Extent]:
    """Find the extent of each expression that is one finite number per row."""
    found = {}
    for node in nodes if evaluator.rows else []:
        column = values[node.text] if node.text in values else evaluator.variable(node)
        numeric = column.kind in ("number", *TIMES) and column.values.ndim == 1
        if numeric and not count_infinite(column):
            found[node.text] = Extent.of(column.values)
    return found


def freeze_ranges(
    formula: Formula, functions: Collection[str], found: Mapping[str, Extent]
) -> dict[str, Range]:
    """Keep the ordinary variables' ranges. A curve knows its own, and lacks only the gaps."""
    ordinary = {node.text: node for node in _ordinary(formula, functions) if node.text in found}
    _warn_of_sentinels(_ordinary(formula, functions), found)
    smooth, ranges = {node.text for each in formula.smooths for node in each.variables}, {}
    # A transform's column is needed to show the term in that column's units.
    nodes = _ordinary(formula, functions)
    nodes += [node for each in formula.smooths for node in each.variables]
    behind = columns_of(node for node in nodes if node.kind != "name")
    kept = {*ordinary, *(name_node(name).text for name in behind)}
    for text, extent in found.items():
        if (text in smooth or text in kept) and ((gaps := extent.gaps()) or text in kept):
            ranges[text] = Range(float(extent.lows[0]), float(extent.highs[-1]), tuple(gaps))
    return ranges


def _warn_of_sentinels(nodes: list[Node], found: Mapping[str, Extent]) -> None:
    # A transform may have tamed the value already, or a term such as I(x == 9999) taken it.
    exposed = [node for node in nodes if node.text in found and found[node.text].gaps()]
    written = [part.value for node in nodes for part in node.walk() if part.kind == "literal"]
    findings = [
        f"{shorten(name)!r} is {value:.12g} in {rows:,} row{'s' * (rows != 1)}"
        for name in columns_of(exposed)
        if (text := name_node(name).text) in found
        for value, rows in found[text].sentinels().items()
        if abs(value) not in written
    ]
    if findings:
        warn(
            f"{', '.join(findings[:5])}{' and more' * (len(findings) > 5)}, far from the other "
            "values. Such rows decide an ordinary term's coefficient. If that is a code for a "
            "missing value, replace it with NaN.",
            DataWarning,
        )
