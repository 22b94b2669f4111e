"""Plots of survival curves, of effects in time, of centiles, and of classes' calibration."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from panne.errors import OptionError, warn
from panne.reporting import canvas

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MOST_PANELS, _MOST_POINTS = 30, 5000
_LINE: dict[str, Any] = {"color": "k", "linewidth": 0.8, "linestyle": "--"}


def plot_survival(table: pd.DataFrame, rows: int, origin: bool, time: str, ax: Any) -> Figure:
    """Draw each of so many rows' curves in steps, from time 0 if that is their `origin`."""
    if not 0 < rows <= len(canvas.PALETTE):
        raise OptionError(
            f"A survival plot takes 1 to {len(canvas.PALETTE)} complete rows, one for each curve; "
            f"got {rows:,}."
        )
    (axes,), ruler = canvas.make_axes(1, ax), canvas.Ruler(table["time"])
    handles, size = [], len(table) // rows
    for start, colour in zip(range(0, len(table), size), canvas.PALETTE, strict=False):
        own = table.iloc[start : start + size]
        x, y = ruler(own["time"]), own[["survival", "lower", "upper"]].to_numpy()
        x, y = np.append(0.0 if origin else x[0], x), np.vstack([np.ones(3), y])
        axes.fill_between(x, y[:, 1], y[:, 2], step="post", color=colour, alpha=0.15, linewidth=0)
        handles += axes.step(x, y[:, 0], where="post", color=colour, linewidth=1.4)
    axes.set_ylim(0, 1.02)
    canvas.name_axes(axes, ruler.mark(axes.xaxis, time), "Survival")
    if rows > 1:
        canvas.add_legend(axes, handles, table["row"].iloc[::size].tolist())
    return canvas.get_root_figure(axes)


def _panels(table: pd.DataFrame, by: str, ax: Any) -> list[tuple[Any, Any, pd.DataFrame]]:
    groups = list(table.groupby(by, sort=False, observed=True))
    if len(groups) > _MOST_PANELS:
        warn(f"Only the first {_MOST_PANELS} of {len(groups):,} panels are plotted.")
    axes = canvas.make_axes(min(len(groups), _MOST_PANELS), ax)
    return [(each, *group) for each, group in zip(axes, groups, strict=False)]


def _points(axes: Any, x: Any, table: pd.DataFrame, name: str) -> None:
    axes.vlines(x, table["lower"], table["upper"], color=canvas.BLUE, linewidth=0.8)
    axes.plot(x, table[name], "o", color=canvas.BLUE, ms=4)


def plot_effects_in_time(table: pd.DataFrame, curves: list[str], time: str, ax: Any) -> Figure:
    """Draw each effect's estimates by period around the fitted one; `curves` have multipliers."""
    panels, ruler = _panels(table, "term", ax), canvas.Ruler(table["time"])
    for axes, term, own in panels:
        _points(axes, ruler(own["time"]), own, "effect")
        axes.axhline(own["fitted"].iloc[0], **_LINE)
        axes.axhline(0, color="0.6", linewidth=0.7, zorder=0)
        name = "Multiple of the fitted effect" if term in curves else "Log hazard ratio"
        canvas.name_axes(axes, ruler.mark(axes.xaxis, time), name, term)
    return canvas.get_root_figure(panels[0][0])


def plot_class_calibration(table: pd.DataFrame, response: str, ax: Any) -> Figure:
    """Draw each class's observed shares against its fitted probabilities."""
    panels = _panels(table, "class", ax)
    for axes, label, own in panels:
        _points(axes, own["expected"], own, "actual")
        axes.plot(*[[own["expected"].min(), own["expected"].max()]] * 2, **_LINE)
        canvas.name_axes(axes, "Fitted probability", "Observed share", f"{response} = {label}")
    return canvas.get_root_figure(panels[0][0])


def plot_centiles(table: pd.DataFrame, points: Any, response: str, bands: bool, ax: Any) -> Figure:
    """Draw quantile curves, named at their ends, over any `points`: an x and a y."""
    (axes,), variable = canvas.make_axes(1, ax), table.columns[0]
    ruler, ends = canvas.Ruler(table[variable]), []
    if points is not None:
        x, y = (own[:: 1 + len(own) // _MOST_POINTS] for own in points)
        axes.plot(ruler(x), y, ".", color="0.45", ms=3.5, mew=0, alpha=0.6 if len(x) < 500 else 0.3)
    for tau, own in table.groupby("tau"):
        x = ruler(own[variable])
        if bands:
            axes.fill_between(x, own["lower"], own["upper"], color=canvas.BLUE, alpha=0.15, lw=0)
        axes.plot(x, own["quantile"], color=canvas.BLUE, linewidth=1.8 if tau == 0.5 else 1.0)
        ends.append((f"{100 * tau:g}%", x[-1], own["quantile"].iloc[-1]))
    # Labels are moved apart from the middle one, where the curves end close together.
    heights, gap = np.array([end[2] for end in ends]), np.ptp(axes.get_ylim()) / 26
    steps, middle = gap * np.arange(len(ends)), len(ends) // 2
    heights -= steps
    heights[middle:] = np.maximum.accumulate(heights[middle:])
    heights[middle::-1] = np.minimum.accumulate(heights[middle::-1])
    heights += steps
    heights += max(axes.get_ylim()[0] + gap / 2 - heights[0], 0.0)
    for (label, x, _), height in zip(ends, heights, strict=True):
        place: Any = {"xytext": (3, 0), "textcoords": "offset points", "annotation_clip": False}
        axes.annotate(label, (x, height), va="center", size="x-small", color=canvas.BLUE, **place)
    canvas.name_axes(axes, ruler.mark(axes.xaxis, variable), response)
    return canvas.get_root_figure(axes)
