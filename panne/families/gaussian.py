"""The normal distribution."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from panne.design.arrays import Array
from panne.families.family import Family
from panne.families.likelihood import Likelihood, Working, totals_of
from panne.families.response import Response


class _Normal(NamedTuple):
    mean: Array
    deviation: Array

    def normal_scores(self, response: Array, jitter: Array) -> Array:
        return (response - self.mean) / self.deviation


class Gaussian(Family):
    """A response with constant variance."""

    default_link = "identity"
    means = (-np.inf, np.inf)
    is_normal = True

    def variance(self, mean: Array) -> Array:
        return np.ones_like(mean)

    def unit_deviance(self, y: Array, mean: Array) -> Array:
        return (y - mean) ** 2

    def saturated(self, y: Array, weights: Array, scale: float) -> float:
        return float(np.log(weights).sum() / 2)

    def law(self, mean: Array, variance: Array, weights: Array) -> Any:
        return _Normal(mean, np.sqrt(variance))

    def likelihood(self, response: Response, penalised: bool) -> Likelihood:
        return (LeastSquares if self.link == "identity" else Likelihood)(self, response, penalised)


@dataclass(frozen=True)
class LeastSquares(Likelihood):
    """The weighted sum of squares."""

    is_quadratic = True

    @property
    def has_fixed_weights(self) -> bool:
        return True

    def _expand(self, y: Array, eta: Array, prior: Array | None) -> Working:
        residual = y - eta
        if prior is not None:
            score = prior * residual
            squares = float(score @ residual)
            return Working(score, prior, totals_of(score, prior, squares, squares))
        totals = dict.fromkeys(
            ("objective", "pearson", "score_squares"), float(residual @ residual)
        )
        counts = dict.fromkeys(("information", "information_squares"), float(len(y)))
        return Working(residual, None, totals | counts)
