"""The `Posterior` of a finished fit."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from panne.design.arrays import Array
from panne.engines.default.algebra import cholesky, inverse_root
from panne.engines.default.clusters import sandwich
from panne.engines.default.mixed import Sensitivity, effect_errors
from panne.engines.default.rows.passes import Chunk
from panne.engines.default.solver.joint import Joint, times_root
from panne.engines.default.solver.local import dense_root
from panne.engines.default.solver.quadratic import Quadratic
from panne.engines.default.solver.state import State
from panne.engines.default.subjects import MIN_SUBJECTS
from panne.engines.default.terms.block import Block
from panne.engines.ordinary import dense
from panne.engines.posterior import Loadings, Posterior, VarianceErrors
from panne.engines.solution import Component


def _prior_products(chunk: Chunk) -> Array:
    weights = chunk.design.prior_weights()[:, None]
    return dense((chunk.ordinary * weights).T @ (chunk.ordinary * weights))


def _square_root(covariance: Array) -> Array:
    """Return the symmetric root, which leaves each source of noise nearly what it was."""
    variances, axes = np.linalg.eigh(covariance)
    return axes * np.sqrt(variances.clip(0)) @ axes.T


def _root(state: State, joint: Joint) -> Array:
    variance, root = state.likelihood.score_variance(state.totals), joint.half.T
    if state.latent and state.latent.information is not None:
        root = root @ inverse_root(root.T @ state.latent.information @ root).T
    if variance is None:
        return root * np.sqrt(state.dispersion)
    (meat,) = state.problem.passes.run(_prior_products)
    spare = 1 - state.problem.width / state.problem.rows
    return root @ cholesky(root.T @ meat @ root) * np.sqrt(variance / spare)


def _factor_changes(joint: Joint) -> list[Array]:
    """Return how the covariance changes for a standard error of each factor's log variance."""
    quadratic, changes = joint.quadratic, []
    parts: list[tuple[int, Array, Array | float]] = [
        (k, joint.half.T[span], 0.0) for k, span in zip(quadratic.shared, joint.spans, strict=True)
    ]
    for group, own in zip(quadratic.groups, joint.groups, strict=True):
        if own.half.ndim == 1:
            parts.append((group.members[0], own.through(own.link @ joint.half.T), own.half**2))
    for index, loadings, alone in parts if quadratic.width > 1 else ():
        block = joint.blocks[index]
        # `keep_subject_factors` exempts from selection a factor of fewer subjects.
        if block.has_indicators and (len(loadings) >= MIN_SUBJECTS or not block.grid.term.select):
            change, shares = loadings.T @ loadings, np.einsum("ij,ij->i", loadings, loadings)
            information = np.sum((1 - alone) * (1 - alone - 2 * shares)) + np.sum(change**2)
            changes.append(change * np.sqrt(2 / max(information, 1e-3)))
    return changes


def _dependent_root(
    state: State, joint: Joint, sensitivity: Sensitivity | None
) -> tuple[Array, VarianceErrors | None]:
    """Return the root of the joint's variables, and how unsure few groups leave it."""
    root, changes = _root(state, joint), _factor_changes(joint)
    common = np.zeros(len(changes))
    if state.problem.is_clustered:
        root = joint.half.T * np.sqrt(state.dispersion)
        covariance, changes, count = sandwich(state, joint)
        root, common = root @ _square_root(covariance / state.dispersion), np.zeros(len(changes))
        if not changes:
            changes, common = [0 * covariance], np.sqrt([2 / (count - 1)])
    elif sensitivity is not None:
        changes, common = (
            changes + sensitivity.covariances(),
            np.append(common, sensitivity.dispersion),
        )
        if state.blocks or not state.likelihood.is_quadratic:  # lmer leaves this out
            moves = np.linalg.solve(root, sensitivity.means())
            root = root @ _square_root(np.eye(len(root)) + moves @ moves.T)
    return root, VarianceErrors.of(changes, common) if changes else None


