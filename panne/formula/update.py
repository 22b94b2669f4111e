"""Changing a formula as R's ``update`` does."""

from collections import Counter
from collections.abc import Collection, Sequence
from typing import Any

from panne.errors import FormulaError, suggest
from panne.formula.algebra import Expansion, summands
from panne.formula.smooths import SMOOTH_CALLS, Smooth, read_smooth
from panne.formula.syntax import (
    DOT,
    MAX_LENGTH,
    Node,
    columns_of,
    name_node,
    read_expression,
    read_formula,
    replace_dots,
    shorten,
)
from panne.formula.terms import parse

# The parts of a sum, each with whether it is added. Only the last word on a part counts.
type Parts = dict[str, tuple[bool, Node]]


def update_formulas(old: str | Sequence[str], change: str | Sequence[str]) -> str | list[str]:
    """Change the first formula, and each further one by the parameter on its left."""
    first, *others = [old] if isinstance(old, str) else old
    changes: list[Any] = list(change) if isinstance(change, list | tuple) and change else [change]
    by_name = {_parameter(text): text for text in others}
    if by_name and _parameter(changes[0]) in by_name:
        changes.insert(0, ". ~ .")
    for text in changes[1:]:
        name = _parameter(text)
        by_name[name] = update_formula(by_name.get(name, f"{name} ~ 1"), text) if name else text
    first = update_formula(first, changes[0])
    return [first, *by_name.values()] if by_name else first


def _parameter(text: str) -> str:
    left = read_formula(text)[0]
    return left.text if left is not None and left.kind == "name" else ""


def update_formula(old: str, change: str) -> str:
    """Return `change` with each dot replaced by that side of `old`.

    Parameters
    ----------
    old : str
        A formula.
    change : str
        Such as ``". ~ . - s(x)"``, ``"log(.) ~ ."`` or ``"~ . + z"``. Adding an ``s()`` term that
        is already there replaces its options. ``s(.)`` keeps its usual meaning.

    Returns
    -------
    str
    """
    parse(old)
    response, old_right = read_formula(old)
    assert response is not None
    left, right = read_formula(change)
    dots = sum(node is DOT for side in (left or DOT, right) for node in side.walk())
    if (dots - 1) * len(old) > MAX_LENGTH:
        raise FormulaError(f"The new formula would have more than {MAX_LENGTH:,} characters.")
    bracket = left is not DOT and response.kind in ("chain", "unary")
    left = replace_dots(left or DOT, f"({response.text})" if bracket else response.text)

    inherited = list(summands(old_right))
    if DOT in old_right.walk():  # it must not take in what was the response
        former = [name for name in columns_of([response]) if name not in columns_of([left])]
        inherited += [(False, read_expression(f"s({name_node(name).text})")) for name in former]
    keys = Counter(_key(node, ()) for adds, node in inherited if adds)
    cycles = {key for key, count in keys.items() if count > 1}
    old_terms = f"({_join(inherited)})"

    parts: Parts = {}
    deleted, removals = set(), []
    for adds, part in summands(right):
        kept = adds and part is DOT
        for sign, node in inherited if kept else [(adds, replace_dots(part, old_terms))]:
            key = _key(node, cycles)
            if parts.pop(key, (False,))[0]:
                deleted.add(key)
            parts[key] = (sign, node)
            if not sign and not kept and node.kind != "literal":
                removals.append(key)
    _tidy(parts, removals, deleted)
    text = f"{left.text} ~ {_join(list(parts.values()))}"
    parse(text)
    return text


def _key(node: Node, cycles: Collection[str]) -> str:
    """Identify a term; by its period too if its variable is one of those with `cycles`."""
    if node.calls(*SMOOTH_CALLS):
        smooth = read_smooth(node)
        return smooth.cycle_key if smooth.key in cycles else smooth.key
    if node.kind == "chain" and node.value[0] == ":":
        return ":".join(sorted(arg.text for arg in node.args))
    return node.text


def _join(parts: list[tuple[bool, Node]]) -> str:
    text = " ".join(f"{'+' if adds else '-'} {node.text}" for adds, node in parts)
    return text.removeprefix("+ ") if text.startswith("+") else f"1 {text}".strip()


def _tidy(parts: Parts, removals: list[str], deleted: set[str]) -> None:
    """Drop the removals that have done their work, and refuse those that remove nothing."""
    added = [node for adds, node in parts.values() if adds]
    if not removals or any(DOT in node.walk() for node in added):
        return
    expansion, present = Expansion(), set()
    for node in added:
        for key, item in expansion.sum(node).items():
            present.add(key)
            if isinstance(item, Smooth):
                present.update(main.key for main in item.main_effects())
                present.update([item.by.text] if item.by else [])
    for key in dict.fromkeys(removals):
        adds, node = parts[key]
        is_cycle = key in deleted and key != _key(node, ())
        if adds or not (is_cycle or present.isdisjoint(expansion.sum(node))):
            continue
        if key not in deleted:
            wanted = f"s({key})" if f"s({key})" in present else key
            raise FormulaError(
                f"The formula has no term {shorten(node.label)} to remove."
                + suggest(shorten(wanted), present)
            )
        del parts[key]
