"""The reference distribution of estimates, and the standard errors of predictions."""

from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np

from panne.design.arrays import Array, Design
from panne.design.by_levels import Rows, own_inputs, own_rows
from panne.engines.bases.nodes import Nodes
from panne.engines.posterior import Loadings, Posterior
from panne.engines.solution import Component, Solution
from panne.execution import across_threads

_ENTRIES = 1 << 20  # in a temporary matrix


def degrees_of_freedom(solution: Solution) -> float:
    """Return those of the t quantiles: infinite where the dispersion is known."""
    assert solution.family is not None
    estimated = solution.family.estimates_scale or not solution.family.has_distribution
    return max(float(solution.nobs - solution.edf), 1.0) if estimated else np.inf


def multiplier(solution: Solution, level: float) -> float:
    """Return the standard errors that a pointwise interval reaches to each side."""
    return float(reach(degrees_of_freedom(solution), level))


def reach(df: Any, level: float) -> Any:
    """Return the two-sided quantile of t, for one or several degrees of freedom."""
    from scipy.special import ndtri, stdtrit

    return stdtrit(df, (1 + level) / 2) if np.isfinite(df).all() else ndtri((1 + level) / 2)


def p_value(df: Any, statistic: Array) -> Array:
    """Return the two-sided p-values of estimates over their standard errors."""
    from scipy.special import ndtr, stdtr

    size = np.abs(statistic)
    return 2 * (stdtr(df, -size) if np.isfinite(df).all() else ndtr(-size))


def _posterior(solution: Solution) -> Posterior:
    assert solution.posterior is not None
    return solution.posterior


def coefficient_root(solution: Solution) -> Array:
    """Return a root of the ordinary coefficients' covariance.

    The intercept stands for all the levels that a shrunk factor could have had, which is the
    source of the last column.
    """
    root = _posterior(solution).root[: len(solution.coefficients)]
    return np.column_stack([root, solution.details.get("between", np.zeros(len(root)))])


def coefficient_df(solution: Solution) -> Any:
    """Return the degrees of freedom of each ordinary coefficient."""
    root, unsure = coefficient_root(solution), _posterior(solution).unsure
    root = root / (np.abs(root).max(initial=0.0) or 1.0)
    variances = _squares(root) + 1e-300
    inverse = (root[:, -1] ** 2 / variances) ** 2 / solution.details.get("between_df", 1.0)
    return effective_df(solution, inverse + (unsure.inverse_df(root, variances) if unsure else 0))


def effective_df(solution: Solution, inverse: Array) -> Any:
    """Combine the dispersion's degrees of freedom with the `inverse` of those of few groups."""
    df = degrees_of_freedom(solution)
    if not inverse.any():
        return df
    if "clusters" in solution.details:  # their scores do not rest on the dispersion
        return (1 / np.maximum(inverse, 1e-9)).clip(1, df)
    return np.maximum(1 / (inverse + 1 / df + 1e-9), 1.0)


def prediction_df(solution: Solution, design: Design, se: Array, extend: bool = False) -> Any:
    """Return the degrees of freedom of the standard error in each row."""
    if (unsure := _posterior(solution).unsure) is None or not design.rows:
        return degrees_of_freedom(solution)
    errors, inverse, start = RowErrors(solution, design, extend), [], 0
    for part in errors.parts(design):
        own = se[start : (start := start + part.rows)] / errors.unit
        inverse.append(unsure.inverse_df(errors.loadings(part)[-1][1], own * own))
        for effect, rows in solution.grouped(part):
            new = effect.new_variance(rows) / errors.unit**2 / (own * own + 1e-300)
            inverse[-1] += new * new / max(len(effect.keys) - 1, 1)
    return effective_df(solution, np.concatenate(inverse))


def prediction_se(solution: Solution, design: Design, extend: bool = False) -> Array:
    """Return the standard error of the linear predictor in each row."""
    errors = RowErrors(solution, design, extend)
    parts = across_threads(errors.variance, errors.parts(design), design.rows)
    return np.sqrt(np.concatenate([np.zeros(0), *parts])) * errors.unit


