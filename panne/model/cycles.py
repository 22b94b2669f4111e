"""One turn of a cyclic term: where it starts, and what its natural marks are."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from panne.design.arrays import Array
from panne.design.spec import Variable
from panne.model.fitted import FittedModel

_DAYS = ("Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun")
_MONTHS = ("Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec")
_STEPS = {7: 1, 12: 2, 24: 6, 48: 12, 52: 13, 60: 15, 168: 24, 360: 90, 1440: 360}


class Cycle(NamedTuple):
    """A turn from `start`, with the places and names of its marks, and what they divide."""

    start: float
    period: float
    places: Array
    names: tuple[str, ...] = ()
    unit: str = ""

    @classmethod
    def of(cls, model: FittedModel, positions: list[int]) -> Cycle | None:
        """Return the turn that some levels of a curve share, if it is cyclic."""
        term = model.spec.terms[positions[0]]
        if (period := term.period) is None or term.levels != (0,):
            return None
        variable = model.spec.variables[term.columns[0]]
        low = min(model.coverage[position].lower[0] for position in positions)
        high = max(model.coverage[position].upper[0] for position in positions)
        if variable.kind == "date":
            return _of_dates(variable, low, period)
        start = np.floor(low / period) * period
        start = low if start + period < high <= low + period else start
        if variable.is_time or period not in _STEPS:
            return cls(start, period, np.zeros(0))
        step = _STEPS[int(period)]
        places = np.arange(np.ceil(start / step) * step, start + period + step / 2, step)
        return cls(start, period, places, tuple(f"{place:.10g}" for place in places))

    def folded(self, x: Array) -> Array:
        """Move values into this turn."""
        inside = (x >= self.start) & (x <= self.start + self.period)
        return np.where(inside, x, self.start + (x - self.start) % self.period)


def _of_dates(variable: Variable, low: float, period: float) -> Cycle:
    first = pd.Timestamp(variable.decode(np.array([low]))[0]).tz_localize(None).normalize()
    names: tuple[str, ...]
    if period == 1:
        marks, unit = pd.date_range(first, periods=5, freq="6h"), "time of day"
        names = tuple(f"{hour:02}:00" for hour in range(0, 25, 6))
    elif period == 7:
        marks = pd.date_range(first - pd.Timedelta(first.weekday(), "D"), periods=8)
        names, unit = (*_DAYS, _DAYS[0]), "day of the week"
    elif 365 <= period <= 366:
        marks = pd.date_range(first.replace(month=1, day=1), periods=6, freq="2MS")
        names, unit = _MONTHS[::2], "time of year"
    else:
        return Cycle(low, period, np.zeros(0), (), f"one cycle of {period:g} days")
    if variable.zone:
        marks = marks.tz_localize(variable.zone, np.ones(len(marks), bool), "shift_forward")
    places = variable.encode(marks)
    return Cycle(float(places[0]), period, places, names, unit)
