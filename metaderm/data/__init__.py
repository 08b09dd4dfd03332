"""Datasets: a table of images, and their pixels decoded once."""
