"""Cholesky's factorisation of the random effects' precision, one term after another.

A term's own block is banded: it has a small block for each group, or is tridiagonal for a series.
Eliminating it keeps the blocks of terms nested around it so. What crosses it becomes dense.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from panne.design.arrays import Array
from panne.engines.default.algebra import solve_lower
from panne.engines.lapack import factorize_banded, factorize_cholesky, solve_banded_lower
from panne.errors import DataError

MOST_DENSE = 10_000
_SMALL = 100  # columns, which are quicker dense
_FAINT = 0.01  # of what an effect shares with crossed ones: less is taken as its own
_ENTRIES = 1 << 17


def _solved(band: Array, values: Array, transposed: bool = False) -> Array:
    if len(band) == 1 or not values.size:
        return values / band[0, :, None]
    return solve_banded_lower(band, values, transposed)


def _sparse_solved(band: Array, matrix: Any, transposed: bool = False) -> Any:
    """Solve for CSC columns that hold whole blocks; end to end, they are one banded system."""
    solved = matrix.copy()
    solved.data = _solved(band[:, matrix.indices], matrix.data[:, None], transposed)[:, 0]
    return solved


def _filled(matrix: Any, blocks: Array) -> Any:
    """Return a matrix by columns, storing every row of each block in which a column has any."""
    from scipy.sparse import csc_array

    size = len(blocks)
    if blocks[-1] < size - 1:
        members = csc_array((np.ones(size), (np.arange(size), blocks)))
        matrix = matrix + 1e-300 * (members @ (members.T @ abs(matrix)).sign())
    return csc_array(matrix).sorted_indices()


def _pruned(root: Array) -> tuple[Any, Array]:
    """Keep each row's largest entries; also return the variance of the others."""
    from scipy.sparse import csr_array

    squares = root * root
    totals = squares.sum(axis=1)
    rows, columns = np.nonzero(squares > totals[:, None] * _FAINT * (root.shape[1] > _SMALL))
    lost = totals - np.bincount(rows, squares[rows, columns], len(root))
    return csr_array((root[rows, columns], (rows, columns)), root.shape), lost * (
        lost > 1e-9 * totals
    )


def _thinned(left: Any, right: Array) -> Any:
    """Return a sparse root with the variances, and the main covariances, of ``left @ right``."""
    from scipy.sparse import diags_array, hstack, vstack

    step = _ENTRIES // len(right) + 1
    parts = [_pruned(left[at : at + step] @ right) for at in range(0, left.shape[0], step)]
    kept, lost = vstack([part[0] for part in parts]), np.concatenate([part[1] for part in parts])
    return hstack([kept, diags_array(np.sqrt(lost))], "csr") if lost.any() else kept.tocsr()


@dataclass(frozen=True, eq=False)
class Factor:
    """L, with ``L @ L.T`` the precision: banded stages with their links, then a dense corner."""

    stages: tuple[tuple[Array, Any, Array], ...]
    corner: Array

    @property
    def logdet(self) -> float:
        pivots = [*(band[0] for band, _, _ in self.stages), self.corner.diagonal()]
        return 2 * float(np.log(np.concatenate(pivots)).sum())

    def forward(self, values: Array) -> Array:
        """Return ``inv(L) @ values`` for a matrix."""
        parts = []
        for band, links, _ in self.stages:
            parts.append(_solved(band, values[: band.shape[1]]))
            values = values[band.shape[1] :]
            values = values - links.T @ parts[-1] if len(values) else values
        parts += [solve_lower(self.corner, values)] * bool(len(values))
        return np.vstack(parts) if parts[1:] else parts[0]

    def backward(self, values: Array) -> Array:
        """Return ``inv(L.T) @ values`` for a matrix."""
        stop = len(values) - len(self.corner)
        solved = solve_lower(self.corner[::-1, ::-1].T, values[stop:][::-1])[::-1]
        for band, links, _ in reversed(self.stages):
            own = values[(start := stop - band.shape[1]) : stop]
            own = _solved(band, own - links @ solved if len(solved) else own, True)
            solved, stop = np.vstack([own, solved]), start
        return solved

    def root(self) -> Any:
        """Return a sparse R with ``R @ R.T`` the inverse, as far as one row of the data needs it.

        It leaves out the covariances along a series, and the small ones among crossed effects.
        """
        from scipy.sparse import block_array, eye_array, vstack

        size = len(self.corner)
        links, own = eye_array(size, format="csr"), []
        for band, own_links, blocks in reversed(self.stages):
            root = _banded_root(band, blocks)
            if own_links is None:
                links, own = eye_array(root.shape[0], size, format="csr"), [root]
                continue
            given = -_sparse_solved(band, own_links, True).tocsr()
            links = vstack([given @ links, links], "csr")
            if own:
                root = block_array([[root, given @ own[0]], [None, own[0]]], format="csr")
            else:
                root = root.tocsr()
                root.resize(links.shape[0], root.shape[1])
            own = [root]
        if size:
            own.append(_thinned(links, solve_lower(self.corner, np.eye(size)).T))
        return block_array([own], format="csr")


