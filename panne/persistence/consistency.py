"""Checking that the parts of a loaded model fit together, so that none fails later."""

from math import prod
from typing import Any

import numpy as np
import pandas as pd

from panne.design import ordinary
from panne.design.arrays import Array, GroupRows, Term
from panne.design.spec import Spec
from panne.engines.bases.additive import Additive
from panne.engines.bases.field import Field
from panne.engines.bases.gaps import Gapped
from panne.engines.bases.levels import Levels
from panne.engines.bases.nodes import KIND_NAMES, Nodes
from panne.engines.bases.pair import Pair
from panne.engines.solution import Component, Solution
from panne.errors import OptionError
from panne.model.coverage import Coverage, histogram_shape, margins
from panne.model.fitted import FittedModel
from panne.persistence.encoding import require
from panne.reporting.classifier_summary import classifier_summary
from panne.reporting.regression_summary import regression_summary

_MOST_NODES = 10_000  # of one curve, whose evaluation takes memory in their square


def check_model(model: FittedModel) -> None:
    """Raise an exception unless the model can predict, summarise and plot."""
    spec, solution, record = model.spec, model.solution, model.with_path
    classes = solution.coefficients.shape[1:]
    require(len(solution.coefficients) == len(spec.ordinary_names), "its coefficients are amiss")
    require(solution.coefficients.dtype.kind == "f", "its coefficients are not numbers")
    require(
        not classes or (solution.family is None and classes == (len(spec.classes or ()),)),
        "its classes are amiss",
    )
    for term, component, covered in zip(
        spec.terms, solution.components, model.coverage, strict=True
    ):
        _check_term(spec, term, covered)
        require(component.omitted_variance >= 0, f"the variance of {term.label} is negative")
        require(_are_numbers(np.array(component.drift), (2,)), f"{term.label} is amiss")
        if component.basis is not None:
            _check_component(term, component, covered, classes)
    if solution.family is not None:
        _check_posterior(solution)
        _check_random(spec, solution)
        require(len(spec.classes or "01") == 2 or spec.role != "binary", "its classes are amiss")
        _check_noise(solution, len(spec.variables))
        rooms = model.tests.get("rooms", np.zeros((len(spec.terms), 3, 2)))
        require(rooms.shape[:-1] == (len(spec.terms), 3), "its tests are amiss")
        require(rooms.dtype.kind == "f" and rooms.shape[-1] > 1, "its tests are amiss")
        means = model.ordinary_means
        require(
            all(
                _are_numbers(row, solution.coefficients.shape)
                for row in [means[""], *means.values()]
            ),
            "its means are amiss",
        )
    columns = ["lambda", "nodes", "terms", "loss", "bic", "criterion"]
    steps = pd.DataFrame(record.path)[columns].to_numpy(float)
    require(0 <= record.chosen < len(steps) and 0 <= record.step < len(steps), "its path is amiss")
    require(_are_numbers(model.importance, (len(spec.terms),)), "its importances are amiss")
    _check_design(spec)
    summarise = classifier_summary if solution.family is None else regression_summary
    summarise(model).as_text()


def _are_numbers(values: Any, shape: tuple[int, ...]) -> bool:
    return values.shape == shape and values.dtype.kind in "fi" and bool(np.isfinite(values).all())


def _check_posterior(solution: Solution) -> None:
    posterior, failure = solution.posterior, "its posterior is amiss"
    require(posterior is not None and posterior.root.ndim == 2, failure)
    assert posterior is not None
    width, root = len(solution.coefficients), posterior.root
    # One of several predictors loads on the others' noise too.
    require(
        len(root) >= width and root.shape[1] <= root.size + 1 and root.dtype.kind == "f", failure
    )
    groups: dict[int, tuple[int, ...]] = {}
    for component, (columns, shared, own, group) in zip(
        solution.components, (vars(each).values() for each in posterior.terms), strict=True
    ):
        size = len(component.weights)
        require(columns.ndim == 1 and columns.dtype.kind == "i", failure)
        require(np.all(np.diff(columns, prepend=width - 1, append=len(root)) > 0), failure)
        require(_are_numbers(shared, (size, len(columns))) and shared.dtype.kind == "f", failure)
        require(_are_numbers(own, (size, *own.shape[1:2])) and own.dtype.kind == "f", failure)
        require(not own.size or groups.setdefault(group, own.shape[1:]) == own.shape[1:], failure)


