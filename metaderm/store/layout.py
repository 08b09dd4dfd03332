"""Where each kind of file lies under an `--out` folder."""

from collections.abc import Sequence
from pathlib import Path

from metaderm.errors import MetadermError


def out_folder(out: str | Path) -> Path:
    """Made at once: a folder that cannot be written should stop the work before it starts."""
    folder = Path(out).expanduser().absolute()
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def predictions_path(result_path: Path) -> Path:
    """Of a record, or of a training's study."""
    return result_path.parents[1] / "predictions" / f"{result_path.stem}.csv.gz"


def listing_path(out: Path, listing: str) -> Path:
    return out / "episodes" / f"{listing}.csv.gz"


def model_path(out: Path, key: str) -> Path:
    return out / "models" / f"{key}.safetensors"


def training_path(out: Path, key: str) -> Path:
    return out / "models" / "training" / f"{key}.safetensors"


def study_path(out: Path, name: str) -> Path:
    return out / "studies" / f"{name}.json"


def find_study(path: Path, kinds: Sequence[str]) -> Path | None:
    """The study that is named, or the only one of these kinds in an `--out` folder."""
    if not path.is_dir():
        return path.absolute() if path.absolute().parent.name == "studies" and path.exists() else None
    files = sorted(file for kind in kinds for file in (path / "studies").glob(f"{kind}-*.json"))
    if len(files) > 1:
        listed = "".join(f"\n  {file}" for file in files[:20])
        raise MetadermError(f"{path} holds {len(files)} trained models. Name one:{listed}")
    return files[0].absolute() if files else None
