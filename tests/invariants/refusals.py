"""The combinations that `fit` refuses. Any other must fit, and each of these must be refused."""

from typing import NamedTuple

from tests.invariants.matrix import CLASSIFIERS, Families, Not, Pattern


class Refusal(NamedTuple):
    """Combinations that raise a `PanneError`, whose text matches the regex `message`."""

    pattern: Pattern
    message: str
    reason: str


OTHER_ENGINES = Not("panne")
RANDOM_EFFECTS = Not("independent", "cluster")

REFUSALS = (
    Refusal(
        Pattern(engine="panne-classic", family=Not("gaussian")),
        'only the gaussian family|needs method="panne"',
        "The published algorithm is least squares.",
    ),
    Refusal(
        Pattern(engine=CLASSIFIERS, family=Families(lambda model: not model.has_labels)),
        'takes no family|needs method="panne"|class',
        "A classifier needs class labels.",
    ),
    Refusal(
        Pattern(engine="panne-classic", term=Not("Curve", "parametric")),
        "does not support",
        "The published algorithm has only curves in one number.",
    ),
    Refusal(
        Pattern(engine=CLASSIFIERS, term=Not("Curve", "Factor", "Surface", "Pair", "parametric")),
        "does not support",
        "A classifier's only term is a group of variables.",
    ),
    Refusal(
        Pattern(engine=OTHER_ENGINES, curve=Not("plain", "absent")),
        "does not support",
        "Only the default engine has period=, shape=, df= and by=.",
    ),
    Refusal(
        Pattern(engine=OTHER_ENGINES, dependence=Not("independent")),
        'needs method="panne"',
        "Only the default engine models dependent rows.",
    ),
    Refusal(
        Pattern(engine=OTHER_ENGINES, search="auto"),
        'needs method="panne"',
        "Only the default engine searches for pairs.",
    ),
    Refusal(
        Pattern(engine=OTHER_ENGINES, missing="keep"),
        'needs method="panne"',
        "Only the default engine has an effect for a missing value.",
    ),
    Refusal(
        Pattern(engine=OTHER_ENGINES, library="dask"),
        'needs method="panne"',
        "Only the default engine works from sums over partitions.",
    ),
    Refusal(
        Pattern(family=Families(lambda model: not model.is_glm), dependence=Not("independent")),
        "is not available for|needs a likelihood",
        "Random effects and clusters need one predictor, without a baseline or thresholds.",
    ),
    Refusal(
        Pattern(family="quantile", dependence=RANDOM_EFFECTS),
        "needs a likelihood",
        "The check loss is no likelihood, so random effects cannot be integrated out.",
    ),
    Refusal(
        Pattern(family=Families(lambda model: not (model.is_glm or model.tau)), library="dask"),
        "needs all rows at once",
        "These likelihoods are not computed from sums over partitions.",
    ),
    Refusal(
        Pattern(family=Families(lambda model: model.is_joint), search="auto"),
        "interactions= is not available",
        "The search for pairs works on the residuals of one predictor.",
    ),
    Refusal(
        Pattern(curve="shape", term=("Field", "Pair")),
        "would keep the model from being increasing",
        "An unconstrained term in the same variable would undo the shape.",
    ),
    Refusal(
        Pattern(term="OrderedFactor", library=("polars", "lazy")),
        "have no order",
        "polars cannot mark a factor as ordered, so the formula must: s(ordered(o), shape=...).",
    ),
    Refusal(
        Pattern(library="dask", weights="array"),
        "column",
        "An array cannot be matched to the rows of partitions.",
    ),
)
REFUSED_PATTERNS = [refusal.pattern for refusal in REFUSALS]
