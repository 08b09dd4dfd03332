"""The user's own files that a plug-in's code reaches: found by reading it, and by watching it run."""

import ast
import os
import re
import sys
import sysconfig
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from importlib.machinery import all_suffixes
from pathlib import Path
from types import CodeType, FrameType
from typing import Any

import metaderm
from metaderm.errors import MetadermError

Modules = dict[Path, str]  # each file, with the name that it is imported by

_LOADS_BY_NAME = re.compile(
    rb"import_module|__import__|spec_from_file_location|SourceFileLoader|runpy|\bexec\("
)
_MACHINERY = ("importlib", "_frozen_importlib", "_frozen_importlib_external", "runpy")
_NOT_THE_USERS = (Path(sysconfig.get_path("stdlib")).resolve(), Path(metaderm.__file__).resolve().parent)

keyed_files: set[Path] = set()  # of every plug-in in this process
_loading: list[Modules] = []


@cache
def is_users(folder: Path) -> bool:
    """Whether the folder lies outside Python, metaderm and the places where libraries are installed."""
    if folder in _NOT_THE_USERS or folder.name in ("site-packages", "dist-packages"):
        return False
    return folder == folder.parent or (not any(folder.glob("*.dist-info")) and is_users(folder.parent))


def reachable(modules: Modules, root: Path) -> Modules:
    """The modules, with all of the user's that they may import, even inside a function."""
    found, waiting = dict(modules), list(modules)
    places = [root, *(Path(entry).resolve() for entry in sys.path)]
    while waiting:
        if (file := waiting.pop()).suffix == ".py" and file.is_file() and is_users(file.parent):
            for path, name in _imported(file, found[file], places):
                if path not in found:
                    found[path] = name
                    waiting.append(path)
    return found


def _imported(file: Path, name: str, places: list[Path]) -> Iterator[tuple[Path, str]]:
    try:
        nodes = list(ast.walk(ast.parse(source := file.read_bytes())))
    except SyntaxError:  # Python reports it, if the file is really imported
        return
    names = [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    package = name.split(".") + [""] * (file.name == "__init__.py")
    for node in nodes:
        if isinstance(node, ast.ImportFrom):
            base = package[: -node.level] + [node.module] * bool(node.module)  # for level 0, no package
            names += [".".join([*base, alias.name]) for alias in node.names]  # type: ignore[list-item]
    # Code that chooses its imports as it runs: any text in it may name a folder, a module or a file.
    texts = [node.value for node in nodes if isinstance(node, ast.Constant) and isinstance(node.value, str)]
    if (by_name := _LOADS_BY_NAME.search(source)) or b"sys.path" in source:
        nearby = (base / text for base in file.parents[:2] for text in ["", *texts])
        places = places + [place.resolve() for place in nearby if os.path.isdir(place)]  # noqa: PTH112
    places = [place for place in dict.fromkeys(places) if is_users(place)]
    for text in texts if by_name else ():
        if text.endswith(".py"):
            yield from ((path, path.stem) for path in _first_file(place / text for place in places))
        elif re.fullmatch(r"\w+(\.\w+)*", text):
            names.append(text)
    for parts in (name.split(".") for name in dict.fromkeys(names)):
        for module in (parts[:length] for length in range(1, len(parts) + 1)):
            endings = [os.sep + "__init__.py", *all_suffixes()]
            files = (Path(f"{place.joinpath(*module)}{end}") for place in places for end in endings)
            yield from ((path, ".".join(module)) for path in _first_file(files))


def _first_file(paths: Iterable[Path]) -> list[Path]:
    # Unlike Path's, these functions take a text that could be no file's name.
    first = next(filter(os.path.isfile, paths), None)
    return [first.resolve()] if first and is_users(first.parent) else []


@contextmanager
def watched(modules: Modules) -> Iterator[None]:
    """Add to `modules` each file of the user's that they run within this block."""
    _install_hook()
    _loading.append(modules)
    try:
        yield
    finally:
        _loading.pop()


def watched_files() -> Collection[Path]:
    """Those of the plug-in that is being loaded, or else of all plug-ins."""
    return _loading[-1] if _loading else keyed_files


@cache
def _install_hook() -> None:
    sys.addaudithook(_on_event)


def _on_event(event: str, arguments: tuple[Any, ...]) -> None:
    """Every way of importing ends in `exec`. Once the key is made, a file that is not in it may not run."""
    if event != "exec" or not isinstance(code := arguments[0], CodeType):
        return
    known = watched_files()
    if not code.co_filename.endswith(".py") or (file := Path(code.co_filename).resolve()) in known:
        return
    frame: FrameType | None = sys._getframe().f_back
    while frame and str(frame.f_globals.get("__name__")).partition(".")[0] in _MACHINERY:
        frame = frame.f_back
    if not (frame and file.is_file() and is_users(file.parent)):
        return
    if (caller := Path(frame.f_code.co_filename).resolve()) not in known:
        return
    if not _loading:
        raise MetadermError(
            f"{caller} imports {file} only as it runs, by a computed name, so a change to that file would "
            f"go unnoticed. Import it at the top of {caller.name}."
        )
    _loading[-1][file] = file.parent.name if file.name == "__init__.py" else file.stem
