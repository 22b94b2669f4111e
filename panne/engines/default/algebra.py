"""Small dense factorisations that do not fail on rounding errors."""

import numpy as np
from scipy.linalg.blas import dtrmm, dtrsm

from panne.design.arrays import Array
from panne.engines.lapack import factorize_cholesky, factorize_pivoted, invert_lower
from panne.errors import NumericalError


def cholesky(matrix: Array, sizes: Array | None = None) -> Array:
    """Return the lower Cholesky factor, after adding as much of `sizes` as rounding requires."""
    if not len(matrix):
        return matrix
    if (factor := factorize_cholesky(matrix)) is not None:
        return factor
    sizes = np.abs(matrix.diagonal()) if sizes is None else sizes
    for ridge in (1e-13, 1e-11, 1e-9, 1e-7, 1e-5, 1e-2, 1.0, 1e3):
        ridged = matrix + np.diag(ridge * (sizes + 1e-9 * sizes.max()) + 1e-300)
        if (factor := factorize_cholesky(ridged.T)) is not None:
            return factor
    raise NumericalError(
        f"An information matrix of {len(matrix):,} columns is not positive definite. Check the "
        "response, the weights and the predictors for extreme values."
    )


def _inverted(factor: Array) -> Array:
    if not 64 < len(factor) < 1000:  # in between, halving beats LAPACK's own routine
        return invert_lower(factor)
    top, bottom = slice(len(factor) // 2), slice(len(factor) // 2, None)
    first = factor[top, top] = _inverted(factor[top, top])
    second = factor[bottom, bottom] = _inverted(factor[bottom, bottom])
    corner = dtrmm(1.0, first, factor[bottom, top], side=1, lower=1)
    factor[bottom, top] = dtrmm(-1.0, second, corner, lower=1, overwrite_b=1)
    return factor


def inverse_root(matrix: Array) -> Array:
    """Return the lower triangular R with ``R.T @ R`` the inverse of a positive definite matrix."""
    return _inverted(cholesky(matrix)) if len(matrix) else matrix


def solve_lower(factor: Array, values: Array) -> Array:
    """Return ``inv(factor) @ values`` for a lower triangular factor and a matrix."""
    return dtrsm(1.0, factor, values.T, side=1, lower=1, trans_a=1).T if values.size else values


def plus_identity(matrix: Array) -> Array:
    """Add the identity in place."""
    matrix.flat[:: len(matrix) + 1] += 1.0
    return matrix


def low_rank(matrix: Array, tolerance: float) -> tuple[Array, Array]:
    """Return pivots and F, with ``F @ F.T`` the matrix but for variances below the tolerance.

    ``F[pivots]`` is lower triangular.
    """
    if not matrix.diagonal().max(initial=0.0) > tolerance:
        return np.zeros(0, np.intp), matrix[:, :0]
    tilt = 1 - 1e-6 * np.arange(len(matrix)) / len(matrix)  # so that rounding breaks no tie
    factor, order, rank = factorize_pivoted(
        (matrix * tilt * tilt[:, None]).T, tolerance, True, True
    )
    root = np.empty((len(matrix), rank))
    root[order] = np.tril(factor[:, :rank])
    return order[:rank], root / tilt[:, None]
