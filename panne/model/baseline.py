"""What takes the place of an intercept, a baseline hazard or thresholds, and its errors."""

from typing import Any

import numpy as np

from panne.design.arrays import Array, Design
from panne.engines.solution import Solution
from panne.execution import one_blas_thread
from panne.families.coupled import Coupled, Matrix
from panne.families.cox import RiskSets
from panne.families.ordinal import Grades
from panne.inference.bands import RowErrors
from panne.inference.concordance import concordance
from panne.model.fitted import FittedModel

_STEPS = 4096  # of a baseline hazard; more events share them evenly


class RowLoadings:
    """The loadings of each row's predictor on the posterior's noise, a few rows at a time."""

    def __init__(self, solution: Solution, design: Design, extend: bool = False) -> None:
        self.errors = RowErrors(solution, design, extend)
        self.parts = self.errors.parts(design)

    def __iter__(self) -> Any:
        start = 0
        for part in self.parts:
            loadings = self.errors.loadings(part)[-1][1] * self.errors.unit
            yield slice(start, start := start + part.rows), loadings

    def by_group(self, groups: Array, count: int, weight: Array) -> Any:
        return sum(Matrix(own).by_group(groups[rows], count, weight[rows]) for rows, own in self)

    def against(self, matrix: Array, weight: Array) -> Any:
        return sum(Matrix(own).against(matrix[rows], weight[rows]) for rows, own in self)


def has_baseline(model: FittedModel) -> bool:
    """Tell whether a model is a Cox or an ordinal one."""
    family = model.solution.family
    return isinstance(family, Coupled) and family.has_baseline


def baseline(model: FittedModel) -> dict[str, Array]:
    """Return the baseline's arrays, which a model file holds among its statistics.

    Its errors are ``loadings`` on the posterior's noise, and an ``own`` part: for thresholds a
    root of their covariance, and for the steps of a log cumulative hazard their variances.
    """
    if "baseline" not in vars(model):
        design, solution = model.rows(None, "The baseline")[0], model.solution
        find = _hazard if design.follow_up else _thresholds
        with one_blas_thread():
            vars(model)["baseline"] = find(solution, design, model.fitted_link)
    return vars(model)["baseline"]


def _thresholds(solution: Solution, design: Design, eta: Array) -> dict[str, Array]:
    cuts = Grades(design).given(solution.details["thresholds"], eta)
    half = np.linalg.inv(np.linalg.cholesky(cuts.information()))
    loadings = half.T @ half @ cuts.crossed(RowLoadings(solution, design))
    return {"loadings": loadings, "own": half.T * np.sqrt(solution.details["dispersion"])}


def _hazard(solution: Solution, design: Design, eta: Array) -> dict[str, Array]:
    hazards = RiskSets(design).at(eta)
    sets, periods = hazards.sets, hazards.sets.periods(_STEPS)
    steps, starts = sets.shares / hazards.totals, periods.edges[:-1]
    sums = [np.add.reduceat(sets.by_slot(own), starts) for own in (steps, steps / hazards.totals)]
    means = hazards.summed_means(RowLoadings(solution, design), steps, periods)
    strata, running = sets.strata[starts], np.column_stack([*sums, means])
    for own in np.split(running, np.flatnonzero(np.diff(strata)) + 1):
        own.cumsum(axis=0, out=own)
    total = running[:, 0]
    return {
        "strata": strata,
        "times": sets.times[periods.edges[1:] - 1],
        "log_hazard": np.log(total) - hazards.top,
        "own": running[:, 1] / total / total * solution.details["dispersion"],
        "loadings": running[:, 2:] / total[:, None],
        "concordance": np.array([concordance(sets, eta)]),
    }
