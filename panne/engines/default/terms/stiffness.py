"""Curves with given degrees of freedom, which are equally stiff everywhere."""

import numpy as np

from panne.design.arrays import Array
from panne.engines.bases.nodes import CONSTANT, LINEAR
from panne.engines.default.terms.evidence import NodeFit, Regression
from panne.engines.default.terms.spline import DEEPEST, LEVEL, WIDTH, WIDTH_SD, Spline

_POWER = 3.5  # of a node's width in its variance, which comes near a cubic smoothing spline
_REACH = 45.0  # of the log of the factor on all variances


def depth_for(df: float) -> int:
    """Return the depth with at least twice as many nodes as degrees of freedom."""
    return min(int(np.ceil(np.log2(df))) + 1, DEEPEST)


def stiff_fit(block: Spline, regression: Regression, parametric_nodes: Array, df: float) -> NodeFit:
    """Scale a smoothness prior until the fit has `df` degrees of freedom, or as near as it can.

    The line is free, unless it is among `parametric_nodes`.
    """
    from scipy.optimize import brentq

    nodes, prior = block.nodes, block.prior
    lattice = prior.covariates[:, LEVEL] != 0
    shape = np.where(lattice, _POWER * prior.covariates[:, WIDTH] / WIDTH_SD, -np.inf)
    shape[block.straight] = 0.0
    whole = np.isclose(nodes.widths, nodes.upper - nodes.lower, atol=0)
    free = whole & np.isin(nodes.kinds, (CONSTANT, LINEAR))
    shape[parametric_nodes], free[parametric_nodes] = -np.inf, False

    def fit(level: float) -> NodeFit:
        return regression.fit(np.where(free, regression.unshrunk, shape + level))

    def excess(level: float) -> float:
        return float(fit(level).edf.sum()) - df

    if excess(-_REACH) >= 0:
        shape[:] = -np.inf
    if excess(-_REACH) >= 0 or excess(_REACH) <= 0:
        return fit(_REACH)
    return fit(brentq(excess, -_REACH, _REACH, xtol=1e-3))
