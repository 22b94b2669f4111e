"""What a Cox model says of survival, and how well it fits."""

from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import chdtrc, xlogy

from panne.design.arrays import Array, Design, Term
from panne.engines.ordinary import dense
from panne.errors import OptionError
from panne.families.coupled import Matrix
from panne.families.cox import RiskSets
from panne.inference import bands
from panne.model import prediction
from panne.model.baseline import RowLoadings, baseline
from panne.model.fitted import FittedModel
from panne.model.quantities import replay_with_response

_BINS, _EVENTS = 12, 15  # the most bins of time in a diagnostic, and the fewest events in one


class Subjects(NamedTuple):
    """Rows to predict for, each with the baseline's steps from `first` on, and before `last`."""

    model: FittedModel
    design: Design
    labels: pd.Index
    complete: Array
    eta: Array
    first: Array
    last: Array
    extend: bool = False

    @classmethod
    def of(
        cls, model: FittedModel, data: Any, extrapolate: str = "hold", unseen: str = "warn"
    ) -> Subjects:
        """Read the fitted rows, or the predictors and the strata of others."""
        if data is None:
            return cls.followed(model, *model.rows(None, "Prediction"))
        data = model.collect_frame(data)
        replayed = prediction.replay(model, data, extrapolate, unseen)
        design, complete, follow_up = replayed.design, replayed.complete, model.spec.follow_up
        assert follow_up is not None
        strata = np.zeros(design.rows, np.int64)
        if factors := follow_up.strata:
            # The strata are read as the variables of a term would be.
            term = Term("strata()", tuple(range(len(factors))))
            bare = replace(model.spec, ordinary_variables=(), ordinary_blocks=(), offsets=())
            spec = replace(bare, terms=(term,), variables=factors)
            read = spec.replay(data, functions=model.call.functions)
            model.check_unseen(read, "raise")
            codes = dict(zip(factors, read.design.columns, strict=True))
            strata = follow_up.stratum(codes.__getitem__, read.design.rows)[complete[read.complete]]
            design, complete = design.take(read.complete[complete]), complete & read.complete
        return cls._placed(model, design, replayed.index, complete, strata, extrapolate == "linear")

    @classmethod
    def followed(cls, model: FittedModel, design: Design, index: pd.Index) -> Subjects:
        """Take rows that have their follow-up."""
        return cls._placed(model, design, index, np.ones(design.rows, bool), design.follow_up[0])

    @classmethod
    def _placed(
        cls,
        model: FittedModel,
        design: Design,
        index: pd.Index,
        complete: Array,
        strata: Array,
        extend: bool = False,
    ) -> Subjects:
        first, last = (baseline(model)["strata"].searchsorted(strata, s) for s in ("left", "right"))
        eta = model.solution.linear_predictor(design, extend)
        return cls(model, design, index, complete, eta, first, last, extend)

    def _search(self, name: str, values: Array, side: Any) -> Array:
        """Find values, a column of them for each question, among each row's own steps."""
        steps, values = baseline(self.model)[name], values + 0 * self.eta[:, None]
        places, order = np.zeros(values.shape, np.intp), np.lexsort((self.last, self.first))
        ends = np.flatnonzero(np.diff(self.first[order]) | np.diff(self.last[order])) + 1
        for rows in np.split(order, ends) if len(order) else ():
            first, last = self.first[rows[0]], self.last[rows[0]]
            places[rows] = first + steps[first:last].searchsorted(values[rows], side)
        return places

    def hazard(self, times: Array) -> tuple[Array, Array]:
        """Return the cumulative hazards up to some times, and the last step that each has had."""
        steps = self._search("times", times, "right") - 1
        logs = baseline(self.model)["log_hazard"][steps] + self.eta[:, None]
        return np.exp(logs.clip(None, 700)) * (steps >= self.first[:, None]), steps

    def survival(self, times: Array, level: float | None) -> dict[str, Array]:
        """Return the chance of no event up to each time; its limits are even on the log hazard."""
        hazard, steps = self.hazard(times)
        columns = {"fit": np.exp(-hazard)}
        if level is None:
            return columns
        known, solution = baseline(self.model), self.model.solution
        variance = bands.prediction_se(solution, self.design, self.extend)[:, None] ** 2
        variance = variance + (known["own"] + np.sum(known["loadings"] ** 2, axis=1))[steps]
        for rows, own in RowLoadings(solution, self.design, self.extend):
            used, places = np.unique(steps[rows], return_inverse=True)
            products = own @ known["loadings"][used].T
            variance[rows] -= 2 * np.take_along_axis(products, places.reshape(len(own), -1), 1)
        se = np.sqrt(variance.clip(0))
        factor = np.exp(np.minimum(bands.reach(np.inf, level) * se, 300.0))
        with np.errstate(over="ignore"):
            limits = {"lower": np.exp(-hazard * factor), "upper": np.exp(-hazard / factor)}
        return columns | {"se": columns["fit"] * hazard * se} | limits

    def quantiles(self, shares: Array) -> Array:
        """Return the first times by which these shares have had the event; NaN if none is known."""
        steps = self._search("log_hazard", np.log(-np.log1p(-shares)) - self.eta[:, None], "left")
        times = np.append(baseline(self.model)["times"], np.nan)
        return np.where(steps < self.last[:, None], times[steps], np.nan)

    def expected(self) -> Array:
        """Return the cumulative hazard over each row's own follow-up."""
        stop, *start = (self.hazard(own[:, None])[0][:, 0] for own in self.design.follow_up[1:])
        return stop - start[0] if start else stop


