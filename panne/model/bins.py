"""The rows along a curve or a factor, in bins: their exposure and their mean residual."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from panne.design.arrays import Array, Design
from panne.design.by_levels import own_rows
from panne.errors import OptionError
from panne.families import Family
from panne.inference import bands
from panne.model import effects, residuals
from panne.model.curves import Curve
from panne.model.cycles import Cycle
from panne.model.fitted import FittedModel
from panne.options import check_integer

_AT_BOUND = 0.25  # the share of zeros, or of zeros and ones, from which residuals lie in stripes
_EVENTS = 8  # units of information that a bin needs for its mean to be nearly normal


def is_sparse(family: Family, response: Array) -> bool:
    """Tell whether single residuals say little, as those of binary data and rare events do."""
    at_bound = np.isin(response, family.means).mean() > _AT_BOUND
    return bool(family.has_distribution and at_bound)


def row_exposure(model: FittedModel, design: Design) -> Array:
    """Return each row's weight, times the exponential of its offset under the log link."""
    logged = design.offset is not None and model.family.link == "log"
    return design.prior_weights() * np.exp(design.offset if logged else 0.0)  # type: ignore[arg-type]


def along(curve: Curve, design: Design, what: str) -> Iterator[tuple[int, Any, Array]]:
    """Yield each level's position, its rows, and the term's variable there."""
    model, rows = curve.ask.model, own_rows(design)
    if len(curve.axes) > 1:
        label = model.spec.terms[curve.positions[0]].label
        raise OptionError(f"{what} along one variable, and {label} has {len(curve.axes)}.")
    cycle = Cycle.of(model, curve.positions)
    for position in curve.positions:
        x, own = design.columns[design.terms[position].columns[0]], rows[position]
        term = design.terms[position]
        new = x[own] < 0 if term.levels[0] else np.isnan(x[own]) & (not term.has_gaps)
        if new.any():  # such a level or gap has no place on the axis
            own = np.arange(design.rows)[own][~new]
        yield position, own, x[own] if cycle is None else cycle.folded(x[own])


def _with_level(model: FittedModel, position: int, table: pd.DataFrame) -> pd.DataFrame:
    term = model.spec.terms[position]
    if term.by is not None and term.by_level is not None:
        by = model.spec.variables[term.by]
        table.insert(
            1, effects.column_name(by, True), by.decode(np.full(len(table), term.by_level))
        )
    return table


def _distinct(curve: Curve, x: Array, most: int) -> Array | None:
    """Return the values that each get a bin: the levels, or a few numbers."""
    if levels := curve.axes[0].variable.levels:
        return np.arange(len(levels))
    few = len(np.unique(x[: 50 * most])) <= most and len(values := np.unique(x)) <= most
    return values if few else None


def exposure(curve: Curve, design: Design, bins: int) -> pd.DataFrame:
    """Total the rows and their exposure in equal parts of a term's range."""
    check_integer("bins", bins, 1, 10_000)
    model, (axis, *_), amounts = curve.ask.model, curve.axes, row_exposure(curve.ask.model, design)
    parts = list(along(curve, design, "Exposure is totalled"))
    every = np.concatenate([x[~np.isnan(x)] for _, _, x in parts])
    if (centres := _distinct(curve, every, bins)) is not None:
        edges = (centres[1:] + centres[:-1]) / 2
    else:
        ends = np.array([model.coverage[position].core[0] for position in curve.positions])
        if cycle := Cycle.of(model, curve.positions):
            ends = np.array([cycle.start, cycle.start + cycle.period])
        low, width = ends.min(), np.ptp(ends) / bins
        if np.all(every == np.rint(every)):  # equally many whole numbers in each bin
            low, width = np.floor(low) - 0.5, np.ceil((np.ptp(ends) + 1) / bins)
            bins = int(np.ceil((ends.max() - low) / width))
        centres, edges = low + width * (np.arange(bins) + 0.5), low + width * np.arange(1, bins)
    tables, has_gaps = [], model.spec.terms[curve.positions[0]].has_gaps
    centres = np.append(centres, np.nan) if has_gaps else centres
    for position, rows, x in parts:
        cell = np.where(np.isnan(x), len(centres) - 1, edges.searchsorted(x))
        table = {effects.column_name(axis, True): axis.decode(centres)}
        table["rows"] = np.bincount(cell, minlength=len(centres))
        table["exposure"] = np.bincount(cell, amounts[rows], len(centres))
        tables.append(_with_level(model, position, pd.DataFrame(table)))
    return pd.concat(tables, ignore_index=True)


def binned_residuals(curve: Curve, design: Design, bins: int | None) -> pd.DataFrame:
    """Average the partial residuals in bins of equal information, with the weights of the fit."""
    model, family, solution = curve.ask.model, curve.ask.model.family, curve.ask.model.solution
    term = model.spec.terms[curve.positions[0]]
    if not family.has_distribution or (term.by is not None and term.by_level is None):
        raise OptionError("A quantile, or a curve with a numeric by=, has no binned residuals.")
    check_integer("bins", 1 if bins is None else bins, 1, 10_000)
    eta = solution.linear_predictor(design)
    working = residuals.residuals(solution, design, eta, "working")
    weights = design.prior_weights() * family.mean_slope(eta) ** 2
    weights /= (family.variance(family.mean(eta)) + 1e-300) * solution.scale + 1e-300
    tables, reach = [], bands.multiplier(solution, curve.ask.level)
    for position, rows, x in along(curve, design, "Residuals are binned"):
        if not len(x):
            continue
        own, (axis,) = weights[rows], curve.axes
        information = own.sum() / _EVENTS if family.link != "identity" else np.inf
        count = bins or int(np.clip(min(information, np.sqrt(len(x))), 5, 24))
        if (values := _distinct(curve, x, bins or 12)) is not None:
            cell = values.searchsorted(x)
        else:
            order = x.argsort()[: np.count_nonzero(~np.isnan(x))]
            running = own[order].cumsum()
            shares = running.searchsorted(running[-1] * np.arange(1, count) / count)
            cell = x[order[shares.clip(max=len(order) - 1)]].searchsorted(x)
            cell[np.isnan(x)] = count
        used, cell = np.unique(cell, return_inverse=True)
        partial = curve.values_at(position, [x]) + working[rows]
        total, centre, mean = (np.bincount(cell, own * v) for v in (1.0, x, partial))
        table = {
            effects.column_name(axis, True): axis.decode(
                centre / total if values is None else values[used]
            ),
            "residual": mean / total,
            "lower": mean / total - reach / np.sqrt(total),
            "upper": mean / total + reach / np.sqrt(total),
            "rows": np.bincount(cell),
        }
        tables.append(_with_level(model, position, pd.DataFrame(table)))
    if not tables:
        raise OptionError(f"The data have no rows of {term.label}.")
    return pd.concat(tables, ignore_index=True)
