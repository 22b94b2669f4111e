"""A formula as its response and terms."""

import itertools
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from panne.errors import FormulaError
from panne.formula.algebra import Expansion, atoms
from panne.formula.grouped import Grouped, clustered, is_grouped
from panne.formula.smooths import SMOOTH_CALLS, Smooth, check_variable, read_groups, read_smooth
from panne.formula.survival import Survival, read_survival
from panne.formula.syntax import DOT, Node, columns_of, loose_name, name_node, read_formula, shorten

MAX_GROUPED = 20


@dataclass(frozen=True)
class Formula:
    """The terms of a model, before any data are read.

    Attributes
    ----------
    text : str
    response : Node
    intercept : bool
    ordinary : tuple
        For each ordinary term, the variables that it multiplies; main effects come first.
    smooths : tuple of Smooth
    offsets : tuple of Node
    removed : frozenset of str
        The keys of the terms taken out with ``-``, which are not to be added back as implied.
    mentioned : tuple of str
        Every column that the formula names, in removed terms too.
    grouped : tuple of Grouped
        Random effects, ``ar()`` and ``cluster=``.
    survival : Survival or None
        The times and strata of a ``Surv()`` response, whose event is then the `response`.
    """

    text: str
    response: Node
    intercept: bool
    ordinary: tuple[tuple[Node, ...], ...]
    smooths: tuple[Smooth, ...]
    offsets: tuple[Node, ...]
    removed: frozenset[str]
    mentioned: tuple[str, ...]
    grouped: tuple[Grouped, ...] = ()
    survival: Survival | None = None

    def predictors(self) -> list[Node]:
        """List the expressions of all terms and of any follow-up, with repeats."""
        survival = self.survival
        return [*self.term_variables(), *((*survival.times, *survival.factors) if survival else ())]

    def term_variables(self) -> list[Node]:
        """List the expressions of all terms, with repeats."""
        return [
            *[variable for term in self.ordinary for variable in term],
            *[variable for smooth in self.smooths for variable in smooth.expressions],
            *self.offsets,
            *[variable for term in self.grouped for variable in term.expressions],
        ]

    def lone_smooths(self) -> set[str]:
        """Return the text of the expressions that occur only as ``s(x)`` or as groups."""
        lone = {factor.text for term in self.grouped for factor in term.factors}
        lone.update(factor.text for factor in (self.survival.factors if self.survival else ()))
        others = [self.response, *itertools.chain(*self.ordinary), *self.offsets]
        for smooth in self.smooths:
            if smooth.by is None and len(smooth.variables) == 1:
                lone.add(smooth.variables[0].text)
            else:
                others += smooth.expressions
        return lone - {node.text for node in others}


