"""Tables of several fitted models."""

from typing import Any

import numpy as np
import pandas as pd

from panne.design.snapshot import collect_frame
from panne.errors import DataError, OptionError, warn
from panne.model.nesting import Test, nested_test
from panne.model.statistics import deviance_explained
from panne.results.predictor import PredictorResult
from panne.results.regression import RegressionResult
from panne.results.several import SeveralResult
from panne.results.statistics import FitStatistics


def _has_likelihood(model: Any) -> bool:
    is_part = isinstance(model, PredictorResult)
    return isinstance(model, FitStatistics) and not is_part and not model.call.taus


def compare(*models: RegressionResult, **named: RegressionResult) -> pd.DataFrame:
    """Set regression models side by side.

    Parameters
    ----------
    *models, **named : RegressionResult
        Models of the same response in the same rows; keywords name them.

    Returns
    -------
    DataFrame
        One row per model. ``delta_aic`` and ``delta_bic`` are the distances from the best model.
        They are NaN, with a warning, if the likelihoods cannot be compared.
    """
    entries = {**{str(number): model for number, model in enumerate(models, 1)}, **named}
    if not entries or not all(map(_has_likelihood, entries.values())):
        raise OptionError("compare takes fitted regression models, each as one argument.")
    rows = {
        name: {
            "formula": model._model.call.formula,
            "family": model.family.name,
            "nobs": model.nobs,
            "terms": len(model.selected),
            "edf": model.edf,
            "deviance": model.deviance,
            "deviance_explained": deviance_explained(model.solution),
            **{key: getattr(model, key) for key in ("llf", "aic", "bic")},
        }
        for name, model in entries.items()
    }
    table = pd.DataFrame.from_dict(rows, orient="index").rename_axis("model")
    obstacle = _obstacle(list(entries.values()))
    if obstacle:
        warn(f"These models differ in {obstacle}, so their likelihoods cannot be compared.")
    for name in ("aic", "bic"):
        table[f"delta_{name}"] = np.nan if obstacle else table[name] - table[name].min()
    return table


def anova(*models: RegressionResult, data: Any = None) -> pd.DataFrame:
    """Test each of some nested models against the one before it.

    Parameters
    ----------
    *models : RegressionResult
        Two or more fits of the same rows and family, the smallest first.
    data : frame, optional
        The fitted rows, which loaded models need if their ordinary terms are written differently,
        as ``x`` and ``ns(x, 4)`` are.

    Returns
    -------
    DataFrame
        One row per model: ``formula``, ``edf``, ``df_resid`` and ``deviance``, and from the second
        on ``statistic``, ``df``, ``p_value`` and the kind of ``test``.
    """
    if len(models) < 2 or not all(map(_has_likelihood, models)):
        raise OptionError("anova takes two or more fitted regression models, each as one argument.")
    families = {(type(m), m.family.name, m.family.link, m.family.measure) for m in models}
    if len(families) > 1:
        raise OptionError("These models differ in their family or link, so they are not nested.")
    if obstacle := _obstacle(list(models)) or _other_weights(models):
        raise DataError(
            f"These models differ in {obstacle}, so they cannot be tested against each other. Fit "
            "them to the same complete rows, as dropna gives them."
        )
    pairs = zip(models, models[1:], strict=False)
    if isinstance(models[0], SeveralResult):
        _check_labels(models)
    data = collect_frame(data)
    tests = [nested_test(small._model, large._model, data) for small, large in pairs]
    table = pd.DataFrame([Test(np.nan, np.nan, np.nan, ""), *tests])
    for place, name in enumerate(("formula", "edf", "df_resid", "deviance")):
        table.insert(place, name, [getattr(model, name) for model in models])
    return table.set_axis(pd.RangeIndex(1, len(models) + 1, name="model"))


def _check_labels(models: tuple[Any, ...]) -> None:
    """Refuse ordinary terms that differ in spelling, which one predictor cannot hand to another."""
    for small, large in zip(models, models[1:], strict=False):
        if lacking := small.params.dropna().index.difference(large.params.dropna().index).tolist():
            raise OptionError(
                f"Only the smaller model has {lacking[0]}. With several predictors, the larger "
                "must have all its coefficients under the same names."
            )


def _other_weights(models: tuple[RegressionResult, ...]) -> str:
    totals = [m._model.rows()[0].prior_weights().sum() for m in models if m._model.has_rows]
    weighted = {model.call.weights is not None for model in models}
    return "their weights" * (len(weighted) > 1 or not np.allclose(totals, totals[:1], 1e-9, 0))


def _obstacle(models: list[RegressionResult]) -> str:
    traits: dict[str, set[object]] = {
        "their response": {model.spec.response for model in models},
        "their number of rows": {model.nobs for model in models},
        "their rows": {_responses(model) for model in models if model._model.has_rows},
        "the kind of their families": {model.family.measure for model in models},
    }
    return next((name for name, values in traits.items() if len(values) > 1), "")


def _responses(model: RegressionResult) -> bytes:
    """Identify the fitted rows by their responses, in whatever order they came."""
    return (np.sort(model._model.rows()[0].response) + 0.0).tobytes()
