"""The objective of a fit, as the scores and weights of a Newton step."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self

import numpy as np

from panne.design.arrays import Array
from panne.families.links import LINKS
from panne.families.response import Response

if TYPE_CHECKING:
    from panne.families.family import Family

type Totals = dict[str, float]


_PEAK, _HALF = 10.0, float(np.log(0.5))


class Working(NamedTuple):
    """Rows at a linear predictor.

    Attributes
    ----------
    score, weight : ndarray
        Minus half the first derivative of the objective, and half its curvature; None for ones.
    totals : dict
        Sums: the ``objective``, ``pearson``'s statistic, the ``information`` or weight, the
        ``information_squares`` and the ``score_squares``; then the family's own.
    spread : ndarray or None
        The log size of each residual, where the scores do not show it.
    coupling : Coupling or None
        Where the rows are not independent given the predictor; see `coupled`.
    """

    score: Array
    weight: Array | None
    totals: Totals
    spread: Array | None = None
    coupling: Any = None


class Dispersion(NamedTuple):
    """The variance of the scores over their weights, and the range that the family allows it."""

    value: float
    least: float
    most: float


def totals_of(score: Array, weight: Array, objective: float, pearson: float) -> Totals:
    """Return the sums that every likelihood has."""
    return {
        "objective": objective,
        "pearson": pearson,
        "information": float(weight.sum()),
        "information_squares": float(weight @ weight),
        "score_squares": float(score @ score),
    }


@dataclass(frozen=True)
class Likelihood:
    """A family's deviance, with the parameters that the fit learns beside the mean.

    Attributes
    ----------
    penalised : bool
        Whether the model has ``s()`` terms. Without them it is a plain GLM.
    shrinkage : float
        How far each response is moved towards the mean of all: a prior of pseudo-observations,
        which keeps the optimum off the edge of the range.
    expected : bool
        Whether the weights are the expected information even where Newton's method needs more.
    held : bool
        Whether its own parameters are no longer fitted, as along a path of deviances.
    mixed : bool
        Whether the model has random effects.
    heaviest : float
        The most that a prior weight counts for while terms are chosen and tested.
    stands_for : Likelihood or None
        That of the estimate, if this one only chooses its terms and priors.
    prior_means : ndarray or None
        The means of some rows under the parametric terms alone. They replace the mean of all in
        `shrinkage`, which would shrink the parametric coefficients too.
    """

    family: Family
    response: Response
    penalised: bool
    shrinkage: float = 0.0
    expected: bool = False
    held: bool = False
    mixed: bool = False
    heaviest: float = np.inf
    stands_for: Likelihood | None = None
    prior_means: Array | None = None

    #: Whether the objective is exactly quadratic in the linear predictor.
    is_quadratic: ClassVar[bool] = False
    #: Whether it is close enough to quadratic within a few rows to judge fine structure there.
    resolves_detail: ClassVar[bool] = True
    #: Whether its residuals are on the response's scale, so that their spread can be carried on.
    shows_noise: ClassVar[bool] = True
    #: Whether the estimate itself gains from weighting the rows by their spread.
    keeps_variance_function: ClassVar[bool] = False

    @property
    def has_fixed_weights(self) -> bool:
        return False

    @property
    def can_separate(self) -> bool:
        """Whether responses lie on the edge of the range, where the optimum may be infinite."""
        return bool(self.response.zeros) and self.family.allows_zero

    @property
    def events(self) -> float:
        """The number of observations that keep the mean off that edge."""
        return self.response.rows - self.response.zeros

    def regularised(self) -> Self:
        """Add one event in all, spread evenly over the rows, if responses lie on the edge."""
        return replace(self, shrinkage=1 / (self.events + 1)) if self.can_separate else self

    def compute_prior_means(self, eta: Array) -> Array:
        """Return the `prior_means` of some rows, whose parametric predictor is `eta`."""
        limits = LINKS[self.family.link].accurate
        return self.family.inverse_link(eta.clip(*limits) if limits else eta)

    def sum_prior_deviance(self, eta: Array, prior: Array | None) -> float:
        """Return the deviance of the pseudo-observations of some rows at `eta`."""
        with np.errstate(all="ignore"):
            return self.shrinkage * self._sum_deviances(self._prior_center, eta, prior)

    @property
    def _prior_center(self) -> Any:
        return self.response.mean if self.prior_means is None else self.prior_means

    def stages(self) -> list[Likelihood]:
        """Return the likelihoods to search with in turn; the last is `final` or leads to it."""
        return [self]

    def final(self) -> Likelihood:
        """Return the likelihood of the estimate, once this one has chosen terms and priors."""
        if self.stands_for is not None:
            return self.stands_for.regularised()
        return self if self.heaviest == np.inf else replace(self, heaviest=np.inf)

    def aimed_at(self, stage: Likelihood) -> Likelihood:
        """Return the likelihood of a later stage, with what this one has learnt."""
        return replace(self, family=stage.family)

    def drift(self, bend: float, totals: Totals) -> float:
        """Return about how much a step of this curvature changes the weights, as a share."""
        if self.has_fixed_weights:
            return 0.0
        relative = self.family.link in ("identity", "sqrt", "inverse", "inverse_squared")
        return (
            np.inf if relative or self.family.is_bounded else (bend / totals["information"]) ** 0.5
        )

    def sharper(self) -> Self | None:
        """Return the next step towards the exact objective of a plain GLM, if there is one."""
        return replace(self, shrinkage=self.shrinkage / 30) if self.shrinkage > 1e-7 else None

    def updated(self, totals: Totals, edf: float, tolerance: float) -> Self:
        """Return the likelihood with its own parameters fitted; itself if they hardly move."""
        return self

    def for_inference(self) -> Self:
        """Return the likelihood whose weights give standard errors."""
        return replace(self, expected=True) if self.family.is_bounded else self

    def score_variance(self, totals: Totals) -> float | None:
        """Return the variance of a score of prior weight 1, if it does not follow its weight."""
        return None

    def details(self) -> dict[str, float]:
        """Return what `at_solution` needs to know."""
        return {"shrinkage": self.shrinkage} if self.shrinkage else {}

    def at_solution(self, details: dict[str, float]) -> Self:
        """Return the likelihood with which to test the terms of a finished fit."""
        shrinkage = details.get("shrinkage", self.regularised().shrinkage)
        return replace(self, shrinkage=shrinkage).for_inference()

    def expand(self, y: Array, eta: Array, prior: Array | None, precision: Array | None) -> Working:
        """Expand the objective in each row; `precision` is one over its relative variance."""
        if prior is not None and self.heaviest < np.inf:
            prior = np.minimum(prior, self.heaviest)
        if precision is not None:
            prior = precision if prior is None else prior * precision
        shrunk = y + self.shrinkage * (self._prior_center - y) if self.shrinkage else y
        with np.errstate(all="ignore"):  # a step out of the valid range shows as NaN
            working = self._expand(shrunk, eta, prior)
            if self.held and self.shrinkage:
                working.totals["deviance"] = self._sum_deviances(y, eta, prior)
        return working

    def _sum_deviances(self, y: Any, eta: Array, prior: Array | None) -> float:
        deviances = self.family.unit_deviance(y, self.family.mean(eta))
        return float(deviances.sum() if prior is None else prior @ deviances)

    def _expand(self, y: Array, eta: Array, prior: Array | None) -> Working:
        family, link = self.family, LINKS[self.family.link]
        inside = eta.clip(*link.accurate) if link.accurate else eta
        mean = family.inverse_link(inside)
        residual, variance = y - mean, family.variance(mean)
        weighted = residual if prior is None else prior * residual
        if family.link == family.canonical_link:
            score, weight = weighted, variance
        else:
            slope = family.mean_slope(inside)
            score, weight = weighted * (slope / variance), slope * (slope / variance)
            if family.is_bounded and not self.expected:
                # Near the edge of the range the observed information can far exceed the expected.
                change = (1 - family.variance(mean * (1 - 1e-7)) / variance) / (1e-7 * mean)
                bend = link.function.inverse_deriv2(inside) / (slope * slope)
                weight *= np.maximum(1 + residual * (change - bend), 1.0)
        deviances = family.unit_deviance(y, mean)
        objective = float(deviances.sum() if prior is None else prior @ deviances)
        if inside is not eta:  # beyond that, the objective goes on with the same slope
            objective += 2 * float(score @ (inside - eta))
        if family.is_bounded and len(y):
            low, high = family.means
            valid = low < mean.min() and mean.max() < high and (not link.positive or eta.min() > 0)
            objective = objective if valid else np.nan
        weight = weight if prior is None else weight * prior
        totals = totals_of(score, weight, objective, float(weighted @ (residual / variance)))
        return Working(score, weight, totals)

    def _from_scores(self, totals: Totals, edf: float) -> float:
        """Return the variance of the summed score over its information.

        The fit draws the scores towards zero, most of all those of heavy rows.
        """
        rows, information = self.response.rows, totals["information"] + 1e-300
        edf = min(edf * self.response.copies, rows - 0.5)
        uneven = edf * max(totals["information_squares"] / information / information - 1 / rows, 0)
        return totals["score_squares"] / information * (1 + uneven) / (1 - edf / rows)

    def _pearson(self, totals: Totals, edf: float) -> float:
        return totals["pearson"] / max(self.response.rows - edf, 0.5)

    def dispersion(self, totals: Totals, edf: float) -> Dispersion:
        """Return the dispersion that selection, bands and tests use."""
        if (fixed := self.family.scale) is not None:
            return Dispersion(fixed, fixed, fixed)
        return self._estimated_dispersion(totals, edf)

    def scale(self, totals: Totals, edf: float) -> tuple[float, list[str]]:
        """Return the dispersion of one response, and what the summary must say about it."""
        if self.family.scale is not None:
            return self.family.scale, []
        return self._estimated_scale(totals, edf)

    def _estimated_dispersion(self, totals: Totals, edf: float) -> Dispersion:
        if not self.penalised:
            return Dispersion(self._pearson(totals, edf), 0.0, np.inf)
        return Dispersion(self.response.copies * self._from_scores(totals, edf), 0.0, np.inf)

    def _estimated_scale(self, totals: Totals, edf: float) -> tuple[float, list[str]]:
        return self._pearson(totals, edf), []


@dataclass(frozen=True)
class LogCounts(Likelihood):
    """Least squares on the logarithms of counts, as a start for their own likelihood."""

    shows_noise = False

    @property
    def can_separate(self) -> bool:
        return False

    def aimed_at(self, stage: Likelihood) -> Likelihood:
        return stage.regularised()

    def _expand(self, y: Array, eta: Array, prior: Array | None) -> Working:
        # A zero says only that the mean is small, so below a half the loss is Poisson's.
        empty = (y == 0) & (eta < _HALF)
        mean, residual = np.exp(np.minimum(eta, 0.0)), np.log(y + 0.5) - eta
        residual = np.where(y == 0, np.where(empty, -mean, residual - 0.5), residual)
        losses = np.where(empty, 2 * mean - 0.75, residual**2)
        prior = np.ones(len(y)) if prior is None else prior
        score, weight = prior * residual, prior * np.where(empty, mean, 1.0)
        objective = float(prior @ losses)
        pearson = float(prior @ np.where(empty, mean, residual**2))
        return Working(score, weight, totals_of(score, weight, objective, pearson))


@dataclass(frozen=True)
class CountLikelihood(Likelihood):
    """Of counts, whose dispersion is 1 unless they clearly vary more."""

    @property
    def events(self) -> float:
        response = self.response
        counted = response.total if response.fractions else response.mean * response.rows
        return max(super().events, 0.0 if self._is_quasi else counted)

    def stages(self) -> list[Likelihood]:
        # Beside a flat mean a tall peak passes for overdispersion, which then hides every term.
        response, family = self.response, self.family
        is_peaked = response.most > max(_PEAK * response.mean, 10 * _PEAK)
        if is_peaked and family.link == "log" and not response.fractions and family.scale is None:
            return [LogCounts(family, response, self.penalised), self._for_peaks()]
        return [self]

    def _for_peaks(self) -> Likelihood:
        """Return the likelihood that chooses the terms if a few counts dwarf the others."""
        return self

    @property
    def _is_quasi(self) -> bool:
        """Whether the response is no count at all, and has a dispersion like any other."""
        return self.penalised and bool(self.response.fractional_totals)

    @property
    def _nominal(self) -> float:
        # A count cannot be less than one observation, so small weights are sampling weights.
        is_count = self.penalised and not self.response.fractions
        return min(self.response.typical_weight, 1.0) if is_count else 1.0

    @property
    def _is_table(self) -> bool:
        return self.response.is_table and not self.response.fractions

    def _excess(self, totals: Totals, edf: float) -> float:
        """Return the dispersion if it is clearly above the nominal one, and else that one."""
        if self._is_table:
            df = max(self.response.weight - edf, 1.0)
            excess = totals["pearson"] / df - 1
            return 1 + excess * np.clip(excess / np.sqrt(2 / df) - 1.5, 0, 1)
        nominal, information = self._nominal, totals["information"] + 1e-300
        excess = self._from_scores(totals, edf) / nominal - 1
        variance = (2 * totals["information_squares"] / information + nominal) / information
        # The allowance for heavy rows multiplies the estimate's error too, so it is no evidence.
        seen = totals["score_squares"] / information / nominal
        seen = min(seen / max(1 - edf / self.response.rows, 0.1) - 1, excess)
        return nominal * (1 + excess * np.clip(seen / np.sqrt(variance) - 1.5, 0, 1))

    def _estimated_dispersion(self, totals: Totals, edf: float) -> Dispersion:
        if self._is_quasi:
            return super()._estimated_dispersion(totals, edf)
        if not self.penalised:
            return Dispersion(1.0, 1.0, 1.0)
        if self._is_table:
            value = self._excess(totals, edf)
            return Dispersion(value, value, value)
        value = self.response.copies * self._excess(totals, edf)
        return Dispersion(value, self._nominal, np.inf if value > self._nominal else value)

    def _estimated_scale(self, totals: Totals, edf: float) -> tuple[float, list[str]]:
        if self._is_quasi:
            return super()._estimated_scale(totals, edf)
        # Sampling weights raise the variance of the sums, but not that of one response.
        scale = max(min(self._excess(totals, edf), self._pearson(totals, edf)), self._nominal)
        ratio = scale / self._nominal
        if ratio < 1.005:
            return scale if self.penalised else 1.0, []
        found = f"The counts vary {ratio:.3g} times as much as the {self.family.name} family allows"
        if self.penalised:
            return scale, [f"{found}; the fit and its intervals allow for that."]
        return 1.0, [f"{found}; these standard errors, as in a plain GLM, do not allow for that."]
