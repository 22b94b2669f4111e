"""Finding the new rows that lie where the fit had no data."""

from typing import Any

import numpy as np
import pandas as pd

from panne.design.arrays import Array, Design
from panne.design.by_levels import Rows, own_rows
from panne.design.spec import Range, Replayed, Variable
from panne.errors import DataError, DataWarning, ExtrapolationWarning, warn
from panne.formula.syntax import shorten
from panne.model.coverage import margins
from panne.model.fitted import FittedModel


class _Findings:
    """The rows without data near them, and each variable's stretch that they miss."""

    def __init__(self, rows: int) -> None:
        self.outside = np.zeros(rows, bool)
        self.stretches: dict[str, None] = {}

    def check(
        self, name: str, variable: Variable, known: Range, x: Array, beyond: Array, rows: Rows
    ) -> bool:
        """Note the values `beyond` the range and those in its gaps; tell if any are beyond it."""
        texts = []
        for start, end in known.gaps:
            if (within := (x > start) & (x < end)).any():
                self.outside[rows] |= within
                texts.append(f"empty from {_span(variable, start, end)}")
        if (found := bool(beyond.any())) or texts:
            self.outside[rows] |= beyond
            whole = _span(variable, known.low, known.high)
            self.stretches[f"{name} ({', but '.join([whole, *texts[:1]])})"] = None
        return found


def check_range(model: FittedModel, replayed: Replayed, extrapolate: str) -> None:
    """Warn, or refuse, if a term is asked for values outside its fitted range."""
    _check_new_missing_values(model, replayed.design)
    design, continuing = replayed.design, {}
    findings, rows, ranges = _Findings(design.rows), own_rows(design), dict(model.spec.ranges)
    for position in model.kept:
        term, basis = design.terms[position], model.solution.components[position].basis
        for column, low, high in _limits(model, position):
            x, variable = design.columns[column][rows[position]], model.spec.variables[column]
            gaps = ranges[variable.expression].gaps if variable.expression in ranges else ()
            if not len(x) or (not gaps and low <= x.min() and x.max() <= high):
                continue
            name, beyond = term.label if term.by else variable.label, (x < low) | (x > high)
            if findings.check(name, variable, Range(low, high, gaps), x, beyond, rows[position]):
                continues = any(nodes.continues for nodes in margins(basis))
                continuing[term.label] = continues or extrapolate == "linear"
    for variable, known, x in replayed.unsmoothed:
        findings.check(variable.label, variable, known, x, known.far_from(x), slice(None))
    if not findings.stretches:
        return
    count = int(findings.outside.sum())
    message = (
        f"{count:,} of {design.rows:,} rows {'is' if count == 1 else 'are'} outside the fitted "
        f"range of {_some(list(findings.stretches))}."
    )
    if extrapolate == "raise":
        raise DataError(message)
    if model.solution.family is not None:
        if continued := [label for label, continues in continuing.items() if continues]:
            message += f" Continued linearly there: {_some(continued)}."
        if held := [label for label, continues in continuing.items() if not continues]:
            message += f' Held at the edge value, unless extrapolate="linear": {_some(held)}.'
    warn(message, ExtrapolationWarning)


def _span(variable: Variable, low: float, high: float) -> str:
    return " to ".join(map(_short, variable.decode(np.array([low, high]))))


def _some(names: list[str]) -> str:
    return ", ".join(names[:5]) + " and more" * (len(names) > 5)


def _limits(model: FittedModel, position: int) -> list[tuple[int, float, float]]:
    term, basis = model.spec.terms[position], model.solution.components[position].basis
    if model.solution.components[position].status == "gap":
        return []
    if margins(basis):
        pairs = zip(term.columns, margins(basis), strict=True)
        return [(c, m.minimum, m.maximum) for c, m in pairs if m.period is None]
    numeric = [axis for axis, levels in enumerate(term.levels) if not levels]
    covered = model.coverage[position] if numeric and term.period is None else None
    return [(term.columns[a], covered.lower[a], covered.upper[a]) for a in numeric if covered]


def _short(value: Any) -> str:
    if isinstance(value, np.datetime64 | np.timedelta64):
        value = pd.Series([value]).iloc[0]  # pandas prints these more plainly
    return f"{value:.6g}" if isinstance(value, float) else str(value).removesuffix(" 00:00:00")


def _check_new_missing_values(model: FittedModel, design: Design) -> None:
    """Warn of a kept term's variable that is mostly missing, and never was in fitting."""
    descriptions = []
    for position in sorted({at for j in model.kept for at in model.spec.terms[j].columns}):
        variable, values = model.spec.variables[position], design.columns[position]
        if variable.keeps_gaps and not variable.has_gaps:
            count = np.count_nonzero(values == -1 if variable.levels else np.isnan(values))
            if 2 * count > design.rows:
                descriptions.append(f"{variable.label!r} in {count:,} of {design.rows:,} rows")
    if descriptions:
        warn(
            "Values are missing where the fitted rows had no missing value: "
            f"{shorten(', '.join(descriptions), 200)}. Their effect is taken as 0, the term's "
            "average; check how the column was read or joined.",
            DataWarning,
        )
