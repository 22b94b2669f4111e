"""Responses that are wild only beside their fitted means."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from panne.design.arrays import Array, Design, Partitions
from panne.design.prepare import Prepared
from panne.design.sums import Gathered, add
from panne.design.tails import Tails, count_apart, most_wild
from panne.engines.solution import Solution
from panne.errors import PanneError
from panne.outliers.exposure import Exposure
from panne.outliers.predictors import Suspects, explained

# A wild row pulls the fit and blunts it, so a smaller gap is worth a fit without the row.
_NEAR, _UNLIKELY = 2.5, 0.1
_ROUNDING = 1e-9  # of the response, below which a residual is none
_NEIGHBOURS = 2  # on each side

type Refit = Callable[[Partitions[Design]], Solution]


def wild_residuals(prepared: Prepared, solution: Solution, refit: Refit) -> Suspects | None:
    """Return what marks the wild rows of a design, as a fit without them sees them."""
    partitions, tails = prepared.partitions, prepared.tails
    # Beside a heap of zeros, every other response has a large residual.
    if tails is None or tails.is_heaped or solution.family is None:
        return None
    if not solution.details.get("lopsided", True):  # the engine saw no row with a large deviance
        return None
    exposure = Exposure.of(partitions, solution.family)
    suspects = _find_distant_rows(prepared, solution, exposure, ratio=_NEAR, chance=_UNLIKELY)
    if suspects is None:
        return None
    try:
        clean = refit(partitions.map(partial(_without, suspects)))
    except PanneError:  # the others are too few, or all alike
        return None
    if (distant := _find_distant_rows(prepared, clean, exposure)) is None:
        return None
    candidates = partial(_narrow_marks, suspects, distant)
    if not partitions.reduce(partial(_count_marks, candidates), add):
        return None
    real = explained(partitions, prepared.spec, candidates)
    candidates = partial(_narrow_marks, candidates, partial(_mark_other_responses, real))
    points = partitions.reduce(partial(_gather_curve_inputs, clean, candidates), add)
    neighbors = partitions.reduce(partial(_gather_neighbors, candidates, points), add)
    outliers = partial(_narrow_marks, candidates, partial(_mark_unexplained, clean, neighbors))
    return outliers if partitions.reduce(partial(_count_marks, outliers), add) else None


def _narrow_marks(first: Suspects, second: Suspects, design: Design) -> Array:
    """Mark the rows that both functions mark; `second` sees only those of `first`."""
    mask = first(design)
    if mask.any():
        mask[mask] = second(design.take(np.flatnonzero(mask)))
    return mask


def _count_marks(marks: Suspects, design: Design) -> int:
    return int(marks(design).sum())


def _mark_other_responses(responses: Array, design: Design) -> Array:
    return ~np.isin(design.response, responses)


def beyond_the_noise(
    prepared: Prepared, exposure: Exposure, suspects: Suspects, refit: Refit
) -> Array:
    """Return the suspects' responses that also stand apart from the noise of a fit without them.

    A strong signal hides how heavy the tail of the noise is, if only the responses are looked at.
    """
    assert prepared.tails is not None
    try:
        clean = refit(prepared.partitions.map(partial(_without, suspects)))
    except PanneError:  # the others are too few, or all alike
        return np.zeros(0)
    measure = partial(_noise, clean, exposure, prepared.tails, suspects)
    gathered, others = prepared.partitions.reduce(measure, add)
    y, own = gathered.columns
    distances = np.append(own, others.values)
    counts, order = np.append(np.ones(len(y), int), others.counts), distances.argsort()[::-1]
    apart = order[: count_apart(distances[order], counts[order], prepared.rows_used, _NEAR)]
    return y[apart[apart < len(y)]]


def _without(suspects: Suspects, design: Design) -> Design:
    return design.take(np.flatnonzero(~suspects(design)))


def _noise(
    clean: Solution, exposure: Exposure, tails: Tails, suspects: Suspects, design: Design
) -> tuple[Gathered, Tails]:
    """Return the suspects' responses and distances, and the tails of the others' distances."""
    assert clean.family is not None
    distances, own = _distances(clean, design, exposure, tails), suspects(design)
    exposure = replace(exposure, family=clean.family)
    # Predictors that are codes too can lead to any prediction, even the right one.
    rows = design.take(np.flatnonzero(own))
    plain = _from_means(np.full(rows.rows, tails.center()), rows, exposure, tails)
    return Gathered([rows.response, np.fmax(distances[own], plain)]), Tails.of(distances[~own])


def _distances(solution: Solution, design: Design, exposure: Exposure, tails: Tails) -> Array:
    with np.errstate(all="ignore"):
        mean = exposure.typical(exposure.family.mean(solution.linear_predictor(design)), design)
    assert solution.family is not None
    return _from_means(mean, design, replace(exposure, family=solution.family), tails)


def _from_means(mean: Array, design: Design, exposure: Exposure, tails: Tails) -> Array:
    """Return the sizes of Pearson's residuals, without what small means and weights add to them."""
    family, (least, most) = exposure.family, tails.values[[0, -1]]
    with np.errstate(all="ignore"):
        distances = np.abs(exposure.typical(design.response, design) - mean)
        np.maximum(distances, _ROUNDING * max(most, -least), out=distances)
        if not family.is_normal:
            # Among zeros, one small event is no surprise at any mean.
            floor = tails.small_event() if family.allows_zero and least <= 0 else 1e-100
            distances /= np.sqrt(family.variance(np.maximum(mean, floor)))
    return exposure.discounted(distances, design)


