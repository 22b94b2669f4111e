"""Missing values that cost no row, and levels that are new at prediction."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.signal import lfilter
from sklearn.model_selection import cross_val_predict

import panne
from panne.errors import DataError, DataWarning, OptionError
from panne.sklearn import PanneClassifier, PanneRegressor
from tests.test_sql import run

pytestmark = pytest.mark.filterwarnings("ignore::panne.errors.ExtrapolationWarning")
GAPS = {"x": 1.5, "f": -1.0, "k": 1.0, "t": 1.0, "b": -1.0, "h": 1.0, "noise": 0.0}


def table(rows=600, seed=0):
    """Each gap adds `GAPS` to the response, beside the effect of the value that it hides."""
    rng = np.random.default_rng(seed)
    days = rng.uniform(0, 700, rows)
    data = pd.DataFrame(
        {
            "x": rng.uniform(0.1, 1, rows),
            "z": rng.uniform(1, 2, rows),
            "f": rng.choice(["a", "None", "missing", "nan"], rows),
            "g": rng.choice(["u", "v"], rows),
            "k": 5.0,
            "t": pd.Timestamp("2020-01-01", tz="UTC") + pd.to_timedelta(days.round(), "D"),
            "b": pd.array(rng.random(rows) < 0.5, "boolean"),
            "h": rng.uniform(0, 24, rows),
            "noise": rng.random(rows),
        }
    )
    y = np.sin(6 * data.x) + data.z + (data.f == "a") + (data.g == "u") / 2 + days / 700
    y += np.cos(data.h * np.pi / 12) / 2 + data.b.astype(float) / 2
    for name, effect in GAPS.items():
        gaps = rng.random(rows) < 0.15
        data[name], y = data[name].mask(gaps), y + effect * gaps
    return data.assign(y=y + 0.3 * rng.normal(size=rows))


DATA, NEW = table(), table(40, 1)


@pytest.fixture(scope="module")
def model():
    return panne.fit("y ~ s(.)", DATA)


def test_a_dot_costs_no_row_and_a_named_column_does(model):
    assert model.nobs == len(DATA)
    assert np.isfinite(model.predict(NEW, interval="prediction")).all(axis=None)
    with pytest.warns(DataWarning, match='missing="keep"'):
        assert panne.fit("y ~ s(.) + s(x, degree=1)", DATA).nobs == DATA.x.count()
    with pytest.warns(DataWarning, match='missing="keep"'):
        dropped = panne.fit("y ~ s(.)", DATA, missing="drop")
    assert dropped.nobs == len(DATA.dropna())
    assert dropped.predict(NEW)[NEW.x.isna()].isna().all()


@pytest.mark.parametrize("name", ["x", "f", "k", "t", "b", "h"])
def test_a_gap_has_its_own_effect_in_its_term(model, name):
    effects, gaps = model.predict(DATA, "terms")[f"s({name})"], DATA[name].isna()
    assert effects[gaps].mean() - effects[~gaps].mean() == pytest.approx(GAPS[name], abs=0.25)
    assert effects.mean() == pytest.approx(0, abs=1e-3)
    last = model.partial_dependence(f"s({name})").iloc[-1]
    assert pd.isna(last[name]) and last.lower < last.effect < last.upper
    np.testing.assert_allclose(effects[gaps], last.effect)
    assert list(model.nodes.query("kind == 'gap'").term).count(f"s({name})") == 1
    assert model.summary().terms.p_value[f"s({name})"] < 1e-4


def test_selection_takes_a_term_with_its_gap(model):
    terms = model.summary().terms
    assert list(terms.index) == [f"s({name})" for name in DATA.columns[:-1]]
    assert terms.status["s(k)"] == "gap" and terms.status["s(noise)"] == "dropped"
    weak = DATA.assign(z=DATA.z.mask(DATA.index % 5 == 0))
    last = panne.fit("y ~ s(.)", weak).partial_dependence("s(z)").iloc[-1]
    assert last.lower < 0 < last.upper and 0.02 < last.se < 0.1


def test_a_strong_gap_is_the_least_squares_one_with_its_error():
    rng = np.random.default_rng(3)
    x, gaps = rng.normal(size=2000), rng.random(2000) < 0.2
    data = pd.DataFrame({"x": np.where(gaps, np.nan, x)})
    data["y"] = np.where(gaps, 3, x) + rng.normal(size=2000)
    fitted = panne.fit("y ~ s(x)", data, missing="keep").predict(
        data[gaps][:1], interval="confidence"
    )
    assert fitted.fit.item() == pytest.approx(data.y[gaps].mean(), abs=0.005)
    assert fitted.se.item() == pytest.approx(gaps.sum() ** -0.5, rel=0.1)


def test_one_odd_row_does_not_set_the_gap():
    data = DATA[["z", "y"]].assign(y=DATA.z + np.random.default_rng(0).normal(0, 0.1, len(DATA)))
    data.loc[0] = np.nan, 2.5
    last = panne.fit("y ~ s(.)", data, outliers="keep").partial_dependence("s(z)").iloc[-1]
    assert 0 < last.effect < 0.3


def test_text_that_spells_a_gap_is_a_level(model):
    effects = model.partial_dependence("s(f)")
    assert list(effects.f[:-1]) == ["a", "missing", "nan", "None"]
    assert effects.effect[1:4].min() > effects.effect[4] + 0.5
    against = model.partial_dependence("s(f)", reference="None")
    assert against.effect[3] == 0 and against.effect[4] < -0.5
    assert model.partial_dependence("s(x)", values=[np.nan], reference=np.nan).effect[0] == 0


@pytest.mark.parametrize("name", ["z", "g"])
def test_a_new_gap_has_no_effect_and_widens_the_interval(model, name):
    known, unknown = NEW, NEW.assign(**{name: None})
    assert (model.predict(unknown, "terms")[f"s({name})"] == 0).all()
    before, after = (model.predict(own, interval="confidence") for own in (known, unknown))
    assert (after.se**2 > before.se**2 + 0.8 * model.importance[f"s({name})"] ** 2).all()
    np.testing.assert_allclose(run(model.to_sql(), unknown, "duckdb"), after.fit, atol=1e-9)
    shared = model.contrast(unknown.assign(x=0.3), unknown.assign(x=0.6))
    np.testing.assert_allclose(shared.se, model.contrast(NEW.assign(x=0.3), NEW.assign(x=0.6)).se)


@pytest.mark.parametrize(
    "terms",
    [
        "s(.)",
        "s(log(x)) + s(h, period=24) + s(t, shape='increasing') + s(C(k)) + g",
        "s(x, by=g) + s(h, by=z) + s(f, by=g)",
        "s(x, h, select=False) + s(f) + (1 | g)",
        "te(x, h) + s(k)",
        "s(x, f, select=False) + s(f, g, select=False)",
    ],
)
def test_every_way_to_predict_agrees(terms, tmp_path):
    model = panne.fit(f"y ~ {terms}", DATA, missing="keep")
    assert model.nobs == len(DATA)
    np.testing.assert_allclose(model.predict(DATA), model.fittedvalues)
    assert model.deviance == pytest.approx(np.sum(model.resid**2))
    expected = model.predict(NEW, interval="prediction")
    for dialect in ("duckdb", "sqlite"):
        np.testing.assert_allclose(
            run(model.to_sql(dialect), NEW, dialect), expected.fit, atol=1e-9
        )
    singly = [model.predict(NEW.iloc[[row]]).item() for row in range(12)]
    np.testing.assert_allclose(singly, expected.fit[:12])
    model.save(tmp_path / "model")
    loaded = panne.load(tmp_path / "model")
    pd.testing.assert_frame_equal(loaded.predict(NEW, interval="prediction"), expected)
    assert np.isfinite(model.draws(NEW, n=3)).all(axis=None)
    assert np.isfinite(model.marginal_effects("x").se).all()


def test_an_ordinary_term_takes_the_gap_first():
    both = panne.fit("y ~ s(x) + is.na(x)", DATA, missing="keep")
    assert "gap" not in set(both.nodes.kind)
    plain = panne.fit("y ~ is.na(x)", DATA)
    np.testing.assert_allclose(both.params, plain.params, atol=0.01)
    assert (both.bse < 1.2 * plain.bse).all()


def test_an_added_autoregression_takes_a_new_gap_in_time():
    noise = lfilter([1], [1, -0.8], np.random.default_rng(0).normal(size=400))
    model = panne.fit("y ~ s(.)", {"time": np.arange(400.0), "y": noise + np.arange(400) / 40})
    new = pd.DataFrame({"time": [np.nan, 401]})
    assert "ar(time)" in str(model.summary())
    assert np.isfinite(model.predict(new, interval="prediction")).all(axis=None)
    np.testing.assert_allclose(run(model.to_sql(), new, "duckdb"), model.predict(new))


@pytest.mark.parametrize("family", ["ordinal", "multinomial"])
def test_classes_keep_gaps_too(family):
    data = DATA[["x", "f"]].assign(grade=pd.qcut(DATA.y, 3, ["low", "mid", "top"]))
    shares = panne.fit("grade ~ s(.)", data, family=family).predict(data, "probability")
    gaps = data.x.isna()
    assert shares["top"][gaps].mean() == pytest.approx((data.grade[gaps] == "top").mean(), abs=0.06)


def test_many_curves_by_level_each_have_their_gap():
    rng = np.random.default_rng(0)
    x, g, gaps = rng.random(2000), rng.integers(0, 16, 2000), rng.random(2000) < 0.2
    truth = np.where(gaps, g / 4, np.sin(6 * x + g))
    data = pd.DataFrame({"x": np.where(gaps, np.nan, x), "g": pd.Categorical(g)})
    data["y"] = truth + 0.2 * rng.normal(size=2000)
    model = panne.fit("y ~ s(x, by=g)", data, missing="keep")
    found = model.predict(data, interval="confidence")
    assert ((found.lower < truth) & (truth < found.upper))[gaps].mean() > 0.8
    assert found.se[gaps].max() < 0.07 and (model.summary().terms.p_value < 1e-4).all()


def test_a_gap_has_no_rank_among_ordered_levels():
    grade = pd.qcut(DATA.z, 4).mask(DATA.x.isna())
    model = panne.fit(
        "y ~ s(grade, shape='increasing')",
        DATA.assign(grade=grade, y=DATA.y - 4 * grade.isna()),
        missing="keep",
    )
    *ranked, gap = model.partial_dependence("s(grade)").effect
    assert (np.diff(ranked) >= 0).all() and gap < ranked[0] - 1


def test_dask_intervals_follow_noise_that_only_a_gap_sets():
    gaps = DATA.noise.isna()
    noise = np.random.default_rng(0).normal(size=len(DATA)) * np.where(gaps, 0.5, 0.1)
    data = DATA[["z", "noise"]].assign(y=DATA.z + noise - gaps * noise[gaps].mean())
    model = panne.fit("y ~ s(.)", data, outliers="keep")
    expected = model.predict(data, interval="prediction")
    widths = expected.upper - expected.lower
    assert widths[gaps].min() > 3 * widths[~gaps].max()
    lazy = model.predict(dd.from_pandas(data, 3), interval="prediction")
    np.testing.assert_allclose(lazy.compute(), expected)


def test_a_shape_holds_among_the_known_values():
    model = panne.fit("y ~ s(x, shape='decreasing')", DATA, missing="keep")
    effects = model.partial_dependence("s(x)").effect
    assert (np.diff(effects[:-1]) <= 1e-9).all() and effects.iloc[-1] > effects.iloc[0]


def test_pandas_polars_and_dask_agree():
    # Sorted, so that whole partitions have no value of a factor and of a number.
    data = DATA.drop(columns=["t", "b"]).sort_values(["f", "x"], ignore_index=True)
    data.loc[:59, "h"] = np.nan
    expected = panne.fit("y ~ s(.)", data).predict(NEW)
    np.testing.assert_allclose(panne.fit("y ~ s(.)", pl.from_pandas(data)).predict(NEW), expected)
    lazy = panne.fit("y ~ s(.)", dd.from_pandas(data, npartitions=10))
    assert lazy.nobs == len(data)
    np.testing.assert_allclose(lazy.predict(dd.from_pandas(NEW, 8)).compute(), expected, atol=1e-6)


@settings(max_examples=8, deadline=None, derandomize=True)
@given(st.integers(0, 10**6), st.floats(0.01, 0.99), st.sampled_from([1e-6, -3.0, 1e9]))
def test_any_share_of_gaps_in_any_units_and_order(seed, share, unit):
    rng = np.random.default_rng(seed)
    data = DATA[["z", "y"]].assign(z=DATA.z.mask(rng.random(len(DATA)) < share))
    data.loc[0, "z"] = 1.5
    first = panne.fit("y ~ s(.)", data)
    moved = data.assign(z=data.z * unit).sample(frac=1, random_state=seed)
    assert first.nobs == len(data)
    second = panne.fit("y ~ s(.)", moved).fittedvalues.sort_index()
    np.testing.assert_allclose(second, first.fittedvalues, atol=0.02)


def written(model, term):
    """Return the function that a term's equation defines."""
    scope = {}
    for definition in model.equation(term, digits=12).as_text().replace("\n ", " ").split("\n"):
        if " = " in definition:
            exec("def {}: return {}".format(*definition.split(" = ", 1)), scope)
    return next(own for key, own in scope.items() if key[0] == "f")


