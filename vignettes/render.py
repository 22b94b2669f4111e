"""Run the Python blocks of the vignettes, and write their output and figures back into them.

    python vignettes/render.py [FILE.md ...]

The ``python`` blocks of a page run in order and share their variables. What a block prints goes
into an ``output`` block below it. A figure saved as ``figures/NAME.png`` replaces the file of
that name beside the page. A block that opens with ``python no-run`` is only shown.
"""

import contextlib
import io
import re
import sys
import tempfile
from pathlib import Path

HERE = Path(__file__).resolve().parent
_BLOCK = re.compile(r"(^```python\n(.*?)^```\n)(?:\n```output\n.*?^```\n)?", re.M | re.S)


def run(page: Path, folder: Path) -> str:
    """Run a page's blocks inside `folder`, and return its text with their current output."""
    import matplotlib

    matplotlib.use("agg")
    text, variables = page.read_text(encoding="utf-8"), {"__name__": "__main__"}

    def run_block(block: re.Match[str]) -> str:
        # Blank lines in front make a traceback show the page's own line numbers.
        source = "\n" * text.count("\n", 0, block.start(2)) + block[2]
        with contextlib.redirect_stdout(io.StringIO()) as printed:
            exec(compile(source, str(page), "exec"), variables)
        output = re.sub(r" +$", "", printed.getvalue(), flags=re.M).strip("\n")
        return block[1] + (f"\n```output\n{output}\n```\n" if output else "")

    (folder / "figures").mkdir(exist_ok=True)
    with contextlib.chdir(folder):
        return _BLOCK.sub(run_block, text)


def render(page: Path) -> None:
    """Refresh a page and its figures, which are kept small by a palette of 128 colours."""
    from PIL import Image

    with tempfile.TemporaryDirectory() as folder:
        page.write_text(run(page, Path(folder)), encoding="utf-8")
        for figure in Path(folder).glob("figures/*.png"):
            (page.parent / "figures").mkdir(exist_ok=True)
            with Image.open(figure) as image:
                small = image.convert("RGB").quantize(128, Image.Quantize.MAXCOVERAGE)
            small.save(page.parent / "figures" / figure.name, optimize=True)


if __name__ == "__main__":
    sys.path.insert(0, str(HERE.parent))
    for name in sys.argv[1:] or sorted(HERE.glob("*.md")):
        print(name)
        render(Path(name).resolve())
