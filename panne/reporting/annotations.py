"""Lazily evaluated aliases, so that a signature can be inspected without importing matplotlib."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import matplotlib.figure

type Figure = matplotlib.figure.Figure
