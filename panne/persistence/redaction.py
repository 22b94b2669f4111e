"""Removing from a specification the labels that no prediction requires."""

from collections.abc import Sequence
from dataclasses import replace

from panne.design.calls import iterate_rankings
from panne.design.spec import Spec, Variable
from panne.formula.syntax import read_expression
from panne.model.fitted import FittedModel


def redact_specs(predictors: Sequence[FittedModel]) -> list[Spec]:
    """Return the specification of each of one model's `predictors`, as a model file holds it."""
    required = {variable for model in predictors for variable in _list_required_variables(model)}
    required_labels = {variable.labels for variable in required}
    required_keys = _collect_ranking_keys(list(required))

    def redact_spec(spec: Spec) -> Spec:
        variables = tuple(
            variable.redact_levels()
            if variable.levels and variable.labels not in required_labels
            else variable
            for variable in spec.variables
        )
        redacted_keys = _collect_ranking_keys(spec.variables) - required_keys
        learned = tuple(
            (key, (None,) * len(value) if key in redacted_keys else value)
            for key, value in spec.learned
        )
        labels = spec.labels and spec.labels.drop_unused_categories()
        return replace(spec, variables=variables, learned=learned, labels=labels)

    return [redact_spec(model.spec) for model in predictors]


def _list_required_variables(model: FittedModel) -> list[Variable]:
    """List all variables except those that only dropped terms read."""
    spec, noise = model.spec, model.inferred.noise
    indices = {index for position in model.kept for index in spec.terms[position].columns}
    # The levels of by= are in the labels of its terms, which the summary lists even if dropped.
    indices |= {term.by for term in spec.terms if term.by is not None}
    indices |= noise.variables if noise else set()
    return [
        spec.outcome,
        *(spec.follow_up.times + spec.follow_up.strata if spec.follow_up else ()),
        *(spec.variables[index] for index in indices),
        *spec.ordinary_variables,
        *spec.offsets,
        *(variable for group in spec.grouped for variable in group.factors + group.variables),
    ]


def _collect_ranking_keys(variables: Sequence[Variable]) -> set[str]:
    nodes = (read_expression(variable.expression) for variable in variables)
    return {ranking.key for ranking in iterate_rankings(nodes, {})}
