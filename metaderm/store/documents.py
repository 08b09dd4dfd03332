"""Typed JSON files with a format version."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError

from metaderm.errors import MetadermError
from metaderm.store.files import write_text

Document = TypeVar("Document", bound=BaseModel)


class Frozen(BaseModel):
    model_config = ConfigDict(frozen=True)


class DamagedRecord(MetadermError):
    pass


def check_format(path: str | Path, found: int, known: int) -> None:
    if found > known:
        raise MetadermError(f"{path} has format {found}, from a newer metaderm. Upgrade to open it.")


def write_document(content: dict[str, Any], path: Path) -> None:
    """One field a line, so that a diff shows what changed."""
    lines = [
        f" {json.dumps(name)}: {json.dumps(value, separators=(',', ':'))}" for name, value in content.items()
    ]
    write_text(path, "{\n" + ",\n".join(lines) + "\n}\n")


def read_document(
    path: str | Path, kind: type[Document], migrated: Callable[[dict[str, Any]], Any]
) -> Document:
    """The default of `kind`'s field `format` is the newest format that it knows."""
    try:
        content = json.loads(Path(path).read_bytes())
        found = int(content["format"])
    except (ValueError, KeyError, TypeError) as error:
        raise DamagedRecord(f"{path} is damaged, or is not a metaderm record ({error}).") from error
    check_format(path, found, kind.model_fields["format"].default)
    try:
        return kind.model_validate(migrated(content))
    except ValidationError as error:
        first = error.errors()[0]
        where = "".join(f"{field}: " for field in first["loc"][:1])
        raise DamagedRecord(f"{path} is damaged: {where}{first['msg'].lower()}.") from error
    except (ValueError, LookupError, TypeError, MetadermError) as error:
        raise DamagedRecord(f"{path} is damaged: {type(error).__name__}: {error}.") from error
