"""The expressions of formulas in SQL; `panne.design.expressions` defines what they mean."""

import functools
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from panne.design import transforms
from panne.design.columns import TIMES, Column
from panne.design.expressions import Evaluator
from panne.design.factor_calls import FACTOR_CALLS, Ranking, bare, core
from panne.design.intervals import Intervals
from panne.design.spec import Spec
from panne.formula.arguments import bind, constant
from panne.formula.syntax import COMPARISONS, Node, name_node, shorten
from panne.sql import functions
from panne.sql.arithmetic import by_interval, case, joined, number, standardised
from panne.sql.dialects import Dialect, Unwritable
from panne.sql.matrices import MATRICES
from panne.sql.values import Columns, Value, has_padding

_SECONDS = 86_400
_MAX_GUARDED_ADDITIONS = 8  # each nests a subquery, and databases limit the depth


class Translator:
    """Writes the expressions of one model, and notes in `columns` those that they read.

    If `lenient`, a gap in a column is a NULL, which the expression passes on or deals with.
    `observed` is the result of `collect_observed_values`.
    """

    def __init__(
        self, spec: Spec, dialect: Dialect, observed: dict[str, list[Any]], lenient: bool = False
    ) -> None:
        self.lenient, self.observed = lenient, observed
        self.spec, self.dialect = spec, dialect
        self.learned: dict[str, tuple[Any, ...]] = dict(spec.learned)
        self.sources = {source.label: source for source in spec.sources}
        self.columns: dict[str, Value] = {}

    def value(self, node: Node) -> Value:
        node = bare(node)
        if node.kind == "name":
            if node.value in self.learned:  # pi
                return self.computed(number(float(self.learned[node.value][0])))
            return self.column(node.value)
        if _is_text(node):
            return self.computed(self.dialect.text(node.value), "factor")
        if node.kind == "literal":
            return self.computed(number(node.value))
        if node.kind == "unary":
            x = self.number(node.args[0])
            if node.value == "!":
                return self.truth(f"{x} = 0")
            return self.computed(f"(-{x})" if node.value == "-" else x)
        if node.kind == "chain":
            return self.chain(node)
        if node.kind == "keyword":
            return self.value(node.args[0])
        return self.call(node)

    def matrix(self, node: Node, x: str) -> Columns:
        """Return the columns of a call that gives several, whose argument is `x`."""
        return self.known(node, MATRICES)(node, x, self.learned.get(node.text, ()))

    def number(self, node: Node) -> str:
        return self.value(node).number

    def computed(self, sql: str, kind: str = "number") -> Value:
        return Value(self.dialect, sql, kind)

    def truth(self, condition: str) -> Value:
        return self.computed(self.dialect.cast(self.dialect.cast(condition, "INT")), "boolean")

    def column(self, name: str) -> Value:
        if name not in self.columns:
            self.columns[name] = self.read(name)
        column = self.columns[name]
        if self.lenient and column.kind != "factor":  # NaN, too, becomes NULL
            return replace(column, sql=case([(column.present, column.sql)]))
        return column

    def read(self, name: str) -> Value:
        dialect, source = self.dialect, self.sources.get(name)
        sql, kind = dialect.column(name), source.kind if source else "number"
        observed = self.observed.get(name_node(name).text, [])
        if source is None or kind == "number":
            return Value(dialect, dialect.read_number(sql, observed), stored=sql)
        if kind == "boolean":
            return Value(dialect, self.truth(sql).sql, kind, stored=sql)
        if kind not in TIMES:
            if dialect.has_nan and not any(isinstance(level, str | bool) for level in observed):
                # The column may hold floats, whose NaN is a missing value and not a new level.
                is_nan = f"LOWER({dialect.cast(sql, 'TEXT')}) IN ('nan', '-nan')"
                sql = case([(f"NOT ({is_nan})", sql)])
            return self.computed(sql, kind)
        template = dialect.epoch if kind == "date" else dialect.seconds
        if template is None:
            raise Unwritable(
                f"{shorten(name)!r} holds durations, which {dialect.name} cannot read; fit them "
                "as numbers"
            )
        return Value(dialect, standardised(template.format(sql), 0, _SECONDS), kind, source.zone)

    def chain(self, node: Node) -> Value:
        first, *others = node.args
        is_long = len(others) > (_MAX_GUARDED_ADDITIONS if self.dialect.aborts_on_overflow else 1)
        if is_long and set(node.value) <= {"+", "-"} and not any(map(_is_text, others)):
            steps = zip(node.value, map(self.number, others), strict=True)
            signed = [x if sign == "+" else f"(-{x})" for sign, x in steps]
            return self.computed(joined(" + ", [self.number(first), *signed]))
        result = self.value(first)
        for operator, before, after in zip(node.value, node.args, others, strict=False):
            result = self.operate(result, operator, before, after)
        return result

    def operate(self, left: Value, operator: str, before: Node, after: Node) -> Value:
        if operator == "%in%":
            wanted = constant(after)
            return self.truth(left.among(wanted if isinstance(wanted, tuple) else [wanted]))
        right = self.value(after)
        if _is_text(after) and left.kind in TIMES:
            like = Column(np.zeros(0), left.kind, zone=left.zone)
            right = self.computed(number(Evaluator({}, 0).time(after, like).values), left.kind)
        if operator in ("==", "!=") and "factor" in (left.kind, right.kind):
            same = self.same((left, bare(before)), (right, bare(after)))
            return self.truth(same if operator == "==" else f"NOT ({same})")
        if operator in COMPARISONS and left.kind == right.kind == "factor":
            ranking = Ranking(before if _is_text(after) else after, compared=True)
            left, right = self.ranked(left, ranking), self.ranked(right, ranking)
        x, y = left.number, right.number
        if operator in functions.CONDITIONS:
            return self.truth(functions.CONDITIONS[operator].format(x, y))
        lapse = operator == "-" and left.kind == right.kind == "date"
        result = functions.operate(self.dialect, operator, x, y)
        return self.computed(result, "duration" if lapse else "number")

    def same(self, *sides: tuple[Value, Node]) -> str:
        for (value, _), (_, node) in (sides, sides[::-1]):
            if node.kind == "literal":
                return value.among([node.value])
        as_text = all(value.kind == "factor" for value, _ in sides)
        return " = ".join(value.text if as_text else value.number for value, _ in sides)

    def ranked(self, value: Value, ranking: Ranking) -> Value:
        """Give each level its place from 1, if the fit ranked them."""
        if (levels := self.learned.get(ranking.key)) is None:
            return value
        ranks = {level: number(rank) for rank, level in enumerate(levels, 1) if level is not None}
        return self.computed(value.lookup(list(ranks), list(ranks.values()), None))

    def known(self, call: Node, table: dict[str, Callable]) -> Callable:
        name = transforms.function_of(call)
        if call.value in self.spec.functions:
            raise Unwritable(f"{call.value}() is your own function; compute it as a column")
        if name not in table:
            raise Unwritable(f"{name}() has no translation")
        return table[name]

    def call(self, node: Node) -> Value:
        return self.known(node, _CALLS)(self, node)

    def elementwise(self, node: Node) -> Value:
        inner, name = bind(node, ["x"])["x"], transforms.function_of(node)
        value = self.value(inner)
        if name in ("as.numeric", "as.integer"):
            value = self.ranked(value, Ranking(inner))
        return self.computed(functions.apply_function(self.dialect, name, value.number))

    def logarithm(self, node: Node) -> Value:
        given, log = bind(node, ["x", "base"]), functions.LOG.format
        value = log(self.number(given["x"]))
        if "base" in given:
            value = functions.operate(self.dialect, "/", value, log(self.number(given["base"])))
        return self.computed(value)

    def power(self, node: Node) -> Value:
        given = bind(node, ["x", "y"], 2)
        x, y = self.number(given["x"]), self.number(given["y"])
        return self.computed(functions.operate(self.dialect, "^", x, y))

    def extreme(self, node: Node) -> Value:
        least = transforms.function_of(node) in ("pmin", "minimum")
        template = self.dialect.least if least else self.dialect.greatest
        operands = [*map(self.number, node.args)]
        return self.unless_null(functools.reduce(template.format, operands), operands)

    def clip(self, node: Node) -> Value:
        names = ["x", "lower", "upper"]
        x, low, high = operands = [self.number(bind(node, names, 3)[name]) for name in names]
        value = self.dialect.least.format(self.dialect.greatest.format(x, low), high)
        return self.unless_null(value, operands)

    def unless_null(self, sql: str, operands: list[str]) -> Value:
        # Some databases' LEAST passes over a NULL, which would hide an undefined value.
        return self.computed(case([(f"{joined(' + ', operands)} IS NOT NULL", sql)]))

    def rounded(self, node: Node) -> Value:
        given = bind(node, ["x", "digits"])
        digits = int(constant(given["digits"])) if "digits" in given else 0
        return self.computed(functions.rounded(self.dialect, self.number(given["x"]), digits))

    def choice(self, node: Node) -> Value:
        given = bind(node, ["test", "yes", "no"], 3)
        test, values = self.number(given["test"]), [self.value(given[k]) for k in ("yes", "no")]
        labels = all(value.kind == "factor" for value in values)
        is_padded = has_padding(self.observed.get(node.text, ()))
        texts = [value.padded_text if is_padded else value.text for value in values]
        yes, no = texts if labels else (value.number for value in values)
        sql = case([("1", yes), ("0", no)], key=f"SIGN(ABS({test}))")
        return self.computed(sql, "factor" if labels else "number")

    def factor(self, node: Node) -> Value:
        return self.value(core(node))

    def scaled(self, node: Node) -> Value:
        center, scale = map(float, self.learned[node.text])
        centered = standardised(self.number(transforms.argument(node)), center)
        if scale == 1:
            return self.computed(centered)
        return self.computed(functions.operate(self.dialect, "/", centered, number(scale)))

    def is_missing(self, node: Node) -> Value:
        return self.truth(f"({self.value(bind(node, ['x'])['x']).sql} IS NULL)")

    def interval(self, node: Node) -> Value:
        x = self.number(transforms.argument(node))
        breaks, labels, right, closed, _ = Intervals.of(node, self.learned.get(node.text, ()))
        ends = np.clip(breaks, -1e308, 1e308)
        above, below = ">=" if closed or not right else ">", "<=" if closed or right else "<"
        inside = f"{x} {above} {number(ends[0])} AND {x} {below} {number(ends[-1])}"
        label = by_interval(
            x, ends[1:-1], [*map(self.dialect.text, labels)], "<=" if right else "<"
        )
        return self.computed(case([(inside, label)]), "factor")

    def statistic(self, node: Node) -> Value:
        self.value(transforms.argument(node))  # a gap in its columns can still cost the row
        return self.computed(number(float(self.learned[node.text][0])))


_CALLS: dict[str, Callable] = {
    **dict.fromkeys(functions.ELEMENTWISE, Translator.elementwise),
    **dict.fromkeys(("pmin", "minimum", "pmax", "maximum"), Translator.extreme),
    **dict.fromkeys(("ifelse", "where"), Translator.choice),
    **dict.fromkeys(FACTOR_CALLS, Translator.factor),
    **dict.fromkeys(("center", "scale"), Translator.scaled),
    **dict.fromkeys(transforms.STATISTICS, Translator.statistic),
    "I": lambda translator, node: translator.value(node.args[0]),
    "is.na": Translator.is_missing,
    "cut": Translator.interval,
    "log": Translator.logarithm,
    "power": Translator.power,
    "clip": Translator.clip,
    "round": Translator.rounded,
}


def _is_text(node: Node) -> bool:
    return node.kind == "literal" and isinstance(node.value, str)
