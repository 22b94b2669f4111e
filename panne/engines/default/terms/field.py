"""A whole surface in two or three numbers, which finds where and at which scales it is rough."""

import itertools
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import Any, NamedTuple, Self

import numpy as np

from panne.design.arrays import Array
from panne.engines.bases.nodes import LINEAR
from panne.engines.default.algebra import cholesky
from panne.engines.default.rows.grid import Grid
from panne.engines.default.rows.passes import TermSums
from panne.engines.default.terms.axis import waves
from panne.engines.default.terms.block import LEVEL_SD, Finding, Partial, TestBasis
from panne.engines.default.terms.evidence import Prior, Regression
from panne.engines.default.terms.lattice import SPLINE, Lattice
from panne.engines.default.terms.shrunk import OwnColumns, Shrunk
from panne.engines.solution import Component

# A node's log variance falls by this much with each depth, and a little more far from depth 2.
_DECAY, _BEND = 2.0, 0.15
_CURVE_SHARE, _LINE_SHARE = -2.0, 1.0  # added for nodes that bend along one axis, or times a line
# The deviations of the hyperparameters, in log variance.
_SLOPE_SD, _BEND_SD, _DEPTH_SD, _PLACE_SD, _FAMILY_SD, _STRAIGHT_SD = 1.0, 0.25, 1.6, 1.0, 2.0, 3.0
_FIRST = {1: 12, 2: 120, 3: 220}  # the most nodes of a first sheet, by the axes that it bends along
_MOST_NODES, _ROUNDS = 700, 8  # the nodes grow slowly past 5,000 rows
_USEFUL = 0.8  # the signal-to-noise ratio that earns a node its place
_HOPE = 4.0  # by which the prior may underrate a depth that it has not seen
_WORTHWHILE = 0.3  # the share by which more nodes must promise to raise the edf
_SPIKE, _RIPPLE = 10.0, 14.0  # the surprisals that call for one narrow node, or for a whole sheet
_WIDER = 0.3  # raises the bands' log variances, and twice as much for each finer depth
_UNSEEN = 0.3  # the share of an absent node that the others cannot stand in for


def _bumps(places: Array, count: int) -> Array:
    """Return the values at some places of tents on a lattice of the unit cube, by row."""
    tents = (1 - np.abs(places.clip(0, 1)[:, :, None] * (count - 1) - np.arange(count))).clip(0)
    bumps = reduce(lambda a, b: (a[:, :, None] * b[:, None]).reshape(len(a), -1), tents)
    return bumps / np.linalg.norm(bumps, axis=1)[:, None]


def _prior(lattice: Lattice, nodes: Array) -> tuple[Array, dict[Any, Array]]:
    """Return the mean of the nodes' log variances, and their covariates by name."""
    mean = np.zeros(len(nodes))
    columns: dict[Any, Array] = defaultdict(lambda: np.zeros(len(nodes)))
    columns["size"] += LEVEL_SD
    for sheet, own, cells in lattice.split(nodes):
        kinds, scale = lattice.families[sheet.family], sheet.depth - 2
        if SPLINE not in kinds:
            mean[own] = 2 * _DECAY
            columns["lines" if lattice.isotropic and LINEAR in kinds else kinds][own] = _STRAIGHT_SD
            continue
        mean[own] = -_DECAY * scale - _BEND * min(scale, 2) ** 2
        columns["slope"][own] = _SLOPE_SD * scale
        columns["bend"][own] = _BEND_SD * min(scale, 3) ** 2
        columns[kinds, sheet.depth][own] = _DEPTH_SD
        if not lattice.isotropic:
            mean[own] += (LINEAR in kinds) * _LINE_SHARE + _CURVE_SHARE * (kinds.count(SPLINE) == 1)
            columns[kinds][own], columns[kinds, "slope"][own] = _FAMILY_SD, _SLOPE_SD * scale
        places = sheet.places(cells)[np.flatnonzero(sheet.cells)]
        for depth in range(1, min(sheet.depth, 6 - len(places))):
            bumps = _bumps(places, 2**depth + 1) * _PLACE_SD * np.sqrt(sheet.depth - depth)
            for bump in np.flatnonzero(bumps.any(axis=0)):
                columns[kinds, depth, bump][own] = bumps[:, bump]
    return mean, columns


class _Offer(NamedTuple):
    """Further nodes, with the signal-to-noise ratios that the prior and the residuals give them."""

    nodes: Array
    expected: Array
    seen: Array


