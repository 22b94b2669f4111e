"""scikit-learn estimators over `panne.fit`."""

import numbers
import re
from collections.abc import Mapping
from dataclasses import fields, is_dataclass, replace
from typing import Any, Self

import narwhals as nw
import numpy as np
import pandas as pd
from scipy.special import expit, log_softmax

try:
    from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
except ModuleNotFoundError as error:
    raise ImportError(
        'panne.sklearn needs scikit-learn; install it, or panne with its "sklearn" extra.'
    ) from error
from sklearn.utils import check_array, check_consistent_length, column_or_1d
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from panne.design.arrays import Array
from panne.design.frames import Table
from panne.errors import DataError, FormulaError, OptionError, suggest
from panne.estimation import make_call
from panne.fitting import fit
from panne.model.reasons import column_importance

__all__ = ["EXPECTED_FAILED_CHECKS", "GroupSAMClassifier", "PanneClassifier", "PanneRegressor"]

#: For ``check_estimator(..., expected_failed_checks=)``.
EXPECTED_FAILED_CHECKS = {
    "check_sample_weight_equivalence_on_dense_data": "A weight is not a count of rows: the "
    "number of rows enters the choice of λ, and a row stays whole in one fold."
}

_OPTION = "options__"
_SIDES = re.compile(r"\s*(?:(?:`(?P<quoted>[^`]+)`|(?P<name>[\w.]*))\s*~)?(?P<right>.*)", re.S)


class _Estimator(BaseEstimator):
    """What the estimators share: from X, y and a formula to the arguments of `fit`."""

    formula: str | None
    options: Any

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Return the parameters; if `deep`, each of the `options` too, as ``options__name``."""
        params = super().get_params(deep)
        if deep and is_dataclass(self.options) and not isinstance(self.options, type):
            names = [field.name for field in fields(self.options)]
            params |= {_OPTION + name: getattr(self.options, name) for name in names}
        return params

    def set_params(self, **params: Any) -> Self:
        """Set parameters. ``options__name`` changes one of the `options`, or of their defaults."""
        nested = [key for key in params if key.startswith(_OPTION)]
        changes = {key.removeprefix(_OPTION): params.pop(key) for key in nested}
        super().set_params(**params)
        if changes:
            method = getattr(self, "method", "panne")
            options = make_call("", method=method, options=self.options).options
            known = [field.name for field in fields(options)]
            for name in sorted(changes.keys() - known):
                raise OptionError(
                    f"method={method!r} has no option {name!r}.{suggest(name, known)}"
                )
            self.options = replace(options, **changes)
        return self

    @property
    def feature_importances_(self) -> Array:
        """The standard deviation of each column's effect on the link scale, as a share of all."""
        check_is_fitted(self)
        columns, sizes = Table(pd.DataFrame(columns=self._names())), np.zeros(self.n_features_in_)
        results = getattr(self, "models_", None) or [self.model_]
        for result in getattr(results[0], "predictors", {}).values() or results:
            own = column_importance(result._model)
            sizes[columns.locate(own)] += list(own.values())
        return sizes / (sizes.sum() or 1.0)

    @property
    def _keeps_gaps(self) -> bool:
        settings = vars(self)
        return settings.get("method", "panne") == "panne" and settings.get("missing") != "drop"

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = self._keeps_gaps
        return tags

    def _names(self) -> Any:
        return getattr(self, "feature_names_in_", [f"x{j}" for j in range(self.n_features_in_)])

    def _frame(self, X: Any, reset: bool = False) -> pd.DataFrame:
        """Return X as a frame, with its own names or else ``x0``, ``x1``, ..."""
        if not reset:
            check_is_fitted(self)
        if nw.dependencies.is_into_dataframe(X):
            validate_data(self, X, reset=reset, skip_check_array=True)
            if not isinstance(X, pd.DataFrame):
                table = Table(X)
                X = table.select(list(table.positions))
        else:
            finite = "allow-nan" if self._keeps_gaps else True
            checks = {"ensure_min_samples": 1 + reset, "ensure_all_finite": finite}
            X = pd.DataFrame(validate_data(self, X, reset=reset, **checks))
        return X.set_axis(self._names(), axis=1)

    def _target(self, y: Any, dtype: Any) -> Array:
        if y is None:
            name = type(self).__name__
            raise ValueError(f"{name} requires y to be passed, but the target y is None.")
        return column_or_1d(check_array(y, ensure_2d=False, dtype=dtype, input_name="y"), warn=True)

    def _fit(self, frame: pd.DataFrame, y: Array, weights: Any, default: str, **rest: Any) -> Any:
        weights = _per_row(weights, len(frame))
        check_consistent_length(frame, y, weights)
        text = default if self.formula is None else self.formula
        sides = _SIDES.fullmatch(text) if isinstance(text, str) else None
        if sides is None or "~" in re.sub("`[^`]*`", "", sides["right"]):
            raise FormulaError(
                f'formula must be a right side such as "s(a) + b", or have a plain name for y on '
                f"its left; got {text!r}. TransformedTargetRegressor transforms y."
            )
        # y takes the place of a column that the left side names, which would otherwise leak it.
        name = sides["quoted"] or sides["name"]
        if not name:
            name = next(n for n in ("y" + "_" * k for k in range(99)) if n not in frame.columns)
        data = frame.copy(deep=False)
        data[name] = y
        if weights is not None and not weights.any():
            raise DataError("Every sample weight is zero.")
        settings = self.get_params(deep=False) | rest
        settings.pop("class_weight", None)
        if self._keeps_gaps and settings["missing"] is None:  # every row must get a prediction
            settings["missing"] = "keep"
        settings["formula"] = f"`{name}` ~ {sides['right'].strip()}"
        return fit(data=data, weights=weights, **settings)


