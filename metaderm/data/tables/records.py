"""The cells of JSON, JSON Lines and Parquet files as text, with the header as the first row."""

import json
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from metaderm.errors import MetadermError

MAX_CELLS = 100_000_000

Rows = list[tuple[int, list[str]]]


def json_rows(path: Path, lines: Iterable[str]) -> Rows:
    """The objects in these lines of the file `path`, each with its line number."""
    records = {}
    for number, line in enumerate(lines, 1):
        if not line.strip():
            continue
        try:
            records[number] = json.loads(line)
        except (ValueError, RecursionError) as error:
            raise MetadermError(f"{path}, row {number}: this is not one JSON object.") from error
        if not isinstance(records[number], dict):
            raise MetadermError(f"{path}, row {number}: this is not one JSON object.")
    return _rows(path, records)


def json_list_rows(path: Path, text: str) -> Rows:
    """The objects in the list that is the `text` of the file `path`, numbered from 1."""
    try:
        records = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise MetadermError(f"{path} is damaged: {error}.") from error
    if not (isinstance(records, list) and all(isinstance(record, dict) for record in records)):
        raise MetadermError(f"{path} is not a list with one object for each row. Export it as CSV.")
    return _rows(path, dict(enumerate(records, 1)))


def parquet_rows(path: Path) -> Rows:
    """The file's rows, numbered from 1."""
    try:
        import pyarrow.parquet
    except ImportError as error:
        raise MetadermError(f"{path} needs the parquet extra: pip install pyarrow") from error
    try:
        with path.open("rb") as stream:
            file = pyarrow.parquet.ParquetFile(stream)
            _check_size(path, file.metadata.num_rows * file.metadata.num_columns)
            return _rows(path, dict(enumerate(file.read().to_pylist(), 1)))
    except pyarrow.ArrowException as error:
        raise MetadermError(f"{path} is damaged, or is not a Parquet file ({error}).") from error


def _check_size(path: Path, cells: int) -> None:
    if cells > MAX_CELLS:
        raise MetadermError(f"{path} holds more than {MAX_CELLS:,} cells, the limit for a table.")


def _rows(path: Path, records: Mapping[int, dict[str, Any]]) -> Rows:
    names = list(dict.fromkeys(name for record in records.values() for name in record))
    _check_size(path, len(names) * len(records))
    rows = [(number, [_text(path, record.get(name)) for name in names]) for number, record in records.items()]
    return [(0, [name.strip() for name in names]), *(row for row in rows if any(row[1]))] if names else []


def _text(path: Path, value: Any) -> str:
    if isinstance(value, dict) and value.keys() == {"bytes", "path"}:  # an image, as Hugging Face stores one
        value = value["bytes"] or value["path"]
    if isinstance(value, bytes):
        raise MetadermError(
            f"{path} holds the images themselves, which is not read. Save them as files, "
            "and put each file's name in the table."
        )
    if isinstance(value, list | dict):
        return json.dumps(value, ensure_ascii=False, default=str)
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return "" if value is None or value != value else str(value).strip()
