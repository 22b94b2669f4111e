"""Confounder adjustment: terms that predict a parametric column are not shrunk along it.

Shrinking or dropping a term biases the coefficient of any parametric column that its variable
predicts. So each term's part of the first-stage fit gets a flat prior, and all coefficients are
then estimated jointly. With one exposure and one curve this is the estimator of Robinson (1988).
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from scipy.linalg import null_space

from panne.design.arrays import Array
from panne.engines.default.algebra import inverse_root
from panne.engines.default.first_stage import fit_first_stage
from panne.engines.default.rows.grid import Grid
from panne.engines.default.rows.passes import Chunk, Point, times
from panne.engines.default.rows.problem import Problem
from panne.engines.default.solver.joint import Joint
from panne.engines.default.solver.newton import STALE
from panne.engines.default.solver.quadratic import Quadratic
from panne.engines.default.solver.state import State
from panne.engines.default.solver.sweep import sweep
from panne.engines.default.terms import kind_of
from panne.engines.default.terms.block import Block, TestBasis, fixed_block
from panne.engines.default.terms.flat_prior import add_flat_prior

# Of one term in the first stage. Five reproduce 98 % of the variance of a parabola.
_MIN_FUNCTIONS, _MAX_FUNCTIONS = 5, 14
_MAX_LEVELS = 100  # a larger shrunk factor is left to its prior, like a random effect
_MAX_TERMS = 60  # in the first stage, whose cost is cubic in their number
_ROWS_PER_FUNCTION = 8  # at least, so that a small sample leaves residual degrees of freedom
_MAX_DESIGN_EFFECT = 20  # so that one dominant row cannot hide the confounding in the others
# The prior deviation of a confounding function, over that of the working response. It is in effect
# flat, but bounds a function that the data cannot separate from an exposure.
_PRIOR_DEVIATION = 2.0
# How far omitted adjustments may move a 95 % limit of any exposure, in standard errors: those of
# selected terms, and those of all terms. Only omitting the others makes the model sparser.
_MAX_SHIFT_SELECTED, _MAX_SHIFT = 0.1, 0.3


def _build_exposure_contrasts(problem: Problem, constant: Array) -> Array:
    """Return orthonormal rows that span the exposures' coefficients among the fitted ones."""
    parametric = problem.ordinary
    is_exposure = np.ones(parametric.width, bool)
    for span in problem.structure.fixed_effect_spans:
        is_exposure[span] = False
    is_exposure = is_exposure[parametric.kept]
    if parametric.transform.ndim == 1:
        contrasts = np.zeros((np.count_nonzero(is_exposure), problem.width))
        contrasts[:, is_exposure] = np.eye(len(contrasts))
    else:
        contrasts = np.linalg.qr(parametric.transform[is_exposure].T)[0].T
    overlap = contrasts @ constant  # the constant is nuisance, however the formula codes it
    if np.linalg.norm(overlap) > 1e-6 * np.linalg.norm(constant):
        return null_space(overlap[None]).T @ contrasts
    return contrasts


def _sum_leading_products(point: Point, grids: Sequence[Grid], chunk: Chunk) -> Array:
    """Return the cross-products of each term's first function with the parametric columns."""
    weight, products = chunk.working(point).weight, []
    for grid in grids:
        values = kind_of(grid.term).test_basis(grid, 2, None).values
        values = grid.axes[0].ranks - 0.5 if values is None else values[:, 0]
        by_row = chunk.cells(grid).interpolate(values / np.sqrt(np.mean(values**2) + 1e-300))
        column = np.zeros(chunk.design.rows)
        column[chunk.own_rows[grid.position]] = times(by_row, chunk.by(grid))
        products.append(chunk.ordinary.T @ times(column, weight))
    return np.array(products)


def _select_candidates(state: State, grids: Sequence[Grid], contrasts: Array) -> list[Grid]:
    """Return the terms of the first stage: all, or the most correlated with the exposures."""
    refined_grids = {block.grid.position: block.grid for block in state.blocks}
    grids = [refined_grids.get(g.position, g) for g in grids]
    grids = [grid for grid in grids if max(grid.term.levels) <= _MAX_LEVELS]
    if len(grids) <= _MAX_TERMS:
        return grids
    (products,) = state.problem.passes.run(partial(_sum_leading_products, state.point, grids))
    # Single precision, so that rounding errors do not break ties.
    norms = np.float32(np.linalg.norm(products @ contrasts.T, axis=1))
    return [grids[index] for index in np.argsort(-norms, kind="stable")[:_MAX_TERMS]]


