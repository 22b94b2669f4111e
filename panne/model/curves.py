"""The bands of curves: a term's effect, its slope, and the difference between two levels."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd

from panne.design.arrays import Array
from panne.design.columns import Column
from panne.design.factor_calls import core
from panne.design.spec import Variable
from panne.errors import OptionError
from panne.inference import bands
from panne.inference.linear import Linear
from panne.model import effects, lookup, omitted, units
from panne.model.fitted import FittedModel
from panne.model.levels import ByLevel, OrdinaryPart, from_columns, level_code
from panne.model.scales import Ask, Columns, interval
from panne.options import check_flag, check_integer

_ROOM_DF = 4  # about how many independent stretches a dropped curve's band has


def reference_numbers(axes: Sequence[units.Axis], reference: Any) -> list[Array]:
    """Read the one point that a curve is compared with."""
    labels = [axis.label for axis in axes]
    if isinstance(reference, Mapping | pd.Series):
        for key in reference.keys():  # noqa: SIM118
            if key not in labels:
                raise OptionError(f"reference names {key!r}, not {' or '.join(map(repr, labels))}.")
        reference = [reference[label] for label in labels if label in reference]
    values = list(reference) if isinstance(reference, list | tuple | np.ndarray) else [reference]
    if len(values) != len(axes) or any(np.ndim(value) for value in values):
        raise OptionError(f"reference must be one value of {' and one of '.join(labels)}.")
    return [
        np.array([level_code(axis.shown, value)]) if axis.shown.levels else axis.numbers(value)
        for axis, value in zip(axes, values, strict=True)
    ]


def _band(ask: Ask, linear: Linear, **options: Any) -> Columns:
    errors = ask.errors(linear, **options)
    reach = errors.limits(ask.level, ask.simultaneous, ask.seed).reach
    solution = ask.model.solution
    return interval(solution, linear.value(solution), errors.se, reach, ask.scale)


def _against(ask: Ask, first: Linear, second: Linear) -> Columns:
    table = ask.compared(*ask.between(first, second)).rename(columns={"estimate": "fit"})
    return {name: table[name].to_numpy() for name in ("fit", "se", "lower", "upper")}


def _named(columns: Columns, name: str = "effect") -> Columns:
    return {name: columns.pop("fit"), **columns}


def _typical(model: FittedModel, count: int, label: str = "") -> Linear:
    """Return the ordinary terms at their averages, over all rows or those of a ``by=`` level."""
    means = model.ordinary_means
    return Linear.of_ordinary(means.get(label, means[""])[None]).repeated(count)


@dataclass(frozen=True)
class Curve:
    """A question about one ``s()`` term, or about all the levels of its ``by=``.

    Attributes
    ----------
    ask : Ask
    positions : list of int
    axes : list of Axis
    reference : object
        The value or level to compare with, if any.
    centered : bool
        Whether each level's curve is centred, or stands at its level's height.
    """

    ask: Ask
    positions: list[int]
    axes: list[units.Axis]
    reference: Any = None
    centered: bool = True

    @classmethod
    def named(cls, ask: Ask, name: str, *given: Any, **options: Any) -> Curve:
        """Find a term. It is in a column's own units if `name`, or a key of `given`, is that."""
        positions = lookup.find_term(ask.model.spec, name)
        keys = [key for each in given if isinstance(each, Mapping | pd.DataFrame) for key in each]
        term = ask.model.spec.terms[positions[0]]
        variables = [ask.model.spec.variables[column] for column in term.columns]
        own = keys
        if lookup.in_own_units(ask.model.spec, positions[0], name):
            own = units.term_sources(ask.model.spec, positions[0])
        axes = [units.Axis.of(ask.model, v, () if v.label in keys else own) for v in variables]
        return cls(ask, positions, axes, **options)

    def __post_init__(self) -> None:
        check_flag("centered", self.centered)
        term = self.ask.model.spec.terms[self.positions[0]]
        if not self.centered and (term.by_level is None or self.reference is not None):
            raise OptionError("centered=False is for a term with by= a factor, without reference=.")

    @cached_property
    def _by_level(self) -> ByLevel:
        spec = self.ask.model.spec
        by = spec.terms[self.positions[0]].by
        assert by is not None
        return ByLevel(self.ask.model, spec.variables[by], self.axes)

    def table(self, points: int | None = None, values: Any = None) -> pd.DataFrame:
        """Tabulate the effect."""
        model = self.ask.model
        return effects.effect_table(model, self.positions, points, values, self._effect, self.axes)

    def slopes(self, points: int | None = None, values: Any = None) -> pd.DataFrame:
        """Tabulate the slope."""
        model = self.ask.model
        term = model.spec.terms[self.positions[0]]
        if term.levels != (0,) or self.axes[0].is_boolean:
            raise OptionError(
                f"Only a curve of one numeric variable has a slope; not {term.label}."
            )
        return effects.effect_table(
            model, self.positions, points, values, self._slope, self.axes, gap=False
        )

    def linear(self, position: int, inputs: Sequence[Array]) -> Linear:
        """Return the effect on the link scale, before any reference."""
        model, term = self.ask.model, self.ask.model.spec.terms[position]
        if self.centered:
            linear, label = Linear.of_term(model.solution, position, inputs), term.label
        else:
            linear, label = self._by_level.at(term.by_level or 0, inputs), ""
        if self.ask.scale == "response":
            linear += _typical(model, len(linear), label)
        return linear

    def base(self, position: int, count: int = 1) -> Linear:
        """Return `linear` at the reference, `count` times."""
        pairs = zip(self.axes, reference_numbers(self.axes, self.reference), strict=True)
        return self.linear(position, [axis.inputs(x).repeat(count) for axis, x in pairs])

    def values_at(self, position: int, inputs: Sequence[Array]) -> Array:
        """Return the effect on the link scale, less that at any reference."""
        solution = self.ask.model.solution
        base = 0.0 if self.reference is None else self.base(position).value(solution)
        return self.linear(position, inputs).value(solution) - base

    def positions_of(self, *levels: Any) -> list[int]:
        """Return the terms of some ``by=`` levels."""
        terms, first = self.ask.model.spec.terms, self.ask.model.spec.terms[self.positions[0]]
        codes = [None, *(level_code(self._factor()[0].factor, level) for level in levels)]
        return [
            position
            for position, term in enumerate(terms)
            if (term.columns, term.by, term.period) == (first.columns, first.by, first.period)
            and term.by_level in codes
        ]

    def _effect(self, position: int, inputs: list[Array], _: list[Array]) -> Columns:
        ask, model, linear = self.ask, self.ask.model, self.linear(position, inputs)
        if self.reference is not None:
            return _named(_against(ask, linear, self.base(position, len(linear))))
        if not self.centered:
            return _named(_band(ask, linear))
        columns = _band(ask, linear, omitted=partial(omitted.in_prediction, model))
        if not model.keeps(position) and (room := omitted.room(model, position, inputs[0])):
            se = np.hypot(room[1], ask.errors(linear, omitted=None).se)
            level = 1 - (1 - ask.level) / (_ROOM_DF if ask.simultaneous else 1)
            estimate, reach = linear.value(model.solution), bands.multiplier(model.solution, level)
            other = interval(model.solution, estimate + room[0], se, reach, ask.scale)
            columns["se"] = other["se"]
            columns["lower"] = np.minimum(other["lower"], columns["fit"])
            columns["upper"] = np.maximum(other["upper"], columns["fit"])
        return _named(columns)

    def _slope(self, position: int, inputs: list[Array], numbers: list[Array]) -> Columns:
        """Differentiate a curve: one-sided at the ends of the fitted range."""
        model, (x,) = self.ask.model, inputs
        if np.isnan(x).any():
            raise OptionError("A missing value has no slope.")
        basis, covered = model.solution.components[position].known.basis, model.coverage[position]
        if basis is None:  # nothing is known of a dropped term's slope
            return {"slope": 0.0 * x, **dict.fromkeys(("se", "lower", "upper"), np.nan * x)}
        table, low, high = basis.table(), covered.lower[0], covered.upper[0]
        narrowest = np.nanmin(table["width"][table["kind"] != "repeat"], initial=high - low)
        step = np.maximum(1e-5 * narrowest, 4 * np.spacing(np.abs(x)))
        inside = (x >= low) & (x <= high) & (model.spec.terms[position].period is None)
        before, after = (np.where(inside, (x + s).clip(low, high), x + s) for s in (-step, step))
        up, down = (Linear.of_term(model.solution, position, [side]) for side in (after, before))
        slope = (up - down).scaled(self.axes[0].rate(x, numbers[0]) / (after - before))
        return _named(_band(self.ask, slope, omitted=None, smooth=True), "slope")

    def difference(self, a: Any, b: Any, points: int | None, values: Any) -> pd.DataFrame:
        """Tabulate level `a` against level `b`, by default where both have data."""
        ask, model = self.ask, self.ask.model
        by_level, along = self._factor()
        codes, axes = [level_code(by_level.factor, level) for level in (a, b)], by_level.axes
        if values is None:
            inputs = self._common_grid(by_level, self.positions_of(a, b), along, points)
            numbers, inputs = effects.spaced(axes, inputs, points)
        else:
            numbers, inputs = effects.given(axes, values)
        first, second = (by_level.at(code, inputs) for code in codes)
        if ask.is_curved:
            shared = _typical(model, len(first)) + self._common_curve(axes, inputs)
            first, second = first + shared, second + shared
        frame = effects.frame_of(axes, numbers)
        return frame.assign(**_named(_against(ask, first, second)))

    def _factor(self) -> tuple[ByLevel, list[int]]:
        """Split the term into its factor, and the places of the variables to move along."""
        spec, places = self.ask.model.spec, list(range(len(self.axes)))
        term = spec.terms[self.positions[0]]
        if term.by_level is not None:
            return self._by_level, places
        if len(places) > 1 and any(term.levels):
            factor = self.axes[max(k for k in places if term.levels[k])]
            places = [k for k in places if self.axes[k] is not factor]
            return ByLevel(self.ask.model, factor.variable, [self.axes[k] for k in places]), places
        raise OptionError(
            f"{term.label} has no curve for each level of a factor, as s(x, by=f) has. To compare "
            "two values or levels, use contrast or partial_dependence(reference=)."
        )

    def _common_grid(
        self, by_level: ByLevel, positions: list[int], along: list[int], points: int | None
    ) -> list[Array]:
        model, first = self.ask.model, self.ask.model.spec.terms[self.positions[0]]
        grids = [effects.grid_axes(model, position, points) for position in positions]
        axes = []
        for k in along:
            low, high = max(grid[k][0] for grid in grids), min(grid[k][-1] for grid in grids)
            if low >= high and not first.levels[k]:
                raise OptionError(
                    f"The two levels of {by_level.factor.label} have no range of "
                    f"{self.axes[k].label} in common. To extrapolate, give the values=."
                )
            x = np.unique(np.concatenate([grid[k] for grid in grids]))
            x = x[(x >= low) & (x <= high)]
            even = not first.levels[k] and not self.axes[k].is_boolean and (points or along[1:])
            axes.append(np.linspace(low, high, len(grids[0][k])) if even else x)
        return effects.mesh(axes)

    def _common_curve(self, axes: Sequence[units.Axis], inputs: list[Array]) -> Linear:
        """Return the terms of the same variables that all levels share."""
        model = self.ask.model
        given = {axis.variable.expression: x for axis, x in zip(axes, inputs, strict=True)}
        total = Linear.of_ordinary(np.zeros((len(inputs[0]), len(model.spec.ordinary_names))))
        for position in model.kept:
            term = model.spec.terms[position]
            texts = [model.spec.variables[column].expression for column in term.columns]
            if term.by is None and given.keys() >= set(texts):
                total += Linear.of_term(model.solution, position, [given[text] for text in texts])
        return total


