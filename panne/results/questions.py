"""The questions that a regression answers from its posterior."""

from collections.abc import Sequence
from typing import Any

import pandas as pd

from panne.model import contrasts, curves, draws, marginal
from panne.model.scales import Ask
from panne.results.base import Result


class Questions(Result):
    """Effects, ratios, differences and draws, each with its uncertainty."""

    def partial_dependence(
        self,
        term: str,
        *,
        points: int | None = None,
        values: Any = None,
        reference: Any = None,
        centered: bool = True,
        level: float = 0.95,
        simultaneous: bool = False,
        scale: str = "link",
        seed: int = 0,
    ) -> pd.DataFrame:
        """Tabulate one term's effect, with a band.

        Parameters
        ----------
        term : str
            Its label, or its variable. A term with ``by=`` a factor gives all its levels. The
            name of the column x gives ``s(log(x))``, or ordinary terms such as ``ns(x, 4)``, in
            the units of x.
        points : int, optional
            The number of evenly spaced values per variable.
        values : array or mapping of arrays, optional
            The values to use instead; a mapping from variable names for a surface.
        reference : value, level or mapping, optional
            The point to compare with, where the band closes. Without one, the effect is centred.
        centered : bool
            False puts the curve of each ``by=`` level at its height, by adding the level's own
            effect.
        level : float
        simultaneous : bool
            Whether the band holds the whole curve at once, rather than each point of it.
        scale : {"link", "response", "ratio"}
            On the response scale, the effect is the mean response with the ordinary columns at
            their averages, and the other ``s()`` terms and the offset at zero; with a reference,
            the difference of two such means. A ratio is the exponential of the effect.
        seed : int
            Of the simulation behind a simultaneous band.

        Returns
        -------
        DataFrame
            The term's variables, ``effect``, ``se``, ``lower`` and ``upper``. For a surface,
            ``supported`` says whether there are data near the point.
        """
        ask = Ask(self._model, scale, level, simultaneous, seed)
        return curves.find_curve(ask, term, values, reference, centered).table(points, values)

    def derivative(
        self,
        term: str,
        *,
        points: int | None = None,
        values: Any = None,
        level: float = 0.95,
        simultaneous: bool = False,
        seed: int = 0,
    ) -> pd.DataFrame:
        """Tabulate a curve's ``slope`` on the link scale, with a band; over time it is per day.

        The parameters are those of `partial_dependence`.
        """
        ask = Ask(self._model, "link", level, simultaneous, seed)
        return curves.Curve.named(ask, term, values).slopes(points, values)

    def difference(
        self,
        term: str,
        a: Any,
        b: Any,
        *,
        points: int | None = None,
        values: Any = None,
        level: float = 0.95,
        simultaneous: bool = False,
        scale: str = "link",
        seed: int = 0,
    ) -> pd.DataFrame:
        """Tabulate the curve of one level less that of another, their own effects included.

        Parameters
        ----------
        term : str
            A term with ``by=`` a factor, such as ``"s(t):f"``.
        a, b : levels
        points, values, level, simultaneous, scale, seed
            As in `partial_dependence`. By default the curve spans the range that both levels have.

        Returns
        -------
        DataFrame
            The term's variables, ``effect``, ``se``, ``lower`` and ``upper``.
        """
        ask = Ask(self._model, scale, level, simultaneous, seed)
        return curves.Curve.named(ask, term, values).difference(a, b, points, values)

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
        """Compare each row of `a` with the row of `b` in the same place.

        Parameters
        ----------
        a, b : frame or mapping
            With the columns that `predict` needs. A single row is compared with all the others.
        scale : {"link", "response", "ratio"}
            A difference of linear predictors, a difference of means, or an odds, rate or hazard
            ratio.
        average : bool
            Give one row: the mean of the differences, or the geometric mean of the ratios.
        level : float
        simultaneous : bool
            Whether the intervals and p-values hold for all rows at once.
        seed : int
            Of the simulation behind that.
        extrapolate : {"hold", "linear", "raise"}
            As in `predict`.

        Returns
        -------
        DataFrame
            ``estimate``, ``se``, ``lower``, ``upper`` and ``p_value``, with the index of `a`, and
            NaN where a needed value is missing.
        """
        ask = Ask(self._model, scale, level, simultaneous, seed)
        return contrasts.contrast(ask, a, b, average, extrapolate)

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
        """Average what a change in a column does to the mean, through every term that reads it.

        Parameters
        ----------
        variable : str or list of str, optional
            By default each column of the ordinary and the kept terms. A number gives its average
            slope, per day if it is a time. A factor gives each level against the first.
        by : str or list of str, optional
            Columns of the data, within whose values to average.
        step : float or Timedelta, optional
            Give the average effect of so much more, in place of the slope.
        scale : {"response", "link", "ratio"}
        data : frame, optional
            The rows to average over, with their weights; by default the fitted ones.
        weights : str, float or array, optional
            The weights of `data`; by default the column that held them in fitting.
        level, simultaneous, seed
            As in `contrast`. Simultaneous intervals hold over one column's levels and groups.

        Returns
        -------
        DataFrame
            The columns `by`, then those of `contrast`. A level's row is labelled ``f[level]``.
        """
        ask = Ask(self._model, scale, level, simultaneous, seed)
        return marginal.marginal_effects(ask, variable, by, step, self._data, data, weights)

    def draws(
        self,
        data: Any = None,
        n: int = 1000,
        seed: int = 0,
        type: str = "response",
        *,
        weights: Any = None,
        extrapolate: str = "hold",
    ) -> pd.DataFrame:
        """Draw from the posterior, jointly for all rows.

        Parameters
        ----------
        data : frame, optional
            By default the fitted rows.
        n, seed : int
        type : {"response", "link", "observation"}
            The mean, the linear predictor, or a new response.
        weights, extrapolate
            As in `predict`.

        Returns
        -------
        DataFrame
            A column for each draw, with the index of `data`.
        """
        return draws.draws(self._model, data, n, seed, type, weights, extrapolate)
