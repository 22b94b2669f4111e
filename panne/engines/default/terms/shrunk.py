"""Terms whose nodes mean nothing one by one, so that the lasso takes or leaves them together."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from panne.design.arrays import Array
from panne.engines.default.algebra import cholesky, inverse_root, plus_identity
from panne.engines.default.rows.products import Columns
from panne.engines.default.terms.block import Block, Dictionary, Partial
from panne.engines.default.terms.evidence import NodeFit, Prior, Regression, maximise

_SILENT = 2e-3  # the signal-to-noise ratio below which a node is left out of the evidence
_FLAT = np.log(1e10)  # past this one, rounding in the nodes' products would outweigh their prior


@dataclass(frozen=True, eq=False)
class OwnColumns(Dictionary):
    """Nodes whose `matrix` is centred already, and serves as their columns."""

    @cached_property
    def span(self) -> tuple[Columns, None]:
        return Columns(self.grid, self.matrix), None

    @property
    def centered_matrix(self) -> Array:
        return self.matrix

    def at_knots(self, weights: Array) -> Array:
        return self.matrix @ weights


@dataclass(frozen=True, eq=False)
class _ByNode(Regression):
    """The same regression, solved among the nodes that matter: quicker if they are the columns."""

    @cached_property
    def _products(self) -> tuple[Array, Array]:
        return self.design.T @ self.design, self.target @ self.design

    def fit(self, log_variances: Array) -> NodeFit:
        deviations = np.exp(np.minimum(log_variances + self.unit, _FLAT - self.log_norms) / 2)
        ratios, (gram, score) = deviations**2 * np.exp(self.log_norms), self._products
        own = np.flatnonzero(ratios >= min(_SILENT, ratios.max()))
        precision = gram.take(own, 0).take(own, 1) * deviations[own]
        precision *= deviations[own, None]
        root = inverse_root(plus_identity(precision))
        pull = root @ (score * deviations)[own]
        shares, explained = plus_identity(-(root.T @ root)), float(pull @ pull)
        evidence = self.noise.gain(self.rss, explained) + 2 * np.log(root.diagonal()).sum()
        (standardised, edf), smoother = (
            np.zeros((2, len(ratios))),
            np.zeros((len(own), len(ratios))),
        )
        standardised[own], edf[own] = pull @ root, shares.diagonal()
        shares.flat[:: len(own) + 1] += 1e-9
        smoother[:, own] = cholesky(shares).T
        dispersion = self.noise.estimate(self.rss - explained)
        return NodeFit(evidence, dispersion, deviations, standardised, edf, smoother)


@dataclass(frozen=True, eq=False)
class Shrunk(Block):
    """A block that is one node of the lasso, as a factor is."""

    def _best(self, regression: Any, start: Prior) -> tuple[Prior, NodeFit]:
        parts = regression.design, regression.target, regression.rss, regression.noise
        return maximise(_ByNode(*parts, regression.unit), start)

    def _alone(self, partial: Partial) -> Any:
        """Return the block, and the posterior mean of its weights with other terms held fixed."""
        cavity = partial.cavity(self.dictionary)
        block = self if self.is_fitted else self.refitted(cavity)
        root = block.root
        return block, root @ np.linalg.solve(
            root.T @ cavity.gram @ root + np.eye(root.shape[1]), cavity.score @ root
        )

    def lasso_nodes(self, partial: Partial) -> tuple[Array | None, Array, Array]:
        """Return one node: the shrunk function, with standard deviation 1."""
        known = self.is_fitted and self.weights.any()
        block, weights = (self, self.weights) if known else self._alone(partial)
        mass, edf = partial.sums.mass, np.array([max(block.edf, 1.0)])
        spread = np.sqrt(mass @ self.dictionary.at_knots(weights) ** 2 / mass.sum()) + 1e-300
        return weights[:, None] / spread, 2 * np.sqrt(edf), edf

    def as_lasso(self, partial: Partial, deviations: Array) -> Self:
        return self if self.is_fitted else self.refitted(partial.cavity(self.dictionary))
