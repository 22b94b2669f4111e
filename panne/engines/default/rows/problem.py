"""The first pass: everything about the rows that does not depend on the model."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import Any

import numpy as np

from panne.design.arrays import Array, Design, ParametricStructure, Partitions, Term
from panne.design.by_levels import own_rows
from panne.design.sums import add
from panne.engines.default.rows.copies import Cells, Copies
from panne.engines.default.rows.grid import Grid, bins_gaps, wrap
from panne.engines.default.rows.groups import Groups, in_order
from panne.engines.default.rows.passes import Passes, chunks
from panne.engines.default.rows.sites import with_sites
from panne.engines.default.rows.sketch import Sketch
from panne.engines.ordinary import Factorised, Ordinary
from panne.execution import across_threads
from panne.families import Family
from panne.families.coupled import Coupled, Whole
from panne.families.response import Response


@dataclass(frozen=True, eq=False)
class Problem:
    """The rows of a fit, with the knots of every term.

    Attributes
    ----------
    order : tuple of int
        The terms' positions by label, which makes the order of the formula irrelevant.
    offsets : tuple of float
        The mean, the least and the greatest offset.
    groups : tuple of Groups
        Of the random terms, in their order of elimination.
    """

    partitions: Partitions[Design]
    passes: Passes
    ordinary: Ordinary
    response: Response
    grids: tuple[Grid, ...]
    order: tuple[int, ...]
    offsets: tuple[float, ...]
    groups: tuple[Groups, ...] = ()
    structure: ParametricStructure = ParametricStructure()

    @property
    def rows(self) -> int:
        return self.response.rows

    @property
    def width(self) -> int:
        """The number of ordinary columns that can be estimated."""
        return len(self.ordinary.kept)

    @property
    def is_constant(self) -> bool:
        """Whether there is no offset, and no ordinary column but the intercept."""
        return self.width == 1 and self.ordinary.has_intercept and self.offsets == (0.0,)

    @property
    def is_clustered(self) -> bool:
        return any(groups.term.kind == "cluster" for groups in self.groups)

    @property
    def is_coupled(self) -> bool:
        """Whether the likelihood needs all rows at once."""
        return isinstance(self.response, Whole)

    def alone(self, change: Callable[[Design], Design], ordinary: Ordinary) -> Problem:
        """Return the same response with other ordinary columns, and no terms."""
        partitions = self.partitions.map(change)
        passes = Passes(partitions, ordinary)
        return Problem(partitions, passes, ordinary, self.response, (), (), self.offsets)

    @classmethod
    def of(cls, partitions: Partitions[Design], terms: Sequence[Term], family: Family) -> Problem:
        cyclic = sorted({term.columns[0] for term in terms if term.period is not None})
        smaller: Any = np.minimum
        least: Any = partitions.reduce(partial(_smallest, cyclic), smaller) if cyclic else ()
        origins = dict(zip(cyclic, least, strict=True))
        survey = partial(_survey, origins, not family.has_scale)
        sketches, factorised, groups, structure, rest = partitions.reduce(survey, add)
        response, copies, cells, offsets = rest
        family.check(response)
        for each in groups:
            each.check(family.has_scale or family.is_binary and response.typical_weight == 1)
        times, ties = copies.measures()
        times = times if terms and not groups else 1.0
        response = replace(response, copies=times, ties=ties, is_table=cells.is_table())
        if whole := isinstance(family, Coupled):
            design = partitions.piece  # type: ignore[attr-defined]
            response, compared = family.whole(response, design), family.compared(design)
            factorised = factorised if compared is design else Factorised.of(compared)
        grids = tuple(
            Grid.of(position, term, own, origins.get(term.columns[0], 0.0))
            for position, (term, own) in enumerate(zip(terms, sketches, strict=True))
        )
        grids = tuple(g.with_gaps(response.rows) if bins_gaps(g.term) else g for g in grids)
        grids = with_sites(grids, partitions)
        order = tuple(sorted(range(len(terms)), key=lambda position: terms[position].label))
        ordinary, levels = factorised.ordinary(), (0.0,)
        if offsets is not None:
            mean = offsets.counts @ offsets.values / response.rows
            levels = (mean, offsets.values[0], offsets.values[-1])  # type: ignore[assignment]
        passes = Passes(partitions, ordinary, groups := in_order(groups), whole)
        return cls(partitions, passes, ordinary, response, grids, order, levels, groups, structure)


def _smallest(positions: list[int], design: Design) -> Array:
    return np.array([np.fmin.reduce(design.columns[k], initial=np.inf) for k in positions])


def _known(x: Array, term: Term) -> Array:
    return x[~np.isnan(x)] if bins_gaps(term) else x


def _sketch(design: Design, origins: dict[int, float], own: tuple[Term, Any]) -> list[Sketch]:
    term, rows = own
    return [
        Sketch(np.arange(levels), np.bincount(x[rows], minlength=levels).astype(float), True)
        if levels
        else Sketch.of(wrap(_known(x[rows], term), term, origins.get(term.columns[0], 0.0)))
        for x, levels in zip(term.inputs(design.columns), term.levels, strict=True)
    ]


def _by_chunk(counts: bool, design: Design) -> list:
    terms = sorted(design.terms, key=lambda term: term.label)
    positions = dict.fromkeys(p for t in terms for p in (*t.columns, t.by) if p is not None)
    columns = [design.columns[position] for position in positions]
    return [
        Response.of(design.response, design.weights, counts),
        Copies.of(columns, design.response),
        Cells.of(design, columns) if counts and terms else Cells(None),
        None if design.offset is None else Sketch.of(design.offset),
    ]


def _survey(origins: dict[int, float], counts: bool, design: Design) -> list:
    terms = list(zip(design.terms, own_rows(design), strict=True))
    sketches = list(across_threads(partial(_sketch, design, origins), terms, design.rows))
    rest = reduce(add, across_threads(partial(_by_chunk, counts), chunks(design), design.rows))
    groups = list(map(Groups.of, design.grouped))
    return [sketches, Factorised.of(design), groups, design.structure, rest]
