import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.distance import cdist, pdist

from panne import GroupSAMOptions, datasets, fit
from panne.engines.groupsam.engine import _stratify
from panne.engines.groupsam.features import kernel_group
from panne.engines.groupsam.screening import NoiseTest
from panne.engines.groupsam.solver import Loss, Problem

pytestmark = pytest.mark.filterwarnings("ignore::panne.errors.ExtrapolationWarning")
GROUPS = {"ab": ["a", "b"], "c": ["c"], "de": ["d", "e"]}


def small(rows=40, classes=2, seed=0):
    random = np.random.default_rng(seed)
    frame = pd.DataFrame(random.uniform(-1, 1, (rows, 5)), columns=list("abcde"))
    score = frame.a + frame.b**2 + frame.c + 0.3 * random.normal(size=rows)
    return frame.assign(y=pd.qcut(score, classes, labels=False), w=random.integers(1, 4, rows))


def in_threes(values, y):
    frame = pd.DataFrame(values).add_prefix("x")
    groups = {f"g{j // 3}": list(frame.columns[j : j + 3]) for j in range(0, frame.shape[1], 3)}
    return fit("y ~ .", frame.assign(y=y), method="groupsam", groups=groups)


def full_kernel(values, kind="gaussian", bandwidth=None):
    z = (values - values.mean(axis=0)) / values.std(axis=0)
    z = z / (bandwidth or np.sqrt(np.median(pdist(z) ** 2)))
    return {
        "gaussian": np.exp(-0.5 * cdist(z, z) ** 2),
        "laplacian": np.exp(-cdist(z, z)),
        "linear": z @ z.T,
        "quadratic": (1 + z @ z.T) ** 2,
    }[kind]


def exactly(penalty, **more):
    return GroupSAMOptions(
        lambdas=[penalty], entry_level=1, tolerance=1e-6, max_iterations=50_000, folds=2, **more
    )


def convex_fit(matrices, prices, signs, loss, weights=None):
    """Minimise the mean loss plus the priced norms with a general solver."""
    cp = pytest.importorskip("cvxpy")
    # Directions that move no row are never paid for, and without them the solver is accurate.
    factors = [np.linalg.svd(matrix, full_matrices=False) for matrix in matrices]
    matrices = [(left * values)[:, values > 1e-5] for left, values, _ in factors]
    alphas = [cp.Variable((matrix.shape[1], signs.shape[1])) for matrix in matrices]
    f = sum(m @ alpha for m, alpha in zip(matrices, alphas, strict=True))
    f = f + np.ones((len(signs), 1)) @ cp.Variable((1, signs.shape[1]))
    weights = np.ones(len(signs)) if weights is None else weights
    total = cp.sum(weights / weights.sum() @ loss(1 - cp.multiply(signs, f)))
    total += sum(p * cp.norm(alpha, "fro") for p, alpha in zip(prices, alphas, strict=True))
    return cp.Problem(cp.Minimize(total)).solve(solver="CLARABEL"), f.value


def signs_of(y):
    signs = 2.0 * pd.get_dummies(y).to_numpy() - 1
    return signs[:, 1:] if signs.shape[1] == 2 else signs


def compute_hinge_loss(slack):
    return pytest.importorskip("cvxpy").pos(slack)


def compute_smoothed_hinge_loss(slack):
    cp = pytest.importorskip("cvxpy")
    inner = cp.Variable(slack.shape)
    return cp.pos(inner) + cp.square(slack - inner)  # the hinge's Moreau envelope for μ = ½


@pytest.mark.parametrize("mu", [0.5, 0.02])
def test_the_objective_is_within_the_smoothing_bound_of_a_convex_solver(mu):
    frame, penalty, taus = small(), 0.05, {"ab": 1.0, "c": 0.5, "de": 3.0}
    options = exactly(penalty, mu=mu, tau=taus, kernel_tolerance=1e-8)
    model = fit("y ~ .", frame, method="groupsam", groups=GROUPS, options=options)
    kernels = [full_kernel(frame[columns].to_numpy()) for columns in GROUPS.values()]
    prices, signs = penalty * np.array(list(taus.values())), signs_of(frame.y)
    optimum, _ = convex_fit(kernels, prices, signs, compute_hinge_loss)

    objective = np.maximum(1 - signs[:, 0] * model.predict(type="decision"), 0).mean()
    for name, kernel, price in zip(GROUPS, kernels, prices, strict=True):
        effect = model.predict(type="terms")[name]
        alpha = np.linalg.lstsq(kernel - kernel.mean(axis=0), effect, rcond=1e-6)[0]
        objective += price * np.linalg.norm(alpha)
    assert optimum - 1e-5 <= objective <= optimum + mu / 2


