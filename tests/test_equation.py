"""The equation and the polynomials reproduce predictions without panne."""

import re

import numpy as np
import pandas as pd
import pytest

from panne import PanneError, fit
from tests.models.samples import sample_data, sample_model

pytestmark = pytest.mark.filterwarnings("ignore::panne.errors.ExtrapolationWarning")
NEW = sample_data(40, seed=2).assign(x=np.linspace(-0.3, 1.3, 40), hour=np.linspace(-30, 60, 40))


def evaluate(equation, row):
    """Read the text as a user would: each definition is a Python function."""
    blocks = re.sub(r"\n +", " ", str(equation)).split("\n\n")
    names = {"sign": np.sign, "log": np.log, **row}
    if "day" in row:
        names["day"] = (row["day"] - pd.Timestamp(0)) / pd.Timedelta(days=1)
    for line in "\n".join(blocks[1:]).splitlines():
        if found := re.fullmatch(r"(\w+)\((.*?)\) = (.*)", line):
            names[found[1]] = eval(f"lambda {found[2]}: {found[3]}", names)
    right = blocks[0].split(" = ", 1)[1].replace("f[T.yes]", "(f == 'yes')")
    return eval(right.replace("offset", "log(z)"), names)


@pytest.mark.parametrize(
    "name", ["panne-terms", "panne-surface", "panne-poisson", "panne-classic", "panne-binomial"]
)
def test_the_text_reproduces_predictions(name):
    model = sample_model(name)
    for digits, tolerance in ((15, 1e-9), (6, 1e-3)):
        equation = model.equation(digits=digits)
        values = [evaluate(equation, row) for row in NEW.to_dict("records")]
        np.testing.assert_allclose(values, model.predict(NEW, "link"), atol=tolerance)


def test_a_line_is_written_as_a_line_even_far_from_the_origin():
    data = sample_data().assign(
        x=lambda d: 1e9 + d.x.round(), y=lambda d: 5 * (d.x - 1e9) + d.noise
    )
    model, new = fit("y ~ s(x)", data), pd.DataFrame({"x": [1e9 - 2, 1e9 + 0.3, 1e9 + 5]})
    assert "clip" not in str(model.equation("x"))
    values = [evaluate(model.equation(), row) for row in new.to_dict("records")]
    np.testing.assert_allclose(values, model.predict(new), atol=1e-3)


@pytest.mark.parametrize("extrapolate", ["hold", "linear"])
@pytest.mark.parametrize(
    ("name", "label", "columns"),
    [("panne", "s(x)", "x"), ("panne", "s(noise)", "noise"), ("panne-terms", "s(hour)", "hour"),
     ("panne-classic", "s(x)", "x"), ("panne-surface", "s(x, v)", ["x", "v"])],
)  # fmt: skip
def test_the_polynomial_is_the_term(name, label, columns, extrapolate):
    model = sample_model(name)
    values = model.piecewise(label, extrapolate=extrapolate)(NEW[columns].to_numpy())
    expected = model.predict(NEW, "terms", extrapolate=extrapolate)[label]
    np.testing.assert_allclose(values, expected, atol=1e-8)


def test_what_is_not_one_polynomial_is_refused():
    with pytest.raises(PanneError, match="not a piecewise polynomial"):
        sample_model("panne").piecewise("g")
    with pytest.raises(PanneError, match="for each level"):
        sample_model("panne-terms").piecewise("x")


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_powers_of_a_year_get_the_digits_that_they_lose(family):
    random, x = np.random.default_rng(0), np.tile(np.arange(1990.0, 2021), 5)
    y = random.poisson(np.exp(1 + np.sin((x - 2005) / 6)))
    model = fit("y ~ x + I(x^2) + I(x^3)", {"x": x, "y": y}, family=family)
    text = re.sub(r"\n +", " ", str(model.equation())).split(" = ")[1].replace("^", "**")
    values = eval(text, {"x": x, "I": lambda value: value})
    np.testing.assert_allclose(values, model.predict(type="link"), atol=1e-4)
