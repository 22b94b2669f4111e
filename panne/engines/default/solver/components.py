"""The variance components that maximise the marginal likelihood.

For a normal response that is REML, exactly. For the others it is Laplace's approximation, whose
slope is exact at the point of expansion, so that alternating with Newton's steps converges to it.
"""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from panne.design.arrays import Array
from panne.engines.default.algebra import inverse_root
from panne.engines.default.solver.joint import mapped
from panne.engines.default.solver.latent import Latent
from panne.engines.default.solver.newton import Ending, minimise
from panne.engines.default.solver.quadratic import Quadratic
from panne.engines.default.solver.state import State
from panne.engines.default.terms.block import Block

_DIFFERENCE = 0.01  # in a parameter
_LONGEST, _FLATTEST = 1.2, 0.02  # a step, and the least curvature that is believed
_SHORT = 0.03  # a step that leaves an error of about its square
_ROUNDS = 100
_ML_TOLERANCE = 1e-3  # of a deviance, which AIC shows to two decimals
_MOST_OBSERVED = 50  # coefficients; the curvature in each takes two passes


class Evaluation(NamedTuple):
    """The model under some variances: minus twice its log marginal likelihood, up to a constant.

    `mean` and `precision` are those of the ordinary coefficients' change and of each block's z,
    and `logdet` is the effects' share of the value.
    """

    value: float
    dispersion: float
    mean: Array
    precision: Array
    logdet: float


class Marginal:
    """The marginal likelihood near a state, as a function of the variances' parameters."""

    def __init__(self, state: State, blocks: Sequence[Block]) -> None:
        assert state.curvature and state.curvature.random and state.latent
        (layout, products, *_), crossed, self.state = state.curvature, state.curvature.random, state
        self.latent, self.precision, width = state.latent, crossed.precision, layout.ordinary
        spans, roots = layout.spans(layout.shared, width), [block.column_root for block in blocks]
        sums, random = state.sums, crossed.products
        gram = products.shared + np.diag(np.pad(state.ridge, (0, len(products.shared) - width)))
        anchor = np.concatenate(
            [np.zeros(width), *(b.dictionary.in_columns(b.weights) for b in state.blocks)]
        )
        gradient = np.concatenate(
            [
                sums.ordinary - state.ridge * state.point.coefficients,
                *(b.columns.project(sums.terms[b.grid.position].score) for b in blocks),
            ]
        )
        rss, self.noise = state.noise()
        self.rss = rss - state.penalty + anchor @ (2 * gradient + gram @ anchor)
        self.gram = mapped(mapped(gram, width, spans, roots).T, width, spans, roots)
        self.score = mapped(gradient + gram @ anchor, width, spans, roots)
        self.tilt = mapped(random.shared_tilt, width, spans, roots)
        own = [random.tilt, sums.random + random.cross @ anchor]
        self.sides = np.column_stack([mapped(random.cross, width, spans, roots), *own])
        # Only with all the rows' degrees of freedom can noise pass freely into a series.
        is_series = self.latent.inflation > 1 and self.noise.most == np.inf
        self.effect = (state.problem.rows - width) / self.noise.df if is_series else 1.0
        self.is_shrunk = np.arange(len(self.score)) >= width
        # As in glmer, a plain model of another family does not integrate its coefficients out.
        kinds = {each.groups.term.kind for each in self.latent.structures}
        likelihood = state.likelihood
        self.restricted = likelihood.is_quadratic or likelihood.penalised or kinds != {"effects"}

    def stretch(self, latent: Latent) -> float:
        """Return what keeps the terms' priors in the same proportion to all the noise."""
        is_free = self.noise.most == np.inf
        return float(np.sqrt(latent.inflation / self.latent.inflation)) if is_free else 1.0

    def at(self, theta: Array) -> Evaluation | None:
        """Evaluate the model, unless rounding prevails there."""
        latent, effects = self.latent.at(theta), self.state.point.effects
        if np.abs(theta).max() > 200 or (factor := self.precision.factor(latent.bands)) is None:
            return None
        sides, shrinkage = self.sides.copy(), latent.times(effects)  # type: ignore[arg-type]
        sides[:, -1] -= shrinkage
        sides = factor.forward(sides)
        table, half_scale = sides.T @ sides, self.state.dispersion / 2
        scales = np.where(self.is_shrunk, self.stretch(latent), 1.0)
        precision = (self.gram - table[:-2, :-2]) * scales * scales[:, None]
        precision += np.diag(self.is_shrunk)
        score = self.score - table[-1, :-2] - half_scale * (self.tilt - table[-2, :-2])
        half = inverse_root(precision)
        pull = half @ (score * scales)
        rss = self.rss + effects @ shrinkage - table[-1, -1] - pull @ pull
        dispersion, logdet = self.noise.estimate(rss), factor.logdet - latent.logdet
        value = (rss / dispersion + self.noise.df * np.log(dispersion)) * self.effect
        value += logdet + table[-1, -2]
        value -= 2 * np.log(half.diagonal()).sum() * self.restricted
        precision = precision / scales / scales[:, None]
        return Evaluation(value, dispersion, pull @ half * scales, precision, logdet)

    def __call__(self, theta: Array) -> float:
        found = self.at(theta)
        return found.value if found is not None and np.isfinite(found.value) else np.inf


