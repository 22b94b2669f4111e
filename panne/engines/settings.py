"""Checks on settings that the papers' engines share."""

from collections.abc import Iterable

from panne.design.arrays import Term
from panne.options import check_integer, check_number


def term_options(term: Term) -> list[str]:
    """Name the options that a term was given, as the formula spells them."""
    given = {
        "by=": term.by is not None,
        f"degree={term.degree}": term.degree is not None,
        "select=False": not term.select,
        "period=": term.period is not None,
        "shape=": term.shape is not None,
        "df=": term.df is not None,
        "max_df=": term.max_df is not None,
        "te()" if term.kind == "te" else "isotropic=True": bool(term.kind),
    }
    return [option for option, used in given.items() if used]


def falling_lambdas(
    lambdas: Iterable[float], count: int, least: float, most: float
) -> tuple[float, ...]:
    """Check up to `count` values of λ, and return them from the largest down."""
    values = list(lambdas)
    check_integer("The number of lambdas", len(values), 1, count)
    for value in values:
        check_number("Each of lambdas", value, least, most)
    return tuple(sorted(map(float, values), reverse=True))
