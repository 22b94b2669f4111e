"""The strip at the right of a curve's panel, where the effect of a missing value stands."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import ticker
from matplotlib.axes import Axes

from panne.design.arrays import Array
from panne.execution import generator
from panne.reporting.canvas import Ruler

# Along the curve's range, which is 0 to 1.
_START, _DIVIDE, _GAP, _END, _ROOM = -0.04, 1.06, 1.19, 1.32, 0.07
_BOX = {"facecolor": "w", "edgecolor": "none", "alpha": 0.8, "pad": 1}
_NOTE: dict[str, Any] = {"va": "top", "fontsize": "x-small", "bbox": _BOX, "zorder": 5}


class Margin:
    """Places values along an axis that goes on past the curve; `core` is the part to show."""

    def __init__(self, ruler: Ruler, core: Any) -> None:
        self.ruler, ends = ruler, ruler.ends if core is None else ruler(core)
        low, high = map(float, np.log(ends) if ruler.log else ends)
        self.is_point = low == high
        self.low, self.span = (low - 0.5, 1.0) if self.is_point else (low, high - low)

    def _at(self, share: Any) -> Any:
        x = self.low + self.span * np.asarray(share)
        return np.exp(x) if self.ruler.log else x

    def place(self, values: Any, shifts: Any = 0.0) -> Array:
        """Put missing values in the strip, and hide any others that would fall there."""
        x = self.ruler(values)
        return np.where(pd.isna(values), self._at(_GAP + shifts), self._before(x))

    def _before(self, x: Array) -> Array:
        return np.where(x < self._at(_DIVIDE), x, np.nan)

    def scatter(self, values: Any) -> Array:
        """Place points, which are spread out within the strip."""
        return self.place(values, generator().uniform(-_ROOM, _ROOM, len(values)))

    def bars(self, values: Any) -> Array:
        """Place the bins of a histogram."""
        return np.where(pd.isna(values), self._at(_GAP), self.ruler(values).clip(max=self._at(1)))

    def draw(self, ax: Axes, parts: Sequence[pd.DataFrame], colours: Sequence[Any]) -> None:
        """Draw each curve's effect with its interval, once the axis has its ticks."""
        shifts = (np.arange(len(parts)) - (len(parts) - 1) / 2) * 2 * _ROOM / len(parts)
        for part, colour, x in zip(parts, colours, self._at(_GAP + shifts), strict=True):
            ax.plot([x], part["effect"].to_numpy(), "o", color=colour, ms=4.5, zorder=3)
            if "lower" in part:
                ax.vlines([x], part["lower"], part["upper"], colour, lw=1.5, zorder=3)
        ax.set_xlim(*self._at([_START, 1.0 - _START]))
        ticks = self.ruler.ends[:1] if self.is_point else ax.get_xticks()
        ticks = ticks[(ticks >= self._at(_START)) & (ticks <= self._at(1.01))]
        ticks = ticks[:: 1 + (len(ticks) > 5 and self.ruler.kind == "M")]  # they have less room now
        ax.xaxis.set_major_locator(ticker.FixedLocator(ticks.tolist()))
        if self.is_point:  # the curve is one value
            for line in ax.lines[: len(parts)]:
                line.set(marker="o", ms=4.5)
        ax.set_xlim(*self._at([_START, _END]))
        ax.axvline(self._at(_DIVIDE), color="0.6", linewidth=0.7, linestyle=":", zorder=0)
        top = ax.get_xaxis_transform()
        ax.text(self._at(_GAP), 0.99, "missing", transform=top, ha="center", **_NOTE)


def note_gap(ax: Axes, gap: pd.DataFrame, ratio: bool) -> None:
    """Write the effect of a missing value in a corner of a map, which has no place for it."""
    values = gap[["effect", "lower", "upper"]].iloc[0].to_numpy(float)
    text = "missing: {:.3g} ({:.3g} to {:.3g})".format(*(np.exp(values) if ratio else values))
    ax.text(0.98, 0.98, text, transform=ax.transAxes, ha="right", **_NOTE)
