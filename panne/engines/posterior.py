"""The joint posterior of a fit: the one source of every standard error and band."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from panne.design.arrays import Array

_MOST_DIRECTIONS = 24


@dataclass(frozen=True)
class Loadings:
    """The errors of one term's weights: ``shared @ variables[columns] + own @ noise``.

    Attributes
    ----------
    columns : ndarray
        Positions among the posterior's shared variables.
    own : ndarray
        On standard normal noise that only the terms of the same `group` have. With one axis,
        each weight has noise of its own.
    """

    columns: Array
    shared: Array
    own: Array
    group: int = -1

    @classmethod
    def none(cls) -> Loadings:
        """Return those of a term without weights."""
        return cls(np.zeros(0, np.intp), np.zeros((0, 0)), np.zeros((0, 0)))

    def joined(self, other: Loadings) -> Loadings:
        """Append more weights. At most one of the two has noise of its own, one for each weight."""
        columns, parts = np.union1d(self.columns, other.columns), (self, other)
        shared = np.zeros((len(self.shared) + len(other.shared), len(columns)))
        shared[: len(self.shared), columns.searchsorted(self.columns)] = self.shared
        shared[len(self.shared) :, columns.searchsorted(other.columns)] = other.shared
        own = [part.own if part.own.ndim == 1 else np.zeros(len(part.own)) for part in parts]
        return Loadings(columns, shared, np.concatenate(own), max(self.group, other.group))


@dataclass(frozen=True)
class EffectErrors:
    """The errors of all random effects' weights: ``shared @ variables[first:] + own @ noise``.

    `own` is sparse, and held as the three arrays of its rows and its `width`.
    """

    first: int
    shared: Array
    values: Array
    columns: Array
    starts: Array
    width: int

    @cached_property
    def own(self) -> Any:
        from scipy.sparse import csr_array

        return csr_array((self.values, self.columns, self.starts), (len(self.shared), self.width))


@dataclass(frozen=True)
class VarianceErrors:
    """How far the posterior's own covariance may be off, as few groups tell it poorly.

    For each independent error, the variance of ``loadings @ noise`` changes by a share `common`,
    and by the quadratic form of `changes` in ``loadings @ directions``.
    """

    directions: Array
    changes: Array
    common: Array

    @classmethod
    def of(cls, changes: Sequence[Array], common: Array) -> VarianceErrors:
        """Keep the directions of the noise in which the covariance is least sure."""
        stacked = np.array(changes)
        sizes, axes = np.linalg.eigh(np.tensordot(stacked, stacked, ([0, 2], [0, 2])))
        directions = axes[:, sizes > 1e-5][:, -_MOST_DIRECTIONS:]
        return cls(directions, directions.T @ stacked @ directions, common)

    def inverse_df(self, loadings: Array, variances: Array) -> Array:
        """Return one over Satterthwaite's degrees of freedom, for values with these variances."""
        own = loadings[:, : len(self.directions)] @ self.directions
        own = own / np.sqrt(variances + 1e-300)[:, None]
        total = np.zeros(len(own))
        for change, common in zip(self.changes, self.common, strict=True):
            total += (np.einsum("ij,ij->i", own @ change, own) + common) ** 2 / 2
        return total


@dataclass(frozen=True)
class Posterior:
    """A normal distribution whose size is linear in the levels of a factor or of ``by=``.

    Attributes
    ----------
    root : ndarray
        The shared variables are ``root @ noise``. The first are the errors of the ordinary
        coefficients.
    terms : tuple of Loadings
    effects : EffectErrors or None
    unsure : VarianceErrors or None
    """

    root: Array
    terms: tuple[Loadings, ...]
    effects: EffectErrors | None = None
    unsure: VarianceErrors | None = None

    @classmethod
    def dense(cls, root: Array, sizes: Sequence[int]) -> Posterior:
        """Take a root with a row for each ordinary coefficient, then for each term's weights."""
        ends = len(root) - sum(sizes) + np.cumsum(sizes, dtype=np.intp)
        terms = [
            Loadings(np.arange(end - size, end), np.eye(size), np.zeros((size, 0)))
            for end, size in zip(ends, sizes, strict=True)
        ]
        return cls(np.nan_to_num(root), tuple(terms))
