"""Cox's proportional hazards, by the partial likelihood with Efron's rule for ties."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from panne.design.arrays import Array, Design
from panne.errors import DataError
from panne.families.coupled import ColumnSums, Coupled, Expansion, Matrix, Whole, pinning_level
from panne.families.response import Response

_PERIODS = 48  # within each of which a search takes the risk set's mean as constant
_LEAST = 1e-140  # of a risk set, over the largest hazard; beyond, squares would overflow
_TIED = 1e-13  # of the largest time: what arithmetic on times may have lost


class Cox(Coupled):
    """Hazards that are a baseline, free in time and in each stratum, times ``exp(η)``."""

    has_baseline, has_mean, role = True, True, "survival"
    target, loss_name = "relative hazard", "Partial deviance"

    def __str__(self) -> str:
        return "cox, Efron's ties"

    def objective(self, design: Design, exact: bool = True) -> RiskSets:
        if not design.response.any():
            raise DataError("There are no events: every row is censored.")
        return RiskSets(design, exact)

    def compared(self, design: Design) -> Design:
        if design.ordinary.shape[1] == 1 or not design.follow_up[0].any():
            return design
        _, strata, counts = np.unique(design.follow_up[0], False, True, True)
        x = (
            design.ordinary
            if isinstance(design.ordinary, np.ndarray)
            else design.ordinary.toarray()
        )
        means = Matrix(x).by_group(strata, len(counts), np.ones(len(x))) / counts[:, None]
        # A column that is the same within strata becomes a constant, and is then left out.
        levels = np.copysign(np.abs(x).mean(axis=0), x.mean(axis=0))
        return replace(design, ordinary=x - means[strata] + levels)

    def whole(self, response: Response, design: Design) -> Whole:
        # Rows with the same predictors and event still differ in their times.
        return super().whole(replace(response, copies=1.0), design)


def _numbered(stratum: Array, times: Array) -> tuple[Array, Array]:
    """Number the distinct pairs in order; also return one position of each."""
    order = times.argsort()
    if stratum.any():
        order = order[stratum[order].argsort(kind="stable")]
    new = np.ones(len(order), bool)
    new[1:] = np.diff(times[order]) > _TIED * np.abs(times).max()
    if stratum.any():
        new[1:] |= np.diff(stratum[order]) > 0
    numbers = np.empty(len(order), np.intp)
    numbers[order] = new.cumsum() - 1
    return numbers, order[new]


def _from_end(sums: Array) -> Array:
    """Return, for each place but the last, the total of the places after it."""
    return sums[:0:-1].cumsum(axis=0)[::-1]


def _running(values: Array) -> Array:
    total = np.zeros(len(values) + 1)
    np.cumsum(values, out=total[1:])
    return total


class RiskSets:
    """Who is at risk at each slot: the distinct times of events, in order within each stratum.

    Attributes
    ----------
    times, strata : ndarray
        Of the slots.
    first, last : ndarray
        A row is at risk from the slot `first` on, and before `last`. None stands for zeros.
    events, slots : ndarray
        The rows that end in an event, by their slots.
    fractions, shares : ndarray
        For each of these, the part of its ties that has left the risk set, and their mean weight.
    """

    def __init__(self, design: Design, exact: bool = True) -> None:
        (stratum, stop, *start), rows = design.follow_up, design.rows
        self.exact, self.prior, self.outcome = exact, design.weights, design.response
        strata, times = np.tile(stratum, 1 + len(start)), np.concatenate([stop, *start])
        numbers, places = _numbered(strata, times)
        events = np.flatnonzero(design.response)
        has_event = np.zeros(len(places), bool)
        has_event[numbers[events]] = True
        passed, places = has_event.cumsum()[numbers], places[has_event]
        self.times, self.strata, self.last = times[places], strata[places], passed[:rows]
        self.first: Array | None = passed[rows:] if start else None
        if stratum.any() and not start:
            self.first = self.strata.searchsorted(stratum)
        self.events = events[self.last[events].argsort()]
        self.slots, self.count = self.last[self.events] - 1, len(places)
        self.observed = design.response if self.prior is None else self.prior * design.response
        ties = np.bincount(self.slots)
        ranks = np.arange(len(events)) - (ties.cumsum() - ties)[self.slots]
        self.has_ties, self.fractions = len(events) > self.count, ranks / ties[self.slots]
        self.shares = (np.bincount(self.slots, self.observed[self.events]) / ties)[self.slots]

    def by_slot(self, values: Array) -> Array:
        """Add up values that each event has."""
        return np.bincount(self.slots, values, self.count) if self.has_ties else values

    @cached_property
    def in_stratum(self) -> Array:
        """Whether each slot is the first of its stratum."""
        return np.diff(self.strata, prepend=-1) > 0

    def periods(self, count: int) -> Periods:
        """Join the slots into about `count` runs with equally many events, each in one stratum."""
        starts = self.in_stratum.copy()
        if self.count <= count:
            starts[:] = True
        else:
            starts[self.slots[np.arange(count) * len(self.slots) // count]] = True
        edges = np.append(np.flatnonzero(starts), self.count)
        within = np.append(0, starts.cumsum() - 1)  # the run that each end of a follow-up is in
        ends = [(within[own], own) for own in (self.last, self.first) if own is not None]
        return Periods(edges, ends)

    @cached_property
    def rough_periods(self) -> Periods:
        return self.periods(_PERIODS)

    def at(self, eta: Array) -> Hazards:
        """Estimate the baseline at a predictor."""
        top, size = float(eta.max()), self.count + 1
        risk = np.exp(eta - top) if self.prior is None else self.prior * np.exp(eta - top)
        leaving = np.bincount(self.last, risk, size)
        if self.first is not None:
            leaving -= np.bincount(self.first, risk, size)
        totals = _from_end(leaving)
        if self.has_ties or self.first is not None:
            ending = self.by_slot(risk[self.events])
            # The differences of long sums can lose a small risk set to rounding.
            totals = np.maximum(totals, ending)[self.slots] - self.fractions * ending[self.slots]
        return Hazards(self, risk, totals, top)

    def expand(self, eta: Array) -> Expansion:
        hazards = self.at(eta)
        expected = hazards.exposure(self.shares / hazards.totals)
        value = self.shares @ (np.log(hazards.totals) + hazards.top) - self.observed @ eta
        value = value if hazards.totals.min() > _LEAST else np.nan
        deviance, score = 2 * float(value), self.observed - expected
        if self.exact:
            return Expansion(deviance, score, expected, hazards.coupling)
        # An early event has next to no expected hazard, and so would pass for a huge effect.
        return Expansion(deviance, score, expected + score / 2, hazards.rough_coupling)


@dataclass(frozen=True, eq=False)
class Periods:
    """Runs of slots between `edges`; `ends` has each row's run and slot at its stop and start."""

    edges: Array
    ends: list[tuple[Array, Array]]


