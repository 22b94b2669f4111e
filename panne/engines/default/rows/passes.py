"""The sums that describe the objective at one model."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial, reduce
from typing import Any, NamedTuple

import numpy as np

from panne.design.arrays import Array, Design, InMemory, Partitions
from panne.design.by_levels import Rows, own_rows
from panne.design.sums import add
from panne.engines.default.rows.grid import Cells, Grid
from panne.engines.default.rows.groups import Groups, random_matrix
from panne.engines.ordinary import Ordinary
from panne.execution import across_threads
from panne.families.likelihood import Likelihood, Totals, Working

_CHUNK = 1 << 17  # rows at a time, so that temporaries stay in the cache


def times(*factors: Array | None) -> Any:
    """Multiply arrays, of which None stands for ones."""
    present = [factor for factor in factors if factor is not None]
    return reduce(np.multiply, present) if present else None


def pick(values: Any, rows: Rows) -> Any:
    """Select rows of an array that may be None."""
    return values if values is None or isinstance(rows, slice) else values[rows]


def chunks(design: Design) -> list[Design]:
    """Cut the rows into equal parts, each long enough to pay for a sum over every level."""
    size = max([_CHUNK, *(term.levels[0] for term in design.terms)])
    size = design.rows + 1 if any(own.term.kind == "ar" for own in design.grouped) else size
    # Each part also pays for the products of a whole surface at all its knots.
    size *= 8 if any(term.is_whole and len(term.columns) > 1 for term in design.terms) else 1
    count = -(-design.rows // size)
    if count < 2:
        return [design]
    ends = np.arange(count + 1) * design.rows // count
    return [design.take(slice(start, stop)) for start, stop in zip(ends, ends[1:], strict=False)]


@dataclass(frozen=True, eq=False)
class Point:
    """A model: the ordinary coefficients, and some terms by their values at the knots.

    The rows' `precisions`, or inverse relative variances, are products of such functions.
    Random `effects` come with a sparse root of their `errors` once that is known. The
    likelihood's pseudo-observations are centered on the parametric coefficients `reference`, if
    there are any. A row's working weight is multiplied by the largest of its `weight_factors`.
    """

    likelihood: Likelihood
    coefficients: Array
    terms: tuple[tuple[Grid, Array], ...] = ()
    precisions: tuple[tuple[Grid, Array], ...] = ()
    effects: Array | None = None
    errors: Any = None
    reference: Array | None = None
    weight_factors: tuple[tuple[Grid, Array], ...] = ()


class TermSums(NamedTuple):
    """Sums by knot, with any ``by=``: of the scores, their weights and the prior weights.

    A term in the model also has those of the squared scores, or of the likelihood's own spread.
    """

    score: Array
    weight: Array
    mass: Array
    squares: Array | None = None
    spread: Array | None = None


class Sums(NamedTuple):
    """What a pass finds: the totals, and the scores of each kind of column."""

    totals: Totals
    ordinary: Array
    terms: dict[int, TermSums]
    random: Array | None = None

    @staticmethod
    def at(
        point: Point, inside: Sequence[Grid], outside: Sequence[Grid]
    ) -> Callable[[Chunk], Sums]:
        """Return the task that sums exactly for terms `inside` the model, roughly for others."""
        return partial(Chunk.sums, point=point, inside=inside, outside=outside)


class Chunk:
    """Some rows. They remember their cells, and their scores at the last point."""

    def __init__(self, design: Design, ordinary: Ordinary, groups: Sequence[Groups]) -> None:
        self.design, self.ordinary = design, ordinary.apply(design.ordinary)
        self.random: Any = random_matrix(groups, design) if groups else None
        self._cells: dict[tuple[Grid, bool], Cells] = {}
        self._masses: dict[tuple[Grid, bool], Array] = {}
        self._last: tuple[Point, Working] | None = None
        self._prior_means: tuple[Array, Array] | None = None  # with the reference that gave them

    @cached_property
    def own_rows(self) -> list[Rows]:
        return own_rows(self.design)

    def by(self, grid: Grid) -> Array | None:
        """Return the numeric ``by=`` of a term, in its own rows."""
        return pick(grid.term.varying(self.design.columns), self.own_rows[grid.position])

    def cells(self, grid: Grid, between: bool = False) -> Cells:
        """Place a term's own rows on their nearest knots, or `between` them."""
        key = (grid, between and not grid.exact)
        if key not in self._cells and (grid, True) in self._cells:
            return self.cells(grid, True).nearest()
        if key not in self._cells:
            rows = self.own_rows[grid.position]
            inputs = [x[rows] for x in grid.term.inputs(self.design.columns)]
            self._cells[key] = grid.between(inputs) if key[1] else grid.nearest(inputs)
        cells = self._cells[key]
        return cells if cells.knot.dtype == np.intp else Cells(cells.knot.astype(np.intp), cells[1])

    def predictor(self, point: Point) -> Array:
        eta = self.ordinary.dot(point.coefficients)
        for grid, values in point.terms:
            effect = self.cells(grid, True).interpolate(values)
            eta[self.own_rows[grid.position]] += times(effect, self.by(grid))
        if point.effects is not None:
            eta += self.random @ point.effects
        return eta if self.design.offset is None else eta + self.design.offset

    def get_likelihood(self, point: Point) -> Likelihood:
        """Return the point's likelihood, with its prior centered for these rows."""
        likelihood = point.likelihood
        if point.reference is None or not likelihood.shrinkage:
            return likelihood
        if self._prior_means is None or self._prior_means[0] is not point.reference:
            eta = self.predictor(Point(likelihood, point.reference))
            self._prior_means = point.reference, likelihood.compute_prior_means(eta)
        return replace(likelihood, prior_means=self._prior_means[1])

    def expansion(self, point: Point, shift: float = 0.0) -> Working:
        """Expand the objective at a point, or a little off it."""
        design = self.design
        precision = np.ones(design.rows) if point.precisions else None
        for grid, values in point.precisions:
            precision[self.own_rows[grid.position]] *= self.cells(grid).interpolate(values)  # type: ignore[index]
        eta = self.predictor(point)
        eta = eta + shift if shift else eta
        working = self.get_likelihood(point).expand(design.response, eta, design.weights, precision)
        if not point.weight_factors:
            return working
        factors = np.ones(design.rows)
        for grid, values in point.weight_factors:
            rows = self.own_rows[grid.position]
            factors[rows] = np.maximum(factors[rows], self.cells(grid).interpolate(values))
        return working._replace(weight=working.weight * factors)

    def working(self, point: Point) -> Working:
        if self._last is None or self._last[0] is not point:
            self._last = point, self.expansion(point)
        return self._last[1]

    def _term_sums(self, working: Working, grid: Grid, in_model: bool) -> TermSums:
        cells, by, size = self.cells(grid, in_model), self.by(grid), grid.size
        rows, key = self.own_rows[grid.position], (grid, bool(cells.fractions))
        if key not in self._masses:
            prior = times(pick(self.design.weights, rows), by, by)
            self._masses[key] = cells.accumulate(prior, size)
        weight = mass = self._masses[key]
        if working.weight is not self.design.weights:
            weight = cells.accumulate(times(pick(working.weight, rows), by, by), size)
        score = times(working.score[rows], by)
        sums = TermSums(cells.accumulate(score, size), weight, mass)
        if not in_model:
            return sums
        spread = None if working.spread is None else cells.accumulate(working.spread[rows], size)
        return TermSums(*sums[:3], cells.accumulate(score * score, size), spread)

    def sums(self, point: Point, inside: Sequence[Grid], outside: Sequence[Grid]) -> Sums:
        working = self.working(point)
        with np.errstate(over="ignore", invalid="ignore"):  # at a step that will be refused
            terms = {grid.position: self._term_sums(working, grid, True) for grid in inside}
            terms |= {grid.position: self._term_sums(working, grid, False) for grid in outside}
            random = None if point.effects is None else self.random.T @ working.score
            return Sums(working.totals, self.ordinary.T @ working.score, terms, random)


