"""Visiting each term with its cavity: its likelihood, with all other terms integrated out."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from panne.design.arrays import Array
from panne.engines.default.algebra import cholesky, inverse_root, plus_identity, solve_lower
from panne.engines.default.solver.joint import Joint, times_root
from panne.engines.default.solver.local import dense_root, joined
from panne.engines.default.solver.quadratic import Quadratic
from panne.engines.default.terms.block import Block
from panne.engines.default.terms.evidence import Cavity, DiagonalCavity

# The relative error from which `dense` stops updating the posterior. Nearly flat priors on
# collinear terms make the updates unstable.
_MAX_UPDATE_ERROR = 1e-9

type Visitor = Callable[[Block, Any], Block]


def sweep(
    quadratic: Quadratic, blocks: Sequence[Block], visit: Visitor, due: Sequence[bool]
) -> tuple[Block, ...]:
    """Replace each block that is `due`, in turn, by what `visit` makes of it and its cavity.

    Each shared term sees the new priors of those before it. A group sees the others' old ones.
    """
    sweeper = _Sweeper(quadratic, list(blocks), visit, due)
    if any(due[index] for group in quadratic.groups for index in group.members):
        sweeper.factor() if quadratic.groups[0].is_diagonal else sweeper.groups()
    if any(due[index] for index in quadratic.shared):
        gram, score, rss, *_ = quadratic.reduced(sweeper.blocks)
        spans = [
            slice(s.start - quadratic.width, s.stop - quadratic.width) for s in quadratic.spans
        ]
        sweeper.dense(gram, score, rss, False, list(zip(quadratic.shared, spans, strict=True)))
    return tuple(sweeper.blocks)


def _is_valid_information(conditional: Array, marginal: Array) -> bool:
    """Say whether a conditional information lies between zero and the marginal one, to rounding."""
    values, bounds = conditional.diagonal(), marginal.diagonal()
    tolerance = _MAX_UPDATE_ERROR * np.abs(bounds).max(initial=0.0)
    return bool(((values >= -tolerance) & (values <= bounds + tolerance)).all())


class _Sweeper:
    def __init__(
        self, quadratic: Quadratic, blocks: list[Block], visit: Visitor, due: Sequence[bool]
    ) -> None:
        self.quadratic, self.blocks, self.visit, self.due = quadratic, blocks, visit, due

    def factor(self) -> None:
        quadratic, blocks = self.quadratic, self.blocks
        (group,), (score,) = quadratic.groups, quadratic.score.groups
        (index,) = group.members
        rest = Joint.of(quadratic, [*blocks[:index], blocks[index].dropped(), *blocks[index + 1 :]])
        (cross,) = rest.crosses
        overlap, score = cross @ rest.half.T, score - cross @ rest.mean
        settings = rest.rss, quadratic.noise, quadratic.units[index]
        blocks[index] = self.visit(
            blocks[index], DiagonalCavity(group.own, overlap, score, *settings)
        )

    def groups(self) -> None:
        quadratic, joint = self.quadratic, Joint.of(self.quadratic, self.blocks)
        parts = zip(
            quadratic.groups, quadratic.score.groups, joint.crosses, joint.groups, strict=True
        )
        for group, score, cross, own in parts:
            if not any(self.due[index] for index in group.members):
                continue
            # Woodbury's identity takes the group's own share out of the shared terms' posterior.
            scale = own.half @ joined([self.blocks[k].column_root for k in group.members]).T
            overlap = cross @ joint.half.T
            overlap = overlap @ overlap.T
            shift = cross @ joint.mean + overlap @ (own.pull @ scale)
            links = scale @ overlap
            half = inverse_root(plus_identity(links @ scale.T))
            links = half @ links
            gram = group.own - overlap + links.T @ links
            score = score - shift + (half @ (scale @ shift)) @ links
            self.dense(
                gram, score, joint.rss, True, list(zip(group.members, group.spans, strict=True))
            )

    def _project_on_priors(
        self, gram: Array, score: Array, members: Sequence[tuple[int, slice]], extra_rows: int = 0
    ) -> tuple[Array, Array, Array]:
        """Express `gram` and `score` in the standardized coefficients z of the selected `members`.

        Returns the cross-products of z with all columns, the posterior precision of z, and its
        score. The cross-products end in `extra_rows` uninitialized rows, so that `dense` can
        append to them without a copy.
        """
        roots = [
            (self.blocks[k].column_root, span) for k, span in members if self.blocks[k].is_kept
        ]
        size = sum(root.shape[-1] for root, _ in roots)
        cross, stop = np.empty((size + extra_rows, len(score))), 0
        for root, span in roots:
            cross[stop : (stop := stop + root.shape[-1])] = times_root(gram[span].T, root).T
        precision = np.hstack(
            [cross[:size, :0], *(times_root(cross[:size, s], r) for r, s in roots)]
        )
        projected_score = np.concatenate([score[:0], *(times_root(score[s], r) for r, s in roots)])
        return cross, plus_identity(precision), projected_score

    def _visit_without_updates(
        self,
        gram: Array,
        score: Array,
        null_rss: float,
        members: Sequence[tuple[int, slice]],
        queue: Sequence[tuple[int, slice]],
    ) -> None:
        """Visit the blocks of `queue`, each after a new factorization of the other `members`.

        That is slower than the updates of `dense`, but backward stable. `null_rss` is the residual
        sum of squares without any of `members`.
        """
        for index, span in queue:
            others = [member for member in members if member[0] != index]
            cross, precision, projected_score = self._project_on_priors(gram, score, others)
            solved = solve_lower(
                cholesky(precision), np.column_stack([cross[:, span], projected_score])
            )
            overlap, z, marginal_gram = solved[:, :-1], solved[:, -1], gram[span, span]
            cavity = Cavity(
                marginal_gram - overlap.T @ overlap,
                score[span] - z @ overlap,
                null_rss - z @ z,
                self.quadratic.noise,
                self.quadratic.units[index],
                marginal_gram,
            )
            self.blocks[index] = self.visit(self.blocks[index], cavity)

    def dense(
        self, gram: Array, score: Array, rss: float, fitted: bool, members: list[tuple[int, slice]]
    ) -> None:
        """Go through some blocks; `rss` is that with them if `fitted`, and else without them.

        The posterior of their z is updated as each block leaves at the front and joins at the
        back, which costs the square of their number rather than its cube.
        """
        blocks, due = self.blocks, self.due
        members = sorted(members, key=lambda member: not due[member[0]])
        extra_rows = sum(len(blocks[index].weights) for index, _ in members if due[index])
        cross, precision, projected_score = self._project_on_priors(
            gram, score, members, extra_rows
        )
        start, stop = 0, len(precision)
        half = inverse_root(precision)
        pull = half @ projected_score
        null_rss = rss + pull @ pull if fitted else rss
        covariance, mean, rss = half.T @ half, pull @ half, rss if fitted else rss - pull @ pull
        queue = members[: sum(due[index] for index, _ in members)]
        for step, (index, span) in enumerate(queue):
            rank = blocks[index].root.shape[-1]
            half = inverse_root(covariance[:rank, :rank])
            leaving, z = half @ covariance[:rank, rank:], half @ mean[:rank]
            covariance, start = covariance[rank:, rank:], start + rank
            mean, rss = mean[rank:] - z @ leaving, rss + z @ z
            against, marginal_gram = cross[start:stop, span], gram[span, span]
            solved = covariance @ against - leaving.T @ (leaving @ against)
            left, pull = marginal_gram - against.T @ solved, score[span] - mean @ against
            if not _is_valid_information(left, marginal_gram):
                self._visit_without_updates(gram, score, null_rss, members, queue[step:])
                return
            settings = self.quadratic.noise, self.quadratic.units[index], marginal_gram
            block = blocks[index] = self.visit(blocks[index], Cavity(left, pull, rss, *settings))
            if not (rank or block.is_kept):
                continue
            root, size = dense_root(block.column_root), len(mean)
            half = inverse_root(plus_identity(root.T @ left @ root))
            z, added = half @ (pull @ root), len(half)
            links = np.zeros((rank + added, size + added))
            links[:rank, :size], links[rank:, size:] = leaving, half
            links[rank:, :size] = (-half @ root.T) @ solved.T
            mean, rss, signed = (
                np.concatenate([mean, 0 * z]) + z @ links[rank:],
                rss - z @ z,
                links.copy(),
            )
            signed[:rank] *= -1
            updated = links.T @ signed
            updated[:size, :size] += covariance
            covariance, cross[stop : (stop := stop + added)] = updated, root.T @ gram[span]
