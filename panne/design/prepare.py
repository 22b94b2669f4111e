"""From a formula and data to the arrays of a fit."""

import functools
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from operator import itemgetter
from typing import Any

import numpy as np
import pandas as pd

from panne.design import distributed, gaps, ranges
from panne.design.arrays import Array, Design, InMemory, Partitions, Term
from panne.design.attrition import Attrition
from panne.design.calls import Functions, check_calls
from panne.design.columns import Column, as_factor, count_infinite
from panne.design.expressions import single
from panne.design.factors import names_rows
from panne.design.follow_up import FollowUp
from panne.design.frames import Table, is_dask, needs_conversion
from panne.design.freezing import check_rows, freeze
from panne.design.response import LABELLED, ROLES
from panne.design.rows import Reader, Rows, given_weights
from panne.design.snapshot import compact_index
from panne.design.spec import Spec
from panne.design.survey import Survey
from panne.design.tails import Tails
from panne.design.weights import find_weights_column
from panne.errors import DataError, DataWarning, FormulaError, OptionError, check_choice, warn
from panne.formula import Formula, parse
from panne.formula.arguments import NAMED_NUMBERS
from panne.formula.syntax import Node, columns_of, name_node, shorten

# An unnamed index, as it is read from CSV, or from Parquet that pandas or Dask wrote.
_ROW_LABELS = re.compile(r"Unnamed: 0(\.\d+)?|__index_level_\d+__|__null_dask_index__|")

type Marks = Callable[[Design], Array]
type Cut = Callable[[pd.DataFrame], Array]


@dataclass(frozen=True)
class Prepared:
    """A data set, ready for an engine.

    Attributes
    ----------
    spec : Spec
    partitions : Partitions of Design
    design : Design or None
        None for a Dask DataFrame.
    index : pandas.Index or None
        Of the rows used; None for a Dask DataFrame.
    rows_used, rows_dropped, rows_weightless : int
        The rows fitted, those with a missing value, and those of weight 0.
    tails : Tails or None
        Of a numeric response.
    used : ndarray or None
        In memory, a mask over the frame's rows that the `cuts` leave, unless all are used.
    frames : Partitions of DataFrame or None
        For a Dask DataFrame, the columns that are read.
    cuts : tuple
        Functions that each take some rows out of a frame, for `prepare`.
    """

    spec: Spec
    partitions: Partitions[Design]
    design: Design | None
    index: pd.Index | None
    rows_used: int
    rows_dropped: int
    rows_weightless: int
    tails: Tails | None = None
    used: Array | None = None
    frames: Partitions[pd.DataFrame] | None = None
    cuts: tuple[Cut, ...] = ()

    def __getstate__(self) -> dict[str, Any]:
        # The masks and the index's levels describe rows that the fit did not use.
        index = None if self.index is None else compact_index(self.index)
        return {**vars(self), "index": index, "used": None, "cuts": ()}

    def labels(self, marks: Marks, functions: Functions | None) -> pd.Index:
        """Return the index of the rows that `marks` picks in the design."""
        if self.design is not None and self.index is not None:
            return self.index[marks(self.design)]
        assert self.frames is not None
        cut = functools.partial(_marked_in_piece, self.spec, functions, marks)
        return self.frames.reduce(functools.partial(_labels, cut), _appended)

    def cuts_without(self, marks: Marks, functions: Functions | None) -> tuple[Cut, ...]:
        """Return the cuts with which `prepare` leaves out these rows too."""
        if self.design is None:
            return (*self.cuts, functools.partial(_marked_in_piece, self.spec, functions, marks))
        return (*self.cuts, functools.partial(_in_frame, marks(self.design), self.used))

    def with_terms(self, extra: Sequence[Term]) -> Prepared:
        """Append terms on the existing columns."""
        terms = (*self.spec.terms, *self.spec.on_gaps(extra))
        return self.changed(
            replace(self.spec, terms=terms), functools.partial(replace, terms=terms)
        )

    def changed(self, spec: Spec, change: Callable[[Design], Design]) -> Prepared:
        """Return the same rows under another specification, whose design `change` makes."""
        design = None if self.design is None else change(self.design)
        partitions = self.partitions.map(change) if design is None else InMemory(design)
        return replace(self, spec=spec, partitions=partitions, design=design)


