"""Statements that hold for every model, checked over a matrix of features: docs/invariants.md."""