def _make_chunks(
    ordinary: Ordinary, groups: Sequence[Groups], whole: bool, design: Design
) -> list[Chunk]:
    make = partial(Chunk, ordinary=ordinary, groups=groups)
    return list(across_threads(make, [design] if whole else chunks(design), design.rows))


def _each(functions: Sequence[Callable[[Chunk], Any]], chunk: Chunk) -> list:
    return [function(chunk) for function in functions]


def _total(functions: Sequence[Callable[[Chunk], Any]], pieces: list[Chunk]) -> list:
    rows = sum(chunk.design.rows for chunk in pieces)
    return reduce(add, across_threads(partial(_each, functions), pieces, rows))


class Passes:
    """The rows of a fit, wherever they are; in one chunk if the likelihood needs them `whole`.

    Attributes
    ----------
    is_costly : bool
        Whether a pass reads the rows anew, so that it should do all that may be needed.
    """

    def __init__(
        self,
        partitions: Partitions[Design],
        ordinary: Ordinary,
        groups: Sequence[Groups] = (),
        whole: bool = False,
    ) -> None:
        self._source = partitions, partial(_make_chunks, ordinary, groups, whole)
        self.is_costly = not isinstance(partitions, InMemory)

    @cached_property
    def _chunks(self) -> Partitions[list[Chunk]]:
        return self._source[0].map(self._source[1])

    def run(self, *functions: Callable[[Chunk], Any]) -> list:
        """Add up some functions of every chunk, in one pass and in a fixed order."""
        return self._chunks.reduce(partial(_total, functions), add)

    def release(self) -> None:
        """Free what the chunks remember; it is found again if it is needed."""
        vars(self).pop("_chunks", None)
