"""The flat prior of a confounder: its first-stage functions, projected on the term's nodes.

`confounding.py` finds the functions, as values at the knots. Their projections become further
columns of the block's `root`.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from panne.design.arrays import Array
from panne.engines.default.algebra import inverse_root
from panne.engines.default.terms.block import Block, Partial
from panne.engines.default.terms.evidence import NodeFit

# The weight of the uniform points relative to that of the data. Without them, nodes under a flat
# prior could diverge where there are no data.
_UNIFORM_WEIGHT = 0.1
_RIDGE = 1e-6  # relative to the largest squared norm of a node; the nodes are collinear
# Below this relative norm, a function's nonlinear component is not worth any nonlinear node.
_LINEAR_TOLERANCE = 1e-4


def add_flat_prior(block: Block, values: Array, partial: Partial, cavity: Any) -> Block:
    """Select the term, and add to its prior the functions that are the columns of `values`."""
    adjusted = block if block.is_fitted else _initialize_confounder(block, cavity)
    if block.edf < block.min_confounder_df:
        adjusted = adjusted.with_df(cavity, block.min_confounder_df)
    weight_sums = partial.sums.mass.clip(0)
    directions = (
        values if block.has_indicators else _project_on_nodes(adjusted, values, weight_sums)
    )
    directions = adjusted.constrain_directions(directions, weight_sums)
    assert adjusted.fit is not None
    # Each unshrunk direction adds one degree of freedom, which belongs to no single node.
    edf = adjusted.fit.edf + directions.shape[1] / len(adjusted.fit.edf)
    adjusted = replace(adjusted, fit=adjusted.fit._replace(edf=edf)).add_flat_directions(directions)
    if not adjusted.is_stiff:
        return adjusted
    # df= and max_df= take precedence, so the adjustment is a curve with `df_limit` instead.
    if block.is_fitted and block.is_stiff:
        return block
    return replace(adjusted, flat_directions=None).with_df(cavity, block.df_limit)


def build_weighted_design(block: Block, weight: Array) -> Array:
    """Return D such that ``|D @ weights|`` is the norm of a function under a flat prior.

    D has a row for each knot, which has `weight`, and one for each of the term's uniform points.
    """
    return _stack_weighted_rows(
        block.dictionary.centered_matrix, block.evaluate_uniformly(), weight
    )


def _stack_weighted_rows(at_knots: Array, at_uniform_points: Array, weight: Array) -> Array:
    uniform_weight = _UNIFORM_WEIGHT * weight.sum() / len(at_uniform_points)
    return np.vstack(
        [at_knots * np.sqrt(weight)[:, None], at_uniform_points * np.sqrt(uniform_weight)]
    )


def _initialize_confounder(block: Block, cavity: Any) -> Block:
    """Give a dropped block the prior that a score of zero implies, and a fit with no edf."""
    block = block.refitted(cavity._replace(score=0 * cavity.score), np.inf)
    zeros = np.zeros(len(block.prior.mean))
    fit = NodeFit(0.0, 1.0, zeros, zeros, zeros, None)
    return replace(block, fit=fit, deviations=np.zeros(len(block.weights)), is_confounder=True)


def _project_on_nodes(block: Block, values: Array, weight: Array) -> Array:
    """Return the smoothest node weights that reproduce each column of `values`.

    The linear nodes are fitted first, so that a linear function uses no others. The residuals get
    a ridge regression on all nodes, scaled by their prior deviations.
    """
    if not block.grid.is_varying:  # the nodes are centered, except under a numeric by=
        values = values - weight @ values / weight.sum()
    design = build_weighted_design(block, weight)
    target = _stack_weighted_rows(values, block.interpolate_uniformly(values), weight)
    is_linear = block.dictionary.depths == -np.inf
    linear = np.zeros((len(is_linear), target.shape[1]))
    linear[is_linear] = np.linalg.lstsq(design[:, is_linear], target)[0]
    residuals = target - design @ linear
    tolerances = _LINEAR_TOLERANCE * np.linalg.norm(target, axis=0)
    residuals *= np.linalg.norm(residuals, axis=0) > tolerances
    deviations = np.exp(block.prior.mean.clip(max=0) / 2)
    scaled = design * deviations
    gram = scaled.T @ scaled
    root = inverse_root(gram + _RIDGE * gram.diagonal().max() * np.eye(len(gram)))
    return linear + deviations[:, None] * (root.T @ (root @ (scaled.T @ residuals)))
