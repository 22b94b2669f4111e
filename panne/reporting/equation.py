"""The fitted model as a formula that can be evaluated without panne."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from panne.design.arrays import Array
from panne.design.variables import Variable
from panne.engines.bases.levels import Levels
from panne.engines.bases.nodes import CONSTANT, KIND_NAMES, LINEAR, Nodes
from panne.engines.bases.pair import Pair, Profiles
from panne.engines.bases.surface import Surface
from panne.engines.solution import Component
from panne.errors import OptionError
from panne.families.coupled import Coupled
from panne.model import lookup, statistics
from panne.model.fitted import FittedModel
from panne.options import check_integer
from panne.reporting import escaping

# Each helper function's arguments, and its body as text and as LaTeX.
_HELPERS = {
    "clip": ("x, a, b", "min(max(x, a), b)", r"\min(\max(x, a), b)"),
    "wrap": ("d, p", "d - p*round(d/p)", r"d - p \operatorname{round}(d/p)"),
    "missing": ("x", "(x is None or x != x)", r"[x \text{ has no value}]"),
    "triangle": ("z", "max(1 - 2*abs(z), 0)", r"(1 - 2|z|)_+"),
    "repeat": ("z", "(abs(z) < 1/2)", r"[|z| < \tfrac12]"),
    "cubic": (
        "z",
        "16*max(1/2 - abs(z), 0)**3 - 64*max(1/4 - abs(z), 0)**3",
        r"16\,(\tfrac12 - |z|)_+^3 - 64\,(\tfrac14 - |z|)_+^3",
    ),
    "step": (
        "z",
        "1/2 + sign(z)*(1 - 9*max(1/2 - abs(z), 0)**3 + 27*max(1/6 - abs(z), 0)**3)/2",
        r"\tfrac12 + \tfrac12 \operatorname{sign}(z) "
        r"\left(1 - 9\,(\tfrac12 - |z|)_+^3 + 27\,(\tfrac16 - |z|)_+^3\right)",
    ),
}
type Definition = tuple[str, list[str]]  # the left side, and the summands of the right


@dataclass(frozen=True, repr=False)
class Equation:
    """The fitted model, which prints as text and renders in a notebook."""

    _text: str
    _latex: str

    def as_text(self) -> str:
        """Return plain text, in which each function's body is a Python expression."""
        return self._text

    def as_latex(self) -> str:
        """Return an ``align*`` environment, which needs the package amsmath."""
        return self._latex

    __str__ = __repr__ = as_text
    _repr_latex_ = as_latex


def equation(model: FittedModel, term: str | None, digits: int) -> Equation:
    """Write out the whole model, or one term."""
    check_integer("digits", digits, 1, 17)
    positions = None if term is None else lookup.find_term(model.spec, term)
    return Equation(*(_Writer(model, digits, latex).write(positions) for latex in (False, True)))


def _cancellation(model: FittedModel) -> Array:
    """Tell how many times larger each ordinary summand is than what is left of their sum.

    Powers of a year nearly cancel, and lose that many digits. A column's size is taken from its
    mean; for a centred one, whose mean hides its size, nothing is lost in the first place.
    """
    solution = model.solution
    summands = np.nan_to_num(solution.coefficients) * model.ordinary_means[""]
    # The sum is 0 for a centred response, whose spread is then the measure. A link has no units.
    spread = 1.0
    if model.family.link not in ("log", "logit", "probit", "cloglog"):
        spread = np.sqrt(solution.null_deviance / solution.nobs) * model.family.is_normal
    left = max(abs(summands.sum()), spread)
    return np.maximum(np.abs(summands) / left, 1.0) if left > 0 else np.ones(len(summands))


