"""The distribution of a response around its fitted mean."""

from typing import Any

import numpy as np

from panne.design.arrays import Array
from panne.engines.solution import Solution


def predictive(
    solution: Solution, mean: Array, weights: Array, se: Any = 0.0, noise: Any = 1.0
) -> Any:
    """Return the family's `Law`, with the variance of a response plus that of its fitted mean."""
    assert solution.family is not None
    variance = solution.scale * noise * solution.family.variance(mean) / weights + se**2
    return solution.family.law(mean, np.maximum(variance, np.finfo(float).tiny), weights)
