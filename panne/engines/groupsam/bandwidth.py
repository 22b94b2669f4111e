"""Finding groups whose pattern is too fine for their kernel."""

from dataclasses import replace

import numpy as np

from panne.design.arrays import Array
from panne.engines.bases.kernel import Kernel

_SHARES = (0.5, 0.2)  # of the present bandwidth


def narrower(kernel: Kernel, inputs: list[Array], products: Array, groups: int) -> float | None:
    """Return a smaller bandwidth at which near rows have clearly similar residuals, if any.

    `products` holds the inner products of the rows' residuals, with a zero diagonal. The bar
    rises with the number of `groups` that are tried.
    """
    points = kernel.standardise(inputs)
    squares = replace(kernel, landmarks=points).squared_distances(points).astype(np.float32)
    best, bar = None, 4 + 0.7 * np.log(groups)
    for share in _SHARES:
        bandwidth = share * kernel.bandwidth
        # The floor keeps the arithmetic clear of slow subnormal numbers.
        terms = np.exp(np.maximum(squares * np.float32(-0.5 / bandwidth**2), -20)) * products
        score = terms.sum() / np.sqrt(2 * np.vdot(terms, terms) + 1e-12)
        if score > bar:
            best, bar = bandwidth, score
    return best
