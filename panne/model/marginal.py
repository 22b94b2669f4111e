"""Average marginal effects: what a change in one column does to the mean, over some rows."""

import contextlib
import numbers
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from operator import add
from typing import Any

import numpy as np
import pandas as pd

from panne.design.arrays import Array, Design
from panne.design.columns import TIMES, Column, with_gaps
from panne.design.expressions import Evaluator
from panne.design.factor_calls import bare, core
from panne.design.frames import Table
from panne.design.rows import given_weights
from panne.design.spec import Variable
from panne.errors import DataError, OptionError, suggest
from panne.formula.syntax import name_node
from panne.inference.linear import Linear, scatter
from panne.model import units
from panne.model.contrasts import as_table, averaging
from panne.model.extrapolation import check_range
from panne.model.fitted import FittedModel
from panne.model.scales import Ask

_STEP = 1e-5  # of a variable's spread, for a central difference
_MIN_LINK_CHANGE = 1e-7  # a smaller change of the linear predictor is lost to rounding in the mean
_DAY = np.timedelta64(1, "D")
_FEW = 20  # rows; fewer do not sample a node's slope
_MOST_LEVELS = 500  # each takes a pass over the rows
_BATCH = 2_000_000  # rows times levels that are put to the posterior at once
_OWN_COLUMNS = ("estimate", "se", "lower", "upper", "p_value")


@dataclass(frozen=True)
class Sample:
    """The rows to average over: their columns, their design, and the group of each."""

    model: FittedModel
    evaluator: Evaluator
    design: Design
    weights: Array
    groups: Array
    keys: pd.Index | None

    def having(self, name: str) -> Sample:
        """Keep the rows in which a column is not missing, as ``is.na()`` and kept gaps allow."""
        if (gaps := self.evaluator.columns[name].missing) is None:
            return self
        rows = np.flatnonzero(~gaps)
        columns = {
            key: with_gaps(c._replace(values=c.values[rows], missing=_at(c.missing, rows)))
            for key, c in self.evaluator.columns.items()
        }
        evaluator = replace(self.evaluator, columns=columns, rows=len(rows))
        used, groups = np.unique(self.groups[rows], return_inverse=True)
        keys = None if self.keys is None else self.keys[used]
        return Sample(
            self.model, evaluator, self.design.take(rows), self.weights[rows], groups, keys
        )

    def with_column(self, name: str, column: Column, positions: list[int]) -> Design:
        """Return the design of the terms at `positions`, had one column other values."""
        evaluator = replace(self.evaluator, columns={**self.evaluator.columns, name: column})
        return units.assemble(self.model, evaluator, positions)


def fitted_frame(model: FittedModel, data: Any, names: Sequence[str]) -> pd.DataFrame:
    """Return some columns of the frame that was fitted, in the rows that were used."""
    assert model.prepared is not None
    table = Table(data)
    frame = table.select(model.spec.columns(response=True))
    rows = np.arange(len(frame))
    for cut in model.prepared.cuts:
        rows = rows[~cut(frame.iloc[rows])]
    rows = rows if model.prepared.used is None else rows[model.prepared.used]
    return (
        table.select(names)
        .set_axis(list(names), axis=1)
        .iloc[slice(None) if len(rows) == len(frame) else rows]
    )


def _at(mask: Array | None, rows: Array) -> Array | None:
    return None if mask is None else mask[rows]


def _sample(
    model: FittedModel, fitted: Any, data: Any, weights: Any, terms: list[int], by: list[str]
) -> Sample:
    spec = model.spec
    names = list(dict.fromkeys([*spec.columns(terms), *by]))
    if data is None:
        if weights is not None:
            raise OptionError("weights= requires data=; the fitted rows keep their own weights.")
        if fitted is None or not model.has_rows:
            raise DataError(
                "A marginal effect is an average over rows, which a loaded, unpickled or "
                "distributed fit does not hold; pass data=."
            )
        frame, weights = fitted_frame(model, fitted, names), model.rows()[0].weights
    else:
        data = model.collect_frame(data, by, weights)
        frame = as_table(data).select(names).set_axis(names, axis=1)
        weights = _read_weights(model, data, weights, frame.index)
    replayed = spec.replay(frame, terms=terms, functions=model.call.functions)
    if data is not None:
        check_range(model, replayed, "hold")
        model.check_unseen(replayed, "warn")
    used = replayed.complete & frame[by].notna().all(axis=1).to_numpy()
    used = used if weights is None else used & (weights > 0)
    if not used.any():
        raise DataError("The data have no complete rows.")
    design, groups, keys = replayed.design, np.zeros(used.sum(), np.intp), None
    if not used.all():
        frame, design = frame[used], design.take(np.flatnonzero(used[replayed.complete]))
    if by:
        grouped = frame.groupby(by, observed=True, sort=True)
        groups, keys = grouped.ngroup().to_numpy(), grouped.size().index
    weights = np.ones(design.rows) if weights is None else weights[used]
    return Sample(model, units.read(model, frame, terms), design, weights, groups, keys)


