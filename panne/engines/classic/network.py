"""The additive network and its residuals, held by the distinct values of each predictor."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from panne.design.arrays import Array

_MOST_VALUES = 2000  # beyond this many, neighbouring values of a predictor are merged


def triangles(x: Array, centers: Array, radii: Array) -> Array:
    """Evaluate σ(α₀ + α₁x) with α₁ = 1 / radius and α₀ = −center / radius: a row per node."""
    values = x - centers[:, None]
    np.abs(values, out=values)
    values *= (-1 / radii)[:, None]
    values += 1.0
    return np.maximum(values, 0.0, out=values)


class Residuals:
    """The residuals, from which the ordinary terms are always fitted exactly.

    Attributes
    ----------
    values, weights : ndarray
    ordinary : ndarray
        A basis of the ordinary columns, orthonormal under the weights. It spans the constant,
        which centres y and every component.
    """

    def __init__(self, response: Array, weights: Array, ordinary: Array) -> None:
        self.weights, self.ordinary, self.values = weights, ordinary, response
        for _ in range(2):  # the second pass removes the rounding that a far origin leaves
            self.values = self.values - ordinary @ ((weights * self.values) @ ordinary)

    @property
    def loss(self) -> float:
        """Half the weighted sum of squares."""
        return 0.5 * float((self.weights * self.values) @ self.values)


class Predictor:
    """One variable's distinct values, and the sums over rows that the steps need at each.

    Attributes
    ----------
    values : ndarray
        Sorted, as ``(x - origin) / unit``.
    codes : ndarray
        The position of each row's value.
    mass : ndarray
        The weight of the rows at each value.
    """

    def __init__(self, x: Array, residuals: Residuals) -> None:
        self.residuals = residuals
        distinct, codes = np.unique(x, return_inverse=True)
        quarter = len(distinct) // 4
        self.origin = distinct[quarter]
        self.unit = distinct[-1 - quarter] - self.origin or 1.0
        # Rounded, so that a change of units cannot move a row across a node's corner.
        scaled = np.rint((distinct - self.origin) / self.unit * 2**28) / 2**28
        cells = scaled
        if len(distinct) > _MOST_VALUES:
            shares = np.linspace(0, 1, len(scaled)), (scaled - scaled[0]) / np.ptp(scaled)
            cells = np.floor(np.multiply(shares, _MOST_VALUES // 2)).sum(axis=0)
        merged = np.unique(cells, return_inverse=True)[1]
        self.values = np.bincount(merged, scaled) / np.bincount(merged)
        self.codes = merged[codes]
        self.mass = np.bincount(self.codes, residuals.weights)
        self._gaps = np.diff(self.values, prepend=self.values[0])

    @cached_property
    def _ordinary_sums(self) -> Array:
        weighted = self.residuals.ordinary.T * self.residuals.weights
        return np.column_stack([np.bincount(self.codes, column) for column in weighted])

    def sums(self) -> Array:
        """Return the sum of the weighted residuals at each value."""
        return np.bincount(self.codes, self.residuals.weights * self.residuals.values)

    def gram(self, functions: Array) -> Array:
        """Return the inner products of functions (rows), less what the ordinary terms explain."""
        explained = functions @ self._ordinary_sums
        return (functions * self.mass) @ functions.T - explained @ explained.T

    def subtract(self, function: Array) -> None:
        """Take a function of this variable from the residuals, and refit the ordinary terms."""
        residuals = self.residuals
        residuals.values -= function.take(self.codes)
        residuals.values += residuals.ordinary.dot(function @ self._ordinary_sums)

    def scores(self, sums: Array, centers: Array, radii: Array) -> Array:
        """Return ``triangles(...) @ sums`` in constant time per node.

        A triangle is a second difference of hinges, and the sums against a hinge are a double
        cumulative sum. That is flat beyond the data, because the residuals add up to zero.
        """
        hinges = ((sums.cumsum() - sums) * self._gaps).cumsum()
        corners = np.array([centers - radii, centers, centers + radii])
        left, middle, right = np.interp(corners, self.values, hinges)
        return (left + right - 2 * middle) / radii


@dataclass
class Subnetwork:
    """One component, γ Σ β σ(α₀ + α₁x), while it is being fitted.

    Attributes
    ----------
    centers, radii, beta : ndarray
        One per node. The radius is half the support, 1 / α₁.
    least_radius : float
        No node gets narrower.
    fitted : ndarray
        The component at the predictor's values, not centred.
    """

    predictor: Predictor
    centers: Array
    radii: Array
    least_radius: float
    beta: Array
    fitted: Array
    gamma: float = 1.0

    def refit(self, fitted: Array) -> None:
        """Replace the component's values, in the residuals too."""
        self.predictor.subtract(fitted - self.fitted)
        self.fitted = fitted

    def penalty(self, lam: float) -> float:
        """Return the component's part of the penalty in objective (3)."""
        return self.gamma + lam * float(np.abs(self.beta).sum()) if lam and self.gamma else 0.0
