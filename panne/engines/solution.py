"""What every engine returns."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

import numpy as np

from panne.design.arrays import Array, Design, GroupRows
from panne.design.by_levels import Rows, own_inputs, own_rows
from panne.engines.bases.field import Field
from panne.engines.bases.gaps import Gapped
from panne.engines.bases.levels import Levels
from panne.engines.bases.nodes import REPEAT, Nodes
from panne.engines.bases.pair import Pair
from panne.engines.bases.variogram import surface_change, typical_change
from panne.engines.noise import NoiseModel
from panne.engines.posterior import Posterior
from panne.engines.random import RandomEffect, group_matrix
from panne.families import Family


class Basis(Protocol):
    """Functions of a term's variables. Each kind is a frozen dataclass of arrays and numbers."""

    def matrix(self, inputs: Sequence[Array], extend: bool = False) -> Array:
        """Evaluate every function: one row per input row.

        Outside the fitted range curves hold their edge value, or continue linearly if `extend`.
        """

    def combine(self, inputs: Sequence[Array], weights: Array, extend: bool = False) -> Array:
        """Return ``matrix(inputs) @ weights``, quickly and without holding the matrix."""

    def table(self) -> dict[str, Array]:
        """Describe each function: at least ``kind``, ``center`` and ``width``."""


