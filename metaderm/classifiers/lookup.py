"""Finding the one model that a `--model` path names."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from metaderm.classifiers.files import KINDS
from metaderm.errors import MetadermError
from metaderm.results.study import Study, read_study
from metaderm.runs.lookup import EarlierRun, find_run


@dataclass(frozen=True)
class Training:
    study: Study
    out: Path


def find_training(path: Path, kinds: Sequence[str] = tuple(KINDS)) -> Training | None:
    """The training in an `--out` folder of `train`, or the one whose study is named."""
    if path.is_dir():
        files = sorted(file for kind in kinds for file in (path / "studies").glob(f"{kind}-*.json"))
    else:
        files = [path] * (path.absolute().parent.name == "studies" and path.exists())
    if len(files) > 1:
        listed = "".join(f"\n  {file}" for file in files[:20])
        raise MetadermError(f"{path} holds {len(files)} trained models. Name one:{listed}")
    if not files:
        return None
    if (study := read_study(files[0])).kind not in kinds:
        raise MetadermError(f"{path} is a {study.kind} study, and this needs a {' or '.join(kinds)} model.")
    return Training(study, files[0].absolute().parent.parent)


def find_model(path: Path, learner: str | None = None, backbone: str | None = None) -> Training | EarlierRun:
    """A whole-dataset training or a few-shot run. In a folder with both, `learner` chooses the run."""
    if learner or not (training := find_training(path)):
        if not any((path / "records").glob("*.json")) and (others := sorted(path.glob("studies/*.json"))):
            raise MetadermError(f"{path} holds no classifier, only {others[0].name}.")
        return find_run(path, learner, backbone)
    if any((path / "records").glob("*.json")):
        raise MetadermError(
            f"{path} holds few-shot runs and a {training.study.kind} classifier. Choose with --learner, "
            f"or name {path / 'studies' / training.study.name}.json."
        )
    return training
