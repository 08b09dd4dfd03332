"""Reading, filtering and writing tables."""
