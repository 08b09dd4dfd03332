"""The record of an audit or of a whole-dataset training. It holds no paths, file names or patient ids."""

import re
from contextlib import suppress
from pathlib import Path
from typing import Any

import metaderm
from metaderm.results.exhibits import Section, Value
from metaderm.store.documents import DamagedRecord, read_document, write_document


class Study(Section):
    """Headline figures by name in `values`, and everything else as exhibits."""

    format: int = 1
    kind: str  # the command's name: taxonomy, checklist, segmenter, skin-tone, robustness, ood or explain
    key: str  # of everything that decides it
    version: str = metaderm.__version__
    command: str
    made_with: str = ""  # the command of the model that it examines
    dataset: str
    caveats: tuple[str, ...]
    settings: dict[str, Any]
    seed: int = 0
    device: str = "cpu"
    seconds: float
    models: tuple[str, ...] = ()  # keys of those that it trained: the one to use, then one for each fold
    values: dict[str, Value]

    @property
    def name(self) -> str:
        return study_name(self.kind, self.dataset, self.key)


def study_name(kind: str, dataset: str, key: str) -> str:
    return "-".join([kind, re.sub(r"[^\w.]+", "_", dataset)[:40], key[:12]])


def study_path(out: Path, name: str) -> Path:
    return out / "studies" / f"{name}.json"


def write_study(study: Study, out: Path) -> Study:
    """A repeat finds its models in the store, so the study keeps the time of the run that made them."""
    path = study_path(out, study.name)
    with suppress(FileNotFoundError, DamagedRecord):
        study = study.model_copy(update={"seconds": max(study.seconds, read_study(path).seconds)})
    content = study.model_dump(mode="json")
    content["exhibits"] = content.pop("exhibits")  # the bulk comes last
    write_document(content, path)
    return study


def read_study(path: str | Path) -> Study:
    return read_document(path, Study)
