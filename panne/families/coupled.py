"""Likelihoods that are no sum over rows in one predictor, so that a fit holds all rows at once.

Whatever else such a likelihood has, a baseline hazard, thresholds or other predictors, is
maximised out. That leaves a weight for each row, less a part that couples the rows.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import ClassVar, NamedTuple, NoReturn, Protocol, Self

import numpy as np

from panne.design.arrays import Array, Design
from panne.errors import OptionError
from panne.families.binomial import Bernoulli
from panne.families.family import Family
from panne.families.likelihood import Likelihood, Working, totals_of
from panne.families.response import Response

WIDEST = 5.0  # the prior deviation of a predictor's root mean square, which keeps it finite


class ColumnSums(Protocol):
    """Some columns, of which only weighted sums over the rows are needed."""

    def by_group(self, groups: Array, count: int, weight: Array) -> Array:
        """Return a row of sums for each of `count` groups."""

    def against(self, matrix: Array, weight: Array) -> Array:
        """Return ``matrix.T @ diag(weight) @ columns``."""


class Matrix(NamedTuple):
    """`ColumnSums` of an array."""

    values: Array

    def by_group(self, groups: Array, count: int, weight: Array) -> Array:
        from scipy.sparse import csc_array

        rows = len(groups)
        return csc_array((weight, groups, np.arange(rows + 1)), (count, rows)) @ self.values

    def against(self, matrix: Array, weight: Array) -> Array:
        return matrix.T @ (self.values * weight[:, None])


#: What the information of some columns lacks of their weighted cross-products.
type Coupling = Callable[[ColumnSums], Array]


class Expansion(NamedTuple):
    """Minus twice the log-likelihood at a predictor, with each row's score and weight."""

    deviance: float
    score: Array
    weight: Array
    coupling: Coupling | None = None


class Objective(Protocol):
    """A log-likelihood of the linear predictor in all rows."""

    def expand(self, eta: Array) -> Expansion: ...


def pinning_level(removed: Array, level: Array, total: float) -> Array:
    """Return a coupling that leaves a constant its information, although any constant fits alike.

    The other columns keep their exact information, and Newton's steps leave the constant alone.
    """
    return removed - np.outer(level, level) / (total + 1e-300)


@dataclass(frozen=True)
class Whole(Response):
    """The sums of a response, with the objective of all its rows."""

    objective: Objective | None = None

    def expand(self, eta: Array) -> Expansion:
        assert self.objective is not None
        with np.errstate(all="ignore"):  # a step that will be refused shows as NaN
            return self.objective.expand(eta)


class Coupled(Family):
    """A family whose linear predictor has no mean response to go with it."""

    has_scale, has_mean = False, False
    #: How `prepare` reads the response.
    role: ClassVar[str] = "numeric"
    #: Whether a baseline takes the place of the intercept.
    has_baseline: ClassVar[bool] = False

    @property
    def can_be_wild(self) -> bool:
        return False

    @property
    def measure(self) -> object:
        return self.name

    def predictor(self, mean: float) -> float:
        return 0.0

    def objective(self, design: Design, exact: bool = True) -> Objective:
        """Return the likelihood of these rows; unless `exact`, its information may be rough."""
        raise NotImplementedError

    def compared(self, design: Design) -> Design:
        """Return a design whose ordinary columns vary only as far as the likelihood can tell."""
        return design

    def whole(self, response: Response, design: Design) -> Whole:
        """Add the objective to the sums of a response."""
        sums = vars(replace(response, fractions=0, fractional_totals=0))
        objective = self.objective(design, not design.terms)
        return Whole(**sums, objective=objective)

    def likelihood(self, response: Response, penalised: bool) -> Likelihood:
        assert isinstance(response, Whole)
        return CoupledLikelihood(self, response, penalised)

    def check(self, response: Response) -> None:
        """Leave the checks to `objective`, which sees the rows."""

    def variance(self, mean: Array) -> Array:
        self.refuse("What rests on the variance of the response")

    def unit_deviance(self, y: Array, mean: Array) -> Array:
        self.refuse("What rests on the deviance of a single row")

    def law(self, mean: Array, variance: Array, weights: Array) -> NoReturn:
        self.refuse("What rests on the distribution of the response")

    def refuse(self, what: str) -> NoReturn:
        """Say that something is not defined for this family."""
        raise OptionError(f"{what} is not available for the {self.name} family.")


@dataclass(frozen=True)
class CoupledLikelihood(Bernoulli):
    """An `Objective` as the engine takes it. Weights count as those of a binary response do."""

    response: Whole

    @property
    def can_separate(self) -> bool:
        return True

    def regularised(self) -> Self:
        return replace(self, shrinkage=WIDEST**-2)

    def sum_prior_deviance(self, eta: Array, prior: Array | None) -> float:
        return self.shrinkage * self._nominal * float(eta.var())

    def stages(self) -> list[Likelihood]:
        return [self]

    def expand(self, y: Array, eta: Array, prior: Array | None, precision: Array | None) -> Working:
        return self.working(self.response.expand(eta), eta, prior)

    def working(self, expansion: Expansion, eta: Array, prior: Array | None) -> Working:
        """Add the prior that keeps the predictor finite, and the totals."""
        (deviance, score, weight, coupling), rows = expansion, len(eta)
        objective = deviance
        if self.shrinkage:
            ridge = self.shrinkage * self._nominal / rows
            objective += self.sum_prior_deviance(eta, prior)
            score, weight = score - ridge * (eta - eta.mean()), weight + ridge
        totals = totals_of(score, weight, objective, 0.0)
        # Pearson's own statistic would divide by weights that can be 0.
        totals["pearson"] = rows * totals["score_squares"] / (totals["information"] + 1e-300)
        return Working(score, weight, totals | {"deviance": deviance}, coupling=coupling)
