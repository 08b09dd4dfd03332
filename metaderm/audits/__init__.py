"""Checks of datasets and models."""
