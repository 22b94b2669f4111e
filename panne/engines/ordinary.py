"""The unpenalised columns: which of them can be estimated, and a well-conditioned basis."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.linalg import solve_triangular

from panne.design.arrays import Array, Design
from panne.engines.bases.locator import CHUNK
from panne.engines.lapack import factorize_cholesky
from panne.errors import NumericalError


def dense(matrix: Any) -> Array:
    """Return a matrix that may be sparse as an array."""
    return matrix if isinstance(matrix, np.ndarray) else matrix.toarray()


@dataclass(frozen=True)
class Ordinary:
    """A change of basis: engines fit the columns ``X[:, kept] @ transform``.

    Dense columns become orthonormal per row. Sparse ones are only scaled, by the vector
    `transform`, so that they stay sparse.
    """

    kept: Array
    transform: Array
    width: int
    has_intercept: bool

    @classmethod
    def constant(cls, intercept: bool) -> Ordinary:
        """Return the basis of an intercept alone, or of no column."""
        return cls(np.arange(int(intercept)), np.eye(int(intercept)), int(intercept), intercept)

    def apply(self, matrix: Any) -> Any:
        """Return the columns to fit."""
        kept = matrix if len(self.kept) == self.width else matrix[:, self.kept]
        if self.transform.ndim == 1:
            return (kept * self.transform).tocsr()
        kept = dense(kept)
        return kept * self.transform if len(self.kept) == 1 else kept @ self.transform

    def convert(self, coefficients: Array) -> Array:
        """Map coefficients of the design's columns to those of the columns to fit."""
        kept = np.nan_to_num(coefficients[self.kept])
        if self.transform.ndim == 1 or not len(kept):
            return kept / self.transform.ravel()
        return solve_triangular(self.transform, kept)

    def restore(self, coefficients: Array, missing: float = np.nan) -> Array:
        """Map coefficients, or rows of a covariance root, back to the design's columns."""
        restored = np.full((self.width, *coefficients.shape[1:]), missing)
        if self.transform.ndim == 1:
            restored[self.kept] = (coefficients.T * self.transform).T
        else:
            restored[self.kept] = self.transform @ coefficients
        return restored


def _triangle(matrix: Array) -> Array:
    return np.asarray(np.linalg.qr(matrix, mode="r")) if matrix.size else matrix[:0]


def _independent_columns(triangle: Array) -> Array:
    lengths = np.hypot.reduce(triangle, axis=0, initial=0.0)
    kept = np.flatnonzero(lengths > 0)
    while True:
        pivots = np.abs(np.diag(_triangle(triangle[:, kept] / lengths[kept])))
        weak = np.flatnonzero(pivots < 1e-11)
        if not len(weak):
            return kept[: len(pivots)]
        kept = np.delete(kept, weak[0])


def _find_independent_in_gram(gram: Array, row_count: int) -> Array:
    """Return the indices of the columns that are linearly independent of the earlier ones."""
    kept = np.flatnonzero(np.diag(gram) > 0)
    lengths = np.sqrt(np.diag(gram)[kept])
    correlation = gram[np.ix_(kept, kept)] / np.outer(lengths, lengths)
    # With a ridge, a dependent column's pivot is proportional to the ridge; the others' is not.
    # The ridge must exceed the rounding error of the sums, which grows with their length.
    rounding = max(1e-12, 2 * row_count * np.finfo(float).eps)
    for ridge in (rounding, 10 * rounding, 100 * rounding):
        first, second = (
            factorize_cholesky(correlation + size * np.eye(len(kept)))
            for size in (ridge, 10 * ridge)
        )
        if first is not None and second is not None:
            return kept[second.diagonal() ** 2 < 3 * first.diagonal() ** 2]
    raise NumericalError("The cross-products of the ordinary columns overflow; rescale them.")


@dataclass(frozen=True, eq=False)
class Factorised:
    """The ordinary columns of some rows: dense ones by their QR triangle, sparse ones by `gram`."""

    rows: int
    ones: bool
    triangle: Array
    gram: Any = 0.0

    @classmethod
    def of(cls, design: Design) -> Factorised:
        x, rows = design.ordinary, design.rows
        ones = x.shape[1] > 0 and bool((dense(x[:, :1]) == 1).all())
        if not isinstance(x, np.ndarray):
            return cls(rows, ones, np.zeros((0, x.shape[1])), dense(x.T @ x))
        if ones and x.shape[1] == 1:
            return cls(rows, ones, np.array([[np.sqrt(rows)]]))
        parts = [_triangle(x[start : start + CHUNK]) for start in range(0, max(rows, 1), CHUNK)]
        return cls(rows, ones, _triangle(np.vstack(parts)))

    def __add__(self, other: Factorised) -> Factorised:
        triangle, gram = (
            _triangle(np.vstack([self.triangle, other.triangle])),
            self.gram + other.gram,
        )
        return Factorised(self.rows + other.rows, self.ones and other.ones, triangle, gram)

    def ordinary(self) -> Ordinary:
        """Leave out, as R does, each column that the earlier ones determine."""
        rows, ones, triangle, width = self.rows, self.ones, self.triangle, self.triangle.shape[1]
        if np.ndim(self.gram):
            gram = self.gram + triangle.T @ triangle
            kept = _find_independent_in_gram(gram, rows)
            return Ordinary(kept, np.sqrt(rows / np.diag(gram)[kept]), width, ones)
        if ones and width == 1:
            return Ordinary.constant(True)
        kept = _independent_columns(triangle)
        if not len(kept):
            return Ordinary(kept, np.zeros((0, 0)), width, False)
        triangle = _triangle(triangle[:, kept])
        triangle = triangle * np.sign(np.diag(triangle))[:, None]
        inverse = solve_triangular(triangle, np.sqrt(rows) * np.eye(len(kept)), check_finite=False)
        return Ordinary(kept, inverse, width, ones)