@dataclass(frozen=True, eq=False)
class Hazards:
    """The rows' weighted relative hazards over ``exp(top)``, and their total at each event."""

    sets: RiskSets
    risk: Array
    totals: Array
    top: float

    def _relief(self, steps: Array) -> Array:
        """Return the part of its slot's steps for which each tied event is no longer at risk."""
        return self.sets.by_slot(steps * self.sets.fractions)[self.sets.slots]

    def exposure(self, steps: Array) -> Array:
        """Multiply each row's risk by the sum of the events' `steps` while it is at risk."""
        sets = self.sets
        running = _running(sets.by_slot(steps))
        total = running.take(sets.last)
        if sets.first is not None:
            total -= running.take(sets.first)
        if sets.has_ties:
            total[sets.events] -= self._relief(steps)
        total *= self.risk
        return total

    def means(self, columns: ColumnSums) -> Array:
        """Return the columns' means over the risk set of each event."""
        sets, size = self.sets, self.sets.count + 1
        leaving = columns.by_group(sets.last, size, self.risk)
        if sets.first is not None:
            leaving -= columns.by_group(sets.first, size, self.risk)
        sums = _from_end(leaving)
        if sets.has_ties:
            ending = columns.by_group(sets.last, size, self.risk * sets.outcome)[1:]
            sums = sums[sets.slots] - sets.fractions[:, None] * ending[sets.slots]
        return sums / self.totals[:, None]

    def summed_means(self, columns: ColumnSums, weights: Array, periods: Periods) -> Array:
        """Return the weighted sum of `means` in each period, without holding them all."""
        sets, steps, count = self.sets, weights / self.totals, len(periods.edges) - 1
        running = _running(sets.by_slot(steps))
        levels, sums = running[periods.edges], []
        for runs, slots in periods.ends:
            partly = running.take(slots) - levels.take(runs)
            if sets.has_ties and slots is sets.last:
                partly[sets.events] -= self._relief(steps)
            own = columns.by_group(runs, count, self.risk * partly)
            later = _from_end(columns.by_group(runs, count, self.risk))
            own[:-1] += np.diff(levels)[:-1, None] * later
            sums.append(own)
        return sums[0] - sums[1] if sums[1:] else sums[0]

    def coupling(self, columns: ColumnSums) -> Array:
        """Return the products of the risk sets' means, which the information lacks."""
        shares, means = self.sets.shares, self.means(columns)
        return pinning_level((means.T * shares) @ means, shares @ means, shares.sum())

    def rough_coupling(self, columns: ColumnSums) -> Array:
        """Return that of weights halfway between each row's expected and its observed events.

        The information is then the mean of the columns' variance in the risk sets, and of the
        events' own squared distance from the means there.
        """
        sets, periods = self.sets, self.sets.rough_periods
        sizes = np.add.reduceat(sets.by_slot(sets.shares), periods.edges[:-1])
        expected = self.summed_means(columns, sets.shares, periods)
        observed = columns.by_group(periods.ends[0][0], len(sizes), sets.observed)
        cross, level = (expected.T / sizes) @ observed, (expected + observed).sum(axis=0) / 2
        return pinning_level((cross + cross.T) / 2, level, sizes.sum())
