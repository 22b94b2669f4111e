"""The ``s()`` terms and their options."""

import math
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from panne.errors import FormulaError, OptionError, suggest
from panne.formula.arguments import constant, flag
from panne.formula.syntax import DOT, Node, columns_of, name_node, shorten

SHAPES = ("increasing", "decreasing", "convex", "concave")
SMOOTH_CALLS = ("s", "te")
_OPTIONS = ("by", "degree", "select", "period", "shape", "df", "max_df", "isotropic")
_HABITS = {
    **dict.fromkeys(
        ("k", "n_splines", "knots"), "panne chooses the nodes itself; max_df= limits a curve."
    ),
    **dict.fromkeys(("sp", "lam"), "panne chooses the penalty itself, so leave it out."),
    **dict.fromkeys(
        ("bs", "basis"),
        'write s(x, period=24) for bs="cc", (1 | f) for bs="re", (s(x) | f) for bs="fs", '
        "and plain s(x) for any other basis.",
    ),
    **dict.fromkeys(("m", "spline_order"), "write degree=1 or degree=3."),
    "fx": "write df= for fixed degrees of freedom.",
    "constraints": 'write shape="increasing", "decreasing", "convex" or "concave".',
}


class Smooth(NamedTuple):
    """One ``s()`` as written. A group from a mapping has a `name`, and a whole surface a `kind`."""

    variables: tuple[Node, ...]
    by: Node | None = None
    degree: int | None = None
    select: bool = True
    period: float | None = None
    shape: str | None = None
    df: float | None = None
    max_df: float | None = None
    kind: str = ""
    name: str | None = None

    @property
    def label(self) -> str:
        """The call without its options."""
        inside = ", ".join([variable.label for variable in self.variables])
        return self.name or f"{'te' if self.kind == 'te' else 's'}({inside})"

    @property
    def key(self) -> str:
        """What makes two terms the same term: the variables in any order, and ``by=``."""
        if self.name:
            return f"group {self.name}"
        if len(self.variables) == 1:
            inside = self.variables[0].text
        else:
            inside = ", ".join(sorted(variable.text for variable in self.variables))
        inside += "" if self.by is None else f", by={self.by.text}"
        return f"{'te' if self.kind == 'te' else 's'}({inside})"

    @property
    def cycle_key(self) -> str:
        """The `key` where a variable has a trend and cycles."""
        return f"{self.key[:-1]}, period={self.period or 0:g})"

    @property
    def expressions(self) -> tuple[Node, ...]:
        """The variables and ``by=``."""
        return self.variables if self.by is None else (*self.variables, self.by)

    def main_effects(self) -> list[Smooth]:
        """Return the curves that a surface leaves out."""
        if len(self.variables) != 2 or self.kind:
            return []
        return [Smooth((variable,), self.by, self.degree) for variable in self.variables]


def read_smooth(call: Node) -> Smooth:
    """Check a call of ``s()`` and read its options."""
    if call.value == "s" and len(call.args) == 1 and call.args[0].kind == "name":
        return Smooth(call.args)
    where = shorten(call.label)
    variables = tuple(arg for arg in call.args if arg.kind != "keyword")
    options: dict[str, Any] = {}
    for arg in call.args:
        if arg.kind == "keyword":
            if arg.value in options:
                raise FormulaError(f"{where} sets {arg.value} twice.")
            options[arg.value] = _option(arg.value, arg.args[0], where)
    kind = "isotropic" if options.pop("isotropic", False) else "te" * (call.value == "te")
    if options.get("df") and options.setdefault("select", False):
        raise FormulaError(f"{where}: a term with df= is always kept; max_df= lets it be dropped.")
    smooth = Smooth(variables, kind=kind, **options)
    if (kind or call.value == "te") and not 2 <= len(variables) <= 3:
        raise FormulaError(f"{where}: a whole surface takes two or three variables.")
    if not variables:
        raise FormulaError(f"{where} needs a variable, as in s(x).")
    for node in smooth.expressions[variables == (DOT,) :]:
        check_variable(node, where)
    if len({node.text for node in smooth.expressions}) < len(smooth.expressions):
        raise FormulaError(f"{where} names a variable twice.")
    if smooth.period and smooth.shape:
        raise FormulaError(f"{where}: a cyclic curve cannot be {smooth.shape}; drop one option.")
    if smooth.df and smooth.max_df:
        raise FormulaError(f"{where}: df= fixes what max_df= limits; drop one option.")
    for name in ("period", "shape", "df", "max_df"):
        if len(variables) > 1 and getattr(smooth, name):
            raise FormulaError(f"{where}: {name}= applies only to a curve in one variable.")
    return smooth


def check_variable(node: Node, where: str) -> None:
    """Refuse an expression that cannot stand for one variable of the data."""
    for part in node.walk():
        if part.kind == "dot":
            raise FormulaError(f"{where}: the dot can only stand alone, as . or s(.).")
        if part.kind == "chain" and "||" in part.value:
            raise FormulaError(f"{where}: || is for random effects; for 'or', write |.")
        if part.calls(*SMOOTH_CALLS, "offset", "ar"):
            raise FormulaError(f"{where}: {part.value}() must be a term of its own.")
    if not columns_of([node]):
        raise FormulaError(
            f"{where}: {shorten(node.label)} is a constant, not a column. Name columns without "
            "quotes, or in backticks, and options by name."
        )


def _option(name: str, node: Node, where: str) -> Any:
    if name in _HABITS:
        raise FormulaError(f"{where} has no option {name}=: {_HABITS[name]}")
    if name not in _OPTIONS:
        raise FormulaError(
            f"{where} has no option {shorten(name)!r}; the options are {', '.join(_OPTIONS)}."
            + suggest(shorten(name), _OPTIONS)
        )
    if name == "by":
        return name_node(node.value) if node.kind == "literal" and node.text[0] in "'\"" else node
    if name in ("select", "isotropic"):
        return flag(node, f"{where}: {name}")
    value = node.value if name == "shape" and node.kind == "name" else constant(node)
    if name == "degree" and isinstance(value, float) and value in (1, 3):
        return int(value)
    if name == "period" and isinstance(value, float) and 0 < value < math.inf:
        return value
    if name in ("df", "max_df") and isinstance(value, float) and 1 <= value <= 200:
        return value
    if name == "shape" and value in SHAPES:
        return value
    wanted = {
        **dict.fromkeys(("df", "max_df"), "a number from 1 to 200"),
        "degree": "1 (triangles) or 3 (cubic)",
        "period": "a positive number, in days for dates and durations",
        "shape": f"one of {', '.join(SHAPES)}",
    }[name]
    hint = suggest(shorten(value), SHAPES) if name == "shape" else ""
    raise FormulaError(f"{where}: {name} must be {wanted}; got {shorten(node.label)}.{hint}")


def read_groups(groups: Mapping[str, Iterable[str]]) -> list[Smooth]:
    """Turn ``{"name": [columns]}`` into one term per group."""
    if not isinstance(groups, Mapping) or not groups:
        raise OptionError('groups must map names to columns, as in {"size": ["length", "width"]}.')
    smooths = {}
    for name, members in groups.items():
        several = isinstance(members, Iterable) and not isinstance(members, str)
        columns = [str(column) for column in (members if several else [members])]
        if not columns or len(set(columns)) < len(columns):
            raise OptionError(f"The group {name!r} must list one or more different columns.")
        if not str(name) or str(name) in smooths:
            raise OptionError(f"Each group needs a name of its own; got {name!r}.")
        smooths[str(name)] = Smooth(tuple(map(name_node, columns)), name=str(name))
    return list(smooths.values())
