"""Cross-products beside random effects, from sparse matrices of the rows.

Eliminating the effects can cancel nearly all of a term's information, so the error of the tables
in `products` would be too large here.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from panne.design.arrays import Array
from panne.engines.default.rows.grid import Grid
from panne.engines.default.rows.passes import Chunk, Point, times
from panne.engines.ordinary import dense

_NUDGE = 1e-5  # of the linear predictor, for the slope of the weights


class RandomProducts(NamedTuple):
    """The random effects' columns with themselves, which is sparse, and with the shared ones.

    `tilt` and `shared_tilt` are the slopes of the log determinant in Laplace's approximation.
    """

    own: Any
    cross: Array
    tilt: Array
    shared_tilt: Array


def _interpolation(chunk: Chunk, grid: Grid) -> Any:
    """Return the sparse matrix that takes values at the knots to the rows."""
    from scipy.sparse import csr_array

    cells, by, count = chunk.cells(grid, True), chunk.by(grid), chunk.design.rows
    knots, shares = cells.knot[:, None], np.ones((len(cells.knot), 1))
    for stride, fraction in cells.fractions:
        upper = shares * fraction[:, None]
        knots, shares = np.hstack([knots, knots + stride]), np.hstack([shares - upper, upper])
    starts = np.zeros(count + 1, np.intp)
    starts[1:][chunk.own_rows[grid.position]] = knots.shape[1]
    shares = shares if by is None else shares * by[:, None]
    return csr_array((shares.ravel(), knots.ravel(), starts.cumsum()), (count, grid.size))


def _scaled(matrix: Any, weight: Array | None) -> Any:
    if weight is None or isinstance(matrix, np.ndarray):
        return times(matrix, None if weight is None else weight[:, None])
    scaled = matrix.copy()
    scaled.data *= weight.repeat(np.diff(matrix.indptr))
    return scaled


class SharedColumns:
    """The ordinary columns and some terms' functions, given by their values at the knots."""

    def __init__(self, chunk: Chunk, terms: Sequence[tuple[Grid, Array | None]]) -> None:
        from scipy.sparse import csr_array, hstack

        parts = [_interpolation(chunk, grid) for grid, _ in terms]
        self.ordinary, self.terms = chunk.ordinary, terms
        self.knots = hstack(parts, "csr") if parts else csr_array((chunk.design.rows, 0))

    def _projected(self, table: Any) -> Array:
        """Turn rows by knot into rows by function."""
        parts, start = [np.zeros((0, table.shape[1]))], 0
        for grid, values in self.terms:
            own = table[start : (start := start + grid.size)]
            parts.append(dense(own) if values is None else (own.T @ values).T)
        return np.vstack(parts)

    def times(self, coefficients: Array, rows: Array | slice) -> Array:
        """Return ``columns[rows] @ coefficients``."""
        start, parts = self.ordinary.shape[1], [coefficients[:0]]
        total = self.ordinary[rows] @ coefficients[:start]
        for grid, values in self.terms:
            own = coefficients[
                start : (start := start + (grid.size if values is None else values.shape[1]))
            ]
            parts.append(own if values is None else values @ own)
        return total + self.knots[rows] @ np.concatenate(parts)

    def against(self, matrix: Any, weight: Array | None) -> Array:
        """Return ``columns.T @ diag(weight) @ matrix``."""
        matrix = _scaled(matrix, weight)
        table = self.knots.T.tocsr() @ matrix
        return np.vstack([dense((matrix.T @ self.ordinary).T), self._projected(table)])

    def gram(self, weight: Array | None) -> Array:
        left = self.against(self.ordinary, weight)
        right = self._projected(self.against(self.knots, weight).T).T
        return np.hstack([left, right])


def exact_products(
    point: Point, terms: Sequence[tuple[Grid, Array | None]], chunk: Chunk
) -> tuple[Array, RandomProducts | None]:
    """Return the products of the shared columns, and those of any random effects."""
    weight, columns = chunk.working(point).weight, SharedColumns(chunk, terms)
    gram = columns.gram(weight)
    if point.effects is None:
        return gram, None
    random = chunk.random
    tilts = np.zeros(random.shape[1]), np.zeros(len(gram))
    if point.errors is not None:
        errors = random @ point.errors
        slope = (chunk.expansion(point, _NUDGE).weight - weight) / _NUDGE  # type: ignore[operator]
        slope *= np.asarray((errors * errors).sum(axis=1))
        tilts = random.T @ slope, columns.against(slope[:, None], None)[:, 0]
    own = random.T.tocsr() @ _scaled(random, weight)
    return gram, RandomProducts(own, columns.against(random, weight).T, *tilts)
