"""Linear functions of a model's coefficients: the form in which a question meets the posterior."""

import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from panne.design.arrays import Array, Design
from panne.design.by_levels import own_inputs, own_rows
from panne.engines.solution import Solution


def scatter(values: Array, rows: Array, columns: Array, shape: tuple[int, int]) -> Any:
    """Return a sparse matrix with these entries."""
    from scipy.sparse import csr_array

    return csr_array((values, (rows, columns)), shape)


def diagonal(values: Array) -> Any:
    """Return a sparse diagonal matrix."""
    from scipy.sparse import csr_array

    places = np.arange(len(values) + 1)
    return csr_array((values, places[:-1], places), (len(values), len(values)))


class Read(NamedTuple):
    """One term at some points; the sparse `weights` has a row per value and a column per point.

    The position ``~k`` stands for new groups of random effect k: their keys, then its functions.
    """

    position: int
    inputs: Sequence[Array]
    weights: Any

    def joined(self, other: Read) -> tuple[Read, Read]:
        """Take over the other's weights wherever it has the same point in the same place."""
        if self.weights.shape != other.weights.shape:
            return self, other
        pairs = zip(self.inputs, other.inputs, strict=True)
        if not (same := np.all([x == y for x, y in pairs], axis=0)).any():
            return self, other
        moved = other.weights if same.all() else other.weights @ diagonal(1.0 * same)
        return self._replace(weights=self.weights + moved), other._replace(
            weights=other.weights - moved
        )

    def take(self, values: slice) -> Read:
        """Keep some values, and only the points that they read."""
        weights = self.weights[values]
        points, columns = np.unique(weights.indices, return_inverse=True)
        narrow = type(weights)(
            (weights.data, columns, weights.indptr), (weights.shape[0], len(points))
        )
        return Read(self.position, [x[points] for x in self.inputs], narrow)


@dataclass(frozen=True)
class Linear:
    """Some values, each a weighted sum of ordinary coefficients and of terms at points.

    Attributes
    ----------
    ordinary : ndarray or sparse matrix
        A row per value, and a column per ordinary coefficient.
    reads : tuple of Read
    constant : ndarray
        What is known exactly, such as an offset.
    random : sparse matrix or None
        A column for each weight of the random effects.
    """

    ordinary: Any
    reads: tuple[Read, ...]
    constant: Array
    random: Any = None

    @classmethod
    def of_rows(
        cls, design: Design, positions: Iterable[int], solution: Solution | None = None
    ) -> Linear:
        """Return the linear predictor of each row, with the ``s()`` terms at `positions`.

        It holds the random effects of `solution`, or else is that of a typical group.
        """
        rows, everywhere, reads = own_rows(design), diagonal(np.ones(design.rows)), []
        for position in positions:
            own, by = rows[position], design.terms[position].varying(design.columns)
            weights = everywhere if by is None else diagonal(by)
            if not isinstance(own, slice):
                weights = scatter(
                    np.ones(len(own)), own, np.arange(len(own)), (design.rows, len(own))
                )
            if weights.nnz:
                reads.append(Read(position, own_inputs(design, position, own), weights))
        offset = np.zeros(design.rows) if design.offset is None else design.offset
        random = None
        if solution is not None and solution.grouped(design):
            random = solution.random_matrix(design)
            reads += _new_groups(solution, design)
        return cls(design.ordinary, tuple(reads), offset, random)

    @classmethod
    def of_ordinary(cls, matrix: Any) -> Linear:
        """Return combinations of the ordinary coefficients, one for each row of `matrix`."""
        return cls(matrix, (), np.zeros(matrix.shape[0]))

    @classmethod
    def of_term(cls, solution: Solution, position: int, inputs: Sequence[Array]) -> Linear:
        """Return one term's function, without its ``by=``, at each point."""
        from scipy.sparse import csr_array

        count = len(inputs[0])
        read = Read(position, inputs, diagonal(np.ones(count)))
        return cls(csr_array((count, len(solution.coefficients))), (read,), np.zeros(count))

    @property
    def terms(self) -> tuple[Read, ...]:
        """The reads of ``s()`` terms."""
        return tuple(read for read in self.reads if read.position >= 0)

    def __len__(self) -> int:
        return len(self.constant)

    def __add__(self, other: Linear) -> Linear:
        # A term read twice at the same points is evaluated once, or not at all if it cancels.
        by_term: dict[int, list[Read]] = {}
        for read in self.reads:
            by_term.setdefault(read.position, []).append(read)
        for read in other.reads:
            earlier = by_term.setdefault(read.position, [])
            for place in range(min(len(earlier), 2)):
                earlier[place], read = earlier[place].joined(read)
            earlier.append(read)
        reads = tuple(read for own in by_term.values() for read in own if read.weights.nnz)
        parts = [each.random for each in (self, other) if each.random is not None]
        random = sum(parts[1:], parts[0]) if parts else None
        return Linear(self.ordinary + other.ordinary, reads, self.constant + other.constant, random)

    def _with(self, change: Callable[[Any], Any], reads: tuple[Read, ...]) -> Linear:
        random = None if self.random is None else change(self.random)
        return Linear(change(self.ordinary), reads, change(self.constant), random)

    def __neg__(self) -> Linear:
        reads = tuple(read._replace(weights=-read.weights) for read in self.reads)
        return self._with(operator.neg, reads)

    def __sub__(self, other: Linear) -> Linear:
        return self + -other

    def mixed(self, matrix: Any) -> Linear:
        """Return the weighted sums of these values that the rows of a sparse matrix describe."""
        reads = tuple(read._replace(weights=matrix @ read.weights) for read in self.reads)
        return self._with(lambda part: matrix @ part, reads)

    def scaled(self, factors: Array) -> Linear:
        """Multiply each value by its own number."""
        return self.mixed(diagonal(factors))

    def repeated(self, count: int) -> Linear:
        """Repeat a single value."""
        return self.mixed(
            scatter(np.ones(count), np.arange(count), np.zeros(count, int), (count, 1))
        )

    def take(self, values: slice) -> Linear:
        """Keep a run of the values."""
        if len(self.constant[values]) == len(self):
            return self
        reads = tuple(part for read in self.reads if (part := read.take(values)).weights.nnz)
        return self._with(lambda part: part[values], reads)

    def value(self, solution: Solution, extend: bool = False) -> Array:
        """Return the estimates."""
        total = self.ordinary @ np.nan_to_num(solution.coefficients) + self.constant
        for position, inputs, weights in self.terms:
            total += weights @ solution.components[position].evaluate(inputs, extend)
        if self.random is not None:
            weights = np.concatenate([effect.weights.ravel() for effect in solution.random])
            total += self.random @ weights
        return total


def _new_groups(solution: Solution, design: Design) -> Iterator[Read]:
    """Read the rows of groups that the fit did not have, whose effects are 0 but not surely."""
    for effect, own in solution.grouped(design):
        groups, values = effect.placed(own)
        if effect.ends is None and len(new := np.flatnonzero(groups < 0)):
            place = next(k for k, each in enumerate(solution.random) if each is effect)
            weights = scatter(np.ones(len(new)), new, np.arange(len(new)), (design.rows, len(new)))
            yield Read(~place, [own.keys[new], *values[new].T], weights)
