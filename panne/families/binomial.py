"""Binary outcomes, and shares of trials."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from panne.design.arrays import Array
from panne.families.family import Family, Law
from panne.families.likelihood import CountLikelihood, Dispersion, Likelihood, Totals
from panne.families.response import Response

_TINY = 1e-300


class _Stretched(NamedTuple):
    """The binomial distribution, stretched about its mean by `excess`."""

    law: Law
    mean: Array
    excess: Array

    def quantile(self, share: float) -> Array:
        values = self.mean + (self.law.quantile(share) - self.mean) * self.excess
        return (np.rint(values / self.law.unit) * self.law.unit).clip(0.0, 1.0)

    def normal_scores(self, response: Array, jitter: Array) -> Array:
        return self.law.normal_scores(response, jitter) / self.excess


class Binomial(Family):
    """A share of events, whose weight is its number of trials."""

    default_link = canonical_link = "logit"
    means = (0.0, 1.0)
    has_scale, is_binary, target = False, True, "probability"

    @property
    def measure(self) -> object:
        return "share"

    @property
    def allows_zero(self) -> bool:
        return True

    def variance(self, mean: Array) -> Array:
        return np.maximum(mean * (1 - mean), _TINY)

    def unit_deviance(self, y: Array, mean: Array) -> Array:
        events = y * np.log((y + _TINY) / (mean + _TINY))
        return 2 * (events + (1 - y) * np.log((1 - y + _TINY) / (1 - mean + _TINY)))

    def saturated(self, y: Array, weights: Array, scale: float) -> float:
        from scipy.special import gammaln, xlogy

        between = (y > 0) & (y < 1)
        y, trials = y[between], weights[between]
        events, failures = trials * y, trials * (1 - y)
        ways = gammaln(trials + 1) - gammaln(events + 1) - gammaln(failures + 1)
        return float(np.sum(ways + xlogy(events, y) + xlogy(failures, 1 - y)))

    def law(self, mean: Array, variance: Array, weights: Array) -> Any:
        from scipy.stats import binom

        trials = np.ceil(weights)
        excess = np.sqrt(variance * trials / np.maximum(self.variance(mean), 1e-15))
        return _Stretched(Law(binom(trials, mean), 1 / trials), mean, excess)

    def likelihood(self, response: Response, penalised: bool) -> Likelihood:
        return (Trials if response.fractions else Bernoulli)(self, response, penalised)


@dataclass(frozen=True)
class Trials(CountLikelihood):
    """Of shares, which may be overdispersed."""

    @property
    def can_separate(self) -> bool:
        return bool(self.response.zeros or self.response.ones)

    @property
    def events(self) -> float:
        response = self.response
        rows = response.rows - max(response.zeros, response.ones)
        counted = min(response.total, response.weight - response.total)
        return max(rows, 0.0 if self._is_quasi else counted / self._nominal)


@dataclass(frozen=True)
class Bernoulli(Trials):
    """Of outcomes 0 and 1, which say nothing about their own variance."""

    def _estimated_dispersion(self, totals: Totals, edf: float) -> Dispersion:
        if self.response.is_table:
            return Dispersion(1.0, 1.0, 1.0)
        value = self._nominal if self.penalised else 1.0
        if self.penalised and self.response.typical_weight > 1:
            # Weights are counts of rows or sampling weights. Only sums over cells can tell which.
            df = max(totals["cell_df"] - edf, 1.0)
            by_cell = totals["cell_chi2"] / df
            clear = np.clip((by_cell - 1) / np.sqrt(2 / df) - 2, 0, 1)
            value = 1 + clear * (max(min(2 * by_cell - 1, self._from_scores(totals, edf)), 1.0) - 1)
        value *= self.response.copies
        return Dispersion(value, value, value)

    def _estimated_scale(self, totals: Totals, edf: float) -> tuple[float, list[str]]:
        return self._nominal, []
