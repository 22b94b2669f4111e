"""Following the advice of an error or a warning gives a right result."""

import io
import re

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose

from panne import DataError, DataWarning, FormulaError, OptionError, fit

pytestmark = pytest.mark.filterwarnings("error::panne.DataWarning")


@pytest.fixture
def frame():
    rng = np.random.default_rng(0)
    x, z = rng.uniform(10, 11, size=(2, 200)).round(4)
    count = rng.negative_binomial(2, 2 / (2 + np.exp(x - 8.5)))
    columns = {"x": x, "z": z, "y": (2 * x + rng.normal(size=200)).round(4), "count": count}
    return pd.DataFrame(columns).assign(event=(rng.uniform(size=200) < x - 10).astype(int))


@pytest.mark.parametrize(
    ("formula", "arguments", "is_advised"),
    [
        ("y ~ s(x) + s(z)", {}, True),
        ("y ~ s(x) + s(z)", {"missing": "drop"}, True),
        ("y ~ s(x) + z", {}, False),
        ("y ~ s(z) + x:z", {}, False),
        ("y ~ s(x) + s(z)", {"method": "panne-classic"}, False),
        ("event ~ s(x) + s(z)", {"method": "groupsam"}, False),
    ],
)
def test_missing_keep_is_advised_only_where_it_keeps_rows(frame, formula, arguments, is_advised):
    frame.loc[60:, "z"] = np.nan
    with pytest.warns(DataWarning, match="Most rows") as caught:
        fit(formula, frame, **arguments)
    assert ('missing="keep"' in str(caught[0].message)) == is_advised
    if is_advised:
        assert fit(formula, frame, **arguments | {"missing": "keep"}).nobs == 200


@pytest.mark.parametrize("name", ["poisson", "binomial"])
def test_quasi_family_advice_gives_quasi_likelihood_errors(frame, name):
    response = "count" if name == "poisson" else "cbind(count, 60 - count)"
    with pytest.raises(OptionError, match=f'family="{name}"') as caught:
        fit(f"{response} ~ x", frame, family=f"quasi{name}")
    model = fit(f"{response} ~ x", frame, family=name)
    actual = eval(re.search(r"model\.update.*\)", str(caught.value))[0], {"model": model})
    if name == "poisson":
        reference = sm.GLM(frame["count"], sm.add_constant(frame.x), sm.families.Poisson())
    else:
        proportions, trials = frame["count"] / 60, np.full(200, 60)
        reference = sm.GLM(
            proportions, sm.add_constant(frame.x), sm.families.Binomial(), var_weights=trials
        )
    assert_allclose(actual.bse, reference.fit(scale="X2").bse, rtol=1e-4)


@pytest.mark.parametrize(
    ("units", "unit"), [("mm,,kg", "'kg'"), ("mm,,", "'mm'"), ("mm,s,", "'mm'")]
)
def test_row_of_units_is_named_and_can_be_skipped(frame, units, unit):
    text = f"x,z,y\n{units}\n" + frame[["x", "z", "y"]].to_csv(header=False, index=False)
    misread, expected = pd.read_csv(io.StringIO(text)), fit("y ~ x + z", frame).params
    with pytest.raises(DataError, match=f"{unit}.*skiprows=.*coerce"):
        fit("y ~ x + z", misread)
    assert_allclose(fit("y ~ x + z", pd.read_csv(io.StringIO(text), skiprows=[1])).params, expected)
    assert_allclose(
        fit("y ~ x + z", misread.apply(pd.to_numeric, errors="coerce")).params, expected
    )
    with pytest.raises(DataError, match=r"Convert it with pandas.to_numeric\b[,.]"):
        fit("y ~ x + z", misread[1:])
    assert_allclose(fit("y ~ x + z", misread[1:].apply(pd.to_numeric)).params, expected)


def test_stray_text_is_named_beyond_the_limit_on_levels():
    values = [*map(str, np.arange(6000) / 7), "n.d."]
    with pytest.raises(DataError, match="'n.d.'"):
        fit("y ~ x", {"x": values, "y": np.arange(6001)})


