"""Ordered grades, by the cumulative logit: ``P(y <= j) = expit(threshold_j - η)``."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import expit, logit

from panne.design.arrays import Array, Design
from panne.families.coupled import ColumnSums, Coupled, Expansion, pinning_level
from panne.families.distributions import Distribution

_STEPS = 200
_EXACT_TOLERANCE, _ROUGH_TOLERANCE = 1e-26, 1e-12  # of the Newton decrement, for each row


class Ordinal(Coupled):
    """Proportional odds: a larger predictor means a higher grade."""

    default_link, means = "logit", (0.0, 1.0)
    has_baseline, role, target = True, "grades", "odds of a higher grade"

    @property
    def measure(self) -> object:
        return "classes"

    def __str__(self) -> str:
        return "ordinal, cumulative logit link"

    def objective(self, design: Design, exact: bool = True) -> Grades:
        return Grades(design, exact)


class Graded(Distribution):
    """The distribution of the grades' numbers. Its predictors are η, and then each threshold."""

    links, is_discrete = {}, True

    @cached_property
    def _ends(self) -> Array:
        far = np.full(len(self.eta[0]), np.inf)
        # Drawn thresholds may have passed each other.
        return np.sort([-far, *self.eta[1:], far], axis=0) - self.eta[0]

    @cached_property
    def parameters(self) -> list[Array]:
        low, high = self._ends[:-1], self._ends[1:]
        return list(expit(high) * expit(-low) * -np.expm1(low - high))  # accurate in both tails

    def cdf(self, y: Array) -> Array:
        return expit(self._ends[y.astype(np.intp) + 1, np.arange(len(y))])

    def quantile(self, share: Any) -> Array:
        return np.sum(expit(self._ends[1:-1]) < share, axis=0)


class Grades:
    """The rows' grades. At each predictor the thresholds are maximised out."""

    def __init__(self, design: Design, exact: bool = True) -> None:
        self.tolerance = _EXACT_TOLERANCE if exact else _ROUGH_TOLERANCE
        self.codes, self.prior = design.response.astype(np.intp), design.prior_weights()
        self.totals = np.bincount(self.codes, self.prior)
        self.marginal = logit(self.totals.cumsum()[:-1] / self.totals.sum())
        self._last: tuple[float, Array] = np.inf, self.marginal

    def given(self, thresholds: Array, eta: Array) -> Cuts:
        """Expand the log-likelihood at some thresholds."""
        ends, codes, prior = (
            np.concatenate([[-np.inf], thresholds, [np.inf]]),
            self.codes,
            self.prior,
        )
        # A grade's probability is the product of these two, and of a factor for its width.
        under = 1 / (1 + np.exp(np.minimum(eta - ends[1:].take(codes), 300.0)))
        over = 1 / (1 + np.exp(np.minimum(ends.take(codes) - eta, 300.0)))
        widths = np.diff(thresholds)
        with np.errstate(all="ignore"):  # thresholds out of order give NaN, and are refused
            value = prior @ np.log(under * over) + self.totals[1:-1] @ np.log(-np.expm1(-widths))
        up, down = prior * (1 - under), prior * (1 - over)
        return Cuts(self, thresholds, -2 * float(value), up, down, up * under, down * over)

    def at(self, eta: Array) -> Cuts:
        """Fit the thresholds at a predictor, from those of the best predictor so far."""
        level = float(eta.mean())
        cuts = self.given(self._last[1] + level, eta)
        decrement = np.inf
        for _ in range(_STEPS):
            if not np.isfinite(cuts.deviance):
                return cuts
            gradient = cuts.gradient()
            step = np.linalg.solve(cuts.information(), gradient)
            previous, decrement = decrement, gradient @ step / self.totals.sum()
            # If the grades are separated, rounding keeps the decrement above an exact tolerance.
            if decrement < self.tolerance or previous / 2 < decrement < _ROUGH_TOLERANCE:
                break
            step /= max(np.abs(step).max() / (3 + np.abs(cuts.thresholds - level).max()), 1.0)
            trials = (self.given(cuts.thresholds + step / 3**k, eta) for k in range(20))
            worst = cuts.deviance * (1 + 1e-13)
            if (better := next((t for t in trials if t.deviance <= worst), None)) is None:
                break
            cuts = better
        if cuts.deviance < self._last[0]:
            self._last = cuts.deviance, cuts.thresholds - level
        return cuts

    def expand(self, eta: Array) -> Expansion:
        cuts = self.at(eta)
        return Expansion(cuts.deviance, cuts.down - cuts.up, cuts.upper + cuts.lower, cuts.coupling)


@dataclass(frozen=True, eq=False)
class Cuts:
    """The likelihood at some thresholds.

    Attributes
    ----------
    up, down : ndarray
        How each row pushes the threshold above it, and that below it.
    upper, lower : ndarray
        Its information about each of them.
    """

    grades: Grades
    thresholds: Array
    deviance: float
    up: Array
    down: Array
    upper: Array
    lower: Array

    def _by_grade(self, values: Array) -> Array:
        return np.bincount(self.grades.codes, values)

    def gradient(self) -> Array:
        apart = np.pad(
            self.grades.totals[1:-1] / np.expm1(np.diff(self.thresholds).clip(0, 300)), 1
        )
        return (self._by_grade(self.up) + apart)[:-1] - (self._by_grade(self.down) + apart)[1:]

    def information(self) -> Array:
        links = (
            self.grades.totals[1:-1] / (2 * np.sinh(np.diff(self.thresholds).clip(0, 300) / 2)) ** 2
        )
        own = self._by_grade(self.upper)[:-1] + self._by_grade(self.lower)[1:] + 1e-12
        own += np.append(links, 0.0) + np.append(0.0, links)
        return np.diag(own) - np.diag(links, 1) - np.diag(links, -1)

    def crossed(self, columns: ColumnSums) -> Array:
        """Return minus the information that each threshold shares with some columns."""
        codes, count = self.grades.codes, len(self.grades.totals)
        above, below = (columns.by_group(codes, count, own) for own in (self.upper, self.lower))
        return above[:-1] + below[1:]

    def coupling(self, columns: ColumnSums) -> Array:
        crossed = self.crossed(columns)
        removed = np.linalg.solve(np.linalg.cholesky(self.information()), crossed)
        return pinning_level(
            removed.T @ removed, crossed.sum(axis=0), self.upper.sum() + self.lower.sum()
        )
