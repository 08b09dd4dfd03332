"""What older model files need in order to mean today what they meant when they were written."""

import re
from typing import Any

# Before `portable` had these settings, it did what they do at zero.
_PLAIN_PORTABLE = {"spread_weight": 0.0, "noise_share": 0.0}
# Settings that are newer than format 1, each at the value that was then built in.
FORMAT_1_SETTINGS = {
    "input_colors": "raw",
    "filter_mean": 1.0,
    "train_crop": 1.0,
    "contrast_weight": 0.0,
    "adapt_layers": "all",
    **_PLAIN_PORTABLE,
}
# How the names of tensors began before format 3, and how they begin now.
_NAMES = {r"(network\.|fitted\.)?heads?\.": r"\1classifier.", r"fitted\.body\.": "fitted.encoder."}
_CHECKLIST_NAMES = {r"(network\.)?encoder\.(?=convs|readings|mean|deviation)": r"\1encoder.network."}


def migrated_model(tensors: dict[str, Any], header: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """A model file's tensors and header in today's format."""
    found = header.pop("format")
    if found < 2 and "settings" in header:
        header["settings"] = FORMAT_1_SETTINGS | header["settings"]
    if header.get("learner") == "portable":
        header["settings"] = _PLAIN_PORTABLE | header["settings"]
    if found < 3:
        # A checkpoint has no kind.
        renamed = _NAMES | (_CHECKLIST_NAMES if header.get("kind", "checklist") == "checklist" else {})
        for old, new in renamed.items():
            tensors = {re.sub(f"^{old}", new, name): tensor for name, tensor in tensors.items()}
        if support := header.pop("support", None):
            tensors["reference"] = tensors.pop("support")
            tensors["reference_groups"] = tensors["reference"].new_tensor(support["groups"]).long()
            header |= {"support_names": support["images"], "support_labels": support["labels"]}
            header["plain"] = support["plain"]
        if "tasks" in header:
            header["columns"] = header.pop("tasks")
    return tensors, header
