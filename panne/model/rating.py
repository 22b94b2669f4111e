"""A rating table: a base rate, and the factors that multiply it."""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from panne.design import gaps
from panne.design.arrays import Array
from panne.design.columns import match_levels, read
from panne.design.factor_calls import core
from panne.design.factors import suggest_level
from panne.design.spec import Variable
from panne.errors import OptionError, suggest
from panne.formula.syntax import shorten
from panne.inference.linear import Linear
from panne.model import units
from panne.model.banding import DEFAULT_BANDS, MISSING, Bands, banded
from panne.model.fitted import FittedModel
from panne.model.portfolio import Portfolio, portfolio
from panne.model.reasons import data_columns, term_variables
from panne.model.scales import Ask, ratio_name

_MOST_CELLS = 100_000  # of an interaction


def relativities(
    model: FittedModel, data: Any, fitted: Any, base: Any, bands: Any, level: float
) -> pd.DataFrame:
    """Split the linear predictor into effects that vanish at the base, and exponentiate them."""
    ratio_name(model.family, "A rating table")
    ask = Ask(model, "ratio", level)
    spec, terms = model.spec, term_variables(model)
    for each in spec.grouped:
        if each.term.kind == "ar":  # noise is no rating factor
            del terms[each.term.label]
    groups = _groups({label: data_columns(spec, used) for label, used in terms.items()})
    names = [group[0] for group in groups if len(group) == 1]
    rows = portfolio(model, data, fitted, spec.columns(model.kept), "A rating table")
    chosen = _by_column("base", {} if base is None else base, names)
    edges = _by_column("bands", bands, names) if isinstance(bands, Mapping) else {}
    count = DEFAULT_BANDS if bands is None or isinstance(bands, Mapping) else bands
    uses = defaultdict(set)
    for variable in itertools.chain(*terms.values()):
        for name in units.sources(spec, variable):
            uses[name].add(variable)
    axes, bases = {}, {}
    for name in names:
        cells = _cells(model, rows, name, uses[name], edges.get(name), count)
        axes[name], bases[name] = _with_base(cells, name, rows, chosen)
    grid = _Grid(ask, rows, axes, bases)
    tables = [grid.table("Intercept", ()), *(grid.table(groups[g], g) for g in groups)]
    return pd.concat(tables, ignore_index=True)


def _groups(terms: Mapping[str, list[str]]) -> dict[tuple[str, ...], str]:
    """Label each set of columns that some term depends on, or that is part of such a set."""
    labels: dict[frozenset[str], list[str]] = defaultdict(list)
    groups: dict[frozenset[str], tuple[str, ...]] = {}
    for label, columns in terms.items():
        if 2 ** len(columns) > _MOST_CELLS:
            raise OptionError(f"{shorten(label)} has too many columns for a rating table.")
        labels[frozenset(columns)].append(label)
        for part in _subsets(columns):
            groups.setdefault(frozenset(part), part)
    ordered = sorted(filter(None, groups.values()), key=len)
    return {group: " + ".join(labels[frozenset(group)]) or ":".join(group) for group in ordered}


def _subsets(names: Sequence[str]) -> list[tuple[str, ...]]:
    return [part for size in range(len(names) + 1) for part in itertools.combinations(names, size)]


def _by_column(option: str, given: Any, names: list[str]) -> Mapping[str, Any]:
    if not isinstance(given, Mapping):
        raise OptionError(f"{option} must map the names of columns to values; got {given!r}.")
    for name in given:
        if name not in names:
            raise OptionError(
                f"{option} names {name!r}, which is not a column of any term that the model "
                f"keeps.{suggest(name, names)}"
            )
    return given


def _cells(
    model: FittedModel, rows: Portfolio, name: str, uses: set[Variable], bands: Any, count: Any
) -> Bands:
    """Take the levels that the model gives a column, or else cut it into bands."""
    series = rows.frame[name]
    kind = units.source(model.spec, name).kind
    factors = sorted((use for use in uses if use.levels), key=lambda use: use.expression)
    own = [use for use in factors if core(units.node(use)).kind == "name"]
    if own or kind in ("factor", "boolean"):
        if bands is not None:
            raise OptionError(f"{name} is a factor, and has levels in place of bands.")
        return banded(series, rows.exposure, kind=kind, levels=own[0].labels if own else ())
    if bands is None and len(uses) == 1 and factors and data_columns(model.spec, uses) == [name]:
        return _classes(model, rows, name, factors[0])
    return banded(series, rows.exposure, count if bands is None else bands, kind)


