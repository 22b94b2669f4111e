"""Dask DataFrames, as partitions that are rebuilt from their source at every pass."""

import functools
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from panne.design import gaps, transforms
from panne.design.arrays import Partitions
from panne.design.calls import iterate_calls, iterate_rankings
from panne.design.columns import infinite_error
from panne.design.expressions import as_numbers
from panne.design.factor_calls import FACTOR_CALLS, Ranking, bare
from panne.design.frames import Table, convert_columns, convert_index, is_dask, is_dictionary
from panne.design.levels import MAX_SHRUNK_LEVELS, Seen
from panne.design.rows import Reader, Rows
from panne.design.transforms import Moments, function_of
from panne.errors import FormulaError, quietly
from panne.formula.syntax import Node, shorten

__all__ = [
    "Lazy",
    "check_functions",
    "is_dask",
    "learn_orders",
    "learn_transforms",
    "map_rows",
    "split_partitions",
]


_INSTEAD = {"poly": ", or pass raw=True", **dict.fromkeys(("ns", "bs"), ", or give the knots=")}
_SAMPLE_ROWS = 256  # pooled from all partitions, to check the user's functions
_FAN_IN = 4  # summaries that one task combines


@dataclass(frozen=True)
class Lazy[T](Partitions[T]):
    """`Partitions` that hold only a recipe.

    Nothing is kept on the workers between passes, so the data may exceed their memory, and a
    lost worker costs only its tasks. Summaries meet in a fixed tree, so the result does not
    depend on which worker ran what.
    """

    sources: tuple[Any, ...]
    steps: tuple[Callable[[Any], Any], ...] = ()

    @classmethod
    def of(cls, frame: Any) -> Lazy[pd.DataFrame]:
        """Return the partitions of a Dask DataFrame."""
        return Lazy(tuple(frame.to_delayed()))

    def map[R](self, function: Callable[[T], R]) -> Partitions[R]:
        return Lazy(self.sources, (*self.steps, function))

    def reduce[R](self, function: Callable[[T], R], combine: Callable[[R, R], R]) -> R:
        from dask import delayed

        # One task a partition, so that its rows never travel; the steps are sent once.
        steps = delayed(_Steps((*self.steps, function)), traverse=False)
        level = [delayed(_Steps.run)(steps, source) for source in self.sources]
        merge = delayed(_Steps((combine,)), traverse=False)
        while len(level) > 1:
            starts = range(0, len(level), _FAN_IN)
            level = [delayed(_Steps.fold)(merge, *level[at : at + _FAN_IN]) for at in starts]
        return level[0].compute(optimize_graph=False)[0]


class _Steps:
    """Functions that Dask must pass along without looking into them or their results."""

    def __init__(self, functions: tuple[Callable[..., Any], ...]) -> None:
        self.functions = functions

    def run(self, piece: Any) -> tuple[Any]:
        for function in self.functions:
            piece = function(piece)
        return (piece,)

    def fold(self, *summaries: tuple[Any]) -> tuple[Any]:
        return (functools.reduce(self.functions[0], [summary for (summary,) in summaries]),)


def split_partitions(frame: Any) -> Partitions[pd.DataFrame]:
    """Return the partitions of a Dask DataFrame, with the categories that the frame declares."""
    dtypes = {
        position: dtype
        for position, dtype in enumerate(frame.dtypes)
        if isinstance(dtype, pd.CategoricalDtype)
    }
    return Lazy.of(frame).map(functools.partial(_normalize_partition, dtypes))


def _normalize_partition(
    dtypes: dict[int, pd.CategoricalDtype], frame: pd.DataFrame
) -> pd.DataFrame:
    frame = convert_columns(convert_index(frame).copy(deep=False))
    for position, dtype in dtypes.items():
        column = frame.iloc[:, position]
        if isinstance(column.dtype, pd.CategoricalDtype):
            categories = column.cat.categories
            if len(categories) < len(dtype.categories) and categories.isin(dtype.categories).all():
                frame.isetitem(position, column.cat.set_categories(dtype.categories))
    return frame


def check_functions(
    pieces: Partitions[pd.DataFrame], reader: Reader, nodes: Collection[Node]
) -> None:
    """Refuse a user's function that is not row-wise, judged on rows from many partitions."""
    if reader.functions:
        sample = pieces.reduce(functools.partial(_sample_rows, reader), _merge_samples)
        with quietly():
            rows = replace(reader, learned=dict(reader.learned)).read(sample, fit=True)
        for node in nodes if rows.evaluator.rows else ():
            for part in node.args if node.calls("cbind") else [node]:
                gaps.evaluate(rows.evaluator, part.args[0] if part.kind == "keyword" else part)


