"""The interaction of two numbers or factors, under products of a kernel for each."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np

from panne.design.arrays import Array
from panne.engines.bases import pair
from panne.engines.default.rows.grid import Grid
from panne.engines.default.rows.passes import TermSums
from panne.engines.default.rows.sketch import Sketch
from panne.engines.default.terms.block import LEVEL_SD, Finding, Partial, TestBasis, surprisal
from panne.engines.default.terms.evidence import Prior, Regression
from panne.engines.default.terms.shrunk import OwnColumns, Shrunk
from panne.engines.solution import Component

_FIRST, _MOST = 40, 1500  # products
_A_LEVEL = 4  # functions of a number that each level starts with, in a pair that the formula names
_SMOOTH = 20  # products of the smooth kernels
_LINE, _REACH = 30.0, 0.3  # of a smooth kernel: the variance of its slope, and its length
_PART_SD = 8.0  # of the log variance of the smooth part, over that of the rough one
_IN_USE = 0.25  # the edf per product that calls for more of them
_SIZE, _DECAY_SD = -4.0, 0.5  # the mean log variance of all products; the doubt in their spectrum


class Spectrum(NamedTuple):
    """A kernel's centred eigenfunctions at a variable's knots, and their shares of its variance.

    Each has mean square 1 over the rows.
    """

    functions: Array
    shares: Array

    @classmethod
    def of(cls, knots: Sketch, is_factor: bool, smooth: bool = False) -> Spectrum:
        """Take levels as unrelated, and numbers as alike by their rank; a last NaN is apart."""
        shares, kernel = knots.counts / knots.counts.sum(), np.eye(len(knots.counts))
        if not is_factor:
            known = np.count_nonzero(~np.isnan(knots.values))
            place = (knots.ranks[:known] + np.arange(known) / known) / 2
            distances = np.abs(place[:, None] - place)
            kernel[:known, :known] = np.exp(-distances)
            if smooth:
                lines = _LINE * np.outer(place - 0.5, place - 0.5)
                kernel[:known, :known] = lines + np.exp(-0.5 * (distances / _REACH) ** 2)
        kernel -= shares @ kernel
        kernel -= (kernel @ shares)[:, None]
        # The tilt orders levels of equal size, so that rounding does not.
        root = np.sqrt(shares) * (1 - 1e-4 * is_factor * np.arange(len(shares)) / len(shares))
        values, vectors = np.linalg.eigh(kernel * root * root[:, None])
        order = np.flatnonzero(values > 1e-9 * values[-1] + 1e-14)[::-1]
        functions = (kernel * root) @ vectors[:, order] / values[order] * (shares > 0)[:, None]
        return cls(functions, values[order] / values[order].sum())

    def profiles(self, knots: Sketch, is_factor: bool, count: int) -> pair.Profiles:
        """Return the first functions, as they are saved."""
        known, values = ~np.isnan(knots.values), self.functions[:, :count]
        values = np.vstack([values, np.zeros((int(known.all()), count))])
        return pair.Profiles(np.zeros(0) if is_factor else knots.values[known], values)


def spectra(grid: Grid, smooth: bool = False) -> tuple[Spectrum, Spectrum]:
    """Return those of a term's variables."""
    sides = zip(grid.axes, grid.term.levels, strict=True)
    first, second = (Spectrum.of(knots, bool(levels), smooth) for knots, levels in sides)
    return first, second


def leading(first: Spectrum, second: Spectrum, count: int) -> tuple[Array, Array]:
    """Return the products with the most prior variance, as pairs of positions, and that."""
    shares = np.multiply.outer(first.shares[:count], second.shares[:count])
    order = np.argsort(-np.float32(shares).ravel(), kind="stable")[:count]
    return np.column_stack(np.unravel_index(order, shares.shape)), shares.ravel()[order]


def products(first: Spectrum, second: Spectrum, pairs: Array) -> Array:
    """Return some products at every pair of knots."""
    one, two = first.functions[:, pairs[:, 0]], second.functions[:, pairs[:, 1]]
    return (one[:, None] * two).reshape(len(one) * len(two), len(pairs))


def _score_test(squares: Array, shares: Array) -> tuple[Array, Array]:
    """Test the sum, over the last axis, of squared z-scores times their prior variances."""
    total, second = shares.sum(axis=-1), (shares * shares).sum(axis=-1) + 1e-300
    chi2 = (squares * shares).sum(axis=-1) * total / second
    return surprisal(chi2, total * total / second), chi2


def _most_count(grid: Grid) -> int:
    return int(grid.term.max_df or _MOST)


def _first_count(grid: Grid) -> int:
    if grid.term.kind:
        return min(_FIRST, _most_count(grid))
    return max(_FIRST, math.prod(n - 1 if n else _A_LEVEL for n in grid.term.levels))


def _can_bend(grid: Grid) -> bool:
    return any(
        len(a.values) > 3 and not n for a, n in zip(grid.axes, grid.term.levels, strict=True)
    )


def _prior(smooth: Array, rough: Array) -> Prior:
    """Let the data choose the size, the balance of the two parts, and how fast each one decays."""
    logs = np.log(np.append(smooth, rough))
    is_smooth = np.arange(len(logs)) < len(smooth)
    decay = _DECAY_SD * (logs - np.where(is_smooth, logs[0], logs[len(smooth)]))
    sizes = np.full(len(logs), LEVEL_SD), _PART_SD * (is_smooth - 0.5)
    covariates = np.column_stack([*sizes, decay * is_smooth, decay * ~is_smooth])
    return Prior(_SIZE + logs, covariates, np.zeros(4))