def _read_weights(model: FittedModel, data: Any, weights: Any, index: pd.Index) -> Array | None:
    """Return each row's weight times its number of trials, if `data` has those."""
    spec, table, values = model.spec, as_table(data), None
    if weights is None and spec.weights_name and table.find_keys([spec.weights_name]):
        weights = spec.weights_name
    if weights is None and model.call.weights is not None and len(index) > 1:
        source = f"the column {spec.weights_name!r}" if spec.weights_name else "an array"
        raise DataError(
            f"The model's weights came from {source}, which data= does not have; pass weights= "
            "with one value per row or a column name, or weights=1 for an unweighted average."
        )
    if isinstance(weights, str):
        weights = table.select([weights]).iloc[:, 0].array
    elif isinstance(weights, numbers.Real):
        weights = np.full(len(index), weights)
    if (column := given_weights(weights, index, isinstance(data, pd.DataFrame))) is not None:
        values = np.where(False if column.missing is None else column.missing, 0.0, column.values)
        if not (np.isfinite(values) & (values >= 0)).all():
            raise DataError("The weights must be finite and not negative.")
    spec = replace(spec, weights_name=None)
    if spec.outcome.expression.startswith("cbind(") and (
        set(spec.columns([], response=True)) <= table.positions.keys()
    ):
        rows = spec.replay(table.data, terms=[], response=True, functions=model.call.functions)
        trials = np.zeros(len(index))
        trials[rows.complete] = rows.design.prior_weights()
        return trials if values is None else values * trials
    return values


