"""From a formula to arrays: terms, codings, expressions and their replay."""

import dataclasses
import json
import pickle
import re

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from panne.design import ordinary
from panne.design.arrays import Term
from panne.design.prepare import prepare
from panne.errors import DataError, FormulaError, OptionError, PanneError
from panne.formula.syntax import MAX_NESTING


@pytest.fixture(scope="module")
def df():
    random, n = np.random.default_rng(0), 200
    frame = pd.DataFrame(random.uniform(0.1, 0.9, (n, 3)), columns=["y", "x", "z"])
    for name, levels in {"f": "abc", "g": "uv", "h": "pqrs"}.items():
        frame[name] = random.choice(list(levels), n)
    return frame.assign(k=random.integers(1, 5, n), b=random.random(n) < 0.5)


def matrix(prepared):
    values = prepared.design.ordinary
    values = values.toarray() if sparse.issparse(values) else values
    return pd.DataFrame(values, columns=prepared.spec.ordinary_names)


@pytest.mark.parametrize(
    "right",
    [
        "x + f + b",
        "f * g * x",
        "0 + f + g + x",
        "f:g",
        "0 + f:g",
        "f + f:g",
        "x:f + g",
        "x + x:f",
        "f / x",
        "b:x",
        "(f + g + h)**2 - 1",
        "C(k) + C(f, Sum) * x",
        "C(f, Treatment('b')) + C(k, Poly) + C(h, Diff)",
        "C(f, levels=['c', 'a', 'b'])",
        "np.log(x) + I(z ** 2) + I(x > 0.5) + center(z)",
    ],
)
def test_ordinary_columns_and_names_match_statsmodels(df, right):
    model = smf.ols(f"y ~ {right}", df)
    ours = matrix(prepare(f"y ~ {right}", df))
    if "levels=" in right:
        ours.columns = ours.columns.str.replace("c('c', 'a', 'b')", "['c', 'a', 'b']")
    if "Diff" in right:  # the packages name these columns differently
        ours.columns = [*ours.columns[:3], *model.exog_names[3:]]
    assert sorted(ours) == sorted(model.exog_names)
    assert_allclose(ours[model.exog_names], model.exog, atol=1e-12)


products = st.lists(st.sampled_from("fghxz"), min_size=1, max_size=3, unique=True)


@settings(derandomize=True, deadline=None, max_examples=60)
@given(terms=st.lists(products, min_size=1, max_size=6), intercept=st.booleans())
def test_coding_has_full_rank_and_spans_every_cell(df, terms, intercept):
    text = f"y ~ {int(intercept)} + " + " + ".join(map(":".join, terms))
    ours = matrix(prepare(text, df)).to_numpy()
    cells = [np.ones((len(df), int(intercept)))]
    for term in terms:
        cell = df[[v for v in term if v in "fgh"]].assign(all="").sum(axis=1)
        size = df[[v for v in term if v in "xz"]].prod(axis=1).to_numpy()
        cells.append(pd.get_dummies(cell).to_numpy() * size[:, None])
    rank = np.linalg.matrix_rank
    assert rank(ours) == ours.shape[1] == rank(np.hstack(cells)) == rank(np.hstack([ours, *cells]))


def test_spans_of_ordinary_terms(df):
    spec = prepare("y ~ f*x + s(z)", df).spec
    assert spec.ordinary_terms == (("Intercept", 0, 1), ("f", 1, 3), ("x", 3, 4), ("f:x", 4, 6))