def parse(
    text: str,
    *,
    groups: Mapping[str, Sequence[str]] | None = None,
    columns: Collection[str] | None = None,
    cluster: str | None = None,
) -> Formula:
    """Read a formula.

    Parameters
    ----------
    text : str
        Such as ``"y ~ s(x) + f"``.
    groups : mapping, optional
        Further ``s()`` terms, as names and their columns. A bare ``.`` then stands for these.
    columns : collection of str, optional
        The columns that a dot may stand for. Without them, a dot stays a dot.
    cluster : str, optional
        The column of ``cluster=``, which no dot stands for.

    Returns
    -------
    Formula
    """
    response, right = read_formula(text)
    if response is None:
        raise FormulaError('The formula needs a response on the left of "~", as in "y ~ s(x)".')
    check_variable(response, "The response")
    grouped = [] if groups is None else read_groups(groups)

    parts = list(atoms(right))
    special = [part for part in parts if part.calls(*SMOOTH_CALLS, "offset", "strata")]
    dependent = [term for part in filter(is_grouped, parts) for term in Expansion().grouped(part)]
    clusters = [] if cluster is None else [clustered(cluster)]
    # As in R, the ordinary dot keeps x beside I(x^2) or x:z. It leaves out what s() has taken.
    taken = columns_of([response, *[node for part in special for node in _expressions(part)]])
    taken.update(columns_of(node for group in grouped for node in group.variables))
    taken.update(columns_of(node for term in dependent + clusters for node in term.groups))
    others = [p for p in parts if not (p.calls(*SMOOTH_CALLS, "offset", "strata") or is_grouped(p))]
    fixed = taken | columns_of(others)
    mentioned = fixed | columns_of(node for term in dependent for node in term.expressions)
    expansion = Expansion()
    if columns is not None:
        if absent := {loose_name(name): name for name in mentioned.keys() - set(columns)}:
            columns = [c if c in mentioned else absent.get(loose_name(c), c) for c in columns]
        has_smooth_dot = any(DOT in part.args for part in special)
        if has_smooth_dot:
            expansion.smooth_dot = [name_node(name) for name in columns if name not in fixed]
        free = DOT in others and not has_smooth_dot and not grouped
        expansion.dot = [name_node(name) for name in columns if name not in taken] if free else []

    items = expansion.sum(right).values()
    products = [item for item in items if not isinstance(item, Smooth | Grouped)]
    survival = read_survival(response, [term[0] for term in products if term[0].calls("strata")])
    products = [term for term in products if not term[0].calls("strata")]
    smooths = [item for item in items if isinstance(item, Smooth)]
    dependent = [item for item in items if isinstance(item, Grouped)]
    _check_dependence(dependent, cluster)
    curves = {(smooth.variables[0].text, len(smooth.variables)) for smooth in smooths}
    for mean in dict.fromkeys(Smooth(t.products[0]) for t in dependent if t.kind == "curve"):
        if (mean.variables[0].text, 1) not in curves and mean.key not in expansion.removed:
            smooths.append(mean)
    formula = Formula(
        text,
        survival.event if survival else response,
        expansion.intercept or survival is not None,  # as in R, the baseline takes its place
        tuple(sorted((term for term in products if not term[0].calls("offset")), key=len)),
        (*smooths, *grouped),
        tuple(term[0].args[0] for term in products if term[0].calls("offset")),
        frozenset(expansion.removed),
        tuple(mentioned),
        (*dependent, *clusters),
        survival,
    )
    if not (formula.intercept or formula.ordinary or formula.smooths):
        raise FormulaError(f"The formula {shorten(text)!r} leaves nothing to fit.")
    _refuse_leak(formula)
    return formula


def _check_dependence(terms: Sequence[Grouped], cluster: str | None) -> None:
    if len(terms) > MAX_GROUPED:
        raise FormulaError(
            f"The formula has {len(terms):,} random terms; the limit is {MAX_GROUPED}."
        )
    if sum(term.kind == "ar" for term in terms) > 1:
        raise FormulaError("A formula takes one ar() term.")
    if terms and cluster is not None:
        raise FormulaError(
            f"{shorten(terms[0].written)} models the dependence between rows, and cluster= allows "
            "for it without a model. Use one of them."
        )
    seen: dict[tuple[frozenset[Node], frozenset[Node]], Grouped] = {}
    for term in terms:
        for product in {"ar": (), "curve": ((), *term.products)}.get(term.kind, term.products):
            other = seen.setdefault((frozenset(term.groups), frozenset(product)), term)
            if other is not term:
                name = ":".join(node.label for node in product) or "intercept"
                raise FormulaError(
                    f"{shorten(other.written)} and {shorten(term.written)} both give each group an "
                    f"effect for {shorten(name)}, and their variances cannot be told apart. Leave "
                    "it out of one; (0 + x | g) has no intercept."
                )


def _expressions(call: Node) -> Sequence[Node]:
    """Return the arguments of s(), offset() or strata() that read the data."""
    if len(call.args) == 1 or call.value in ("offset", "strata"):
        return call.args
    return read_smooth(call).expressions


def _refuse_leak(formula: Formula) -> None:
    """Allow ``I(after - before) ~ before``, but no predictor that can restate the response."""
    outcome = columns_of([formula.response]).keys()
    if formula.survival:
        formula.survival.refuse_leak(formula.term_variables())
    for node in formula.term_variables():
        if (node.kind != "name" or node.value in outcome) and outcome <= columns_of([node]).keys():
            raise FormulaError(
                f"The response {shorten(formula.response.label)} is also among the predictors, "
                f"as {shorten(node.label)}."
            )
