"""Wild responses are set aside, and honest extremes are not."""

import pickle
import warnings
import zipfile

import numpy as np
import pandas as pd
import pytest

from panne import DataError, DataWarning, OptionError, datasets, fit, load
from panne.design.tails import Tails

pytestmark = pytest.mark.filterwarnings("error::panne.errors.DataWarning")


def curve_data(n=400, seed=0):
    random = np.random.default_rng(seed)
    data = pd.DataFrame({"x": random.random(n), "z": random.random(n)})
    data["f"] = random.choice(list("abc"), n)
    eta = np.sin(6 * data.x) + data.z
    return data.assign(
        y=50 * eta + random.normal(size=n),
        amount=random.gamma(2, np.exp(eta)),
        count=1.0 * random.poisson(np.exp(eta)),
        sparse=1.0 * random.poisson(0.03 * np.exp(eta)),
        w=random.uniform(0.5, 2, n),
    )


def check_set_aside(formula, data, rows, **arguments):
    with pytest.warns(
        DataWarning, match=f"out of line in .*({'|'.join(map(str, rows))})"
    ) as caught:
        model = fit(formula, data, **arguments)
    clean = fit(formula, data.drop(index=rows), **arguments)
    assert sorted(model.outliers) == rows and not len(clean.outliers) and len(caught) <= len(rows)
    assert model.spec == clean.spec
    pd.testing.assert_series_equal(model.fittedvalues, clean.fittedvalues)
    return model


def test_a_code_in_the_slump_data(tmp_path):
    data = datasets.load("concrete_slump").rename(index="mix{}".format)
    data.loc["mix17", "flow"] = -999
    model = check_set_aside("flow ~ s(water) + s(slag) + scale(cement)", data, ["mix17"])
    assert "102 used, 0 dropped, 1 set aside" in model.summary().as_text()
    assert (
        list(model.at(0).outliers) == list(pickle.loads(pickle.dumps(model)).outliers) == ["mix17"]
    )
    kept = model.update(outliers="keep")
    assert (kept.nobs, len(kept.outliers), kept.update().nobs) == (103, 0, 103)

    model.save(path := tmp_path / "model.panne")
    assert b"mix17" not in zipfile.ZipFile(path).read("model.json")
    assert "1 set aside" in load(path).summary().as_text()
    with pytest.raises(DataError, match="only counts"):
        _ = load(path).outliers


@pytest.mark.parametrize("code", [9999, -999])
@pytest.mark.parametrize(
    ("name", "family"),
    [
        ("amount", "gamma"),
        ("count", "poisson"),
        ("count", "negative_binomial"),
        ("sparse", "poisson"),
    ],
)
def test_a_code_in_each_family(name, family, code):
    data = curve_data()
    data.loc[3, "x"], data.loc[7, name] = np.nan, code
    check_set_aside(f"{name} ~ s(x) + s(z) + offset(log(w))", data, [7], family=family)


@pytest.mark.parametrize(
    ("formula", "family"),
    [("y ~ s(x) + s(z) + f", "gaussian"), ("count ~ s(x) + s(f) + offset(log(w))", "poisson")],
)
def test_a_row_of_totals(formula, family):
    data = curve_data()
    data.loc[400] = {**data.sum(numeric_only=True), "f": "Total"}
    check_set_aside(formula, data, [400], family=family)


def test_a_typo_that_only_its_residual_shows():
    data = curve_data()
    row = (data.y + 20).abs().idxmin()
    data.loc[row, "y"] = 40
    check_set_aside("y ~ s(x) + s(z)", data, [row], weights="w")
    data.loc[0, "y"] = 1e6
    check_set_aside("y ~ s(x) + s(z)", data, [0, row])
    with pytest.warns(DataWarning):
        assert fit("y ~ s(x) + s(z)", data, weights=data.w.to_numpy()).nobs == 398


def test_a_run_of_one_code_is_no_feature():
    data = curve_data().sort_values("x", ignore_index=True)
    data.loc[100:102, "y"] = -9999
    check_set_aside("y ~ s(x) + s(z)", data, [100, 101, 102])


def test_a_plain_glm_only_warns():
    data = curve_data()
    data.loc[7, "y"] = 99999
    with pytest.warns(DataWarning, match="row 7.*plain GLM"):
        model = fit("y ~ x", data)
    assert not len(model.outliers)
    np.testing.assert_allclose(model.params, np.polyfit(data.x, data.y, 1)[::-1])