def test_many_levels_make_a_sparse_matrix():
    codes = np.arange(3000) % 1000
    frame = pd.DataFrame({"y": 1.0, "x": np.arange(3000.0), "id": codes})
    prepared = prepare("y ~ C(id) * x + s(C(id))", frame)
    dummies = np.eye(1000)[codes, 1:]
    x = frame[["x"]].to_numpy()
    assert isinstance(prepared.design.ordinary, sparse.csr_array)
    assert_array_equal(matrix(prepared), np.hstack([np.ones_like(x), dummies, x, dummies * x]))
    assert prepared.spec.terms[0].levels == (1000,)
    assert prepared.spec.replay(frame[:0]).design.ordinary.shape == (0, 2000)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("I(x^2)", lambda d: d.x**2),
        ("I(-x^2 + 2^-z * 3)", lambda d: -(d.x**2) + 2**-d.z * 3),
        ("I(x^z^2 - x - z)", lambda d: d.x**d.z**2 - d.x - d.z),
        ("I(x / z / 2 + k %% 2 + k %/% 2)", lambda d: d.x / d.z / 2 + d.k % 2 + d.k // 2),
        ("sqrt(log1p(x))", lambda d: np.sqrt(np.log1p(d.x))),
        ("log(x, base=2)", lambda d: np.log2(d.x)),
        ("np.sin(2*pi*x)", lambda d: np.sin(2 * np.pi * d.x)),
        ("pmin(x, z, 0.5)", lambda d: d[["x", "z"]].min(axis=1).clip(upper=0.5)),
        ("round(clip(x, 0.2, 0.7), 1)", lambda d: d.x.clip(0.2, 0.7).round(1)),
        ("qlogis(x)", lambda d: np.log(d.x / (1 - d.x))),
        ('ifelse(f == "a" & !b, x, 0)', lambda d: d.x.where((d.f == "a") & ~d.b, 0)),
        ('I(f %in% c("a", "c") | x > z)', lambda d: d.f.isin(["a", "c"]) | (d.x > d.z)),
        ('ifelse(b, "on", "off")', lambda d: d.b),
        ('relevel(g, ref="v")', lambda d: d.g == "u"),
        ("scale(x)", lambda d: (d.x - d.x.mean()) / d.x.std()),
        ("scale(x, center=F)", lambda d: d.x / np.sqrt((d.x**2).sum() / (len(d) - 1))),
        ("I(x - x.mean())", lambda d: d.x - d.x.mean()),
        ("I((x - min(x)) / sd(z))", lambda d: (d.x - d.x.min()) / d.z.std()),
        ("I(x > median(x))", lambda d: d.x > d.x.median()),
        (
            "exp(scale(log(x / max(x))))",
            lambda d: np.exp(((v := np.log(d.x)) - v.mean()) / v.std()),
        ),
    ],
)
def test_expressions_and_their_replay_on_other_rows(df, text, expected):
    prepared = prepare(f"y ~ {text}", df)
    wanted = expected(df).to_numpy(float)
    assert_allclose(prepared.design.ordinary[:, -1], wanted, atol=1e-12)
    assert_allclose(prepared.spec.replay(df[5:8]).design.ordinary[:, -1], wanted[5:8], atol=1e-12)


def test_poly_is_orthonormal_as_in_r_and_frozen(df):
    prepared = prepare("y ~ 0 + poly(x, 4)", df)
    q, r = np.linalg.qr(np.vander(df.x - 0.5, 5, increasing=True))
    expected = (q * np.sign(np.diag(r)))[:, 1:]
    assert_allclose(prepared.design.ordinary, expected, atol=1e-10)
    assert_allclose(prepared.spec.replay(df[:2]).design.ordinary, expected[:2], atol=1e-10)
    far = prepare("y ~ 0 + poly(x, 4)", df.assign(x=1e200 * (df.x + 1000)))
    assert_allclose(far.design.ordinary, expected, atol=1e-8)
    raw = prepare("y ~ 0 + poly(x, 2, raw=TRUE)", df).design.ordinary
    assert_allclose(raw, np.column_stack([df.x, df.x**2]))


def test_poly_is_frozen_in_the_numbers_that_model_files_hold():
    spec = prepare("y ~ 0 + poly(x, 2)", {"y": 0, "x": [1, 2, 4, 8]}).spec
    saved = (3.75, 5.361902647, 2.0, 0.0, 0.5, 0.328403867, 0.342645733)
    assert_allclose(spec.learned[0][1], saved, atol=1e-9)
    from_r = [[1.165631, 2.118509]]  # predict(poly(c(1, 2, 4, 8), 2), 10)
    assert_allclose(spec.replay({"x": 10}).design.ordinary, from_r, atol=1e-6)


def test_offsets_add_up_at_fit_and_replay(df):
    prepared = prepare("y ~ s(z) + offset(log(k)) + offset(x)", df)
    assert prepared.spec.has_offset
    assert_allclose(prepared.design.offset, np.log(df.k) + df.x)
    assert_allclose(prepared.spec.replay(df[:3], terms=[]).design.offset, (np.log(df.k) + df.x)[:3])


