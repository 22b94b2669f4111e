"""Class probabilities from decision values.

Each class's decision value passes through one increasing, piecewise linear function, and then
through the softmax. The most probable class is therefore always the predicted one.
"""

import numpy as np
from scipy.special import log_softmax, softmax

from panne.design.arrays import Array
from panne.errors import NumericalError

# The hinge presses sure rows towards ±1, so the pieces are short there.
_KNOTS = np.array([-np.inf, -1, -0.9, -0.6, 0, 0.6, 0.9, 1, np.inf])


def per_class(decisions: Array) -> Array:
    """Return one column per class; with two classes the first has the value 0."""
    values = decisions[:, None] if decisions.ndim == 1 else decisions
    return np.column_stack([np.zeros(len(values)), values]) if values.shape[1] == 1 else values


def _pieces(decisions: Array) -> Array:
    return per_class(decisions)[..., None].clip(_KNOTS[:-1], _KNOTS[1:])


def probabilities(decisions: Array, slopes: Array) -> Array:
    """Return one column of probabilities per class."""
    return softmax(_pieces(decisions) @ slopes, axis=1)


def calibrate(decisions: Array, codes: Array, weights: Array) -> Array:
    """Fit the slopes to held-out decision values by maximum likelihood; `weights` have mean 1."""
    from scipy.optimize import minimize

    pieces = _pieces(decisions)
    rows, classes, count = pieces.shape
    # Half a row's worth of doubt for each class keeps the slopes finite when no row is wrong.
    doubt = 0.5 / (rows + 0.5 * classes)
    targets = (codes[:, None] == np.arange(classes)) * (1 - classes * doubt) + doubt
    flat = pieces.reshape(-1, count)

    def objective(logs: Array) -> tuple[float, Array]:
        slopes = np.exp(logs)
        fitted = log_softmax((flat @ slopes).reshape(rows, classes), axis=1)
        gradient = ((np.exp(fitted) - targets) * weights[:, None]).ravel() @ flat
        apart = logs - logs.mean()  # a piece with few rows follows the others
        value = apart @ apart - weights @ (targets * fitted).sum(axis=1)
        return value / rows, (gradient * slopes + 2 * apart) / rows

    result = minimize(objective, np.zeros(count), jac=True, bounds=[(-7, 5)] * count, tol=1e-10)
    # At this tolerance the line search can fail on rounding errors at the optimum itself.
    gradient = result.x - np.clip(result.x - result.jac, -7, 5)
    if not (result.success or np.abs(gradient).max() < 1e-5):
        raise NumericalError(f"The calibration of class probabilities failed: {result.message}")
    return np.exp(result.x)
