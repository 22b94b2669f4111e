"""Tables of the random effects, and the model without some terms."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np
import pandas as pd
from scipy.special import chdtri

from panne.design.arrays import Array, Design, GroupRows
from panne.design.grouped import GroupSpec
from panne.engines.posterior import Loadings
from panne.engines.random import RandomEffect
from panne.engines.solution import Component
from panne.errors import OptionError, suggest
from panne.formula.syntax import shorten
from panne.inference.errors import Errors
from panne.inference.linear import Linear
from panne.model.fitted import FittedModel

_POINTS = 40  # along a random curve


def in_formula_order(model: FittedModel) -> list[tuple[GroupSpec, RandomEffect]]:
    """Pair each random term's specification with its fit."""
    effects = {effect.term: effect for effect in model.solution.random}
    return [(own, effects[own.term]) for own in model.spec.grouped]


def variance_components(model: FittedModel) -> pd.DataFrame:
    """Return each random effect's standard deviation with its limits, and then the residual's."""
    rows = [
        (own.term.group or own.term.label, name, *limits)
        for own, effect in in_formula_order(model)
        for name, limits in zip(effect.names, effect.deviations, strict=True)
    ]
    solution, family, ratios = model.solution, model.family, np.full(2, np.nan)
    if not family.has_distribution:
        raise OptionError(f"The {family.name} family has no variance to split into components.")
    if family.estimates_scale:
        df = solution.details.get("noise_df", max(solution.nobs - solution.edf, 1.0))
        ratios = df / chdtri(df, [0.025, 0.975])
    rows.append(("Residual", "", *np.sqrt(solution.scale * np.append(1, ratios))))
    return pd.DataFrame(rows, columns=["group", "term", "sd", "lower", "upper"])


def _plain(label: str) -> str:
    """Spell a term so that spaces, backticks and an implied intercept do not matter."""
    return "".join(label.split()).replace("`", "").replace("(1+", "(")


def _named(model: FittedModel, label: str) -> list[GroupSpec]:
    wanted = _plain(label)
    return [
        own for own in model.spec.grouped if wanted in map(_plain, (own.term.label, own.written))
    ]


def _no_term(label: str, known: list[str], what: str) -> OptionError:
    listing = shorten(", ".join(known), 300) or "none"
    hint = suggest(shorten(label), known) or f" It has {listing}."
    return OptionError(f"The model has no {what} {shorten(label)!r}.{hint}")


def without(model: FittedModel, labels: str | Iterable[str]) -> FittedModel:
    """Return the model in which some ``s()`` terms and random effects are zero."""
    labels = [labels] if isinstance(labels, str) or not isinstance(labels, Iterable) else labels
    spec, solution, gone = model.spec, model.inferred, set()
    posterior = solution.posterior
    assert posterior is not None
    components, loadings = list(solution.components), list(posterior.terms)
    for label in map(str, labels):
        wanted, named = _plain(label), _named(model, label)
        smooth = [
            position
            for position, term in enumerate(spec.terms)
            if wanted in (own := _plain(term.label), own.rpartition("[")[0])
        ]
        if not (named or smooth):
            known = [own.term.label for own in spec.grouped] + list(model.labels)
            raise _no_term(label, known, "s() term or random effect")
        gone |= {own.term for own in named}
        for position in smooth:
            components[position], loadings[position] = Component(), Loadings.none()
    spec = replace(spec, grouped=tuple(own for own in spec.grouped if own.term not in gone))
    posterior = replace(posterior, terms=tuple(loadings))
    solution = replace(solution, components=tuple(components), posterior=posterior)
    record = replace(model.record, spec=spec, solution=solution)
    prepared = model.prepared and model.prepared.changed(spec, spec.with_own_groups)
    statistics = {"inferred": solution, "coverage": model.coverage}
    return FittedModel(record, prepared, statistics=statistics)


def group_effects(model: FittedModel, term: str | None, level: float) -> pd.DataFrame:
    """Tabulate each group's predicted effects; a random curve's, along its variable."""
    pairs = [pair for pair in in_formula_order(model) if pair[0].term.kind != "ar"]
    known = [own.term.label for own, _ in pairs]
    if term is not None:
        named = _named(model, term)
        pairs = [(own, fit) for own, fit in pairs if own in named or own.term.group == term]
    if not pairs and term is None:
        raise OptionError("The model has no random effects, such as (1 | g).")
    if not pairs:
        raise _no_term(str(term), known, "random effect")
    return pd.concat([_effects(model, *pair, level) for pair in pairs], ignore_index=True)


def _effects(
    model: FittedModel, own: GroupSpec, effect: RandomEffect, level: float
) -> pd.DataFrame:
    span, count, extra = effect.functions.span, len(effect.keys), {}
    points: Array = (
        np.linspace(span[0], span[1], _POINTS)[:, None] if span else np.eye(len(own.term.names))
    )
    names = [effect.names[-1]] * _POINTS if span else own.term.names
    rows = GroupRows(own.term, np.tile(effect.keys, len(points)), points.repeat(count, axis=0))
    if span:
        extra = {"at": own.variables[0].decode(rows.values[:, 0])}
    nothing = np.zeros((len(rows.keys), len(model.solution.coefficients)))
    linear = Linear.of_rows(
        Design(np.zeros(0), nothing, (), (), grouped=(rows,)), (), model.solution
    )
    errors = Errors(model.inferred, linear)
    estimate, se, reach = linear.value(model.solution), errors.se, errors.limits(level).reach
    columns = {
        "group": own.term.group,
        "term": np.repeat(names, count),
        "level": np.tile(own.levels(effect.keys), len(points)),
        **extra,
        "effect": estimate,
        "se": se,
        "lower": estimate - reach * se,
        "upper": estimate + reach * se,
    }
    return pd.DataFrame(columns)
