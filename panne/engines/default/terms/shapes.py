"""Monotone, convex and concave curves, through linear constraints on the nodes' weights."""

import numpy as np

from panne.design.arrays import Array
from panne.engines.bases.nodes import Nodes
from panne.engines.default.algebra import inverse_root, low_rank, plus_identity, solve_lower
from panne.engines.default.rows.sketch import Sketch
from panne.engines.default.terms.evidence import NodeFit, Regression
from panne.errors import NumericalError

# From a cubic's coefficients to the Bernstein coefficients of its derivative.
_TO_SLOPES = np.array([[0.0, 0, 1, 0], [0, 1, 1, 0], [3, 2, 1, 0]])


def constraints(knots: Sketch, nodes: Nodes, which: Array, shape: str) -> Array:
    """Return C such that ``C @ weights >= 0`` gives the shape at every x, if only `which` count.

    On each piece the slope lies within its three Bernstein coefficients, and rises if they do.
    """
    some = nodes.take(which)
    breaks, count = some.breakpoints(), len(some.kinds)
    slopes = np.einsum("ab,bpn->pan", _TO_SLOPES, some.pieces(np.eye(count), breaks))
    slopes = slopes / np.diff(breaks)[:, None, None]
    (low, high), middles = knots.measured, (breaks[1:] + breaks[:-1]) / 2
    coded = ((middles < low) & (low > nodes.minimum)) | ((middles > high) & (high < nodes.maximum))
    slopes = slopes[~coded]
    slopes = slopes.reshape(3 * len(slopes), count)
    rows = slopes if shape in ("increasing", "decreasing") else np.diff(slopes, axis=0)
    # Where pieces join smoothly, or all nodes are flat, a row is only rounding error.
    rows = rows[np.abs(rows * some.widths).max(axis=1, initial=0.0) > 1e-7]
    full = np.zeros((len(rows), len(nodes.kinds)))
    full[:, which] = rows if shape in ("increasing", "convex") else -rows
    return full


def shortest_move(directions: Array, margins: Array) -> tuple[Array, Array]:
    """Return the shortest move with ``directions @ move + margins >= 0``, and the rows that bind.

    This is Lawson and Hanson's least-distance problem.
    """
    if margins.min(initial=0.0) >= 0:
        return np.zeros(directions.shape[1]), directions[:0]
    from scipy.optimize import nnls

    lengths = np.hypot.reduce(directions, axis=1) + 1e-300
    directions, margins = directions / lengths[:, None], margins / lengths
    size, move = -margins.min(), np.zeros(directions.shape[1])
    active = np.zeros(0, np.intp)
    # Few of the constraints bind, so only the most violated are added at a time.
    for _ in range(200):
        slack = directions @ move + margins
        slack[active] = 0.0
        worst = np.argsort(slack, kind="stable")[: min(np.sum(slack < -1e-10 * size), 30)]
        if not len(worst):
            return move, directions[active]
        active = np.append(active, worst)
        system = np.vstack([directions[active].T, -margins[active] / size])
        ridged = np.vstack([system, 1e-7 * np.eye(len(active))])  # many depend on each other
        target = np.arange(len(ridged)) == len(move)
        try:
            multipliers = nnls(ridged, target.astype(float), maxiter=100 * len(active))[0]
        except RuntimeError as error:
            raise NumericalError(f"The fit under shape= failed: {error}") from error
        residual = system @ multipliers
        move, active = size * residual[:-1] / (1 - residual[-1]), active[multipliers > 0]
    # Linearly dependent constraints can cycle forever, which is harmless if the violation is small.
    if (violation := -(directions @ move + margins).min() / size) > 1e-4:
        raise NumericalError(f"The fit under shape= still violates it by {violation:.1e}.")
    return move, directions[active]


def constrained(regression: Regression, fit: NodeFit, rows: Array) -> tuple[Array, float, float]:
    """Return the posterior mode within a shape, and the chi-squared and edf that it gives up."""
    scaled = regression.design * fit.deviations
    root = inverse_root(plus_identity(scaled.T @ scaled)).T
    rows = rows * fit.deviations
    move, binding = shortest_move(rows @ root, rows @ fit.standardised)
    pivots, factor = low_rank(binding @ binding.T, 1e-12)
    pinned = solve_lower(factor[pivots], binding[pivots]) @ root.T
    weights = fit.deviations * (fit.standardised + root @ move)
    # What the shape leaves unexplained raises a free dispersion too.
    noise, squares = regression.noise, float(move @ move)
    lost = noise.gain(noise.df * fit.dispersion + squares, squares)
    return weights, lost, len(pivots) - float(np.sum(pinned**2))


def less(fit: NodeFit, lost: float, pinned: float) -> NodeFit:
    """Take what a shape gives up from a fit's evidence and degrees of freedom."""
    edf = fit.edf * max(1 - pinned / (fit.edf.sum() + 1e-300), 0.0)
    return fit._replace(evidence=fit.evidence - lost, edf=edf)
