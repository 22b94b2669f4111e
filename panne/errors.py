"""The errors and warnings that panne raises."""

import contextlib
import difflib
import itertools
import os
import re
import warnings
from collections.abc import Iterable, Iterator
from contextvars import ContextVar

_QUIET = ContextVar("quiet", default=False)


class PanneError(ValueError):
    """A formula, data or options that panne cannot use."""


class FormulaError(PanneError):
    """A formula that cannot be read, or that asks for something not allowed."""


class DataError(PanneError):
    """Data that do not fit the formula or the model."""


class OptionError(PanneError):
    """An option that is unknown, out of range or not supported by the engine."""


class ModelFileError(PanneError):
    """A model file that is damaged, too large or from a newer release."""


class NumericalError(PanneError):
    """A factorization or an optimizer that failed, so that no result can be trusted."""


class PanneWarning(UserWarning):
    """The base of all of panne's warnings."""


class DataWarning(PanneWarning):
    """Data that can be used, but may not be what was meant."""


class ConvergenceWarning(PanneWarning):
    """A fit that stopped short of its optimum, or whose optimum is not finite."""


class ExtrapolationWarning(PanneWarning):
    """A prediction outside the range that the model was fitted on."""


def suggest(word: object, choices: Iterable[object]) -> str:
    """Return " Did you mean ...?" if `word` is a slip for one of the choices, or nothing."""
    names = {str(choice).casefold(): str(choice) for choice in choices}
    typed = str(word).casefold()
    near = difflib.get_close_matches(typed, names, n=8, cutoff=0.5)
    slips = sorted((cost, name) for name in near if (cost := _slips(typed, name)) is not None)
    if not slips or (slips[1:] and slips[0][0] == slips[1][0]):
        return ""
    return f" Did you mean {names[slips[0][1]]!r}?"


def _slips(typed: str, name: str) -> float | None:
    """Count the typing errors between two words, unless they look like different words."""
    if typed[:2] == name[:2] == "s(":
        typed, name = typed[2:], name[2:]
    typed, name = (re.sub(r"[\W_]", "", text)[:80] for text in (typed, name))
    if typed == name:
        return 0.0
    if re.findall(r"\d+", typed) != re.findall(r"\d+", name):  # x1 is not x2
        return None
    costs = [[float(i + j) for j in range(len(name) + 1)] for i in range(len(typed) + 1)]
    for (i, a), (j, b) in itertools.product(enumerate(typed), enumerate(name)):
        swap = costs[i - 1][j - 1] + 1 if i and j and (a, b) == (name[j - 1], typed[i - 1]) else 99
        # Another letter in a short word makes another word, as in lag and log.
        other = costs[i][j] + 1.25 * (a != b)
        costs[i + 1][j + 1] = min(costs[i][j + 1] + 1, costs[i + 1][j] + 1, other, swap)
    if costs[-1][-1] <= min(max(len(typed) / 4, 1), 3):
        return costs[-1][-1]
    return 4.0 if len(typed) > 3 and name.startswith(typed) else None


def check_choice(name: str, value: object, choices: Iterable[str]) -> None:
    """Raise an `OptionError` unless `value` is one of `choices`."""
    allowed = list(choices)
    if not isinstance(value, str) or value not in allowed:
        listing = ", ".join(map(repr, allowed))
        raise OptionError(
            f"{name} must be one of {listing}; got {value!r}.{suggest(value, allowed)}"
        )


@contextlib.contextmanager
def quietly() -> Iterator[None]:
    """Silence `warn` in this thread, while work is done again whose warnings have been given."""
    token = _QUIET.set(True)
    try:
        yield
    finally:
        _QUIET.reset(token)


def warn(message: str, category: type[PanneWarning] = PanneWarning) -> None:
    """Warn at the first caller outside the package."""
    if not _QUIET.get():
        warnings.warn(message, category, skip_file_prefixes=(os.path.dirname(__file__) + os.sep,))
