"""From terms and a frame to arrays and a frozen specification."""
