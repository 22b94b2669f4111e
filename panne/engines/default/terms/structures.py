"""The covariance of each kind of random effect, over the dispersion.

Standard deviations enter as sinh(θ). A large one then moves by ratios, and 0 is an ordinary
minimum of the criterion rather than a limit, so singular fits converge like any other.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from panne.design.arrays import Array
from panne.engines.default.rows.groups import Groups
from panne.families import Family

_LARGEST = 3e4
_LEAST_CORRELATION = 0.01  # at 0, its powers for times that nearly tie would have no slope
# The least independent noise beside a series, over its innovations. Where the dispersion of a
# skewed family is free, a series that passed through every row would have no optimum.
_NUGGET, _SKEWED_NUGGET = 1e-3, 0.3
_NUGGET_COST = 3.0  # in twice the log prior, so that a short series is taken as purely one
_FORBIDDEN, _USUAL = 1e9, 2.0
_DECAY, _DECAY_SD = 1.75, 0.5  # of the power at which the waves of random curves fall off


def _resolved(deviations: Array) -> Array:
    """Level deviations off before rounding would outweigh the noise of a perfect fit."""
    return deviations / np.hypot(1, deviations / _LARGEST)


@dataclass(frozen=True, eq=False)
class Unstructured:
    """Any covariance of a group's coefficients. `unit` is the variance of a group's mean."""

    groups: Groups
    unit: float
    family: Family

    @property
    def free(self) -> int:
        """The number of leading coefficients that may be correlated."""
        return self.groups.width

    @property
    def bands(self) -> int:
        return self.groups.width

    @cached_property
    def blocks(self) -> Array:
        """The group of each column."""
        return np.arange(len(self.groups.keys)).repeat(self.groups.width)

    @cached_property
    def _triangle(self) -> tuple[Array, ...]:
        return np.tril_indices(self.free)

    def start(self) -> Array:
        sizes = np.sqrt(self.groups.counts.mean() / np.where(np.arange(self.free), 8, 2))
        return np.diag(np.arcsinh(sizes))[self._triangle]

    def vanished(self, theta: Array) -> Array:
        """Mark the parameters that are standard deviations, and at zero."""
        on_diagonal = np.zeros(len(theta), bool)
        on_diagonal[: len(self._triangle[0])] = np.equal(*self._triangle)
        return on_diagonal & (np.abs(theta) < 0.05) & (self.groups.term.kind != "ar")

    def covariance(self, theta: Array) -> Array:
        root = np.zeros((self.free, self.free))
        root[self._triangle] = theta[: len(self._triangle[0])]
        diagonal = root.diagonal().copy()
        root *= np.cosh(diagonal)[:, None]
        np.fill_diagonal(root, np.sinh(diagonal))
        root = _resolved(root)
        return self.unit * root @ root.T

    def precision(self, theta: Array) -> tuple[Array, float]:
        """Return the lower bands of the precision of all groups, and its log determinant."""
        covariance, width, count = self.covariance(theta), self.bands, len(self.groups.keys)
        covariance.flat[:: width + 1] += 1e-7 * self.unit + 1e-10 * covariance.trace()
        inverse, band = np.linalg.inv(covariance), np.zeros((width, width))
        for k in range(width):
            band[k, : width - k] = inverse.diagonal(k)
        return np.tile(band, count), -count * np.linalg.slogdet(covariance)[1]

    def penalty(self, theta: Array) -> float:
        """Return minus twice the log prior of the parameters."""
        return 0.0

    def inflation(self, theta: Array) -> float:
        """Return the variance of a row given its neighbours, over the independent noise's."""
        return 1.0

    def named(self) -> tuple[tuple[str, ...], list[Array]]:
        """Name the effects that are reported, each with the rows of its map from the weights."""
        return self.groups.term.names, list(self.groups.functions.transform[:, None])


