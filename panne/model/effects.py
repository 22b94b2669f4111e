"""Tables of one term at a time: its grid, its effect and its nodes."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from panne.design.arrays import Array
from panne.design.by_levels import gaps_of
from panne.design.gaps import spread
from panne.design.spec import Spec, Variable
from panne.engines.bases.gaps import Gapped
from panne.engines.bases.nodes import LINEAR, REPEAT, Nodes
from panne.engines.solution import Component, Solution
from panne.errors import OptionError
from panne.model import coverage
from panne.model.fitted import FittedModel
from panne.model.units import Axis, sources
from panne.options import check_integer

type Columns = dict[str, Array]
type Points = tuple[list[Array], list[Array]]
_POINTS = {1: 200, 2: 48, 3: 40}  # along each axis, by the number of variables
_MAP_POINTS = 80
_RESERVED = ("effect", "slope", "se", "lower", "upper", "supported", "class")
_RESERVED_IN_BINS = ("residual", "rows", "exposure")


def active(component: Component) -> Array:
    """Mark the nodes that take part in a component's function."""
    return np.any(component.weights != 0, axis=tuple(range(1, component.weights.ndim)))


def column_name(variable: Variable | Axis, binned: bool = False) -> str:
    """Name a variable's column, clear of the table's own."""
    return variable.label + "_" * (variable.label in _RESERVED + _RESERVED_IN_BINS * binned)


def axes_of(model: FittedModel, position: int, own_units: bool = False) -> list[Axis]:
    """Return a term's variables as they are or, where that is possible, as their columns."""
    spec, axes = model.spec, []
    for column in spec.terms[position].columns:
        variable = spec.variables[column]
        axis = Axis.of(model, variable, sources(spec, variable) if own_units else ())
        axes.append(axis if axis.is_invertible else Axis.of(model, variable))
    distinct = len({axis.label for axis in axes}) == len(axes)
    return axes if distinct or not own_units else axes_of(model, position)


def effect_table(
    model: FittedModel,
    positions: list[int],
    points: int | None = None,
    values: Any = None,
    columns: Callable[[int, list[Array], list[Array]], Columns] | None = None,
    axes: Sequence[Axis] | None = None,
    gap: bool = True,
) -> pd.DataFrame:
    """Tabulate `columns`, by default the effect alone, over the grid of each term.

    It is given a term's position, its inputs, and the numbers of the `axes` that show them.
    With `gap`, a grid ends with a row of missing values if those have an effect.
    """
    # The terms are the levels of one ``by=`` if there are several, and share their variables.
    first, frames = model.spec.terms[positions[0]], []
    axes = axes_of(model, positions[0]) if axes is None else axes
    chosen = None if values is None else given(axes, values)
    by = None if first.by is None or first.by_level is None else model.spec.variables[first.by]
    levels: Any = by and by.decode([model.spec.terms[position].by_level for position in positions])
    for place, position in enumerate(positions):
        numbers, inputs = chosen or spaced(axes, grid(model, position, points), points)
        if gap and chosen is None and first.has_gap_effect:
            numbers, inputs = ([np.append(x, np.nan) for x in own] for own in (numbers, inputs))
        if gap and chosen is None:
            binned = model.solution.components[position].binned_gaps
            numbers, inputs = (_with_gap_bins(own, binned) for own in (numbers, inputs))
        frame = frame_of(axes, numbers)
        if by is not None:
            frame[column_name(by)] = levels[np.full(len(frame), place)]
        if columns is None:
            frame = _with_effect(model, frame, model.solution.components[position].evaluate(inputs))
        else:
            frame = frame.assign(**columns(position, inputs, numbers))
        if len(inputs) == 2 or first.kind:
            gaps = gaps_of(inputs)
            near = coverage.is_near(first, model.coverage[position], [x[~gaps] for x in inputs])
            frame["supported"] = np.resize(spread(near, gaps, True), len(frame))
        frames.append(frame)
    return pd.concat(frames, ignore_index=True)


def _with_gap_bins(points: list[Array], binned: list[bool]) -> list[Array]:
    """Append to a pair's grid, for each number with a bin for gaps, the other's values in it."""
    parts = [[x] for x in points]
    for side in np.flatnonzero(binned):
        other = pd.unique(points[1 - side])
        parts[side].append(np.full(len(other), np.nan))
        parts[1 - side].append(other)
    return list(map(np.concatenate, parts))


def frame_of(axes: Sequence[Axis], numbers: Sequence[Array]) -> pd.DataFrame:
    """Tabulate some points as users know them."""
    return pd.DataFrame({column_name(a): a.values(x) for a, x in zip(axes, numbers, strict=True)})


def grid(model: FittedModel, position: int, points: int | None = None) -> list[Array]:
    """Span a term's fitted range. With two variables, the second changes fastest."""
    return mesh(grid_axes(model, position, points))


def mesh(axes: Sequence[Array]) -> list[Array]:
    """Return every combination of some values."""
    return [axis.ravel() for axis in np.meshgrid(*axes, indexing="ij")]


