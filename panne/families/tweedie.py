"""Responses whose variance is a power of their mean."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy.special import boxcox

from panne.design.arrays import Array
from panne.errors import OptionError
from panne.families.family import Family
from panne.families.gamma import Gamma, gamma_law
from panne.families.inverse_gaussian import InverseGaussian, inverse_gaussian_law
from panne.families.likelihood import Likelihood
from panne.families.poisson import count_law
from panne.families.response import Response
from panne.families.tweedie_profile import Profiled
from panne.families.tweedie_series import summed_series


class Tweedie(Family):
    """A sum of a Poisson number of gamma amounts, for a power between 1 and 2."""

    parameter_name = "power"

    def __post_init__(self) -> None:
        super().__post_init__()
        if not 1 <= self.power <= 3:
            raise OptionError(f"The Tweedie var_power must be from 1 to 3; got {self.parameter}.")

    @property
    def power(self) -> float:
        return 1.5 if self.parameter is None else self.parameter

    @property
    def allows_zero(self) -> bool:
        return self.power < 2

    @property
    def is_balanced(self) -> bool:
        # The scores discount the rows with a large mean, which hold most of the total.
        return self.link == "log" and self._is_compound

    @property
    def _is_compound(self) -> bool:
        return 1 < self.power < 2

    def variance(self, mean: Array) -> Array:
        return mean**self.power

    def unit_deviance(self, y: Array, mean: Array) -> Array:
        ratio, power = y / mean, self.power
        first = ratio * boxcox(np.where(ratio > 0, ratio, 1.0), 1 - power)
        return 2 * mean ** (2 - power) * (first - boxcox(ratio, 2 - power))

    def saturated(self, y: Array, weights: Array, scale: float) -> float:
        if self.power in (2, 3):
            kind = Gamma if self.power == 2 else InverseGaussian
            return kind(scale=self.scale).saturated(y, weights, scale)
        known = self.scale or self.likeliest_scale
        if not self._is_compound or not known:
            return np.nan
        log_y, log_weight = np.log(y[y > 0]), np.log(weights[y > 0])
        log_t = log_weight + (2 - self.power) * log_y - np.log(known)
        return summed_series(log_t, self.power) - float(log_y.sum())

    def log_likelihood(self, saturated: float, deviance: float, rows: int) -> float:
        if not self._is_compound:
            return super().log_likelihood(saturated, deviance, rows)
        return saturated - deviance / 2 / (self.scale or self.likeliest_scale or np.nan)

    def likelihood(self, response: Response, penalised: bool) -> Likelihood:
        if self.parameter is None:
            return Profiled(replace(self, parameter=1.5), response, penalised, free_power=True)
        if self._is_compound and not (self.scale or self.likeliest_scale):
            return Profiled(self, response, penalised)
        return super().likelihood(response, penalised)

    def law(self, mean: Array, variance: Array, weights: Array) -> Any:
        """Match the first two moments, and the chance of a zero."""
        mean, power = np.maximum(mean, 1e-150), self.power
        if power == 1:
            return count_law(mean, variance, weights)
        if power > 2.5:
            return inverse_gaussian_law(mean, variance)
        rate = mean * mean / variance / (2 - power) if power < 2 else np.inf
        return gamma_law(mean, variance, np.maximum(-np.expm1(-rate), 1e-15))
