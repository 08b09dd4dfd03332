"""The classifier over a tree of diseases."""
