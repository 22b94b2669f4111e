"""Weights for the covariance of a term in regions that hold no events.

A run of zeros has almost no curvature at the mode, so a normal approximation there allows a large
mean, which the zeros rule out. Each region that one degree of freedom covers therefore gets the
information of one event. The zeros bound the term on one side only, so a region far from any event
gets just enough information to respect that bound. A line is one region, so its errors remain
those of a GLM.
"""

import numpy as np

from panne.design.arrays import Array
from panne.engines.default.rows.grid import Grid
from panne.engines.default.rows.passes import TermSums
from panne.engines.default.solver.state import State

_BOUND_IN_ERRORS = 4.0  # how many standard errors a far region lies from the values with events


def _sum_window_weights(values: Array, sums: TermSums, window_count: float) -> Array:
    """Return, for each knot, the working weight of the rows nearest to it in the term's `values`.

    A window holds the proportion ``1 / window_count`` of the prior weights. Ordering by value
    rather than by position serves curves, surfaces and factors alike.
    """
    ranks = np.unique(values, return_inverse=True)[1]
    edges = np.append(0.0, np.bincount(ranks, sums.mass).cumsum())
    cumulative_weights = np.append(0.0, np.bincount(ranks, sums.weight).cumsum())
    width = edges[-1] / window_count
    starts = ((edges[:-1] + edges[1:] - width) / 2).clip(0, edges[-1] - width)
    lower, upper = np.interp([starts, starts + width], edges, cumulative_weights)
    return (upper - lower)[ranks]


def _compute_factors(values: Array, information: Array) -> Array:
    """Return the factor that raises each knot's `information` to what its region must have."""
    informative = values[information >= min(information.max(), 1.0)]
    distances = np.abs(values - values.clip(informative.min(), informative.max()))
    required = (_BOUND_IN_ERRORS / distances.clip(_BOUND_IN_ERRORS)) ** 2
    return np.maximum(required / information.clip(1e-12), 1.0)


def compute_weight_factors(state: State) -> tuple[tuple[Grid, Array], ...]:
    """Return factors of the working weights, by knot, for each term that has such a region."""
    if not state.likelihood.shrinkage or state.likelihood.family.is_bounded:
        return ()
    weight_factors = []
    for block in state.blocks:
        if block.is_kept and not block.grid.is_varying:
            values = block.dictionary.at_knots(block.weights)
            sums = state.sums.terms[block.grid.position]
            information = _sum_window_weights(values, sums, max(block.edf, 1.0)) / state.dispersion
            if information.min() < 1:
                weight_factors.append((block.grid, _compute_factors(values, information)))
    return tuple(weight_factors)
