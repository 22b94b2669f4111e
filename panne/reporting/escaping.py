"""Keeping users' labels as text in each format."""

import re
import unicodedata
from html import escape

_GREEK = "alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi - pi rho"
_GREEK += " varsigma sigma tau upsilon phi chi psi omega"
_LATEX = {
    **{chr(0x3B1 + i): rf"\ensuremath{{\{name}}}" for i, name in enumerate(_GREEK.split())},
    **{
        chr(0x391 + i): rf"\ensuremath{{\{name.title()}}}"
        for i, name in enumerate(_GREEK.split())
        if chr(0x391 + i) in "ΓΔΘΛΞΠΣΥΦΨΩ"
    },
    **{symbol: "\\" + symbol for symbol in "&%$#_{}"},
    **{symbol: f"{{{symbol}}}" for symbol in "[]*"},  # after \\ they would be its arguments
    **{chr(0x2080 + digit): rf"\textsubscript{{{digit}}}" for digit in range(10)},
    "\N{GREEK SMALL LETTER OMICRON}": "o",
    "\\": r"\textbackslash{}",
    "~": r"\ensuremath{\sim}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "`": r"\textasciigrave{}",
    '"': r"\texttt{\char34}",
    "≤": r"\ensuremath{\le}",
    "≥": r"\ensuremath{\ge}",
    "≈": r"\ensuremath{\approx}",
    "−": r"\ensuremath{-}",
    "∞": r"\ensuremath{\infty}",
    "√": r"\ensuremath{\surd}",
}
_TO_LATEX = str.maketrans(_LATEX)


def text(label: str) -> str:
    """Write line breaks and control characters as escapes, so that a label stays on its line."""
    if label.isprintable():
        return label
    return "".join(c if c.isprintable() else " " if c.isspace() else ascii(c)[1:-1] for c in label)


def width(label: str) -> int:
    """Count the columns that a label takes in a terminal."""
    if label.isascii():
        return len(label)
    wide = sum(unicodedata.east_asian_width(c) in "WF" for c in label)
    return len(label) + wide - sum(unicodedata.combining(c) > 0 for c in label)


def html(label: str) -> str:
    """Escape a label for HTML."""
    return escape(text(label))


def latex(label: str) -> str:
    """Escape a label for LaTeX's text mode."""
    escaped = unicodedata.normalize("NFC", text(label)).translate(_TO_LATEX)
    escaped = re.sub(r"^-(?=\d)", r"\\ensuremath{-}", escaped)
    return re.sub("-(?=-)", "-{}", escaped)


def markdown(label: str) -> str:
    """Escape a label for Markdown."""
    escaped = re.sub(r"[\\`*_\[\]|$~^@]", r"\\\g<0>", text(label))
    return re.sub(r"&|<(?!\d)", lambda match: escape(match[0]), escaped)
