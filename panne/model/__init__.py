"""A fitted model, and the arrays and tables that are computed from it. No printing."""
