"""The warm-started path along λ, cross-validated as it goes."""

from dataclasses import dataclass

import numpy as np
from scipy.special import chdtrc

from panne.design.arrays import Array
from panne.engines.groupsam.calibration import per_class
from panne.engines.groupsam.options import GroupSAMOptions
from panne.engines.groupsam.screening import NoiseTest, proxies
from panne.engines.groupsam.solver import Problem, minimise
from panne.execution import progress

_SPAN = 1e-5  # the smallest λ, as a share of the largest
_PATIENCE = 0.25  # the fall in λ without a gain that ends the path
_GAIN = 1e-3  # the least gain that counts, as a share of the loss without any group
_SLIGHT = 2e-3  # a difference in mean loss that never decides between models
_FLAWLESS, _APART = 3e-3, 0.05  # a share of the rows, and of the loss without any group
_BARRED = 1e30  # the price of a block that may not enter
_NEWCOMERS = 8  # the least number of blocks that a fit may add to the working set at a time
_FAR = 2.5  # a margin yf from which a row is unlikely to come back to 1 in one step
_MANY_ROWS = 2000
LARGE = 10_000  # rows, from which fewer folds and values of λ do


@dataclass(frozen=True)
class Step:
    """The fit to all rows at one λ, and what the folds say about it.

    Attributes
    ----------
    penalty : float
        λ, for coefficients that are scaled to the number of rows.
    coefficients : ndarray
        Of shape (classes, features).
    active : ndarray
        Which blocks are in the model; the ordinary part always is.
    decisions : ndarray
        Each row's decision values from the fold that held it out; of shape (classes, rows).
    loss, criterion : float
        The mean loss on the fitted and on the held-out rows.
    error : float
        The solver's measure of optimality.
    """

    penalty: float
    coefficients: Array
    active: Array
    decisions: Array
    loss: float
    criterion: float
    error: float
    iterations: int


