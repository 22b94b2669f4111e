"""Laying out the panels of a regression: curves, their references, residuals and exposure."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from panne.design.arrays import Array, Design
from panne.errors import OptionError, suggest
from panne.execution import generator
from panne.model import bins, effects, lookup, residuals, units
from panne.model.curves import Curve, OrdinaryCurve
from panne.model.cycles import Cycle
from panne.model.marginal import fitted_frame
from panne.model.scales import Ask
from panne.reporting import canvas
from panne.reporting.effect_plots import MOST_TICKS, choose_terms, most_important, term_panels
from panne.reporting.panels import Panel

_MOST_POINTS = 2000  # residuals in a panel; more would hide each other
_BARS = 30


@dataclass(frozen=True)
class Layout:
    """What the panels show. Ratios are laid out by their logarithms.

    Attributes
    ----------
    rows : Design or None
        For the rug, the residuals and the exposure.
    frame : frame or None
        The fitted data, for the rug of an ordinary term.
    """

    ask: Ask
    rows: Design | None = None
    frame: Any = None
    reference: Any = None
    centered: bool | None = None
    residuals: bool = False
    exposure: bool = False

    @cached_property
    def _ask(self) -> Ask:
        return replace(self.ask, scale="link") if self.ask.scale == "ratio" else self.ask

    def panels(self, terms: str | Iterable[str] | None) -> list[Panel]:
        """Lay out the named terms, or the kept ones and any regression splines."""
        model = self.ask.model
        ordinary, names = self._ordinary(terms)
        groups = [] if names == [] else choose_terms(model, names)
        groups = [
            part
            for group in groups
            for part in (
                [group] if len(model.spec.terms[group[0]].columns) == 1 else [[j] for j in group]
            )
        ]
        # A term that is asked for by its label keeps the units of that label.
        named = {} if names is None else {lookup.find_term(model.spec, n)[0]: n for n in names}
        curves = [
            self._curve(group, named.get(group[0])) for group in most_important(model, groups)
        ]
        self._check_reference([*(c.axes for c in curves), *([c.axis] for c in ordinary)])
        most = _MOST_POINTS if len(curves) < 10 else _MOST_POINTS // 2
        panels = [panel for curve in curves for panel in self._of_curve(curve, most)]
        return panels + [self._of_ordinary(curve) for curve in ordinary]

    def _ordinary(self, terms: Any) -> tuple[list[OrdinaryCurve], list[str] | None]:
        """Split the names into ordinary curves and those of ``s()`` terms."""
        spec = self.ask.model.spec
        if terms is None or (isinstance(terms, str) and terms == "all"):
            splines = [v for v in spec.ordinary_variables if units.node(v).calls("ns", "bs")]
            own = [v.label for v in splines if len(units.sources(spec, v)) == 1]
            names = None if terms is None else [term.label for term in spec.terms]
            found = list(filter(None, map(self._ordinary_curve, own)))
            return found, [] if found and not spec.terms else names or None
        several = isinstance(terms, Iterable) and not isinstance(terms, str)
        curves = {name: self._ordinary_curve(name) for name in (terms if several else [terms])}
        if not curves:
            raise OptionError("There is no s() term to plot.")
        return list(filter(None, curves.values())), [n for n, c in curves.items() if c is None]

    def _ordinary_curve(self, name: str) -> OrdinaryCurve | None:
        curve = OrdinaryCurve.named(self._ask, name, self.reference)
        return curve and replace(curve, reference=self._reference([curve.axis]))

    def _curve(self, positions: list[int], name: str | None) -> Curve:
        model, keys = self.ask.model, self.reference if isinstance(self.reference, Mapping) else {}
        spec, first = model.spec, positions[0]
        axes = effects.axes_of(model, first)
        as_written = name is not None and not lookup.in_own_units(spec, first, name)
        as_written = as_written and not keys.keys() & set(units.term_sources(spec, first))
        if not as_written and not any(axis.label in keys for axis in axes):
            axes = effects.axes_of(model, first, own_units=True)
        reference, centered = self._reference(axes), self.centered
        if centered is None:
            centered = len(positions) == 1 or self.ask.scale == "response"
        centered = centered or reference is not None or spec.terms[first].by_level is None
        return Curve(self._ask, positions, axes, reference, centered)

    def _reference(self, axes: list[units.Axis]) -> Any:
        if not isinstance(self.reference, Mapping):
            return self.reference
        own = {a.label: self.reference[a.label] for a in axes if a.label in self.reference}
        return own if len(own) == len(axes) else None

    def _check_reference(self, panels: list[list[units.Axis]]) -> None:
        labels = list(dict.fromkeys(axis.label for axes in panels for axis in axes))
        if not isinstance(self.reference, Mapping):
            if self.reference is not None and len({tuple(a.label for a in p) for p in panels}) > 1:
                raise OptionError(
                    f"With several terms, reference must map variables to values, as in "
                    f"{{{labels[0]!r}: ...}}."
                )
            return
        used = {axis.label for axes in panels if self._reference(axes) for axis in axes}
        for key in self.reference.keys() - used:
            raise OptionError(
                f"reference names {key!r}, which gives no panel a value of each of its "
                f"variables.{suggest(key, set(labels) - {key})}"
            )
        if self.ask.scale == "response" and not all(map(self._reference, panels)):
            raise OptionError('With scale="response", give a reference for all panels or for none.')

    def _of_curve(self, curve: Curve, most: int) -> list[Panel]:
        model, rows = self.ask.model, self.rows
        term, cycle = model.spec.terms[curve.positions[0]], Cycle.of(model, curve.positions)
        table = curve.table(values=None if cycle is None else _turn(curve, cycle, term.has_gaps))
        panels = term_panels(model, curve.positions, table, rows, curve.axes)
        changes: dict[str, Any] = {}
        is_varying = term.by is not None and term.by_level is None
        if term.by is not None and is_varying:
            unit = "Ratio" if self.ask.scale == "ratio" else "Effect"
            unit += f" per unit of {model.spec.variables[term.by].label}"
            changes["own_scale"] = unit + f" from {term.by_center:.6g}" * bool(term.by_center)
        if rows is not None and len(curve.axes) == 1:
            if self.exposure:
                changes["exposure"] = bins.exposure(curve, rows, _BARS)
            # The residuals of a varying coefficient are not on the scale of its curve.
            if self.residuals and not is_varying and bins.is_sparse(model.family, rows.response):
                if any(len(x) for _, _, x in bins.along(curve, rows, "Residuals are binned")):
                    changes["binned"] = bins.binned_residuals(curve, rows, None)
            elif self.residuals and not is_varying:
                changes["points"] = self._points(curve, rows, most)
        changes["against"] = _against(curve.axes, curve.reference)
        return [replace(panel, **changes) for panel in panels]

    def _points(self, curve: Curve, rows: Design, most: int) -> list[Any]:
        """Return a fixed sample of the partial residuals, for each level."""
        solution, points = self.ask.model.solution, []
        drawn = generator().choice(rows.rows, min(rows.rows, most), replace=False)
        sample = rows.take(np.sort(drawn))
        working = residuals.residuals(
            solution, sample, solution.linear_predictor(sample), "working"
        )
        for position, own, x in bins.along(curve, sample, "Residuals are drawn"):
            inputs = sample.columns[sample.terms[position].columns[0]][own]
            y = curve.values_at(position, [inputs]) + working[own] if len(x) else 0.0 * x
            points.append((curve.axes[0].decode(x), y))
        return points

    def _of_ordinary(self, curve: OrdinaryCurve) -> Panel:
        model, axis = self.ask.model, curve.axis
        variables = [model.spec.ordinary_variables[k] for k in sorted(curve.part.variables)]
        is_factor = bool(axis.shown.levels) or axis.is_boolean
        title, name = " + ".join(v.label for v in variables), effects.column_name(axis)
        panel = Panel(title, curve.table(), (name,), (is_factor,))
        panel = replace(panel, against=_against([axis], curve.reference))
        if is_factor or self.frame is None or not model.has_rows:
            return panel
        x = axis.numbers(fitted_frame(model, self.frame, [axis.label]).iloc[:, 0].dropna())
        counts, edges = np.histogram(x.astype(float), 120)
        rug = [axis.values(x)] if len(x) <= MOST_TICKS else []
        return replace(panel, rug=rug, shades=[(axis.values(edges), counts)])

    def difference(self, term: str, a: Any, b: Any) -> Panel:
        """Lay out the difference of two levels."""
        model, curve = self.ask.model, Curve.named(self._ask, term)
        table = curve.difference(a, b, None, None)
        names = tuple(table.columns[:-4])
        axes = [axis for axis in curve.axes if effects.column_name(axis) in names]
        sign = "/" if self.ask.scale == "ratio" else "−"
        title = f"{lookup.stem(model.spec, curve.positions[0])}: {a} {sign} {b}"
        if canvas.short(title) != title:
            title = f"{canvas.short(a, 17)} {sign} {canvas.short(b, 17)}"
        factors = tuple(bool(axis.shown.levels) or axis.is_boolean for axis in axes)
        panel = Panel(title, table, names, factors, marked=True)
        if len(curve.axes) > 1:
            return panel
        positions = curve.positions_of(a, b)
        (whole,) = term_panels(model, positions, table, self.rows, curve.axes)
        core = None if whole.core is None else table[names[0]].iloc[[1, -2]].to_numpy()
        if cycle := Cycle.of(model, positions):
            panel, core = (
                replace(panel, table=curve.difference(a, b, None, _turn(curve, cycle))),
                None,
            )
        return replace(
            whole, title=title, table=panel.table, group=None, core=core, marked=True, counts=None
        )


def _turn(curve: Curve, cycle: Cycle, gap: bool = False) -> Any:
    """Return the values of one whole turn, and perhaps a missing one."""
    model = curve.ask.model
    own = np.concatenate([effects.grid(model, position)[0] for position in curve.positions[:8]])
    x: Array = np.union1d(cycle.folded(own), [cycle.start, cycle.start + cycle.period])
    return curve.axes[0].decode(np.append(x, np.nan) if gap else x)


def _against(axes: list[units.Axis], reference: Any) -> str:
    if reference is None:
        return ""
    values = [reference[a.label] for a in axes] if isinstance(reference, Mapping) else reference
    texts = [
        f"{value:.6g}" if isinstance(value, float) else str(value).removesuffix(" 00:00:00")
        for value in (values if pd.api.types.is_list_like(values) else [values])
    ]
    return ", ".join(texts)
