"""The links: statsmodels' functions, and where each can be used."""

import functools
from typing import Any, NamedTuple

import numpy as np


class Link(NamedTuple):
    """A link, by the name of its class in statsmodels.

    Attributes
    ----------
    means : tuple
        The range of its inverse.
    finite, accurate : tuple
        The linear predictors between which the mean differs from its bounds in floating point,
        and between which its distance to them has five digits.
    positive : bool
        Whether the linear predictor must be positive.
    distribution : str or None
        SciPy's name of the distribution function that is its inverse.
    """

    statsmodels: str
    means: tuple[float, float] = (0.0, 1.0)
    finite: tuple[float, float] | None = None
    accurate: tuple[float, float] | None = None
    positive: bool = False
    distribution: str | None = None

    @property
    def function(self) -> Any:
        """The statsmodels link."""
        return _function(self.statsmodels)


@functools.cache
def _function(name: str) -> Any:
    # Imported on first use: it takes longer than most Gaussian fits.
    from statsmodels.genmod.families import links

    return getattr(links, name)()


_POSITIVE = (0.0, np.inf)
LINKS = {
    "identity": Link("Identity", (-np.inf, np.inf)),
    "log": Link("Log", _POSITIVE, (-300.0, 300.0), (-100.0, 100.0)),
    "logit": Link("Logit", finite=(-36.0, 36.0), accurate=(-36.0, 25.0)),
    "probit": Link("Probit", finite=(-8.0, 8.0), accurate=(-8.0, 6.5), distribution="norm"),
    "cauchy": Link("Cauchy", distribution="cauchy"),
    "cloglog": Link("CLogLog", finite=(-36.0, 3.5), accurate=(-25.0, 3.2)),
    "loglog": Link("LogLog", finite=(-3.5, 36.0), accurate=(-3.5, 25.0)),
    "logc": Link("LogC", (-np.inf, 1.0), (-36.0, 300.0), (-25.0, 100.0)),
    "sqrt": Link("Sqrt", _POSITIVE, positive=True),
    "inverse": Link("InversePower", _POSITIVE, positive=True),
    "inverse_squared": Link("InverseSquared", _POSITIVE, positive=True),
}
