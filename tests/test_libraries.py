"""What pandas, polars, scikit-learn and matplotlib lead their users to expect."""

import datetime

import matplotlib
import numpy as np
import pandas as pd
import pytest

from panne import fit
from panne.errors import DataError
from panne.sklearn import GroupSAMClassifier, PanneClassifier, PanneRegressor


def sample():
    random = np.random.default_rng(0)
    x = random.uniform(size=90)
    return pd.DataFrame({"x": x, "w": random.uniform(1, 9, 90), "y": x + random.normal(0, 0.1, 90)})


def test_the_estimators_keep_polars_types():
    pl, frame = pytest.importorskip("polars"), sample()
    days = [datetime.datetime(2020, 1, 1 + row % 28) for row in range(90)]
    table = pl.DataFrame({"f": ["low", "mid", "high"] * 30, "t": days}).with_columns(
        pl.col("f").cast(pl.Enum(["low", "mid", "high"])),
        pl.col("t").dt.replace_time_zone("Asia/Tokyo"),
        x=pl.Series(frame.x.to_numpy()).cast(pl.Decimal(10, 4)),
    )
    estimator = PanneRegressor("f + t + x").fit(table, frame.y)
    direct = fit("y ~ f + t + x", table.with_columns(y=frame.y.to_numpy()))
    assert estimator.model_.spec.ordinary_variables == direct.spec.ordinary_variables
    assert list(direct.params.index[1:3]) == ["f[T.mid]", "f[T.high]"]
    np.testing.assert_allclose(estimator.predict(table), direct.predict(table))


@pytest.mark.parametrize("kind", [PanneRegressor, PanneClassifier, GroupSAMClassifier])
def test_one_sample_weight_stands_for_every_row(kind):
    x, y = sample()[["x"]], 1 * (sample().y > 0.5)
    one, each = (kind().fit(x, y, sample_weight=w) for w in (2.0, np.full(90, 2.0)))
    np.testing.assert_array_equal(one.predict(x), each.predict(x))


def test_prediction_matches_weights_by_index_and_finds_them_in_any_table():
    frame = sample()
    model = fit("y ~ x", frame, weights="w")
    expected = model.predict(frame, interval="prediction", weights=frame.w.to_numpy())
    for data in (frame, None):
        assert model.predict(data, interval="prediction", weights=frame.w[::-1]).equals(expected)
    with pytest.raises(DataError, match="index of the weights"):
        model.predict(frame, interval="prediction", weights=frame.w.set_axis(frame.index + 1))
    lazy = pytest.importorskip("polars").LazyFrame(frame.to_dict("list"))
    for data in (frame.to_dict("records"), lazy):
        np.testing.assert_allclose(model.predict(data, interval="prediction"), expected)


def test_matplotlibs_time_zone_does_not_shift_dates():
    frame = sample().assign(t=lambda d: pd.Timestamp("2020-03-01") + d.x * pd.Timedelta("20h"))
    model, ticks = fit("y ~ s(t)", frame), []
    for zone in ("UTC", "Asia/Tokyo"):
        with matplotlib.rc_context({"timezone": zone}):
            labels = model.plot().axes[0].get_xticklabels()
            ticks.append([(label.get_position()[0], label.get_text()) for label in labels])
    assert ticks[0] == ticks[1]