@dataclass(frozen=True)
class _Predictor:
    """A column of the data, and the parts of the model that read it."""

    ask: Ask
    sample: Sample
    name: str

    @cached_property
    def terms(self) -> list[int]:
        return _terms_of(self.ask.model, self.name)

    @cached_property
    def variables(self) -> list[Variable]:
        spec = self.ask.model.spec
        every = (*spec.variables, *spec.ordinary_variables, *spec.offsets)
        every += tuple(v for each in spec.grouped for v in each.variables + each.factors)
        return [variable for variable in every if self.name in units.sources(spec, variable)]

    @cached_property
    def rest(self) -> tuple[Linear, Array]:
        """The terms that do not read it, and their sum; on a linear scale they cancel."""
        model, design = self.ask.model, self.sample.design
        others = sorted(set(model.kept) - set(self.terms)) if self.ask.is_curved else []
        whole = Linear.of_rows(design, others)
        linear = Linear(0 * whole.ordinary, whole.reads, np.zeros(design.rows))
        return linear, linear.value(model.solution)

    def at(self, column: Column) -> Design:
        return self.sample.with_column(self.name, column, self.terms)

    def change(self, first: Design, second: Design, mean: Any) -> tuple[Array, Linear]:
        """Return the mean differences between two designs, and their linearisation."""
        a, b = (
            Linear.of_rows(design, self.terms, self.ask.model.solution)
            for design in (first, second)
        )
        solution, family, (rest, common) = self.ask.model.solution, self.ask.model.family, self.rest
        if not self.ask.is_curved:
            difference = a - b
            return mean @ difference.value(solution), self._of_population(difference).mixed(mean)
        if not family.has_mean:  # what is asked for is a function of several predictors
            change, linear = self.ask.between(a + rest, b + rest)
            return mean @ change, linear.mixed(mean)
        etas = a.value(solution) + common, b.value(solution) + common
        up, down = (mean.multiply(family.mean_slope(eta)).tocsr() for eta in etas)
        linear = self._of_population(a).mixed(up) - self._of_population(b).mixed(down)
        linear += rest.mixed(up - down)
        return mean @ (family.mean(etas[0]) - family.mean(etas[1])), linear

    def _of_population(self, linear: Linear) -> Linear:
        """Leave out the errors of the groups' own effects, unless the column names the groups.

        They would cancel those of the fixed effects, and leave the error for these groups alone.
        """
        factors = {factor for each in self.ask.model.spec.grouped for factor in each.factors}
        if factors.intersection(self.variables):
            return linear
        return replace(linear, reads=linear.terms, random=None)

    def levels(self) -> Sequence[Any] | None:
        """Return the column's levels if the model takes it as a factor, the reference first."""
        column, text = self.sample.evaluator.columns[self.name], name_node(self.name).text
        if column.kind == "boolean":
            return (False, True)
        own = [v for v in self.variables if v.levels and core(units.node(v)).text == text]
        if own and (column.kind == "factor" or len(own) == len(self.variables)):
            ordinary = [v for v in own if v in self.ask.model.spec.ordinary_variables]
            return (ordinary or own)[0].labels
        if column.kind != "factor":
            return None
        return [column.levels[code] for code in np.unique(column.values)]

    def of_levels(self, levels: Sequence[Any]) -> pd.DataFrame:
        """Contrast each level with the first."""
        if not 1 < len(levels) <= _MOST_LEVELS:
            raise OptionError(
                f"{self.name!r} has {len(levels):,} level{'s' * (len(levels) != 1)}, and marginal "
                f"effects take from 2 to {_MOST_LEVELS}. Use contrast for the levels that matter."
            )
        sample, kind = self.sample, self.sample.evaluator.columns[self.name].kind
        mean, rows = averaging(sample.weights, sample.groups), sample.design.rows
        base, groups = self.at(units.constant(levels[0], kind, rows)), mean.shape[0]

        def batch(some: Sequence[Any]) -> pd.DataFrame:
            def changes() -> Iterator[tuple[Array, Linear]]:
                for place, level in enumerate(some):
                    own = np.arange(groups)
                    shape = (groups * len(some), groups)
                    spread = scatter(np.ones(groups), place * groups + own, own, shape)
                    yield self.change(
                        self.at(units.constant(level, kind, rows)), base, spread @ mean
                    )

            return self.ask.compared(
                *reduce(lambda a, b: tuple(map(add, a, b, strict=True)), changes())
            )  # type: ignore[arg-type,return-value]

        size = len(levels) if self.ask.simultaneous else max(_BATCH // rows, 1)
        tables = [batch(levels[start : start + size]) for start in range(1, len(levels), size)]
        labels = [f"{self.name}[{level}]" for level in levels[1:]]
        return self._labelled(pd.concat(tables), labels)

    def of_step(self, step: Any) -> pd.DataFrame:
        """Contrast each row's value plus `step` with the value itself."""
        column = self.sample.evaluator.columns[self.name]
        shifted = column.values + _parse_step(step, column.kind in TIMES)
        moved = self.at(column._replace(values=shifted, finite=False))
        mean = averaging(self.sample.weights, self.sample.groups)
        table = self.ask.compared(*self.change(moved, self.at(column), mean))
        return self._labelled(table, [self.name])

    def of_slope(self) -> pd.DataFrame:
        """Average the derivative, by central differences that stay within the rows' range."""
        column, sample = self.sample.evaluator.columns[self.name], self.sample
        stepped = [v for v in self.variables if v.levels and not _is_gap(v)]
        if stepped:
            raise self._jumps(stepped[0].label)
        x = np.asarray(column.values, float)
        ends, steps = self._range(x), self._steps(x)
        wider = self._widening()
        steps = steps * wider
        for _ in range(2):
            sides = [(x + sign * steps).clip(*ends) for sign in (1, -1)]
            above, below = (self.at(column._replace(values=side)) for side in sides)
            if (factors := self._compute_step_factors(above, below)).max() > 1:
                steps = steps * factors
                continue
            if wider > 1 or (excess := self._overreach(above, below)).max() <= 1:
                break
            steps = np.maximum(steps / np.maximum(2 * excess, 1), 4 * np.spacing(np.abs(x)))
        self._check_smooth(ends)
        mean = averaging(sample.weights, sample.groups).multiply(1 / (sides[0] - sides[1])).tocsr()
        table = self.ask.compared(*self.change(above, below, mean), smooth=True)
        return self._labelled(table, [self.name])

    def _range(self, x: Array) -> tuple[float, float]:
        """Return limits that no row passes unless it lies beyond the fitted range already."""
        low, high = units.fitted_range(self.ask.model, self.name) or (x.min(), x.max())
        low, high = min(low, x.min()), max(high, x.max())
        return (low, high) if low < high else (low - abs(low) / 2 - 1, high + abs(high) / 2 + 1)

    def _steps(self, x: Array) -> Array:
        quantiles = np.quantile(x[:: 1 + len(x) // 10_000], [0.01, 0.25, 0.75, 0.99])
        quartile_range = quantiles[2] - quantiles[1]
        # Quartiles that differ by a rounding error, as 0.1 + 0.2 and 0.3 do, count as tied.
        tolerance = max(1e-12 * np.ptp(quantiles), 4 * np.spacing(abs(quantiles[1])))
        spread = np.full(
            len(x), quartile_range if quartile_range > tolerance else np.ptp(self._range(x))
        )
        if x.min() >= 0 < x.max() and any(units.node(v).kind != "name" for v in self.variables):
            spread = x.clip(np.maximum(x[x > 0].min(), 1e-5 * spread), spread)  # as log(x) needs
        spacing = np.spacing(np.abs(x))  # a step below it would not change x
        return np.maximum(_STEP * spread, (1e-3 * spread).clip(4 * spacing, 1e7 * spacing))

    def _compute_step_factors(self, above: Design, below: Design) -> Array:
        """Return the factors that give each step `_MIN_LINK_CHANGE`, in a linear term.

        One extreme value can make the coefficient negligible on the scale of the other rows.
        """
        model = self.ask.model
        linear = [v for v in model.spec.ordinary_variables if units.node(v).kind == "name"]
        if not self.ask.is_curved or self.variables != [v for v in linear if v in self.variables]:
            return np.ones(above.rows)
        change = abs(Linear.of_ordinary(above.ordinary - below.ordinary).value(model.solution))
        return np.maximum(_MIN_LINK_CHANGE / np.where(change > 0, change, np.inf), 1)

    def _widening(self) -> float:
        """Return by how much to lengthen the steps if a curve has a jump or a spike.

        The slopes at the few rows on such a node say little of what it adds to the mean. Steps
        that span many rows count a jump by the share of rows near it, and a spike not at all.
        """
        design, abrupt = self.sample.design, False
        for position in self.terms:
            part, term = self.ask.model.solution.components[position], design.terms[position]
            if part.basis is not None and term.levels == (0,):
                table = part.basis.table()
                if (table["kind"] == "repeat").any():
                    return 1.0
                x = design.columns[term.columns[0]]
                spread = np.ptp(np.quantile(x[:: 1 + len(x) // 10_000], [0.25, 0.75]))
                narrow = (table["width"] < spread / 4) & (part.weights != 0)
                if narrow.any():
                    ends = table["center"][narrow] + np.outer([-0.5, 0.5], table["width"][narrow])
                    abrupt |= bool(np.diff(np.sort(x).searchsorted(ends), axis=0).min() < _FEW)
        rows = design.rows
        return min(max(_FEW, np.sqrt(rows)) / rows, 0.25) / _STEP if abrupt else 1.0

    def _overreach(self, above: Design, below: Design) -> Array:
        """Compare each row's step with a tenth of the narrowest active node that it could cross."""
        excess = np.zeros(above.rows)
        for position in self.terms:
            component, term = self.ask.model.solution.components[position], above.terms[position]
            if component.basis is not None and term.levels == (0,):
                widths = component.basis.table()["width"][component.weights != 0]
                narrowest = np.fmin.reduce(widths, initial=np.inf)
                moved = above.columns[term.columns[0]] - below.columns[term.columns[0]]
                excess = np.fmax(excess, 10 * np.abs(moved) / narrowest)
        return excess

    def _check_smooth(self, ends: tuple[float, float]) -> None:
        """Refuse a slope that is 0 or infinite, as those of ``floor(x)`` and ``sqrt(0)`` are."""
        evaluator = self.sample.evaluator
        column = evaluator.columns[self.name]
        x = np.asarray(column.values, float)
        steps = self._steps(x)

        def at(variable: Variable, share: float) -> Array:
            moved = column._replace(values=(x + share * steps).clip(*ends))
            own = replace(evaluator, columns=evaluator.columns | {self.name: moved})
            return own.variable(units.node(variable)).values

        for variable in self.variables:
            if units.node(variable).kind != "name" and not _is_gap(variable):
                long, short = (
                    np.sum(np.abs(at(variable, share) - at(variable, -share)).T / steps / share)
                    for share in (1.0, 0.25)
                )
                if short > 1.2 * long or (not long and np.ptp(at(variable, 0.0), axis=0).any()):
                    raise self._jumps(variable.label)

    def _jumps(self, label: str) -> OptionError:
        return OptionError(
            f"{label} jumps or is vertical, so the mean has no average slope in {self.name}. For "
            "the average effect of one unit more, pass step=1."
        )

    def _labelled(self, table: pd.DataFrame, labels: list[str]) -> pd.DataFrame:
        keys, index = self.sample.keys, pd.Index(labels, name="term")
        if keys is None:
            return table.set_axis(index)
        frame = keys.to_frame(index=False).iloc[np.tile(np.arange(len(keys)), len(labels))]
        frame = frame.rename(columns={name: f"{name}_" for name in _OWN_COLUMNS})
        index = index.repeat(len(keys))
        return pd.concat([frame.set_axis(index), table.set_axis(index)], axis=1)


def _parse_step(step: Any, is_time: bool) -> float:
    """Return `step` in the column's unit, which is days for dates and durations."""
    size = np.nan
    if isinstance(step, np.timedelta64):  # NumPy registers it as an integer
        if is_time and np.datetime_data(step.dtype)[0] not in ("Y", "M", "generic"):
            size = step.astype("m8[ns]" if step.dtype > np.dtype("m8[ns]") else step.dtype) / _DAY
    elif isinstance(step, numbers.Real):
        size = float(step)
    elif is_time and (not isinstance(step, str) or re.search(r"[^\d\s.,+\-eE]", step)):
        # pandas would read text without a unit as nanoseconds.
        with contextlib.suppress(ValueError, OverflowError):
            size = pd.Timedelta(step) / pd.Timedelta(1, "D")
    if not np.isfinite(size) or not size:
        duration = ' (days), or a fixed duration with a unit, such as "7 days"' * is_time
        raise OptionError(f"step must be a finite number other than 0{duration}; got {step!r}.")
    return float(size)


def _is_gap(variable: Variable) -> bool:
    """Tell whether a variable only says where a column is missing."""
    node = bare(units.node(variable))
    return (node.args[0] if node.kind == "unary" else node).calls("is.na")


def _terms_of(model: FittedModel, name: str) -> list[int]:
    return [j for j in range(len(model.spec.terms)) if name in units.term_sources(model.spec, j)]


def marginal_effects(
    ask: Ask, names: Any, by: Any, step: Any, fitted: Any, data: Any, weights: Any
) -> pd.DataFrame:
    """Average the effect of each named column, within each group of `by`."""
    model, known = ask.model, ask.model.spec.columns()
    if names is None:
        kept = set(model.spec.columns(model.kept)) - _not_predictors(model)
        if not (names := [name for name in known if name in kept]):
            raise OptionError("The model has no ordinary or kept term; name a column.")
    names, by = _names("variable", names), [] if by is None else _names("by", by)
    names = [name if name in known else name.strip("`") for name in names]
    for name in names:
        if name not in known:
            hint = suggest(name, known) or f" Its columns are {', '.join(known[:8]) or 'none'}."
            raise OptionError(f"The model reads no column {name!r}.{hint}")
    terms = sorted({*model.kept, *(j for name in names for j in _terms_of(model, name))})
    sample, tables = _sample(model, fitted, data, weights, terms, by), []
    for name in names:
        predictor = _Predictor(ask, sample.having(name), name)
        if (levels := predictor.levels()) is None:
            tables.append(predictor.of_slope() if step is None else predictor.of_step(step))
        elif step is not None:
            raise OptionError(f"step is for a numeric column, and {name!r} is a factor.")
        else:
            tables.append(predictor.of_levels(levels))
    return pd.concat(tables)


def _not_predictors(model: FittedModel) -> set[str]:
    """Name the columns that only the offset or a random effect reads."""
    return set(model.spec.columns()) - set(replace(model.spec, offsets=(), grouped=()).columns())


def _names(what: str, names: Any) -> list[str]:
    listed = list(names) if isinstance(names, list | tuple | pd.Index) else [names]
    if not listed or not all(isinstance(name, str) for name in listed):
        raise OptionError(f"{what} must be the name of a column, or a list of them; got {names!r}.")
    return list(dict.fromkeys(listed))
