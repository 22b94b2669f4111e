"""The frozen specification of a design, which prediction replays."""

import functools
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from panne.design import gaps
from panne.design.arrays import Array, Design, ParametricStructure, Term
from panne.design.calls import Functions, check_calls
from panne.design.columns import Column
from panne.design.contrasts import Block
from panne.design.follow_up import FollowUp
from panne.design.frames import Table, is_dask
from panne.design.grouped import GroupSpec
from panne.design.ordinary import find_fixed_effects, model_matrix
from panne.design.ranges import Range, measured
from panne.design.response import ClassLabels, response_values
from panne.design.rows import Reader, Rows, read_counts
from panne.design.variables import Unseen, Variable
from panne.errors import DataError, OptionError
from panne.formula.arguments import NAMED_NUMBERS
from panne.formula.syntax import Node, columns_of, read_expression

__all__ = ["ClassLabels", "Range", "Replayed", "Spec", "Variable"]

_expression = functools.lru_cache(maxsize=1 << 14)(read_expression)


class Replayed(NamedTuple):
    """New data, as the engines take them.

    Attributes
    ----------
    design : Design
        Of the complete rows only.
    complete : ndarray
        A mask over all rows.
    index : pandas.Index
        Of all rows.
    unsmoothed : list
        The ordinary and ``by=`` variables whose `Range` is known, each with it and its values.
    unseen : dict
        The new levels of shrunk terms, whose codes are negative.
    """

    design: Design
    complete: Array
    index: pd.Index
    unsmoothed: list[tuple[Variable, Range, Array]]
    unseen: Unseen


