"""The tables and predictions of a classifier."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from panne.design.arrays import Array, Design
from panne.engines.bases.additive import Additive
from panne.engines.groupsam.calibration import per_class, probabilities
from panne.model import effects, prediction
from panne.model.fitted import FittedModel
from panne.options import check_integer


def classes(model: FittedModel) -> pd.Index:
    """Return the classes in the order of their codes."""
    codes = np.arange(len(model.solution.details["confusion"]))
    return pd.Index(model.spec.decode_classes(codes), name="class", tupleize_cols=False)


def confusion(model: FittedModel) -> pd.DataFrame:
    """Count the rows by their observed and their cross-validated class."""
    names = classes(model).rename("observed"), classes(model).rename("predicted")
    return pd.DataFrame(model.solution.details["confusion"], *names, copy=True)


def estimates(model: FittedModel) -> Any:
    """Return the ordinary coefficients, by class if there are more than two."""
    names = pd.Index(list(model.spec.ordinary_names))
    return _by_class(model, model.solution.coefficients, names, "estimate")


def _by_class(model: FittedModel, values: Array, index: pd.Index, name: str) -> Any:
    if values.ndim == 1:
        return pd.Series(values, index, name=name, copy=True)
    return pd.DataFrame(values, index, classes(model), copy=True)


def nodes(model: FittedModel) -> pd.DataFrame:
    """List the kernel landmarks, or the splines of each variable."""
    if model.call.method == "groupsam" or not model.kept:
        return effects.node_table(model.spec, model.solution, model.kept)
    tables = []
    for position in model.kept:
        term, whole = model.spec.terms[position], model.solution.components[position]
        assert isinstance(whole.basis, Additive)
        ends = np.cumsum([0, *whole.basis.sizes()])
        for j, (column, basis) in enumerate(zip(term.columns, whole.basis.parts, strict=True)):
            own = slice(ends[j], ends[j + 1])
            part = replace(whole, basis=basis, weights=whole.weights[own], means=whole.means[own])
            alone = replace(term, columns=(column,), levels=(term.levels[j],))
            spec = replace(model.spec, terms=(alone,))
            table = effects.node_table(spec, replace(model.solution, components=(part,)), [0])
            tables.append(table.assign(variable=model.spec.variables[column].label))
    return pd.concat(tables, ignore_index=True)


def predict(model: FittedModel, data: Any, type: str, extrapolate: str) -> Any:
    """Predict for the fitted rows or a frame in memory."""
    if data is None:
        design, index = model.rows(None, "Prediction")
        complete = np.ones(design.rows, bool)
    else:
        replayed = prediction.replay(model, data, extrapolate)
        design, index, complete = replayed.design, replayed.index, replayed.complete
    if type == "terms":
        return _terms(model, design, complete, extrapolate == "linear").set_axis(index)
    values = model.solution.linear_predictor(design, extrapolate == "linear")
    if type == "class":
        labels = model.spec.decode_classes(per_class(values).argmax(axis=1))
        return prediction.label_rows(labels, complete, index)
    if type in ("decision", "link"):
        return _by_class(model, prediction.spread_out(complete, values), index, "decision")
    chances = probabilities(values, model.solution.details["calibration"])
    if type == "response" and values.ndim == 1:
        chances = chances[:, 1]
    return _by_class(model, prediction.spread_out(complete, chances), index, "probability")


def _terms(model: FittedModel, design: Design, complete: Array, extend: bool) -> pd.DataFrame:
    parts, names = prediction.term_effects(model, design, extend), classes(model)
    width = len(names) if len(names) > 2 else 1
    values = np.zeros((design.rows, len(parts), width))
    for position, part in enumerate(parts.values()):
        values[:, position] = part if part.ndim == 2 else part[:, None]
    columns = pd.Index(list(parts))
    if width > 1:
        columns = pd.MultiIndex.from_product([columns.rename("term"), names])
    flat = values.reshape(design.rows, len(columns))
    return pd.DataFrame(prediction.spread_out(complete, flat), columns=columns)


def profile(
    model: FittedModel, position: int, axis: int, points: int | None = None
) -> pd.DataFrame:
    """Tabulate a group along one of its variables, with the others at typical values."""
    term, covered = model.spec.terms[position], model.coverage[position]
    check_integer("points", 100 if points is None else points, 2, 10**6)
    moving = np.linspace(covered.lower[axis], covered.upper[axis], points or 100)
    moving = np.arange(term.levels[axis]) if term.levels[axis] else moving
    values = {}
    for j, (column, levels) in enumerate(zip(term.columns, term.levels, strict=True)):
        x = moving if j == axis else np.full(len(moving), model.typical[column])
        variable = model.spec.variables[column]
        values[variable.label] = variable.decode(x.astype(np.intp) if levels else x)
    table = effects.effect_table(model, [position], values=values).copy()
    table.insert(0, "varies" + "_" * ("varies" in table), list(values)[axis])
    return table