@pytest.mark.parametrize(
    ("classes", "kind", "bandwidth"),
    [(2, "gaussian", None), (3, "gaussian", 0.8), (2, "laplacian", None), (3, "quadratic", 2.0)]
    + [(2, "linear", 1.0)],
)
def test_decision_values_equal_those_of_the_full_smoothed_problem(classes, kind, bandwidth):
    frame = small(classes=classes)
    options = exactly(0.1, kernel=kind, bandwidth=bandwidth, kernel_tolerance=1e-8)
    model = fit("y ~ .", frame, method="groupsam", groups=GROUPS, options=options)
    kernels = [full_kernel(frame[names].to_numpy(), kind, bandwidth) for names in GROUPS.values()]
    _, expected = convex_fit(kernels, [0.1] * 3, signs_of(frame.y), compute_smoothed_hinge_loss)
    np.testing.assert_allclose(model.predict(type="decision"), expected.squeeze(), atol=2e-3)


@pytest.mark.parametrize("method", ["sam", "groupspam"])
def test_the_baselines_solve_their_own_objectives(method):
    frame, penalty = small(60), 0.3
    model = fit("y ~ .", frame, method=method, groups=GROUPS, weights="w", options=exactly(penalty))
    shares, splines = frame.w.to_numpy() / frame.w.sum(), {}
    for name in "abcde":
        t = ((frame[name] - frame[name].min()) / np.ptp(frame[name])).to_numpy()
        powers = np.column_stack([t, t**2, t**3, *((t - k / 3).clip(0) ** 3 for k in (1, 2))])
        powers -= shares @ powers
        splines[name] = powers @ np.linalg.inv(np.linalg.qr(powers * shares[:, None] ** 0.5)[1])
    members = list("abcde") if method == "sam" else list(GROUPS.values())
    matrices = [np.hstack([splines[name] for name in names]) for names in members]
    prices = [penalty * (len(names) / len(frame)) ** 0.5 for names in members]
    loss = compute_smoothed_hinge_loss if method == "sam" else lambda slack: slack**2 / 2
    _, expected = convex_fit(matrices, prices, signs_of(frame.y), loss, shares)
    assert model.selected
    np.testing.assert_allclose(model.predict(type="decision"), expected[:, 0], atol=2e-3)


@pytest.mark.parametrize("tolerance", [1e-2, 1e-3, 1e-5])
def test_the_low_rank_kernel_is_as_close_to_the_full_one_as_asked(tolerance):
    values = np.random.default_rng(1).normal(size=(700, 3))
    shares = np.full(700, 1 / 700)
    group, (features,) = kernel_group(values.T, (0, 0, 0), shares, "gaussian", 2.0, tolerance, 256)
    kernel = full_kernel(values, bandwidth=2.0)
    centred = (kernel - kernel.mean(axis=0)) / 700
    exact, strengths = np.linalg.svd(centred, compute_uv=False), group.blocks[0].strengths
    assert len(strengths) < 120 and group.error <= tolerance
    assert np.abs(exact[: len(strengths)] - strengths).max() < tolerance
    assert np.linalg.norm(centred - features.T @ (features @ centred) / 700, 2) < tolerance


def test_truncation_barely_moves_the_fit():
    frame, values = small(600), []
    for tolerance in (None, 1e-8):
        options = GroupSAMOptions(lambdas=[0.03], entry_level=1, kernel_tolerance=tolerance)
        model = fit("y ~ .", frame, method="groupsam", groups=GROUPS, options=options)
        values.append(model.predict(type="decision"))
    assert (values[0] - values[1]).std() < 0.01 * values[1].std()


def test_a_rare_value_gets_a_landmark():
    x = np.append(np.zeros(2990), np.ones(10))
    group, _ = kernel_group([x], (0,), np.full(3000, 1 / 3000), "gaussian", None, 1e-3, 256)
    assert len(group.basis.landmarks) == 2


