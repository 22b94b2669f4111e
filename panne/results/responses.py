"""What the results of ordinal models and of models with several predictors have in common."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, ClassVar

import pandas as pd

from panne.errors import check_choice
from panne.model import class_shares, contrasts, marginal, quantities
from panne.model.scales import Ask
from panne.model.stacking import Stacked
from panne.reporting.annotations import Figure
from panne.results.base import Result


class Responses(Result):
    """Predictions, contrasts and draws of what the predictors give together."""

    _TYPES: ClassVar[tuple[str, ...]]
    _tabled: Stacked

    def predict(
        self,
        data: Any = None,
        type: str = "response",
        *,
        tau: Any = None,
        interval: str | None = None,
        level: float = 0.95,
        extrapolate: str = "hold",
        unseen: str = "warn",
    ) -> Any:
        """Predict for each row of `data`.

        Parameters
        ----------
        data : frame, optional
            By default the fitted rows.
        type : str
            ``"response"`` is the mean, each class's ``"probability"``, or each fitted quantile;
            ``"class"`` is the likeliest class. ``"parameters"`` and ``"link"`` give a column for
            each predictor, and ``"terms"`` for each term. ``"quantile"`` takes `tau`. ``"cdf"``
            and ``"z"`` place the response that `data` hold, as a share and as a z-score.
        tau : float or list of float, optional
        interval : {"confidence", "prediction"}, optional
            An interval for the value, or for a new response.
        level, extrapolate, unseen
            As in `RegressionResult.predict`.

        Returns
        -------
        Series or DataFrame
            With the index of `data`. An interval has the columns ``fit``, ``se``, ``lower`` and
            ``upper``; where there are several values, each has these under it.
        """
        check_choice("type", type, self._TYPES)
        return quantities.predict(
            self._tabled, data, type, tau, interval, level, extrapolate, unseen
        )

    @property
    def fittedvalues(self) -> Any:
        """What `predict` gives the fitted rows."""
        return self.predict()

    def contrast(
        self,
        a: Any,
        b: Any,
        scale: str = "link",
        *,
        average: bool = False,
        level: float = 0.95,
        simultaneous: bool = False,
        seed: int = 0,
        extrapolate: str = "hold",
    ) -> pd.DataFrame:
        """Compare rows as `RegressionResult.contrast` does.

        The ``"response"`` scale is that of `predict`. The others are those of ``mu``, or of each
        class or quantile, which a first column then names.
        """
        options: dict[str, Any] = {"a": a, "b": b, "average": average, "extrapolate": extrapolate}
        return self._asked(partial(contrasts.contrast, **options), scale, level, simultaneous, seed)

    def marginal_effects(
        self,
        variable: str | Sequence[str] | None = None,
        by: str | Sequence[str] | None = None,
        *,
        step: Any = None,
        scale: str = "response",
        data: Any = None,
        weights: Any = None,
        level: float = 0.95,
        simultaneous: bool = False,
        seed: int = 0,
    ) -> pd.DataFrame:
        """Average a column's effect as `RegressionResult.marginal_effects` does.

        The scales are those of `contrast`.
        """
        data = self._model.collect_frame(data, by, weights)
        options = {"names": variable, "by": by, "step": step, "fitted": self._data, "data": data}
        question = partial(marginal.marginal_effects, **options, weights=weights)
        return self._asked(question, scale, level, simultaneous, seed)

    def _asked(
        self, question: Callable[[Ask], pd.DataFrame], scale: str, *options: Any
    ) -> pd.DataFrame:
        model = self._tabled
        if scale == "response":
            return quantities.for_each_value(model, question, *options)
        if model.family.name != "multinomial" and not model.call.taus:
            return question(Ask(model.parts[0], scale, *options))
        tables = [question(Ask(part, scale, *options)) for part in model.parts]
        return quantities.labelled(tables, quantities.Quantity.of(model, "link").names)

    def draws(
        self,
        data: Any = None,
        n: int = 1000,
        seed: int = 0,
        type: str = "response",
        *,
        extrapolate: str = "hold",
    ) -> pd.DataFrame:
        """Draw from the posterior, jointly for all rows and predictors.

        The parameters are those of `RegressionResult.draws`. Where a row has several values, the
        columns name the class or the parameter, and under it the draw.
        """
        return quantities.draws(self._tabled, data, n, seed, type, extrapolate)


class Classes(Responses):
    """A model of classes or grades."""

    _CLASS_CAPTION = "Under a right model each class's shares scatter around the dashed line."

    @property
    def classes(self) -> list[Any]:
        """The classes, or the grades from the lowest."""
        return list(self._tabled.parts[0].spec.classes or ())

    def diagnostics(self, data: Any = None) -> pd.DataFrame:
        """Compare each class's share with its probability, in bands of that probability.

        Returns
        -------
        DataFrame
            ``class``, the band's ``rows``, the ``expected`` and the ``actual`` share, and the
            latter's ``lower`` and ``upper`` 95 % limits.
        """
        return class_shares.class_shares(self._tabled, data)

    def plot_diagnostics(self, *, data: Any = None, ax: Any = None) -> Figure:
        """Plot `diagnostics`, a panel for each class."""
        from panne.reporting.response_plots import plot_class_calibration

        return plot_class_calibration(self.diagnostics(data), self.spec.response, ax)
