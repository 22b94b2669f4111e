"""The heights that panels span, which are set by where the data are."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from panne.design.arrays import Array
from panne.reporting import canvas
from panne.reporting.panels import Panel

_SPIKE = 0.02  # of a curve's length: what is narrower does not set a shared scale
_THIN = 0.05  # of the rows at each end, where a band does not set the scale
_SLACK = 0.2  # of the span, by which the scale gives way to bands and residuals
_WILD = 0.5  # of the span, by which it gives way to a curve; one that goes further has its own


def _span(parts: Sequence[Array]) -> tuple[float, float]:
    values = np.concatenate([np.zeros(0), *map(np.ravel, parts)])
    values = values[np.isfinite(values)]
    return (float(values.min()), float(values.max())) if len(values) else (0.0, 0.0)


def _usual(panel: Panel, column: str, share: float) -> list[Array]:
    """Return the least and the most of a column where the data are, spikes apart."""
    table = panel.bulk(share)
    if column not in table or not len(table):
        return []
    if panel.factors[0]:
        return [table[column].to_numpy()]
    ruler, ends = canvas.Ruler(panel.table[panel.variables[0]], panel.log_x), []
    for _, part, _ in replace(panel, table=table).curves():
        x = ruler(part[panel.variables[0]])
        x = np.log(x) if panel.log_x else x
        even = np.interp(np.linspace(x[0], x[-1], 400), x, part[column].to_numpy())
        ends.append(np.quantile(even, [_SPIKE, 1 - _SPIKE]))
    return ends


def _core(panels: Sequence[Panel]) -> tuple[float, float]:
    """Span the effects, bands and residuals where the data are."""
    parts = []
    for panel in panels:
        parts += _usual(panel, "effect", 0.01)
        parts += _usual(panel, "lower", _THIN) + _usual(panel, "upper", _THIN)
        if (binned := panel.binned) is not None:  # but not those of rare levels
            usual = binned["rows"] >= binned["rows"].mean() / 4
            parts.append(binned["residual"][usual].to_numpy())
    points = np.concatenate([np.zeros(0), *(y for panel in panels for _, y in panel.points)])
    points = points[np.isfinite(points)]
    return _span(parts + ([np.quantile(points, [0.02, 0.98])] if len(points) else []))


def depths(panels: Sequence[Panel]) -> tuple[float, float]:
    """Span the effects alone, as the colours of surfaces do."""
    return _span([panel.visible()["effect"].to_numpy() for panel in panels])


def heights(panels: Sequence[Panel], zero: bool) -> tuple[float, float]:
    """Span the effects, and as much of the bands and residuals as does not flatten them."""
    low, high = _span([np.array(_core(panels)), np.array(depths(panels)), np.zeros(int(zero))])
    extra = [y for panel in panels for _, y in panel.points]
    for panel in panels:
        extra += [panel.visible().filter(["lower", "upper"]).to_numpy()]
        extra += [] if panel.binned is None else [panel.binned["residual"].to_numpy()]
    slack = _SLACK * (high - low)
    near = np.clip(_span([np.array([low, high]), *extra]), low - slack, high + slack)
    span = near[1] - near[0] or abs(low) or 1.0
    foot = 0.34 if any(panel.exposure is not None for panel in panels) else 0.08  # or for the rug
    return near[0] - foot * span, near[1] + 0.04 * span


def wild_ones_apart(panels: Sequence[Panel], label: str) -> Sequence[Panel]:
    """Give its own scale to a curve that a spike or a few rows carry far beyond all others."""
    flat = [panel for panel in panels if len(panel.variables) == 1 and not panel.own_scale]
    if len(flat) < 2:
        return panels
    low, high = _core(flat)
    reach = (0.5 + _WILD) * (high - low)
    wild = [
        id(panel)
        for panel in flat
        if ((panel.visible()["effect"] - (low + high) / 2).abs() > reach).any()
    ]
    return [
        replace(panel, own_scale=label, title=f"{panel.title}, own scale")
        if id(panel) in wild
        else panel
        for panel in panels
    ]
