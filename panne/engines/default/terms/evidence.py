"""The marginal likelihood of one term given the others, and the prior that maximises it."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from panne.design.arrays import Array
from panne.engines.default.algebra import cholesky, inverse_root, plus_identity, solve_lower
from panne.engines.lapack import solve_positive_definite

_FLAT = math.log(1e11)  # past this signal-to-noise ratio, rounding would outweigh a node's prior
FREE = math.log(1e4)  # and from this one, a node is as good as unshrunk
_LONGEST_STEP = 4.0  # in a log variance
_KNEE = 2.5  # where the hyperparameters' normal prior turns into a heavy tail
_GAIN = 0.3  # of a step that is worth taking, in twice the log posterior


class Noise(NamedTuple):
    """What is known of the dispersion: bounds, which may be equal, and the residual df."""

    least: float
    most: float
    df: float

    def estimate(self, rss: float) -> float:
        return min(max(rss / self.df, self.least), self.most)

    def gain(self, rss: float, explained: float) -> float:
        """Return twice the log-likelihood ratio of explaining some of `rss`."""
        before, after = self.estimate(rss), self.estimate(rss - explained)
        if before == after:
            return explained / after
        return rss / before - max(rss - explained, 0.0) / after + self.df * math.log(before / after)


class NodeFit(NamedTuple):
    """The nodes under independent normal priors.

    Attributes
    ----------
    evidence : float
        Twice the log Bayes factor against their all being zero.
    deviations : ndarray
        The priors', over the root of the dispersion.
    standardised, edf : ndarray
        The posterior means over `deviations`, and each node's degrees of freedom.
    smoother : ndarray or None
        S with ``S.T @ S`` one minus their covariance; None where that is all but diagonal.
    """

    evidence: float
    dispersion: float
    deviations: Array
    standardised: Array
    edf: Array
    smoother: Array | None


def _deviations(log_variances: Array, log_norms: Array) -> Array:
    return np.exp(np.minimum(log_variances, _FLAT - log_norms) / 2)


@dataclass(frozen=True, eq=False)
class Regression:
    """The cavity as ``rss - |target|² + |target - design @ weights|²``, in the nodes' weights.

    Attributes
    ----------
    unit : float
        The log variance of one typical row over the dispersion, which priors are relative to.
    """

    design: Array
    target: Array
    rss: float
    noise: Noise
    unit: float

    @cached_property
    def log_norms(self) -> Array:
        return np.log(np.einsum("ij,ij->j", self.design, self.design) + 1e-300)

    @property
    def unshrunk(self) -> Array:
        """The log variances under which each node, by itself, is as good as free."""
        return FREE - self.log_norms - self.unit

    def fit(self, log_variances: Array) -> NodeFit:
        deviations = _deviations(log_variances + self.unit, self.log_norms)
        scaled = self.design * deviations
        root = inverse_root(plus_identity(scaled @ scaled.T))
        smoother, left = root @ scaled, root @ self.target
        explained = float(self.target @ self.target - left @ left)
        evidence = self.noise.gain(self.rss, explained) + 2 * np.log(root.diagonal()).sum()
        edf = np.einsum("ij,ij->j", smoother, smoother)
        dispersion = self.noise.estimate(self.rss - explained)
        return NodeFit(evidence, dispersion, deviations, left @ smoother, edf, smoother)


class Cavity(NamedTuple):
    """``rss - 2 score @ u + u @ gram @ u`` in one term's columns, the others integrated out.

    `own` is the matrix with only the ordinary columns integrated out.
    """

    gram: Array
    score: Array
    rss: float
    noise: Noise
    unit: float
    own: Array

    def regression(self, loadings: Array | None) -> Regression:
        """Express it in nodes, which have these coefficients in the columns."""
        # The floor is for a term that the parametric columns span, whose `own` is rounding error.
        sizes = np.maximum(np.abs(self.own.diagonal()), 1e-9 * self.noise.df * np.exp(-self.unit))
        gram = self.gram.copy()
        gram.flat[:: len(gram) + 1] += 1e-10 * sizes + 1e-12 * sizes.max(initial=0.0) + 1e-290
        factor = cholesky(gram, sizes)
        design = factor.T if loadings is None else factor.T @ loadings
        target = solve_lower(factor, self.score[:, None])[:, 0]
        return Regression(design, target, self.rss, self.noise, self.unit)


class DiagonalCavity(NamedTuple):
    """A cavity whose matrix is ``diag(weight) - overlap @ overlap.T``, for a large factor."""

    weight: Array
    overlap: Array
    score: Array
    rss: float
    noise: Noise
    unit: float

    def regression(self, loadings: None) -> DiagonalCavity:
        return self

    @property
    def log_norms(self) -> Array:
        return np.log(self.weight + 1e-300)

    def fit(self, log_variances: Array) -> NodeFit:
        deviations = _deviations(log_variances + self.unit, self.log_norms)
        precision = 1 + deviations * deviations * self.weight
        scaled = self.overlap * (deviations / np.sqrt(precision))[:, None]
        root = inverse_root(plus_identity(-(scaled.T @ scaled)))
        scaled, alone = scaled @ root.T, self.score * deviations / np.sqrt(precision)
        through = alone @ scaled
        explained = float(alone @ alone + through @ through)
        occam = np.log(precision).sum() - 2 * np.log(root.diagonal()).sum()
        return NodeFit(
            self.noise.gain(self.rss, explained) - occam,
            self.noise.estimate(self.rss - explained),
            deviations,
            (alone + scaled @ through) / np.sqrt(precision),
            1 - (1 + np.einsum("ij,ij->i", scaled, scaled)) / precision,
            None,
        )


@dataclass(frozen=True, eq=False)
class Prior:
    """A log-linear model of the nodes' prior variances, with standardised hyperparameters."""

    mean: Array
    covariates: Array
    hyper: Array

    @property
    def log_variances(self) -> Array:
        return self.mean + self.covariates @ self.hyper

    def at(self, hyper: Array) -> Prior:
        return Prior(self.mean, self.covariates, hyper)

    def penalty(self) -> float:
        """Return minus twice the hyperparameters' log prior."""
        squares = float(self.hyper @ self.hyper)
        if squares < _KNEE**2:
            return squares
        sizes = np.abs(self.hyper) / _KNEE
        inner = np.minimum(sizes, 1.0)
        return _KNEE**2 * float(inner @ inner + 2 * np.log(np.maximum(sizes, 1.0)).sum())

    def joined(self, mean: Array, covariates: Array) -> Prior:
        """Add nodes, which have the first of the covariates."""
        wide = np.zeros((len(mean), len(self.hyper)))
        wide[:, : covariates.shape[1]] = covariates
        return Prior(np.append(self.mean, mean), np.vstack([self.covariates, wide]), self.hyper)

    def with_effect(self, nodes: Array, deviation: float, log_variance: float) -> Prior:
        """Give some nodes a hyperparameter of their own, centred on at least this variance."""
        rise = max(log_variance - float(self.log_variances[nodes].mean()), 0.0)
        covariates = np.column_stack([self.covariates, deviation * nodes])
        return Prior(self.mean + nodes * rise, covariates, np.append(self.hyper, 0.0))

    def without(self, nodes: Array) -> Prior:
        """Rule some nodes out."""
        return replace(self, mean=np.where(nodes, -np.inf, self.mean))


