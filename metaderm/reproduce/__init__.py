"""Published experiments as lists of runs, and reruns of our own records."""
