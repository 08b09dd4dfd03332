"""Files that users name or edit. One is replaced only while it is exactly as metaderm wrote it.

The hash of what was written lies beside the file, in `.metaderm/NAME.key`, so that it moves with its folder.
"""

from itertools import count
from pathlib import Path

from metaderm.errors import MetadermError
from metaderm.progress import note
from metaderm.store.files import write_bytes
from metaderm.store.inputs import is_protected, protect
from metaderm.store.keys import bytes_key


def write_output(path: Path, content: bytes, or_beside: bool = False) -> Path:
    """Write the file, unless that would lose something. Returns where the content is.

    A name that the user chose is then refused. For a name of ours, `or_beside` takes the next free one.
    """
    target = path = path.expanduser()
    if obstacle := _obstacle(path, content):
        if not or_beside:
            raise MetadermError(f"{path} {obstacle}, so it is kept. Name another file, or move it away.")
        names = (path.with_stem(f"{path.stem}-{number}") for number in count(2))
        target = next(name for name in names if not _obstacle(name, content))
        note(f"{path} {obstacle}, so it is kept. The new one is {target}.")
    write_bytes(target, content)
    write_bytes(_key_path(target), bytes_key(content).encode())
    protect(target)
    return target


def _key_path(path: Path) -> Path:
    return path.parent / ".metaderm" / f"{path.name}.key"


def _obstacle(path: Path, content: bytes) -> str:
    """Why the file must stay, or nothing."""
    if not path.exists():
        return ""
    if not path.is_file():
        return "is not a plain file"
    if (old := path.read_bytes()) == content:
        return ""
    if is_protected(path):
        return "is in use by this command"
    if _is_cut_short(old, content):
        return ""
    if not _key_path(path).exists():
        return "already exists and may hold your work"
    return "" if _key_path(path).read_bytes() == bytes_key(old).encode() else "has been edited"


def _is_cut_short(old: bytes, content: bytes) -> bool:
    """Text that stops at the end of a line may have lost its last rows on purpose."""
    whole_lines = old and b"\0" not in content and b"\n" in content[len(old) - 1 : len(old) + 1]
    return content.startswith(old) and not whole_lines
