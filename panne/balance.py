"""An intercept with which the fitted means add up to the responses."""

from dataclasses import replace
from functools import partial
from operator import add
from typing import Any

import numpy as np

from panne.design.arrays import Array, Design, Partitions
from panne.engines.solution import Path, Revised, Solution


def balanced(path: Path, partitions: Partitions[Design]) -> Path:
    """Move the intercept, which must be the first coefficient, of a model with a log link."""
    solution = path.best
    family: Any = solution.family
    rows = partitions.map(partial(_with_means, solution))
    observed, fitted = rows.reduce(_totals, add)
    factor = observed / fitted
    deviance = float(rows.reduce(partial(_deviance, family, factor), add))
    after, before = (
        family.log_likelihood(0, d, solution.nobs) for d in (deviance, solution.deviance)
    )
    coefficients = solution.coefficients.copy()
    coefficients[0] += np.log(factor)
    best = replace(
        solution,
        coefficients=coefficients,
        deviance=deviance,
        loglikelihood=solution.loglikelihood + (after - before),
        bic=solution.bic - 2 * (after - before),
    )
    return Revised(path, best)


def _with_means(solution: Solution, design: Design) -> tuple[Array, Array, Array]:
    assert solution.family is not None
    mean = solution.family.mean(solution.linear_predictor(design))
    return design.prior_weights(), design.response, mean


def _totals(rows: tuple[Array, Array, Array]) -> Array:
    weights, y, mean = rows
    return np.array([weights @ y, weights @ mean])


def _deviance(family: Any, factor: float, rows: tuple[Array, Array, Array]) -> float:
    weights, y, mean = rows
    return float(weights @ family.unit_deviance(y, factor * mean))
