"""The normal distribution, with its mean and its standard deviation."""

from typing import Any

import numpy as np
from scipy.special import ndtr, ndtri

from panne.design.arrays import Array
from panne.families.distributions.distribution import Distribution, moments

LOG_ROOT_TWO_PI = float(np.log(2 * np.pi) / 2)


class Normal(Distribution):
    """Of responses with the variance ``sigma**2``."""

    title, links = "gaussian", {"mu": "identity", "sigma": "log"}
    has_even_information = True

    @classmethod
    def start(cls, y: Array, weights: Array) -> list[float]:
        mean, deviation = moments(y, weights)
        return [mean, np.log(deviation)]

    def standard(self, y: Array) -> Array:
        return (y - self.eta[0]) / self.parameters[1]

    def log_density(self, y: Array) -> Array:
        return self.standard(y) ** 2 / -2 - (self.eta[1] + LOG_ROOT_TWO_PI)

    def score(self, k: int, y: Array) -> Array:
        return self.standard(y) ** 2 - 1 if k else self.standard(y) / self.parameters[1]

    def information(self, j: int, k: int) -> Any:
        return 0.0 if j != k else 2.0 if k else 1 / self.parameters[1] ** 2

    def cdf(self, y: Array) -> Array:
        return ndtr(self.standard(y))

    def quantile(self, share: Any) -> Array:
        return self.eta[0] + self.parameters[1] * ndtri(share)
