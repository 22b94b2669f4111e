"""A classifier's path, as solutions in the units of the data."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from panne.design.arrays import Array
from panne.engines.bases.kernel import Kernel
from panne.engines.groupsam.calibration import calibrate, per_class
from panne.engines.groupsam.features import Group
from panne.engines.groupsam.search import Step
from panne.engines.ordinary import Ordinary
from panne.engines.solution import Component, Solution

_NOTABLE = 0.1  # a relative error of a rewritten function that the summary must mention


@dataclass(frozen=True)
class ClassifierPath:
    """The fits along λ.

    Attributes
    ----------
    steps : list of Step
    chosen : int
    ordinary : Ordinary
    groups : list of Group
    statuses : list of str
        Each group's status when it is kept.
    codes, weights : ndarray
        The rows' classes and weights (of mean 1), in the order of the steps' decision values.
    folds : int
    tolerance : float
        Of the solver.
    notes : tuple of str
    """

    steps: list[Step]
    chosen: int
    ordinary: Ordinary
    groups: list[Group]
    statuses: list[str]
    codes: Array
    weights: Array
    folds: int
    tolerance: float
    notes: tuple[str, ...]

    @cached_property
    def _ends(self) -> Array:
        """Where each group's features start, and where the last one's end."""
        sizes = [sum(len(block.strengths) for block in group.blocks) for group in self.groups]
        return np.cumsum([len(self.ordinary.kept), *sizes])

    @cached_property
    def table(self) -> dict[str, Array]:
        """One entry per step; ``criterion`` is the loss on held-out rows."""
        used = np.array([step.coefficients.any(axis=0).cumsum() for step in self.steps])
        kept = np.diff(used[:, self._ends - 1], axis=1) > 0
        nodes = [0 if group.means is None else len(group.means) for group in self.groups]
        hits = [self._predicted(step) == self.codes for step in self.steps]
        return {
            "lambda": np.array([step.penalty for step in self.steps]) * len(self.codes) ** 0.5,
            "nodes": kept @ np.array(nodes, int),
            "terms": kept.sum(axis=1),
            "loss": np.array([step.loss for step in self.steps]),
            "bic": np.full(len(self.steps), np.nan),
            "criterion": np.array([step.criterion for step in self.steps]),
            "accuracy": np.array([np.average(hit, weights=self.weights) for hit in hits]),
            "iterations": np.array([step.iterations for step in self.steps]),
        }

    def _predicted(self, step: Step) -> Array:
        return per_class(step.decisions.T).argmax(axis=1)

    @property
    def best(self) -> Solution:
        return self.solution(self.chosen)

    def solution(self, step: int) -> Solution:
        """Return the model at one row of the table."""
        fit = self.steps[step]
        theta = fit.coefficients[0] if len(fit.coefficients) == 1 else fit.coefficients.T
        ordinary, *shares, _ = np.split(theta, self._ends)
        classes = max(len(fit.coefficients), 2)
        cells = self.codes * classes + self._predicted(fit)
        converged = fit.error <= self.tolerance
        unfinished = "The solver reached max_iterations before it converged; raise that option."
        return Solution(
            family=None,
            coefficients=self.ordinary.restore(ordinary),
            components=tuple(map(_component, self.groups, shares, self.statuses, strict=True)),
            posterior=None,
            nobs=len(self.codes),
            converged=converged,
            notes=self.notes + (() if converged else (unfinished,)),
            details={
                "lambda": float(self.table["lambda"][step]),
                "accuracy": float(self.table["accuracy"][step]),
                "confusion": np.bincount(cells, minlength=classes**2).reshape(classes, classes),
                "calibration": calibrate(fit.decisions.T.astype(float), self.codes, self.weights),
                "majority": float(np.bincount(self.codes, self.weights).max() / len(self.codes)),
                "folds": self.folds,
                "bandwidth": np.array([getattr(g.basis, "bandwidth", np.nan) for g in self.groups]),
                "kernel_error": np.array([group.error for group in self.groups]),
            },
        )


def _component(group: Group, theta: Array, status: str) -> Component:
    if group.means is None or not theta.any():
        note = "" if group.blocks else "constant"
        return Component(weights=np.zeros((0, *theta.shape[1:])), edf=np.nan, note=note)
    weights = np.hstack([block.to_weights for block in group.blocks]) @ theta
    if not isinstance(group.basis, Kernel) or group.rewriter is None:
        return Component(status, group.basis, weights, group.means, edf=np.nan)
    if group.basis.kind == "linear" and status == "smooth":
        status = "linear"
    kernel, weights, means, error = group.rewriter(group.basis, weights, group.means)
    note = f"its landmarks miss {error:.0%} of the fitted function; max_rank allows more"
    return Component(status, kernel, weights, means, edf=np.nan, note=note * (error > _NOTABLE))
