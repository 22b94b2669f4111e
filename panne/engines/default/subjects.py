"""Shrunk factors whose levels are the experimental units of a parametric column."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from panne.engines.default.algebra import inverse_root
from panne.engines.default.first_stage import DETERMINED_FRACTION
from panne.engines.default.rows.grid import Grid
from panne.engines.default.rows.passes import Chunk
from panne.engines.default.rows.problem import Problem
from panne.engines.default.terms import kind_of
from panne.engines.ordinary import dense
from panne.engines.random import group_matrix

MIN_SUBJECTS = 5  # levels from which any shrunk factor counts as a sample of subjects
_MIN_UNITS = 3  # two levels leave a column that is constant within them no degree of freedom
_MIN_ROWS_PER_LEVEL = 1.5  # with fewer, nearly any column is constant within the levels
_MAX_PARAMETRIC_COLUMNS = 500  # each factor costs a dense eigendecomposition of that size


def _sum_by_level(grids: Sequence[Grid], chunk: Chunk) -> list:
    """Return the Gram matrix of the parametric columns, and their sums by level of each factor."""
    columns = chunk.ordinary
    indicators = (
        group_matrix(chunk.cells(g).knot, np.ones((columns.shape[0], 1)), g.size) for g in grids
    )
    return [dense(columns.T @ columns), *(matrix.T @ columns for matrix in indicators)]


def keep_subject_factors(problem: Problem) -> Problem:
    """Exempt from selection each shrunk factor within whose levels a parametric column is constant.

    Its levels are the units of that column's test, however small their effects are.
    """
    grids = [g for g in problem.grids if kind_of(g.term).has_indicators and g.term.by is None]
    grids = [
        g for g in grids if g.term.select and _MIN_UNITS <= g.size <= g.rows / _MIN_ROWS_PER_LEVEL
    ]
    if not grids or not 1 < problem.width <= _MAX_PARAMETRIC_COLUMNS:
        return problem
    ((gram, *level_sums),) = problem.passes.run(partial(_sum_by_level, grids))
    whitening, updated_grids = inverse_root(gram), list(problem.grids)
    for grid, sums in zip(grids, level_sums, strict=True):
        between = dense(sums.T @ (sums / grid.axes[0].counts.clip(1)[:, None]))
        fractions = np.linalg.eigvalsh(whitening @ between @ whitening.T)
        # The intercept is one such column; with one for each level, the factor is redundant.
        if 1 < np.count_nonzero(fractions > DETERMINED_FRACTION) < grid.size:
            updated_grids[grid.position] = replace(grid, term=replace(grid.term, select=False))
    return replace(problem, grids=tuple(updated_grids))
