"""Effects, their bands and slopes, nodes and concurvity."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse, stats

from panne import PanneError, fit
from panne.engines.bases.nodes import KIND_NAMES, activation
from panne.inference import bands
from tests.models.samples import sample_data, sample_model

DATA = sample_data()


def dense_root(solution):
    """Write the posterior out: a row for each coefficient and weight, a column for each noise."""
    posterior, blocks = solution.posterior, {}
    shared = [posterior.root[: len(solution.coefficients)]]
    shared += [own.shared @ posterior.root[own.columns] for own in posterior.terms]
    ends = np.cumsum([len(rows) for rows in shared])
    for own, start, stop in zip(posterior.terms, ends, ends[1:], strict=False):
        if own.own.size:
            matrix = own.own if own.own.ndim == 2 else np.diag(own.own)
            blocks.setdefault(own.group, np.zeros((ends[-1], matrix.shape[1])))[start:stop] = matrix
    return np.hstack([np.vstack(shared), *blocks.values()])


def dense_se(model, design, extend):
    solution, ordinary = model.solution, design.ordinary
    columns = [ordinary.toarray() if sparse.issparse(ordinary) else ordinary]
    beyond = 0.0
    for term, part in zip(design.terms, solution.components, strict=True):
        if part.basis is not None:
            by = term.multiplier(design.columns)
            matrix = part.basis.matrix(term.inputs(design.columns), extend) - part.means
            columns.append(matrix if by is None else matrix * by[:, None])
            beyond += (
                part.error_beyond(term.inputs(design.columns)) * (1 if by is None else by)
            ) ** 2
    variance = ((np.hstack(columns) @ dense_root(solution)) ** 2).sum(axis=1)
    return np.sqrt(variance + beyond + sum(part.omitted_variance for part in solution.components))


def many_levels():
    data = DATA.assign(site=[f"site {n % 130}" for n in range(400)], stamp=1e9 + DATA.z)
    return fit("y ~ s(x) + site + v", data), fit("y ~ s(x) + stamp", data), data


@pytest.mark.parametrize("extend", [False, True])
def test_the_standard_error_agrees_with_its_definition(monkeypatch, extend):
    monkeypatch.setattr(bands, "_ENTRIES", 1000)  # several chunks
    *others, data = many_levels()
    new = data.assign(x=data.x * 1.4 - 0.2, hour=data.hour * 3 - 20, v=data.v * 1.2)
    names = ("panne", "panne-terms", "panne-surface", "panne-classic", "ordinary")
    for model in [*others, *map(sample_model, names)]:
        design = model.spec.replay(new).design
        se = bands.prediction_se(model.solution, design, extend)
        np.testing.assert_allclose(se, dense_se(model, design, extend), rtol=1e-5)


@pytest.mark.parametrize(
    ("name", "label", "columns"),
    [("panne", "s(x)", ["x"]), ("panne", "s(g)", ["g"]), ("panne-terms", "s(day)", ["day"]),
     ("panne-surface", "s(x, v)", ["x", "v"])],
)  # fmt: skip
def test_partial_dependence_is_the_terms_share_of_a_prediction(name, label, columns):
    model = sample_model(name)
    table = model.partial_dependence(label, values=DATA[columns])
    np.testing.assert_allclose(table.effect, model.predict(DATA, "terms")[label], atol=1e-9)
    grid = model.partial_dependence(label)
    for column in columns:
        assert (grid[column].min(), grid[column].max()) == (DATA[column].min(), DATA[column].max())
    reach = stats.t.ppf(0.975, model.df_resid) * grid.se
    np.testing.assert_allclose(grid.upper - grid.effect, reach)


@pytest.mark.parametrize("name", ["s(x):f", "s(x, by=f)", "s( x , degree=3, by = f)", "s(x)", "x"])
def test_a_term_answers_to_every_name(name):
    table = sample_model("panne-terms").partial_dependence(name, points=7)
    assert table.f.value_counts().to_dict() == {"no": 7, "yes": 7}


@pytest.mark.parametrize(
    ("name", "message"), [("s(huor)", r"Did you mean 's\(hour\)'"), ("f", "ordinary"), (3, "no s")]
)
def test_an_unknown_term_is_named(name, message):
    with pytest.raises(PanneError, match=message):
        sample_model("panne-terms").partial_dependence(name)


def test_a_dropped_term_has_a_band_around_zero():
    model = sample_model("panne-binomial")
    table = model.partial_dependence("noise")
    assert not table.effect.any()
    assert (table.lower <= 0).all() and (table.upper >= 0).all()
    assert table.se.iloc[0] > table.se.iloc[100] > 0


def test_a_simultaneous_band_holds_whole_curves():
    model = sample_model("panne-binomial")
    table = model.partial_dependence("x", simultaneous=True, level=0.9)
    assert table.equals(model.partial_dependence("x", simultaneous=True, level=0.9))
    part = model.solution.components[0]
    root = dense_root(model.solution)[2 : 2 + len(part.weights)]
    draws = root @ np.random.default_rng(3).normal(size=(root.shape[1], 4000))
    errors = (part.basis.matrix([table.x.to_numpy()]) - part.means) @ draws
    errors += np.random.default_rng(4).normal(0, np.sqrt(part.omitted_variance), 4000)
    held = (np.abs(errors.T) <= (table.upper - table.effect).to_numpy()).all(axis=1)
    assert held.mean() == pytest.approx(0.9, abs=0.02)


def test_the_response_scale_is_a_prediction_at_the_average():
    data = DATA.assign(exposure=1.0)
    model = fit("count ~ s(x) + v + offset(log(z))", data, family="poisson")
    table = model.partial_dependence("x", points=9, scale="response")
    expected = model.predict(table.assign(v=data.v.mean(), z=1.0), interval="confidence")
    np.testing.assert_allclose(table[["effect", "se", "lower", "upper"]], expected)


@pytest.mark.parametrize(("name", "label"), [("gamma", "s(x)"), ("panne-terms", "s(day)")])
def test_the_derivative_is_the_polynomials(name, label):
    model = sample_model(name)
    table = model.derivative(label, points=40)
    x = table.iloc[:, 0]
    x = (x - pd.Timestamp(0)) / pd.Timedelta(days=1) if label == "s(day)" else x
    x = x.clip(x.min() + 1e-9, x.max() - 1e-9)
    slope = model.piecewise(label).derivative()(x)
    np.testing.assert_allclose(table.slope, slope, atol=1e-3 * np.abs(slope).max())
    assert (table.lower < table.slope).all()


def test_a_surface_is_unsupported_away_from_the_data():
    data = DATA[DATA.x + DATA.v < 1.1]
    table = fit("twisted ~ s(x, v, select=False)", data).partial_dependence("s(x, v)")
    assert table.supported[table.x + table.v < 0.9].all()
    assert not table.supported[table.x + table.v > 1.4].any()


@pytest.mark.parametrize("name", ["panne", "panne-classic", "panne-surface"])
def test_the_nodes_reproduce_a_curve(name):
    model, total = sample_model(name), 0.0
    for node in model.nodes.query("term == 's(x)'").itertuples():
        z = (DATA.x.clip(node.lower, node.upper).to_numpy() - node.center) / node.width
        total += node.weight * (activation(list(KIND_NAMES).index(node.kind), z) - node.mean)
    np.testing.assert_allclose(total, model.predict(DATA, "terms")["s(x)"], atol=1e-9)
    counts = model.summary().terms.nodes
    assert model.nodes.term.value_counts().to_dict() == counts[counts > 0].to_dict()


def test_nodes_of_dates_and_factors_are_in_the_users_terms():
    dated = sample_model("panne-terms").nodes.query("term == 's(day)'").iloc[0]
    assert isinstance(dated.center, pd.Timestamp) and isinstance(dated.width, pd.Timedelta)
    assert set(sample_model("panne").nodes.level.dropna()) <= set(DATA.g)


def test_concurvity_is_the_r_squared_of_a_term_on_the_rest():
    data = DATA.assign(twin=DATA.x + 0.3 * DATA.noise)
    model = fit("y ~ s(x) + s(twin, select=False) + s(z) + v", data)
    table, effects = model.concurvity(), model.predict(data, "terms")
    columns = {}
    for name, part in zip(("x", "twin", "z"), model.solution.components, strict=True):
        columns[f"s({name})"] = part.basis.matrix([data[name].to_numpy()])[:, part.weights != 0]

    def explained(label, others):
        rest = np.column_stack([np.ones(len(data)), *others])
        left = effects[label] - rest @ np.linalg.lstsq(rest, effects[label], rcond=None)[0]
        return 1 - left.var() / effects[label].var()

    for label in columns:
        others = [data.v, *(matrix for other, matrix in columns.items() if other != label)]
        assert table.observed[label] == pytest.approx(explained(label, others), abs=0.01)
    assert (table.worst >= table.observed - 1e-9).all()
    assert table.worst["s(x)"] > 0.8 > table.worst["s(z)"]
    pair = model.concurvity(pairwise=True).loc["s(twin)", "s(x)"]
    assert pair == pytest.approx(explained("s(twin)", [columns["s(x)"]]), abs=0.01)
