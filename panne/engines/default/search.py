"""Finding the terms and the nodes that the data support."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import expit

from panne.design.arrays import Array
from panne.engines.default.admission import SCREEN, entrants
from panne.engines.default.growth import companions, grown
from panne.engines.default.rows.grid import Grid
from panne.engines.default.rows.problem import Problem
from panne.engines.default.screening import Lines, duplicates, screen
from panne.engines.default.solver.components import refitted, with_errors
from panne.engines.default.solver.joint import Joint
from panne.engines.default.solver.newton import STALE, minimise, step
from panne.engines.default.solver.quadratic import Quadratic
from panne.engines.default.solver.selection import NEAR, STRONG, SWEEPS, Rule, has_changed, select
from panne.engines.default.solver.state import State
from panne.engines.default.start import at_mean, fit_ordinary, with_effects
from panne.engines.default.terms.block import Block, Finding
from panne.engines.default.variance import reweighted
from panne.engines.solution import Component
from panne.execution import progress
from panne.families.likelihood import Likelihood

_ROUNDS = 60
_GAIN = 0.2  # in twice the log marginal likelihood, from which new variances matter to the terms


@dataclass(frozen=True, eq=False)
class Search:
    """Rounds of screening the residuals, adding terms and nodes, and refitting.

    Attributes
    ----------
    notes : mapping
        Why a term cannot be in the model, by position.
    tried : mapping
        By position, how far the surprisal passed the threshold when a term was last admitted.
    findings : mapping
        The screening tests at the state's point.
    accompanied : frozenset
        The terms whose second block has been tried.
    """

    state: State
    rule: Rule
    lines: Lines
    notes: Mapping[int, str]
    tried: Mapping[int, float]
    findings: Mapping[int, Finding]
    accompanied: frozenset[Grid] = frozenset()
    converged: bool = True

    @classmethod
    def run(cls, problem: Problem, likelihood: Likelihood, constant: Array, limit: int) -> Search:
        grids = [problem.grids[position] for position in problem.order]
        notes = {grid.position: "constant" for grid in grids if grid.is_constant}
        grids = [grid for grid in grids if grid.position not in notes]
        first = likelihood.stages()[0]
        if first.is_quadratic or (first.family.has_distribution and problem.is_constant):
            state = at_mean(problem, first.regularised(), constant, tuple(grids))
        else:
            start = at_mean(
                problem, first.regularised() if first.family.is_bounded else first, constant
            )
            state = fit_ordinary(start, 1.0).state
            point = replace(state.point, likelihood=state.likelihood.regularised())
            if point.likelihood.shrinkage and not (first.family.is_bounded or problem.is_coupled):
                point = replace(point, reference=point.coefficients)
            state = replace(state, watched=tuple(grids)).moved(point, (), np.inf)
        twins = duplicates(grids, state.sums)
        notes |= {k: f"same values as {grid.term.label}" for k, grid in twins.items()}
        notes |= {k: "by= is always 0" for k, own in state.sums.terms.items() if not own.mass.any()}
        state = replace(state, watched=tuple(g for g in grids if g.position not in notes))
        lines = Lines.of(state.watched, problem.rows).summed(problem.passes)
        search = cls(
            with_effects(state), Rule(len(state.watched), problem.rows), lines, notes, {}, {}
        )
        search = search._rounds(limit)
        for stage in likelihood.stages()[1:]:
            stage = stage.final() if problem.groups else stage  # they take the excess variance
            state = search.state.under(likelihood=search.state.likelihood.aimed_at(stage))
            search = search.resumed(minimise(state, 0.1).state, limit)
        return search

    def resumed(self, state: State, limit: int) -> Search:
        """Search again from a changed state, in which every term has a new chance."""
        return replace(self, state=state, tried={})._rounds(limit, True)

    def _rounds(self, limit: int, moving: bool = False) -> Search:
        """Go on until nothing changes; while the point is `moving`, residuals are not trusted."""
        search, restless = self, 0
        for _ in progress(iter(range(min(_ROUNDS, limit))), "Searching for terms"):
            search = search._screened()
            state, blocks, new = search.state, search.state.blocks, []
            if not moving:
                state = reweighted(state, [block.grid for block in blocks if block.is_kept])
                moving = state is not search.state
                search = replace(search, state=state)._screened() if moving else search
                growing, blocks = search._growing(), state.blocks
                new = companions(state, growing, search.accompanied)
                state, grown_blocks = grown(state, search.findings, growing)
                due = {b for b, old in zip(grown_blocks, blocks, strict=True) if _differ(b, old)}
                blocks = grown_blocks
            due = set(blocks) if moving else due
            admitted, tried = entrants(state, search.findings, search.threshold, search.tried)
            accompanied = search.accompanied | {block.grid for block in new}
            search = replace(search, state=state, tried=tried, accompanied=accompanied)
            if not (moving or due or new or admitted) and state.curvature is not None:
                return search
            state, moving = search._refitted(blocks, due, new + admitted)
            # Tied quantiles can keep steps short for ever; the last steps of the fit settle that.
            restless = restless + 1 if moving else 0
            search, moving = replace(search, state=state), moving and restless < _ROUNDS // 4
        return replace(search._screened(), converged=False)

    @property
    def threshold(self) -> float:
        """The evidence that one more term would need."""
        return self.rule.entry(self.state.blocks)

    def _screened(self) -> Search:
        own = {block.grid.position: block.grid for block in self.state.blocks}
        grids = [own.get(grid.position, grid) for grid in self.state.watched]
        return replace(self, findings=screen(self.state, grids, self.lines))

    def _growing(self) -> list[int]:
        """Return the kept blocks, and the dropped ones that the residuals still point to."""
        blocks, least = self.state.blocks, self.threshold + 2 * SCREEN
        pointed = [self.findings[block.grid.position].surprisal > least for block in blocks]
        return [index for index, block in enumerate(blocks) if block.is_kept or pointed[index]]

    def _refitted(
        self, blocks: tuple[Block, ...], due: set[Block], new: list[Block]
    ) -> tuple[State, bool]:
        """Fit the priors and take one step; say whether the objective must be expanded again."""
        state, exact = self.state, self.state.likelihood.is_quadratic
        if new or not state.has_products(blocks, STALE):
            pairs = zip(blocks, self.rule.thresholds(blocks), strict=True)
            blocks = (*(block for block, least in pairs if self._stays(block, least)), *new)
        state = state.expanded(blocks, STALE)
        quadratic, visits = Quadratic.at(state), [b in due or b.fit is None for b in blocks]
        blocks = select(quadratic, blocks, self.rule, SWEEPS if exact else 1 + bool(new), visits)
        gain = 0.0
        if state.latent is not None:
            state, blocks, gain = self._with_variances(state, blocks)
            quadratic = Quadratic.at(state)
        if state.point.terms and not (
            due or gain > _GAIN or any(map(has_changed, state.blocks, blocks, strict=True))
        ):
            return state.with_blocks(blocks), False
        start = state
        state, joint, bend, length = _move_to_mode(start, quadratic, blocks)
        if state.objective - start.objective > 2 * bend + STRONG * start.dispersion:
            # Where a term separates the responses, its weights vanish and the quadratic hides what
            # dropping it costs (Hauck and Donner, 1977). The true objective takes precedence.
            changes = zip(start.blocks, blocks, strict=True)
            blocks = tuple(
                old if old.is_fitted and not new.is_kept else new for old, new in changes
            )
            state, joint, bend, length = _move_to_mode(start, quadratic, blocks)
        drift, distance = start.likelihood.drift(bend, start.totals), bend / start.dispersion
        likelihood = state.likelihood.updated(state.totals, state.total_edf, 0.5)
        if likelihood is not state.likelihood:
            return state.under(likelihood=likelihood), True
        if state.latent is not None and not exact:
            state = with_errors(state.expanded(stale=STALE), False)
            distance = np.inf if gain > 1 else distance
        if exact:  # unless what the tables lose has passed for noise
            return state, length < 1 or state.dispersion < 0.7 * quadratic.noise.estimate(joint.rss)
        return state, 0 < length < 1 or distance > 2 * state.edf or drift > 2 * STALE

    def _with_variances(
        self, state: State, blocks: tuple[Block, ...]
    ) -> tuple[State, tuple[Block, ...], float]:
        """Fit the random effects' variances and the terms' priors in turn."""
        total = 0.0
        for _ in range(SWEEPS if state.likelihood.is_quadratic else 1):
            state, blocks, gain = refitted(state, blocks, 10 * _GAIN)
            total += gain
            if gain < _GAIN:
                break
            blocks = select(Quadratic.at(state), blocks, self.rule, SWEEPS, [True] * len(blocks))
        return state, blocks, total

    def _stays(self, block: Block, threshold: float) -> bool:
        """Say whether a block is worth its place in the cross-products."""
        if block.grid in self.accompanied and not block.is_companion:
            return True
        wanted = self.findings[block.grid.position].surprisal > threshold + 2 * SCREEN
        return (
            block.is_kept
            or bool(block.weights.any())
            or block.evidence > threshold - NEAR
            or wanted
        )

    def as_dropped(self) -> list[Component]:
        """Describe each term as if dropped, with the effect that it may still have."""
        state, blocks, none = self.state, self.state.blocks, Finding()
        found = [
            self.findings.get(position, none)[:2] for position in range(len(state.problem.grids))
        ]
        surprisal, chi2 = np.array(found).T
        threshold, strong = self.rule.entry(blocks), sum(b.evidence > STRONG for b in blocks)
        chance = expit((surprisal - threshold - SCREEN) / 2)
        chance /= 1 + strong + self.rule.shares(blocks)[1].sum() / 2  # bands that are wide already
        # An effect much beyond the threshold would have been kept.
        chi2 = np.minimum(chi2, surprisal.clip(0, threshold + SCREEN) + 2).clip(0)
        sizes = 3 * np.minimum(chance, 0.4) * chi2 * state.dispersion / state.totals["information"]
        return [
            Component(note=self.notes.get(position, ""), omitted_variance=size)
            for position, size in enumerate(sizes.tolist())
        ]


def _move_to_mode(
    state: State, quadratic: Quadratic, blocks: tuple[Block, ...]
) -> tuple[State, Joint, float, float]:
    """Take a step under the priors of `blocks`.

    Also return their joint posterior, and the curvature and accepted fraction of the full step.
    """
    joint = Joint.of(quadratic, blocks)
    target = joint.mode()
    state, length = step(state, quadratic, target, STALE)
    if not length:  # the point stays, but the priors were fitted
        state = state.with_blocks(blocks)
    elif length < 1 and not state.likelihood.is_quadratic:
        state = minimise(state, 0.1, _ROUNDS // 4).state  # else misfit would pass for noise
    return state, joint, quadratic.along(target.step, target.blocks)[1], length


def _differ(first: Block, second: Block) -> bool:
    return first.prior is not second.prior or first.dictionary is not second.dictionary
