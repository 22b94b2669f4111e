"""Plots of a classifier's groups and of its mistakes."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from panne.errors import warn
from panne.model import classification, effects
from panne.model.fitted import FittedModel
from panne.reporting import canvas, effect_plots
from panne.reporting.panels import Panel

if TYPE_CHECKING:
    from matplotlib.figure import Figure


_MOST_PANELS = 60
_MOST_TICKS = 500  # in a rug; more rows are shown by their quantiles
_MOST_COUNTED = 12  # classes whose counts can be read in the cells


def plot_groups(model: FittedModel, terms: Any, ax: Any) -> Figure:
    """Draw a curve, a contour or a row of profiles for each group."""
    panels, sizes = [], set()
    for positions in effect_plots.choose_terms(model, terms):
        count = len(model.spec.terms[positions[0]].columns)
        sizes.add(count)
        if count < 3:
            panels += effect_plots.term_panels(
                model, positions, effects.effect_table(model, positions)
            )
        else:
            panels += [_profile(model, positions[0], axis) for axis in range(count)]
    if len(panels) > _MOST_PANELS:
        warn(f"Only the {_MOST_PANELS} of {len(panels)} panels that vary most are plotted.")
        order = np.argsort([-panel.table["effect"].std() for panel in panels], kind="stable")
        panels = [panels[j] for j in np.sort(order[:_MOST_PANELS])]
    if ax is None and sizes in ({3}, {4}) and len(panels) <= 24:
        ax = canvas.make_axes(len(panels), None, columns=sizes.pop())  # a row for each group
    classes = classification.classes(model)
    label = f"Effect towards {classes[1]}" if len(classes) == 2 else "Effect on decision value"
    return effect_plots.plot_effects(panels, label, ax)


def _profile(model: FittedModel, position: int, axis: int) -> Panel:
    term, table = model.spec.terms[position], classification.profile(model, position, axis)
    variable, rug = model.spec.variables[term.columns[axis]], []
    if model.has_rows and not variable.levels:
        x = np.sort(model.rows()[0].columns[term.columns[axis]])
        rug = [variable.decode(x[np.linspace(0, len(x) - 1, min(len(x), _MOST_TICKS), dtype=int)])]
    title = term.label + ", dropped" * (not model.keeps(position))
    name, group = effects.column_name(variable), "class" if "class" in table else None
    return Panel(title, table, (name,), (bool(variable.levels),), group, rug=rug)


def plot_confusion(confusion: pd.DataFrame, ax: Any) -> Figure:
    """Draw the confusion table, shaded by the share of each observed class."""
    (axes,), counts = canvas.make_axes(1, ax), confusion.to_numpy()
    shares = counts / counts.sum(axis=1, keepdims=True)
    image = axes.imshow(shares, cmap="Blues", vmin=0, vmax=1, aspect="auto")
    if len(counts) <= _MOST_COUNTED:
        for (row, column), count in np.ndenumerate(counts):
            colour = "w" if shares[row, column] > 0.55 else "k"
            axes.text(column, row, f"{count:,}", color=colour, ha="center", va="center", size=8)
    for axis in (axes.xaxis, axes.yaxis):
        canvas.name_levels(axis, list(range(len(counts))), list(confusion.index))
    axes.figure.colorbar(image, ax=axes, label="Share of the observed class")
    canvas.name_axes(axes, "Predicted", "Observed", "Cross-validated predictions")
    return canvas.get_root_figure(axes)
