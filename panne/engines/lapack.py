"""LAPACK routines with their status checked. No other module calls LAPACK directly.

SciPy's own wrappers check it too, but on small matrices their overhead exceeds the work.
"""

from scipy.linalg.lapack import dpbtrf, dposv, dpotrf, dpstrf, dtbtrs, dtrtri

from panne.design.arrays import Array
from panne.errors import NumericalError


def _is_success(routine: str, status: int) -> bool:
    """Raise on a negative status, an illegal argument; a positive one is a numerical outcome."""
    if status < 0:
        raise NumericalError(f"LAPACK's {routine} rejected argument {-status}.")
    return status == 0


def _require_nonsingular(routine: str, status: int) -> None:
    if not _is_success(routine, status):
        raise NumericalError(f"LAPACK's {routine} found a zero at diagonal entry {status}.")


def factorize_cholesky(matrix: Array, overwrite: bool = False) -> Array | None:
    """Return the lower Cholesky factor from the upper triangle; None if not positive definite."""
    factor, status = dpotrf(matrix.T, lower=1, overwrite_a=overwrite)
    return factor if _is_success("dpotrf", status) else None


def factorize_banded(bands: Array) -> Array | None:
    """Return the lower Cholesky factor in band storage; None if not positive definite."""
    factor, status = dpbtrf(bands, lower=1)
    return factor if _is_success("dpbtrf", status) else None


def factorize_pivoted(
    matrix: Array, tolerance: float, lower: bool = False, overwrite: bool = False
) -> tuple[Array, Array, int]:
    """Return the pivoted Cholesky factor, its zero-based pivots, and its rank at `tolerance`."""
    factor, pivots, rank, status = dpstrf(matrix, tolerance, lower, overwrite)
    _is_success("dpstrf", status)  # a positive status only says that the rank is not full
    return factor, pivots - 1, rank


def solve_positive_definite(matrix: Array, values: Array, overwrite: bool = False) -> Array | None:
    """Return ``inv(matrix) @ values``; None if `matrix` is not positive definite."""
    _, solution, status = dposv(matrix, values, overwrite_a=overwrite)
    return solution if _is_success("dposv", status) else None


def solve_banded_lower(bands: Array, values: Array, transposed: bool) -> Array:
    """Solve with a lower triangular matrix in band storage, or with its transpose."""
    solution, status = dtbtrs(bands, values, "L", "T" if transposed else "N")
    _require_nonsingular("dtbtrs", status)
    return solution


def invert_lower(factor: Array) -> Array:
    """Return the inverse of a lower triangular matrix, which may be overwritten."""
    inverse, status = dtrtri(factor, lower=1, overwrite_c=1)
    _require_nonsingular("dtrtri", status)
    return inverse
