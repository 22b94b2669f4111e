"""Newton's method, and the update of the priors. Nothing here knows a family or a kind of term."""
