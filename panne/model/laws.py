"""The distribution of new responses around the one predictor of a regression."""

from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtr, ndtri

from panne.design.arrays import Array
from panne.errors import OptionError, check_choice
from panne.estimation import read_taus
from panne.inference.predictive import predictive
from panne.model import prediction, responses
from panne.model.fitted import FittedModel
from panne.model.quantities import as_frame, replay_with_response

TYPES = ("quantile", "cdf", "z", "probability")


def _check(model: FittedModel, request: responses.Request, tau: Any) -> None:
    family, type = model.family, request.type
    if (tau is None) == (type == "quantile"):
        raise OptionError('tau= and type="quantile" go together.')
    if request.interval is not None:
        raise OptionError(f'A model with one predictor has no interval for type="{type}".')
    if type == "probability" and (model.spec.classes is None or not family.is_binary):
        raise OptionError(f'type="probability" needs classes; this model is {family.name}.')
    if type == "probability" and request.weights is not None:
        raise OptionError('weights do not matter for type="probability".')
    if not (family.has_distribution and family.has_mean):
        raise OptionError(f'type="{type}" needs a distribution, which {family.name} does not have.')
    check_choice("extrapolate", request.extrapolate, prediction.EXTRAPOLATIONS)


def noise_shape(model: FittedModel) -> tuple[Array, Array]:
    """Return normal scores, and the standardised noise of a Gaussian model at each."""
    noise = model.inferred.noise
    scores = np.concatenate([[-1e3], () if noise is None else noise.scores, [1e3]])
    return scores, scores if noise is None else np.array([noise.quantile(z) for z in scores])


def predict(model: FittedModel, data: Any, request: responses.Request, tau: Any) -> Any:
    """Answer a request for one of `TYPES`, taking the fitted mean as known."""
    _check(model, request, tau)
    data = model.collect_frame(data, request.weights)
    if data is None:
        design, index = model.rows(None, "Prediction")
        complete = np.ones(design.rows, bool)
    else:
        reader = replay_with_response if request.type in ("cdf", "z") else prediction.replay
        read = reader(model, data, request.extrapolate, request.unseen)
        design, index, complete = read.design, read.index, read.complete
    eta = model.solution.linear_predictor(design, request.extrapolate == "linear")
    mean, names = model.family.mean(eta), None
    if request.type == "probability":
        names = pd.Index(model.spec.classes, name="class")
        return as_frame({"fit": np.array([1 - mean, mean])}, names, complete, index)
    given = request.weights
    if given is None and data is not None and design.weights is not None:
        given = prediction.spread_out(complete, design.weights)  # the trials of cbind()
    weights, noise = responses.noise_of(model, data, given, design, complete, index, eta)
    law = predictive(model.inferred, mean, weights, 0.0, noise)
    if request.type == "quantile":
        shares = read_taus(tau if pd.api.types.is_list_like(tau) else [tau])
        names = pd.Index(shares, name="tau") if pd.api.types.is_list_like(tau) else None
        if model.family.is_normal:
            values = mean + np.outer(np.interp(ndtri(shares), *noise_shape(model)), law.deviation)
        else:
            values = np.array([law.quantile(share) for share in shares])
        return as_frame({"fit": values}, names, complete, index)
    ends = np.array([law.normal_scores(design.response, jitter) for jitter in (0.0, 1.0)])
    if model.family.is_normal:
        ends = np.interp(ends, *noise_shape(model)[::-1])
    is_step = ends[0] != ends[1]  # where a count's z-score is that of the middle of its step
    middle = np.where(is_step, ndtri(ndtr(ends).mean(axis=0)), ends[0])
    values = ndtr(ends.max(axis=0)) if request.type == "cdf" else middle
    return as_frame({"fit": values[None]}, None, complete, index)