def prepare(
    formula: str,
    data: Any,
    *,
    response: str = "numeric",
    weights: Any = None,
    functions: Functions | None = None,
    groups: Mapping[str, Sequence[str]] | None = None,
    cluster: str | None = None,
    missing: str | None = "drop",
    supports_missing: bool = True,
    cuts: tuple[Cut, ...] = (),
) -> Prepared:
    """Read and check the data that a formula names, and freeze its specification.

    Parameters
    ----------
    formula : str
    data : DataFrame of pandas, polars or Dask, Arrow table, or dict of arrays
    response : {"numeric", "binary", "survival", "classes", "categories", "grades"}
        How to read the response. With "classes", ``s(a, b, c)`` is a group and not a surface.
    weights : str or array-like, optional
    functions : mapping, optional
        The user's functions, by the names that the formula calls them.
    groups : mapping, optional
        Further ``s()`` terms, as names and their columns.
    cluster : str, optional
        The column whose values mark dependent rows.
    missing : {"drop", "keep", None}
        Whether the gaps of ``s()`` variables cost their rows; None keeps only those of a dot.
    supports_missing : bool
        Whether the engine takes missing values; if not, `missing` is "drop".
    cuts : tuple
        From `Prepared.cuts_without`: rows that nothing may learn from.

    Returns
    -------
    Prepared
    """
    check_choice("response", response, ROLES)
    table, missing = Table(data), missing if supports_missing else "drop"
    weights_name = find_weights_column(weights, table)
    taken = table.locate([] if weights_name is None else [weights_name])
    candidates = [name for name, position in table.positions.items() if position not in taken]
    if weights is not None and weights_name is None and is_dask(table.data):
        raise OptionError("With a Dask DataFrame, weights must be the name of a column.")

    while True:
        parsed = parse(formula, groups=groups, columns=candidates, cluster=cluster)
        nodes = {node.text: node for node in (parsed.response, *parsed.predictors())}
        reader = _reader(parsed, nodes, table, response, weights_name, functions)
        reader = replace(reader, keeping=gaps.keeping(parsed, missing))
        if saved := _row_labels_under_dot(reader.names, parsed, candidates):
            candidates = [name for name in candidates if name not in saved]
            continue
        frame = table.select(reader.names)
        shrunk = set() if response == "classes" else parsed.lone_smooths()
        watched = ranges.watched(parsed, reader.functions)
        by = {smooth.by.text for smooth in parsed.smooths if smooth.by is not None}
        look = functools.partial(_look, nodes, parsed.response, response, shrunk, by, watched)
        if is_dask(frame):
            pieces: Partitions[pd.DataFrame] = distributed.split_partitions(frame)
            for cut in cuts:
                pieces = pieces.map(functools.partial(_cut_piece, reader.names, cut))
            reader.learned.update(distributed.learn_orders(pieces, reader, nodes.values(), frame))
            reader.learned.update(distributed.learn_transforms(pieces, reader, nodes.values()))
            distributed.check_functions(pieces, reader, nodes.values())
            survey = pieces.map(reader.read).map(look).reduce(itemgetter(1), Survey.merge)
            survey = survey.resolve_orders()
        else:
            labelled = isinstance(data, pd.DataFrame)
            given = None if weights_name else given_weights(weights, frame.index, labelled)
            for cut in cuts:
                left = ~cut(frame)
                frame, given = frame[left], given and gaps.take(given, left)
            rows = reader.read(frame, given, fit=True)
            values, survey = look(rows)
        useless = _empty_under_dot(survey, parsed, candidates)
        if not (useless := useless or _row_names_under_dot(survey, parsed, candidates)):
            break
        candidates = [name for name in candidates if name not in useless]

    _check_gaps(survey, parsed, missing)
    labels = parsed.response.kind == "name" and response not in ("numeric", "survival")
    survival = parsed.survival if survey.used else None
    follow_up = FollowUp.of(survival, values, survey) if survival else None
    keepable = gaps.list_keepable(survey.missing, parsed) if supports_missing else []
    check_rows(parsed, survey, keepable)
    dtype = frame.dtypes.iloc[0] if labels else None
    dtype = np.dtype(object) if needs_conversion(dtype) else dtype  # which only Dask still declares
    spec = freeze(parsed, response, reader, survey, dtype)
    spec = replace(spec, follow_up=follow_up)
    spec = spec.with_gaps({node.text for node in reader.keeping}, survey.gaps)
    counts = survey.used, survey.dropped, survey.weightless, survey.tails
    if is_dask(frame):
        designs = pieces.map(functools.partial(_replay_piece, spec, reader))
        frames = pieces.map(functools.partial(_named, reader.names))
        return Prepared(spec, designs, None, None, *counts, frames=frames, cuts=cuts)
    design = spec.assemble(rows, values.__getitem__)
    index = frame.index.copy(deep=True) if rows.used is None else frame.index[rows.used]
    return Prepared(spec, InMemory(design), design, index, *counts, used=rows.used, cuts=cuts)


