"""Cheap score tests, on all terms at once, of what the residuals still show."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from panne.design.arrays import Array
from panne.engines.default.algebra import inverse_root
from panne.engines.default.rows.grid import Grid
from panne.engines.default.rows.passes import Chunk, Passes, Sums
from panne.engines.default.solver.state import State
from panne.engines.default.terms import kind_of
from panne.engines.default.terms.block import Finding, surprisal

_MOST_JOINT = 300  # terms whose lines are also tested given each other


def _line_products(grids: Sequence[Grid], lines: Sequence[Array], chunk: Chunk) -> Array:
    stacked = np.zeros((len(grids), chunk.design.rows), np.float32)
    for row, grid, line in zip(stacked, grids, lines, strict=True):
        row[chunk.own_rows[grid.position]] = line.take(chunk.cells(grid).knot, mode="clip")
    return (stacked @ stacked.T).astype(float)


@dataclass(frozen=True, eq=False)
class Lines:
    """Standardised lines of predictors that may hide each other's effect from a test of one."""

    grids: list[Grid]
    values: list[Array]
    precision: Array | None = None

    @classmethod
    def of(cls, grids: Sequence[Grid], rows: int) -> Lines:
        most = min(_MOST_JOINT, 0.7 * rows, max(np.sqrt(1e10 / rows), 60))
        lines = [(g, kind_of(g.term).line(g)) for g in grids if g.term.by is None]
        lines = [(grid, x) for grid, x in lines if x is not None]
        values = []
        for grid, x in lines if 1 < len(lines) <= most else ():
            counts, x = grid.axes[0].counts, (x - x[0]) / (x[-1] - x[0])  # type: ignore[index]
            x -= counts @ x / grid.rows
            values.append((x / np.sqrt(counts @ (x * x))).astype(np.float32))
        return cls([grid for grid, _ in lines[: len(values)]], values)

    def summed(self, passes: Passes) -> Lines:
        """Return the lines with the inverse of their correlations."""
        if not self.grids:
            return self
        (products,) = passes.run(partial(_line_products, self.grids, self.values))
        half = inverse_root(products + 1e-4 * np.eye(len(products)))
        return replace(self, precision=half.T @ half)

    def chi2(self, state: State) -> Array:
        """Return the chi-squared of each line given the others."""
        assert self.precision is not None
        scores, (rss, noise) = np.zeros(len(self.grids)), state.noise()
        for index, (grid, x) in enumerate(zip(self.grids, self.values, strict=True)):
            score, weight, *_ = state.sums.terms[grid.position]
            if len(score) == len(x):  # a term with finer knots by now is in the model
                scores[index] = score @ x / np.sqrt(abs(weight @ (x * x)) + 1e-300)
        solved = self.precision @ scores
        # Many terms together can explain far more than any does alone.
        left = max(rss - float(scores @ solved), 1e-4 * rss) / max(1 - len(scores) / noise.df, 0.1)
        return solved**2 / self.precision.diagonal() / min(noise.estimate(left), state.dispersion)


def screen(state: State, grids: Sequence[Grid], lines: Lines) -> dict[int, Finding]:
    """Test the residuals against each term."""
    kinds: dict[tuple, list[Grid]] = {}
    for grid in grids:
        kinds.setdefault((kind_of(grid.term), int(np.log2(grid.rows))), []).append(grid)
    findings = {}
    for (kind, _), own in kinds.items():
        table = kind.screen(own, [state.sums.terms[g.position] for g in own], state.dispersion)
        findings.update(
            {g.position: Finding(*row) for g, row in zip(own, table.tolist(), strict=True)}
        )
    if lines.grids:
        chi2 = lines.chi2(state)
        for grid, value, size in zip(lines.grids, surprisal(chi2, 1), chi2, strict=True):
            if grid.position in findings and value > findings[grid.position].surprisal:
                found = findings[grid.position]
                findings[grid.position] = found._replace(surprisal=value, chi2=size, joint=True)
    return findings


def duplicates(grids: Sequence[Grid], sums: Sums) -> dict[int, Grid]:
    """Find the terms that differ from an earlier one only in the unit, origin or sign of x."""
    earlier: dict[tuple, Grid] = {}
    found = {}
    for grid in grids:
        term, score, x = grid.term, sums.terms[grid.position].score, grid.axes[0].values
        if len(grid.axes) > 1:
            continue
        options = (term.levels, term.by, term.by_level, term.degree, term.period, term.shape)
        size = np.abs(score).max() + 1e-300
        key = (options, grid.size, np.float32(score / size @ (score / size)), np.frexp(size)[1])
        other = earlier.setdefault(key, grid)
        if other is grid or not term.select:
            continue
        gaps, theirs = np.diff(x) / (x[-1] - x[0]), np.diff(other.axes[0].values)
        for order in (slice(None), slice(None, None, -1)):
            same = np.abs(score - sums.terms[other.position].score[order]).max() < 1e-10 * size
            if same and np.allclose(gaps, theirs[order] / theirs.sum()):
                found[grid.position] = other
    return found
