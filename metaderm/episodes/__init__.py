"""The head/tail split, protocols and the sampler. Integer arrays only: no pixels, no torch."""
