"""Meeting ``df=`` and ``max_df=`` in the final fit, whose weights are not the search's."""

import math
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from panne.engines.default.solver.joint import Joint
from panne.engines.default.solver.newton import Ending
from panne.engines.default.solver.state import State
from panne.engines.default.solver.sweep import sweep
from panne.engines.default.terms.block import Block
from panne.errors import DataError

_ROUNDS, _CLOSE = 6, 0.004
_SHORT = 0.5  # of a df= that is out of reach


def _excess(block: Block, edf: float) -> float:
    if not block.is_kept or block.df_limit == math.inf:
        return 0.0
    excess = edf - block.df_limit
    return excess if block.is_stiff and block.grid.term.shape is None else max(excess, 0.0)


def _stiffened(aims: Mapping[Block, float], block: Block, cavity: Any) -> Block:
    return block.with_df(cavity, aims[block])


def with_exact_df(ending: Ending, fit: Callable[[State], Ending]) -> Ending:
    """Rescale the priors of terms that miss their degrees of freedom, and `fit` again."""
    terms = [block.grid.term for block in ending.state.blocks]
    aims = [block.df_limit for block in ending.state.blocks]
    for attempt in range(_ROUNDS if any(map(math.isfinite, aims)) else 0):
        blocks = ending.state.blocks
        excess = list(map(_excess, blocks, Joint.of(ending.quadratic, blocks).edf(), strict=True))
        if not any(due := [abs(own) > _CLOSE for own in excess]):
            break
        if attempt == _ROUNDS - 1 and min(excess) < -_SHORT:
            term = terms[excess.index(min(excess))]
            raise DataError(
                f"{term.label}: df={term.df:g} is more than its values allow beside the other "
                f"terms, which is about {(term.df or 0.0) + min(excess):.0f}."
            )
        if attempt:  # the directions that a prior leaves out take a little away
            aims = [aim - own for aim, own in zip(aims, excess, strict=True)]
        visit = partial(_stiffened, dict(zip(blocks, aims, strict=True)))
        ending = fit(ending.state.with_blocks(sweep(ending.quadratic, blocks, visit, due)))
    return ending
