"""The benchmark: from a request to jobs, and from each job to its records."""
