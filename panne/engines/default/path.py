"""The hierarchical lasso along λ, and the criteria that choose a step."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from panne.design.arrays import Array
from panne.engines.default.lasso import Lasso
from panne.engines.default.rows.products import spans_of
from panne.engines.default.solver.joint import Target
from panne.engines.default.solver.local import joined
from panne.engines.default.solver.newton import Ending, minimise
from panne.engines.default.solver.quadratic import Quadratic
from panne.engines.default.solver.state import State
from panne.engines.default.terms.block import Block
from panne.execution import progress
from panne.options import PanneOptions

_STEPS, _PATIENCE = 40, 2
_RATIO = 0.55  # of one step's sqrt(λ) to the last
_NODE_PRICE = 3.0
_TOLERANCE = 0.01  # on the optimality conditions along the path; a step that is used is polished
_CYCLES = 50


class Candidates(NamedTuple):
    """What the lasso selects among in one block.

    Attributes
    ----------
    nodes : ndarray or None
        Each candidate's node weights, by column; None if they are the nodes themselves.
    prices, counts : ndarray
        Its weight in the penalty, and the nodes that it counts as.
    """

    nodes: Array | None
    prices: Array
    counts: Array

    def expanded(self, weights: Array) -> Array:
        return weights if self.nodes is None else self.nodes @ weights


class Step(NamedTuple):
    """One row of the path, with the weights of each block's candidates."""

    kappa: float
    weights: list[Array]
    coefficients: Array
    nodes: float
    terms: int
    deviance: float
    bic: float
    criterion: float


@dataclass(frozen=True, eq=False)
class _Problem:
    """The lasso on a quadratic: one for the shared terms, and one for each group."""

    quadratic: Quadratic
    blocks: Sequence[Block]
    candidates: Sequence[Candidates]

    @cached_property
    def parts(self) -> list[tuple[tuple[int, ...], Array, Lasso]]:
        """Each part's blocks, its candidates' coefficients in its columns, and its lasso."""
        quadratic, parts = self.quadratic, []
        owns: list[Any] = [(g.members, g.times) for g in quadratic.groups]
        for members, times in [(quadratic.shared, quadratic.alone.gram.__matmul__), *owns]:
            maps = [self._map(index) for index in members]
            loadings = joined([np.zeros((0, 0)), *maps])
            gram = _sandwich(maps, times(loadings)) if members else loadings
            prices = np.concatenate([np.zeros(0), *(self.candidates[k].prices for k in members)])
            terms = np.repeat(np.arange(len(maps)), [each.shape[1] for each in maps])
            # Of a node that repeats an ordinary column, rounding is all that is left.
            norms = gram.diagonal()
            largest = np.zeros(len(maps))
            np.maximum.at(largest, terms, norms)
            norms = norms * (norms > 1e-10 * largest[terms])
            parts.append((members, loadings, Lasso(gram, 0 * norms, norms, prices, terms)))
        return parts

    def _map(self, index: int) -> Array:
        nodes, dictionary = self.candidates[index].nodes, self.blocks[index].dictionary
        return dictionary.span[1] if nodes is None else dictionary.in_columns(nodes)  # type: ignore[return-value]

    def solve(
        self, kappa: float, start: Sequence[Array], tolerance: float, limit: int, enter: bool
    ) -> tuple[list[Array], Array, float]:
        """Cycle over the parts; return the weights, the ordinary step and where a term enters."""
        quadratic, alone, weights = self.quadratic, self.quadratic.alone, list(start)
        values = [np.concatenate([np.zeros(0), *(start[k] for k in p[0])]) for p in self.parts]
        columns, width, first = (
            [p[1] @ v for p, v in zip(self.parts, values, strict=True)],
            quadratic.width,
            0.0,
        )
        step = np.zeros(width)
        for cycle in range(_CYCLES if quadratic.groups else 1):
            pairs = zip(quadratic.groups, columns[1:], strict=True)
            shared = quadratic.score.shared - sum(own @ group.cross for group, own in pairs)
            pull, change = alone.root @ shared[:width], 0.0
            for number, (_, loadings, lasso) in enumerate(self.parts):
                if number:
                    whole = np.concatenate([step, columns[0]])
                    score = (
                        quadratic.score.groups[number - 1]
                        - quadratic.groups[number - 1].cross @ whole
                    )
                else:
                    score = shared[width:] - pull @ alone.cross
                lasso, old = replace(lasso, score=score @ loadings), values[number]
                if len(old):
                    first = max(first, lasso.first_kappa())
                    begin = lasso.with_entrants(kappa, old) if enter and not cycle else old
                    values[number] = lasso.solve(kappa, begin, tolerance, limit)[0]
                    columns[number], moved = loadings @ values[number], values[number] - old
                    change += moved @ lasso.gram @ moved
                if not number:
                    step = alone.root.T @ (pull - alone.cross @ columns[0])
            if change <= tolerance * quadratic.noise.estimate(quadratic.residual) * 100 * len(
                values
            ):
                break
        for (members, _, _), own in zip(self.parts, values, strict=True):
            for index, span in zip(
                members, spans_of([len(start[k]) for k in members]), strict=True
            ):
                weights[index] = own[span]
        return weights, step, first