def _per_row(weights: Any, rows: int) -> Array | None:
    """Read `sample_weight` as scikit-learn does: by position, or one number for every row."""
    if weights is None:
        return None
    values = np.asarray(weights)
    return values if values.ndim else np.full(rows, values)


def _with_class_weight(class_weight: Any, y: Array, weights: Array | None) -> Array:
    """Reweigh the classes but keep the total, which stands for how much the data know."""
    classes, codes = np.unique(y, return_inverse=True)
    weights = np.ones(len(y)) if weights is None else weights.astype(float)
    totals = np.bincount(codes, weights)
    if isinstance(class_weight, Mapping):
        factors = compute_class_weight(dict(class_weight), classes=classes, y=y)
    elif isinstance(class_weight, str) and class_weight == "balanced":
        factors = np.divide(1, totals, out=np.zeros(len(totals)), where=totals > 0)
    else:
        raise OptionError(f'class_weight must be "balanced" or a mapping; got {class_weight!r}.')
    if not (np.isfinite(factors) & (factors >= 0)).all():
        raise OptionError(f"class_weight must be finite and not negative; got {class_weight!r}.")
    return weights * factors[codes] * (totals.sum() / (totals @ factors or 1.0))


def _with_lone_rows_halved(
    frame: pd.DataFrame, codes: Array, weights: Array | None
) -> tuple[pd.DataFrame, Array, Array | None]:
    """Split the only row of a class in two. A fold may leave one, and must still be fitted."""
    sizes = np.ones(len(codes)) if weights is None else weights
    lone = (np.bincount(codes, sizes != 0) == 1)[codes]
    if not lone.any():
        return frame, codes, weights
    rows = np.append(np.arange(len(codes)), np.flatnonzero(lone))
    return frame.iloc[rows], codes[rows], (sizes / (1 + lone))[rows]


def _complete(values: Any) -> Array:
    """Return predictions as an array; scikit-learn has no way to mark one as missing."""
    missing = np.asarray(pd.isna(values)).reshape(len(values), -1).any(axis=1).sum()
    if missing:
        raise DataError(
            f"X has missing values (NaN) in {missing:,} rows, which only the s() terms of "
            'method="panne" can take, and not with missing="drop". Impute them first.'
        )
    return np.array(values)