class Curves(Unstructured):
    """A level and a slope, and independent waves whose sizes fall off with their frequency."""

    free = 2

    def start(self) -> Array:
        return np.append(super().start(), [super().start()[-1], 0.0])

    def covariance(self, theta: Array) -> Array:
        # Sizes are relative to the second wave's, as the first is nearly the line.
        sizes = (np.arange(1, self.bands - 1) / 2).clip(1) ** -(_DECAY + _DECAY_SD * theta[-1])
        covariance = np.diag(
            np.append([0, 0], self.unit * (_resolved(np.sinh(theta[-2])) * sizes) ** 2)
        )
        covariance[:2, :2] = super().covariance(theta)
        return covariance

    def penalty(self, theta: Array) -> float:
        return float(theta[-1] ** 2)

    def named(self) -> tuple[tuple[str, ...], list[Array]]:
        (time,), each, span = self.groups.term.names, np.eye(self.bands), self.groups.span
        slope = each[1:2] * np.sqrt(12) / (span[1] - span[0])
        return ("Intercept", time, f"s({time})"), [each[:1], slope, each[2:]]


class Series(Unstructured):
    """An autoregression in continuous time, beside independent noise that may vanish."""

    bands = 2

    @cached_property
    def blocks(self) -> Array:
        return np.concatenate([[0], (np.diff(self.groups.keys.real) != 0).cumsum()])

    @cached_property
    def step(self) -> float:
        """The usual distance between times."""
        return float(np.median(np.diff(self.groups.keys.imag)[np.diff(self.blocks) == 0]))

    @cached_property
    def _gaps(self) -> Array:
        gaps = np.diff(self.groups.keys.imag) / self.step
        return np.append(np.where(np.diff(self.blocks) == 0, gaps, np.inf), np.inf)

    def start(self) -> Array:
        return np.array([0.3 * (not self.groups.term.is_pure) if self._is_plain else 0.9, 0.9])

    @property
    def _is_plain(self) -> bool:
        """Whether only the pattern of the correlations tells the series from the other noise."""
        return self.family.is_normal and self.groups.counts.max() == 1

    def _innovation(self, theta: Array) -> float:
        is_skewed = self.family.has_scale and not self.family.is_normal
        return 1 / ((_SKEWED_NUGGET if is_skewed else _NUGGET) + np.sinh(theta[0]) ** 2)

    def correlation(self, theta: Array) -> float:
        return float(_LEAST_CORRELATION + np.tanh(theta[1]) ** 2 * (1 - 1e-9 - _LEAST_CORRELATION))

    def inflation(self, theta: Array) -> float:
        return 1 + self._innovation(theta) / self.groups.counts.mean()

    def covariance(self, theta: Array) -> Array:
        innovation = self.unit * self._innovation(theta)
        return np.array([[innovation / (1 - self.correlation(theta) ** 2)]])

    def precision(self, theta: Array) -> tuple[Array, float]:
        variance = self.covariance(theta)[0, 0]
        next_ones = np.minimum(np.exp(np.log(self.correlation(theta)) * self._gaps), 1 - 1e-10)
        steps = 1 / (1 - next_ones * next_ones)
        band = np.array([steps + np.roll(steps, 1) - 1, -next_ones * steps]) / variance
        return band, float(np.log(steps).sum() - len(steps) * np.log(variance))

    def penalty(self, theta: Array) -> float:
        # A memory longer than all the series together could not be told from the intercept.
        memory = -1 / np.log(self.correlation(theta)) / self._gaps[np.isfinite(self._gaps)].sum()
        cost = (_FORBIDDEN if self.groups.term.is_pure else _NUGGET_COST) * self._is_plain
        # Counts have a known scale, on which a huge variance would only stand for runs of zeros.
        size = 0.0 if self.family.has_scale else (self.covariance(theta)[0, 0] / _USUAL) ** 2
        return float(8 * np.log1p(memory) + cost * np.tanh(theta[0]) ** 2 + size)

    def named(self) -> tuple[tuple[str, ...], list[Array]]:
        return (f"ar({self.groups.term.names[0]})",), [np.ones((1, 1))]


def structure_of(groups: Groups, weight: float, family: Family) -> Unstructured:
    """Return a term's structure, where a typical row has this working weight."""
    kind = {"curve": Curves, "ar": Series}.get(groups.term.kind, Unstructured)
    return kind(groups, 1 / (weight * groups.counts.mean()), family)
