"""The gated multi-task network and the 7-point checklist."""
