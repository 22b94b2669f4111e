"""The knots of each term, and where each row lies among them.

While a model is fitted, a term is its values at the knots, interpolated linearly. A variable with
few distinct values has a knot at each.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from panne.design.arrays import Array, Term
from panne.engines.bases.locator import Locator
from panne.engines.default.rows.sketch import Sketch, midpoints

FINE = 2048  # the knots of a curve that shows detail
FEW_ROWS = 6000  # up to here, products of the rows themselves are quicker than tables
_SIDE = (32, 40)  # the knots along each side of a pair, and the values that all get one


def _knots(sketch: Sketch, count: int, exact_up_to: int) -> Sketch:
    return sketch if len(sketch.values) <= exact_up_to else sketch.thinned(count)


def _nearest(knots: Array, x: Array) -> Array:
    """Return each value's nearest knot. A last knot NaN takes the gaps."""
    if not np.isnan(knots[-1]):
        return Locator(midpoints(knots), len(x))(x)
    gaps = np.isnan(x)
    return np.where(gaps, len(knots) - 1, _nearest(knots[:-1], np.where(gaps, knots[0], x)))


def _between(knots: Array, x: Array) -> tuple[Array, Array]:
    """Return the knot before each value, and the fraction of the way to the next."""
    if np.isnan(knots[-1]):
        gaps = np.isnan(x)
        own, fraction = _between(knots[:-1], np.where(gaps, knots[-2], x))
        return own + gaps, fraction
    own = Locator(knots[1:-1], len(x))(x)
    fraction = x - knots.take(own, mode="clip")
    fraction /= (knots[1:] - knots[:-1]).take(own, mode="clip")
    return own, fraction


class Cells(NamedTuple):
    """Where some rows lie: past the `knot`, by a fraction of a stride along each axis."""

    knot: Array
    fractions: tuple[tuple[int, Array], ...] = ()

    def interpolate(self, values: Array) -> Array:
        """Return each row's value, or row of values, from those at the knots."""
        if not self.fractions:
            return values.take(self.knot, axis=0, mode="clip")
        (stride, fraction), rest = self.fractions[0], Cells(self.knot, self.fractions[1:])
        result = rest.interpolate(values[stride:] - values[:-stride])
        result *= fraction if values.ndim == 1 else fraction[:, None]
        result += rest.interpolate(values)
        return result

    def nearest(self) -> Cells:
        """Put each row on its nearest knot."""
        steps = [(fraction > 0.500_004) * stride for stride, fraction in self.fractions]
        return Cells(sum(steps, self.knot))

    def accumulate(self, values: Array | None, size: int) -> Array:
        """Share each row's value out among its knots: the transpose of `interpolate`."""
        if not self.fractions:
            return np.bincount(self.knot, values, size).astype(float, copy=False)
        (stride, fraction), rest = self.fractions[0], Cells(self.knot, self.fractions[1:])
        upper = rest.accumulate(fraction if values is None else values * fraction, size)
        sums = rest.accumulate(values, size) - upper
        sums[stride:] += upper[:-stride]
        return sums


