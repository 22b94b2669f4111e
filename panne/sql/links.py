"""From the linear predictor, which is long and so is written once, to the mean."""

import math

import numpy as np

from panne.families import Family
from panne.families.links import LINKS
from panne.sql.arithmetic import case, clipped, number, polynomial
from panne.sql.dialects import Dialect, Unwritable
from panne.sql.functions import apply_function

_INVERSES = {
    "identity": "{0}",
    "log": "EXP({0})",
    "logit": "(1 / (1 + EXP(-{0})))",
    "cauchy": f"(0.5e0 + ATAN({{0}}) / {number(math.pi)})",
    "cloglog": "(1 - EXP(-EXP({0})))",
    "loglog": "EXP(-EXP(-{0}))",
    "logc": "(1 - EXP({0}))",
    "inverse": "(1 / NULLIF({0}, 0))",
}
_TAIL_DEGREE = 24  # gives the normal tail twelve digits


def mean(dialect: Dialect, family: Family, eta: str) -> str:
    """Write `Family.mean`."""
    if limits := LINKS[family.link].finite:
        eta = clipped(dialect, eta, *limits)
    if family.link == "inverse_squared":
        return f"(1 / SQRT(NULLIF({clipped(dialect, eta, 0, math.inf)}, 0)))"
    if family.link == "probit":
        value = dialect.let.format(name="panne_eta", value=eta, body=_normal_cdf("panne_eta"))
    elif family.link == "sqrt":
        value = apply_function(dialect, "square", eta)
    elif family.link in _INVERSES:
        value = _INVERSES[family.link].format(eta)
    else:
        raise Unwritable("it has no translation")
    return clipped(dialect, value, *family.means) if family.is_bounded else value


def _normal_cdf(z: str) -> str:
    """Interpolate the logarithm of the tail, since most databases have no error function."""
    from scipy.special import log_ndtr

    half = np.ptp(LINKS["probit"].finite or ()) / 4
    series = np.polynomial.chebyshev.chebinterpolate(
        lambda u: log_ndtr(-half * (u + 1)), _TAIL_DEGREE
    )
    powers = np.polynomial.chebyshev.cheb2poly(series)[::-1]
    tail = f"EXP({polynomial(powers, f'(ABS({z}) / {number(half)} - 1)')})"
    return case([(f"{z} < 0", tail)], f"1 - {tail}")
