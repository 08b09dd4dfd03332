"""Presets, records, and where jobs run."""
