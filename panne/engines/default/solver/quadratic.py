"""The objective near a point, as a quadratic in the coefficients of all columns."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.linalg.blas import dgemm

from panne.design.arrays import Array
from panne.engines.default.algebra import inverse_root
from panne.engines.default.solver.latent import Integrated
from panne.engines.default.solver.local import Group
from panne.engines.default.solver.state import State
from panne.engines.default.terms.block import Block
from panne.engines.default.terms.evidence import Noise


class Vector(NamedTuple):
    """Values for the shared columns, the ordinary ones first, and for those of each group."""

    shared: Array
    groups: list[Array]

    def dot(self, other: Vector) -> float:
        return float(
            self.shared @ other.shared + sum(map(np.dot, self.groups, other.groups, strict=True))
        )

    def plus(self, other: Vector, times: float = 1.0) -> Vector:
        groups = [a + times * b for a, b in zip(self.groups, other.groups, strict=True)]
        return Vector(self.shared + times * other.shared, groups)


class Reduced(NamedTuple):
    """The shared terms' quadratic, with the ordinary coefficients minimised out.

    Their step is then ``root.T @ (pull - cross @ u)``.
    """

    gram: Array
    score: Array
    rss: float
    root: Array
    cross: Array
    pull: Array

    @classmethod
    def of(cls, gram: Array, score: Array, rss: float, width: int) -> Reduced:
        root = inverse_root(gram[:width, :width])
        cross, pull, rest = (
            root @ gram[:width, width:],
            root @ score[:width],
            gram[width:, width:].copy(),
        )
        if cross.size:
            rest = dgemm(-1.0, cross.T, cross.T, 1.0, rest.T, trans_b=1, overwrite_c=1).T
        return cls(rest, score[width:] - pull @ cross, rss - pull @ pull, root, cross, pull)


@dataclass(frozen=True, eq=False)
class Quadratic:
    """``rss - 2 score @ u + u @ gram @ u``, where u is a `Vector`.

    It holds the terms' coefficients themselves, and the change of the ordinary ones.

    Attributes
    ----------
    shared : tuple of int
        The blocks that are in no group; `spans` are their columns.
    anchor, gradient : Vector
        The point of expansion, and the score there.
    units : list of float
        See `State.unit`; by block.
    random : Integrated or None
        The random effects, which are minimised out.
    """

    gram: Array
    groups: list[Group]
    width: int
    shared: tuple[int, ...]
    spans: list[slice]
    anchor: Vector
    gradient: Vector
    residual: float
    noise: Noise
    units: list[float]
    random: Integrated | None = None
    tilt: Array | float = 0.0

    @classmethod
    def at(cls, state: State) -> Quadratic:
        """Expand the objective at a state that has its cross-products."""
        assert state.curvature is not None
        (layout, products, _, crossed), blocks, sums = (
            state.curvature,
            state.blocks,
            state.sums.terms,
        )
        gram, width, groups = products.shared, layout.ordinary, []
        if state.ridge.any():
            gram = gram + np.diag(np.pad(state.ridge, (0, len(gram) - width)))
        for members, rows in zip(layout.groups, products.groups, strict=True):
            own = rows[:, -1].copy() if layout.diagonal else rows[:, len(gram) :]
            groups.append(Group(members, layout.spans(members), own, rows[:, : len(gram)]))
        scores = [block.columns.project(sums[block.grid.position].score) for block in blocks]
        ordinary = state.sums.ordinary - state.ridge * state.point.coefficients
        plain = cls(
            gram,
            groups,
            width,
            layout.shared,
            layout.spans(layout.shared, width),
            _stacked(np.zeros(width), _coefficients(blocks), layout.shared, groups),
            _stacked(ordinary, scores, layout.shared, groups),
            *state.noise(),
            [state.unit(block.grid) for block in blocks],
        )
        if crossed is None or state.latent is None:
            return plain
        gradient = state.sums.random - state.latent.times(state.point.effects)  # type: ignore[arg-type, operator]
        random = crossed.eliminated(state.latent, gradient)
        tilt = state.dispersion / 2 * random.tilt
        return replace(
            plain,
            gram=gram - random.explained,
            gradient=Vector(plain.gradient.shared - random.pull @ random.link - tilt, []),
            residual=max(plain.residual - random.pull @ random.pull, 0.0),
            random=random,
            tilt=tilt,
        )

    def times(self, vector: Vector) -> Vector:
        """Multiply by the cross-products."""
        shared, groups = self.gram @ vector.shared, []
        for group, own in zip(self.groups, vector.groups, strict=True):
            shared += own @ group.cross
            groups.append(group.times(own) + group.cross @ vector.shared)
        return Vector(shared, groups)

    @cached_property
    def score(self) -> Vector:
        return self.gradient.plus(self.times(self.anchor))

    @cached_property
    def rss(self) -> float:
        return self.residual + self.anchor.dot(self.gradient.plus(self.score))

    def _change(self, step: Array, blocks: Sequence[Block]) -> Vector:
        return _stacked(step, _coefficients(blocks), self.shared, self.groups).plus(self.anchor, -1)

    def along(self, step: Array, blocks: Sequence[Block]) -> tuple[float, float]:
        """Return the linear and the quadratic part of the change on the way to other weights."""
        change = self._change(step, blocks)
        slope, bend = self.gradient.dot(change), max(change.dot(self.times(change)), 0.0)
        if self.random is None:
            return -2 * slope, bend
        own = float(self.random.pull @ self.random.pull)
        return -2 * (slope + np.sum(self.tilt * change.shared) + own), bend + own

    def effects_change(self, step: Array, blocks: Sequence[Block]) -> Array:
        """Return how the random effects change on that way."""
        assert self.random is not None
        return self.random.change(self._change(step, blocks).shared)

    @cached_property
    def alone(self) -> Reduced:
        """The shared terms' quadratic when every group is zero."""
        return Reduced.of(self.gram, self.score.shared, self.rss, self.width)

    def reduced(self, blocks: Sequence[Block]) -> Reduced:
        """Return the shared terms' quadratic, with the groups integrated out under their priors."""
        if not self.groups:
            return self.alone
        parts = [
            group.eliminated([blocks[k].column_root for k in group.members], score, group.cross)
            for group, score in zip(self.groups, self.score.groups, strict=True)
        ]
        link = parts[0].link if len(parts) == 1 else np.vstack([part.link for part in parts])
        pull = np.concatenate([part.pull for part in parts])
        score, rss = self.score.shared - pull @ link, self.rss - pull @ pull
        return Reduced.of(self.gram - link.T @ link, score, rss, self.width)


def _coefficients(blocks: Sequence[Block]) -> list[Array]:
    return [block.dictionary.in_columns(block.weights) for block in blocks]


def _stacked(
    ordinary: Array, by_block: list[Array], shared: Sequence[int], groups: Sequence[Group]
) -> Vector:
    own = [np.concatenate([by_block[index] for index in group.members]) for group in groups]
    return Vector(np.concatenate([ordinary, *(by_block[index] for index in shared)]), own)
