"""The joint posterior of all coefficients, under given priors."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from panne.design.arrays import Array
from panne.engines.default.algebra import inverse_root
from panne.engines.default.rows.products import spans_of
from panne.engines.default.solver.local import Eliminated
from panne.engines.default.solver.quadratic import Quadratic
from panne.engines.default.terms.block import Block
from panne.engines.default.terms.shapes import shortest_move


class Target(NamedTuple):
    """Where a Newton step leads: the change of the ordinary coefficients, and the blocks there."""

    step: Array
    blocks: tuple[Block, ...]


def times_root(values: Array, root: Array) -> Array:
    """Return ``values @ root``, for a root that may be diagonal."""
    return values @ root if root.ndim == 2 else values * root


def mapped(values: Array, width: int, spans: Sequence[slice], roots: Sequence[Array]) -> Array:
    """Take the last axis from the shared columns to the ordinary ones and each block's z."""
    pairs = zip(spans, roots, strict=True)
    parts = [times_root(values[..., span], root) for span, root in pairs if root.size]
    return np.concatenate([values[..., :width], *parts], axis=-1)


@dataclass(frozen=True, eq=False)
class Joint:
    """The ordinary coefficients and each shared block's z, with the groups given these.

    Attributes
    ----------
    half : ndarray
        Their covariance is ``half.T @ half`` times the dispersion.
    spans : list of slice
        Where each shared block's z is.
    crosses : list of ndarray
        The products of each group's columns with these variables' functions.
    """

    quadratic: Quadratic
    blocks: tuple[Block, ...]
    half: Array
    mean: Array
    rss: float
    spans: list[slice]
    crosses: list[Array]
    groups: list[Eliminated]
    score: Array

    @classmethod
    def of(cls, quadratic: Quadratic, blocks: Sequence[Block]) -> Joint:
        roots, width = [blocks[index].column_root for index in quadratic.shared], quadratic.width

        on_z = partial(mapped, width=width, spans=quadratic.spans, roots=roots)
        precision, score = on_z(on_z(quadratic.gram).T), on_z(quadratic.score.shared)
        precision.flat[width * (len(score) + 1) :: len(score) + 1] += 1.0
        crosses, rss = [on_z(group.cross) for group in quadratic.groups], quadratic.rss
        groups = [
            group.eliminated([blocks[index].column_root for index in group.members], own, cross)
            for group, own, cross in zip(
                quadratic.groups, quadratic.score.groups, crosses, strict=True
            )
        ]
        if groups:
            link = groups[0].link if len(groups) == 1 else np.vstack([g.link for g in groups])
            pull = np.concatenate([group.pull for group in groups])
            precision, score, rss = (
                precision - link.T @ link,
                score - pull @ link,
                rss - pull @ pull,
            )
        half = inverse_root(precision)
        pull, spans = half @ score, spans_of([root.shape[-1] for root in roots], width)
        return cls(
            quadratic,
            tuple(blocks),
            half,
            pull @ half,
            rss - pull @ pull,
            spans,
            crosses,
            groups,
            score,
        )

    @property
    def logdet(self) -> float:
        """The log determinant of the precision of all coefficients."""
        halves = [self.half, *(group.half for group in self.groups)]
        return -2 * sum(float(np.log(h if h.ndim == 1 else h.diagonal()).sum()) for h in halves)

    def own_spans(self, members: Sequence[int]) -> list[slice]:
        """Return where each member's z is within its group."""
        return spans_of([self.blocks[index].root.shape[-1] for index in members])

    def edf(self) -> list[float]:
        """Return each block's effective degrees of freedom, less what its shape takes."""
        quadratic, edf = self.quadratic, [0.0] * len(self.blocks)
        parts = [(quadratic.shared, self.spans, np.einsum("ij,ij->j", self.half, self.half))]
        for group, own in zip(quadratic.groups, self.groups, strict=True):
            given = own.through(own.link @ self.half.T)
            alone = own.half**2 if own.half.ndim == 1 else np.einsum("ij,ij->j", own.half, own.half)
            variances = alone + np.einsum("ij,ij->i", given, given)
            parts.append((group.members, self.own_spans(group.members), variances))
        for members, spans, variances in parts:
            for index, span in zip(members, spans, strict=True):
                block, edf[index] = self.blocks[index], float(np.sum(1 - variances[span]))
                if block.is_kept and block.constraints() is not None:
                    edf[index] = min(edf[index], block.edf)
        return edf

    def _within_shapes(
        self, mean: Array, half: Array, members: Sequence[int], spans: list[slice]
    ) -> Array:
        directions, margins = [], []
        for index, span in zip(members, spans, strict=True):
            block = self.blocks[index]
            if block.is_kept and (rows := block.constraints()) is not None:
                rows = rows @ block.root
                directions.append(rows @ half[:, span].T)
                margins.append(rows @ mean[span])
        if not directions:
            return mean
        return mean + shortest_move(np.vstack(directions), np.concatenate(margins))[0] @ half

    def shared_mode(self) -> Array:
        """Return the change of the ordinary coefficients and the shared blocks' z at the mode."""
        return self._within_shapes(self.mean, self.half, self.quadratic.shared, self.spans)

    def mode(self) -> Target:
        """Return the posterior mode within all shapes; a group's is given the shared terms."""
        quadratic, blocks = self.quadratic, list(self.blocks)
        mean = self.shared_mode()
        parts = [(quadratic.shared, self.spans, mean)]
        for group, own in zip(quadratic.groups, self.groups, strict=True):
            spans, z = self.own_spans(group.members), own.through(own.pull - own.link @ mean)
            parts.append(
                (group.members, spans, self._within_shapes(z, own.half, group.members, spans))
            )
        for members, spans, z in parts:
            for index, span in zip(members, spans, strict=True):
                block = blocks[index]
                blocks[index] = replace(block, weights=times_root(z[span], block.root.T))
        return Target(mean[: quadratic.width], tuple(blocks))
