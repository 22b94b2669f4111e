"""Rating tables, reasons and calibration."""

import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from hypothesis import given, settings
from hypothesis import strategies as st

import panne
from panne.errors import DataError, OptionError
from panne.model.banding import banded
from tests.models.samples import FOLDER, HOSTILE, hostile_model, sample_data, sample_model

pytestmark = pytest.mark.filterwarnings("ignore::panne.errors.ExtrapolationWarning")
DATA = sample_data()


def counts(right, data=DATA, **options):
    return panne.fit(f"count ~ {right} + offset(log(z))", data, family="poisson", **options)


@pytest.mark.parametrize("right", ["g * f", "C(g, Sum) * ordered(f)", "0 + g:f"])
def test_relativities_are_those_of_a_glm_whatever_the_coding(right):
    table = counts(right, scale=1).relativities({"g": "east", "f": "no"}, level=0.9)
    glm = smf.glm("count ~ f * g", DATA, exposure=DATA.z, family=sm.families.Poisson()).fit()
    expected = np.exp(np.column_stack([glm.params, glm.conf_int(0.1)]))
    found = table.loc[table.relativity != 1, ["relativity", "lower", "upper"]].to_numpy()
    np.testing.assert_allclose(np.sort(found, axis=0), np.sort(expected, axis=0), 1e-5)
    np.testing.assert_allclose(table.groupby("term").exposure.sum(), DATA.z.sum())


@pytest.mark.parametrize(
    ("right", "columns"),
    [
        ("s(x, by=f) + s(g)", ["x", "f", "g"]),
        ("poly(x, 3) + log(hour):v + day", ["x", "hour", "v", "day"]),
        ("s(x) + I(v > 0.3) + C(w)", ["x", "v", "w"]),
    ],
)
def test_the_product_of_the_relativities_is_the_prediction(right, columns):
    model = counts(right)
    table = model.relativities(bands=4)
    row, rate = {}, table.relativity[0]
    for label, rows in table[1:].groupby("term", sort=False):
        if isinstance(rows.value.iloc[0], tuple):
            names = sorted((c for c in columns if c in label), key=label.index)
            (cell,) = [r for r in rows.itertuples() if r.value == tuple(row[n] for n in names)]
        else:
            cell = rows.iloc[-1]
            row[max((c for c in columns if c in label), key=len)] = cell.value
        rate *= cell.relativity
    assert model.predict(pd.DataFrame([{**row, "z": 1}])).item() == pytest.approx(rate, 1e-9)
    assert (table.lower <= table.relativity).all() and (table.relativity <= table.upper).all()


def test_limits_of_shrunk_levels_are_near_those_of_free_ones():
    shrunk, free = (counts(f"s(x) + {g}").relativities() for g in ("s(g)", "g"))
    shrunk, free = shrunk[shrunk.term == "s(g)"], free[free.term == "g"]
    np.testing.assert_allclose(*(np.log(t.upper / t.lower) for t in (shrunk, free)), 0.1)


def test_base_and_bands():
    model = sample_model("panne-poisson")
    table = model.relativities({"x": 0.3}, {"x": [0.25, 0.5]}).set_index(["term", "level"])
    assert table.loc["s(x)"].index.tolist() == ["[0, 0.25)", "[0.25, 0.5)", "[0.5, 1]"]
    assert table.loc[("s(x)", "[0.25, 0.5)"), ["relativity", "value"]].tolist() == [1, 0.3]
    assert table.loc["s(x)"].exposure.iloc[0] == pytest.approx(DATA.z[DATA.x < 0.25].sum())
    assert table.loc["s(g)"].relativity[DATA.groupby("g").z.sum().idxmax()] == 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"base": {"g": "nort"}}, "Did you mean 'north'"),
        ({"base": {"x": 7}}, "base of x cannot be 7"),
        ({"base": {"x": None}}, "base of x cannot be None"),
        ({"base": {"xx": 1}}, "Did you mean 'x'"),
        ({"base": "north"}, "must map"),
        ({"bands": {"g": 3}}, "g is a factor"),
        ({"bands": {"x": [2, 1]}}, "edges that rise"),
        ({"bands": 0}, "number of bands"),
        ({"level": 95}, "between 0 and 1"),
    ],
)
def test_bad_arguments(arguments, message):
    with pytest.raises(OptionError, match=message):
        sample_model("panne-poisson").relativities(**arguments)


def test_relativities_need_a_link_that_multiplies():
    with pytest.raises(OptionError, match="identity link"):
        sample_model("ordinary").relativities()


def test_rows_that_the_fit_left_out_carry_no_exposure():
    data = DATA.set_axis([0] * len(DATA)).assign(x=DATA.x.mask(DATA.v < 0.1).to_numpy())
    weights = (data.w.to_numpy() - 1.0) / 2
    model, used = counts("s(x) + f", data, weights=weights), data.x.notna()
    expected = (data.z * weights)[used].groupby(data.f[used].to_numpy()).sum().to_numpy()
    np.testing.assert_allclose(model.relativities().query("term == 'f'").exposure, expected)
    np.testing.assert_allclose(model.calibration(by="f").exposure, expected)


