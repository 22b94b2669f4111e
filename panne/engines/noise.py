"""A model of the noise about a fit: how large it is in each row, and its shape."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from panne.design.arrays import Array, Design


def covariates(design: Design, eta: Array, weights: Array, ordinary: Sequence[int]) -> list[Array]:
    """Return what the noise may depend on: η, the log weight, ordinary columns and variables."""
    columns = design.ordinary[:, list(ordinary)]
    columns = columns if isinstance(columns, np.ndarray) else columns.toarray()
    return [eta, np.log(weights), *np.ascontiguousarray(columns.T), *design.columns]


@dataclass(frozen=True)
class NoiseModel:
    """An additive model of the log variance, and the quantiles of the standardised residuals.

    Attributes
    ----------
    ordinary : tuple of int
        The ordinary columns among the `covariates`.
    level : float
        The log of the variance over the solution's scale, where all components are zero.
    inputs, components : tuple
        The position of each component's covariate, and its function.
    scores, quantiles : ndarray
        Normal scores, and the residuals' quantiles there; empty if they are normal.
    """

    ordinary: tuple[int, ...]
    level: float
    inputs: tuple[int, ...]
    components: tuple[Any, ...]
    scores: Array
    quantiles: Array

    @property
    def variables(self) -> set[int]:
        """The positions in `Design.columns` that it reads."""
        first = 2 + len(self.ordinary)
        return {position - first for position in self.inputs if position >= first}

    def relative_variance(self, design: Design, eta: Array, weights: Array) -> Array:
        """Return each row's factor; a variable that the design lacks is taken as typical."""
        columns, logs = (
            covariates(design, eta, weights, self.ordinary),
            np.full(len(eta), self.level),
        )
        for position, component in zip(self.inputs, self.components, strict=True):
            if len(x := columns[position]):
                logs += component.evaluate([x])
        return np.exp(logs)

    def quantile(self, score: float) -> float:
        """Return the standardised residual at a normal score; past the last, the tail goes on."""
        if not len(self.scores):
            return score
        inside = float(np.clip(score, self.scores[0], self.scores[-1]))
        ends = [-1, -3] if score > 0 else [0, 2]
        slope = np.diff(self.quantiles[ends])[0] / np.diff(self.scores[ends])[0]
        return float(np.interp(inside, self.scores, self.quantiles) + slope * (score - inside))
