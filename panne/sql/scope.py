"""The variables that a model's SQL reads, and what must hold for them to have a value."""

from dataclasses import replace

from panne.design import transforms
from panne.design.factor_calls import bare
from panne.design.spec import Spec, Variable
from panne.engines.solution import Solution
from panne.formula.syntax import Node, columns_of, read_expression
from panne.sql.arithmetic import case, joined, number
from panne.sql.dialects import Dialect, Unwritable
from panne.sql.expressions import Translator
from panne.sql.observed import collect_observed_values
from panne.sql.overflow import bind_operands
from panne.sql.values import Columns, Value

_MAX_EXPONENT = 250  # of 10, in a product of variables relative to their fitted magnitudes
_NEGLIGIBLE_RATIO = 1e-30  # to 1, or to a smaller fitted magnitude; its ninth power is a float
_NEGLIGIBLE_VALUE = 1e-100  # where that magnitude is unknown


def _compute_max_degree(spec: Spec) -> int:
    """Return an upper bound on the degree of any term outside the fitted range."""
    widths = [variable.width or 1 for variable in spec.ordinary_variables]
    degrees = [sum(widths[index] for index, _ in block) for block in spec.ordinary_blocks]
    degrees += [
        (3 if term.period else len(term.columns)) + (term.by is not None) for term in spec.terms
    ]
    return max([*degrees, 2 if spec.grouped else 1])


class Scope:
    """Writes variables, and gathers the `conditions` under which a row has a prediction."""

    def __init__(self, spec: Spec, solution: Solution, dialect: Dialect) -> None:
        self.spec, self.dialect = spec, dialect
        self.observed = collect_observed_values(spec, solution)
        self.strict = Translator(spec, dialect, self.observed)
        self.lenient = Translator(spec, dialect, self.observed, True)
        self.required: dict[str, None] = {}
        self.max_ratio = 10.0 ** (_MAX_EXPONENT / _compute_max_degree(spec))

    def value(self, variable: Variable, any_level: bool = False, is_held: bool = False) -> Value:
        """Write a variable that must be present and, unless `any_level`, of a fitted level.

        `is_held` says that its term is constant outside the fitted range.
        """
        node = read_expression(variable.expression)
        if variable.keeps_gaps and any_level:
            value = self._with_gaps(node)
        else:
            value = self._translator(node).value(node)
            levels = None if any_level else variable.levels
            self.required[value.present if levels is None else value.among(levels)] = None
        return value if variable.levels else self._limit_magnitude(value, node, is_held)

    def _limit_magnitude(self, value: Value, node: Node, is_held: bool = False) -> Value:
        """Keep the products of a number from underflowing or overflowing, where that aborts."""
        if not self.dialect.aborts_on_overflow or value.kind != "number":
            return value
        observed = self.observed.get(bare(node).text, ())
        magnitude = max((abs(v) for v in observed if isinstance(v, float)), default=0.0)
        if not is_held:
            limit = number(min((magnitude or 1.0) * self.max_ratio, 1e300))
            self.required[f"(ABS({value.sql}) BETWEEN {limit} AND 1e308) IS NOT TRUE"] = None
        # Not 0, whose distance from a knot could be as small as the value was.
        floor = number(min(magnitude, 1.0) * _NEGLIGIBLE_RATIO or _NEGLIGIBLE_VALUE)
        sql = bind_operands(lambda x: case([(f"ABS({x}) < {floor}", floor)], x), value.sql)
        return replace(value, sql=sql)

    def _with_gaps(self, node: Node) -> Value:
        """Write a variable that may be missing, but not undefined where its columns are known."""
        value = self.lenient.value(node)
        if node.kind == "name":
            return self.lenient.columns[node.value]
        names = [name for name in columns_of([node]) if name in self.lenient.columns]
        known = joined(" AND ", [self.lenient.columns[name].present for name in names] or ["1 = 1"])
        self.required[f"({value.present} OR {case([(known, '0')], '1')} = 1)"] = None
        return value

    def columns(self, variable: Variable) -> Columns:
        """Write a variable of several columns."""
        node = read_expression(variable.expression)
        translator, call = self._translator(node), bare(node)
        x = translator.value(argument := transforms.argument(call))
        self.required[x.present] = None
        return translator.matrix(call, self._limit_magnitude(x, argument).number)

    def _translator(self, node: Node) -> Translator:
        return self.lenient if any(part.calls("is.na") for part in node.walk()) else self.strict

    def conditions(self) -> list[str]:
        spellings: dict[str, str] = {}
        for name in self.strict.columns | self.lenient.columns if self.dialect.ignores_case else ():
            if (other := spellings.setdefault(name.lower(), name)) != name:
                raise Unwritable(f"{self.dialect.name} takes {other!r} and {name!r} for one column")
        return list({each.present: None for each in self.strict.columns.values()} | self.required)
