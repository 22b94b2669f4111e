"""Newton's method in the coefficients of several linear predictors at once."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import combinations_with_replacement
from typing import Any

import numpy as np

from panne.design.arrays import Array
from panne.engines.default.algebra import inverse_root
from panne.engines.default.rows.passes import Chunk
from panne.engines.default.rows.products import spans_of
from panne.engines.default.solver.joint import times_root
from panne.engines.default.solver.state import State
from panne.engines.default.terms.block import Block
from panne.engines.default.terms.shapes import shortest_move
from panne.engines.lapack import factorize_cholesky
from panne.engines.ordinary import dense
from panne.errors import DataError
from panne.families.distributions import Distribution, Multinomial
from panne.families.joint import JointLikelihood

_STEPS, _MOST_COLUMNS = 200, 12_000
_SPARSE = 100  # indicators, from which a predictor's columns are held as a sparse matrix
_FLAT = 1e-4  # the information of a standardised coefficient that is on its way to infinity


def _columns(blocks: Sequence[Block], chunk: Chunk) -> Any:
    from scipy.sparse import csr_array, hstack

    parts, count = [chunk.ordinary], chunk.design.rows
    for block in filter(lambda block: block.is_kept, blocks):
        grid, root, values = block.grid, block.column_root, block.columns.values
        rows, cells, by = chunk.own_rows[grid.position], chunk.cells(grid, True), chunk.by(grid)
        if values is None and root.ndim == 1:
            sizes = root[cells.knot] * (1.0 if by is None else by)
            own = csr_array((sizes, (np.arange(count)[rows], cells.knot)), (count, len(root)))
            parts.append(own if len(root) > _SPARSE else own.toarray())
            continue
        own = cells.interpolate(root if values is None else times_root(values, root))
        parts.append(np.zeros((count, own.shape[1])))
        parts[-1][rows] = own if by is None else own * by[:, None]
    if all(isinstance(part, np.ndarray) for part in parts):
        return np.hstack(parts)
    return hstack([csr_array(part) for part in parts], "csr")


@dataclass(frozen=True, eq=False)
class Variables:
    """A predictor's ordinary coefficients and each block's z, which have independent priors.

    Attributes
    ----------
    matrix : ndarray or sparse matrix
        Their columns.
    precision : ndarray
        Of their priors.
    constraints : ndarray
        Shapes need ``constraints @ values >= 0``.
    is_constant : bool
        Whether the predictor is the same in all rows.
    """

    matrix: Any
    offset: Array | None
    precision: Array
    constraints: Array
    is_constant: bool = False

    @classmethod
    def of(cls, state: State, blocks: Sequence[Block]) -> Variables:
        problem = state.problem
        matrix, offset = problem.passes.run(partial(_columns, blocks), _offset)
        size, shapes = matrix.shape[1], []
        for block, span in zip(blocks, block_spans(problem.width, blocks), strict=True):
            if block.is_kept and (rows := block.constraints()) is not None:
                shapes.append(np.zeros((len(rows), size)))
                shapes[-1][:, span] = times_root(rows, block.root)
        precision = np.append(state.ridge, np.ones(size - problem.width))
        constraints = np.vstack([np.zeros((0, size)), *shapes])
        return cls(matrix, offset, precision, constraints, problem.is_constant and size == 1)

    def predictor(self, values: Array) -> Array:
        eta = (self.matrix[:1] if self.is_constant else self.matrix) @ values
        return eta if self.offset is None else eta + self.offset


def _offset(chunk: Chunk) -> Array | None:
    return chunk.design.offset


def block_spans(width: int, blocks: Sequence[Block]) -> list[slice]:
    """Return where each block's z is among a predictor's variables."""
    return spans_of([block.root.shape[-1] * block.is_kept for block in blocks], width)


def _product(first: Any, weight: Array, second: Any) -> Array:
    if first is second and isinstance(first, np.ndarray) and weight.min() >= 0:
        scaled = first * np.sqrt(weight)[:, None]
        return scaled.T @ scaled
    if first.shape[1] < second.shape[1]:
        return dense((first * weight[:, None]).T @ second)
    return dense(first.T @ (second * weight[:, None]))


@dataclass(frozen=True, eq=False)
class System:
    """The penalised likelihood of all predictors, at some `values` of their variables."""

    likelihood: JointLikelihood
    variables: tuple[Variables, ...]
    values: Array

    @cached_property
    def spans(self) -> list[slice]:
        return spans_of([len(own.precision) for own in self.variables])

    @cached_property
    def at(self) -> Distribution:
        pairs = zip(self.variables, self.spans, strict=True)
        return self.likelihood.kind([own.predictor(self.values[span]) for own, span in pairs])

    @cached_property
    def _prior_precision(self) -> Array:
        return np.concatenate([own.precision for own in self.variables])

    @cached_property
    def objective(self) -> float:
        with np.errstate(all="ignore"):
            value = self.likelihood.objective(self.at) + self._prior_precision @ self.values**2
        return value if np.isfinite(value) else np.inf

    def gradient(self) -> Array:
        """Return minus half the derivative of the objective."""
        scores = [
            own.matrix.T @ self.likelihood.score(self.at, k) for k, own in enumerate(self.variables)
        ]
        return np.concatenate(scores) - self._prior_precision * self.values

    def information(self, at: Distribution, observed: bool = False) -> Array:
        """Return half the curvature of the objective, with the rows' weights `at` a point."""
        if (size := self.spans[-1].stop) > _MOST_COLUMNS:
            raise DataError(
                f"The predictors need {size:,} columns together, and the limit is "
                f"{_MOST_COLUMNS:,}. Merge rare levels or classes."
            )
        total = np.zeros((size, size))
        for j, k in combinations_with_replacement(range(len(self.spans)), 2):
            if (weight := self.likelihood.weight(at, j, k, observed)) is not None:
                block = _product(self.variables[j].matrix, weight, self.variables[k].matrix)
                total[self.spans[j], self.spans[k]] = block
                total[self.spans[k], self.spans[j]] = block.T
        if isinstance(at, Multinomial) and not self.likelihood.is_bounded:
            # What all classes share changes no probability, and stays as it is.
            classes, sizes = len(self.spans), total.diagonal()
            shared = np.diag(sizes.reshape(classes, -1).mean(axis=0) / classes + 1.0)
            total += np.tile(shared, (classes, classes))
        total.flat[:: size + 1] += self._prior_precision
        return total

    def curvature(self, observed: bool) -> Array:
        """Return the `observed` information where it is positive, and else the expected."""
        with np.errstate(all="ignore"):
            total = self.information(self.at, observed)
            if observed and (not np.isfinite(total).all() or factorize_cholesky(total) is None):
                return self.information(self.at)
        return total

    def _within_shapes(self, step: Array, half: Array) -> Array:
        pairs = list(zip(self.variables, self.spans, strict=True))
        margins = np.concatenate([own.constraints @ (self.values + step)[s] for own, s in pairs])
        if not len(margins):
            return step
        directions = np.vstack([own.constraints @ half[:, span].T for own, span in pairs])
        return step + shortest_move(directions, margins)[0] @ half

    def _is_unbounded(self, half: Array) -> bool:
        """Say whether the likelihood has flattened out along some coefficient without a unit."""
        first = self.spans[0].stop * self.likelihood.kind.is_location(0)
        variances = np.einsum("ij,ij->j", half, half)[first:] * self.likelihood.weights.mean()
        return not self.likelihood.is_bounded and not variances.max() < 1 / _FLAT

    def minimised(self, tolerance: float) -> tuple[System, Array, bool]:
        """Return the minimum, R with ``R.T @ R`` the covariance there, and whether it was found.

        Fisher's scoring is safe from afar. Newton's own steps take over where it is slow.
        """
        system, last = self, np.inf
        observed = False
        for _ in range(_STEPS):
            half = inverse_root(system.curvature(observed))
            with np.errstate(all="ignore"):
                gradient = system.gradient()
            step = system._within_shapes(half @ gradient @ half, half)
            decrement = float(gradient @ step)
            if not np.isfinite(decrement) or (decrement < 0.01 and system._is_unbounded(half)):
                break
            if decrement < tolerance:
                return system, half, True
            observed = observed or (last / 4 < decrement < len(self.likelihood.y) / 20)
            slack, last = 1e-13 * (abs(system.objective) + self.likelihood.weights.sum()), decrement
            for length in 0.4 ** np.arange(40):
                trial = replace(system, values=system.values + length * step)
                if trial.objective <= system.objective - 0.4 * length * decrement + slack:
                    break
            if length < 1e-3 and decrement < 1e-6:  # rounding prevails
                return system, half, True
            if not trial.objective <= system.objective + slack:
                break
            system = trial
        return system, half, False