def grid_axes(model: FittedModel, position: int, points: int | None = None) -> list[Array]:
    """Return the values of each variable in a term's grid."""
    term, covered = model.spec.terms[position], model.coverage[position]
    if len(term.columns) > 2 and not term.kind:
        raise OptionError(f"{term.label} has more than two variables; give their values=.")
    count = _POINTS[len(term.columns)] if points is None else points
    check_integer("points", count, 2, round(10 ** (6 / len(term.columns))))
    if points is None and term.kind in ("te", "isotropic") and len(term.columns) == 2:
        count = _MAP_POINTS
    component = model.solution.components[position].known
    whole = np.column_stack([covered.lower, covered.upper])
    axes = []
    for levels, (low, high) in zip(term.levels, whole if points else covered.core, strict=True):
        if term.period is not None:
            high = max(high, low + term.period)
        axes.append(np.arange(levels) if levels else np.linspace(low, high, count))
    if points is None and len(axes) == 3:
        axes[2] = coverage.slices(covered)
    if points is None and isinstance(component.basis, Nodes):
        ends = whole[whole <= axes[0][-1]] if term.period else whole  # later turns add nothing
        axes = [np.union1d(_refined(axes[0], component.basis.take(active(component))), ends)]
    truths = [axis.is_boolean for axis in axes_of(model, position)]
    return [np.array([0.0, 1.0]) if truth else x for x, truth in zip(axes, truths, strict=True)]


def spaced(axes: Sequence[Axis], inputs: list[Array], points: int | None) -> Points:
    """Return a grid's numbers on the axes, and its inputs; `points` are even on the axes."""
    numbers, inputs = list(inputs), list(inputs)
    for k, axis in enumerate(axes):
        if axis.is_transformed:
            distinct, places = np.unique(inputs[k], return_inverse=True)
            own = axis.backward(distinct)
            own = np.linspace(own[0], own[-1], len(own)) if points else own
            if own[0] > own[-1]:  # a falling transform
                own, distinct = own[::-1], distinct[::-1]
            numbers[k], inputs[k] = own[places], (axis.inputs(own) if points else distinct)[places]
    return numbers, inputs


def _refined(x: Array, nodes: Nodes) -> Array:
    """Add points where an even grid would cut corners off narrow nodes, and skirt the repeats."""
    repeats = nodes.take(nodes.kinds == REPEAT)
    narrow = nodes.take((nodes.widths < 12 * (x[1] - x[0])) & (nodes.kinds != REPEAT))
    extra = np.unique(narrow.centers[:, None] + narrow.widths[:, None] * np.linspace(-0.5, 0.5, 9))
    x = np.union1d(x, extra[(extra > x[0]) & (extra < x[-1])])
    return x + repeats.combine([x], repeats.widths)


def given(axes: Sequence[Axis], values: Any) -> Points:
    """Read a user's points: their numbers on the axes, and the term's inputs there."""
    names = [axis.label for axis in axes]
    if not isinstance(values, Mapping | pd.DataFrame):
        values = {names[0]: values}
    if any(name not in values for name in names):
        raise OptionError(f"values must hold {' and '.join(map(repr, names))}.")
    numbers = [axis.numbers(values[axis.label]) for axis in axes]
    if len({len(x) for x in numbers}) > 1 or any(np.isinf(x).any() for x in numbers):
        raise OptionError("values must be finite, and equally many for each variable.")
    return numbers, [axis.inputs(x) for axis, x in zip(axes, numbers, strict=True)]


def _with_effect(model: FittedModel, frame: pd.DataFrame, effect: Array) -> pd.DataFrame:
    if effect.ndim == 1:
        return frame.assign(effect=effect)
    classes = model.spec.decode_classes(np.arange(effect.shape[1]).repeat(len(frame)))
    frame = pd.concat([frame] * effect.shape[1], ignore_index=True)
    return frame.assign(**{"class": classes, "effect": effect.T.ravel()})


def node_table(spec: Spec, solution: Solution, positions: list[int]) -> pd.DataFrame:
    """List the active nodes of some kept terms."""
    frames = [_nodes_of(spec, solution.components[j], j) for j in positions]
    first = ["term", "kind", "center", "width", "weight"]
    if not frames:
        return pd.DataFrame(columns=first).astype(dict.fromkeys(first[2:], float))
    table = pd.concat(frames, ignore_index=True)
    return table.reindex(columns=list(dict.fromkeys([*first, *table])))


def _nodes_of(spec: Spec, component: Component, position: int) -> pd.DataFrame:
    term, basis = spec.terms[position], component.basis
    assert basis is not None
    if isinstance(basis, Gapped):
        own = {"term": term.label, "kind": "gap", "mean": component.means[-1:]}
        known = [_nodes_of(spec, component.known, position)] if basis.known is not None else []
        return pd.concat([*known, pd.DataFrame(own | {"weight": component.weights[-1:]})])
    table: dict[str, Any] = {"term": term.label, **basis.table(), "mean": component.means}
    variables = [spec.variables[column] for column in term.columns]
    if isinstance(basis, Nodes) and basis.period is None:
        free = basis.kinds == LINEAR
        table["lower"] = np.where(free, basis.minimum, basis.lower)
        table["upper"] = np.where(free, basis.maximum, basis.upper)
    if term.levels == (len(component.weights),):
        table["level"] = np.asarray(variables[0].decode(np.arange(term.levels[0])), object)
        table["kind"] = np.where(pd.isna(table["level"]), "gap", table["kind"])
    for variable, suffix in zip(variables, ("", "_2", "_3"), strict=False):
        if variable.is_time and np.isfinite(table.get(f"center{suffix}", np.nan)).all():
            end = variable.decode(table[f"center{suffix}"] + table[f"width{suffix}"])
            for name in {f"center{suffix}", f"lower{suffix}", f"upper{suffix}"} & table.keys():
                table[name] = variable.decode(table[name])
            table[f"width{suffix}"] = end - table[f"center{suffix}"]
    weights = component.weights.reshape(len(component.weights), -1)
    frames = [pd.DataFrame({**table, "weight": w})[w != 0] for w in weights.T]
    if component.weights.ndim == 2:
        classes = spec.decode_classes(np.arange(len(frames)))
        frames = [f.assign(**{"class": label}) for f, label in zip(frames, classes, strict=True)]
    return pd.concat(frames)