@dataclass(frozen=True)
class OrdinaryCurve:
    """A question about the ordinary terms of one column, such as ``ns(x, 4)`` or ``x + I(x^2)``."""

    ask: Ask
    axis: units.Axis
    part: OrdinaryPart
    reference: Any = None

    @classmethod
    def named(cls, ask: Ask, name: Any, reference: Any) -> OrdinaryCurve | None:
        """Find the column that `name` stands for, unless it names an ``s()`` term or nothing."""
        model, spec = ask.model, ask.model.spec
        if not isinstance(name, str) or lookup.has_term(spec, name):
            return None
        reads = [units.sources(spec, variable) for variable in spec.ordinary_variables]
        pairs = list(zip(spec.ordinary_variables, reads, strict=True))
        found = [
            (variable, own[0])
            for variable, own in pairs
            if len(own) == 1 and lookup.is_named(name, (variable.label, *own))
        ]
        if not found:
            return None
        variable, column = found[0]
        members = {k for k, own in enumerate(reads) if column in own}
        if shared := [spec.ordinary_variables[k].label for k in members if len(reads[k]) > 1]:
            raise OptionError(f"{shared[0]} ties {column} to other columns; use contrast.")
        shown = units.source(spec, column)
        if variable.levels and core(units.node(variable)).kind == "name":
            shown = replace(variable, label=column)
        elif shown.kind == "factor":
            raise OptionError(f"{variable.label} has no curve; use contrast or marginal_effects.")
        plain = len(members) == 1 and (shown.levels or units.node(variable).kind == "name")
        if plain and reference is None:
            raise OptionError(
                f"{name!r} is an ordinary term; its coefficients are in params. To tabulate it "
                "against one value or level, pass reference=."
            )
        return cls(ask, units.Axis(model, shown, shown), OrdinaryPart(model, members), reference)

    def _linear(self, numbers: Array) -> Linear:
        model, shown = self.ask.model, self.axis.shown
        column = Column(numbers, shown.kind, shown.levels or (), zone=shown.zone)
        setting = from_columns(model, {shown.label: column}, len(numbers))
        linear = self.part.centred(setting, len(numbers))
        return linear + _typical(model, len(numbers)) if self.ask.scale == "response" else linear

    def _grid(self, points: int | None) -> Array:
        shown: Variable = self.axis.shown
        if shown.levels or self.axis.is_boolean:
            return np.arange(len(shown.levels or "01"))
        check_integer("points", 200 if points is None else points, 2, 10**6)
        if (known := units.fitted_range(self.ask.model, shown.label)) is None:
            raise OptionError(f"This model file lacks the range of {shown.label}; give values=.")
        return np.linspace(*known, points or 200)

    def table(self, points: int | None = None, values: Any = None) -> pd.DataFrame:
        """Tabulate the effect."""
        axes = [self.axis]
        (numbers,) = [self._grid(points)] if values is None else effects.given(axes, values)[0]
        linear = self._linear(numbers)
        if self.reference is None:
            columns = _band(self.ask, linear)
        else:
            base = self._linear(*reference_numbers(axes, self.reference))
            columns = _against(self.ask, linear, base.repeated(len(linear)))
        return effects.frame_of(axes, [numbers]).assign(**_named(columns))


def find_curve(
    ask: Ask, name: str, values: Any = None, reference: Any = None, centered: bool = True
) -> Curve | OrdinaryCurve:
    """Find an ``s()`` term or, failing that, the ordinary terms of one column."""
    if centered is True and (ordinary := OrdinaryCurve.named(ask, name, reference)):
        return ordinary
    return Curve.named(ask, name, values, reference, reference=reference, centered=centered)