def _row_labels_under_dot(read: Sequence[str], formula: Formula, columns: list[str]) -> set[str]:
    """Find the row numbers of a saved file, which give the response away if it was sorted."""
    saved = set(filter(_ROW_LABELS.fullmatch, read))
    # DuckDB numbers the unnamed columns of a CSV file: all of them, if it has no header.
    unnamed = [name for name in columns if re.fullmatch(r"column\d+", name)]
    if len(unnamed) == 1 and re.fullmatch("column0+", columns[0]):
        saved |= set(unnamed).intersection(read)
    if saved := saved.intersection(columns) - set(formula.mentioned):
        warn(
            f"The dot leaves out {', '.join(map(repr, sorted(saved)))}, the row labels that were "
            "saved with the data. To use such a column, rename it.",
            DataWarning,
        )
    return saved


def _empty_under_dot(survey: Survey, formula: Formula, columns: list[str]) -> set[str]:
    """Find the columns without any value that a dot took in, as after a trailing comma."""
    empty = {name for name, rows in survey.missing.items() if rows == survey.dropped}
    empty = set() if survey.used or survey.weightless else empty & set(columns)
    if blank := survey.blank:
        empty |= {name for name in columns if name_node(name).text in blank}
    if empty := empty - set(formula.mentioned):
        listing = shorten(", ".join(map(repr, sorted(empty))), 200)
        warn(f"The dot leaves out the columns that have no values: {listing}.", DataWarning)
    return empty


def _row_names_under_dot(survey: Survey, formula: Formula, columns: list[str]) -> set[str]:
    """Find the text columns of a dot that differ in nearly every row, and so predict nothing."""
    found = {
        name
        for name in survey.sources.keys() & set(columns) - set(formula.mentioned)
        if (seen := survey.variables.get(name_node(name).text)) and not seen.declared
        if names_rows(seen.used, survey.used)
    }
    if found:
        listing = shorten(", ".join(map(repr, sorted(found))), 200)
        warn(
            f"The dot leaves out the text that has a different value in nearly every row: "
            f"{listing}. To use such a column as a factor, add s(C(column)).",
            DataWarning,
        )
    return found


def _check_gaps(survey: Survey, formula: Formula, missing: str | None) -> None:
    """Refuse a term without any value, and tell of the rows that could not be kept."""
    for node in formula.predictors() if (blank := survey.blank) else ():
        if node.text in blank:
            raise DataError(f"{shorten(node.label)!r} is missing in every row; leave it out.")
    if missing == "keep" and survey.used and (names := gaps.costly(survey.missing, formula)):
        listing = shorten(", ".join(f"{name!r} in {survey.missing[name]:,}" for name in names), 200)
        warn(
            f'missing="keep" keeps the gaps of columns that only s() terms read. Rows are still '
            f"left out where an ordinary term, by=, an offset or a group lacks a value: {listing}.",
            DataWarning,
        )


