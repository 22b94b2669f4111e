"""What every distribution with several linear predictors has."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
from scipy.special import expit

from panne.design.arrays import Array
from panne.errors import DataError

INVERSES: dict[str, Callable[[Array], Array]] = {
    "identity": np.asarray,
    "log": np.exp,
    "logit": expit,
}


class Distribution:
    """The distribution of each row's response, given its linear predictors `eta`.

    A predictor that is the same in every row may be a single number. Derivatives are with respect
    to the predictors, which are numbered in the order of `links`.
    """

    title: ClassVar[str]
    #: As of a `Family`: equal where likelihoods can be compared.
    measure: ClassVar[str] = "density"
    #: The link of each parameter, by its name.
    links: ClassVar[dict[str, str]]
    #: The parameters that cannot have a formula.
    constants: ClassVar[tuple[str, ...]] = ()
    #: Whether the responses are whole numbers.
    is_discrete: ClassVar[bool] = False
    #: Whether the information about the first predictor does not depend on that predictor.
    has_even_information: ClassVar[bool] = False

    def __init__(self, eta: Sequence[Array]) -> None:
        self.eta = list(eta)

    @cached_property
    def parameters(self) -> list[Array]:
        pairs = zip(self.links.values(), self.eta, strict=True)
        return [INVERSES[link](eta) for link, eta in pairs]

    @classmethod
    def is_location(cls, k: int) -> bool:
        """Say whether a predictor is in the units of the response; the next is then its scale."""
        return k == 0 and cls.links.get("mu") == "identity"

    @classmethod
    def check(cls, y: Array) -> None:
        """Refuse responses that the distribution cannot have."""

    @classmethod
    def start(cls, y: Array, weights: Array) -> list[float]:
        """Return constant predictors that roughly fit some responses."""
        raise NotImplementedError

    def log_density(self, y: Array) -> Array:
        raise NotImplementedError

    def score(self, k: int, y: Array) -> Array:
        """Return the derivative of `log_density`."""
        raise NotImplementedError

    def information(self, j: int, k: int) -> Any:
        """Return the expected product of two scores, for ``j <= k``."""
        raise NotImplementedError

    def mean(self) -> Array:
        return self.parameters[0]

    def cdf(self, y: Array) -> Array:
        raise NotImplementedError

    def quantile(self, share: Any) -> Array:
        raise NotImplementedError

    def varying(self, k: int, y: Array) -> Callable[[Array], tuple[Array, Array, Array]]:
        """Return the log density, score and information as a function of one predictor."""

        def expand(eta: Array) -> tuple[Array, Array, Array]:
            moved = type(self)([*self.eta[:k], eta, *self.eta[k + 1 :]])
            return moved.log_density(y), moved.score(k, y), moved.information(k, k)

        return expand

    def observed(self, j: int, k: int, y: Array) -> Array:
        """Return minus a second derivative of `log_density`, from differences of a score."""
        step = 1e-4 * (self.parameters[1] if self.is_location(j) else 1.0)
        ends = self.eta[j] - step, self.eta[j] + step
        low, high = (type(self)([*self.eta[:j], e, *self.eta[j + 1 :]]).score(k, y) for e in ends)
        return (low - high) / (ends[1] - ends[0])


def moments(y: Array, weights: Array) -> tuple[float, float]:
    """Return the mean and the standard deviation of a response that must vary."""
    if y.min() == y.max():
        raise DataError(f"The response is {y[0]:g} in every row, so it has no spread to fit.")
    mean = float(np.average(y, weights=weights))
    unit = np.abs(y - mean).max()
    return mean, float(unit * np.sqrt(np.average(((y - mean) / unit) ** 2, weights=weights)))


def require(valid: Array, family: str, wanted: str, advice: str = "") -> None:
    """Refuse the responses that are not `valid`."""
    if wrong := len(valid) - np.count_nonzero(valid):
        raise DataError(
            f"The {family} family needs a response that is {wanted}, but {wrong:,} of "
            f"{len(valid):,} rows are not. {advice}".strip()
        )


def trigamma_excess(x: Array) -> Array:
    """Return the trigamma function less ``1 / x``, to six digits and far faster than SciPy's."""
    u = 1 / (x + 4)
    tail = u * u * (1 / 2 + u * (1 / 6 - u * u * (1 / 30 - u * u / 42)))
    return tail + sum(1 / ((x + j) * (x + j) * (x + j + 1)) for j in range(4))
