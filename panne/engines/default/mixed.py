"""The random effects of a finished fit, and what the error of their variances does to the rest."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import chdtri

from panne.design.arrays import Array
from panne.engines.default.solver.components import Evaluation, Marginal
from panne.engines.default.solver.joint import Joint, mapped
from panne.engines.default.solver.latent import Latent
from panne.engines.default.solver.state import State
from panne.engines.default.terms.structures import Series, Unstructured
from panne.engines.posterior import EffectErrors
from panne.engines.random import RandomEffect

_NUDGE = 1e-3


@dataclass(frozen=True, eq=False)
class Sensitivity:
    """How a fit changes for one standard error of its variances, in each independent direction."""

    state: State
    joint: Joint

    @property
    def latent(self) -> Latent:
        assert self.state.latent is not None
        return self.state.latent

    @cached_property
    def _nudged(self) -> tuple[Evaluation, list[Latent], list[Evaluation], Array]:
        """The fit, its neighbour along each parameter, and the map from those to the directions."""
        latent, marginal = self.latent, Marginal(self.state, self.joint.blocks)
        here, thetas = marginal.at(latent.theta), latent.theta + _NUDGE * np.eye(len(latent.theta))
        assert here is not None
        errors = np.zeros_like(thetas) if latent.errors is None else latent.errors
        # At zero a variance has no slope in θ, but is no surer than a mean square of its groups.
        spreads = np.concatenate(
            [
                own.vanished(theta) * np.sqrt(2 / max(len(own.groups.keys) - 2, 1))
                for own, theta, _ in latent.parts
            ]
        )
        at = np.flatnonzero(spreads)
        thetas[at, at] = np.sqrt(latent.theta[at] ** 2 + _NUDGE)
        errors = np.hstack([errors * (spreads == 0)[:, None], np.diag(spreads)[:, at]])
        others = [marginal.at(theta) or here for theta in thetas[::-1]][::-1]
        return here, list(map(latent.at, thetas)), others, errors.T / _NUDGE

    def _changes(self, measure: Callable[[Evaluation], Any]) -> Array:
        here, _, others, directions = self._nudged
        return np.tensordot(directions, [measure(other) - measure(here) for other in others], 1)

    @cached_property
    def _scale(self) -> Array:
        """The changes of the log dispersion."""
        return self._changes(lambda fit: np.log(fit.dispersion))

    @cached_property
    def _inflation(self) -> Array:
        _, latents, _, directions = self._nudged
        return directions @ np.log([own.inflation / self.latent.inflation for own in latents])

    @property
    def dispersion(self) -> Array:
        """The relative changes of every variance; noise that passes into a series is none."""
        return self._scale + self._inflation * (self.state.noise()[1].most == np.inf)

    def covariances(self) -> list[Array]:
        """Return the further relative changes of the posterior's covariance, on its noise."""
        half, passed = self.joint.half, (self.dispersion - self._scale)[:, None, None]
        changes = -half @ self._changes(lambda fit: fit.precision) @ half.T
        return list(changes - passed * np.eye(len(half)))

    def means(self) -> Array:
        """Return the changes of the estimates, a column each."""
        means, moves = self._changes(lambda fit: fit.mean).T, self.latent.moves
        if moves is not None:
            means[: len(moves)] = moves @ self._nudged[3].T * _NUDGE
        return means

    @property
    def noise_df(self) -> float:
        """Satterthwaite's degrees of freedom of the variance of all the noise."""
        _, latents, _, directions = self._nudged

        def total(latent: Latent) -> float:
            own, theta, _ = latent.parts[0]
            return (
                1 + own.covariance(theta)[0, 0] * latent.weight if isinstance(own, Series) else 1.0
            )

        slopes = directions @ np.log(np.array(list(map(total, latents))) / total(self.latent))
        inverse = np.sum((slopes + self._scale) ** 2) / 2 + 1 / self.state.noise()[1].df
        return float(1 / min(inverse, 1.0))

    def deviations(self, number: int, rows: Array) -> list[float]:
        """Return the standard deviation of some functions of a term's effects, and its limits.

        With the variance of a group's own estimate added, a variance is a mean square. That is
        taken as chi-squared, on Satterthwaite's degrees of freedom.
        """
        own, state, size = self.latent.structures[number], self.state, np.abs(rows).max()
        rows = rows / size  # whatever a slope's units, its squares are then finite
        floor = 0.0 if isinstance(own, Series) else own.unit * np.sum(rows[0] ** 2)

        def square(latent: Latent) -> float:
            return float(np.trace(rows @ own.covariance(latent.thetas[number]) @ rows.T) + floor)

        _, latents, _, directions = self._nudged
        slopes = directions @ np.log(np.array(list(map(square, latents))) / square(self.latent))
        noise = state.noise()[1]
        inverse = np.sum((slopes + self._scale) ** 2) / 2 + (noise.most == np.inf) / noise.df
        df = 1 / np.clip(inverse, 1 / (len(own.groups.keys) - 1), 1.0)
        squares = square(self.latent) * np.append(1, df / chdtri(df, [0.025, 0.975]))
        return (np.sqrt((squares - floor).clip(0) * state.dispersion) * size).tolist()


def _saved(structure: Unstructured) -> Array:
    """Mark the coefficients that a solution holds: of a series, only the last."""
    if isinstance(structure, Series):
        return np.diff(structure.blocks, append=-1) != 0
    return np.ones(structure.groups.size, bool)


def random_effects(sensitivity: Sensitivity, effects: Array) -> tuple[RandomEffect, ...]:
    """Describe each random term, at these values of the coefficients."""
    found, dispersion = [], sensitivity.state.dispersion
    for number, (structure, theta, span) in enumerate(sensitivity.latent.parts):
        groups, saved, (names, maps) = structure.groups, _saved(structure), structure.named()
        covariance, leading = (
            structure.covariance(theta),
            np.array([rows[0] / np.abs(rows).max() for rows in maps]),
        )
        products = leading @ covariance @ leading.T
        sizes = np.sqrt(products.diagonal()) + 1e-300
        correlations = np.where(np.eye(len(names)), 1.0, products / sizes / sizes[:, None])
        keys, step, ends = groups.keys, 0.0, None
        if isinstance(structure, Series):
            correlations, step = np.array([[structure.correlation(theta)]]), structure.step
            keys, ends = keys[saved].real.astype(np.int64), keys[saved].imag.copy()
        weights = effects[span][saved].reshape(len(keys), -1)
        deviations = np.array([sensitivity.deviations(number, rows) for rows in maps])
        own = keys, weights, covariance * dispersion, names, deviations, correlations, step, ends
        found.append(RandomEffect(groups.term, groups.functions, *own))
    return tuple(found)


def effect_errors(state: State, joint: Joint, first: int) -> EffectErrors | None:
    """Return the errors of the saved effects; the joint's variables start at `first`."""
    quadratic = joint.quadratic
    if quadratic.random is None or state.latent is None:
        return None
    saved = np.concatenate([_saved(structure) for structure in state.latent.structures])
    roots, factor = [block.column_root for block in joint.blocks], quadratic.random.factor
    link = mapped(quadratic.random.link, quadratic.width, quadratic.spans, roots)
    own = factor.root()[np.flatnonzero(saved)] * np.sqrt(state.dispersion)
    used, columns = np.unique(own.indices, return_inverse=True)
    shared = -factor.backward(link)[saved]
    return EffectErrors(first, shared, own.data, columns, own.indptr.astype(np.int64), len(used))
