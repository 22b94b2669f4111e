"""Pairs with factors, and the search for pairs."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import expit

import panne
from panne.engines.default.rows.sketch import Sketch
from panne.engines.default.terms.pair import Spectrum
from tests.round_trips import check_file_and_sql

pytestmark = pytest.mark.filterwarnings("ignore::panne.errors.ExtrapolationWarning")
ALL = "y ~ s(x) + s(z) + s(u) + s(f) + s(g)"
EFFECTS = {
    "s(x, z)": lambda d: 4 * (d.x - 0.5) * np.sin(6 * d.z),
    "s(x, f)": lambda d: np.cos(5 * d.x) * d.f.map({"a": 1.0, "b": -1.0, "c": 0.0}),
    "s(f, g)": lambda d: (d.f == "a") * d.g.isin(["p", "r"]) * 1.5,
}


def table(*pairs, rows=800, seed=0):
    stream = np.random.default_rng(seed)
    frame = pd.DataFrame(stream.uniform(size=(rows, 3)), columns=list("xzu"))
    frame = frame.assign(f=stream.choice(list("abc"), rows), g=stream.choice(list("pqrst"), rows))
    frame["truth"] = np.sin(4 * frame.u) + sum(EFFECTS[pair](frame) for pair in pairs)
    return frame.assign(y=frame.truth + stream.normal(0, 0.4, rows))


def with_gaps(frame):
    """Hide some x, and make z matter only there."""
    gaps = np.arange(len(frame)) % 4 == 0
    extra = 3 * (frame.z - 0.5) * gaps
    return frame.assign(x=frame.x.mask(gaps), truth=frame.truth + extra, y=frame.y + extra)


def error(model, frame):
    return np.sqrt(np.mean((model.predict(frame, type="link") - frame.truth) ** 2))


def found(model):
    return {label for label in model.selected if "," in label}


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.lists(st.integers(1, 500), min_size=3, max_size=30), st.booleans(), st.booleans())
def test_a_spectrum_is_centred_and_orthonormal(counts, is_factor, has_gap):
    values, shares = np.arange(len(counts), dtype=float), np.array(counts) / sum(counts)
    values[-1] = np.nan if has_gap else values[-1]
    functions, variances = Spectrum.of(Sketch(values, np.array(counts, float), True), is_factor)
    np.testing.assert_allclose(shares @ functions, 0, atol=1e-6)
    np.testing.assert_allclose(functions.T * shares @ functions, np.eye(len(counts) - 1), atol=1e-3)
    assert variances.sum() == pytest.approx(1) and (np.diff(variances) <= 0).all()


@pytest.mark.parametrize("pair", ["s(x, f)", "s(f, g)"])
def test_a_pair_with_a_factor_is_one_shrunk_term(pair):
    model, new = panne.fit(f"y ~ s(u) + {pair}", table(pair)), table(pair, seed=1)
    band = model.predict(new, interval="confidence")
    assert error(model, new) < 0.1 and model.summary().terms.p_value[pair] < 1e-10
    assert new.truth.between(band.lower, band.upper).mean() > 0.88
    assert found(panne.fit(f"y ~ s(u) + {pair}", table())) == set()


def test_two_factors_with_a_strong_interaction_give_the_means_of_their_cells():
    frame = table(rows=1500)
    cells = frame.groupby(["f", "g"]).ngroup()
    frame["y"] += np.random.default_rng(1).normal(0, 10, 15)[cells]
    means = frame.y.groupby(cells).transform("mean")
    np.testing.assert_allclose(panne.fit("y ~ s(f, g)", frame).predict(), means, atol=0.02)


def test_the_search_finds_pairs_of_every_kind_without_their_main_effects():
    model = panne.fit(ALL, table(*EFFECTS, rows=1500), interactions="auto")
    assert found(model) == set(EFFECTS)
    assert error(model, table(*EFFECTS, seed=1)) < 0.15
    assert len(found(model.update(interactions=2))) == 2
    titles = {ax.get_title(): ax for ax in model.plot().axes}
    assert len(titles["s(x, f)"].get_legend().get_texts()) == 3 and "s(f, g)" in titles


def test_additive_data_stay_additive_even_with_uneven_noise():
    frames = [table(rows=400, seed=seed) for seed in range(10)]
    frames = [d.assign(y=d.truth + (d.y - d.truth) * np.exp(3 * d.x * d.z)) for d in frames]
    assert sum(bool(found(panne.fit(ALL, d, interactions="auto"))) for d in frames) <= 1


def test_a_binary_response():
    frame = table("s(x, f)", rows=2000)
    frame["y"] = np.random.default_rng(1).binomial(1, expit(2 * frame.truth))
    assert found(panne.fit(ALL, frame, family="binomial", interactions="auto")) == {"s(x, f)"}


def test_random_effects_neither_hide_nor_fake_a_pair():
    groups, stream = np.arange(600) // 5, np.random.default_rng(1)
    for pairs in ({"s(x, f)"}, set()):
        frame = table(*pairs, rows=120).iloc[groups].assign(id=groups).reset_index(drop=True)
        frame["y"] += stream.normal(0, 0.2, 600)
        assert found(panne.fit(f"{ALL} + (1 | id)", frame, interactions="auto")) == pairs


def test_a_gap_interacts_like_a_level():
    model = panne.fit(ALL, with_gaps(table()), missing="keep", interactions="auto")
    assert found(model) == {"s(x, z)"} and error(model, with_gaps(table(seed=1))) < 0.15
    assert "s(x, z), x missing" in [ax.get_title() for ax in model.plot().axes]
    assert "s(u)" in str(model.equation())


def test_a_new_level_has_no_interaction_and_a_wider_interval():
    model = panne.fit("y ~ s(x, f)", table("s(x, f)"))
    new = pd.DataFrame({"x": 0.1, "f": ["a", "new"]})
    with pytest.warns(UserWarning, match="new"):
        terms, se = model.predict(new, type="terms"), model.predict(new, interval="confidence").se
    assert terms["s(x, f)"][1] == 0 and se[1] > 3 * se[0]


def test_no_pair_breaks_a_shape():
    frame = table(*EFFECTS)
    formula = 'y ~ s(x, shape="increasing") + s(log(x)) + s(z) + s(f) + s(g)'
    assert found(panne.fit(formula, frame, interactions="auto")) == {"s(f, g)"}
    with pytest.raises(panne.FormulaError, match="from being increasing"):
        panne.fit('y ~ s(x, shape="increasing") + s(x, f)', frame)


def test_too_many_levels_are_refused_with_another_way():
    frame = table(rows=2000).assign(f=np.arange(2000) % 500)
    with pytest.raises(panne.FormulaError, match=r"\(s\(x\) \| C\(f\)\)"):
        panne.fit("y ~ s(x, C(f))", frame)


def test_the_summary_names_a_strong_pair_that_the_model_lacks(tmp_path):
    model = panne.fit(ALL, table("s(x, f)"))
    model.save(tmp_path / "model.panne")
    for each in (model, panne.load(tmp_path / "model.panne")):
        assert "The interaction s(x, f) would" in str(each.summary())
    for other in (panne.fit(ALL, table()), panne.fit(f"{ALL} + s(x, f)", table("s(x, f)"))):
        assert "interaction" not in str(other.summary())


def test_partitions_find_the_same_pairs():
    dask, frame = pytest.importorskip("dask.dataframe"), table("s(x, z)", "s(f, g)")
    whole, parts = (
        panne.fit(ALL, d, interactions="auto") for d in (frame, dask.from_pandas(frame, 3))
    )
    np.testing.assert_allclose(parts.predict(frame), whole.predict(), atol=1e-3)


def test_a_pair_of_numbers_is_a_piecewise_polynomial():
    model, new = panne.fit(ALL, table("s(x, z)"), interactions=1), table(rows=20, seed=1)
    expected = model.predict(new, type="terms")["s(x, z)"]
    np.testing.assert_allclose(model.piecewise("s(x, z)")(new[["x", "z"]]), expected, atol=1e-8)
    assert "s(x, z)" in str(model.equation())


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_saved_and_in_sql(tmp_path):
    model = panne.fit(ALL, with_gaps(table(*EFFECTS)), missing="keep", interactions="auto")
    new = with_gaps(table(rows=40, seed=1))
    new.loc[:2, "f"], new.loc[4:6, "z"], new.loc[9:11, ["x", "z"]] = "new", np.nan, 1.2
    check_file_and_sql(model, new, tmp_path)


@pytest.mark.parametrize("family", ["binomial", "ordinal"])
def test_a_pair_is_found_and_named_under_sampling_weights(family):
    rng = np.random.default_rng(0)
    a, b = rng.uniform(-1, 1, (2, 1500))
    y = (a + b + 5 * a * b + rng.logistic(size=1500) > 0).astype(int)
    y += (family == "ordinal") * y * rng.integers(2, size=1500)
    rows = pd.DataFrame({"a": a, "b": b, "y": y, "w": rng.integers(50, 400, 1500)})
    model = panne.fit("y ~ s(a) + s(b)", rows, family=family, weights="w")
    assert "s(a, b)" in str(model.summary())
    assert "s(a, b)" in model.update(interactions="auto").selected


def test_found_pair_may_exceed_its_product_budget(monkeypatch):
    monkeypatch.setattr("panne.engines.pairs._OF_ONE", (6, 6))
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.random((1500, 2)), columns=["x", "z"])
    data["y"] = data.x + data.z + np.sin(9 * data.x * data.z) + 0.02 * rng.normal(size=1500)
    model = panne.fit("y ~ s(x) + s(z)", data, interactions=1)
    assert model.summary().terms.edf["s(x, z)"] > 6
