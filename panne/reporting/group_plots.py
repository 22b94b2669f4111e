"""Plots of the random effects, and of the residuals' autocorrelation."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection

from panne.reporting import canvas

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_NAMED, _MOST = 30, 400  # groups that are labelled, and drawn


def plot_group_effects(table: pd.DataFrame, times: dict[str, str], ax: Any) -> Figure:
    """Draw a caterpillar for each effect, or the curves; `times` names each curve's variable."""
    panels = list(table.groupby(["group", "term"], sort=False))
    axes = canvas.make_axes(len(panels), ax, width=3.8)
    for each, ((group, term), rows) in zip(axes, panels, strict=True):
        if term in times:
            ruler = canvas.Ruler(rows["at"].infer_objects())
            lines = np.column_stack([ruler(rows["at"].infer_objects()), rows["effect"]])
            lines = lines.reshape(-1, rows["level"].nunique(), 2).transpose(1, 0, 2)[:_MOST]
            alpha = min(0.8, 4 / np.sqrt(len(lines)))
            each.add_collection(
                LineCollection(list(lines), colors=canvas.BLUE, alpha=alpha, linewidths=0.8)
            )
            each.autoscale()
            each.axhline(0, color="k", linewidth=0.8, linestyle="--")
            canvas.name_axes(
                each, ruler.mark(each.xaxis, times[term]), "Deviation", f"{term} by {group}"
            )
        else:
            _caterpillar(each, rows.sort_values("effect", kind="stable"))
            rank = group if len(rows) <= _NAMED else f"{group}, by rank"
            canvas.name_axes(each, "Deviation", rank, f"{term} by {group}")
    return canvas.get_root_figure(axes[0])


def _caterpillar(ax: Axes, rows: pd.DataFrame) -> None:
    count = len(rows)
    places = np.unique(np.linspace(0, count - 1, _MOST).round().astype(int))
    rows, few = rows.iloc[places], count <= _NAMED
    ax.hlines(
        places + 1,
        rows["lower"],
        rows["upper"],
        canvas.BLUE,
        linewidth=1 if few else 0.6,
        alpha=0.6,
    )
    ax.plot(rows["effect"], places + 1, "o", color=canvas.BLUE, ms=4 if few else 1.5)
    ax.axvline(0, color="k", linewidth=0.8, linestyle="--")
    if few:
        canvas.name_levels(ax.yaxis, (places + 1).tolist(), list(rows["level"]))


def draw_autocorrelation(ax: Axes, table: pd.DataFrame) -> None:
    """Draw each lag's correlation, over the range that the model expects."""
    lags = table["lag"].to_numpy()
    edges = np.append(lags - 0.5, lags[-1] + 0.5)
    ax.stairs(table["upper"], edges, baseline=table["lower"].to_numpy(), fill=True, color="0.88")
    ax.plot(
        edges, np.interp(edges, lags, table["expected"]), color="k", linewidth=0.8, linestyle="--"
    )
    ax.vlines(lags, 0, table["correlation"], canvas.BLUE)
    ax.plot(lags, table["correlation"], "o", color=canvas.BLUE, ms=3)
    ax.use_sticky_edges = False
    ax.xaxis.get_major_locator().set_params(integer=True)  # type: ignore[call-arg]
    canvas.name_axes(ax, "Lag, in observations", "Correlation", "Autocorrelation of the residuals")
