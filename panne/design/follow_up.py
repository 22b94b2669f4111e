"""The times, events and strata of a survival response."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from panne.design import factor_calls, factors
from panne.design.arrays import Array
from panne.design.columns import Column, infinite_error, plain_levels
from panne.design.survey import Survey
from panne.design.variables import Variable
from panne.errors import DataError
from panne.formula.survival import Survival
from panne.formula.syntax import shorten


@dataclass(frozen=True)
class FollowUp:
    """How ``Surv()`` and ``strata()`` are read.

    Attributes
    ----------
    label : str
    times : tuple of Variable
        The stop, after any start.
    strata : tuple of Variable
    censored : float
        The code of a row without an event: 0, or 1 where the event is 2.
    """

    label: str
    times: tuple[Variable, ...]
    strata: tuple[Variable, ...]
    censored: float

    @classmethod
    def of(cls, survival: Survival, values: Mapping[str, Column], survey: Survey) -> FollowUp:
        """Check the fitted rows' values, and fix the strata and the coding of the event."""
        where, times, strata = shorten(survival.label), [], []
        for node in (*survival.times, survival.event, *survival.factors):
            if rows := survey.infinite.get(node.text):
                raise infinite_error(f"{node.label} in {where}", rows)
        for node in survival.times:
            column = values[node.text]
            if column.kind == "factor":
                seen = survey.variables[node.text]
                raise factors.not_numbers(node.label, seen.levels(), seen.non_numeric)
            if column.kind == "boolean" or column.values.ndim != 1:
                raise DataError(
                    f"{where}: {shorten(node.label)} is not a time. The times come first, as in "
                    "Surv(time, event)."
                )
            times.append(Variable(node.label, node.text, column.kind, zone=column.zone))
        if len({time.kind for time in times}) > 1:
            raise DataError(f"{where}: the start is a {times[0].kind}, but not so the stop.")
        for node, factor in zip(survival.strata, survival.factors, strict=True):
            factors.check_count(node.label, seen := survey.variables[factor.text])
            factors.check_spellings(node.label, levels := factor_calls.arrange(factor, seen))
            strata.append(Variable(node.label, factor.text, "factor", tuple(plain_levels(levels))))
        event, name = values[survival.event.text], shorten(survival.event.label)
        if event.kind not in ("number", "boolean"):
            example = event.levels[-1] if event.kind == "factor" else 1
            raise DataError(
                f"{where}: the event must be true or false, 0 or 1, but {name} is a {event.kind}. "
                f"Say which value is the event, as in {name} == {shorten(repr(example))}."
            )
        censored = float(event.values.min() >= 1 and event.values.max() == 2)
        return cls(survival.label, tuple(times), tuple(strata), censored)

    def events(self, codes: Array) -> Array:
        """Return 1 for each row that ends in an event, and 0 for the others."""
        events = codes - self.censored
        if (wrong := (events != 0) & (events != 1)).any():
            other = 1 - self.censored
            if np.isin(codes, (other, other + 1)).all():
                raise DataError(
                    f"{shorten(self.label)}: the model was fitted with {self.censored:g} for "
                    f"censoring and {self.censored + 1:g} for an event, but these rows have the "
                    f"value {codes[wrong][0]:g}. If they use {other:g} and {other + 1:g}, "
                    f"{'subtract 1 from' if other else 'add 1 to'} the event column."
                )
            raise DataError(
                f"{shorten(self.label)}: the event must be true or false, 0 or 1, or else 1 or 2, "
                f"but it runs from {codes.min():g} to {codes.max():g}, with {codes[wrong][0]:g}. "
                "Say which value is the event, as in Surv(time, status == 2)."
            )
        return events

    def stratum(self, values: Callable[[Variable], Array], count: int) -> Array:
        """Number each row's combination of levels."""
        keys = np.zeros(count, np.int64)
        for factor in self.strata:
            keys = keys * len(factor.levels or ()) + values(factor)
        return keys

    def stratum_names(self, keys: Array) -> list[str]:
        """Name the strata that have these numbers."""
        codes = np.unravel_index(keys, [len(factor.levels or ()) for factor in self.strata])
        parts = [factor.decode(own) for factor, own in zip(self.strata, codes, strict=True)]
        return [":".join(map(str, own)) for own in zip(*parts, strict=True)]

    def rows(self, values: Callable[[Variable], Array], count: int) -> tuple[Array, ...]:
        """Return each row's stratum, stop and any start."""
        times = [values(time) for time in self.times]
        if len(times) == 2 and (wrong := int(np.count_nonzero(times[1] <= times[0]))):
            raise DataError(
                f"{shorten(self.label)}: the stop must come after the start, but in {wrong:,} of "
                f"{count:,} rows it does not."
            )
        return self.stratum(values, count), *times[::-1]
