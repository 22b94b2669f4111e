"""One self-contained HTML page about a fit."""

import base64
import io
import os
import platform
from collections.abc import Mapping
from importlib import metadata
from pathlib import Path
from typing import TYPE_CHECKING

from panne.errors import OptionError
from panne.files import replacing
from panne.reporting.escaping import html
from panne.reporting.summary import Summary
from panne.version import __version__

if TYPE_CHECKING:
    from matplotlib.figure import Figure


_PACKAGES = ("numpy", "scipy", "pandas", "statsmodels", "formulaic", "matplotlib")
_OTHER_FORMATS = (".pdf", ".docx", ".doc", ".tex", ".md", ".txt", ".png", ".csv", ".xlsx")
_PAGE = """<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy"
      content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<title>{title}</title>
<style>
body {{ font: 15px/1.45 system-ui, sans-serif; color: #1a1a1a; background: #fff;
       max-width: 58rem; margin: 2rem auto; padding: 0 1rem; }}
h1 {{ font-size: 1.6rem; overflow-wrap: anywhere; }}
h2 {{ font-size: 1.2rem; border-bottom: 1px solid #ccc; margin-top: 1.8rem; break-after: avoid; }}
section {{ overflow-x: auto; }}
img {{ max-width: 100%; height: auto; }}
figure {{ margin: 0; }}
figcaption, footer {{ color: #555; font-size: .87rem; }}
footer {{ margin-top: 2rem; }}
tr, .figure {{ break-inside: avoid; }}
@page {{ margin: 18mm; }}
@media print {{
  body {{ font-size: 10pt; margin: 0; padding: 0; max-width: none; }}
  section {{ overflow: visible; }}
  img {{ zoom: .72; max-height: 285mm; object-fit: contain; }}
}}
</style>
</head>
<body>
<h1>{title}</h1>
<section><h2>Summary</h2>
{summary}
</section>
{figures}
<footer>Written with {versions}.</footer>
</body>
</html>
"""


def check_path(path: str | os.PathLike[str]) -> None:
    """Refuse a name that promises another format than HTML."""
    if (suffix := Path(path).suffix.lower()) in _OTHER_FORMATS:
        raise OptionError(
            f"A report is an HTML page, not a {suffix} file. Name it .html and print it from a "
            "browser, or use summary().as_latex(), as_markdown() and plot().savefig()."
        )


def write_report(
    path: str | os.PathLike[str],
    response: str,
    summary: Summary,
    figures: Mapping[str, Figure],
    captions: Mapping[str, str],
) -> None:
    """Write the summary, the figures by heading and the versions used.

    A figure's caption is found under the part of its heading before any colon.
    """
    versions = {"panne": __version__, "Python": platform.python_version()}
    versions |= {name: metadata.version(name) for name in _PACKAGES}
    page = _PAGE.format(
        title=html(f"Additive model of {response}"),
        summary=summary.as_html(),
        figures="\n".join(
            _section(name, figure, captions.get(name.partition(":")[0], ""))
            for name, figure in figures.items()
        ),
        versions=html(", ".join(f"{name} {version}" for name, version in versions.items())),
    )
    with replacing(path) as file:
        file.write(page.encode())


def _section(heading: str, figure: Figure, caption: str) -> str:
    image, inches = io.BytesIO(), figure.get_figwidth()
    figure.savefig(image, format="png", dpi=min(170, 1800 / inches), metadata={"Software": None})
    source = "data:image/png;base64," + base64.b64encode(image.getvalue()).decode()
    return (
        f'<section class="figure"><h2>{html(heading)}</h2><figure>'
        f'<img alt="{html(heading)}" width="{inches * 100:.0f}" src="{source}">'
        f"<figcaption>{html(caption)}</figcaption></figure></section>"
    )
