"""Functions of several predictors, such as a probability or a quantile, and their errors."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from operator import add
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import logit, ndtri

from panne.design.arrays import Array, Design
from panne.design.spec import Replayed
from panne.errors import OptionError, check_choice
from panne.estimation import read_taus
from panne.execution import generator
from panne.families.distributions import DISTRIBUTIONS, Distribution, Multinomial
from panne.families.distributions.distribution import INVERSES
from panne.families.ordinal import Graded
from panne.inference import bands
from panne.inference.errors import Errors
from panne.inference.linear import Linear, scatter
from panne.model import omitted, prediction
from panne.model.contrasts import as_table
from panne.model.extrapolation import check_range
from panne.model.fitted import FittedModel
from panne.model.scales import Ask
from panne.model.stacking import Stacked
from panne.options import check_integer

_MOST_VALUES = 10**9
_ENTRIES = 1 << 22  # in a temporary array
_LINKS: dict[str, tuple[Callable[..., Any], Callable[..., Any]]] = {
    "identity": (np.asarray, np.ones_like),
    "log": (np.log, np.asarray),
    "logit": (logit, lambda p: p * (1 - p)),
}


def distribution(model: Stacked, eta: Sequence[Array]) -> Distribution:
    """Return the distribution of the response at some values of the predictors."""
    if model.family.name == "ordinal":
        return Graded(eta)
    kind = DISTRIBUTIONS[model.family.name]
    return kind([0 * eta[0], *eta] if kind is Multinomial else eta)


@dataclass(frozen=True, eq=False)
class Quantity:
    """Some values that the predictors give each row.

    Attributes
    ----------
    function : callable
        From the predictors to a list of the values.
    links : list of str
        For each value, the scale on which its error is close to normal.
    names : Index or None
        None for a single value.
    """

    model: Stacked
    function: Callable[[list[Array]], Any]
    links: list[str]
    names: pd.Index | None = None

    @classmethod
    def of(cls, model: Stacked, type: str, tau: Any = None, y: Any = None) -> Quantity:
        """Look up a `type` of prediction; `y` are the responses of a ``"cdf"`` or ``"z"``."""
        at, parts = partial(distribution, model), model.parts
        if model.call.taus:  # sorting never moves the curves away from the true ones
            taus = pd.Index(model.call.taus, name="tau")
            return cls(model, partial(np.sort, axis=0), ["identity"] * len(taus), taus)
        classes = pd.Index(parts[0].spec.classes or (), name="class", tupleize_cols=False)
        links = {} if len(classes) else DISTRIBUTIONS[model.family.name].links
        names = pd.Index(list(links), name="parameter") if links else classes[1:]
        if type == "link":
            return cls(model, list, ["identity"] * len(names), names)
        if type == "parameters":
            return cls(model, lambda eta: at(eta).parameters, list(links.values()), names)
        if type == "cdf":
            return cls(model, lambda eta: [at(eta).cdf(y)], ["logit"])
        if type == "z":
            return cls(model, lambda eta: [normal_scores(at(eta), y, 0.5)], ["identity"])
        if type == "quantile":
            shares = read_taus(tau if pd.api.types.is_list_like(tau) else [tau])
            names = pd.Index(shares, name="tau") if pd.api.types.is_list_like(tau) else None
            own = [links.get("mu", "identity")] * len(shares)
            return cls(model, lambda eta: list(map(at(eta).quantile, shares)), own, names)
        if len(classes):
            return cls(model, lambda eta: at(eta).parameters, ["logit"] * len(classes), classes)
        return cls(model, lambda eta: [at(eta).mean()], [links["mu"]])

    def __call__(self, eta: list[Array]) -> Array:
        """Return a row for each value, and a column for each row of the data."""
        with np.errstate(all="ignore"):
            return np.array(self.function(eta), float).reshape(len(self.links), -1)

    def slopes(self, eta: list[Array]) -> list[Array]:
        """Differentiate the values with respect to each predictor."""
        if self.model.call.taus:
            order = np.argsort(eta, axis=0, kind="stable")
            return [1.0 * (order == k) for k in range(len(eta))]
        slopes, at = [], distribution(self.model, eta)
        for k, own in enumerate(eta):
            step = 1e-5 * at.parameters[1] + 1e-11 * np.abs(own) if at.is_location(k) else 1e-5
            low, high = own - step, own + step
            below, above = (self([*eta[:k], end, *eta[k + 1 :]]) for end in (low, high))
            slopes.append(np.nan_to_num((above - below) / (high - low)))
        return slopes


def normal_scores(at: Distribution, y: Array, jitter: Any) -> Array:
    """Return z-scores; those of whole numbers lie a share `jitter` of the way down their step."""
    share = at.cdf(y)
    share = share - jitter * (share - at.cdf(y - 1)) if at.is_discrete else share
    return ndtri(share.clip(1e-15, 1 - 1e-15))


def _linearised(parts: Sequence[Linear], slopes: Sequence[Array], value: int) -> Linear:
    pairs = [(part, own[value]) for part, own in zip(parts, slopes, strict=True)]
    used = [pair for pair in pairs if pair[1].any()] or pairs[:1]
    return reduce(add, (part.scaled(factors) for part, factors in used))


@dataclass(frozen=True)
class AskOf(Ask):
    """A question about one value of a `Quantity`, in place of the mean."""

    quantity: Any = None
    value: int = 0

    def check_scale(self) -> None:
        """Take the quantity as the scale."""

    @property
    def is_curved(self) -> bool:
        return True

    def errors(self, linear: Linear, **options: Any) -> Errors:
        rest = partial(self.quantity.model.in_part, omitted.in_question)
        return super().errors(linear, **{"omitted": rest, **options})

    def between(self, first: Linear, second: Linear, extend: bool = False) -> tuple[Array, Linear]:
        sides = []
        for linear in (first, second):
            parts = self.quantity.model.split(linear)
            eta = [part.value(self.model.solution, extend) for part in parts]
            slopes = self.quantity.slopes(eta)
            sides.append((self.quantity(eta)[self.value], _linearised(parts, slopes, self.value)))
        return sides[0][0] - sides[1][0], sides[0][1] - sides[1][1]


def for_each_value(
    model: Stacked, question: Callable[[Ask], pd.DataFrame], *options: Any
) -> pd.DataFrame:
    """Put a question to the mean, or to each class's probability or each quantile."""
    quantity = Quantity.of(model, "response")
    asks = [AskOf(model, "response", *options, quantity, k) for k in range(len(quantity.links))]  # type: ignore[call-arg]
    return labelled(list(map(question, asks)), quantity.names)


