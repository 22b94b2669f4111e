"""``cluster=``: the fit of independent rows, with inference from the clusters' summed scores.

Terms and their smoothness are first chosen beside a random intercept, which is then taken out.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
from scipy.special import chdtrc

from panne.design.arrays import Array
from panne.engines.default.rows.exact import SharedColumns
from panne.engines.default.rows.passes import Chunk, Point
from panne.engines.default.solver.joint import Joint, mapped
from panne.engines.default.solver.local import dense_root
from panne.engines.default.solver.newton import minimise
from panne.engines.default.solver.quadratic import Quadratic
from panne.engines.default.solver.state import State
from panne.engines.default.terms.block import Block

_FEW, _MOST_ENTRIES = 500, 1 << 24  # clusters, and numbers, up to which each one's leverage counts
_ROWS, _LEADING = 1 << 13, 6


def without_effects(state: State) -> State:
    """Take the random intercept out. Each term keeps its degrees of freedom."""
    plain = state.with_latent(None).expanded()
    quadratic, blocks, sizes = Quadratic.at(plain), [], np.geomspace(1e-6, 1e2, 400)
    for block, span in zip(plain.blocks, quadratic.spans, strict=True):
        own = slice(span.start - quadratic.width, span.stop - quadratic.width)
        root = dense_root(block.column_root)
        ratios = sizes[:, None] * np.linalg.eigvalsh(root.T @ quadratic.alone.gram[own, own] @ root)
        edf = (ratios.clip(0) / (1 + ratios.clip(0))).sum(axis=1)
        blocks.append(block.rescaled(np.sqrt(min(np.interp(block.edf, edf, sizes), 1.0))))
    return minimise(plain.with_blocks(blocks), 0.1).state


def _columns(state: State) -> list:
    return [(block.grid, block.columns.values) for block in state.blocks]


def _on_columns(joint: Joint) -> Array:
    """Return the matrix that takes a joint's variables to the shared columns."""
    quadratic, roots = joint.quadratic, [block.column_root for block in joint.blocks]
    return mapped(np.eye(len(quadratic.gram)), quadratic.width, quadratic.spans, roots)


def _cluster_sums(point: Point, terms: list, root: Array, each: bool, chunk: Chunk) -> list:
    """Sum each cluster's scores on these columns and, if `each`, its information."""
    working, columns, members = chunk.working(point), SharedColumns(chunk, terms), chunk.random
    scores = columns.against(members, working.score).T @ root
    if not each:
        return [scores, None]
    shares = np.zeros((members.shape[1], *root.shape[1:] * 2))
    order = members.tocsc()
    for cluster in np.flatnonzero(np.diff(order.indptr)):
        own = order.indices[order.indptr[cluster] : order.indptr[cluster + 1]]
        for rows in np.array_split(own, 1 + len(own) // _ROWS):
            values = columns.times(root, rows)
            weighted = values if working.weight is None else values * working.weight[rows, None]
            shares[cluster] += values.T @ weighted
    return [scores, shares]


def sandwich(state: State, joint: Joint) -> tuple[Array, list[Array], int]:
    """Return the covariance of the posterior's noise, its relative changes, and the clusters.

    Among few clusters, each one's scores are corrected for its leverage (Bell and McCaffrey).
    """
    root, count = _on_columns(joint) @ joint.half.T, len(state.problem.groups[0].keys)
    each = count <= _FEW and count * root.shape[1] ** 2 <= _MOST_ENTRIES
    task = partial(_cluster_sums, state.point, _columns(state), root, each)
    ((scores, shares),) = state.problem.passes.run(task)
    changes = []
    if each:
        leverages, axes = np.linalg.eigh(shares)
        left = np.where(leverages < 1 - 1e-7, 1 - leverages, np.inf)
        scores = np.einsum("gij,gj->gi", axes, np.einsum("gij,gi->gj", axes, scores) / left**0.5)
        sizes = np.sqrt(2 / left) * leverages
        changes = list(axes * sizes[:, None] @ axes.transpose(0, 2, 1))
    else:
        scores *= np.sqrt(count / (count - 1))
    assumed, axes = np.linalg.eigh(root.T @ joint.quadratic.gram @ root)
    real = (scores @ axes).T @ (scores @ axes)
    # Where the data hold less than they claim, the prior was narrowed as much to match.
    variances = np.maximum(real.diagonal() / np.maximum(assumed, 1e-3), state.dispersion)
    real += np.diag((1 - assumed).clip(0) * variances)
    return axes @ real @ axes.T, changes, count


def _null_scores(
    point: Point, terms: list, tests: Sequence[tuple[Array, ...]], chunk: Chunk
) -> list:
    working, columns, members = chunk.working(point), SharedColumns(chunk, terms), chunk.random
    weight = np.ones(chunk.design.rows) if working.weight is None else working.weight
    sums = []
    for functions, move, root in tests:
        score = working.score - weight * columns.times(move, slice(None))
        values = columns.times(functions[:, : _LEADING * (members.shape[1] <= _FEW)], slice(None))
        links = [columns.against(members, weight * own).T @ root for own in values.T]
        sizes = members.T @ (values * values * weight[:, None])
        sums.append([columns.against(members, score).T @ functions, links, sizes])
    return sums


def null_scores(state: State, tested: Mapping[Block, Array]) -> list[tuple[Array, Array]]:
    """Sum by cluster the scores of each block's test functions, in the model without the block.

    The functions are given by their coefficients on the block's first columns. Each table of sums
    is paired with one corrected for the clusters' leverages.
    """
    quadratic, tests = Quadratic.at(state), []
    for block, own in tested.items():
        joint = Joint.of(quadratic, [b.dropped() if b is block else b for b in state.blocks])
        variables, start = _on_columns(joint), quadratic.spans[state.blocks.index(block)].start
        functions = np.zeros((len(variables), own.shape[1]))
        functions[start : start + len(own)] = own
        root = variables @ joint.half.T
        functions -= root @ (root.T @ (quadratic.gram @ functions))
        tests.append((functions, variables @ joint.mean - quadratic.anchor.shared, root))
    task = partial(_null_scores, state.point, _columns(state), tests)
    found = []
    for scores, links, sizes in state.problem.passes.run(task)[0]:
        left = np.ones_like(scores)
        for k, link in enumerate(links):  # later functions take the last one's
            left[:, k:] = 1 - ((link * link).sum(axis=1) / (sizes[:, k] + 1e-300))[:, None]
        found.append((scores, scores / np.sqrt(left.clip(0.2))))
    return found


def flipped_tail(scores: Array, corrected: Array, emphasis: Array) -> float:
    """Test summed scores against changing the sign of each cluster's, by matching two moments."""
    factors = np.sqrt(emphasis) / (np.linalg.norm(corrected, axis=0) + 1e-300)
    scaled, statistic = corrected * factors, np.sum((scores.sum(axis=0) * factors) ** 2)
    own = np.einsum("ij,ij->i", scaled, scaled)
    mean, variance = own.sum(), 2 * (np.sum((scaled.T @ scaled) ** 2) - own @ own)
    if not variance > 1e-12 * mean * mean:
        return np.nan
    return float(chdtrc(2 * mean**2 / variance, statistic * 2 * mean / variance))


def only(state: State, positions: Sequence[int]) -> State:
    """Drop the blocks of all other terms."""
    kept = [block for block in state.blocks if block.grid.position in positions]
    return minimise(replace(state, curvature=None).moved(state.point, kept), 0.1).state
