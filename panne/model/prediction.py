"""Running a fitted model on other rows."""

import numbers
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from panne.design.arrays import Array, Design
from panne.design.by_levels import own_rows
from panne.design.distributed import map_rows
from panne.design.spec import Replayed
from panne.engines.bases.levels import Levels
from panne.errors import OptionError, check_choice
from panne.model.coverage import margins
from panne.model.extrapolation import check_range
from panne.model.fitted import FittedModel

EXTRAPOLATIONS = ("hold", "linear", "raise")


def check_level(level: Any) -> None:
    """Raise an `OptionError` unless `level` is a confidence level."""
    if not isinstance(level, numbers.Real) or not 0 < float(level) < 1:
        raise OptionError(f"level must be between 0 and 1, such as 0.95; got {level!r}.")


def replay(
    model: FittedModel, data: Any, extrapolate: str = "hold", unseen: str = "warn"
) -> Replayed:
    """Read the columns that the kept terms need, and deal with values that the fit did not have."""
    check_choice("extrapolate", extrapolate, EXTRAPOLATIONS)
    replayed = model.spec.replay(data, terms=model.kept, functions=model.call.functions)
    check_range(model, replayed, extrapolate)
    model.check_unseen(replayed, unseen)
    return replayed


def spread_out(complete: Array, values: Array) -> Array:
    """Give every row of the data its value, or NaN if it was not `complete`."""
    if len(values) == len(complete):
        return values
    full = np.full((len(complete), *values.shape[1:]), np.nan)
    full[complete] = values
    return full


def label_rows(labels: Any, complete: Array, index: pd.Index) -> pd.Series:
    """Give every row of the data its class, or a missing value if it was not `complete`."""
    series = pd.Series(labels, name="class").set_axis(np.flatnonzero(complete))
    if not complete.all():
        series = series.convert_dtypes() if series.dtype.kind in "biu" else series
        series = series.reindex(range(len(complete)))
    return series.set_axis(index)


def noise_terms(model: FittedModel) -> list[int]:
    """Return the terms, kept or not, whose variables the size of the noise depends on."""
    variables = set() if model.inferred.noise is None else model.inferred.noise.variables
    return [j for j, term in enumerate(model.spec.terms) if variables & set(term.columns)]


def lazily(
    model: FittedModel,
    data: Any,
    function: Callable[..., Any],
    *arguments: Any,
    extra: Any = None,
    with_noise: bool = False,
) -> Any:
    """Apply ``function(model, partition, *arguments)`` to a Dask frame, when it is computed.

    Only the columns of the kept terms are read, and the column `extra` if the frame has it.
    The workers cannot examine the noise, so `with_noise` does that first, and reads its columns.
    """
    bases = [model.solution.components[position].basis for position in model.kept]
    know_range = all(margins(basis) or isinstance(basis, Levels) for basis in bases)
    # The workers need none of the fitted rows.
    record = replace(model.record, solution=model.inferred) if with_noise else model.record
    light = FittedModel(record, statistics={} if know_range else {"coverage": model.coverage})
    columns = model.spec.columns(model.kept)
    optional = [extra] if isinstance(extra, str) else []
    optional += model.spec.columns(noise_terms(model)) if with_noise else []
    columns += [c for c in dict.fromkeys(optional) if c in data.columns and c not in columns]
    meta = function(light, data._meta, *arguments)
    return map_rows(data, partial(_on_partition, function, light, arguments, meta), meta, columns)


def _on_partition(
    function: Callable[..., Any], model: FittedModel, arguments: Any, meta: Any, part: Any
) -> Any:
    result = function(model, part, *arguments)
    # A worker's copy of the model lacks the response's unused categories.
    is_categorical = meta.ndim == 1 and isinstance(meta.dtype, pd.CategoricalDtype)
    return result.cat.set_categories(meta.cat.categories) if is_categorical else result


def term_effects(model: FittedModel, design: Design, extend: bool = False) -> dict[str, Array]:
    """Split the linear predictor by term, leaving out the intercept and the offset."""
    coefficients, effects = np.nan_to_num(model.solution.coefficients), {}
    for label, start, stop in model.spec.ordinary_terms:
        if label != "Intercept":
            effects[label] = design.ordinary[:, start:stop] @ coefficients[start:stop]
    effects.update({term.label: np.zeros(design.rows) for term in design.terms})
    rows = own_rows(design)
    for position in model.kept:
        label, own = design.terms[position].label, rows[position]
        effect = model.solution.own_effect(design, position, own, extend)
        if isinstance(own, slice):
            effects[label] = effect  # which may have a column for each class
        else:
            effects[label][own] = effect
    effects.update({e.term.label: e.effect(own) for e, own in model.solution.grouped(design)})
    return effects
