"""Which of the terms that the screen points to are tried, and with what first nodes."""

from collections.abc import Mapping, Sequence

import numpy as np

from panne.engines.default.rows.grid import Grid
from panne.engines.default.solver.selection import NEAR
from panne.engines.default.solver.state import State
from panne.engines.default.terms import kind_of
from panne.engines.default.terms.block import Block, Finding, Partial

SCREEN = 3.0  # how far a term's surprisal must pass the threshold for it to be tried
_FEW = 15  # up to so many terms, those that the screen may miss are all tried
_ROOM = 10  # terms in the first round; most of the others only echo them
_WEAK = 60.0  # the chi-squared below which a term has room for few degrees of freedom
_MANY_ROWS = 200_000  # from here, fine knots cost less than the pass that would add them


def outside(state: State, findings: Mapping[int, Finding]) -> list[Grid]:
    """Return the terms that are not among the blocks: forced ones, then the likeliest."""
    inside = {block.grid.position for block in state.blocks}
    grids = [grid for grid in state.watched if grid.position not in inside]
    return sorted(grids, key=lambda g: (g.term.select, -np.float32(findings[g.position].surprisal)))


def _partial(state: State, grid: Grid) -> Partial:
    sums = state.term_sums(grid.position)
    return Partial(sums, np.zeros(grid.size), state.dispersion, state.unit(grid))


def first_blocks(
    state: State, findings: Mapping[int, Finding], grids: Sequence[Grid]
) -> list[Block]:
    """Start terms. More rows support narrower nodes, but many terms start shallow."""
    terms, blocks = len(state.blocks) + len(grids), []
    by_terms = sum(terms <= most for most in (7, 14, state.problem.rows / 2000))
    for grid in grids:
        found = findings[grid.position]
        depth = 3 + min(sum(grid.rows >= least for least in (128, 1000, 20_000)), by_terms)
        if found.chi2 < _WEAK and found.detail < SCREEN and len(state.problem.grids) > 6:
            depth = min(depth, 2 + (terms <= 7))
        depth = depth if state.likelihood.resolves_detail else min(depth, 5)
        blocks.append(kind_of(grid.term).start(grid, _partial(state, grid), depth))
    return blocks


def entrants(
    state: State, findings: Mapping[int, Finding], threshold: float, tried: Mapping[int, float]
) -> tuple[list[Block], dict[int, float]]:
    """Return the blocks to add, and by how much each term that was tried passed the threshold."""
    excess = {position: found.surprisal - threshold for position, found in findings.items()}

    def must(grid: Grid) -> bool:
        # Ordinary terms, random effects or the mean of its by=, can hide a term from the screen.
        hidden = (state.problem.width > 1 or grid.is_varying) and len(state.watched) <= _FEW
        hidden = hidden or (state.latent is not None and len(state.watched) <= 3 * _FEW)
        goes_along = grid.term.owner in tried  # a gap is kept with its term
        return grid.position not in tried and (hidden or goes_along or not grid.term.select)

    def is_due(grid: Grid) -> bool:
        before = tried.get(grid.position, -np.inf)
        return excess[grid.position] > max(1.2 * before + 2, SCREEN) or must(grid)

    def is_exempt(grid: Grid) -> bool:
        """Terms that show only together must enter together, and levels of by= take no room."""
        return findings[grid.position].joint or grid.term.by_level is not None or must(grid)

    def is_hopeless(block: Block) -> bool:
        """Judge a faint term on its own knots, which spares a pass if it is the only news."""
        grid = block.grid
        if must(grid) or excess[grid.position] > 3 * SCREEN or block.has_indicators:
            return False
        alone = block.refitted(_partial(state, grid).cavity(block.dictionary), np.inf)
        return alone.evidence < threshold - NEAR and not findings[grid.position].joint

    kept = sum(block.is_kept for block in state.blocks)
    room = min(max(state.problem.rows // 25, 5), _ROOM + 3 * kept)
    due = list(filter(is_due, outside(state, findings)))
    due = due[:room] + list(filter(is_exempt, due[room:]))
    blocks = first_blocks(state, findings, due)
    if state.point.terms and len(blocks) < 4:
        blocks = [block for block in blocks if not is_hopeless(block)]
    blocks = [b.on_finer_grid() if b.grid.rows >= _MANY_ROWS else b for b in blocks]
    return blocks, {**tried, **{grid.position: excess[grid.position] for grid in due}}
