"""The marginal likelihood and the posterior, recomputed with dense matrices on the rows."""

import functools
from dataclasses import replace
from unittest import mock

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.linalg import block_diag, null_space
from scipy.stats import multivariate_normal

from panne import PanneOptions, fit
from panne.engines.default import crossval, engine
from panne.engines.default.solver.joint import Joint
from panne.engines.default.solver.quadratic import Quadratic
from panne.engines.default.solver.sweep import sweep
from panne.engines.default.terms.evidence import Cavity, DiagonalCavity, Noise
from panne.families import FAMILIES, Family
from panne.families.links import LINKS
from panne.families.response import Response

# The formula, the rows, the levels of f, and the number of groups that the solver eliminates.
CASES = {
    "small": ("y ~ w + s(x) + s(z) + s(f)", 300, 8, 0),
    "large factor": ("y ~ w + s(x) + s(f)", 500, 160, 1),
    "crossed factors": ("y ~ w + s(x) + s(f) + s(g)", 640, 160, 1),
    "by": ("y ~ w + f + s(z) + s(x, by=f)", 640, 16, 16),
    "two by": ("y ~ w + f + s(x, by=f) + s(z, by=f)", 600, 10, 10),
    "repeats": ("y ~ w + s(z) + s(h)", 480, 80, 0),
    "many repeats": ("y ~ w + s(z) + s(h)", 640, 160, 1),
}


def simulate(formula, rows, levels):
    """Give each term an effect. Numbers take few values, so that every row lies on a knot."""
    random = np.random.default_rng(0)
    f, g, h = (random.permutation(rows) % count for count in (levels, levels - 5, levels))
    x, z = random.integers(0, 40, (2, rows)) / 39
    w, effects = random.normal(size=rows), random.normal(size=levels)
    terms = {
        "s(x)": np.sin(6 * x),
        "s(z)": np.cos(5 * z),
        "s(f)": effects[f],
        "s(g)": effects[::-1][g],
        "s(h)": 3 * np.sin(6 * h / levels) + effects[h],
        "s(x, by=f)": 2 * np.sin(6 * x + f),
        "s(z, by=f)": 2 * np.cos(5 * z - f),
    }
    y = 2 + w + sum(terms.get(label, 0) for label in formula.split(" + "))
    y += 0.3 * random.normal(size=rows)
    columns = {"f": pd.Categorical(f), "g": pd.Categorical(g), "h": h / levels}
    return pd.DataFrame({"y": y, "w": w, "x": x, "z": z, **columns})


def fit_with_outcome(formula, data, **settings):
    with mock.patch.object(engine, "finish", wraps=engine.finish) as finish:
        return fit(formula, data, **settings), finish.call_args.args[0]


@functools.cache
def fitted(case):
    formula, rows, levels, groups = CASES[case]
    data = simulate(formula, rows, levels)
    model, outcome = fit_with_outcome(formula, data)
    assert len(outcome.ending.quadratic.groups) == groups
    assert any(block.is_companion for block in outcome.banded) == ("repeats" in case)
    return data, model, outcome, outcome.curved.problem.partitions.piece


def on_rows(design, grid, values):
    """Interpolate functions of a term from its knots; None stands for their indicators."""
    (x,), by = grid.term.inputs(design.columns), grid.term.multiplier(design.columns)
    values = np.eye(grid.size) if values is None else values
    matrix = np.column_stack([np.interp(x, grid.axes[0].values, own) for own in values.T])
    return matrix if by is None else matrix * by[:, None]


def nodes_on_rows(design, block):
    matrix, means = block.dictionary.matrix, block.dictionary.means
    return on_rows(design, block.grid, None if matrix is None else matrix - means)


def prior_on_rows(design, block):
    """Return R such that the term's prior covariance is ``R @ R.T`` times the dispersion."""
    nodes = nodes_on_rows(design, block)
    return nodes * block.root if block.root.ndim == 1 else nodes @ block.root


def ordinary(design):
    return design.ordinary if isinstance(design.ordinary, np.ndarray) else design.ordinary.toarray()


def ridge(design, blocks):
    """Return each part's columns, all coefficients, and their covariance over the dispersion."""
    parts = [ordinary(design), *(prior_on_rows(design, block) for block in blocks)]
    matrix = np.hstack(parts)
    penalty = np.diag(np.arange(matrix.shape[1]) >= parts[0].shape[1])
    covariance = np.linalg.inv(matrix.T @ matrix + penalty)
    return parts, covariance @ (design.response @ matrix), covariance


