"""The optimiser loop, the adaptation loop and fitted models."""
