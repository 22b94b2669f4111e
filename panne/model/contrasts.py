"""The rows of one frame against those of another."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from panne.design.arrays import Array, Design
from panne.design.frames import Table, is_dask
from panne.design.spec import Replayed
from panne.errors import DataError, check_choice
from panne.inference.linear import Linear, scatter
from panne.model import prediction, units
from panne.model.extrapolation import check_range
from panne.model.fitted import FittedModel
from panne.model.scales import Ask
from panne.options import check_flag


def as_table(data: Any) -> Table:
    """Take a frame in memory, or a mapping in which a single value stands for all rows."""
    if is_dask(data):
        raise DataError("This needs data in memory; call .compute() on the Dask DataFrame.")
    if isinstance(data, Mapping):
        single = [key for key, value in data.items() if pd.api.types.is_scalar(value)]
        rows = max((len(data[key]) for key in data if key not in single), default=1)
        data = {key: [value] * rows if key in single else value for key, value in data.items()}
    return Table(data)


def dropped_within(model: FittedModel, *tables: Table) -> dict[int, list[str]]:
    """Return the dropped terms whose columns all the tables have, each with these columns."""
    dropped = (j for j in range(len(model.spec.terms)) if not model.keeps(j))
    needs = {j: units.term_sources(model.spec, j) for j in dropped}
    present = set.intersection(*(set(table.positions) for table in tables))
    return {j: names for j, names in needs.items() if present.issuperset(names)}


def replay(model: FittedModel, table: Table, dropped: Iterable[int], extrapolate: str) -> Replayed:
    """Read the rows as prediction does, with the variables of some dropped terms too."""
    check_choice("extrapolate", extrapolate, prediction.EXTRAPOLATIONS)
    terms, functions = [*model.kept, *dropped], model.call.functions
    replayed = model.spec.replay(table.data, terms=terms, functions=functions)
    check_range(model, replayed, extrapolate)
    model.check_unseen(replayed, "warn")
    return replayed


def averaging(weights: Array, groups: Array | None = None) -> Any:
    """Return the sparse matrix that takes the weighted mean within each group."""
    groups = np.zeros(len(weights), np.intp) if groups is None else groups
    totals = np.bincount(groups, weights)
    shape = (len(totals), len(weights))
    return scatter(weights / totals[groups], groups, np.arange(len(weights)), shape)


def _changed(model: FittedModel, first: Table, second: Table) -> list[int]:
    """Find the dropped terms that the two sides differ in."""
    needs = dropped_within(model, first, second)
    names = list({name: None for own in needs.values() for name in own})
    if not names:
        return []
    a, b = (table.select(names).reset_index(drop=True) for table in (first, second))
    differ = {name for k, name in enumerate(names) if not a.iloc[:, k].equals(b.iloc[:, k])}
    return [position for position, own in needs.items() if differ.intersection(own)]


def _aligned(side: Replayed, complete: Array) -> Design:
    """Return a side's design in the rows where both are complete; one row stands for all."""
    if len(side.complete) != len(complete):
        return side.design.take(np.zeros(complete.sum(), np.intp))
    return (
        side.design if complete.all() else side.design.take(np.flatnonzero(complete[side.complete]))
    )


def contrast(ask: Ask, a: Any, b: Any, average: bool, extrapolate: str) -> pd.DataFrame:
    """Compare each row of `a` with the row of `b` in the same place."""
    check_flag("average", average)
    model, extend = ask.model, extrapolate == "linear"
    tables = [as_table(model.collect_frame(side)) for side in (a, b)]
    dropped = _changed(model, *tables)
    sides = [replay(model, table, dropped, extrapolate) for table in tables]
    counts = [len(side.complete) for side in sides]
    if counts[0] != counts[1] and 1 not in counts:
        raise DataError(
            f"a has {counts[0]:,} rows and b has {counts[1]:,}. They are compared row by row, so "
            "they need equally many, or one of them a single row."
        )
    complete = sides[0].complete & sides[1].complete
    first, second = (
        Linear.of_rows(_aligned(s, complete), [*model.kept, *dropped], model.solution)
        for s in sides
    )
    estimate, linear = ask.between(first, second, extend)
    if average:
        if not complete.any():
            raise DataError("There is no row that is complete in both a and b.")
        mean = averaging(np.ones(len(estimate)))
        table = ask.compared(mean @ estimate, linear.mixed(mean), extend=extend)
        return table.set_axis(["average"])
    values = ask.compared(estimate, linear, extend=extend)
    index = sides[counts[0] != len(complete)].index
    return pd.DataFrame(prediction.spread_out(complete, values.to_numpy()), index, values.columns)
