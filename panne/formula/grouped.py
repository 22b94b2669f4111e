"""The terms that make rows depend on each other: ``(1 + x | g)`` and ``ar(t)``."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from panne.errors import FormulaError
from panne.formula.arguments import bind
from panne.formula.smooths import check_variable
from panne.formula.syntax import Node, name_node, shorten

type Product = tuple[Node, ...]

_MOST_FACTORS = 3  # in one grouping, so that its combinations can be numbered


@dataclass(frozen=True)
class Grouped:
    """One term with coefficients for each group of rows.

    Attributes
    ----------
    kind : {"effects", "curve", "ar", "cluster"}
    label : str
    written : str
        The term of the formula that it is, or is a part of, as of ``(x || a/b)``.
    groups : tuple of Node
        The factors whose combinations are the groups.
    products : tuple
        What the coefficients multiply. The intercept is the empty product.
    """

    kind: str
    label: str
    written: str
    groups: Product
    products: tuple[Product, ...]

    @property
    def factors(self) -> list[Node]:
        """The groups as factors, whatever their columns hold."""
        return [Node("call", f"as.factor({g.text})", "as.factor", (g,)) for g in self.groups]

    @property
    def expressions(self) -> list[Node]:
        return [*self.factors, *(node for product in self.products for node in product)]


def is_grouped(node: Node) -> bool:
    """Tell whether a term is a random effect or ``ar()``."""
    inner = node.args[0] if node.kind == "brackets" else node
    return node.calls("ar") or (inner is not node and _is_bar(inner))


def _is_bar(node: Node) -> bool:
    return node.kind == "chain" and node.value[0] in ("|", "||")


def _joined(product: Product) -> str:
    return ":".join(node.label for node in product)


def _checked(term: Grouped) -> Grouped:
    if len(term.groups) > _MOST_FACTORS:
        raise FormulaError(
            f"{shorten(term.written)} groups by more than {_MOST_FACTORS} factors, which is the "
            "limit. Make one column of their combinations."
        )
    for node in (*term.groups, *(node for product in term.products for node in product)):
        check_variable(node, shorten(term.written))
    return term


def random_effects(
    written: Node, products: Sequence[Product], groupings: Sequence[Product]
) -> list[Grouped]:
    """Return the terms that ``(products | groupings)`` stands for, as lme4 does."""
    if not products or not groupings:
        raise FormulaError(f"{shorten(written.label)} has no effect; write (1 | g) or (x | g).")
    apart = written.args[0].value[0] == "||"
    terms = []
    for groups in groupings:
        for own in [(product,) for product in products] if apart else [tuple(products)]:
            left = " + ".join(["0"] * (() not in own) + [_joined(p) or "1" for p in own])
            label = f"({left} | {_joined(groups)})"
            terms.append(_checked(Grouped("effects", label, written.label, groups, own)))
    return terms


def random_curves(written: Node, curve: Node, groupings: Sequence[Product]) -> list[Grouped]:
    """Return the terms of ``(s(t) | groupings)``."""
    if len(curve.args) != 1 or curve.args[0].kind == "keyword":
        raise FormulaError(
            f"{shorten(written.label)}: a random curve has one variable and no options. Give the "
            "options to the model's own s() term."
        )
    return [
        replace(term, kind="curve", label=f"({curve.label} | {_joined(term.groups)})")
        for term in random_effects(written, [curve.args], groupings)
    ]


def autoregression(time: Node, groups: Product = ()) -> Grouped:
    """Return ``ar(time, by=groups)``."""
    label = f"ar({time.label}, by={_joined(groups)})" if groups else f"ar({time.label})"
    return _checked(Grouped("ar", label, label, groups, ((time,),)))


def read_autoregression(call: Node) -> Grouped:
    """Check a call of ``ar()``."""
    given = bind(call, ("t", "by"))
    if (by := given.get("by")) is None:
        return autoregression(given["t"])
    if by.kind == "literal" and isinstance(by.value, str):
        by = name_node(by.value)
    crossed = by.kind == "chain" and set(by.value) == {":"}
    return autoregression(given["t"], by.args if crossed else (by,))


def clustered(column: str) -> Grouped:
    """Return the term of ``cluster=``."""
    label = f"cluster={column!r}"
    return Grouped("cluster", label, label, (name_node(column),), ((),))
