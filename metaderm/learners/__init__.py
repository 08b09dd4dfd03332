"""One file per few-shot method."""