def labelled(tables: list[pd.DataFrame], names: pd.Index | None) -> pd.DataFrame:
    """Stack tables, with a first column that tells them apart."""
    if names is None:
        return tables[0]
    table = pd.concat(tables)
    table.insert(0, names.name, names.repeat([len(own) for own in tables]), allow_duplicates=True)
    return table


def replay_with_response(model: FittedModel, data: Any, extrapolate: str, unseen: str) -> Replayed:
    """Read rows as a prediction does, with their responses but without their weights."""
    check_choice("extrapolate", extrapolate, prediction.EXTRAPOLATIONS)
    spec, functions = replace(model.spec, weights_name=None), model.call.functions
    read = spec.replay(data, terms=model.kept, response=True, functions=functions)
    check_range(model, read, extrapolate)
    model.check_unseen(read, unseen)
    return read


class Rows(NamedTuple):
    """The rows of a prediction, and their predictors."""

    model: Stacked
    design: Design
    labels: pd.Index
    complete: Array
    parts: list[Linear]
    eta: list[Array]
    extend: bool

    @classmethod
    def of(
        cls,
        model: Stacked,
        data: Any,
        extrapolate: str = "hold",
        unseen: str = "warn",
        response: bool = False,
    ) -> Rows:
        """Read the fitted rows, or what the kept terms need of others."""
        if data is None:
            design, index = model.rows(None, "Prediction")
            return cls.of_design(model, design, index, np.ones(design.rows, bool))
        reader = replay_with_response if response else prediction.replay
        read = reader(model, data, extrapolate, unseen)
        return cls.of_design(model, read.design, read.index, read.complete, extrapolate == "linear")

    @classmethod
    def of_design(
        cls, model: Stacked, design: Design, index: pd.Index, complete: Array, extend: bool = False
    ) -> Rows:
        parts = model.split(Linear.of_rows(design, model.kept))
        eta = [part.value(model.solution, extend) for part in parts]
        return cls(model, design, index, complete, parts, eta, extend)

    def errors(self, linear: Linear) -> Errors:
        rest = partial(omitted.in_prediction, self.model)
        return Errors(self.model.solution, linear, rest, self.extend)

    def unread(self) -> Array:
        """Return the variance of what each predictor's dropped terms may hold."""
        model = self.model
        sizes = [c.omitted_variance * (c.basis is None) for c in model.solution.components]
        return np.array([sum(sizes[j] for j in place.terms) for place in model.places], float)

    def _errors_of(self, slopes: Array) -> Array:
        """Return the standard errors of values with these slopes: by predictor, value and row."""
        count, size, root = len(self.parts), self.design.rows, self.model.root
        own = np.array([self.errors(part).se if size else np.zeros(0) for part in self.parts])
        own = np.hypot(own, np.sqrt(self.unread())[:, None])
        scaled = (slopes * own[:, None]).transpose(2, 1, 0)
        if self.model.call.taus:  # each value has one predictor
            return np.abs(scaled).sum(axis=2).T
        se, step = np.zeros(slopes.shape[1:]), max(_ENTRIES // (count * root.shape[1] + 1), 512)
        for rows in (slice(start, start + step) for start in range(0, size, step)):
            design = self.design.take(rows)
            shares = np.stack(
                [self.model.loadings(design, k, self.extend) for k in range(count)], 1
            )
            shares /= own.T[rows, :, None] + 1e-300
            correlations = shares @ shares.transpose(0, 2, 1)
            correlations[:, range(count), range(count)] = 1.0
            variances = np.sum(scaled[rows] @ correlations * scaled[rows], axis=2)
            se[:, rows] = np.sqrt(variances.clip(0)).T
        return se

    def with_limits(self, quantity: Quantity, level: float) -> dict[str, Array]:
        """Return a quantity with its standard errors and confidence limits, by the delta method."""
        fit, slopes = quantity(self.eta), quantity.slopes(self.eta)
        se = self._errors_of(np.array(slopes))
        lower, upper, reach = 0 * fit, 0 * fit, bands.multiplier(self.model.solution, level)
        for k, name in enumerate(quantity.links):
            (link, slope), inverse = _LINKS[name], INVERSES[name]
            with np.errstate(all="ignore"):
                centre, width = link(fit[k]), np.nan_to_num(reach * se[k] / slope(fit[k]), posinf=0)
                lower[k], upper[k] = inverse(centre - width), inverse(centre + width)
        return {"fit": fit, "se": se, "lower": lower, "upper": upper}

    def for_responses(self, level: float) -> dict[str, Array]:
        """Return limits for new responses, which the error of each end moves outwards."""
        ends = Quantity.of(self.model, "quantile", [(1 - level) / 2, 0.5, (1 + level) / 2])
        if distribution(self.model, self.eta).is_discrete:
            low, _, high = ends(self.eta)
            return {"lower": low[None], "upper": high[None]}
        link, inverse = _LINKS[ends.links[0]][0], INVERSES[ends.links[0]]
        with np.errstate(all="ignore"):
            found = {name: link(own) for name, own in self.with_limits(ends, level).items()}
            fit, middle = found["fit"][::2], found["fit"][1]
            down, up = np.hypot(fit - middle, np.nan_to_num(found["upper"][::2] - fit))
        return {"lower": inverse(middle - down)[None], "upper": inverse(middle + up)[None]}


def as_frame(
    columns: dict[str, Array], names: pd.Index | None, complete: Array, index: pd.Index
) -> Any:
    """Lay out arrays that have a row for each value: the ``fit``, and any errors and limits."""
    full = {key: prediction.spread_out(complete, own.T) for key, own in columns.items()}
    if names is None:
        table = pd.DataFrame({key: own[:, 0] for key, own in full.items()}, index)
    else:
        table = pd.DataFrame(
            np.hstack(list(full.values())), index, pd.MultiIndex.from_product([list(full), names])
        )
    if len(full) > 1:
        return table
    return table["fit"] if names is None else table.set_axis(names, axis=1)


def predict(
    model: Stacked,
    data: Any,
    type: str,
    tau: Any,
    interval: str | None,
    level: float,
    extrapolate: str,
    unseen: str,
) -> Any:
    """Answer a request for a `type` that the model has."""
    prediction.check_level(level)
    if (tau is None) == (type == "quantile" and not model.call.taus):
        raise OptionError('tau= and type="quantile" of a distribution go together.')
    rows = Rows.of(model, data, extrapolate, unseen, type in ("cdf", "z"))
    if type == "terms":
        if interval is not None:
            raise OptionError('There is no interval for type="terms"; see partial_dependence.')
        effects = prediction.term_effects(model, rows.design, rows.extend)
        effects = {name: own for name, own in effects.items() if name not in model.intercepts}
        names, values = pd.Index(list(effects), dtype=str), np.array(list(effects.values()))
        values = values.reshape(len(names), rows.design.rows)
        return as_frame({"fit": values}, names, rows.complete, rows.labels)
    quantity, spec = Quantity.of(model, type, tau, rows.design.response), model.parts[0].spec
    is_label = spec.classes is not None and type in ("class", "quantile")
    if interval is None:
        values = quantity(rows.eta)
        if not is_label:
            return as_frame({"fit": values}, quantity.names, rows.complete, rows.labels)
        codes = [values.argmax(axis=0)] if type == "class" else values
        labels = [
            prediction.label_rows(spec.decode_classes(own), rows.complete, rows.labels)
            for own in codes
        ]
        if type == "class" or quantity.names is None:
            return labels[0]
        return pd.concat(labels, axis=1).set_axis(quantity.names, axis=1)
    check_choice("interval", interval, ("confidence", "prediction"))
    has_law = spec.classes is None and not model.call.taus
    is_stepped = type == "quantile" and has_law and distribution(model, rows.eta).is_discrete
    if (
        is_label
        or is_stepped
        or (interval == "prediction" and not (has_law and type == "response"))
    ):
        raise OptionError(f'This model has no {interval} interval for type="{type}".')
    columns = rows.with_limits(quantity, level)
    if interval == "prediction":
        columns |= rows.for_responses(level)
    elif model.call.taus:
        columns |= {name: np.sort(columns[name], axis=0) for name in ("lower", "upper")}
    return as_frame(columns, quantity.names, rows.complete, rows.labels)


def draws(
    model: Stacked, data: Any, n: int, seed: int, type: str, extrapolate: str
) -> pd.DataFrame:
    """Draw all predictors jointly, and return what they make of each row."""
    check_choice("type", type, ("response", "link", "observation"))
    check_integer("n", n, 1, 10**7)
    check_integer("seed", seed, 0, 2**63)
    rows = Rows.of(model, None if data is None else as_table(data).data, extrapolate)
    count, size, stream = len(rows.parts), rows.design.rows, generator(seed)
    if count * size * n > _MOST_VALUES:
        raise OptionError(f"{n:,} draws of {size:,} rows are too many to hold; ask for fewer.")
    own, shape = np.arange(size), (count * size, size)
    places = [scatter(np.ones(size), own + k * size, own, shape) for k in range(count)]
    errors = rows.errors(reduce(add, map(Linear.mixed, rows.parts, places, strict=True)))
    values = np.repeat(
        np.sqrt(rows.unread())[:, None] * stream.standard_normal((count, n)), size, 0
    )
    for where, columns, block in errors.draws(n, stream) if size else ():
        values[where, columns] += block
    eta = list((values + np.concatenate(rows.eta)[:, None]).reshape(count, -1))
    numbers, complete, index = pd.RangeIndex(n, name="draw"), rows.complete, rows.labels
    if type == "observation":
        drawn = distribution(model, eta).quantile(stream.random(size * n)).reshape(size, n)
        if (spec := model.parts[0].spec).classes is None:
            return as_frame({"fit": drawn.T}, numbers, complete, index)
        labels = [prediction.label_rows(spec.decode_classes(c), complete, index) for c in drawn.T]
        return pd.concat(labels, axis=1).set_axis(numbers, axis=1)
    quantity = Quantity.of(model, type)
    drawn = quantity(eta).reshape(len(quantity.links), size, n).transpose(0, 2, 1).reshape(-1, size)
    names = (
        numbers if quantity.names is None else pd.MultiIndex.from_product([quantity.names, numbers])
    )
    return pd.DataFrame(prediction.spread_out(complete, drawn.T), index, names)
