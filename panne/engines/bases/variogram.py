"""How much a function has changed over a distance, which it may do again beyond the data."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from panne.design.arrays import Array
from panne.engines.bases.field import Field
from panne.engines.bases.nodes import REPEAT, Nodes

_POINTS = 1025
_LAGS = np.unique(np.geomspace(1, _POINTS // 2, 24).astype(np.intp))


def typical_change(nodes: Nodes, weights: Array, distances: Array) -> Array:
    """Return the root of the curve's variogram about its trend, which is not let fall again."""
    x = np.linspace(nodes.lower, nodes.upper, _POINTS)
    y = nodes.combine([x], weights * (nodes.kinds != REPEAT))
    changes = np.maximum.accumulate([0.0, *(np.std(y[lag:] - y[:-lag]) for lag in _LAGS)])
    return np.interp(distances, np.append(0, _LAGS) * (x[1] - x[0]), changes)


def surface_change(field: Field, weights: Array, inputs: Sequence[Array]) -> Array | float:
    """Return what a surface changes, where it is steepest, over each point's distance from its box.

    Its trend counts, since the edge values are held. Past half the box, it grows linearly.
    """
    pairs = zip(field.axes, field.along(inputs), strict=True)
    beyond = np.nan_to_num(
        [np.maximum(n.lower - x, x - n.upper).clip(0) / (n.upper - n.lower) for n, x in pairs]
    )
    if not beyond.any():
        return 0.0
    side = 65 if len(field.axes) == 2 else 17
    grid = np.meshgrid(*(np.linspace(n.lower, n.upper, side) for n in field.axes), indexing="ij")
    unrotated = replace(field, rotation=None)
    values = unrotated.combine([x.ravel() for x in grid], weights).reshape(grid[0].shape)
    lags, variance = np.arange(side // 2 + 1), 0.0
    for axis, distances in enumerate(beyond):
        y = np.moveaxis(values, axis, 0).reshape(side, -1)
        squares = [np.mean((y[k:] - y[: side - k]) ** 2, axis=1).max() for k in lags]
        change = np.interp(distances, lags / (side - 1), np.sqrt(np.maximum.accumulate(squares)))
        variance += (change * np.maximum(2 * distances, 1)) ** 2
    return np.sqrt(variance)
