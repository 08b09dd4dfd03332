"""Tables and plots. Draws records; computes no scores."""
