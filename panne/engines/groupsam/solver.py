"""Accelerated proximal gradient, for all folds and classes at once.

Arrays are indexed by (fit, class, feature) or (fit, class, row), where the fits are the folds and
the whole data. One pass over the features then serves them all.
"""

from dataclasses import dataclass, replace

import numpy as np

from panne.design.arrays import Array

_FREE = 1e-12  # the price that stands for none, and keeps the proximal step free of 0 / 0


@dataclass(frozen=True)
class Loss:
    """A loss of the slack z = 1 - yf: the hinge smoothed by `mu`, or else ½z² (with `mu` 1)."""

    mu: float
    hinge: bool = True

    def slope(self, slack: Array) -> Array:
        """Return the derivative in the slack."""
        slope = slack * (1 / self.mu)
        return slope.clip(0, 1, out=slope) if self.hinge else slope

    def value(self, slack: Array) -> Array:
        """Return the loss."""
        slope = self.slope(slack)
        return slope * (slack - 0.5 * self.mu * slope)


@dataclass(frozen=True)
class Problem:
    """The data of a batch of fits.

    Attributes
    ----------
    features : ndarray
        Of shape (features, rows), orthonormal within each block. Block 0 is the ordinary part.
    strengths : ndarray
        Each feature's singular value.
    sizes : ndarray
        The number of features in each block.
    signs : ndarray
        ±1, of shape (classes, rows). Two classes need only one line.
    shares : ndarray
        The rows' weights, of shape (fits, rows); they add up to 1, and are 0 where held out.
    """

    features: Array
    strengths: Array
    sizes: Array
    signs: Array
    shares: Array
    loss: Loss

    def take(self, blocks: Array, rows: Array) -> Problem:
        """Return the problem with only the blocks and rows of two masks."""
        part, kept = self, np.repeat(blocks, self.sizes)
        if not blocks.all():
            features, strengths = self.features[kept], self.strengths[kept]
            part = replace(self, features=features, strengths=strengths, sizes=self.sizes[blocks])
        if rows.all():
            return part
        arrays = part.features, self.signs, self.shares
        features, signs, shares = (array.compress(rows, axis=1) for array in arrays)
        return replace(part, features=features, signs=signs, shares=shares)

    def block_sums(self, values: Array) -> Array:
        """Add up over each block's features, which are the last axis."""
        return np.add.reduceat(values, self.sizes.cumsum() - self.sizes, axis=-1)

    def decisions(self, coefficients: Array) -> Array:
        """Return f."""
        flat = coefficients.reshape(-1, len(self.features)).astype(self.features.dtype)
        return (flat @ self.features).reshape(*coefficients.shape[:2], -1)

    def slack(self, coefficients: Array) -> Array:
        """Return 1 - yf."""
        margins = self.decisions(coefficients)
        margins *= self.signs
        return np.subtract(1, margins, out=margins)

    def residuals(self, slope: Array) -> Array:
        """Return minus the derivative of the mean loss in each row's decision value."""
        residuals = slope * self.shares[:, None]
        residuals *= self.signs
        return residuals

    def descent(self, residuals: Array) -> Array:
        """Return minus the gradient of the mean loss."""
        flat = residuals.reshape(-1, residuals.shape[-1]) @ self.features.T
        return flat.reshape(*residuals.shape[:2], -1).astype(float, copy=False)

    def mean(self, values: Array) -> Array:
        """Average over each fit's rows."""
        return (values @ self.shares[:, :, None])[..., 0]


