"""Where the nodes of a whole surface can stand, and what the residuals show there."""

import itertools
import math
from collections.abc import Iterator
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from panne.design.arrays import Array
from panne.engines.bases.field import Field
from panne.engines.bases.nodes import CONSTANT, CUBIC, LINEAR, TRIANGLE, Nodes
from panne.engines.default.rows.passes import TermSums
from panne.engines.default.rows.sites import Sites
from panne.engines.default.terms.block import surprisal

_DEEPEST = {1: 12, 2: 9, 3: 6}  # by the number of axes along which nodes bend
# Finer sheets than this could only hold single rows, unless so many knots crowd in one cell.
_CELLS_A_KNOT, _CROWDED = {1: 1, 2: 4, 3: 4}, 8
_OFF_CENTRE = 1.37e-6  # keeps round data off the cells' borders, where rounding would decide
# The mean of a node's square in its own cell and in the next, and what a test gives the next.
_HEIGHT, _SQUARED, _NEIGHBOUR = 0.85, 0.22, 0.33
_LEAST_KNOTS = 1.5  # under a node; with more, wide nodes would swing far to part two close rows
_NOISE_ROWS = 6  # that the dispersion of all rows is worth under one node
_CROWDS = (2.0, 20.0)  # rows in a cell whose scatter is noise, and in one where that is pooled
_QUIETEST = 0.1  # the least variance of the noise in one place, over the usual one
_OVERLAP = 1.3  # widens the B-splines, so that their sums hardly show the lattice
# Beside CONSTANT and LINEAR, what a family's nodes can do along an axis: bend, or follow outliers.
SPLINE, BELOW, ABOVE = -1, -2, -3


