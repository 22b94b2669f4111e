"""A fitted random effect, or autocorrelated noise."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from panne.design.arrays import Array, Grouping, GroupRows
from panne.engines.bases.groups import GroupFunctions, find


@dataclass(frozen=True)
class RandomEffect:
    """The predicted effects of the groups, and their distribution.

    ``ar()`` is noise, so it adds nothing at the fitted times. It holds the last value of each
    series, which fades away in a forecast.

    Attributes
    ----------
    keys : ndarray
        Of the fitted groups, in order.
    weights : ndarray
        A row for each group, a column for each function.
    covariance : ndarray
        Of the weights of a new group.
    names : tuple of str
    deviations : ndarray
        For each name, the standard deviation between groups and its 95 % limits.
    correlations : ndarray
        Between the named effects; for ``ar()``, between times `step` apart.
    ends : ndarray
        The last time of each series.
    """

    term: Grouping
    functions: GroupFunctions
    keys: Array
    weights: Array
    covariance: Array
    names: tuple[str, ...]
    deviations: Array
    correlations: Array
    step: float = 0.0
    ends: Array | None = None

    def placed(self, rows: GroupRows) -> tuple[Array, Array]:
        """Return each row's group, which is -1 if it is new, and the values of the functions."""
        groups = find(self.keys, rows.keys)
        if self.ends is None:
            return groups, self.functions(rows.values)
        ahead = (rows.values - self.ends[groups, None]) * (groups >= 0)[:, None]
        return groups, (ahead > 0) * self.correlations[0, 0] ** (ahead.clip(0) / self.step)

    def effect(self, rows: GroupRows) -> Array:
        """Return the term's part of the linear predictor."""
        groups, values = self.placed(rows)
        return np.einsum("ij,ij->i", values, self.weights[groups]) * (groups >= 0)

    def new_variance(self, rows: GroupRows) -> Array:
        """Return the variance of the term in the rows of new groups, and 0 in the others."""
        groups, values = self.placed(rows)
        return np.einsum("ij,ij->i", values @ self.covariance, values) * (groups < 0)


def group_matrix(groups: Array, values: Array, count: int) -> Any:
    """Put each row's values in the columns of its group, or nowhere if that is -1."""
    from scipy.sparse import csr_array

    (rows, size), known = values.shape, groups >= 0
    columns = groups[known, None] * size + np.arange(size)
    starts = np.concatenate([[0], known.cumsum() * size])
    return csr_array((values[known].ravel(), columns.ravel(), starts), (rows, count * size))
