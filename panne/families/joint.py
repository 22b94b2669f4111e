"""The likelihood of several linear predictors, and that of each given the others."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from panne.design.arrays import Array, Design
from panne.families.coupled import WIDEST, Coupled, CoupledLikelihood, Coupling, Expansion
from panne.families.distributions import DISTRIBUTIONS, Distribution, Multinomial
from panne.families.likelihood import Dispersion, Likelihood, Totals, Working
from panne.families.links import LINKS
from panne.families.response import Response


class Joint(Coupled):
    """A family that has several linear predictors, whatever its formulas."""

    default_link = "identity"

    def __str__(self) -> str:
        return DISTRIBUTIONS[self.name].title

    @property
    def role(self) -> str:  # type: ignore[override]
        return "categories" if self.name == "multinomial" else "numeric"

    @property
    def measure(self) -> object:
        return DISTRIBUTIONS[self.name].measure


@dataclass(frozen=True)
class Parameter(Coupled):
    """One parameter of a distribution, or a class's ``odds``, as the family of its predictor."""

    @property
    def has_mean(self) -> bool:  # type: ignore[override]
        return self.name != "odds"

    @property
    def means(self) -> tuple[float, float]:  # type: ignore[override]
        return LINKS[self.link].means

    @property
    def target(self) -> str:  # type: ignore[override]
        return self.name

    @property
    def is_bounded(self) -> bool:
        return False


@dataclass(frozen=True, eq=False)
class JointLikelihood:
    """A distribution's likelihood in some rows, with what keeps its maximum finite.

    Attributes
    ----------
    centres : tuple of ndarray
        Where each predictor starts: a constant, plus its offset.
    is_bounded : bool
        Whether a wide prior draws the predictors there, and keeps `sigma` above zero.
    blur : ndarray or float
        The variance of each row's fitted `mu`, as `sigma` would count it. It is added to the
        squared residual, which allows for what `mu` has fitted, as REML does.
    floor : float
        What is added likewise, so that rows with the same response leave `sigma` above zero. Both
        are shares of the square of the `sigma` that the fit starts from.
    """

    kind: type[Distribution]
    y: Array
    weights: Array
    centres: tuple[Array, ...]
    is_bounded: bool = False
    blur: Any = 0.0
    floor: float = 1e-16

    @classmethod
    def of(cls, kind: type[Distribution], designs: Sequence[Design]) -> JointLikelihood:
        y, weights = designs[0].response, designs[0].prior_weights()
        kind.check(y)
        centres = [
            np.array([start]) if own.offset is None else start + own.offset - own.offset.mean()
            for start, own in zip(kind.start(y, weights), designs, strict=True)
        ]
        return cls(kind, y, weights, tuple(centres))

    @cached_property
    def typical_weight(self) -> float:
        return float(self.weights @ self.weights / self.weights.sum())

    def ridge(self, k: int) -> float:
        """Return the precision with which each row's predictor is drawn to its centre."""
        is_drawn = self.is_bounded and not self.kind.is_location(k)
        return is_drawn * min(self.typical_weight, 1.0) / WIDEST**2 / len(self.y)

    def has_floor(self, k: int) -> bool:
        return self.is_bounded and k == 1 and "sigma" in self.kind.links

    def prior(self, k: int, eta: Array) -> tuple[float, Any]:
        """Return what a predictor adds to the deviance, and to each row's score."""
        if not (ridge := self.ridge(k)):
            return 0.0, 0.0
        away = eta - self.centres[k]
        value, score = ridge * float(np.mean(away * away)) * len(self.y), -ridge * away
        if self.has_floor(k):
            share = self.weights * (self.blur + self.floor) * np.exp(-2 * away)
            value, score = value + float(share.sum()), score + share
        return value, score

    def blurred(self, at: Distribution, variances: Array) -> Self:
        """Allow for the posterior variances of `mu`."""
        if not self.has_floor(1):
            return self
        ratios = variances * at.information(0, 0) * np.exp(2 * (at.eta[1] - self.centres[1]))
        return replace(self, blur=ratios)

    def objective(self, at: Distribution) -> float:
        """Return the deviance with the priors' part."""
        priors = sum(self.prior(k, eta)[0] for k, eta in enumerate(at.eta))
        return priors - 2 * float(self.weights @ at.log_density(self.y))

    def score(self, at: Distribution, k: int) -> Array:
        return self.weights * at.score(k, self.y) + self.prior(k, at.eta[k])[1]

    def weight(self, at: Distribution, j: int, k: int, observed: bool = False) -> Array | None:
        """Return each row's information about two predictors; None if it has none."""
        j, k = sorted((j, k))
        own = at.observed(j, k, self.y) if observed else at.information(j, k)
        if j != k:
            return self.weights * own if np.any(own) else None
        return self.weights * own + self.ridge(k)