def test_a_pair_holds_gaps_and_new_levels():
    data = DATA.assign(y=DATA.y + 2 * (DATA.x.isna() & (DATA.f == "a")))
    model = panne.fit("y ~ s(x, f)", data, missing="keep")
    effects = model.predict(NEW, "terms")["s(x, f)"]
    np.testing.assert_allclose(
        [*map(written(model, "s(x, f)"), NEW.x, NEW.f, strict=True)], effects, atol=1e-8
    )
    assert model.predict({"x": [np.nan], "f": ["a"]}, "terms")["s(x, f)"].item() > 0.8
    with pytest.warns(DataWarning, match="'new' of f"):
        assert (model.predict(NEW.assign(f="new"), "terms")["s(x, f)"] == 0).all()


def test_the_equation_and_the_polynomial_hold_the_gap(model):
    for name, values in (("x", [0.4, np.nan]), ("k", [5.0, np.nan]), ("f", ["None", None])):
        expected = model.partial_dependence(f"s({name})", values=values).effect
        np.testing.assert_allclose(
            [*map(written(model, f"s({name})"), values)], expected, atol=1e-8
        )
    expected = model.partial_dependence("s(x)", values=[0.4]).effect[0]
    assert model.piecewise("s(x)")(0.4) == pytest.approx(expected)


