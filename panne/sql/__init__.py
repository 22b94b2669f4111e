"""A fitted regression as one SQL expression."""

from panne.sql.prediction import to_sql

__all__ = ["to_sql"]