def _find_distant_rows(
    prepared: Prepared, solution: Solution, exposure: Exposure, **rule: float
) -> Suspects | None:
    """Return what marks the rows whose residuals a gap sets apart, if there are any."""
    assert prepared.tails is not None
    measure = partial(_distances, solution, exposure=exposure, tails=prepared.tails)
    size = most_wild(prepared.rows_used) + 50
    largest = prepared.partitions.map(measure).reduce(
        partial(_select_largest, size), partial(_select_largest, size)
    )
    count = count_apart(largest, np.ones(len(largest), int), prepared.rows_used, **rule)
    if not count:
        return None
    # Inside the gap, so that rounding cannot move a row across it.
    return partial(_mark_distant, measure, largest[count - 1] / np.sqrt(_NEAR))


def _select_largest(size: int, *arrays: Array) -> Array:
    """Return the `size` largest values, in descending order."""
    values = np.concatenate(arrays)
    if len(values) > size:
        values = np.partition(values, -size)[-size:]
    return np.sort(values)[::-1]


def _mark_distant(measure: Callable[[Design], Array], threshold: float, design: Design) -> Array:
    return measure(design) >= threshold


def _gather_curve_inputs(clean: Solution, marks: Suspects, design: Design) -> dict[int, Gathered]:
    """Return the marked rows' values of each curve's variable, by the position of its term."""
    mask = marks(design)
    return {
        position: Gathered([term.inputs(design.columns)[0][mask]])
        for position, term in enumerate(design.terms)
        if clean.components[position].status == "smooth" and term.levels == (0,)
    }


def _gather_neighbors(
    marks: Suspects, points: dict[int, Gathered], design: Design
) -> dict[int, Gathered]:
    """Return the unmarked rows' values that are nearest to the `points` of each curve."""
    unmarked, neighbors = ~marks(design), {}
    for position, gathered in points.items():
        x = design.terms[position].inputs(design.columns)[0][unmarked]
        x = np.sort(x[~np.isnan(x)])
        nearest = x[np.unique(_locate_neighbors(x, gathered.columns[0]))] if len(x) else x
        neighbors[position] = Gathered([nearest])
    return neighbors


def _locate_neighbors(x: Array, points: Array) -> Array:
    offsets = np.arange(-_NEIGHBOURS, _NEIGHBOURS)
    return (x.searchsorted(points)[:, None] + offsets).clip(0, len(x) - 1)


def _mark_unexplained(clean: Solution, neighbors: dict[int, Gathered], design: Design) -> Array:
    """Mark the rows whose residual no steep curve can cause, at a jump or past its end."""
    family = clean.family
    assert family is not None
    eta, slack = clean.linear_predictor(design), np.zeros(design.rows)
    for position, gathered in neighbors.items():
        if not len(x := np.sort(gathered.columns[0])):
            continue
        term, component = design.terms[position], clean.components[position]
        (at,) = term.inputs(design.columns)
        near = _locate_neighbors(x, at)
        effects = component.evaluate([x[near].ravel()]).reshape(near.shape)
        change, by = np.ptp(effects, axis=1), term.multiplier(design.columns)
        change = np.where((at < x[0]) | (at > x[-1]), 30 * change, 2 * change) * ~np.isnan(at)
        slack += change if by is None else change * np.abs(by)
    ends = family.mean(eta - slack), family.mean(eta + slack)
    return ~((np.minimum(*ends) <= design.response) & (design.response <= np.maximum(*ends)))
