"""The formula language, without data."""

import itertools
import re

import formulaic
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from panne.errors import FormulaError, OptionError, PanneError
from panne.formula import parse, update_formula
from panne.formula.syntax import MAX_LENGTH, MAX_NESTING, name_node, read_expression

quick = settings(derandomize=True, deadline=None, max_examples=120)
COLUMNS = ["y", "a", "b", "c", "id"]


def labels(text, **arguments):
    formula = parse(text, **arguments)
    ordinary = [":".join(node.label for node in term) for term in formula.ordinary]
    return ["1"] * formula.intercept + ordinary + [smooth.label for smooth in formula.smooths]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("y ~ 1", "1"),
        ("y ~ b:a + a + a:b", "1 a b:a"),
        ("y ~ a*b - a", "1 b a:b"),
        ("y ~ a/b", "1 a a:b"),
        ("y ~ (a + b)/c", "1 a b a:b:c"),
        ("y ~ b %in% a", "1 a:b"),
        ("y ~ a + b %in% a", "1 a a:b"),
        ("y ~ (b + c) %in% a", "1 a:b a:c"),
        ("y ~ c %in% (a + b)", "1 a:b:c"),
        ("y ~ a * b %in% c", "1 a c:b a:c:b"),
        ("y ~ b %in% (a - a)", "1 b"),
        ("y ~ (a + b + c)^2 - b:a", "1 a b c a:c b:c"),
        ("y ~ (a + b + c)^30", "1 a b c a:b a:c b:c a:b:c"),
        ("y ~ a - 1", "a"),
        ("y ~ -1 + a", "a"),
        ("y ~ a + -1", "a"),
        ("y ~ 0 + a + 1", "1 a"),
        ("y ~ s(a)+s(a)+\n  s(log( b+1 ), degree=1)", "1 s(a) s(log(b + 1))"),
        ("y ~ (s(a) + s(b)) - s(a, degree=1)", "1 s(b)"),
        ("y ~ s(a, b) - s(b, a) + c", "1 c"),
        ("y ~ .", "1 a b c id"),
        ("y ~ . - id", "1 a b c"),
        ("y ~ (. - id)^2", "1 a b c a:b a:c b:c"),
        ("y ~ s(a) + .", "1 b c id s(a)"),
        ("y ~ . + I(a^2) + offset(log(id))", "1 a b c I(a^2)"),
        ("log(a) ~ . - id", "1 y b c"),
        ("y ~ s(.) - s(id)", "1 s(a) s(b) s(c)"),
        ("y ~ s(.) - id", "1 s(a) s(b) s(c)"),
        ("y ~ s(.) + a + s(log(b))", "1 a s(c) s(id) s(log(b))"),
        ("y ~ s(., by=id)", "1 s(a) s(b) s(c)"),
        ("I(y - a) ~ a", "1 a"),
    ],
)
def test_terms(text, expected):
    assert " ".join(labels(text, columns=COLUMNS)) == expected


def test_options_of_a_smooth():
    text = 'y ~ s(a, degree=1, select=FALSE, period=2*pi) + s(b, by="my f", shape="convex")'
    first, second = parse(text).smooths
    assert (first.degree, first.select, first.by) == (1, False, None)
    assert first.period == pytest.approx(6.283185307)
    assert (second.by.value, second.shape, second.degree) == ("my f", "convex", None)
    assert {s.degree for s in parse("y ~ s(., degree=1)", columns=COLUMNS).smooths} == {1}


def test_groups_are_terms_under_their_own_names():
    groups = {"size": ["a", "b"], "other": "c"}
    for text in ("y ~ 1", "y ~ ."):
        assert labels(text, groups=groups, columns=COLUMNS) == ["1", "size", "other"]
    assert labels("y ~ s(.)", groups=groups, columns=COLUMNS) == ["1", "s(id)", "size", "other"]


