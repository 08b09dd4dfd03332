"""What every command starts with: its dataset and folder, and the words that record how it was called."""

import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from metaderm.config.settings import Settings, assignment, names_file
from metaderm.data.catalog import default_folder
from metaderm.data.dataset import Dataset
from metaderm.data.load import load_dataset
from metaderm.data.options import DataOptions, changed
from metaderm.errors import MetadermError
from metaderm.text import comma_text, some

PUBLIC_OPTIONS = {"head", "tail", "copies", "train_on", "modality"}  # the others may name files or patients


def open_dataset(
    choice: str | Dataset, data: str | Path | None, options: Mapping[str, Any]
) -> tuple[Dataset, tuple[str, ...]]:
    """The dataset, and the words that name it in a recorded command, with placeholders for private values."""
    options = changed(options)
    if isinstance(choice, Dataset):
        if data or options:
            raise MetadermError(
                f"{some(options or ['data'])} cannot apply to a Dataset that is already loaded."
            )
        return choice, ("--dataset", choice.name)
    loaded = load_dataset(choice, data, **options)
    words = ["--dataset", choice] + ["--data", "DATA"] * bool(data)
    for name, value in options.items():
        words.append(f"--{name.replace('_', '-')}")
        if name in PUBLIC_OPTIONS:
            words.append(value if isinstance(value, str) else comma_text(value))
        elif value is not True:
            words.append(name.upper())
    return loaded, tuple(words)


def default_preset(dataset: Dataset) -> str:
    return "quick" if dataset.name == "demo" else "standard"


def out_folder(out: str | Path) -> Path:
    """Made at once: a folder that cannot be written should stop the work before it starts."""
    folder = Path(out).expanduser().absolute()
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def recorded_command(
    command: str, words: Sequence[str], settings: Settings | None = None, **options: Any
) -> str:
    """`metaderm COMMAND WORDS --option value --set name=value`. A path becomes a placeholder."""
    parts = ["metaderm", *command.split(), *words]
    for name, value in options.items():
        if value is not None and value is not False:
            parts.append(f"--{name.replace('_', '-')}")
            parts += [] if value is True else [name.upper() if isinstance(value, Path) else str(value)]
    for name, value in (settings or {}).items():
        parts += [
            "--set",
            assignment(name, "FILE" if names_file(value) or name.rpartition(".")[2] == "weights" else value),
        ]
    return shlex.join(parts)


def recorded_dataset(
    command: str, source: str | Path, data: str | Path | None, given: Mapping[str, Any]
) -> tuple[str, dict[str, Any]]:
    """The dataset's name and options in a recorded command, which is read but never run. `given` ones win."""
    try:
        words = shlex.split(command)
        name = words[words.index("--dataset") + 1]
    except (ValueError, IndexError) as error:
        raise MetadermError(f"{source} is damaged: its command cannot be read ({error}).") from error
    options = changed(given)
    private = ["--data"] * ("--data" in words and data is None and not default_folder(name).exists())
    for word, value in zip(words, [*words[1:], ""], strict=True):
        option = word.removeprefix("--").replace("-", "_")
        if not word.startswith("--") or option in options or option not in DataOptions.__dataclass_fields__:
            continue
        if option in PUBLIC_OPTIONS or option == "skip_bad_images":
            options[option] = value if option in PUBLIC_OPTIONS else True
        elif option != "train_data":  # like --data, it has a default place
            private.append(word)
    if private:
        raise MetadermError(f"{source} keeps no paths or private values. Give again: {', '.join(private)}.")
    return name, options
