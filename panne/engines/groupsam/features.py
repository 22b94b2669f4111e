"""From a group's variables to the few orthonormal features that the solver works on."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import solve_triangular

from panne.design.arrays import Array, Design
from panne.engines.bases.additive import Additive
from panne.engines.bases.kernel import Kernel
from panne.engines.bases.levels import Levels
from panne.engines.bases.nodes import CUBIC, Nodes
from panne.engines.groupsam.landmarks import Rewriter
from panne.engines.lapack import factorize_pivoted
from panne.engines.ordinary import Factorised, Ordinary, dense
from panne.engines.solution import Basis
from panne.errors import FormulaError

_CANDIDATES = 384  # rows from which the landmarks are first picked
_DISTANCE_ROWS = 256  # rows whose distances set the bandwidth
_CHUNK = 1024  # rows at a time, so that temporaries stay in the cache
_SPLINE_PIECES = 3
_ROUNDING = 1e-6  # singular values below this share of the largest are lost in a Gram matrix


@dataclass(frozen=True)
class Block:
    """Features that are penalised together: their coefficients θ cost ``‖θ / strengths‖``.

    Attributes
    ----------
    strengths : ndarray
        The singular values of the centred kernel or spline matrix, largest first.
    to_weights : ndarray
        Turns θ into weights of the group's basis.
    """

    strengths: Array
    to_weights: Array


@dataclass(frozen=True)
class Group:
    """A term's basis, its functions' means, its blocks and the relative error of its kernel.

    A kernel's landmarks are rows here, so its functions must pass through `rewriter`.
    """

    basis: Basis | None = None
    means: Array | None = None
    blocks: tuple[Block, ...] = ()
    error: float = 0.0
    rewriter: Rewriter | None = None


def kernel_group(
    inputs: Sequence[Array],
    levels: Sequence[int],
    shares: Array,
    kind: str,
    bandwidth: float | None,
    tolerance: float,
    max_rank: int,
) -> tuple[Group, list[Array]]:
    """Factor a group's kernel matrix, and return the features of its one block.

    The rows must be in random order, and `shares` are their weights, which add up to 1. With
    K ≈ LLᵀ, the penalty sees α only through Lᵀα, so that nothing of size n × n is needed.
    """
    kernel = _standardised_kernel(inputs, levels, shares, kind)
    points = kernel.standardise(inputs)
    if (points == points[0]).all():
        return Group(), []
    kernel = replace(kernel, bandwidth=bandwidth or _median_distance(kernel, points))
    kernel, root, factor, error = _landmarks(kernel, points, shares, tolerance, max_rank)
    means, gram = shares @ factor, np.zeros_like(root)
    for rows in _chunks(len(factor)):
        factor[rows] -= means
        scaled = factor[rows] * np.sqrt(shares[rows, None])
        gram += scaled.T @ scaled
    spectrum, vectors = np.linalg.eigh(gram + np.outer(means, means))
    half = vectors * np.sqrt(spectrum.clip(0))
    block = _rotate(half.T @ gram @ half, half, tolerance)
    if not len(block.strengths):
        return Group(), []
    means = solve_triangular(root, means, trans="T", check_finite=False)
    blocks = (Block(block.strengths, root @ block.to_weights),)
    group = Group(kernel, means, blocks, error, Rewriter.of(points, shares, tolerance, max_rank))
    return group, [block.to_weights.T @ factor.T]


def _chunks(rows: int) -> list[slice]:
    return [slice(start, start + _CHUNK) for start in range(0, rows, _CHUNK)]


def spline_group(
    inputs: Sequence[Array], levels: Sequence[int], shares: Array, together: bool
) -> tuple[Group, list[Array]]:
    """Give each variable an orthonormal spline, in one block if `together` or else in its own."""
    pairs = zip(inputs, levels, strict=True)
    basis = Additive(tuple(Levels(count) if count else _spline(x) for x, count in pairs))
    values = basis.matrix(inputs)
    means = shares @ values
    values -= means
    gram = values.T @ (values * shares[:, None])
    owners = basis.table()["variable"]
    blocks = []
    for j, x in enumerate(inputs):
        if x.min() < x.max():
            own = np.flatnonzero(owners == j)
            pick = (np.arange(len(owners))[:, None] == own).astype(float)
            weights = _rotate(gram[np.ix_(own, own)], pick, 1e-3).to_weights
            blocks.append(Block(np.ones(weights.shape[1]), weights))
    if together and blocks:
        # The penalty is the root of the group's size times its functions' summed mean squares.
        weights = np.hstack([block.to_weights for block in blocks]) / np.sqrt(len(blocks))
        blocks = [_rotate(weights.T @ gram @ weights, weights, _ROUNDING)]
    return Group(basis, means, tuple(blocks)), [block.to_weights.T @ values.T for block in blocks]


def ordinary_features(design: Design) -> tuple[Ordinary, Array]:
    """Return the ordinary columns in a basis that is orthonormal apart from far outliers.

    The hinge ignores an outlier on its right side, which must therefore not set the scale.
    """
    matrix, damping = dense(design.ordinary), np.ones(design.rows)
    for x in matrix.T:
        lower, upper = _range(x)
        if upper > lower:
            damping = np.minimum(
                damping, 1 / (1 + np.abs(x - x.clip(lower, upper)) / (upper - lower))
            )
    ordinary = Factorised.of(replace(design, ordinary=matrix * damping[:, None])).ordinary()
    features = ordinary.apply(matrix).T
    # The length of the constant's projection on the columns, against its own.
    if np.sum((features @ damping**2) ** 2) < (1 - 1e-6) * design.rows * (damping @ damping):
        raise FormulaError("The classifiers need the intercept, as their components are centred.")
    return ordinary, features


def _rotate(gram: Array, to_weights: Array, tolerance: float) -> Block:
    """Turn to the leading singular vectors, which leaves a Euclidean penalty as it is."""
    spectrum, vectors = np.linalg.eigh(gram)
    least = max(max(tolerance, _ROUNDING) ** 2 * spectrum[-1], 1e-26)
    kept = np.flatnonzero(spectrum > least)[::-1]
    strengths = np.sqrt(spectrum[kept])
    return Block(strengths, to_weights @ (vectors[:, kept] / strengths))


def _range(x: Array) -> tuple[float, float]:
    """Return the range of a variable without its far outliers."""
    ordered = np.sort(x)
    trimmed = len(x) // 20 + 1
    low, high = ordered[min(trimmed, len(x) - 1)], ordered[max(-trimmed - 1, -len(x))]
    if high <= low or len(x) < 10:
        return ordered[0], ordered[-1]
    reach = 3 * (high - low)
    return max(ordered[0], low - reach), min(ordered[-1], high + reach)


def _spline(x: Array) -> Nodes:
    lower, upper = _range(x)
    spacing = (upper - lower) / _SPLINE_PIECES or 1.0
    centers = lower + spacing * np.arange(-1, _SPLINE_PIECES + 2)
    kinds, widths = np.full(len(centers), CUBIC), np.full(len(centers), 4 * spacing)
    return Nodes(kinds, centers, widths, float(x.min()), float(x.max()), lower, upper)


def _standardised_kernel(
    inputs: Sequence[Array], levels: Sequence[int], shares: Array, kind: str
) -> Kernel:
    rows = []
    for x, count in zip(inputs, levels, strict=True):
        lower, upper = (0, count - 1) if count else _range(x)
        center, scale = 0.0 if count else lower, 1.0
        if not count and upper > lower:
            unit = (x.clip(lower, upper) - lower) / (upper - lower)
            mean = shares @ unit
            center = lower + mean * (upper - lower)
            scale = np.sqrt(shares @ (unit - mean) ** 2) * (upper - lower)
        rows.append((center, scale, lower, upper))
    return Kernel(kind, np.zeros((0, len(rows))), 1.0, np.array(levels), *np.array(rows, float).T)


def _median_distance(kernel: Kernel, points: Array) -> float:
    sample = points[:_DISTANCE_ROWS]
    squares = replace(kernel, landmarks=sample).squared_distances(sample)
    squares = squares[squares > 0]
    # In a very skewed variable most rows nearly coincide, and the median would be no scale at all.
    return max(float(np.sqrt(np.median(squares))), 0.5) if len(squares) else 1.0


def _landmarks(
    kernel: Kernel, points: Array, shares: Array, tolerance: float, max_rank: int
) -> tuple[Kernel, Array, Array, float]:
    """Pick landmarks by pivoted Cholesky, adding the worst-served rows while the error is high.

    Returns the kernel, the matrix that turns its values into the factor L, that factor, and the
    trace of K - LLᵀ as a share of the trace of K.
    """
    diagonal = kernel.diagonal(points)
    trace = shares @ diagonal
    # A wide kernel is nearly constant, and it is the rest that has to be accurate.
    varying = min(1.0, points.shape[1] * 3 / kernel.bandwidth**2) if diagonal.min() >= 1 else 1.0
    limit = max(tolerance * trace * varying, 1e-13 * trace)
    candidates = np.arange(min(len(points), _CANDIDATES))
    while True:
        sample = points[candidates]
        triangle, pivots, rank = factorize_pivoted(
            replace(kernel, landmarks=sample).at(sample), limit
        )
        rank, before = min(rank, max_rank), len(kernel.landmarks)
        chosen = candidates[pivots[:rank]]
        kernel = replace(kernel, landmarks=points[chosen])
        root = solve_triangular(triangle[:rank, :rank], np.eye(rank), check_finite=False)
        factor = np.empty((len(points), rank))
        for rows in _chunks(len(points)):
            np.matmul(kernel.at(points[rows]), root, out=factor[rows])
        left = shares * (diagonal - np.einsum("ij,ij->i", factor, factor))
        if left.sum() <= limit or rank == max_rank or rank <= before:
            return kernel, root, factor, max(float(left.sum() / trace), 0.0)
        candidates = np.union1d(chosen, np.argsort(-left, kind="stable")[:_CANDIDATES])
