"""The weighted cross-products of the ordinary columns and the terms' functions.

Few rows give them directly. Many rows give them through two-way tables of the weights by groups
of knots; what a function varies within a group is then taken to be unrelated to other terms.
That error slows Newton's method a little, but does not move the point at which it stops.
"""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from panne.design.arrays import Array
from panne.design.by_levels import Rows
from panne.engines.default.rows.exact import RandomProducts, exact_products
from panne.engines.default.rows.grid import FEW_ROWS, Grid
from panne.engines.default.rows.passes import Chunk, Point, Sums, pick, times
from panne.engines.default.rows.problem import Problem
from panne.engines.ordinary import dense
from panne.errors import DataError
from panne.families.coupled import Matrix

_LOCAL = 150  # columns from which a block-diagonal part is eliminated block by block
_MOST_DIRECT, _MOST_SHARED = 1500, 12_000  # columns
_MOST_CELLS = 1 << 29  # in the products of the block-diagonal part with the rest
_GROUPS = 256
# A fifth of a uniform row's variance in its cell. The tables have most of it already, and all of it
# would make the bands too narrow.
_WITHIN_CELL_VARIANCE = 1 / 60


@dataclass(frozen=True, eq=False)
class Columns:
    """Functions of one term, by their values at its knots. None stands for a column a knot.

    With `is_shared`, they are never set aside in a block-diagonal part.
    """

    grid: Grid
    values: Array | None
    is_shared: bool = False

    @cached_property
    def width(self) -> int:
        return self.grid.size if self.values is None else self.values.shape[1]

    def project(self, by_knot: Array) -> Array:
        """Return the products with sums by knot."""
        return by_knot if self.values is None else by_knot @ self.values

    @cached_property
    def grouped(self) -> tuple[Array | None, Array | None]:
        """The group of each knot, if they are grouped, and the functions' means by group."""
        grid, counts = self.grid, self.grid.axes[0].counts
        most = max(_GROUPS, 3 * self.width, min(int(np.sqrt(8 * grid.rows)), 600) * grid.exact)
        if self.values is None or len(grid.axes) > 1 or (grid.exact and grid.size <= most):
            return None, self.values
        # A lone row in a tail has much leverage, so its knot stays by itself.
        alone = (counts < 5) & (counts < counts.mean() / 4)
        starts = alone | np.roll(alone, 1)
        starts[:: max(-(-grid.size // most), 2)] = True
        first = np.flatnonzero(starts)
        sums = np.add.reduceat(self.values * counts[:, None], first)
        return starts.cumsum() - 1, sums / np.add.reduceat(counts, first)[:, None]


class Products(NamedTuple):
    """The shared columns with themselves, and each group's with the shared and with its own.

    Of its own products, the group of a factor's indicators has only the diagonal, as one column.
    """

    shared: Array
    groups: list[Array]
    random: RandomProducts | None = None


def _compute_within_cell_products(grid: Grid, values: Array, weight: Array) -> Array:
    """Return cross-products of the variation of a pair's functions between adjacent knots.

    Tables put each row on one knot, and scores do not. Without these products a function can have
    a score but no information, and so an unbounded estimate.
    """
    shape = [len(axis.values) for axis in grid.axes]
    products = np.zeros((values.shape[1],) * 2)
    for index in (index for index, axis in enumerate(grid.axes) if not axis.exact):
        knots = np.moveaxis(np.arange(grid.size).reshape(shape), index, 0)
        knots = knots[~np.isnan(grid.axes[index].values)]
        lower, upper = knots[:-1].ravel(), knots[1:].ravel()
        scales = np.sqrt(np.minimum(weight[lower], weight[upper]) * _WITHIN_CELL_VARIANCE)
        differences = (values[upper] - values[lower]) * scales[:, None]
        products += differences.T @ differences
    return products


def spans_of(widths: Sequence[int], start: int = 0) -> list[slice]:
    """Lay widths end to end."""
    ends = list(itertools.accumulate(widths, initial=start))
    return [slice(a, b) for a, b in zip(ends, ends[1:], strict=False)]


@dataclass(frozen=True, eq=False)
class Layout:
    """The order of the columns: the ordinary ones, the shared terms, then groups of terms.

    No row belongs to two groups. They are the levels of a ``by=`` factor or, if `diagonal`, there
    is one group with the indicators of one factor.

    Attributes
    ----------
    shared, groups
        Positions in `columns`.
    direct : bool
        Whether the products come from the rows themselves.
    dependent : bool
        Whether the rows have random effects or clusters, which would link the groups.
    """

    columns: tuple[Columns, ...]
    ordinary: int
    shared: tuple[int, ...]
    groups: tuple[tuple[int, ...], ...]
    diagonal: bool
    direct: bool
    dependent: bool

    @classmethod
    def of(cls, columns: Sequence[Columns], problem: Problem) -> Layout:
        """Set the widest block-diagonal part aside, if it is wide."""
        ordinary, effects = problem.width, sum(each.size for each in problem.groups)
        parts: dict[Any, dict[Any, list[int]]] = {}
        for index, each in enumerate(columns):
            term = each.grid.term
            if term.by_level is not None and not each.is_shared:
                parts.setdefault(term.by, {}).setdefault(term.by_level, []).append(index)
            elif each.values is None and term.by is None:
                parts[-1 - index] = {0: [index]}
        widths = {
            key: sum(columns[k].width for group in part.values() for k in group)
            for key, part in parts.items()
        }
        key = max(widths, key=widths.__getitem__, default=0)
        local = 0 if problem.is_coupled else effects or widths.get(key, 0)
        groups = tuple(map(tuple, parts[key].values())) if local > _LOCAL and not effects else ()
        aside = {index for group in groups for index in group}
        shared = tuple(index for index in range(len(columns)) if index not in aside)
        width = sum(columns[index].width for index in shared)
        if width > _MOST_SHARED or (
            local * (ordinary + width) > _MOST_CELLS and (groups or effects)
        ):
            widest = sorted(columns, key=lambda each: -each.width)[:2]
            raise DataError(
                f"The terms need {width:,} columns beside {local:,} that never share a row, which "
                f"is past the limit. The widest are "
                f"{' and '.join(each.grid.term.label for each in widest)}: merge rare levels."
            )
        direct = effects > 0 or (problem.rows <= FEW_ROWS and ordinary + width <= _MOST_DIRECT)
        diagonal = bool(groups) and key < 0
        return cls(tuple(columns), ordinary, shared, groups, diagonal, direct, effects > 0)

    def spans(self, members: Sequence[int], start: int = 0) -> list[slice]:
        """Return the columns of some terms, laid end to end."""
        return spans_of([self.columns[index].width for index in members], start)

    def products(self, point: Point, chunk: Chunk) -> Products:
        """Return the part of the products that is summed over rows; see `completed`."""
        weight, terms = chunk.working(point).weight, [self.columns[k] for k in self.shared]
        if self.dependent:
            shared, random = exact_products(point, [(t.grid, t.values) for t in terms], chunk)
            return Products(shared, [], random)
        if self.direct:
            matrix = np.empty((chunk.design.rows, self.ordinary + sum(t.width for t in terms)))
            matrix[:, : self.ordinary] = dense(chunk.ordinary)
            for term, span in zip(terms, self.spans(self.shared, self.ordinary), strict=True):
                rows = chunk.own_rows[term.grid.position]
                if not isinstance(rows, slice):
                    matrix[:, span] = 0.0
                matrix[rows, span] = _evaluated(chunk, term)
            scaled = _weighted(matrix, None if weight is None else np.sqrt(weight))
            sides, shared = [_Side(None, matrix)], scaled.T @ scaled
        else:
            sides = [_Side(None, chunk.ordinary), *(_everywhere(chunk, term) for term in terms)]
            spans = [slice(0, self.ordinary), *self.spans(self.shared, self.ordinary)]
            shared = np.empty((spans[-1].stop,) * 2)
            for j, k in itertools.combinations_with_replacement(range(len(sides)), 2):
                block = _product(sides[k], sides[j], weight)
                shared[spans[k], spans[j]], shared[spans[j], spans[k]] = block, block.T
        if (coupling := chunk.working(point).coupling) is not None:
            shared -= coupling(_Sides(sides))
        return Products(shared, [self._group(g, chunk, sides, weight) for g in self.groups])

    def _group(self, group: Sequence[int], chunk: Chunk, sides: list[_Side], weight: Any) -> Array:
        terms = [self.columns[index] for index in group]
        places: list[Any] = [chunk.own_rows[term.grid.position] for term in terms]
        own = [
            _Side(None, _evaluated(chunk, term))
            if self.direct and not self.diagonal
            else _tabulated(chunk, term)
            for term in terms
        ]
        rows = places[0]
        if terms[1:] and any(term.grid.term.skips_gaps for term in terms):
            rows, pairs = np.unique(np.concatenate(places)), zip(own, places, strict=True)
            own = [_spread(side, rows.searchsorted(some), len(rows)) for side, some in pairs]
        others = [side.at(rows) for side in sides] + own * (not self.diagonal)
        return np.block([[_product(a, b, pick(weight, rows)) for b in others] for a in own])

    def completed(self, products: Products, sums: Sums) -> Products:
        """Add, in place, what each function varies within its groups of knots."""
        width = len(products.shared)
        if self.diagonal:
            weight = sums.terms[self.columns[self.groups[0][0]].grid.position].weight
            products.groups[0] = np.column_stack([products.groups[0], weight])
        parts = [(products.shared, self.shared, self.ordinary, 0)]
        parts += [(m, g, 0, width) for m, g in zip(products.groups, self.groups, strict=True)]
        for matrix, members, start, shift in [] if self.direct else parts:
            for index, span in zip(members, self.spans(members, start), strict=True):
                term = self.columns[index]
                groups, means = term.grouped
                if groups is not None:
                    weight = sums.terms[term.grid.position].weight.clip(0)
                    within = (term.values - means[groups]) * np.sqrt(weight)[:, None]  # type: ignore[index]
                    if not term.grid.exact:  # rows between lone knots
                        lone = np.flatnonzero(np.bincount(groups)[groups[:-1]] == 1)
                        shares = (
                            np.minimum(weight[lone], weight[lone + 1])
                            / 12
                            * (term.grid.axes[0].counts[lone] > 1)
                        )
                        rises = term.values[lone + 1] - term.values[lone]  # type: ignore[index]
                        within = np.vstack([within, rises * np.sqrt(shares)[:, None]])
                    matrix[span, shift + span.start : shift + span.stop] += within.T @ within
                elif len(term.grid.axes) > 1 and term.values is not None and not term.grid.exact:
                    weight = sums.terms[term.grid.position].weight.clip(0)
                    within = _compute_within_cell_products(term.grid, term.values, weight)
                    matrix[span, shift + span.start : shift + span.stop] += within
        return products


class _Side(NamedTuple):
    """Columns whose row i is ``by[i] * matrix[knot[i]]``; without knots, a matrix of rows."""

    knot: Array | None
    matrix: Any
    size: int = 0
    by: Array | None = None

    def at(self, rows: Rows) -> _Side:
        if self.knot is None:
            return _Side(None, pick(self.matrix, rows))
        return _Side(self.knot[rows], self.matrix, self.size, pick(self.by, rows))


class _Sides(NamedTuple):
    """The `ColumnSums` of some sides, as their products see them."""

    sides: list[_Side]

    def by_group(self, groups: Array, count: int, weight: Array) -> Array:
        sums = [
            dense(Matrix(side.matrix).by_group(groups, count, weight))
            if side.knot is None
            else _product(_Side(groups, None, count), side, weight)
            for side in self.sides
        ]
        return np.hstack(sums)

    def against(self, matrix: Array, weight: Array) -> Array:
        return np.vstack([_product(side, _Side(None, matrix), weight) for side in self.sides]).T


def _weighted(matrix: Any, weight: Array | None) -> Any:
    return matrix if weight is None else matrix * weight[:, None]


def _evaluated(chunk: Chunk, term: Columns) -> Array:
    values = np.eye(term.width) if term.values is None else term.values
    return _weighted(chunk.cells(term.grid, True).interpolate(values), chunk.by(term.grid))


def _tabulated(chunk: Chunk, term: Columns) -> _Side:
    index, (groups, means) = chunk.cells(term.grid).knot, term.grouped
    size = term.grid.size if means is None else len(means)
    index = index if groups is None else groups.take(index, mode="clip")
    return _Side(index, means, size, chunk.by(term.grid))


def _everywhere(chunk: Chunk, term: Columns) -> _Side:
    """Tabulate a term in all rows, those of other ``by=`` levels too."""
    side, rows = _tabulated(chunk, term), chunk.own_rows[term.grid.position]
    return side if isinstance(rows, slice) else _spread(side, rows, chunk.design.rows)


def _spread(side: _Side, rows: Array, count: int) -> _Side:
    """Put columns in these of so many rows, and zeros in the others."""
    if side.knot is None:
        matrix = np.zeros((count, side.matrix.shape[1]))
        matrix[rows] = side.matrix
        return _Side(None, matrix)
    index, by = np.zeros(count, np.intp), np.zeros(count)
    index[rows], by[rows] = side.knot, 1.0 if side.by is None else side.by
    return _Side(index, side.matrix, side.size, by)


def _product(first: _Side, second: _Side, weight: Array | None) -> Array:
    """Return ``first.T @ diag(weight) @ second``; only the second may be a matrix alone."""
    from scipy.sparse import coo_array

    if first.knot is None:
        return dense(first.matrix.T @ _weighted(second.matrix, weight))
    weight, rows, right = times(weight, first.by, second.by), len(first.knot), second.matrix
    if first is second:
        table, right = _weighted(_values(first), np.bincount(first.knot, weight, first.size)), None
    elif second.knot is None and second.matrix.shape[1] == 1:
        column = times(dense(second.matrix)[:, 0], weight)
        table, right = np.bincount(first.knot, column, first.size)[:, None], None
    elif second.knot is not None and first.size * second.size <= 8 * rows + (1 << 15):
        pairs = first.knot * second.size
        pairs += second.knot
        table = np.bincount(pairs, weight, first.size * second.size).reshape(first.size, -1)
        table = table.astype(float, copy=False)
    else:
        others, size = (np.arange(rows), rows) if second.knot is None else second[::2]
        weight = np.ones(rows) if weight is None else weight
        table = coo_array((weight, (first.knot, others)), (first.size, size))
        table = table.tocsr() if second.knot is None or right is None else table
    table = dense(table if right is None else table @ right)
    return table if first.matrix is None else first.matrix.T @ table


def _values(side: _Side) -> Array:
    return np.eye(side.size) if side.matrix is None else side.matrix
