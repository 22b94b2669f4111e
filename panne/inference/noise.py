"""How the noise differs between rows, and what that does to the posterior.

The fit itself takes every row at its prior weight, so that it estimates the same thing when the
model is only roughly right. Its errors follow the real noise, which makes the posterior a sandwich.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from scipy.special import chdtri, ndtr, ndtri

from panne.design.arrays import Array, Design, InMemory, Partitions, Term
from panne.design.sums import Gathered, add
from panne.engines import default
from panne.engines.bases.gaps import Gapped
from panne.engines.bases.nodes import Nodes
from panne.engines.default.rows.copies import Smallest, hashed
from panne.engines.noise import NoiseModel, covariates
from panne.engines.ordinary import dense
from panne.engines.solution import Solution
from panne.families import Family
from panne.inference.bands import RowErrors, prediction_se
from panne.options import PanneOptions

_SAMPLE, _LEAST_ROWS = 10_000, 40
_MOST_ORDINARY, _MOST_LEVELS, _MOST_VARIABLES = 12, 100, 50
_MOST_HASHED = 8  # terms, and ordinary columns, that tell rows with one response apart
_MOST_DF = 10.0  # of a variance function, which would else follow single large residuals
_MOST_LEVERAGE = 0.7
_FLOOR = 0.05  # of the mean size, added to each residual's so that none is zero
_NOT_NORMAL = 0.01  # the level of Jarque and Bera's test
_MOST_FULL = 600  # sources of error, from which the sandwich scales each by itself


def _dispersion(solution: Solution) -> float:
    """Return the variance of a score over its weight, with the noise of any series."""
    is_series = any(effect.step for effect in solution.random)
    return solution.scale if is_series else solution.details["dispersion"]


def _alike(solution: Solution, sampled: int) -> float:
    """Return how many sampled rows of a series say as much about the noise as one other row."""
    square = max((e.correlations[0, 0] ** 2 for e in solution.random if e.step), default=0.0)
    return 1 + 2 * square / (1 - square + 1e-9) * sampled / solution.nobs


def _keys(design: Design) -> Array:
    """Hash each row, in a way that the rounding of its transformed variables hardly changes."""
    terms = sorted(design.terms, key=lambda term: term.label)[:_MOST_HASHED]
    columns = [column for term in terms for column in term.inputs(design.columns)]
    columns += [*dense(design.ordinary[:, :_MOST_HASHED]).T]
    columns += [own for own in (design.weights, design.offset) if own is not None]
    with np.errstate(over="ignore"):
        return hashed([design.response, *(x.astype(np.float32) for x in columns)], design.rows)


def _smallest(design: Design) -> Smallest:
    return Smallest.of(_keys(design), _SAMPLE)


def _sample(partitions: Partitions[Design], solution: Solution, ordinary: Sequence[int]) -> list:
    """Return the residuals and covariates of some rows, which are the same in any order."""
    if solution.nobs <= _SAMPLE:
        columns = partitions.reduce(partial(_residuals, solution, ordinary), add).columns
    else:
        chosen = partitions.reduce(_smallest, add)
        task = partial(_distinct, solution, ordinary, chosen.keys[-1])
        keys, *columns = partitions.reduce(task, add).columns
        # Rows that are alike are thinned in proportion, and rounded up or down by their hash.
        shares = chosen.counts * min(_SAMPLE / chosen.counts.sum(), 1.0)
        times = (shares + chosen.keys % np.uint64(1009) / 1009).astype(np.intp)
        rows = np.unique(keys, return_index=True)[1].repeat(times)
        columns = [column[rows] for column in columns]
    return [column[columns[0] < _MOST_LEVERAGE] for column in columns[1:]]


def _distinct(solution: Solution, ordinary: Sequence[int], last: Any, design: Design) -> Gathered:
    """Return the keys up to the `last`, and the `_residuals` of one row with each."""
    keys = _keys(design)
    rows = np.flatnonzero(keys <= last)
    keys, first = np.unique(keys[rows], return_index=True)
    return Gathered([keys, *_residuals(solution, ordinary, design.take(rows[first])).columns])


def _residuals(solution: Solution, ordinary: Sequence[int], design: Design) -> Gathered:
    """Return the rows' leverages, Pearson residuals and covariates."""
    eta, weights, family = (
        solution.linear_predictor(design),
        design.prior_weights(),
        solution.family,
    )
    assert family is not None
    mean = family.mean(eta)
    implied = family.variance(mean) + 1e-300
    residuals = (design.response - mean) * np.sqrt(weights / implied)
    # A row that decides its own fitted value has a small residual, however noisy it is.
    variance = _dispersion(solution) * implied / weights
    leverage = (prediction_se(solution, design, False) * family.mean_slope(eta)) ** 2 / variance
    residuals /= np.sqrt(solution.scale * (1 - np.minimum(leverage, _MOST_LEVERAGE)))
    return Gathered([leverage, residuals, *covariates(design, eta, weights, ordinary)])


