"""Each plot shows its public table."""

import io

import matplotlib
import numpy as np
import pandas as pd
import pytest
from matplotlib import dates
from matplotlib.figure import Figure

from panne import PanneError, fit
from tests.models.samples import HOSTILE, hostile_model, sample_data, sample_model


def drawn(ax, x, y):
    """Say whether some line or set of points has these coordinates."""
    wanted = np.column_stack([x, y])
    lines = [line.get_xydata() for line in ax.lines]
    return any(xy.shape == wanted.shape and np.allclose(xy, wanted, equal_nan=True) for xy in lines)


def render(figure):
    figure.savefig(io.BytesIO(), format="png", dpi=30)


def test_effects_are_the_tables_on_one_scale():
    model, data = sample_model("panne"), sample_data()
    axes = model.plot().axes
    assert [ax.get_title() for ax in axes] == model.selected
    assert len({ax.get_ylim() for ax in axes}) == 1
    table = model.partial_dependence("x")
    assert axes[0].get_xlabel() == "x" and drawn(axes[0], table.x, table.effect)
    assert drawn(axes[0], data.x, model.partial_residuals()["s(x)"])
    band = axes[0].collections[0].get_paths()[0].vertices[:, 1]
    assert (band.min(), band.max()) == (table.lower.min(), table.upper.max())
    assert [text.get_text() for text in axes[-1].get_xticklabels()] == sorted(set(data.g))


def test_levels_share_a_panel_and_dates_are_dates():
    model = sample_model("panne-terms")
    by_level, dated, _, coefficient = model.plot().axes
    for _, part in model.partial_dependence("x", centered=False).groupby("f"):
        assert drawn(by_level, part.x, part.effect)
    assert [text.get_text() for text in by_level.get_legend().get_texts()] == ["no", "yes"]
    assert dates.num2date(dated.lines[0].get_xdata()[-1]).year == 2022
    assert coefficient.get_ylabel() == "Effect per unit of z"


def test_the_response_scale_shows_probabilities():
    model = sample_model("panne-binomial")
    (ax,) = model.plot(scale="response").axes
    table = model.partial_dependence("x", scale="response")
    assert drawn(ax, table.x, table.effect) and ax.get_ylabel() == "Probability of event = sick"


def test_a_surface_is_blank_where_there_are_no_data():
    data = sample_data().query("x + v < 1")
    ax = fit("twisted ~ s(x, v, select=False)", data).plot("s(x, v)").axes[0]
    painted = np.vstack([path.vertices for path in ax.collections[0].get_paths()])
    assert 0.9 < painted.sum(axis=1).max() < 1.35


def test_a_wild_value_does_not_squash_the_curve():
    data = sample_data()
    model = fit("y ~ s(x)", data.assign(x=data.x.mask(data.index == 1000, 1e6)))
    (ax,) = model.plot().axes
    assert ax.get_xlim()[1] < 3 and "outliers" in ax.get_xlabel()
    assert model.partial_dependence("x").x.max() == 1e6


def test_the_path_marks_the_choice():
    model = sample_model("panne-classic")
    path, (left, right) = model.path, model.plot_path().axes
    assert drawn(left, path["lambda"], path.bic) and drawn(right, path["lambda"], path.nodes)
    assert drawn(left, [path["lambda"][path.chosen].item()] * 2, [0, 1])


def test_the_nodes_drawn_add_up_to_the_curve():
    model = sample_model("panne-classic")
    (ax,) = model.plot_nodes("x").axes
    *nodes, curve, _ = (np.nan_to_num(line.get_ydata()) for line in ax.lines)
    assert len(nodes) == (model.nodes.term == "s(x)").sum()
    assert np.ptp(np.sum(nodes, axis=0) - curve) < 1e-9


