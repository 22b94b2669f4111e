"""The functions that each group's coefficients multiply."""

from dataclasses import dataclass

import numpy as np

from panne.design.arrays import Array


@dataclass(frozen=True)
class GroupFunctions:
    """The columns of a random effect, or a constant, a line and cosines of a random curve's time.

    Attributes
    ----------
    transform : ndarray
        What the columns are multiplied by.
    span : tuple
        A curve's range, beyond which only its line goes on.
    """

    transform: Array
    span: tuple[float, ...] = ()

    def __call__(self, values: Array) -> Array:
        if self.span:
            place = (values - self.span[0]) / (self.span[1] - self.span[0])
            waves = np.cos(np.pi * place.clip(0, 1) * np.arange(1, len(self.transform) - 1))
            values = np.hstack([np.ones_like(place), place, waves])
        return values @ self.transform


def find(known: Array, keys: Array) -> Array:
    """Return the position of each key among the sorted known ones, or -1."""
    if known.dtype.kind == "i" and known[-1] == len(known) - 1:
        return np.where((keys >= 0) & (keys < len(known)), keys, -1)
    positions = np.minimum(known.searchsorted(keys), len(known) - 1)
    return np.where(known[positions] == keys, positions, -1)