def _variance_function(
    residuals: Array,
    columns: Sequence[Array],
    terms: Sequence[Term],
    continuous: bool,
    alike: float,
) -> tuple[tuple[int, ...], tuple[Any, ...], Array]:
    """Fit the size of the residuals with the engine itself; also return the log variances."""
    # The absolute value is robust, but only the square measures the variance of skewed counts.
    sizes = (
        np.abs(residuals) if continuous else np.minimum(residuals**2, 100 * np.mean(residuals**2))
    )
    design = Design(
        sizes + _FLOOR * sizes.mean(), np.ones((len(sizes), 1)), tuple(columns), tuple(terms)
    )
    options = PanneOptions(place_nodes=False)
    scale = alike * design.response.var() / design.response.mean() ** 2 if alike > 1 else None
    fitted = default.run(
        InMemory(design), terms, Family("gamma", "log", scale=scale), None, options
    ).best
    inputs: list[int] = []
    components: list[Any] = []
    logs = np.zeros(len(sizes))
    for term, part in zip(terms, fitted.components, strict=True):
        if part.basis is not None:
            basis = _held(part.basis)
            part = replace(part, basis=basis, weights=part.weights * (2.1 if continuous else 1.0))
            inputs, components = [*inputs, term.columns[0]], [*components, part]
            logs += part.evaluate(term.inputs(columns))
    return tuple(inputs), tuple(components), logs


def _held(basis: Any) -> Any:
    """Return functions that hold their edge values."""
    if isinstance(basis, Gapped):
        return replace(basis, known=_held(basis.known))
    return replace(basis, continues=False) if isinstance(basis, Nodes) else basis


def _shape(residuals: Array, alike: float) -> tuple[Array, Array]:
    """Tabulate the residuals' quantiles against normal scores, if they are clearly not normal."""
    z, rows = (residuals - residuals.mean()) / residuals.std(), len(residuals)
    statistic = rows / alike / 6 * (np.mean(z**3) ** 2 + (np.mean(z**4) - 3) ** 2 / 4)
    if statistic < chdtri(2, _NOT_NORMAL):
        return np.zeros(0), np.zeros(0)
    scores = np.linspace(-1, 1, 25) * ndtri(1 - 3 / rows)
    return scores, np.quantile(residuals, ndtr(scores), method="weibull")


def _meat(solution: Solution, design: Design) -> dict[int, Array]:
    """Sum, for each group of errors, the products under the assumed and under the real noise."""
    family, noise, errors = solution.family, solution.noise, RowErrors(solution, design)
    assert family is not None and noise is not None
    sums: dict[int, Array] = {}
    for part in errors.parts(design):
        eta, prior = solution.linear_predictor(part), part.prior_weights()
        weight = prior * family.mean_slope(eta) ** 2 / (family.variance(family.mean(eta)) + 1e-300)
        weight *= errors.unit / _dispersion(solution) * errors.unit
        both = weight * np.array([np.ones(len(eta)), noise.relative_variance(part, eta, prior)])
        sums = add(sums, {-2: both.sum(axis=1)})
        for group, (rows, loadings) in errors.loadings(part).items():
            if loadings.shape[1] > _MOST_FULL:
                products = both[:, rows] @ loadings**2
            else:
                products = np.array([(loadings.T * own[rows]) @ loadings for own in both])
            sums = add(sums, {group: products})
    return sums