def test_saved_models_need_only_the_rows(tmp_path):
    model = sample_model("panne-poisson")
    model.save(tmp_path / "model.panne")
    for copy in panne.load(tmp_path / "model.panne"), pickle.loads(pickle.dumps(model)):
        pd.testing.assert_frame_equal(copy.relativities(data=DATA), model.relativities())
        pd.testing.assert_frame_equal(copy.calibration(DATA), model.calibration())
        pd.testing.assert_frame_equal(copy.explain(DATA), model.explain(DATA))
        with pytest.raises(DataError, match="pass data="):
            copy.relativities()
    old = panne.load(FOLDER / "format-1-panne-poisson.panne")
    assert np.isfinite(old.relativities(data=DATA).upper).all()
    assert old.explain(DATA).effect.notna().all()


@pytest.mark.parametrize("name", ["panne", "panne-terms", "panne-surface", "ordinary"])
def test_reasons_are_ranked_and_add_up_to_the_prediction(name):
    model = sample_model(name)
    table = model.explain(DATA, top=99)
    rows = table.groupby("row", sort=False).effect
    assert np.ptp(model.predict(DATA, "link") - rows.sum()) < 1e-9
    assert rows.apply(lambda effects: effects.abs().is_monotonic_decreasing).all()
    best = table[table["rank"] == 1].reset_index(drop=True)
    pd.testing.assert_frame_equal(model.explain(DATA, top=1), best)


def test_reasons_are_measured_from_the_average_row():
    model = panne.fit("y ~ I(x + 1000) + f", DATA)
    table = model.explain(DATA.assign(x=DATA.x.mask(DATA.index == DATA.index[0])))
    assert table[:2].drop(columns=["row", "rank"]).isna().all(axis=None)
    slope = table[table.term == "I(x + 1000)"]
    assert slope.value.tolist() == DATA.x[1:].tolist()
    np.testing.assert_allclose(slope.effect, (DATA.x[1:] - DATA.x.mean()) * model.params.iloc[1])
    assert model.explain(DATA[:0]).empty and panne.fit("y ~ 1", DATA).explain(DATA).empty


def test_random_effects_are_reasons_and_rating_factors():
    model = counts("s(x) + (1 | g)")
    reasons = model.explain(DATA).groupby("row", sort=False).effect.sum()
    assert np.ptp(model.predict(DATA.assign(z=1), "link") - reasons) < 1e-9
    table = model.relativities({"x": 0.5, "g": "east"}).query("term == '(1 | g)'")
    rows = pd.DataFrame({"x": 0.5, "z": 1, "g": table.level})
    ratios = model.contrast(rows, rows.assign(g="east"), scale="ratio")
    np.testing.assert_allclose(table[["relativity", "upper"]], ratios[["estimate", "upper"]])
    assert table.relativity.max() > 1.5


def test_calibration_finds_what_the_model_lacks():
    model = counts("s(x)")
    table, groups = model.calibration(DATA, "g").set_index("band"), DATA.groupby("g")
    np.testing.assert_allclose(table.actual, groups["count"].sum() / groups.z.sum())
    np.testing.assert_allclose(
        table.expected * table.exposure, model.predict().groupby(DATA.g).sum()
    )
    assert table.actual["west"] > table.upper["west"] and table.ratio["north"] < 0.8
    assert model.calibration().expected.is_monotonic_increasing


@pytest.mark.parametrize("name", ["panne", "panne-binomial", "trials", "gamma", "quantile"])
def test_a_right_model_stays_in_the_range_of_chance(name):
    table = sample_model(name).calibration(by="noise", bands=20, level=0.8)
    assert 11 <= table.actual.between(table.lower, table.upper).sum() < 20


@settings(max_examples=60, deadline=None, derandomize=True, database=None)
@given(
    st.lists(st.one_of(st.none(), st.integers(-999, 999)), min_size=1, max_size=40),
    st.sampled_from([1e-7, 0.1, 1, 1e9]),
    st.one_of(st.integers(1, 6), st.lists(st.integers(-999, 999), min_size=1, unique=True)),
)
def test_every_row_lies_in_the_band_that_is_named(values, unit, bands):
    x = pd.Series(values, dtype=float, name="x") * unit
    bands = bands if isinstance(bands, int) else np.sort(bands) * unit
    cells = banded(x, np.ones(len(x)), bands)
    for value, code in zip(x, cells.codes, strict=True):
        if np.isnan(value) or cells.edges is None:
            assert cells.labels[code] == ("(missing)" if np.isnan(value) else value)
        else:
            low, high = cells.edges[code : code + 2]
            assert low <= min(value, cells.values[code]) and max(value, cells.values[code]) <= high
            assert value < high or cells.labels[code].endswith("]")


def test_a_common_value_has_a_band_of_its_own():
    x = (DATA.x - 0.75).clip(0)
    assert ((banded(x, np.ones(len(x))).codes == 0) == (x == 0)).all()


def test_the_plot_draws_the_table_and_keeps_labels_as_text():
    model = hostile_model()
    figure = model.plot_calibration(by=HOSTILE[3])
    figure._repr_png_()
    (ax,), table = figure.axes, model.calibration(by=HOSTILE[3])
    assert [label.get_text() for label in ax.get_xticklabels()] == table.band.tolist()
    np.testing.assert_allclose(ax.lines[1].get_ydata(), table.actual)
