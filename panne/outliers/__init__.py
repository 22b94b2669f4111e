"""Finding the responses that are too wild to belong to the data."""

from panne.outliers.residuals import wild_residuals
from panne.outliers.responses import wild_responses

__all__ = ["wild_residuals", "wild_responses"]
