"""The random effects' prior, and their elimination from the objective."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from panne.design.arrays import Array
from panne.engines.default.rows.exact import RandomProducts
from panne.engines.default.rows.problem import Problem
from panne.engines.default.rows.products import spans_of
from panne.engines.default.sparse import Factor, Precision
from panne.engines.default.terms.structures import Unstructured, structure_of
from panne.families import Family


@dataclass(frozen=True, eq=False)
class Latent:
    """The structures of all random terms, at some values of their parameters.

    Attributes
    ----------
    weight : float
        The working weight of a typical row, which the parameters are relative to.
    edf : float
        Of the effects themselves.
    errors : ndarray or None
        A root of the covariance of the parameters' estimates.
    moves, information : ndarray or None
        The ordinary coefficients' slopes in the parameters, and the curvature in them, where one
        expansion does not show these.
    """

    structures: tuple[Unstructured, ...]
    weight: float
    thetas: tuple[Array, ...]
    edf: float = 0.0
    errors: Array | None = None
    moves: Array | None = None
    information: Array | None = None

    @classmethod
    def of(cls, problem: Problem, weight: float, family: Family) -> Latent:
        structures = tuple(structure_of(groups, weight, family) for groups in problem.groups)
        return cls(structures, weight, tuple(each.start() for each in structures))

    @property
    def theta(self) -> Array:
        return np.concatenate(self.thetas)

    def at(self, theta: Array) -> Latent:
        spans = spans_of([len(own) for own in self.thetas])
        return replace(self, thetas=tuple(theta[span] for span in spans))

    @property
    def parts(self) -> list[tuple[Unstructured, Array, slice]]:
        """Each structure with its parameters and its columns."""
        spans = spans_of([each.groups.size for each in self.structures])
        return list(zip(self.structures, self.thetas, spans, strict=True))

    @cached_property
    def _precisions(self) -> list[tuple[Array, float]]:
        return [each.precision(theta) for each, theta, _ in self.parts]

    @property
    def bands(self) -> list[Array]:
        return [band for band, _ in self._precisions]

    @property
    def logdet(self) -> float:
        """The log determinant of the prior precision, less the parameters' own penalty."""
        penalty = sum(each.penalty(theta) for each, theta, _ in self.parts)
        return sum(logdet for _, logdet in self._precisions) - penalty

    @cached_property
    def inflation(self) -> float:
        return float(np.prod([each.inflation(theta) for each, theta, _ in self.parts]))

    def times(self, effects: Array) -> Array:
        """Multiply by the prior precision."""
        product = np.empty_like(effects)
        for band, (_, _, span) in zip(self.bands, self.parts, strict=True):
            own, total = effects[span], product[span]
            total[:] = band[0] * own
            for k in range(1, len(band)):
                total[k:] += band[k, :-k] * own[:-k]
                total[:-k] += band[k, :-k] * own[k:]
        return product


class Crossed:
    """The random effects' cross-products, which remember their last factorisation."""

    def __init__(self, products: RandomProducts, latent: Latent) -> None:
        blocks, widths = zip(
            *[(each.blocks, each.bands) for each in latent.structures], strict=True
        )
        self.products, self.precision = products, Precision(products.own, blocks, widths)
        self._last: tuple[Array, Factor, Array, Array] | None = None

    def eliminated(self, latent: Latent, gradient: Array) -> Integrated:
        """Integrate out effects at which the objective has this gradient."""
        if self._last is None or not np.array_equal(self._last[0], latent.theta):
            factor = self.precision.factor(latent.bands)
            assert factor is not None
            link = factor.forward(self.products.cross)
            self._last = latent.theta, factor, link, link.T @ link
        _, factor, link, explained = self._last
        pull, tilt = factor.forward(np.column_stack([gradient, self.products.tilt])).T
        return Integrated(factor, link, explained, pull, self.products.shared_tilt - tilt @ link)


class Integrated(NamedTuple):
    """When the shared coefficients change by u, the effects do by ``inv(L.T) @ (pull - link @ u)``.

    `explained` is ``link.T @ link``, and `tilt` the slope of the log determinant along u.
    """

    factor: Factor
    link: Array
    explained: Array
    pull: Array
    tilt: Array

    def change(self, shared: Array) -> Array:
        return self.factor.backward((self.pull - self.link @ shared)[:, None])[:, 0]
