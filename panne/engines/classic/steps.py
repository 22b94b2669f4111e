"""The paper's three coordinate-wise steps, for one component. None raises objective (3).

A sweep works on inner products: changing one coordinate moves every other's score by a row of
the Gram matrix, so the rows of the data are touched once a step and not once a coordinate.
"""

import numpy as np
from scipy.linalg.blas import daxpy

from panne.design.arrays import Array
from panne.engines.classic.network import Subnetwork, triangles

PRUNING_SWEEPS = 3
REACH = 0.5  # the most that one update moves a node's input, within its support
_HALVINGS = 6
_FLAT = 1e-9  # below this sum of squares the data say nothing about a coordinate


def lasso_sweeps(
    gram: Array, scores: Array, weights: Array, threshold: float, sweeps: int
) -> Array:
    """Soft-threshold each weight in turn; `scores` are the nodes' products with the residuals."""
    scores, new = scores.copy(), weights.tolist()
    nodes = list(enumerate(zip(gram.diagonal().tolist(), gram, strict=True)))
    for _ in range(sweeps):
        for m, (square, row) in nodes:
            old = new[m]
            target = scores.item(m) + square * old
            if square < _FLAT or -threshold <= target <= threshold:
                weight = 0.0
            else:
                weight = (target - threshold if target > 0 else target + threshold) / square
            if weight != old:
                daxpy(row, scores, len(new), old - weight)
                new[m] = weight
    return np.array(new)


def least_squares_sweep(gram: Array, scores: Array, lower: Array, upper: Array) -> Array:
    """Give each coordinate in turn its least-squares step, within its bounds."""
    scores, steps = scores.copy(), np.zeros(len(scores))
    bounded = zip(gram.diagonal().tolist(), lower.tolist(), upper.tolist(), strict=True)
    for m, (square, least, most) in enumerate(bounded):
        if square > 0:
            steps[m] = step = min(max(scores.item(m) / square, least), most)
            daxpy(gram[m], scores, len(steps), -step)
    return steps


def prune(net: Subnetwork, lam: float, sweeps: int = PRUNING_SWEEPS) -> None:
    """Node pruning: update the β of each active node, and of each that its score lets enter."""
    predictor, threshold = net.predictor, lam / net.gamma
    sums = predictor.sums()
    scores = predictor.scores(sums, net.centers, net.radii)
    (which,) = np.logical_or(np.abs(scores) > threshold, net.beta).nonzero()
    if len(which):
        nodes = triangles(predictor.values, net.centers[which], net.radii[which])
        weights = net.gamma * net.beta[which]
        weights = lasso_sweeps(predictor.gram(nodes), nodes @ sums, weights, threshold, sweeps)
        net.beta[which] = weights / net.gamma
        net.refit(weights @ nodes)


def place(net: Subnetwork) -> None:
    """Node placement: update each active node's α₀, then each α₁, on the Taylor expansion.

    With z the node's present input, the new one is ``shift + (1 + stretch) * z``: α₀ is taken
    at the node's centre. The steps are halved until the loss itself falls.
    """
    (which,) = net.beta.nonzero()
    if not len(which):
        return
    predictor, count = net.predictor, len(which)
    centers, radii, weights = net.centers[which], net.radii[which], net.gamma * net.beta[which]
    slopes, sums = _slopes(predictor.values, centers, radii), predictor.sums()
    gram, scale = predictor.gram(slopes), np.concatenate([weights, weights])
    scale[gram.diagonal() < _FLAT] = 0.0
    upper = np.full(2 * count, REACH)
    lower = -upper
    np.minimum(upper[count:], radii / net.least_radius - 1, out=upper[count:])
    steps = least_squares_sweep(
        gram * scale * scale[:, None], scale * (slopes @ sums), lower, upper
    )
    for _ in range(_HALVINGS):
        new_radii = radii / (1 + steps[count:])
        new_centers = centers - steps[:count] * new_radii
        fitted = weights @ triangles(predictor.values, new_centers, new_radii)
        change = fitted - net.fitted
        if change @ sums > 0.5 * predictor.gram(change[None]).item():
            net.centers[which], net.radii[which] = new_centers, new_radii
            net.refit(fitted)
            return
        steps /= 2


def _slopes(x: Array, centers: Array, radii: Array) -> Array:
    """Return the derivatives of each node by its shift, then by its stretch."""
    slopes = np.empty((2, len(centers), len(x)))
    by_shift, z = slopes
    np.subtract(x, centers[:, None], out=z)
    z *= (1 / radii)[:, None]
    # A row on a corner counts for neither side, whichever way it was rounded.
    edge, middle = 1 - 1e-9, 1e-9
    rising, falling = (z > -edge) & (z < -middle), (z > middle) & (z < edge)
    by_shift[:] = rising.view(np.int8) - falling.view(np.int8)
    z *= by_shift
    return slopes.reshape(-1, len(x))


def select(net: Subnetwork) -> None:
    """Component selection: the non-negative garrotte's update of γ."""
    gamma = 0.0
    if net.beta.any():
        shape = net.fitted / net.gamma
        square = net.predictor.gram(shape[None]).item()
        if square > 0:
            gamma = max(net.gamma + float(shape @ net.predictor.sums() - 1) / square, 0.0)
    if gamma or net.fitted.any():
        net.refit(net.fitted * (gamma / net.gamma))
    net.gamma = gamma
    if not gamma:
        net.beta[:] = 0.0


def balance(net: Subnetwork, lam: float) -> None:
    """Trade γ against β to their least penalty, γ = λ Σ|β|, which leaves the component as it is.

    The three steps tend to the same point, but by a few per cent a round.
    """
    if net.gamma:
        factor = (lam * float(np.abs(net.beta).sum()) / net.gamma) ** 0.5
        net.gamma *= factor
        net.beta /= factor
