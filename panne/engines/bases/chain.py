"""The functions of two bases of the same variables, one after the other."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from panne.design.arrays import Array
from panne.engines.solution import Basis


@dataclass(frozen=True)
class Chain:
    """Two bases; the `first` has `count` functions."""

    first: Basis
    second: Basis
    count: int

    def matrix(self, inputs: Sequence[Array], extend: bool = False) -> Array:
        return np.hstack([self.first.matrix(inputs, extend), self.second.matrix(inputs, extend)])

    def combine(self, inputs: Sequence[Array], weights: Array, extend: bool = False) -> Array:
        first = self.first.combine(inputs, weights[: self.count], extend)
        return first + self.second.combine(inputs, weights[self.count :], extend)

    def table(self) -> dict[str, Array]:
        first, second = self.first.table(), self.second.table()
        return {name: np.concatenate([first[name], second[name]]) for name in first}
