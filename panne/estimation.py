"""From the arguments of a fit to an engine's path, for a first fit and for every refit."""

import numbers
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from functools import partial
from typing import Any

import pandas as pd

from panne.balance import balanced
from panne.design.arrays import Design, InMemory, Partitions, Term
from panne.design.frames import Table, is_dask
from panne.design.prepare import Cut, Marks, Prepared, prepare
from panne.design.snapshot import copy_values
from panne.design.spec import Spec
from panne.design.weights import find_weights_column
from panne.engines import classic, default, groupsam
from panne.engines.autocorrelation import with_series
from panne.engines.pairs import with_pairs
from panne.engines.solution import Path, Solution
from panne.errors import (
    DataWarning,
    FormulaError,
    OptionError,
    check_choice,
    quietly,
    suggest,
    warn,
)
from panne.execution import one_blas_thread
from panne.families import Family, resolve_family
from panne.families.coupled import Coupled
from panne.families.distributions import DISTRIBUTIONS
from panne.families.joint import Joint
from panne.families.ordinal import Ordinal
from panne.formula.syntax import shorten
from panne.options import PanneOptions, check_integer
from panne.outliers import wild_residuals, wild_responses

_OPTIONS = {
    "panne": PanneOptions,
    "panne-classic": classic.ClassicOptions,
    "groupsam": groupsam.GroupSAMOptions,
    "sam": groupsam.GroupSAMOptions,
    "groupspam": groupsam.GroupSAMOptions,
}
_DERIVED = ("formula", "formulas", "taus")
_MOST_TAUS = 199
# Arguments of mgcv, statsmodels and pyGAM that panne spells in another way.
_ELSEWHERE = {
    "offset": "Write it in the formula, as + offset(column).",
    "exposure": "Write it in the formula, as + offset(log(column)).",
    "select": "Terms are selected by default; s(x, select=False) always keeps one.",
    "link": "Pass a statsmodels family that has this link as family=.",
    "subset": "Pass only those rows as the data.",
}


@dataclass(frozen=True)
class Call:
    """What `fit` was asked for, without the data.

    The family is None for the classifiers. In a loaded or unpickled model, `weights` is True if
    they were an array, which is not saved. `formulas` are those of further parameters, and `taus`
    a list of quantiles.
    """

    formula: str
    method: str = "panne"
    family: Family | None = None
    weights: Any = None
    criterion: str | None = None
    interactions: int | str = 0
    groups: Mapping[str, Sequence[str]] | None = None
    functions: Mapping[str, Callable[..., Any]] | None = None
    options: Any = None
    scale: float | None = None
    outliers: str | None = None
    cluster: str | None = None
    missing: str | None = None
    formulas: tuple[str, ...] | None = None
    taus: tuple[float, ...] | None = None

    def __getstate__(self) -> dict[str, Any]:
        # An array of weights also covers the rows that the fit did not use.
        is_array = not isinstance(self.weights, str | None)
        return {**vars(self), "weights": True if is_array else self.weights}

    @property
    def is_joint(self) -> bool:
        """Whether the likelihood has several linear predictors."""
        return bool(self.formulas) or isinstance(self.family, Joint)

    @property
    def kind(self) -> str:
        """Name the kind of result, unless it is a plain regression or a classifier."""
        name = self.family.name if isinstance(self.family, Coupled) else ""
        if self.is_joint and name != "multinomial":
            return "distribution"
        return "quantiles" if self.taus else name


def make_call(
    formula: Any,
    *,
    method: str = "panne",
    family: Any = "gaussian",
    tau: Any = None,
    options: Any = None,
    scale: float | None = None,
    **others: Any,
) -> Call:
    """Check the arguments of `fit`, and resolve the family and the options."""
    known = [field.name for field in fields(Call) if field.name not in _DERIVED] + ["tau"]
    for name in others:
        if name not in known:
            hint = f" {_ELSEWHERE[name]}" if name in _ELSEWHERE else suggest(name, known)
            raise OptionError(f"fit() has no argument {name!r}.{hint}")
    check_choice("method", method, _OPTIONS)
    if isinstance(formula, list | tuple) and formula:
        formula, others["formulas"] = formula[0], tuple(formula[1:]) or None
    if pd.api.types.is_list_like(tau):
        others["taus"] = tuple(sorted(read_taus(tau)))
        tau = others["taus"][0]
    resolved = resolve_family(family, tau)
    scale = None if scale is None else _fixed_scale(scale, method, resolved)
    distribution: Family | None = replace(resolved, scale=scale)
    if _OPTIONS[method] is groupsam.GroupSAMOptions:
        if distribution != Family():
            raise OptionError(f"method={method!r} classifies, and takes no family.")
        distribution = None
    options = _OPTIONS[method]() if options is None else options
    call = Call(formula, method, distribution, options=options, scale=scale, **others)
    _check(call)
    return call


