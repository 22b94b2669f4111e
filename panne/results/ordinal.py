"""The result of an ordinal regression."""

from typing import Any

import pandas as pd

from panne.errors import OptionError
from panne.results.availability import disable_attributes
from panne.results.predictor import BaselineResult
from panne.results.responses import Classes


@disable_attributes("resid", "residuals")
class OrdinalResult(Classes, BaselineResult, kind="ordinal"):  # type: ignore[misc]
    """A fitted model of grades: ``P(y <= j) = expit(threshold_j - link)``."""

    _TYPES = ("response", "probability", "class", "cdf", "quantile", "link", "terms")
    _CAPTIONS = {**BaselineResult._CAPTIONS, "Diagnostics": Classes._CLASS_CAPTION}

    @property
    def thresholds(self) -> pd.Series:
        """The thresholds between the grades, which are also the last of `params`."""
        return self.params.iloc[1 - len(self.classes) :].rename("threshold")

    def predict(self, data: Any = None, type: str = "response", **options: Any) -> Any:  # type: ignore[override]
        """Predict as `Responses.predict` does; ``"link"`` and ``"terms"`` hold no threshold."""
        is_linear = type in ("link", "terms") and "tau" not in options
        return (BaselineResult if is_linear else Classes).predict(self, data, type, **options)

    def draws(  # type: ignore[override]
        self, data: Any = None, n: int = 1000, seed: int = 0, type: str = "response", **options: Any
    ) -> pd.DataFrame:
        """Draw as `Responses.draws` does."""
        owner: Any = BaselineResult if type == "link" else Classes
        return owner.draws(self, data, n, seed, type, **options)

    def to_sql(
        self, dialect: str = "duckdb", *, type: str = "response", extrapolate: str = "hold"
    ) -> str:
        """Write the link as one SQL expression; the probabilities follow by `thresholds`."""
        if type == "response":
            raise OptionError('One expression cannot hold every grade; pass type="link".')
        return super().to_sql(dialect, type=type, extrapolate=extrapolate)

    def _axis_label(self, scale: str, compared: bool = False) -> str:
        return f"{'Odds ratio' if scale == 'ratio' else 'Effect on log odds'} of a higher grade"
