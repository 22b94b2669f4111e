"""Where the nodes start."""

import numpy as np

from panne.design.arrays import Array
from panne.engines.classic.network import Predictor, Subnetwork
from panne.engines.classic.options import ClassicOptions

_MOST_NODES = 250


def quantile_nodes(x: Array, count: int) -> tuple[Array, Array]:
    """Return the centres and the widths of the paper's initial nodes.

    The centres are evenly spaced quantiles, without repeats, and a support is four times the
    largest gap between them. A gap over four times the median widens only the nodes beside it,
    so that a long tail or one wild value does not blur the rest.

    Parameters
    ----------
    x : ndarray
        A predictor with at least two values.
    count : int
        The number of quantiles, at least 2.
    """
    centers = np.unique(np.quantile(x, np.linspace(0, 1, count)))
    gaps = np.diff(centers)
    beside = np.maximum(np.append(gaps, 0), np.append(0, gaps))
    return centers, 4 * np.maximum(beside, min(gaps.max(), 4 * np.median(gaps)))


def _random_nodes(
    values: Array, count: int, options: ClassicOptions, random: np.random.Generator
) -> tuple[Array, Array]:
    """Draw α₀ and α₁ for x on [0, 1]. He's variance is 2, as a node has one input."""
    if options.initialization == "he_uniform":
        alpha0, alpha1 = random.uniform(-(6**0.5), 6**0.5, (2, count))
    else:
        deviation = 2**0.5 if options.initialization == "he_normal" else options.random_sd or 1.0
        alpha0, alpha1 = random.normal(0, deviation, (2, count))
    span = np.ptp(values)
    return values[0] - span * alpha0 / alpha1, span / np.abs(alpha1)


def start(predictor: Predictor, options: ClassicOptions, random: np.random.Generator) -> Subnetwork:
    """Return a component with γ = 1 and every β = 0."""
    count = options.nodes or min(max(len(predictor.codes) // 4, 3), _MOST_NODES)
    centers, widths = quantile_nodes(predictor.values[predictor.codes], count)
    radii, least_radius = widths / 2, widths.min() / 4
    if options.initialization != "quantile":
        centers, radii = _random_nodes(predictor.values, count, options, random)
    beta, fitted = np.zeros(len(centers)), np.zeros(len(predictor.values))
    return Subnetwork(predictor, centers, radii, min(least_radius, radii.min()), beta, fitted)
