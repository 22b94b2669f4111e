"""Jumps and spikes: single nodes, placed where the marginal likelihood gains most."""

from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np

from panne.design.arrays import Array
from panne.engines.bases.nodes import CUBIC, STEP, TRIANGLE, activation
from panne.engines.default.algebra import (
    cholesky,
    inverse_root,
    low_rank,
    plus_identity,
    solve_lower,
)
from panne.engines.default.terms.block import Partial
from panne.engines.default.terms.evidence import NodeFit, Noise, Prior, Regression, maximise
from panne.engines.default.terms.spline import OWN_SD, WIDTH, Spline

_MOST = 24
_WORTH_A_TRIAL = 12.0  # the squared z-score of a sharp-edged stand-in
THRESHOLD = 17.0  # in twice the log marginal likelihood: a node is picked from hundreds
_PROMISING = 3.0
_LEAST_ROWS = 4
_MOST_NODES = 400  # a curve with more already has narrow nodes everywhere
_SHIFTS, _FACTORS = (side.ravel() for side in np.mgrid[-2:3, -2:3])


class _Node(NamedTuple):
    """A candidate, with its squared z-score and its weight."""

    kind: int
    center: float
    width: float
    z: float = 0.0
    size: float = 0.0


@dataclass(frozen=True, eq=False)
class _Trial:
    """A curve on its own knots, with some nodes added.

    Attributes
    ----------
    basis : ndarray
        Columns that span the constant's complement and the nodes, orthonormal under the weights.
    known : NodeFit or None
        The `fit`, if the search for the prior gave it.
    """

    block: Spline
    partial: Partial
    basis: Array
    regression: Regression
    prior: Prior
    added: tuple[_Node, ...] = ()
    known: NodeFit | None = None

    @classmethod
    def of(cls, block: Spline, partial: Partial) -> _Trial:
        values, weight = partial.centred(block.columns.values), partial.weight  # type: ignore[arg-type]
        gram = (values.T * weight) @ values
        factor = cholesky(gram + 1e-10 * np.diag(gram.diagonal()))
        basis, design = solve_lower(factor, values.T).T, factor.T @ block.dictionary.span[1]
        return cls(block, partial, basis, _regression(partial, design, basis), block.prior)

    @cached_property
    def fit(self) -> NodeFit:
        if self.known is not None:
            return self.known
        fit = self.regression.fit(self.prior.log_variances)
        return fit._replace(evidence=fit.evidence - self.prior.penalty())

    def under(self, prior: Prior) -> _Trial:
        return replace(self, prior=prior, known=None)

    @property
    def is_rough(self) -> bool:
        narrow = self.fit.edf[: len(self.block.weights)][self.block.dictionary.depths >= 4].sum()
        return bool(narrow > 3 and self.prior.hyper[WIDTH] < -1.6)

    @cached_property
    def _x(self) -> Array:
        nodes = self.block.nodes
        return self.block.grid.axes[0].values.clip(nodes.lower, nodes.upper)

    def values(self, kind: int, centers: Array, widths: Array, rows: slice = slice(None)) -> Array:
        """Evaluate nodes at some knots, a row for each node."""
        distance, period = self._x[rows] - centers[:, None], self.block.nodes.period
        if period is not None:
            distance -= period * np.rint(distance / period)
        return activation(kind, distance / widths[:, None])

    def _values(self, node: _Node) -> Array:
        return self.values(node.kind, np.array([node.center]), np.array([node.width]))[0]

    def with_node(self, node: _Node) -> _Trial:
        """Add a node, and fit the prior again."""
        partial, old = self.partial, self.regression.design
        values = partial.centred(self._values(node))
        overlap = (values * partial.weight) @ self.basis
        new = values - self.basis @ overlap
        length = np.sqrt(partial.weight @ new**2 + 1e-10 * partial.weight @ values**2) + 1e-150
        design = np.zeros((len(old) + 1, old.shape[1] + 1))
        design[:-1, :-1], design[:-1, -1], design[-1, -1] = old, overlap, length
        basis = np.column_stack([self.basis, new / length])
        variance = np.log(node.size**2 / partial.dispersion + 1e-300) - partial.unit
        regression = _regression(partial, design, basis)
        prior = self.prior.joined(np.array([variance]), np.zeros((1, 0)))
        prior = prior.with_effect(np.arange(len(prior.mean)) == old.shape[1], OWN_SD, variance)
        prior, fit = maximise(regression, prior)
        added = (*self.added, node)
        return _Trial(self.block, partial, basis, regression, prior, added, fit)

    @cached_property
    def _table(self) -> tuple[Array, Array, Array]:
        """What the fit takes of any function, and by knot: the residual, weight, rows and those."""
        partial, scaled = self.partial, self.regression.design * self.fit.deviations
        factor = low_rank(scaled @ scaled.T, 0.01)[1]
        taken = factor @ inverse_root(plus_identity(factor.T @ factor)).T
        weight = partial.weight
        directions = np.column_stack(
            [np.full(len(weight), weight.sum() ** -0.5), self.basis @ taken]
        )
        weighted = directions * weight[:, None]
        residual = partial.target - weighted @ (partial.target @ directions)
        table = np.column_stack([residual, weight, self.block.witnesses, weighted])
        below = np.zeros((len(table) + 1, table.shape[1]))
        table.cumsum(axis=0, out=below[1:])
        return directions, table, below

    def _z(self, sums: Array) -> tuple[Array, Array]:
        """Return the squared z-scores and weights of candidates, from their sums of the table."""
        overlap, weight, rows = sums[:, 3:], sums[:, 1], sums[:, 2]
        variance = np.maximum(weight - np.einsum("ij,ij->i", overlap, overlap), 1e-9 * weight)
        size = sums[:, 0] / (variance + 1e-300)
        enough = np.minimum(rows, self._table[2][-1, 2] - rows) >= _LEAST_ROWS
        return sums[:, 0] * size * enough / self.partial.dispersion, size

    def guesses(self) -> list[_Node]:
        """Return nodes for the best step and the best box, if they are worth a trial."""
        x, below, count = self._x, self._table[2], len(self._x)
        first, last = _stretches(count, self.block.grid.exact)
        z = self._z(below.take(last, axis=0) - below.take(first, axis=0))[0]
        best = [int(z[: count - 1].argmax())] if self.block.nodes.period is None else []
        best += [count - 1 + int(z[count - 1 :].argmax())] if len(z) >= count else []
        least, guesses = max(_WORTH_A_TRIAL, 0.7 * z[best].max(initial=0.0)), []
        kind, stretch = (TRIANGLE, 1.2) if self.block.grid.term.degree == 1 else (CUBIC, 2.4)
        for k in (k for k in best if z[k] >= least):
            left = (x[max(first[k] - 1, 0)] + x[first[k]]) / 2
            right = (x[last[k] - 1] + x[min(last[k], count - 1)]) / 2
            box = _Node(kind, (left + right) / 2, (right - left) * stretch)
            guesses.append(_Node(STEP, left, 4 * (x[first[k]] - left)) if k < count - 1 else box)
        return [guess for guess in guesses if guess.width > 0]

    def _scores(self, kind: int, centers: Array, widths: Array) -> tuple[Array, Array]:
        (_, table, below), rows = self._table, slice(None)
        if self.block.nodes.period is None:
            ends = (centers - widths / 2).min(), (centers + widths / 2).max()
            rows = slice(*self._x.searchsorted(ends))
        values = self.values(kind, centers, widths, rows)
        sums = values @ table[rows]
        sums[:, 1], sums[:, 2] = (values * values) @ table[rows, 1], (values > 0.1) @ table[rows, 2]
        return self._z(sums + (below[-1] - below[rows.stop]) if kind == STEP else sums)

    def placed(self, node: _Node, zooms: tuple[float, ...] = (1.0, 0.5, 0.25)) -> _Node:
        """Search ever closer around a node."""
        x, (kind, center, width, *_) = self.block.grid.axes[0].values, node
        # A node narrower than its knots would be fitted to them, not to the rows.
        gaps, shift, factor = (
            (1, 0.4, 2.5) if kind == STEP else (4 - 2 * self.block.grid.exact, 0.06, 1.5)
        )
        for zoom in zooms:
            right = min(max(int(x.searchsorted(center)), 1), len(x) - 1)
            gap = x[right] - x[right - 1]
            width = max(width, gaps * gap)
            centers = center + _SHIFTS * (zoom * width * shift)
            widths = np.maximum(width * factor ** (_FACTORS * zoom), gaps * gap)
            widths = np.minimum(widths, self.block.nodes.period or np.inf)
            z, size = self._scores(kind, centers, widths)
            # Between two rows a jump fits equally well anywhere; the middle errs least.
            off = np.abs(centers - (x[right] - gap / 2)) / width + np.log(widths / (gaps * gap))
            best = int((z * (1 - 1e-7 * off - 1e-9 * _SHIFTS)).argmax())
            center, width = centers[best], widths[best]
        return _Node(kind, center, width, z[best], size[best])

    def z_of(self, node: _Node) -> float:
        return self._scores(node.kind, np.array([node.center]), np.array([node.width]))[0][0]

    def excess_variance(self, node: _Node) -> float:
        """Return how much noisier than average the rows that inform a node are.

        It is infinite if the node rests on so few rows that they may be outliers.
        """
        partial, (directions, table, _), values = self.partial, self._table, self._values(node)
        residual, counts = table[:, 0], self.block.grid.axes[0].counts.clip(1)
        new = values - directions @ (values @ table[:, 3:])
        within = np.maximum(partial.sums.squares - partial.sums.score**2 / counts, 0)
        before, after = (
            float(new**2 @ (within + own**2 / counts))
            for own in (residual, residual - partial.weight * node.size * new)
        )
        if (new @ residual) ** 2 < _LEAST_ROWS * before:
            return np.inf
        return max(after / (new**2 @ partial.weight + 1e-300) / partial.dispersion, 1.0)


