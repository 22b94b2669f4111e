"""Whether the rows that are lost to missing values differ in their response from those kept."""

import math
from collections import Counter
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from panne.design.columns import Column, as_factor, plain
from panne.design.expressions import Evaluator
from panne.design.levels import MAX_LEVELS
from panne.design.rows import Rows, read_counts
from panne.design.transforms import Moments
from panne.errors import PanneError
from panne.formula.syntax import Node, shorten

_LEAST_ROWS = 10
_CLEAR = 4.0  # standard errors
_LARGE = 0.25  # standard deviations, since with many rows any difference is clear


class Tally(NamedTuple):
    """The responses of some rows: the moments of numbers, or the counts of labels."""

    moments: Moments
    labels: Counter[Any]

    @classmethod
    def of(cls, column: Column | None) -> Tally:
        if column is None or column.values.ndim != 1:
            return cls(Moments(), Counter())
        if column.kind not in ("factor", "boolean"):
            values = np.asarray(column.values, float)
            with np.errstate(all="ignore"):
                return cls(Moments.of(values[np.isfinite(values)]), Counter())
        factor = as_factor(column)
        counts = np.bincount(factor.values)
        used = np.flatnonzero(counts)[:MAX_LEVELS]
        return cls(Moments(), Counter({plain(factor.levels[at]): int(counts[at]) for at in used}))

    def merge(self, other: Tally) -> Tally:
        return Tally(self.moments.merge(other.moments), self.labels + other.labels)

    def share(self, label: Any) -> Moments:
        """Return the moments of one label's indicator."""
        rows = self.labels.total()
        mean = self.labels[label] / max(rows, 1)
        return Moments(rows, mean, math.sqrt(rows * mean * (1 - mean)))


class Attrition(NamedTuple):
    """The responses of the rows kept, and of those lost for a missing value in another column."""

    kept: Tally
    lost: Tally

    @classmethod
    def of(cls, rows: Rows, outcome: Node, classes: bool, kept: Column | None) -> Attrition:
        """Tally the response, whose values in the usable rows are `kept` if they are known."""
        if kept is None:
            kept = _response(rows.evaluator, outcome)
        count = min((len(column.values) for column in rows.lost.values()), default=0)
        evaluator = replace(rows.evaluator, columns=rows.lost, rows=count, learning=False)
        columns = kept, _response(evaluator, outcome)
        return cls(*(Tally.of(as_factor(c) if c and classes else c) for c in columns))

    def merge(self, other: Attrition) -> Attrition:
        return Attrition(self.kept.merge(other.kept), self.lost.merge(other.lost))

    def finding(self, response: str) -> str:
        """Describe a clear difference, if there is one."""
        name, kept, lost = shorten(response), self.kept.moments, self.lost.moments
        if labels := sorted(self.kept.labels | self.lost.labels, key=str):
            # Of two labels the one that gains is named.
            pairs = {label: (self.kept.share(label), self.lost.share(label)) for label in labels}
            clear = [label for label in labels if _differ(*pairs[label])]
            if not clear:
                return ""
            label = max(clear, key=lambda label: pairs[label][1].mean - pairs[label][0].mean)
            kept, lost = pairs[label]
            return f"{name} is {label!r} in {lost.mean:.0%} of them and {kept.mean:.0%} of the rest"
        if not _differ(kept, lost):
            return ""
        size = max(abs(kept.mean), abs(lost.mean)) / abs(kept.mean - lost.mean)
        digits = 3 + int(math.log10(max(size, 1)))
        return (
            f"{name} averages {lost.mean:.{digits}g} in them and {kept.mean:.{digits}g} in the rest"
        )


def _response(evaluator: Evaluator, outcome: Node) -> Column | None:
    if not evaluator.rows:
        return None
    try:
        if not outcome.calls("cbind"):
            return evaluator.variable(outcome)
        successes, failures = read_counts(outcome, evaluator)
    except PanneError:  # in rows that the fit never uses
        return None
    with np.errstate(invalid="ignore"):
        return Column(successes / (successes + failures))


def _differ(kept: Moments, lost: Moments) -> bool:
    if min(kept.rows, lost.rows) < _LEAST_ROWS:
        return False
    whole = kept.merge(lost)
    spread = whole.norm / math.sqrt(whole.rows)
    # The larger of the pooled and Welch's errors, as either alone fails on a skewed response.
    pooled = spread * math.sqrt(1 / kept.rows + 1 / lost.rows)
    error = max(pooled, math.hypot(kept.norm / kept.rows, lost.norm / lost.rows))
    return abs(kept.mean - lost.mean) > max(_CLEAR * error, _LARGE * spread)
