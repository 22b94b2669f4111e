"""Expanding ``a*b``, ``(a + b)^2`` and the like with formulaic, within limits."""

import functools
from collections.abc import Iterator, Sequence
from typing import Any

from panne.errors import FormulaError
from panne.formula.arguments import whole_number
from panne.formula.grouped import (
    Grouped,
    is_grouped,
    random_curves,
    random_effects,
    read_autoregression,
)
from panne.formula.smooths import SMOOTH_CALLS, Smooth, check_variable, read_smooth
from panne.formula.syntax import DOT, Node, shorten

MAX_PRODUCTS = 20_000  # pairs of terms multiplied in one formula
MAX_ORDER = 8  # variables in one interaction
MAX_TERMS = 100_000

# An ordinary term is the variables that it multiplies. The key identifies the term.
type Item = Smooth | Grouped | tuple[Node, ...]
type Items = dict[str, Item]

_SURFACE = "write te(a, b) for a whole surface, or s(a, b) for an interaction beside s(a) and s(b)."
_CURVE = "write s(x), which chooses its own nodes."
_HABITS = {
    **dict.fromkeys(("ti", "t2"), _SURFACE),
    **dict.fromkeys(("cr", "lo", "rcs", "pspline"), _CURVE),
    "cc": "write s(x, period=24) for a cyclic curve.",
}


def summands(node: Node, adds: bool = True) -> Iterator[tuple[bool, Node]]:
    """Split a sum into its parts, each with whether it is added or removed."""
    if node.kind == "chain" and node.value[0] in "+-":
        for operator, arg in zip(("+", *node.value), node.args, strict=True):
            if arg.kind == "unary":
                yield from summands(arg, adds == (operator == "+"))
            else:
                yield adds == (operator == "+"), arg
    elif node.kind == "unary" and node.value != "!":
        yield from summands(node.args[0], adds == (node.value == "+"))
    else:
        yield adds, node


def atoms(node: Node) -> Iterator[Node]:
    """Yield the names, calls, dots and random effects that the operators of a formula join."""
    if node.kind in ("chain", "unary", "brackets") and not is_grouped(node):
        for arg in node.args:
            if arg.kind == "call":
                yield arg
            else:
                yield from atoms(arg)
    else:
        yield node


def key_of(variables: Sequence[Node]) -> str:
    """Identify an ordinary term, whatever the order of its variables."""
    return ":".join(sorted(variable.text for variable in variables))


