"""The summary of a fit: one table model, and its four formats."""

import textwrap
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import pandas as pd

from panne.reporting import escaping

_MOST_DROPPED = 25  # dropped terms that are listed one by one
_MOST_CHARACTERS = 2000  # of a formula
_WIDTH = 88
_LATEX_ROWS = 20  # a tabular cannot break across pages, so a long one comes in parts
_HTML_STYLE = (
    "<style>.panne table{border-collapse:collapse;margin:0 0 1.1em;table-layout:auto}"
    ".panne caption{caption-side:top;text-align:left;font-weight:600;white-space:nowrap}"
    ".panne th,.panne td{padding:.15em 1.1em .15em 0;vertical-align:top}"
    ".panne thead th{border-bottom:1px solid}.panne tbody th{font-weight:400}"
    ".panne .l{text-align:left;overflow-wrap:anywhere}.panne .facts th{white-space:nowrap}"
    ".panne .r{text-align:right;white-space:nowrap;font-variant-numeric:tabular-nums}</style>"
)


def number(value: float, digits: int = 4) -> str:
    """Format a number to some significant digits; a missing one is blank."""
    if pd.isna(value):
        return ""
    if 10 ** (digits - 1) <= abs(value) < 1e9:
        return f"{value:.0f}"
    return f"{value:#.{digits}g}".rstrip(".") if value else "0"


def p_value(value: float) -> str:
    """Format a p-value, without digits that no test can vouch for."""
    return "" if pd.isna(value) else "<0.0001" if value < 1e-4 else f"{value:.4f}"


def _decimals(value: float) -> str:
    return "" if pd.isna(value) else f"{value:.2f}" if abs(value) < 1e6 else f"{value:.2e}"


_FORMATS = {"p_value": p_value, "p_linear": p_value, **dict.fromkeys(("edf", "t", "z"), _decimals)}


@dataclass(frozen=True)
class Table:
    """Cells of plain text. Without a header it lists facts: a name and a value per row.

    `align` has one letter per column, ``l`` or ``r``.
    """

    title: str
    header: tuple[str, ...]
    rows: tuple[tuple[str, ...], ...]
    align: str

    @classmethod
    def of_facts(cls, facts: Mapping[str, str], title: str = "") -> Table:
        """List names and values, leaving out blank values."""
        rows = [
            (name, value[:_MOST_CHARACTERS] + " ..." * (len(value) > _MOST_CHARACTERS))
            for name, value in facts.items()
            if value
        ]
        return cls(title, (), tuple(rows), "ll")

    @classmethod
    def of_frame(cls, frame: pd.DataFrame, title: str) -> Table:
        """Format a frame with its index, leaving out blank columns."""
        header, columns, align = [""], [[str(label) for label in frame.index]], "l"
        for name, values in frame.items():
            kind = values.dtype.kind
            form: Callable[[Any], str] = _FORMATS.get(str(name), number) if kind == "f" else str
            cells = [form(value) for value in values]
            if any(cells):
                header.append(str(name))
                columns.append(cells)
                align += "r" if kind in "fiu" else "l"
        return cls(title, tuple(header), tuple(zip(*columns, strict=True)), align)

    def as_text(self) -> str:
        cells = [[escaping.text(cell) for cell in row] for row in (self.header, *self.rows) if row]
        widths = [max(map(escaping.width, column)) for column in zip(*cells, strict=True)]
        if self.header:
            lines = [
                "  ".join(map(_pad, row, widths, self.align, strict=True)).rstrip() for row in cells
            ]
        else:
            indent = widths[0] + 2
            lines = [_wrap(value, f"{name}:".ljust(indent)) for name, value in cells]
        return "\n".join([f"{self.title}:", *lines] if self.title else lines)

    def as_html(self) -> str:
        def row(cells: Sequence[str], tag: str) -> str:
            tags = ["th", *[tag] * (len(cells) - 1)]
            parts = zip(tags, self.align, map(escaping.html, cells), strict=True)
            return "<tr>" + "".join(f'<{t} class="{a}">{c}</{t}>' for t, a, c in parts) + "</tr>"

        caption = f"<caption>{escaping.html(self.title)}</caption>" if self.title else ""
        head = f"<thead>{row(self.header, 'th')}</thead>" if self.header else ""
        body = "\n".join(row(cells, "td") for cells in self.rows)
        kind = "numbers" if self.header else "facts"
        return f'<table class="{kind}">{caption}{head}<tbody>\n{body}\n</tbody></table>'

    def as_latex(self) -> str:
        if len(self.rows) > 2 * _LATEX_ROWS:
            parts = [
                self.rows[at : at + _LATEX_ROWS] for at in range(0, len(self.rows), _LATEX_ROWS)
            ]
            titles = [self.title, *[""] * (len(parts) - 1)]
            return "\n\n\\medskip\n".join(
                replace(self, title=title, rows=part).as_latex()
                for title, part in zip(titles, parts, strict=True)
            )
        rows = [" & ".join(map(escaping.latex, row)) + r" \\" for row in (self.header, *self.rows)]
        columns, lines = r"lp{0.75\linewidth}", rows[1:]
        if self.header:
            columns, lines = self.align, [r"\hline", rows[0], r"\hline", *lines, r"\hline"]
        if self.title:
            title = escaping.latex(self.title)
            lines.insert(
                0, rf"\multicolumn{{{len(self.align)}}}{{@{{}}l}}{{\textbf{{{title}}}}} \\"
            )
        return "\n".join(
            [rf"\noindent\begin{{tabular}}{{@{{}}{columns}@{{}}}}", *lines, r"\end{tabular}"]
        )

    def as_markdown(self) -> str:
        cells = [[escaping.markdown(cell) for cell in row] for row in (self.header, *self.rows)]
        lines = [f"- {row[0]}: {row[1]}" for row in cells[1:] if not self.header]
        if self.header:
            rule = [":--" if side == "l" else "--:" for side in self.align]
            lines = ["| " + " | ".join(row) + " |" for row in (cells[0], rule, *cells[1:])]
        title = [f"**{escaping.markdown(self.title)}**", ""] if self.title else []
        return "\n".join(title + lines)