def _on_nodes(matrix: Array, nodes: Array) -> Array:
    """Select the rows of a component's nodes, of which those that were moved have none."""
    rows = matrix[nodes[: len(matrix)]]
    return np.vstack([rows, np.zeros((np.count_nonzero(nodes) - len(rows), rows.shape[1]))])


def posterior_of(
    state: State,
    blocks: Sequence[Block],
    nodes: Mapping[int, Array],
    parts: Mapping[int, Component],
    constant: Array,
    root: Array | None = None,
) -> tuple[Posterior, Sensitivity | None]:
    """Return the posterior under the blocks' priors; `nodes` marks those of each kept block.

    A given `root` is that of the joint's variables.
    """
    blocks = [block if index in nodes else block.dropped() for index, block in enumerate(blocks)]
    state = state if root is None else state.expanded(stale=np.inf)
    quadratic, deviation = Quadratic.at(state), np.sqrt(state.dispersion)
    joint = Joint.of(quadratic, blocks)
    sensitivity = Sensitivity(state, joint) if state.latent else None
    root, unsure = _dependent_root(state, joint, sensitivity) if root is None else (root, None)
    width, terms = quadratic.width, {}
    for index, span in zip(quadratic.shared, joint.spans, strict=True):
        if index in nodes:
            shared = _on_nodes(dense_root(blocks[index].root), nodes[index])
            terms[index] = Loadings(np.arange(span.start, span.stop), shared, shared[:, :0])
    for number, (group, own) in enumerate(zip(quadratic.groups, joint.groups, strict=True)):
        used = np.flatnonzero(own.link.any(axis=0))
        given = own.through(-own.link[:, used])
        for index, span in zip(group.members, joint.own_spans(group.members), strict=True):
            if index in nodes:
                prior = blocks[index].root
                shared = _on_nodes(times_root(given[span].T, prior.T).T, nodes[index])
                if own.half.ndim == 1:
                    alone = (prior * own.half)[nodes[index]]
                else:
                    alone = _on_nodes(dense_root(prior) @ own.half.T[span], nodes[index])
                terms[index] = Loadings(used, shared, alone * deviation, number)
    intercept = np.zeros(len(root))
    for index, loadings in terms.items():
        block = blocks[index]
        if block.has_indicators:  # these are centred only now
            excess = parts[index].means
            if loadings.own.ndim == 1:
                root, terms[index] = _with_mean(root, loadings, excess)
                intercept = np.append(intercept, 0.0)
            intercept[terms[index].columns] += excess @ terms[index].shared
    ordinary = state.problem.ordinary.restore(
        root[:width] + np.outer(constant, intercept @ root), 0.0
    )
    # The ordinary coefficients come first. As they were fitted, only groups and effects use them.
    skipped = 0 if quadratic.groups or state.latent else width
    by_term = [Loadings.none()] * len(state.problem.grids)
    for index in parts:
        position, loadings = blocks[index].grid.position, terms[index]
        loadings, first = (
            replace(loadings, columns=loadings.columns + len(ordinary) - skipped),
            by_term[position],
        )
        by_term[position] = first.joined(loadings) if len(first.shared) else loadings
    effects, root = (
        effect_errors(state, joint, len(ordinary)),
        np.vstack([ordinary, root[skipped:]]),
    )
    return Posterior(root, tuple(by_term), effects, unsure), sensitivity


def _with_mean(root: Array, loadings: Loadings, shares: Array) -> tuple[Array, Loadings]:
    """Make the mean of a factor's own errors a shared variable, as the intercept holds it too."""
    covariances = shares * loadings.own**2
    variance = shares @ covariances + 1e-300
    wider = np.pad(root, (0, 1))
    wider[-1, -1] = np.sqrt(variance)
    slopes = covariances / variance
    own = np.sqrt(np.maximum(loadings.own**2 - slopes * covariances, 0.0))
    shared, columns = (
        np.column_stack([loadings.shared, slopes]),
        np.append(loadings.columns, len(root)),
    )
    return wider, Loadings(columns, shared, own, loadings.group)
