"""Predictions of a regression, with their intervals."""

import contextlib
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from panne.design.arrays import Array, Design
from panne.design.frames import Table, is_dask
from panne.design.rows import given_weights
from panne.engines.solution import Solution
from panne.errors import DataError, OptionError, check_choice
from panne.inference import bands
from panne.inference.predictive import predictive
from panne.model import prediction, scales, single_row
from panne.model.fitted import FittedModel


@dataclass(frozen=True)
class Request:
    """The arguments of `predict`, but the data."""

    type: str
    interval: str | None
    level: float
    weights: Any
    extrapolate: str
    unseen: str = "warn"

    def check(self, model: FittedModel) -> None:
        """Raise an `OptionError` unless the model can answer this."""
        check_choice("type", self.type, ("response", "link", "terms", "class"))
        check_choice("extrapolate", self.extrapolate, prediction.EXTRAPOLATIONS)
        check_choice("unseen", self.unseen, ("warn", "raise"))
        prediction.check_level(self.level)
        family = model.family
        if self.type == "class" and not family.is_binary:
            raise OptionError(
                f'type="class" needs the binomial family; this model is {family.name}.'
            )
        if self.weights is not None and self.interval != "prediction":
            raise OptionError('weights matter only for interval="prediction".')
        if self.interval is None:
            return
        check_choice("interval", self.interval, ("confidence", "prediction"))
        if self.type not in ("response", "link"):
            raise OptionError(
                f'There is no interval for type="{self.type}"; partial_dependence gives a '
                "term's band."
            )
        if self.interval == "prediction" and not family.has_distribution:
            raise OptionError(
                "One quantile gives no prediction interval; fit its two ends, such as tau=0.025 "
                "and tau=0.975."
            )
        if (
            self.interval == "prediction"
            and self.type == "link"
            and model.family.link != "identity"
        ):
            raise OptionError('A prediction interval is for the response; use type="response".')


def predict(model: FittedModel, data: Any, request: Request) -> Any:
    """Answer a request for the fitted rows, a frame or, lazily, a Dask frame."""
    request.check(model)
    plain = request.type in ("response", "link") and request.interval is None
    if plain and (one := single_row.linear_predictor(model, data)) is not None:
        fit = np.array([one]) if request.type == "link" else model.family.mean(np.array([one]))
        return pd.Series(fit, data.index, name="fit", copy=False)
    if is_dask(data):
        if np.ndim(request.weights):
            raise OptionError("With a Dask frame, weights must be a column's name or one number.")
        column = model.spec.weights_name if request.weights is None else request.weights
        with_noise = request.interval is not None
        return prediction.lazily(model, data, predict, request, extra=column, with_noise=with_noise)
    if request.interval == "prediction":
        data = model.collect_frame(data, request.weights)
    if data is None:
        design, index = model.rows(None, "Prediction")
        complete = np.ones(design.rows, bool)
    else:
        replayed = prediction.replay(model, data, request.extrapolate, request.unseen)
        design, index, complete = replayed.design, replayed.index, replayed.complete
    solution, extend = (
        model.inferred if request.interval else model.solution,
        request.extrapolate == "linear",
    )
    if request.type == "terms":
        columns = prediction.term_effects(model, design, extend)
        columns.update({} if design.offset is None else {"offset": design.offset})
    else:
        eta = solution.linear_predictor(design, extend)
        if request.type == "class":
            return _classes(model, model.family.mean(eta) > 0.5, complete, index)
        if request.interval is None:
            values = eta if request.type == "link" else model.family.mean(eta)
            return pd.Series(prediction.spread_out(complete, values), index, name="fit", copy=False)
        se = bands.prediction_se(solution, design, extend)
        reach = bands.reach(df := bands.prediction_df(solution, design, se, extend), request.level)
        columns = scales.interval(solution, eta, se, reach, request.type)
        if request.interval == "prediction":
            weights, noise = noise_of(model, data, request.weights, design, complete, index, eta)
            columns.update(_for_responses(model, columns, weights, noise, request.level, df))
    full = {name: prediction.spread_out(complete, values) for name, values in columns.items()}
    return pd.DataFrame(full, index)


def _classes(model: FittedModel, events: Array, complete: Array, index: pd.Index) -> pd.Series:
    codes = events.astype(int)
    labels = codes if model.spec.classes is None else model.spec.decode_classes(codes)
    return prediction.label_rows(labels, complete, index)


