"""Which data a command was given, in a form that can be shared and opened again."""

import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from metaderm.config.settings import Settings, assignment, names_file
from metaderm.data.catalog import default_folder
from metaderm.data.dataset import Dataset
from metaderm.data.load import read_dataset
from metaderm.data.options import changed
from metaderm.errors import MetadermError
from metaderm.store.documents import Frozen
from metaderm.text import comma_text, flag, some

# The others may name files or patients.
PUBLIC_OPTIONS = {"head", "tail", "copies", "train_on", "modality", "encoding", "several_labels"}


class DataRequest(Frozen):
    """The `name` of `--dataset`, and the options that read it. A private option's value is None."""

    name: str
    options: dict[str, str | bool | None] = {}

    @property
    def words(self) -> list[str]:
        """For a recorded command, with placeholders for private values."""
        words = ["--dataset", self.name]
        for option, value in self.options.items():
            words += [flag(option), *([] if value is True else [str(value or option.upper())])]
        return words

    def completed(
        self, source: str | Path, data: str | Path | None, given: Mapping[str, Any]
    ) -> dict[str, Any]:
        """Its options with the `given` ones, which must supply the private values. `source` holds it."""
        options = {name: value for name, value in self.options.items() if value is not None} | changed(given)
        # Both kinds of data have a default place.
        found = {"train_data", *options, *["data"] * (data is not None or default_folder(self.name).exists())}
        if lacking := [flag(name) for name in self.options if name not in found]:
            raise MetadermError(
                f"{source} keeps no paths or private values. Give again: {', '.join(lacking)}."
            )
        return options


def open_dataset(
    choice: str | Dataset, data: str | Path | None, options: Mapping[str, Any], unit: str = "image"
) -> tuple[Dataset, DataRequest]:
    """The dataset, and what a result may say of how it was read."""
    options = changed(options)
    if isinstance(choice, Dataset):
        if data or options:
            raise MetadermError(
                f"{some(options or ['data'])} cannot apply to a Dataset that is already loaded."
            )
        return choice, DataRequest(name=choice.name)
    if (choice, unit) == ("milk10k", "case"):  # whose single photos are the dermoscopic ones by default
        options = {"modality": "both"} | options
    shared: dict[str, str | bool | None] = {"data": None} if data else {}
    for name, value in options.items():
        public = (value if isinstance(value, str) else comma_text(value)) if name in PUBLIC_OPTIONS else None
        shared[name] = True if value is True else public
    return read_dataset(choice, data, **options), DataRequest(name=choice, options=shared)


def recorded_command(
    command: str, words: Sequence[str], settings: Settings | None = None, **options: Any
) -> str:
    """`metaderm COMMAND WORDS --option value --set name=value`. A path becomes a placeholder."""
    parts = ["metaderm", *command.split(), *words]
    for name, value in options.items():
        if value is not None and value is not False:
            parts.append(flag(name))
            parts += [] if value is True else [name.upper() if isinstance(value, Path) else str(value)]
    for name, value in (settings or {}).items():
        private = names_file(value) or name.rpartition(".")[2] == "weights"
        parts += ["--set", assignment(name, "FILE" if private else value)]
    return shlex.join(parts)