@pytest.mark.parametrize("name", ["panne", "panne-binomial", "quantile", "tweedie"])
def test_diagnostics_show_their_table(name):
    model = sample_model(name)
    table, figure = model.diagnostics(), model.plot_diagnostics()
    assert len(figure.axes) == 4 and drawn(figure.axes[0], table.fitted, table.residual)


def test_plots_use_the_callers_axes_and_leave_settings_alone():
    model, settings = sample_model("gamma"), matplotlib.rcParams.copy()
    for plot in (model.plot, model.plot_path, model.plot_nodes, model.plot_diagnostics):
        figure = Figure()
        ax = figure.subplots()
        assert plot(ax=ax) is figure and ax.lines
    assert model.plot()._repr_png_().startswith(b"\x89PNG")
    assert dict(dict.items(matplotlib.rcParams)) == dict(dict.items(settings))
    with pytest.raises(PanneError, match="3 panels"):
        sample_model("panne").plot(ax=Figure().subplots(1, 2))


def test_labels_stay_text():
    model = hostile_model()
    figure = model.plot("all")
    for each in (figure, model.plot_nodes(), model.plot_diagnostics()):
        render(each)  # these labels are not valid mathematics
    assert figure.axes[1].get_xlabel() == HOSTILE[2]
    assert "_$a^$" in [text.get_text() for text in figure.axes[-1].get_legend().get_texts()]


def test_many_rows_are_not_drawn_one_by_one():
    rng = np.random.default_rng(0)
    x = rng.uniform(size=30_000)
    model = fit("y ~ s(x)", pd.DataFrame({"x": x, "y": x * x + rng.normal(size=len(x))}))
    for figure in (model.plot(), model.plot_diagnostics()):
        assert sum(len(line.get_xdata()) for ax in figure.axes for line in ax.lines) < 3000


def test_models_without_curves_plot_or_say_why_not():
    assert fit("y ~ s(noise)", sample_data()).plot().axes[0].get_title() == "s(noise), dropped"
    with pytest.raises(PanneError, match=r"no s\(\) term"):
        sample_model("ordinary").plot()


def test_a_wild_tail_does_not_flatten_the_other_panels():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"a": rng.normal(size=2000), "b": rng.uniform(size=2000)})
    data["y"] = data.b + 0.2 * data.a + 15 * (data.a - 2.5).clip(0) + rng.normal(0, 0.1, 2000)
    wild, calm = fit("y ~ s(a) + s(b)", data).plot().axes
    assert (wild.get_title(), calm.get_title()) == ("s(a), own scale", "s(b)")
    assert wild.get_ylim()[1] > 5 and np.ptp(calm.get_ylim()) < 2


def test_each_panel_can_have_its_own_scale():
    axes = sample_model("panne").plot(sharey=False).axes
    assert len({ax.get_ylim() for ax in axes}) == len(axes)


def test_long_levels_can_be_told_apart():
    data = sample_data()
    data["g"] = "Residential_" + data.g + "_Density"
    labels = fit("y ~ s(g)", data).plot().axes[0].get_xticklabels()
    assert len({label.get_text() for label in labels}) == data.g.nunique()


def test_ratios_are_on_a_log_axis_in_the_variables_own_units():
    data = sample_data().assign(dose=lambda d: np.exp(5 * d.x))
    model = fit("event ~ s(log(dose))", data, family="binomial")
    (ax,) = model.plot(reference=10, scale="ratio").axes
    table = model.partial_dependence("dose", reference=10, scale="ratio")
    assert drawn(ax, table.dose, table.effect) and drawn(ax, [0, 1], [1, 1])
    assert (ax.get_xscale(), ax.get_yscale(), ax.get_xlabel()) == ("log", "log", "dose")
    assert ax.get_ylabel().startswith("Odds ratio") and ax.get_title().endswith("against 10")
    assert model.plot("s(log(dose))").axes[0].get_xlabel() == "log(dose)"


def test_a_regression_spline_has_a_panel():
    model = fit("y ~ ns(x, 4) + f", sample_data())
    table = model.partial_dependence("x")
    assert drawn(model.plot().axes[0], table.x, table.effect)


