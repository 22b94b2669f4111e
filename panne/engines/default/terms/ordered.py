"""An ordered factor whose effects rise, or fall, from level to level."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from panne.design.arrays import Array
from panne.engines.bases.levels import Levels
from panne.engines.default.rows.grid import Grid
from panne.engines.default.terms import shapes
from panne.engines.default.terms.block import LEVEL_SD, Functions, Partial
from panne.engines.default.terms.evidence import FREE, Prior, maximise
from panne.engines.default.terms.factor import Factor
from panne.engines.default.terms.spline import LINE_SD
from panne.engines.solution import Component

_MEAN = -3.0  # of the log variance that the trend, and all steps together, give the rows


@dataclass(frozen=True, eq=False)
class OrderedFactor(Factor):
    """The effects are an even trend plus a random walk, so a rare level follows its neighbours.

    The weights are the levels' effects, but the prior and the fit are those of the `_steps`.
    """

    example_term = 's(o, shape="increasing")'

    @classmethod
    def start(cls, grid: Grid, partial: Partial, depth: int) -> Self:
        zeros, size = np.zeros(grid.size), grid.size
        dictionary = Functions(grid, Levels(size), np.eye(size), zeros, zeros, zeros)
        gap = int(grid.term.has_gap_level)
        counts = [1, size - 1 - gap, gap, int(grid.is_varying)]
        sizes = np.array([[0, LINE_SD, 0], [LEVEL_SD / 2, 0, 0], [0, 0, LINE_SD], [0, 0, 0]])
        means = np.repeat([_MEAN, _MEAN, _MEAN, FREE], counts)
        prior = Prior(means, np.repeat(sizes, counts, axis=0), np.zeros(3))
        return cls(dictionary, prior, zeros, np.zeros((size, 0)))

    @property
    def _sign(self) -> int:
        return 1 if self.grid.term.shape == "increasing" else -1

    @property
    def _ranked(self) -> int:
        """The number of levels that have a rank, which a gap has not."""
        return self.grid.size - self.grid.term.has_gap_level

    @cached_property
    def _steps(self) -> Array:
        """By level: the trend, a step to each further level and to any gap, and ``by=``'s own."""
        steps, shares = np.tri(self.grid.size), self.grid.axes[0].counts / self.grid.rows
        steps[:, 0], ranked = np.arange(self.grid.size), self._ranked
        steps[ranked:, :ranked] = shares[:ranked] @ steps[:ranked, :ranked] / shares[:ranked].sum()
        steps -= shares @ steps
        variances = shares @ steps**2
        variances[1:ranked], variances[ranked:] = variances[1:ranked].sum(), 0.25
        variances += 1e-20  # one known level has no trend
        constant = np.ones((self.grid.size, int(self.grid.is_varying)))
        return np.hstack([steps / np.sqrt(variances), constant])

    def constraints(self) -> Array:
        return self._sign * np.diff(np.eye(self._ranked, self.grid.size), axis=0)

    def refitted(self, cavity: Any, threshold: float = -np.inf) -> Self:
        regression = cavity.regression(self._steps)
        prior, fit = maximise(
            regression, self.prior if self.is_fitted else self.prior.at(np.zeros(3))
        )
        _, lost, pinned = shapes.constrained(regression, fit, self.constraints() @ self._steps)
        block = replace(self, prior=prior, fit=shapes.less(fit, lost, pinned))
        return block._walk(fit.deviations) if block.evidence > threshold else block.dropped()

    def _walk(self, deviations: Array) -> Self:
        root = np.linalg.qr((self._steps * deviations).T)[1].T
        return replace(self, root=root, deviations=np.hypot.reduce(root, axis=1))

    def _in_order(self, effects: Array) -> Array:
        """Return the mean of the nearest monotone effects from above and from below."""
        rising = self._sign * effects[: self._ranked]
        above, below = np.maximum.accumulate(rising), np.minimum.accumulate(rising[::-1])[::-1]
        return np.append(self._sign * (above + below) / 2, effects[self._ranked :])

    def constrain_directions(self, directions: Array, weight_sums: Array) -> Array:
        """Make each column monotone, with the sign that retains more of its variance."""
        pairs = [(self._in_order(column), self._in_order(-column)) for column in directions.T]
        return np.column_stack(
            [max(pair, key=lambda effects: np.cov(effects, aweights=weight_sums)) for pair in pairs]
        )

    def as_lasso(self, partial: Partial, deviations: Array) -> Self:
        block = replace(self, weights=self._in_order(self.weights))
        return block._walk(np.full(len(self.prior.mean), np.sqrt(np.mean(deviations**2) / 2)))

    def lasso_nodes(self, partial: Partial) -> tuple[Array | None, Array, Array]:
        spread = np.hypot.reduce(self.root, axis=1) if self.is_kept else self.root
        weights = self.weights if self.weights.any() else self._steps[:, 0]
        return Factor.lasso_nodes(replace(self, weights=weights, root=spread), partial)

    def component(self, nodes: Array, partial: Partial) -> Component:
        # The constraints hold only up to rounding.
        return replace(super().component(nodes, partial), weights=self._in_order(self.weights))
