"""Counts."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from panne.design.arrays import Array
from panne.families.family import Family, Law
from panne.families.likelihood import CountLikelihood, Likelihood
from panne.families.response import Response


def log_ratio(y: Array, mean: Array) -> Array:
    """Return ``y * log(y / mean)``, which is 0 where y is."""
    return y * np.log((y + 1e-300) / (mean + 1e-300) + 1e-300)


def count_law(mean: Array, variance: Array, weights: Array) -> Law:
    """Return the negative binomial distribution of a count over its weight."""
    from scipy.stats import nbinom

    mean = np.maximum(mean, 1e-150)
    extra = np.maximum(variance * weights / mean - 1, 1e-8)
    return Law(nbinom(mean * weights / extra, 1 / (1 + extra)), 1 / weights)


class Poisson(Family):
    """A count whose variance is its mean, or a multiple of it."""

    canonical_link = "log"
    has_scale = False

    @property
    def measure(self) -> object:
        return "count"

    @property
    def allows_zero(self) -> bool:
        return True

    def variance(self, mean: Array) -> Array:
        return mean

    def unit_deviance(self, y: Array, mean: Array) -> Array:
        return 2 * (log_ratio(y, mean) - (y - mean))

    def saturated(self, y: Array, weights: Array, scale: float) -> float:
        from scipy.special import gammaln, xlogy

        return float(weights @ (xlogy(y, y) - y - gammaln(y + 1)))

    def law(self, mean: Array, variance: Array, weights: Array) -> Any:
        return count_law(mean, variance, weights)

    def likelihood(self, response: Response, penalised: bool) -> Likelihood:
        return Counts(self, response, penalised)


@dataclass(frozen=True)
class Counts(CountLikelihood):
    """Poisson's likelihood, in which a row weighs as much as its mean."""

    def _for_peaks(self) -> Likelihood:
        # An error of a few per cent in the largest counts would pass for overdispersion of all.
        # Under μ + αμ² it raises only their own variance, and α falls as the fit improves.
        flexible = Family("negative_binomial", "log").likelihood(self.response, self.penalised)
        return replace(flexible, stands_for=self)
