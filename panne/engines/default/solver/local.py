"""The block-diagonal part of the cross-products, which is eliminated in time linear in its size."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from panne.design.arrays import Array
from panne.engines.default.algebra import inverse_root, plus_identity
from panne.engines.default.rows.products import spans_of


class Eliminated(NamedTuple):
    """One group, given the shared coefficients u: ``z = half.T @ (pull - link @ u + noise)``.

    `half` has one axis if it is diagonal.
    """

    half: Array
    pull: Array
    link: Array

    def through(self, values: Array) -> Array:
        """Return ``half.T @ values``."""
        return self.half.T @ values if self.half.ndim == 2 else (values.T * self.half).T


def dense_root(root: Array) -> Array:
    """Return a root that may be diagonal as a matrix."""
    return root if root.ndim == 2 else np.diag(root)


def joined(roots: Sequence[Array]) -> Array:
    """Put roots on the diagonal of one matrix."""
    matrices = [dense_root(root) for root in roots]
    if len(matrices) == 1:
        return matrices[0]
    rows, columns = (spans_of([matrix.shape[side] for matrix in matrices]) for side in (0, 1))
    whole = np.zeros((rows[-1].stop, columns[-1].stop))
    for matrix, row, column in zip(matrices, rows, columns, strict=True):
        whole[row, column] = matrix
    return whole


@dataclass(frozen=True, eq=False)
class Group:
    """Terms that share their rows with no other group.

    Attributes
    ----------
    members : tuple of int
        Their positions among the blocks.
    own, cross : ndarray
        Their products with themselves, by one axis if that is diagonal, and with shared columns.
    """

    members: tuple[int, ...]
    spans: list[slice]
    own: Array
    cross: Array

    @cached_property
    def is_diagonal(self) -> bool:
        return self.own.ndim == 1

    def times(self, values: Array) -> Array:
        """Return ``own @ values``."""
        return (values.T * self.own).T if self.is_diagonal else self.own @ values

    def eliminated(self, roots: Sequence[Array], score: Array, cross: Array) -> Eliminated:
        """Integrate the group out under its members' priors; `cross` may be in other columns."""
        if self.is_diagonal and roots[0].ndim == 1:
            half = 1 / np.sqrt(1 + roots[0] ** 2 * self.own)
            scale = half * roots[0]
            return Eliminated(half, scale * score, cross * scale[:, None])
        root = joined(roots)
        half = inverse_root(plus_identity(root.T @ self.times(root)))
        scale = half @ root.T
        return Eliminated(half, scale @ score, scale @ cross)