def snapshot_call(call: Call, data: Any) -> Call:
    """Replace the caller's weights, groups and functions with copies that the model owns."""
    if isinstance(data, str) and "~" in data and not isinstance(call.formula, str):
        raise OptionError('The formula comes first and the data second: fit("y ~ s(x)", data).')
    weights, groups, functions = call.weights, call.groups, call.functions
    if weights is not None:
        column = find_weights_column(weights, Table(data))
        weights = copy_values(weights) if column is None else column
    if isinstance(groups, Mapping):
        groups = {
            name: list(columns) if pd.api.types.is_list_like(columns) else columns
            for name, columns in groups.items()
        }
    if isinstance(functions, Mapping):
        functions = dict(functions)
    return replace(call, weights=weights, groups=groups, functions=functions)


def read_taus(tau: Any) -> tuple[float, ...]:
    """Check a list of quantiles."""
    taus = list(tau)
    for share in taus:
        if not (isinstance(share, numbers.Real) and 0 < float(share) < 1):
            raise OptionError(f"tau must be a number between 0 and 1; got {shorten(repr(share))}.")
    if not 0 < len(set(taus)) == len(taus) <= _MOST_TAUS:
        raise OptionError(f"A list tau must hold from 1 to {_MOST_TAUS} different numbers.")
    return tuple(map(float, taus))


def _fixed_scale(scale: Any, method: str, family: Family) -> float:
    if (
        isinstance(scale, bool)
        or not isinstance(scale, numbers.Real)
        or not 0 < float(scale) < 1e300
    ):
        raise OptionError(
            f"scale must be a positive number, or None to estimate it; got {scale!r}."
        )
    if method != "panne":
        raise OptionError(f'scale= needs method="panne", not {method!r}.')
    if not family.has_distribution or isinstance(family, Coupled):
        raise OptionError(f"The {family.name} family has no dispersion for scale= to fix.")
    return float(scale)


def _check(call: Call) -> None:
    method, expected = call.method, _OPTIONS[call.method]
    if not isinstance(call.options, expected):
        raise OptionError(
            f"method={method!r} takes options=panne.{expected.__name__}(...); "
            f"got {type(call.options).__name__}."
        )
    if call.criterion is not None:
        check_choice("criterion", call.criterion, ("bic", "cv"))
    if call.outliers is not None:
        check_choice("outliers", call.outliers, ("keep",))
    if call.missing is not None:
        check_choice("missing", call.missing, ("drop", "keep"))
    if isinstance(call.interactions, str):
        check_choice("interactions", call.interactions, ("auto",))
    else:
        check_integer("interactions", call.interactions, 0, 100)
    if not isinstance(call.cluster, str | None):
        raise OptionError(f"cluster must name a column; got {type(call.cluster).__name__}.")
    if call.interactions and method != "panne":
        raise OptionError(f'interactions= needs method="panne", not {method!r}.')
    if call.missing == "keep" and method != "panne":
        raise OptionError(f'missing="keep" needs method="panne", not {method!r}.')
    if call.groups is not None and call.family is not None:
        raise OptionError(f"groups= is for the classifiers, not for method={method!r}.")
    if method == "panne-classic" and call.family != Family():
        raise OptionError(
            f'method="panne-classic" fits only the gaussian family with the identity link, '
            f'not {call.family.name}; use method="panne".'  # type: ignore[union-attr]
        )
    if call.kind:
        _check_kind(call)


