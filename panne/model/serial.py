"""The autocorrelation of the residuals, along a time or within groups."""

from typing import Any

import numpy as np
import pandas as pd

from panne.design.arrays import Array, Design
from panne.engines.autocorrelation import is_time
from panne.engines.ordinary import dense
from panne.engines.solution import Solution
from panne.inference.linear import diagonal
from panne.model.fitted import FittedModel

_MOST_LAGS = 40


def sequence(model: FittedModel, design: Design) -> tuple[Array, Array] | None:
    """Return each row's series and time, if there are any; groups alone keep the rows' order."""
    grouped = {own.term.kind: own for own in reversed(design.grouped)}
    if own := grouped.get("ar", grouped.get("curve")):
        return own.keys, own.values[:, 0]
    variables = zip(model.spec.variables, design.columns, strict=True)
    times = [x for variable, x in variables if is_time(variable) and not variable.levels]
    names = model.spec.ordinary_names
    for variable in model.spec.ordinary_variables:
        if is_time(variable) and variable.label in names:
            times.append(dense(design.ordinary[:, [names.index(variable.label)]])[:, 0])
    if grouped:
        finest = max(design.grouped, key=lambda own: len(np.unique(own.keys)))
        return finest.keys, times[0] if times else np.arange(design.rows, dtype=float)
    times = [x for x in times if len(np.unique(x)) > design.rows / 2]
    return (np.zeros(design.rows, int), times[0]) if times else None


def _correlations(series: Array, values: Array, lags: int) -> tuple[Array, Array]:
    values = values - values.mean()
    pairs = [(values[k:] * values[:-k])[series[k:] == series[:-k]] for k in range(1, lags + 1)]
    counts = np.array([len(products) for products in pairs])
    sums = np.array([products.sum() for products in pairs])
    return sums / np.maximum(counts, 1) / (np.mean(values**2) + 1e-300), counts


def _expected(
    solution: Solution, design: Design, pooling: Any, series: Array, times: Array, lags: int
) -> Array:
    """Return the correlations of the noise, less what the groups' fitted effects take from them."""
    covariances, same = (
        np.eye(1, lags + 1)[0],
        [series[k:] == series[: len(series) - k] for k in range(lags + 1)],
    )
    for effect in (own for own in solution.random if own.ends is not None):
        share = 1 - solution.details["dispersion"] / solution.scale
        for k in range(1, lags + 1):
            gaps = (times[k:] - times[:-k])[same[k]] / effect.step
            covariances[k] = share * np.mean(effect.correlations[0, 0] ** gaps)
    family, posterior = solution.family, solution.posterior
    if posterior and posterior.effects and family and solution.scale > 0:
        eta = solution.linear_predictor(design)
        weight = design.prior_weights() * family.mean_slope(eta) ** 2 / solution.scale
        weight /= family.variance(family.mean(eta)) + 1e-300
        fitted = diagonal(np.sqrt(weight)) @ solution.random_matrix(design)
        fitted = pooling @ fitted @ posterior.effects.own
        for k in range(lags + 1):
            covariances[k] -= np.mean((fitted[k:] * fitted[: len(series) - k]).sum(axis=1)[same[k]])
    return (covariances[1:] / max(covariances[0], 1e-3)).clip(-1, 1)


def autocorrelation(model: FittedModel, design: Design, residuals: Array) -> pd.DataFrame | None:
    """Tabulate the correlation of residuals some times apart, and what the model expects."""
    from scipy.sparse import csr_array

    if (found := sequence(model, design)) is None:
        return None
    order = np.lexsort(found[::-1])
    series, times = found[0][order], found[1][order]
    starts = np.flatnonzero(np.append(True, (np.diff(series) != 0) | (np.diff(times) != 0)))
    sizes = np.diff(starts, append=len(order))
    pooling = csr_array((sizes.repeat(sizes) ** -0.5, order, np.append(starts, len(order))))
    values = pooling @ residuals
    series, times = series[starts], times[starts]
    longest = np.unique(series, return_counts=True)[1].max()
    if (lags := int(min(_MOST_LAGS, longest - 1, max(len(values) // 4, 1)))) < 1:
        return None
    correlation, pairs = _correlations(series, values, lags)
    expected = _expected(model.solution, design, pooling, series, times, lags)
    # Bartlett's variance, for correlations that fall off as the model expects.
    reach = 1.96 * np.sqrt((1 + 2 * np.append(0, np.cumsum(expected**2)[:-1])) / pairs)
    columns = {"correlation": correlation, "expected": expected, "pairs": pairs}
    table = pd.DataFrame({"lag": np.arange(1, lags + 1), **columns})
    return table.assign(lower=expected - reach, upper=expected + reach)