def _scoring_step(prior: Prior, fit: NodeFit) -> tuple[Array, float]:
    covariates, edf, smoother = prior.covariates, fit.edf, fit.smoother
    z = fit.standardised / math.sqrt(fit.dispersion)
    squares = z * z
    stiffness = (_KNEE / np.maximum(np.abs(prior.hyper), _KNEE)) ** 2
    gradient = (squares - edf) @ covariates / 2 - stiffness * prior.hyper
    # The mean of the expected and the observed information: positive, and near the Hessian.
    if smoother is None:
        information = covariates.T @ (covariates * (edf * (edf + squares))[:, None]) / 4
    else:
        if len(z) > 100:
            active = edf > 1e-3
            smoother, z, covariates = smoother[:, active], z[active], covariates[active]
        shares = smoother.T @ smoother
        information = covariates.T @ (shares * (shares + z * z[:, None])) @ covariates / 4
    information.flat[:: len(gradient) + 1] += stiffness
    if (step := solve_positive_definite(information, gradient)) is None:
        root = inverse_root(information)  # which adds the ridge that rounding requires
        step = root.T @ (root @ gradient)
    longest = np.abs(covariates @ step).max(initial=1e-300)
    return step * min(1.0, _LONGEST_STEP / longest), float(gradient @ step)


def maximise(
    regression: Regression | DiagonalCavity, prior: Prior, least: float = _GAIN
) -> tuple[Prior, NodeFit]:
    """Find the hyperparameters' posterior mode; the evidence is net of their penalty."""
    fit = regression.fit(prior.log_variances)
    value = fit.evidence - prior.penalty()
    for _ in range(50):
        step, gain = _scoring_step(prior, fit)
        if not gain > least:
            break
        for length in (1.0, 0.4, 0.1):
            moved = prior.at(prior.hyper + length * step)
            trial = regression.fit(moved.log_variances)
            gain = trial.evidence - moved.penalty() - value
            if gain > 0:
                prior, fit, value = moved, trial, value + gain
                break
        if not gain > least:
            break
    return prior, fit._replace(evidence=value)
