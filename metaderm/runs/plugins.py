"""Classes named as `module:Class` or `file.py:Class`, and a hash of the code behind them."""

import importlib
import importlib.util
import sys
import sysconfig
import types
import uuid
from contextlib import suppress
from modulefinder import ModuleFinder
from pathlib import Path
from typing import Any

from metaderm.errors import MetadermError
from metaderm.store.keys import bytes_key, content_key

_loaded: dict[Path, str] = {}  # a user's file, and the hash of its code when it was last run
_first_seen: dict[type, str] = {}


def _local_code(file: Path, top: str) -> dict[str, Path]:
    """The user's modules behind a file, by name: its whole package, and what it imports from beside it."""
    depth = top.count(".") + (file.name == "__init__.py")
    root, package = file.parents[depth], top.partition(".")[0]
    files = sorted((root / package).rglob("*.py")) if depth else [file]
    found = {
        ".".join(path.relative_to(root).with_suffix("").parts).removesuffix(".__init__"): path
        for path in files
    }
    if root not in {Path(sysconfig.get_path(kind)).resolve() for kind in ("purelib", "platlib")}:
        finder = ModuleFinder([str(root)], excludes=["metaderm"])
        for path in files:
            finder.run_script(str(path))
        sources = {name: getattr(module, "__file__", None) for name, module in finder.modules.items()}
        found |= {name: Path(source) for name, source in sources.items() if source and name != "__main__"}
    return found


def _code_key(modules: dict[str, Path]) -> str:
    return content_key({name: bytes_key(path.read_bytes()) for name, path in modules.items()})


def _user_module(where: str) -> tuple[types.ModuleType, str]:
    folder, name = (
        (Path(where).expanduser().resolve().parent, Path(where).stem)
        if where.endswith(".py")
        else (Path.cwd(), where)
    )
    if str(folder) not in sys.path:
        sys.path.append(str(folder))
    importlib.invalidate_caches()
    if where.endswith(".py"):
        file = folder / f"{name}.py"
    elif (spec := importlib.util.find_spec(name)) and spec.origin:
        file = Path(spec.origin).resolve()
    else:
        raise ModuleNotFoundError(f"no module named {name!r}")
    modules = _local_code(file, name)
    key = _code_key(modules)
    alias = f"metaderm_plugin_{bytes_key(bytes(file))}" if where.endswith(".py") else name
    if _loaded.get(file) != key or alias not in sys.modules:
        for own, path in modules.items():  # neither this process nor a .pyc may hold older code
            if (
                getattr(sys.modules.get(own), "__file__", None)
                and Path(sys.modules[own].__file__ or "").resolve() == path
            ):
                del sys.modules[own]
            with suppress(OSError):
                Path(importlib.util.cache_from_source(str(path))).unlink()
        if alias == name:
            importlib.import_module(name)
        else:
            sys.modules[alias] = module = types.ModuleType(alias)
            module.__file__ = str(file)
            exec(compile(file.read_bytes(), file, "exec"), vars(module))
        _loaded[file] = key
    return sys.modules[alias], key


def load_class(reference: str, base: type) -> tuple[Any, str]:
    """The class, and the hash of its code; empty for ours, whose revisions say when they change."""
    where, _, name = reference.rpartition(":")
    if where.startswith("metaderm."):
        module, key = importlib.import_module(where), ""
    else:
        try:
            module, key = _user_module(where)
        except Exception as error:
            raise MetadermError(f"Could not load {reference}: {type(error).__name__}: {error}") from error
    kind = getattr(module, name, None)
    if not (isinstance(kind, type) and issubclass(kind, base)):
        raise MetadermError(f"{where} has no subclass of metaderm.{base.__name__} named {name!r}.")
    return kind, key


def class_key(kind: type) -> str:
    """For a class passed in Python. Its file may have changed since it ran, so the key is its own."""
    return "" if kind.__module__.startswith("metaderm.") else _first_seen.setdefault(kind, uuid.uuid4().hex)
