"""The result of a classifier."""

from typing import Any

import pandas as pd

from panne.design.frames import is_dask
from panne.errors import OptionError, check_choice
from panne.model import classification, effects, lookup, prediction
from panne.reporting.annotations import Figure
from panne.reporting.classifier_summary import classifier_summary
from panne.reporting.summary import Summary
from panne.results.availability import UnsupportedAttributeError
from panne.results.base import Result

_TYPES = ("class", "decision", "probability", "terms", "link", "response")
_NO_LIKELIHOOD = 'it has no likelihood. For inference, use method="panne" with family="binomial"'
_NO_RESIDUALS = "a class has no residual. See confusion and plot_diagnostics()"
_NO_NODES = "its components are not PANNE's nodes. See nodes, partial_dependence() and plot()"
_REFUSED = {
    **dict.fromkeys(("bic", "aic", "llf", "deviance", "edf", "scale", "rsquared"), _NO_LIKELIHOOD),
    **dict.fromkeys(("bse", "tvalues", "pvalues", "conf_int", "cov_params"), _NO_LIKELIHOOD),
    **dict.fromkeys(("resid", "residuals", "partial_residuals", "diagnostics"), _NO_RESIDUALS),
    **dict.fromkeys(("plot_nodes", "piecewise", "derivative", "equation"), _NO_NODES),
    **dict.fromkeys(("concurvity", "selection_frequencies"), "that is for regression"),
    "predict_proba": 'use predict(data, "probability")',
    "decision_function": 'use predict(data, "decision")',
}


class ClassifierResult(Result, classifies=True):
    """A fitted classifier: GroupSAM, SAM or GroupSpAM.

    With two classes there is one decision value, which is positive for the second of `classes`.
    With more, each class has its own, and the largest wins.

    Attributes
    ----------
    formula, method, nobs, converged, details
        See `Result`.
    """

    _CAPTIONS = {
        **Result._CAPTIONS,
        "Effects": "Each group's part of the decision value. For a group of three or more "
        "variables, a panel moves one of them and holds the others at their medians.",
        "Diagnostics": "Each row as it was predicted by the fold that held it out.",
    }

    def __getattr__(self, name: str) -> Any:
        if name in _REFUSED:
            raise UnsupportedAttributeError(f"A classifier has no {name}: {_REFUSED[name]}.")
        return self.__getattribute__(name)

    @property
    def classes(self) -> pd.Index:
        """The classes, in the order of the columns of decision values and probabilities."""
        return classification.classes(self._model)

    @property
    def accuracy(self) -> float:
        """The weighted share of rows that cross-validation classified rightly at this λ."""
        return float(self.details["accuracy"])

    @property
    def confusion(self) -> pd.DataFrame:
        """The rows by their observed class and the class that cross-validation predicted."""
        return classification.confusion(self._model)

    @property
    def params(self) -> Any:
        """The ordinary coefficients; with more than two classes, one column per class."""
        return classification.estimates(self._model)

    @property
    def nodes(self) -> pd.DataFrame:
        """One row per kernel landmark, or per spline of a ``variable``, in the data's units."""
        return classification.nodes(self._model)

    @property
    def fittedvalues(self) -> pd.Series:
        """The predicted classes of the rows used."""
        return self.predict()

    def summary(self, *, sort: str = "formula") -> Summary:
        """Describe the groups, the cross-validated accuracy and the confusion of classes.

        Parameters
        ----------
        sort : {"formula", "importance"}
            The order of the groups.
        """
        return classifier_summary(self._model, sort)

    def predict(
        self,
        data: Any = None,
        type: str = "class",
        *,
        interval: None = None,
        extrapolate: str = "hold",
    ) -> Any:
        """Predict for each row of `data`.

        Parameters
        ----------
        data : frame, optional
            By default the fitted rows. A Dask frame gives a lazy Dask result.
        type : {"class", "decision", "probability", "terms", "link", "response"}
            ``"probability"`` has a column per class, calibrated on held-out rows. ``"terms"``
            splits the decision values by term. As for a binomial regression, ``"link"`` is the
            decision value and ``"response"`` the probability of the second of two classes.
        interval : None
            A classifier has no intervals.
        extrapolate : {"hold", "linear", "raise"}
            What a component does outside its fitted range.

        Returns
        -------
        Series or DataFrame
            With the index of `data`, and missing where a needed value is missing.
        """
        check_choice("type", type, _TYPES)
        check_choice("extrapolate", extrapolate, prediction.EXTRAPOLATIONS)
        if interval is not None:
            raise OptionError(f"A classifier has no intervals: {_NO_LIKELIHOOD}.")
        if is_dask(data):
            return prediction.lazily(self._model, data, classification.predict, type, extrapolate)
        return classification.predict(self._model, data, type, extrapolate)

    def partial_dependence(
        self, term: str, *, points: int | None = None, values: Any = None
    ) -> pd.DataFrame:
        """Tabulate one group's part of the decision value.

        Parameters
        ----------
        term : str
            Its label.
        points : int, optional
            The number of evenly spaced values per variable.
        values : array or mapping of arrays, optional
            The values to use instead; a mapping from variable names if the group has several.

        Returns
        -------
        DataFrame
            The group's variables and ``effect``, by ``class`` if there are more than two. A group
            of three or more variables has one profile per variable: the column ``varies`` names
            the one that moves, while the others stay at their medians or commonest levels.
        """
        (position,) = lookup.find_term(self.spec, term)
        count = len(self.spec.terms[position].columns)
        if count < 3 or values is not None:
            return effects.effect_table(self._model, [position], points, values)
        profiles = [
            classification.profile(self._model, position, axis, points) for axis in range(count)
        ]
        return pd.concat(profiles, ignore_index=True)

    def plot(self, terms: Any = None, *, ax: Any = None) -> Figure:
        """Plot `partial_dependence` of each group on a shared scale.

        One variable gives a curve, two a contour, and more a profile for each.

        Parameters
        ----------
        terms : str or list of str, optional
            Some groups, or ``"all"``; by default those that were kept.
        ax : Axes or sequence of Axes, optional
            One for each panel.
        """
        from panne.reporting.classifier_plots import plot_groups

        return plot_groups(self._model, terms, ax)

    def plot_path(self, *, ax: Any = None) -> Figure:
        """Plot the cross-validated loss and the number of groups along `path`.

        Parameters
        ----------
        ax : Axes or pair of Axes, optional
            With one, the number of groups is drawn against a second y-axis.
        """
        from panne.reporting.path_plots import plot_path

        return plot_path(self.path.assign(nodes=0), self._model.with_path.step, "cv", ax)

    def plot_diagnostics(self, *, ax: Any = None) -> Figure:
        """Plot `confusion`, shaded by the share of each observed class."""
        from panne.reporting.classifier_plots import plot_confusion

        return plot_confusion(self.confusion, ax)

    def _figures(self, data: Any) -> dict[str, Figure]:
        if data is not None:
            raise OptionError("data= does not apply: a classifier's report needs no rows.")
        return {**self._model_figures(self.plot), "Diagnostics": self.plot_diagnostics()}