def deviations(matrix, covariance):
    return np.sqrt(np.sum(matrix @ covariance * matrix, axis=1))


def twice_log_density(y, covariance, dispersion=None):
    """Evaluate a normal density, at the best dispersion if none is given."""
    dispersion = dispersion or y @ np.linalg.solve(covariance, y) / len(y)
    return 2 * multivariate_normal.logpdf(y, cov=dispersion * covariance)


# ---- The marginal likelihood


@pytest.mark.parametrize("dispersion", [0.7, None])
@pytest.mark.parametrize("diagonal", [False, True])
def test_the_evidence_is_a_ratio_of_normal_densities(diagonal, dispersion):
    random, rows = np.random.default_rng(1), 60
    columns = np.eye(12)[np.arange(rows) % 12] if diagonal else random.normal(size=(rows, 7))
    loadings = None if diagonal else random.normal(size=(7, 12))
    nodes = columns if diagonal else columns @ loadings
    others = np.linalg.qr(random.normal(size=(rows, 3)))[0]
    contrasts, log_variances = null_space(others.T), random.normal(size=12)
    y = contrasts.T @ (nodes @ random.normal(size=12) + random.normal(size=rows))
    left = contrasts.T @ columns
    noise = Noise(dispersion or 0.0, dispersion or np.inf, len(y))
    if diagonal:
        cavity = DiagonalCavity(columns.sum(0), columns.T @ others, y @ left, y @ y, noise, -0.5)
    else:
        cavity = Cavity(left.T @ left, y @ left, y @ y, noise, -0.5, left.T @ left)
    found = cavity.regression(loadings).fit(log_variances)

    scaled = contrasts.T @ nodes * np.exp((log_variances - 0.5) / 2)
    covariance = np.eye(len(y)) + scaled @ scaled.T
    with_term, without = (twice_log_density(y, c, dispersion) for c in (covariance, np.eye(len(y))))
    solved = np.linalg.solve(covariance, scaled)
    assert found.evidence == pytest.approx(with_term - without, abs=1e-5)
    assert_allclose(found.standardised, y @ solved, atol=1e-6)
    assert_allclose(found.edf, np.sum(scaled * solved, axis=0), atol=1e-6)


@pytest.mark.parametrize("case", CASES)
def test_a_sweep_gives_each_term_its_evidence_given_the_others(case):
    _, _, outcome, design = fitted(case)
    blocks, dispersion, seen = outcome.ending.target.blocks, 0.1, {}
    quadratic = replace(outcome.ending.quadratic, noise=Noise(dispersion, dispersion, 1.0))
    # A group does not see the changes in other groups, so only the last one changes.
    grouped = [index for group in quadratic.groups for index in group.members]
    changing = {*quadratic.shared, *(quadratic.groups[-1].members if grouped else ())}
    current = list(blocks)

    def visit(block, cavity):
        index = blocks.index(block)
        found = cavity.regression(block.dictionary.span[1]).fit(block.prior.log_variances)
        seen[index] = found, current[:index] + current[index + 1 :]
        current[index] = block.rescaled(0.3) if index in changing else block
        return current[index]

    sweep(quadratic, blocks, visit, [True] * len(blocks))
    assert len(seen) == len(blocks)
    contrasts = null_space(ordinary(design).T)
    y = design.response @ contrasts
    for index in {*quadratic.shared[-2:], *grouped[-1:]}:
        found, others = seen[index]
        rest = contrasts.T @ np.hstack([prior_on_rows(design, block) for block in others])
        own = contrasts.T @ nodes_on_rows(design, blocks[index]) * found.deviations
        without = np.eye(len(y)) + rest @ rest.T
        ratio = twice_log_density(y, without + own @ own.T, dispersion)
        ratio -= twice_log_density(y, without, dispersion)
        assert found.evidence == pytest.approx(ratio, abs=1e-2)


# ---- The mode and the posterior


@pytest.mark.parametrize("case", CASES)
def test_the_mode_is_the_ridge_solution(case):
    _, model, outcome, design = fitted(case)
    joint = Joint.of(outcome.ending.quadratic, outcome.ending.target.blocks)
    parts, coefficients, covariance = ridge(design, joint.blocks)
    ends = np.cumsum([part.shape[1] for part in parts])[:-1]
    means, variances = np.split(coefficients, ends), np.split(covariance.diagonal(), ends)
    for block, part, mean in zip(joint.mode().blocks, parts[1:], means[1:], strict=True):
        assert_allclose(nodes_on_rows(design, block) @ block.weights, part @ mean, atol=1e-6)
    edf = [np.sum(1 - own) for own in variances[1:]]
    assert_allclose(joint.edf(), edf, atol=1e-6)
    assert model.edf == pytest.approx(len(means[0]) + sum(edf))
    # Drawing the curves with few nodes moves the fit by a small part of its standard error.
    distance = np.sum((model.fittedvalues - np.hstack(parts) @ coefficients) ** 2)
    assert distance < 0.05 * model.scale * model.edf


