"""The coefficients and the measures of fit of a regression."""

import numpy as np
import pandas as pd

from panne.engines.solution import Solution
from panne.inference import bands
from panne.model.fitted import FittedModel


def event(model: FittedModel) -> str | None:
    """Name the outcome whose probability is modelled, if the response is binary."""
    classes, outcome = model.spec.classes, model.spec.outcome
    shares = outcome.kind == "number" and model.call.weights is not None
    if classes is None or model.spec.role != "binary":
        return None
    if outcome.expression.startswith("cbind(") or (shares and classes == (0, 1)):
        return None
    return f"{model.spec.response} = {classes[1]}"


def estimates(model: FittedModel) -> pd.Series:
    """Return the ordinary coefficients by name."""
    names = pd.Index(model.spec.ordinary_names, name="term", dtype=str)
    return pd.Series(model.solution.coefficients, names, name="estimate", copy=True)


def coefficient_table(model: FittedModel) -> pd.DataFrame:
    """Return the ``estimate``, ``se``, ``statistic`` and ``p_value`` of each ordinary column."""
    params, root = estimates(model), bands.coefficient_root(model.inferred)
    unit = np.abs(root).max(initial=0.0) or 1.0  # so that a huge response's squares are finite
    se = pd.Series(np.linalg.norm(root / unit, axis=1) * unit, params.index).where(params.notna())
    statistic = params / se
    p_value = bands.p_value(bands.coefficient_df(model.inferred), statistic.to_numpy())
    return pd.DataFrame({"estimate": params, "se": se, "statistic": statistic, "p_value": p_value})


def deviance_explained(solution: Solution) -> float:
    """Return the share of the null deviance that the model removes."""
    deviance, null = float(solution.deviance), float(solution.null_deviance)
    return 1 - deviance / null if null > 0 else np.nan


def adjusted_rsquared(model: FittedModel) -> float:
    """Adjust `deviance_explained` for the effective degrees of freedom."""
    solution = model.solution
    df = float(solution.nobs - solution.edf)
    null_df = int(solution.nobs) - ("Intercept" in model.spec.ordinary_names)
    return 1 - (1 - deviance_explained(solution)) * null_df / df if df > 0 else np.nan


def parameters(model: FittedModel) -> float:
    """Count the edf, and each estimated parameter of the family, the dispersion included."""
    given, family = model.call.family, model.family
    estimated = given is not None and given.parameter is None and family.parameter is not None
    # The edf count the variance of ar(), which is the dispersion if there is no other noise.
    is_pure_series = family.is_normal and any(e.term.is_pure for e in model.solution.random)
    return float(model.solution.edf) + estimated + (family.estimates_scale and not is_pure_series)


def aic(model: FittedModel) -> float:
    """Return Akaike's criterion."""
    return float(-2 * model.solution.loglikelihood + 2 * parameters(model))


def bic(model: FittedModel) -> float:
    """Return Schwarz's criterion. A Cox model's sample size is its number of events."""
    solution = model.solution
    sample_size = solution.details.get("events", solution.nobs)
    return float(-2 * solution.loglikelihood + np.log(sample_size) * parameters(model))
