"""Figures and axes that owe nothing to pyplot."""

import datetime
import io
import math
import textwrap
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import dates, figure, ticker
from matplotlib.axes import Axes

from panne.errors import OptionError
from panne.reporting import escaping

BLUE, ORANGE, GREY = "#1f5f9f", "#d55e00", "#555555"
# Okabe and Ito's colours, which colour-blind readers can tell apart.
PALETTE = (BLUE, ORANGE, "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000", "#999999")


class Figure(figure.Figure):
    """A figure that a notebook can display even if pyplot was never imported."""

    def _repr_png_(self) -> bytes:
        image = io.BytesIO()
        self.savefig(image, format="png")
        return image.getvalue()


def make_axes(
    count: int, ax: Any, columns: int | None = None, width: float = 3.3, footing: float = 0.0
) -> list[Axes]:
    """Return the caller's axes, or a grid of new ones with `footing` more inches under each."""
    if ax is not None:
        axes = list(np.ravel(np.array(ax, object)))
        if len(axes) < count or not all(isinstance(each, Axes) for each in axes):
            raise OptionError(
                f"This plot has {count} panels and ax= gives {len(axes)}. Pass one matplotlib "
                "Axes for each panel, or name fewer terms."
            )
        return axes[:count]
    if columns is None:
        columns = count if count < 4 else 2 if count == 4 else 3 if count < 10 else 4 + (count > 20)
    rows, width = math.ceil(count / columns), 4.8 if count == 1 else width if columns < 4 else 2.7
    canvas = Figure((columns * width + 0.4, rows * (width * 0.8 + footing)), layout="constrained")
    grid = canvas.add_gridspec(rows, columns, hspace=0.06, wspace=0.03)
    axes = [canvas.add_subplot(grid[place]) for place in range(count)]
    for each in axes:
        each.spines[["top", "right"]].set_visible(False)
        each.tick_params(labelsize="small")
    return axes


def get_root_figure(axes: Axes) -> Any:
    """Return the figure that holds `axes`, even in a subfigure. Its stub allows None."""
    return axes.get_figure(root=True)


def short(label: object, most: int = 38) -> str:
    """Fit a label on one line of a panel, by leaving out its middle."""
    text = escaping.text(str(label))
    return text if len(text) <= most else f"{text[: most * 2 // 3]}…{text[-(most // 3) + 1 :]}"


def two_lines(label: str) -> str:
    """Break the label of a y-axis that would be taller than its panel."""
    return "\n".join(textwrap.wrap(short(label, 44), 28, break_long_words=False))


def name_axes(ax: Axes, x: str = "", y: str = "", title: str = "") -> None:
    """Label a panel with text in which a dollar sign is just that."""
    ax.set_xlabel(short(x, 44), parse_math=False)
    ax.set_ylabel(two_lines(y), parse_math=False)
    # A given y spares the search for a free place, which is slow.
    ax.set_title(short(title), parse_math=False, fontsize="medium", y=1.0)


def are_crowded(levels: Sequence[object]) -> bool:
    """Tell whether the names of levels must stand upright to fit under a panel."""
    return len(levels) > 20 or len(levels) * (max(len(short(v, 14)) for v in levels) + 1) > 36


def name_levels(axis: Any, places: Sequence[float], levels: Sequence[object]) -> None:
    """Put a factor's levels on an axis, as many as can be read."""
    step = math.ceil(len(levels) / 30)
    labels = [short(level, 14) for level in levels[::step]]
    if len(set(labels)) < len(labels):  # what tells them apart is in the middle
        labels = [short(level, 26) for level in levels[::step]]
    crowded = axis.axis_name == "x" and are_crowded(levels)
    size = "xx-small" if len(labels) > 20 else "x-small" if len(labels) > 10 else "small"
    axis.set_ticks(places[::step], labels, parse_math=False, rotation=90 * crowded, fontsize=size)


