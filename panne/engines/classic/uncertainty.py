"""What the paper leaves out: ordinary coefficients, degrees of freedom and a covariance.

A node's centre and width are estimated too, and its weight alone would understate that. Two
triangles of half the width, on its two flanks, change the curve as moving or stretching it does,
so each active node is joined by such a pair with weight 0. The covariance is the posterior one of
all three under independent Gaussian priors, as wide as the component's weights are large, plus
the square of the step that would undo the penalty's shrinkage.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from panne.design.arrays import Array, Design
from panne.engines.bases.nodes import Nodes
from panne.engines.ordinary import Ordinary, dense
from panne.engines.posterior import Posterior
from panne.engines.solution import Component, Solution
from panne.families import Family

_ENTRIES = 1 << 20  # of the nodes' matrix at a time


def complete(
    design: Design, ordinary: Ordinary, components: Sequence[Component], unit: float
) -> Solution:
    """Centre the components, fit the ordinary terms beside them, and add the fit's statistics.

    `unit` is a size typical of the response, in which sums of squares cannot overflow.
    """
    parts = [_with_flanks(part) for part in components]
    kept = {j: part for j, part in enumerate(parts) if part.basis is not None}
    rows, width, mean_weight = design.rows, len(ordinary.kept), design.prior_weights().mean()
    weights = design.prior_weights() / mean_weight
    response = (design.response - (0 if design.offset is None else design.offset)) / unit
    columns, to_coefficients = orthonormal_columns(design, ordinary, weights)

    rest = response.copy()
    for j, part in kept.items():
        x = design.terms[j].inputs(design.columns)
        rest -= replace(part, means=0 * part.weights).evaluate(x) / unit
    fitted = (weights * rest) @ columns
    residuals = rest - columns @ fitted
    rss = float(weights @ residuals**2)

    gram, overlap, scores = _products(design, kept, weights, np.column_stack([columns, residuals]))
    constant = weights @ columns
    means = constant @ overlap / rows
    theta, prior = np.hstack([np.zeros((2, 0)), *map(_weights_and_prior, kept.values())]) / unit
    variance, edf, root = _posterior(gram - overlap.T @ overlap, scores, prior, rss, rows - width)
    shift = (np.outer(constant, means) - overlap) @ root
    ordinary_root = to_coefficients @ np.hstack([variance**0.5 * np.eye(width), shift])
    root = np.vstack([ordinary.restore(ordinary_root, 0.0), np.pad(root, ((0, 0), (width, 0)))])

    first = 0
    for j, part in kept.items():
        block = slice(first, first := first + len(part.weights))
        parts[j] = replace(part, means=means[block], edf=float(edf[block].sum()))
    squared = unit * unit * float(mean_weight)
    log_variance = np.log(2 * np.pi * max(rss / rows, 1e-300)) + 2 * np.log(unit)
    return Solution(
        family=Family(),
        coefficients=ordinary.restore(to_coefficients @ (fitted + means @ theta * constant)) * unit,
        components=tuple(parts),
        posterior=Posterior.dense(root * unit, [len(part.weights) for part in parts]),
        nobs=rows,
        edf=width + float(edf.sum()),
        scale=variance * squared,
        deviance=rss * squared,
        null_deviance=float(weights @ (response - weights @ response / rows) ** 2) * squared,
        loglikelihood=float(np.log(weights).sum() - rows * (log_variance + 1)) / 2,
    )


def orthonormal_columns(design: Design, ordinary: Ordinary, weights: Array) -> tuple[Array, Array]:
    """Return the ordinary columns made orthonormal under the weights, and the map that does so."""
    columns = dense(ordinary.apply(design.ordinary))
    transform = np.linalg.inv(np.linalg.cholesky(columns.T * weights @ columns)).T
    return columns @ transform, transform


def _with_flanks(part: Component) -> Component:
    nodes = part.basis
    if not isinstance(nodes, Nodes):
        return part
    basis = replace(
        nodes,
        kinds=np.tile(nodes.kinds, 3),
        centers=(nodes.centers + np.outer([0, -0.25, 0.25], nodes.widths)).ravel(),
        widths=np.outer([1, 0.5, 0.5], nodes.widths).ravel(),
    )
    return replace(part, basis=basis, weights=np.pad(part.weights, (0, 2 * len(part.weights))))


def _weights_and_prior(part: Component) -> Array:
    """Return two rows: the weight and the prior standard deviation of each node and flank."""
    active = np.abs(part.weights[: len(part.weights) // 3])
    return np.array([part.weights, np.tile(active + active.mean(), 3)])


def _products(
    design: Design, kept: dict[int, Component], weights: Array, others: Array
) -> tuple[Array, Array, Array]:
    """Return the nodes' products with themselves, with `others` but its last, and with that."""
    size = sum(len(part.weights) for part in kept.values())
    gram, cross = np.zeros((size, size)), np.zeros((others.shape[1], size))
    step = 1 + _ENTRIES // (size + 1)
    for first in range(0, design.rows if kept else 0, step):
        chunk = slice(first, first + step)
        columns = design.take(chunk).columns
        bases = [(part.basis, design.terms[j].inputs(columns)) for j, part in kept.items()]
        matrix = np.hstack([basis.matrix(x) for basis, x in bases if basis is not None])
        weighted = matrix * weights[chunk, None]
        gram += matrix.T @ weighted
        cross += others[chunk].T @ weighted
    return gram, cross[:-1], cross[-1]


def _posterior(
    gram: Array, scores: Array, prior: Array, rss: float, freedom: int
) -> tuple[float, Array, Array]:
    """Return σ², each node's effective degrees of freedom, and a root of their covariance."""
    spectrum, axes = np.linalg.eigh(gram * np.outer(prior, prior))
    spectrum, rss = spectrum.clip(0), max(rss, 1e-28 * freedom)
    # σ² = RSS / (freedom - edf), where the edf depend on σ²: Newton's method, from above.
    variance = (rss + spectrum.sum()) / freedom
    for _ in range(60):
        shares = spectrum / (spectrum + variance)
        variance = (rss + variance * (shares @ (1 - shares))) / max(freedom - shares @ shares, 1e-9)
    root = prior[:, None] * axes * np.sqrt(variance / (spectrum + variance))
    shrinkage = root @ (scores @ root) / variance
    return float(variance), axes**2 @ shares, np.column_stack([root, shrinkage])
