"""What stored files need in order to mean today what they meant when they were written."""

from typing import Any

# Settings that are newer than format 1, each at the value that was then built in.
FORMAT_1_SETTINGS = {
    "input_colors": "raw",
    "filter_mean": 1.0,
    "train_crop": 1.0,
    "contrast_weight": 0.0,
    "adapt_layers": "all",
}


def migrated_model(description: dict[str, Any]) -> dict[str, Any]:
    """A model file's description in format 2, which writes out the settings that format 1 left unsaid."""
    if description["format"] == 1 and "settings" in description:
        description = description | {"settings": FORMAT_1_SETTINGS | description["settings"]}
    return description | {"format": 2}
