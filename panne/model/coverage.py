"""Coarse statistics of the fitted rows, which stand in for them in a saved or distributed fit."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from panne.design.arrays import Array, Design, Partitions, Term
from panne.design.by_levels import own_inputs, own_rows
from panne.design.sums import add
from panne.engines.bases.field import Field
from panne.engines.bases.gaps import Gapped
from panne.engines.bases.nodes import Nodes
from panne.engines.bases.surface import Surface
from panne.engines.groupsam.landmarks import CROWD
from panne.engines.solution import Basis, Solution

_BINS = {1: 120, 2: 24, 3: 12}  # along each axis, by the number of variables
_SLICES = 4


@dataclass(frozen=True)
class Coverage:
    """Where a term has data.

    Attributes
    ----------
    lower, upper : ndarray
        The range of each of its variables.
    core : ndarray
        For each variable, the two ends of what plots show: its range, unless far outliers would
        squash the other rows into a corner.
    counts : ndarray
        Rows per level or per equal part of the core, one axis per variable; empty for a group
        of more than two variables. A classifier's are pooled, so that they locate no row.
    """

    lower: Array
    upper: Array
    core: Array
    counts: Array


def margins(basis: Basis | None) -> list[Nodes]:
    """Return the nodes along each variable of a curve or a surface."""
    if isinstance(basis, Gapped):
        return margins(basis.known)
    if isinstance(basis, Surface):
        return [basis.first, basis.second]
    if isinstance(basis, Field):
        return list(basis.axes) if basis.rotation is None else []
    return [basis] if isinstance(basis, Nodes) else []


def coverage(
    partitions: Partitions[Design], terms: Sequence[Term], solution: Solution
) -> tuple[Coverage, ...]:
    """Find the range and a histogram of every term, in two passes over the rows."""
    ends = partitions.reduce(_ends, lambda a, b: np.maximum(a, b))
    ends = np.where(np.isfinite(ends), ends, 0.0)  # a level without rows
    ranges = np.split(ends * [-1, 1], np.cumsum([len(term.columns) for term in terms]))[:-1]
    cores = [whole.copy() for whole in ranges]
    for core, component in zip(cores, solution.components, strict=True):
        for axis, nodes in enumerate(margins(component.basis)):
            inner = np.clip([nodes.lower, nodes.upper], *core[axis])
            if 0 < 3 * np.ptp(inner) < np.ptp(core[axis]):
                core[axis] = inner
    counts = partitions.reduce(partial(_histograms, cores), add)
    if solution.family is None:
        counts = [_pooled(count) if count.size else count for count in counts]
    parts = zip(ranges, cores, counts, strict=True)
    return tuple(Coverage(whole[:, 0], whole[:, 1], core, count) for whole, core, count in parts)


def histogram_shape(term: Term) -> tuple[int, ...]:
    """Return the number of cells along each of a term's variables."""
    return tuple(levels or _BINS[len(term.levels)] for levels in term.levels)


def cells(term: Term, core: Array, inputs: Sequence[Array]) -> tuple[Array, Array]:
    """Return each point's place in the flattened histogram, and whether it is within the core."""
    cell, inside = np.zeros(1, np.intp), np.ones(len(inputs[0]), bool)
    for x, (low, high), levels, bins in zip(
        inputs, core, term.levels, histogram_shape(term), strict=True
    ):
        place = x if levels else ((x - low) / (high - low or 1.0) * bins).clip(0, bins - 1)
        cell = cell * bins + np.nan_to_num(place).astype(np.intp)
        inside &= (x >= low) & (x <= high)
    return cell, inside


def is_near(term: Term, covered: Coverage, inputs: Sequence[Array]) -> Array:
    """Mark the points that lie within a cell or two of the histogram from some data."""
    from scipy.spatial import KDTree

    places = []
    for x, (low, high), levels, bins in zip(
        inputs, covered.core, term.levels, histogram_shape(term), strict=True
    ):
        places.append(x * 10.0 if levels else (x - low) / (high - low or 1.0) * bins - 0.5)
    filled = np.argwhere(covered.counts > 0) * np.where(term.levels, 10.0, 1.0)
    sparse = (len(filled) / max(covered.counts.sum(), len(filled), 1)) ** (1 / len(inputs))
    reach = 1.05 + 1.2 * sparse / (len(inputs) - 1) * max(100 / max(len(filled), 25), 1)
    near = KDTree(filled).query(np.transpose(places), distance_upper_bound=reach)[0] < np.inf
    return near & cells(term, covered.core, inputs)[1]


