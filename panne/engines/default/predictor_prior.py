"""The heavy tail of the prior that keeps a linear predictor finite.

With a fixed `Likelihood.shrinkage`, the prior's deviance D grows in proportion to an effect, which
biases a strong one by many standard errors. So above 1, D counts as 1 + log(D). Like Jeffreys's
prior (Firth, 1993), it then shrinks any effect by a fraction of its standard error. The mode is
found by reweighting: `shrinkage` is divided by D.

Only the final estimate has this tail. In the search, the vanishing weights that it allows would
turn one misclassified row into overwhelming evidence for any term.
"""

from dataclasses import replace
from functools import partial

import numpy as np

from panne.design.arrays import Array
from panne.engines.default.rows.passes import Chunk, Point
from panne.engines.default.solver.newton import minimise
from panne.engines.default.solver.state import State

_MIN_FACTOR = 1.5  # a smaller change of `shrinkage` is not worth another fit
_MAX_TOTAL_FACTOR = 100.0  # keeps a completely separated fit finite
# The sum of the working weights, over the dispersion, from which the prior's bias is negligible.
_MAX_INFORMATION = 2500.0
_MAX_ITERATIONS = 8
_MIN_GROWTH = 1.03  # the factor by which some term must have grown for another iteration
_TOLERANCE = 0.01  # of the Newton decrement


def _sum_prior_deviance(point: Point, chunk: Chunk) -> float:
    likelihood = chunk.get_likelihood(point)
    return likelihood.sum_prior_deviance(chunk.predictor(point), chunk.design.weights)


def _compute_shrinkage(state: State) -> float:
    """Return the next `shrinkage`: the present one, unless the prior's deviance is large."""
    likelihood = state.likelihood
    if (
        not likelihood.shrinkage
        or likelihood.family.is_bounded  # the prior keeps the optimum inside the link's range
        or state.totals["information"] > _MAX_INFORMATION * state.dispersion
    ):
        return likelihood.shrinkage
    (deviance,) = state.problem.passes.run(partial(_sum_prior_deviance, state.point))
    if not (factor := deviance / state.dispersion) > _MIN_FACTOR:
        return likelihood.shrinkage
    return max(
        likelihood.shrinkage / factor, likelihood.regularised().shrinkage / _MAX_TOTAL_FACTOR
    )


def _compute_term_norms(state: State) -> Array:
    """Return the norm of each block's function over the rows."""
    masses = (state.sums.terms[block.grid.position].mass.clip(0) for block in state.blocks)
    values = (block.dictionary.at_knots(block.weights) for block in state.blocks)
    return np.sqrt([mass @ value**2 for mass, value in zip(masses, values, strict=True)])


def relax_prior(state: State) -> State:
    """Return the mode under the heavy-tailed prior.

    The terms' prior deviations were fitted to the shrunk effects, so they grow in proportion.
    """
    growth = np.ones(len(state.blocks))
    for _ in range(_MAX_ITERATIONS):
        shrinkage = _compute_shrinkage(state)
        if shrinkage == state.likelihood.shrinkage and not (growth > _MIN_GROWTH).any():
            break
        norms = _compute_term_norms(state)
        pairs = zip(state.blocks, growth, strict=True)
        state = state.with_blocks([block.rescaled(factor) for block, factor in pairs])
        state = state.under(likelihood=replace(state.likelihood, shrinkage=shrinkage))
        state = minimise(state, _TOLERANCE).state
        growth = (_compute_term_norms(state) / (norms + 1e-300)).clip(1, _MAX_TOTAL_FACTOR)
    return state
