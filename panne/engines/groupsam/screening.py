"""Whether a group explains more of the residuals than a group of noise would."""

import numpy as np
from scipy.special import chdtrc, gammaincc

from panne.design.arrays import Array
from panne.engines.groupsam.solver import Problem

# Features stronger than this share of their block's strongest count alike. The first weighting
# looks for trends; the second also for curvature and interactions, which a kernel plays down.
_PLATEAUS = (1.0, 0.1)
_CORRELATED = 1e-6  # a p-value; strict, because the features are far from normal


class NoiseTest:
    """A kernel score test of each block against the residuals of each fit.

    The statistic is a weighted sum of the squared gradients of a block's features. For a block
    that is independent of the residuals it is a weighted sum of χ² variables, which a gamma
    distribution with the same three moments stands in for.
    """

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        starts = problem.sizes.cumsum() - problem.sizes
        relative = problem.strengths / problem.strengths[starts].repeat(problem.sizes)
        self.weights = np.minimum(relative, np.array(_PLATEAUS)[:, None])[:, None]
        self.powers = [problem.block_sums(self.weights**power) for power in (1, 2, 3)]
        weights = np.split(self.weights[:, 0].astype(problem.features.dtype), starts[1:], axis=1)
        pairs = zip(weights, np.split(problem.features, starts[1:]), strict=True)
        self.leverages = np.stack([each @ rows**2 for each, rows in pairs], axis=-1)
        self.freedom = np.maximum((problem.shares > 0).sum(axis=1, keepdims=True) - 1.0, 2.0)

    def __call__(self, residuals: Array, descent: Array) -> Array:
        """Return the chance of so large a statistic, for each fit and block."""
        (a1, a2, a3), m = self.powers, self.freedom
        statistic = self.problem.block_sums((descent**2).sum(axis=1) * self.weights)
        spectrum = np.linalg.eigvalsh((residuals @ residuals.transpose(0, 2, 1)).astype(float))
        total = spectrum.sum(axis=1, keepdims=True) + 1e-100
        b2, b3 = (((spectrum / total) ** k).sum(axis=1, keepdims=True) + 1e-50 for k in (2, 3))
        # Where the residuals sit on a block's unusual rows, chance alone gives more.
        mean = np.maximum(a1 * total, (residuals**2).sum(axis=1) @ self.leverages)
        # The variance under a random rotation of the residuals, which matters with few rows.
        variance = (m * a2 / a1**2 - 1).clip(0.5) * (m * b2 - 1).clip(0.5) * 2 / (m * m + m - 2)
        shape = 0.5 * (a2 * b2) ** 3 / (a3 * b3) ** 2
        score = (statistic / mean - 1) / np.sqrt(variance)
        chances = gammaincc(shape, np.maximum(shape + score * np.sqrt(shape), 0))
        return np.minimum(chances.min(axis=0) * len(_PLATEAUS), 1.0)


def proxies(problem: Problem, kept: Array, level: float) -> Array:
    """Mark the kept blocks that only stand in for others.

    Such a block is correlated with the others within the classes, and says nothing about the
    class once they are known. Both are judged by Wilks' Λ on the blocks' leading features, and
    the least informative block is taken out first.
    """
    found, blocks = np.zeros(len(kept), bool), list(np.flatnonzero(kept)[1:])
    starts, shares = problem.sizes.cumsum() - problem.sizes, problem.shares[0].astype(float)
    rows, base = 1 / (shares @ shares), problem.sizes[0]
    most = int((rows - base) / (4 * max(len(blocks), 1)))
    if len(blocks) < 2 or most < 1:
        return found
    strong = problem.strengths >= _PLATEAUS[-1] * problem.strengths[starts].repeat(problem.sizes)
    counts = np.minimum(problem.block_sums(strong * 1), most)
    leading = [starts[block] + np.arange(counts[block]) for block in blocks]
    classes = problem.signs[: max(len(problem.signs) - 1, 1)]
    columns = np.vstack([problem.features[np.concatenate([np.arange(base), *leading])], classes])
    gram = (columns * shares) @ columns.T + 1e-8 * np.eye(len(columns))
    gram = _given(gram, np.arange(len(gram)) < base)
    owners = np.concatenate([np.repeat(blocks, counts[blocks]), np.zeros(len(classes), int)])
    threshold = level / len(blocks)
    while len(blocks) > 1:
        own = owners[owners > 0]
        within = _given(gram, owners == 0)
        precision, plain = np.linalg.inv(within), np.linalg.inv(gram[: len(own), : len(own)])
        freedom = rows - base - (len(owners) + 1) / 2
        chances = {}
        for block in blocks:
            cell, size = np.ix_(own == block, own == block), counts[block]
            joint, alone, spread = (
                np.linalg.slogdet(m[cell])[1] for m in (precision, plain, within)
            )
            if chdtrc(size * (len(own) - size), freedom * (joint + spread)) < _CORRELATED:
                statistic = max(freedom - len(own) / 2, 1) * max(joint - alone, 0)
                chances[block] = chdtrc(size * len(classes), statistic)
        if max(chances.values(), default=0.0) <= threshold:
            break
        worst = max(chances, key=chances.__getitem__)
        found[worst] = True
        blocks.remove(worst)
        gram, owners = gram[np.ix_(owners != worst, owners != worst)], owners[owners != worst]
    return found


def _given(gram: Array, known: Array) -> Array:
    """Return the covariance of the other columns once the `known` ones are regressed out."""
    cross = gram[np.ix_(known, ~known)]
    explained = cross.T @ np.linalg.solve(gram[np.ix_(known, known)], cross)
    return gram[np.ix_(~known, ~known)] - explained