@dataclass(frozen=True, eq=False)
class Pair(Shrunk):
    """Products of two smooth kernels' eigenfunctions, and of two rough ones'; no main effect."""

    example_term = "s(x, h)"
    sides: Any = None

    @classmethod
    def start(cls, grid: Grid, partial: Partial, depth: int) -> Self:
        return cls._with(grid, _first_count(grid), partial.sums.mass)

    @classmethod
    def _with(cls, grid: Grid, count: int, mass: Array) -> Self:
        """Return a block with some smooth products, and then `count` rough ones."""
        kernels, bends = (spectra(grid, True), spectra(grid)), _can_bend(grid)
        smooth = leading(*kernels[0], max(_SMOOTH, _first_count(grid) // 2) * bends)
        rough = leading(*kernels[1], count)
        widths = smooth[0].max(axis=0, initial=-1) + 1
        sides = [
            own._replace(functions=np.hstack([other.functions[:, :width], own.functions]))
            for other, own, width in zip(*kernels, widths, strict=True)
        ]
        pairs, prior = np.vstack([smooth[0], rough[0] + widths]), _prior(smooth[1], rough[1])
        zeros, depths = np.zeros(len(pairs)), 1 * (np.arange(len(pairs)) >= len(smooth[1]))
        matrix = products(sides[0], sides[1], pairs)
        means = mass @ matrix / mass.sum() * (not grid.is_varying)
        dictionary = OwnColumns(grid, pairs, matrix - means, means, depths, zeros)
        return cls(dictionary, prior, zeros, np.zeros((len(zeros), 0)), sides=sides)

    @classmethod
    def screen(cls, grids: Sequence[Grid], sums: Sequence[TermSums], dispersion: float) -> Array:
        found = np.zeros((len(grids), 4))
        for row, (grid, own) in enumerate(zip(grids, sums, strict=True)):
            if grid.term.select:
                first, second = spectra(grid)
                score, weight = (table.reshape(len(first.functions), -1) for table in own[:2])
                squares = (first.functions.T @ score @ second.functions) ** 2 / dispersion
                squares /= first.functions.T**2 @ weight.clip(0) @ second.functions**2 + 1e-300
                found[row, :2] = _score_test(squares.ravel(), np.kron(first.shares, second.shares))
        return found

    @classmethod
    def test_basis(cls, grid: Grid, count: int, information: Array | None) -> TestBasis:
        first, second = spectra(grid)
        # Levels have no smoothest contrast, so a test needs them all.
        wanted = count if count < 16 else min(max(count, _first_count(grid)), 400)
        pairs, shares = leading(first, second, wanted)
        return TestBasis(products(first, second, pairs), np.sqrt(shares / shares[0]), 0)

    def _first_prior(self, regression: Regression) -> Prior:
        shares = np.exp(self.prior.mean + regression.unit + regression.log_norms)
        squares = (regression.target @ regression.design) ** 2 * np.exp(-regression.log_norms)
        excess = shares @ (squares / regression.noise.estimate(regression.rss) - 1)
        size = np.log(max(excess / (shares @ shares + 1e-300), 1 / (shares.max() + 1e-300)))
        return self.prior.at(np.array([min(size, 30) / LEVEL_SD, 0.0, 0.0, 0.0]))

    def refitted(self, cavity: Any, threshold: float = -np.inf) -> Self:
        if self.grid.term.select or not self.grid.term.kind:
            return super().refitted(cavity, threshold)
        # A pair that was found has paid its price, but later ones may have made it needless.
        block = super().refitted(cavity, max(threshold, 0.0))
        return block if block.is_kept else replace(block, fit=None)

    def grown(self, partial: Partial, finding: Finding, deepest: int) -> Self:
        rough, (first, second) = self.dictionary.depths > 0, self.sides
        count, edf = int(rough.sum()), self.fit.edf[rough].sum() if self.fit and self.is_kept else 0
        most = min(_most_count(self.grid), len(first.shares) * len(second.shares))
        if edf < _IN_USE * count or 1.2 * count > most:
            return self
        wanted = min(int(max(2.5, 20 * (edf / count) ** 2) * count), most)
        wider = self._with(self.grid, wanted, partial.sums.mass)
        more = len(wider.weights) - len(self.weights)
        weights, root = np.pad(self.weights, (0, more)), np.pad(self.root, ((0, more), (0, 0)))
        fit = self.fit and self.fit._replace(edf=np.pad(self.fit.edf, (0, more)))
        prior = wider.prior.at(self.prior.hyper)
        return replace(wider, prior=prior, weights=weights, root=root, fit=fit)

    def component(self, nodes: Array, partial: Partial) -> Component:
        pairs, grid = self.dictionary.basis[nodes], self.grid
        sides = zip(self.sides, grid.axes, grid.term.levels, pairs.max(axis=0), strict=True)
        first, second = (own.profiles(knots, bool(n), k + 1) for own, knots, n, k in sides)
        basis, means = pair.Pair(first, second, pairs), self.dictionary.means[nodes]
        return Component("smooth", basis, self.weights[nodes], means)