def _derivatives(f: Callable[[Array], float], x: Array, value: float) -> tuple[Array, Array]:
    """Differentiate twice. The first parameters, which cost most to change, change least often."""
    steps, size = _DIFFERENCE * np.eye(len(x)), len(x)
    up, down, both = np.zeros(size), np.zeros(size), np.zeros((size, size))
    for j in reversed(range(size)):
        down[j], up[j] = f(x - steps[j]) - value, f(x + steps[j]) - value
        for k in range(j + 1, size):
            both[j, k] = f(x + steps[j] + steps[k]) - value - up[j] - up[k]
    hessian = (both + both.T + np.diag(up + down)) / _DIFFERENCE**2
    return (up - down) / (2 * _DIFFERENCE), hessian


def _covariance_root(hessian: Array) -> Array:
    curvatures, axes = np.linalg.eigh((hessian + hessian.T) / 2)
    return axes * np.sqrt(2 / np.maximum(np.abs(curvatures), 0.5))


def _minimum(f: Callable[[Array], float], x: Array, tolerance: float) -> tuple[Array, float, Array]:
    """Return the minimum by Newton's method, how much lower it is, and a root of its covariance."""
    value = first = f(x)
    root = np.zeros((len(x), len(x)))
    for _ in range(_ROUNDS):
        with np.errstate(invalid="ignore"):
            gradient, hessian = _derivatives(f, x, value)
        if not np.isfinite(hessian).all():
            break
        curvatures, axes = np.linalg.eigh(hessian)
        sizes, slopes = np.maximum(np.abs(curvatures), _FLATTEST), gradient @ axes
        # A variance of 0 has no slope even where it is the worst choice.
        moves = np.where(curvatures < -_FLATTEST, np.copysign(0.2, slopes), 0.0) + slopes / sizes
        step, root = -axes @ moves, _covariance_root(hessian)
        step *= min(1.0, _LONGEST / (np.abs(step / np.maximum(np.abs(x) / 3, 1)).max() + 1e-300))
        trials = ((x + step * 0.4**k, f(x + step * 0.4**k)) for k in itertools.count())
        if np.abs(step).max() < _SHORT and curvatures.min() > 1:
            return x + step, first - value - gradient @ step / 2, root
        x, lower = next((t for t in itertools.islice(trials, 6) if t[1] < value), (x, value))
        value, gain = lower, value - lower
        if gain < tolerance:
            break
    return x, first - value, root


def compute_unrestricted_gain(state: State) -> float:
    """Return how far a normal model's log-likelihood rises from REML's variances to its maximum."""
    marginal = Marginal(state.expanded(), state.blocks)

    def compute_deviance(theta: Array) -> float:
        if (evaluation := marginal.at(theta)) is None:
            return np.inf
        return state.problem.rows * np.log(evaluation.dispersion) + evaluation.logdet

    return max(_minimum(compute_deviance, marginal.latent.theta, _ML_TOLERANCE)[1], 0.0) / 2


def _by_moments(state: State) -> Array:
    """Start each term's variances from its own analysis of variance."""
    assert state.curvature and state.curvature.random and state.latent
    weights, rss, thetas = state.curvature.random.products.own.diagonal(), state.noise()[0], []
    for structure, theta, span in state.latent.parts:
        groups, squares = structure.groups, state.sums.random[span] ** 2 / (weights[span] + 1e-300)  # type: ignore[index]
        within = (rss - squares.sum()) / max(state.problem.rows - groups.size, 1)
        if groups.term.kind == "effects" and groups.width == 1 and within > 0:
            theta = np.arcsinh(np.sqrt([max(squares.mean() / within - 1, 0.3)]))
        thetas.append(theta)
    return np.concatenate(thetas)


def refitted(
    state: State, blocks: Sequence[Block], tolerance: float, share: float = 1.0
) -> tuple[State, tuple[Block, ...], float]:
    """Go a `share` of the way to the best variances; also return what all of it would gain."""
    weight = state.totals["information"] / state.problem.rows
    if state.latent and abs(np.log(weight / state.latent.weight)) > 1:  # as after a start from logs
        state = replace(state, latent=Latent.of(state.problem, weight, state.likelihood.family))
    marginal = Marginal(state, blocks)
    is_new = marginal.latent.errors is None and state.likelihood.is_quadratic and not blocks
    theta, gain, errors = _minimum(
        marginal, _by_moments(state) if is_new else marginal.latent.theta, tolerance
    )
    theta = theta + (1 - share) * (marginal.latent.theta - theta)
    latent = replace(marginal.latent.at(theta), errors=errors)
    stretch = marginal.stretch(latent)
    return replace(state, latent=latent), tuple(stretched(b, stretch) for b in blocks), gain