@pytest.mark.parametrize("case", CASES)
def test_predictions_have_the_errors_of_the_ridge_solution(case):
    data, model, outcome, design = fitted(case)
    parts, _, covariance = ridge(design, outcome.banded)
    omitted = sum(component.omitted_variance for component in model.solution.components)
    se = deviations(np.hstack(parts), covariance * outcome.curved.dispersion)
    found = model.predict(data, interval="confidence").se
    assert_allclose(found, np.sqrt(se**2 + omitted), rtol=0.02)


@pytest.mark.parametrize("case", CASES)
def test_coefficients_and_effects_have_the_errors_of_the_ridge_solution(case):
    data, model, outcome, design = fitted(case)
    parts, _, covariance = ridge(design, outcome.banded)
    covariance, width = covariance * outcome.curved.dispersion, parts[0].shape[1]
    # Centring a factor's effects moves their mean into the intercept.
    means = [part.mean(axis=0) for part in parts[1:]]
    coefficients = np.eye(width, len(covariance))
    coefficients[0, width:] = np.concatenate(means)
    variances = deviations(coefficients, covariance) ** 2
    # The intercept is that of all the levels that a factor of five or more could have had.
    for block, mean in zip(outcome.banded, means, strict=True):
        variances[0] += (block.grid.term.levels[0] >= 5) * mean @ mean * outcome.curved.dispersion
    assert_allclose(model.bse, np.sqrt(variances), rtol=1e-3)

    for position, term in list(enumerate(design.terms))[-3:]:
        own = [block.grid.position == position for block in outcome.banded]
        centred = [(p - m) * mine for p, m, mine in zip(parts[1:], means, own, strict=True)]
        by = term.multiplier(design.columns)
        rows = np.arange(design.rows) if by is None else np.flatnonzero(by)
        se = deviations(np.hstack([0 * parts[0], *centred])[rows], covariance)
        omitted = model.solution.components[position].omitted_variance
        table = model.partial_dependence(term.label, values=data[term.label[2]].to_numpy()[rows])
        assert_allclose(table.se, np.sqrt(se**2 + omitted), rtol=0.02)


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_products_from_tables_are_close_to_those_of_the_rows(family):
    random, rows = np.random.default_rng(2), 8000
    x, noise, f = random.random(rows), random.normal(size=rows), random.integers(0, 20, rows)
    data = pd.DataFrame({"x": x, "z": x + 0.2 * noise, "f": pd.Categorical(f)})
    data["w"] = x + random.normal(size=rows)
    data["y"] = random.poisson(np.exp(1 + np.sin(9 * x) + np.cos(4 * data.z) + np.sin(f) / 2))
    _, outcome = fit_with_outcome("y ~ w + s(x) + s(z) + s(f)", data, family=family)
    state = replace(outcome.curved, curvature=None).expanded()
    design, blocks = state.problem.partitions.piece, state.blocks
    assert not state.curvature.layout.direct

    parts = [state.problem.ordinary.apply(design.ordinary)]
    eta = parts[0] @ state.point.coefficients
    eta += sum(nodes_on_rows(design, block) @ block.weights for block in blocks)
    matrix = np.hstack(parts + [on_rows(design, b.grid, b.columns.values) for b in blocks])
    exact = matrix.T * (np.exp(eta) if family == "poisson" else 1.0) @ matrix
    found, lengths = Quadratic.at(state).gram, np.sqrt(exact.diagonal())
    assert np.abs((found - exact) / lengths / lengths[:, None]).max() < 0.1
    # What matters is the posterior variance of every linear function.
    roots = [b.column_root if b.root.ndim == 2 else np.diag(b.root) for b in blocks]
    root = block_diag(np.eye(2), *roots)
    penalty = np.diag(np.arange(root.shape[1]) >= 2)
    ratios = np.linalg.solve(root.T @ exact @ root + penalty, root.T @ found @ root + penalty)
    assert_allclose(np.linalg.eigvals(ratios).real, 1, atol=0.05)


