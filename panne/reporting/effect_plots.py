"""Plots of the terms' effects."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from panne.design.arrays import Array, Design
from panne.design.by_levels import own_inputs, own_rows
from panne.errors import OptionError, warn
from panne.model import effects, lookup
from panne.model.cycles import Cycle
from panne.model.fitted import FittedModel
from panne.model.units import Axis
from panne.reporting import canvas, limits, maps
from panne.reporting.margin import note_gap
from panne.reporting.panels import Panel, draw_curves, draw_levels, draw_surface

if TYPE_CHECKING:
    from matplotlib.figure import Figure


_MOST_PANELS = 60
_PAGE = 16  # terms in one figure of a report
MOST_TICKS = 500  # in a rug; more rows are shown as shades


def choose_terms(model: FittedModel, terms: str | Iterable[str] | None) -> list[list[int]]:
    """Return the positions of the terms to plot, with the levels of a ``by=`` term together."""
    spec = model.spec
    groups = lookup.by_stem(spec, lookup.find_terms(spec, "all" if terms is None else terms))
    chosen = list(groups.values())
    if not chosen:
        raise OptionError("There is no s() term to plot.")
    if terms is None:
        chosen = [group for group in chosen if any(map(model.keeps, group))] or chosen[:12]
    return most_important(model, chosen)


def most_important(model: FittedModel, groups: list[list[int]]) -> list[list[int]]:
    """Keep as many groups of terms as a figure can hold, at one panel each."""
    if len(groups) <= _MOST_PANELS:
        return groups
    warn(f"Only the {_MOST_PANELS} most important of {len(groups)} terms are plotted.")
    return sorted(sorted(groups, key=lambda group: -model.importance[group].sum())[:_MOST_PANELS])


def pages(model: FittedModel) -> dict[str, list[str] | None]:
    """Divide many kept terms among a report's figures, the most important first."""
    groups = sorted(choose_terms(model, None), key=lambda group: -model.importance[group].sum())
    if len(groups) <= _PAGE:
        return {"Effects": None}
    names = [lookup.stem(model.spec, group[0]) for group in groups]
    parts = {start: names[start : start + _PAGE] for start in range(0, len(names), _PAGE)}
    return {
        f"Effects: {start + 1} to {start + len(part)} by importance, on their own scale": part
        for start, part in parts.items()
    }


def term_panels(
    model: FittedModel,
    positions: list[int],
    table: pd.DataFrame,
    rows: Design | None = None,
    axes: Sequence[Axis] | None = None,
) -> list[Panel]:
    """Lay out a table of effects: one panel for curves, and one for each surface."""
    spec, term = model.spec, model.spec.terms[positions[0]]
    axes = effects.axes_of(model, positions[0]) if axes is None else axes
    cycle = Cycle.of(model, positions) if model.solution.family else None
    by = None if term.by is None or term.by_level is None else spec.variables[term.by]
    group = (
        "class"
        if "class" in table
        else None
        if by is None or len(positions) == 1
        else effects.column_name(by)
    )
    title = lookup.stem(spec, positions[0]) if len(positions) > 1 else term.label
    title += ", dropped" * (not any(map(model.keeps, positions)))
    names = tuple(map(effects.column_name, axes))
    factors = tuple(bool(axis.shown.levels) or axis.is_boolean for axis in axes)
    panel = Panel(title, table, names, factors, group, kind=term.kind)
    if term.has_gap_effect and factors != (True,):
        gaps = table[names[0]].isna()
        panel = replace(panel, table=table[~gaps], gap=table[gaps] if gaps.any() else None)
        table = panel.table
    if rows is None and model.has_rows:
        rows = model.rows()[0]
    if rows is not None and rows.rows <= MOST_TICKS and not any(factors):
        used = np.ones(rows.rows, bool)
        if term.by is not None and term.by_level is not None:
            levels = [spec.terms[position].by_level for position in positions]
            used = np.isin(rows.columns[term.by], np.array(levels))
        inputs = [
            x[used] if cycle is None else cycle.folded(x[used]) for x in term.inputs(rows.columns)
        ]
        panel = replace(panel, rug=[a.decode(x) for a, x in zip(axes, inputs, strict=True)])
    if factors == (True,):
        if not term.levels[0]:
            return [panel]
        # With more than two classes, the table repeats each term's levels for every class.
        class_count = table["class"].nunique() if group == "class" else 1
        counts = [np.tile(model.coverage[position].counts, class_count) for position in positions]
        return [replace(panel, counts=np.concatenate(counts))]
    if len(axes) == 1:
        (axis,), shown = axes, table[names[0]]
        shades = [_shade(model, position, axis, cycle, rows) for position in positions]
        panel = replace(panel, shades=shades)
        if cycle is None:
            wide = axis.is_logarithmic and shown.max() > 10 * shown.min() > 0
            return [replace(panel, core=visible_range(model, positions, axis), log_x=wide)]
        marks = (axis.decode(cycle.places), cycle.names) if cycle.names else None
        return [replace(panel, marks=marks, unit=cycle.unit)]
    if group is None:
        return maps.slices(panel)
    parts = table.groupby(group, sort=False, observed=True)
    return [replace(panel, title=f"{title}, {key}", table=part, group=None) for key, part in parts]


