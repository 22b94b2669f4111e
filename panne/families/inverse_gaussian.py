"""Positive responses with a long tail."""

from typing import Any

import numpy as np

from panne.design.arrays import Array
from panne.families.family import Family, Law


def inverse_gaussian_law(mean: Array, variance: Array) -> Law:
    """Return the inverse Gaussian distribution with these moments."""
    from scipy.stats import invgauss

    spread = variance / mean / mean
    return Law(invgauss(spread, scale=1 / spread), mean)


class InverseGaussian(Family):
    """A response whose variance goes with the cube of its mean."""

    def variance(self, mean: Array) -> Array:
        return mean * mean * mean

    def unit_deviance(self, y: Array, mean: Array) -> Array:
        return (y / mean - 1) ** 2 / y

    def saturated(self, y: Array, weights: Array, scale: float) -> float:
        return float(np.sum(np.log(weights) - 3 * np.log(y)) / 2)

    def law(self, mean: Array, variance: Array, weights: Array) -> Any:
        return inverse_gaussian_law(np.maximum(mean, 1e-150), variance)
