"""Downloading a public dataset. Nothing appears under its real name until it is whole and checked."""

import shutil
import zipfile
import zlib
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath

import requests

from metaderm.data.catalog import DATASETS, default_folder, how_to_get
from metaderm.data.sources.isic2018 import GROUPINGS, TRUTH
from metaderm.data.sources.milk10k import METADATA, SUPPLEMENT
from metaderm.data.tables.files import read_table
from metaderm.errors import MetadermError, unknown
from metaderm.progress import note, progress
from metaderm.store.files import locked, naming, write_text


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
ATTEMPTS = 4
TIMEOUT = 30  # seconds of silence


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
                _download(address, work / file)
            try:
                _checked(work / file, download).replace(target)
            except (MetadermError, zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
                (work / file).unlink()
                raise MetadermError(
                    f"{address} did not give the dataset's file; it was discarded. {error}"
                ) from error
            finally:
                shutil.rmtree(work / "unpacked", ignore_errors=True)
            (work / file).unlink(missing_ok=True)
    return f"{name} is in {folder}. {download.terms}"


def _download(url: str, path: Path) -> None:
    partial, version = path.with_name(f"{path.name}.part"), path.with_name(f"{path.name}.version")
    for attempt in range(1, ATTEMPTS + 1):
        try:
            if _continue(url, partial, version):
                partial.replace(path)
                version.unlink()
                return
        except requests.RequestException as error:
            if attempt == ATTEMPTS or isinstance(error, requests.HTTPError):
                raise MetadermError(f"Cannot download {url}: {error}. Run this again to resume.") from error
    raise MetadermError(f"Cannot download {url}: the server's answers do not add up to a whole file.")


def _continue(url: str, partial: Path, version: Path) -> bool:
    """Add to the partial file, and say whether it is now whole."""
    have = partial.stat().st_size if partial.exists() and version.exists() else 0
    headers = {"Accept-Encoding": "identity"}
    if have:
        # With If-Range, a file that has changed comes whole instead of being spliced.
        headers |= {"Range": f"bytes={have}-"} | ({"If-Range": tag} if (tag := version.read_text()) else {})
    with requests.get(url, headers=headers, stream=True, timeout=TIMEOUT) as response:
        resumed = response.status_code == requests.codes.partial_content
        fits = response.headers.get("Content-Range", "").startswith(f"bytes {have}-")
        if response.status_code == requests.codes.range_not_satisfiable or (resumed and not fits):
            partial.unlink(missing_ok=True)
            return False
        response.raise_for_status()
        have *= resumed
        total = have + int(response.headers.get("Content-Length", 0))
        with partial.open("ab" if resumed else "wb") as file, progress(partial.stem, total, have, "B") as bar:
            write_text(version, response.headers.get("ETag") or response.headers.get("Last-Modified", ""))
            bar.unit_scale = True
            for chunk in response.iter_content(1 << 16):
                bar.update(file.write(chunk))
                if max(total, file.tell()) > MAX_BYTES:
                    file.truncate(0)
                    raise MetadermError(
                        f"{url} is larger than {MAX_BYTES >> 30} GB, so it is not the dataset."
                    )
    return partial.stat().st_size >= total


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
