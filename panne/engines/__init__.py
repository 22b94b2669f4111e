"""From arrays to a frozen solution and its path."""