@dataclass(frozen=True)
class Component:
    """The fitted function of one term: ``(basis - means) @ weights``, times its ``by=``.

    Attributes
    ----------
    status : {"smooth", "linear", "factor", "gap", "dropped"}
        "gap" if all that counts is whether the variable is missing.
    basis : Basis or None
        None for a dropped term.
    weights : ndarray
        One per function of the basis; with more than two classes, one column per class. A node
        with weight 0 is inactive: it only widens the bands.
    means : ndarray
        The functions' means over the fitted rows, which centre the component.
    edf : float
        Effective degrees of freedom; NaN where the loss gives them no meaning.
    note : str
        Why the term is dropped or linear, where the data leave no choice.
    omitted_variance : float
        The mean square of the error that the covariance leaves out; for a dropped term, that of
        the effect that it may still have.
    variances : ndarray
        The weights' prior variances over the dispersion, if the engine has any.
    evidence : float
        Twice the log Bayes factor for the term, if the engine has one.
    drift : tuple of float
        The error per unit of distance below and above a curve's range.
    spread : float
        The standard deviation of the effect, and so its error at a gap or an interaction's level
        that is new.
    gap_fit : tuple of float
        The gap's part of `edf`, and its own evidence.
    """

    status: str = "dropped"
    basis: Basis | None = None
    weights: Array = field(default_factory=lambda: np.zeros(0))
    means: Array = field(default_factory=lambda: np.zeros(0))
    edf: float = 0.0
    note: str = ""
    omitted_variance: float = 0.0
    variances: Array = field(default_factory=lambda: np.zeros(0))
    evidence: float = -np.inf
    drift: tuple[float, float] = (0.0, 0.0)
    spread: float = 0.0
    gap_fit: tuple[float, float] = (0.0, 0.0)

    @property
    def known(self) -> Component:
        """The function of the known values, without the gap's effect or its centring."""
        if not isinstance(basis := self.basis, Gapped):
            return self
        if basis.known is None:
            return Component()
        own = {"weights": self.weights[:-1], "variances": self.variances[:-1], "means": basis.means}
        return replace(self, basis=basis.known, edf=self.edf - self.gap_fit[0], **own)  # type: ignore[arg-type]

    @property
    def gap(self) -> tuple[float, float]:
        """The effect at a gap, and what is added to `known` at any other value."""
        if not isinstance(self.basis, Gapped):
            return 0.0, 0.0
        weight, share = float(self.weights[-1]), float(self.means[-1])
        return weight * (1 - share), -weight * share

    @property
    def binned_gaps(self) -> list[bool]:
        """For each variable of a pair, whether its gap is one more level; else empty."""
        pair = self.basis
        return [pair.first.takes_gaps, pair.second.takes_gaps] if isinstance(pair, Pair) else []

    def in_nodes(self) -> Component:
        """Return the same function of known values, with a pair of numbers as products of nodes."""
        pair = self.basis
        if not isinstance(pair, Pair) or min(len(pair.first.knots), len(pair.second.knots)) < 2:
            return self
        basis, weights = pair.as_surface(self.weights)
        weights[0] -= self.means @ self.weights  # the first product is the constant
        return replace(self, basis=basis, weights=weights, means=0 * weights)

    def new_rows(self, inputs: Sequence[Array]) -> Array | None:
        """Mark the rows with a level or a gap that has no effect, if there are any."""
        taken = self.binned_gaps or [isinstance(self.basis, Gapped)] * len(inputs)
        # The least value tells at little cost, and is NaN if any is.
        masks = [
            x < 0 if is_code else np.isnan(x)
            for x, takes_gaps in zip(inputs, taken, strict=True)
            for is_code, least in [(x.dtype.kind == "i", x.min(initial=0))]
            if (least < 0 if is_code else np.isnan(least) and not takes_gaps)
        ]
        return np.any(masks, axis=0) if masks else None

    def joined(self, other: Component) -> Component:
        """Append the nodes of another function of the same variable."""
        basis: Any = self.basis
        return Component(
            self.status,
            basis.joined(other.basis),
            np.append(self.weights, other.weights),
            np.append(self.means, other.means),
            self.edf + other.edf,
            "; ".join(filter(None, (self.note, other.note))),
            self.omitted_variance,
            np.append(self.variances, other.variances),
            max(self.evidence, other.evidence),
            self.drift,
            float(np.hypot(self.spread, other.spread)),
        )

    def error_beyond(self, inputs: Sequence[Array]) -> Array | float:
        """Return the standard deviation that each row's distance from the data adds."""
        if isinstance(self.basis, Field):
            return surface_change(self.basis, self.weights, inputs)
        if not any(self.drift):
            return 0.0
        nodes: Any = self.known.basis
        (x,) = inputs
        below = np.minimum(nodes.lower - x, np.abs(x - nodes.minimum)).clip(0)
        above = np.minimum(x - nodes.upper, np.abs(x - nodes.maximum)).clip(0)
        error = np.nan_to_num(self.drift[0] * below + self.drift[1] * above)
        if not error.any():
            return error
        change = typical_change(nodes, self.known.weights, below + above)
        return np.where(error > 0, np.maximum(error, change), 0.0)

    def error_unseen(self, inputs: Sequence[Array]) -> Array | float:
        """Return the spread of the effect in rows with a new level, gap or repeated value."""
        known, spread = self.known, self.spread
        nodes, new = known.basis, self.new_rows(inputs)
        if new is not None and isinstance(nodes, Levels):
            # The variance at which their marginal likelihood peaks.
            spread = np.sqrt(self.weights @ self.weights / max(self.edf, 1e-3))
        error = 0.0 if new is None else new * spread
        if not isinstance(nodes, Nodes) or not (repeats := nodes.kinds == REPEAT).any():
            return error
        x = np.nan_to_num(inputs[0], nan=nodes.lower)
        unseen = nodes.combine([x], 1.0 * repeats) < 0.5
        unseen &= (x != nodes.lower) & (x != nodes.upper)
        return error + unseen * np.sqrt(np.mean(known.weights[repeats] ** 2))

    def evaluate(self, inputs: Sequence[Array], extend: bool = False) -> Array:
        """Evaluate the function, without its ``by=``."""
        return self.combine(inputs, self.weights, extend)

    def combine(self, inputs: Sequence[Array], weights: Array, extend: bool = False) -> Array:
        """Evaluate the centred functions with other weights, or with columns of them."""
        if self.basis is None:
            return np.zeros((len(inputs[0]), *weights.shape[1:]))
        if (new := self.new_rows(inputs)) is not None:
            values = np.zeros((len(new), *weights.shape[1:]))
            values[~new] = self.combine([x[~new] for x in inputs], weights, extend)
            return values
        values = self.basis.combine(inputs, weights, extend)
        values -= self.means @ weights
        return values


