"""The names in a model file, and the classes and attributes that they stand for.

The tags and keys belong to the format: changing one takes a new `FORMAT` and a migration. A class
or an attribute can be renamed freely, by changing only the Python side of its entry.
"""

from typing import Any, NamedTuple

from panne.design.arrays import Grouping, Term
from panne.design.follow_up import FollowUp
from panne.design.grouped import GroupSpec
from panne.design.spec import ClassLabels, Range, Spec, Variable
from panne.engines.bases.additive import Additive
from panne.engines.bases.chain import Chain
from panne.engines.bases.field import Field, Rotation
from panne.engines.bases.gaps import Gapped
from panne.engines.bases.groups import GroupFunctions
from panne.engines.bases.kernel import Kernel
from panne.engines.bases.levels import Levels
from panne.engines.bases.nodes import Nodes
from panne.engines.bases.pair import Pair, Profiles
from panne.engines.bases.surface import Surface
from panne.engines.classic import ClassicOptions
from panne.engines.groupsam import GroupSAMOptions
from panne.engines.noise import NoiseModel
from panne.engines.posterior import EffectErrors, Loadings, Posterior, VarianceErrors
from panne.engines.random import RandomEffect
from panne.engines.solution import Component, Solution
from panne.estimation import Call
from panne.families import Family
from panne.families.joint import Parameter
from panne.model.coverage import Coverage
from panne.model.fitted import Record
from panne.options import PanneOptions
from panne.predictors import JointFit

FORMAT = 3


class RecordType(NamedTuple):
    """A dataclass, and the name of its attribute for each key of a record, in the file's order."""

    python_class: Any
    attributes: dict[str, str]


def _define_record(python_class: type, keys: str, **renamed: str) -> RecordType:
    """Map each of the space-separated `keys` to the attribute in `renamed`, or else to its name."""
    return RecordType(python_class, {key: renamed.get(key, key) for key in keys.split()})


#: By tag, the records that may be a term's basis.
BASIS_TYPES = {
    "Nodes": _define_record(
        Nodes, "kinds centers widths minimum maximum lower upper period continues"
    ),
    "Levels": _define_record(Levels, "count"),
    "Surface": _define_record(Surface, "first second first_means second_means pairs"),
    "Kernel": _define_record(Kernel, "kind landmarks bandwidth levels centers scales lower upper"),
    "Additive": _define_record(Additive, "parts"),
    "Chain": _define_record(Chain, "first second count"),
    "Field": _define_record(Field, "axes factors turn", turn="rotation"),
    "Pair": _define_record(Pair, "first second pairs"),
    "Gapped": _define_record(Gapped, "known means"),
}
#: By tag, all records. A file can build no other class.
RECORD_TYPES = BASIS_TYPES | {
    # The call
    "Record": _define_record(
        Record,
        "call spec solution path chosen step rows_dropped rows_weightless rows_wild",
        rows_wild="outlier_count",
    ),
    "JointFit": _define_record(
        JointFit, "call names edf loglikelihood null_loglikelihood converged notes"
    ),
    "Call": _define_record(
        Call,
        "formula method family weights criterion interactions groups functions options scale "
        "outliers cluster missing formulas taus",
    ),
    "Family": _define_record(Family, "name link parameter scale likeliest_scale"),
    "Parameter": _define_record(Parameter, "name link parameter scale likeliest_scale"),
    "PanneOptions": _define_record(
        PanneOptions, "complete_search place_nodes refine max_iterations folds seed autocorrelation"
    ),
    "ClassicOptions": _define_record(
        ClassicOptions,
        "nodes lambdas complete_search patience initialization random_sd seed tolerance "
        "max_iterations",
    ),
    "GroupSAMOptions": _define_record(
        GroupSAMOptions,
        "kernel bandwidth tau mu lambdas entry_level max_iterations tolerance kernel_tolerance "
        "max_rank folds seed",
    ),
    # The design
    "Spec": _define_record(
        Spec,
        "formula role outcome labels terms variables ordinary_names ordinary_terms "
        "ordinary_variables ordinary_blocks offsets sources learned weights_name functions ranges "
        "grouped follow_up",
    ),
    "Variable": _define_record(
        Variable, "label expression kind levels zone width keeps_gaps gap_rows"
    ),
    "ClassLabels": _define_record(ClassLabels, "values dtype positions ordered"),
    "Term": _define_record(
        Term,
        "label columns levels by by_level degree select period shape df max_df kind by_center "
        "has_gaps has_gap_level skips_gaps owner",
    ),
    "Range": _define_record(Range, "low high gaps"),
    "GroupSpec": _define_record(GroupSpec, "term written factors variables blocks"),
    "Grouping": _define_record(Grouping, "kind label group names is_pure"),
    "FollowUp": _define_record(FollowUp, "label times strata censored"),
    "Coverage": _define_record(Coverage, "lower upper core counts"),
    # The fit
    "Solution": _define_record(
        Solution,
        "family coefficients components posterior nobs edf scale deviance null_deviance "
        "loglikelihood bic converged notes details noise random",
    ),
    "Component": _define_record(
        Component,
        "status basis weights means edf note omitted_variance variances evidence drift spread "
        "gap_fit",
    ),
    "Posterior": _define_record(Posterior, "root terms effects unsure"),
    "Loadings": _define_record(Loadings, "columns shared own group"),
    "NoiseModel": _define_record(NoiseModel, "ordinary level inputs components scores quantiles"),
    "RandomEffect": _define_record(
        RandomEffect,
        "term functions keys weights covariance names deviations correlations step ends",
    ),
    "GroupFunctions": _define_record(GroupFunctions, "transform span"),
    "EffectErrors": _define_record(EffectErrors, "first shared values columns starts width"),
    "VarianceErrors": _define_record(VarianceErrors, "directions changes common"),
    # Parts of bases
    "Turn": _define_record(Rotation, "origin directions"),
    "Profiles": _define_record(Profiles, "knots values"),
}

#: For each key of a file's ``statistics``, the attribute of `FittedModel`.
STATISTICS = {
    "coverage": "coverage",
    "importance": "importance",
    "tests": "tests",
    "ordinary_means": "ordinary_means",
    "typical": "typical",
    "baseline": "baseline",
}