def _check_kind(call: Call) -> None:
    """Refuse what a model with a baseline or with several predictors cannot do."""
    family = call.family
    if family is None or call.method != "panne":
        raise OptionError(f'A list of formulas needs method="panne", not {call.method!r}.')
    if call.formulas and not (family.name in DISTRIBUTIONS and DISTRIBUTIONS[family.name].links):
        names = ", ".join(name for name, kind in DISTRIBUTIONS.items() if kind.links)
        raise OptionError(
            f"The {family.name} family takes one formula. These take several: {names}."
        )
    if call.formulas and (family.link != family.default_link or family.parameter is not None):
        raise OptionError(
            f"With several formulas the links are fixed and every parameter is estimated; pass "
            f"family={family.name!r}."
        )
    is_coupled, is_joint = not call.taus, call.is_joint
    refused = {
        "cluster=": call.cluster is not None,
        "scale=": call.scale is not None,
        'criterion="cv"': is_coupled and call.criterion == "cv",
        "criterion=": is_joint and call.criterion is not None,
        "interactions=": is_joint and bool(call.interactions),
        "refine=False": is_joint and not call.options.refine,
        "complete_search=True": is_joint and call.options.complete_search,
    }
    for name in (name for name, is_given in refused.items() if is_given):
        raise OptionError(f"{name} is not available for {_described(call)}.")


def _described(call: Call) -> str:
    if call.taus or call.formulas:
        return "a list of quantiles" if call.taus else "a list of formulas"
    return f"the {call.family and call.family.name} family"


def estimate(
    call: Call, data: Any, given: Prepared | None = None
) -> tuple[Prepared, Path, pd.Index]:
    """Build the design of `data` and run the engine; also return the rows that were set aside.

    A `given` design is that of this call and these data.
    """
    prepared, family, wild = given or prepared_for(call, data), call.family, []
    if not (call.method == "panne" and call.outliers is None and family and family.can_be_wild):
        return *_run(prepared, call), pd.Index([])
    # Without s() terms the result must be the GLM that any other program gives.
    sets_aside = bool(prepared.spec.terms)

    def without(prepared: Prepared, marks: Marks) -> Prepared:
        wild.append(prepared.labels(marks, call.functions))
        _warn_of_wild(wild[-1], prepared.spec.response, sets_aside)
        if not sets_aside:
            return prepared
        with quietly():  # from the start, so that no level, range or transform learns from them
            return prepared_for(call, data, prepared.cuts_without(marks, call.functions))

    def refit(partitions: Partitions[Design], terms: Sequence[Term]) -> Solution:
        return run_engine(partitions, terms, call).best

    if marks := wild_responses(prepared, family, partial(refit, terms=prepared.spec.terms)):
        prepared = without(prepared, marks)
    fitted, path = _run(prepared, call)
    if sets_aside or not wild:
        with one_blas_thread():
            marks = wild_residuals(fitted, path.best, partial(refit, terms=fitted.spec.terms))
        if marks:
            prepared = without(fitted, marks)  # whose design has the terms that the fit added
            fitted, path = _run(prepared, call) if sets_aside else (fitted, path)
    return fitted, path, wild[0].append(wild[1:]) if wild and sets_aside else pd.Index([])


def _warn_of_wild(rows: pd.Index, response: str, set_aside: bool) -> None:
    listing = shorten(", ".join(map(str, rows[:10])), 200) + " and more" * (len(rows) > 10)
    where = f"row {listing}" if len(rows) == 1 else f"{len(rows):,} rows ({listing})"
    outcome = (
        "The fit sets such rows aside, and model.outliers lists them; to use them, pass "
        'outliers="keep".'
        if set_aside
        else "Without s() terms the fit is a plain GLM, which such rows can decide. Correct or "
        'remove them, or pass outliers="keep" if they are right.'
    )
    warn(
        f"The response {shorten(response)} is far out of line in {where}, as a code for a missing "
        f"value, a total or a typo would be. {outcome}",
        DataWarning,
    )


