"""A column cut into levels or bands."""

import math
import numbers
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from panne.design.arrays import Array
from panne.design.columns import TIMES, Column, as_factor, match_levels, plain, read, to_times
from panne.design.levels import MAX_SHRUNK_LEVELS, Seen
from panne.errors import DataError, OptionError
from panne.options import check_integer

MISSING = "(missing)"
DEFAULT_BANDS = 10


class Bands(NamedTuple):
    """The cells of a column.

    Attributes
    ----------
    labels, values : list
        Each cell's name, and a value of the column that stands for it.
    codes : ndarray
        Each row's cell.
    edges : ndarray or None
        Of bands of numbers.
    """

    labels: list[Any]
    values: list[Any]
    codes: Array
    edges: Array | None = None


def banded(
    series: pd.Series,
    exposure: Array,
    bands: Any = DEFAULT_BANDS,
    kind: str | None = None,
    levels: Sequence[Any] = (),
) -> Bands:
    """Cut numbers into `bands`, and anything else into levels, with `levels` first.

    `bands` is a number of bands of about equal exposure, or their edges. Gaps come last.
    """
    name = str(series.name)
    column = read(series, name, kind)
    known = np.ones(len(series), bool) if column.missing is None else ~column.missing
    column = column._replace(values=column.values[known])
    if isinstance(bands, numbers.Number):
        check_integer(f"The number of bands of {name}", bands, 1, 10_000)
    few = isinstance(bands, int | np.integer) and len(pd.unique(column.values)) <= bands
    if levels or few or not known.any() or column.kind in ("factor", "boolean"):
        cells = _levels(as_factor(column), levels)
    else:
        cells = _intervals(column, name, exposure[known], bands)
    if known.all():
        return cells
    codes = np.full(len(series), len(cells.labels))
    codes[known] = cells.codes
    return Bands([*cells.labels, MISSING], [*cells.values, None], codes, cells.edges)


def _levels(factor: Column, first: Sequence[Any]) -> Bands:
    seen = Seen.of(factor, MAX_SHRUNK_LEVELS).levels()
    new = match_levels(seen, first) < 0
    levels = [*first, *(level for level, is_new in zip(seen, new, strict=True) if is_new)]
    return Bands([*map(plain, levels)], levels, match_levels(factor.levels, levels)[factor.values])


def _intervals(column: Column, name: str, exposure: Array, bands: Any) -> Bands:
    if not np.isfinite(column.values).all():
        raise DataError(f"{name} has infinite values, which fit no band.")
    order = np.argsort(column.values, kind="stable")
    x, running = column.values[order].astype(float), np.append(0, exposure[order].cumsum())

    def quantiles(totals: Array) -> Array:
        return x[running[1:].searchsorted(totals).clip(max=len(x) - 1)]

    if isinstance(bands, numbers.Number):
        points = quantiles(np.linspace(0, running[-1], bands + 1))  # type: ignore[operator]
        # A value that fills a band, as 0 often does, shares it with no other.
        after = x.searchsorted(points[1:][np.diff(points) == 0], "right")
        cuts = _tidy(np.append(points, x[after[after < len(x)]]))
        cuts = cuts[(cuts > x[0]) & (cuts < x[-1])]
    else:
        cuts = _given_edges(bands, name, column.kind)
    edges = _closed(cuts, float(x[0]), float(x[-1]))
    starts = np.concatenate([[0], x.searchsorted(edges[1:-1]), [len(x)]])
    medians = quantiles((running[starts[:-1]] + running[starts[1:]]) / 2)
    values = np.where(np.diff(starts) > 0, medians, (edges[:-1] + edges[1:]) / 2)
    names = [f"{e:.15g}" if isinstance(e, float) else plain(e) for e in _decoded(edges, column)]
    labels = [f"[{low}, {high})" for low, high in zip(names, names[1:], strict=False)]
    labels[-1] = labels[-1][:-1] + "]"
    codes = edges[1:-1].searchsorted(column.values, "right")
    return Bands(labels, _decoded(values, column), codes, edges)


def _tidy(quantiles: Array) -> Array:
    """Round the inner quantiles down, each by less than half the way to its neighbours."""
    points = np.unique(quantiles)
    room = np.minimum(np.diff(points)[:-1], np.diff(points)[1:])
    digits = -np.floor(np.log10(room / 2)).astype(int)
    return np.array([*map(_rounded_down, points[1:-1].tolist(), digits.tolist(), strict=True)])


def _rounded_down(x: float, digits: int) -> float:
    nearest = round(x, digits)
    return nearest if nearest <= x else round(nearest - 10.0**-digits, digits)


def _given_edges(bands: Any, name: str, kind: str) -> Array:
    if pd.api.types.is_list_like(bands) and len(bands):
        edges = read(pd.Series(list(bands)), f"bands of {name}", kind)
        if edges.missing is None and (np.diff(edges.values) > 0).all():
            return edges.values[np.isfinite(edges.values)].astype(float)
    raise OptionError(f"The bands of {name} must be a count, or edges that rise; got {bands!r}.")


def _decoded(values: Array, column: Column) -> list[Any]:
    if column.kind in TIMES:
        return pd.Index(to_times(values, column.kind, column.zone)).tolist()
    return values.tolist()


def _closed(cuts: Array, least: float, most: float) -> Array:
    """Add round outer edges where the cuts leave values out."""
    digits = 1 - math.floor(math.log10((most - least) / (len(cuts) + 1) or 1.0))
    low, high = _rounded_down(least, digits), 0.0 - _rounded_down(-most, digits)
    if len(cuts) and cuts[0] <= least:
        return cuts if len(cuts) > 1 and cuts[-1] >= most else np.append(cuts, max(high, cuts[-1]))
    return np.array([low, *cuts] if len(cuts) and cuts[-1] >= most else [low, *cuts, high])
