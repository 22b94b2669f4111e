"""A quick search for the pairs of variables whose interaction a fit leaves over."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import combinations, islice
from typing import NamedTuple

import numpy as np

from panne.design.arrays import Array, Design, Partitions, Term
from panne.engines.default.algebra import inverse_root
from panne.engines.default.residuals import Residuals
from panne.engines.default.rows.grid import Grid
from panne.engines.default.rows.passes import Chunk, Point
from panne.engines.default.terms.pair import Spectrum, leading, products
from panne.engines.solution import Solution
from panne.families.likelihood import Totals

_MOST_LEVELS, _MOST_VARIABLES = 200, 1000
_SCREENED, _FUNCTIONS = 400, 6  # the functions of all variables in the screen, and of one number
_ROWS = 4096  # at a time, in the screen
_SHORTLIST, _STEPS = 16, 24
_PRODUCTS = 48  # of a pair, in the search
_SIZES = np.exp(np.arange(-2.0, 16.0, 0.5))  # of the first product's variance, over its error's
# The evidence that a pair needs, as a constant and a multiple of the log odds against it.
# The first is held to more, so that additive data stay additive.
_FIRST_PRICE, _PRICE = (3.0, 2.0), (2.0, 1.35)
_HOPELESS = 0.5  # the evidence below which a pair is not looked at again
_AGAIN = 4.0  # for another step along a pair that is already in
_WITH_BEST = 0.25  # the share of the best evidence from which a pair goes in the same step

type Key = tuple[int, int]


class Found(NamedTuple):
    """Two columns, with their interaction's edf and the share of the deviance that it removes."""

    columns: Key
    edf: float = 0.0
    share: float = 0.0


class _Step(NamedTuple):
    """What one pair would add to the fit, as values at its knots."""

    evidence: float
    edf: float
    values: Array


def _screen(point: Point, sides: Sequence[tuple[Grid, Array]], chunk: Chunk) -> Array:
    """Sum the scores, and their variances, of the products of any two functions."""
    score, weight, *_ = chunk.working(point)
    weight = np.ones(len(score)) if weight is None else weight.clip(0)
    knots, unit = [chunk.cells(grid).knot for grid, _ in sides], np.abs(score).max(initial=1e-300)
    sums = np.zeros((2, *[sum(values.shape[1] for _, values in sides)] * 2))
    for rows in (slice(start, start + _ROWS) for start in range(0, len(score), _ROWS)):
        x = np.hstack([own[k[rows]] for (_, own), k in zip(sides, knots, strict=True)])
        sums[0] += (x.T * np.float32(score[rows] / unit)) @ x
        x *= x * np.sqrt(weight[rows, None] / weight.max(), dtype=np.float32)
        sums[1] += x.T @ x
    return sums * np.array([unit, weight.max(initial=0.0)])[:, None, None]


def _tables(point: Point, sides: Sequence[Sequence[Grid]], chunk: Chunk) -> list[Array]:
    score, weight, *_ = chunk.working(point)
    tables, squares = [], score * score
    for first, second in sides:
        cells = chunk.cells(first).knot * second.size + chunk.cells(second).knot
        own = [np.bincount(cells, by, first.size * second.size) for by in (score, weight, squares)]
        tables.append(np.array(own, float))
    return tables


def _totals(point: Point, chunk: Chunk) -> Totals:
    return chunk.working(point).totals


def _step(first: Spectrum, second: Spectrum, table: Array, dispersion: float, rows: int) -> _Step:
    """Fit a pair to a table of residuals, beside corrections of its two main effects."""
    pairs, shares = leading(first, second, _PRODUCTS)
    one, two = (own.functions[:, :_FUNCTIONS] for own in (first, second))
    mains = np.ones((table.shape[1], 1)), one.repeat(len(two), 0), np.tile(two, (len(one), 1))
    x, count = np.hstack([products(first, second, pairs) * np.sqrt(shares), *mains]), len(shares)
    used, (score, weight, squares) = x[table[1] > 0], table[:, table[1] > 0]
    scaled = used * np.sqrt(weight)[:, None]
    gram, pull = scaled.T @ scaled, score @ used
    half = inverse_root(gram[count:, count:] + weight.sum() / rows * np.eye(len(gram) - count))
    link, taken = half @ gram[count:, :count], half @ pull[count:]
    values, vectors = np.linalg.eigh(gram[:count, :count] - link.T @ link)
    values, z = values.clip(0) + 1e-9 * weight.sum(), (pull[:count] - taken @ link) @ vectors
    # Where the rows that decide a pair are the noisy ones, it is their noise that counts.
    real = squares @ np.square((used[:, :count] - used[:, count:] @ (half.T @ link)) @ vectors)
    noise = np.maximum(real / values, max(dispersion, real.sum() / values.sum()))
    ratios = _SIZES[:, None] * (values / values[-1])
    kept = ratios / (1 + ratios)
    evidence = kept @ (z * z / values / noise) - np.log1p(ratios).sum(axis=1)
    best = evidence.argmax()
    weights = vectors @ (kept[best] * z / values)
    weights = np.append(weights, (taken - link @ weights) @ half)
    return _Step(float(np.float32(evidence[best])), float(kept[best].sum()), x @ weights)


