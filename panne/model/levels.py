"""A curve at one level of a factor, with all else that the level changes."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from panne.design import contrasts
from panne.design.arrays import Array
from panne.design.columns import Column, match_levels
from panne.design.factor_calls import core
from panne.design.factors import suggest_level
from panne.design.spec import Variable
from panne.errors import OptionError
from panne.formula.syntax import shorten
from panne.inference.linear import Linear
from panne.model import units
from panne.model.fitted import FittedModel

#: The values of an ordinary variable at some points, or None if it stays at its average.
type Setting = Callable[[Variable], Array | None]


def level_code(factor: Variable, level: Any) -> int:
    """Return the code of a level, or say that there is none such."""
    levels = factor.labels
    if factor.has_gaps and pd.isna(level) is True:
        return len(levels)
    (code,) = match_levels([level], levels) if np.ndim(level) == 0 else [-1]
    if code < 0:
        known = f" It has {shorten(', '.join(map(repr, levels[:100])), 200)}."
        hint = suggest_level(level, levels) if isinstance(level, str) else ""
        raise OptionError(f"{factor.label} has no level {shorten(repr(level))}.{hint or known}")
    return int(code)


@dataclass(frozen=True)
class OrdinaryPart:
    """The ordinary terms that hold any of some variables, with their others at the average."""

    model: FittedModel
    variables: Collection[int]

    @cached_property
    def _blocks(self) -> list[tuple[contrasts.Block, slice]]:
        spec, start, found = self.model.spec, 0, []
        for block in spec.ordinary_blocks:
            width = int(np.prod([self._width(at, coding) for at, coding in block]))
            found.append((block, slice(start, start := start + width)))
        return found

    def _width(self, at: int, coding: str) -> int:
        variable = self.model.spec.ordinary_variables[at]
        return len(variable.levels) - (coding != "Full") if variable.levels else variable.width or 1

    @cached_property
    def _own(self) -> list[tuple[contrasts.Block, slice]]:
        return [each for each in self._blocks if any(at in self.variables for at, _ in each[0])]

    def _coded(self, at: int, coding: str, values: Array) -> Array:
        """Return a variable's columns from its numbers, or from the shares of its levels."""
        if not coding:
            return values.reshape(len(values), -1)
        if coding in ("Full", "Treatment"):
            return values[:, int(coding != "Full") :]
        return values @ contrasts.coding_matrix(coding, self._width(at, "Full"))

    def _average(self, at: int) -> Array:
        """Return a variable's mean, or the shares of its levels, from the columns' means."""
        spec, means = self.model.spec, self.model.ordinary_means[""]
        variable = spec.ordinary_variables[at]
        for block, span in self._blocks:
            own = dict(block)
            if at in own and all(coding == "Full" for other, coding in block if other != at):
                table = means[span].reshape([self._width(*each) for each in block], order="F")
                mean = table.sum(axis=tuple(k for k, (other, _) in enumerate(block) if other != at))
                if own[at] in ("", "Full"):
                    return mean
                if own[at] == "Treatment":
                    return np.append(1 - mean.sum(), mean)
                coding = contrasts.coding_matrix(own[at], len(mean) + 1)
                return np.linalg.solve(np.vstack([np.ones(len(coding)), coding.T]), [1, *mean])
        if variable.levels:
            return np.full(len(variable.levels), 1 / len(variable.levels))
        known = dict(spec.ranges).get(variable.expression)
        return np.full(variable.width or 1, (known.low + known.high) / 2 if known else 0.0)

    def centred(self, setting: Setting, count: int) -> Linear:
        """Return these terms at `count` points, less their mean over the fitted rows."""
        spec = self.model.spec
        matrix = np.zeros((count, len(spec.ordinary_names)))
        for block, span in self._own:
            product = np.ones((count, 1))
            for at, coding in block:  # the first variable changes fastest
                variable = spec.ordinary_variables[at]
                if (values := setting(variable)) is None:
                    values = self._average(at)[None]
                elif variable.levels:
                    values = 1.0 * (values[:, None] == np.arange(len(variable.levels)))
                own = self._coded(at, coding, values)
                product = (own[:, :, None] * product[:, None, :]).reshape(count, -1)
            matrix[:, span] = product - self.model.ordinary_means[""][span]
        return Linear.of_ordinary(matrix)