def test_tables_and_panels_show_the_gap(model):
    for name in ("x", "f"):
        last = model.exposure(f"s({name})").iloc[-1]
        assert pd.isna(last[name]) and last.rows == DATA[name].isna().sum()
        assert model.binned_residuals(f"s({name})").rows.iloc[-1] == last.rows
    curve, levels = model.plot(["s(x)", "s(f)"], residuals=True).axes
    effect = model.partial_dependence("s(x)").effect.iloc[-1]
    (mark,) = (line for line in curve.lines if list(line.get_ydata()) == [effect])
    assert 1 < mark.get_xdata()[0] < curve.get_xlim()[1]
    assert levels.get_xticklabels()[-1].get_text() == "(missing)"
    reasons = model.explain(NEW[NEW.x.isna()], top=9).query("term == 's(x)'")
    assert reasons.value.isna().all() and np.allclose(reasons.effect, effect)


def test_a_rating_table_has_a_cell_for_the_gap():
    data = DATA[["x", "f"]].assign(n=np.random.default_rng(0).poisson(np.exp(DATA.y / 3)))
    model = panne.fit("n ~ s(.)", data, family="poisson")
    rates = model.relativities(base={"x": 0.5, "f": "None"}).query("level == '(missing)'")
    rows = pd.DataFrame({"x": [0.5, np.nan, 0.5], "f": ["None", "None", None]})
    base, *others = model.predict(rows)
    np.testing.assert_allclose(rates.relativity, np.array(others) / base)
    assert list(rates.exposure) == list(data[["x", "f"]].isna().sum())


