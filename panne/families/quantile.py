"""Quantile regression, by the check loss smoothed with a normal kernel."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.special import ndtr, ndtri

from panne.design.arrays import Array
from panne.families.family import Family
from panne.families.likelihood import Dispersion, Likelihood, Totals, Working, totals_of
from panne.families.response import Response

_LOCAL = 0.3  # the share of a row's weight that comes from its own residual, with s() terms
_MISSED = 1.0  # standard errors of the share of rows below the fit
_STEADY = 0.05  # the change in leverage that is worth another pass
_TIED = 0.002  # from this chance of a tie on, the bandwidth would shrink without end


class Quantile(Family):
    """A conditional quantile, with no distribution; `parameter` is τ."""

    default_link, default_parameter, parameter_name = "identity", 0.5, "tau"
    means = (-np.inf, np.inf)
    has_scale = has_distribution = False
    target, loss_name = "quantile", "Check loss"

    @property
    def tau(self) -> float:
        return self.parameter or 0.5

    @property
    def measure(self) -> object:
        return self

    def unit_deviance(self, y: Array, mean: Array) -> Array:
        return 2 * (y - mean) * (self.tau - (y < mean))

    def saturated(self, y: Array, weights: Array, scale: float) -> float:
        return float(np.log(weights).sum())

    def log_likelihood(self, saturated: float, deviance: float, rows: int) -> float:
        """Return that of the asymmetric Laplace distribution."""
        spread = max(deviance / rows, 1e-300) / (2 * self.tau * (1 - self.tau))
        return saturated - rows * (np.log(spread) + 1)

    def likelihood(self, response: Response, penalised: bool) -> Likelihood:
        span = response.most - response.least or abs(response.most) or 1.0
        return CheckLoss(self, response, penalised, bandwidth=span, narrowest=1e-12 * span)


@dataclass(frozen=True)
class CheckLoss(Likelihood):
    """The smoothed check loss (Fernandes, Guerre and Horta's), with a bandwidth that shrinks.

    Attributes
    ----------
    bandwidth, narrowest : float
    density : float
        The mean density of the residuals at zero; 0 until the search starts. Few residuals are
        near zero, so a row's own is too noisy a weight to judge terms by.
    local : float
        The share of a row's weight that is its own density.
    leverage, give : float
        Of an average row, and how far its score moves its own fitted value. The fit draws
        residuals to zero, so their density there is found as if each row were left out
        (Donoho and Montanari's effective score).
    """

    bandwidth: float = 1.0
    narrowest: float = 0.0
    density: float = 0.0
    local: float = 1.0
    leverage: float = 0.0
    give: float = 0.0

    resolves_detail = False
    keeps_variance_function = True

    @property
    def _tau(self) -> float:
        return self.family.parameter or 0.5

    def _leverage(self, edf: float) -> float:
        return min(edf / self.response.rows, 0.8) if self.penalised else 0.0

    def regularised(self) -> Self:
        share = 0.02 if self.response.ties > _TIED else 1e-5
        return replace(self, narrowest=max(self.narrowest, share * self.bandwidth), local=_LOCAL)

    def stages(self) -> list[Likelihood]:
        if 0.25 <= self._tau <= 0.75:
            return [self]
        # Too few rows lie beyond an outer quantile to show even a strong term, so the search
        # starts from the terms of the median.
        return [replace(self, family=replace(self.family, parameter=0.5)), self]

    def aimed_at(self, stage: Likelihood) -> Self:
        return replace(self, family=stage.family, bandwidth=2 * self.bandwidth)

    def drift(self, bend: float, totals: Totals) -> float:
        return self.local * (bend / totals["information"]) ** 0.5 / self.bandwidth

    def sharper(self) -> Self | None:
        least = max(self.narrowest, 4.0**-9 / (self.density + 1e-300) / 10)
        narrower = replace(self, bandwidth=self.bandwidth / 4, local=1.0, held=True)
        return narrower if narrower.bandwidth > least else None

    def updated(self, totals: Totals, edf: float, tolerance: float) -> Self:
        if self.held:
            return self
        rows, tau = self.response.rows, self._tau
        normal = np.abs(ndtri((np.arange(200) + 0.5) / 200) - ndtri(tau)) + 0.02
        deviation = np.exp(totals["spread"] / rows - np.log(normal).mean())
        deviation /= max(1 - edf / rows, 0.1) ** 2  # the fit draws residuals towards zero
        share = (edf + np.log(rows)) / (rows * 4 * tau * (1 - tau))
        width = max(min(0.8 * min(share, 0.2) ** 0.4 * deviation, self.bandwidth), self.narrowest)
        # Smoothing moves the quantile towards the thinner side, and out of a bounded range.
        missed = abs(totals["below"] / totals["prior"] - tau)
        settled = abs(totals["pull"]) < missed * totals["prior"] / 4 and self.penalised
        if (
            missed > _MISSED * np.sqrt(tau * (1 - tau) / rows)
            and self.response.ties < _TIED
            and settled
        ):
            width = max(min(width, 0.6 * self.bandwidth), self.narrowest, 0.004 * deviation)
        density, leverage = totals["density"] / rows, self._leverage(edf)
        give = leverage / (density * (1 - leverage) + 1e-300)
        steady = abs(density - self.density) <= density / 4
        if width > 0.75 * self.bandwidth and steady and abs(give - self.give) * density < _STEADY:
            return self
        return replace(self, bandwidth=width, density=density, leverage=leverage, give=give)

    def score_variance(self, totals: Totals) -> float | None:
        return None if self.penalised else totals["score_squares"] / self.response.weight_squares

    def details(self) -> dict[str, float]:
        return {"bandwidth": float(self.bandwidth), "density": float(self.density)}

    def at_solution(self, details: dict[str, float]) -> Self:
        return replace(self, bandwidth=details["bandwidth"], density=details["density"], local=0.0)

    def expand(self, y: Array, eta: Array, prior: Array | None, precision: Array | None) -> Working:
        tau, width = self._tau, self.bandwidth
        prior = np.ones(len(y)) if prior is None else np.minimum(prior, self.heaviest)
        unit = 1.0 if precision is None else np.sqrt(precision)
        residual = (y - eta) * unit
        z = (residual / width).clip(-1e150, 1e150)
        pull, bell = tau - ndtr(-z), np.exp(-np.minimum(z * z, 1400) / 2) / np.sqrt(2 * np.pi)
        # The second part keeps a step finite where no residual is near zero.
        own = (bell + 0.04 * tau * (1 - tau) / (np.abs(z) + 2)) / width
        own /= (1 + self.give * own) * (1 - self.leverage)
        scaled = prior * unit
        score = scaled * pull
        weight = scaled * unit * (self.local * own + (1 - self.local) * self.density)
        totals = totals_of(score, weight, 2 * width * float(prior @ (z * pull + bell)), 0.0)
        spread = np.log(np.abs(residual) + 0.1 * width)
        totals |= {
            "deviance": float(prior @ self.family.unit_deviance(y, eta)),
            "expected_squares": tau * (1 - tau) * float(scaled @ scaled),
            "density": float(own.sum()),
            "prior": float(prior.sum()),
            "pull": float(prior @ pull),
            "below": float(prior @ (z < 0)),
            "spread": float(spread.sum()),
        }
        return Working(score, weight, totals, spread)

    def dispersion(self, totals: Totals, edf: float) -> Dispersion:
        # Ties and a close fit would hide the scores' variance.
        squares = totals["score_squares"] / (1 - self._leverage(edf))
        squares = max(squares, 0.6 * totals["expected_squares"])
        value = self.response.copies * squares / totals["information"]
        return Dispersion(value, value, value)

    def scale(self, totals: Totals, edf: float) -> tuple[float, list[str]]:
        return 1.0, []
