"""How often each term is kept when the rows change."""

from collections.abc import Callable
from functools import partial

import numpy as np

from panne.design.arrays import Array, Design
from panne.engines.solution import Solution
from panne.errors import DataError
from panne.execution import generator, spread


def _units(design: Design) -> Array:
    """Number what is drawn: the groups of the term that has the most, or else the rows."""
    groups = [np.unique(own.keys, return_inverse=True)[1] for own in design.grouped]
    return max((own for own in groups if own.max() > 2), key=np.max, default=np.arange(design.rows))


def _kept(
    design: Design, refit: Callable[[Design], Solution], seed: tuple[int, int]
) -> Array | None:
    units = _units(design)
    order = generator(*seed).permutation(units.max() + 1)
    try:
        solution = refit(
            design.take(np.flatnonzero(np.isin(units, order[: (len(order) + 1) // 2])))
        )
    except DataError:  # for instance, a half that holds only one class
        return None
    is_kept = np.array([component.basis is not None for component in solution.components], bool)
    # A term that is kept only to adjust the parametric coefficients has shown no effect.
    return is_kept & ~np.isin(np.arange(len(is_kept)), solution.details.get("confounders", ()))


def selection_frequencies(
    design: Design, refit: Callable[[Design], Solution], resamples: int, seed: int
) -> Array:
    """Return the share of random halves of the rows in which each term is kept.

    Rows are drawn without replacement: a repeated row would look like fine structure.
    """
    seeds = [(seed, draw) for draw in range(resamples)]
    fits = [
        kept
        for kept in spread(partial(_kept, design, refit), seeds, "Resampling", design.rows // 2)
        if kept is not None
    ]
    if 2 * len(fits) < resamples:
        raise DataError(
            "The model cannot be fitted to most halves of these rows; there are too few."
        )
    return np.mean(fits, axis=0)
