"""The checks that fail until the core is redesigned. Each is a strict xfail in the tests."""

from typing import NamedTuple

from tests.invariants.matrix import Not, Pattern


class KnownFailure(NamedTuple):
    """The names of checks, the combinations in which they fail, and the cause."""

    checks: tuple[str, ...]
    patterns: tuple[Pattern, ...]
    reason: str


def parse_patterns(*texts):
    return tuple(map(Pattern.parse, texts))


EVERY_COMBINATION = (Pattern(),)
#: The combinations in which the default engine has a term to select.
WITH_SELECTION = (
    Pattern(engine="panne", term=Not("parametric")),
    Pattern(engine="panne", curve=Not("absent")),
    Pattern(dependence="random_curve"),
)

KNOWN_FAILURES = (
    KnownFailure(
        ("representation", "sign"),
        parse_patterns("multinomial,sam,Pair,plain,additive,independent,sampling,complete,lazy"),
        "A classifier's folds follow the sorted columns, and its ties the order of the terms.",
    ),
    KnownFailure(
        ("sign",),
        parse_patterns(
            "inverse_gaussian,panne,Surface,shape,additive,slope,unweighted,drop,polars",
        ),
        "The search for nodes is not symmetric, so a mirrored variable can reach another optimum.",
    ),
    KnownFailure(
        ("counts", "trials"),
        (*WITH_SELECTION, Pattern(dependence=Not("independent")), Pattern(engine=Not("panne"))),
        "Weights have no declared meaning: priors, dispersion and folds count the table's rows.",
    ),
    KnownFailure(
        ("line_as_curve",),
        EVERY_COMBINATION,
        "s(z, df=1) is a shrunk term, and a formula with s() terms gets another estimator.",
    ),
    KnownFailure(
        ("two_classes", "constant_sigma"),
        EVERY_COMBINATION,
        "Models with several predictors have a separate search, priors and covariance.",
    ),
    KnownFailure(
        ("level_difference",),
        (Pattern(dependence="nested"),),
        "marginal_effects holds the random effects of g:f fixed, and omits their variance.",
    ),
    KnownFailure(
        ("slope_draws",),
        parse_patterns("poisson,panne,Pair,df,auto,cluster,counts,drop,polars"),
        "Under cluster=, each estimand has its own degrees of freedom, but draws use one for all.",
    ),
    KnownFailure(
        ("curve_draws",),
        (Pattern(curve=("plain", "shape")),),
        "contrast adds the variance of undetected curvature to the posterior, and draws do not.",
    ),
    KnownFailure(
        ("chosen_path_row",),
        (
            *WITH_SELECTION,
            Pattern(engine="groupsam", curve="plain"),
            Pattern(engine="groupsam", term=("Curve", "Pair", "Surface")),
        ),
        "path describes the model before it is refined, or rewritten on landmarks.",
    ),
    KnownFailure(
        ("period", "period_draws"),
        (Pattern(term=("Field", "Pair", "Surface")), Pattern(search="auto")),
        "A pair or a surface does not inherit the period of its variable.",
    ),
    KnownFailure(
        ("shape",),
        (Pattern(term="Surface"),),
        "s(x, v) does not inherit the shape of s(x).",
    ),
    KnownFailure(
        ("shape_draws",),
        EVERY_COMBINATION,
        "The shape constrains the posterior mode, but the draws are unconstrained normal ones.",
    ),
    KnownFailure(
        ("df",),
        (Pattern(family="multinomial"),),
        "df= is calibrated for one class given the others, not in the joint posterior.",
    ),
    KnownFailure(
        ("empty_cell",),
        EVERY_COMBINATION,
        "An aliased coefficient counts as 0 in a contrast; estimability is not tested.",
    ),
    KnownFailure(
        ("survival_after_follow_up",),
        EVERY_COMBINATION,
        "The baseline hazard is held constant after the last event.",
    ),
    KnownFailure(
        ("irrelevant_term_near_separation",),
        parse_patterns("binomial,panne,parametric,absent,additive,intercept,unweighted,drop,arrow"),
        "With s() terms, a binary mixed model gets another version of Laplace's approximation.",
    ),
    KnownFailure(
        ("continuity_at_ties",),
        (Pattern(engine="panne"),),
        "The effect of a repeated value applies at exactly that value, and no plot grid shows it.",
    ),
)


def find_known_failure(name, combination):
    """Return the entry that expects the check `name` to fail in `combination`, or None."""
    for failure in KNOWN_FAILURES:
        if name in failure.checks and any(p.matches(combination) for p in failure.patterns):
            return failure
    return None
