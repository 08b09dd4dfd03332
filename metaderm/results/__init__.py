"""Records and studies: what was run, what it found, and how older files are read."""