def test_keep_and_other_families_and_engines_use_every_row():
    from panne.sklearn import PanneRegressor

    data = curve_data(100)
    data.loc[7, "y"] = 99999
    for arguments in ({"family": "quantile"}, {"method": "panne-classic"}, {"outliers": "keep"}):
        assert PanneRegressor(**arguments).fit(data[["x"]], data.y).model_.nobs == 100
    with pytest.raises(OptionError, match="outliers"):
        fit("y ~ s(x)", data, outliers=True)


def test_partitions_lose_the_same_rows():
    dd = pytest.importorskip("dask.dataframe")
    data = curve_data()
    data.loc[3, "x"], data.loc[[3, 7, 390], "y"] = np.nan, -9999
    formula = "y ~ s(x) + scale(z) + f"
    whole = check_set_aside(formula, data, [7, 390], weights="w")
    with pytest.warns(DataWarning, match=r"2 rows \(7, 390\)"):
        parts = fit(formula, dd.from_pandas(data, npartitions=5), weights="w")
    assert list(parts.outliers) == [7, 390] and parts.nobs == whole.nobs
    np.testing.assert_allclose(parts.params, whole.params, atol=0.01)


def test_tails_add_up():
    y = np.random.default_rng(0).standard_cauchy(100_000).round(1)
    y[:500] = -1e12
    whole, parts = Tails.of(y), Tails.of(y[:300]).merge(Tails.of(y[300:]))
    np.testing.assert_array_equal(whole[:2], parts[:2])
    assert whole.wild().tolist() == [-1e12]


def honest_cases():
    data, random = curve_data(), np.random.default_rng(1)
    first, few = data.index == 0, data.index < 3
    large, tiny = np.where(first, 1e4, data.w), np.where(first, 1e-5, data.w)
    counts = data.assign(e=large, y=random.poisson(random.gamma(10, 0.3 * large)))
    yield "y ~ s(x) + offset(log(e))", counts, {"family": "poisson"}
    yield "y ~ s(x) + log(e)", counts, {"family": "poisson"}
    event = data.assign(e=tiny, y=np.where(first, 1, data["count"]))
    yield "y ~ s(x) + offset(log(e))", event, {"family": "poisson"}
    yield "I(y / e) ~ s(x)", event, {"family": "tweedie", "weights": "e"}
    yield "y ~ s(x) + s(z)", data.assign(y=data.y + 1e4 * first), {"weights": tiny**2}
    yield "y ~ s(x) + s(z)", data, {"weights": large}
    yield "y ~ s(x)", data.assign(y=1 * (data.index < 30) + 11 * first), {"family": "poisson"}
    for rare in (first, few):
        level = data.assign(f=data.f.mask(rare, "0th"), y=data.y + 1e5 * rare, d=1.0 * rare)
        for term in ("f", "s(f)", "d"):
            yield f"y ~ s(x) + s(z) + {term}", level, {}
    yield "y ~ s(x)", data.assign(y=data.y + 1e5 * (data.x.rank() > 396)), {}
    yield "y ~ s(x)", data.assign(y=1 / data.x), {}
    yield "y ~ s(x)", data.assign(y=2 * data.x), {}


@pytest.mark.parametrize(("formula", "data", "arguments"), list(honest_cases()))
def test_an_extreme_with_a_reason_stays(formula, data, arguments):
    assert fit(formula, data, **arguments).nobs == len(data)


@pytest.mark.parametrize("rows", [30, 400])
def test_heavy_tails_are_seldom_suspect(rows):
    random, shape = np.random.default_rng(0), (2000, rows)
    for samples in (
        random.standard_cauchy(shape),
        random.lognormal(0, 2.5, shape),
        random.pareto(0.7, shape),
        np.floor(random.pareto(1, shape)) * (random.random(shape) < 0.2),
    ):
        assert np.mean([len(Tails.of(y).wild()) > 0 for y in samples]) <= 0.015


def test_heavy_tailed_noise_seldom_loses_rows():
    random, x = np.random.default_rng(0), np.linspace(0, 1, 200)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        fits = [
            fit("y ~ s(x)", {"x": x, "y": 30 * np.sin(6 * x) + random.standard_t(1, 200)})
            for _ in range(100)
        ]
    assert sum(model.nobs < 200 for model in fits) <= 2
