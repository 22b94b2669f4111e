"""The results of models with several linear predictors: parameters, classes or quantiles."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from panne.errors import OptionError, check_choice
from panne.execution import generator
from panne.model import centiles, lookup, quantities
from panne.model.several import SeveralModel
from panne.persistence.archive import write_model
from panne.reporting.annotations import Figure
from panne.reporting.response_summary import response_summary
from panne.reporting.summary import Summary
from panne.results.availability import disable_attributes
from panne.results.predictor import PredictorResult
from panne.results.regression import RegressionResult
from panne.results.responses import Classes, Responses
from panne.results.statistics import FitStatistics


@disable_attributes("path", "at", "plot_path", "to_sql", "explain", "equation", "scale")
@disable_attributes(
    "relativities", "calibration", "variance_components", "concurvity", "selection_frequencies"
)
class SeveralResult(Responses, FitStatistics):
    """A fit with several linear predictors, whose names start the labels: ``sigma:s(x)``.

    Attributes
    ----------
    formula : str or list of str
    method, nobs, converged
        See `Result`.
    """

    _where = "for a model with several predictors as a whole; see its predictors"
    _CAPTIONS = {
        **PredictorResult._CAPTIONS,
        "Diagnostics": RegressionResult._CAPTIONS["Diagnostics"],
    }

    def __init__(self, model: SeveralModel, data: Any = None) -> None:
        super().__init__(model.stacked, data)
        self._several, self._tabled, self.call = model, model.stacked, model.call
        formula: Any = [self.call.formula, *(self.call.formulas or ())]
        self.formula = formula if self.call.formulas else formula[0]

    def __getstate__(self) -> dict[str, Any]:
        return {key: own for key, own in super().__getstate__().items() if key != "predictors"}

    @cached_property
    def predictors(self) -> dict[Any, RegressionResult]:
        """Each predictor as a result of its own, by its parameter, class or quantile."""
        names, parts = quantities.Quantity.of(self._tabled, "link").names, {}
        assert names is not None
        for name, part in zip(names.tolist(), self._several.parts, strict=True):
            parts[name] = (RegressionResult if self.call.taus else PredictorResult)(
                part, self._data
            )
            vars(parts[name])["_name"] = str(name)
        return parts

    def _owners(self, label: Any) -> list[tuple[RegressionResult, Any]]:
        """Find the predictor that a label starts with or, without one, all that have the term."""
        parts = sorted(self.predictors.items(), key=lambda item: -len(str(item[0])))
        for name, part in parts if isinstance(label, str) else ():
            if label.startswith(f"{name}:"):
                return [(part, label.removeprefix(f"{name}:"))]
        parts = list(self.predictors.items())
        having = [p for _, p in parts if isinstance(label, str) and lookup.has_term(p.spec, label)]
        return [(part, label) for part in having or [parts[0][1]]]

    def _ask(self, method: str, term: str, *arguments: Any, **options: Any) -> Any:
        owners = self._owners(term)
        tables = [getattr(part, method)(own, *arguments, **options) for part, own in owners]
        return self._combined(tables, owners[0][1] == term)

    def _combined(self, tables: list[pd.DataFrame], is_plain: bool) -> pd.DataFrame:
        names = quantities.Quantity.of(self._tabled, "link").names
        if not is_plain or names is None or names.name == "parameter":
            return tables[0]
        return quantities.labelled(tables, names[: len(tables)]).reset_index(drop=True)

    def partial_dependence(self, term: str, **options: Any) -> pd.DataFrame:
        """Tabulate a term's effect, with the options of `RegressionResult.partial_dependence`.

        A label such as ``"sigma:s(x)"`` names its predictor. A plain one is that of the first
        parameter with this term, or of every class or quantile, which a first column then names.
        """
        return self._ask("partial_dependence", term, **options)

    def derivative(self, term: str, **options: Any) -> pd.DataFrame:
        """Tabulate a curve's slope; see `partial_dependence` and `RegressionResult.derivative`."""
        return self._ask("derivative", term, **options)

    def difference(self, term: str, a: Any, b: Any, **options: Any) -> pd.DataFrame:
        """Tabulate one level's curve less another's; see `RegressionResult.difference`."""
        return self._ask("difference", term, a, b, **options)

    def summary(
        self, *, exponentiate: bool = False, level: float = 0.95, sort: str = "formula"
    ) -> Summary:
        """Describe the model as `RegressionResult.summary` does."""
        return response_summary(self._tabled, exponentiate, level, sort)

    def plot(
        self, terms: str | Iterable[str] | None = None, *, ax: Any = None, **options: Any
    ) -> Figure:
        """Plot the terms of all predictors, each predictor on a scale of its own.

        Parameters
        ----------
        terms : str or list of str, optional
            Labels, or ``"all"``; by default the kept terms. A plain label stands for that term in
            every predictor.
        ax : Axes or sequence of Axes, optional
            One for each panel.
        **options
            Those of `RegressionResult.plot`.
        """
        from panne.reporting import canvas

        chosen: dict[Any, Any] = {}
        if terms is None or terms == "all":
            parts = [part for part in self.predictors.values() if part.spec.terms]
            kept = [part for part in parts if part.selected or terms == "all"]
            chosen = dict.fromkeys(kept or parts or [*self.predictors.values()][:1], terms)
        for label in () if chosen else [terms] if isinstance(terms, str) else terms or ():
            for part, own in self._owners(label):
                chosen.setdefault(part, []).append(own)
        if not chosen:
            raise OptionError("There is no term to plot.")
        drawings = [part._drawing(own, **options) for part, own in chosen.items()]
        axes = canvas.make_axes(sum(len(panels) for panels, _ in drawings), ax)
        start = 0
        for part, (panels, draw) in zip(chosen, drawings, strict=True):
            named = [replace(own, title=f"{vars(part)['_name']}:{own.title}") for own in panels]
            draw(named, ax=axes[start : (start := start + len(panels))])
        return canvas.get_root_figure(axes[0])

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a model file for `panne.load`. It holds no code, and none of the fitted rows."""
        write_model(self._several, path)

    def _figures(self, data: Any) -> dict[str, Figure]:
        figures = {"Effects": self.plot(data=data)} if self.spec.terms else {}
        if self._model.has_rows or data is not None:
            figures["Diagnostics"] = self.plot_diagnostics(data=data)  # type: ignore[attr-defined]
        return figures


@disable_attributes("resid", "residuals")
class MultinomialResult(SeveralResult, Classes, kind="multinomial"):
    """A fitted model of classes. Its predictors are their log odds against the first class."""

    _TYPES = ("response", "probability", "class", "link", "terms")
    _CAPTIONS = {**SeveralResult._CAPTIONS, "Diagnostics": Classes._CLASS_CAPTION}


class _Centiles(SeveralResult):
    def centiles(
        self,
        variable: str | None = None,
        tau: Any = None,
        *,
        at: Mapping[str, Any] | None = None,
        points: int = 200,
        level: float = 0.95,
    ) -> pd.DataFrame:
        """Tabulate quantiles of the response along a column, with pointwise bands.

        Parameters
        ----------
        variable : str, optional
            By default the only column that the model needs.
        tau : list of float, optional
            By default 0.03, 0.1, 0.25, 0.5, 0.75, 0.9 and 0.97, or the fitted quantiles.
        at : mapping, optional
            A value for each other column that the model needs.
        points : int
        level : float

        Returns
        -------
        DataFrame
            The column, ``tau``, ``quantile``, ``se``, ``lower`` and ``upper``.
        """
        return centiles.centiles(self._tabled, variable, tau, at, points, level)

    def plot_centiles(
        self,
        variable: str | None = None,
        tau: Any = None,
        *,
        at: Mapping[str, Any] | None = None,
        level: float | None = None,
        data: Any = None,
        ax: Any = None,
    ) -> Figure:
        """Draw `centiles` as a chart.

        Parameters
        ----------
        variable, tau, at
            As in `centiles`.
        level : float, optional
            Draw bands at this level.
        data : frame, optional
            The rows to show, by default the fitted ones; of them, those with the levels of `at`.
        ax : Axes, optional
        """
        from panne.reporting.response_plots import plot_centiles

        table = self.centiles(variable, tau, at=at, level=0.95 if level is None else level)
        points = centiles.points(self._tabled, self._data if data is None else data, table, at)
        return plot_centiles(table, points, self.spec.response, level is not None, ax)


@disable_attributes("cov_params", "draws", "llf", "aic", "bic", "deviance", "resid", "residuals")
@disable_attributes("null_deviance", "deviance_explained", "rsquared", "rsquared_adj")
class QuantilesResult(_Centiles, kind="quantiles"):
    """Several quantile regressions, whose predictions are put in order in each row."""

    _TYPES = ("response", "link", "quantile", "terms")
    _CAPTIONS = {
        **SeveralResult._CAPTIONS,
        "Diagnostics": "Under a right model each quantile's shares scatter around the dashed line.",
    }

    def diagnostics(self, data: Any = None) -> pd.DataFrame:
        """Compare each row's response with each of its predicted quantiles.

        Parameters
        ----------
        data : frame, optional
            By default the fitted rows.

        Returns
        -------
        DataFrame
            ``tau``, ``observed``, ``fitted``, their difference ``residual``, and ``weight``, with
            one row for each quantile and row of the data.
        """
        design, index = self._tabled.rows(data, "A diagnostic")
        rows = quantities.Rows.of_design(self._tabled, design, index, np.ones(design.rows, bool))
        y, weights = design.response, design.prior_weights()
        tables = [
            pd.DataFrame(
                {"observed": y, "fitted": fitted, "residual": y - fitted, "weight": weights}, index
            )
            for fitted in np.sort(rows.eta, axis=0)  # rearranged, as in predict
        ]
        return quantities.labelled(tables, quantities.Quantity.of(self._tabled, "link").names)

    def plot_diagnostics(self, *, data: Any = None, ax: Any = None) -> Figure:
        """Plot the share of responses below each quantile of `diagnostics`, a panel for each."""
        from panne.reporting.diagnostic_plots import plot_quantile_calibration

        return plot_quantile_calibration(self.diagnostics(data), self.spec.response, ax)


@disable_attributes("null_deviance", "deviance_explained", "rsquared", "rsquared_adj")
class DistributionResult(_Centiles, kind="distribution"):
    """A fitted distribution, with a linear predictor for each parameter."""

    _TYPES = ("response", "parameters", "link", "terms", "quantile", "cdf", "z")

    @property
    def resid(self) -> pd.Series:
        """The response minus `fittedvalues`."""
        return self.residuals()

    def residuals(self, type: str = "response", *, data: Any = None) -> pd.Series:
        """Return ``"response"`` or ``"quantile"`` residuals of the fitted rows, or of `data`.

        Quantile residuals are z-scores, and standard normal under a right model.
        """
        check_choice("type", type, ("response", "quantile"))
        table = self.diagnostics(data)
        values = table["residual"] if type == "quantile" else table["observed"] - table["fitted"]
        return values.rename("resid")

    def diagnostics(self, data: Any = None) -> pd.DataFrame:
        """Return the ``observed`` and ``fitted`` value and quantile ``residual`` of each row."""
        design, index = self._tabled.rows(data, "A diagnostic")
        rows = quantities.Rows.of_design(self._tabled, design, index, np.ones(design.rows, bool))
        at, y = quantities.distribution(self._tabled, rows.eta), design.response
        scores = quantities.normal_scores(at, y, generator().random(len(y)))
        columns = {"observed": y, "fitted": at.mean(), "residual": scores}
        return pd.DataFrame({**columns, "weight": design.prior_weights()}, index)

    def plot_diagnostics(self, *, data: Any = None, ax: Any = None) -> Figure:
        """Plot `diagnostics` in four panels, as `RegressionResult.plot_diagnostics` does."""
        from panne.reporting.diagnostic_plots import plot_diagnostics

        family = self._several.parts[0].family
        return plot_diagnostics(self.diagnostics(data), None, family, self.spec.response, ax)
