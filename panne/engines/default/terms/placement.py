"""Choosing few nodes for a fitted function, and moving their centres and widths."""

from dataclasses import replace

import numpy as np

from panne.design.arrays import Array
from panne.engines.bases.nodes import Nodes
from panne.engines.default.terms.spline import PRICE_POWER
from panne.engines.lapack import solve_positive_definite

_NUDGE = 1e-4  # of a width, for the derivative of a node
_SHIFT, _STRETCH = 0.125, 0.34  # the most that a node moves, in widths, and in its log width
_PRIOR = 0.002  # a trace of the prior in the distance between functions keeps gaps calm


def thinned(
    gram: Array, weights: Array, deviations: Array, allowed: float, first: int = 0
) -> Array:
    """Pick nodes greedily, until they match a function to within a squared distance.

    The last `first` nodes are picked before any other.
    """
    used = np.flatnonzero(deviations * deviations * gram.diagonal() > 1e-4)
    used = np.union1d(used, np.flatnonzero(weights * weights * gram.diagonal() > 1e-3 * allowed))
    metric, target = gram.take(used, 0).take(used, 1), gram[used] @ weights
    calming = _PRIOR / np.maximum(deviations[used] ** 2, 1e-4 / (metric.diagonal() + 1e-290))
    metric.flat[:: len(used) + 1] += 1e-11 * metric.diagonal() + calming
    pull, left = target + calming * weights[used], metric.diagonal().copy()
    missing = weights @ gram @ weights + calming @ weights[used] ** 2
    allowed = max(allowed, 1e-10 * missing)  # rounding leaves that much
    target, floor, factor = pull.copy(), 1e-12 * left, np.zeros_like(metric)
    favour = np.where(used >= len(weights) - first, 1e3, 1.0) - 1e-7 * np.arange(len(used))
    chosen: list[int] = []
    while len(chosen) < len(used) and (missing > allowed or not chosen):
        gains = pull * pull / np.maximum(left, floor)
        best = int((gains * favour).argmax())
        done, length = factor[: len(chosen)], max(left[best], floor[best]) ** 0.5
        factor[len(chosen)] = row = (metric[best] - done[:, best] @ done) / length
        missing -= gains[best]
        pull -= row * (pull[best] / length)
        left -= row * row
        favour[best] = -1.0
        chosen.append(best)
    if not chosen:
        return weights
    if (solution := solve_positive_definite(metric[chosen][:, chosen], target[chosen])) is None:
        return weights
    fewer = np.zeros(len(weights))
    fewer[used[chosen]] = solution
    return fewer


def moved(
    nodes: Nodes,
    weights: Array,
    penalties: Array,
    moves: Array,
    data: tuple[Array, ...],
    steps: int,
) -> Nodes:
    """Lower a penalised sum of squares by damped Gauss-Newton steps in all three parameters.

    `data` holds the points, their weights and their weighted targets. `penalties` are per unit
    of weight, and rise as a node narrows. Only the nodes marked in `moves` move.
    """
    (points, weight, target), count, free = data, len(weights), int(moves.sum())
    x, shares = (
        points if nodes.period else points.clip(nodes.lower, nodes.upper),
        weight / weight.sum(),
    )
    limits = np.repeat([np.inf, _SHIFT, _STRETCH], [count, free, free])
    highest = limits.copy()
    if nodes.period:  # a wider node would overlap itself
        highest[count + free :] = np.log(nodes.period / nodes.widths[moves]).clip(0, _STRETCH)

    def evaluate(state: Array) -> tuple[float, Nodes, Array, Array]:
        shift, stretch = np.zeros((2, count))
        shift[moves], stretch[moves] = state[count:].reshape(2, -1)
        centers, widths = nodes.centers + shift * nodes.widths, nodes.widths * np.exp(stretch)
        trial, costs = (
            replace(nodes, centers=centers, widths=widths),
            penalties * np.exp(PRICE_POWER * stretch),
        )
        values = trial.within(points)
        fitted = values @ state[:count]
        fitted -= shares @ fitted
        return (
            (weight * fitted / 2 - target) @ fitted + costs @ np.abs(state[:count]),
            trial,
            values,
            costs,
        )

    state, damping = np.concatenate([weights, np.zeros(2 * free)]), 0.01
    objective, current, values, costs = evaluate(state)
    for _ in range(steps):
        own, some = state[:count], current.take(moves)
        nudged = replace(some, centers=some.centers + _NUDGE * some.widths).within(points)
        by_center = (nudged - values[:, moves]) * (own[moves] / _NUDGE / some.widths)
        distance = x[:, None] - some.centers
        if nodes.period:
            distance -= nodes.period * np.rint(distance / nodes.period)
        jacobian = np.hstack([values, by_center * nodes.widths[moves], by_center * distance])
        jacobian -= shares @ jacobian
        downhill = (target - weight * (jacobian[:, :count] @ own)) @ jacobian
        downhill[:count] -= costs * np.sign(own)
        downhill[count + free :] -= PRICE_POWER * (costs * np.abs(own))[moves]
        system = (jacobian.T * weight) @ jacobian
        for _ in range(3):
            damped = system + np.diag(damping * system.diagonal() + 1e-300)
            if (step := solve_positive_definite(damped, downhill)) is None:
                damping *= 10
                continue
            trial = np.minimum(np.maximum(state + step, -limits), highest)
            trial[:count] *= trial[:count] * weights > 0
            result = evaluate(trial)
            if result[0] < objective:
                (objective, current, values, costs), state, damping = result, trial, damping / 5
                break
            damping *= 10
    return current