@dataclass(frozen=True, eq=False)
class Given:
    """The `Objective` of predictor `k` while the others stay as they are `at` a distribution."""

    joint: JointLikelihood
    at: Distribution
    k: int
    coupling: Coupling | None = None

    @cached_property
    def _varying(self) -> Any:
        return self.at.varying(self.k, self.joint.y)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_varying"}

    def expand(self, eta: Array, precision: Array | None = None) -> Expansion:
        joint, (logs, score, information) = self.joint, self._varying(eta)
        weights = joint.weights if precision is None else joint.weights * precision
        penalty, pull = joint.prior(self.k, eta)
        weight = weights * information + joint.ridge(self.k)
        return Expansion(
            penalty - 2 * float(weights @ logs), weights * score + pull, weight, self.coupling
        )


@dataclass(frozen=True)
class Conditional(Parameter):
    """The family with which the engine fits one predictor.

    Attributes
    ----------
    is_free : bool
        Whether the scores may vary less than their weights, or unevenly, as they do until the
        other predictors have been fitted.
    """

    given: Any = field(default=None, compare=False)
    is_free: bool = False

    @classmethod
    def of(
        cls,
        joint: JointLikelihood,
        at: Distribution,
        k: int,
        is_free: bool = False,
        coupling: Any = None,
    ) -> Conditional:
        link = list(at.links.values())[k] if at.links else "logit"
        return cls("given", link, scale=1.0, given=Given(joint, at, k, coupling), is_free=is_free)

    @property
    def has_scale(self) -> bool:  # type: ignore[override]
        return not self.given.at.is_discrete

    def predictor(self, mean: float) -> float:
        return float(self.given.at.eta[self.given.k].mean())

    def objective(self, design: Design, exact: bool = True) -> Given:
        return self.given

    def likelihood(self, response: Response, penalised: bool) -> Likelihood:
        return ConditionalLikelihood(self, replace(response, objective=self.given), penalised)  # type: ignore[call-arg, arg-type]


@dataclass(frozen=True)
class ConditionalLikelihood(CoupledLikelihood):
    """That of one predictor. Its dispersion is 1, unless the scores vary more than they should."""

    family: Conditional

    @property
    def can_separate(self) -> bool:
        return False

    def regularised(self) -> Self:
        return self

    @property
    def has_fixed_weights(self) -> bool:
        given = self.family.given
        return given.k == 0 and given.at.has_even_information

    def expand(self, y: Array, eta: Array, prior: Array | None, precision: Array | None) -> Working:
        with np.errstate(all="ignore"):
            return self.working(self.family.given.expand(eta, precision), eta, prior)

    def dispersion(self, totals: Totals, edf: float) -> Dispersion:
        if isinstance(self.family.given.at, Multinomial):
            return self._estimated_dispersion(totals, edf)
        value = self.response.copies * self._from_scores(totals, edf)
        if self.family.is_free:
            return Dispersion(value, 0.0, np.inf)
        value = max(value, self._nominal) if self.penalised else 1.0
        return Dispersion(value, value, value)
