"""Files that users name or edit. Only an earlier output that nobody has changed is replaced.

The cache notes the hashes of each output's content and of its path. Where it knows neither, as in a fresh
clone, the way a file begins tells an output from the user's own work.
"""

import os
import re
import zlib
from contextlib import suppress
from itertools import count
from pathlib import Path

from metaderm.errors import MetadermError
from metaderm.progress import note
from metaderm.store.cache import cache_path
from metaderm.store.files import write_bytes
from metaderm.store.inputs import is_protected, protect
from metaderm.store.keys import bytes_key

HEAD_BYTES = 1 << 16
# Tables that are meant to be edited, such as groups.csv, must not be listed.
_OUTPUT_HEADS = (
    rb"episode,role,image,label,group(,case)?\r?\n",
    rb"fold,image,label,group\r?\n",
    rb"image,l_star,b_star,ita,tone\b",
    rb"(dataset,split,protocol,ways,shots|section,table|table),division,",
    rb".* classes, \w+, .*\b\d+-way.*\s+(\| )?(rank|method) ",  # a leaderboard as text or Markdown
    rb"== .*\s+.*\n.*  |## .*\s+### .*\s+\| .*\n[-|]+--:\|",  # a study as the same
    rb"% Needs \\usepackage\{booktabs,graphicx\}",
    rb"(?s:<!doctype html>.*<title>(metaderm report|Duplicates)</title>)",
    rb"(?s:(\x89PNG|<\?xml).{,1000}Matplotlib|%PDF.*/Producer \(Matplotlib)",
    rb'(?s:.{8}\{"__metadata__":\{"metaderm":.*\\"kind\\": \\"classifier\\")',
)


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
    protect(target)
    with suppress(OSError):  # a read-only cache must not fail a finished command
        for mark in (_mark(content), _mark(target)):
            mark.parent.mkdir(parents=True, exist_ok=True)
            mark.touch()
    return target


def _mark(written: bytes | Path) -> Path:
    """An empty file, which says that this content was written, or that this path was written to."""
    known = os.fsencode(written.resolve()) if isinstance(written, Path) else written
    return cache_path("outputs", bytes_key(known))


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
    if not old or _mark(old).exists():
        return ""
    whole_lines = old.endswith(b"\n") and b"\0" not in content  # its last rows may have gone on purpose
    if content.startswith(old) and _begins_as_output(content) and not whole_lines:  # it was cut short
        return ""
    if _mark(path).exists():
        return "has been edited"
    return "" if _begins_as_output(old) else "already exists and may hold your work"


def _begins_as_output(content: bytes) -> bool:
    with suppress(zlib.error):
        content = zlib.decompressobj(16 + zlib.MAX_WBITS).decompress(content, HEAD_BYTES)  # if it is gzip
    ends = content[:HEAD_BYTES] + content[HEAD_BYTES:][-HEAD_BYTES:]  # a PDF names its maker at the end
    return any(re.match(pattern, ends) for pattern in _OUTPUT_HEADS)