@dataclass(frozen=True, eq=False)
class _Variables:
    """The variables that may be paired, each on the knots that it has in a pair."""

    residuals: Residuals
    grids: list[Grid]

    @cached_property
    def spectra(self) -> list[Spectrum]:
        return [Spectrum.of(grid.axes[0], bool(grid.term.levels[0])) for grid in self.grids]

    def columns(self, key: Key) -> Key:
        first, second = sorted(self.grids[k].term.columns[0] for k in key)
        return first, second

    def run(self, *tasks: Callable[[Chunk], object]) -> list:
        return self.residuals.state.problem.passes.run(*tasks)

    def ranked(self, point: Point, dispersion: float) -> Iterator[Key]:
        """Go through all pairs, by a score test on their leading products."""
        each = int(np.clip(_SCREENED // len(self.grids), 1, _FUNCTIONS))
        sides, shares = [], []
        for grid, own in zip(self.grids, self.spectra, strict=True):
            count = 2 * each if grid.term.levels[0] else each
            sides.append((grid, own.functions[:, :count].astype(np.float32)))
            shares.append(own.shares[:count])
        ((score, variance),) = self.run(partial(_screen, point, sides))
        starts, prior = np.cumsum([0, *map(len, shares)])[:-1], np.concatenate(shares)
        prior = np.outer(prior, prior) * variance
        squares = score**2 / (dispersion * variance + 1e-300)
        excess, spread = (
            np.add.reduceat(np.add.reduceat(table, starts, 0), starts, 1)
            for table in (prior * (squares - 1), prior * prior)
        )
        first, second = np.triu_indices(len(starts), 1)
        z = (excess / np.sqrt(spread + 1e-300))[first, second].astype(np.float32)
        order = np.argsort(-z, kind="stable")
        return ((int(first[k]), int(second[k])) for k in order)

    def steps(self, keys: Sequence[Key], point: Point, dispersion: float) -> dict[Key, _Step]:
        """Fit each of some pairs to the residuals at a point."""
        (tables,) = self.run(
            partial(_tables, point, [[self.grids[k] for k in key] for key in keys])
        )
        rows = self.residuals.state.problem.rows
        return {
            (a, b): _step(self.spectra[a], self.spectra[b], table, dispersion, rows)
            for (a, b), table in zip(keys, tables, strict=True)
        }

    def grid(self, key: Key) -> Grid:
        first, second = (self.grids[k] for k in key)
        term = Term(
            "", first.term.columns + second.term.columns, first.term.levels + second.term.levels
        )
        return Grid(
            first.position, term, first.sketches + second.sketches, first.axes + second.axes
        )


def _variables(residuals: Residuals, barred: Sequence[int]) -> _Variables:
    """Take each variable that has a term of its own: the kept ones first, if there are too many."""
    grids: dict[int, Grid] = {}
    problem = residuals.state.problem
    # A grid takes its rows from the term at its position, and a pair needs them all.
    whole = [grid.position for grid in problem.grids if grid.term.is_everywhere]
    for grid in sorted(residuals.grids, key=lambda grid: grid.position not in residuals.fitted):
        term, note = grid.term, residuals.solution.components[grid.position].note
        is_plain = len(term.columns) == 1 and term.by is None and term.owner is None
        is_free = term.columns[0] not in barred and not note.startswith("same values")
        if is_plain and is_free and term.levels[0] <= _MOST_LEVELS:
            own = replace(grid.for_pairs().with_gaps(problem.rows), position=whole[0])
            grids.setdefault(term.columns[0], own)
    chosen = list(grids.values())[:_MOST_VARIABLES]
    return _Variables(residuals, sorted(chosen, key=lambda grid: grid.term.label))


class _Stagewise:
    """Steps along pairs from a fitted model, each on the residuals that the last has left."""

    def __init__(self, variables: _Variables, strict: bool) -> None:
        self.strict = strict
        self.variables, residuals = variables, variables.residuals
        self.point, self.totals = residuals.state.point, residuals.state.totals
        self.dispersion, self.edf = residuals.dispersion(), residuals.solution.edf
        self.found: dict[Key, Found] = {}

    def price(self, key: Key) -> float:
        """Return the evidence that a step needs: less, the more pairs have proved real."""
        if key in self.found:
            return _AGAIN
        found, count = (
            0 if self.strict else len(self.found),
            math.comb(len(self.variables.grids), 2),
        )
        constant, slope = _PRICE if found else _FIRST_PRICE
        return constant + slope * math.log(max((count - found) / max(found, 1), 1))

    def batch(self, steps: dict[Key, _Step], most: int) -> dict[Key, _Step]:
        """Choose the best steps. Those that share no variable hardly take each other's effect."""
        batch: dict[Key, _Step] = {}
        least = _WITH_BEST * max(step.evidence for step in steps.values())
        for key in sorted(steps, key=lambda key: -steps[key].evidence):
            is_free = not any(set(key) & set(other) for other in batch)
            if is_free and steps[key].evidence > least and len({*self.found, *batch, key}) <= most:
                batch[key] = steps[key]
        return batch

    def take(self, batch: dict[Key, _Step]) -> bool:
        """Go as much of the way as lowers the deviance; say whether any does."""
        variables, start = self.variables, self.variables.residuals.state
        for length in (1.0, 0.5, 0.2):
            added = [(variables.grid(key), length * step.values) for key, step in batch.items()]
            point = replace(self.point, terms=(*self.point.terms, *added))
            (totals,) = variables.run(partial(_totals, point))
            if (gain := self.totals["objective"] - totals["objective"]) > 0:
                break
        else:
            return False
        for key, step in batch.items():
            columns, edf, share = self.found.get(key, Found(variables.columns(key)))
            share += gain / start.totals["objective"] / len(batch)
            self.found[key], self.edf = Found(columns, edf + step.edf, share), self.edf + step.edf
        self.point, self.totals = point, totals
        # The sums over each term's knots, which weights need, hardly change with a pair.
        dispersion = point.likelihood.dispersion(start.totals | totals, self.edf).value
        self.dispersion = max(dispersion, start.least_dispersion)
        return True


def likely_pairs(
    partitions: Partitions[Design],
    terms: Sequence[Term],
    solution: Solution,
    most: int,
    barred: Sequence[int],
    strict: bool,
) -> list[Found]:
    """Return the pairs that the residuals call for, in the order in which they were found.

    No pair has a `barred` column, or two that one term has already. If `strict`, each needs the
    evidence that the first does.
    """
    if len(terms) < 2 or not solution.scale > 0 or solution.details.get("separated"):
        return []
    variables = _variables(Residuals.of(partitions, terms, solution), barred)
    if len(variables.grids) < 2:
        return []
    taken = {pair for term in terms for pair in combinations(sorted(term.columns), 2)}
    fit, shortlist = _Stagewise(variables, strict), list[Key]()
    for _ in range(_STEPS):
        if is_fresh := len(shortlist) < 2:
            ranked = variables.ranked(fit.point, fit.dispersion)
            shortlist = list(
                islice((k for k in ranked if variables.columns(k) not in taken), _SHORTLIST)
            )
        steps = variables.steps(shortlist, fit.point, fit.dispersion)
        taken |= {variables.columns(k) for k, step in steps.items() if step.evidence < _HOPELESS}
        due = {key: step for key, step in steps.items() if step.evidence > fit.price(key)}
        batch = fit.batch(due, most) if due else {}
        if (not fit.take(batch) if batch else is_fresh) or len(fit.found) >= most:
            break
        rest = [key for key in steps if key not in batch] if batch else []
        shortlist = [key for key in rest if steps[key].evidence > fit.price(key)]
    return list(fit.found.values())