def _pad(cell: str, width: int, side: str) -> str:
    gap = " " * (width - escaping.width(cell))
    return cell + gap if side == "l" else gap + cell


def _wrap(text: str, lead: str) -> str:
    indent = " " * len(lead)
    return textwrap.fill(text, _WIDTH, initial_indent=lead, subsequent_indent=indent,
                         break_long_words=False, break_on_hyphens=False)  # fmt: skip


def term_tables(terms: pd.DataFrame, title: str) -> list[Table]:
    """Tabulate the ``s()`` terms, with a long list of dropped ones cut to a count."""
    dropped = terms["status"] == "dropped"
    if dropped.sum() <= _MOST_DROPPED:
        return [Table.of_frame(terms, title)]
    count = {"Dropped": f"{dropped.sum():,} terms, listed in summary().terms"}
    return [Table.of_frame(terms[~dropped], title), Table.of_facts(count)]


@dataclass(frozen=True, repr=False, eq=False)
class Summary:
    """A description of a fit, which prints as text and renders in a notebook.

    Attributes
    ----------
    terms : DataFrame
        One row per ``s()`` term, indexed by label.
    coefficients : DataFrame
        One row per ordinary coefficient, indexed by label.
    tables : sequence of Table
        What is printed, in order; a table without rows is left out.
    notes : sequence of str
    """

    terms: pd.DataFrame
    coefficients: pd.DataFrame
    tables: Sequence[Table]
    notes: Sequence[str] = ()

    def _blocks(self, table: Callable[[Table], str], note: Callable[[str], str]) -> list[str]:
        return [table(each) for each in self.tables if each.rows] + [note(n) for n in self.notes]

    def as_text(self) -> str:
        """Return plain text."""
        return "\n\n".join(self._blocks(Table.as_text, lambda n: _wrap(escaping.text(n), "Note: ")))

    def as_html(self) -> str:
        """Return an HTML fragment."""
        blocks = self._blocks(Table.as_html, lambda note: f"<p>Note: {escaping.html(note)}</p>")
        # The last two classes stop a notebook from reading $...$ in labels as mathematics.
        opening = '<div class="panne tex2jax_ignore mathjax_ignore">'
        return "\n".join([opening, _HTML_STYLE, *blocks, "</div>"])

    def as_latex(self) -> str:
        """Return a LaTeX fragment that needs no packages."""
        blocks = self._blocks(
            Table.as_latex, lambda note: rf"\noindent Note: {escaping.latex(note)}"
        )
        return "\\begingroup\\small\n" + "\n\n\\medskip\n".join(blocks) + "\n\\par\\endgroup\n"

    def as_markdown(self) -> str:
        """Return Markdown with pipe tables."""
        blocks = self._blocks(Table.as_markdown, lambda note: f"Note: {escaping.markdown(note)}")
        return "\n\n".join(blocks) + "\n"

    __str__ = __repr__ = as_text
    _repr_html_ = as_html