def test_weights_act_as_repeated_rows():
    frame = small()
    repeated, values = frame.loc[frame.index.repeat(frame.w)], []
    for rows, weights in ((frame, "w"), (repeated, None)):
        options = exactly(0.01 * len(rows) ** 0.5, bandwidth=1.5, kernel_tolerance=1e-8)
        model = fit(
            "y ~ .", rows, method="groupsam", groups=GROUPS, weights=weights, options=options
        )
        values.append(model.predict(frame, "decision"))
    np.testing.assert_allclose(*values, atol=1e-3)


def test_the_noise_test_keeps_its_level():
    random, rows = np.random.default_rng(2), 120
    shares = np.full(rows, 1 / rows)
    built = [
        kernel_group(random.normal(size=(2, rows)), (0, 0), shares, "gaussian", None, 1e-2, 256)
        for _ in range(40)
    ]
    strengths = [group.blocks[0].strengths for group, _ in built]
    features, sizes = np.vstack([f for _, (f,) in built]), np.array(list(map(len, strengths)))
    everyone = np.tile(shares, (200, 1))
    problem = Problem(features, np.concatenate(strengths), sizes, np.ones(1), everyone, Loss(0.5))
    residuals = np.eye(3)[random.integers(3, size=(200, rows))].transpose(0, 2, 1)
    residuals = residuals - residuals.mean(axis=2, keepdims=True)
    chances = NoiseTest(problem)(residuals, problem.descent(residuals))
    assert 0.003 < (chances < 0.01).mean() < 0.013


def test_folds_are_stratified():
    codes = np.random.default_rng(0).permutation(np.repeat([0, 1, 2, 3], [50, 23, 2, 1]))
    counts = pd.crosstab(codes, _stratify(codes, 5)).to_numpy()
    assert np.ptp(counts, axis=1).max() <= 1 and np.ptp(counts.sum(axis=0)) <= 1


@pytest.mark.parametrize(("n", "groups", "separation"), [(400, 24, 1.6), (40, 300, 4.0)])
def test_the_papers_six_groups_are_found(n, groups, separation):
    sample = datasets.grouped_classes(n, groups, separation=separation, seed=1)
    model = fit("y ~ .", sample.data, method="groupsam", groups=sample.groups)
    assert tuple(model.selected) == sample.relevant and model.accuracy > 0.9 and model.converged


@pytest.mark.parametrize("rows", [500, 3000])
def test_groups_that_matter_only_through_a_product_or_a_radius_are_found(rows):
    x = np.random.default_rng(3).normal(size=(rows, 24))
    model = in_threes(x, 2 * x[:, 0] * x[:, 1] + (x[:, 6:9] ** 2).sum(axis=1) > 3)
    assert model.selected == ["g0", "g2"] and model.accuracy > 0.9


def test_groups_that_are_only_correlated_with_real_ones_are_dropped():
    random = np.random.default_rng(4)
    x = random.normal(size=(600, 1)) + random.normal(size=(600, 24))
    assert in_threes(x, x[:, 0] + x[:, 3] + random.normal(size=600) > 0).selected == ["g0", "g1"]


def test_pure_noise_keeps_nothing_and_scores_no_better_than_chance():
    for seed in range(3):
        model = in_threes(np.random.default_rng(seed).normal(size=(120, 30)), np.arange(120) % 4)
        assert model.selected == [] and model.accuracy <= 0.3


def test_many_weak_groups_are_let_in_together():
    y = np.arange(200) % 2
    model = in_threes(np.random.default_rng(5).normal(size=(200, 150)) + 0.27 * y[:, None], y)
    assert model.accuracy > 0.8 and "may be noise" in model.solution.notes[0]


def test_a_fine_pattern_gets_a_narrower_kernel():
    x = np.random.default_rng(6).uniform(0, 1, (500, 2))
    frame = pd.DataFrame({"a": x[:, 0], "b": x[:, 1], "y": np.sin(40 * x[:, 0]) > 0})
    model = fit("y ~ s(a) + s(b)", frame, method="groupsam")
    assert model.selected == ["s(a)"] and model.accuracy > 0.93
    assert model.details["bandwidth"][0] < 0.6 * model.details["bandwidth"][1]


