"""The results of a linear predictor that has no mean response to go with it."""

from functools import cached_property
from typing import Any

from panne.errors import OptionError
from panne.model.stacking import Stacked
from panne.reporting.response_summary import response_summary
from panne.reporting.summary import Summary
from panne.results.availability import disable_attributes
from panne.results.regression import RegressionResult


@disable_attributes(
    "partial_residuals", "binned_residuals", "autocorrelation", "variance_components"
)
@disable_attributes("calibration", "plot_calibration", "relativities")
class _WithoutMean(RegressionResult):
    _CAPTIONS = {
        **RegressionResult._CAPTIONS,
        "Effects": "Each term's effect with a pointwise 95% band. The foot of a panel shows where "
        "the data lie.",
    }

    @property
    def _where(self) -> str:
        return f"for the {self.family.name} family"

    @property
    def event(self) -> None:
        """None, as the response is not binary."""

    def _drawing(  # type: ignore[override]
        self,
        terms: Any,
        reference: Any = None,
        centered: Any = None,
        residuals: Any = None,
        *others: Any,
        **options: Any,
    ) -> tuple[list[Any], Any]:
        if (self.family.name, self.family.link) != ("mu", "identity"):
            if residuals:
                raise OptionError("This predictor has no partial residuals; see plot_diagnostics.")
            residuals = False
        return super()._drawing(terms, reference, centered, residuals, *others, **options)


class BaselineResult(_WithoutMean):
    """A fit in which a baseline hazard, or thresholds, take the place of the intercept."""

    @cached_property
    def _tabled(self) -> Stacked:
        return Stacked.with_baseline(self._model)

    def summary(
        self, *, exponentiate: bool = False, level: float = 0.95, sort: str = "formula"
    ) -> Summary:
        """Describe the model as `RegressionResult.summary` does."""
        return response_summary(self._tabled, exponentiate, level, sort)


@disable_attributes(
    "resid", "residuals", "diagnostics", "plot_diagnostics", "selection_frequencies"
)
@disable_attributes("path", "at", "plot_path", "update", "save", "report")
class PredictorResult(_WithoutMean):
    """One linear predictor of a model that has several.

    Its tables, plots, contrasts and predictions are those of its own parameter: their
    ``"response"`` scale is that parameter's. For a class they are log odds against the first class,
    and `predict` gives its probability among these two.
    """

    _where = "for one predictor of several; ask the whole model"  # type: ignore[assignment]
    _name = ""

    def _axis_label(self, scale: str, compared: bool = False) -> str:
        name, link = self._name, self.family.link
        if self.family.name == "odds":
            pair = f"{name} against {(self.spec.classes or '')[0]}"
            return f"{'Odds ratio' if scale == 'ratio' else 'Effect on log odds'}, {pair}"
        if scale == "link":
            return f"Effect on {name}" + f" ({link} scale)" * (link != "identity")
        if scale == "ratio":
            return f"{'Ratio' if link == 'log' else 'Odds ratio'} for {name}"
        return f"Difference in {name}" if compared else name