class _Writer:
    """Writes an equation in one of the two notations."""

    def __init__(self, model: FittedModel, digits: int, latex: bool) -> None:
        self.model, self.spec, self.digits, self.latex = model, model.spec, digits, latex
        self.helpers: set[str] = set()

    def write(self, positions: list[int] | None) -> str:
        blocks = [("", [self.predictor()])] if positions is None else []
        for position in self.model.kept if positions is None else positions:
            blocks.append((self.heading(position), self.component(position)))
        helpers = [
            (self.call(name, arguments), [bodies[self.latex]])
            for name, (arguments, *bodies) in _HELPERS.items()
            if name in self.helpers
        ]
        blocks += [("where", helpers)] * bool(helpers)
        if not self.latex:
            return "\n\n".join(_text_block(*block) for block in blocks)
        lines = [line for block in blocks for line in _latex_block(*block)]
        return "\\begin{align*}\n" + " \\\\\n".join(lines) + "\n\\end{align*}"

    def predictor(self) -> Definition:
        model, spec, family = self.model, self.spec, self.model.family
        left = self.call("mean", self.word(spec.response))
        if statistics.event(model) and spec.classes:
            left = self.call("P", self.equals(self.word(spec.response), spec.classes[1])[1:-1])
        if not family.has_distribution:
            left = self.call(family.target, self.word(spec.response), f"{family.parameter:g}")
        summands, excess = [], _cancellation(model)
        for (name, value), ratio in zip(statistics.estimates(model).items(), excess, strict=True):
            if not np.isnan(value):
                text = self.number(value, abs(value) / ratio)
                summands.append(
                    text if name == "Intercept" else self.product(text, self.word(str(name)))
                )
        for position in model.kept:
            term = spec.terms[position]
            names = [self.word(spec.variables[column].label) for column in term.columns]
            summand = self.function("f", position + 1, *names)
            if term.by is not None:
                by, name = spec.variables[term.by], self.word(spec.variables[term.by].label)
                if by.levels is not None and term.by_level is not None:
                    name = self.equals(name, by.levels[term.by_level])
                elif term.by_center:
                    known = dict(spec.ranges).get(by.expression)
                    span = 0.0 if known is None else known.high - known.low
                    name = f"({self.minus(name, term.by_center, span)})"
                summand = self.product(name, summand)
            summands.append(summand)
        summands += [self.word(own.term.label) for own in spec.grouped if own.term.kind != "ar"]
        summands += [self.word("offset")] * spec.has_offset
        if isinstance(family, Coupled):  # its predictor is not that of a mean
            if not family.has_mean:
                return self.word("log_odds"), summands
            left = self.word(family.target.replace(" ", "_"))
        return left if family.link == "identity" else self.call(family.link, left), summands

    def heading(self, position: int) -> str:
        term = self.spec.terms[position]
        timed = any(self.spec.variables[column].is_time for column in term.columns)
        return term.label + ", with time in days (dates since 1970-01-01 UTC)" * timed

    def component(self, position: int) -> list[Definition]:
        term, component = self.spec.terms[position], self.model.solution.components[position]
        (left, summands), *others = self.known(position, component.known, component.gap[1])
        if term.has_gaps and summands and not isinstance(component.basis, Pair):
            summands = self.unless_missing("xy"[: len(term.columns)], component.gap[0], summands)
        return [(left, summands), *others]

    def unless_missing(self, names: str, value: float, summands: list[str]) -> list[str]:
        words = [rf"\text{{ {w} }}" if self.latex else f" {w} " for w in ("if", "or", "else")]
        choice = words[0] + words[1].join(self.call("missing", name) for name in names) + words[2]
        return [self.number(value) + choice + summands[0], *summands[1:]]

    def profile(self, profiles: Profiles, variable: Variable, m: int) -> list[str]:
        """Write one function of a side of a pair."""
        values = profiles.values[:, m]
        if variable.levels:
            pairs = zip(values, variable.levels, strict=False)
            return [self.times(value, self.equals("x", level)) for value, level in pairs]
        nodes, weights = profiles.as_nodes()
        summands = self.curve(nodes, weights[:, m], 0.0)
        return self.unless_missing("x", values[-1], summands) if variable.has_gaps else summands

    def known(self, position: int, component: Component, constant: float) -> list[Definition]:
        """Write a term where its numbers are known."""
        term, basis, weights = self.spec.terms[position], component.basis, component.weights
        left = self.function("f", position + 1, *"xy"[: len(term.columns)])
        shift, active = component.means @ weights - constant, np.flatnonzero(weights)
        if basis is None:
            return [(left, [self.number(constant)] if constant else [])]
        if isinstance(basis, Levels):
            pairs = zip(
                weights - shift, self.spec.variables[term.columns[0]].levels or (), strict=True
            )
            return [(left, [self.times(value, self.equals("x", level)) for value, level in pairs])]
        if isinstance(basis, Nodes):
            return [(left, self.curve(basis.take(active), weights[active], shift))]
        if not isinstance(basis, Surface | Pair):
            raise OptionError(f"{term.label} has no short formula; see nodes.")
        summands = [self.number(-float(shift))]
        for weight, (first, second) in zip(weights[active], basis.pairs[active], strict=True):
            factors = self.function("g", first + 1, "x"), self.function("h", second + 1, "y")
            summands.append(self.times(weight, self.product(*factors)))
        if isinstance(basis, Pair):
            sides = zip(
                "gh", (basis.first, basis.second), term.columns, basis.pairs[active].T, strict=True
            )
            return [(left, summands)] + [
                (self.function(name, m + 1, "x"), self.profile(own, self.spec.variables[at], m))
                for name, own, at, used in sides
                for m in np.unique(used)
            ]
        margins = ("g", basis.first, basis.first_means), ("h", basis.second, basis.second_means)
        return [(left, summands)] + [
            (
                self.function(name, m + 1, "x"),
                self.curve(nodes.take(np.array([m])), np.ones(1), means[m]),
            )
            for (name, nodes, means), used in zip(margins, basis.pairs[active].T, strict=True)
            for m in np.unique(used)
        ]

    def curve(self, nodes: Nodes, weights: Any, shift: Any) -> list[str]:
        constant = weights[nodes.kinds == CONSTANT].sum() - shift
        summands, span = [self.number(constant)], nodes.maximum - nodes.minimum
        for m in np.lexsort((nodes.centers, -nodes.widths, nodes.kinds)):
            kind, center, width = nodes.kinds[m], nodes.centers[m], nodes.widths[m]
            if kind == LINEAR:
                low, high = (
                    max(nodes.minimum, center - width / 2),
                    min(nodes.maximum, center + width / 2),
                )
                whole = nodes.continues and high - low > span * (1 - 1e-9)
                distance = self.minus("x" if whole else self.clipped(low, high), center, width)
                summands.append(self.times(weights[m] / width, f"({distance})"))
                weights = np.where(whole & (np.arange(len(weights)) == m), 0.0, weights)
            elif kind != CONSTANT:
                summands.append(self.times(weights[m], self.node(nodes, m)))
        if nodes.continues and nodes.period is None and weights.any():
            ends = zip(
                ("min", "max"), (nodes.minimum, nodes.maximum), nodes.edge_slopes(), strict=True
            )
            for name, end, slopes in ends:
                beyond = self.call(name, self.minus("x", end, span), "0")
                summands.append(self.times(slopes @ weights, beyond))
        return summands

    def node(self, nodes: Nodes, m: int) -> str:
        center, width, period = nodes.centers[m], nodes.widths[m], nodes.period
        if period is not None:
            distance = self.call("wrap", self.minus("x", center, width), repr(float(period)))
        else:
            inside = nodes.lower <= center - width / 2 and center + width / 2 <= nodes.upper
            distance = self.minus(
                "x" if inside else self.clipped(nodes.lower, nodes.upper), center, width
            )
            distance = distance if self.latex else f"({distance})"
        below = self.number(width)
        ratio = rf"\frac{{{distance}}}{{{below}}}" if self.latex else f"{distance}/{below}"
        return self.call(str(KIND_NAMES[nodes.kinds[m]]), ratio)

    def clipped(self, low: float, high: float) -> str:
        return self.call("clip", "x", self.number(low, high - low), self.number(high, high - low))

    def number(self, value: float, against: float = 0.0) -> str:
        """Format a number; a position gets the digits that it needs against a distance."""
        extra = round(np.log10(np.clip(abs(value) / against, 1.0, 1e17))) if against else 0
        text = f"{value + 0.0:.{min(self.digits + extra, 17)}g}"
        if not self.latex:
            return text
        return re.sub(r"e(.*)", lambda match: rf" \times 10^{{{int(match[1])}}}", text)

    def minus(self, left: str, value: float, against: float) -> str:
        return f"{left} {'+' if value < 0 else '-'} {self.number(abs(value), against)}"

    def times(self, value: float, factor: str) -> str:
        return self.product(self.number(value), factor) if factor else self.number(value)

    def product(self, *factors: str) -> str:
        return (r" \cdot " if self.latex else "*").join(factors)

    def word(self, label: str) -> str:
        return rf"\text{{{escaping.latex(label)}}}" if self.latex else escaping.text(label)

    def equals(self, left: str, level: Any) -> str:
        if level is None:
            return self.call("missing", left)
        return f"[{left} = {self.word(str(level))}]" if self.latex else f"({left} == {level!r})"

    def function(self, letter: str, number: int, *arguments: str) -> str:
        return f"{letter}{f'_{{{number}}}' if self.latex else number}({', '.join(arguments)})"

    def call(self, name: str, *arguments: str) -> str:
        self.helpers.add(name)
        if self.latex:
            return rf"\operatorname{{{escaping.latex(name)}}}\left({', '.join(arguments)}\right)"
        return f"{name}({', '.join(arguments)})"


def _signed(summands: Sequence[str]) -> list[str]:
    rest = [f"- {each[1:]}" if each.startswith("-") else f"+ {each}" for each in summands[1:]]
    return [*summands[:1], *rest] or ["0"]


def _text_block(heading: str, definitions: list[Definition]) -> str:
    lines = [f"# {escaping.text(heading)}"] if heading else []
    for left, summands in definitions:
        parts = _signed(summands)
        fits = len(left) + len(" ".join(parts)) < 86
        lines.append(f"{left} = " + (" " if fits else "\n" + " " * (len(left) + 1)).join(parts))
    return "\n".join(lines)


def _latex_block(heading: str, definitions: list[Definition]) -> list[str]:
    lines = [rf"& \textit{{{escaping.latex(heading)}:}}"] if heading else []
    for left, summands in definitions:
        first, *rest = _signed(summands)
        lines.append(f"{left} &= {first}")
        for part in rest:
            if len(re.sub(r"\\[a-z]+|[{}]", "", lines[-1] + part)) < 70:
                lines[-1] += f" {part}"
            else:
                lines.append(rf"&\quad {part}")
    return lines