def _limit_rows(frame: pd.DataFrame) -> pd.DataFrame:
    return frame.iloc[:: 1 + len(frame) // _SAMPLE_ROWS]


def _sample_rows(reader: Reader, frame: pd.DataFrame) -> pd.DataFrame:
    used = reader.read(frame).used
    return _limit_rows(frame if used is None else frame[used])


def _merge_samples(first: pd.DataFrame, second: pd.DataFrame) -> pd.DataFrame:
    if not len(first) or not len(second):
        return max(first, second, key=len)
    return _limit_rows(pd.concat([first, second], ignore_index=True))


def learn_orders(
    pieces: Partitions[pd.DataFrame], reader: Reader, nodes: Collection[Node], frame: Any
) -> dict[str, tuple[Any, ...]]:
    """Freeze the levels behind ``as.numeric(f)`` and ``f > "low"`` in one pass, if need be."""
    categorical = {
        name
        for name, dtype in zip(reader.names, frame.dtypes, strict=True)
        if isinstance(dtype, pd.CategoricalDtype) or is_dictionary(dtype)
    }

    def of_factors(nodes: Iterable[Node]) -> list[Ranking]:
        return [
            ranking
            for ranking in dict.fromkeys(iterate_rankings(nodes, reader.functions))
            if (node := bare(ranking.node)).calls(*FACTOR_CALLS, *reader.functions)
            or (node.kind == "name" and node.value in categorical)
        ]

    if not (rankings := of_factors(nodes)):
        return {}
    for node, _ in rankings:
        if _learners([node], reader) or of_factors([node]):
            raise FormulaError(
                f"The order of {shorten(node.label)} cannot be learnt in one pass over a Dask "
                "DataFrame. Compute it as a column."
            )
    rows = pieces.map(replace(reader, counts=None).read)  # the counts may need these very orders
    learned: dict[str, tuple[Any, ...]] = {}
    for ranking, seen in rows.reduce(functools.partial(_levels, rankings), _merge_levels).items():
        learned |= ranking.learn(seen.resolve_order(ranking.node.label))
    return learned


def _levels(rankings: list[Ranking], rows: Rows) -> dict[Ranking, Seen]:
    return {
        ranking: Seen.of(rows.evaluator.variable(ranking.node), MAX_SHRUNK_LEVELS)
        for ranking in rankings
        if rows.evaluator.rows
    }


def _merge_levels(first: dict[Ranking, Seen], second: dict[Ranking, Seen]) -> dict[Ranking, Seen]:
    if not first or not second:
        return first or second
    return {ranking: seen.merge(second[ranking]) for ranking, seen in first.items()}


def learn_transforms(
    pieces: Partitions[pd.DataFrame], reader: Reader, nodes: Iterable[Node]
) -> dict[str, tuple[float, ...]]:
    """Freeze ``scale(x)`` and the like in one pass, and refuse the transforms that need more."""
    calls = list({call.text: call for call in _learners(nodes, reader)}.values())
    for call in calls:
        nested = _learners([transforms.argument(call)], reader)
        if nested or transforms.needs_all_rows(call):
            hint = "" if nested else _INSTEAD.get(function_of(call), "")
            raise FormulaError(
                f"{shorten(call.label)} cannot be learnt in one pass over a Dask DataFrame. "
                f"Compute it as a column{hint}."
            )
    if not calls:
        return {}
    totals = pieces.map(reader.read).reduce(functools.partial(_moments, calls), _merge_moments)
    learned = {}
    for call, (moments, infinite) in zip(calls, totals, strict=True):
        if infinite:
            raise infinite_error(call.label, infinite)
        learned[call.text] = transforms.learn_from_moments(call, moments)
    return learned


def _learners(nodes: Iterable[Node], reader: Reader) -> list[Node]:
    return [
        call
        for call in iterate_calls(nodes)
        if call.value not in reader.functions and function_of(call) in transforms.PARAMETERS
        if transforms.learns(call)
    ]


def _moments(calls: list[Node], rows: Rows) -> list[tuple[Moments, int]]:
    summaries = []
    for node in map(transforms.argument, calls):
        x = rows.evaluator.known(as_numbers(rows.evaluator.variable(node), node), node)
        finite = x[np.isfinite(x)]
        summaries.append((Moments.of(finite), len(x) - len(finite)))
    return summaries


def _merge_moments(
    first: list[tuple[Moments, int]], second: list[tuple[Moments, int]]
) -> list[tuple[Moments, int]]:
    return [(a.merge(b), m + n) for (a, m), (b, n) in zip(first, second, strict=True)]


def map_rows(
    data: Any,
    function: Callable[[pd.DataFrame], Any],
    meta: Any,
    columns: Iterable[str] | None = None,
) -> Any:
    """Apply a function to each partition of a Dask DataFrame, lazily.

    Parameters
    ----------
    data : dask.dataframe.DataFrame
    function : callable
        From a pandas frame to a series or frame with the same index.
    meta : Series or DataFrame
        An example of its result; only the names and dtypes count.
    columns : iterable of str, optional
        The columns that it needs, as `Spec.columns` gives them. No others are read, and an
        absent one is refused at once.

    Returns
    -------
    dask.dataframe.Series or dask.dataframe.DataFrame
    """
    names = [] if columns is None else list(columns)
    data = Table(data).select(names) if names else data
    meta = meta.iloc[:0].set_axis(data._meta.index)
    return data.map_partitions(function, meta=meta, enforce_metadata=False)
