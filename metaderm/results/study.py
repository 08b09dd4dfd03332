"""The result of an audit, a whole-dataset training or a reproduction."""

import re
from contextlib import suppress
from pathlib import Path

from metaderm.results.exhibits import Section
from metaderm.results.migrations import migrated_study
from metaderm.results.run import Result
from metaderm.scoring.value import Value
from metaderm.store.documents import DamagedRecord, read_document, write_document
from metaderm.store.layout import study_path


class Study(Section, Result):
    """Headline figures by name in `values`, and everything else as exhibits.

    The `models` of a training are the one to use, and then one for each fold.
    """

    format: int = 2
    kind: str  # the command's last word, such as taxonomy, breakdown, skin-tone or explain
    made_with: str = ""  # the command of the model that it examines
    seconds: float
    values: dict[str, Value]

    def __repr__(self) -> str:
        return f"<Study {self.title!r}: {len(self.values)} values>"

    __str__ = __repr__

    @property
    def name(self) -> str:
        return "-".join([self.kind, re.sub(r"[^\w.]+", "_", self.dataset)[:40], self.key[:12]])


def write_study(study: Study, out: Path) -> Study:
    """A repeat finds its models in the store, so the study keeps the time of the run that made them."""
    path = study_path(out, study.name)
    with suppress(FileNotFoundError, DamagedRecord):
        study = study.model_copy(update={"seconds": max(study.seconds, read_study(path).seconds)})
    content = study.model_dump(mode="json")
    content["exhibits"] = content.pop("exhibits")  # the bulk comes last
    write_document(content, path)
    return study.at(path)


def read_study(path: str | Path) -> Study:
    """Open a study's JSON file, of this or any earlier format.

    Args:
        path: A file in the folder `studies` of an `--out` folder.
    """
    return read_document(path, Study, migrated_study).at(path)
