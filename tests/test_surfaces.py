"""Whole surfaces: te() and isotropic s()."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import expit

import panne
from panne.engines.default.rows import sites
from tests.round_trips import check_file_and_sql

ISOTROPIC, TENSOR = "y ~ s(a, b, isotropic=True)", "y ~ te(a, b)"
pytestmark = pytest.mark.filterwarnings("ignore::panne.errors.ExtrapolationWarning")


def smooth(a, b):
    return np.sin(4 * a * b) + b


def peak(a, b, width=0.04):
    return 2 * np.exp(-((a - 0.4) ** 2 + (b - 0.3) ** 2) / width**2)


def field(truth=smooth, rows=400, noise=0.3, seed=0, **columns):
    stream = np.random.default_rng(seed)
    frame = pd.DataFrame(stream.uniform(size=(rows, 3)), columns=list("abc")).assign(**columns)
    frame["truth"] = truth(frame.a, frame.b)
    return frame.assign(y=frame.truth + stream.normal(0, noise, rows))


def error(model, frame):
    return np.sqrt(np.mean((model.predict(frame, type="link") - frame.truth) ** 2))


def turned(frame, angle, scale=1.0, shift=0.0):
    z = (frame.a + 1j * frame.b).to_numpy() * np.exp(1j * angle) * scale + shift
    return frame.assign(a=z.real, b=z.imag)


@pytest.mark.parametrize("formula", [ISOTROPIC, TENSOR])
def test_one_term_holds_the_whole_surface_and_its_band_covers(formula):
    model, new = panne.fit(formula, field(rows=800)), field(seed=1)
    band = model.predict(new, interval="confidence")
    assert model.predict(new, type="terms").filter(like="(").shape[1] == 1
    assert error(model, new) < 0.07
    assert new.truth.between(band.lower, band.upper).mean() >= 0.9
    assert band.se.mean() < 0.09


@settings(max_examples=6, deadline=None, derandomize=True)
@given(st.floats(0, 6.3), st.floats(1e-3, 1e4), st.sampled_from([0.4, 1.0]), st.booleans())
def test_an_isotropic_fit_is_the_same_at_any_angle_scale_and_origin(angle, scale, aspect, regular):
    grid = dict(zip("ab", np.indices((15, 15)).reshape(2, -1) / 14, strict=True))
    frame = field(rows=225, **(grid if regular else {})).assign(b=lambda d: d.b * aspect)
    other = turned(frame, angle, scale, 50 * scale)
    first, second = (
        panne.fit(ISOTROPIC, own).predict(interval="confidence") for own in (frame, other)
    )
    # A regular grid is its own mirror image, so its axes may point either way.
    np.testing.assert_allclose(first, second, atol=0.05 if regular else 1e-4)


def test_a_tensor_surface_ignores_units_and_the_order_of_its_variables():
    frame = field()
    other = panne.fit("y ~ te(b, a)", frame.assign(a=frame.a * 1e6 + 3, b=-frame.b / 1000))
    np.testing.assert_allclose(panne.fit(TENSOR, frame).predict(), other.predict(), atol=0.01)


def test_narrow_nodes_stand_only_at_a_sharp_peak():
    frame = field(lambda a, b: a + peak(a, b), rows=2000)
    model = panne.fit(ISOTROPIC, frame)
    distance = np.hypot(frame.a - 0.4, frame.b - 0.3)
    assert error(model, frame[distance > 0.2]) < 0.04
    assert model.predict(pd.DataFrame({"a": [0.4], "b": [0.3]})).item() > 1.9


@pytest.mark.parametrize(
    "truth", [lambda a, b: peak(a, b, 0.02), lambda a, b: 0.3 * np.sin(30 * a) * np.sin(28 * b)]
)
def test_a_surface_that_is_all_detail_is_found(truth):
    frame = field(truth, rows=3000, noise=0.25)
    assert error(panne.fit(ISOTROPIC, frame), frame) < 0.65 * frame.truth.std()


def test_a_tensor_surface_pays_little_for_a_rough_main_effect():
    frame = field(lambda a, b: np.sin(25 * a) + b * b, rows=1000)
    assert error(panne.fit(TENSOR, frame), frame) < 0.07


@pytest.mark.parametrize("formula", [ISOTROPIC, TENSOR])
def test_a_town_in_an_empty_country_gets_its_own_detail(formula):
    frame = field(lambda a, b: np.sin(6 * a) * np.cos(5 * b), rows=700, noise=0.2)
    rural = frame.index < 100
    frame[["a", "b"]] *= np.where(rural, 1.0, 0.02)[:, None]
    assert error(panne.fit(formula, frame), frame[~rural]) < 0.1


def test_the_band_widens_in_a_hole():
    frame = field(lambda a, b: np.sin(9 * a) * np.cos(8 * b), rows=900)
    model = panne.fit(ISOTROPIC, frame[np.hypot(frame.a - 0.5, frame.b - 0.5) > 0.3])
    se = model.predict(pd.DataFrame({"a": [0.5, 0.12], "b": 0.5}), interval="confidence").se
    assert se[0] > 4 * se[1]


@pytest.mark.parametrize("formula", ["y ~ te(a, b)", "y ~ s(a, b, isotropic=True)"])
def test_the_band_widens_with_the_distance_from_the_box(formula):
    model = panne.fit(formula, field(lambda a, b: 2 * a - b))
    new = pd.DataFrame({"a": [0.9, 1.3, 1.6, 3.0], "b": 0.5})
    with pytest.warns(panne.ExtrapolationWarning):
        table = model.predict(new, interval="confidence")
    assert (np.diff(table["se"]) > 0.1).all()
    assert (2 * new["a"] - new["b"]).between(table["lower"], table["upper"]).all()


def test_noise_is_dropped_and_a_plane_passes_for_linear():
    models = [panne.fit(TENSOR, field(lambda a, b: 0 * a, 200, seed=seed)) for seed in range(10)]
    assert sum(model.edf > 1 for model in models) <= 2
    row = panne.fit(ISOTROPIC, field(lambda a, b: a - b)).summary().terms.iloc[0]
    assert row.p_value < 1e-6 and row.p_linear > 0.01 and row.edf < 6


@pytest.mark.parametrize("family", ["poisson", "binomial", "gamma", "quantile"])
def test_other_families(family):
    frame, stream = field(rows=1200), np.random.default_rng(1)
    responses = {
        "poisson": stream.poisson(np.exp(frame.truth)),
        "binomial": stream.binomial(1, expit(frame.truth)),
        "gamma": stream.gamma(4, np.exp(frame.truth) / 4),
        "quantile": frame.y,
    }
    model = panne.fit(ISOTROPIC, frame.assign(y=responses[family]), family=family)
    assert error(model, frame) < (0.3 if family == "binomial" else 0.12)


def test_by_a_factor_and_by_a_number():
    frame = field(rows=800).assign(f=lambda d: np.where(d.c > 0.5, "on", "off"))
    noise = frame.y - frame.truth
    for by, times in (("f", frame.c > 0.5), ("c", frame.c)):
        own = frame.assign(truth=frame.truth * times, y=frame.truth * times + noise)
        assert error(panne.fit(f"y ~ te(a, b, by={by})", own), own) < 0.08


@pytest.mark.parametrize("formula", ["y ~ te(a, b, c)", "y ~ s(a, b, c, isotropic=True)"])
def test_three_variables_are_drawn_in_slices(formula):
    frame = field(rows=500)
    extra = 2 * frame.a * frame.c
    frame = frame.assign(truth=frame.truth + extra, y=frame.y + extra)
    model = panne.fit(formula, frame)
    assert error(model, frame) < 0.12
    assert sum(", c = " in ax.get_title() for ax in model.plot().axes) == 4


def test_the_map_has_equal_scales_errors_and_no_colour_far_from_the_data():
    frame = field().query("a + b < 1")
    model = panne.fit(ISOTROPIC, frame)
    (ax,), table = model.plot().axes, model.partial_dependence("s(a, b)")
    assert ax.get_aspect() == 1 and any(text.get_text().startswith("se ") for text in ax.texts)
    assert not table.query("a + b > 1.3").supported.any()
    assert table.query("a + b < 0.9").supported.mean() > 0.98


@pytest.mark.parametrize("formula", [ISOTROPIC, TENSOR])
@pytest.mark.parametrize(
    "b", [1.0, lambda d: 2 * d.a, lambda d: d.b.round(), lambda d: d.b.where(d.c > 0.03, 9999)]
)
def test_degenerate_variables(formula, b):
    frame = field(lambda a, b: np.sin(4 * a) + (b > 100), b=b)
    assert error(panne.fit(formula, frame), frame) < 0.09


@pytest.mark.parametrize("formula", [ISOTROPIC, TENSOR])
def test_a_lattice_of_knots_and_partitions_give_the_fit_of_the_rows(formula, monkeypatch):
    dask = pytest.importorskip("dask.dataframe")
    frame = turned(field(rows=4000), 0.5)
    exact = panne.fit(formula, frame).predict()
    parts = dask.from_pandas(frame, 3)
    np.testing.assert_allclose(panne.fit(formula, parts).predict(frame), exact, atol=1e-4)
    monkeypatch.setitem(sites._KNOTS, 2, (3000, 3000))
    assert np.std(panne.fit(formula, parts).predict(frame) - exact) < 0.01


@pytest.mark.parametrize("formula", [ISOTROPIC, TENSOR])
def test_saved_and_in_sql(formula, tmp_path):
    model, new = panne.fit(formula, field(rows=150)), turned(field(rows=30, seed=2), 0.1, 1.2)
    check_file_and_sql(model, new, tmp_path)


def test_the_lasso_path_takes_a_surface_as_one_node():
    frame = field()
    model = panne.fit("y ~ te(a, b) + s(c)", frame, criterion="bic")
    assert error(model, frame) < 0.1 and model.at(0).edf == 1


@pytest.mark.parametrize("formula", [ISOTROPIC, TENSOR])
def test_a_noisy_patch_does_not_pass_for_detail(formula):
    frame = field(rows=1500)
    noise = (frame.y - frame.truth) * (1 + 3 * (np.hypot(frame.a - 0.7, frame.b - 0.6) < 0.2))
    assert error(panne.fit(formula, frame.assign(y=frame.truth + noise)), frame) < 0.08
