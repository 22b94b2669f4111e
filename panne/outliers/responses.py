"""Responses that are wild before anything is fitted."""

from functools import partial

import numpy as np

from panne.design.arrays import Array, Design
from panne.design.prepare import Prepared
from panne.design.sums import Gathered, Largest, add
from panne.design.tails import WILD
from panne.families import Family
from panne.outliers.exposure import Exposure
from panne.outliers.predictors import Suspects, explained
from panne.outliers.residuals import Refit, beyond_the_noise

_EXACT = 1e-4  # of a total, which may have been rounded
_ROUGH = 0.2  # where a total is wild anyway, and also counts rows that the fit leaves out


def wild_responses(prepared: Prepared, family: Family, refit: Refit) -> Suspects | None:
    """Return what marks the wild rows of a design. The rows are read only if some are suspect."""
    tails, partitions = prepared.tails, prepared.partitions
    if tails is None:
        return None
    values = tails.wild()
    total = tails.grand_total(_EXACT)
    if len(values):
        suspects, exposure = partial(_among, values), Exposure.of(partitions, family)
        measure = partial(_distances, exposure, tails.center(), suspects)
        gathered, others = partitions.reduce(measure, add)
        y, distances = gathered.columns
        values = y[distances / WILD > others.values]
        if len(values) and not np.isin(values, tails.grand_total(_ROUGH)).all():
            values = np.setdiff1d(values, explained(partitions, prepared.spec, suspects))
            if len(values) and not tails.is_heaped:
                values = beyond_the_noise(prepared, exposure, partial(_among, values), refit)
    return partial(_among, np.union1d(values, total)) if len(values) or len(total) else None


def _among(values: Array, design: Design) -> Array:
    return np.isin(design.response, values)


def _distances(
    exposure: Exposure, center: float, suspects: Suspects, design: Design
) -> tuple[Gathered, Largest]:
    """Return the suspects' responses and distances, and the greatest distance of the others."""
    distances = np.abs(exposure.typical(design.response, design) - center)
    distances, own = exposure.discounted(distances, design), suspects(design)
    greatest = Largest(distances[~own].max(initial=0.0))
    return Gathered([design.response[own], distances[own]]), greatest
