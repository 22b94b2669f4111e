"""The HTML report."""

import base64
import re
from html import escape

import numpy as np
import pytest

import panne
from tests.models.samples import HOSTILE, hostile_model, sample_data, sample_model


def page_of(model, folder, **arguments):
    model.report(folder / "fit.html", **arguments)
    return (folder / "fit.html").read_text(encoding="utf-8")


def test_the_report_is_whole_self_contained_and_escaped(tmp_path):
    page = page_of(hostile_model(), tmp_path)
    assert re.findall("<h2>(.*?)</h2>", page) == ["Summary", "Effects", "Path", "Diagnostics"]
    assert hostile_model().summary().as_html() in page
    assert "<script" not in page and escape(HOSTILE[1]) in page
    sources = re.findall(r'(?:src|href)="([^"]*)"', page)
    images = [base64.b64decode(source.removeprefix("data:image/png;base64,")) for source in sources]
    assert [image[:4] for image in images] == [b"\x89PNG"] * 3
    assert f"panne {panne.__version__}" in page and f"numpy {np.__version__}" in page


def test_a_loaded_model_has_diagnostics_only_with_data(tmp_path):
    sample_model("ordinary").save(tmp_path / "fit.panne")
    model = panne.load(tmp_path / "fit.panne")
    assert "Diagnostics" not in page_of(model, tmp_path)
    assert "Diagnostics" in page_of(model, tmp_path, data=sample_data())


def test_many_effects_come_in_parts_with_the_strongest_first():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(200, 18))
    data = {f"x{j}": x[:, j] for j in range(18)}
    model = panne.fit("y ~ s(.)", data | {"y": x @ 1.3 ** np.arange(18) + rng.normal(0, 0.1, 200)})
    first, second, *_ = model._figures(None).values()
    titles = [ax.get_title() for ax in first.axes + second.axes]
    assert len(first.axes) == 16
    assert titles == model.importance.sort_values(ascending=False).index.tolist()


def test_a_report_is_not_written_under_a_misleading_name(tmp_path):
    with pytest.raises(panne.OptionError, match="HTML page, not a .pdf"):
        sample_model("ordinary").report(tmp_path / "fit.pdf")
    with pytest.raises(IsADirectoryError, match="is a folder"):
        sample_model("ordinary").save(tmp_path)
    assert not list(tmp_path.iterdir())
