"""The interaction of two variables of any kind: products of tabulated functions."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from panne.design.arrays import Array
from panne.engines.bases.locator import CHUNK
from panne.engines.bases.nodes import CONSTANT, LINEAR, Nodes
from panne.engines.bases.surface import Surface


@dataclass(frozen=True)
class Profiles:
    """Centred functions of one variable, which are straight between its knots.

    Attributes
    ----------
    knots : ndarray
        Ascending; empty for a factor.
    values : ndarray
        A column for each function, and a row for each knot or level. One more row is for a
        missing number, and is zero if the fit had none.
    """

    knots: Array
    values: Array

    @property
    def takes_gaps(self) -> bool:
        return bool(len(self.knots) and self.values[-1].any())

    def at(self, x: Array, extend: bool, mixture: Array | None = None) -> Array:
        """Evaluate the functions, or sums of them with the columns of `mixture` as weights."""
        values = self.values if mixture is None else self.values @ mixture
        if not len(self.knots):
            return values[x]
        if len(self.knots) == 1:
            return values[np.isnan(x).astype(np.intp)]
        left = self.knots[1:-1].searchsorted(x)
        share = (x - self.knots[left]) / (self.knots[left + 1] - self.knots[left])
        result = (values[1:] - values[:-1])[left]
        result *= (share if extend else share.clip(0, 1))[:, None]
        result += values[left]
        result[np.isnan(x)] = values[-1]
        return result

    def as_nodes(self) -> tuple[Nodes, Array]:
        """Return a constant and ramps between the knots, and the functions' weights of them."""
        knots, values, widths = self.knots, self.values[:-1], np.diff(self.knots)
        kinds = np.append(CONSTANT, np.full(len(widths), LINEAR))
        centers, ends = np.append(knots[0], knots[:-1] + widths / 2), knots[[0, -1, 0, -1]].tolist()
        nodes = Nodes(kinds, centers, np.append(1.0, widths), *ends)
        return nodes, np.vstack([(values[0] + values[-1]) / 2, np.diff(values, axis=0)])


@dataclass(frozen=True)
class Pair:
    """Products of centred functions, which therefore hold no main effect of either variable.

    Attributes
    ----------
    first, second : Profiles
    pairs : ndarray
        For each product, the positions of its two functions; of shape (products, 2).
    """

    first: Profiles
    second: Profiles
    pairs: Array

    def matrix(self, inputs: Sequence[Array], extend: bool = False) -> Array:
        first, second = self.first.at(inputs[0], extend), self.second.at(inputs[1], extend)
        return first[:, self.pairs[:, 0]] * second[:, self.pairs[:, 1]]

    def mixture(self, weights: Array) -> Array:
        """Lay the weights out with a row for each first function and a column for each second."""
        table = np.zeros((self.first.values.shape[1], self.second.values.shape[1]))
        table[self.pairs[:, 0], self.pairs[:, 1]] = weights
        return table

    def combine(self, inputs: Sequence[Array], weights: Array, extend: bool = False) -> Array:
        values, rows = np.empty((len(inputs[0]), *weights.shape[1:])), CHUNK // 16
        for part in (slice(start, start + rows) for start in range(0, len(values), rows)):
            x, z = (own[part] for own in inputs)
            if weights.ndim == 1:
                first = self.first.at(x, extend, self.mixture(weights))
                values[part] = np.einsum("ij,ij->i", first, self.second.at(z, extend))
            else:
                values[part] = self.matrix([x, z], extend) @ weights
        return values

    def at_knots(self, weights: Array) -> Array:
        """Return the function at every row of the first `values` and of the second."""
        return self.first.values @ self.mixture(weights) @ self.second.values.T

    def as_surface(self, weights: Array) -> tuple[Surface, Array]:
        """Return the same function of two numbers in products of nodes, with their weights."""
        (first, one), (second, two) = self.first.as_nodes(), self.second.as_nodes()
        table = one @ self.mixture(weights) @ two.T
        means = np.zeros(len(one)), np.zeros(len(two))
        return Surface(first, second, *means, np.argwhere(np.isfinite(table))), table.ravel()

    def table(self) -> dict[str, Array]:
        missing = np.full(len(self.pairs), np.nan)
        kinds = np.array([f"profile {a + 1} x profile {b + 1}" for a, b in self.pairs.tolist()])
        return {"kind": kinds, "center": missing, "width": missing}
