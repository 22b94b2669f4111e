"""Positive responses with a constant coefficient of variation."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from panne.design.arrays import Array
from panne.families.family import Family, Law
from panne.families.likelihood import Likelihood
from panne.families.response import Response


def gamma_law(mean: Array, variance: Array, positive: Any = 1.0) -> Law:
    """Return a gamma distribution and a mass at zero, which together have these moments."""
    from scipy.stats import gamma

    spread = np.maximum((1 + variance / mean / mean) * positive - 1, 1e-12)
    return Law(gamma(1 / spread, scale=spread), mean / positive, 1 - positive)


class Gamma(Family):
    """A response whose variance goes with the square of its mean."""

    def variance(self, mean: Array) -> Array:
        return mean * mean

    def unit_deviance(self, y: Array, mean: Array) -> Array:
        return 2 * (y / mean - 1 - np.log(y / mean))

    def saturated(self, y: Array, weights: Array, scale: float) -> float:
        from scipy.special import gammaln

        scale = self.scale or scale
        shape = np.minimum(weights / max(scale, 1e-300), 1e7)  # from there Stirling's is exact
        stirling = (shape - 0.5) * np.log(shape) - shape + np.log(2 * np.pi) / 2
        return float(np.sum(stirling - gammaln(shape) + np.log(weights) / 2 - np.log(y)))

    def law(self, mean: Array, variance: Array, weights: Array) -> Any:
        return gamma_law(np.maximum(mean, 1e-150), variance)

    def likelihood(self, response: Response, penalised: bool) -> Likelihood:
        return _GammaLikelihood(self, response, penalised)


@dataclass(frozen=True)
class _GammaLikelihood(Likelihood):
    @property
    def has_fixed_weights(self) -> bool:
        return self.family.link == "log"
