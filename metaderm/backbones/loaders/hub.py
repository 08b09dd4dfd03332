"""Models' files, from the Hugging Face hub or a folder, and what identifies them."""

import json
from pathlib import Path
from typing import Any

from huggingface_hub import hf_hub_download, try_to_load_from_cache
from huggingface_hub.errors import EntryNotFoundError, HfHubHTTPError, HFValidationError

from metaderm.errors import MetadermError
from metaderm.store.hashes import file_hashes
from metaderm.store.keys import content_key

MODEL_FILES = (".json", ".txt", ".model", ".safetensors", ".bin", ".pt", ".pth", ".tar")


def cached_file(name: str, *files: str) -> Path | None:
    """The first of these files of `REPOSITORY[@REVISION]` that this machine has downloaded."""
    repository, _, revision = name.partition("@")
    found = (try_to_load_from_cache(repository, file, revision=revision or None) for file in files)
    return next((Path(path) for path in found if isinstance(path, str)), None)


def hub_file(name: str, *files: str) -> Path:
    """The first of these files that `REPOSITORY[@REVISION]` has. Its folder is named for its commit.

    A downloaded copy wins over a newer one on the hub, so that results do not change unasked.
    """
    repository, _, revision = name.partition("@")
    try:
        if found := cached_file(name, *files):
            return found
        for file in files[:-1]:
            try:
                return Path(hf_hub_download(repository, file, revision=revision or None))
            except EntryNotFoundError:
                continue
        return Path(hf_hub_download(repository, files[-1], revision=revision or None))
    except HFValidationError as error:
        raise MetadermError(f"{name} is neither a folder nor the name of a model on the hub.") from error
    except (OSError, EntryNotFoundError, HfHubHTTPError) as error:
        raise download_failed(f"{files[0]} of {name}", error) from error


def hub_sibling(name: str, config: Path, *files: str) -> Path:
    """Like `hub_file`, from the same commit as `config`."""
    return hub_file(f"{name.partition('@')[0]}@{config.parent.name}", *files)


def download_failed(what: str, error: Exception) -> MetadermError:
    cause = str(error).strip().partition("\n")[0]
    return MetadermError(
        f"Could not get {what} from huggingface.co ({cause}). Check the name, and log in with "
        "`hf auth login` if the model has terms to accept. Without a network, copy the Hugging Face cache "
        "of a machine that has run it, or name a local folder or file of weights."
    )


def load_failed(what: str, error: Exception) -> MetadermError:
    if "trust_remote_code" in str(error):
        return MetadermError(
            f"{what} needs code of its own, and metaderm runs no code that comes with a model."
        )
    cause = str(error).strip().partition("\n")[0]
    return MetadermError(f"Could not load {what}: {cause}")


def folder_file(folder: Path, *files: str) -> Path:
    """The first of these files that the folder has."""
    if found := next((folder / file for file in files if (folder / file).is_file()), None):
        return found
    raise MetadermError(f"{folder} is not a saved model of this kind: it has no {' or '.join(files)}.")


def read_config(file: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(file.read_bytes()))
    except (ValueError, TypeError) as error:
        raise MetadermError(f"{file} is not a model's configuration in JSON: {error}.") from error


def folder_hash(folder: Path) -> str:
    """Of a saved model's weights, settings and vocabulary."""
    if not folder.is_dir():
        raise MetadermError(f"There is no folder {folder}.")
    files = sorted(file for file in folder.iterdir() if file.suffix in MODEL_FILES and file.is_file())
    hashes = file_hashes([str(file) for file in files])
    return content_key({file.name: str(value) for file, value in zip(files, hashes, strict=True)})