def _regression(partial: Partial, design: Array, basis: Array) -> Regression:
    noise = Noise(partial.dispersion, partial.dispersion, 1.0)
    return Regression(design, partial.target @ basis, 0.0, noise, partial.unit)


@lru_cache(maxsize=64)
def _stretches(count: int, exact: bool) -> tuple[Array, Array]:
    """Return the first and last knots of every step, and then of boxes of many lengths."""
    lengths = [2**k for k in range(0 if exact else 1, 9) if 2**k <= count / 5]
    starts = [np.arange(0, count - length + 1, max(length // 2, 1)) for length in lengths]
    first = np.concatenate([np.arange(1, count), *starts])
    return first, np.concatenate(
        [np.full(count - 1, count), *map(np.add, starts, lengths, strict=True)]
    )


def _next(trial: _Trial, rough: bool) -> tuple[_Trial, float]:
    """Return the best trial with one more node, and what that node gains."""
    # Jumps make the prior rough, and a rough prior hides jumps.
    start, best = trial.under(trial.block.smoothed(trial.prior)) if rough else trial, (trial, 0.0)
    for guess in start.guesses():
        node = start.placed(guess, (1.0, 0.4))
        if node.z < _WORTH_A_TRIAL * start.excess_variance(node):
            continue
        first = start.with_node(node)
        if first.fit.evidence < trial.fit.evidence + (0 if rough else _PROMISING):
            continue
        # Once the other nodes no longer bend towards it, the node's true place and width show.
        calmer = start.under(start.prior.at(first.prior.hyper[:-1]))
        node = calmer.placed(node)
        second = calmer.with_node(node)
        gain = (second.fit.evidence - trial.fit.evidence) / calmer.excess_variance(node)
        best = (second, gain) if gain > best[1] else best
    return best


def _reviewed(trial: _Trial, threshold: float) -> _Trial:
    """Place each node again given the others, and remove those that no longer pay."""
    block = trial.block
    nodes = [
        _Node(*own)
        for own in zip(block.nodes.kinds, block.nodes.centers, block.nodes.widths, strict=True)
    ]
    nodes += trial.added
    for index in [*np.flatnonzero(block.local), *range(len(block.weights), len(nodes))]:
        other = trial.under(trial.prior.without(np.arange(len(trial.prior.mean)) == index))
        node = other.placed(nodes[index])
        if node.z < threshold:
            trial = other
        elif node.z > other.z_of(nodes[index]) + 2:
            trial = other.with_node(node)
    return trial


def with_jumps[S: Spline](partial: Partial, block: S) -> S:
    """Return the block with the jumps and spikes that pay; itself if nothing changes."""
    if block.grid.size < 6 or len(block.weights) > _MOST_NODES:
        return block
    threshold = THRESHOLD + 1.5 * np.log(max(block.grid.size / 200, 1))
    best = latest = first = _Trial.of(block, partial)
    surplus = 0.0
    for _ in range(_MOST - np.count_nonzero(block.local)):
        rough = latest.is_rough
        latest, gain = _next(latest, rough)
        surplus += gain - threshold
        if surplus > 0 and block.grid.refined is not block.grid:
            return block.on_finer_grid()  # a jump is placed only as well as the knots allow
        if surplus > 0:
            best, surplus = latest, 0.0
        # Among several jumps the first few gain little, as the prior stays rough for the rest.
        elif not rough or gain < _PROMISING or surplus < -2 * threshold:
            break
    if best.added or block.local.any():
        best = _reviewed(best, threshold)
    if best is first:
        return block
    if best.added:
        kinds, centers, widths, *_ = map(np.array, zip(*best.added, strict=True))
        nodes = replace(block.nodes, kinds=kinds, centers=centers, widths=widths)
        block = block.with_local(nodes, partial.sums.mass)
    block = replace(block, prior=best.prior, fit=best.fit, metric=best.regression.design)
    return block.under(best.fit.deviations)
