"""The numbers that describe a regression, under statsmodels' names."""

from functools import cached_property

import numpy as np
import pandas as pd

from panne.families import Family
from panne.inference import bands
from panne.model import statistics
from panne.model.fitted import FittedModel
from panne.model.prediction import check_level
from panne.results.base import Result


class FitStatistics(Result):
    """The coefficients and measures of fit of a regression."""

    @cached_property
    def _tabled(self) -> FittedModel:
        """The model whose ordinary coefficients are reported."""
        return self._model

    @property
    def family(self) -> Family:
        """The distribution and link, with any estimated parameter."""
        return self._model.family

    @property
    def event(self) -> str | None:
        """The outcome whose probability is modelled; None unless the response is binary."""
        return statistics.event(self._model)

    @property
    def params(self) -> pd.Series:
        """The ordinary coefficients; NaN for a column that the earlier ones determine."""
        return statistics.estimates(self._tabled)

    @property
    def bse(self) -> pd.Series:
        """The standard errors of `params`."""
        return statistics.coefficient_table(self._tabled)["se"]

    @property
    def tvalues(self) -> pd.Series:
        """`params` over their standard errors."""
        return statistics.coefficient_table(self._tabled)["statistic"]

    @property
    def pvalues(self) -> pd.Series:
        """The two-sided p-values of `params`."""
        return statistics.coefficient_table(self._tabled)["p_value"]

    def conf_int(self, *, level: float = 0.95) -> pd.DataFrame:
        """Return the ``lower`` and ``upper`` confidence limits of `params`."""
        check_level(level)
        reach = bands.reach(bands.coefficient_df(self._tabled.inferred), level) * self.bse
        return pd.DataFrame({"lower": self.params - reach, "upper": self.params + reach})

    def cov_params(self) -> pd.DataFrame:
        """Return the covariance of `params`."""
        params, root = self.params, bands.coefficient_root(self._tabled.inferred).copy()
        root[params.isna()] = np.nan
        return pd.DataFrame(root @ root.T, params.index, params.index)

    @property
    def edf(self) -> float:
        """The effective degrees of freedom, the ordinary coefficients included."""
        return float(self.solution.edf)

    @property
    def df_resid(self) -> float:
        """`nobs` minus `edf`."""
        return self.nobs - self.edf

    @property
    def scale(self) -> float:
        """The dispersion: σ² for a Gaussian response."""
        return float(self.solution.scale)

    @property
    def deviance(self) -> float:
        """The residual deviance: the weighted sum of squares for a Gaussian response."""
        return float(self.solution.deviance)

    @property
    def null_deviance(self) -> float:
        """The deviance without any predictor."""
        return float(self.solution.null_deviance)

    @property
    def deviance_explained(self) -> float:
        """The share of `null_deviance` that the model removes."""
        return statistics.deviance_explained(self.solution)

    @property
    def rsquared(self) -> float:
        """R² for a Gaussian response; for any family the same as `deviance_explained`."""
        return self.deviance_explained

    @property
    def rsquared_adj(self) -> float:
        """`rsquared` adjusted for `edf`."""
        return statistics.adjusted_rsquared(self._model)

    @property
    def llf(self) -> float:
        """The log-likelihood."""
        return float(self.solution.loglikelihood)

    @property
    def aic(self) -> float:
        """``-2 llf + 2 k``, where k is `edf` plus any estimated dispersion, α or power, as in R."""
        return statistics.aic(self._model)

    @property
    def bic(self) -> float:
        """``-2 llf + log(n) k``, with the k of `aic`; n is `nobs`, or a Cox model's events.

        That of `path` counts nodes instead.
        """
        return statistics.bic(self._model)