def test_a_factor_with_many_levels_that_separates_the_classes_converges():
    codes = np.random.default_rng(0).integers(0, 300, 2400)
    frame = pd.DataFrame({"f": pd.Categorical(codes), "y": codes % 2})
    options = GroupSAMOptions(lambdas=np.geomspace(1e-2, 1e-7, 12), folds=2)
    model = fit("y ~ s(f)", frame, method="groupsam", options=options)
    assert (model.fittedvalues == frame.y).all() and model.path.iterations.max() < 200


def test_skipping_far_rows_in_single_precision_changes_nothing(monkeypatch):
    frame = small(2500).assign(y=lambda rows: rows.a + rows.c > 0)
    options = GroupSAMOptions(lambdas=[1, 0.1, 0.03, 0.01], entry_level=1, tolerance=1e-3, folds=2)
    quick = fit("y ~ s(a) + s(c)", frame, method="groupsam", options=options).at(-1)
    monkeypatch.setattr("panne.engines.groupsam.search._MANY_ROWS", 10**9)
    monkeypatch.setattr("panne.engines.groupsam.engine._SINGLE_PRECISION_ROWS", 10**9)
    plain = fit("y ~ s(a) + s(c)", frame, method="groupsam", options=options).at(-1)
    values = quick.predict(type="decision"), plain.predict(type="decision")
    assert (values[0] - values[1]).std() < 0.01 * values[1].std()


@settings(max_examples=6, derandomize=True, deadline=None)
@given(
    seed=st.integers(0, 99),
    power=st.integers(-100, 100),
    method=st.sampled_from(["groupsam", "sam", "groupspam"]),
)
def test_units_names_and_the_order_of_rows_and_terms_do_not_matter(seed, power, method):
    frame = small(90, 3, seed).round(1)
    other = frame.assign(a=(frame.a + 1e3) * 10.0**power, d=frame.d * 7, w=frame.w * 10.0**power)
    other = other.assign(y=frame.y.map({0: "z", 1: "m", 2: "a"})).sample(frac=1, random_state=seed)
    first = fit("y ~ s(a, b) + s(c) + d", frame, method=method, weights="w")
    second = fit("y ~ d + s(c) + s(a, b)", other, method=method, weights="w")
    assert set(first.selected) == set(second.selected)
    np.testing.assert_allclose(
        first.predict(type="decision"),
        second.predict(type="decision").sort_index()[["z", "m", "a"]],
        atol=0.03,
    )


@settings(max_examples=25, derandomize=True, deadline=None)
@given(
    rows=st.integers(3, 25),
    classes=st.integers(2, 4),
    digits=st.integers(0, 2),
    method=st.sampled_from(["groupsam", "sam", "groupspam"]),
)
def test_tiny_and_tied_data_give_finite_probabilities(rows, classes, digits, method):
    frame = small(rows, seed=rows).round(digits)
    frame = frame.assign(y=np.arange(rows).clip(0, classes - 1), e=1.0, f=frame.a > 0)
    model = fit("y ~ s(a, b, f) + s(c, e) + s(e)", frame, method=method)
    np.testing.assert_allclose(model.predict(type="probability").sum(axis=1), 1)
    assert model.confusion.to_numpy().sum() == rows


def test_a_tiny_tau_on_a_useless_group_does_not_cut_the_path_short():
    options = GroupSAMOptions(tau={"s(d)": 1e-6})
    model = fit("y ~ s(a) + s(c) + s(d)", small(200), method="groupsam", options=options)
    assert model.selected == ["s(a)", "s(c)"]


@pytest.mark.parametrize("value", [999, 1e9])
def test_a_wild_value_on_its_right_side_does_not_spoil_an_ordinary_term(value):
    frame = small(300)
    wild = frame.assign(a=frame.a.mask(frame.index == (frame.a + frame.c).idxmax(), value))
    clean, model = (fit("y ~ a + s(c)", rows, method="groupsam") for rows in (frame, wild))
    assert model.params["a"] == pytest.approx(clean.params["a"], rel=0.2)


def test_one_wild_value_does_not_spoil_its_variable():
    frame = small(300)
    wild = frame.assign(a=frame.a.mask(frame.index == 0, 1e12))
    clean, model = (fit("y ~ s(a, b) + s(c)", rows, method="groupsam") for rows in (frame, wild))
    assert model.accuracy > clean.accuracy - 0.03
