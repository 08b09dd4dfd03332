"""Classes named as `module:Class` or `file.py:Class`, and a hash of the code behind them."""

import importlib
import importlib.util
import sys
import types
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from typing import Any

from metaderm.config.user_code import Modules, keyed_files, reachable, watched, watched_files
from metaderm.errors import MetadermError, unknown
from metaderm.store.keys import bytes_key, content_key


@dataclass(frozen=True)
class _Loaded:
    module: types.ModuleType
    ran: Modules  # the files that were known or seen to run when it was loaded
    key: str


_loaded: dict[Path, _Loaded] = {}  # by the user's file
_folders: set[str] = set()  # that were added to sys.path here
_first_seen: dict[type, str] = {}


def _code_key(modules: Modules) -> str:
    hashes: dict[str, str] = {}
    for path, name in sorted(modules.items()):
        hashes[name] = hashes.get(name, "") + (bytes_key(path.read_bytes()) if path.exists() else "")
    return content_key(hashes)


def _located(where: str) -> tuple[Path, Path, Modules]:
    """The plug-in's file, the folder that its imports start from, and the file or its whole package."""
    file = Path(where).expanduser().resolve()
    folder = str(file.parent if where.endswith(".py") else Path.cwd())
    if folder not in sys.path:
        sys.path.append(folder)
        _folders.add(folder)
    sys.path.sort(key=lambda entry: entry in _folders - {folder})  # another plug-in's helpers come last
    importlib.invalidate_caches()
    if where.endswith(".py"):
        return file, file.parent, {file: file.stem}
    if not ((spec := importlib.util.find_spec(where)) and spec.origin):
        raise ModuleNotFoundError(f"no module named {where!r}")
    file = Path(spec.origin).resolve()
    depth = where.count(".") + (file.name == "__init__.py")
    root = file.parents[depth]
    files = sorted((root / where.partition(".")[0]).rglob("*.py")) if depth else [file]
    names = (".".join(path.relative_to(root).with_suffix("").parts) for path in files)
    return file, root, {path: name.removesuffix(".__init__") for path, name in zip(files, names, strict=True)}


class _FromSource(SourceFileLoader):
    """Imports the plug-ins' own files from their text.

    A .pyc passes for its source after an edit that keeps the size and falls in the same second.
    """

    @classmethod
    def find_spec(cls, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path)
        if not (spec and spec.origin and spec.origin.endswith(".py")):
            return None
        spec.loader = cls(name, spec.origin)
        return spec if Path(spec.origin).resolve() in watched_files() else None

    def get_code(self, name: str | None) -> types.CodeType:
        return compile(self.get_data(self.path), self.path, "exec")


@contextmanager
def _imported_afresh(modules: Modules) -> Iterator[None]:
    """Neither older code nor another plug-in's module of the same name may answer an import in this block."""
    files = keyed_files | modules.keys()
    others: dict[str, types.ModuleType] = {}  # other plug-ins' modules, which are put back
    names = {path.parent.name if path.stem == "__init__" else path.stem for path in files}
    for name in [name for name in sys.modules if name.rpartition(".")[2] in names and name != "__main__"]:
        if (file := Path(getattr(sys.modules[name], "__file__", None) or "").resolve()) in files:
            removed = {name: sys.modules.pop(name)}
            # A folder without __init__.py has no file, but holds its modules as attributes.
            parent = name.rpartition(".")[0]
            if parent in sys.modules and not getattr(sys.modules[parent], "__file__", None):
                removed[parent] = sys.modules.pop(parent)
            others |= {} if file in modules else removed
    if _FromSource not in sys.meta_path:
        sys.meta_path.insert(sys.meta_path.index(PathFinder), _FromSource)
    try:
        with watched(modules):
            yield
    finally:
        sys.modules.update({name: module for name, module in others.items() if name not in sys.modules})


def _user_module(where: str) -> tuple[types.ModuleType, str]:
    file, root, start = _located(where)
    last = _loaded.get(file)
    if not last or last.key != _code_key(reachable(last.ran | start, root)):
        with _imported_afresh(ran := reachable(start, root)):
            if where.endswith(".py"):
                module = types.ModuleType(f"metaderm_plugin_{bytes_key(bytes(file))}")
                module.__file__, sys.modules[module.__name__] = str(file), module
                exec(compile(file.read_bytes(), file, "exec"), vars(module))
            else:
                module = importlib.import_module(where)
        modules = reachable(ran, root)  # again, since running it may have added to sys.path
        keyed_files.update(modules)
        last = _loaded[file] = _Loaded(module, ran, _code_key(modules))
    return last.module, last.key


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


@dataclass(frozen=True)
class Identity:
    """Where a learner or a backbone came from."""

    name: str  # with any folder left out, since records are shared
    reference: str  # to find it again
    code: str = ""  # the hash of a user's code


def identified(choice: Any, base: type, catalog: Mapping[str, str]) -> tuple[Any, Identity]:
    """An instance of `base`, from a name in the catalog, `module:Class`, a class or an instance."""
    if not isinstance(choice, str):
        kind = choice if isinstance(choice, type) else type(choice)
        home = f"{kind.__module__}:{kind.__name__}"
        name = next((name for name in catalog if catalog[name] == home), kind.__name__)
        identity = Identity(name, name if name in catalog else home, class_key(kind))
        return _created(kind) if kind is choice else choice, identity
    if ":" not in choice and choice not in catalog:
        raise unknown(base.__name__.lower(), choice, catalog)
    kind, code = load_class(catalog.get(choice, choice), base)
    where, _, name = choice.rpartition(":")
    if not where.endswith(".py"):
        return _created(kind), Identity(choice, choice, code)
    file = Path(where).expanduser().absolute()
    return _created(kind), Identity(f"{file.name}:{name}", f"{file}:{name}", code)


def _created(kind: type) -> Any:
    try:
        return kind()
    except TypeError as error:
        raise MetadermError(f"Every field of {kind.__name__} needs a default: {error}.") from error


def trusted(source: Path, kind: str, stored: str, given: str | None, built_in: bool) -> str:
    """The learner or backbone to open a file with. It may have come from anyone, so it cannot choose code."""
    if not (built_in or given):
        raise MetadermError(
            f"{source} was made with other code, {stored}. To run that code, name it with --{kind}."
        )
    return given if given and not built_in else stored


def class_key(kind: type) -> str:
    """For a class passed in Python. Its file may have changed since it ran, so the key is its own."""
    return "" if kind.__module__.startswith("metaderm.") else _first_seen.setdefault(kind, uuid.uuid4().hex)
