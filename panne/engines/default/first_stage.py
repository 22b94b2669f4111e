"""The first stage of confounder adjustment: a regression of the exposures on the terms.

The exposures are the parametric columns that are not nuisance. They enter as an orthonormal basis,
and every decision depends on singular values only, so their coding and order change nothing.
"""

from collections.abc import Sequence

import numpy as np
from scipy.linalg import orth
from scipy.special import chdtri

from panne.design.arrays import Array
from panne.engines.default.algebra import inverse_root, plus_identity
from panne.engines.default.rows.products import spans_of
from panne.engines.default.terms.block import TestBasis

#: A column is a function of a term's variable if the term explains more than this fraction of it.
DETERMINED_FRACTION = 0.998
_EXACT_FRACTION = 0.9999  # replaces it where the formula does not say that the two are related
_MIN_EVIDENCE = 4.0  # twice the log Bayes factor that a term predicts a single exposure
_PRIOR_SCALES = np.exp(np.arange(-1.0, 24.0))  # prior variances over the sampling variance
_RANK_TOLERANCE = 1e-6  # relative singular value below which two sets of functions coincide
_ITERATIONS = 3  # as the residual variance falls, weaker dependence becomes detectable


def _compute_whitening(gram: Array, spans: Sequence[slice], scales: Array) -> Array:
    """Return the block-diagonal matrix that orthonormalizes each term's functions in order.

    `scales` are their squared norms before other columns were projected out.
    """
    whitening = np.zeros_like(gram)
    for span in spans:
        ridge = 1e-8 * scales[span].max() + 1e-300
        whitening[span, span] = inverse_root(gram[span, span] + ridge * np.eye(len(scales[span])))
    return whitening


def _find_determined_exposures(
    whitened: Array, spans: Sequence[slice], bases: Sequence[TestBasis], is_related: Sequence[bool]
) -> tuple[Array, Array]:
    """Return orthonormal rows that span the exposures that take precedence over some term.

    These are functions of the term's variable in the formula, as in ``log(x) + s(x)``, linear
    copies of the variable, and columns that are constant within the levels of a shrunk factor.
    The second array marks those terms. `whitened` has the functions' correlations with exposures.
    """
    determined = []
    for span, basis, is_in_formula in zip(spans, bases, is_related, strict=True):
        rows = whitened[span] if is_in_formula else whitened[span][: basis.linear or None]
        _, correlations, directions = np.linalg.svd(rows, full_matrices=False)
        fraction = DETERMINED_FRACTION if is_in_formula else _EXACT_FRACTION
        determined.append(directions[correlations**2 > fraction])
    _, singular_values, directions = np.linalg.svd(np.vstack(determined), full_matrices=False)
    directions = directions[singular_values > 0.1]  # two terms may determine the same exposure
    return directions, np.array([len(rows) > 0 for rows in determined])


def _fit_prior_scale(z_scores: Array, profile: Array, threshold: float) -> Array:
    """Return the best multiple of the prior variances `profile`; 0 if its evidence is insufficient.

    It maximizes the marginal likelihood of the best predicted combination of exposures.
    `z_scores` has a row for each function and a column for each exposure.
    """
    candidates = _PRIOR_SCALES[:, None] * profile / profile.max()
    shrinkage = np.sqrt(candidates / (1 + candidates))
    # The triangular factor has the same singular values, in fewer columns.
    compressed = np.linalg.qr(z_scores.T, mode="r").T
    explained = np.linalg.matrix_norm(shrinkage[:, :, None] * compressed, ord=2) ** 2
    evidence = explained - np.log1p(candidates).sum(axis=1)
    return candidates[evidence.argmax()] * (evidence.max() > threshold)


def _fit_prior_variances(
    z_scores: Array, bases: Sequence[TestBasis], threshold: float
) -> tuple[Array, Array]:
    """Return the prior variance of each function of `bases`, and whether its scale is pooled.

    A term's linear and nonlinear functions each have a scale. Those without enough evidence share
    one, because many weak confounders, such as the levels of a ``by=``, add up to a strong one.
    """
    is_linear = np.concatenate([np.arange(len(basis.emphasis)) < basis.linear for basis in bases])
    term_indices = np.repeat(np.arange(len(bases)), [len(basis.emphasis) for basis in bases])
    profile = np.concatenate([basis.prior_variances for basis in bases])
    variances, is_pooled = np.zeros(len(profile)), np.zeros(len(profile), bool)
    for subset in (is_linear, ~is_linear):
        for index in np.unique(term_indices[subset]):
            rows = subset & (term_indices == index)
            variances[rows] = _fit_prior_scale(z_scores[rows], profile[rows], threshold)
        rows = subset & (variances == 0)
        if len(np.unique(term_indices[rows])) > 1:
            variances[rows] = _fit_prior_scale(z_scores[rows], profile[rows], threshold)
            is_pooled |= rows
    return variances, is_pooled


