"""The hierarchical lasso at one λ, by an active-set method on the Gram matrix."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from panne.design.arrays import Array
from panne.engines.lapack import solve_positive_definite

_RIDGE = 1e-11  # nodes of different scales are exactly dependent; this turns that into a pivot
_EARLY = 2.0  # other nodes help, so a term is tried before its best node alone would pay


def _slopes(kappa: float, sizes: Array) -> Array:
    """Return the slope of each term's penalty, which is all but infinite at size zero."""
    return kappa / (np.sqrt(sizes) + (1e-150 * kappa + 1e-300))


@dataclass(frozen=True, eq=False)
class Lasso:
    """Minimise ``θ @ gram @ θ / 2 - score @ θ + 2 κ Σ_j sqrt(Σ_m prices[m] |θ[m]|)``.

    The inner sum runs over the nodes of term j, and κ is the square root of λ.

    Attributes
    ----------
    terms : ndarray
        The term of each node, in increasing order.
    norms : ndarray
        The diagonal of `gram`; 0 for a node that must stay out.
    """

    gram: Array
    score: Array
    norms: Array
    prices: Array
    terms: Array

    @cached_property
    def _starts(self) -> Array:
        return np.flatnonzero(np.diff(self.terms, prepend=-1))

    @cached_property
    def _inverse_lengths(self) -> Array:
        return (self.norms > 0) / np.sqrt(self.norms + 1e-300)

    def sizes(self, weights: Array) -> Array:
        """Return what stands under each term's square root."""
        return np.add.reduceat(self.prices * np.abs(weights), self._starts)

    def _best_of_each_term(self, values: Array) -> Array:
        best = np.maximum.reduceat(values, self._starts)
        nodes = np.flatnonzero((values >= best[self.terms] * (1 - 1e-9)) & (values > 0))
        return nodes[
            np.concatenate([[True], self.terms[nodes[1:]] != self.terms[nodes[:-1]]])[: len(nodes)]
        ]

    def entry_points(self, gradient: Array) -> Array:
        """Return the κ below which each node, alone in its term, lowers the objective."""
        scaled = np.abs(gradient) * self._inverse_lengths / 1.5
        return scaled * np.sqrt(scaled * np.sqrt(self.norms) / self.prices) / 2

    def first_kappa(self) -> float:
        """Return a κ just above the one at which the first term is tried."""
        return 1.001 * _EARLY * float(self.entry_points(self.score).max())

    def with_entrants(self, kappa: float, weights: Array) -> Array:
        """Start the terms that may enter: zero is a local minimum, so none would by itself."""
        gradient = self.score - self.gram @ weights
        points = self.entry_points(gradient)
        outside = self.sizes(weights)[self.terms] == 0
        weights = weights.copy()
        for node in self._best_of_each_term(points * (outside & (_EARLY * points > kappa))):
            weights[node] = gradient[node] / self.norms[node]
            gradient -= weights[node] * self.gram[node]
        return weights

    def solve(
        self, kappa: float, weights: Array, tolerance: float, steps: int
    ) -> tuple[Array, bool]:
        """Descend to a local minimum; say whether it was reached within `steps` steps.

        Each step linearises the square roots, which gives a weighted lasso that lies above the
        objective, and moves towards that lasso's solution on the active nodes until one reaches
        zero. So the objective never rises.
        """
        active = np.flatnonzero(weights)
        values, count = weights[active], len(self._starts)
        signs, converged, crowd = np.sign(values), False, True
        ridge = _RIDGE
        for _ in range(steps):
            if not len(active):
                converged = True
                break
            terms, prices, rows = self.terms[active], self.prices[active], self.gram[active]
            signed = prices * signs
            sizes = np.bincount(terms, signed * values, count)
            slopes = _slopes(kappa, sizes)
            system = rows.take(active, axis=1)
            system.flat[:: len(active) + 1] *= 1 + ridge
            downhill = (
                self.score[active] - slopes[terms] * signed + ridge * self.norms[active] * values
            )
            target = solve_positive_definite(system, downhill, overwrite=True)
            if target is None:  # rounding has left the system indefinite
                ridge *= 100
                continue
            wrong = np.flatnonzero(target * signs <= 0)
            if len(wrong):
                lengths = values[wrong] / (values[wrong] - target[wrong] + 1e-300 * signs[wrong])
                length = lengths.min()
                # Nodes added together can block each other; one alone always makes progress.
                crowd = bool(length > 0 or np.count_nonzero(values == 0) > len(wrong))
                values += length * (target - values)
                stays = np.ones(len(active), bool)
                stays[wrong[lengths <= length]] = False
                stays &= np.bincount(terms, np.abs(values) * stays, count)[terms] > 0
                active, values, signs = active[stays], values[stays], signs[stays]
                continue
            values = target
            settled = np.bincount(terms, signed * values, count)
            gradient = self.score - values @ rows
            bounds = _slopes(kappa, settled)[self.terms] * self.prices
            excess = (np.abs(gradient) - (1 + tolerance) * bounds) * self._inverse_lengths
            excess[active] = 0.0
            if excess.max() > 0:
                new = self._best_of_each_term(excess) if crowd else excess.argmax(keepdims=True)
                active, signs = (
                    np.concatenate([active, new]),
                    np.concatenate([signs, np.sign(gradient[new])]),
                )
                values = np.concatenate([values, np.zeros(len(new))])
            elif (np.abs(settled - sizes) <= 2 * tolerance * sizes).all():
                converged = True
                break
        weights = np.zeros(len(weights))
        weights[active] = values
        return weights, converged
