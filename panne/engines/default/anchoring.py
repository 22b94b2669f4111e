"""The level of a linear predictor whose intercept a baseline takes the place of."""

from dataclasses import replace
from typing import Any

import numpy as np

from panne.engines.default.rows.problem import Problem
from panne.engines.solution import Solution
from panne.families.ordinal import Grades


def anchored(solution: Solution, problem: Problem, information: float) -> Solution:
    """Fix the intercept, which any value would fit.

    Hazards are relative to that of the average row. Beside thresholds it is 0, and they are fitted.
    """
    rows: Any = problem
    design, objective, posterior = (
        rows.partitions.piece,
        rows.response.objective,
        solution.posterior,
    )
    assert posterior is not None
    coefficients, root = solution.coefficients.copy(), posterior.root.copy()
    coefficients[0], root[0], details = 0.0, 0.0, dict(solution.details)
    # What a mean of all rows would err by, as a measure of what a dropped term may hide.
    details["level_error"] = float(np.sqrt(details["dispersion"] / (information + 1e-300)))
    solution, extra = replace(solution, coefficients=coefficients), -1
    if isinstance(objective, Grades):
        details["thresholds"] = objective.at(solution.linear_predictor(design)).thresholds
        extra += len(details["thresholds"])
    else:
        weights = design.prior_weights()
        means = design.ordinary.T @ weights / weights.sum()
        coefficients[0], root[0] = -means @ np.nan_to_num(coefficients), -means @ root[: len(means)]
        details["events"] = int(design.response.sum())
    return replace(
        solution,
        posterior=replace(posterior, root=root),
        edf=solution.edf + extra,
        bic=solution.bic + extra * np.log(problem.rows),
        details=details,
    )
