"""Distributions with a linear predictor for each parameter. Each is one small class."""

from panne.families.distributions.beta import Beta
from panne.families.distributions.distribution import Distribution
from panne.families.distributions.gamma import Gamma
from panne.families.distributions.inflated import InflatedNegativeBinomial, InflatedPoisson
from panne.families.distributions.multinomial import Multinomial
from panne.families.distributions.normal import Normal
from panne.families.distributions.shash import Shash
from panne.families.distributions.student import Student

__all__ = ["DISTRIBUTIONS", "Distribution", "Multinomial"]

DISTRIBUTIONS: dict[str, type[Distribution]] = {
    "gaussian": Normal,
    "gamma": Gamma,
    "student": Student,
    "shash": Shash,
    "beta": Beta,
    "poisson": InflatedPoisson,
    "negative_binomial": InflatedNegativeBinomial,
    "multinomial": Multinomial,
}