def _find_predicted_combinations(z_scores: Array, variances: Array, threshold: float) -> Array:
    """Return, as rows, the combinations of exposures that the functions of `z_scores` predict."""
    shrinkage = variances / (1 + variances)
    shrunk = np.sqrt(shrinkage[:, None]) * z_scores
    _, singular_values, combinations = np.linalg.svd(shrunk, full_matrices=False)
    # Under the null hypothesis, the squared norm of a column is about the sum of `shrinkage`.
    return combinations[singular_values**2 > threshold + shrinkage.sum()]


def _fit_exposures(
    gram: Array, cross: Array, scales: Array, bases: Sequence[TestBasis], residual_df: float
) -> list[Array]:
    """Regress the exposures on all `bases`; the arguments are those of `fit_first_stage`."""
    spans = spans_of([len(basis.emphasis) for basis in bases])
    whitening = _compute_whitening(gram, spans, scales)
    gram, cross = whitening @ gram @ whitening.T, whitening @ cross
    # The best combination of many exposures is predicted better by chance.
    threshold = _MIN_EVIDENCE + chdtri(cross.shape[1], 0.01) - chdtri(1, 0.01)
    coefficients = np.zeros_like(cross)
    for _ in range(_ITERATIONS):
        # The ridge keeps it invertible if the terms predict an exposure exactly.
        residual_covariance = (1 + 1e-4) * np.eye(cross.shape[1]) - cross.T @ coefficients
        standardizer = inverse_root(residual_covariance / residual_df).T
        z_scores = (cross - gram @ coefficients + coefficients) @ standardizer
        variances, is_pooled = _fit_prior_variances(z_scores, bases, threshold)
        if not variances.any():
            break
        deviations = np.sqrt(variances)
        root = inverse_root(plus_identity(gram * deviations * deviations[:, None])) * deviations
        coefficients = root.T @ (root @ cross)
    pooled = _find_predicted_combinations(z_scores, variances * is_pooled, threshold)
    functions = []
    for span in spans:
        combinations = _find_predicted_combinations(z_scores[span], variances[span], threshold)
        if not len(combinations):
            combinations = pooled
        predictive = coefficients[span] @ standardizer @ combinations.T
        functions.append(whitening[span, span].T @ orth(predictive))
    return functions


def fit_first_stage(
    gram: Array,
    cross: Array,
    scales: Array,
    bases: Sequence[TestBasis],
    is_related: Sequence[bool],
    residual_df: float,
) -> list[Array]:
    """Find the functions of each term that predict the exposures, under a smoothness prior.

    Parameters
    ----------
    gram : ndarray of shape (functions, functions)
        The cross-products of the functions of all `bases`, given the nuisance columns.
    cross : ndarray of shape (functions, exposures)
        Their cross-products with the orthonormal exposures.
    scales : ndarray of shape (functions,)
        Their squared norms before the nuisance columns were projected out.
    bases : sequence of TestBasis
    is_related : sequence of bool
        For each term, whether a parametric term depends on its variable too.
    residual_df : float
        The effective number of rows, less the nuisance columns.

    Returns
    -------
    list of ndarray
        For each term, coefficients on its basis, with a column for each predictive function.
    """
    sizes = [len(basis.emphasis) for basis in bases]
    spans = spans_of(sizes)
    whitened = _compute_whitening(gram, spans, scales) @ cross
    directions, is_determining = _find_determined_exposures(whitened, spans, bases, is_related)
    determined = cross @ directions.T
    functions = _fit_exposures(
        gram - determined @ determined.T,
        cross - determined @ directions,
        scales,
        bases,
        residual_df,
    )
    if not len(directions) or is_determining.all():
        return functions
    # An exposure that takes precedence over one term can still be confounded by the others.
    terms, rows = np.flatnonzero(~is_determining), np.repeat(~is_determining, sizes)
    further_functions = _fit_exposures(
        gram[np.ix_(rows, rows)],
        determined[rows],
        scales[rows],
        [bases[index] for index in terms],
        residual_df,
    )
    for index, further in zip(terms, further_functions, strict=True):
        functions[index] = orth(np.hstack([functions[index], further]), _RANK_TOLERANCE)
    return functions
