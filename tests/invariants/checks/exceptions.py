"""Invariant 1: every public member of a result returns a value or raises `PanneError`."""

import contextlib
import inspect
import pickle
from annotationlib import Format

import panne
from tests.invariants.comparison import list_predictors
from tests.invariants.registry import register_check

#: Figures, reports, refits, rating tables and SQL, by the start of their names.
COSTLY_PREFIXES = (
    "plot",
    "report",
    "update",
    "at",
    "relativities",
    "selection_frequencies",
    "to_sql",
)
#: Values to try for optional parameters, by name. Those that a method does not support must be
#: refused with a `PanneError`.
OPTIONAL_VALUES = {
    "type": [
        "response",
        "link",
        "terms",
        "class",
        "probability",
        "quantile",
        "cdf",
        "z",
        "parameters",
        "observation",
        "survival",
        "deviance",
        "pearson",
        "working",
        "martingale",
    ],
    "interval": ["confidence", "prediction"],
    "scale": ["link", "response", "ratio"],
    "extrapolate": ["linear"],
    "dialect": ["sqlite", "postgres"],
    "variable": ["x", "z", "f", "h"],
    "by": ["f"],
    "reference": [1.0, "north"],
    "sort": ["importance"],
    **{
        name: [True]
        for name in ["simultaneous", "average", "exponentiate", "pairwise", "residuals"]
    },
}
#: Of summaries and equations.
RENDERERS = ("as_text", "as_html", "as_markdown", "as_latex")
#: Values that replace costly defaults.
SMALL_VALUES = {"n": 20, "resamples": 2, "points": 7}


def list_members(result, is_costly):
    names = [name for name in dir(result) if not name.startswith("_")]
    return [name for name in names if name.startswith(COSTLY_PREFIXES) == is_costly]


def choose_arguments(case, result, name, rng):
    """Return arguments for a method: the required ones, and a random few of the optional ones."""
    # The annotations name classes that are imported only for type checking.
    parameters = inspect.signature(
        getattr(result, name), annotation_format=Format.STRING
    ).parameters
    query, labels = case.inputs.query, [*result.importance.index] or ["z"]
    required = {
        "data": query,
        "term": labels[rng.integers(len(labels))],
        "a": query,
        "b": query.head(1),
        "step": 0,
        "path": case.directory / ("output.html" if name == "report" else "output.panne"),
    }
    if "difference" in name:
        required |= {"term": "s(x):f", "a": "a", "b": "b"}
    arguments = {}
    for key, parameter in parameters.items():
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            continue
        if parameter.default is parameter.empty:
            assert key in required, f"choose_arguments has no value for {key} of {name}()"
            arguments[key] = required[key]
        elif key in SMALL_VALUES:
            arguments[key] = SMALL_VALUES[key]
        elif key == "data" and rng.random() < 0.5:
            arguments[key] = case.public_rows
        elif key in OPTIONAL_VALUES and rng.random() < 0.3:
            arguments[key] = OPTIONAL_VALUES[key][rng.integers(len(OPTIONAL_VALUES[key]))]
    if name == "predict" and "tau" in parameters and arguments.get("type") == "quantile":
        arguments["tau"] = 0.7
    if "times" in parameters and arguments.get("type") == "survival":
        arguments["times"] = [1, 5]
    return arguments


def call_member(case, result, name, rng):
    arguments = {}
    try:
        with contextlib.suppress(panne.PanneError):
            value = getattr(result, name)
            if inspect.ismethod(value):
                arguments = choose_arguments(case, result, name, rng)
                value = value(**arguments)
            for renderer in filter(lambda key: hasattr(type(value), key), RENDERERS):
                getattr(value, renderer)()
    except Exception as error:
        listing = ", ".join(
            f"{key}={'...' if hasattr(value, 'columns') else repr(value)}"
            for key, value in arguments.items()
        )
        raise AssertionError(f"{type(result).__name__}.{name}({listing}): {error!r}") from error


def choose_derived_result(case, rng):
    """Return the loaded model, the unpickled one, or one predictor of several."""
    predictors = list_predictors(case.model)
    match rng.integers(2 + (len(predictors) > 1)):
        case 0:
            return case.loaded_model
        case 1:
            return pickle.loads(pickle.dumps(case.model))
    return predictors[rng.integers(len(predictors))]


@register_check(1, sample_size=19)
def check_members(case):
    rng = case.create_rng("members")
    for name in list_members(case.model, is_costly=False):
        call_member(case, case.model, name, rng)


@register_check(1, sample_size=6)
def check_derived_members(case):
    """Call a random third of the members of a result that derives from the fitted one."""
    rng = case.create_rng("derived members")
    result = choose_derived_result(case, rng)
    for name in list_members(result, is_costly=False):
        if rng.random() < 1 / 3:
            call_member(case, result, name, rng)


@register_check(1, sample_size=6)
def check_costly_members(case):
    """Call a random one of the costly methods."""
    rng = case.create_rng("costly members")
    result = case.model if rng.random() < 0.7 else choose_derived_result(case, rng)
    call_member(case, result, str(rng.choice(list_members(result, is_costly=True))), rng)
