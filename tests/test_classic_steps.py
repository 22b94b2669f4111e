"""The classic engine's updates, against the paper's objective written out row by row."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import minimize_scalar

from panne.engines.classic import ClassicOptions, quantile_nodes, steps
from panne.engines.classic.descent import advance, descend
from panne.engines.classic.network import Predictor, Residuals, triangles
from panne.engines.classic.start import start


def sigma(z):
    return np.maximum(0, 1 - np.abs(z))


def argmin(function, least, most):
    found = minimize_scalar(function, bounds=(least, most), options={"xatol": 1e-11})
    return found.x


class Problem:
    """Two components, weights and an ordinary column. The second predictor has ties."""

    def __init__(self, seed, initialization="quantile"):
        random = np.random.default_rng(seed)
        x, z = random.random((2, 60)), random.normal(size=60)
        x[1] = x[1].round(1)
        self.y = 2 * np.sin(7 * x[0]) + 4 * x[1] ** 2 + z + random.normal(0, 0.4, 60)
        self.root = np.sqrt(random.uniform(0.5, 2, 60))
        self.ordinary = np.column_stack([self.root, self.root * z])
        basis = np.linalg.qr(self.ordinary)[0] / self.root[:, None]
        self.residuals = Residuals(self.y, self.root**2, basis)
        options = ClassicOptions(nodes=8, initialization=initialization)
        self.nets = [start(Predictor(column, self.residuals), options, random) for column in x]
        self.x = [net.predictor.values[net.predictor.codes] for net in self.nets]

    def nodes(self, j):
        net = self.nets[j]
        return sigma(-net.centers / net.radii + np.outer(self.x[j], 1 / net.radii))

    def component(self, j):
        return self.nets[j].gamma * self.nodes(j) @ self.nets[j].beta

    def loss(self, fitted):
        target = self.root * (self.y - fitted)
        return np.linalg.lstsq(self.ordinary, target, rcond=None)[1][0] / 2

    def objective(self, lam):
        penalty = sum(net.gamma + lam * np.abs(net.beta).sum() for net in self.nets)
        return self.loss(self.component(0) + self.component(1)) + penalty

    def warmed_up(self):
        for net, gamma in zip(self.nets, (1.3, 0.8), strict=True):
            net.gamma = gamma
            steps.prune(net, 1.5)
            steps.place(net)
        return self


@pytest.mark.parametrize("seed", range(3))
def test_pruning_minimises_over_each_beta_in_turn(seed):
    problem, lam = Problem(seed).warmed_up(), 0.6
    net, nodes, other = problem.nets[0], problem.nodes(0), problem.component(1)
    net.beta[2:4] = 0
    net.refit(net.gamma * net.beta @ triangles(net.predictor.values, net.centers, net.radii))
    beta = net.beta.copy()

    def best(m):
        def objective(value):
            trial = np.where(np.arange(len(beta)) == m, value, beta)
            return problem.loss(other + net.gamma * nodes @ trial) + lam * abs(value)

        return argmin(objective, -50, 50)

    visited = [m for m in range(len(beta)) if beta[m] or abs(best(m)) > 1e-6]
    assert len(visited) > np.count_nonzero(beta) > 1
    for m in visited:
        beta[m] = best(m)
    steps.prune(net, lam, sweeps=1)
    np.testing.assert_allclose(net.beta, beta, atol=1e-5)


@pytest.mark.parametrize("seed", range(3))
def test_placement_minimises_the_taylor_expansion_over_each_alpha_in_turn(seed):
    problem = Problem(seed).warmed_up()
    net = problem.nets[0]
    active = np.flatnonzero(net.beta)
    centers, radii, theta = net.centers[active], net.radii[active], net.gamma * net.beta[active]
    z = (problem.x[0][:, None] - centers) / radii
    slope = theta * (sigma(z + 1e-7) - sigma(z - 1e-7)) / 2e-7
    fitted, moves = problem.component(0) + problem.component(1), []
    most = np.minimum(steps.REACH, np.append(radii * np.inf, radii / net.least_radius - 1))
    for column, bound in zip(np.hstack([slope, slope * z]).T, most, strict=True):
        moves.append(argmin(lambda t: problem.loss(fitted + t * column), -steps.REACH, bound))  # noqa: B023
        fitted = fitted + moves[-1] * column
    shift, stretch = np.reshape(moves, (2, -1))
    before, other = problem.loss(problem.component(0) + problem.component(1)), problem.component(1)
    while problem.loss(other + sigma(shift + (1 + stretch) * z) @ theta) >= before:
        shift, stretch = shift / 2, stretch / 2
    steps.place(net)
    alpha1 = 1 / net.radii[active]
    np.testing.assert_allclose(alpha1, (1 + stretch) / radii, rtol=1e-4)
    np.testing.assert_allclose(alpha1 * (centers - net.centers[active]), shift, atol=1e-4)
    assert np.abs(shift).max() > 1e-3


@pytest.mark.parametrize(("gamma", "survives"), [(1.3, True), (1e4, False)])
def test_selection_minimises_over_a_non_negative_gamma(gamma, survives):
    problem = Problem(0).warmed_up()
    net, other = problem.nets[0], problem.component(1)
    net.beta, net.gamma = net.beta * net.gamma / gamma, gamma
    shape = problem.component(0) / gamma
    expected = argmin(lambda g: problem.loss(other + g * shape) + g, 0, 2 * gamma)
    steps.select(net)
    assert net.gamma == pytest.approx(expected, abs=1e-5)
    assert net.beta.any() == survives


def test_balancing_finds_the_least_penalty_of_the_same_component():
    problem = Problem(1).warmed_up()
    net, component = problem.nets[0], problem.component(0)
    size = net.gamma * np.abs(net.beta).sum()
    steps.balance(net, 0.7)
    assert net.gamma == pytest.approx(argmin(lambda g: g + 0.7 * size / g, 1e-3, 100), rel=1e-6)
    np.testing.assert_allclose(problem.component(0), component)


@settings(derandomize=True, deadline=None, max_examples=25)
@given(st.integers(0, 10**6), st.floats(1e-3, 20), st.sampled_from(["quantile", "he_normal"]))
def test_no_step_raises_the_objective(seed, lam, initialization):
    problem = Problem(seed, initialization)
    updates = [
        lambda net: steps.prune(net, lam),
        steps.place,
        steps.select,
        lambda net: steps.balance(net, lam),
    ]
    values = [problem.objective(lam)]
    for update in updates * 4:
        for net in [net for net in problem.nets if net.gamma]:
            update(net)
            values.append(problem.objective(lam))
    assert np.diff(values).max() < 1e-9
    own = problem.residuals.loss + sum(net.penalty(lam) for net in problem.nets)
    assert own == pytest.approx(values[-1])


@pytest.mark.parametrize(("lam1", "lam2"), [(4.0, 0.25), (0.2, 5.0)])
def test_lemma_1_objectives_2_and_3_have_the_same_components(lam1, lam2):
    cvxpy = pytest.importorskip("cvxpy")
    problem, lam = Problem(2), lam1 * lam2
    descend(problem.nets, problem.residuals, lam, ClassicOptions(tolerance=1e-5))
    for _ in range(20):  # settle β and γ fully, with the nodes where they are
        for net in problem.nets:
            steps.prune(net, lam, sweeps=200)
            steps.select(net)
            steps.balance(net, lam)
    assert all(net.beta.any() for net in problem.nets)

    def minimise(fitted, penalty):
        ordinary = problem.ordinary @ cvxpy.Variable(2)
        misfit = cvxpy.multiply(problem.root, problem.y - fitted) - ordinary
        return cvxpy.Problem(cvxpy.Minimize(cvxpy.sum_squares(misfit) / 2 + penalty)).solve()

    # A general solver minimises objective (2) in β and then in γ, and must find the same fit.
    nodes = [problem.nodes(j) for j in range(2)]
    gamma = np.array([net.gamma for net in problem.nets]) / lam1
    beta = [cvxpy.Variable(matrix.shape[1]) for matrix in nodes]
    size = cvxpy.norm1(cvxpy.hstack(beta))
    minimise(sum(gamma[j] * nodes[j] @ beta[j] for j in range(2)), lam2 * size)
    shapes = np.column_stack([nodes[j] @ beta[j].value for j in range(2)])
    again = cvxpy.Variable(2, nonneg=True)
    value = minimise(shapes @ again, lam1 * cvxpy.sum(again)) + lam2 * size.value
    np.testing.assert_allclose(again.value, gamma, rtol=1e-3)
    for j in range(2):
        assert np.std(again.value[j] * shapes[:, j] - problem.component(j)) < 2e-3
    assert value == pytest.approx(problem.objective(lam), rel=1e-6)


def test_scores_by_cumulative_sums_equal_the_plain_products():
    problem = Problem(3, "he_uniform").warmed_up()
    weighted = problem.root**2 * problem.residuals.values
    for j, net in enumerate(problem.nets):
        scores = net.predictor.scores(net.predictor.sums(), net.centers, net.radii)
        np.testing.assert_allclose(scores, weighted @ problem.nodes(j), atol=1e-9)


def test_a_node_that_ends_inactive_returns_to_its_starting_place():
    problem = Problem(4)
    centers = problem.nets[0].centers.copy()
    advance(problem.nets, problem.residuals, 2.0, ClassicOptions())
    moved, active = problem.nets[0].centers != centers, problem.nets[0].beta != 0
    assert active.any() and not active.all() and (moved == active).all()


def test_initial_nodes_are_the_papers_unless_a_gap_is_wild():
    x = np.random.default_rng(0).random(100)
    centers, widths = quantile_nodes(x, 25)
    np.testing.assert_allclose(centers, np.percentile(x, np.linspace(0, 100, 25)))
    np.testing.assert_allclose(widths, 100 * np.diff(centers).max() / 25)
    assert np.count_nonzero(quantile_nodes(np.append(x, 1e6), 25)[1] > 1) == 2
