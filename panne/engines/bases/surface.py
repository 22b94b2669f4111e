"""Products of the nodes of two variables."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from panne.design.arrays import Array
from panne.engines.bases.locator import CHUNK
from panne.engines.bases.nodes import Nodes


@dataclass(frozen=True)
class Surface:
    """Products of centred nodes, which therefore hold no main effect of either variable.

    Attributes
    ----------
    first, second : Nodes
    first_means, second_means : ndarray
        The nodes' means over the fitted rows.
    pairs : ndarray
        For each product, the positions of its two nodes; of shape (products, 2).
    """

    first: Nodes
    second: Nodes
    first_means: Array
    second_means: Array
    pairs: Array

    def _margins(self, inputs: Sequence[Array], extend: bool) -> tuple[Array, Array]:
        return (
            self.first.matrix(inputs[:1], extend) - self.first_means,
            self.second.matrix(inputs[1:], extend) - self.second_means,
        )

    def matrix(self, inputs: Sequence[Array], extend: bool = False) -> Array:
        first, second = self._margins(inputs, extend)
        return first[:, self.pairs[:, 0]] * second[:, self.pairs[:, 1]]

    def combine(self, inputs: Sequence[Array], weights: Array, extend: bool = False) -> Array:
        values, rows = np.empty((len(inputs[0]), *weights.shape[1:])), CHUNK // 16
        used = np.flatnonzero(weights.reshape(len(weights), -1).any(axis=1))
        one, two = self.pairs[used].T
        first, second = (
            nodes.combiner(np.eye(len(nodes.kinds)), extend, len(values))
            for nodes in (self.first, self.second)
        )
        for start in range(0, len(values), rows):
            part = slice(start, start + rows)
            products = np.ascontiguousarray((first(inputs[0][part]) - self.first_means).T)[one]
            products *= np.ascontiguousarray((second(inputs[1][part]) - self.second_means).T)[two]
            values[part] = products.T @ weights[used]
        return values

    def table(self) -> dict[str, Array]:
        first, second = self.first.take(self.pairs[:, 0]), self.second.take(self.pairs[:, 1])
        return {
            "kind": np.char.add(np.char.add(first.table()["kind"], " x "), second.table()["kind"]),
            "center": first.centers,
            "width": first.widths,
            "center_2": second.centers,
            "width_2": second.widths,
        }