def _select_influential(
    joint: Joint,
    contrasts: Array,
    spans: Sequence[slice],
    max_shifts: Sequence[float],
    dispersion: float,
) -> list[int]:
    """Return the indices of the `spans` of variables that the exposures' intervals depend on.

    The others are set to zero, least influential first, while all of them together move no limit
    by more than the span's entry of `max_shifts`. In whitened coordinates that is a projection.
    """
    exposures = np.linalg.qr(joint.half[:, : contrasts.shape[1]] @ contrasts.T)[0].T
    z_scores = joint.half @ joint.score / np.sqrt(dispersion)

    def compute_shift(indices: Sequence[int]) -> float:
        removed = np.linalg.qr(np.hstack([joint.half[:, spans[index]] for index in indices]))[0]
        loadings = exposures @ removed
        error_ratio = np.sqrt(max(1 - np.linalg.matrix_norm(loadings, ord=2) ** 2, 0.0))
        return float(np.linalg.norm(loadings @ (z_scores @ removed)) + 1.96 * (1 - error_ratio))

    omitted: list[int] = []
    # Single precision, as in `_select_candidates`.
    keys = [(limit, np.float32(compute_shift([k]))) for k, limit in enumerate(max_shifts)]
    for index in sorted(range(len(spans)), key=keys.__getitem__):
        if compute_shift([*omitted, index]) <= max_shifts[index]:
            omitted.append(index)
    return [index for index in range(len(spans)) if index not in omitted]


def _compute_total_sum_of_squares(state: State, quadratic: Quadratic, constant: Array) -> float:
    """Return the working response's sum of squares about its mean, divided by the dispersion."""
    coefficients, width = quadratic.anchor.shared.copy(), quadratic.width
    coefficients[:width] = state.point.coefficients
    products = quadratic.gram[:, :width] @ constant
    coefficients[:width] -= constant * (products @ coefficients) / (products[:width] @ constant)
    signal = max(coefficients @ quadratic.gram @ coefficients, 0.0)
    return state.problem.rows + signal / state.dispersion


def _build_prior_root(coefficients: Array, gram: Array, basis: TestBasis) -> Array:
    """Orthonormalize functions under `gram`, smoothest first, and give the k-th a variance 1/k³.

    A term that predicts many exposures, such as the day beside a factor of months, is then still
    smooth. `coefficients` has a column on `basis` for each function.
    """
    coefficients = coefficients @ inverse_root(coefficients.T @ gram @ coefficients).T
    if basis.values is None or coefficients.shape[1] < 2:  # levels have no order of smoothness
        return coefficients
    roughness = coefficients.T * (gram.diagonal() / basis.prior_variances) @ coefficients
    ranks = np.arange(1, len(roughness) + 1)
    return coefficients @ np.linalg.eigh(roughness)[1] / ranks**1.5


def _build_basis_block(grid: Grid) -> tuple[TestBasis, Block]:
    """Return a term's first-stage basis, and a block without a prior for its cross-products."""
    function_count = int(np.clip(grid.rows / _ROWS_PER_FUNCTION, _MIN_FUNCTIONS, _MAX_FUNCTIONS))
    basis = kind_of(grid.term).test_basis(grid, function_count, None)
    values = np.eye(grid.size) if basis.values is None else basis.values
    weights = np.zeros(values.shape[1])
    return basis, fixed_block(grid, values, weights, np.zeros((len(weights), 0)), is_shared=True)


