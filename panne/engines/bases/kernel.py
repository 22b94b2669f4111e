"""Kernel functions of a group of variables."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from panne.design.arrays import Array

LOCAL_KERNELS = ("gaussian", "laplacian")
KERNELS = (*LOCAL_KERNELS, "linear", "quadratic")
_CELLS = 1 << 16  # kernel values at a time, so that temporaries stay in the cache
_NUDGE = 1e-4  # the step of the difference that gives the slope at the edge of the range


@dataclass(frozen=True)
class Kernel:
    """One kernel function per landmark.

    With u and v two standardised rows divided by the bandwidth, the kernels are exp(-½‖u - v‖²),
    exp(-‖u - v‖), u·v and (1 + u·v)². A factor enters as its levels' indicators.

    Attributes
    ----------
    kind : {"gaussian", "laplacian", "linear", "quadratic"}
    landmarks : ndarray
        Standardised points, of shape (functions, variables); level codes for a factor.
    bandwidth : float
    levels : ndarray
        For each variable, its number of levels, or 0 if it is numeric.
    centers, scales : ndarray
        What standardises each variable.
    lower, upper : ndarray
        Each variable's range without far outliers.
    """

    kind: str
    landmarks: Array
    bandwidth: float
    levels: Array
    centers: Array
    scales: Array
    lower: Array
    upper: Array

    def standardise(self, inputs: Sequence[Array], hold: bool = True) -> Array:
        """Return one standardised point per row; if `hold`, the nearest within the range."""
        points = np.column_stack(inputs).astype(float, copy=False)
        if hold:
            points = points.clip(self.lower, self.upper)
        return (points - self.centers) / self.scales

    def squared_distances(self, points: Array) -> Array:
        """Return the squared distance of each standardised point from each landmark."""
        # Differences, not inner products: equal rows must be at exactly 0.
        from scipy.spatial.distance import cdist

        numeric = self.levels == 0
        squares = cdist(points[:, numeric], self.landmarks[:, numeric], "sqeuclidean")
        for j in np.flatnonzero(~numeric):
            squares += 2.0 * (points[:, j, None] != self.landmarks[:, j])
        return squares

    def at(self, points: Array) -> Array:
        """Evaluate every function at standardised points."""
        if self.kind in LOCAL_KERNELS:
            values = self.squared_distances(points)
            if self.kind == "gaussian":
                values *= -0.5 / self.bandwidth**2
            else:
                values = np.sqrt(values) / -self.bandwidth
            return np.exp(values, out=values)
        numeric = self.levels == 0
        products = points[:, numeric] @ self.landmarks[:, numeric].T
        for j in np.flatnonzero(~numeric):
            products += points[:, j, None] == self.landmarks[:, j]
        return self._polynomial(products)

    def diagonal(self, points: Array) -> Array:
        """Return the kernel of each standardised point with itself."""
        if self.kind in LOCAL_KERNELS:
            return np.ones(len(points))
        return self._polynomial(np.where(self.levels == 0, points**2, 1.0).sum(axis=1))

    def _polynomial(self, products: Array) -> Array:
        products = products / self.bandwidth**2
        return products if self.kind == "linear" else (1 + products) ** 2

    def matrix(self, inputs: Sequence[Array], extend: bool = False) -> Array:
        if self.kind == "linear":
            return self.at(self.standardise(inputs, hold=False))
        points = self.standardise(inputs)
        values = self.at(points)
        if extend:
            excess = self.standardise(inputs, hold=False) - points
            reach = np.abs(excess).max(axis=1, keepdims=True)
            outside = np.flatnonzero(reach)
            step = _NUDGE / reach[outside]
            inward = self.at(points[outside] - step * excess[outside])
            values[outside] += (values[outside] - inward) / step
        return values

    def combine(self, inputs: Sequence[Array], weights: Array, extend: bool = False) -> Array:
        values = np.empty((len(inputs[0]), *weights.shape[1:]))
        rows = max(_CELLS // len(self.landmarks), 1)
        for start in range(0, len(values), rows):
            chunk = [x[start : start + rows] for x in inputs]
            values[start : start + rows] = self.matrix(chunk, extend) @ weights
        return values

    def table(self) -> dict[str, Array]:
        count = len(self.landmarks)
        table = {"kind": np.full(count, self.kind)}
        for j, levels in enumerate(self.levels):
            suffix = f"_{j + 1}" if j else ""
            scale = np.nan if levels else self.scales[j]
            table["center" + suffix] = self.landmarks[:, j] * self.scales[j] + self.centers[j]
            table["width" + suffix] = np.full(count, self.bandwidth * scale)
        return table
