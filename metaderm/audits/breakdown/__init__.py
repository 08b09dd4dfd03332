"""For whom a model fails: its saved predictions, broken down by any attribute."""