@dataclass(frozen=True)
class Spec:
    """All that the design learnt from the formula and the fitted rows, in plain values.

    Attributes
    ----------
    formula : str
    role : str
        How the response is read: one of `response.ROLES`.
    outcome : Variable
        The response.
    labels : ClassLabels or None
    terms : tuple of Term
    variables : tuple of Variable
        One per entry of `Design.columns`.
    ordinary_names : tuple of str
        One per ordinary column, "Intercept" first.
    ordinary_terms : tuple
        Each term's label, its first column and the one after its last.
    ordinary_variables : tuple of Variable
    ordinary_blocks : tuple
        The products of `ordinary_variables` that make the columns.
    offsets : tuple of Variable
    sources : tuple of Variable
        The columns of the data that were not numbers.
    learned : tuple
        The text of each transform such as ``scale(x)``, and the numbers or levels that freeze it.
        A level that no fitted row has is None.
    weights_name : str or None
    functions : tuple of str
        The names of the user's functions that the formula calls.
    ranges : tuple
        The text and `Range` of each numeric ordinary or ``by=`` variable, and of each variable of
        ``s()`` that has far outliers. A file of format 1 has none.
    grouped : tuple of GroupSpec
    follow_up : FollowUp or None
    """

    formula: str
    role: str
    outcome: Variable
    labels: ClassLabels | None
    terms: tuple[Term, ...]
    variables: tuple[Variable, ...]
    ordinary_names: tuple[str, ...]
    ordinary_terms: tuple[tuple[str, int, int], ...]
    ordinary_variables: tuple[Variable, ...]
    ordinary_blocks: tuple[Block, ...]
    offsets: tuple[Variable, ...]
    sources: tuple[Variable, ...]
    learned: tuple[tuple[str, tuple[float | int | str | None, ...]], ...]
    weights_name: str | None
    functions: tuple[str, ...]
    ranges: tuple[tuple[str, Range], ...] = ()
    grouped: tuple[GroupSpec, ...] = ()
    follow_up: FollowUp | None = None

    @property
    def response(self) -> str:
        """The response's label."""
        return (self.follow_up or self.outcome).label

    @property
    def classes(self) -> tuple[Any, ...] | None:
        """The classes in the order of their codes; for a binary response the event is second."""
        if self.labels is None:
            return None
        return tuple(self.decode_classes(np.arange(len(self.labels.positions))).tolist())

    @property
    def has_offset(self) -> bool:
        """Whether the formula has an ``offset()``."""
        return bool(self.offsets)

    @functools.cached_property
    def _parametric_structure(self) -> ParametricStructure:
        names = columns_of(_expression(v.expression) for v in self.ordinary_variables).keys()
        shared_columns = frozenset(
            index
            for index, variable in enumerate(self.variables if names else ())
            if names & columns_of([_expression(variable.expression)])
        )
        spans = find_fixed_effects(self.ordinary_blocks, self.ordinary_variables)
        return ParametricStructure(spans, shared_columns)

    @property
    def keeping(self) -> frozenset[Node]:
        """The expressions whose gaps cost no row."""
        return frozenset(_expression(v.expression) for v in self.variables if v.keeps_gaps)

    def with_gaps(self, keeping: Collection[str], found: Mapping[str, int]) -> Spec:
        """Mark the expressions whose gaps are kept, with the number that were `found`."""

        def marked(variable: Variable) -> Variable:
            rows, levels = found.get(variable.expression, 0), variable.levels
            levels = (*levels, None) if levels and rows else levels
            return replace(variable, levels=levels, keeps_gaps=True, gap_rows=rows)

        variables = tuple(marked(v) if v.expression in keeping else v for v in self.variables)
        spec = replace(self, variables=variables)
        return replace(spec, terms=spec.on_gaps(self.terms))

    def on_gaps(self, terms: Sequence[Term]) -> tuple[Term, ...]:
        """Return terms that know of their variables' gaps."""
        gapped = {at for at, variable in enumerate(self.variables) if variable.has_gaps}

        def marked(term: Term) -> Term:
            levels = tuple(len(self.variables[at].levels or ()) for at in term.columns)
            own = [count for at, count in zip(term.columns, levels, strict=True) if at in gapped]
            return replace(term, levels=levels, has_gaps=not all(own), has_gap_level=any(own))

        return tuple(term if gapped.isdisjoint(term.columns) else marked(term) for term in terms)

    def decode_classes(self, codes: Any) -> Any:
        """Return the labels of class codes as the user gave them, in the same dtype."""
        if self.labels is None:
            raise OptionError(f"The response {self.response!r} has no classes.")
        return self.labels.decode(codes)

    def columns(self, terms: Collection[int] | None = None, response: bool = False) -> list[str]:
        """Name the columns of the data that `replay` reads with these arguments."""
        return self._columns(self._expressions(terms, response), response)

    def replay(
        self,
        data: Any,
        *,
        terms: Collection[int] | None = None,
        response: bool = False,
        functions: Functions | None = None,
    ) -> Replayed:
        """Build the design of new data exactly as that of the fitted rows was built.

        Parameters
        ----------
        data : DataFrame, or any table that `fit` takes, in memory
            Columns are matched by name and levels by value. The result may share its memory.
        terms : collection of int, optional
            The ``s()`` terms that are needed; the variables of the others are left empty.
        response : bool
            Read the response and the column of weights too. Rows of weight 0 are left out.
        functions : mapping, optional
            The user's functions, if the formula calls any.

        Returns
        -------
        Replayed
        """
        if is_dask(data):
            raise DataError("This needs data in memory; call .compute() on the Dask DataFrame.")
        nodes = self._expressions(terms, response)
        names = tuple(self._columns(nodes, response))
        sources = {source.label: source for source in self.sources}
        outcome = _expression(self.outcome.expression)
        reader = Reader(
            names,
            {name: sources[name].kind if name in sources else "number" for name in names},
            self._own_functions(nodes, functions),
            dict(self.learned),
            self.weights_name if response else None,
            outcome if response and outcome.calls("cbind") else None,
            expressions=tuple(nodes),
            keeping=self.keeping,
        )
        frame = Table(data).select(names)
        rows = reader.read(frame)
        columns = rows.evaluator.columns
        for name, column in columns.items():
            if name in sources and len(column.values):
                sources[name].check_zone(column)
                # A date in the formula is in the fit's time zone, whichever the new rows are in.
                columns[name] = column._replace(zone=sources[name].zone)
        evaluate = functools.cache(lambda text: gaps.evaluate(rows.evaluator, _expression(text)))
        unseen: Unseen = {}
        design = self.assemble(rows, evaluate, terms, response, unseen)
        complete = np.ones(len(frame), dtype=bool) if rows.used is None else rows.used
        return Replayed(design, complete, frame.index, self._unsmoothed(evaluate, terms), unseen)

    def assemble(
        self,
        rows: Rows,
        evaluate: Callable[[str], Column],
        terms: Collection[int] | None = None,
        response: bool = True,
        unseen: Unseen | None = None,
    ) -> Design:
        """Turn the values of the expressions into a design."""

        def values(variable: Variable, term: str | None = None, is_shrunk: bool = False) -> Array:
            return variable.values(
                evaluate(variable.expression), term, unseen if is_shrunk else None
            )

        columns = [np.zeros(0)] * len(self.variables)
        by = {term.by for term in self.terms}
        for position, label in self._positions(terms).items():
            is_shrunk = self.role != "classes" and position not in by
            columns[position] = values(self.variables[position], label, is_shrunk)
        ordinary = model_matrix(
            self.ordinary_blocks,
            self.ordinary_variables,
            [values(variable) for variable in self.ordinary_variables],
            rows.evaluator.rows,
        )
        offsets = [values(offset, f"offset({offset.label})") for offset in self.offsets]
        outcome = np.zeros(0)
        if response and (node := _expression(self.outcome.expression)).calls("cbind"):
            successes, failures = read_counts(node, rows.evaluator)
            outcome = successes / (successes + failures)
        elif response:
            outcome = response_values(self.outcome, self.role, values(self.outcome))
        offset = functools.reduce(np.add, offsets) if offsets else None
        grouped = tuple(each.rows(values, rows.evaluator.rows) for each in self._grouped(terms))
        # An ar() that the fit added can meet a gap. That row is like one before the series' end.
        grouped = tuple(
            own._replace(values=np.nan_to_num(own.values, nan=-np.inf))
            if own.term.kind == "ar"
            else own
            for own in grouped
        )
        times: tuple[Array, ...] = ()
        if response and self.follow_up:
            outcome = self.follow_up.events(outcome)
            times = self.follow_up.rows(values, rows.evaluator.rows)
        return Design(
            outcome,
            ordinary,
            tuple(columns),
            self.terms,
            rows.weights,
            offset,
            grouped,
            times,
            self._parametric_structure,
        )

    def with_own_groups(self, design: Design) -> Design:
        """Take out of a design the random terms that this specification lacks."""
        terms = {own.term for own in self.grouped}
        return replace(design, grouped=tuple(own for own in design.grouped if own.term in terms))

    def _unsmoothed(
        self, evaluate: Callable[[str], Column], terms: Collection[int] | None
    ) -> list[tuple[Variable, Range, Array]]:
        needed = self.terms if terms is None else [self.terms[at] for at in terms]
        by = [self.variables[term.by] for term in needed if term.by is not None]
        ranges, found = dict(self.ranges), {}
        for variable in (*self.ordinary_variables, *by):
            node = measured(_expression(variable.expression), self.functions)
            if node.text in ranges:
                column = evaluate(node.text)
                named = Variable(node.label, node.text, column.kind, zone=column.zone)
                found[node.text] = named, ranges[node.text], column.values
        return list(found.values())

    def _positions(self, terms: Collection[int] | None) -> dict[int, str]:
        """Return the variables that some terms need, each with the label of one such term."""
        positions: dict[int, str] = {}
        for term in self.terms if terms is None else [self.terms[at] for at in terms]:
            for position in term.columns if term.by is None else (*term.columns, term.by):
                positions.setdefault(position, term.label)
        return positions

    def _grouped(self, terms: Collection[int] | None) -> list[GroupSpec]:
        """Return the random terms to read. One that the fit added asks for no further column."""
        read = (
            [self.variables[position] for position in self._positions(terms)]
            if self.grouped
            else []
        )
        return [
            g for g in self.grouped if g.written or all(v in read for v in g.factors + g.variables)
        ]

    def _expressions(self, terms: Collection[int] | None, response: bool) -> list[Node]:
        follow_up = self.follow_up if response else None
        needed = [
            *([self.outcome] if response else []),
            *(follow_up.times + follow_up.strata if follow_up else ()),
            *[self.variables[position] for position in self._positions(terms)],
            *self.ordinary_variables,
            *self.offsets,
            *[
                variable
                for each in self._grouped(terms)
                for variable in each.factors + each.variables
            ],
        ]
        return [_expression(variable.expression) for variable in needed]

    def _columns(self, nodes: list[Node], response: bool) -> list[str]:
        names = columns_of(nodes)
        for text, _ in self.learned:
            if text in NAMED_NUMBERS:
                names.pop(text, None)
        if response and self.weights_name is not None:
            names[self.weights_name] = None
        return list(names)

    def _own_functions(self, nodes: list[Node], functions: Functions | None) -> Functions:
        """Pick the functions that the fit used, so that no built-in stands in for one."""
        own = {name: f for name, f in (functions or {}).items() if name in self.functions}
        for name in check_calls(nodes, dict.fromkeys(self.functions, callable)):
            if name not in own:
                raise OptionError(
                    f"The formula calls your function {name!r}, which a model file cannot hold. "
                    f"Pass it again, as functions={{{name!r}: ...}}."
                )
        return own
