"""The terms that move each prediction most."""

from collections.abc import Iterable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from panne.design.arrays import Array, Design
from panne.design.frames import Table
from panne.design.ordinary import check_width
from panne.design.spec import Spec, Variable
from panne.model import lookup, prediction, units
from panne.model.fitted import FittedModel
from panne.options import check_integer


def term_variables(model: FittedModel) -> dict[str, list[Variable]]:
    """Return the variables of each term that is not dropped. The levels of ``by=`` are one term."""
    spec, start = model.spec, 0
    labels = [label for label, first, stop in spec.ordinary_terms for _ in range(first, stop)]
    terms: dict[str, list[Variable]] = {}
    for block in spec.ordinary_blocks:
        if block:
            terms.setdefault(labels[start], []).extend(spec.ordinary_variables[a] for a, _ in block)
        start += check_width([block], spec.ordinary_variables)
    for label, (position, *_) in lookup.by_stem(spec, model.kept).items():
        term = spec.terms[position]
        columns = term.columns if term.by is None else (*term.columns, term.by)
        terms[label] = [spec.variables[column] for column in columns]
    return terms | {each.term.label: [*each.factors, *each.variables] for each in spec.grouped}


def data_columns(spec: Spec, variables: Iterable[Variable]) -> list[str]:
    """Name the columns of the data that some variables are computed from."""
    return list({name: None for each in variables for name in units.sources(spec, each)})


def _effects(model: FittedModel, design: Design, extend: bool = False) -> dict[str, Any]:
    """Return each term's effect, with the levels of ``by=`` added up."""
    effects: dict[str, Any] = prediction.term_effects(model, design, extend)
    for label, positions in lookup.by_stem(model.spec, model.kept).items():
        effects[label] = sum(effects[model.spec.terms[position].label] for position in positions)
    return effects


def column_importance(model: FittedModel) -> dict[str, float]:
    """Return the standard deviation of each column's effect; a term's columns share it equally."""
    design = model.rows(None, "Importance")[0]
    totals: dict[str, Array] = {}
    effects, weights = _effects(model, design), design.prior_weights()
    for label, variables in term_variables(model).items():
        for name in (names := data_columns(model.spec, variables)):
            totals[name] = totals.get(name, 0.0) + effects[label] / len(names)
    average = partial(np.average, axis=0, weights=weights)
    return {name: np.sqrt(average((x - average(x)) ** 2).mean()) for name, x in totals.items()}


def explain(model: FittedModel, data: Any, top: int, extrapolate: str) -> pd.DataFrame:
    """Rank each row's terms by the size of their centred effects."""
    check_integer("top", top, 1, 10**6)
    spec, terms = model.spec, term_variables(model)
    data = model.collect_frame(data)
    design, complete, index, *_ = prediction.replay(model, data, extrapolate)
    merged = _effects(model, design, extrapolate == "linear")
    averages = model.ordinary_means[""] * np.nan_to_num(model.solution.coefficients)
    for label, start, stop in spec.ordinary_terms:
        if label in terms:
            merged[label] -= averages[start:stop].sum()
    effects = np.array([merged[label] for label in terms]).reshape(len(terms), design.rows).T
    ranked = np.argsort(-np.abs(effects), axis=1, kind="stable")[:, :top]
    count, rows = ranked.shape[1], np.flatnonzero(complete)
    shape = len(index), count
    labels, values = np.full(shape, None), np.full(shape, None)
    frame = Table(data).select(names := spec.columns(model.kept)).set_axis(names, axis=1)
    for place, (label, variables) in enumerate(terms.items()):
        row, rank = np.nonzero(ranked == place)
        labels[rows[row], rank] = label
        values[rows[row], rank] = _values(frame[data_columns(spec, variables)].iloc[rows[row]])
    columns = {
        "row": index.to_flat_index().repeat(count),
        "rank": np.tile(np.arange(1, count + 1), len(index)),
        "term": labels.ravel(),
        "value": pd.Series(values.ravel(), dtype=object),
        "effect": prediction.spread_out(complete, np.take_along_axis(effects, ranked, 1)).ravel(),
    }
    return pd.DataFrame(columns)


def _values(frame: pd.DataFrame) -> Array:
    """Return one column as it is, and several as tuples."""
    if frame.shape[1] == 1:
        return frame.iloc[:, 0].to_numpy(object)
    return np.fromiter(map(tuple, frame.to_numpy(object)), object, len(frame))
