"""From a solution to bands and tests."""
