"""What the results of regression and classification share."""

import numbers
import os
from collections.abc import Callable
from typing import Any, ClassVar, Self

import pandas as pd

from panne.design.snapshot import collect_frame, snapshot_frame
from panne.design.weights import check_weights_apply
from panne.errors import DataError, OptionError
from panne.estimation import Call, make_call, snapshot_call
from panne.formula.update import update_formulas
from panne.model import effects
from panne.model.fitted import FittedModel
from panne.model.several import SeveralModel, estimated
from panne.persistence.archive import write_model
from panne.reporting.annotations import Figure
from panne.reporting.summary import Summary
from panne.results.availability import AttributeErrors


class Result(AttributeErrors):
    """A fitted model.

    Attributes
    ----------
    formula, method : str
    nobs : int
        The number of rows used.
    converged : bool
    details : dict
        Arrays and numbers that only this model's engine has.
    """

    # The results by the kind of their call, or else by whether they classify. `update` can turn
    # one into another.
    _KINDS: ClassVar[dict[bool | str | None, type[Result]]] = {}
    # Of the report's figures, by heading.
    _CAPTIONS: ClassVar[dict[str, str]] = {
        "Path": "The models tried as the penalty λ falls. The dashed line marks the one chosen.",
    }

    def __init_subclass__(cls, classifies: bool | None = None, kind: str = "") -> None:
        if kind or classifies is not None:
            Result._KINDS[kind or classifies] = cls

    @staticmethod
    def _of(model: Any, data: Any = None) -> Result:
        """Wrap a model in its kind of result. `data` is the frame that `update` refits."""
        return Result._KINDS[model.call.kind or model.solution.family is None](model, data)

    @staticmethod
    def _fit(call: Call, data: Any) -> Result:
        """Fit one evaluation of `data`, and keep a snapshot of it for later queries."""
        data = collect_frame(data)
        model = estimated(snapshot_call(call, data), data)
        parts = model.parts if isinstance(model, SeveralModel) else [model]
        columns = {name for part in parts for name in part.spec.columns(response=True)}
        owned = {
            variable.label: values
            for part in parts
            if part.has_rows
            for variable, values in zip(part.spec.variables, part.rows()[0].columns, strict=True)
        }
        return Result._of(model, snapshot_frame(data, columns, owned))

    def __init__(self, model: FittedModel, data: Any = None) -> None:
        self._model = model
        self._data = data
        self.call, self.spec, self.solution = model.call, model.spec, model.solution
        self.formula, self.method = self.call.formula, self.call.method
        self.nobs, self.converged = int(self.solution.nobs), bool(self.solution.converged)
        self.details = self.solution.details

    def __repr__(self) -> str:
        formula = self._model.call.formula
        formula = formula if len(formula) <= 60 else formula[:57] + "..."
        kept = f"{len(self._model.kept)} of {len(self.spec.terms)} s() terms kept"
        failed = "" if self.converged else "; not converged"
        return f"<{type(self).__name__} {formula}; {self.nobs:,} rows; {kept}{failed}>"

    def __getstate__(self) -> dict[str, Any]:
        # The caller's frame has columns that the model never used.
        return {**vars(self), "_data": None}

    @property
    def selected(self) -> list[str]:
        """The labels of the ``s()`` terms that were kept."""
        return [self.spec.terms[position].label for position in self._model.kept]

    @property
    def outliers(self) -> pd.Index:
        """The index of the rows that were set aside for a wild response."""
        rows, count = self._model.outliers, self._model.record.outlier_count
        if rows is None and count:
            raise DataError(f"A model file only counts the rows that were set aside: {count:,}.")
        return pd.Index([]) if rows is None else rows

    @property
    def importance(self) -> pd.Series:
        """The standard deviation of each ``s()`` term's effect over the fitted rows."""
        return pd.Series(self._model.importance, self._model.labels, name="importance", copy=True)

    @property
    def path(self) -> pd.DataFrame:
        """One row per λ; the column ``chosen`` marks the criterion's choice."""
        table = pd.DataFrame(self._model.with_path.path).rename_axis("step")
        return table.assign(chosen=table.index == self._model.with_path.chosen)

    @property
    def nodes(self) -> pd.DataFrame:
        """One row per active node, in the data's units. `equation` spells out their formulas."""
        return effects.node_table(self.spec, self.solution, self._model.kept)

    def at(self, step: int, data: Any = None, weights: Any = None) -> Self:
        """Return the result at another row of `path`.

        Parameters
        ----------
        step : int
            The row; negative numbers count from the end.
        data : frame, optional
            The fitted data, from which a loaded model runs its path again.
        weights : array, optional
            The fitted weights, for a loaded model whose weights were an array.
        """
        steps = len(self._model.with_path.path["lambda"])
        if not isinstance(step, numbers.Integral) or not -steps <= step < steps:
            raise OptionError(f"step must be a whole number from 0 to {steps - 1}; got {step!r}.")
        step = int(step) % steps
        if step == self._model.with_path.step:
            return self
        if self._model.path is None:
            again = self.update(data=data, **({} if weights is None else {"weights": weights}))
            if (again.nobs, len(again.path)) != (self.nobs, steps):
                raise DataError("These data give another path; at() needs the fitted data.")
            return again.at(step)
        return type(self)(self._model.at(step), self._data)

    def update(self, formula: Any = ". ~ .", data: Any = None, **changes: Any) -> Any:
        """Fit again with a changed formula, other data or other arguments.

        Parameters
        ----------
        formula : str or list of str
            A dot stands for the old side, as in ``". ~ . - s(x)"`` or ``"sigma ~ . + f"``.
        data : frame, optional
            By default the fitted data, which a loaded or unpickled model does not have.
        **changes
            Any other argument of `fit`. If the weights were an array, other rows need `weights`.
        """
        if data is None and self._data is None:
            raise DataError("This model does not hold the frame that it was fitted on; pass data=.")
        arguments = {name: value for name, value in vars(self.call).items() if value is not None}
        arguments["formula"] = update_formulas(self.formula, formula)
        arguments.pop("formulas", None)
        if (taus := arguments.pop("taus", None)) and "family" not in changes:
            arguments |= {"family": "quantile", "tau": taus}
        if changes.get("method", self.method) != self.method:
            arguments.pop("options", None)  # each engine has its own
        if "tau" in changes and self.call.family is not None:
            arguments["family"] = self.call.family.name
        data = self._data if data is None else collect_frame(data)
        if "weights" not in changes:
            check_weights_apply(self.call.weights, self._data, data)
        return self._fit(make_call(**{**arguments, **changes}), data)

    def summary(self) -> Summary:
        """Describe the fit in tables."""
        raise NotImplementedError

    def plot_path(self, *, ax: Any = None) -> Figure:
        """Plot the criterion and the model's size along `path`, with the choice marked.

        Parameters
        ----------
        ax : Axes or pair of Axes, optional
            With one, the size is drawn against a second y-axis.
        """
        from panne.reporting.path_plots import plot_path

        return plot_path(self.path, self._model.with_path.step, self.call.criterion, ax)

    def report(self, path: str | os.PathLike[str], *, data: Any = None) -> None:
        """Write one self-contained HTML page with the summary and the plots.

        Parameters
        ----------
        path : str or path
        data : frame, optional
            Rows for the residual plots, which a loaded or distributed fit otherwise leaves out.
        """
        from panne.reporting.report import check_path, write_report

        check_path(path)
        figures = self._figures(self._model.collect_frame(data))
        write_report(path, self.spec.response, self.summary(), figures, self._CAPTIONS)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a model file for `panne.load`.

        It holds no code and, but for the landmarks of GroupSAM's kernels, none of the fitted rows.
        """
        write_model(self._model, path)

    def _figures(self, data: Any) -> dict[str, Figure]:
        """Return the report's figures by heading."""
        raise NotImplementedError

    def _model_figures(self, plot: Callable[[Any], Figure]) -> dict[str, Figure]:
        """Draw the effects, in parts that each fit a printed page, and the path."""
        from panne.reporting.effect_plots import pages

        if not self.spec.terms:
            return {}
        effects = {heading: plot(terms) for heading, terms in pages(self._model).items()}
        return {**effects, "Path": self.plot_path()}