def _reader(
    formula: Formula,
    nodes: dict[str, Node],
    table: Table,
    role: str,
    weights: str | None,
    functions: Functions | None,
) -> Reader:
    """Check the formula's names, and settle which columns are read; the response's come first."""
    own = {name: (functions or {})[name] for name in check_calls(nodes.values(), functions)}
    numbers = {
        name: (value,)
        for name, value in NAMED_NUMBERS.items()
        if name in formula.mentioned and name not in table.positions and name not in nodes
    }
    table.locate([name for name in formula.mentioned if name not in numbers])
    names = [name for name in columns_of(nodes.values()) if name not in numbers]
    outcome, kinds = formula.response, {}
    if weights is not None:
        kinds[weights] = "number"
        names += [weights] * (weights not in names)
    if role in LABELLED and outcome.kind == "name":
        kinds[outcome.value] = "factor"
    if outcome.calls("cbind") and role != "binary":
        raise FormulaError('The response cbind(successes, failures) needs family="binomial".')
    if (formula.survival is None) == (role == "survival"):
        raise FormulaError(
            'family="cox" and a response Surv(time, event) or Surv(start, stop, event) go together.'
        )
    counts = outcome if outcome.calls("cbind") else None
    responses = tuple(name for name in columns_of([outcome]) if name not in numbers)
    computed = tuple(nodes.values())
    return Reader(tuple(names), kinds, own, dict(numbers), weights, counts, responses, computed)


def _look(
    nodes: dict[str, Node],
    outcome: Node,
    role: str,
    shrunk: set[str],
    by: set[str],
    watched: list[Node],
    rows: Rows,
) -> tuple[dict[str, Column], Survey]:
    """Evaluate every expression on some rows, and survey the values."""
    evaluator, values = rows.evaluator, {}
    if evaluator.rows:
        for text, node in nodes.items():
            if node is not outcome or not node.calls("cbind"):
                values[text] = gaps.evaluate(evaluator, node)
        if role in LABELLED:
            classes = evaluator.finite(single(values[outcome.text], outcome), outcome)
            values[outcome.text] = as_factor(classes)
    gapped = {name_node(n).text: c for n, c in evaluator.columns.items() if c.missing is not None}
    counts = gaps.counts(gapped | values)
    known = {text: gaps.known(own) for text, own in (gapped | values).items()}
    watched = [node for node in watched if counts.get(node.text, 0) < evaluator.rows]
    extents = ranges.extents(watched, evaluator, known)
    known = {text: known[text] for text in values}
    attrition = Attrition.of(rows, outcome, role in LABELLED, values.get(outcome.text))
    binary = outcome.text if role == "binary" else ""
    y, tails = values.get(outcome.text) if role == "numeric" else None, None
    if y is not None and y.kind == "number" and y.values.ndim == 1 and not count_infinite(y):
        tails = Tails.of(np.asarray(y.values, float))
    return values, Survey.of(rows, known, counts, binary, shrunk, by, extents, tails, attrition)


def _named(names: Sequence[str], frame: pd.DataFrame) -> pd.DataFrame:
    return frame.set_axis(list(names), axis=1)


def _in_frame(marked: Array, used: Array | None, frame: pd.DataFrame) -> Array:
    """Spread a mask over the usable rows to all rows."""
    mask = np.zeros(len(frame), bool)
    mask[slice(None) if used is None else used] = marked
    return mask


def _marked_in_piece(
    spec: Spec, functions: Functions | None, marks: Marks, frame: pd.DataFrame
) -> Array:
    replayed = spec.replay(frame, response=True, functions=functions)
    return _in_frame(marks(replayed.design), replayed.complete, frame)


def _cut_piece(names: Sequence[str], cut: Cut, frame: pd.DataFrame) -> pd.DataFrame:
    return frame[~cut(_named(names, frame))]


def _labels(cut: Cut, frame: pd.DataFrame) -> pd.Index:
    return frame.index[cut(frame)]


def _appended(first: pd.Index, second: pd.Index) -> pd.Index:
    return first.append(second) if len(first) and len(second) else max(first, second, key=len)


def _replay_piece(spec: Spec, reader: Reader, frame: pd.DataFrame) -> Design:
    frame = _named(reader.names, frame)
    design = spec.replay(frame, response=True, functions=reader.functions).design
    return replace(design, columns=tuple(map(np.ascontiguousarray, design.columns)))
