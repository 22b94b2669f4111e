"""A spline for each variable of a group."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from panne.design.arrays import Array
from panne.engines.bases.levels import Levels
from panne.engines.bases.nodes import Nodes


@dataclass(frozen=True)
class Additive:
    """The functions of each variable in turn, with no interaction between the variables."""

    parts: tuple[Nodes | Levels, ...]

    def sizes(self) -> list[int]:
        """Count each variable's functions."""
        return [len(part.table()["kind"]) for part in self.parts]

    def matrix(self, inputs: Sequence[Array], extend: bool = False) -> Array:
        pairs = zip(self.parts, inputs, strict=True)
        return np.hstack([part.matrix([x], extend) for part, x in pairs])

    def combine(self, inputs: Sequence[Array], weights: Array, extend: bool = False) -> Array:
        shares = np.split(weights, np.cumsum(self.sizes())[:-1])
        triples = zip(self.parts, inputs, shares, strict=True)
        return np.sum([part.combine([x], share, extend) for part, x, share in triples], axis=0)

    def table(self) -> dict[str, Array]:
        tables = [part.table() for part in self.parts]
        table = {name: np.concatenate([each[name] for each in tables]) for name in tables[0]}
        return {**table, "variable": np.repeat(np.arange(len(tables)), self.sizes())}