@pytest.mark.parametrize("term", ["x", "offset(x)", "s(z, by=x)", "(1 | f)"])
def test_other_terms_lose_their_rows_and_say_so(term):
    data = DATA.assign(y=DATA.z + np.random.default_rng(0).normal(size=len(DATA)))
    with pytest.warns(DataWarning, match="only s.. terms read.*'[xf]' in"):
        model = panne.fit(f"y ~ s(h) + {term}", data, missing="keep")
    assert model.nobs == DATA["f" if "|" in term else "x"].count()


def test_what_cannot_be_kept_is_refused():
    with pytest.raises(OptionError, match='missing="keep" needs'):
        panne.fit("y ~ s(x)", DATA, missing="keep", method="panne-classic")
    with pytest.raises(DataError, match="'x' is missing in every row"):
        panne.fit("y ~ s(x)", DATA.assign(x=np.nan), missing="keep")
    with pytest.raises(DataError, match="infinite or undefined"):
        panne.fit("y ~ s(log(x - 0.5))", DATA, missing="keep")
    model = panne.fit("y ~ s(log(x))", DATA, missing="keep")
    assert np.isnan(run(model.to_sql(), pd.DataFrame({"x": [-1.0]}), "duckdb")).all()


def test_a_dot_passes_over_empty_columns_and_row_names():
    data = DATA[["z", "y"]].assign(empty=None, name=[f"row {k} name" for k in DATA.index])
    with pytest.warns(DataWarning) as caught:
        assert panne.fit("y ~ s(.)", data).selected == ["s(z)"]
    assert "no values: 'empty'" in str(caught[0].message)
    assert "nearly every row: 'name'" in str(caught[1].message)


