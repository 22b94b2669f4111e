"""R's grammar for formulas and the expressions in them. No text ever reaches Python's parser."""

import itertools
import re
import unicodedata
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from panne.errors import FormulaError

MAX_LENGTH = 1_000_000
MAX_NESTING = 32

# Anything but space and ASCII punctuation may be in a name, so that every script works.
_NAME = r"[^\s\x00-@\[-^`{-\x7f][^\s\x00-\-/:-@\[-^`{-\x7f]*"
_PLAIN_NAME = re.compile(_NAME)
_QUOTED = r"""`(?:[^`\\]|\\.)*+`|"(?:[^"\\]|\\.)*+"|'(?:[^'\\]|\\.)*+'"""
_TOKEN = re.compile(
    rf"""{_NAME}|[(),+]|(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?|\.{_NAME}|{_QUOTED}"""
    r"""|[`"'].*|\*\*|\|\||//|[<>=!]=|%in%|%%|%/%|\S""",
    re.DOTALL,
)
_QUOTED_TOKEN = re.compile(_QUOTED, re.DOTALL)
_PUNCTUATION = frozenset(map(chr, range(128))) - {*filter(_PLAIN_NAME.match, map(chr, range(128)))}
_CONSTANTS = {"TRUE": True, "True": True, "FALSE": False, "False": False}
_METHODS = ("mean", "std", "median", "min", "max")  # x.mean() is read as mean(x)

COMPARISONS = ("==", "!=", "<", "<=", ">", ">=")
_NOT, _SIGN, _POWER = 3, 9, 10
_PRECEDENCE = {
    **dict.fromkeys(("|", "||"), 1),
    "&": 2,
    **dict.fromkeys(COMPARISONS, 4),
    **dict.fromkeys(("+", "-"), 5),
    **dict.fromkeys(("*", "/", "//", "%"), 6),
    **dict.fromkeys(("%in%", "%%", "%/%"), 7),
    ":": 8,
    **dict.fromkeys(("^", "**"), _POWER),
}


class Node(NamedTuple):
    """A piece of a formula.

    Attributes
    ----------
    kind : {"name", "dot", "literal", "call", "keyword", "chain", "unary", "brackets"}
    text : str
        Its standard spelling, which identifies it and reads back as the same node.
    value : object
        The name, the literal's value, or the operator; for a chain, its operators in order.
    args : tuple of Node
    """

    kind: str
    text: str
    value: Any = None
    args: tuple[Node, ...] = ()

    @property
    def label(self) -> str:
        """The text as users see it, without backticks."""
        if "`" not in self.text:
            return self.text
        return _QUOTED_TOKEN.sub(lambda m: _unquote(m[0]) if m[0][0] == "`" else m[0], self.text)

    def calls(self, *functions: str) -> bool:
        """Tell whether this is a call of one of the functions."""
        return self.kind == "call" and self.value in functions

    def walk(self) -> Iterator[Node]:
        """Yield this node and all below it, from left to right."""
        stack = [self]
        while stack:
            node = stack.pop()
            yield node
            stack.extend(reversed(node.args))


DOT = Node("dot", ".")


def name_node(name: str) -> Node:
    """Return the node that stands for a column."""
    if _PLAIN_NAME.fullmatch(name) and name not in _CONSTANTS:
        return Node("name", name, name)
    return Node("name", "`" + name.replace("\\", "\\\\").replace("`", "\\`") + "`", name)


def loose_name(name: str) -> str:
    """Drop what nobody sees in a name: outer spaces, and how its accents are composed."""
    return unicodedata.normalize("NFC", name).strip()


def columns_of(nodes: Iterable[Node]) -> dict[str, None]:
    """Return the names of the columns that the expressions read, in order."""
    names: dict[str, None] = {}
    for node in nodes:
        if node.kind == "name":
            names[node.value] = None
        elif node.kind != "keyword" or not _is_flag(node.args[0]):
            # The later arguments of C() name a coding, such as Sum, and not a column.
            own = columns_of(node.args[:1] if node.calls("C") else node.args)
            if node.calls("cut"):
                own.pop("Inf", None)  # a break, and no column
            names.update(own)
    return names


def _is_flag(node: Node) -> bool:
    return node.text in ("T", "F")


def shorten(text: object, most: int = 80) -> str:
    """Cut text that is too long for a message."""
    text = str(text)
    return text if len(text) <= most else text[: most - 3] + "..."


def _unquote(token: str) -> str:
    return re.sub(r"""\\([\\`'"])""", r"\1", token[1:-1])


def read_formula(text: str) -> tuple[Node | None, Node]:
    """Read ``left ~ right``; the left side may be absent."""
    parser = _Parser(text)
    if "~" not in parser.tokens:
        raise FormulaError(f'A formula needs a "~", as in "y ~ s(x)"; got {shorten(text)!r}.')
    left = None if parser.tokens[0] == "~" else parser.expression(0, 0)
    parser.expect("~")
    right = parser.expression(0, 0)
    parser.expect("")
    return left, right


def read_expression(text: str) -> Node:
    """Read one expression."""
    parser = _Parser(text)
    node = parser.expression(0, 0)
    parser.expect("")
    return node


