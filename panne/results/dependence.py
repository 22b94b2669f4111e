"""What a regression tells of its random effects and of its residuals' dependence."""

from typing import Any

import pandas as pd

from panne.errors import OptionError
from panne.model import groups, residuals, serial
from panne.model.prediction import check_level
from panne.reporting.annotations import Figure
from panne.results.base import Result


class Dependence(Result):
    """Variance components, each group's effects, and the residuals' autocorrelation."""

    def variance_components(self) -> pd.DataFrame:
        """Return the standard deviation of each random effect, with 95 % limits.

        Returns
        -------
        DataFrame
            ``group``, ``term``, ``sd``, ``lower`` and ``upper``. The last row has the group
            ``"Residual"``: the root of the dispersion, which includes the noise of ``ar()``.
        """
        return groups.variance_components(self._model)

    def random_effects(self, term: str | None = None, *, level: float = 0.95) -> pd.DataFrame:
        """Return the predicted effects of each group, as deviations from the population's.

        Parameters
        ----------
        term : str, optional
            One random term, or the name of its groups; by default all.
        level : float

        Returns
        -------
        DataFrame
            ``group``, ``term``, ``level``, ``effect``, ``se``, ``lower`` and ``upper``. A random
            curve has a row for each of some values of its variable, which are in ``at``.
        """
        check_level(level)
        return groups.group_effects(self._model, term, level)

    def plot_random_effects(
        self, term: str | None = None, *, level: float = 0.95, ax: Any = None
    ) -> Figure:
        """Plot `random_effects` in order of size, with their intervals.

        Parameters
        ----------
        term, level
            As in `random_effects`.
        ax : Axes or sequence of Axes, optional
            One for each panel.
        """
        from panne.reporting.group_plots import plot_group_effects

        curves = [own for own in self.solution.random if own.functions.span]
        times = {own.names[-1]: own.term.names[0] for own in curves}
        return plot_group_effects(self.random_effects(term, level=level), times, ax)

    def autocorrelation(self, data: Any = None) -> pd.DataFrame:
        """Return the correlation of residuals that are neighbours in time, or within a group.

        Parameters
        ----------
        data : frame, optional
            By default the fitted rows.

        Returns
        -------
        DataFrame
            For each ``lag``, in observations: the ``correlation``, the number of ``pairs``, what
            the model has ``expected``, and the ``lower`` and ``upper`` ends of its 95 % range.
        """
        if (table := self._autocorrelation(data)) is None:
            raise OptionError("The model has no time and no groups along which to order residuals.")
        return table

    def _autocorrelation(self, data: Any) -> pd.DataFrame | None:
        design, solution = self._model.rows(data, "Autocorrelation")[0], self.solution
        if serial.sequence(self._model, design) is None:
            return None
        kind = "pearson" if self._model.family.has_distribution else "response"
        values = residuals.residuals(solution, design, solution.linear_predictor(design), kind)
        return serial.autocorrelation(self._model, design, values)
