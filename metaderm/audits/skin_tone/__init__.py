"""Skin tone, and for whom a model fails."""
