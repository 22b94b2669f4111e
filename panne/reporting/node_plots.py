"""The plot of the nodes that make up each curve."""

from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from panne.errors import OptionError
from panne.model import effects
from panne.model.fitted import FittedModel
from panne.reporting import canvas
from panne.reporting.effect_plots import choose_terms, most_important, visible_range

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def plot_nodes(model: FittedModel, terms: Any, label: str, ax: Any) -> Figure:
    """Draw a panel for each curve among the terms."""
    positions = [j for group in choose_terms(model, terms) for j in group]
    curves = [j for j in positions if model.spec.terms[j].levels == (0,)]
    curves = [j for j in curves if model.keeps(j)] or curves if terms is None else curves
    if not curves:
        raise OptionError("Only curves of one numeric variable have nodes to plot; see nodes.")
    curves = [j for (j,) in most_important(model, [[j] for j in curves])]
    axes = canvas.make_axes(len(curves), ax)
    for position, each in zip(curves, axes, strict=True):
        _draw(each, model, position, label)
    if ax is None:
        keys = [Line2D([], [], color=colour) for colour in (canvas.BLUE, canvas.ORANGE, "k")]
        names = ["Positive nodes", "Negative nodes", "Their sum, centred"]
        legend = {"loc": "outside lower center", "fontsize": "x-small", "frameon": False}
        canvas.get_root_figure(axes[0]).legend(keys, names, ncols=3, **legend)
    return canvas.get_root_figure(axes[0])


def _draw(ax: Axes, model: FittedModel, position: int, label: str) -> None:
    term, whole = model.spec.terms[position], model.solution.components[position]
    component = whole.known
    variable, inputs = model.spec.variables[term.columns[0]], effects.grid(model, position)
    ruler, active = canvas.Ruler(variable.decode(inputs[0])), effects.active(component)
    x, core = ruler(variable.decode(inputs[0])), visible_range(model, [position])
    shown = np.ones(len(x), bool) if core is None else (x >= ruler(core)[0]) & (x <= ruler(core)[1])
    if component.basis is not None:
        weights = component.weights[active]
        shapes = component.basis.matrix(inputs)[:, active]
        # A wide node stands on a constant, which centring removes and which would dwarf the rest.
        shapes = (shapes - shapes.min(axis=0).clip(0)) * weights
        # Each is drawn only where it is not zero, so that they do not pile up on the axis.
        near = np.pad(shapes != 0, ((1, 1), (0, 0)))
        shapes[~(near[:-2] | near[1:-1] | near[2:])] = np.nan
        for sign, colour in ((weights > 0, canvas.BLUE), (weights < 0, canvas.ORANGE)):
            ax.plot(x[shown], shapes[np.ix_(shown, sign)], color=colour, linewidth=0.8, alpha=0.7)
    ax.plot(x[shown], whole.evaluate(inputs)[shown], color="k", linewidth=1.8)
    ax.axhline(0, color="0.75", linewidth=0.6, zorder=0)
    title = f"{canvas.short(term.label, 26)}, {active.sum()} node{'s' * (int(active.sum()) != 1)}"
    canvas.name_axes(ax, ruler.mark(ax.xaxis, variable.label), label, title)
