"""The code in the README, the manual and the vignettes runs; see vignettes/render.py."""

import re
import runpy
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PAGES = [
    page
    for pattern in ("README.md", "docs/**/*.md", "vignettes/*.md")
    for page in sorted(ROOT.glob(pattern))
    if "```python\n" in page.read_text(encoding="utf-8")
]
run = runpy.run_path(str(ROOT / "vignettes" / "render.py"))["run"]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.relative_to(ROOT).as_posix())
def test_page_runs_and_shows_the_figures_that_it_draws(page, tmp_path):
    text = run(page, tmp_path)
    shown = set(re.findall(r"!\[[^]]*]\(([^):]+)\)", text))
    assert all((page.parent / name).is_file() for name in shown)
    if page.parent.name == "vignettes":
        assert shown == {f"figures/{file.name}" for file in tmp_path.glob("figures/*")}


def test_blocks_share_variables_and_their_output_is_replaced(tmp_path):
    page = tmp_path / "page.md"
    source = "```python\nx = 2\n```\n```python no-run\nx = 5\n```\n```python\nprint(x)\n```\n"
    page.write_text(source + "\n```output\nstale\n```\nEnd\n")
    assert run(page, tmp_path) == source + "\n```output\n2\n```\nEnd\n"


def test_the_first_example_prints_the_summary_and_saves_the_plots(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    runpy.run_path(str(ROOT / "vignettes" / "slump.py"))
    assert "s(water)" in capsys.readouterr().out
    assert len(list(tmp_path.glob("output/*.png"))) == 4
