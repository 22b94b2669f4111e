"""The family axis: each registered family, and a response drawn from what it declares."""

from dataclasses import dataclass
from functools import cache

import numpy as np
from scipy.special import logit, ndtri

from panne.families import FAMILIES, resolve_family
from panne.families.distributions import DISTRIBUTIONS, Multinomial
from panne.families.joint import Joint

DISPERSION = 0.2


@dataclass(frozen=True)
class ResponseModel:
    """A family, with the parameter that has a second formula, or with a list of quantiles."""

    name: str
    second_parameter: str | None = None
    tau: tuple[float, ...] | None = None

    @property
    def family(self):
        return resolve_family(self.name)

    @property
    def role(self):
        """One of "numeric", "survival", "grades" and "categories"."""
        return getattr(self.family, "role", "numeric")

    @property
    def has_labels(self):
        return self.family.is_binary or self.role == "categories"

    @property
    def is_discrete(self):
        return self.family.has_distribution and self.family.measure != "density"

    @property
    def is_joint(self):
        """Whether one likelihood has several linear predictors."""
        return bool(self.second_parameter) or isinstance(self.family, Joint)

    @property
    def has_one_predictor(self):
        return not (self.is_joint or self.tau)

    @property
    def is_glm(self):
        """Whether the model has one predictor, and neither a baseline nor thresholds."""
        return self.has_one_predictor and self.role == "numeric"

    @property
    def left_side(self):
        return "Surv(y, event)" if self.role == "survival" else "y"

    def draw_columns(self, eta, z, rng):
        """Return the response columns at the linear predictor `eta`, by inverting the cdf.

        A second formula's parameter depends on the column `z`.
        """
        family, uniform = self.family, rng.uniform(0.001, 0.999, len(eta))
        if self.role == "survival":
            # Whole numbers, so that times are tied.
            time = np.ceil(-10 * np.log(uniform) * np.exp(-eta))
            censoring_time = rng.integers(5, 60, len(eta))
            return {"y": np.minimum(time, censoring_time), "event": 1.0 * (time <= censoring_time)}
        if self.role == "grades":
            y = np.digitize(2 * eta + logit(uniform), [-1.5, 0.0, 1.5])
        elif self.role == "categories":
            y = Multinomial([0 * eta, eta + 0.3, 2 * eta]).quantile(uniform)
        elif self.is_joint:
            distribution = DISTRIBUTIONS[self.name]
            pilot = distribution([0 * eta] * len(distribution.links)).quantile(uniform)
            constants = distribution.start(pilot, np.ones(len(eta)))[2:]
            second = -1.2 + 0.3 * z * bool(self.second_parameter)
            y = distribution([eta + self.is_discrete, second, *constants]).quantile(uniform)
        elif family.has_distribution and not family.is_normal:
            # A discrete response has less information, so it gets a stronger signal.
            mean = family.mean(2 * eta if family.is_binary else eta + self.is_discrete)
            variance = family.variance(mean) * (DISPERSION if family.has_scale else 1.0)
            y = family.law(mean, variance, np.ones(len(eta))).quantile(uniform)
        else:
            y = eta + np.sqrt(DISPERSION) * ndtri(uniform)
        return {"y": np.asarray(y, float)}


def list_response_models():
    """Return the values of the family axis by name, such as "poisson" and "poisson+zero"."""
    models = {}
    for name, family in FAMILIES.items():
        models[name] = ResponseModel(name)
        if family.parameter_name == "tau":
            models[f"{name}+list"] = ResponseModel(name, tau=(0.3, 0.7))
        if name in DISTRIBUTIONS and not issubclass(family, Joint):
            parameter = list(DISTRIBUTIONS[name].links)[1]
            models[f"{name}+{parameter}"] = ResponseModel(name, parameter)
    return models


@cache
def get_response_model(value):
    return list_response_models()[value]