def _check_random(spec: Spec, solution: Solution) -> None:
    assert solution.posterior is not None
    root, errors, unsure = (getattr(solution.posterior, n) for n in ("root", "effects", "unsure"))
    failure, specs = "its random effects are amiss", {own.term: own for own in spec.grouped}
    require(len(solution.random) == len(spec.grouped), failure)
    for effect in solution.random:
        own, count, names = specs[effect.term], len(effect.keys), len(effect.names)
        width, levels = len(effect.covariance), [len(f.levels or ()) for f in own.factors]
        require(effect.keys.dtype.kind == "i" and _are_numbers(effect.keys, (count,)), failure)
        require(
            count and np.all(np.diff(effect.keys, prepend=-1, append=prod(levels)) > 0), failure
        )
        require(ordinary.check_width(own.blocks, own.variables) == len(own.term.names), failure)
        require((effect.ends is None) == (effect.term.kind != "ar"), failure)
        require(
            effect.ends is None or _are_numbers(effect.ends, (count,)) and effect.step > 0, failure
        )
        require(_are_numbers(effect.weights, (count, width)), failure)
        require(_are_numbers(effect.covariance, (width, width)), failure)
        require(_are_numbers(effect.deviations, (names, 3)), failure)
        require(_are_numbers(effect.correlations, (names, names)), failure)
        row = GroupRows(effect.term, effect.keys[:1], np.zeros((1, len(own.term.names))))
        require(_are_numbers(effect.placed(row)[1], (1, width)), failure)
    size = sum(effect.weights.size for effect in solution.random)
    require((errors is None) == (size == 0), failure)
    if errors is not None:
        require(errors.first == len(solution.coefficients), failure)
        require(_are_numbers(errors.shared, (size, root.shape[1])), failure)
        require(errors.first + root.shape[1] == len(root), failure)
        require(
            0 <= errors.width <= len(errors.values) and np.isfinite(errors.values).all(), failure
        )
        errors.own.check_format()
    if unsure is not None:
        (noise, rank), count = unsure.directions.shape, len(unsure.common)
        require(noise <= root.shape[1] and _are_numbers(unsure.directions, (noise, rank)), failure)
        require(_are_numbers(unsure.changes, (count, rank, rank)), failure)
        require(_are_numbers(unsure.common, (count,)), failure)


def _check_noise(solution: Solution, variables: int) -> None:
    noise, failure = solution.noise, "its model of the noise is amiss"
    if noise is None:
        return
    require(set(noise.ordinary) <= set(range(len(solution.coefficients))), failure)
    require(set(noise.inputs) <= set(range(2 + len(noise.ordinary) + variables)), failure)
    require(len(noise.inputs) == len(noise.components) and np.isfinite(noise.level), failure)
    size = len(noise.scores)
    require(size not in (1, 2) and _are_numbers(noise.scores, (size,)), failure)
    require(_are_numbers(noise.quantiles, (size,)), failure)
    for part in noise.components:
        basis = part.known.basis
        require(basis is None or isinstance(basis, Levels) or _are_nodes(basis), failure)
        require(
            _are_numbers(
                part.evaluate([np.zeros(1, np.intp if isinstance(part.basis, Levels) else float)]),
                (1,),
            ),
            failure,
        )


def _check_design(spec: Spec) -> None:
    require(
        all(0 <= v.width <= len(spec.ordinary_names) for v in spec.ordinary_variables),
        "a width is amiss",
    )
    stops = [0, *(stop for _, _, stop in spec.ordinary_terms)]
    spans = all(0 <= start <= stop for _, start, stop in spec.ordinary_terms)
    require(spans and max(stops) <= len(spec.ordinary_names), "its ordinary terms are amiss")
    for variable in (*spec.variables, *spec.ordinary_variables, *spec.sources):
        plain = all(isinstance(level, str | int | float) for level in variable.labels)
        plain &= not variable.has_gaps or (variable.levels or [None])[-1] is None
        require(plain and variable.levels != (), f"the levels of {variable.label} are amiss")
        variable.decode(np.zeros(1))
    for text, known in spec.ranges:
        ends = np.array([known.low, *np.ravel(known.gaps), known.high], float)
        require(np.isfinite(ends).all() and all(ends[:-1] <= ends[1:]), f"{text}'s range is amiss")
    empty = pd.DataFrame(columns=spec.columns(response=True), dtype=float)
    try:
        design = spec.replay(empty, response=True).design
    except OptionError:
        if spec.functions:  # the user's own, which are needed only to predict
            return
        raise
    require(design.ordinary.shape[1] == len(spec.ordinary_names), "its ordinary terms are amiss")