@pytest.mark.filterwarnings("ignore:There are levels")
def test_cross_validation_takes_gaps_and_rare_levels():
    X = DATA[["x", "z", "f", "k"]].assign(f=DATA.f.mask(DATA.index == 7, "rare"))
    for estimator in (PanneRegressor(), PanneRegressor("s(x) + z + s(f) + s(k)")):
        assert np.corrcoef(cross_val_predict(estimator, X, DATA.y, cv=3), DATA.y)[0, 1] > 0.7
    array, classes = X[["x", "z", "k"]].to_numpy(), DATA.y > DATA.y.median()
    assert PanneClassifier().fit(array, classes).score(array, classes) > 0.7
    with pytest.raises(ValueError, match="NaN"):
        PanneRegressor(missing="drop").fit(array, DATA.y)


@pytest.mark.filterwarnings("ignore:There are levels")
def test_a_new_level_has_no_effect_through_every_interface(model):
    new = NEW.assign(f=NEW.f.mask(NEW.index < 9, "new"))
    expected = model.predict(new, interval="confidence")
    assert (model.predict(new, "terms")["s(f)"][:9] == 0).all()
    np.testing.assert_allclose(run(model.to_sql(), new, "duckdb"), expected.fit, atol=1e-9)
    lazy = model.predict(dd.from_pandas(new, 3), interval="confidence")
    np.testing.assert_allclose(lazy.compute(), expected)
    same = model.contrast(new, new.assign(f=NEW.f))[:9]
    assert (same.se > 0.3).all()
    assert model.exposure("s(f)", data=new).rows.sum() == len(new) - 9
    assert np.isfinite(model.marginal_effects("z", data=new).estimate).all()
    assert model.calibration(new, by="f").rows.sum() == len(new)
    assert len(model.plot("s(f)", data=new, residuals=True).axes) == 1
    with pytest.raises(DataError, match="level 'new'"):
        model.predict(new, unseen="raise")
