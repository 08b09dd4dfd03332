"""What classes are called in words, for models that read text."""

import re
from collections.abc import Sequence
from pathlib import Path

from metaderm.data.tables.files import read_table
from metaderm.errors import MetadermError
from metaderm.progress import note
from metaderm.text import folded, some

MAX_PROMPTS = 10_000
# Codes and catalogue forms in the built-in datasets. The table is model-labelled from their documentation.
_READABLE = {
    "actinic keratosis": ("ACK", "AK", "Solar or actinic keratosis"),
    "actinic keratosis or intraepithelial carcinoma": ("AKIEC",),
    "basal cell carcinoma": ("BCC",),
    "benign keratosis": ("BKL",),
    "Bowen's disease": ("Squamous cell carcinoma in situ, Bowens disease",),
    "dermatofibroma": ("DF",),
    "inflammatory skin disease": ("Inflammatory or infectious diseases",),
    "invasive melanoma": ("Melanoma Invasive",),
    "melanocytic nevus": ("NV", "NEV"),
    "melanoma": ("MEL",),
    "seborrheic keratosis": ("SEK", "SK"),
    "squamous cell carcinoma": ("SCC",),
    "superficial spreading melanoma": ("superficial spreading melanoma ssm",),
    "vascular lesion": ("VASC",),
}
_BY_LABEL = {folded(label): name for name, labels in _READABLE.items() for label in labels}
_CODE = re.compile(r"(?i)(class|label|type|group|[a-z]{0,2})[\W\d]*")  # such as 3, c1 or class 2


def readable_name(label: str) -> str:
    """A label in words: "BCC" is "basal cell carcinoma", and "Nevus, NOS, Dermal" is "dermal nevus"."""
    words = " ".join(label.replace("_", " ").split())
    if name := _BY_LABEL.get(folded(label)):
        return name
    if _CODE.fullmatch(words):
        raise MetadermError(
            f"The class {label!r} has no name that a text model could read. "
            "Give a table with the columns label and name as --set names=FILE."
        )
    parts = [words] if "(" in words else words.split(", ")
    return " ".join(part for part in reversed(parts) if part != "NOS").lower()


def _given(path: Path, templates: Sequence[str], encoding: str | None) -> dict[str, list[str]]:
    table = read_table(path, ("label",), ("name", "prompt"), encoding=encoding).reindex(
        columns=["label", "name", "prompt"], fill_value=""
    )
    if len(table) > MAX_PROMPTS:
        raise MetadermError(f"{path} has {len(table):,} rows, and the limit is {MAX_PROMPTS:,}.")
    prompts: dict[str, list[str]] = {}
    for row, label, name, prompt in table.itertuples():
        if not (label and (name or prompt)):
            raise MetadermError(f"{path}, row {row}: each row needs a label, and a name or a prompt.")
        name = name or (readable_name(label) if "{}" in prompt else "")
        filled = [template.replace("{}", name) for template in ([prompt] if prompt else templates)]
        prompts.setdefault(folded(label), []).extend(filled)
    return prompts


def class_prompts(
    labels: Sequence[str], templates: Sequence[str], table: Path | None, encoding: str | None = None
) -> dict[str, list[str]]:
    """The sentences that describe each class.

    Args:
        labels: The classes.
        templates: Sentences with {} where a class's name goes.
        table: A user's file with the column `label`, and `name` or `prompt`. A class may have several rows.
        encoding: Of that file, if it is not UTF-8.
    """
    given = _given(table, templates, encoding) if table else {}
    return {
        label: given.get(folded(label)) or [text.replace("{}", readable_name(label)) for text in templates]
        for label in labels
    }


def note_unlisted(labels: Sequence[str], table: Path, encoding: str | None) -> None:
    """A misspelt label must not pass unseen."""
    listed = _given(table, (), encoding)
    if unlisted := [label for label in labels if folded(label) not in listed]:
        note(f"{table} has no row for these classes, so their labels name them: {some(unlisted, 20)}.")
