"""What a term may hold that the posterior has no weights for, as a random function.

A dropped term is not known to be zero, and a kept one's jumps could lie elsewhere. Both are
given a line and a few waves, so that the errors at two points have a correlation.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.polynomial.chebyshev import chebvander

from panne.design.arrays import Array
from panne.design.by_levels import gaps_of
from panne.inference.errors import Errors
from panne.inference.linear import Linear, scatter
from panne.model.fitted import FittedModel

_SIZES = np.array([1.0, 0.6, 0.35, 0.2, 0.1])  # of the line and of each faster wave
_FINER = 0.4  # standard errors of one coefficient; without it average slopes cover about 90%
_TABLE = 512  # pieces in which polynomials are tabulated
_SURFACE_DF = 3.0  # about how many directions of a dropped surface could have gone unseen


def room(model: FittedModel, position: int, x: Array) -> list[Array]:
    """Return what a dropped curve would be estimated as, and its error; straight past the ends."""
    from scipy.interpolate import make_interp_spline

    if "rooms" not in model.tests or not np.isfinite(table := model.tests["rooms"][position]).all():
        return []
    if not (np.diff(table[0]) > 0).all():
        return []
    gaps = np.isnan(x)
    estimate, se = make_interp_spline(table[0], table[1:].T, k=1)(np.where(gaps, table[0, 0], x)).T
    se = np.maximum(se, table[2].min())
    return [estimate * ~gaps, np.where(gaps, _of_gap(model, position), se) if gaps.any() else se]


def _of_mean(model: FittedModel) -> float:
    """Return the standard error of the mean of all rows."""
    if "level_error" in model.solution.details:  # a baseline has taken the intercept's place
        return float(model.solution.details["level_error"])
    return float(Errors(model.solution, Linear.of_ordinary(model.ordinary_means[""][None])).se[0])


def _compute_by_scale(model: FittedModel, position: int) -> float:
    """Return the root mean square of a numeric ``by=``, taken as uniform over its range; else 1.

    The component of such a term is a coefficient, so a size on the link scale is divided by this.
    """
    spec, term = model.spec, model.spec.terms[position]
    if term.by is None or term.by_level is not None:
        return 1.0
    if not (extent := dict(spec.ranges).get(spec.variables[term.by].expression)):
        return 1.0  # a file of format 1 has no ranges
    mean = (extent.low + extent.high) / 2 - term.by_center
    return float(np.hypot(mean, (extent.high - extent.low) / np.sqrt(12))) or 1.0


def _of_gap(model: FittedModel, position: int) -> float:
    """Return the error that the gap of a dropped curve would have had, were the rows alike."""
    rows = model.spec.variables[model.spec.terms[position].columns[0]].gap_rows
    unit = _of_mean(model) / _compute_by_scale(model, position)
    return unit * np.sqrt(max(model.solution.nobs / rows - 1, 1.0)) if rows else 0.0


def in_prediction(model: FittedModel, position: int, inputs: Sequence[Array]) -> Any:
    """Return loadings whose variance is the term's omitted one at every point."""
    if not (variance := model.solution.components[position].omitted_variance):
        return None
    shapes = _shapes(model, position, inputs)
    shapes *= np.sqrt(variance / np.einsum("ij,ij->i", shapes, shapes))[:, None]
    return _by_level(model, position, inputs, shapes / _compute_by_scale(model, position))


def in_question(model: FittedModel, position: int, inputs: Sequence[Array]) -> Any:
    """Return loadings for a question about the term itself.

    A prediction weighs a dropped term by the chance that it matters. Whoever asks about it gets
    the error that it would have had if kept, and the estimate that was set to zero as another.
    A kept curve gets the bends that are too slight to have been found.
    """
    term = model.spec.terms[position]
    if model.keeps(position):
        placing = in_prediction(model, position, inputs)
        if term.levels != (0,) or term.period or term.df:
            return placing
        finer = _finer(model, position, inputs[0])
        return finer if placing is None else np.hstack([finer, placing])
    shapes = _shapes(model, position, inputs)
    if term.levels == (0,):
        x, shares = _histogram(model, position, 0)
        if found := room(model, position, np.append(x, inputs[0])):
            se = found[1][: len(x)]
            size = np.sqrt(shares @ (se / (se.max() or 1.0)) ** 2) * se.max()
            sizes = np.where(np.isnan(inputs[0]), found[1][len(x) :], size)
            return np.column_stack([found[0][len(x) :], sizes[:, None] * shapes])
    unit = _of_mean(model)
    directions = np.sqrt(2 * max(term.levels)) or _SURFACE_DF
    omitted = np.sqrt(model.solution.components[position].omitted_variance)
    size = np.hypot(omitted, unit * directions**0.5) / _compute_by_scale(model, position)
    return _by_level(model, position, inputs, shapes * size)


