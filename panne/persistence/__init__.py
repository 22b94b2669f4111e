"""Model files, which hold a fitted model without its rows and without any code."""