def prepared_for(call: Call, data: Any, cuts: tuple[Cut, ...] = ()) -> Prepared:
    """Build the design of a call's first formula."""
    family = call.family
    response = "classes" if family is None else "binary" if family.is_binary else "numeric"
    response = family.role if isinstance(family, Coupled) else response
    if call.kind and not call.taus and is_dask(data):
        raise OptionError(
            f"A Dask frame is not available for {_described(call)}, whose likelihood needs all "
            "rows at once; call .compute()."
        )
    prepared = prepare(
        call.formula,
        data,
        response=response,
        weights=call.weights,
        functions=call.functions,
        groups=call.groups,
        cluster=call.cluster,
        missing=call.missing,
        supports_missing=call.method == "panne",
        cuts=cuts,
    )
    if isinstance(family, Ordinal) and prepared.spec.ordinary_names[:1] != ("Intercept",):
        raise FormulaError("The thresholds stand for the intercept, so the formula must keep it.")
    has_df = any(term.df or term.max_df for term in prepared.spec.terms)
    if has_df and call.method == "panne" and not call.options.refine:
        raise OptionError("The lasso itself, refine=False, cannot hold a term to df= or max_df=.")
    if prepared.spec.grouped:
        _check_dependence(prepared.spec, call)
    return prepared


def _check_dependence(spec: Spec, call: Call) -> None:
    """Refuse what cannot allow for random effects, ``ar()`` or ``cluster=``."""
    term, family = spec.grouped[0].term, call.family
    where = shorten(spec.grouped[0].written)
    if call.method != "panne" or family is None:
        raise OptionError(f'{where} needs method="panne", not {call.method!r}.')
    if call.kind:
        raise OptionError(
            f"{where} is not available for {_described(call)}. For a shrunk effect of each group, "
            "write s(g)."
        )
    if term.kind != "cluster" and not family.has_distribution:
        raise OptionError(
            f"{where} needs a likelihood, which the {family.name} family lacks. Allow for "
            "dependent rows with cluster=, or with s(g) for an effect of each group."
        )
    if call.criterion == "cv":
        raise OptionError(f'criterion="cv" takes the rows as independent, unlike {where}.')
    if term.kind == "cluster" and (call.criterion or not call.options.refine):
        raise OptionError(f"The lasso's criteria take the rows as independent, unlike {where}.")


def _may_be_series(prepared: Prepared, call: Call) -> bool:
    """Say whether the default rule is choosing curves, for a response that has noise to model."""
    family, spec = call.family, prepared.spec
    if call.method != "panne" or call.criterion or call.scale or not call.options.refine:
        return False
    has_trials = call.weights is not None or spec.outcome.expression.startswith("cbind(")
    has_noise = family and family.has_distribution and (has_trials or not family.is_binary)
    is_free = not spec.grouped and not call.kind and call.options.autocorrelation
    return bool(has_noise and spec.terms and is_free)


def _run(prepared: Prepared, call: Call) -> tuple[Prepared, Path]:
    path, family = run_engine(prepared.partitions, prepared.spec.terms, call), call.family
    if _may_be_series(prepared, call):
        with one_blas_thread():
            prepared, path = with_series(prepared, path, partial(run_engine, call=call))
    if call.interactions:
        prepared, path = with_pairs(
            prepared, path, call.interactions, partial(run_engine, call=call)
        )
    spec = prepared.spec
    if family and family.is_balanced and spec.terms and spec.ordinary_names[:1] == ("Intercept",):
        with one_blas_thread():
            path = balanced(path, prepared.partitions)
    return prepared, path


def chosen_solution(call: Call, design: Design) -> Solution:
    """Return the model that a call chooses on other rows of its design."""
    return run_engine(InMemory(design), design.terms, call).best


def run_engine(partitions: Partitions[Design], terms: Sequence[Term], call: Call) -> Path:
    """Run the engine that a call names."""
    if call.method != "panne" and not isinstance(partitions, InMemory):
        raise OptionError(f'A Dask frame needs method="panne", not {call.method!r}.')
    with one_blas_thread():
        if call.method == "panne":
            return default.run(
                partitions, terms, call.family or Family(), call.criterion, call.options
            )
        design = partitions.piece  # type: ignore[attr-defined]
        if call.method == "panne-classic":
            return classic.run(design, call.criterion, call.options)
        return groupsam.run(design, call.method, call.criterion, call.options)
