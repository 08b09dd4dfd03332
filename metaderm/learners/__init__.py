"""The few-shot model, and one file for each method."""
