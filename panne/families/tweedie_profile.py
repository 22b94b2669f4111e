"""The Tweedie power and dispersion that maximise the likelihood at the fitted means."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from panne.design.arrays import Array
from panne.families.likelihood import Likelihood, Totals, Working
from panne.families.tweedie_series import series

_POWERS = (1.05, 1.95)  # nearer to 1, rounded responses give the likelihood many peaks
_NUDGE = 0.02  # of the power, for its derivatives
_WIDTH, _BINS = 0.05, 1600  # of the histogram of log t
_SEARCHING = 0.1  # the least tolerance with which terms are still being chosen


@dataclass(frozen=True)
class Profiled(Likelihood):
    """The deviance, with what the likelihood needs beside it.

    The series does not involve the means, and sees a positive row only through its log t. So a
    histogram of that stands in for the rows, and adds up over partitions.

    Attributes
    ----------
    free_power : bool
    """

    free_power: bool = False

    @property
    def _powers(self) -> list[float]:
        power = self.family.parameter or 1.5
        return [power, power - _NUDGE, power + _NUDGE] if self.free_power else [power]

    def _unit(self, power: float) -> float:
        """Return the dispersion at which a typical row has t = 1."""
        return self.response.typical_weight * self.response.mean ** (2 - power)

    def expand(self, y: Array, eta: Array, prior: Array | None, precision: Array | None) -> Working:
        working, response = super().expand(y, eta, prior, precision), self.response
        if self.held:
            return working
        weights = (np.ones(len(y)) if prior is None else prior) / response.typical_weight
        positive, deviances, histograms = np.flatnonzero(y), [], []
        with np.errstate(all="ignore"):
            mean, y = np.maximum(self.family.mean(eta) / response.mean, 1e-150), y / response.mean
            log_mean, log_y, log_weight = (
                np.log(mean),
                np.log(y[positive]),
                np.log(weights[positive]),
            )
            means, responses = weights * mean, weights * y
            for power in self._powers:
                log_t, ratio = log_weight + (2 - power) * log_y, np.exp((1 - power) * log_mean)
                own = np.exp(log_t).sum() / (1 - power) / (2 - power)
                deviances.append(
                    own - responses @ ratio / (1 - power) + means @ ratio / (2 - power)
                )
                histograms.append(_histogram(log_t))
        sums: Any = {"half_deviances": np.array(deviances), "histograms": np.array(histograms)}
        return working._replace(totals=working.totals | sums)

    def updated(self, totals: Totals, edf: float, tolerance: float) -> Self:
        # The priors are relative to the dispersion, whose unit changes with the power. So the
        # power is settled while they are still being fitted.
        searching = self.penalised and tolerance >= _SEARCHING
        moves = self.free_power and (searching or not self.penalised)
        if self.held or (searching and not moves):
            return self
        sums: Any = totals
        family, powers, enough = self.family, self._powers, max(tolerance / 5, 1e-8)
        curves = list(
            map(_Curve.of, powers, sums["histograms"], sums["half_deviances"], strict=True)
        )
        known, unit = family.scale or family.likeliest_scale, self._unit(powers[0])
        start = np.log(known / unit) if known else curves[0].guess()
        at, value, gain = curves[0].climb(start, 0 if family.scale else 50)
        if moves:
            if family.scale:
                sides = [c.climb(np.log(family.scale / self._unit(c.power)), 0) for c in curves[1:]]
            else:
                sides = [curve.climb(at, 50) for curve in curves[1:]]
            (at_below, below, _), (at_above, above, _) = sides
            slope, bend = (above - below) / 2 / _NUDGE, (2 * value - above - below) / _NUDGE**2
            step = np.clip(slope / bend, -0.25, 0.25) if bend > 0 else 0.1 * np.sign(slope)
            power = float(np.clip(powers[0] + step, *_POWERS))
            step = power - powers[0]
            if abs(step) > 1e-4 and slope * step > enough:
                scale = np.exp(at + step * (at_above - at_below) / 2 / _NUDGE) * self._unit(power)
                family = replace(family, parameter=power, likeliest_scale=float(scale))
                return replace(self, family=family)
        if searching or (known and not gain > enough):
            return self
        return replace(self, family=replace(family, likeliest_scale=float(np.exp(at) * unit)))


def _histogram(log_t: Array) -> Array:
    """Share each row between the two nearest points of a lattice."""
    place = (log_t / _WIDTH + _BINS // 2).clip(0, _BINS - 2)
    lower = place.astype(np.intp)
    upper = np.bincount(lower, place - lower, _BINS)
    return np.bincount(lower, minlength=_BINS) - upper + np.roll(upper, 1)


@dataclass(frozen=True)
class _Curve:
    """The log-likelihood at one power, as a function of the log dispersion over its unit."""

    power: float
    log_t: Array
    counts: Array
    half_deviance: float

    @classmethod
    def of(cls, power: float, histogram: Array, half_deviance: float) -> _Curve:
        used = np.flatnonzero(histogram)
        least = 1e-12 * histogram.sum()  # a perfect fit has no likeliest dispersion
        return cls(power, (used - _BINS // 2) * _WIDTH, histogram[used], max(half_deviance, least))

    def guess(self) -> float:
        """Return the maximum of the saddlepoint approximation."""
        return float(np.log(2 * self.half_deviance / self.counts.sum()))

    def climb(self, at: float, steps: int) -> tuple[float, float, float]:
        """Take Newton steps; return the place, its value, and how far that is above the start's."""
        values, reach, last = [], 1.0, 0.0
        for taken in range(steps + 1):
            value, first, second = (self.counts @ x for x in series(self.log_t - at, self.power))
            misfit = self.half_deviance * np.exp(-at)
            values.append(value - misfit)
            slope, bend = misfit - first, misfit - second
            if taken == steps:
                break
            if abs(slope) < 0.01 * bend:  # near enough for the parabola
                at += slope / bend
                values.append(values[-1] + slope * slope / bend / 2)
                break
            reach /= 2 if slope * last < 0 else 1
            last = np.clip(slope / bend, -reach, reach) if bend > 0 else reach * np.sign(slope)
            at += last
        return at, values[-1], values[-1] - values[0]