class Sheet(NamedTuple):
    """The nodes of one family at one depth: one in each cell, and in a rim of cells around them.

    Attributes
    ----------
    cells : tuple of int
        Along each axis, without the rim; 0 where the nodes do not bend.
    parent : int
        The position of the next coarser sheet, or -1.
    """

    family: int
    depth: int
    cells: tuple[int, ...]
    parent: int

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(count + 2 if count else 1 for count in self.cells)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def places(self, nodes: Array) -> Array:
        """Return the centres of some nodes in the unit cube, a row for each axis."""
        index, cells = np.array(np.unravel_index(nodes, self.shape)), np.array(self.cells)[:, None]
        return np.where(cells > 0, (index - 0.5) / np.maximum(cells, 1), 0.5)

    def smoothed(self, table: Array, neighbour: float) -> Array:
        """Add to each cell a share of its neighbours along every axis."""
        stride = self.size
        for count in self.shape:
            if count > 1:
                old = table.reshape(-1, count, stride := stride // count)
                table, share = old.astype(float), neighbour * old
                table[:, 1:] += share[:, :-1]
                table[:, :-1] += share[:, 1:]
        return table.ravel()

    def below(self, parent: Sheet, values: Array) -> Array:
        """Hand each value of the coarser sheet to the cells that divide its own."""
        sides = zip(self.shape, self.cells, parent.cells, strict=True)
        index = [(np.arange(size) + (own > old)) >> (own > old) for size, own, old in sides]
        return values.reshape(parent.shape)[np.ix_(*index)].ravel()


def _families(varying: list[bool], isotropic: bool) -> list[tuple[int, ...]]:
    """Split a surface as an analysis of variance does, so that each part has its own smoothness."""
    choices = [(CONSTANT, LINEAR, SPLINE) if own else (CONSTANT,) for own in varying]
    families = [kinds for kinds in itertools.product(*choices) if set(kinds) != {CONSTANT}]
    if isotropic:
        whole = tuple(SPLINE if own else CONSTANT for own in varying)
        return [k for k in families if k == whole or (SPLINE not in k and k.count(LINEAR) == 1)]
    return [k for k in families if LINEAR not in k or len(k) - k.count(CONSTANT) <= 2]


class Lattice:
    """The sheets of a whole surface, in a unit cube around its knots."""

    def __init__(self, grid: Sites) -> None:
        self.grid, self.isotropic = grid, grid.rotation is not None
        self.ends = np.array([sketch.values[[0, -1]] for sketch in grid.sketches])
        self.cores = cores = np.array([sketch.core for sketch in grid.sketches])
        self.middles, lengths = cores.mean(axis=1), np.ptp(cores, axis=1)
        varying = lengths > 1e-8 * lengths.max() * self.isotropic
        self.lengths = np.where(varying & (not self.isotropic), lengths, lengths.max())
        self.families = _families(varying.tolist(), self.isotropic)
        for side, end in np.argwhere(self.ends != cores):
            kinds = np.where(np.arange(len(cores)) == side, (BELOW, ABOVE)[end], CONSTANT)
            self.families.append(tuple(kinds.tolist()))
        self.families += [(CONSTANT,) * len(cores)] * grid.is_varying
        inside = np.clip(np.transpose(grid.coordinates), *cores.T)
        self.u = np.ascontiguousarray((inside - self.middles).T) / self.lengths[:, None] + 0.5
        self._cells: dict[Sheet, Array] = {}

    def _finest(self, side: int) -> int:
        """Return the depth at which an axis has about one knot, or distinct value, in a cell."""
        grid = self.grid
        knots = (grid.sketches if grid.exact else grid.axes)[side]
        if len(knots.values) < 2 or (grid.exact and self.isotropic):
            return max(_DEEPEST.values())
        gap = np.median(np.diff(knots.values)) / self.lengths[side] * 0.9
        return max(int(-np.log2(gap)), 0)

    @cached_property
    def sheets(self) -> list[Sheet]:
        finest = np.array([self._finest(side) for side in range(len(self.cores))])
        finest = 0 * finest + finest.min() if self.isotropic else finest
        sheets: list[Sheet] = []
        size = self.grid.size
        for family, kinds in enumerate(self.families):
            bends = np.array(kinds) == SPLINE
            for depth in range(min(_DEEPEST.get(bends.sum(), 0), finest[bends].max(initial=0)) + 1):
                cells = bends * 2 ** np.minimum(depth, finest)
                is_fine = depth > 2 and cells[bends].prod() > _CELLS_A_KNOT[bends.sum()] * size
                if is_fine and self.table(sheets[-1], np.ones(size), 0).max() < _CROWDED:
                    break
                parent = len(sheets) - 1 if depth else -1
                sheets.append(Sheet(family, depth, tuple(cells.tolist()), parent))
        return sheets

    def table(self, sheet: Sheet, by_knot: Array, power: int) -> Array:
        """Sum values by cell, times a power of the lines that the sheet's nodes are made of."""
        if sheet not in self._cells:
            sides = zip(self.u, sheet.cells, strict=True)
            index = [
                (u * n + _OFF_CENTRE).astype(np.intp).clip(0, max(n - 1, 0)) + (n > 0)
                for u, n in sides
            ]
            self._cells[sheet] = np.ravel_multi_index(index, sheet.shape)
        for u, kind in zip(self.u, self.families[sheet.family], strict=True):
            by_knot = by_knot * (u - 0.5) ** power if kind == LINEAR and power else by_knot
        return np.bincount(self._cells[sheet], by_knot, sheet.size)

    def information(self, sheet: Sheet, weight: Array) -> Array:
        """Return about the weighted sum of squares of each node of a sheet."""
        table = sheet.smoothed(self.table(sheet, weight, 2), _SQUARED / _HEIGHT)
        return table * _HEIGHT ** np.count_nonzero(sheet.cells)

    def cell_tests(self, sums: TermSums, dispersion: float, spent: Any = 0.0) -> Array:
        """Test the residuals' means by cell; the fit has `spent` some edf on each sheet already.

        Each sheet's row has the surprisal, the excess chi-squared, and the worst node's surprisal.
        """
        (chi2, df, worst), weight = (
            np.zeros((3, len(self.sheets))),
            dispersion * sums.weight.clip(0),
        )
        for number, sheet in enumerate(self.sheets):
            if sheet.size < self.grid.rows / 2 or not sheet.depth:
                variance = self.table(sheet, weight, 2) + 1e-300
                # A cell with little information is far from normal, so it counts for less.
                shares = variance / (variance + variance @ (variance / variance.sum()) / 4)
                score = self.table(sheet, sums.score, 1)
                squares = score**2 / variance
                scale = shares.sum() / (shares @ shares)
                chi2[number], df[number] = scale * (shares @ squares), scale * shares.sum()
                squares = sheet.smoothed(score, _NEIGHBOUR) ** 2
                squares /= sheet.smoothed(variance, _NEIGHBOUR**2)
                worst[number] = squares[shares > 0.25].max() - 2 * np.log(sheet.size * len(df))
        df = df / (1 + spent / (df + 1e-300))
        return np.column_stack([surprisal(chi2, df), chi2 - df + 1, worst])

    def node_tests(self, sheet: Sheet, sums: TermSums, dispersion: float) -> Array:
        """Return the chi-squared of each node of a sheet, which one wild row cannot make large."""
        variance = dispersion * sums.weight.clip(0)
        squares = variance if sums.squares is None else sums.squares
        claimed, real, rows = (
            sheet.smoothed(self.table(sheet, own, power), _NEIGHBOUR**2) + 1e-300
            for own, power in ((variance, 2), (squares, 2), (sums.mass / sums.mass.sum(), 0))
        )
        chi2 = sheet.smoothed(self.table(sheet, sums.score, 1), _NEIGHBOUR) ** 2 / claimed
        # The noise about the node's own effect counts as far as its rows can tell it.
        rows = 1.5 * rows * self.grid.rows + 0.5
        excess = np.maximum(real / claimed - chi2 / np.maximum(rows, 2) - 1, 0)
        return chi2 / (1 + excess * rows / (rows + _NOISE_ROWS))

    def noise(self, sums: TermSums) -> tuple[Array, Array]:
        """Return by knot the variance of the noise around it over that of all, and its rows.

        It comes from the scatter within cells of a few rows, which a misfit hardly raises.
        """
        rows, weight = sums.mass * (self.grid.rows / sums.mass.sum()), np.abs(sums.weight) + 1e-300
        family = max(self.sheets, key=lambda sheet: np.count_nonzero(sheet.cells)).family
        sheets = [sheet for sheet in self.sheets if sheet.family == family]
        crowds = [self.table(sheet, rows, 0) @ self.table(sheet, rows, 0) for sheet in sheets]
        fine, coarse = (
            sheets[max(sum(crowd > least * self.grid.rows for crowd in crowds) - 1, 0)]
            for least in _CROWDS
        )
        squares, score, total, count = (
            self.table(fine, own, 0)
            for own in (sums.squares * rows / weight, sums.score, weight, rows)
        )
        df = np.maximum(count - 1, 0)
        sizes = np.sqrt(np.maximum(squares - score**2 / (total + 1e-300), 0) * df)
        # Absolute sizes, as the few cells across a cliff would decide the squares.
        sizes, df = (
            (own / (count + 1e-300))[self._cells[fine]] * rows
            for own in (sizes, df - df / (4 * df + 1))
        )
        near, seen = (coarse.smoothed(self.table(coarse, own, 0), 0.5) for own in (sizes, df))
        # Where rows are too sparse to tell, the noise is taken to be the usual one.
        ratios = (near * df.sum() / (sizes.sum() + 1e-300) + 2) / (seen + 2)
        ratios = np.maximum(ratios**2, _QUIETEST)
        return ratios[self._cells[coarse]], seen[self._cells[coarse]]

    def is_supported(self, sheet: Sheet, mass: Array) -> Array:
        """Mark the nodes of a sheet that have data under them."""
        return sheet.smoothed(self.table(sheet, 1.0 * (mass > 0), 0), _NEIGHBOUR) > _LEAST_KNOTS

    def is_inside(self, sheet: Sheet) -> Array:
        """Mark the nodes of a sheet whose cells touch the box around the data."""
        half = np.ptp(self.cores, axis=1) / self.lengths / 2 + 1 / np.maximum(sheet.cells, 1)
        return (np.abs(sheet.places(np.arange(sheet.size)).T - 0.5) < half).all(axis=1)

    def split(self, nodes: Array) -> Iterator[tuple[Sheet, Array, Array]]:
        """Yield each sheet of some nodes, given as rows of sheet and cell, with its own of them."""
        for number in np.unique(nodes[:, 0]):
            own = np.flatnonzero(nodes[:, 0] == number)
            yield self.sheets[number], own, nodes[own, 1]

    def _along(self, side: int, kind: int, cells: int, places: Array) -> tuple[int, Any, float]:
        """Return the kind, the centres and the width of some nodes along one axis."""
        if kind in (BELOW, ABOVE):
            stretch = self.ends[side, int(kind == ABOVE)], self.cores[side, int(kind == ABOVE)]
            return LINEAR, np.mean(stretch), float(np.ptp(stretch))
        width = self.lengths[side]
        if kind == SPLINE:
            kind, span = (TRIANGLE, 2) if self.grid.term.degree == 1 else (CUBIC, 4 * _OVERLAP)
            width *= span / cells
        return kind, self.middles[side] + (places - 0.5) * self.lengths[side], width

    def basis(self, nodes: Array) -> Field:
        """Return the functions of some nodes, in the units of the variables."""
        described = np.empty((len(self.cores), 3, len(nodes)))
        for sheet, own, cells in self.split(nodes):
            sides = zip(self.families[sheet.family], sheet.cells, sheet.places(cells), strict=True)
            for side, along in enumerate(sides):
                for row, values in zip(described[side], self._along(side, *along), strict=True):
                    row[own] = values
        axes, factors = [], []
        for rows, ends, core in zip(described, self.ends, self.cores, strict=True):
            (kinds, centers, widths), place = np.unique(rows, axis=1, return_inverse=True)
            axes.append(Nodes(kinds.astype(np.intp), centers, widths, *np.r_[ends, core].tolist()))
            factors.append(place.ravel())
        return Field(tuple(axes), np.column_stack(factors), self.grid.rotation)
