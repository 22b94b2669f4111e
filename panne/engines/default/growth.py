"""Letting the terms in the model add the nodes that their residuals call for."""

from collections.abc import Collection, Mapping, Sequence

import numpy as np

from panne.engines.default.rows.grid import Grid
from panne.engines.default.solver.state import State
from panne.engines.default.terms.block import Block, Finding
from panne.engines.default.terms.spline import DEEPEST

_MOST_DENSE = 200  # columns that second blocks may add to the dense ones
_FEWEST = 40  # of them for one block, which gets at most twice as many
_SHALLOW = 6  # the depth that every term may reach


def companions(state: State, due: Sequence[int], tried: Collection[Grid]) -> list[Block]:
    """Return the second blocks that some terms ask for, as far as they can be afforded."""
    blocks, surprisals = state.blocks, {}
    for block in (blocks[index] for index in due if blocks[index].grid not in tried):
        if state.likelihood.resolves_detail and (other := block.companion(state.partial(block))):
            sums = state.sums.terms[block.grid.position]
            surprisals[other] = np.float32(
                other.screen([block.grid], [sums], state.dispersion)[0, 0]
            )
    wanted = sorted(surprisals, key=lambda block: -surprisals[block])
    # The widest set of indicators is eliminated in linear time, but the others are dense.
    widths = [block.columns.width for block in blocks if block.is_companion]
    widest = max((b.columns.width for b in blocks if b.has_indicators), default=0)
    room = _MOST_DENSE - sum(widths) + widest * (widest in widths)
    chosen: list[Block] = []
    for block in wanted:
        if not chosen and widest < min(block.columns.width, room):
            chosen, room = [block], room - widest
        elif room >= _FEWEST:
            most = min(max(room // (len(wanted) - len(chosen)), _FEWEST), 2 * _FEWEST)
            if narrow := block.narrowed(most):
                chosen, room = [*chosen, narrow], room - narrow.columns.width
    return chosen


def _deep_columns(block: Block) -> int:
    return block.columns.width * (block.depth > _SHALLOW and block.grid.term.by_level is None)


def _deepest(state: State, others: int) -> int:
    """Return the depth that a term may reach beside so many columns of other deep terms."""
    if not state.likelihood.resolves_detail:
        return _SHALLOW - 1
    # Time goes with the cube of the columns, so few terms can be very deep at once.
    rows = state.problem.rows
    room = min(2**DEEPEST * max(rows / 50_000, 1) ** 0.5 - 6 * others, rows / 2)
    return int(np.clip(np.log2(max(room, 1)), _SHALLOW, DEEPEST))


def grown(
    state: State, findings: Mapping[int, Finding], due: Sequence[int]
) -> tuple[State, tuple[Block, ...]]:
    """Return the blocks after those that are due have grown, and the state on their knots."""
    blocks = list(state.blocks)
    for _ in range(2):
        deep = sum(map(_deep_columns, blocks))
        for index in due:
            block, others = blocks[index], deep - _deep_columns(blocks[index])
            finding, partial = findings[block.grid.position], state.partial(block)
            blocks[index] = block.grown(partial, finding, _deepest(state, others))
            deep = others + _deep_columns(blocks[index])
        # Some have asked for finer knots first.
        if not (due := [k for k in due if blocks[k].grid is not state.blocks[k].grid]):
            break
        state = state.moved(state.point, blocks)
    return state, tuple(blocks)