class PanneRegressor(RegressorMixin, _Estimator):
    """A sparse additive regression.

    Parameters
    ----------
    formula : str, optional
        Its right side, such as ``"s(a) + s(b) + f"``; by default ``s()`` of every column. The
        columns of an array are ``x0``, ``x1``, ...
    method, family, tau, scale, outliers, missing, criterion, interactions, functions, options
        As in `panne.fit`, but by default the gaps of every ``s()`` term are kept.

    Attributes
    ----------
    model_ : RegressionResult
    """

    def __init__(
        self,
        formula: str | None = None,
        *,
        method: str = "panne",
        family: Any = "gaussian",
        tau: float | None = None,
        scale: float | None = None,
        outliers: str | None = None,
        missing: str | None = None,
        criterion: str | None = None,
        interactions: int | str = 0,
        functions: Any = None,
        options: Any = None,
    ) -> None:
        self.formula, self.method, self.family, self.tau = formula, method, family, tau
        self.scale, self.outliers, self.missing = scale, outliers, missing
        self.criterion, self.interactions = criterion, interactions
        self.functions, self.options = functions, options

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit the model; `sample_weight` holds prior weights."""
        if self.method in ("groupsam", "sam", "groupspam"):
            raise OptionError(f"method={self.method!r} classifies; use GroupSAMClassifier.")
        frame, y = self._frame(X, reset=True), self._target(y, float)
        self.model_ = self._fit(frame, y, sample_weight, "s(.)")
        return self

    def predict(self, X: Any) -> Array:
        """Return the mean response, or the quantile."""
        frame = self._frame(X)
        return _complete(self.model_.predict(frame))


class _Classifier(ClassifierMixin, _Estimator):
    class_weight: Any

    def _codes(self, y: Any, weights: Any) -> tuple[Array, Array | None]:
        """Set `classes_` to those of the rows with some weight; return y's codes and weights."""
        y = self._target(y, None)
        check_classification_targets(y)
        weights = _per_row(weights, len(y))
        check_consistent_length(y, weights)
        if self.class_weight is not None:
            weights = _with_class_weight(self.class_weight, y, weights)
        self.classes_ = np.unique(y if np.shape(weights) != y.shape else y[weights != 0])
        if len(self.classes_) == 1:
            raise DataError("A classifier needs two classes or more, but y has one class.")
        return np.searchsorted(self.classes_, y).clip(0, len(self.classes_) - 1), weights

    def predict(self, X: Any) -> Array:
        """Return the classes."""
        values = self.decision_function(X)
        return self.classes_[
            (values > 0).astype(int) if values.ndim == 1 else values.argmax(axis=1)
        ]