def _stretched(root: Array, assumed: Array, real: Array) -> Array:
    """Replace the data's share of the whitened posterior; the rest of it is the prior's."""
    if assumed.ndim == 1:
        return root * np.sqrt((real + (1 - assumed).clip(0)) / np.maximum(assumed, 1))
    shares, axes = np.linalg.eigh(assumed)
    axes, prior = axes / np.sqrt(np.maximum(shares, 1)), np.diag((1 - shares).clip(0))
    variances, turn = np.linalg.eigh(axes.T @ real @ axes + prior)
    turn = (axes * np.sqrt(np.maximum(shares, 1))) @ turn
    return root @ (turn * np.sqrt(variances.clip(0)) @ turn.T)  # each source stays what it was


def _sandwiched(partitions: Partitions[Design], solution: Solution) -> Solution:
    sums, posterior = partitions.reduce(partial(_meat, solution), add), solution.posterior
    assert posterior is not None
    # The dispersion is already the scores' mean variance.
    ratio = sums[-2][0] / sums[-2][1]
    terms = tuple(
        replace(own, own=_stretched(own.own, sums[own.group][0], ratio * sums[own.group][1]))
        if own.own.ndim == 2 and own.own.size
        else own
        for own in posterior.terms
    )
    root = _stretched(posterior.root, sums[-1][0], ratio * sums[-1][1])
    return replace(solution, posterior=replace(posterior, root=root, terms=terms))


def with_noise(
    partitions: Partitions[Design], terms: Sequence[Term], solution: Solution
) -> Solution:
    """Add a model of the noise to a regression with ``s()`` terms and a free dispersion."""
    family, spare = solution.family, solution.nobs - solution.edf
    if not terms or family is None or not family.has_distribution or spare < _LEAST_ROWS:
        return solution
    exact = solution.deviance <= 1e-10 * solution.null_deviance
    if exact or not (family.has_scale or solution.scale > 1) or family.scale:
        return solution
    continuous = family.has_scale and not family.allows_zero
    ordinary = tuple(np.flatnonzero(np.isfinite(solution.coefficients))[:_MOST_ORDINARY].tolist())
    residuals, *columns = _sample(partitions, solution, ordinary)
    if len(residuals) < _LEAST_ROWS:
        return solution
    first = 2 + len(ordinary)
    levels: dict[int, int] = {}
    for term, _ in sorted(
        zip(terms, solution.components, strict=True), key=lambda p: (-p[1].edf, p[0].label)
    ):
        levels |= {
            first + c: n
            for c, n in zip(term.columns, term.levels, strict=True)
            if n <= _MOST_LEVELS
        }
    candidates = [(k, 0) for k in range(first)] + list(levels.items())[:_MOST_VARIABLES]
    own = [
        Term(
            f"{rank:03}",
            (k,),
            (n,),
            max_df=None if n else _MOST_DF,
            has_gaps=bool(np.isnan(columns[k]).any()),
        )
        for rank, (k, n) in enumerate(candidates)
    ]
    alike = _alike(solution, len(residuals))
    inputs, components, logs = _variance_function(residuals, columns, own, continuous, alike)
    standard = residuals * np.exp(-logs / 2)
    variance = np.mean(standard**2)
    standard /= np.sqrt(np.mean(standard**2))
    scores, quantiles = _shape(standard, alike) if family.is_normal else (np.zeros(0), np.zeros(0))
    if not (inputs or len(scores)):
        return solution
    level = float(np.log(variance)) if inputs else 0.0
    solution = replace(
        solution, noise=NoiseModel(ordinary, level, inputs, components, scores, quantiles)
    )
    return _sandwiched(partitions, solution) if inputs else solution