def _banded_root(band: Array, blocks: Array) -> Any:
    from scipy.sparse import csr_array, diags_array

    width, size = band.shape
    if size == width * (blocks[-1] + 1) and (blocks[width - 1 :: width] == blocks[::width]).all():
        inverses = _solved(band, np.tile(np.eye(width), (size // width, 1)), True)
        columns = (blocks * width)[:, None] + np.arange(width)
        return csr_array((inverses.ravel(), columns.ravel(), np.arange(size + 1) * width))
    # Takahashi's recurrence for the variances of a series is itself a bidiagonal system.
    recurrence = np.array([np.ones(size), -((band[1] / band[0]) ** 2)])
    return diags_array(np.sqrt(_solved(recurrence, band[0, :, None] ** -2.0, True)[:, 0]))


class Precision:
    """The data's part of the precision, ready to be factorised under many priors.

    Parameters
    ----------
    matrix : sparse matrix
    blocks : sequence of ndarray
        For each term, the group or series of each of its columns.
    """

    def __init__(self, matrix: Any, blocks: Sequence[Array], widths: Sequence[int]) -> None:
        self.blocks, self.widths, size = blocks, widths, len(blocks[0])
        self._last: tuple[Array, Any, Any, Precision | None] | None = None
        self.band, self.links = None, None
        own = (matrix[:size, :size] if blocks[1:] else matrix).tocoo()
        if matrix.shape[0] > _SMALL and (blocks[0][own.row] == blocks[0][own.col]).all():
            self.band = np.array([np.pad(own.diagonal(-k), (0, k)) for k in range(widths[0])])
            if blocks[1:]:
                self.links, self.rest = (
                    _filled(matrix[:size, size:], blocks[0]),
                    matrix[size:, size:],
                )
        elif matrix.shape[0] <= MOST_DENSE:
            self.rest = matrix.toarray()
        else:
            raise DataError(
                f"Beside the largest, the crossed random effects have {matrix.shape[0]:,} "
                f"coefficients; the limit is {MOST_DENSE:,}. Merge rare levels."
            )

    def factor(self, priors: Sequence[Array]) -> Factor | None:
        """Add each term's prior precision, given as its lower bands; None if rounding prevails."""
        if self.band is None:
            matrix, start = self.rest.copy(), 0
            for band in priors:
                for k, values in enumerate(band):
                    at = start + np.arange(len(values) - k)
                    matrix[at, at + k] += values[: len(at)]
                start += band.shape[1]
            corner = factorize_cholesky(matrix, overwrite=True)
            return None if corner is None else Factor((), corner)
        if self._last is None or not np.array_equal(self._last[0], priors[0]):
            if (factorized := factorize_banded(self.band + priors[0])) is None:
                return None
            band, links, rest = factorized, None, None
            if self.links is not None:
                links = _sparse_solved(band, self.links)
                rest = Precision(self.rest - links.T @ links, self.blocks[1:], self.widths[1:])
            self._last = priors[0], band, links, rest
        _, band, links, rest = self._last
        later = Factor((), np.zeros((0, 0))) if rest is None else rest.factor(priors[1:])
        return later and Factor(((band, links, self.blocks[0]), *later.stages), later.corner)
