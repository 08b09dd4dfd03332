"""Flat, named settings: read from presets, files and the command line, and applied to dataclasses."""

import itertools
import json
import re
import tomllib
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import fields, is_dataclass, replace
from functools import lru_cache
from os.path import lexists
from pathlib import Path
from typing import Any, TypeVar, get_type_hints

from pydantic import TypeAdapter, ValidationError

from metaderm.errors import MetadermError, unknown
from metaderm.store.hashes import file_hash

# Values by name. A value that is itself a mapping is a section, for one learner, recipe or backbone.
Settings = Mapping[str, Any]
Component = TypeVar("Component")
MAX_SWEEP = 10_000


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise MetadermError(f"{path} is not valid TOML: {error}.") from error


def default_preset(dataset: str) -> str:
    return "quick" if dataset == "demo" else "standard"


def preset_settings(name: str, command: str = "bench") -> Settings:
    if name not in (known := read_toml(Path(__file__).with_name("presets.toml"))[command]):
        raise unknown("preset", name, known)
    return known[name]


def sectioned(settings: Settings) -> dict[str, Any]:
    """Turn keys such as "reptile.steps" into sections."""
    nested: dict[str, Any] = {}
    for key, value in settings.items():
        section, _, name = key.rpartition(".")
        if section or isinstance(value, Mapping):
            inner = {name: value} if section else dict(value)
            nested[section or name] = nested.get(section or name, {}) | inner
        else:
            nested[name] = value
    return nested


def in_scope(layers: Iterable[Settings], scopes: Collection[str]) -> dict[str, Any]:
    """Merge layers, later over earlier, and within each its sections over its plain values."""
    merged: dict[str, Any] = {}
    for layer in layers:
        merged |= {name: value for name, value in layer.items() if not isinstance(value, Mapping)}
        for scope in scopes:
            if isinstance(layer.get(scope), Mapping):
                merged |= layer[scope]
    return merged


def _leaves(component: Any) -> Iterator[tuple[str, Any]]:
    for item in fields(component):
        if is_dataclass(value := getattr(component, item.name)):
            yield from _leaves(value)
        elif value is None and item.metadata.get("only if set"):
            continue
        elif item.name != "recipe" and item.metadata.get("setting", True):
            yield item.name, value


def flatten(component: Any) -> dict[str, Any]:
    """A dataclass's settings, with those of the dataclasses inside it."""
    lists = {name: list(value) if isinstance(value, tuple) else value for name, value in _leaves(component)}
    return lists | {name: str(path) for name, path in paths(component).items()}


def paths(component: Any) -> dict[str, Path]:
    """The settings that name files."""
    return {name: value for name, value in _leaves(component) if isinstance(value, Path)}


def keyed(component: Any) -> dict[str, Any]:
    """Its settings, with each file as the hash of its content."""
    files = {name: file_hash(path) for name, path in paths(component).items() if path.is_file()}
    return flatten(component) | files


def names_file(value: Any) -> bool:
    """Whether a setting is or holds a path. A plug-in may declare one as text, so text is judged too."""
    if isinstance(value, list | tuple | Mapping):
        return any(map(names_file, value.values() if isinstance(value, Mapping) else value))
    if not isinstance(value, str):
        return isinstance(value, Path)
    # A bare word such as "raw" is a choice, even where a folder has that name.
    return bool(
        re.match(r"[~.]*[/\\]|[A-Za-z]:[/\\]", value) or (re.search(r"[./\\]", value) and lexists(value))
    )


def shareable(component: Any) -> dict[str, Any]:
    """Its settings for a record, which names no files."""
    values = flatten(component)
    files = [*paths(component), *(name for name in values if names_file(values[name]))]
    return values | dict.fromkeys(files, "FILE")


@lru_cache(maxsize=4096)
def _checker(kind: Any, name: str) -> TypeAdapter:
    """Building one takes far longer than using it, and a sweep resolves each method many times."""
    return TypeAdapter(get_type_hints(kind, include_extras=True)[name])


def configure(component: Component, values: Settings) -> Component:
    """A copy of a dataclass with the values that it has fields for, checked against their types."""
    kind: Any = type(component)
    changes: dict[str, Any] = {}
    for item in fields(kind):
        current = getattr(component, item.name)
        if is_dataclass(current):
            changes[item.name] = configure(current, values)
        elif item.name != "recipe" and item.metadata.get("setting", True):
            value = values.get(item.name, current)
            try:  # defaults too, so that 1 and 1.0 give one key
                changes[item.name] = _checker(kind, item.name).validate_python(value)
            except ValidationError as error:
                cause = error.errors()[0]["msg"].replace("valid tuple", "list such as [8,16]")
                raise MetadermError(f"Setting {item.name} cannot be {value!r}. {cause}.") from error
    changes |= {
        name: path.expanduser().absolute() for name, path in changes.items() if isinstance(path, Path)
    }
    return replace(component, **changes)  # type: ignore[type-var]


def _value(text: str) -> Any:
    try:
        return tomllib.loads(f"value = {text}")["value"]
    except tomllib.TOMLDecodeError:
        return text  # a bare word


def sweep(assignments: Iterable[str]) -> dict[str, Settings]:
    """Every combination of `name=a,b` assignments, each named by the values that vary."""
    choices = {}
    for assignment in assignments:
        name, equals, values = assignment.partition("=")
        if not (equals and name.strip() and values.strip()):
            raise MetadermError(f"--set takes NAME=VALUE, such as steps=300, not {assignment!r}.")
        listed = re.findall(r"""(?:\[[^\]]*\]|"[^"]*"|[^,])+""", values)
        name = name.strip() if "." in name else name.strip().replace("-", "_")
        choices[name] = [text.strip() for text in listed]
    variants: dict[str, Settings] = {}
    for texts in itertools.islice(itertools.product(*choices.values()), MAX_SWEEP + 1):
        chosen = dict(zip(choices, texts, strict=True))
        label = " ".join(f"{name}={text}" for name, text in chosen.items() if len(choices[name]) > 1)
        variants[label] = {name: _value(text) for name, text in chosen.items()}
    if len(variants) > MAX_SWEEP:
        raise MetadermError(f"--set makes more than {MAX_SWEEP:,} combinations.")
    return variants


def single(assignments: Iterable[str] | None) -> Settings:
    """The settings of a command that runs no sweep."""
    first, *others = sweep(assignments or []).values()
    if others:
        raise MetadermError("This command takes one value for each --set. Write a list as [8,16].")
    return first


def check_known(given: Iterable[str], known: Collection[str], owner: str) -> None:
    """A setting that nothing has is a mistake, and must not pass for an experiment."""
    for name in given:
        if name not in known:
            raise unknown(f"setting for {owner}", name, known)


def configured(component: Component, owner: str, settings: Settings | None) -> Component:
    """`configure`, for a user's settings that must all belong to this component."""
    check_known(settings or {}, flatten(component), owner)
    return configure(component, settings or {})


def assignment(name: str, value: Any) -> str:
    """The text that `sweep` reads back as this value."""
    if isinstance(value, list | tuple):
        return f"{name}=[{','.join(json.dumps(item, ensure_ascii=False, default=str) for item in value)}]"
    if isinstance(value, str) and ("," in value or _value(value) != value or not value):
        return f'{name}="{value}"'
    return f"{name}={str(value).lower() if isinstance(value, bool) else value}"
