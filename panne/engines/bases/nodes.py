"""B-spline nodes of one variable."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from panne.design.arrays import Array
from panne.engines.bases.locator import CHUNK, Locator

CONSTANT, LINEAR, TRIANGLE, CUBIC, STEP, REPEAT = range(6)
KIND_NAMES = np.array(["constant", "linear", "triangle", "cubic", "step", "repeat"])
_PIECES = np.array([1, 1, 2, 4, 3, 1])  # polynomial pieces within the support, by kind

# A cubic is fixed by its values at four points inside its interval.
_PROBES = np.array([0.04, 0.31, 0.69, 0.96])
_FROM_PROBES = np.linalg.inv(np.vander(_PROBES, 4))


def activation(kind: int, z: Array) -> Array:
    """Evaluate one kind of node at ``z = (x - center) / width``; it bends only for |z| < ½.

    A triangle and a cubic are B-splines of height 1. A step rises from 0 to 1: it is an
    integrated quadratic B-spline. A repeat is a box of height 1 around one value.
    """
    if kind == CONSTANT:
        return np.ones_like(z)
    if kind == LINEAR:
        return z.clip(-0.5, 0.5)
    inside = np.maximum(0.5 - np.abs(z), 0.0)
    if kind == REPEAT:
        return np.sign(inside)
    if kind == TRIANGLE:
        return 2.0 * inside
    cube = inside * inside * inside
    if kind == CUBIC:
        core = np.maximum(inside - 0.25, 0.0)
        return 16.0 * cube - 64.0 * (core * core * core)
    core = np.maximum(inside - 1 / 3, 0.0)
    tail = 4.5 * cube - 13.5 * (core * core * core)
    return np.where(z < 0, tail, 1.0 - tail)


@dataclass(frozen=True)
class Nodes:
    """Nodes of one numeric variable, in its own units.

    Attributes
    ----------
    kinds, centers, widths : ndarray
        One entry per node; the width is that of the whole support.
    minimum, maximum : float
        The fitted range.
    lower, upper : float
        The range without far outliers. Beyond it only linear nodes keep changing.
    period : float or None
        If given, the nodes wrap around and every x is in range.
    continues : bool
        Whether the curve continues linearly outside the fitted range by default.
    """

    kinds: Array
    centers: Array
    widths: Array
    minimum: float
    maximum: float
    lower: float
    upper: float
    period: float | None = None
    continues: bool = False

    def take(self, which: Array) -> Nodes:
        """Return some of the nodes."""
        return replace(
            self, kinds=self.kinds[which], centers=self.centers[which], widths=self.widths[which]
        )

    def joined(self, other: Nodes) -> Nodes:
        """Append more nodes."""
        kinds, centers = np.append(self.kinds, other.kinds), np.append(self.centers, other.centers)
        return replace(
            self, kinds=kinds, centers=centers, widths=np.append(self.widths, other.widths)
        )

    def table(self) -> dict[str, Array]:
        return {"kind": KIND_NAMES[self.kinds], "center": self.centers, "width": self.widths}

    def within(self, x: Array) -> Array:
        """Evaluate every node at values within the fitted range."""
        values = np.empty((len(self.kinds), len(x)))
        core = x.clip(self.lower, self.upper)
        for kind in set(self.kinds.tolist()):
            which = self.kinds == kind
            free = kind == LINEAR or self.period is not None
            distance = (x if free else core) - self.centers[which, None]
            if self.period is not None:
                distance -= self.period * np.rint(distance / self.period)
            distance /= self.widths[which, None]
            values[which] = activation(kind, distance)
        return values.T

    def breakpoints(self) -> Array:
        """Return the ends of the polynomial pieces, over the fitted range or one period."""
        pieces = _PIECES[self.kinds, None]
        steps = np.minimum(np.arange(5), pieces) / pieces - 0.5
        knots = (self.centers[:, None] + steps * self.widths[:, None]).ravel()
        end = self.maximum if self.period is None else self.minimum + self.period
        inner = np.unique(self._fold(np.append(knots, [self.lower, self.upper])))
        # Knots that differ only by rounding would leave pieces too short to fit.
        close = 8 * np.spacing(np.abs(inner)) + 1e-9 * self.widths.min(initial=end - self.minimum)
        apart = (np.diff(inner, prepend=self.minimum) > close) & (end - inner > close)
        return np.concatenate([[self.minimum], inner[apart], [end]])

    def pieces(self, weights: Array, breaks: Array) -> Array:
        """Return cubic coefficients, highest first, in each piece's own coordinate from 0 to 1."""
        # Measured from the lower end, so that a far origin does not round the probes.
        origin = self.lower
        shifted = replace(self, centers=self.centers - origin, lower=0.0, upper=self.upper - origin)
        probes = breaks[:-1] - origin + _PROBES[:, None] * np.diff(breaks)
        values = shifted.within(probes.ravel()) @ weights
        return np.tensordot(_FROM_PROBES, values.reshape(probes.shape + weights.shape[1:]), 1)

    def edge_slopes(self) -> tuple[Array, Array]:
        """Return each node's slope just inside the two ends of the fitted range."""
        breaks, each = self.breakpoints(), np.eye(len(self.kinds))
        first = self.pieces(each, breaks[:2])[2, 0] / (breaks[1] - breaks[0])
        last = np.array([3.0, 2, 1, 0]) @ self.pieces(each, breaks[-2:])[:, 0]
        return first, last / (breaks[-1] - breaks[-2])

    def _fold(self, x: Array) -> Array:
        if self.period is None:
            return x.clip(self.minimum, self.maximum)
        return self.minimum + (x - self.minimum) % self.period

    def _continue(self, x: Array, values: Array, weights: Array, extend: bool) -> Array:
        if (extend or self.continues) and self.period is None and self.maximum > self.minimum:
            outside = np.flatnonzero((x < self.minimum) | (x > self.maximum))
            if len(outside):
                excess = x[outside] - self._fold(x[outside])
                left, right = self.edge_slopes()
                values[outside] += np.multiply.outer(np.minimum(excess, 0), left @ weights)
                values[outside] += np.multiply.outer(np.maximum(excess, 0), right @ weights)
        return values

    def matrix(self, inputs: Sequence[Array], extend: bool = False) -> Array:
        (x,) = inputs
        return self._continue(x, self.within(self._fold(x)), np.eye(len(self.kinds)), extend)

    def combine(self, inputs: Sequence[Array], weights: Array, extend: bool = False) -> Array:
        return self.combiner(weights, extend, len(inputs[0]))(inputs[0])

    def combiner(self, weights: Array, extend: bool, rows: int) -> Callable[[Array], Array]:
        """Prepare `combine` for about so many rows, which may come in parts."""
        if weights.ndim == 1 and not weights.all():
            return self.take(weights != 0).combiner(weights[weights != 0], extend, rows)
        if (repeats := self.kinds == REPEAT).any():
            smooth = self.take(~repeats).combiner(weights[~repeats], extend, rows)
            order = np.flatnonzero(repeats)[self.centers[repeats].argsort()]
            return partial(self.take(order)._with_repeats, weights[order], smooth)
        if not 0 < 16 * len(self.kinds) <= rows or self.maximum <= self.minimum:
            return lambda x: self._continue(
                x, self.within(self._fold(x)) @ weights, weights, extend
            )
        breaks = self.breakpoints()
        table = breaks, self.pieces(weights, breaks), Locator(breaks[1:-1], rows)
        return lambda x: self._continue(x, self._by_pieces(*table, x), weights, extend)

    def _with_repeats(self, weights: Array, smooth: Callable[[Array], Array], x: Array) -> Array:
        values, ends = smooth(x), self.centers + self.widths / 2
        node = Locator(ends[:-1], len(x))(x)
        hits = np.flatnonzero(np.abs(x - self.centers[node]) < self.widths[node] / 2)
        values[hits] += weights[node[hits]]
        return values

    def _by_pieces(self, breaks: Array, pieces: Array, locate: Locator, x: Array) -> Array:
        values, scales = [], 1 / np.diff(breaks)
        for start in range(0, len(x) or 1, CHUNK):
            local = self._fold(x[start : start + CHUNK])
            piece = locate(local)
            local -= breaks.take(piece, mode="clip")
            local *= scales.take(piece, mode="clip")
            evaluate = _horner if pieces.ndim == 2 else _by_powers
            values.append(evaluate(pieces, piece, local))
        return np.concatenate(values) if values[1:] else values[0]


def _horner(pieces: Array, piece: Array, local: Array) -> Array:
    total = pieces[0].take(piece, mode="clip")
    for coefficients in pieces[1:]:
        total *= local
        total += coefficients.take(piece, mode="clip")
    return total


def _by_powers(pieces: Array, piece: Array, local: Array) -> Array:
    """Evaluate many cubics at once, as one sparse product."""
    from scipy.sparse import csr_array

    powers, count = np.ones((len(local), 4)), pieces.shape[1]
    for column in (2, 1, 0):
        np.multiply(powers[:, column + 1], local, out=powers[:, column])
    columns = piece.astype(np.int32)[:, None] + np.arange(4, dtype=np.int32) * count
    starts = np.arange(0, powers.size + 1, 4, dtype=np.int32)
    matrix = csr_array((powers.ravel(), columns.ravel(), starts), (len(local), 4 * count))
    return matrix @ pieces.reshape(4 * count, -1)