def test_by_a_factor_gives_a_term_per_level_and_adds_the_factor(df):
    prepared = prepare("y ~ s(x, by=f, degree=1)", df)
    design = prepared.design
    assert [term.label for term in design.terms] == ["s(x):f[a]", "s(x):f[b]", "s(x):f[c]"]
    assert prepared.spec.ordinary_names == ("Intercept", "f[T.b]", "f[T.c]")
    assert_array_equal(design.terms[1].multiplier(design.columns), df.f == "b")
    assert {term.degree for term in design.terms} == {1}
    for right, width in {"s(f)": 1, "C(f)": 3, "f": 3, "0": 3, "1 - f": 1}.items():
        assert len(prepare(f"y ~ s(x, by=f) + {right}", df).spec.ordinary_names) == width


def test_by_a_number_is_a_varying_coefficient(df):
    design = prepare("y ~ s(x, by=z)", df).design
    (term,) = design.terms
    assert (term.label, design.ordinary.shape[1]) == ("s(x):z", 1)
    assert_array_equal(term.multiplier(design.columns), df.z)


def test_a_surface_brings_its_main_effects_and_a_group_does_not(df):
    def terms(text, **arguments):
        return [term.label for term in prepare(text, df, **arguments).spec.terms]

    assert terms("y ~ s(x, z)") == ["s(x)", "s(z)", "s(x, z)"]
    assert terms("y ~ s(x, z) + s(z, degree=1)") == ["s(x)", "s(x, z)", "s(z)"]
    assert terms("y ~ s(x, z) - s(x)") == ["s(z)", "s(x, z)"]
    assert terms("g ~ s(x, z) + s(k, f, y)", response="classes") == ["s(x, z)", "s(k, f, y)"]


def test_groups_from_a_mapping(df):
    groups = {"first": df.columns[1:4], "second": ["z", "k"]}
    design = prepare("g ~ .", df, response="classes", groups=groups).design
    assert [(t.label, t.levels) for t in design.terms] == [("first", (0, 0, 3)), ("second", (0, 0))]
    assert_array_equal(design.terms[1].inputs(design.columns), [df.z, df.k])
    with pytest.raises(DataError, match="no column 'zz'"):
        prepare("g ~ 1", df, response="classes", groups={"a": ["zz"]})


def test_with_terms(df):
    prepared = prepare("y ~ s(x) + s(z)", df).with_terms([Term("s(x, z)", (0, 1), (0, 0))])
    assert prepared.partitions.reduce(lambda d: d.terms, None) == prepared.spec.terms
    assert len(prepared.design.terms) == len(prepared.spec.replay(df).design.terms) == 3


@pytest.mark.parametrize(
    ("right", "message"),
    [
        ("s(x, z, k)", 'method="groupsam"'),
        ("s(f, period=2)", "not a factor"),
        ('s(f, shape="convex")', "not a factor"),
        ("s(poly(x, 2))", "several columns"),
        ("poly(k, 4)", "more than 4 distinct"),
        ("poly(x, 1e9)", "from 1 to 20"),
        ("poly(x, degre=2)", "Did you mean 'degree'?"),
        ("log(f)", "'f' must hold numbers"),
        ("offset(f)", "'f' must hold numbers"),
        ("lgo(x)", "Did you mean 'log'?"),
        ("S(x)", "Did you mean 's'?"),
        ("C(f, Summ)", "Did you mean 'Sum'?"),
        ('C(f, Treatment("d"))', "no row has the level 'd'"),
        ('factor(f, levels=c("a", "b"))', "does not list the level 'c'"),
        ("I(9^9^9^9)", "is a constant"),
        ("I(x * 9^9^9^9)", "infinite or undefined in 200 rows"),
        ("I(x * 1e200):I(z * 1e200)", "infinite or undefined in 200 rows"),
        (". - typo", "no column 'typo'"),
        ("s(.) - s(typo)", "no column 'typo'"),
    ],
)
def test_refusals(df, right, message):
    with pytest.raises(PanneError, match=re.escape(message)):
        prepare(f"y ~ {right}", df)