def replace_dots(node: Node, text: str) -> Node:
    """Put `text` in place of every dot but that of ``s(.)``."""
    tokens, s_call = _TOKEN.findall(node.text), ["s", "("]
    dots = [i for i, token in enumerate(tokens) if token == "." and tokens[i - 2 : i] != s_call]
    for position in dots:
        tokens[position] = text
    return read_expression(" ".join(tokens)) if dots else node


class _Parser:
    """Precedence climbing. Operators of one rank form a flat chain, so long sums do not nest."""

    def __init__(self, text: str) -> None:
        if not isinstance(text, str):
            raise FormulaError(
                f'The formula must be text such as "y ~ s(x)"; got {type(text).__name__}.'
            )
        if len(text) > MAX_LENGTH:
            raise FormulaError(
                f"The formula has {len(text):,} characters; the limit is {MAX_LENGTH:,}. "
                "Write s(.) for many columns."
            )
        self.text = text
        self.tokens: list[str] = [*_TOKEN.findall(text), "", ""]
        self.at = 0

    def error(self, problem: str) -> FormulaError:
        match = next(itertools.islice(_TOKEN.finditer(self.text), self.at, None), None)
        position = match.start() if match else len(self.text)
        start = max(position - 50, 0)
        excerpt = re.sub(r"\s", " ", self.text[start : position + 25])
        return FormulaError(f"{problem}\n    {excerpt}\n    {' ' * (position - start)}^")

    def expect(self, wanted: str) -> None:
        token = self.tokens[self.at]
        if token != wanted:
            if not token:
                raise self.error(f"The formula ends where {wanted!r} is expected.")
            raise self.error(
                f"Unexpected {shorten(token)!r} in the formula. Terms are joined by +, and a name "
                "with spaces, punctuation or a leading digit goes in backticks: `my column`."
            )
        self.at += 1

    def expression(self, floor: int, depth: int) -> Node:
        """Read operands for as long as their operators bind more tightly than `floor`."""
        if depth > MAX_NESTING:
            raise self.error(f"The formula is nested more than {MAX_NESTING} levels deep.")
        tokens, node = self.tokens, self.operand(depth)
        while (rank := _PRECEDENCE.get(tokens[self.at], 0)) > floor:
            operators: list[str] = []
            args, parts = [node], [node.text]
            while _PRECEDENCE.get(operator := tokens[self.at]) == rank:
                if operators and operator in COMPARISONS:
                    raise self.error("Comparisons cannot be chained; write (a < x) & (x < b).")
                self.at += 1
                node = self.expression(rank - (rank == _POWER), depth + 1)
                operators.append(operator)
                args.append(node)
                parts += (operator if operator in "^:/" else f" {operator} ", node.text)
            node = Node("chain", "".join(parts), tuple(operators), tuple(args))
        return node

    def operand(self, depth: int) -> Node:
        token = self.tokens[self.at]
        if not token:
            raise self.error("The formula ends where a term is expected.")
        self.at += 1
        first = token[0]
        if first not in _PUNCTUATION or (first == "." and _PLAIN_NAME.match(token, 1)):
            if self.tokens[self.at] == "(":
                self.at += 1
                return self.call(token, self.arguments(")", depth))
            if token in _CONSTANTS:
                return Node("literal", token, _CONSTANTS[token])
            return Node("name", token, token) if first != "." else name_node(token)
        if token == ".":
            return DOT
        if first in ".0123456789":
            return Node("literal", token, float(token))
        if first in "`'\"" and _QUOTED_TOKEN.fullmatch(token):
            value = _unquote(token)
            return name_node(value) if first == "`" else Node("literal", token, value)
        if token == "(":
            inner = self.expression(0, depth + 1)
            self.expect(")")
            return Node("brackets", f"({inner.text})", None, (inner,))
        if token == "[":
            return self.call("c", self.arguments("]", depth))
        if token in ("+", "-", "!"):
            inner = self.expression(_NOT if token == "!" else _SIGN, depth + 1)
            return Node("unary", token + inner.text, token, (inner,))
        self.at -= 1
        if first in "`'\"":
            raise self.error(f"This {first} is never closed.")
        raise self.error(f"Unexpected {token!r} in the formula, where a term is expected.")

    def arguments(self, closing: str, depth: int) -> list[Node]:
        tokens, args = self.tokens, []
        while tokens[self.at] != closing:
            if tokens[self.at + 1] == "=" and _PLAIN_NAME.fullmatch(key := tokens[self.at]):
                self.at += 2
                value = self.expression(0, depth + 1)
                args.append(Node("keyword", f"{key}={value.text}", key, (value,)))
            else:
                args.append(self.expression(0, depth + 1))
            if tokens[self.at] != ",":
                break
            self.at += 1
        self.expect(closing)
        return args

    def call(self, function: str, args: list[Node]) -> Node:
        if function == "Q" and len(args) == 1 and args[0].text[0] in "'\"" and not args[0].args:
            return name_node(args[0].value)
        if not args:
            column, _, method = function.rpartition(".")
            if column and method in _METHODS:
                function, args = method, [name_node(column)]
        inside = args[0].text if len(args) == 1 else ", ".join([arg.text for arg in args])
        return Node("call", f"{function}({inside})", function, tuple(args))
