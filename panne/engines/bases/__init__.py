"""The sets of functions that components are built from."""
