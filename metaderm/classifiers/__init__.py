"""Classifiers of a whole dataset: the taxonomy classifier and the gated multi-task network."""
