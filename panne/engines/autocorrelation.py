"""Trying ``ar()`` unasked, where a curve's variable looks like time."""

import re
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from panne.design.arrays import Design, Grouping, GroupRows, Term
from panne.design.grouped import GroupSpec
from panne.design.prepare import Prepared
from panne.design.variables import Variable

_TIME = re.compile(
    r"t|(.*[^a-z])?(time|date|datetime|timestamp|year|month|week|day|hour|minute|second)s?"
)
_PREFERRED = 4.0  # in twice the log marginal likelihood: the price of the correlation


def is_time(variable: Variable) -> bool:
    """Tell whether a variable is a time, by its type or by its name."""
    return variable.is_time or bool(_TIME.fullmatch(variable.label.lower()))


def _with_rows(grouping: Grouping, term: Term, design: Design) -> Design:
    keys = np.zeros(design.rows, np.int64) if term.by is None else design.columns[term.by]
    rows = GroupRows(grouping, keys, design.columns[term.columns[0]][:, None])
    return replace(design, grouped=(rows,))


def with_series(prepared: Prepared, path: Any, engine: Callable[..., Any]) -> tuple[Prepared, Any]:
    """Return the fit with autocorrelated noise, if the data prefer it."""
    spec = prepared.spec
    position = path.likely_series([k for k, own in enumerate(spec.variables) if is_time(own)])
    if position is None:
        return prepared, path
    term = spec.terms[position]
    time, by = (
        spec.variables[term.columns[0]],
        () if term.by is None else (spec.variables[term.by],),
    )
    label = f"ar({time.label}, by={by[0].label})" if by else f"ar({time.label})"
    # A rough curve plus noise is also an autoregression plus noise; only dates tell which is meant.
    grouping = Grouping("ar", label, by[0].label if by else "", (time.label,), not time.is_time)
    own = GroupSpec(grouping, "", by, (time,), (((0, ""),),))
    trial = prepared.changed(replace(spec, grouped=(own,)), partial(_with_rows, grouping, term))
    other = engine(trial.partitions, spec.terms)
    if other.best.converged and other.criterion() < path.criterion() - _PREFERRED:
        return trial, other
    return prepared, path
