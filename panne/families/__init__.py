"""Distributions of the response. Each has one file, and no other file asks which one it has."""

import numbers
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from panne.errors import OptionError, check_choice
from panne.families.binomial import Binomial
from panne.families.coupled import Coupled
from panne.families.cox import Cox
from panne.families.family import FAMILIES, Family
from panne.families.gamma import Gamma
from panne.families.gaussian import Gaussian
from panne.families.inverse_gaussian import InverseGaussian
from panne.families.joint import Joint
from panne.families.links import LINKS
from panne.families.negative_binomial import NegativeBinomial
from panne.families.ordinal import Ordinal
from panne.families.poisson import Poisson
from panne.families.quantile import Quantile
from panne.families.tweedie import Tweedie

__all__ = ["Family", "resolve_family"]

FAMILIES.update(
    gaussian=Gaussian,
    binomial=Binomial,
    poisson=Poisson,
    negative_binomial=NegativeBinomial,
    gamma=Gamma,
    inverse_gaussian=InverseGaussian,
    tweedie=Tweedie,
    quantile=Quantile,
    cox=Cox,
    ordinal=Ordinal,
    **dict.fromkeys(("multinomial", "student", "shash", "beta"), Joint),
)
_OTHER_NAMES = {
    "normal": 'family="gaussian"',
    **dict.fromkeys(("logistic", "logit", "bernoulli", "binary"), 'family="binomial"'),
    **dict.fromkeys(("nb", "negbin"), 'family="negative_binomial"'),
    **{
        f"quasi{name}": f'family="{name}". Only a model with s() terms estimates overdispersion; '
        'without them, follow the fit with model.update(scale=(model.residuals("pearson") ** 2)'
        ".sum() / model.df_resid)"
        for name in ("poisson", "binomial")
    },
    **dict.fromkeys(("multinom", "mlogit", "softmax"), 'family="multinomial"'),
    **dict.fromkeys(("coxph", "cox.ph", "survival"), 'family="cox"'),
    **dict.fromkeys(("ocat", "polr", "ordered"), 'family="ordinal"'),
    **dict.fromkeys(("scat", "t"), 'family="student"'),
    "betar": 'family="beta"',
    "gaulss": 'family="gaussian" with the formulas ["y ~ ...", "sigma ~ ..."]',
    **dict.fromkeys(
        ("zip", "ziplss"), 'family="poisson" with the formulas ["y ~ ...", "zero ~ 1"]'
    ),
}


def resolve_family(family: Any, tau: float | None = None) -> Family:
    """Read the `family` and `tau` arguments of `fit`."""
    if tau is not None and family != "quantile":
        raise OptionError('tau applies only to family="quantile".')
    if isinstance(family, Family):
        return replace(family, likeliest_scale=None)  # which belongs to another fit
    if isinstance(family, str) and family.lower() in _OTHER_NAMES:
        raise OptionError(f"For family={family!r}, write {_OTHER_NAMES[family.lower()]}.")
    if isinstance(family, type) and family.__module__.startswith("statsmodels"):
        raise OptionError(f"family is a class; call it, as in family={family.__name__}().")
    if type(family).__module__.startswith("statsmodels"):
        return _from_statsmodels(family)
    check_choice("family", family, FAMILIES)
    if tau is not None and not (isinstance(tau, numbers.Real) and 0 < float(tau) < 1):
        raise OptionError(f"tau must be a number between 0 and 1; got {tau!r}.")
    kind = FAMILIES[family]
    return Family(family, kind.default_link, kind.default_parameter if tau is None else float(tau))


def _from_statsmodels(family: Any) -> Family:
    classes = {
        name: kind.__name__
        for name, kind in FAMILIES.items()
        if kind.has_distribution and not issubclass(kind, Coupled)
    }
    name = _name_of(family, classes, "family")
    link = _name_of(family.link, {name: link.statsmodels for name, link in LINKS.items()}, "link")
    own = getattr(getattr(family.link, "dbn", None), "name", None)
    if own not in (None, LINKS[link].distribution):
        raise OptionError(f"A {link} link on the distribution {own!r} is not supported.")
    parameter = getattr(family, "alpha", getattr(family, "var_power", None))
    return Family(name, link, None if parameter is None else float(parameter))


def _name_of(instance: object, classes: Mapping[str, str], what: str) -> str:
    names = {value.lower(): key for key, value in classes.items()}
    given = type(instance).__name__
    if given.lower().replace("_", "") not in names:
        raise OptionError(
            f"The {what} {given} is not supported; use {', '.join(classes.values())}."
        )
    return names[given.lower().replace("_", "")]
