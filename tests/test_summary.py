"""The summary in each format."""

import re
import shutil
import subprocess
from html.parser import HTMLParser

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from panne import fit
from panne.reporting.summary import Summary, Table, number
from tests.models.samples import HOSTILE, hostile_model, sample_data, sample_model


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.texts = set(), []
        self.feed(text)

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)

    def handle_data(self, data):
        self.texts.append(data)


def test_the_summary_follows_mgcvs_order_and_the_models_numbers():
    data = sample_data().eval("y = y - log(z)")  # so that the weights are the true precisions
    data.iloc[:3, data.columns.get_loc("x")] = np.nan
    data.iloc[5:7, data.columns.get_loc("w")] = 0
    model = fit("y ~ s(x) + s(noise) + s(g) + v + I(2 * v)", data, weights="w")
    summary, text = model.summary(), str(model.summary())
    parts = ["Family:", "Formula:", "Ordinary terms:", "s() terms (2 of 3 kept):", "R-squared:"]
    assert sorted(parts, key=text.index) == parts
    assert "395 used, 3 dropped (missing values), 2 of weight 0" in text
    assert f"{model.rsquared:.4f}" in text and f"{model.bic:.1f}" in text
    assert re.search(r"Note: .*I\(2 ?\* ?v\)", text, re.DOTALL)
    assert summary.terms.status.to_dict() == {
        "s(x)": "smooth",
        "s(noise)": "dropped",
        "s(g)": "factor",
    }
    assert summary.terms.p_value["s(x)"] < 1e-6 < summary.terms.p_value["s(noise)"]
    assert summary.coefficients.estimate.equals(model.params)


def test_the_summary_names_the_event_and_the_familys_parameter():
    assert "event = sick" in str(sample_model("panne-binomial").summary())
    assert "Event" not in str(sample_model("trials").summary())
    assert "tau = 0.8" in str(sample_model("quantile").summary())


def test_many_dropped_terms_are_counted_and_repr_is_short():
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(80, 60))).add_prefix("x")
    model = fit(
        "y ~ " + " + ".join(f"s({name})" for name in data), data.assign(y=data.x0 + data.x1 / 9)
    )
    text = str(model.summary())
    assert len(model.summary().terms) == 60 and len(text.splitlines()) < 35
    assert f"{60 - len(model.selected)} terms" in text and max(map(len, text.splitlines())) <= 88
    assert len(repr(model)) < 130


def test_labels_stay_text_in_html_and_markdown():
    summary = hostile_model().summary()
    page = Page(summary._repr_html_())
    assert "script" not in page.tags
    assert {f"s({label})" for label in HOSTILE[1:3]} <= set(page.texts)
    assert "<script>" not in summary.as_markdown()


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.text(st.sampled_from("ab |\\<>&_*`$[]{}%#^~\n\t\0é"), min_size=1))
def test_no_label_breaks_a_table(label):
    frame = pd.DataFrame({"value": [1.0, 2.0]}, [label, "plain"])
    summary = Summary(frame, frame, [Table.of_frame(frame, "")])
    assert len({len(line) for line in summary.as_text().splitlines()}) == 1
    rows = summary.as_markdown().splitlines()
    assert [re.sub(r"\\.", "", row).count("|") for row in rows] == [3] * 4
    assert Page(summary.as_html()).tags == {
        "div",
        "style",
        "table",
        "thead",
        "tbody",
        "tr",
        "th",
        "td",
    }
    bare = re.sub(r"\\[^a-z]", "", summary.as_latex())
    assert bare.count("&") == 3 and bare.count("{") == bare.count("}")
    assert not set(bare) & set("$%#_^~<>|")


@pytest.mark.parametrize(
    ("value", "text"),
    [(0.0, "0"), (1.5, "1.500"), (-1234.6, "-1235"), (999.96, "1000"), (2e-7, "2.000e-07")],
)
def test_numbers_keep_four_digits(value, text):
    assert number(value) == text


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs LaTeX")
def test_the_latex_compiles(tmp_path):
    parts = [hostile_model().summary(), hostile_model().equation()]
    parts += [
        sample_model(name).equation() for name in ("panne-terms", "panne-surface", "panne-binomial")
    ]
    body = "\n\n".join(part.as_latex() for part in parts)
    document = (
        rf"\documentclass{{article}}\usepackage{{amsmath}}\begin{{document}}{body}\end{{document}}"
    )
    (tmp_path / "fit.tex").write_text(document, encoding="utf-8")
    command = ["pdflatex", "-halt-on-error", "-no-shell-escape", "-interaction=nonstopmode", "fit"]
    run = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, errors="replace")
    assert run.returncode == 0, run.stdout[-1500:]
