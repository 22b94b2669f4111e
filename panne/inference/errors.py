"""The joint errors of a `Linear` function: standard errors, draws and simultaneous bands."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from panne.design.arrays import Array
from panne.engines.random import group_matrix
from panne.engines.solution import Component, Solution
from panne.execution import generator
from panne.inference import bands
from panne.inference.linear import Linear, Read, diagonal, scatter

#: For a term and its inputs, the loadings of each point on errors that the posterior leaves out.
type Omitted = Callable[[int, Sequence[Array]], Any]

_ENTRIES = 1 << 20  # in a temporary matrix
_SPARSE = 8  # noise that fewer than one value in so many has is held sparse
_DRAWS, _LEAST_DRAWS = 10_000, 1000  # for a simultaneous band, of few values and of very many
_MOST_SIMULATED = 5000  # values with errors of their own; more are as good as independent


class Limits(NamedTuple):
    """The standard errors that an interval reaches to each side, and the p-value of a statistic."""

    reach: Any
    p_value: Callable[[Array], Array]


class Errors:
    """The errors of a linear function's values, which are jointly normal.

    They load on the posterior's shared variables, a run of values at a time, and on sparse noise:
    that of levels, of groups of terms, and of what the posterior leaves out.

    Parameters
    ----------
    solution : Solution
    linear : Linear
    omitted : callable, optional
    extend : bool
        Whether curves continue linearly beyond their range.
    smooth : bool
        Whether the values are slopes, in which the effect of a single repeated value has no part.
    """

    def __init__(
        self,
        solution: Solution,
        linear: Linear,
        omitted: Omitted | None = None,
        extend: bool = False,
        smooth: bool = False,
    ) -> None:
        assert solution.posterior is not None
        self.solution, self.posterior, self.linear = solution, solution.posterior, linear
        self.omitted, self.extend, self.smooth = omitted, extend, smooth
        ordinary = linear.ordinary
        dense = isinstance(ordinary, np.ndarray)
        self.ordinary = (
            np.flatnonzero(ordinary.any(axis=0)) if dense else np.unique(ordinary.indices)
        )
        columns = [self.posterior.terms[read.position].columns for read in linear.terms]
        self.effects = None if linear.random is None else self.posterior.effects
        if self.effects is not None:
            columns.append(self.effects.first + np.arange(self.effects.shared.shape[1]))
        self.columns = np.unique(np.concatenate([np.zeros(0, np.intp), *columns]))
        root = self.posterior.root[np.concatenate([self.ordinary, self.columns])]
        # Squares are taken in this unit, so that a huge or tiny response cannot overflow.
        self.unit = float(np.abs(self.posterior.root).max(initial=0.0)) or 1.0
        if 0 < len(root) < min(root.shape[1], len(linear)) and self.posterior.unsure is None:
            root = np.transpose(np.linalg.qr(root.T / self.unit, "r")) * self.unit
        self.root = root / self.unit

    def _runs(self, width: int = 0) -> Iterator[tuple[slice, Array]]:
        """Yield runs of values, and their loadings on the shared noise."""
        step = max(_ENTRIES // max(*self.root.shape, width, 1), 256)
        for start in range(0, len(self.linear), max(step, 4096)):
            part = self.linear.take(slice(start, start + max(step, 4096)))
            variables = np.zeros((len(part), len(self.columns)))
            for read in part.terms:
                own = self.posterior.terms[read.position]
                if len(own.columns):
                    rows, values = self._combined(read, own.shared)
                    variables[bands.block(rows, self.columns.searchsorted(own.columns))] += values
            if (effects := self.effects) is not None:
                start_at = int(self.columns.searchsorted(effects.first))
                values = part.random @ effects.shared
                variables[:, start_at : start_at + values.shape[1]] += values
            ordinary, rest = np.split(self.root, [len(self.ordinary)])
            loadings = variables @ rest + part.ordinary[:, self.ordinary] @ ordinary
            for at in range(0, len(part), step):
                yield slice(start + at, start + min(at + step, len(part))), loadings[at : at + step]

    def _combined(self, read: Read, weights: Array) -> tuple[Any, Any]:
        """Return the values that read a term, and what each column of weights makes of them."""
        component, mixing = self.solution.components[read.position], read.weights
        rows: Any = np.flatnonzero(np.diff(mixing.indptr))
        rows, mixing = (
            (slice(None), mixing) if len(rows) == mixing.shape[0] else (rows, mixing[rows])
        )
        step = max(8 * _ENTRIES // weights.shape[1], mixing.shape[0])
        if mixing.shape[1] <= step:
            return rows, mixing @ component.combine(read.inputs, weights, self.extend)
        runs = [slice(start, start + step) for start in range(0, mixing.shape[1], step)]
        return rows, sum(
            mixing[:, run] @ component.combine([x[run] for x in read.inputs], weights, self.extend)
            for run in runs
        )

    @cached_property
    def _other(self) -> tuple[Array, Any]:
        """The loadings on all other noise: on what most values have, and sparsely on the rest."""
        from scipy.sparse import csr_array, hstack

        count, blocks = len(self.linear), list(self._of_groups())
        if self.effects is not None:
            blocks.append(self.linear.random @ self.effects.own)
        by_term = defaultdict(list)
        for read in self.linear.reads:
            by_term[read.position].append(read)
        for position, reads in by_term.items():
            inputs = [np.concatenate(x) for x in zip(*(r.inputs for r in reads), strict=True)]
            if own_noise := list(self._by_point(position, inputs)):
                weights = hstack([read.weights for read in reads], "csr")
                if weights.nnz * _SPARSE < count:
                    own_noise = list(map(csr_array, own_noise))
                blocks += [weights @ loadings for loadings in own_noise]
        dense = np.hstack([np.zeros((count, 0)), *(b for b in blocks if isinstance(b, np.ndarray))])
        dense /= self.unit
        rest = [csr_array((count, 0)), *(b for b in blocks if not isinstance(b, np.ndarray))]
        sparse = csr_array(hstack(rest, "csr"))
        sparse.eliminate_zeros()
        return dense, sparse[:, np.flatnonzero(np.bincount(sparse.indices))] / self.unit

    def _of_groups(self) -> Iterator[Any]:
        """Yield the loadings on the noise of each group of terms, such as a ``by=`` level's."""
        from scipy.sparse import csr_array

        count, groups = len(self.linear), defaultdict(list)
        for read in self.linear.terms:
            if (own := self.posterior.terms[read.position]).own.ndim == 2 and own.own.size:
                groups[own.group].append((read, own.own))
        for members in groups.values():
            reads = [np.flatnonzero(np.diff(read.weights.indptr)) for read, _ in members]
            rows = np.flatnonzero(np.bincount(np.concatenate(reads)))
            is_dense = len(rows) * _SPARSE >= count
            total = np.zeros((count if is_dense else len(rows), members[0][1].shape[1]))
            for (read, weights), some in zip(members, reads, strict=True):
                total[some if is_dense else rows.searchsorted(some)] += self._combined(
                    read, weights
                )[1]
            spread = scatter(np.ones(len(rows)), rows, np.arange(len(rows)), (count, len(rows)))
            yield total if is_dense else spread @ csr_array(total)

    def _by_point(self, position: int, inputs: Sequence[Array]) -> Iterator[Any]:
        """Yield the loadings of a term's points on each kind of noise that only it has."""
        if position < 0:
            sizes, axes = np.linalg.eigh(self.solution.random[~position].covariance)
            keys, groups = np.unique(inputs[0], return_inverse=True)
            values = np.column_stack(inputs[1:]) @ (axes * np.sqrt(sizes.clip(0)))
            yield group_matrix(groups, values, len(keys))
            return
        component, own = self.solution.components[position], self.posterior.terms[position].own
        if component.basis is not None and own.ndim == 1:
            yield _on_own_weight(component, own, inputs)
        # The slope beyond each end of a curve is one error; a surface has one in all.
        for drift in np.unique(np.diag(component.drift), axis=0):
            if np.any(beyond := replace(component, drift=tuple(drift)).error_beyond(inputs)):
                yield np.reshape(beyond, (-1, 1))
        if not self.smooth and np.any(unseen := component.error_unseen(inputs)):
            points = np.nan_to_num(np.column_stack(inputs), nan=np.inf)  # all gaps are one
            distinct, which = np.unique(points, axis=0, return_inverse=True)
            shape = (len(which), len(distinct))
            yield scatter(np.asarray(unseen), np.arange(len(which)), which.ravel(), shape)
        if self.omitted and (loadings := self.omitted(position, inputs)) is not None:
            yield loadings

    @cached_property
    def se(self) -> Array:
        """The standard errors."""
        dense, sparse = self._other
        variance = np.einsum("ij,ij->i", dense, dense) + np.ravel(sparse.power(2).sum(axis=1))
        for rows, loadings in self._runs():
            variance[rows] += np.einsum("ij,ij->i", loadings, loadings)
        return np.sqrt(variance) * self.unit

    @cached_property
    def df(self) -> Any:
        """The degrees of freedom: one for each value, where few groups tell the errors poorly."""
        most, unsure = bands.degrees_of_freedom(self.solution), self.posterior.unsure
        if unsure is None:
            return most
        inverse, variances = np.zeros(len(self.linear)), (self.se / self.unit) ** 2
        for rows, loadings in self._runs():
            inverse[rows] = unsure.inverse_df(loadings, variances[rows])
        return bands.effective_df(self.solution, inverse)

    @property
    def joint_df(self) -> float:
        """The degrees of freedom of a statement about all the values."""
        if np.ndim(self.df) and (self.se > 0).any():
            return float(1 / np.mean(1 / self.df[self.se > 0]))
        return bands.degrees_of_freedom(self.solution)

    def correlation(self) -> Array:
        """Return the correlation matrix of a few values; one without error has zeros."""
        (dense, sparse), shared = self._other, np.vstack([own for _, own in self._runs()])
        covariance = shared @ shared.T + dense @ dense.T + (sparse @ sparse.T).toarray()
        return covariance * np.outer(self._precisions, self._precisions)

    @property
    def _precisions(self) -> Array:
        return np.divide(self.unit, self.se, out=np.zeros(len(self.se)), where=self.se > 0)

    def draws(
        self, count: int, stream: np.random.Generator
    ) -> Iterator[tuple[slice, slice, Array]]:
        """Yield blocks of draws of the errors, with the values and the draws that each holds."""
        return self._draws(count, stream, np.full(len(self.linear), self.unit), np.float64)

    def _draws(
        self, count: int, stream: np.random.Generator, factors: Array, dtype: Any
    ) -> Iterator[tuple[slice, slice, Array]]:
        (dense, sparse), width = self._other, self.root.shape[1] + self._other[0].shape[1]
        sparse = (diagonal(factors) @ sparse).astype(dtype)
        step = max(16 * _ENTRIES // (width + sparse.shape[1] + 1), 1)
        for start in range(0, count, step):
            size = min(step, count - start)
            noise = stream.standard_normal((width + sparse.shape[1], size)).astype(dtype)
            for rows, loadings in self._runs(size):
                both = np.hstack([loadings, dense[rows]]) * factors[rows, None]
                values = both.astype(dtype, copy=False) @ noise[:width]
                if sparse.nnz:
                    values += sparse[rows] @ noise[width:]
                yield rows, slice(start, start + size), values

    def limits(self, level: float, simultaneous: bool = False, seed: int = 0) -> Limits:
        """Return the limits for each value by itself, or for all of them at once."""
        single = Limits(bands.reach(self.df, level), partial(bands.p_value, self.df))
        if not simultaneous or (count := np.count_nonzero(self.se > 0)) < 2:
            return single
        if min(count, self._other[1].shape[1]) > _MOST_SIMULATED:  # Šidák's
            reach = bands.reach(self.df, level ** (1 / count))
            return Limits(reach, lambda z: 1 - (1 - single.p_value(z)) ** count)
        size, stream = int(np.clip(5e7 / count, _LEAST_DRAWS, _DRAWS)), generator(seed)
        largest = np.zeros(size)
        for _, draws, values in self._draws(size, stream, self._precisions, np.float32):
            largest[draws] = np.maximum(largest[draws], np.abs(values, out=values).max(axis=0))
        largest = np.sort(largest * self.scale_draws(size, stream))

        def p_value(z: Array) -> Array:
            own = single.p_value(z)
            # Where the draws run out, Bonferroni's bound and the single p-value take over.
            beyond = (size - largest.searchsorted(np.abs(z)) + 1) / (size + 1)
            return np.clip(beyond, own, own * count)

        return Limits(np.maximum(np.quantile(largest, level), single.reach), p_value)

    def scale_draws(self, count: int, stream: np.random.Generator) -> Array:
        """Draw the true over the estimated deviation, which makes normal draws follow a t."""
        df = self.joint_df
        return np.sqrt(df / stream.chisquare(df, count)) if np.isfinite(df) else np.ones(count)


def _on_own_weight(component: Component, deviations: Array, inputs: Sequence[Array]) -> Any:
    """Load each point on the noise of the one weight that it has, of those with noise of their own.

    That noise is not centred, as the shared variables hold its mean.
    """
    uncentred = replace(component, means=0 * component.means)
    sizes = uncentred.combine(inputs, deviations)
    points, numbers = np.flatnonzero(sizes), np.arange(1, len(deviations) + 1)
    numbered = uncentred.combine(inputs, deviations * numbers)
    weights = np.rint(numbered[points] / sizes[points]).astype(np.intp) - 1
    return scatter(sizes[points], points, weights, (len(sizes), len(deviations)))
