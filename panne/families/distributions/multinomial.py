"""Unordered classes, whose probabilities are the softmax of their predictors."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from panne.design.arrays import Array
from panne.families.distributions.distribution import Distribution


def _log_total(eta: Sequence[Array]) -> Array:
    values = np.array(np.broadcast_arrays(*eta))
    top = values.max(axis=0)
    return top + np.log(np.exp(values - top).sum(axis=0))


class Multinomial(Distribution):
    """It has a predictor for each class, and its responses are the classes' numbers."""

    title, is_discrete = "multinomial", True
    measure, links = "classes", {}

    @cached_property
    def logs(self) -> list[Array]:
        """The log probability of each class."""
        total = _log_total(self.eta)
        return [eta - total for eta in self.eta]

    @cached_property
    def parameters(self) -> list[Array]:
        return [np.exp(own) for own in self.logs]

    @classmethod
    def start(cls, y: Array, weights: Array) -> list[float]:
        logs = np.log(np.bincount(y.astype(np.intp), weights))
        return list(logs - logs.mean())

    def log_density(self, y: Array) -> Array:
        logs = np.broadcast_to(self.logs, (len(self.eta), len(y)))
        return logs[y.astype(np.intp), np.arange(len(y))]

    def score(self, k: int, y: Array) -> Array:
        return (y == k) - self.parameters[k]

    def information(self, j: int, k: int) -> Any:
        return self.parameters[k] * ((j == k) - self.parameters[j])

    def observed(self, j: int, k: int, y: Array) -> Array:
        return self.information(j, k)

    def varying(self, k: int, y: Array) -> Callable[[Array], tuple[Array, Array, Array]]:
        # One class against all the others costs no more than two classes do.
        rest, signs = _log_total([*self.eta[:k], *self.eta[k + 1 :]]), np.where(y == k, 1.0, -1.0)

        def expand(eta: Array) -> tuple[Array, Array, Array]:
            against = np.exp(np.minimum(signs * (rest - eta), 300.0))
            right = 1 / (1 + against)
            return -np.log1p(against), signs * against * right, against * right * right

        return expand

    def quantile(self, share: Any) -> Array:
        below = np.cumsum(self.parameters[:-1], axis=0)
        return np.sum(below < share, axis=0)