def slices(covered: Coverage) -> Array:
    """Return round values of a surface's third variable that each stand for as many rows."""
    (low, high), below = covered.core[2], covered.counts.sum(axis=(0, 1)).cumsum()
    wanted = (np.arange(_SLICES) + 0.5) / _SLICES * below[-1]
    values = low + (high - low) * (below.searchsorted(wanted) + 0.5) / len(below)
    digits = -math.floor(math.log10((high - low or 1.0) / len(below)) + 0.4)
    return np.unique(values.round(digits).clip(low, high))


def importance(partitions: Partitions[Design], solution: Solution) -> Array:
    """Return the weighted standard deviation of each term's effect, pooled over classes."""
    total, *moments = partitions.reduce(partial(_moments, solution), add)
    variances = [np.mean(square / total - (mean / total) ** 2) for mean, square in moments]
    return np.sqrt(np.maximum(variances, 0.0)) * _units(solution)


def ordinary_means(partitions: Partitions[Design]) -> dict[str, Array]:
    """Average the ordinary columns over all rows (key "") and over each ``by=`` level's rows."""
    sums = partitions.reduce(_ordinary_sums, lambda a, b: {key: a[key] + b[key] for key in a})
    return {key: row[1:] / (row[0] or 1.0) for key, row in sums.items()}


def _ends(design: Design) -> Array:
    columns = (x for j, rows in enumerate(own_rows(design)) for x in own_inputs(design, j, rows))
    ends = [(-np.fmin.reduce(x), np.fmax.reduce(x)) if len(x) else (np.nan,) * 2 for x in columns]
    return np.fmax(np.reshape(ends, (-1, 2)), -np.inf)


def _histograms(cores: list[Array], design: Design) -> list[Array]:
    counts, rows = [np.zeros(0, int)] * len(cores), own_rows(design)
    for position, term in enumerate(design.terms):
        if len(term.columns) < 3 or term.kind:
            cell, inside = cells(
                term, cores[position], own_inputs(design, position, rows[position])
            )
            flat = np.bincount(cell[inside], minlength=math.prod(histogram_shape(term)))
            counts[position] = flat.reshape(histogram_shape(term))
    return counts


def _pooled(counts: Array) -> Array:
    """Split a histogram into blocks that are empty or hold a crowd, and level each of them."""
    total = counts.sum()
    for axis in np.argsort(counts.shape)[::-1] if total >= CROWD else ():
        before = np.moveaxis(counts, axis, 0).reshape(counts.shape[axis], -1).sum(axis=1).cumsum()
        sides, middle = np.minimum(before, total - before)[:-1], len(before) // 2
        # Empty space is cut off only by halves, or a block's edge would be that of a row.
        cuts = 1 + np.flatnonzero(
            (sides >= CROWD) | ((sides == 0) & (np.arange(1, len(before)) == middle))
        )
        if len(cuts):
            halves = np.split(counts, [cuts[np.abs(cuts - middle).argmin()]], axis)
            return np.concatenate(list(map(_pooled, halves)), axis)
    return np.full(counts.shape, total / counts.size)


def _units(solution: Solution) -> Array:
    # Effects are squared in these units, so that a huge or tiny response cannot overflow.
    return np.array([np.abs(c.weights).max(initial=0.0) or 1.0 for c in solution.components])


def _moments(solution: Solution, design: Design) -> list[Array]:
    weights = design.prior_weights()
    sums = [np.asarray(weights.sum())]
    for position, (unit, rows) in enumerate(zip(_units(solution), own_rows(design), strict=True)):
        if solution.components[position].basis is None:
            sums.append(np.zeros(2))
        else:
            effect, own = solution.own_effect(design, position, rows) / unit, weights[rows]
            sums.append(np.array([own @ effect, own @ effect**2]))
    return sums


def _ordinary_sums(design: Design) -> dict[str, Array]:
    weights = design.prior_weights()
    sums = {"": np.append(weights.sum(), design.ordinary.T @ weights)}
    for term, rows in zip(design.terms, own_rows(design), strict=True):
        if term.by_level is not None:
            own = weights[rows]
            sums[term.label] = np.append(own.sum(), design.ordinary[rows].T @ own)
    return sums