def _regress_exposures(
    state: State,
    quadratic: Quadratic,
    contrasts: Array,
    grids: Sequence[Grid],
    bases: Sequence[TestBasis],
) -> list[Array]:
    """Run `fit_first_stage` on the last shared columns of `quadratic`, those of the `bases`."""
    problem = state.problem
    width, start = problem.width, quadratic.spans[-len(grids)].start
    gram = quadratic.gram[start:, start:]
    whitening = inverse_root(quadratic.gram[:width, :width])
    parametric = quadratic.gram[start:, :width] @ whitening.T
    cross = parametric @ np.linalg.qr(whitening @ contrasts.T)[0]
    given_nuisance = gram - parametric @ parametric.T + cross @ cross.T
    is_related = [not problem.structure.shared_columns.isdisjoint(g.term.columns) for g in grids]
    # Under uneven weights, chance correlations are larger.
    effective_rows = max(state.effective_rows, problem.rows / _MAX_DESIGN_EFFECT)
    residual_df = effective_rows * (1 - (width - len(contrasts)) / problem.rows)
    scales = np.abs(gram.diagonal())
    return fit_first_stage(given_nuisance, cross, scales, bases, is_related, residual_df)


def find_confounders(state: State, grids: Sequence[Grid], constant: Array) -> dict[Grid, Array]:
    """Return, for each of `grids` that confounds an exposure, the functions to leave unshrunk.

    The functions are columns of values at the knots, scaled to the deviation of a flat prior.
    """
    problem = state.problem
    contrasts = _build_exposure_contrasts(problem, constant)
    if not len(contrasts) or state.is_separated:
        return {}
    if not (grids := _select_candidates(state, grids, contrasts)):
        return {}
    bases, basis_blocks = zip(*map(_build_basis_block, grids), strict=True)
    selected_blocks = [block for block in state.blocks if block.is_kept or block.weights.any()]
    state = replace(state, watched=()).expanded([*selected_blocks, *basis_blocks])
    quadratic = Quadratic.at(state)
    functions = _regress_exposures(state, quadratic, contrasts, grids, bases)
    if not any(coefficients.size for coefficients in functions):
        return {}
    total = _compute_total_sum_of_squares(state, quadratic, constant)
    grams = [quadratic.gram[span, span] for span in quadratic.spans[-len(basis_blocks) :]]
    deviation = _PRIOR_DEVIATION * np.sqrt(total)
    roots = map(_build_prior_root, functions, grams, bases, strict=True)
    basis_blocks = tuple(
        replace(block, root=deviation * root)
        for block, root in zip(basis_blocks, roots, strict=True)
    )
    joint = Joint.of(quadratic, [*selected_blocks, *basis_blocks])
    pairs = zip(basis_blocks, joint.spans[-len(basis_blocks) :], strict=True)
    basis_blocks, spans = zip(
        *((block, span) for block, span in pairs if block.is_kept), strict=True
    )
    selected_positions = {block.grid.position for block in selected_blocks}
    max_shifts = [
        _MAX_SHIFT_SELECTED if block.grid.position in selected_positions else _MAX_SHIFT
        for block in basis_blocks
    ]
    indices = _select_influential(joint, contrasts, spans, max_shifts, state.dispersion)
    confounders = [basis_blocks[index] for index in indices]
    return {block.grid: block.dictionary.matrix @ block.root for block in confounders}


def adjust_for_confounders(
    state: State,
    confounders: Mapping[Grid, Array],
    start_blocks: Callable[[Sequence[Grid]], list[Block]],
) -> State:
    """Keep the term of each confounder, and give its functions a flat prior.

    `start_blocks` returns the first blocks of terms that `state` lacks.
    """
    functions = {grid.position: values for grid, values in confounders.items()}
    # The effect of a term's missing values is kept with the term.
    grids = [*confounders, *(g for g in state.problem.grids if g.term.owner in functions)]
    grids = list({grid.position: grid for grid in grids if not grid.is_constant}.values())
    present = {block.grid.position for block in state.blocks if not block.is_companion}
    started = start_blocks([grid for grid in grids if grid.position not in present])
    state = state.expanded((*state.blocks, *started), STALE)

    def adjust_block(block: Block, cavity: Any) -> Block:
        values = functions.get(block.grid.position)
        if values is None:
            return block if block.is_fitted else block.refitted(cavity)
        return add_flat_prior(block, values, state.partial(block), cavity)

    positions = {grid.position for grid in grids}
    is_due = [b.grid.position in positions and not b.is_companion for b in state.blocks]
    return state.with_blocks(sweep(Quadratic.at(state), state.blocks, adjust_block, is_due))
