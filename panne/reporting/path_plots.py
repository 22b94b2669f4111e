"""The plot of the λ path."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from matplotlib import ticker
from matplotlib.axes import Axes

from panne.reporting import canvas

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def plot_path(path: pd.DataFrame, step: int, criterion: str | None, ax: Any) -> Figure:
    """Draw the criterion and the size of the model against λ, which falls from left to right."""
    single = ax is not None and np.size(np.array(ax, object)) == 1
    axes = canvas.make_axes(1 if single else 2, ax, width=4.0)
    left, right = axes[0], axes[0].twinx() if single else axes[1]
    name = "Cross-validated loss" if criterion == "cv" else "Criterion"
    has_bic = np.isfinite(path["bic"]).any()
    if has_bic and np.allclose(path["bic"], path["criterion"], equal_nan=True):
        scores = {"BIC": path["bic"]}
    else:
        scores = {name: path["criterion"]}
        if has_bic and criterion != "cv":
            scores["BIC"] = path["bic"]
    # Each is shown above its own minimum, because their constants are arbitrary.
    if len(scores) > 1:
        scores = {key: values - values.min() for key, values in scores.items()}
    usable = np.isfinite(path["lambda"]).all() and (path["lambda"] > 0).all()
    x = (path["lambda"] if usable else path.index).to_numpy(float)
    sizes = {"Terms": path["terms"]}
    if (path["nodes"] > 0).any() or not (path["terms"] > 0).any():
        sizes = {"Nodes": path["nodes"], **sizes}
    handles = [_lines(left, x, scores, canvas.PALETTE), _lines(right, x, sizes, ("#009e73", "0.3"))]
    marks = {"Chosen": (int(np.argmax(path["chosen"])), "--")}
    if not path["chosen"].iloc[step]:
        marks["This model"] = (step, ":")
    for each in axes:
        for label, (row, style) in marks.items():
            handles[0][label] = each.axvline(x[row], color="k", linestyle=style, linewidth=0.9)
        each.set_xlabel("λ" if usable else "Step")
        if usable:
            each.set_xscale("log")
            each.xaxis.set_minor_formatter(ticker.NullFormatter())
            each.xaxis.set_inverted(True)
    left.set_ylabel("Distance from the minimum" if len(scores) > 1 else next(iter(scores)))
    if len(scores) > 1 and max(values.max() for values in scores.values()) > 100:
        left.set_yscale("symlog", linthresh=10)  # or the first steps would hide the minimum
        left.yaxis.set_major_formatter("{x:,.0f}")
        left.set_ylim(bottom=-1)
    right.set_ylabel("Number kept")
    right.yaxis.set_major_locator(ticker.MaxNLocator(6, integer=True))
    for each, named in zip(axes, [handles[0] | handles[1]] if single else handles, strict=True):
        canvas.add_legend(each, list(named.values()), list(named))
    return canvas.get_root_figure(axes[0])


def _lines(ax: Axes, x: Any, columns: dict[str, pd.Series], colours: Any) -> dict[str, Any]:
    return {
        name: ax.plot(x, values.to_numpy(float), ".-", color=colour, linewidth=1.2, ms=4)[0]
        for (name, values), colour in zip(columns.items(), colours, strict=False)
    }