def from_columns(model: FittedModel, columns: dict[str, Column], count: int) -> Setting:
    """Compute every variable that reads no column but these."""

    def setting(variable: Variable) -> Array | None:
        if not columns.keys() >= set(units.sources(model.spec, variable)):
            return None
        values = units.evaluator(model, columns, count).variable(units.node(variable))
        return variable.values(values)

    return setting


@dataclass(frozen=True)
class ByLevel:
    """All that a factor's level adds to the linear predictor along some axes.

    Attributes
    ----------
    factor : Variable
    axes : sequence of Axis
    """

    model: FittedModel
    factor: Variable
    axes: Sequence[units.Axis]

    def _is_factor(self, variable: Variable) -> bool:
        return core(units.node(variable)).text == core(units.node(self.factor)).text

    def _code(self, variable: Variable, code: int, count: int) -> Array:
        """Return a level as another spelling of the factor, such as ``relevel(f, "b")``, has it."""
        if variable.levels == self.factor.levels:
            return np.full(count, code)
        return variable.encode([(self.factor.levels or ())[code]]).repeat(count)

    @cached_property
    def _ordinary(self) -> OrdinaryPart:
        variables = self.model.spec.ordinary_variables
        return OrdinaryPart(self.model, {k for k, v in enumerate(variables) if self._is_factor(v)})

    @cached_property
    def _terms(self) -> dict[Any, list[int]]:
        """The ``s()`` terms of the factor and the axes alone, by the level that each is for."""
        spec, found = self.model.spec, {}  # type: ignore[var-annotated]
        along = {axis.variable.expression for axis in self.axes}
        for position, term in enumerate(spec.terms):
            own = [spec.variables[c] for c in (*term.columns, term.by) if c is not None]
            others = {variable.expression for variable in own if not self._is_factor(variable)}
            if len(others) < len(own) and others <= along:
                by = None if term.by_level is None else own[-1]
                level = None
                if by is not None and self._is_factor(by):
                    level = level_code(self.factor, (by.levels or ())[term.by_level or 0])
                found.setdefault(level, []).append(position)
        return found

    def at(self, code: int, inputs: Sequence[Array]) -> Linear:
        """Return the level's effect at some points, centred over all the fitted rows."""
        model, count = self.model, len(inputs[0])
        given = {axis.variable.expression: x for axis, x in zip(self.axes, inputs, strict=True)}

        def setting(variable: Variable) -> Array | None:
            if self._is_factor(variable):
                return self._code(variable, code, count)
            if variable.expression in given and not variable.levels:
                return given[variable.expression]
            return from_columns(model, self._columns(variable, inputs), count)(variable)

        total = self._ordinary.centred(setting, count)
        for position in (*self._terms.get(code, ()), *self._terms.get(None, ())):
            term = model.spec.terms[position]
            variables = [model.spec.variables[column] for column in term.columns]
            points: Any = [given.get(v.expression, setting(v)) for v in variables]
            part = Linear.of_term(model.solution, position, points)
            if term.by is not None and term.by_level is None:
                by: Any = setting(model.spec.variables[term.by])
                part = part.scaled(by - term.by_center)
            total += part
        return total

    def _columns(self, variable: Variable, inputs: Sequence[Array]) -> dict[str, Column]:
        """Return the columns behind the axes that a variable reads."""
        wanted, columns = units.sources(self.model.spec, variable), {}
        for axis, x in zip(self.axes, inputs, strict=True):
            own = units.Axis.of(self.model, axis.variable, wanted)
            if own.label in wanted and own.is_invertible and not own.shown.levels:
                column = Column(own.backward(x), own.shown.kind)
                columns[own.label] = column._replace(zone=own.shown.zone)
        return columns
