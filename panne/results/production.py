"""What puts a regression to work: rating tables, reasons, calibration and SQL."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from panne.model.calibration import calibration
from panne.model.rating import relativities
from panne.model.reasons import explain
from panne.reporting.annotations import Figure
from panne.results.base import Result
from panne.sql import to_sql


class Production(Result):
    """The methods of a regression for pricing and scoring."""

    def relativities(
        self,
        base: Mapping[str, Any] | None = None,
        bands: Any = None,
        *,
        level: float = 0.95,
        data: Any = None,
    ) -> pd.DataFrame:
        """Make a rating table: a base rate, and the factors that multiply it.

        It needs the log link; under the logit and cloglog links the rates are odds and hazards.

        Parameters
        ----------
        base : mapping, optional
            For some columns, the level or the number whose relativity is 1. By default it is the
            level or band with the most exposure.
        bands : int or mapping, optional
            Into how many bands of about equal exposure numbers are cut; 10 by default. A mapping
            gives some columns a count, or the edges.
        level : float
            Of the confidence limits.
        data : frame, optional
            The rows whose exposure counts; by default the fitted ones.

        Returns
        -------
        DataFrame
            ``term``, ``level``, ``relativity``, ``lower``, ``upper``, ``exposure``, and the
            ``value`` at which the model is read: for a band, its median by exposure. The first
            row, ``Intercept``, is the base rate. An interaction's levels are tuples.
        """
        return relativities(self._model, data, self._data, base, bands, level)

    def explain(self, data: Any, top: int = 4, *, extrapolate: str = "hold") -> pd.DataFrame:
        """List the terms that move each row's prediction most.

        Parameters
        ----------
        data : frame
        top : int
            The most terms for a row.
        extrapolate : {"hold", "linear", "raise"}
            As in `predict`.

        Returns
        -------
        DataFrame
            The ``row``'s label, ``rank`` from 1, ``term``, the ``value`` of its column or a tuple
            of several, and its ``effect`` on the link scale, against the average fitted row. The
            last three are missing in a row that has no prediction.
        """
        return explain(self._model, data, top, extrapolate)

    def calibration(
        self, data: Any = None, by: str | None = None, *, bands: Any = None, level: float = 0.95
    ) -> pd.DataFrame:
        """Compare actual and expected responses, by band of the prediction or of a column.

        Parameters
        ----------
        data : frame, optional
            With the response; by default the fitted rows.
        by : str, optional
            Any column, whether or not the model uses it.
        bands : int or sequence, optional
            The number of bands of about equal exposure, 10 by default, or their edges.
        level : float

        Returns
        -------
        DataFrame
            ``band``, ``rows``, ``exposure``, then ``actual`` and ``expected`` per unit of
            exposure, the ``lower`` and ``upper`` end of the range in which chance leaves
            ``actual``, and the ``ratio`` of actual to expected. For a quantile, they are shares
            of the responses that do not exceed it.
        """
        return calibration(self._model, data, self._data, by, bands, level)

    def plot_calibration(
        self,
        data: Any = None,
        by: str | None = None,
        *,
        bands: Any = None,
        level: float = 0.95,
        ax: Any = None,
    ) -> Figure:
        """Plot `calibration`, whose parameters it takes, with each band's exposure at the foot.

        Parameters
        ----------
        ax : Axes, optional
        """
        from panne.reporting.calibration_plots import plot_calibration

        table = self.calibration(data, by, bands=bands, level=level)
        return plot_calibration(table, self._model, by, level, ax)

    def to_sql(
        self, dialect: str = "duckdb", *, type: str = "response", extrapolate: str = "hold"
    ) -> str:
        """Write `predict` as one SQL expression in the names of the columns.

        Parameters
        ----------
        dialect : {"duckdb", "postgres", "sqlite", "bigquery", "snowflake", "spark"}
        type : {"response", "link"}
        extrapolate : {"hold", "linear"}
            As in `predict`.

        Returns
        -------
        str
            It gives NULL in a row for which `predict` gives NaN or raises an error.
        """
        return to_sql(self.spec, self.solution, dialect, type, extrapolate)
