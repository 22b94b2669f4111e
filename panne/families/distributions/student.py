"""Student's t, with its centre, its scale and its degrees of freedom."""

from typing import Any

import numpy as np
from scipy.special import betaln, digamma, stdtr, stdtrit

from panne.design.arrays import Array
from panne.families.distributions.distribution import moments, trigamma_excess
from panne.families.distributions.normal import Normal

_FIRST_DF = 6.0


class Student(Normal):
    """Of responses with heavy tails."""

    title, links = "student", {"mu": "identity", "sigma": "log", "df": "log"}

    @classmethod
    def start(cls, y: Array, weights: Array) -> list[float]:
        deviation, centre = moments(y, weights)[1], float(np.median(y))
        spread = 1.4 * np.median(np.abs(y - centre))
        return [centre, np.log(spread or deviation), np.log(_FIRST_DF)]

    def log_density(self, y: Array) -> Array:
        df = self.parameters[2]
        constant = betaln(df / 2, 0.5) + self.eta[2] / 2 + self.eta[1]
        return (df + 1) / -2 * np.log1p(self.standard(y) ** 2 / df) - constant

    def score(self, k: int, y: Array) -> Array:
        (_, sigma, df), z = self.parameters, self.standard(y)
        pull = z * (df + 1) / (df + z * z)
        if k < 2:
            return z * pull - 1 if k else pull / sigma
        width = digamma((df + 1) / 2) - digamma(df / 2) - np.log1p(z * z / df)
        return (df * width + z * pull - 1) / 2

    def information(self, j: int, k: int) -> Any:
        _, sigma, df = self.parameters
        if j == 0:
            return 0.0 if k else (df + 1) / (df + 3) / sigma**2
        if j == 1:
            return 2 * df / (df + 3) * (1.0 if k == 1 else -1 / (df + 1))
        gap = trigamma_excess(df / 2) - trigamma_excess((df + 1) / 2)
        return df * (df * gap / 4 - 1 / ((df + 1) * (df + 3)))

    def cdf(self, y: Array) -> Array:
        return stdtr(self.parameters[2], self.standard(y))

    def quantile(self, share: Any) -> Array:
        return self.eta[0] + self.parameters[1] * stdtrit(self.parameters[2], share)
