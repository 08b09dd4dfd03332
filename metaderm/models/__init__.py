"""`Model`, and the models that learn from a whole dataset."""
