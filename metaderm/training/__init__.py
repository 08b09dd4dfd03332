"""The optimiser loop, the adaptation loop, and what they are fed."""
