"""Getting one large file over a poor connection."""

import time
from pathlib import Path

import requests

from metaderm.errors import MetadermError
from metaderm.progress import note, progress
from metaderm.store.files import write_text

PAUSES = (0.5, 1, 2, 4, 8)  # seconds, after each attempt in a row that adds nothing
MAX_PAUSE = 120  # that a server may ask for
TIMEOUT = 30  # seconds of silence
MIRROR = "If the files have moved, give the address of their folder with --url."
_BUSY = (requests.codes.request_timeout, requests.codes.too_many_requests)
_BROKEN = (requests.ConnectionError, requests.Timeout, requests.exceptions.ChunkedEncodingError)


def download_file(url: str, path: Path, max_bytes: int) -> None:
    """Download a file, going on from any earlier try, for as long as attempts add to it.

    Args:
        url: The file's address.
        path: Where it appears once it is whole.
        max_bytes: A larger file is refused.
    """
    partial, version = path.with_name(f"{path.name}.part"), path.with_name(f"{path.name}.version")
    furthest, pauses = _size(partial), iter(PAUSES)
    while True:
        cause, asked_pause = "the server did not send the whole file", 0
        try:
            if _continue(url, partial, version, max_bytes):
                break
        except requests.HTTPError as error:
            answer = error.response
            cause = f"the server answered {answer.status_code} ({answer.reason})"
            if answer.status_code < 500 and answer.status_code not in _BUSY:
                raise MetadermError(f"Cannot download {url}: {cause}. {MIRROR}") from error
            if (seconds := answer.headers.get("Retry-After", "")).isdecimal():
                asked_pause = min(int(seconds), MAX_PAUSE)
        except _BROKEN as error:
            cause = f"the connection failed ({error})"
        except requests.RequestException as error:
            raise MetadermError(f"Cannot download {url}: {error}. Check the address, or --url.") from error
        if _size(partial) > furthest:
            furthest, pauses = _size(partial), iter(PAUSES)
        elif (pause := next(pauses, None)) is None:
            raise MetadermError(f"Cannot download {url}: {cause}. Run this again to resume. {MIRROR}")
        else:
            pause = max(pause, asked_pause)
            note(f"{path.name}: {cause}. Trying again in {pause:g} s.")
            time.sleep(pause)
    partial.replace(path)
    version.unlink()


def _size(path: Path) -> int:
    return path.stat().st_size if path.exists() else 0


def _continue(url: str, partial: Path, version: Path, max_bytes: int) -> bool:
    """Add to the partial file, and say whether it is now whole."""
    have = _size(partial) if version.exists() else 0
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
        # A server may send less than the rest of the file, and then only Content-Range has the total.
        stated = response.headers.get("Content-Range" if resumed else "Content-Length", "").rpartition("/")[2]
        total = int(stated) if stated.isdecimal() else 0
        response.raw.enforce_content_length = False  # or a cut would discard the last bytes that arrived
        with partial.open("ab" if resumed else "wb") as file, progress(partial.stem, total, have, "B") as bar:
            write_text(version, response.headers.get("ETag") or response.headers.get("Last-Modified", ""))
            bar.unit_scale = True
            for chunk in response.iter_content(1 << 16):
                bar.update(file.write(chunk))
                if max(total, file.tell()) > max_bytes:
                    file.truncate(0)
                    raise MetadermError(
                        f"{url} is larger than {max_bytes >> 30} GB, so it is not the dataset."
                    )
    return partial.stat().st_size >= total
