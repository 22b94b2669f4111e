"""The result of a Cox model."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from panne.errors import OptionError, check_choice
from panne.estimation import read_taus
from panne.families.cox import RiskSets
from panne.inference.concordance import concordance
from panne.model import survival
from panne.model.baseline import baseline
from panne.model.contrasts import as_table
from panne.model.prediction import check_level
from panne.model.quantities import as_frame
from panne.reporting.annotations import Figure
from panne.results.predictor import BaselineResult


class SurvivalResult(BaselineResult, kind="cox"):
    """A fitted Cox model. Its link scale is the log hazard, against that of the average row."""

    _CAPTIONS = {
        **BaselineResult._CAPTIONS,
        "Diagnostics": "Each effect within periods of time. Under proportional hazards the points "
        "scatter around the dashed lines.",
    }

    def predict(  # type: ignore[override]
        self,
        data: Any = None,
        type: str = "response",
        *,
        times: Any = None,
        tau: Any = None,
        interval: str | None = None,
        level: float = 0.95,
        extrapolate: str = "hold",
        exclude: str | Iterable[str] | None = None,
        unseen: str = "warn",
    ) -> Any:
        """Predict for each row of `data`.

        Parameters
        ----------
        data : frame, optional
            By default the fitted rows.
        type : {"response", "link", "terms", "survival", "quantile", "cdf"}
            The hazard relative to the average row's, its logarithm, or that by term; the chance of
            no event up to each of `times`; the time by which a share `tau` has had the event,
            missing if the fitted follow-up ends before; or the chance of an event within the
            row's own follow-up.
        times, tau : value or list, optional
        interval : {"confidence"}, optional
            For the first two types and for survival.
        level, extrapolate, exclude, unseen
            As in `RegressionResult.predict`.

        Returns
        -------
        Series or DataFrame
            With a column for each time, or each of a list `tau`. An interval's columns are
            ``fit``, ``se``, ``lower`` and ``upper``, each with the times under it.
        """
        check_choice("type", type, ("response", "link", "terms", "survival", "quantile", "cdf"))
        if interval is not None:
            check_choice("interval", interval, ("confidence",))
        if (times is not None and type != "survival") or (tau is None) == (type == "quantile"):
            raise OptionError('times= goes with type="survival", and tau= with type="quantile".')
        if type in ("response", "link", "terms"):
            options = {"extrapolate": extrapolate, "exclude": exclude, "unseen": unseen}
            return super().predict(data, type, interval=interval, level=level, **options)  # type: ignore[arg-type]
        check_level(level)
        if exclude is not None or (interval and type != "survival"):
            raise OptionError(
                f'type="{type}" takes no {"interval" if exclude is None else "exclude"}.'
            )
        model = self._model
        if type == "cdf":
            return survival.chance_of_event(model, data, extrapolate, unseen)
        rows = survival.Subjects.of(model, data, extrapolate, unseen)
        if type == "quantile":
            is_list = pd.api.types.is_list_like(tau)
            shares = np.array(read_taus(tau if is_list else [tau]))
            names = pd.Index(shares, name="tau") if is_list else None
            found = as_frame({"fit": rows.quantiles(shares).T}, names, rows.complete, rows.labels)
            return survival.as_times(model, found)
        numbers, names = survival.read_times(model, times)
        columns = rows.survival(numbers, level if interval else None)
        return as_frame({k: own.T for k, own in columns.items()}, names, rows.complete, rows.labels)

    def survival_curves(self, data: Any, times: Any = None, *, level: float = 0.95) -> pd.DataFrame:
        """Tabulate the chance of no event up to each time, with a pointwise band.

        Parameters
        ----------
        data : frame or mapping
            A row for each curve, with the predictors and any strata.
        times : list, optional
            By default every step of the baseline.
        level : float

        Returns
        -------
        DataFrame
            The ``row``'s label, ``time``, ``survival``, ``se``, ``lower`` and ``upper``.
        """
        check_level(level)
        return survival.curves(survival.Subjects.of(self._model, as_table(data).data), times, level)

    def plot_survival(self, data: Any, *, level: float = 0.95, ax: Any = None) -> Figure:
        """Plot `survival_curves` of up to eight rows, which their index names."""
        from panne.reporting.response_plots import plot_survival

        table, times = self.survival_curves(data, level=level), self._times
        rows, is_number = len(table) // max(table["time"].nunique(), 1), times[0].kind == "number"
        origin = is_number and len(times) == 1 and bool((table["time"] >= 0).all())
        return plot_survival(table, rows, origin, times[-1].label, ax)

    @property
    def _times(self) -> Any:
        assert self.spec.follow_up is not None
        return self.spec.follow_up.times

    def baseline_hazard(self) -> pd.DataFrame:
        """Return the cumulative ``hazard`` and the ``survival`` of the average row, by ``time``.

        With ``strata()``, the first column is the ``stratum``.
        """
        return survival.baseline_table(self._model)

    def concordance(self, data: Any = None) -> float:
        """Return Harrell's C of the fitted rows, or of `data`, with pairs taken within strata."""
        if data is None:
            return float(baseline(self._model)["concordance"][0])
        design = self._model.rows(data, "The concordance")[0]
        sets: RiskSets = self.family.objective(design)  # type: ignore[attr-defined]
        return concordance(sets, self.solution.linear_predictor(design))

    def residuals(self, type: str = "martingale", *, data: Any = None) -> pd.Series:
        """Return the residuals of the fitted rows, or of `data`.

        Parameters
        ----------
        type : {"martingale", "deviance"}
            The events less those expected over the row's follow-up, or that made more symmetric.
        data : frame, optional
        """
        check_choice("type", type, ("martingale", "deviance"))
        return survival.residuals(self._model, data, type)

    def proportional_hazards(self, data: Any = None) -> pd.DataFrame:
        """Test whether each effect changes with time, as R's ``cox.zph`` does.

        A kept ``s()`` term is tested for a change of its size, with its shape as fitted.

        Returns
        -------
        DataFrame
            For each term and then for all, ``Global``: a chi-squared ``statistic``, its ``df``
            and its ``p_value``.
        """
        return survival.proportional_hazards(self._model, data)

    def diagnostics(self, data: Any = None, *, level: float = 0.95) -> pd.DataFrame:
        """Estimate each coefficient, and the multiple of each kept term, within periods of time.

        Returns
        -------
        DataFrame
            ``term``, the period's median ``time``, its ``effect`` with ``lower`` and ``upper``
            limits, and the ``fitted`` one, which is 1 for an ``s()`` term.
        """
        check_level(level)
        return survival.effects_in_time(self._model, data, level)

    def plot_diagnostics(self, *, data: Any = None, ax: Any = None) -> Figure:
        """Plot `diagnostics`, a panel for each effect."""
        from panne.reporting.response_plots import plot_effects_in_time

        table = self.diagnostics(data)
        return plot_effects_in_time(table, self.selected, self._times[-1].label, ax)

    def _axis_label(self, scale: str, compared: bool = False) -> str:
        if scale == "response":
            return "Difference in relative hazard" if compared else "Relative hazard"
        return "Hazard ratio" if scale == "ratio" else "Effect on log hazard"

    def _figures(self, data: Any) -> dict[str, Figure]:
        has_effects = self.selected or self.params.notna().any()
        return super()._figures(data) if has_effects else {}