def read_times(model: FittedModel, times: Any) -> tuple[Array, pd.Index]:
    """Return the times that were asked for as numbers, and as they were given."""
    assert model.spec.follow_up is not None
    if times is None:
        raise OptionError('type="survival" needs times=, in the units of the response.')
    given = pd.Index(times if pd.api.types.is_list_like(times) else [times], name="time")
    if not len(given):
        raise OptionError("times must hold at least one time.")
    return model.spec.follow_up.times[-1].encode(given), given


def baseline_table(model: FittedModel) -> pd.DataFrame:
    """Tabulate the cumulative hazard and the survival where the linear predictor is 0."""
    known, follow_up = baseline(model), model.spec.follow_up
    assert follow_up is not None
    hazard = np.exp(known["log_hazard"])
    columns = {"stratum": follow_up.stratum_names(known["strata"])} if follow_up.strata else {}
    times = follow_up.times[-1].decode(known["times"])
    return pd.DataFrame({**columns, "time": times, "hazard": hazard, "survival": np.exp(-hazard)})


def curves(subjects: Subjects, times: Any, level: float) -> pd.DataFrame:
    """Tabulate each row's survival; by default at every step of its baseline."""
    model, labels = subjects.model, subjects.labels[subjects.complete]
    assert model.spec.follow_up is not None
    if times is None:
        steps = baseline(model)["times"]
        used = np.unique(np.column_stack([subjects.first, subjects.last]), axis=0)
        numbers = np.unique(np.concatenate([steps[:0], *(steps[a:b] for a, b in used)]))
        shown = pd.Index(model.spec.follow_up.times[-1].decode(numbers))
    else:
        numbers, shown = read_times(model, times)
    if len(labels) * len(numbers) > 5e7:
        raise OptionError(f"The curves of {len(labels):,} rows are too many to hold; give times=.")
    columns = {name: own.ravel() for name, own in subjects.survival(numbers, level).items()}
    rows, places = np.divmod(np.arange(len(columns["fit"])), max(len(numbers), 1))
    keys = {"row": labels.to_flat_index()[rows], "time": shown[places]}
    return pd.DataFrame({**keys, "survival": columns.pop("fit"), **columns})


def as_times(model: FittedModel, numbers: Any) -> Any:
    """Turn a Series or a frame of numbers into dates or durations, if the times are such."""
    assert model.spec.follow_up is not None
    if not (time := model.spec.follow_up.times[-1]).is_time:
        return numbers
    if isinstance(numbers, pd.DataFrame):
        return numbers.apply(partial(as_times, model))
    known = pd.Series(time.decode(numbers.fillna(0.0).to_numpy()), name=numbers.name)
    return known.where(numbers.notna().to_numpy()).set_axis(numbers.index)


def chance_of_event(model: FittedModel, data: Any, extrapolate: str, unseen: str) -> pd.Series:
    """Return each row's chance of an event within its own follow-up."""
    if data is None:
        design, index = model.rows(None, "Prediction")
        complete = np.ones(design.rows, bool)
    else:
        read = replay_with_response(model, data, extrapolate, unseen)
        design, index, complete = read.design, read.index, read.complete
    rows = Subjects._placed(
        model, design, index, complete, design.follow_up[0], extrapolate == "linear"
    )
    return pd.Series(
        prediction.spread_out(complete, -np.expm1(-rows.expected())), index, name="fit"
    )


def residuals(model: FittedModel, data: Any, kind: str) -> pd.Series:
    """Compare each row's event with the number of events that the model expects of it."""
    design, index = model.rows(data, "A residual", weighted=False)
    if data is None:
        expected = RiskSets(design).expand(model.fitted_link).weight / design.prior_weights()
    else:
        expected = Subjects.followed(model, design, index).expected()
    values = design.response - expected
    if kind == "deviance":
        values = np.sign(values) * np.sqrt(
            (-2 * (values + xlogy(design.response, expected))).clip(0)
        )
    return pd.Series(values, index, name="resid")


