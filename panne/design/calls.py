"""The functions that a formula may call, and the analysis of its calls before any evaluation."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from panne.design import transforms
from panne.design.arrays import Array
from panne.design.factor_calls import FACTOR_CALLS, Ranking
from panne.design.transforms import function_of
from panne.errors import FormulaError, OptionError, suggest
from panne.formula.arguments import bind
from panne.formula.syntax import Node, shorten

type Functions = Mapping[str, Callable[..., Any]]

ELEMENTWISE: dict[str, Callable[[Array], Array]] = {
    **{
        name: getattr(np, name)
        for name in (
            *("log2", "log10", "log1p", "exp", "expm1", "sqrt", "cbrt", "square", "abs", "sign"),
            *("floor", "ceil", "trunc", "sin", "cos", "tan", "sinh", "cosh", "tanh"),
            *("arcsin", "arccos", "arctan", "arcsinh"),
        )
    },
    **{f"a{name}": getattr(np, f"arc{name}") for name in ("sin", "cos", "tan", "sinh")},
    **dict.fromkeys(("logit", "qlogis"), lambda p: np.log(p) - np.log1p(-p)),
    **dict.fromkeys(("expit", "plogis"), lambda x: 1 / (1 + np.exp(-x))),
    **dict.fromkeys(("as.numeric", "float"), np.asarray),
    **dict.fromkeys(("as.integer", "int"), np.trunc),
    "ceiling": np.ceil,
}
PAIRWISE = {
    **dict.fromkeys(("pmin", "minimum"), np.minimum),
    **dict.fromkeys(("pmax", "maximum"), np.maximum),
    "power": np.power,
}
RANK_FUNCTIONS = ("as.numeric", "as.integer")
_SPECIAL_FORMS = ("I", "log", "round", "clip", "ifelse", "where", "is.na")
# Functions of R and pandas that formulas lack, with the hint for each error message.
_UNSUPPORTED_HINTS = {
    **dict.fromkeys(("lag", "lead", "shift"), "Compute it as a column, with pandas' shift."),
    **dict.fromkeys(
        ("diff", "cumsum", "rank", "sum", "var", "quantile"),
        "It depends on other rows; compute it as a column.",
    ),
    "S": "Did you mean 's'?",
    "ln": "Did you mean 'log'?",
    **dict.fromkeys(("isna", "isnull", "is.null", "isnan", "is.nan"), "Did you mean 'is.na'?"),
}
BUILT_IN = frozenset(
    [*ELEMENTWISE, *PAIRWISE, *transforms.PARAMETERS, *FACTOR_CALLS, *_SPECIAL_FORMS]
)


def iterate_calls(nodes: Iterable[Node]) -> Iterator[Node]:
    """Yield the calls that evaluating the expressions makes."""
    for node in nodes:
        if node.args:
            if node.kind == "call" and node.value not in ("c", "cbind"):
                yield node
            if node.calls("ns", "bs", "cut"):  # the other arguments are options
                yield from iterate_calls(arg for arg in node.args if not _is_list(arg))
            else:
                yield from iterate_calls(node.args[:1] if node.calls("C") else node.args)


def _is_list(node: Node) -> bool:
    return (node.args[0] if node.kind == "keyword" else node).calls("c", "seq")


def iterate_rankings(nodes: Iterable[Node], functions: Functions) -> Iterator[Ranking]:
    """Yield the operands whose level order affects the result if they are factors."""
    for subtree in (subtree for node in nodes if node.args for subtree in node.walk()):
        if (
            subtree.kind == "call"
            and function_of(subtree) in RANK_FUNCTIONS
            and subtree.value not in functions
        ):
            yield Ranking(bind(subtree, ["x"])["x"])
        elif subtree.kind == "chain" and (operands := match_text_comparison(subtree)):
            yield Ranking(operands[0], compared=True)


def match_text_comparison(chain: Node) -> tuple[Node, Node] | None:
    """Return the variable and the text of a comparison such as ``f > "low"``."""
    if chain.value[0] in ("<", "<=", ">", ">="):
        for node, text in (chain.args, chain.args[::-1]):
            if text.kind == "literal" and isinstance(text.value, str):
                return node, text
    return None


def check_calls(nodes: Iterable[Node], functions: Functions | None) -> tuple[str, ...]:
    """Refuse calls of unknown functions, and return the names of the user's that are called."""
    functions = {} if functions is None else functions
    if not isinstance(functions, Mapping) or not all(map(callable, functions.values())):
        raise OptionError('functions must map names to functions, as in {"cube": lambda x: x**3}.')
    used: dict[str, None] = {}
    for call in iterate_calls(nodes):
        if call.value in functions:
            used[call.value] = None
        elif function_of(call) not in BUILT_IN:
            raise build_unknown_function_error(call, functions)
    return tuple(used)


def build_unknown_function_error(call: Node, functions: Functions) -> FormulaError:
    """Return the error for a `call` that is neither built in nor in `functions`."""
    name = shorten(call.value)
    hint = suggest(name, [*BUILT_IN, *functions, "offset"])
    hint = f" {_UNSUPPORTED_HINTS[name]}" if name in _UNSUPPORTED_HINTS else hint
    return FormulaError(
        f"{shorten(call.label)}: formulas have no function {name!r}.{hint} "
        f"To use one of your own, pass functions={{{name!r}: ...}}."
    )
