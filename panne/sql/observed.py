"""The fitted values that a model holds, which show its columns' types and magnitudes."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from panne.design.calls import iterate_rankings
from panne.design.factor_calls import bare, core
from panne.design.spec import Spec
from panne.engines.bases.field import Field
from panne.engines.bases.nodes import Nodes
from panne.engines.bases.pair import Pair
from panne.engines.bases.surface import Surface
from panne.engines.solution import Solution
from panne.formula.syntax import read_expression


def collect_observed_values(spec: Spec, solution: Solution) -> dict[str, list[Any]]:
    """Map the text of each expression to its fitted levels, or to the bounds of its range."""
    observed: dict[str, list[Any]] = defaultdict(list)
    grouped = (variable for group in spec.grouped for variable in group.factors + group.variables)
    variables = (*spec.variables, *spec.ordinary_variables, *grouped)
    nodes = [read_expression(variable.expression) for variable in variables]
    for variable, node in zip(variables, nodes, strict=True):
        observed[bare(core(node)).text] += () if variable.is_redacted else variable.labels
    learned = dict(spec.learned)
    for ranking in iterate_rankings(nodes, {}):
        levels = learned.get(ranking.key, ())
        observed[bare(core(ranking.node)).text] += (level for level in levels if level is not None)
    for text, fitted_range in spec.ranges:
        observed[text] += fitted_range.low, fitted_range.high
    for term, component in zip(spec.terms, solution.components, strict=True):
        for index, bounds in zip(
            term.columns, _iterate_bounds(component.known.basis), strict=False
        ):
            observed[bare(nodes[index]).text] += bounds
    return dict(observed)


def list_marginal_nodes(basis: Any) -> list[Nodes]:
    """List the nodes along each variable of a curve or a surface, unless it is rotated."""
    match basis:
        case Nodes():
            return [basis]
        case Surface():
            return [basis.first, basis.second]
        case Field(rotation=None):
            return list(basis.axes)
    return []


def _iterate_bounds(basis: Any) -> Iterator[list[float]]:
    if isinstance(basis, Pair):
        for profiles in (basis.first, basis.second):
            yield [*profiles.knots[:1], *profiles.knots[-1:]]
    for nodes in list_marginal_nodes(basis):
        yield [nodes.minimum, nodes.maximum]