@dataclass(frozen=True)
class Solution:
    """A fitted model, in the units of the data. It holds nothing with one entry per row.

    Attributes
    ----------
    family : Family or None
        With its estimated parameters; None for the classifiers.
    coefficients : ndarray
        Of the ordinary columns; NaN for one that the earlier columns determine.
    components : tuple of Component
        One per term of the design.
    posterior : Posterior or None
        Of the ordinary coefficients and the components' weights. None for the classifiers.
    nobs, edf, scale, deviance, null_deviance, loglikelihood
        As in a GLM; `edf` counts the ordinary coefficients too, and `scale` is the dispersion.
    bic : float
        ``-2 * loglikelihood + edf * log(nobs)``, the paper's up to a constant; NaN for classifiers.
    converged : bool
    notes : tuple of str
        What the summary must say about this fit.
    details : dict
        Arrays and numbers that only this engine has.
    noise : NoiseModel or None
        Where the noise is uneven or not normal, once that has been examined.
    random : tuple of RandomEffect
    """

    family: Family | None
    coefficients: Array
    components: tuple[Component, ...]
    posterior: Posterior | None
    nobs: int
    edf: float = np.nan
    scale: float = np.nan
    deviance: float = np.nan
    null_deviance: float = np.nan
    loglikelihood: float = np.nan
    bic: float = np.nan
    converged: bool = True
    notes: tuple[str, ...] = ()
    details: dict[str, Any] = field(default_factory=dict)
    noise: NoiseModel | None = None
    random: tuple[RandomEffect, ...] = ()

    def grouped(self, design: Design) -> list[tuple[RandomEffect, GroupRows]]:
        """Pair the random terms with their rows. One that the design lacks is taken as zero."""
        rows = {own.term: own for own in design.grouped}
        return [(effect, rows[effect.term]) for effect in self.random if effect.term in rows]

    def random_matrix(self, design: Design) -> Any:
        """Return the sparse matrix that takes the weights of all random effects to the rows."""
        from scipy.sparse import csr_array, hstack

        rows, parts = {own.term: own for own in design.grouped}, []
        for effect in self.random:
            if effect.term in rows:
                parts.append(group_matrix(*effect.placed(rows[effect.term]), len(effect.keys)))
            else:
                parts.append(csr_array((design.rows, effect.weights.size)))
        return csr_array(hstack(parts, "csr"))

    def effect(self, design: Design, position: int, extend: bool = False) -> Array:
        """Evaluate one term, with its ``by=``, in each row."""
        term = design.terms[position]
        values = self.components[position].evaluate(term.inputs(design.columns), extend)
        multiplier = term.multiplier(design.columns)
        return values if multiplier is None else values * multiplier

    def own_effect(self, design: Design, position: int, rows: Rows, extend: bool = False) -> Array:
        """Evaluate one term, with its ``by=``, in its `own_rows`. It is zero in the others."""
        if isinstance(rows, slice):
            return self.effect(design, position, extend)
        values = self.components[position].evaluate(own_inputs(design, position, rows), extend)
        by = design.terms[position].varying(design.columns)
        return values if by is None else values * by[rows]

    def linear_predictor(self, design: Design, extend: bool = False) -> Array:
        """Add up the ordinary terms, the kept components, the random effects and the offset."""
        total = design.ordinary @ np.nan_to_num(self.coefficients)
        for effect, own in self.grouped(design):
            total += effect.effect(own)
        for position, rows in enumerate(own_rows(design)):
            if self.components[position].basis is not None:
                total[rows] += self.own_effect(design, position, rows, extend)
        return total if design.offset is None else total + design.offset


class Path(Protocol):
    """An engine's run along λ. It can be pickled.

    Attributes
    ----------
    table : dict of ndarray
        At least ``lambda``, ``nodes``, ``terms``, ``loss``, ``bic`` and ``criterion``.
    chosen : int
        The row that the criterion chose.
    best : Solution
        The model there. An engine may know it before it has followed the path.
    """

    @property
    def table(self) -> dict[str, Array]: ...

    @property
    def chosen(self) -> int: ...

    @property
    def best(self) -> Solution: ...

    def solution(self, step: int) -> Solution:
        """Return the model at one row."""


@dataclass(frozen=True, eq=False)
class Revised:
    """A `Path` with another model in place of its chosen one."""

    path: Path
    best: Solution

    @property
    def table(self) -> dict[str, Array]:
        return self.path.table

    @property
    def chosen(self) -> int:
        return self.path.chosen

    def solution(self, step: int) -> Solution:
        return self.best if step == self.chosen else self.path.solution(step)
