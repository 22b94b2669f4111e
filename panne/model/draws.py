"""Draws from the posterior of the mean, and of new responses."""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from panne.design.arrays import Array, Design, Term
from panne.errors import OptionError, check_choice
from panne.execution import generator
from panne.families.family import Law
from panne.inference.errors import Errors
from panne.inference.linear import Linear
from panne.inference.predictive import predictive
from panne.model import contrasts, omitted, prediction, responses
from panne.model.fitted import FittedModel
from panne.model.laws import noise_shape
from panne.options import check_integer

_MOST_DROPPED = 30  # that are drawn as functions; the sum of many more is close to white noise
_MOST_VALUES = 10**9


def draws(
    model: FittedModel, data: Any, n: int, seed: int, type: str, weights: Any, extrapolate: str
) -> pd.DataFrame:
    """Return a row for each row of the data, and a column for each draw."""
    check_choice("type", type, ("response", "link", "observation"))
    check_choice("extrapolate", extrapolate, prediction.EXTRAPOLATIONS)
    check_integer("n", n, 1, 10**7)
    check_integer("seed", seed, 0, 2**63)
    if type == "observation" and not model.family.has_distribution:
        raise OptionError(
            "A quantile regression assumes no distribution to draw observations from."
        )
    if weights is not None and type != "observation":
        raise OptionError('weights matter only for type="observation".')
    data = None if data is None else contrasts.as_table(model.collect_frame(data, weights)).data
    design, index, complete, dropped = _rows(model, data, extrapolate)
    if len(index) * n > _MOST_VALUES:
        raise OptionError(
            f"{n:,} draws of {len(index):,} rows are too many to hold; ask for fewer."
        )
    solution, extend, stream = model.inferred, extrapolate == "linear", generator(seed)
    linear = Linear.of_rows(design, [*model.kept, *dropped[:_MOST_DROPPED]], solution)
    errors = Errors(solution, linear, partial(omitted.in_prediction, model), extend)
    eta, scales = linear.value(solution, extend), errors.scale_draws(n, stream)
    white, common = _undrawn(model, dropped)
    shift = common * stream.standard_normal(n)
    if type == "observation":
        weights, noise = responses.noise_of(model, data, weights, design, complete, index, eta)
        noise = np.broadcast_to(noise, len(eta))
    values = np.empty((design.rows, n))
    for rows, columns, block in errors.draws(n, stream):
        if common:
            block += shift[columns]
        if white:
            block += white * stream.standard_normal(block.shape)
        block *= scales[columns]
        block += eta[rows, None]
        block = block if type == "link" else model.family.mean(block)
        if type == "observation":
            block = _observed(model, block, weights[rows], noise[rows], scales[columns], stream)
        values[rows, columns] = block
    names = pd.RangeIndex(n, name="draw")
    return pd.DataFrame(prediction.spread_out(complete, values), index, names, copy=False)


def _rows(
    model: FittedModel, data: Any, extrapolate: str
) -> tuple[Design, pd.Index, Array, list[int]]:
    """Read the rows, and rank the dropped terms whose columns they have by what these may hold."""
    sizes = [part.omitted_variance for part in model.solution.components]
    ranked = sorted((j for j, size in enumerate(sizes) if size), key=lambda j: -sizes[j])
    if data is None:
        design, index = model.rows(None, "A draw")
        return design, index, np.ones(design.rows, bool), [j for j in ranked if not model.keeps(j)]
    replayed = prediction.replay(model, data, extrapolate)
    present = contrasts.dropped_within(model, contrasts.as_table(data))
    dropped = [j for j in ranked if j in present]
    first, others = dropped[:_MOST_DROPPED], dropped[_MOST_DROPPED:]
    design = responses.with_terms(model, data, replayed.design, replayed.complete, first)
    read = [j for j in first if all(len(design.columns[c]) for c in _columns(design.terms[j]))]
    return design, replayed.index, replayed.complete, read + others * (read == first)


def _columns(term: Term) -> tuple[int, ...]:
    return term.columns if term.by is None else (*term.columns, term.by)


def _undrawn(model: FittedModel, dropped: list[int]) -> tuple[float, float]:
    """Return the deviation of the other dropped terms: those that vary by row, and the rest."""
    sizes = np.array([part.omitted_variance for part in model.solution.components])
    sizes[[*model.kept, *dropped[:_MOST_DROPPED]]] = 0.0
    white = sizes[dropped].sum()
    return float(np.sqrt(white)), float(np.sqrt(max(sizes.sum() - white, 0.0)))


def _observed(
    model: FittedModel,
    mean: Array,
    weights: Array,
    noise: Array,
    scales: Array,
    stream: np.random.Generator,
) -> Array:
    """Draw a response around each mean."""
    solution, known = model.inferred, np.isfinite(weights)[:, None]
    weights, noise = np.where(known, weights[:, None], 1.0), np.nan_to_num(noise, nan=1.0)[:, None]
    if model.family.is_normal:
        z: Array = stream.standard_normal(mean.shape) * scales
        if solution.noise is not None and len(solution.noise.scores):
            z = np.interp(z, *noise_shape(model))
        values = mean + z * np.sqrt(solution.scale * noise / weights)
    elif model.family.is_binary and np.all(weights == 1):
        values = 1.0 * (stream.random(mean.shape) < mean)
    elif isinstance(law := predictive(solution, mean, weights, 0.0, noise), Law):
        values = law.distribution.rvs(mean.shape, random_state=stream) * law.unit
        values = values * (stream.random(mean.shape) >= law.zero) if np.any(law.zero) else values
    else:
        values = law.quantile(stream.random(mean.shape))
    return values if known.all() else np.where(known, values, np.nan)
