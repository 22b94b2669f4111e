"""`fit` and `load`, the two ways to get a result."""

import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from panne.estimation import make_call
from panne.persistence.archive import read_model
from panne.results import Result


def fit(
    formula: str | Sequence[str],
    data: Any,
    *,
    method: str = "panne",
    family: Any = "gaussian",
    weights: Any = None,
    criterion: str | None = None,
    tau: float | Sequence[float] | None = None,
    scale: float | None = None,
    outliers: str | None = None,
    missing: str | None = None,
    cluster: str | None = None,
    interactions: int | str = 0,
    groups: Mapping[str, Sequence[str]] | None = None,
    functions: Mapping[str, Callable[..., Any]] | None = None,
    options: Any = None,
    **unknown: Any,
) -> Any:
    """Fit a sparse additive model.

    Parameters
    ----------
    formula : str or list of str
        As in R, such as ``"y ~ s(x1) + s(x2) + f"``. Each ``s()`` term may be shrunk,
        straightened or dropped; the other terms are not penalised. Further formulas, such as
        ``"sigma ~ s(x1)"``, give other parameters of the family a predictor of their own.
    data : data frame
        A pandas, polars or Dask frame, an Arrow table or a dict of arrays. It is not changed.
    method : {"panne", "panne-classic", "groupsam", "sam", "groupspam"}
        The default engine; the PANNE paper's own algorithm; or one of three classifiers.
    family : str or statsmodels family
        ``"gaussian"``, ``"binomial"``, ``"poisson"``, ``"negative_binomial"``, ``"gamma"``,
        ``"inverse_gaussian"``, ``"tweedie"``, ``"quantile"``, ``"student"``, ``"shash"``,
        ``"beta"``, ``"ordinal"``, ``"multinomial"`` or ``"cox"``. A statsmodels object chooses
        another link.
    weights : str or array, optional
        Prior weights: a row's variance is the dispersion over its weight. For a binomial
        proportion they are the numbers of trials. Weight 0 leaves a row out.
    criterion : {None, "bic", "cv"}
        How λ is chosen: by the engine's default rule, the paper's BIC or cross-validation.
    tau : float or list of float, optional
        The quantile, with ``family="quantile"``; 0.5 by default. Several never cross.
    scale : float, optional
        A fixed dispersion, such as the known σ² of a Gaussian response, or 1 for counts without
        any allowance for overdispersion. By default it is estimated.
    outliers : {None, "keep"}
        By default the default engine sets wild responses aside, such as a -999 or a row of totals,
        with a warning; without ``s()`` terms it only warns. ``"keep"`` does neither.
    missing : {None, "drop", "keep"}
        By default a column that the formula names loses its incomplete rows, as in R, and one that
        only ``s(.)`` brings in keeps them: a gap then has a shrunk effect of its own in its term.
    cluster : str, optional
        A column. Selection, bands and tests treat the rows of one value as dependent.
    interactions : int or "auto"
        Search for up to this many pairs of variables to add, or for all that the data support.
    groups : mapping, optional
        For the classifiers: the columns of each group, by name, in place of a long formula.
    functions : mapping, optional
        Your own functions that the formula calls, by name.
    options : PanneOptions, ClassicOptions or GroupSAMOptions, optional
        The settings of the engine.

    Returns
    -------
    Result
        A `RegressionResult` or a `ClassifierResult`, or the kind that the response calls for.

    Raises
    ------
    PanneError
        If the formula, the data or an option cannot be used.

    Examples
    --------
    >>> from panne import datasets, fit
    >>> slump = datasets.load("concrete_slump")
    >>> fit("flow ~ s(water) + s(slag) + s(cement)", data=slump).selected
    ['s(water)', 's(slag)']
    """
    call = make_call(
        formula,
        method=method,
        family=family,
        weights=weights,
        criterion=criterion,
        tau=tau,
        scale=scale,
        outliers=outliers,
        missing=missing,
        cluster=cluster,
        interactions=interactions,
        groups=groups,
        functions=functions,
        options=options,
        **unknown,
    )
    return Result._fit(call, data)


def load(
    path: str | os.PathLike[str], *, functions: Mapping[str, Callable[..., Any]] | None = None
) -> Any:
    """Read a model that `save` wrote. The file cannot make panne run any code.

    Parameters
    ----------
    path : str or path
    functions : mapping, optional
        Your own functions that the formula calls, as they were given to `fit`.

    Returns
    -------
    Result
        It predicts, summarises and plots. What needs the fitted rows takes ``data=``.

    Raises
    ------
    ModelFileError
        If the file is damaged, too large, or from a newer release.
    """
    return Result._of(read_model(path, functions))
