"""The gamma distribution, with its mean and its coefficient of variation."""

from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import digamma, gammainc, gammaincinv, gammaln

from panne.design.arrays import Array
from panne.families.distributions.distribution import (
    Distribution,
    moments,
    require,
    trigamma_excess,
)


class Gamma(Distribution):
    """Of positive responses, whose variance is ``(sigma * mu)**2``."""

    title, links = "gamma", {"mu": "log", "sigma": "log"}
    has_even_information = True

    @cached_property
    def shape(self) -> Array:
        return np.exp(-2 * self.eta[1])

    @classmethod
    def check(cls, y: Array) -> None:
        require(y > 0, "gamma", "positive")

    @classmethod
    def start(cls, y: Array, weights: Array) -> list[float]:
        mean, deviation = moments(y, weights)
        return [np.log(mean), np.log(deviation / mean)]

    def _misfit(self, y: Array) -> Array:
        """Return the log of the response over its mean, less that ratio, plus the log shape."""
        return np.log(y) - self.eta[0] - y / self.parameters[0] - 2 * self.eta[1]

    def log_density(self, y: Array) -> Array:
        return self.shape * self._misfit(y) - gammaln(self.shape) - np.log(y)

    def score(self, k: int, y: Array) -> Array:
        if k == 0:
            return self.shape * (y / self.parameters[0] - 1)
        return -2 * self.shape * (self._misfit(y) + 1 - digamma(self.shape))

    def information(self, j: int, k: int) -> Any:
        if j != k:
            return 0.0
        return 4 * self.shape**2 * trigamma_excess(self.shape) if k else self.shape

    def cdf(self, y: Array) -> Array:
        return gammainc(self.shape, self.shape * np.maximum(y, 0) / self.parameters[0])

    def quantile(self, share: Any) -> Array:
        return gammaincinv(self.shape, share) * self.parameters[0] / self.shape