@pytest.mark.parametrize("seed", [0, 1, 4])
def test_counts_with_large_group_effects_are_close_to_their_posterior_mode(seed):
    random, f = np.random.default_rng(seed), np.arange(900) % 300
    data = pd.DataFrame({"f": pd.Categorical(f)})
    data["y"] = random.poisson(np.exp(2 * random.normal(size=300)[f]))
    # Newton's method for each group, under the prior that made the data.
    totals = np.bincount(f, data.y)
    mode = np.log(totals + 1)
    for _ in range(50):
        mode += (totals - 3 * np.exp(mode) - mode / 4) / (3 * np.exp(mode) + 1 / 4)
    model = fit("y ~ s(f)", data, family="poisson")
    assert np.mean((model.predict(type="link") - mode[f]) ** 2) < 0.2


# ---- The families


@pytest.mark.parametrize("link", LINKS)
@pytest.mark.parametrize("name", list(FAMILIES)[: list(FAMILIES).index("quantile")])
def test_scores_and_weights_are_derivatives_of_the_objective(name, link):
    random = np.random.default_rng(3)
    family = Family(name, link, {"negative_binomial": 0.4, "tweedie": 1.3}.get(name))
    mean, y, prior = random.uniform(0.1, 0.9, (3, 6))
    y[0] *= not family.allows_zero
    eta = np.array([family.predictor(value) for value in mean])
    likelihood = family.likelihood(Response.of(y, prior, True), True).regularised()
    assert_allclose(likelihood.expand(y, eta, prior, None).score, score(likelihood, y, eta, prior))

    # The weights are the expected information: the curvature where the response is its mean.
    exact = replace(likelihood, shrinkage=0.0)
    lower, upper = (exact.expand(mean, eta + step, prior, None).score for step in (-1e-6, 1e-6))
    assert_allclose(exact.expand(mean, eta, prior, None).weight, (lower - upper) / 2e-6, rtol=1e-5)


def score(likelihood, y, eta, prior, precision=None):
    """Return minus half the objective's gradient, by a five-point rule."""

    def change(step):
        lower, upper = (likelihood.expand(y, eta + s, prior, precision) for s in (-step, step))
        return lower.totals["objective"] - upper.totals["objective"]

    return [(8 * change(step) - change(2 * step)) / 24e-4 for step in 1e-4 * np.eye(len(y))]


@pytest.mark.parametrize("tau", [0.1, 0.5, 0.98])
def test_the_scores_of_a_quantile_are_derivatives_of_the_smoothed_loss(tau):
    y, eta, prior, precision = np.random.default_rng(4).uniform(0.5, 2, (4, 8))
    likelihood = Family("quantile", "identity", tau).likelihood(Response.of(y, prior, False), True)
    likelihood = replace(likelihood, bandwidth=0.3)
    found = likelihood.expand(y, eta, prior, precision).score
    assert_allclose(found, score(likelihood, y, eta, prior, precision), atol=1e-8)


# ---- The saved file and cross-validation


@pytest.mark.parametrize(
    ("formula", "rows", "levels"), [("y ~ w + s(f)", 4, 400), ("y ~ w + f + s(x, by=f)", 40, 16)]
)
def test_the_saved_file_grows_linearly_with_the_levels(formula, rows, levels, tmp_path):
    sizes = []
    for count in (levels, 5 * levels):
        fit(formula, simulate(formula, rows * count, count)).save(tmp_path / "model.panne")
        sizes.append((tmp_path / "model.panne").stat().st_size)
    assert sizes[1] < 6.5 * sizes[0]


@pytest.mark.parametrize("refine", [True, False])
def test_cross_validation_scores_the_model_that_is_returned(refine):
    formula, options = "y ~ w + s(x) + s(z)", PanneOptions(refine=refine, folds=3)
    data = simulate(formula, 240, 8)
    with mock.patch.object(crossval, "_held_out", wraps=crossval._held_out) as held_out:
        model = fit(formula, data, criterion="cv", options=options)
    folds = [call.args[-1] for call in held_out.call_args_list]
    assert len(folds) == 3 and (np.sum(folds, axis=0) == 1).all()
    deviance = 0.0
    for held in folds:
        again = fit(formula, data[~held], criterion="cv", options=options)
        assert again.selected == model.selected
        deviance += np.sum((data.y[held] - again.predict(data[held])) ** 2)
    # Without refinement the model depends on λ, which each of these fits chooses for itself.
    (criterion,) = model.path.criterion[model.path.chosen]
    assert criterion == pytest.approx(deviance / len(data), rel=1e-6 if refine else 0.05)
