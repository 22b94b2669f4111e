"""What every family has, with the answers of an exponential family as the defaults."""

from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np

from panne.design.arrays import Array
from panne.errors import DataError, check_choice
from panne.families.likelihood import Likelihood
from panne.families.links import LINKS
from panne.families.response import Response

FAMILIES: dict[str, type[Family]] = {}


class Law(NamedTuple):
    """The distribution of responses: `unit` times a SciPy one, with an extra mass at zero."""

    distribution: Any
    unit: Any = 1.0
    zero: Any = 0.0

    def quantile(self, share: float) -> Array:
        """Return the value that `share` of the responses do not exceed."""
        rest = np.maximum(share - self.zero, 0.0) / (1 - self.zero)
        return self.distribution.ppf(rest) * self.unit

    def normal_scores(self, response: Array, jitter: Array) -> Array:
        """Return Dunn and Smyth's quantile residuals; `jitter` is uniform, for the steps."""
        from scipy.special import ndtri

        law, zero, values = self.distribution, self.zero, response / self.unit
        if hasattr(law.dist, "pmf"):
            share = law.cdf(np.rint(values)) - jitter * law.pmf(np.rint(values))
        else:
            share = np.where(values > 0, zero + (1 - zero) * law.cdf(values), jitter * zero)
        return ndtri(share.clip(1e-15, 1 - 1e-15))


@dataclass(frozen=True)
class Family:
    """A distribution and a link. The constructor returns the class of the named family.

    Attributes
    ----------
    name, link : str
    parameter : float or None
        τ of a quantile, α of the negative binomial (variance μ + αμ²) or the Tweedie power.
        None for the other families, and for an α or a power that is still to be estimated.
    scale : float or None
        The dispersion, if it is fixed.
    likeliest_scale : float or None
        The dispersion that maximises the likelihood, where the deviance alone does not tell it.
    """

    name: str = "gaussian"
    link: str = "identity"
    parameter: float | None = None
    scale: float | None = None
    likeliest_scale: float | None = None

    default_link: ClassVar[str] = "log"
    canonical_link: ClassVar[str] = ""
    default_parameter: ClassVar[float | None] = None
    parameter_name: ClassVar[str] = ""
    #: The range of the mean.
    means: ClassVar[tuple[float, float]] = (0.0, np.inf)
    #: Whether the dispersion is a parameter of the distribution.
    has_scale: ClassVar[bool] = True
    has_distribution: ClassVar[bool] = True
    #: Whether the inverse link gives the response's mean, or its quantile.
    has_mean: ClassVar[bool] = True
    #: Whether the response is a share of events, and whether it is normal.
    is_binary: ClassVar[bool] = False
    is_normal: ClassVar[bool] = False
    #: What the model describes, and what its loss is called.
    target: ClassVar[str] = "mean"
    loss_name: ClassVar[str] = "Deviance"

    def __new__(cls, name: str = "gaussian", *_: Any, **__: Any) -> Family:
        if cls is Family:
            check_choice("family", name, FAMILIES)
        return object.__new__(FAMILIES[name] if cls is Family else cls)

    def __post_init__(self) -> None:
        check_choice("link", self.link, LINKS)

    def __str__(self) -> str:
        name = self.name.replace("_", " ")
        if self.parameter_name and self.parameter is not None:
            name += f" ({self.parameter_name} = {self.parameter:.4g})"
        return f"{name}, {self.link} link" if self.has_distribution else name

    @property
    def measure(self) -> object:
        """Equal for families whose likelihoods can be compared."""
        return "density"

    @property
    def estimates_scale(self) -> bool:
        """Whether the distribution has a dispersion that the data must tell."""
        return self.has_scale and self.scale is None

    @property
    def can_be_wild(self) -> bool:
        """Whether one response can be far enough out to decide the fit."""
        return self.has_distribution and self.means[1] == np.inf

    @property
    def is_balanced(self) -> bool:
        """Whether a penalised fit moves its intercept to predict the total of the responses."""
        return False

    @property
    def allows_zero(self) -> bool:
        """Whether a response may equal the least mean."""
        return False

    def predictor(self, mean: float) -> float:
        """Apply the link."""
        return mean if self.link == "identity" else float(LINKS[self.link].function(mean))

    def inverse_link(self, eta: Array) -> Array:
        """Apply the inverse link, which may leave the family's range."""
        link = LINKS[self.link]
        if self.link == "identity":
            return eta
        return link.function.inverse(np.clip(eta, *link.finite) if link.finite else eta)

    @property
    def is_bounded(self) -> bool:
        """Whether some linear predictors give no valid mean."""
        link = LINKS[self.link]
        return link.positive or link.means[0] < self.means[0] or link.means[1] > self.means[1]

    def mean(self, eta: Array) -> Array:
        """Return the mean at a linear predictor, within the family's range."""
        mean = self.inverse_link(eta)
        return np.clip(mean, *self.means) if self.is_bounded else mean

    def mean_slope(self, eta: Array) -> Array:
        """Return the derivative of the inverse link."""
        link = LINKS[self.link]
        if self.link == "identity":
            return np.ones_like(eta)
        return link.function.inverse_deriv(np.clip(eta, *link.finite) if link.finite else eta)

    def variance(self, mean: Array) -> Array:
        """Return the variance of a response of weight 1 and dispersion 1."""
        raise NotImplementedError

    def unit_deviance(self, y: Array, mean: Array) -> Array:
        """Return each row's deviance at weight 1."""
        raise NotImplementedError

    def saturated(self, y: Array, weights: Array, scale: float) -> float:
        """Return the log-likelihood of a perfect fit, without any ``-log(2π scale) / 2`` a row."""
        return np.nan

    def log_likelihood(self, saturated: float, deviance: float, rows: int) -> float:
        """Return the log-likelihood, at the mean deviance if the dispersion is estimated."""
        if not self.has_scale:
            return saturated - deviance / 2
        if self.scale is not None:
            return saturated - (rows * np.log(2 * np.pi * self.scale) + deviance / self.scale) / 2
        return saturated - rows * (np.log(2 * np.pi * max(deviance / rows, 1e-300)) + 1) / 2

    def law(self, mean: Array, variance: Array, weights: Array) -> Any:
        """Return a `Law` of the family's kind, with a variance that may exceed its own."""
        raise NotImplementedError

    def likelihood(self, response: Response, penalised: bool) -> Likelihood:
        """Return the objective of a fit, which is `penalised` if it has ``s()`` terms."""
        return Likelihood(self, response, penalised)

    def check(self, response: Response) -> None:
        """Refuse a response that the family cannot describe."""
        size, (low, high) = max(-response.least, response.most), self.means
        if size and not 1e-145 < size < 1e145:
            raise DataError(
                f"The response is of the order of {size:.0e}, so its square is out of the range "
                "of floating-point numbers. Give it in other units."
            )
        outside = response.negative + response.zeros * (not self.allows_zero) if low == 0 else 0
        outside += response.above_one if high == 1 else 0
        if outside:
            wanted = "0 or more" if self.allows_zero else "positive"
            raise DataError(
                f"The {self.name} family needs a response that is "
                f"{'between 0 and 1' if high == 1 else wanted}, but {outside} of {response.rows} "
                "rows are not."
            )
        if response.most == low or response.least == high:
            raise DataError(
                f"The response is {response.most:.0f} in every row, so there is nothing to fit."
            )
        if self.link != "identity" and response.mean <= 0:
            raise DataError(f"The {self.link} link needs a response with a positive mean.")
