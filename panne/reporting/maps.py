"""Drawing surfaces and pairs: a map with the contours of its standard error, or slices."""

from dataclasses import replace

import numpy as np
import pandas as pd
from matplotlib import ticker
from matplotlib.axes import Axes
from scipy.ndimage import gaussian_filter

from panne.reporting import canvas
from panne.reporting.panels import Panel, draw_surface

_ERROR_COLOUR = "#1b5e20"
_MOST_CURVES = len(canvas.PALETTE)
_MOST_STRETCH = 8  # of an isotropic map; at equal scales a longer one would be a line


def slices(panel: Panel) -> list[Panel]:
    """Cut three variables into a map for each value of the last, or a pair into a few curves."""
    *names, last = panel.variables
    if len(names) < 2:
        whole, *gaps = _gaps_apart(panel)
        return [_by_level(whole) if sum(panel.factors) == 1 else whole, *gaps]
    flat = replace(panel, variables=tuple(names), factors=panel.factors[:2], rug=())
    return [
        replace(flat, title=f"{panel.title}, {last} = {_shown(value)}", table=part)
        for value, part in panel.table.groupby(last, sort=False, observed=True)
    ]


def _gaps_apart(panel: Panel) -> list[Panel]:
    """Follow a pair with a panel for each number that can be missing, along the other variable."""
    table, names, parts = panel.table, panel.variables, []
    for side in (k for k in (0, 1) if not panel.factors[k]):
        if (gaps := table[names[side]].isna()).any():
            own, table = table[gaps].drop(columns="supported"), table[~gaps]
            title, other = f"{panel.title}, {names[side]} missing", slice(1 - side, 2 - side)
            parts.append(Panel(title, own, names[other], panel.factors[other]))
    return [replace(panel, table=table), *parts]


def _by_level(panel: Panel) -> Panel:
    """Show a number and a factor as a curve for each level, as far as that has data."""
    number, factor = (panel.variables[panel.factors.index(kind)] for kind in (False, True))
    table = panel.table
    if table[factor].nunique(dropna=False) > _MOST_CURVES or "lower" not in table:
        return panel
    table = table.assign(**{factor: table[factor].astype(object).fillna("(missing)")})
    seen = table[number].where(table["supported"]).groupby(table[factor], sort=False)
    table = table[table[number].between(seen.transform("min"), seen.transform("max"))]
    table = table.drop(columns="supported")
    return replace(panel, table=table, variables=(number,), factors=(False,), group=factor, rug=())


def _shown(value: object) -> str:
    if isinstance(value, pd.Timestamp):
        return str(value.round("min")).removesuffix(":00").removesuffix(" 00:00")
    return f"{value:.5g}" if isinstance(value, float) else str(value)


def draw_map(
    ax: Axes, panel: Panel, limits: tuple[float, float], label: str, zero: bool, ratio: bool
) -> None:
    """Draw the effect in colours and its standard error in lines, blank far from the data."""
    draw_surface(ax, panel, limits, label, zero, ratio)
    table = panel.table
    if any(panel.factors) or panel.kind == "pair":
        return
    sides = [table[name].drop_duplicates() for name in panel.variables]
    x, y = (canvas.Ruler(side)(side) for side in sides)
    if panel.kind == "isotropic" and max(np.ptp(x), np.ptp(y)) < _MOST_STRETCH * min(
        np.ptp(x), np.ptp(y)
    ):
        ax.set_aspect("equal")
        ax.xaxis.set_major_locator(ticker.MaxNLocator(4 if np.ptp(x) >= np.ptp(y) else 3))
    if "se" not in table or min(len(x), len(y)) < 2 or not table["supported"].any():
        return
    # Blurred a little, or the lines would circle every row.
    blurred = gaussian_filter(table["se"].to_numpy().reshape(len(x), -1), len(x) / 40).ravel()
    errors = np.where(table["supported"], blurred, np.nan)
    low, high = np.nanquantile(errors, [0.25, 0.95])
    steps = np.asarray(ticker.MaxNLocator(3, steps=[1, 2, 5, 10]).tick_values(low, high))
    steps = steps[(steps >= low) & (steps <= high)]
    if high > 1.1 * low and len(steps):
        heights = np.ma.masked_invalid(errors.reshape(len(x), -1).T)
        lines = ax.contour(
            x, y, heights, steps, colors=_ERROR_COLOUR, linewidths=0.8, linestyles="dashed"
        )
        ax.clabel(lines, fmt="se %.3g", fontsize="xx-small", inline_spacing=2)
