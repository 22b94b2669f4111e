"""The beta distribution, with its mean and `sigma`, one over the root of its precision."""

from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import betainc, betaincinv, digamma, expit, gammaln, logit

from panne.design.arrays import Array
from panne.families.distributions.distribution import (
    Distribution,
    moments,
    require,
    trigamma_excess,
)


class Beta(Distribution):
    """Of shares strictly between 0 and 1."""

    title, links = "beta", {"mu": "logit", "sigma": "log"}

    @cached_property
    def shapes(self) -> tuple[Array, Array, Array]:
        """The two usual parameters, and their sum."""
        precision = np.exp(-2 * self.eta[1])
        return precision * self.parameters[0], precision * expit(-self.eta[0]), precision

    @cached_property
    def _excesses(self) -> list[Array]:
        return [trigamma_excess(shape) for shape in self.shapes]

    @cached_property
    def _digammas(self) -> list[Array]:
        return [digamma(shape) for shape in self.shapes[:2]]

    @classmethod
    def check(cls, y: Array) -> None:
        advice = 'For shares that can be exactly 0 or 1, use family="binomial".'
        advice *= bool(y.min() >= 0 and y.max() <= 1)
        require((y > 0) & (y < 1), "beta", "strictly between 0 and 1", advice)

    @classmethod
    def start(cls, y: Array, weights: Array) -> list[float]:
        mean, deviation = moments(y, weights)
        return [logit(mean), np.log(max(mean * (1 - mean) / deviation**2 - 1, 0.1)) / -2]

    def log_density(self, y: Array) -> Array:
        a, b, total = self.shapes
        kernel = (a - 1) * np.log(y) + (b - 1) * np.log1p(-y)
        return kernel + gammaln(total) - gammaln(a) - gammaln(b)

    def score(self, k: int, y: Array) -> Array:
        a, b, total = self.shapes
        up, down = np.log(y) - self._digammas[0], np.log1p(-y) - self._digammas[1]
        return (
            -2 * (total * digamma(total) + a * up + b * down) if k else a * b / total * (up - down)
        )

    def information(self, j: int, k: int) -> Any:
        (a, b, total), (first, second, both) = self.shapes, self._excesses
        slope = a * b / total
        if j == 1:
            return 4 * (a * a * first + b * b * second - total * total * both)
        return -2 * slope * (a * first - b * second) if k else slope + slope**2 * (first + second)

    def cdf(self, y: Array) -> Array:
        return betainc(*self.shapes[:2], y.clip(0, 1))

    def quantile(self, share: Any) -> Array:
        return betaincinv(*self.shapes[:2], share)