def minimise(
    problem: Problem, prices: Array, start: Array, tolerance: float, max_iterations: int
) -> tuple[Array, Array, int]:
    """Minimise the mean loss plus ``Σ prices * ‖θ / strengths‖`` over the blocks.

    The step length adapts to the curvature met in each fit and class, and the momentum restarts
    when it points uphill. The measure of optimality is the length of the gradient mapping, which
    is 0 only at the minimum, relative to the mean size of the residuals.

    Returns
    -------
    coefficients : ndarray
    errors : ndarray
        Each fit's measure of optimality.
    iterations : int
    """
    loss, fits = problem.loss, len(start)
    prices = np.maximum(prices, _FREE)
    point = previous = start
    slack = previous_slack = problem.slack(start)
    # The hinge bends only on the rows near the margin, so their share sets the first step.
    bending = ((slack > 0) & (slack < loss.mu)) | (not loss.hinge)
    curvature = (1.5 * problem.mean(bending).astype(float) + 0.01) / loss.mu
    norms = np.sqrt(problem.block_sums(((start / problem.strengths) ** 2).sum(axis=1)))
    # Left in, rounding would pass for curvature once the steps are short, and stall them.
    rounding = (16 * float(np.finfo(slack.dtype).eps)) ** 2 / loss.mu
    age, errors = np.zeros(fits), np.full(fits, np.inf)
    for iteration in range(1, max_iterations + 1):  # noqa: B007
        momentum = (age / (age + 3))[:, None, None]
        ahead = point + momentum * (point - previous)
        slope = slack - previous_slack
        slope *= momentum.astype(slack.dtype)
        slope += slack
        slope = loss.slope(slope)
        descent = problem.descent(problem.residuals(slope))
        trial, norms = _shrink(problem, ahead, descent, curvature, prices, norms, tolerance)
        trial_slack = problem.slack(trial)

        # How far the loss lies above its tangent, in a form that does not cancel.
        trial_slope = loss.slope(trial_slack)
        excess = trial_slope + slope
        excess *= -0.5 * loss.mu
        excess += trial_slack
        trial_slope -= slope
        excess *= trial_slope
        move = trial - ahead
        lengths = np.einsum("bkp,bkp->bk", move, move) + 1e-300
        met = 2 * problem.mean(excess) - rounding
        scale = np.linalg.norm(problem.mean(np.abs(slope)), axis=1) + 1e-3
        error = np.sqrt((curvature**2 * lengths).sum(axis=1)) / scale
        accepted = (met.sum(axis=1) <= (curvature * lengths).sum(axis=1)) & (errors > tolerance)
        uphill = np.einsum("bk,bkp,bkp->b", curvature, move, trial - point) < 0
        curvature = np.maximum(0.9 * curvature, 1.3 * met / lengths).clip(1e-4 / loss.mu)

        age = np.where(accepted, np.where(uphill, 0, age + 1), age)
        errors = np.where(accepted, error, errors)
        if not accepted.all():
            stay = ~accepted
            trial[stay], trial_slack[stay] = point[stay], slack[stay]
            point = np.where(stay[:, None, None], previous, point)
            slack = slack.copy() if slack is previous_slack else slack
            slack[stay] = previous_slack[stay]
        previous, point, previous_slack, slack = point, trial, slack, trial_slack
        if errors.max() <= tolerance:
            break
    return point, errors, iteration


def _shrink(
    problem: Problem,
    point: Array,
    descent: Array,
    curvature: Array,
    prices: Array,
    norms: Array,
    tolerance: float,
) -> tuple[Array, Array]:
    """Take the proximal step, and return it with each block's norm ρ = ‖θ / strengths‖.

    Orthonormal features make the loss well conditioned, at the cost of a penalty whose proximal
    map has no closed form: ρ solves Σ (pull / (stiffness·ρ + price))² = 1. The inverse root of
    that sum is concave and nearly linear in ρ, so Newton's method needs a step or two.
    """
    strengths, sizes = problem.strengths, problem.sizes
    pull = (curvature[..., None] * point + descent) * strengths
    stiffness = curvature[..., None] * strengths**2
    live = problem.block_sums(np.einsum("bkp,bkp->bp", pull, pull)) > prices**2
    norms, floor = norms * live, prices.repeat(sizes, axis=1)[:, None]
    for _ in range(30):
        spread = norms.repeat(sizes, axis=1)[:, None]
        inverse = 1 / (stiffness * spread + floor)
        direction = pull * inverse
        squares = direction * direction
        total = np.where(live, problem.block_sums(squares.sum(axis=1)), 1.0)
        miss = np.sqrt(total) - 1
        if np.abs(miss).max() < 0.02 * tolerance:
            break
        rate = problem.block_sums(np.einsum("bkp,bkp,bkp->bp", squares, stiffness, inverse))
        norms = np.maximum(norms + miss * total / (rate + 1e-300), 0)
    return direction * spread * strengths, norms
