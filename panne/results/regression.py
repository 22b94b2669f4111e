"""The result of a regression."""

from collections.abc import Iterable
from functools import partial
from typing import Any

import pandas as pd

from panne.errors import OptionError
from panne.estimation import chosen_solution
from panne.model import groups, laws, residuals, responses
from panne.model.bins import binned_residuals, exposure
from panne.model.curves import Curve
from panne.model.scales import Ask, ratio_name
from panne.options import check_flag, check_integer
from panne.reporting.annotations import Figure
from panne.reporting.equation import Equation, equation
from panne.reporting.regression_summary import regression_summary
from panne.reporting.summary import Summary
from panne.results.base import Result
from panne.results.dependence import Dependence
from panne.results.production import Production
from panne.results.questions import Questions
from panne.results.statistics import FitStatistics


class RegressionResult(FitStatistics, Questions, Production, Dependence, classifies=False):
    """A fitted additive regression, of any family.

    Attributes
    ----------
    formula, method, nobs, converged, details
        See `Result`.
    """

    _CAPTIONS = {
        **Result._CAPTIONS,
        "Effects": "Each term's effect with a pointwise 95% band. The foot of a panel shows where "
        "the data lie, and any points around a curve are partial residuals.",
        "Random effects": "Each group's predicted deviation from the population.",
        "Diagnostics": "Under a right model the points scatter evenly around the dashed lines.",
    }

    def summary(
        self, *, exponentiate: bool = False, level: float = 0.95, sort: str = "formula"
    ) -> Summary:
        """Describe the model, its ordinary terms, its ``s()`` terms and its fit.

        Parameters
        ----------
        exponentiate : bool
            Give the ordinary coefficients as odds, rate or hazard ratios, with their limits.
        level : float
            Of those limits.
        sort : {"formula", "importance"}
            The order of the ``s()`` terms.
        """
        return regression_summary(self._model, exponentiate, level, sort)

    def predict(
        self,
        data: Any = None,
        type: str = "response",
        *,
        tau: Any = None,
        interval: str | None = None,
        level: float = 0.95,
        weights: Any = None,
        extrapolate: str = "hold",
        exclude: str | Iterable[str] | None = None,
        unseen: str = "warn",
    ) -> Any:
        """Predict for each row of `data`.

        Parameters
        ----------
        data : frame, optional
            By default the fitted rows. A Dask frame gives a lazy Dask result.
        type : str
            ``"response"`` is the mean. ``"terms"`` gives a column per term, which with the
            intercept add up to ``"link"``. ``"class"`` is the more probable outcome of a binomial
            response, and ``"probability"`` has a column for each. ``"quantile"`` is that of new
            responses. ``"cdf"`` and ``"z"`` place the response that `data` hold, as a share and as
            a z-score.
        tau : float or list of float, optional
            For ``type="quantile"``.
        interval : {"confidence", "prediction"}, optional
            An interval for the mean, or for a new response.
        level : float
        weights : str, float or array, optional
            The prior weights of the new responses, for a prediction interval. By default the
            column that held them in fitting. A Series is matched to a pandas frame by its index.
        extrapolate : {"hold", "linear", "raise"}
            What a curve does outside its fitted range. Linear, convex and concave terms always
            continue.
        exclude : str or list of str, optional
            Random effects and ``s()`` terms to take as zero, whose columns are then not needed.
            ``["(1 | g)"]`` gives the prediction for the population.
        unseen : {"warn", "raise"}
            A new group, or a new level of a shrunk term, has effect 0 and that term's variance.

        Returns
        -------
        Series or DataFrame
            With the index of `data`, and NaN where a needed value is missing. An interval has
            the columns ``fit``, ``se``, ``lower`` and ``upper``; ``se`` is that of the fit.
        """
        request = responses.Request(type, interval, level, weights, extrapolate, unseen)
        model = self._model if exclude is None else groups.without(self._model, exclude)
        if type in laws.TYPES or tau is not None:
            return laws.predict(model, data, request, tau)
        return responses.predict(model, data, request)

    @property
    def fittedvalues(self) -> pd.Series:
        """The fitted means of the rows used."""
        eta, index = self._model.fitted_link, self._model.rows()[1]
        return pd.Series(self.family.mean(eta), index, name="fitted", copy=True)

    @property
    def resid(self) -> pd.Series:
        """The response minus `fittedvalues`."""
        return self.residuals()

    def residuals(self, type: str = "response", *, data: Any = None) -> pd.Series:
        """Return the residuals of the fitted rows, or of `data`.

        Parameters
        ----------
        type : {"response", "deviance", "pearson", "working", "quantile"}
            Quantile residuals are standard normal under a right model, of any family.
        data : frame, optional
        """
        design, index = self._model.rows(data, "This residual", type not in ("response", "working"))
        eta = self._model.fitted_link if data is None else self.solution.linear_predictor(design)
        return pd.Series(residuals.residuals(self.solution, design, eta, type), index, name="resid")

    def partial_residuals(self, data: Any = None) -> pd.DataFrame:
        """Return each term's effect plus the working residual, for the fitted rows or `data`.

        A term for one level of ``by=`` has NaN in the rows of other levels.
        """
        design, index = self._model.rows(data, "A partial residual", weighted=False)
        return pd.DataFrame(residuals.partial_residuals(self._model, design), index)

    def binned_residuals(
        self, term: str, *, bins: int | None = None, level: float = 0.95, data: Any = None
    ) -> pd.DataFrame:
        """Average a term's partial residuals in bins that hold equal information.

        Parameters
        ----------
        term : str
            A curve or a factor.
        bins : int, optional
            By default up to 24, and fewer where events are rare.
        level : float
        data : frame, optional
            By default the fitted rows.

        Returns
        -------
        DataFrame
            The variable's mean, ``residual``, its limits ``lower`` and ``upper``, and ``rows``.
        """
        curve = Curve.named(Ask(self._model, level=level), term)
        return binned_residuals(curve, self._model.rows(data, "A binned residual")[0], bins)

    def exposure(self, term: str, *, bins: int = 30, data: Any = None) -> pd.DataFrame:
        """Total the exposure along a curve or a factor.

        A row's exposure is its weight, times the exponential of its offset under the log link.

        Parameters
        ----------
        term : str
        bins : int
            The most parts of the range; far outliers count in the outermost. Each level, or each
            of so few values, has its own.
        data : frame, optional
            By default the fitted rows.

        Returns
        -------
        DataFrame
            The variable at the middle of each bin, ``rows`` and ``exposure``.
        """
        curve = Curve.named(Ask(self._model), term)
        return exposure(curve, self._model.rows(data, "Exposure")[0], bins)

    def diagnostics(self, data: Any = None) -> pd.DataFrame:
        """Return the ``observed`` and ``fitted`` value and the quantile ``residual`` of each row.

        A quantile regression assumes no distribution, and has its plain residuals instead.
        """
        design, index = self._model.rows(data, "A diagnostic")
        eta = self._model.fitted_link if data is None else self.solution.linear_predictor(design)
        kind = "quantile" if self.family.has_distribution else "response"
        columns = {
            "observed": design.response,
            "fitted": self.family.mean(eta),
            "residual": residuals.residuals(self.solution, design, eta, kind),
            "weight": design.prior_weights(),
        }
        return pd.DataFrame(columns, index)

    def concurvity(self, data: Any = None, *, pairwise: bool = False) -> pd.DataFrame:
        """Say, from 0 to 1, how well the rest of the model can imitate each kept term.

        Parameters
        ----------
        data : frame, optional
            By default the fitted rows.
        pairwise : bool
            Give the share of each row's term that each column's term explains. Otherwise
            ``observed`` is the share of its variance that all the other terms explain, and
            ``worst`` the largest such share among the functions of its active nodes.
        """
        from panne.inference.concurvity import concurvity

        shares = concurvity(self._model.partitions(data, "Concurvity"), self.solution)
        labels, pairs = self._model.labels[self._model.kept], shares.pop("pairwise")
        return pd.DataFrame(pairs, labels, labels) if pairwise else pd.DataFrame(shares, labels)

    def selection_frequencies(
        self, resamples: int = 100, *, seed: int = 0, data: Any = None
    ) -> pd.Series:
        """Return the share of refits on resampled rows in which each ``s()`` term is kept.

        A refit that keeps a term only to adjust the ordinary terms does not count.
        """
        from panne.inference.resampling import selection_frequencies

        check_integer("resamples", resamples, 1, 10**6)
        check_integer("seed", seed, 0, 2**63)
        design = self._model.rows(data, "Resampling")[0]
        shares = selection_frequencies(design, partial(chosen_solution, self.call), resamples, seed)
        return pd.Series(shares, self._model.labels, name="frequency")

    def equation(self, term: str | None = None, *, digits: int = 6) -> Equation:
        """Write out the fitted model, or one term, with numbers to some significant digits.

        Coefficients whose summands nearly cancel, as powers of a year do, get more.
        """
        return equation(self._model, term, digits)

    def piecewise(self, term: str, *, extrapolate: str = "hold") -> Any:
        """Return a curve as a `scipy.interpolate.PPoly`, or a surface as an ``NdPPoly``.

        It equals the term's effect, before any ``by=``, for every x; see `predict` for
        `extrapolate`, which is ``"hold"`` or ``"linear"``.
        """
        from panne.model.polynomials import piecewise

        return piecewise(self._model, term, extrapolate)

    def plot(
        self,
        terms: str | Iterable[str] | None = None,
        *,
        reference: Any = None,
        centered: bool | None = None,
        residuals: bool | None = None,
        exposure: bool | None = None,
        level: float = 0.95,
        simultaneous: bool = False,
        scale: str = "link",
        sharey: bool = True,
        data: Any = None,
        ax: Any = None,
    ) -> Figure:
        """Plot `partial_dependence` of each term on a shared scale.

        Parameters
        ----------
        terms : str or list of str, optional
            Some terms, or ``"all"``; by default those that were kept, and ``ns()`` and ``bs()``.
        reference : value, level or mapping, optional
            The point to compare with; for several terms, a mapping from their variables.
        centered : bool, optional
            True centres each level's curve. By default they stand at their heights.
        residuals : bool, optional
            Whether to add `partial_residuals`; by default where they are in the response's units.
            Binary responses and rare events get `binned_residuals`.
        exposure : bool, optional
            Whether to draw `exposure` in place of the rug; by default if the model has weights,
            or an offset under the log link.
        level, simultaneous, scale
            As in `partial_dependence`. Ratios are drawn on a log axis.
        sharey : bool
            False gives each panel its own scale, which shows the shape of a weak effect.
        data : frame, optional
            The rows of the residuals, the exposure and the rug; by default the fitted ones.
        ax : Axes or sequence of Axes, optional
            One for each panel.
        """
        panels, draw = self._drawing(
            terms,
            reference,
            centered,
            residuals,
            exposure,
            level,
            simultaneous,
            scale,
            sharey,
            data,
        )
        return draw(panels, ax=ax)

    def _drawing(
        self,
        terms: Any,
        reference: Any = None,
        centered: bool | None = None,
        residuals: bool | None = None,
        exposure: bool | None = None,
        level: float = 0.95,
        simultaneous: bool = False,
        scale: str = "link",
        sharey: bool = True,
        data: Any = None,
    ) -> tuple[list[Any], Any]:
        """Return the panels of `plot`, and the function that draws them on some axes."""
        from panne.reporting.effect_plots import plot_effects
        from panne.reporting.regression_panels import Layout

        model, link = self._model, self.family.link
        ask, available = Ask(model, scale, level, simultaneous), model.has_rows or data is not None
        for name, value in (
            ("centered", centered),
            ("residuals", residuals),
            ("exposure", exposure),
        ):
            check_flag(name, True if value is None else value)
        if centered is False and reference is not None:
            raise OptionError("centered=False is for curves without reference=.")
        if residuals is None:
            residuals = available and scale == "link" and link == "identity" and reference is None
        if residuals and scale == "response":
            raise OptionError('Partial residuals are on the link scale; use scale="link".')
        if exposure is None:
            varies = self.call.weights is not None or (self.spec.has_offset and link == "log")
            unknown = (
                data is not None and self.call.weights is not None and not self.spec.weights_name
            )
            exposure = available and varies and not unknown
        rows = None
        if available or residuals or exposure:
            rows = model.rows(data, "Exposure" if exposure else "A partial residual", exposure)[0]
        layout = Layout(ask, rows, self._data, reference, centered, residuals, exposure)
        zero = scale != "response" or reference is not None
        label = self._axis_label(scale, reference is not None)
        draw = partial(plot_effects, label=label, zero=zero, share=sharey, ratio=scale == "ratio")
        return layout.panels(terms), draw

    def plot_difference(
        self,
        term: str,
        a: Any,
        b: Any,
        *,
        level: float = 0.95,
        simultaneous: bool = False,
        scale: str = "link",
        ax: Any = None,
    ) -> Figure:
        """Plot `difference`, and mark where its band excludes 0, or a ratio of 1.

        Parameters
        ----------
        term, a, b, level, simultaneous, scale
            As in `difference`. Only a simultaneous band keeps its level over all that is marked.
        ax : Axes, optional
        """
        from panne.reporting.effect_plots import plot_effects
        from panne.reporting.regression_panels import Layout

        panel = Layout(Ask(self._model, scale, level, simultaneous)).difference(term, a, b)
        label = self._axis_label(scale, True).replace("Effect on", "Difference in", 1)
        return plot_effects([panel], label, ax, ratio=scale == "ratio")

    def plot_nodes(self, terms: str | Iterable[str] | None = None, *, ax: Any = None) -> Figure:
        """Plot the weighted `nodes` that add up to each curve.

        Parameters
        ----------
        terms : str or list of str, optional
            By default every kept curve.
        ax : Axes or sequence of Axes, optional
            One for each panel.
        """
        from panne.reporting.node_plots import plot_nodes

        return plot_nodes(self._model, terms, self._axis_label("link"), ax)

    def plot_diagnostics(self, *, data: Any = None, ax: Any = None) -> Figure:
        """Plot `diagnostics` in four panels and, given a time or groups, `autocorrelation`.

        Parameters
        ----------
        data : frame, optional
            By default the fitted rows.
        ax : Axes or sequence of Axes, optional
            Up to five, for the first panels.
        """
        from panne.reporting.diagnostic_plots import plot_diagnostics

        data = self._model.collect_frame(data)
        table, serial = self.diagnostics(data), self._autocorrelation(data)
        return plot_diagnostics(table, serial, self.family, self.spec.response, ax)

    def _axis_label(self, scale: str, compared: bool = False) -> str:
        name, link, target = self.event or self.spec.response, self.family.link, self.family.target
        if scale == "ratio":
            return f"{ratio_name(self.family).capitalize()} for {name}"
        if scale == "response":
            return f"{f'Difference in {target}' if compared else target.capitalize()} of {name}"
        return f"Effect on {name}" + f" ({link} scale)" * (link != "identity")

    def _figures(self, data: Any) -> dict[str, Figure]:
        figures = self._model_figures(lambda terms: self.plot(terms, data=data))
        if any(own.ends is None for own in self.solution.random):
            figures["Random effects"] = self.plot_random_effects()
        if self._model.has_rows or data is not None:
            figures["Diagnostics"] = self.plot_diagnostics(data=data)
        return figures
