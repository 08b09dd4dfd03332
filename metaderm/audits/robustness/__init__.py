"""Accuracy on worse photographs."""
