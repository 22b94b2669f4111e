"""Counts with extra zeros: `mu` is the counts' mean, and `zero` the chance of an extra zero."""

from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import digamma, expit, gammaln, logit

from panne.design.arrays import Array
from panne.errors import DataError
from panne.families.distributions.distribution import Distribution, require

_NONE = np.zeros(1)
_MEANS, _SPACING = 16, np.linspace(0, 1, 300) ** 3  # at which alpha's information is summed


class InflatedPoisson(Distribution):
    """Of Poisson counts."""

    title, links = "zero-inflated poisson", {"mu": "log", "zero": "logit"}
    measure, is_discrete = "count", True

    @classmethod
    def check(cls, y: Array) -> None:
        require((y >= 0) & (y % 1 == 0), cls.title, "a whole number, 0 or more")

    @classmethod
    def start(cls, y: Array, weights: Array) -> list[float]:
        zeros = float(np.average(y == 0, weights=weights))
        if zeros in (0, 1) or y.max() == 1:
            found = "no zeros" if not zeros else "no count above 1"
            raise DataError(f"The response has {found}, so extra zeros cannot be told apart.")
        mean = np.average(y, weights=weights) / (1 - zeros / 2)
        return [np.log(mean), logit(zeros / 2), 0.0][: len(cls.links)]

    # ---- The counts without the extra zeros

    def _log_count(self, y: Array) -> Array:
        return y * self.eta[0] - self.parameters[0] - gammaln(y + 1)

    def _count_score(self, k: int, y: Array) -> Array:
        return y - self.parameters[0]

    def _count_information(self, k: int) -> Array:
        return self.parameters[0]

    def _counts(self) -> Any:
        from scipy.stats import poisson

        return poisson(self.parameters[0])

    # ---- Their mixture

    @cached_property
    def _odds(self) -> Array:
        """The log odds that a zero is an extra one."""
        return self.eta[1] - self._log_count(_NONE)

    @cached_property
    def _extra(self) -> Array:
        return expit(self._odds)

    def log_density(self, y: Array) -> Array:
        own = np.where(y == 0, self.eta[1] + _softplus(-self._odds), self._log_count(y))
        return own - _softplus(self.eta[1])

    def score(self, k: int, y: Array) -> Array:
        extra = self._extra * (y == 0)
        return extra - self.parameters[1] if k == 1 else (1 - extra) * self._count_score(k, y)

    def information(self, j: int, k: int) -> Any:
        # That of knowing which zeros are extra, less what is lost by not knowing.
        zero = self.parameters[1]
        first, second = (-1.0 if own == 1 else self._count_score(own, _NONE) for own in (j, k))
        known = 0.0 if j != k else (1 - zero) * (zero if k == 1 else self._count_information(k))
        return np.maximum(
            known - zero * (1 - self._extra) * first * second, 0.0 if j == k else -np.inf
        )

    def mean(self) -> Array:
        return self.parameters[0] * expit(-self.eta[1])

    def cdf(self, y: Array) -> Array:
        zero = self.parameters[1]
        return zero * (y >= 0) + (1 - zero) * self._counts().cdf(y)

    def quantile(self, share: Any) -> Array:
        zero = self.parameters[1]
        return self._counts().ppf(np.maximum(share - zero, 0) / (1 - zero)).clip(0)


class InflatedNegativeBinomial(InflatedPoisson):
    """Of counts whose variance is ``mu + alpha * mu**2``."""

    title = "zero-inflated negative binomial"
    links, constants = {"mu": "log", "zero": "logit", "alpha": "log"}, ("alpha",)

    def _log_count(self, y: Array) -> Array:
        mu, _, alpha = self.parameters
        ways = gammaln(y + 1 / alpha) - gammaln(1 / alpha) - gammaln(y + 1)
        return ways + y * (self.eta[0] + self.eta[2]) - (y + 1 / alpha) * np.log1p(alpha * mu)

    def _count_score(self, k: int, y: Array) -> Array:
        mu, _, alpha = self.parameters
        plain = (y - mu) / (1 + alpha * mu)
        if k == 0:
            return plain
        return plain + (np.log1p(alpha * mu) - digamma(y + 1 / alpha) + digamma(1 / alpha)) / alpha

    def _count_information(self, k: int) -> Array:
        mu, _, alpha = self.parameters
        if k == 0:
            return mu / (1 + alpha * mu)
        logs = np.linspace(self.eta[0].min() - 1e-6, self.eta[0].max(), _MEANS)[:, None]
        means, alpha = np.exp(logs), alpha.flat[0]
        reach = 12 * np.sqrt(means * (1 + alpha * means) * (1 + alpha)) + 10
        low = np.floor(means - reach).clip(0)
        edges = low + np.ceil((means + reach - low) * _SPACING)
        y, table = (
            (edges[:, 1:] + edges[:, :-1] - 1).clip(0) / 2,
            type(self)([logs, _NONE, np.log(alpha)]),
        )
        squares = np.diff(edges) * np.exp(table._log_count(y)) * table._count_score(2, y) ** 2
        return np.exp(np.interp(self.eta[0], logs[:, 0], np.log(squares.sum(axis=1) + 1e-300)))

    def _counts(self) -> Any:
        from scipy.stats import nbinom

        mu, _, alpha = self.parameters
        return nbinom(1 / alpha, 1 / (1 + alpha * mu))


def _softplus(x: Array) -> Array:
    return np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x)))