class RowErrors:
    """The errors of the linear predictor in rows like those of a design, over `unit`."""

    def __init__(self, solution: Solution, design: Design, extend: bool = False) -> None:
        posterior, self.solution = _posterior(solution), solution
        self.width, self.sparse = (
            len(solution.coefficients),
            not isinstance(design.ordinary, np.ndarray),
        )
        omitted = np.sqrt(sum(part.omitted_variance for part in solution.components))
        self.unit = np.abs(posterior.root[: self.width]).max(initial=omitted) or 1.0
        self.root, self.omitted = posterior.root / self.unit, omitted / self.unit
        self.apart = self.width * self.sparse  # sparse ordinary columns are no variables
        self.terms: dict[int, tuple[Loadings, Callable[..., Array]]] = {}
        for position, (part, own) in enumerate(
            zip(solution.components, posterior.terms, strict=True)
        ):
            if part.basis is not None:
                # Noise of each weight's own is not centred, as the shared variables hold its mean.
                both = np.column_stack([own.shared, own.own / self.unit])
                means = part.means @ both
                means[len(own.columns) :] *= own.own.ndim == 2
                combine = _combiner(part, both, extend, design.rows)
                self.terms[position] = own, partial(_centred, part, combine, means)

    def parts(self, design: Design) -> list[Design]:
        """Cut the rows into parts whose loadings fit the cache."""
        step = max(_ENTRIES // 4 // (len(self.root) + 1), 2048, 40 * len(design.terms))
        return [design.take(slice(start, start + step)) for start in range(0, design.rows, step)]

    def _variables(self, design: Design) -> tuple[Array, dict[int, tuple[Rows, Array]], Array]:
        """Return the loadings on the shared variables and on each group's noise, and the rest."""
        variables = np.zeros((design.rows, len(self.root) - self.apart))
        groups: dict[int, tuple[Rows, Array]] = {}
        rest = np.full(design.rows, self.omitted**2)
        if not self.sparse:
            variables[:, : self.width] = design.ordinary
        for position, rows in enumerate(own_rows(design)):
            inputs = own_inputs(design, position, rows) if position in self.terms else []
            if inputs and len(inputs[0]):
                own, evaluate = self.terms[position]
                values, by = evaluate(inputs), design.terms[position].varying(design.columns)
                values, count = values if by is None else values * by[:, None], len(own.columns)
                variables[block(rows, own.columns - self.apart)] += values[:, :count]
                part = self.solution.components[position]
                beyond = np.hypot(part.error_beyond(inputs), part.error_unseen(inputs)) / self.unit
                rest[rows] += (beyond if by is None else beyond * by) ** 2
                if own.own.ndim == 1:
                    rest[rows] += values[:, count] ** 2
                elif own.own.size:
                    groups[own.group] = (
                        rows,
                        groups.get(own.group, (rows, 0))[1] + values[:, count:],
                    )
        if design.grouped and self.solution.random:
            matrix, errors = self.solution.random_matrix(design), _posterior(self.solution).effects
            assert errors is not None
            variables[:, errors.first - self.apart :] += matrix @ errors.shared
            rest += (matrix @ errors.own / self.unit).power(2).sum(axis=1)
            rest += (
                sum(e.new_variance(own) for e, own in self.solution.grouped(design)) / self.unit**2
            )
        return variables, groups, rest

    def loadings(self, design: Design) -> dict[int, tuple[Rows, Array]]:
        """Return rows and their loadings on each group's noise; group -1 has the shared noise."""
        variables, groups, _ = self._variables(design)
        shared = variables @ self.root[self.apart :]
        shared += design.ordinary @ self.root[: self.apart] if self.sparse else 0.0
        return groups | {-1: (slice(None), shared)}

    @cached_property
    def _rotated(self) -> tuple[Array, Array, Array]:
        """The variables' root as a triangle, and the sparse columns' along and across it."""
        apart, rest = np.split(self.root, [self.apart])
        directions, triangle = np.linalg.qr(rest.T)
        factor, along = np.zeros((len(rest), len(rest)), order="F"), apart @ directions
        factor[: len(triangle)] = triangle
        padded = np.pad(along, ((0, 0), (0, len(rest) - len(triangle))))
        return factor, padded, apart - along @ directions.T

    def variance(self, design: Design) -> Array:
        from scipy.linalg.blas import dtrmm

        (variables, groups, variance), (factor, along, across) = (
            self._variables(design),
            self._rotated,
        )
        for rows, values in groups.values():
            variance[rows] += _squares(values)
        if variables.size:
            variables = dtrmm(1.0, factor, variables.T, overwrite_b=1).T
        if self.sparse:
            variables += design.ordinary @ along
            variance += _squares(design.ordinary @ across)
        return variance + _squares(variables)


def _combiner(part: Component, weights: Array, extend: bool, rows: int) -> Callable[..., Array]:
    assert part.basis is not None
    if not isinstance(part.basis, Nodes):
        return partial(part.basis.combine, weights=weights, extend=extend)
    combine = part.basis.combiner(weights, extend, rows)
    return lambda inputs: combine(inputs[0])


def _centred(
    part: Component, combine: Callable[..., Array], means: Array, inputs: Sequence[Array]
) -> Array:
    if (new := part.new_rows(inputs)) is not None:
        values = np.zeros((len(new), len(means)))
        values[~new] = _centred(part, combine, means, [x[~new] for x in inputs])
        return values
    values = combine(inputs)
    values -= means
    return values


def block(rows: Array | slice, columns: Array) -> tuple:
    """Index some rows and sorted columns, by slices where that is possible."""
    if len(columns) and columns[-1] - columns[0] + 1 == len(columns):
        return rows, slice(columns[0], columns[-1] + 1)
    return (rows, columns) if isinstance(rows, slice) else np.ix_(rows, columns)


def _squares(matrix: Array) -> Array:
    return np.einsum("ij,ij->i", matrix, matrix)
