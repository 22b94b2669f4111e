"""Plots that check a regression against its residuals."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from matplotlib import colors
from matplotlib.axes import Axes
from scipy.special import betaincinv, ndtri

from panne.design.arrays import Array
from panne.families import Family
from panne.model.bins import is_sparse
from panne.reporting import canvas
from panne.reporting.group_plots import draw_autocorrelation

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MOST_POINTS = 5000  # more are shown as a density
_LINE: dict[str, Any] = {"color": "k", "linewidth": 0.8, "linestyle": "--"}


def plot_diagnostics(
    table: pd.DataFrame, serial: pd.DataFrame | None, family: Family, response: str, ax: Any
) -> Figure:
    """Draw four panels and that of a `serial` correlation, or as many as `ax` holds."""
    observed, fitted, residual, weight = table.to_numpy(float).T
    most = 4 + (serial is not None)
    count = most if ax is None else min(most, max(1, np.size(np.array(ax, object))))
    axes, is_quantile = canvas.make_axes(count, ax, width=3.8), not family.has_distribution
    name = "Residual" if is_quantile else "Quantile residual"
    name = "Standardised residual" if family.is_normal else name
    x_name = f"Fitted {canvas.short(response, 30)}"

    def against_fit(ax: Axes) -> None:
        _cloud(ax, fitted, residual)
        ax.axhline(0, **_LINE)
        if not is_quantile:
            ax.plot(*_binned(fitted, residual, np.ones(len(fitted)))[:2], color=canvas.ORANGE)
        canvas.name_axes(ax, x_name, name, "Residuals against the fit")

    def distribution(ax: Axes) -> None:
        if is_quantile:
            _draw_quantile_calibration(ax, table, family.parameter or 0.5, response, "Calibration")
        else:
            _normal_quantiles(ax, residual)
            canvas.name_axes(ax, "Normal quantile", name, "Normal Q-Q")

    def histogram(ax: Axes) -> None:
        bins = int(np.clip(np.sqrt(len(residual)), 5, 60))
        counts, edges = np.histogram(residual, bins, (residual.min() - 1e-9, residual.max() + 1e-9))
        ax.stairs(counts, edges, fill=True, color=canvas.BLUE, alpha=0.55)
        if not is_quantile:
            z, area = np.linspace(-3.5, 3.5, 100), len(residual) * (edges[1] - edges[0])
            ax.plot(z, area * np.exp(-z * z / 2) / np.sqrt(2 * np.pi), **_LINE)
        canvas.name_axes(ax, name, "Rows", "Distribution of the residuals")

    def response_against_fit(ax: Axes) -> None:
        if family.is_binary:
            _shares(ax, fitted, observed, weight)
            canvas.name_axes(ax, "Fitted probability", "Observed share", "Calibration")
        elif is_sparse(family, observed):
            x = _means(ax, fitted, observed, weight)
            canvas.name_axes(ax, x_name, f"Mean {response}", "Binned response against the fit")
            ax.plot(*[[x.min(), x.max()]] * 2, **_LINE)
            return
        else:
            _cloud(ax, fitted, observed)
            canvas.name_axes(ax, x_name, response, "Response against the fit")
        ax.plot(*[[fitted.min(), fitted.max()]] * 2, **_LINE)

    panels = (against_fit, distribution, histogram, response_against_fit)
    for draw, each in zip(panels, axes, strict=False):
        draw(each)
    if serial is not None and count == most:
        draw_autocorrelation(axes[-1], serial)
    return canvas.get_root_figure(axes[0])


def plot_quantile_calibration(table: pd.DataFrame, response: str, ax: Any) -> Figure:
    """Draw a calibration panel for each ``tau`` of a table of diagnostics."""
    groups: Any = table.groupby("tau")
    axes = canvas.make_axes(len(groups), ax, width=3.8)
    for panel_axes, (tau, rows) in zip(axes, groups, strict=True):
        _draw_quantile_calibration(panel_axes, rows, tau, response, f"Quantile {tau:g}")
    return canvas.get_root_figure(axes[0])


def _draw_quantile_calibration(
    ax: Axes, table: pd.DataFrame, tau: float, response: str, title: str
) -> None:
    fitted, residual, weight = table[["fitted", "residual", "weight"]].to_numpy(float).T
    _shares(ax, fitted, (residual <= 0).astype(float), weight)
    ax.axhline(tau, **_LINE)
    canvas.name_axes(ax, f"Fitted {canvas.short(response, 30)}", "Share of responses below", title)


def _cloud(ax: Axes, x: Array, y: Array) -> None:
    if len(x) <= _MOST_POINTS or np.ptp(x) == 0 or np.ptp(y) == 0:
        step, few = 1 + len(x) // (4 * _MOST_POINTS), len(x) < 500
        style: dict[str, Any] = {"ms": 6, "alpha": 0.6} if few else {"ms": 3.5, "alpha": 0.35}
        ax.plot(x[::step], y[::step], ".", color=canvas.BLUE, mew=0, rasterized=not few, **style)
        return
    bins = 100
    row, column = (((v - v.min()) / np.ptp(v) * (bins - 1e-6)).astype(np.intp) for v in (y, x))
    counts = np.bincount(row * bins + column, minlength=bins * bins).reshape(bins, bins)
    # The scale starts below one row, so that a single outlier can still be seen.
    norm, extent = colors.LogNorm(0.05, counts.max()), (x.min(), x.max(), y.min(), y.max())
    ax.imshow(np.ma.masked_equal(counts, 0), "Blues", norm, aspect="auto", origin="lower",
              extent=extent, interpolation="nearest")  # fmt: skip
    ax.use_sticky_edges = False
    ax.margins(0.04)


def _binned(x: Array, y: Array, weight: Array) -> tuple[Array, Array, Array]:
    """Average x and y within groups of about equally many rows, and total their weights."""
    groups = int(np.clip(np.sqrt(len(x)) / 2, 2, 25))
    group = np.quantile(x[:: 1 + len(x) // 50_000], np.arange(1, groups) / groups).searchsorted(x)
    total, sum_x, sum_y = (np.bincount(group, weight * v) for v in (1, x, y))
    used = total > 0
    return sum_x[used] / total[used], sum_y[used] / total[used], total[used]


def _shares(ax: Axes, x: Array, y: Array, weight: Array) -> None:
    x, share, total = _binned(x, y, weight)
    ends = [betaincinv(share * total + 0.5, (1 - share) * total + 0.5, q) for q in (0.025, 0.975)]
    ax.vlines(x, *ends, color=canvas.BLUE, linewidth=0.8)
    ax.plot(x, share, "o", color=canvas.BLUE, ms=4)


def _means(ax: Axes, x: Array, y: Array, weight: Array) -> Array:
    """Draw the mean of y in each bin, with two standard errors; return the bins' places."""
    centres, means, total = _binned(x, y, weight)
    scatter = _binned(x, weight * (y - x) ** 2, weight)[1] / total
    reach = 2 * np.sqrt(scatter)
    ax.vlines(centres, (means - reach).clip(0), means + reach, color=canvas.BLUE, linewidth=0.8)
    ax.plot(centres, means, "o", color=canvas.BLUE, ms=4)
    return centres


def _normal_quantiles(ax: Axes, residual: Array) -> None:
    count = len(residual)
    # Every point of the tails is drawn, and only enough of the middle to fill the line.
    tail = np.geomspace(1, (count + 1) / 2, 600).astype(int)
    ranks = np.arange(1, count + 1) if count <= 1000 else np.union1d(tail, count + 1 - tail)
    expected = ndtri((ranks - 0.375) / (count + 0.25))
    ends = [ndtri(betaincinv(ranks, count + 1 - ranks, q)) for q in (0.025, 0.975)]
    ax.fill_between(expected, *ends, color="0.88", linewidth=0)
    ax.plot(expected, np.sort(residual)[ranks - 1], ".", color=canvas.BLUE, ms=5, mew=0, alpha=0.8)
    ax.plot(expected[[0, -1]], expected[[0, -1]], **_LINE)
