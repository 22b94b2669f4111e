"""The default engine: B-spline nodes at many scales, under priors that the data choose."""

from panne.engines.default.gaps import likely_pairs, run, term_tests

__all__ = ["likely_pairs", "run", "term_tests"]
