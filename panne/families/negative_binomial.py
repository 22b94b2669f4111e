"""Counts whose variance is μ + αμ²."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.special import digamma, gammaln, xlogy

from panne.design.arrays import Array
from panne.families.likelihood import CountLikelihood, Likelihood, Totals, Working
from panne.families.poisson import Poisson, log_ratio
from panne.families.response import Response

_LEAST_EXCESS = 1e-4  # of the variance over the mean, below which α is lost in rounding
_NUDGE = 0.02  # of log α, for the second derivative


class NegativeBinomial(Poisson):
    """A Poisson count whose mean has a gamma distribution; `parameter` is α."""

    canonical_link, parameter_name = "", "alpha"

    @property
    def size(self) -> float:
        return 1 / (self.parameter or 1.0)

    def variance(self, mean: Array) -> Array:
        return mean * (1 + mean / self.size)

    def unit_deviance(self, y: Array, mean: Array) -> Array:
        # log1p is accurate near a ratio of 1, and only the plain logarithm near 0.
        ratio, change = (y + self.size) / (mean + self.size), (y - mean) / (mean + self.size)
        logs = np.where(ratio < 0.5, np.log(ratio), np.log1p(np.maximum(change, -0.5)))
        return 2 * (log_ratio(y, mean) - (y + self.size) * logs)

    def saturated(self, y: Array, weights: Array, scale: float) -> float:
        size = self.size
        ways = gammaln(y + size) - gammaln(size) - gammaln(y + 1)
        return float(weights @ (ways + xlogy(y, y / (y + size)) - size * np.log1p(y / size)))

    def likelihood(self, response: Response, penalised: bool) -> Likelihood:
        if self.parameter is not None:
            return CountLikelihood(self, response, penalised)
        return FreeAlpha(replace(self, parameter=0.5), response, penalised)


@dataclass(frozen=True)
class FreeAlpha(CountLikelihood):
    """The likelihood with α to be estimated.

    With ``s()`` terms α maximises the marginal likelihood, because at the mode the terms have
    already taken some of the variance. Its log determinant counts every row's leverage as equal.
    """

    def expand(self, y: Array, eta: Array, prior: Array | None, precision: Array | None) -> Working:
        working, size = super().expand(y, eta, prior, precision), 1 / (self.family.parameter or 1)
        weights = np.ones(len(y)) if prior is None else prior
        with np.errstate(all="ignore"):
            mean = self.family.mean(eta)

            def slope(size: float) -> float:  # of the log-likelihood, in log α
                terms = digamma(y + size) - digamma(size) - np.log1p(mean / size)
                return float(-size * (weights @ (terms + (mean - y) / (size + mean))))

            here = slope(size)
            own = {
                "alpha_slope": here,
                "alpha_bend": (slope(size * np.exp(_NUDGE)) - here) / _NUDGE,
                "alpha_share": float(np.sum(mean / (mean + size))),
            }
        return working._replace(totals=working.totals | own)

    def updated(self, totals: Totals, edf: float, tolerance: float) -> Self:
        if self.held:
            return self
        response, alpha = self.response, self.family.parameter or 1.0
        unit = max(response.typical_weight, 1e-300)
        slope, bend = totals["alpha_slope"] / unit, totals["alpha_bend"] / unit
        if self.penalised or self.mixed:
            slope += edf * response.copies * totals["alpha_share"] / response.rows / 2
        step = float(np.clip(slope / bend, -2, 2)) if bend > 1e-300 else 2 * np.sign(slope)
        least = _LEAST_EXCESS / max(response.mean, 1.0)
        moved = float(np.clip(alpha * np.exp(step), least, 1e6))
        # Near zero the likelihood is flat in log α, even where α is much too small.
        if (abs(slope * step) < max(tolerance / 5, 1e-10) and step < 1) or moved == alpha:
            return self
        return replace(self, family=replace(self.family, parameter=moved))