def _shade(
    model: FittedModel, position: int, axis: Axis, cycle: Cycle | None, rows: Design | None
) -> tuple[Any, Array]:
    covered = model.coverage[position]
    counts = covered.counts
    edges = np.linspace(covered.core[0, 0], covered.core[0, 1], len(counts) + 1)
    if cycle is not None:  # the model's own histogram holds only the first turn
        x, weights = (edges[1:] + edges[:-1]) / 2, counts
        if rows is not None:
            (x,), weights = own_inputs(rows, position, own_rows(rows)[position]), None  # type: ignore[assignment]
        edges = cycle.start + np.linspace(0, cycle.period, 61)
        counts = np.histogram(cycle.folded(x), edges, weights=weights)[0]
    numbers = axis.backward(edges)
    order = slice(None, None, -1 if numbers[0] > numbers[-1] else 1)
    return axis.values(numbers[order]), counts[order]


def visible_range(model: FittedModel, positions: list[int], axis: Axis | None = None) -> Any:
    """Return the ends of some curves' axis, if far outliers lie beyond them."""
    covered = [model.coverage[position] for position in positions]
    if model.spec.terms[positions[0]].period or all(
        np.array_equal(each.core[0], [each.lower[0], each.upper[0]]) for each in covered
    ):
        return None
    ends = np.array([each.core[0] for each in covered])
    axis = axis or effects.axes_of(model, positions[0])[0]
    return axis.values(np.sort(axis.backward(np.array([ends.min(), ends.max()]))))


def plot_effects(
    panels: Sequence[Panel],
    label: str,
    ax: Any,
    zero: bool = True,
    share: bool = True,
    ratio: bool = False,
) -> Figure:
    """Draw panels on one scale, so that a weak effect looks weak, or each on its own.

    With `ratio` their tables hold logarithms, whose exponentials are drawn on a log axis.
    """
    upright = any(
        panel.factors[0] and canvas.are_crowded(panel.table[panel.variables[0]].unique())
        for panel in panels
    )
    axes = canvas.make_axes(len(panels), ax, footing=0.7 * upright)
    if share:
        panels = limits.wild_ones_apart(panels, label)
    else:
        panels = [replace(panel, own_scale=panel.own_scale or label) for panel in panels]
    shared = [panel for panel in panels if not panel.own_scale]
    heights = limits.heights([panel for panel in shared if len(panel.variables) == 1], zero)
    depths, beside_shared = limits.depths(shared), False
    for panel, each in zip(panels, axes, strict=True):
        name = panel.own_scale or label
        if len(panel.variables) == 2:
            own = limits.depths([panel]) if panel.own_scale else depths
            (maps.draw_map if panel.kind else draw_surface)(each, panel, own, name, zero, ratio)
            if panel.gap is not None:
                note_gap(each, panel.gap, ratio)
        else:
            ends = np.array(limits.heights([panel], zero) if panel.own_scale else heights)
            if ratio:
                panel, ends = panel.exponentiated(), np.exp(ends.clip(-200, 200))
                each.set_yscale("log")
            each.set_ylim(*ends)
            (draw_levels if panel.factors[0] else draw_curves)(each, panel, float(ratio))
            if ratio:
                canvas.mark_ratios(each.yaxis, *ends)
            if zero:
                each.axhline(float(ratio), color="0.6", linewidth=0.7, zorder=0)
            repeated = ax is None and beside_shared and not panel.own_scale and not _first(each)
            each.set_ylabel("" if repeated else canvas.two_lines(name), parse_math=False)
            each.tick_params(labelleft=not repeated)
        beside_shared = len(panel.variables) == 1 and not panel.own_scale
    return canvas.get_root_figure(axes[0])


def _first(ax: Axes) -> bool:
    place = ax.get_subplotspec()
    return place is None or place.is_first_col()