def add_legend(ax: Axes, handles: Sequence[Any], labels: Sequence[object], title: str = "") -> None:
    """Add a legend whose labels stay text."""
    legend = ax.legend(
        handles,
        ["label"] * len(labels),  # matplotlib skips labels that start with an underscore
        title=short(title, 20) or None,
        fontsize="x-small",
        title_fontsize="x-small",
        ncols=1 + (len(labels) > 4),
        framealpha=0.7,
        edgecolor="none",
    )
    legend.get_title().set_parse_math(False)
    for text, label in zip(legend.get_texts(), labels, strict=True):
        text.set(text=short(label, 20), parse_math=False)


def ratio_ticks(low: float, high: float, most: int = 8) -> list[float]:
    """Choose round numbers for a log axis."""
    powers = 10.0 ** np.arange(np.floor(np.log10(low)), np.ceil(np.log10(high)) + 1)
    if high < 3 * low:
        ticks = ticker.MaxNLocator(most - 2, steps=[1, 2, 2.5, 5, 10]).tick_values(low, high)
        return [tick for tick in np.asarray(ticks).tolist() if low <= tick <= high]
    for steps in ([1, 1.5, 2, 3, 5, 7], [1, 2, 5], [1, 3], [1]):
        if len(found := [t for t in np.outer(powers, steps).flat if low <= t <= high]) <= most:
            return found
    every = math.ceil(len(found) / most)
    return [tick for tick in found if round(np.log10(tick)) % every == 0]


def ratio_label(value: float) -> str:
    """Write a tick of a log axis as a plain number, unless that is long."""
    return f"{value:,.0f}" if 1000 <= value < 1e7 and value % 1 < 1e-6 else f"{value:.4g}"


def _format_ratio_tick(value: float, _position: int | None) -> str:
    return ratio_label(value)  # not a lambda, which would keep the figure from pickling


def mark_ratios(axis: Any, low: float, high: float, most: int = 8) -> None:
    """Put plain round numbers on a log axis."""
    axis.set_major_locator(ticker.FixedLocator(ratio_ticks(low, high, most)))
    axis.set_major_formatter(ticker.FuncFormatter(_format_ratio_tick))
    axis.set_minor_locator(ticker.NullLocator())


class Ruler:
    """Turns the values of a numeric variable, date or duration into positions on an axis."""

    def __init__(self, values: Any, log: bool = False) -> None:
        series, self.log = pd.Series(values), log
        self.kind, self.unit = series.dtype.kind, ""
        if self.kind == "m":
            units = ("days", "hours", "minutes")
            longest = series.abs().max()
            self.unit = next((u for u in units if longest > pd.Timedelta(3, u)), "seconds")
        self.ends = self(series.iloc[[series.argmin(), series.argmax()]])

    def __call__(self, values: Any) -> Any:
        series = pd.Series(values)
        if self.kind == "M":
            return dates.date2num(series.dt.tz_localize(None).to_numpy())
        return (series / pd.Timedelta(1, self.unit) if self.unit else series).to_numpy(float)

    def mark(self, axis: Any, label: str) -> str:
        """Set the ticks of an axis, and return its label with any unit."""
        if self.log:
            getattr(axis.axes, f"set_{axis.axis_name}scale")("log")
            mark_ratios(axis, self.ends[0], self.ends[1], 7 if self.ends[1] < 1000 else 5)
        elif self.kind == "M":
            # The positions are wall-clock times, which matplotlib's own zone must not shift.
            locator = dates.AutoDateLocator(datetime.UTC, minticks=3, maxticks=7)
            axis.set_major_locator(locator)
            axis.set_major_formatter(dates.ConciseDateFormatter(locator, datetime.UTC))
        else:
            # Values that differ only in their later digits, such as longitudes, need long labels.
            long = np.abs(self.ends).max() > 300 * np.ptp(self.ends) or np.ptp(self.ends) > 5e4
            axis.set_major_locator(ticker.MaxNLocator(4 if long else 6, steps=[1, 2, 2.5, 5, 10]))
        return f"{label} ({self.unit})" if self.unit else label