def _finer(model: FittedModel, position: int, x: Array) -> Array:
    """Return the next few polynomials in the ranks of x, each well below what could be detected.

    Smoothing flattens them away. That hardly moves a value, which the posterior is right for,
    but it does move a slope or a difference, and most of all at the ends of the range.
    """
    from scipy.special import eval_legendre

    (centres, shares), part = _histogram(model, position, 0), model.solution.components[position]
    part, gaps = part.known, np.isnan(x)
    if not part.edf < np.count_nonzero(shares) - 1.5:
        return np.zeros((len(x), 0))  # a few distinct values leave nothing finer
    se = Errors(model.inferred, Linear.of_term(model.solution, position, [centres])).se
    unit = np.sqrt(shares @ (se / (se.max() or 1.0)) ** 2 / max(part.edf, 1.0)) * se.max()
    degrees = max(round(part.edf), 1) + np.arange(1, 5)
    sizes = _FINER * unit * np.sqrt(2 * degrees + 1) * (degrees[0] / degrees) ** 2
    values = eval_legendre(degrees, np.linspace(-1, 1, _TABLE + 1)[:, None]) * sizes
    place = np.nan_to_num(_ranks(centres, shares, x)) * (_TABLE - 1e-9)
    cell = place.astype(np.intp)
    return (values[cell] + np.diff(values, axis=0)[cell] * (place - cell)[:, None]) * ~gaps[:, None]


def _ranks(centres: Array, shares: Array, x: Array) -> Array:
    """Carry x to its share of the rows, in a few straight pieces so that no heap makes a step."""
    half, marks = (centres[1] - centres[0]) / 2, np.linspace(0, 1, 7)
    ends = centres[np.flatnonzero(shares)[[0, -1]]] + [-half, half]
    inner = centres[shares.cumsum().searchsorted(marks[1:-1])]
    even = np.linspace(ends[0], ends[1], len(marks))
    return np.interp(x, 0.8 * np.concatenate([ends[:1], inner, ends[1:]]) + 0.2 * even, marks)


def _histogram(model: FittedModel, position: int, axis: int) -> tuple[Array, Array]:
    """Return the centres of a variable's bins, and the share of the rows in each."""
    covered = model.coverage[position]
    counts = np.ones(24)
    if covered.counts.any():
        counts = np.moveaxis(covered.counts, axis, 0).reshape(covered.counts.shape[axis], -1).sum(1)
    edges = np.linspace(covered.core[axis, 0], covered.core[axis, 1], len(counts) + 1)
    return (edges[1:] + edges[:-1]) / 2, counts / counts.sum()


def _shapes(model: FittedModel, position: int, inputs: Sequence[Array]) -> Array:
    """Evaluate functions of the numeric variables whose squares sum to 1 on average."""
    term, shapes = model.spec.terms[position], np.ones((len(inputs[0]), 1))
    sizes = _SIZES[: 5 if len(inputs) == 1 else 2]
    for axis, x in enumerate(inputs):
        if term.levels[axis]:
            continue
        if term.period is not None:
            angles = x[:, None] * (2 * np.pi / term.period) * [1, 1, 2, 2] + np.pi / 2 * np.arange(
                4
            )
            own = np.cos(angles) * _SIZES[[0, 0, 2, 2]] / np.linalg.norm(_SIZES[[0, 2]])
        else:
            centres, shares = _histogram(model, position, axis)
            span = np.ptp(centres) or 1.0
            u, at = (centres - shares @ centres) / span, (x - shares @ centres) / span
            ranks = _ranks(centres, shares, x)
            waves = np.sqrt(2) * chebvander(np.cos(np.pi * ranks), len(sizes))[:, 2:]
            line = at / (np.sqrt(shares @ u**2) or 1.0)
            own = np.column_stack([line, waves]) * sizes / np.linalg.norm(sizes)
        shapes = (shapes[:, :, None] * own[:, None, :]).reshape(len(x), -1)
    if (gaps := gaps_of(inputs)).any():
        return np.column_stack([np.where(gaps[:, None], 0.0, shapes), gaps])
    return shapes


def _by_level(model: FittedModel, position: int, inputs: Sequence[Array], shapes: Array) -> Any:
    """Give each level of the term's factors functions of its own."""
    factors = [x for x, n in zip(inputs, model.spec.terms[position].levels, strict=True) if n]
    if not factors:
        return shapes
    rows, width = shapes.shape
    cells = np.zeros(rows, np.intp)
    for codes in factors:  # those of new levels are negative, and large
        own = np.unique(codes, return_inverse=True)[1]
        cells = np.unique(cells * rows + own, return_inverse=True)[1]
    columns = (cells[:, None] * width + np.arange(width)).ravel()
    shape = (rows, (cells.max() + 1) * width)
    return scatter(shapes.ravel(), np.arange(rows).repeat(width), columns, shape)
