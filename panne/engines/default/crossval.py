"""Choosing λ by cross-validation."""

from collections.abc import Sequence
from functools import partial
from typing import Protocol

import numpy as np

from panne.design.arrays import Array, Design, InMemory, Partitions, Term
from panne.engines.solution import Solution
from panne.errors import DataError, OptionError
from panne.execution import generator, spread
from panne.options import PanneOptions


class Procedure(Protocol):
    """A whole fit, which gives a model for each of the first steps of a path."""

    @property
    def options(self) -> PanneOptions: ...

    @property
    def kappas(self) -> Array: ...

    def __call__(
        self, partitions: Partitions[Design], terms: Sequence[Term], share: float
    ) -> list[Solution]: ...


def _held_out(design: Design, procedure: Procedure, held: Array) -> Array:
    """Return the deviance on the rows `held` at each step, after a whole fit without them."""
    solutions = procedure(InMemory(design.take(~held)), design.terms, float(np.mean(~held)))
    test, deviances = design.take(held), np.full(len(procedure.kappas), np.inf)
    family = solutions[-1].family  # one α for all, or their deviances could not be compared
    assert family is not None
    for step, solution in enumerate(solutions):
        with np.errstate(all="ignore"):
            losses = family.unit_deviance(
                test.response, family.mean(solution.linear_predictor(test))
            )
        deviances[step] = np.nan_to_num(test.prior_weights() @ losses, nan=np.inf)
    return deviances


def cross_validate(partitions: Partitions[Design], procedure: Procedure) -> Array:
    """Return the mean held-out deviance at each step of the path."""
    if not isinstance(partitions, InMemory):
        raise OptionError('criterion="cv" needs the data in memory; use the default criterion.')
    design, count = partitions.piece, procedure.options.folds
    if design.rows < 4 * count:
        raise DataError(f"{design.rows} rows are too few for cross-validation in {count} folds.")
    # Dealt in the order of the response, so that folds are alike and the row order is irrelevant.
    order = np.lexsort([*design.columns, design.response])
    rounds = np.tile(np.arange(count), (-(-design.rows // count), 1))
    folds = np.empty(design.rows, np.intp)
    folds[order] = generator(procedure.options.seed).permuted(rounds, axis=1).ravel()[: design.rows]
    masks = [folds == fold for fold in range(count)]
    deviances = spread(
        partial(_held_out, design, procedure), masks, "Cross-validating", design.rows
    )
    return np.sum(deviances, axis=0) / design.rows