class _Schoenfeld:
    """The events' residuals in each ordinary column and in each kept term's effect."""

    def __init__(self, model: FittedModel, data: Any) -> None:
        design, solution = model.rows(data, "A check of proportional hazards")[0], model.solution
        estimated, names = np.isfinite(solution.coefficients), np.array(model.spec.ordinary_names)
        effects = prediction.term_effects(model, design)
        self.terms = [
            (label, name, solution.coefficients[k])
            for label, start, stop in model.spec.ordinary_terms[1:]
            for k, name in enumerate(names[start:stop], start)
            if estimated[k]
        ]
        self.terms += [(label, label, 1.0) for label in model.labels[model.kept]]
        if not self.terms:
            raise OptionError(
                "The model has no effect whose hazards could fail to be proportional."
            )
        kept = [effects[label] for label in model.labels[model.kept]]
        x = np.column_stack([dense(design.ordinary[:, np.flatnonzero(estimated)[1:]]), *kept])
        self.units = x.std(axis=0) + 1e-300
        self.x = x = (x - x.mean(axis=0)) / self.units
        self.sets = sets = model.family.objective(design)  # type: ignore[attr-defined]
        self.hazards = sets.at(solution.linear_predictor(design))
        self.means = self.hazards.means(Matrix(x))
        self.scores = (x[sets.events] - self.means) * sets.observed[sets.events, None]
        self.times, self.dispersion = sets.times[sets.slots], solution.details["dispersion"]
        self.design = design

    def information(self, factors: Any = 1.0) -> Array:
        """Sum the events' information, each multiplied by its factor."""
        shares = self.sets.shares * factors
        weight = self.hazards.exposure(shares / self.hazards.totals)
        return (self.x.T * weight) @ self.x - (self.means.T * shares) @ self.means

    def progress(self) -> Array:
        """Return the share that has had the event before each event, by Kaplan and Meier."""
        design = self.design
        pooled = replace(
            design, weights=None, follow_up=(0 * design.follow_up[0], *design.follow_up[1:])
        )
        sets = RiskSets(pooled)
        logs = np.log1p(-1 / sets.at(np.zeros(design.rows)).totals.clip(1 + 1e-15))
        before = np.append(0.0, sets.by_slot(logs).cumsum())
        return -np.expm1(before[sets.last[self.sets.events] - 1])


def proportional_hazards(model: FittedModel, data: Any) -> pd.DataFrame:
    """Test each term for a trend of its effect in time, by Grambsch and Therneau's score test."""
    own = _Schoenfeld(model, data)
    trend = own.progress()
    trend -= trend.mean()
    plain, cross = np.linalg.pinv(own.information(), hermitian=True), own.information(trend)
    score = trend @ own.scores - cross @ plain @ own.scores.sum(axis=0)
    variance = (own.information(trend**2) - cross @ plain @ cross) * own.dispersion
    labels, rows = np.array([label for label, _, _ in own.terms]), []
    terms = {label: labels == label for label in labels.tolist()}
    for used in (*terms.values(), np.ones(len(labels), bool)):
        sizes, axes = np.linalg.eigh(variance[np.ix_(used, used)])
        known = sizes > 1e-9 * own.sets.shares.sum()
        statistic, df = np.sum((score[used] @ axes[:, known]) ** 2 / sizes[known]), int(known.sum())
        rows.append((statistic, df, chdtrc(df, statistic) if df else np.nan))
    index = pd.Index([*terms, "Global"], name="term", dtype=str)
    return pd.DataFrame(rows, index, ["statistic", "df", "p_value"])


def effects_in_time(model: FittedModel, data: Any, level: float) -> pd.DataFrame:
    """Estimate each coefficient, and each kept term's multiplier, within periods of time."""
    own = _Schoenfeld(model, data)
    assert model.spec.follow_up is not None
    count = int(np.clip(len(own.times) // _EVENTS, 1, _BINS))
    edges = np.unique(np.quantile(own.times, np.arange(1, count) / count, method="lower"))
    periods, (_, names, fitted) = edges.searchsorted(own.times), zip(*own.terms, strict=True)
    floor, reach, frames = 1e-3 * own.information(), bands.reach(np.inf, level), []
    for period in np.unique(periods):
        inside = periods == period
        covariance = np.linalg.pinv(own.information(inside) + floor, hermitian=True)
        effect = fitted + covariance @ own.scores[inside].sum(axis=0) / own.units
        se = np.sqrt(covariance.diagonal().clip(0) * own.dispersion) / own.units
        time = model.spec.follow_up.times[-1].decode(np.full(len(se), np.median(own.times[inside])))
        columns = {"effect": effect, "lower": effect - reach * se, "upper": effect + reach * se}
        frames.append(pd.DataFrame({"term": names, "time": time, **columns, "fitted": fitted}))
    return pd.concat(frames).sort_index(kind="stable").reset_index(drop=True)