class PanneClassifier(_Classifier):
    """A sparse additive logistic regression; with more than two classes, a multinomial one.

    `criterion`, `interactions` and the lasso's options need a path, which only a single predictor
    has. With them, each of several classes is fitted against the rest.

    Parameters
    ----------
    formula : str, optional
        As for `PanneRegressor`.
    missing, criterion, interactions, functions, options
        As for `PanneRegressor`.
    class_weight : mapping or "balanced", optional
        Multiplies the weights of each class's rows; only the ratios count.

    Attributes
    ----------
    classes_ : ndarray
    models_ : list of Result
        The binomial model of the second class, the `MultinomialResult` of the classes' positions
        in `classes_`, or a model of each class against the rest.
    """

    def __init__(
        self,
        formula: str | None = None,
        *,
        missing: str | None = None,
        criterion: str | None = None,
        interactions: int | str = 0,
        functions: Any = None,
        options: Any = None,
        class_weight: Any = None,
    ) -> None:
        self.formula, self.missing = formula, missing
        self.criterion, self.interactions = criterion, interactions
        self.functions, self.options, self.class_weight = functions, options, class_weight

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit the models; `sample_weight` holds prior weights."""
        frame, (codes, weights) = self._frame(X, reset=True), self._codes(y, sample_weight)
        options = make_call("", options=self.options).options
        needs_path = self.criterion or self.interactions or options.complete_search
        if len(self.classes_) > 2 and options.refine and not needs_path:
            rows = _with_lone_rows_halved(frame, codes, weights)
            self.models_ = [self._fit(*rows, "s(.)", family="multinomial")]
            return self
        events = range(len(self.classes_)) if len(self.classes_) > 2 else [1]
        self.models_ = [
            self._fit(frame, codes == event, weights, "s(.)", family="binomial") for event in events
        ]
        return self

    def decision_function(self, X: Any) -> Array:
        """Return the log-odds of the second of two classes, or each class's log probability."""
        frame = self._frame(X)
        values = _complete(np.column_stack([m.predict(frame, "link") for m in self.models_]))
        if len(self.classes_) == 2:
            return values[:, 0]
        if len(self.models_) == 1:
            return log_softmax(np.pad(values, ((0, 0), (1, 0))), axis=1)
        return log_softmax(-np.logaddexp(0, -values), axis=1)

    def predict_proba(self, X: Any) -> Array:
        """Return each class's probability."""
        values = self.decision_function(X)
        return expit(np.column_stack([-values, values])) if values.ndim == 1 else np.exp(values)


class GroupSAMClassifier(_Classifier):
    """A classifier that selects whole groups of variables.

    Parameters
    ----------
    formula : str, optional
        Its right side, such as ``"s(a, b, c) + s(d)"``. By default the `groups`, or else one
        group for every column.
    groups : mapping or list, optional
        The columns of each group, by name or position.
    method : {"groupsam", "sam", "groupspam"}
    functions, options
        As in `panne.fit`.
    class_weight : mapping or "balanced", optional
        Multiplies the weights of each class's rows; only the ratios count.

    Attributes
    ----------
    classes_ : ndarray
    model_ : ClassifierResult
    """

    def __init__(
        self,
        formula: str | None = None,
        *,
        groups: Any = None,
        method: str = "groupsam",
        functions: Any = None,
        options: Any = None,
        class_weight: Any = None,
    ) -> None:
        self.formula, self.groups, self.method = formula, groups, method
        self.functions, self.options, self.class_weight = functions, options, class_weight

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit the model; `sample_weight` weights each row's loss."""
        if self.method in ("panne", "panne-classic"):
            raise OptionError(f"method={self.method!r} is a regression; use PanneClassifier.")
        frame, (codes, weights) = self._frame(X, reset=True), self._codes(y, sample_weight)
        groups = self._named_groups(frame.columns)
        default = "s(.)" if self.groups is None else "."
        labels = pd.Categorical.from_codes(codes, self.classes_)
        self.model_ = self._fit(frame, labels, weights, default, groups=groups)
        return self

    def _named_groups(self, columns: pd.Index) -> Any:
        def name(member: Any) -> Any:
            if not isinstance(member, numbers.Integral):
                return member
            if not 0 <= int(member) < len(columns):
                raise OptionError(f"groups names column {member}, but X has {len(columns)}.")
            return columns[member]

        groups = self.groups
        if isinstance(groups, list | tuple | np.ndarray):
            groups = {f"group{j}": members for j, members in enumerate(groups)}
        if not isinstance(groups, Mapping):
            return groups
        return {
            key: [name(member) for member in (members if np.ndim(members) else [members])]
            for key, members in groups.items()
        }

    def decision_function(self, X: Any) -> Array:
        """Return the decision value of the second of two classes, or of each class."""
        frame = self._frame(X)
        return _complete(self.model_.predict(frame, "decision"))

    def predict_proba(self, X: Any) -> Array:
        """Return each class's probability, calibrated on held-out rows."""
        frame = self._frame(X)
        return _complete(self.model_.predict(frame, "probability"))
