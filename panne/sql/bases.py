"""A writer for each basis: the SQL of ``basis.combine(inputs, weights, extend)``."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from panne.design.arrays import Array
from panne.engines.bases.field import Field
from panne.engines.bases.levels import Levels
from panne.engines.bases.nodes import REPEAT, Nodes
from panne.engines.bases.pair import Pair
from panne.engines.bases.surface import Surface
from panne.sql.arithmetic import (
    ZERO,
    by_interval,
    case,
    cubics,
    number,
    polynomial,
    product,
    standardised,
    total,
)
from panne.sql.dialects import Unwritable
from panne.sql.pairs import pair
from panne.sql.values import Input, Value


def combination(
    basis: Any, inputs: Sequence[Input], weights: Array, extend: bool, shift: Any = 0.0
) -> str:
    """Write the weighted sum of a basis's functions, less `shift`."""
    if type(basis) not in WRITERS:
        raise Unwritable(f"a basis of the kind {type(basis).__name__} has no translation")
    return WRITERS[type(basis)](basis, inputs, weights, extend, shift)


def _levels(_: Levels, inputs: Sequence[Input], weights: Array, extend: bool, shift: float) -> str:
    (factor,) = inputs
    return factor.value.lookup(factor.levels or (), [*map(number, weights - shift)])


def _nodes(
    nodes: Nodes, inputs: Sequence[Input], weights: Array, extend: bool, shift: float
) -> str:
    x, repeats = inputs[0].value.number, nodes.kinds == REPEAT
    smooth, boxes = (weights != 0) & ~repeats, (weights != 0) & repeats
    curve = _curve(nodes.take(smooth), x, weights[smooth], extend, shift)
    return total([curve, _repeats(nodes.take(boxes), x, weights[boxes])])


def _curve(nodes: Nodes, x: str, weights: Array, extend: bool, shift: float) -> str:
    ends = np.array([nodes.minimum, nodes.maximum])
    heights = nodes.combine([ends], weights) - shift
    if not len(weights) or nodes.maximum <= nodes.minimum:
        return number(heights[0])
    breaks = nodes.breakpoints()
    pieces = nodes.pieces(weights, breaks)
    pieces[-1] -= shift
    if nodes.period is not None:
        cycle_count = f"FLOOR({standardised(x, nodes.minimum, nodes.period)})"
        x = f"({x} - {number(nodes.period)} * {cycle_count})"
        return by_interval(x, breaks[1:-1], cubics(x, breaks, pieces))
    slopes = np.array(nodes.edge_slopes()) @ weights * (extend or nodes.continues)
    below, above = (
        polynomial([slope, height], standardised(x, end))
        for slope, height, end in zip(slopes, heights, ends, strict=True)
    )
    return by_interval(x, breaks, [below, *cubics(x, breaks, pieces), above])


def _repeats(nodes: Nodes, x: str, weights: Array) -> str:
    order = nodes.centers.argsort()
    centers, reaches = nodes.centers[order], nodes.widths[order] / 2
    boxes = [
        case([(f"ABS({standardised(x, center)}) < {number(reach)}", number(weight))], ZERO)
        for center, reach, weight in zip(centers, reaches, weights[order], strict=True)
    ]
    return by_interval(x, (centers + reaches)[:-1], boxes or [ZERO])


def _surface(
    surface: Surface, inputs: Sequence[Input], weights: Array, extend: bool, shift: float
) -> str:
    sides = [(surface.first, surface.first_means), (surface.second, surface.second_means)]
    return total([products(sides, surface.pairs, inputs, weights, extend), number(-shift)])


def _field(
    field: Field, inputs: Sequence[Input], weights: Array, extend: bool, shift: float
) -> str:
    if rotation := field.rotation:
        moved = [
            *map(standardised, (each.value.number for each in inputs), rotation.origin, strict=True)
        ]
        along = [
            total(map(product, map(number, row), moved, strict=True)) for row in rotation.directions
        ]
        inputs = [Input(Value(inputs[0].value.dialect, x)) for x in along]
    sides = [(nodes, np.zeros(len(nodes.kinds))) for nodes in field.axes]
    return total([products(sides, field.factors, inputs, weights, extend), number(-shift)])


def products(
    sides: Sequence[tuple[Any, Array]],
    factors: Array,
    inputs: Sequence[Input],
    weights: Array,
    extend: bool,
) -> str:
    """Write a weighted sum of products of one function from each side, a basis less its means.

    `factors` has a row of positions for each product. Each function of the first side is written
    once, times the sum of all that it multiplies.
    """
    (basis, means), *others = sides

    def first(own: Array) -> str:
        return combination(basis, inputs[:1], own, extend, own @ means)

    if not others:
        return first(np.bincount(factors[:, 0], weights, len(means)))
    summands = []
    for place in np.unique(factors[weights != 0, 0]):
        own = factors[:, 0] == place
        rest = products(others, factors[own, 1:], inputs[1:], weights[own], extend)
        summands.append(product(first(1.0 * (np.arange(len(means)) == place)), rest))
    return total(summands)


WRITERS: dict[type, Callable[..., str]] = {
    Levels: _levels,
    Nodes: _nodes,
    Surface: _surface,
    Field: _field,
    Pair: pair,
}