class Expansion:
    """The state of one formula's expansion.

    Parameters
    ----------
    dot, smooth_dot : sequence of Node
        What ``.`` and ``s(.)`` stand for.
    """

    def __init__(self, dot: Sequence[Node] = (DOT,), smooth_dot: Sequence[Node] = (DOT,)) -> None:
        self.dot, self.smooth_dot = dot, smooth_dot
        self.intercept = True
        self.removed: set[str] = set()
        self.products = self.dotted = 0

    def sum(self, node: Node, adds: bool = True) -> Items:
        """Expand a sum from left to right; `adds` is false within a part that is removed."""
        # Not formulaic's + and -, which copy the left side each time: 4,000 terms take 2 s.
        total: Items = {}
        for plus, part in summands(node):
            if part.kind == "literal" and part.text in ("0", "1"):
                self.intercept = (plus == adds) == (part.text == "1")
                continue
            for key, item in self.part(part, plus == adds).items():
                other = total.get(key, item)
                if isinstance(item, Smooth) and isinstance(other, Smooth):
                    is_another = other.period != item.period and (plus or item.cycle_key in total)
                    key = item.cycle_key if is_another else key
                if not plus:
                    total.pop(key, None)
                    self.removed.add(key)
                elif total.setdefault(key, item) is not item and _conflict(total[key], item):
                    raise FormulaError(f"{shorten(key)} appears twice, with different options.")
        return total

    def part(self, node: Node, adds: bool) -> Items:
        """Expand anything but a sum."""
        if is_grouped(node):
            return {term.label: term for term in self.grouped(node)}
        if node.calls(*SMOOTH_CALLS):
            smooth = read_smooth(node)
            if smooth.variables[0] is not DOT:
                return {smooth.key: smooth}
            self.count_dot(self.smooth_dot)
            each = [Smooth((variable,), *smooth[1:]) for variable in self.smooth_dot]
            return {smooth.key: smooth for smooth in each}
        if node.kind == "dot":
            self.count_dot(self.dot)
            return {variable.text: (variable,) for variable in self.dot}
        if node.kind == "brackets":
            return self.sum(node.args[0], adds)
        if node.kind == "chain" and node.value[0] in ("^", "**"):
            return self.power(node, adds)
        if node.kind == "chain" and set(node.value) <= {":", "*", "/", "%in%"}:
            total = self.factor(node.args[0], node, adds)
            for operator, arg in zip(node.value, node.args[1:], strict=True):
                total = self.multiply(total, operator, self.factor(arg, node, adds), node)
            return total
        if node.kind != "name":
            _check_term(node)
        return {node.text: (node,)}

    def grouped(self, node: Node) -> list[Grouped]:
        """Expand ``ar()``, or both sides of a random effect."""
        if node.calls("ar"):
            return [read_autoregression(node)]
        if len(node.args[0].args) > 2 or DOT in node.walk():
            raise FormulaError(f"{shorten(node.label)} must have one bar and no dot, as (x | g).")
        (left, right), outer = node.args[0].args, self.intercept
        groupings: list[Any] = list(self.factor(right, node, True).values())
        if left.calls("s"):
            return random_curves(node, left, groupings)
        self.intercept = True
        items = self.factor(Node("brackets", left.text, None, (left,)), node, True)
        products: list[Any] = [()] * self.intercept + list(items.values())
        self.intercept = outer
        return random_effects(node, sorted(products, key=len), groupings)

    def count_dot(self, variables: Sequence[Node]) -> None:
        """Keep a formula that repeats the dot from running for long."""
        self.dotted += len(variables)
        if self.dotted > MAX_TERMS:
            raise FormulaError(f"The formula expands to more than {MAX_TERMS:,} terms.")

    def factor(self, node: Node, within: Node, adds: bool) -> Items:
        """Expand one side of a product."""
        items, where = self.part(node, adds), shorten(within.label)
        for item in items.values():
            if isinstance(item, Grouped):
                raise FormulaError(f"{where}: {shorten(item.written)} must be a term of its own.")
            if isinstance(item, Smooth) and is_grouped(within):
                raise FormulaError(
                    f"{where}: a random curve stands alone, as (s(t) | g), and has its own "
                    "intercept and slope."
                )
            if isinstance(item, Smooth):
                raise FormulaError(
                    f"{where}: s() cannot be multiplied with other terms. Write s(x, by=f) for a "
                    "curve per level or a varying coefficient, and s(a, b) for a surface."
                )
            if item[0].calls("offset", "strata"):
                raise FormulaError(f"{where}: {item[0].value}() must be a term of its own.")
        return items

    def power(self, node: Node, adds: bool) -> Items:
        """Expand ``(a + b)^k`` one product at a time; formulaic would form all nᵏ at once."""
        base, where = self.factor(node.args[0], node, adds), shorten(node.label)
        if len(base) == 1 and not any(part is DOT for part in node.walk()):
            raise FormulaError(f"{where} crosses a term with itself; for a power write I({where}).")
        total = base
        for _ in range(whole_number(node.args[1], f"The power in {where}", 1, 10**6) - 1):
            total, before = self.multiply(total, "*", base, node), total
            if len(total) == len(before):
                break
        return total

    def multiply(self, left: Items, operator: str, right: Items, node: Node) -> Items:
        """Apply one operator, unless that passes a limit."""
        self.products += (len(left) + 1) * (len(right) + 1)  # each side's own terms are work too
        if self.products > MAX_PRODUCTS:
            raise FormulaError(
                f"Expanding {shorten(node.label)} takes more than {MAX_PRODUCTS:,} products of "
                "terms. Lower the power, or name the interactions that you need."
            )
        if not left or not right:  # formulaic fails on an empty side
            return {"*": left | right, "/": left | right, "%in%": left}.get(operator, {})
        products = _products(left, operator, right)
        if max(map(len, products)) > MAX_ORDER:
            raise FormulaError(
                f"{shorten(node.label)} holds an interaction of more than {MAX_ORDER} "
                "variables, which is the limit."
            )
        return {key_of(product): product for product in products}


def _products(left: Items, operator: str, right: Items) -> list[tuple[Node, ...]]:
    """Call formulaic's operator on finished terms: its parser would run the text as Python."""
    from formulaic.parser.types import Factor, OrderedSet, Term

    first, second = (
        OrderedSet(
            Term(Factor(node.text, metadata={"node": node}) for node in item)  # type: ignore[union-attr]
            for item in side.values()
        )
        for side in (left, right)
    )
    if operator == "%in%":  # formulaic's own adds the right side's main effects, unlike R's
        parent = Term(factor for term in second for factor in term.factors)
        first, operator, second = OrderedSet([parent]), ":", first
    terms = _operators()[operator].to_terms(first, second)
    return [tuple(factor.metadata["node"] for factor in term.factors) for term in terms]


@functools.cache
def _operators() -> dict[str, Any]:
    from formulaic.parser import DefaultOperatorResolver

    return {each.symbol: each for each in DefaultOperatorResolver().operators if each.arity == 2}


def _conflict(first: Item, second: Item) -> bool:
    return isinstance(first, Smooth) and isinstance(second, Smooth) and first[1:] != second[1:]


def _check_term(node: Node) -> None:
    where = shorten(node.label)
    if node.kind == "chain" and node.value[0] in ("|", "||"):
        raise FormulaError(f"{where}: a random effect goes in brackets, as in y ~ x + (1 | g).")
    if node.kind == "literal":
        raise FormulaError(
            f"{where} is not a term. Arithmetic goes inside I(), as in I(2 * x), and a column "
            "with an unusual name goes in backticks."
        )
    if node.kind != "call":
        raise FormulaError(f"{where} is not a term; to compute it, write I({where}).")
    if node.value in _HABITS:
        raise FormulaError(f"There is no {node.value}() in panne: {_HABITS[node.value]}")
    if node.calls("offset") and (len(node.args) != 1 or node.args[0].kind == "keyword"):
        raise FormulaError(f"{where} must hold one expression, as in offset(log(exposure)).")
    check_variable(node.args[0] if node.calls("offset") else node, where)
