"""Drawing one term: a curve, a factor or a surface."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import colormaps, colors, ticker
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection

from panne.design.arrays import Array
from panne.execution import generator
from panne.model.banding import MISSING
from panne.reporting import canvas
from panne.reporting.margin import Margin

_FOOT = 0.18  # of a panel's height, for the bars of exposure


@dataclass(frozen=True)
class Panel:
    """What one panel shows.

    Attributes
    ----------
    title : str
    table : DataFrame
        The variables and ``effect``; perhaps ``lower``, ``upper`` and ``supported``.
    variables : tuple of str
        The one or two columns on the axes.
    factors : tuple of bool
        Which of them are factors.
    group : str or None
        The column that tells several curves apart.
    points : sequence of (x, y)
        Partial residuals, for each curve.
    rug : sequence of arrays
        The data, for each variable.
    shades : sequence of (edges, counts)
        Histograms of the data, which are drawn if there is no rug.
    core : pair or None
        The part of the range to show.
    own_scale : str
        The label of an effect that is not in the units of the other panels.
    counts : ndarray or None
        For a factor, the rows of data behind each row of the table.
    binned, exposure : DataFrame or None
        The tables of ``binned_residuals`` and of ``exposure``.
    log_x : bool
    marks : (values, names) or None
        The ticks of a cycle.
    unit, against : str
        What the axis of a cycle divides, and the reference of the effect.
    marked : bool
        Whether to mark where the band excludes no effect.
    kind : str
        That of a whole surface.
    gap : DataFrame or None
        The rows of the term's table in which a number is missing, which `table` leaves out.
    """

    title: str
    table: pd.DataFrame
    variables: tuple[str, ...]
    factors: tuple[bool, ...] = (False,)
    group: str | None = None
    points: Sequence[tuple[Any, Array]] = ()
    rug: Sequence[Any] = ()
    shades: Sequence[tuple[Any, Array]] = ()
    core: Any = None
    own_scale: str = ""
    counts: Array | None = None
    binned: pd.DataFrame | None = None
    exposure: pd.DataFrame | None = None
    log_x: bool = False
    marks: tuple[Any, Sequence[str]] | None = None
    unit: str = ""
    against: str = ""
    marked: bool = False
    kind: str = ""
    gap: pd.DataFrame | None = None

    def exponentiated(self) -> Panel:
        """Turn effects on the link scale into ratios."""

        def ratios(table: pd.DataFrame, *names: str) -> pd.DataFrame:
            return table.assign(**{name: np.exp(table[name].clip(-600, 600)) for name in names})

        binned = self.binned
        return replace(
            self,
            table=ratios(self.table, "effect", "lower", "upper"),
            gap=None if self.gap is None else ratios(self.gap, "effect", "lower", "upper"),
            points=[(x, np.exp(y.clip(-600, 600))) for x, y in self.points],
            binned=None if binned is None else ratios(binned, "residual", "lower", "upper"),
        )

    def visible(self) -> pd.DataFrame:
        """Return the rows of the table that are drawn."""
        table = self.table[self.table["supported"]] if "supported" in self.table else self.table
        if self.core is not None:
            table = table[table[self.variables[0]].between(*self.core)]
        return table if self.gap is None or self.kind else pd.concat([table, self.gap])

    def bulk(self, share: float = 0.01) -> pd.DataFrame:
        """Return the table without a share of the data at each end, or its rarest levels."""
        if self.counts is not None:
            ordered = np.sort(self.counts)
            least = ordered[ordered.cumsum().searchsorted(share * ordered.sum())]
            return self.table[self.counts >= least]
        if not self.shades:
            return self.visible()
        x = pd.Index(self.table[self.variables[0]])
        order = x.argsort()
        values = x[order]
        # Each histogram's span opens and closes once, and a running sum finds their union.
        changes = np.zeros(len(x) + 1, int)
        for edges, counts in self.shades:
            first, last = np.cumsum(counts).searchsorted(
                counts.sum() * np.array([share, 1 - share])
            )
            changes[values.searchsorted(edges[first], "left")] += 1
            changes[values.searchsorted(edges[last + 1], "right")] -= 1
        return self.table.iloc[np.sort(order[changes.cumsum()[:-1] > 0])]

    def curves(self) -> list[tuple[Any, pd.DataFrame, Any]]:
        """Return the name, rows and colour of each curve."""
        if self.group is None:
            return [("", self.table, canvas.BLUE)]
        parts = list(self.table.groupby(self.group, sort=False, observed=True))
        many = colormaps["turbo"](np.linspace(0.03, 0.97, len(parts)))
        palette: Any = canvas.PALETTE if len(parts) <= len(canvas.PALETTE) else many
        return [(name, part, colour) for (name, part), colour in zip(parts, palette, strict=False)]


def draw_curves(ax: Axes, panel: Panel, null: float = 0.0) -> None:
    """Draw curves with their bands, residuals and rug; `null` is the height of no effect."""
    name, curves, lines = panel.variables[0], panel.curves(), []
    ruler = canvas.Ruler(panel.table[name], panel.log_x)
    margin = None if panel.gap is None else Margin(ruler, panel.core)
    place = ruler if margin is None else margin.place
    for _, part, colour in curves:
        x = place(part[name])
        lines += ax.plot(x, part["effect"].to_numpy(), color=colour, linewidth=1.6, zorder=3)
        if "lower" in part and len(curves) <= len(canvas.PALETTE):
            ends = part["lower"].to_numpy(), part["upper"].to_numpy()
            ax.fill_between(x, *ends, color=colour, alpha=0.22, linewidth=0, zorder=2)
    for (x, y), (_, _, colour) in zip(panel.points, curves, strict=False):
        _draw_points(
            ax,
            place(x) if margin is None else margin.scatter(x),
            y,
            colour if len(curves) > 1 else canvas.GREY,
        )
    foot = ax.get_xaxis_transform()
    if panel.marked:
        _mark_curve(ax, ruler(panel.table[name]), panel.table, null)
    _draw_binned(ax, panel, lambda values, _: place(values))
    if panel.exposure is not None:
        _draw_exposure(ax, panel, ruler if margin is None else margin.bars)
    for x in map(ruler, panel.rug if panel.exposure is None else ()):
        ax.plot(x, np.zeros(len(x)), "|", color="k", alpha=0.4, ms=11, mew=0.7, transform=foot)
    for edges, counts in panel.shades if panel.exposure is None and not panel.rug else ():
        x, shade = ruler(edges), np.zeros((len(counts), 4))
        shade[:, 3] = (
            (counts > 0) * (0.12 + 0.6 * counts / max(counts.max(), 1)) / len(panel.shades)
        )
        bars = np.column_stack([x[:-1], np.diff(x)]).tolist()
        ax.broken_barh(
            bars, (0, 0.025), facecolors=shade, linewidth=0, transform=foot, antialiased=False
        )
    label = ruler.mark(ax.xaxis, name)
    if panel.marks is not None:
        ax.set_xticks(ruler(panel.marks[0]), panel.marks[1])
    if panel.unit:
        label = f"{canvas.short(name, 20)} ({panel.unit})"
    if panel.marked:
        ax.set_xlim(*ruler.ends)
    if panel.core is not None:
        ax.set_xlim(*ruler(panel.core))
        label = f"{canvas.short(label, 20)} (far outliers cut off)"
    if margin is not None and panel.gap is not None:
        parts = [part for _, part, _ in replace(panel, table=panel.gap).curves()]
        margin.draw(ax, parts, [colour for _, _, colour in curves])
    _finish(ax, panel, label, lines)


def _excludes(table: pd.DataFrame, null: float) -> Array:
    return ((table["lower"] > null) | (table["upper"] < null)).to_numpy()


def _mark_curve(ax: Axes, x: Array, table: pd.DataFrame, null: float) -> None:
    """Colour the stretches in which the band excludes no effect."""
    if (apart := _excludes(table, null)).any():
        style: dict[str, Any] = {"color": canvas.ORANGE, "solid_capstyle": "butt", "zorder": 4}
        ax.plot(x, np.where(apart, table["effect"], np.nan), linewidth=2.2, **style)
        (line,) = ax.plot(x, np.where(apart, null, np.nan), linewidth=3.5, **style)
        canvas.add_legend(ax, [line], [f"Band excludes {null:g}"])


def _by_curve(panel: Panel, table: pd.DataFrame) -> list[tuple[int, pd.DataFrame, Any]]:
    """Split a table of bins among the curves; its second column holds their levels."""
    curves = panel.curves()
    if panel.group is None:
        return [(0, table, canvas.GREY)]
    return [
        (k, table[table.iloc[:, 1] == key], colour) for k, (key, _, colour) in enumerate(curves)
    ]


def _draw_binned(ax: Axes, panel: Panel, place: Callable[[Any, int], Array]) -> None:
    for number, part, colour in [] if panel.binned is None else _by_curve(panel, panel.binned):
        x = place(part.iloc[:, 0], number)
        ax.vlines(x, part["lower"], part["upper"], colour, linewidth=0.6, alpha=0.5, zorder=1)
        ax.plot(x, part["residual"].to_numpy(), "o", color=colour, ms=3.2, mew=0, zorder=2)


def _draw_exposure(ax: Axes, panel: Panel, place: Callable[[Any], Array]) -> None:
    """Stack each level's exposure in bars at the foot, and write the tallest one's total."""
    assert panel.exposure is not None
    parts = _by_curve(panel, panel.exposure)
    x, amounts = place(parts[0][1].iloc[:, 0]), [p["exposure"].to_numpy() for _, p, _ in parts]
    tops, even = np.cumsum(amounts, axis=0), np.log(x) if panel.log_x else x
    steps = np.abs(np.diff(even)) if len(x) > 1 else np.ones(1)
    half = 0.42 * np.minimum(np.append(steps, steps[-1]), np.append(steps[0], steps))[: len(x)]
    left, right = (np.exp(even + s) if panel.log_x else even + s for s in (-half, half))
    unit, foot = _FOOT / (tops.max() or 1.0), ax.get_xaxis_transform()
    for (_, _, colour), own, top in zip(parts, amounts, tops, strict=True):
        low, high = (top - own) * unit, top * unit
        corners = np.array([[left, low], [left, high], [right, high], [right, low]])
        bars = PolyCollection(list(corners.transpose(2, 0, 1)), transform=foot, zorder=0.5)
        bars.set(facecolor=colour, alpha=0.35, linewidth=0)
        ax.add_collection(bars, autolim=False)
    ax.update_datalim([(left.min(), 1), (right.max(), 1)], updatey=False)
    ax.autoscale_view(scaley=False)
    tallest = tops[-1].argmax()
    side = "left" if 2 * tallest < len(x) else "right"
    total = f"{tops.max():,.0f}" if 100 <= tops.max() < 1e9 else f"{tops.max():.3g}"
    style: dict[str, Any] = {"fontsize": "xx-small", "color": canvas.GREY, "transform": foot}
    ax.text(
        (left if side == "left" else right)[tallest],
        _FOOT + 0.01,
        f"exposure {total}",
        ha=side,
        **style,
    )


def _as_levels(values: Any) -> list[Any]:
    """List some levels, with one spelling of the gap."""
    return np.where(pd.isna(values), np.array(None), np.asarray(values, object)).tolist()


def level_names(levels: Any) -> list[Any]:
    """Name the ticks of some levels."""
    return [MISSING if level is None else level for level in _as_levels(levels)]


def draw_levels(ax: Axes, panel: Panel, null: float = 0.0) -> None:
    """Draw a factor's effects with their intervals and residuals."""
    name, curves, marks = panel.variables[0], panel.curves(), []
    levels = _as_levels(curves[0][1][name])
    places, size = np.arange(len(levels), dtype=float), 4.5 if len(levels) < 30 else 2
    shifts = (np.arange(len(curves)) - (len(curves) - 1) / 2) * 0.6 / len(curves)
    known = dict(zip(levels, places, strict=True))

    def place(values: Any) -> Array:
        return np.array([known.get(level, -1.0) for level in _as_levels(values)])

    for (_, part, colour), shift in zip(curves, shifts, strict=True):
        marks += ax.plot(
            places + shift, part["effect"].to_numpy(), "o", color=colour, ms=size, zorder=3
        )
        if "lower" in part:
            ax.vlines(places + shift, part["lower"], part["upper"], colour, lw=size / 3, zorder=3)
    for (x, y), shift in zip(panel.points, shifts, strict=False):
        jitter = generator().uniform(-0.25, 0.25, len(y)) / len(curves)
        _draw_points(ax, place(x) + shift + jitter, y, "0.55")
    _draw_binned(ax, panel, lambda values, k: place(values) + shifts[k] + 0.18 / len(curves))
    if panel.exposure is not None:
        _draw_exposure(ax, panel, place)
    if panel.marked and (apart := _excludes(panel.table, null)).any():
        effects = panel.table["effect"].to_numpy()
        own = ax.plot(places[apart], effects[apart], "o", color=canvas.ORANGE, ms=size, zorder=4)
        canvas.add_legend(ax, own, [f"Interval excludes {null:g}"])
    canvas.name_levels(ax.xaxis, places.tolist(), level_names(levels))
    ax.set_xlim(-0.6, len(levels) - 0.4)
    _finish(ax, panel, name, marks)


