"""Jones and Pewsey's sinh-arcsinh distribution, in the parameters of mgcv's ``shash``.

With ``z = (y - mu) / (sigma * tail)``, ``sinh(tail * arcsinh(z) - skew)`` is standard normal.
"""

from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import kv, ndtr, ndtri

from panne.design.arrays import Array
from panne.families.distributions.normal import LOG_ROOT_TWO_PI, Normal

_POINTS = np.linspace(-6.0, 6.0, 81)  # of the normal distribution, for the information
_MASSES = np.exp(-(_POINTS**2) / 2) / np.exp(-(_POINTS**2) / 2).sum()
_CELL = 0.05  # rows whose shapes differ by less share their information


class Shash(Normal):
    """Normal where `skew` is 0 and `tail` is 1; a smaller `tail` makes the tails heavier."""

    title = "sinh-arcsinh"
    links = {"mu": "identity", "sigma": "log", "skew": "identity", "tail": "log"}

    @classmethod
    def start(cls, y: Array, weights: Array) -> list[float]:
        return [*super().start(y, weights), 0.0, 0.0]

    def _angles(self, y: Array) -> tuple[Array, Array]:
        z = self.standard(y) / self.parameters[3]
        return z, self.parameters[3] * np.arcsinh(z) - self.eta[2]

    def _from_normal(self, normal: Any) -> Array:
        mu, sigma, skew, tail = self.parameters
        return mu + sigma * tail * np.sinh((np.arcsinh(normal) + skew) / tail)

    def log_density(self, y: Array) -> Array:
        z, angle = self._angles(y)
        squares = np.sinh(angle) ** 2
        return (np.log((1 + squares) / (1 + z * z)) - squares) / 2 - self.eta[1] - LOG_ROOT_TWO_PI

    def score(self, k: int, y: Array) -> Array:
        (z, angle), (_, sigma, skew, tail) = self._angles(y), self.parameters
        sinh = np.sinh(angle)
        push = sinh * sinh * sinh / np.sqrt(1 + sinh * sinh)
        if k == 2:
            return push
        root = np.sqrt(1 + z * z)
        pull = (push * tail + z / root) / root
        if k == 0:
            return pull / (sigma * tail)
        return z * pull - (1.0 if k == 1 else push * (angle + skew))

    @cached_property
    def _products(self) -> tuple[Array, Array]:
        """The information at scale 1 for each distinct shape, and the shape of each row."""
        skew, tail = (np.rint(np.clip(np.nan_to_num(e), -8, 8) / _CELL) for e in self.eta[2:])
        cells, shapes = np.unique(np.atleast_1d(skew + 1j * tail), return_inverse=True)
        cells, zero = cells[:, None] * _CELL, np.zeros(1)
        standard = Shash([zero, zero, cells.real, cells.imag.clip(-3)])
        y = standard._from_normal(_POINTS)
        scores = np.stack([standard.score(k, y) for k in range(4)], axis=1)
        return scores * _MASSES @ scores.transpose(0, 2, 1), shapes

    def information(self, j: int, k: int) -> Any:
        products, shapes = self._products
        return products[shapes, j, k] / self.parameters[1] ** ((j == 0) + (k == 0))

    def mean(self) -> Array:
        mu, sigma, skew, tail = self.parameters
        bessel = kv((1 / tail + 1) / 2, 0.25) + kv((1 / tail - 1) / 2, 0.25)
        return mu + sigma * tail * np.sinh(skew / tail) * bessel * np.exp(0.25) / np.sqrt(8 * np.pi)

    def cdf(self, y: Array) -> Array:
        return ndtr(np.sinh(self._angles(y)[1].clip(-50, 50)))

    def quantile(self, share: Any) -> Array:
        return self._from_normal(ndtri(share))
