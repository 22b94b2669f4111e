"""Finding the interval of many values at once."""

import numpy as np

from panne.design.arrays import Array

CHUNK = 1 << 15  # rows at a time, so that temporaries stay in the cache
_CELLS = 1 << 14


class Locator:
    """``searchsorted(edges, x, "right")``, through a table on an even grid.

    Binary search mispredicts a branch at every step. The table answers at once for all but the
    values that share a cell with an edge, and only those are searched for.
    """

    def __init__(self, edges: Array, rows: int) -> None:
        self.edges = edges
        self.table: Array | None = None
        if rows >= _CELLS // 4 and len(edges) > 1 and edges[-1] - edges[0] > 1e-290:
            self.cells = _CELLS * (4 if len(edges) > 600 and rows > 4 * _CELLS else 1)
            self.scale = (self.cells - 3) / (edges[-1] - edges[0])
            counts = np.bincount(self._cell(edges), minlength=self.cells)
            self.table = np.where(counts > 0, -1, np.cumsum(counts))

    def _cell(self, x: Array) -> Array:
        position = x - self.edges[0]
        with np.errstate(over="ignore"):
            position *= self.scale
        position += 1.5
        return position.clip(0, self.cells - 1, out=position).astype(np.intp)

    def __call__(self, x: Array) -> Array:
        if self.table is None:
            return self.edges.searchsorted(x, "right")
        index = self.table.take(self._cell(x), mode="clip")
        unsure = np.flatnonzero(index < 0)
        index[unsure] = self.edges.searchsorted(x[unsure], "right")
        return index