@dataclass(frozen=True, eq=False)
class Grid:
    """The knots of one term: along a variable, its levels or, for two, every pair.

    Attributes
    ----------
    sketches, axes : tuple of Sketch
        Each variable's values, and the knots among them.
    origin : float
        Where a cyclic term's period starts.
    """

    position: int
    term: Term
    sketches: tuple[Sketch, ...]
    axes: tuple[Sketch, ...]
    origin: float = 0.0

    @classmethod
    def of(cls, position: int, term: Term, sketches: Sequence[Sketch], origin: float) -> Grid:
        """Choose the knots, which do not depend on the order of the rows."""
        axes = []
        for sketch, levels in zip(sketches, term.levels, strict=True):
            rows = sketch.counts.sum()
            if not rows:  # a level of by= that a fold or resample lacks
                sketch = Sketch(np.arange(max(levels, 1)), np.eye(1, max(levels, 1))[0], True)
            count = 256 if rows <= FEW_ROWS else 512
            heaped = sketch.exact and rows >= 1.5 * len(sketch.values)
            limits = (count, FINE if heaped else max(count, 512)) if len(sketches) == 1 else _SIDE
            axes.append(sketch if levels else _knots(sketch, *limits))
        return cls(position, term, tuple(sketches), tuple(axes), origin)

    @cached_property
    def size(self) -> int:
        return math.prod(len(axis.values) for axis in self.axes)

    @cached_property
    def exact(self) -> bool:
        """Whether every row is on a knot."""
        return all(axis.exact for axis in self.axes)

    @cached_property
    def rows(self) -> float:
        return float(self.axes[0].counts.sum())

    @property
    def is_varying(self) -> bool:
        """Whether the term is a coefficient of a numeric ``by=``, which is not centred."""
        return self.term.by is not None and self.term.by_level is None

    @property
    def is_constant(self) -> bool:
        """Whether one of the variables takes a single value."""
        return any(np.count_nonzero(axis.counts) < 2 for axis in self.axes)

    @cached_property
    def refined(self) -> Grid:
        """The grid with more knots, or itself if it can have none."""
        if len(self.axes) > 1 or self.exact:
            return self
        knots = _knots(self.sketches[0], FINE, FINE)
        return replace(self, axes=(knots,)) if len(knots.values) > self.size else self

    def for_pairs(self) -> Grid:
        """Return the grid of one variable, with the knots that it would have in a pair."""
        axes = self.axes if self.term.levels[0] else (_knots(self.sketches[0], *_SIDE),)
        return replace(self, term=replace(self.term, period=None), axes=axes)

    def with_gaps(self, rows: float) -> Grid:
        """Give a last knot NaN to each variable that has fewer values than there are rows."""
        axes = list(self.axes)
        for side, axis in enumerate(axes):
            if (gaps := rows - axis.counts.sum()) > 0.5:
                values, counts = np.append(axis.values, np.nan), np.append(axis.counts, gaps)
                axes[side] = Sketch(values, counts, axis.exact)
        return replace(self, axes=tuple(axes))

    def points(self) -> list[Array]:
        """Return the knots, one array per variable."""
        mesh = np.meshgrid(*(axis.values for axis in self.axes), indexing="ij")
        return [side.ravel() for side in mesh]

    def _compact(self, index: Array) -> Array:
        return index.astype(np.uint16) if len(index) > 50_000 and self.size < 1 << 16 else index

    def nearest(self, inputs: Sequence[Array]) -> Cells:
        """Put each row on its nearest knot."""
        index = None
        for x, axis, levels in zip(inputs, self.axes, self.term.levels, strict=True):
            own = x if levels else _nearest(axis.values, wrap(x, self.term, self.origin))
            index = own if index is None else index * len(axis.values) + own
        return Cells(self._compact(np.asarray(index, np.intp)))

    def between(self, inputs: Sequence[Array]) -> Cells:
        """Put each row between its knots."""
        index: Any = 0
        fractions, stride = [], self.size
        for x, axis, levels in zip(inputs, self.axes, self.term.levels, strict=True):
            x, knots = wrap(x, self.term, self.origin), axis.values
            stride //= len(knots)
            if axis.exact:
                index = index + stride * (x if levels else _nearest(knots, x))
                continue
            own, fraction = _between(knots, x)
            fractions.append((stride, fraction.astype(np.float32) if len(x) > 50_000 else fraction))
            index = index + (own if stride == 1 else own * stride)
        return Cells(self._compact(np.asarray(index)), tuple(fractions))


def bins_gaps(term: Term) -> bool:
    """Say whether a term is a pair in which a missing number is one more level."""
    is_pair = term.kind == "pair" or (len(term.levels) == 2 and any(term.levels))
    return is_pair and term.has_gaps and term.by is None and not term.skips_gaps


def wrap(x: Array, term: Term, origin: float) -> Array:
    """Bring the values of a cyclic term into one period."""
    return x if term.period is None else origin + (x - origin) % term.period
