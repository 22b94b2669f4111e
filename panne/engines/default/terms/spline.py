"""The nodes of a curve, with their lasso prices and their prior."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from panne.design.arrays import Array
from panne.engines.bases.nodes import CONSTANT, CUBIC, LINEAR, STEP, Nodes
from panne.engines.default.rows.grid import Grid
from panne.engines.default.terms.axis import Axis
from panne.engines.default.terms.block import LEVEL_SD, Block, Dictionary, Partial
from panne.engines.default.terms.evidence import Prior

DEEPEST = 10
PRICE_POWER = -1.75  # of a node's effective spacing

# The covariates of a node's log prior variance: 1, or for a ramp its own 1; its log width; the log
# density of the rows under it; five bumps along its place; a bump at each scale; then those that
# some nodes own.
LEVEL, RAMP, WIDTH, DENSITY, PLACE, SCALE = 0, 1, 2, 3, 4, 9
SHARED = SCALE + DEEPEST + 2
WIDTH_SD, _DENSITY_SD, _PLACE_SD, _SCALE_SD = 1.8, 1.0, 1.5, 0.9
LINE_SD, OWN_SD = 3.5, 5.0
_LINE_MEAN = -1.0
_RAMP_MEAN, _RAMP_SD = -2.7, 3.5  # of the log variance that all ramps give the rows
_POWER, _BEND = 4.0, 1.8  # of the log variance in the log width, for cubic nodes
_PLACE_WIDTH, _SCALE_WIDTH = 0.33, 1.1  # of the bumps
_PLACES, _SCALES = np.linspace(0, 1, 5), np.arange(-1.0, DEEPEST + 1)


def _priors(axis: Axis, centers: Array, spacings: Array, density: Array) -> tuple[Array, ...]:
    """Return the prices, the prior means and the covariates of B-spline nodes."""
    effective = np.log(spacings) + 0.5 * density
    width, scale = effective + np.log(4), effective / -np.log(2)
    covariates = np.zeros((len(centers), SHARED))
    covariates[:, LEVEL], covariates[:, WIDTH] = LEVEL_SD, WIDTH_SD * width
    covariates[:, DENSITY] = _DENSITY_SD * density
    place = (centers.clip(0, 1) + np.interp(centers, axis.u, axis.knots.ranks)) / 2
    near = np.exp(-(((place[:, None] - _PLACES) / _PLACE_WIDTH) ** 2))
    size = _PLACE_SD * (scale.clip(0, 6) + 0.5) / 3 / np.sqrt(np.einsum("ij,ij->i", near, near))
    covariates[:, PLACE:SCALE] = near * size[:, None]
    distance = scale.clip(-1, DEEPEST)[:, None] - _SCALES
    covariates[:, SCALE:] = _SCALE_SD * np.exp(-((distance / _SCALE_WIDTH) ** 2))
    # The variance falls with the width, a little faster than a power of it.
    power, bend = (_POWER, _BEND) if axis.kind == CUBIC else (3.0, 0.5)
    square = np.where(width < -2, -4 * width - 4, width**2)
    return np.exp(PRICE_POWER * effective), power * width - bend * square, covariates


def _ramp_priors(axis: Axis, centers: Array, spacings: Array) -> tuple[Array, ...]:
    """Return the same for ramps. With equal variances they are a random walk in log x."""
    nodes = axis.nodes(np.full(len(centers), axis.kind), centers, spacings * axis.span)
    values, shares = nodes.within(axis.knots.values), axis.knots.counts / axis.rows
    variances = shares @ (values - shares @ values) ** 2
    covariates = np.zeros((len(centers), SHARED))
    covariates[:, RAMP] = _RAMP_SD
    mean = np.full(len(centers), _RAMP_MEAN - np.log(variances.sum()))
    return 4 * np.sqrt(variances), mean, covariates


def _means(grid: Grid, matrix: Array, mass: Array) -> Array:
    return np.zeros(matrix.shape[1]) if grid.is_varying else mass @ matrix / mass.sum()


@dataclass(frozen=True, eq=False)
class Spline(Block):
    """Straight nodes, and B-splines at dyadic widths."""

    @classmethod
    def start(cls, grid: Grid, partial: Partial, depth: int) -> Self:
        axis = Axis(grid)
        middles, lengths = axis.lines()
        kinds, shift = np.full(len(middles), LINEAR), np.zeros(len(middles))
        shift[:1] = np.log(axis.spread())
        if grid.is_varying:
            kinds, shift = np.append(kinds, CONSTANT), np.append(shift, 1.0)
            middles, lengths = np.append(middles, 0.5), np.append(lengths, 1.0)
        centers, spacings, depths, density = axis.candidates(depth)
        prices, mean, curved = _priors(axis, centers, spacings, density)
        ramps, reaches = axis.ramps()
        if len(ramps):
            more = _ramp_priors(axis, ramps, reaches)
            prices, mean, curved = map(
                np.concatenate, zip((prices, mean, curved), more, strict=True)
            )
            centers, spacings = np.append(centers, ramps), np.append(spacings, reaches)
            depths = np.append(depths, np.full(len(ramps), -1.0))
        lines, count = len(kinds), len(kinds) + len(centers)
        covariates = np.zeros((count, SHARED + lines))
        covariates[:lines, SHARED:] = np.diag(np.where(middles == 0.5, LINE_SD, 10.0))
        covariates[lines:, :SHARED] = curved
        nodes = axis.nodes(
            np.append(kinds, np.full(len(centers), axis.kind)),
            np.append(middles, centers),
            np.append(lengths, spacings * axis.span),
        )
        matrix = nodes.within(axis.knots.values)
        depths, prices = np.append([-np.inf] * lines, depths), np.append(np.exp(shift) / 2, prices)
        means = _means(grid, matrix, partial.sums.mass)
        prior = Prior(np.append(_LINE_MEAN - 2 * shift, mean), covariates, np.zeros(SHARED + lines))
        # Lines that matter only together must all be free while the first of them is judged.
        root = np.eye(count, min(lines, 1)) * np.exp(partial.unit / 2 - shift[:1] + 3)
        dictionary = Dictionary(grid, nodes, matrix, means, depths, prices)
        return cls(dictionary, prior, np.zeros(count), root, depth)

    @property
    def nodes(self) -> Nodes:
        return self.dictionary.basis

    @property
    def straight(self) -> Array:
        """Mark the linear and the constant nodes."""
        return self.dictionary.depths == -np.inf

    @property
    def local(self) -> Array:
        """Mark the nodes of jumps and spikes."""
        return np.isnan(self.dictionary.depths) & (self.prior.mean > -np.inf)

    @property
    def witnesses(self) -> Array:
        """The rows at each knot that count as separate support for a jump or a spike."""
        return self.grid.axes[0].counts

    def _with(self, nodes: Nodes, depths: Array, priors: tuple[Array, ...], mass: Array) -> Self:
        old, new = self.dictionary, np.zeros(len(depths))
        matrix = nodes.within(self.grid.axes[0].values)
        dictionary = Dictionary(
            self.grid,
            self.nodes.joined(nodes),
            np.hstack([old.matrix, matrix]),
            np.append(old.means, _means(self.grid, matrix, mass)),
            np.append(old.depths, depths),
            np.append(old.prices, priors[0]),
        )
        return self._on(dictionary, self.prior.joined(*priors[1:]), np.append(self.weights, new))

    def _on(self, dictionary: Dictionary, prior: Prior, weights: Array) -> Self:
        """Return the same function in a dictionary that has gained nodes or knots."""
        extra, fit = len(weights) - len(self.weights), self.fit
        root = np.vstack([self.root, np.zeros((extra, self.root.shape[1]))])
        fit = fit and fit._replace(edf=np.append(fit.edf, np.zeros(extra)))
        return replace(
            self, dictionary=dictionary, prior=prior, weights=weights, root=root, fit=fit
        )

    def deepened(self, depth: int, mass: Array) -> Self:
        """Add the nodes down to `depth`."""
        axis, old = Axis(self.grid), self.nodes
        centers, spacings, depths, density = axis.candidates(depth)
        nodes = axis.nodes(np.full(len(centers), axis.kind), centers, spacings * axis.span)
        known = (old.centers + 1j * old.widths)[old.kinds == axis.kind]
        new = ~np.isin(nodes.centers + 1j * nodes.widths, known)
        priors = _priors(axis, centers[new], spacings[new], density[new])
        block = self._with(nodes.take(new), depths[new], priors, mass) if new.any() else self
        return replace(block, depth=depth)

    def with_moved(self, nodes: Nodes, depths: Array, mass: Array) -> Self:
        """Add B-spline nodes that are off the lattice."""
        axis = Axis(self.grid)
        centers = (nodes.centers - axis.lower) / axis.length
        spacings = nodes.widths / axis.length / axis.span
        priors = _priors(axis, centers, spacings, axis.density(centers, spacings)[0])
        return self._with(nodes, depths, priors, mass)

    def with_local(self, nodes: Nodes, mass: Array) -> Self:
        """Add nodes for jumps and spikes, whose priors are still to be set."""
        spacings = np.where(nodes.kinds == STEP, 1, nodes.widths / (nodes.upper - nodes.lower)) / 4
        priors = (spacings**PRICE_POWER, 0 * spacings, np.zeros((len(spacings), 0)))
        return self._with(nodes, np.nan * spacings, priors, mass)

    def on_finer_grid(self) -> Self:
        if (grid := self.grid.refined) is self.grid:
            return self
        matrix = self.nodes.within(grid.axes[0].values)
        return self._on(
            replace(self.dictionary, grid=grid, matrix=matrix), self.prior, self.weights
        )

    def smoothed(self, prior: Prior) -> Prior:
        """Return the prior of a smooth curve of the same size."""
        hyper = prior.hyper.copy()
        hyper[WIDTH:SHARED] = 0.0
        lattice = np.flatnonzero(np.isfinite(self.dictionary.depths))
        ripples = prior.covariates[lattice, SHARED:].any(axis=0)
        hyper[SHARED:][ripples] = -1.5
        return prior.at(hyper)
