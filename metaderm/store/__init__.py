"""Keys, locks and atomic files. Knows nothing of skin or networks."""
