"""Rewriting a kernel expansion on landmarks that are not rows.

The solver expands a group's function on some of the rows, which must not reach a model file. The
landmarks that replace them know only each variable's range, mean and spread, the correlations that
stand out from chance, and the common combinations of levels. None is picked for being near a row.
"""

import math
from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import cho_factor, cho_solve, solve_triangular

from panne.design.arrays import Array
from panne.engines.bases.kernel import Kernel
from panne.engines.lapack import factorize_pivoted
from panne.execution import generator

CROWD = 5  # the fewest rows whose place a classifier may show
_FIRST = 128  # candidates; they double until the function is matched
_SAMPLE = 1500  # rows at which it is matched
_MARGIN = 0.05  # of the range, on each side: a function is steep to match at its edge


@dataclass(frozen=True)
class Rewriter:
    """What it takes to move a group's functions to new landmarks.

    Attributes
    ----------
    points, shares : ndarray
        Some standardised rows in random order, and their weights.
    tolerance : float
        The relative error of the group's kernel, which sets that of its function.
    most : int
        The limit on the landmarks.
    """

    points: Array
    shares: Array
    tolerance: float
    most: int

    @classmethod
    def of(cls, points: Array, shares: Array, tolerance: float, max_rank: int) -> Rewriter:
        """Keep enough of a group's rows."""
        # Landmarks that do not seek out the rows must be more to serve them as well.
        most, rows = min(4 * max_rank, 4096), slice(_SAMPLE)
        return cls(points[rows].copy(), shares[rows] / shares[rows].sum(), tolerance, most)

    def __call__(
        self, kernel: Kernel, weights: Array, means: Array
    ) -> tuple[Kernel, Array, Array, float]:
        """Return the same function's new kernel, weights and means, and its relative error."""
        # The old landmarks include the unusual rows that the sample may lack.
        points = np.vstack([self.points, kernel.landmarks])
        columns = weights.reshape(len(weights), -1)
        target, sample = kernel.at(points) @ columns, slice(len(self.points))
        size = np.linalg.norm(target - target.mean(axis=0)) + 1e-300
        count, floor = min(max(_FIRST, kernel.levels.max()), self.most), self.tolerance / 100
        # A Laplacian expansion has a cusp at each of its rows, which a close match would mark.
        allowed = self.tolerance * (100 if kernel.kind == "laplacian" else 10)
        while True:
            new, root = _spanning(kernel, self._candidates(kernel, count), floor)
            values = new.at(points)
            features = values @ root
            # Interpolate at the new landmarks, and then make the least change that fits the rows.
            theta = root.T @ (kernel.at(new.landmarks) @ columns)
            # What the landmarks cannot span counts as noise, or the fit would swing between rows.
            gram = features.T @ features
            noise = (kernel.diagonal(points).sum() - np.trace(gram)) / len(points)
            gram[np.diag_indices_from(gram)] += max(noise, 1e-13 * np.trace(gram))
            theta += cho_solve(cho_factor(gram), features.T @ (target - features @ theta))
            moved = root @ theta
            misfit = values @ moved - target
            error = float(np.linalg.norm(misfit - misfit.mean(axis=0)) / size)
            if error <= allowed or count == self.most:
                break
            count, floor = min(2 * count, self.most), floor / 10
        # The functions' true means would map the rows' density. Only their weighted sum is needed.
        shift = means @ columns + self.shares @ misfit[sample]
        means = np.linalg.lstsq(moved.T, shift, rcond=1e-12)[0]
        return new, moved.reshape(-1, *weights.shape[1:]), means, error

    def _candidates(self, kernel: Kernel, count: int) -> Array:
        """Draw points evenly over the variables' ranges, and from a normal law like the rows'."""
        random, numeric = generator(), kernel.levels == 0
        points = np.empty((count, len(numeric)))
        if numeric.any():
            ends = (np.array([kernel.lower, kernel.upper]) - kernel.centers) / kernel.scales
            low, high = ends[:, numeric]
            drawn = random.normal(size=(count, len(low))) @ _shape(self.points[:, numeric])
            # In many dimensions nearly all of the box is far from every row.
            boxed = drawn[:: 1 if len(low) == 1 else 2 if len(low) < 5 else 8]
            even = _lattice(*boxed.shape) * (1 + 2 * _MARGIN) - _MARGIN
            boxed[:] = low + even * (high - low)
            points[:, numeric] = drawn
        if levels := kernel.levels[~numeric].tolist():
            points[:, ~numeric] = _cells(levels, self.points[:, ~numeric], count)
        return points


def _cells(levels: list[int], seen: Array, count: int) -> Array:
    """Return combinations of levels: all if there is room, or else common and random ones."""
    if (cells := math.prod(levels)) <= count:
        # In runs, since a run of the lattice is even and a stride through it may not be.
        return np.column_stack(np.unravel_index(np.arange(count) * cells // count, levels))
    random = generator(draw=1)
    codes = np.column_stack([random.permutation(max(count, n))[:count] % n for n in levels])
    if len(levels) > 1:  # nested factors fill few of their cells
        common, rows = np.unique(seen, axis=0, return_counts=True)
        if len(common := common[rows >= CROWD]):
            half = count // 2
            codes[:half] = common[np.arange(half) * len(common) // half]
    return codes


def _lattice(count: int, dimensions: int) -> Array:
    """Return points that fill the unit cube evenly, as does any run of them."""
    ratio = 2.0
    for _ in range(30):  # the golden ratio's kin: the root of x^(d + 1) = x + 1
        ratio = (1 + ratio) ** (1 / (dimensions + 1))
    return np.outer(np.arange(1, count + 1), ratio ** -np.arange(1.0, dimensions + 1)) % 1


def _shape(points: Array) -> Array:
    """Return a root of the rows' covariance, without the directions that single rows can set."""
    rows, dimensions = points.shape
    spectrum, vectors = np.linalg.eigh(points.T @ points / rows)
    chance = spectrum <= (1 + np.sqrt(dimensions / rows)) ** 2  # Marchenko and Pastur's edge
    if chance.any():
        spectrum[chance] = max(spectrum[chance].mean(), 0.01)
    return (vectors * np.sqrt(spectrum)) @ vectors.T


def _spanning(kernel: Kernel, candidates: Array, floor: float) -> tuple[Kernel, Array]:
    """Keep the candidates that the others do not span, with what makes them orthonormal."""
    gram = replace(kernel, landmarks=candidates).at(candidates)
    triangle, pivots, rank = factorize_pivoted(gram, max(floor, 1e-13) * np.trace(gram) / len(gram))
    root = solve_triangular(triangle[:rank, :rank], np.eye(rank), check_finite=False)
    return replace(kernel, landmarks=candidates[pivots[:rank]]), root