def _weights(
    model: FittedModel, data: Any, weights: Any, design: Design, complete: Array, index: pd.Index
) -> Array:
    if weights is None and (data is None or model.call.weights is None):
        return design.prior_weights()
    advice = "the spread of new responses depends on their weights"
    weights = model.spec.weights_name if weights is None else weights
    if weights is None:
        raise DataError(f"The model is weighted, and {advice}; pass weights=.")
    if isinstance(weights, str):
        try:
            weights = Table(data).select([weights]).iloc[:, 0].array
        except DataError as error:
            message = f"The data have no column {weights!r}, and {advice}; pass weights=."
            raise DataError(message) from error
    elif np.size(weights) == 1 and not isinstance(weights, pd.Series):
        weights = np.repeat(weights, len(index))
    try:
        column = given_weights(weights, index, data is None or isinstance(data, pd.DataFrame))
    except DataError as error:
        raise DataError(f"weights must be one number, or one for each row. {error}") from error
    assert column is not None
    values = np.asarray(column.values, float)
    values = (values if column.missing is None else np.where(column.missing, np.nan, values))[
        complete
    ]
    if np.any(values < 0) or np.isinf(values).any():
        raise DataError("weights must be finite and not negative.")
    return np.where(values > 0, values, np.nan)


def noise_of(
    model: FittedModel,
    data: Any,
    weights: Any,
    design: Design,
    complete: Array,
    index: pd.Index,
    eta: Array,
) -> tuple[Array, Any]:
    """Return the weight of each new response, and the relative variance of its noise."""
    weights, noise = _weights(model, data, weights, design, complete, index), model.inferred.noise
    share = _open_share(model.solution, design)
    if noise is None:
        return weights, share
    design = with_terms(model, data, design, complete, prediction.noise_terms(model))
    return weights, share * noise.relative_variance(design, eta, weights)


def _open_share(solution: Solution, design: Design) -> Any:
    """Return the share of the noise that the last value of a series leaves open in a forecast."""
    for effect, rows in solution.grouped(design):
        if effect.ends is not None:
            serial = 1 - solution.details["dispersion"] / solution.scale
            return 1 - serial * effect.placed(rows)[1][:, 0] ** 2
    return 1.0


def with_terms(
    model: FittedModel, data: Any, design: Design, complete: Array, positions: list[int]
) -> Design:
    """Read the variables of some dropped terms too, if the data have them in all usable rows."""
    columns = list(design.columns)
    bare = replace(model.spec, ordinary_variables=(), ordinary_blocks=(), offsets=(), grouped=())
    for term, position in ((design.terms[j], j) for j in positions):
        own = [column for column in (*term.columns, term.by) if column is not None]
        if not all(len(columns[column]) for column in own):
            with contextlib.suppress(DataError):
                more = bare.replay(data, terms=[position], functions=model.call.functions)
                for column in own if more.complete[complete].all() else ():
                    columns[column] = more.design.columns[column][complete[more.complete]]
    return replace(design, columns=tuple(columns))


def _for_responses(
    model: FittedModel, columns: dict[str, Array], weights: Array, noise: Any, level: float, df: Any
) -> dict[str, Array]:
    mean, se, family, solution = columns["fit"], columns["se"], model.family, model.inferred
    if family.is_normal:
        reach, deviation = (
            bands.multiplier(solution, level),
            np.sqrt(solution.scale * noise / weights),
        )
        low, middle, high = (
            solution.noise.quantile(z) if solution.noise else z for z in (-reach, 0, reach)
        )
        # The share of the error that few groups tell poorly lengthens it.
        share = se**2 / (se**2 + deviation**2 + 1e-300)
        se = se * (1 + share * (bands.reach(df, level) / reach - 1))
        return {
            "lower": mean + middle * deviation - np.hypot(reach * se, (middle - low) * deviation),
            "upper": mean + middle * deviation + np.hypot(reach * se, (high - middle) * deviation),
        }
    if family.is_binary and model.call.weights is None and len(mean) and np.all(weights == 1):
        raise OptionError(
            'One binary outcome has no useful prediction interval. Use interval="confidence" for '
            "its probability, or give numbers of trials as weights=."
        )
    law = predictive(solution, mean, weights, se, noise)
    return {"lower": law.quantile((1 - level) / 2), "upper": law.quantile((1 + level) / 2)}
