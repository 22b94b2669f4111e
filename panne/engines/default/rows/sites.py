"""The knots of a whole surface: the rows' own places if there are few, and else a lattice."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np

from panne.design.arrays import Array, Design, Partitions
from panne.design.by_levels import own_inputs, own_rows
from panne.design.sums import add
from panne.engines.bases.field import Rotation
from panne.engines.default.rows.grid import Cells, Grid
from panne.engines.default.rows.sketch import Sketch

# By variables, the least and the most knots of a lattice; fewer places are knots themselves.
_KNOTS = {2: (12_000, 20_000), 3: (30_000, 40_000)}
_ROWS_A_KNOT = 8
_ELONGATED, _UNEVEN = 0.15, 1e-6  # moments of the places, relative to their largest possible size


@dataclass(frozen=True, eq=False)
class Sites(Grid):
    """A grid whose `sketches` and `axes` lie along the surface's own axes.

    Attributes
    ----------
    places : ndarray or None
        The distinct points, sorted, a row for each variable; None if the knots are a lattice.
    """

    rotation: Rotation | None = None
    places: Array | None = None

    @cached_property
    def size(self) -> int:
        return len(self.coordinates[0])

    @cached_property
    def exact(self) -> bool:
        return self.places is not None

    @property
    def is_constant(self) -> bool:
        return all(np.count_nonzero(axis.counts) < 2 for axis in self.axes)

    @cached_property
    def coordinates(self) -> Sequence[Array]:
        """The knots along the surface's own axes."""
        return super().points() if self.places is None else self._along(self.points())

    def points(self) -> list[Array]:
        if self.places is not None:
            return list(self.places)
        return super().points() if self.rotation is None else self.rotation.undo(super().points())

    def _along(self, inputs: Sequence[Array]) -> Sequence[Array]:
        return inputs if self.rotation is None else self.rotation.apply(inputs)

    def nearest(self, inputs: Sequence[Array]) -> Cells:
        if self.places is None:
            return super().nearest(self._along(inputs))
        values = [np.unique(x) for x in self.places]
        return Cells(self._compact(_keys(values, self.places).searchsorted(_keys(values, inputs))))

    def between(self, inputs: Sequence[Array]) -> Cells:
        return super().between(self._along(inputs))


def _keys(values: Sequence[Array], inputs: Sequence[Array] | Array) -> Array:
    """Number points in their sorted order, given each variable's distinct values."""
    places = [own.searchsorted(x) for own, x in zip(values, inputs, strict=True)]
    return np.ravel_multi_index(places, [max(len(own), 1) for own in values])


@dataclass(frozen=True, eq=False)
class _Places:
    """The distinct points of some rows, as long as there are few."""

    points: Array | None

    @classmethod
    def of(cls, inputs: Sequence[Array]) -> _Places:
        values, most = [np.unique(x) for x in inputs], _KNOTS[len(inputs)][0]
        if max(map(len, values)) > most:
            return cls(None)
        first = np.unique(_keys(values, inputs), return_index=True)[1]
        return cls(np.array([x[first] for x in inputs]) if len(first) <= most else None)

    def __add__(self, other: _Places) -> _Places:
        if self.points is None or other.points is None:
            return _Places(None)
        return _Places.of(list(np.hstack([self.points, other.points])))


def _first_look(inputs: Sequence[Array]) -> list:
    return [_Places.of(inputs), np.array([x.sum() for x in inputs])]


def _moments(origin: Array, unit: float, inputs: Sequence[Array]) -> list[Array]:
    """Sum the points' products, and powers of their first two coordinates as a complex number."""
    x = (np.array(inputs) - origin[:, None]) / unit
    powers = np.array([(x[0] + 1j * x[1]) ** power for power in (2, 3, 4)])
    return [x @ x.T, x @ (x * x).sum(axis=0), powers.sum(axis=1), np.abs(powers).sum(axis=1)]


def _directions(products: Array, skew: Array, powers: Array, sizes: Array) -> Array:
    """Choose axes that turn with the points: the principal ones, or else a square's sides."""
    variances, directions = np.linalg.eigh(products)
    second, third, fourth = powers / (sizes + 1e-300)
    if len(skew) == 3:
        is_round = np.diff(variances).max() <= _UNEVEN * variances[-1]
        directions = np.eye(3) if is_round else directions.T[::-1]
    else:
        angle = np.angle(second) / 2
        if abs(second) < _ELONGATED and abs(fourth) > _UNEVEN:
            angle = np.angle(-fourth) / 4
        elif abs(second) < _UNEVEN:
            angle = np.angle(third) / 3
        directions = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
    # The skew settles their order and their signs.
    along = directions @ skew
    order = np.argsort(-np.abs(along), kind="stable")
    return (directions * np.where(along < 0, -1.0, 1.0)[:, None])[order]


def _sketch_rotated_inputs(
    rotation: Rotation, unit: float, inputs: Sequence[Array]
) -> list[Sketch]:
    # Rounding restores the ties that rotating a regular grid has lost.
    return [Sketch.of((x / unit).round(10) * unit) for x in rotation.apply(inputs)]


def _of_terms(functions: dict[int, Callable[..., Any]], design: Design) -> dict[int, Any]:
    rows = own_rows(design)
    return {k: function(own_inputs(design, k, rows[k])) for k, function in functions.items()}


def _lattice(sketches: Sequence[Sketch], rows: float) -> tuple[Sketch, ...]:
    """Share the knots out among the axes, of which one with few values needs only those."""
    room, axes = np.clip(rows / _ROWS_A_KNOT, *_KNOTS[len(sketches)]), list(sketches)
    order = np.argsort([len(sketch.values) for sketch in sketches], kind="stable")
    for done, side in enumerate(order):
        count = int(room ** (1 / (len(order) - done)))
        if len(axes[side].values) > count:
            axes[side] = axes[side].thinned(count)
        room /= len(axes[side].values)
    return tuple(axes)


def with_sites(grids: Sequence[Grid], partitions: Partitions[Design]) -> tuple[Grid, ...]:
    """Give whole surfaces their knots, which takes one pass, or three if any is isotropic."""

    def summed(functions: dict[int, Callable[..., Any]]) -> dict[int, Any]:
        return partitions.reduce(partial(_of_terms, functions), add) if functions else {}

    whole = {g.position: g for g in grids if g.term.kind in ("te", "isotropic")}
    looks = summed({k: _first_look for k, grid in whole.items() if grid.rows > 1})
    frames = {
        k: (sums / whole[k].rows, max(np.ptp(sketch.values) for sketch in whole[k].sketches) or 1.0)
        for k, (_, sums) in looks.items()
        if whole[k].term.kind == "isotropic"
    }
    moments = summed({k: partial(_moments, *frame) for k, frame in frames.items()})
    rotations = {k: Rotation(frames[k][0], _directions(*own)) for k, own in moments.items()}
    rotated = summed(
        {
            k: partial(_sketch_rotated_inputs, rotation, frames[k][1])
            for k, rotation in rotations.items()
        }
    )
    result = list(grids)
    for k, (places, _) in looks.items():
        sketches = tuple(rotated.get(k, whole[k].sketches))
        axes = _lattice(sketches, whole[k].rows)
        result[k] = Sites(k, whole[k].term, sketches, axes, 0.0, rotations.get(k), places.points)
    return tuple(result)