class Search:
    """Runs paths on a problem whose fit 0 has all rows, and whose fit k lacks fold k."""

    def __init__(
        self, problem: Problem, taus: Array, folds: Array, options: GroupSAMOptions
    ) -> None:
        self.problem, self.taus, self.folds, self.options = problem, taus, folds, options
        self.test = NoiseTest(problem)

    def run(self) -> tuple[list[Step], int, bool]:
        """Return a path, the step chosen, and whether groups had to pass the test to enter.

        The test keeps noise out, but also groups that are each too weak to pass it. The path
        without it is therefore taken if it predicts clearly better.
        """
        level, nothing = self.options.entry_level, np.zeros(len(self.taus), bool)
        steps, left_out = self._path(level, nothing)
        if level == 1:
            return steps, _best(steps), False
        best = self._fullest(steps)
        barred = proxies(self.problem, steps[best].active, level)
        if barred.any():
            lean, _ = self._path(level, barred | ~steps[best].active)
            if not self.beats(steps[best], lean[_best(lean)], 1.0):
                steps, best = lean, _best(lean)
        # With many rows the test misses little, so look further only if it leaves a trace.
        trace = chdtrc(2 * len(left_out), -2 * np.log(left_out.clip(1e-300)).sum()) < 0.05
        flawless = self.is_flawless(steps[best])
        if len(left_out) and not flawless and (len(self.folds) <= _MANY_ROWS or trace):
            others, _ = self._path(1.0, nothing)
            if self.beats(others[_best(others)], steps[best], 2.5):
                return others, _best(others), False
        return steps, best, True

    def errors(self, step: Step) -> float:
        """Return the share of the held-out rows that are put in a wrong class."""
        values = step.decisions, self.problem.signs
        predicted, observed = (per_class(each.T).argmax(axis=1) for each in values)
        return float(np.mean(predicted != observed))

    def is_flawless(self, step: Step) -> bool:
        """Say whether too few errors are left for any other model to be clearly better."""
        return self.errors(step) <= _FLAWLESS

    def _are_apart(self, steps: list[Step]) -> bool:
        """Say whether a smaller λ only widens margins, at ever greater cost."""
        if not steps[-1].criterion < _APART * steps[0].criterion:
            return False
        return self.errors(steps[-1]) >= self.errors(steps[-2]) and self.is_flawless(steps[-1])

    def _fullest(self, steps: list[Step]) -> int:
        """Return the best step, or a later one that is no worse and has more tested groups."""
        best = _best(steps)
        close = [k for k in range(best, len(steps)) if not self.beats(steps[best], steps[k], 1.0)]
        return max(close, key=lambda k: steps[k].active.sum())

    def beats(self, step: Step, other: Step, errors: float) -> bool:
        """Say whether a step's held-out loss is lower by so many standard errors."""
        gains = self._row_losses(other.decisions) - self._row_losses(step.decisions)
        shares = self.problem.shares[0]
        gain = shares @ gains
        return bool(gain > errors * np.linalg.norm(shares * (gains - gain)) + _SLIGHT)

    def residuals(self, step: Step) -> Array:
        """Return the weighted, centred residuals of the held-out rows."""
        signs, shares = self.problem.signs, self.problem.shares[0]
        residuals = signs * self.problem.loss.slope(1 - signs * step.decisions)
        return (residuals - (residuals @ shares)[:, None]) * (shares / shares.max())

    def _row_losses(self, decisions: Array) -> Array:
        """Return each row's loss, summed over the classes."""
        return self.problem.loss.value(1 - self.problem.signs * decisions).sum(axis=0, dtype=float)

    def _path(self, level: float, barred: Array) -> tuple[list[Step], Array]:
        """Follow λ down; also return the last p-values of the blocks that were never let in."""
        problem, blocks = self.problem, len(self.taus)
        everyone = np.ones(len(self.folds), bool)
        start = np.zeros((len(problem.shares), len(problem.signs), len(problem.features)))
        allowed = np.tile(np.arange(blocks) == 0, (len(start), 1))
        fit = self._solve(np.where(allowed, 0.0, _BARRED), start, allowed * 1.0, everyone)
        steps: list[Step] = []
        record, gained_at = np.inf, np.inf
        for penalty in progress(self._penalties(fit.scores[0]), "λ path"):
            chances = self.test(fit.residuals, fit.descent)
            passed = (chances * (blocks - 1) <= level) & ~barred
            allowed |= passed | (level == 1)
            prices = np.where(allowed, penalty * self.taus, _BARRED)
            if not steps and self.options.lambdas is None:
                prices[:, 1:] = _BARRED  # so that the folds, too, start with no group
            near = self._near_margin(fit.decisions)
            fit = self._solve(prices, fit.coefficients, fit.scores, near)
            steps.append(self._step(penalty, fit))
            if steps[-1].criterion < record - _GAIN * steps[0].criterion:
                record, gained_at = steps[-1].criterion, penalty
            # A tested group may help only at a much smaller λ, so the path waits for it.
            waiting = level < 1 and (passed[0] | (allowed[0] & ~fit.active[0]))[1:].any()
            due = level < 1 and (passed[0] & ~fit.active[0]).any()
            patience = 0.0 if due else _PATIENCE**3 if waiting else _PATIENCE
            is_over = penalty < gained_at * patience or (not due and self._are_apart(steps))
            if self.options.lambdas is None and is_over:
                break
        return steps, chances[0, ~allowed[0]]

    def _step(self, penalty: float, fit: _Fit) -> Step:
        shares = self.problem.shares[0]
        held_out = fit.decisions[self.folds, :, np.arange(len(shares))].T
        return Step(
            penalty=penalty,
            coefficients=fit.coefficients[0].copy(),
            active=fit.active[0],
            decisions=held_out,
            loss=float(shares @ self._row_losses(fit.decisions[0])),
            criterion=float(shares @ self._row_losses(held_out)),
            error=fit.error,
            iterations=fit.iterations,
        )

    def _penalties(self, scores: Array) -> list[float]:
        if self.options.lambdas is not None:
            return [value / len(self.folds) ** 0.5 for value in self.options.lambdas]
        largest = float((scores[1:] / self.taus[1:]).max(initial=0.0))
        if largest == 0:
            return [0.0]
        smallest = _SPAN * scores[1:].max() / self.taus.max()
        # The more rows, the flatter the held-out loss is around its minimum.
        per_span = 23 if len(self.folds) < LARGE else 12
        steps = round(per_span * np.log(smallest / largest) / np.log(_SPAN)) + 1
        return np.geomspace(largest, smallest, steps).tolist()

    def _solve(self, prices: Array, start: Array, scores: Array, rows: Array) -> _Fit:
        """Solve on working sets of blocks and `rows`, which grow until the rest changes nothing."""
        problem, options = self.problem, self.options
        coefficients, everyone = start.copy(), np.ones_like(rows)
        working = problem.block_sums(np.abs(start).sum(axis=(0, 1))) > 0
        working[0] = True
        iterations, pressure = 0, scores / np.maximum(prices, 1e-300)
        while True:
            pressure[:, working] = 0
            count = max(_NEWCOMERS, int(working.sum()) // 4)
            first = np.argsort(-pressure, axis=1, kind="stable")[:, :count]
            working[first[np.take_along_axis(pressure, first, axis=1) > 1]] = True
            columns, kept = problem.take(working, everyone), np.repeat(working, problem.sizes)
            found, errors, used = minimise(
                columns.take(working[working], rows),
                prices[:, working],
                coefficients[..., kept],
                options.tolerance,
                max(options.max_iterations - iterations, 1),
            )
            coefficients[..., kept], iterations = found, iterations + used
            decisions = columns.decisions(found)
            residuals = problem.residuals(problem.loss.slope(1 - problem.signs * decisions))
            descent = problem.descent(residuals)
            scores = np.sqrt(problem.block_sums((descent**2).sum(axis=1) * problem.strengths**2))
            pressure = scores / np.maximum(prices, 1e-300)
            if not rows.all() and (residuals.any(axis=(0, 1)) & ~rows).any():
                rows = rows | self._near_margin(decisions)
            elif not (pressure[:, ~working] > 1 + options.tolerance).any():
                active = problem.block_sums(np.abs(coefficients).sum(axis=1)) > 0
                active[:, 0] = True
                state = coefficients, active, decisions, residuals, descent, scores
                return _Fit(*state, float(errors[0]), iterations)

    def _near_margin(self, decisions: Array) -> Array:
        """Mark the rows worth solving on: the hinge ignores those far on their right side."""
        near = (self.problem.signs * decisions).min(axis=(0, 1)) < _FAR
        pays = self.problem.loss.hinge and len(near) > _MANY_ROWS and 0 < near.mean() < 0.6
        return near if pays else np.ones_like(near)


@dataclass(frozen=True)
class _Fit:
    """All fits at one λ. A block enters when its entry of `scores` exceeds its price."""

    coefficients: Array
    active: Array
    decisions: Array
    residuals: Array
    descent: Array
    scores: Array
    error: float
    iterations: int


def _best(steps: list[Step]) -> int:
    """Return the first step that is as good as any, up to a gain too small to count."""
    criteria = np.array([step.criterion for step in steps])
    return int(np.argmax(criteria <= criteria.min() + _GAIN * criteria[0]))
