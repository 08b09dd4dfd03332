"""One file per source. Each only builds the dataset's table."""