def test_limits_on_levels_columns_and_cells(monkeypatch):
    frame = pd.DataFrame({"y": 0.0, "x": 1.0, "id": np.arange(5001)})
    frame["a"], frame["b"] = frame.id % 101, frame.id % 103
    assert prepare("y ~ C(id)", frame[:5000]).design.ordinary.shape[1] == 5000
    for right, message in {
        "C(id)": "more than 5,000 levels",
        "s(x, by=C(id %% 501))": "501 curves",
        "C(a) * C(b)": "10,403 columns",
    }.items():
        with pytest.raises(PanneError, match=message):
            prepare(f"y ~ {right}", frame)
    monkeypatch.setattr(ordinary, "MAX_CELLS", 10_000)
    with pytest.raises(DataError, match="5,001 rows and 2 columns"):
        prepare("y ~ x", frame)


def test_long_and_deep_expressions(df):
    assert_allclose(prepare("y ~ s(x" + " + x" * 2999 + ")", df).design.columns[0], 3000 * df.x)
    deep = "x"
    for _ in range(MAX_NESTING - 2):
        deep = f"abs({deep}^1 %% 9 * 1 + 0 > 0 & 1 | 0)"
    assert_array_equal(prepare(f"y ~ s({deep})", df).design.columns[0], 1)


@pytest.mark.parametrize(
    "code",
    [
        "open('{path}', 'w')",
        "I(x + open('{path}', 'w').close())",
        "np.save('{path}', x)",
        "eval(\"open('{path}', 'w')\", x)",
        "x.to_csv('{path}')",
        "C(f, open('{path}', 'w'))",
        "s(x, period=open('{path}', 'w'))",
        "{{open('{path}', 'w')}}",
        "I(x.__class__)",
    ],
)
def test_neither_a_formula_nor_a_saved_spec_runs_code(df, tmp_path, code):
    code = code.format(path=(tmp_path / "touched").as_posix())
    spec = prepare("y ~ s(x)", df).spec
    altered = dataclasses.replace(spec.variables[0], expression=code)
    with pytest.raises(PanneError):
        prepare(f"y ~ {code}", df)
    with pytest.raises(PanneError):
        dataclasses.replace(spec, variables=(altered,)).replay(df)
    assert not list(tmp_path.iterdir())


def test_the_callers_variables_are_never_read(df):
    outside = df.x  # noqa: F841
    with pytest.raises(DataError, match="no column 'outside'"):
        prepare("y ~ outside", df)


def test_own_functions(df):
    def shifted(x, by=(0,)):
        x += sum(by)
        return x

    functions = {"log": shifted, "unused": abs}
    prepared = prepare("y ~ s(log(x, by=c(1, 2))) + s(x)", df, functions=functions)
    assert prepared.spec.functions == ("log",)
    assert_allclose(prepared.design.columns, [df.x + 3, df.x])
    assert_allclose(prepared.spec.replay(df, functions=functions).design.columns[0], df.x + 3)
    assert prepared.spec.replay(df, terms=[1]).complete.all()
    with pytest.raises(OptionError, match="your function 'log'"):
        prepared.spec.replay(df)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: x - x.mean(), "depends on other rows"),
        (lambda x: x[:3], "3 values for 200 rows"),
        (lambda x: x["a"], "failed: IndexError"),
        (lambda x: np.log(x - 1), "undefined in 200 rows"),
    ],
)
def test_own_functions_that_cannot_be_replayed(df, function, message):
    with pytest.raises((FormulaError, DataError), match=message):
        prepare("y ~ s(own(x))", df, functions={"own": function})


def test_replay_reads_only_what_the_listed_terms_need(df):
    spec = prepare("y ~ s(x) + s(z, by=f) + s(h) + k", df).spec
    assert spec.columns(terms=[0]) == ["x", "k", "f"]
    design = spec.replay(df[["f", "k", "x"]], terms=[0]).design
    assert [len(column) for column in design.columns] == [200, 0, 0, 0]


def test_the_spec_holds_plain_values(df):
    frame = df.assign(t=pd.date_range("2020", periods=200, tz="Asia/Tokyo"), bin=pd.cut(df.x, 3))
    text = "bin ~ s(t) + s(z, by=b) + poly(y, 2) * C(k, Sum) + offset(scale(z)) + s(C(t))"
    spec = prepare(text, frame, response="classes", weights="k").spec
    assert json.loads(json.dumps(dataclasses.asdict(spec), allow_nan=False))["formula"] == text
    assert pickle.loads(pickle.dumps(spec)) == spec
