"""The plot of actual against expected responses."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from panne.model import statistics
from panne.model.fitted import FittedModel
from panne.reporting import canvas

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_FOOT = 0.16  # the share of the panel's height that the bars of exposure take


def plot_calibration(
    table: pd.DataFrame, model: FittedModel, by: str | None, level: float, ax: Any
) -> Figure:
    """Draw each band's actual value, the expected one with its range, and the exposure."""
    (ax,) = canvas.make_axes(1, ax, footing=0.7 * canvas.are_crowded(list(table["band"])))
    places, size = np.arange(len(table)), 5 if len(table) < 40 else 2
    span = ax.vlines(places, table["lower"], table["upper"], canvas.BLUE, alpha=0.3, lw=1.4 * size)
    (expected,) = ax.plot(places, table["expected"], "_", color=canvas.BLUE, ms=2.4 * size, mew=2)
    (actual,) = ax.plot(places, table["actual"], "o", color=canvas.ORANGE, ms=size)
    low, high = ax.get_ylim()
    heights = table["exposure"] / table["exposure"].max() * _FOOT * (high - low)
    floor = low - _FOOT * (high - low)
    ticks = [tick for tick in ax.get_yticks() if low <= tick <= high]
    bars = ax.bar(places, heights, bottom=floor, color=canvas.GREY, alpha=0.25)
    ax.set(yticks=ticks, ylim=(floor, high))
    canvas.name_levels(ax.xaxis, places.tolist(), list(table["band"]))
    labels = ["Actual", "Expected", f"{level * 100:g}% range", "Exposure"]
    canvas.add_legend(ax, [actual, expected, span, bars], labels)
    canvas.name_axes(ax, by or "Prediction", _quantity(model), "Actual against expected")
    return canvas.get_root_figure(ax)


def _quantity(model: FittedModel) -> str:
    name = statistics.event(model) or model.spec.response
    if not model.family.has_distribution:
        return f"Share of {name} below the quantile"
    if model.spec.has_offset and model.family.link == "log":
        return f"{name} per unit of exposure"
    return f"{'Share' if model.family.is_binary else 'Mean'} of {name}"