def stretched(block: Block, factor: float) -> Block:
    """Widen a prior that is held relative to a dispersion which has narrowed as much."""
    metric = None if block.metric is None else block.metric / factor
    return replace(
        block, root=block.root * factor, deviations=block.deviations * factor, metric=metric
    )


def with_errors(state: State, tilted: bool) -> State:
    """Find the effects' edf. If `tilted`, later expansions follow Laplace's approximation."""
    assert state.curvature and state.curvature.random and state.latent
    if state.likelihood.has_fixed_weights:
        return state
    crossed = state.curvature.random
    factor = crossed.precision.factor(state.latent.bands)
    assert factor is not None
    errors = factor.root()
    edf = float((crossed.products.own @ errors).multiply(errors).sum())
    state = replace(
        state,
        latent=replace(state.latent, edf=edf),
        curvature=state.curvature._replace(drift=np.inf) if tilted else state.curvature,
    )
    return replace(state, point=replace(state.point, errors=errors)) if tilted else state


def _slopes(state: State) -> tuple[Array, Array]:
    """Refit under the state's variances; return the criterion's gradient, and the coefficients."""
    for _ in range(2):
        state = with_errors(minimise(state, 1e-6).state, True)
    marginal = Marginal(state.expanded(), state.blocks)
    theta, steps = marginal.latent.theta, _DIFFERENCE * np.eye(len(marginal.latent.theta))
    gradient = np.array([marginal(theta + step) - marginal(theta - step) for step in steps])
    fit, coefficients = marginal.at(theta), state.point.coefficients
    return gradient / (2 * _DIFFERENCE), coefficients + (
        fit.mean[: len(coefficients)] if fit else 0
    )


def _information(state: State) -> Array:
    """Return the curvature of Laplace's approximation in the coefficients of a plain model."""
    quadratic = Quadratic.at(state := state.expanded())
    steps, gradients = _SHORT * inverse_root(quadratic.gram), []
    for step in (0 * steps[0], *steps):
        effects = state.point.effects + quadratic.effects_change(step, ())  # type: ignore[operator]
        point = replace(state.point, coefficients=state.point.coefficients + step, effects=effects)
        moved = with_errors(state.moved(point, (), products=True), True)
        gradients.append(Quadratic.at(moved.expanded()).gradient.shared)
    information = np.linalg.solve(steps, gradients[0] - np.array(gradients[1:]))
    return (information + information.T) / 2


def _observed(state: State) -> State:
    """Give the variances the errors of Laplace's approximation itself.

    One expansion has its slope but not its curvature, as the weights move with the variances.
    """
    assert state.latent is not None
    if state.blocks and 2 * state.latent.edf > state.point.errors.shape[0]:
        return state  # effects that are so well known leave the two alike
    latent, (gradient, coefficients) = state.latent, _slopes(state)
    thetas = latent.theta + _SHORT * np.eye(len(gradient))
    gradients, others = zip(
        *[_slopes(replace(state, latent=latent.at(t))) for t in thetas], strict=True
    )
    hessian, moves = (gradients - gradient) / _SHORT, (others - coefficients).T / _SHORT
    if not np.isfinite(hessian).all():
        return state
    latent = replace(latent, errors=_covariance_root(hessian), moves=moves)
    if not state.blocks and state.problem.width <= _MOST_OBSERVED:
        latent = replace(latent, information=_information(state))
    return replace(state, latent=latent)


def settled(state: State, tolerance: float) -> Ending:
    """Minimise the objective and, if there are random effects, fit their variances in turn."""
    if state.latent is None:
        return minimise(state, tolerance)
    needed, exact = max(tolerance, 1e-3 if state.blocks else 1e-5), state.likelihood.is_quadratic
    if not (exact or state.likelihood.penalised):
        state = state.under(likelihood=replace(state.likelihood, mixed=True))
    is_likelihood = state.noise()[1].most < np.inf  # and not a quasi-likelihood
    share, gain = 1.0, np.inf
    for number in range(_ROUNDS):
        if not exact:
            state = minimise(state, needed / 10).state
        before = gain
        state, blocks, gain = refitted(state.expanded(), state.blocks, 100 * needed, share)
        share = max(share / 2, 0.05) if gain > before else share  # it has begun to swing
        state = with_errors(state.with_blocks(blocks), is_likelihood)
        if exact or (number and gain < needed):
            state = state if state.point.errors is None else _observed(state)
            return minimise(state, max(tolerance, 1e-10))
    return minimise(state, tolerance)._replace(converged=False)
