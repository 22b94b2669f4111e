"""Whether the predictors set suspect rows apart too, so that their responses may be real."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from panne.design.arrays import Array, Design, Partitions
from panne.design.spec import Spec
from panne.design.sums import Gathered, Largest, add

_CROWDED = 3  # rows a level, from which a row that is alone in its level is remarkable
# How far beyond the others' range, in its widths, a predictor can account for a response. Further
# out it is a code or a total itself.
_BEYOND = (0.25, 10.0)

type Suspects = Callable[[Design], Array]


class _Others(NamedTuple):
    """The other rows in one predictor: at each suspect's value, and within the suspects' span."""

    rows: int
    alike: Array
    between: int
    ends: Largest  # minus the least value, and the greatest


def explained(partitions: Partitions[Design], spec: Spec, suspects: Suspects) -> Array:
    """Return the responses of suspects that form a level, a stretch or an end of a predictor."""
    y, *columns = partitions.reduce(partial(_gather, spec, suspects), add).columns
    others = partitions.reduce(partial(_others, spec, suspects, columns), add)
    real = np.zeros(len(y), bool)
    for x, levels, rest in zip(columns, _levels(spec), others, strict=True):
        _, group, sizes = np.unique(x, return_inverse=True, return_counts=True)
        low, high = rest.ends.values * [-1, 1]
        is_factor = 0 < levels * _CROWDED <= rest.rows or low == high
        real |= (rest.alike < sizes)[group] & (is_factor | (sizes[group] > 1))
        if not levels:
            beyond, width = np.maximum(x - high, low - x), high - low
            real |= (beyond > _BEYOND[0] * width) & (beyond < _BEYOND[1] * width)
            real |= len(y) > 2 and 2 * rest.between < len(y)
    # One value over and over is a code, even in rows that belong together.
    return y[real] if real.sum() < 2 or np.ptp(y[real]) else y[:0]


def _levels(spec: Spec) -> list[int]:
    """Count the levels of each of the `_predictors`; 0 for numbers."""
    factors = {variable.label for variable in spec.ordinary_variables if variable.levels}
    ordinary = [
        (stop - start + 1) * (label in factors or set(label.split(":")) <= factors)
        for label, start, stop in spec.ordinary_terms
    ]
    return [len(variable.levels or ()) for variable in spec.variables] + ordinary


def _predictors(spec: Spec, design: Design) -> Iterator[Array]:
    """Yield the variables of ``s()``, and each ordinary term's columns as one number."""
    yield from design.columns
    for _, start, stop in spec.ordinary_terms:
        mixed = design.ordinary[:, start:stop] @ np.cos(np.arange(stop - start))
        yield mixed if stop - start == 1 else mixed.round(9)  # as BLAS may round equal rows apart


def _gather(spec: Spec, suspects: Suspects, design: Design) -> Gathered:
    own = design.take(np.flatnonzero(suspects(design)))
    return Gathered([own.response, *_predictors(spec, own)])


def _others(spec: Spec, suspects: Suspects, columns: list[Array], design: Design) -> list[_Others]:
    rest, found = ~suspects(design), []
    for x, values in zip(_predictors(spec, design), map(np.unique, columns), strict=True):
        x = x[rest].astype(float)
        gaps, x = np.count_nonzero(np.isnan(x)) * np.isnan(values), x[~np.isnan(x)]
        between = x[(x >= values[0]) & (x <= np.fmax.reduce(values))]
        places = values.searchsorted(between)
        alike = np.bincount(places[values[places] == between], minlength=len(values))
        ends = Largest(np.array([-x.min(initial=np.inf), x.max(initial=-np.inf)]))
        found.append(_Others(len(x), alike + gaps, len(between) + int(gaps.sum()), ends))
    return found