def _classes(model: FittedModel, rows: Portfolio, name: str, factor: Variable) -> Bands:
    """Take the levels of a factor that is computed from one column, such as ``x > 3``."""
    evaluator = units.read(model, rows.frame, model.kept)
    codes = factor.values(gaps.evaluate(evaluator, units.node(factor)))
    used, first, codes = np.unique(codes, return_index=True, return_inverse=True)
    labels = [MISSING if level is None else level for level in factor.decode(used).tolist()]
    return Bands(labels, rows.frame[name].iloc[first].tolist(), codes)


def _with_base(
    cells: Bands, name: str, rows: Portfolio, chosen: Mapping[str, Any]
) -> tuple[Bands, int]:
    """Find the base cell. A number that is chosen as the base stands for its band."""
    if name not in chosen:
        return cells, int(np.bincount(cells.codes, rows.exposure).argmax())
    wanted = chosen[name]
    if pd.isna(wanted) is True and cells.values[-1] is None:
        return cells, len(cells.labels) - 1
    (place,) = match_levels([wanted], cells.labels)
    if place >= 0:
        return cells, int(place)
    if cells.edges is not None and pd.notna(wanted) is True and wanted != MISSING:
        kind = read(pd.Series(cells.values[:1]), name).kind
        (x,) = read(pd.Series([wanted]), f"base of {name}", kind).values
        if cells.edges[0] <= x <= cells.edges[-1]:
            values, place = cells.values.copy(), cells.edges[1:-1].searchsorted(x, "right")
            values[place] = type(values[place])(wanted)
            return cells._replace(values=values), int(place)
    hint = suggest_level(wanted, cells.labels) if isinstance(wanted, str) else ""
    raise OptionError(
        f"The base of {name} cannot be {wanted!r}."
        + (hint or f" It has {shorten(', '.join(map(str, cells.labels[:50])), 200)}.")
    )


class _Grid:
    """The model at the cells of some columns, with all other columns at their base."""

    def __init__(
        self, ask: Ask, rows: Portfolio, axes: dict[str, Bands], bases: dict[str, int]
    ) -> None:
        self.ask, self.model, self.rows, self.axes, self.bases = ask, ask.model, rows, axes, bases
        grouped = tuple(each for each in ask.model.spec.grouped if each.term.kind != "ar")
        self.spec = replace(ask.model.spec, offsets=(), grouped=grouped)
        self.values = {name: pd.Series(cells.values, dtype=object) for name, cells in axes.items()}

    def predictor(self, codes: Mapping[str, Array], count: int) -> Linear:
        places = {name: codes.get(name, np.full(count, at)) for name, at in self.bases.items()}
        columns = {name: self.values[name].to_numpy()[at] for name, at in places.items()}
        frame = pd.DataFrame(columns, pd.RangeIndex(count))
        model = self.model
        design = self.spec.replay(frame, terms=model.kept, functions=model.call.functions).design
        return Linear.of_rows(design, model.kept, model.solution)

    def table(self, label: str, group: tuple[str, ...]) -> pd.DataFrame:
        shape = [len(self.axes[name].labels) for name in group]
        if len(group) > 1 and math.prod(shape) > _MOST_CELLS:
            raise OptionError(
                f"{shorten(label)} would have {math.prod(shape):,} cells, and the limit is "
                f"{_MOST_CELLS:,}; ask for fewer bands."
            )
        count, cell = math.prod(shape), np.zeros(len(self.rows.exposure), np.intp)
        codes = dict(zip(group, np.indices(shape).reshape(len(shape), count), strict=True))
        for name, size in zip(group, shape, strict=True):
            cell = cell * size + self.axes[name].codes
        linear = self.predictor(codes, count)
        for part in _subsets(group)[:-1]:  # inclusion and exclusion leave what is the group's own
            corner = self.predictor({name: codes[name] for name in part}, count)
            linear = linear - corner if (len(group) - len(part)) % 2 else linear + corner
        moved = np.all([codes[name] != self.bases[name] for name in group], axis=0)
        linear = linear.scaled(np.ones(count) * moved)
        ratios = self.ask.compared(linear.value(self.model.solution), linear)
        levels = ([self.axes[name].labels[at] for at in codes[name]] for name in group)
        values = ([self.axes[name].values[at] for at in codes[name]] for name in group)
        columns = {
            "term": label,
            "level": _together(levels, "base"),
            "relativity": ratios["estimate"],
            "lower": ratios["lower"],
            "upper": ratios["upper"],
            "exposure": np.bincount(cell, self.rows.exposure, count),
            "value": _together(values, None),
        }
        return pd.DataFrame(columns)


def _together(columns: Iterable[list[Any]], empty: Any) -> pd.Series:
    rows = [row if row[1:] else row[0] for row in zip(*columns, strict=True)]
    return pd.Series(rows or [empty], dtype=object)
