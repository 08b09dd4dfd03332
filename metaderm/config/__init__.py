"""Settings and their bounds, presets, and the classes that users plug in."""