def draw_surface(
    ax: Axes, panel: Panel, limits: tuple[float, float], label: str, zero: bool, ratio: bool
) -> None:
    """Draw contours, left blank where there are no data."""
    table, places, names, rug = panel.table, [], [], []
    for number, (name, axis) in enumerate(zip(panel.variables, (ax.xaxis, ax.yaxis), strict=True)):
        values = table[name].drop_duplicates()
        if panel.factors[number]:
            places.append(np.arange(len(values), dtype=float))
            canvas.name_levels(axis, places[-1].tolist(), level_names(values))
            names.append(name)
        else:
            ruler = canvas.Ruler(values)
            places.append(ruler(values))
            names.append(ruler.mark(axis, name))
            rug += [ruler(panel.rug[number])] if panel.rug else []
    cells = table.drop_duplicates(list(panel.variables))
    heights = cells["effect"].where(cells.get("supported", cells["effect"].notna())).to_numpy()
    heights = np.ma.masked_invalid(heights.reshape(len(places[0]), -1).T)
    # The contours are the panel's own, but their colours are those of the shared scale.
    is_varying = heights.count() > 0 and heights.min() < heights.max()
    own = (heights.min(), heights.max()) if is_varying else _span(limits, zero)
    steps = ticker.MaxNLocator(12).tick_values(*own)
    norm = colors.Normalize(*_span(limits, zero))
    style: dict[str, Any] = {"cmap": "RdBu_r" if zero else "viridis", "norm": norm}
    if any(panel.factors) or min(heights.shape) < 2:
        image: Any = ax.pcolormesh(*places, heights, shading="nearest", **style)
    else:
        image = ax.contourf(*places, heights, steps, **style)
        if is_varying:
            ax.contour(*places, heights, steps, colors="k", linewidths=0.3, alpha=0.5)
        if panel.marked:
            apart = 1.0 * _excludes(cells, 0.0).reshape(len(places[0]), -1).T
            ax.contourf(*places, apart, [0.5, 1.5], colors="none", hatches=[".."])
    if len(rug) == 2:
        ax.set(xlim=ax.get_xlim(), ylim=ax.get_ylim())
        ax.plot(*rug, ".", color="k", alpha=0.35, ms=2.5, mew=0)
    ax.set_facecolor("0.85")
    bar = ax.figure.colorbar(image, cax=ax.inset_axes((1.03, 0, 0.04, 1)))
    if ratio:
        ticks = canvas.ratio_ticks(*np.exp(np.clip(bar.ax.get_ylim(), -200, 200)))
        bar.set_ticks(np.log(ticks).tolist(), labels=list(map(canvas.ratio_label, ticks)))
    bar.set_label(canvas.short(label, 44), parse_math=False, fontsize="small")
    bar.ax.tick_params(labelsize="x-small")
    canvas.name_axes(ax, names[0], names[1], _title(panel))


def _span(limits: tuple[float, float], zero: bool) -> tuple[float, float]:
    reach = max(map(abs, limits)) or 1.0
    return (-reach, reach) if zero or limits[0] == limits[1] else limits


def _draw_points(ax: Axes, x: Array, y: Array, colour: Any) -> None:
    size, alpha = (np.interp(len(x), [100, 2000], ends) for ends in ([5.5, 3], [0.55, 0.3]))
    ax.plot(x, y, ".", color=colour, ms=size, mew=0, alpha=alpha, zorder=1, rasterized=len(x) > 500)


def _title(panel: Panel) -> str:
    return f"{panel.title}, against {panel.against}" if panel.against else panel.title


def _finish(ax: Axes, panel: Panel, label: str, handles: list[Any]) -> None:
    canvas.name_axes(ax, label, title=_title(panel))
    if panel.group is not None and 1 < len(handles) <= 16:
        canvas.add_legend(ax, handles, [name for name, _, _ in panel.curves()], panel.group)
