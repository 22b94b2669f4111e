"""A numeric ``by=`` beside the plain curve is measured from its mean."""

import numpy as np
import pandas as pd
import pytest

from panne import fit, load

BOTH = "y ~ s(x) + s(x, by=z)"


def varying_data(n=400):
    random = np.random.default_rng(0)
    x, z = random.random(n), random.normal(size=n)
    z -= z.mean()
    y = np.sin(6 * x) + z * np.cos(4 * x) + 0.3 * random.normal(size=n)
    return pd.DataFrame({"x": x, "z": z, "y": y})


def test_a_distant_by_gives_the_fit_of_a_centred_one(tmp_path):
    near = varying_data()
    far = near.assign(z=near.z + 2000)
    model, expected = fit(BOTH, far), fit(BOTH, near).predict(near, interval="confidence")
    assert model.selected == ["s(x)", "s(x):z"]
    model.save(tmp_path / "model.panne")
    for each in (model, load(tmp_path / "model.panne")):
        np.testing.assert_allclose(each.predict(far, interval="confidence"), expected, atol=1e-5)
    assert "(z - 2000)*f2(x)" in model.equation().as_text()
    assert model.plot().axes[1].get_ylabel().replace("\n", " ") == "Effect per unit of z from 2000"


def test_by_stays_as_it_is_alone_or_as_an_indicator():
    data = varying_data()
    assert fit("y ~ s(x, by=z)", data.assign(z=data.z + 3)).spec.terms[0].by_center == 0
    assert fit(BOTH, data.assign(z=1.0 * (data.z > 0))).spec.terms[1].by_center == 0


def test_partitions_give_the_same_centre():
    dd = pytest.importorskip("dask.dataframe")
    data = varying_data().sort_values("z").reset_index(drop=True)
    model = fit(BOTH, dd.from_pandas(data.assign(z=data.z + 50), npartitions=3))
    assert model.spec.terms[1].by_center == pytest.approx(50, abs=1e-12)


def test_an_indicator_gives_the_difference_that_a_factor_does():
    random = np.random.default_rng(0)
    data = pd.DataFrame({"x": np.tile(np.arange(5.0), 60), "g": np.arange(300) // 5})
    data["z"] = data.g % 2
    offsets = 0.6 * random.normal(size=60)[data.g]
    offsets -= pd.Series(offsets).groupby(data.z).transform("mean")
    data["y"] = np.sqrt(data.x) - 0.1 * data.z * data.x + offsets + 0.1 * random.normal(size=300)
    model, new = fit(BOTH + " + s(C(g))", data), data.head(5)
    difference = model.predict(new.assign(z=1)) - model.predict(new.assign(z=0))
    np.testing.assert_allclose(difference, -0.1 * new.x, atol=0.04)
