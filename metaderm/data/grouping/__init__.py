"""Which images show one lesion or patient, and so must stay on one side of a split."""
