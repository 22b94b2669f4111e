"""The priors that maximise the marginal likelihood, and the one rule that keeps a term."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from scipy.special import expit

from panne.design.arrays import Array
from panne.engines.default.solver.quadratic import Quadratic
from panne.engines.default.solver.sweep import sweep
from panne.engines.default.terms.block import Block

STRONG = 40.0  # the evidence from which an effect is no longer faint
NEAR = 3.0  # within this of its threshold, a dropped term is looked at again
SWEEPS = 12  # the most on one quadratic
_STICKY = 0.5  # a kept term may fall this far below its threshold, so that none comes and goes
_WIDE = 80  # columns, from which a visit costs too much to repeat for the sake of other terms
_SETTLED = 0.5  # the change of a term's edf, over its root, that calls for another visit


@dataclass(frozen=True)
class Rule:
    """A term is kept if twice its log Bayes factor exceeds minus twice its log prior odds.

    The odds are learnt from the other terms. Where several have faint effects, one more is
    plausible. Where all are either strong or absent, it is not.

    Attributes
    ----------
    terms : int
        How many could be kept.
    chosen : collection of int, optional
        The positions of exactly the terms to keep, if a criterion has chosen them.
    """

    terms: int
    rows: int
    chosen: Collection[int] | None = None

    @staticmethod
    def shares(blocks: Sequence[Block]) -> tuple[Array, Array]:
        """Return how likely each block is to have an effect, and to have a faint one."""
        evidence = np.array([block.evidence for block in blocks], float)
        real = expit(evidence / 2 - 1) * (evidence > 0)
        return real, real * (2 - 2 * evidence / STRONG).clip(0, 1)

    def _threshold(self, real: Any, faint: Any) -> Any:
        odds = (faint + 0.6) / np.maximum(self.terms - real, 1.0)
        return np.maximum(-2 * np.log(odds) - 5 * faint / (faint + 2) + np.log(self.rows) / 4, 0.0)

    def entry(self, blocks: Sequence[Block]) -> float:
        """Return the threshold of a term that is not among the blocks."""
        real, faint = self.shares(blocks)
        return float(self._threshold(real.sum(), faint.sum()))

    def thresholds(self, blocks: Sequence[Block]) -> list[float]:
        """Return each block's threshold, given the others."""
        real, faint = self.shares(blocks)
        values = self._threshold(real.sum() - real, faint.sum() - faint).tolist()
        kept = {block.grid.position for block in blocks if block.is_fitted}
        for index, block in enumerate(blocks):
            values[index] -= _STICKY * block.is_fitted
            if self.chosen is not None:
                values[index] = -np.inf if block.grid.position in self.chosen else np.inf
            is_forced = not block.grid.term.select or block.grid.term.owner in kept
            if block.is_companion and values[index] == -np.inf:
                values[index] = 0.0
            elif is_forced and not block.is_companion:
                values[index] = -np.inf
        return values


def select(
    quadratic: Quadratic, blocks: Sequence[Block], rule: Rule, sweeps: int, due: Sequence[bool]
) -> tuple[Block, ...]:
    """Fit each term's prior given the others, and keep or drop it, until they agree.

    The first sweep visits the blocks that are `due`.
    """
    blocks, thresholds = tuple(blocks), rule.thresholds(blocks)
    for _ in range(sweeps):
        before, by_block = blocks, dict(zip(blocks, thresholds, strict=True))
        blocks = sweep(quadratic, blocks, partial(_refitted, by_block), due)
        pairs = list(zip(blocks, thresholds := rule.thresholds(blocks), strict=True))
        due = [block.is_kept != (block.evidence > threshold) for block, threshold in pairs]
        if any(changed := list(map(has_changed, before, blocks, strict=True))):
            due = [
                own or again or (block.evidence > threshold - NEAR and block.columns.width < _WIDE)
                for (block, threshold), own, again in zip(pairs, changed, due, strict=True)
            ]
        if not any(due):
            break
    return blocks


def _refitted(thresholds: Mapping[Block, float], block: Block, cavity: Any) -> Block:
    return block.refitted(cavity, thresholds[block])


def has_changed(old: Block, new: Block) -> bool:
    """Say whether a block's prior has changed enough to matter to the others."""
    flipped = old.is_fitted != new.is_kept
    return flipped or abs(new.edf - old.edf) > _SETTLED * np.sqrt(new.edf)