def _sandwich(maps: Sequence[Array], product: Array) -> Array:
    spans = spans_of([len(each) for each in maps])
    return np.vstack([each.T @ product[span] for each, span in zip(maps, spans, strict=True)])


class _Proposal:
    """The lasso at one λ as a proposal for Newton's method. It starts where it last ended."""

    def __init__(self, walk: Walk, kappa: float, weights: list[Array], tolerance: float) -> None:
        self.walk, self.kappa, self.weights, self.tolerance = walk, kappa, weights, tolerance
        self.enter, self.first = tolerance == _TOLERANCE, 0.0
        self.problem: _Problem | None = None

    def __call__(self, quadratic: Quadratic, state: State) -> Target:
        walk = self.walk
        if self.problem is None or self.problem.quadratic is not quadratic:
            self.problem = _Problem(quadratic, state.blocks, walk.candidates)
        settings = (self.tolerance, walk.limit, self.enter)
        self.weights, step, self.first = self.problem.solve(
            self.kappa * walk.per_kappa, self.weights, *settings
        )
        self.enter = False
        triples = zip(state.blocks, walk.candidates, self.weights, strict=True)
        return Target(step, tuple(replace(b, weights=c.expanded(w)) for b, c, w in triples))


@dataclass(frozen=True, eq=False)
class Walk:
    """The lasso's path on some blocks.

    Attributes
    ----------
    per_kappa : float
        What makes λ free of the units of the response and of the weights.
    """

    state: State
    candidates: tuple[Candidates, ...]
    limit: int
    per_kappa: float = 1.0
    steps: tuple[Step, ...] = ()

    @classmethod
    def of(
        cls,
        state: State,
        term_price: float,
        criterion: str | None,
        options: PanneOptions,
        kappas: Array | None,
    ) -> Walk:
        """Follow λ down with warm starts, by default from where the first term enters."""
        state = state.held()
        walk = cls(state, _candidates(state, state.blocks), options.max_iterations)
        propose = _Proposal(walk, np.inf, [0 * each.prices for each in walk.candidates], _TOLERANCE)
        exact = Quadratic.at(state) if state.likelihood.is_quadratic else None
        here, deviance, coefficients = _solved(state, exact, propose)
        weight = here.totals["information"] / state.problem.rows
        spread = np.sqrt(max(deviance / state.problem.rows / weight, 1e-200))
        walk = propose.walk = replace(walk, per_kappa=weight * spread**1.5)
        complete = options.complete_search or kappas is not None
        if kappas is None:
            first = propose.first / walk.per_kappa
            kappas = first * _RATIO ** np.arange(_STEPS if first > 0 else 1)
        # The criterion can stall while a term waits for narrow nodes, so the stopping rule holds
        # off until the lasso fits about as closely as the search did.
        allowance = _NODE_PRICE * state.edf + len(state.blocks) * (term_price + _NODE_PRICE)
        reach, df = (
            state.deviance + allowance * state.dispersion,
            state.problem.rows - state.problem.width,
        )
        steps: list[Step] = []
        for kappa in progress(kappas, "Following the path"):
            propose.kappa, propose.enter = kappa, True
            here, deviance, coefficients = _solved(here, exact, propose)
            nodes = float(
                sum(
                    c.counts @ (w != 0)
                    for c, w in zip(walk.candidates, propose.weights, strict=True)
                )
            )
            if steps and nodes > 0.8 * df - 1:
                break  # every criterion falls without bound as the fit nears interpolation
            terms, misfit = len(walk.holding(propose.weights)), walk.misfit(deviance)
            bic = misfit + (nodes + state.problem.width) * np.log(state.problem.rows)
            value = (
                misfit + _NODE_PRICE * nodes * df / max(df - nodes - 1, 1e-9) + terms * term_price
            )
            row = (nodes, terms, deviance, bic, bic if criterion == "bic" else value)
            steps.append(Step(kappa, propose.weights, coefficients, *row))
            values = np.array([each.criterion for each in steps])
            since_best = len(steps) - 1 - int((values <= values.min() + 0.1).argmax())
            flat = len(steps) > 4 and abs(steps[-4].bic - bic) < 1e-3
            if (flat or (since_best >= _PATIENCE and not complete)) and deviance <= reach:
                break
        return replace(walk, state=replace(state, curvature=None), steps=tuple(steps))

    def misfit(self, deviance: float) -> float:
        """Return minus twice the log-likelihood, up to a constant."""
        noise = self.state.noise()[1]
        if noise.most < np.inf or not self.state.likelihood.family.has_scale:
            return deviance / self.state.dispersion
        problem = self.state.problem
        rows = noise.df * problem.rows / (problem.rows - problem.width)
        return rows * float(
            np.log(
                max(
                    deviance / problem.rows,
                    noise.least if self.state.likelihood.is_quadratic else 1e-300,
                )
            )
        )

    def holding(self, weights: Sequence[Array]) -> frozenset[int]:
        """Return the positions of the terms that have weight."""
        pairs = zip(self.state.blocks, weights, strict=True)
        return frozenset(block.grid.position for block, own in pairs if own.any())

    def terms(self, step: int) -> frozenset[int]:
        """Return the positions of the terms at a step."""
        return self.holding(self.steps[step].weights)

    def _slopes(self, kappa: float, weights: Sequence[Array]) -> list[Array]:
        """Return, by block, the slope of the penalty in each candidate's absolute weight."""
        sizes = [
            c.prices @ np.abs(w) + 1e-300 for c, w in zip(self.candidates, weights, strict=True)
        ]
        return [
            kappa * self.per_kappa / np.sqrt(s) * c.prices
            for c, s in zip(self.candidates, sizes, strict=True)
        ]

    def polished(self, index: int, place: bool) -> tuple[Ending, list[Block], list[float]]:
        """Return the exact lasso at a step, its blocks under like normal priors, and its edf."""
        step, walk = self.steps[index], self
        triples = zip(self.state.blocks, self.candidates, step.weights, strict=True)
        blocks = [replace(block, weights=own.expanded(w)) for block, own, w in triples]
        state = self.state.moved(replace(self.state.point, coefficients=step.coefficients), blocks)
        weights = step.weights
        if place:
            pairs = zip(blocks, self._slopes(step.kappa, weights), strict=True)
            state = state.with_blocks([b.placed(state.partial(b), slopes) for b, slopes in pairs])
            fresh = _candidates(self.state, state.blocks)
            mixed = [
                new if old.nodes is None else old
                for old, new in zip(self.candidates, fresh, strict=True)
            ]
            walk = replace(self, candidates=tuple(mixed))
            weights = [
                np.pad(w, (0, len(c.prices) - len(w))) for w, c in zip(weights, mixed, strict=True)
            ]
        propose = _Proposal(walk, step.kappa, weights, 1e-7)
        ending = minimise(state, 1e-6, propose=propose)
        state, blocks, banded = ending.state, list(ending.target.blocks), []
        for number, slopes in enumerate(walk._slopes(step.kappa, propose.weights)):
            block, sizes = blocks[number], np.abs(propose.weights[number])
            if block.weights.any():
                reach = 1 / np.maximum(slopes, 1e-4 * state.dispersion / sizes.max())
                deviations = np.sqrt(sizes + state.dispersion * reach) * np.sqrt(reach)
                deviations = np.abs(walk.candidates[number].expanded(deviations))
                block = blocks[number] = block.as_lasso(state.partial(block), deviations)
            banded.append(block)
        edf = [
            float(c.counts @ (w != 0))
            for c, w in zip(walk.candidates, propose.weights, strict=True)
        ]
        return ending._replace(target=ending.target._replace(blocks=tuple(blocks))), banded, edf


def _candidates(state: State, blocks: Sequence[Block]) -> tuple[Candidates, ...]:
    found = []
    for block in blocks:
        partial = state.partial(block)
        nodes, prices, counts = block.lasso_nodes(partial)
        mass = (
            partial.sums.mass.sum()
            / block.grid.rows
            * state.problem.rows
            / state.problem.response.weight
        )
        found.append(Candidates(nodes, prices * np.sqrt(mass), counts))
    return tuple(found)


def _solved(
    state: State, exact: Quadratic | None, propose: _Proposal
) -> tuple[State, float, Array]:
    """Solve at one λ; return the last state, and the deviance and the ordinary coefficients."""
    if exact is None:
        state, quadratic, target, _ = minimise(state, 1.0 + state.edf / 10, 30, propose)
    else:
        quadratic, target = exact, propose(exact, state)
    deviance = max(state.deviance + sum(quadratic.along(target.step, target.blocks)), 0.0)
    return state, deviance, state.point.coefficients + target.step
