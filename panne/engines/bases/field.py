"""A whole surface: products of one node along each of two or three axes."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np

from panne.design.arrays import Array
from panne.engines.bases.nodes import Nodes

_ENTRIES = 1 << 18  # in a temporary matrix


@dataclass(frozen=True)
class Rotation:
    """Perpendicular axes through `origin`, whose unit vectors are the rows of `directions`."""

    origin: Array
    directions: Array

    def apply(self, inputs: Sequence[Array]) -> list[Array]:
        """Return the coordinates of points along these axes."""
        return list(self.directions @ (np.array(inputs) - self.origin[:, None]))

    def undo(self, coordinates: Sequence[Array]) -> list[Array]:
        """Return the points that have these coordinates."""
        return list(self.directions.T @ np.array(coordinates) + self.origin[:, None])


@dataclass(frozen=True)
class Field:
    """Products of nodes, of which some are constant: so the main effects are included.

    Attributes
    ----------
    axes : tuple of Nodes
    factors : ndarray
        For each product, the position of its node along each axis; of shape (products, axes).
    rotation : Rotation or None
        The axes of an isotropic surface. Otherwise they are the variables themselves.
    """

    axes: tuple[Nodes, ...]
    factors: Array
    rotation: Rotation | None = None

    def along(self, inputs: Sequence[Array]) -> Sequence[Array]:
        """Return the coordinates of points on the axes."""
        return inputs if self.rotation is None else self.rotation.apply(inputs)

    def _products(self, sides: Sequence[Array]) -> Array:
        pairs = zip(sides, self.factors.T, strict=True)
        rows = (np.ascontiguousarray(side.T)[place] for side, place in pairs)
        return reduce(lambda total, more: np.multiply(total, more, out=total), rows).T

    def matrix(self, inputs: Sequence[Array], extend: bool = False) -> Array:
        pairs = zip(self.axes, self.along(inputs), strict=True)
        return self._products([nodes.matrix([x], extend) for nodes, x in pairs])

    def combine(self, inputs: Sequence[Array], weights: Array, extend: bool = False) -> Array:
        inputs, values = self.along(inputs), np.empty((len(inputs[0]), *weights.shape[1:]))
        sizes = [len(nodes.kinds) for nodes in self.axes]
        # With one set of weights, the sum over the first axis is a sum of its own nodes.
        rests, rest = np.unique(self.factors[:, 1:], axis=0, return_inverse=True)
        maps = list(map(np.eye, sizes))
        if weights.ndim == 1:
            maps = [np.zeros((sizes[0], len(rests)))]
            maps += [np.eye(size)[:, own] for size, own in zip(sizes[1:], rests.T, strict=True)]
            np.add.at(maps[0], (self.factors[:, 0], rest.ravel()), weights)
        pairs = zip(self.axes, maps, strict=True)
        functions = [nodes.combiner(own, extend, len(values)) for nodes, own in pairs]
        rows = max(_ENTRIES // (len(rests) if weights.ndim == 1 else len(weights)), 1)
        for part in (slice(start, start + rows) for start in range(0, len(values), rows)):
            sides = [function(x[part]) for function, x in zip(functions, inputs, strict=True)]
            if weights.ndim == 1:
                values[part] = np.einsum("ij,ij->i", sides[0], reduce(np.multiply, sides[1:]))
            else:
                values[part] = self._products(sides) @ weights
        return values

    def centers(self) -> list[Array]:
        """Return the middle of each product, in the variables themselves."""
        along = [nodes.centers[own] for nodes, own in zip(self.axes, self.factors.T, strict=True)]
        return along if self.rotation is None else self.rotation.undo(along)

    def table(self) -> dict[str, Array]:
        sides = [nodes.take(own) for nodes, own in zip(self.axes, self.factors.T, strict=True)]
        kinds = zip(*(side.table()["kind"] for side in sides), strict=True)
        table = {"kind": np.array([" x ".join(names) for names in kinds])}
        for suffix, center, side in zip(("", "_2", "_3"), self.centers(), sides, strict=False):
            table |= {f"center{suffix}": center, f"width{suffix}": side.widths}
        return table