def test_a_difference_marks_where_its_band_leaves_zero():
    model = sample_model("panne-terms")
    table, (ax,) = model.difference("x", "yes", "no"), model.plot_difference("x", "yes", "no").axes
    apart = (table.lower > 0) | (table.upper < 0)
    assert 0 < apart.mean() < 1 and drawn(ax, table.x, table.effect.where(apart))


def test_a_cycle_shows_one_turn_with_its_residuals():
    rng, days = np.random.default_rng(0), pd.date_range("2021-03-04", periods=400, tz="Asia/Tokyo")
    data = pd.DataFrame({"day": days, "y": 2.0 * (days.day_of_week == 5) + rng.normal(0, 0.3, 400)})
    (ax,) = fit("y ~ s(day, period=7)", data).plot().axes
    ticks = {text.get_text(): text.get_position()[0] for text in ax.get_xticklabels()}
    curve, points = (line.get_xydata() for line in ax.lines[:2])
    assert "outliers" not in ax.get_xlabel() and np.ptp(curve[:, 0]) == pytest.approx(7)
    assert np.allclose(points[points[:, 1] > 1.2, 0], ticks["Sat"]) and len(points) == 400


@pytest.mark.parametrize("name", ["panne-binomial", "tweedie"])
def test_sparse_responses_have_binned_residuals(name):
    model = sample_model(name)
    table = model.binned_residuals("x")
    assert drawn(model.plot("x", residuals=True).axes[0], table.x, table.residual)
    curve = model.partial_dependence("x", values=table.x).effect
    assert table.rows.sum() == 400 and curve.between(table.lower, table.upper).mean() > 0.7


def test_exposure_is_tabulated_and_drawn():
    model, data = sample_model("panne-poisson"), sample_data()
    np.testing.assert_allclose(model.exposure("g").exposure, data.groupby("g").z.sum())
    table = model.exposure("x")
    assert (table.rows.sum(), table.exposure.sum()) == (400, pytest.approx(data.z.sum()))
    bars = model.plot("x").axes[0].collections[-1].get_paths()
    heights = np.array([bar.vertices[:, 1].max() for bar in bars])
    np.testing.assert_allclose(heights / heights.max(), table.exposure / table.exposure.max())


def test_a_band_in_a_thin_tail_does_not_set_the_scale():
    rng = np.random.default_rng(3)
    x = np.append(rng.exponential(size=1500), [11, 13])
    y = rng.poisson(0.1 * 4 ** np.minimum(x / 2, 1) * (x < 9))
    model = fit("y ~ s(x)", {"x": x, "y": y}, family="poisson")
    table, (ax,) = model.partial_dependence("x"), model.plot().axes
    assert (
        np.ptp(ax.get_ylim())
        < 2.2 * np.ptp(table.effect)
        < np.ptp(table[["lower", "upper"]].values) * 2
    )
    assert ax.get_ylim()[0] > table.lower.min()


def test_a_spike_does_not_flatten_the_other_panels():
    rng = np.random.default_rng(0)
    a, b = rng.uniform(size=(2, 4000))
    y = b + 20 * np.exp(-(((a - 0.5) / 0.003) ** 2)) + rng.normal(0, 0.1, 4000)
    spiked, calm = fit("y ~ s(a) + s(b)", {"a": a, "b": b, "y": y}).plot().axes
    assert "own scale" in spiked.get_title() and np.ptp(calm.get_ylim()) < 3


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"reference": 0.5}, "map variables to values"),
        ({"reference": {"huor": 3}}, "Did you mean 'hour'"),
        ({"reference": {"x": 0.5}, "scale": "response"}, "all panels"),
        ({"scale": "ratio"}, "not a ratio"),
        ({"exposure": "yes"}, "True or False"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(PanneError, match=message):
        sample_model("panne-terms").plot(**options)