@dataclass(frozen=True, eq=False)
class Field(Shrunk):
    """Products of B-splines at dyadic widths, of which the narrow ones stand only where needed.

    Attributes
    ----------
    nodes : ndarray
        A row for each, with the positions of its sheet and of its cell.
    raised : ndarray
        What the residuals have added to the mean of each one's log variance.
    names : tuple
        Of the hyperparameters.
    """

    example_term = "te(x, v)"
    lattice: Any = None
    nodes: Array = field(default_factory=lambda: np.zeros((0, 2), np.intp))
    raised: Array = field(default_factory=lambda: np.zeros(0))
    names: tuple[Any, ...] = ()

    @classmethod
    def start(cls, grid: Grid, partial: Partial, depth: int) -> Self:
        lattice, first = Lattice(grid), []  # type: ignore[arg-type]
        for number, sheet in enumerate(lattice.sheets):
            # Nodes in a hole of the data fit nothing, but they widen the band there.
            cells = np.flatnonzero(lattice.is_inside(sheet)) if sheet.depth < 4 else np.zeros(0)
            room = _FIRST.get(sum(map(bool, sheet.cells)), 1)
            if len(sheet.cells) == 3 and not lattice.isotropic:  # it has thirteen such families
                room = room // 2
            if not sheet.depth or 0 < len(cells) <= room:
                first.append(np.column_stack([0 * cells + number, cells]))
        nodes, none = np.vstack(first), np.zeros(0)
        empty = OwnColumns(grid, None, np.zeros((grid.size, 0)), none, none, none)
        block = cls(empty, Prior(none, none, none), none, np.zeros((0, 0)), lattice=lattice)
        return block._with(nodes, np.zeros(len(nodes)), partial.sums.mass)

    def _prior_with(self, nodes: Array, raised: Array) -> tuple[Prior, tuple[Any, ...]]:
        """Return the present prior, extended to more nodes."""
        mean, columns = _prior(self.lattice, np.vstack([self.nodes, nodes]))
        raised, known = (
            np.append(self.raised, raised),
            dict(zip(self.names, self.prior.hyper, strict=True)),
        )
        hyper = np.array([known.get(name, 0.0) for name in columns])
        return Prior(mean + raised, np.column_stack([*columns.values()]), hyper), tuple(columns)

    def _with(self, nodes: Array, raised: Array, mass: Array) -> Self:
        """Return the same function with more nodes."""
        old, (prior, names) = self.dictionary, self._prior_with(nodes, raised)
        matrix = self.lattice.basis(nodes).matrix(self.grid.points())
        means = mass @ matrix / mass.sum() * (not self.grid.is_varying)
        zeros, nodes = np.zeros(len(nodes)), np.vstack([self.nodes, nodes])
        whole = np.empty((len(matrix), len(nodes)))
        whole[:, : len(self.nodes)] = old.matrix
        np.subtract(matrix, means, out=whole[:, len(self.nodes) :])
        depths = np.array([sheet.depth for sheet in self.lattice.sheets])[nodes[:, 0]]
        return replace(
            self,
            dictionary=OwnColumns(
                self.grid, None, whole, np.append(old.means, means), depths, depths
            ),
            prior=prior,
            weights=np.append(self.weights, zeros),
            root=np.vstack([self.root, np.zeros((len(zeros), self.root.shape[1]))]),
            nodes=nodes,
            raised=np.append(self.raised, raised),
            names=names,
        )

    @classmethod
    def screen(cls, grids: Sequence[Grid], sums: Sequence[TermSums], dispersion: float) -> Array:
        found = np.zeros((len(grids), 4))
        for row, (grid, own) in enumerate(zip(grids, sums, strict=True)):
            tests = Lattice(grid).cell_tests(own, dispersion)  # type: ignore[arg-type]
            found[row, :2] = max(tuple(tests[tests[:, 0].argmax(), :2]), (tests[:, 2].max(),) * 2)
        return found

    @classmethod
    def test_basis(cls, grid: Grid, count: int, information: Array | None) -> TestBasis:
        sides = []
        for x, sketch in zip(grid.coordinates, grid.sketches, strict=True):  # type: ignore[attr-defined]
            own = waves(sketch, sketch.core, 6).T if len(sketch.values) > 1 else ()
            sides.append([np.ones(len(x)), *(np.interp(x, sketch.values, wave) for wave in own)])
        orders = sorted(itertools.product(*(range(len(side)) for side in sides)), key=_squared)
        orders = orders[1 - grid.is_varying :][: max(count, len(sides) + 1)]
        values = [
            reduce(np.multiply, map(list.__getitem__, sides, order, strict=True))
            for order in orders
        ]
        sizes = np.array(list(map(_squared, orders)))
        return TestBasis(np.column_stack(values), 1 / sizes.clip(1), int((sizes <= 1).sum()))

    @classmethod
    def local_noise(cls, grid: Grid, sums: TermSums) -> tuple[Array, Array] | None:
        return Lattice(grid).noise(sums)  # type: ignore[arg-type]

    def _first_prior(self, regression: Regression) -> Prior:
        """Take the size at which the nodes are expected to explain what they seem to."""
        variances = np.exp(self.prior.mean + regression.unit + regression.log_norms)
        squares = (regression.target @ regression.design) ** 2 * np.exp(-regression.log_norms)
        chi2 = max(squares.max() / regression.noise.estimate(regression.rss), 3.0)
        hyper = np.zeros(len(self.names))
        hyper[0] = np.log(10 * chi2 / variances.sum()) / LEVEL_SD
        return self.prior.at(hyper)

    def grown(self, partial: Partial, finding: Finding, deepest: int) -> Self:
        room = int(
            _MOST_NODES * len(self.grid.axes) / 2 * max(self.grid.rows / 5000, 1) ** 0.13
        ) - len(self.nodes)
        if self.fit is None or room < 1 or self.depth >= _ROUNDS:
            return self
        # At first, a single peak would make a whole sheet look wanted.
        block = self if self.depth else self._extended(partial, self._offer(partial, False), room)
        return self._extended(partial, self._offer(partial, True), room) if block is self else block

    def _extended(self, partial: Partial, offer: _Offer, room: int) -> Self:
        """Add the most useful of some nodes, unless together they promise little."""
        nodes, expected, seen = offer
        raised = np.log(np.maximum(seen / (expected + 1e-300), 1))
        tried = np.bincount(self.nodes[:, 0], minlength=len(self.lattice.sheets)) > 8
        ratios = np.maximum(expected * np.where(tried[nodes[:, 0]], 1, _HOPE), seen)
        best = np.argsort(-np.float32(ratios.clip(0, 1e30)), kind="stable")[:room]
        best = best[ratios[best] > _USEFUL]
        promised = (ratios[best] / (3 + ratios[best])).sum()
        if not raised[best].any() and promised <= _WORTHWHILE * self.edf:
            return self
        block = self._with(nodes[best], raised[best], partial.sums.mass)
        return replace(block, depth=self.depth + 1)

    def _offer(self, partial: Partial, ripples: bool) -> _Offer:
        """List the nodes under those in use, and those at which the residuals point."""
        assert self.fit is not None
        lattice, sums, dispersion = self.lattice, partial.sums, partial.dispersion
        families, ripple = np.array([sheet.family for sheet in lattice.sheets]), -1
        if ripples:
            spent = np.bincount(families[self.nodes[:, 0]], self.fit.edf * self.is_kept)[families]
            tests = lattice.cell_tests(sums, dispersion, spent)
            ripple = int(tests[:, 0].argmax()) if tests[:, 0].max() > _RIPPLE else -1
        found, used = [(self.nodes[:0], np.zeros(0), np.zeros(0))], []
        for number, sheet in enumerate(lattice.sheets):
            own = self.nodes[:, 0] == number
            used.append(np.bincount(self.nodes[own, 1], self.fit.edf[own], sheet.size))
            if sheet.parent < 0:
                continue
            information = lattice.information(sheet, partial.weight)
            free = lattice.is_supported(sheet, sums.mass) & (information > 0)
            free[self.nodes[own, 1]] = False
            seen = lattice.node_tests(sheet, sums, dispersion)
            seen *= seen > 2 * np.log(np.count_nonzero(free) + 1) + _SPIKE
            if number == ripple:
                seen = np.maximum(seen, 2 * tests[number, 1] * information / information.sum())
            parent = lattice.sheets[sheet.parent]
            near = sheet.below(parent, parent.smoothed(used[sheet.parent], 0.3)) > 0.1
            cells = np.flatnonzero(free & (near | (seen > 0)))
            nodes = np.column_stack([0 * cells + number, cells])
            found.append((nodes, information[cells], seen[cells]))
        nodes, information, seen = map(np.concatenate, zip(*found, strict=True))
        logs = self._prior_with(nodes, 0 * seen)[0].log_variances[len(self.nodes) :]
        return _Offer(nodes, np.exp(np.minimum(logs + partial.unit, 200)) * information, seen)

    def widened(self, partial: Partial) -> Self:
        """Allow for the error of the variances, which are most likely too small at fine scales."""
        assert self.fit is not None and self.metric is not None
        depths, basis = self.dictionary.depths, self.lattice.basis(self.nodes)
        extra = _WIDER * (1 + 2 * (depths - self.fit.edf @ depths / self.edf)).clip(0, 4)
        # As if there were a row under each node, so that the prior keeps its say in holes.
        probes = basis.matrix(basis.centers()) - self.dictionary.means
        metric = np.vstack([self.metric, probes * np.exp(-partial.unit / 2)])
        return self.under(self.deviations * np.exp(extra / 2), cholesky(metric.T @ metric).T)

    def component(self, nodes: Array, partial: Partial) -> Component:
        basis, means = self.lattice.basis(self.nodes[nodes]), self.dictionary.means[nodes]
        # The posterior leaves out the narrower nodes, each of which would add too little.
        ratios = self._offer(partial, False).expected
        omitted = (
            _UNSEEN * (ratios / (1 + ratios)).sum() * partial.dispersion / partial.weight.sum()
        )
        return Component("smooth", basis, self.weights[nodes], means, omitted_variance=omitted)


def _squared(orders: tuple[int, ...]) -> int:
    return sum(order * order for order in orders)