def _check_term(spec: Spec, term: Term, covered: Coverage) -> None:
    failure, count = f"the term {term.label} is amiss", len(term.columns)
    require(count and min(term.columns) >= 0 and (term.period is None or term.period > 0), failure)
    require(
        term.levels == tuple(len(spec.variables[c].levels or ()) for c in term.columns), failure
    )
    if term.by is not None:
        levels = spec.variables[term.by].levels
        require(
            term.by >= 0
            and (term.by_level in range(len(levels)) if levels else term.by_level is None),
            failure,
        )
    require(
        _are_numbers(covered.lower, (count,)) and _are_numbers(covered.upper, (count,)), failure
    )
    require(_are_numbers(covered.core, (count, 2)), failure)
    require(np.all(np.diff([covered.lower, *covered.core.T, covered.upper], axis=0) >= 0), failure)
    is_group = count > 2 and not term.kind
    require(is_group or _are_numbers(covered.counts, histogram_shape(term)), failure)
    require(covered.counts.min(initial=0) >= 0, failure)


def _check_component(
    term: Term, component: Component, covered: Coverage, classes: tuple[int, ...]
) -> None:
    basis, failure = component.basis, f"the function of {term.label} is amiss"
    assert basis is not None
    if isinstance(basis, Gapped):
        require(term.has_gaps and not isinstance(basis.known, Gapped), failure)
        require(_are_numbers(basis.means, (len(component.weights) - 1,)), failure)
    require(component.spread >= 0 and np.isfinite(component.spread), failure)
    known = component.known.basis
    parts: Any = known.parts if isinstance(known, Additive) else margins(known) or [known]
    parts = known.axes if isinstance(known, Field) else parts
    if isinstance(parts[0], Nodes | Levels):
        for part, levels in zip(parts, term.levels, strict=True):
            require(part.count == levels if isinstance(part, Levels) else _are_nodes(part), failure)
    if isinstance(known, Pair):
        for side, levels in zip((known.first, known.second), term.levels, strict=True):
            count = len(side.knots)
            require(_are_numbers(side.knots, (count,)) and all(np.diff(side.knots) > 0), failure)
            require(bool(count) != bool(levels) and np.isfinite(side.values).all(), failure)
            require(side.values.ndim == 2 and len(side.values) == count + levels + 1, failure)
    size, inputs = len(component.means), _corners(term, covered)
    require(size and _are_numbers(component.means, (size,)), failure)
    require(_are_numbers(component.weights, (size, *classes)), failure)
    require(_are_numbers(basis.matrix(inputs, True), (2, size)), failure)
    require(_are_numbers(component.evaluate(inputs), (2, *classes)), failure)
    require({len(column) for column in basis.table().values()} == {size}, failure)


def _are_nodes(nodes: Nodes) -> bool:
    shape, ends = (
        (len(nodes.kinds),),
        np.array([nodes.minimum, nodes.lower, nodes.upper, nodes.maximum]),
    )
    return bool(
        nodes.kinds.dtype.kind == "i"
        and len(nodes.kinds) <= _MOST_NODES
        and all(_are_numbers(array, shape) for array in (nodes.kinds, nodes.centers, nodes.widths))
        and np.isin(nodes.kinds, range(len(KIND_NAMES))).all()
        and np.all(nodes.widths > 0)
        and np.isfinite(ends).all()
        and nodes.minimum <= nodes.maximum
        and nodes.lower <= nodes.upper
        and (nodes.period is None or 0 < nodes.period < np.inf)
    )


def _corners(term: Term, covered: Coverage) -> list[Array]:
    ends = zip(term.levels, covered.lower, covered.upper, strict=True)
    return [np.array([0, levels - 1] if levels else [low, high]) for levels, low, high in ends]