def test_decimal_commas_are_not_advised_to_become_missing(frame):
    text = frame.to_csv(index=False, sep=";", decimal=",")
    with pytest.raises(DataError, match="decimal=") as caught:
        fit("y ~ x", pd.read_csv(io.StringIO(text), sep=";"))
    assert "coerce" not in str(caught.value)
    actual = fit("y ~ x", pd.read_csv(io.StringIO(text), sep=";", decimal=","))
    assert_allclose(actual.params, fit("y ~ x", frame).params)


@pytest.mark.parametrize(("censored", "advice"), [(1, "add 1 to"), (0, "subtract 1 from")])
def test_other_event_coding_is_advised_to_match_the_fit(frame, censored, advice):
    model = fit("Surv(z, event) ~ x", frame.assign(event=frame.event + censored), family="cox")
    other = frame.assign(event=frame.event + 1 - censored)
    with pytest.raises(DataError, match=advice):
        model.concordance(other)
    other["event"] += 1 if advice.startswith("add") else -1
    assert model.concordance(other) == pytest.approx(model.concordance())


def test_date_response_is_advised_to_become_a_duration(frame):
    start = pd.Timestamp("2024-01-01")
    dated = frame.assign(y=start + pd.to_timedelta(frame.y, unit="s"))
    with pytest.raises(DataError, match="Subtract a start date.*total_seconds"):
        fit("y ~ x", dated)
    actual = fit("y ~ x", dated.assign(y=(dated.y - start).dt.total_seconds()))
    assert_allclose(actual.params, fit("y ~ x", frame).params, rtol=1e-6)


def test_advised_factor_call_quotes_the_response(frame):
    frame["pain level"] = pd.cut(frame.y, 3, labels=["low", "mid", "high"])
    text = frame.astype({"pain level": str})
    with pytest.raises(DataError, match="have no order") as caught:
        fit("`pain level` ~ x", text, family="ordinal")
    response = re.search(r"factor\(.*\)", str(caught.value))[0].replace(
        "...", '"low", "mid", "high"'
    )
    expected = fit("`pain level` ~ x", frame, family="ordinal").params
    assert_allclose(fit(f"{response} ~ x", text, family="ordinal").params, expected)


def test_array_weights_are_advised_to_become_a_column(frame):
    model = fit("y ~ x", frame, weights=frame.z.to_numpy())
    with pytest.raises(DataError, match='weights="column_name"'):
        model.residuals("pearson", data=frame)
    actual = model.update(weights="z").residuals("pearson", data=frame[::-1])
    assert_allclose(actual[::-1], model.residuals("pearson"))


def test_advised_infinite_breaks_keep_every_row(frame):
    with pytest.warns(DataWarning, match="-Inf or Inf"):
        fit("z ~ cut(x, c(10.1, 10.5, 11))", frame)
    assert fit("z ~ cut(x, c(-Inf, 10.5, Inf))", frame).nobs == 200


def test_advised_random_effects_take_a_factor_with_many_levels(frame):
    frame["f"], frame["g"] = pd.Categorical(np.arange(200) % 10), np.arange(200) // 20
    with pytest.raises(FormulaError, match="For a factor f") as caught:
        fit("y ~ x + (f | g)", frame)
    terms = str(caught.value).partition("write ")[2].rstrip(".")
    assert fit(f"y ~ x + {terms}", frame).params["x"] == pytest.approx(2, abs=0.6)


@pytest.mark.parametrize("spelling", ["−{}", "({})", "{}-"])
def test_other_spellings_of_negative_numbers_are_advised_to_keep_the_sign(frame, spelling):
    text = frame.assign(y=frame.y.map(spelling.format))
    with pytest.raises(DataError, match="str.replace in the form -1234.5"):
        fit("y ~ x", text)
    text["y"] = pd.to_numeric(text.y.str.replace(r"\D?([\d.]+)\D?", r"-\1", regex=True))
    assert_allclose(fit("y ~ x", text).params, -fit("y ~ x", frame).params)
