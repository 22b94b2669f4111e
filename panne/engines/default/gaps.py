"""Terms with gaps. Each is fitted as two: a function of the known values, and the gap's effect."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.special import chdtrc

from panne.design.arrays import Array, Design, Partitions, Term
from panne.design.by_levels import gaps_of
from panne.engines.bases.gaps import Gapped
from panne.engines.default import interactions, significance
from panne.engines.default.engine import DefaultPath
from panne.engines.default.rows.grid import bins_gaps
from panne.engines.default.terms.gap import RAMP
from panne.engines.posterior import Loadings
from panne.engines.solution import Component, Path, Revised, Solution


@dataclass(frozen=True, eq=False)
class Split:
    """The terms as the engine takes them: each on its known rows, and then the gaps.

    Attributes
    ----------
    owners : tuple of int
        For each gap, the position of its term. An interaction has none.
    """

    terms: tuple[Term, ...]
    owners: tuple[int, ...]

    @classmethod
    def of(cls, terms: Sequence[Term]) -> Split:
        owners = tuple(k for k, term in enumerate(terms) if term.has_gap_effect)
        known = [
            replace(t, skips_gaps=True) if t.has_gaps and not bins_gaps(t) else t for t in terms
        ]
        gaps = [_gap_term(terms[owner], owner, -1 - k) for k, owner in enumerate(owners)]
        return cls((*known, *gaps), owners)

    def design(self, design: Design) -> Design:
        """Append the gaps' indicators, which their terms count from the end."""
        terms = [self.terms[j] for j in reversed(self.owners)]
        found = {term.columns: term for term in terms}
        gaps = {key: gaps_of(t.inputs(design.columns)).view(np.int8) for key, t in found.items()}
        columns = (*design.columns, *(gaps[term.columns] for term in terms))
        return replace(design, columns=columns, terms=self.terms)

    def fit(
        self, partitions: Partitions[Design], solution: Solution
    ) -> tuple[Partitions[Design], Sequence[Term], Solution]:
        """Return the rows, the terms and the solution of a finished fit."""
        return partitions.map(self.design), self.terms, self.apart(solution)

    def joined(self, solution: Solution) -> Solution:
        """Put each gap's effect into its term."""
        count, posterior = len(self.terms) - len(self.owners), solution.posterior
        assert posterior is not None
        parts, errors = list(solution.components), list(posterior.terms)
        for k, j in enumerate(self.owners, count):
            parts[j] = _joined(parts[j], parts[k])
            errors[j] = _joined_errors(errors[j], errors[k])
        posterior = replace(posterior, terms=tuple(errors[:count]))
        return replace(solution, components=tuple(parts[:count]), posterior=posterior)

    def apart(self, solution: Solution) -> Solution:
        """Undo `joined`, but for the posterior."""
        parts = [solution.components[j] for j in self.owners]
        known = [part.known for part in solution.components]
        return replace(solution, components=(*known, *map(_gap, parts)), posterior=None)


def _gap_term(term: Term, owner: int, column: int) -> Term:
    gap = Term(f"{term.label} gap", (column,), (2,), term.by, term.by_level)
    return replace(gap, by_center=term.by_center, owner=owner)


def _joined(known: Component, gap: Component) -> Component:
    omitted = known.omitted_variance + gap.omitted_variance
    if gap.note == "constant":  # a level of by= without gaps, or without anything else
        return known
    if gap.basis is None:  # beside a kept curve, because another term has these very rows
        note = "constant but for its gaps" if known.note == "constant" else known.note
        return replace(known, omitted_variance=omitted, spread=0.0, note=note)
    alone = known.basis is None
    return replace(
        known,
        status="gap" if alone else known.status,
        basis=Gapped(known.basis, known.means),
        weights=np.append(known.weights, gap.weights),
        means=np.append(0 * known.means, gap.means + 0.5),
        edf=known.edf + gap.edf,
        note="only the gaps have an effect" if alone else known.note,
        omitted_variance=omitted,
        variances=np.append(known.variances, gap.variances),
        gap_fit=(gap.edf, gap.evidence),
    )


def _gap(part: Component) -> Component:
    if not isinstance(part.basis, Gapped):
        return Component()
    (edf, evidence), last = part.gap_fit, slice(-1, None)
    own = Component("linear", RAMP, part.weights[last], part.means[last] - 0.5, edf)
    return replace(own, variances=part.variances[last], evidence=evidence)


def _joined_errors(known: Loadings, gap: Loadings) -> Loadings:
    if not len(known.shared) or not len(gap.shared):
        return gap if len(gap.shared) else known
    both = known.joined(gap)
    if known.own.ndim == 1:
        return both
    return replace(both, own=np.vstack([known.own, gap.own]))  # a by= level's noise, or none


@dataclass(frozen=True, eq=False)
class JoinedPath(Revised):
    """The engine's run on split terms, with the solutions of the whole ones."""

    path: DefaultPath
    split: Split

    def solution(self, step: int) -> Solution:
        return self.best if step == self.chosen else self.split.joined(self.path.solution(step))

    def likely_series(self, times: Collection[int]) -> int | None:
        """Return the term along which ``ar()`` is worth trying, which needs every row's time."""
        position = self.path.likely_series(times)
        return None if position is None or self.split.terms[position].has_gaps else position

    def criterion(self) -> float:
        return self.path.criterion()


def _has_gaps(terms: Sequence[Term]) -> bool:
    return any(term.has_gaps for term in terms)


def run(partitions: Partitions[Design], terms: Sequence[Term], *settings: Any) -> Path:
    """Run the engine; the `settings` are the other arguments of `DefaultPath`."""
    if not _has_gaps(terms):
        return DefaultPath(partitions, terms, *settings)
    split = Split.of(terms)
    path = DefaultPath(partitions.map(split.design), split.terms, *settings)
    return JoinedPath(path, split.joined(path.best), split)


def term_tests(
    partitions: Partitions[Design], terms: Sequence[Term], solution: Solution
) -> dict[str, Array]:
    """Run `significance.term_tests`. A term with gaps is zero only if both its parts are."""
    if not _has_gaps(terms):
        return significance.term_tests(partitions, terms, solution)
    split = Split.of(terms)
    tests = significance.term_tests(*split.fit(partitions, solution))
    owners, values = list(split.owners), tests["p_value"]
    # Each is tested given the other, and they are uncorrelated: Fisher's method combines them.
    with np.errstate(divide="ignore"):
        logs = -2 * np.log([values[owners], values[len(terms) :]])
    count = np.count_nonzero(~np.isnan(logs), axis=0)
    values[owners] = np.where(count, chdtrc(2 * count, np.nansum(logs, axis=0)), np.nan)
    return {name: own[: len(terms)] for name, own in tests.items()}


def likely_pairs(
    partitions: Partitions[Design], terms: Sequence[Term], solution: Solution, *settings: Any
) -> Any:
    """Run `interactions.likely_pairs`."""
    if _has_gaps(terms):
        partitions, terms, solution = Split.of(terms).fit(partitions, solution)
    return interactions.likely_pairs(partitions, terms, solution, *settings)
