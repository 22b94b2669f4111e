"""Where along a variable nodes can stand."""

import functools

import numpy as np

from panne.design.arrays import Array
from panne.engines.bases.nodes import CUBIC, TRIANGLE, Nodes
from panne.engines.default.rows.grid import Grid
from panne.engines.default.rows.sketch import Sketch

_LEAST_ROWS = 5
_SHIFTED = 4  # down to this depth there are nodes half a step apart, so no place is favoured
_SKEWED = 0.2  # a variable is skewed if half its rows lie within this share of one end
_RAMP_SHARES = (0.02, 0.9)  # of the rows off that end, between which the ramps level off
_RAMP_RATIO, _MOST_RAMPS = 2.5, 6


class Axis:
    """The knots of one of a term's variables, on the scale where its range or period is 0 to 1."""

    def __init__(self, grid: Grid, side: int = 0) -> None:
        term, self.knots = grid.term, grid.axes[side]
        self.period, values = term.period, self.knots.values
        self.kind, self.span = (TRIANGLE, 2) if term.degree == 1 else (CUBIC, 4)
        self.minimum, self.maximum = float(values[0]), float(values[-1])
        self.lower, self.upper = grid.sketches[side].core
        if term.shape in ("convex", "concave"):  # holding the core's edge value would be a kink
            self.lower, self.upper = grid.sketches[side].measured
        if self.period is not None:
            self.lower, self.upper = self.minimum, self.minimum + self.period
            self.maximum = self.upper
        self.length = self.upper - self.lower
        self.u = np.minimum(np.maximum((values - self.lower) / self.length, 0), 1)
        self.rows, around, counts = grid.rows, self.u, self.knots.counts
        if self.period is not None:
            around, counts = np.concatenate([around - 1, around, around + 1]), np.tile(counts, 3)
        self._around, self._below = around, np.concatenate([[0], counts.cumsum()])

    def nodes(self, kinds: Array, centers: Array, widths: Array) -> Nodes:
        """Return nodes in the variable's units."""
        centers, widths = self.lower + centers * self.length, widths * self.length
        limits = (self.minimum, self.maximum, self.lower, self.upper)
        return Nodes(kinds, centers, widths, *limits, self.period)

    def density(self, centers: Array, spacings: Array) -> tuple[Array, Array]:
        """Return the log density of the rows under each node, and whether it has enough data."""
        reach = 1.4863 * spacings  # not a round number, so that rounding decides nothing
        low, high = centers - reach, centers + reach
        first, last = self._around.searchsorted(low), self._around.searchsorted(high)
        rows, inside = self._below[last] - self._below[first], 2 * reach
        if not self.period:
            inside = np.maximum(np.minimum(high, 1) - np.maximum(low, 0), 1e-300)
        share = np.maximum(inside / (2 * reach), 0.5)
        knots = 2.5 if self.knots.exact else 3.5
        enough = (last - first >= knots * share) & (rows >= _LEAST_ROWS * share)
        # Shrunk towards even, as a few rows say little about a density.
        expected = self.rows * inside
        seen = np.maximum(rows, expected)
        return np.log(np.maximum(rows, 1) / expected) * seen / (seen + 10), enough

    def candidates(self, depth: int) -> tuple[Array, Array, Array, Array]:
        """Return the centres, spacings, depths and log densities of the nodes down to `depth`."""
        if len(self.u) < (3 if self.period is None else 2):
            return (np.zeros(0),) * 4  # type: ignore[return-value]
        centers, spacings = _lattice(depth, self.span, self.period is not None)
        # Where rows crowd, the same depth is reached by narrower nodes.
        quantiles = (np.arange(2 << depth) + 0.5137) / (2 << depth)
        anchors = self.u.take(self.knots.ranks.searchsorted(quantiles), mode="clip")
        anchors = anchors[np.append(True, anchors[1:] > anchors[:-1])]
        crowded = (anchors[4:] - anchors[:-4]).min(initial=1.0)
        levels = np.arange(depth + 1, min(int(1 - np.log2(crowded)), 40) + 1)
        if len(levels):
            counts = (1 << levels)[:, None, None]
            index = (anchors[:, None] * counts + 1e-6).astype(np.int64) + np.arange(-1, 3)
            keys = (index + 1) * 64 + levels[:, None, None]
            keys = np.unique(keys[(index >= 0) & (index < counts)] if self.period else keys)
            narrow = 0.5 ** (keys % 64)
            centers, spacings = (
                np.append(centers, (keys // 64 - 1) * narrow),
                np.append(spacings, narrow),
            )
        density, enough = self.density(centers, spacings)
        depths = np.ceil(-np.log2(spacings) - np.maximum(density, 0) / np.log(2) - 1e-6)
        wanted = (enough | (spacings >= (0.25 if self.period else 0.5))) & (depths <= depth)
        return centers[wanted], spacings[wanted], depths[wanted], density[wanted]

    def ramps(self) -> tuple[Array, Array]:
        """Return the centres and spacings of nodes that only reach in from a crowded end.

        Each levels off at a distance of its own, so together they bend as a logarithm does.
        """
        counts = self.knots.counts
        middle = self.u[counts.cumsum().searchsorted(self.rows / 2)]
        if self.period is not None or len(self.u) < 3 or _SKEWED < middle < 1 - _SKEWED:
            return np.zeros(0), np.zeros(0)
        distances, counts = (self.u, counts) if middle < 0.5 else (1 - self.u[::-1], counts[::-1])
        below = (counts * (distances > 0)).cumsum()
        near, far = distances[below.searchsorted(below[-1] * np.array(_RAMP_SHARES))]
        near, far = 2 * near, min(4 * far, 2.0)  # a cubic has done most of its fall by a third
        count = int(np.clip(np.log(far / near) / np.log(_RAMP_RATIO) + 1.5, 1, _MOST_RAMPS))
        spacings = np.geomspace(min(near, far), far, count)
        outside = spacings * (self.span / 2 - 1)
        return -outside if middle < 0.5 else 1 + outside, spacings

    def lines(self) -> tuple[Array, Array]:
        """Return the centres and widths of the linear nodes: the core, then outlying stretches."""
        if self.period is not None:
            return np.zeros(0), np.zeros(0)
        below = (self.lower - self.minimum) / self.length
        above = (self.maximum - self.upper) / self.length
        widths = np.array([1.0, below, above])
        return np.array([0.5, -below / 2, 1 + above / 2])[widths > 0], widths[widths > 0]

    def spread(self) -> float:
        """Return the standard deviation, as a multiple of an evenly spread variable's."""
        shares = self.knots.counts / self.rows
        return float(np.sqrt(12 * shares @ (self.u - shares @ self.u) ** 2))


@functools.cache
def _lattice(depth: int, span: int, cyclic: bool) -> tuple[Array, Array]:
    centers, spacings = [], []
    for level in range(2 if cyclic else -1 if span == 4 else 0, depth + 1):
        spacing = 2.0**-level
        # Those of the last depth would not be sums of narrower ones, and would double the columns.
        step = (
            spacing / 2 if 0 < level <= min(max(depth - 1, 1 + 2 * cyclic), _SHIFTED) else spacing
        )
        count = int((0.5 + (span / 2 - 0.7) * spacing) / step)
        row = np.arange(0, 1, step) if cyclic else 0.5 + step * np.arange(-count, count + 1)
        centers.append(row)
        spacings.append(np.full(len(row), spacing))
    return np.concatenate(centers), np.concatenate(spacings)


def waves(knots: Sketch, core: tuple[float, float], count: int) -> Array:
    """Return a centred line and cosines at the knots, `count` in all if there is room."""
    x = (knots.values.clip(*core) - core[0]) / (core[1] - core[0])
    # The first half wave is nearly the line itself, so it comes last, or not at all if the
    # others complete the basis.
    orders = np.arange(2, len(x)) if len(x) <= count else np.roll(np.arange(1, count), -1)
    values = np.column_stack([x, np.cos(np.pi * (x + knots.ranks)[:, None] / 2 * orders)])
    return values - knots.counts @ values / knots.counts.sum()