@pytest.mark.parametrize("groups", [[["a"]], {}, {"g": []}, {"g": ["a", "a"]}, {1: "a", "1": "b"}])
def test_malformed_groups(groups):
    with pytest.raises(OptionError, match="group"):
        parse("y ~ 1", groups=groups)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("s(a)", 'needs a "~"'),
        ("~ s(a)", "needs a response"),
        ("y ~ a ~ b", "Unexpected '~'"),
        ("y ~ s(a) +", "ends where a term is expected"),
        ("y ~ s(a", "ends where ')' is expected"),
        ("y ~ s(fly ash)", "goes in backticks"),
        ("y ~ s(`fly ash)", "never closed"),
        ("y ~ 0", "nothing to fit"),
        ("y ~ s()", "needs a variable"),
        ("y ~ s(0)", "is a constant"),
        ('y ~ s("a")', "without quotes"),
        ("y ~ s(a, a)", "twice"),
        ("y ~ s(a, k=10)", "chooses the nodes itself"),
        ('y ~ s(a, bs="cc")', "s(x, period=24)"),
        ("y ~ ti(a, b)", "s(a, b)"),
        ("y ~ ti(a, b)", "s(a, b)"),
        ("y ~ cr(a, df=4)", "write s(x)"),
        ("y ~ a + 1 | g", "(1 | g)"),
        ("y ~ s(a, degre=1)", "Did you mean 'degree'?"),
        ("y ~ s(a, degree=2)", "1 (triangles) or 3"),
        ("y ~ s(a, select=0)", "True or False"),
        ("y ~ s(a, period=-1)", "positive number"),
        ("y ~ s(a, period=9^9^9^9)", "positive number"),
        ("y ~ s(a, period=b)", "must be a constant"),
        ('y ~ s(a, shape="incresing")', "Did you mean 'increasing'?"),
        ('y ~ s(a, shape="convex", period=1)', "cyclic curve cannot be convex"),
        ("y ~ s(a, b, period=1)", "one variable"),
        ("y ~ s(a) + s(a, degree=1)", "different options"),
        ("y ~ s(a):b", "s(x, by=f)"),
        ("y ~ log(s(a))", "a term of its own"),
        ("y ~ a:offset(b)", "a term of its own"),
        ("y ~ s(log(.))", "can only stand alone"),
        ("y ~ a + a^2", "I(a^2)"),
        ("y ~ 2*a", "inside I()"),
        ("y ~ a > 1", "I(a > 1)"),
        ("y ~ I(1 < a < 2)", "cannot be chained"),
        ("log(y) ~ s(y)", "also among the predictors"),
        (None, "must be text"),
    ],
)
def test_mistakes_say_what_to_write(text, message):
    with pytest.raises(FormulaError, match=re.escape(message)):
        parse(text)


def test_a_syntax_error_marks_its_place():
    with pytest.raises(FormulaError) as caught:
        parse("y ~ s(a) + $b")
    _, excerpt, marker = str(caught.value).splitlines()
    assert excerpt[marker.index("^")] == "$"


def _sum(count):
    return " + ".join(f"x{i}" for i in range(count))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("y ~ a" + " " * MAX_LENGTH, "characters"),
        ("y ~ " + "(" * 5000 + "a" + ")" * 5000, "nested"),
        ("y ~ I(" + "-" * 5000 + "a)", "nested"),
        ("y ~ I(" + "a^" * 5000 + "a)", "nested"),
        (f"y ~ ({_sum(30)})^30", "products"),
        (f"y ~ ({_sum(200)}) * ({_sum(200)})", "products"),
        (f"y ~ {_sum(40).replace('+', '*')}", "more than 8"),
        (f"y ~ ({_sum(5000)})" + " * (a - a)" * 5000, "products"),
        ("y ~ (a + b)^9^9^9^9", "whole number"),
        ("y ~ " + "`" * 100_001, "formula"),
    ],
    ids=lambda value: value[:20],
)
def test_limits(text, message):
    with pytest.raises(FormulaError, match=message):
        parse(text)


def test_a_repeated_dot_is_limited():
    with pytest.raises(FormulaError, match="more than 100,000 terms"):
        parse("y ~ ." + " + ." * 1000, columns=[f"x{i}" for i in range(1000)])


def test_large_formulas_within_the_limits():
    assert len(parse("y ~ " + " + ".join(f"s(x{i})" for i in range(10_000))).smooths) == 10_000
    assert len(parse(f"y ~ ({_sum(40)})^2").ordinary) == 40 * 41 // 2
    depth = MAX_NESTING - 1
    assert labels("y ~ " + "(" * depth + "a" + ")" * depth) == ["1", "a"]


