"""Downloading a public dataset. Nothing appears under its real name until it is whole and checked."""

import shutil
import zipfile
import zlib
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath

from metaderm.data.catalog import DATASETS, default_folder, how_to_get
from metaderm.data.download import MIRROR, download_file
from metaderm.data.sources.isic2018 import GROUPINGS, TRUTH
from metaderm.data.sources.milk10k import METADATA, SUPPLEMENT
from metaderm.data.tables.files import read_table
from metaderm.errors import MetadermError, unknown
from metaderm.progress import note
from metaderm.store.files import locked, naming


@dataclass(frozen=True)
class Download:
    url: str  # of the folder that holds the files
    tables: dict[str, tuple[str, ...]]  # each with columns that it must have
    archives: dict[str, str]  # each with a pattern that something inside it must match
    terms: str


DOWNLOADS = {
    "isic2018": Download(
        "https://isic-archive.s3.amazonaws.com/challenges/2018/",
        {GROUPINGS: ("image", "lesion_id")},
        {"ISIC2018_Task3_Training_GroundTruth.zip": TRUTH, "ISIC2018_Task3_Training_Input.zip": "*.jpg"},
        "ISIC 2018 is CC BY-NC 4.0: credit Tschandl et al. (2018) and Codella et al. (2019).",
    ),
    "milk10k": Download(
        "https://isic-archive.s3.amazonaws.com/challenges/milk10k/",
        {
            METADATA: ("isic_id", "lesion_id", "image_type"),
            SUPPLEMENT: ("isic_id", "diagnosis_full"),
            "MILK10k_Training_GroundTruth.csv": ("lesion_id",),
        },
        {"MILK10k_Training_Input.zip": "*/*.jpg"},
        "MILK10k is CC BY-NC 4.0: credit the MILK study team (2025) and the ISIC Archive.",
    ),
}
MAX_BYTES = 8 << 30


def fetch_dataset(name: str, data: str | Path | None = None, url: str | None = None) -> str:
    """Download a dataset and say where it is, or say how to get one that cannot be downloaded.

    Args:
        name: A dataset that `metaderm list` shows.
        data: The folder to put it in. By default, `$METADERM_DATA/NAME`.
        url: The address of a folder that holds the official files, in place of the official one.
    """
    if name not in DATASETS:
        raise unknown("dataset", name, DATASETS)
    folder = Path(data or default_folder(name)).expanduser()
    if name == "demo":
        return "demo is generated on first use, and needs no download."
    if name not in DOWNLOADS:
        return f"{name} cannot be downloaded for you. {how_to_get(name, folder)}"
    work, download = folder / ".downloads", DOWNLOADS[name]
    with locked(work / name), naming(work):
        for file in (*download.tables, *download.archives):
            target = folder / file.removesuffix(".zip")
            if target.is_file() or (target.is_dir() and any(target.iterdir())):
                note(f"{target} is already there.")
                continue
            address = f"{(url or download.url).rstrip('/')}/{file}"
            if not (work / file).exists():
                download_file(address, work / file, MAX_BYTES)
            try:
                _checked(work / file, download).replace(target)
            except (MetadermError, zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
                (work / file).unlink()
                raise MetadermError(
                    f"{address} did not give the dataset's file; it was discarded. {error} {MIRROR}"
                ) from error
            finally:
                shutil.rmtree(work / "unpacked", ignore_errors=True)
            (work / file).unlink(missing_ok=True)
    return f"{name} is in {folder}. {download.terms}"


def _checked(path: Path, download: Download) -> Path:
    """The file or the unpacked folder, ready to be moved into place."""
    if path.name in download.tables:
        read_table(path, download.tables[path.name])
        return path
    staging = path.with_name("unpacked")
    shutil.rmtree(staging, ignore_errors=True)
    with zipfile.ZipFile(path) as archive:
        for member in map(PureWindowsPath, archive.namelist()):  # knows both separators, and drives
            if member.anchor or ".." in member.parts:
                raise MetadermError(f"Its member {member.as_posix()!r} points outside the folder.")
        if sum(member.file_size for member in archive.infolist()) > MAX_BYTES:
            raise MetadermError(f"It unpacks to more than {MAX_BYTES >> 30} GB.")
        note(f"Unpacking {path.name}")
        archive.extractall(staging)  # checks each member's CRC, and never makes a link
    folder = staging / path.stem if (staging / path.stem).is_dir() else staging
    if not any(folder.glob(download.archives[path.name])):
        raise MetadermError(f"It holds no {download.archives[path.name]}.")
    return folder