algebra = st.recursive(
    st.sampled_from("abcde"),
    lambda inner: st.tuples(inner, st.sampled_from("++*:"), inner, st.booleans()).map(
        lambda parts: ("({} {} {})" if parts[3] else "{} {} {}").format(*parts)
    ),
    max_leaves=8,
)


@quick
@given(algebra, algebra, st.integers(1, 3))
def test_algebra_agrees_with_formulaic_on_the_whole_formula(kept, removed, power):
    right = f"({kept} + p + q)^{power} - ({removed})"
    expected = {frozenset(map(str, term.factors)) for term in formulaic.Formula(right)}
    assert {frozenset(label.split(":")) for label in labels(f"y ~ {right}")} == expected


@quick
@given(st.text(min_size=1))
def test_any_name_survives_quoting(name):
    (smooth,) = parse(f"response ~ s({name_node(name).text})").smooths
    assert smooth.variables[0].value == name
    assert smooth.label == f"s({name})"


pieces = st.sampled_from([*"ab12+-*/:^(),=.`'~<&! ", "s(", "log(", "%in%", "by=", "**"])


@quick
@given(st.lists(pieces, max_size=10).map("".join))
def test_any_text_reads_back_the_same_or_is_refused(text):
    try:
        node = read_expression(text)
    except PanneError:
        with pytest.raises(FormulaError):
            parse(f"y ~ {text}")
    else:
        assert read_expression(node.text) == node


@pytest.mark.parametrize(
    ("old", "change", "new"),
    [
        ("y ~ s(a) + s(b, degree=1) + c", ". ~ . - s(b)", "y ~ s(a) + c"),
        ("y ~ s(a)", "~ . + `my x`", "y ~ s(a) + `my x`"),
        ("y ~ s(a)", ". ~ . - s(a)", "y ~ 1"),
        ("y ~ s(a)", ". ~ . - s(a) + a", "y ~ a"),
        ("y ~ s(a)", ". ~ . + s(a, degree=1)", "y ~ s(a, degree=1)"),
        ("y ~ s(a)", "log(.) ~ .", "log(y) ~ s(a)"),
        ("y ~ s(a)", ". ~ b", "y ~ b"),
        ("y ~ a", ". ~ . - 1", "y ~ a - 1"),
        ("y ~ a + b", ". ~ .^2", "y ~ (a + b)^2"),
        ("y ~ a + b:c", ". ~ . - c:b", "y ~ a"),
        ("y ~ a*b", ". ~ . - a:b", "y ~ a * b - a:b"),
        ("y ~ a + offset(b)", ". ~ . - offset(b)", "y ~ a"),
        ("y ~ s(a, b)", ". ~ . - s(a)", "y ~ s(a, b) - s(a)"),
        ("y ~ s(a, by=f) + b", ". ~ . - s(a, by=f)", "y ~ b"),
        ("y ~ s(.)", ". ~ . - s(a)", "y ~ s(.) - s(a)"),
        ("y ~ s(.) - s(a)", ". ~ . + s(a)", "y ~ s(.) + s(a)"),
        ("y ~ s(a)", ". ~ . + s(.)", "y ~ s(a) + s(.)"),
    ],
)
def test_update(old, change, new):
    assert update_formula(old, change) == new


@pytest.mark.parametrize("old", ["y ~ s(.)", "y ~ .", "y ~ .^2"])
def test_a_new_response_does_not_bring_the_old_one_in(old):
    assert "y" not in " ".join(labels(update_formula(old, "a ~ ."), columns=COLUMNS))


def test_update_refuses_to_remove_what_is_not_there():
    with pytest.raises(FormulaError, match=re.escape("no term a to remove. Did you mean 's(a)'?")):
        update_formula("y ~ s(a) + b", ". ~ . - a")


def test_update_is_limited():
    with pytest.raises(FormulaError, match="more than 1,000,000 characters"):
        update_formula(f"y ~ {_sum(2000)}", ". ~ ." + " + (.)" * 5000)


def test_update_removes_each_term_in_turn():
    old = "y ~ s(a) + s(b, degree=1) + c*d"
    for pair in itertools.combinations(labels(old)[1:], 2):
        new = update_formula(old, ". ~ . - {} - {}".format(*pair))
        assert labels(new) == [label for label in labels(old) if label not in pair]
