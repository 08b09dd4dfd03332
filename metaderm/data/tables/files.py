"""The one reader and the one writer of tables, as spreadsheets and other programs save them."""

import csv
import gzip
import io
import re
import zlib
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import islice
from pathlib import Path

import numpy as np
import pandas as pd

from metaderm.data.tables.records import json_list_rows, json_rows, parquet_rows
from metaderm.data.tables.workbooks import Sheet, read_sheets
from metaderm.errors import MetadermError, unknown
from metaderm.store.inputs import protect
from metaderm.store.outputs import write_output
from metaderm.text import folded, printable, some

WORKBOOKS = (".xlsx", ".xlsm")
UNREAD = (".xls", ".ods", ".numbers", ".xml")
DELIMITED = (".csv", ".tsv", ".tab", ".csv.gz")
TABLE_SUFFIXES = (*DELIMITED, ".jsonl", ".parquet", *WORKBOOKS, ".xls", ".ods")
MAX_BYTES = 500 << 20
HEADER_WITHIN = 50  # rows
DELIMITERS = ",;\t|"
_FORMULA = re.compile(r"'*[=+\-@\t\r]")
_LISTED = re.compile(rf'^([^{DELIMITERS}"]+\.[A-Za-z]{{3,4}}) +(?=[^{DELIMITERS}]+$)')  # 'a/1.jpg 3'

Row = tuple[int, Sequence[str]]  # its number in the file, and its cells


@lru_cache(4096)
def column_key(name: str) -> str:
    """'Patient ID', 'patient-id' and 'PatientID:' are one column."""
    return re.sub(r"[-.:*]", "", folded(name))


def attribute_name(column: str) -> str:
    """One spelling for a column that is kept: 'Body Site' becomes 'body_site'."""
    return re.sub(r"[\s_-]+", "_", column.lower()).strip("_")


def find_column(table: pd.DataFrame, name: str) -> str:
    for column in table.columns:
        if column_key(column) == column_key(name):
            return column
    raise unknown("column", name, table.columns)


def read_table(
    path: str | Path,
    required: Sequence[str] = (),
    optional: Sequence[str] = (),
    hints: Sequence[str] = (),
    encoding: str | None = None,
    rows: int | None = None,
    is_data: Callable[[Sequence[str]], bool] = lambda cells: False,
) -> pd.DataFrame:
    """Read a table whose cells all stay text, stripped, with '' for an empty one.

    The index holds each row's number in the file, for messages. Title rows and empty rows are passed over.

    Args:
        path: a CSV, TSV, xlsx, JSON, JSON Lines or Parquet file.
        required: columns that it must have. One that matches in any case or spacing takes this name.
        optional: columns that it may have, which are renamed in the same way.
        hints: more names by which to know the header; such columns keep their spelling.
        encoding: of a text file that is not UTF-8.
        rows: read no more rows of a CSV or TSV file than so many.
        is_data: whether a first row without a known name is no header. Columns are then `column 1` and so on.
    """
    protect(path := Path(path).expanduser())
    names = _names(hints, (*optional, *required))
    header = None
    try:
        if path.stat().st_size > MAX_BYTES:
            raise MetadermError(f"{path} is larger than {MAX_BYTES >> 20} MB, the limit for a table.")
        if path.suffix.lower() in UNREAD:
            raise MetadermError(f"{path}: this format is not read. Save it as xlsx or as CSV UTF-8.")
        if path.suffix.lower() in WORKBOOKS:
            found = _sheet_rows(path, names)
        elif path.suffix.lower() == ".parquet":
            found, header = [*parquet_rows(path)], 0
        elif path.suffix.lower() == ".jsonl":
            found, header = [*json_rows(path, io.StringIO(read_text(path, encoding), newline=None))], 0
        elif path.suffix.lower() == ".json":
            found, header = [*json_list_rows(path, read_text(path, encoding))], 0
        else:
            found = _text_rows(path, read_text(path, encoding), names, rows)
    except OSError as error:
        raise MetadermError(f"Cannot read {path}: {error.strerror}.") from error
    table = _frame(str(path), found, names, is_data, header)
    if absent := [name for name in required if name not in table]:
        raise MetadermError(f"{path} has no column {some(absent)}. It has: {some(table.columns, 20)}.")
    return table


def sheet_table(
    where: str, sheet: Sheet, hints: Sequence[str], is_data: Callable[[Sequence[str]], bool]
) -> pd.DataFrame:
    """As `read_table`, for one `sheet` of a workbook, which errors call `where`."""
    return _frame(where, [*sheet.rows], _names(hints), is_data)


def several_sheets(path: str | Path, titles: Iterable[str], advice: str = "") -> MetadermError:
    """The error for a workbook in which more than one sheet could be the table."""
    return MetadermError(
        f"{path} has several sheets that could be meant: {some(titles, 20)}. "
        + (advice or "Save the right one as a file of its own.")
    )


def first_cells(path: Path) -> list[str]:
    """What can be made out at the beginning of an unreadable table, to tell what it is about."""
    with suppress(MetadermError, OSError):
        if path.suffix.lower() in WORKBOOKS:
            return [cell for sheet in read_sheets(path) for cell in sheet.first_cells]
        with path.open("rb") as file:
            text = file.read(1 << 14).replace(b"\0", b"").decode("ascii", "ignore")
        return [cell.strip() for cell in re.split(rf'[{DELIMITERS}"\r\n]', text) if cell.strip()]
    return []


def refuse_rows(table: pd.DataFrame, bad: np.ndarray | pd.Series, path: Path, cause: str) -> None:
    """Name the first bad row. `cause` may hold its cells, as `{column}`."""
    if len(rows := np.flatnonzero(bad)):
        others = f" ({len(rows) - 1:,} more like it)" if len(rows) > 1 else ""
        shown = printable(cause.format_map(table.iloc[rows[0]].to_dict()))
        raise MetadermError(f"{path}, row {table.index[rows[0]]}: {shown}{others}.")


def numbers(cells: pd.Series) -> np.ndarray:
    """Cells as floats, with a decimal point or comma. Anything else is NaN."""
    return np.asarray(pd.to_numeric(cells.str.replace(",", "."), errors="coerce"), float)


def whole_numbers(table: pd.DataFrame, column: str, path: Path, least: int = 0) -> np.ndarray:
    """A column of them, however a spreadsheet wrote them: 3 for '3.0'."""
    values = numbers(table[column])
    whole = (values >= least) & (values < 1e9) & (values == np.floor(values))
    refuse_rows(table, ~whole, path, f"{column} is {{{column}!r}}, not a whole number")
    return values.astype(int)


def write_table(table: pd.DataFrame, path: Path, or_beside: bool = False) -> Path:
    """CSV, compressed if the name ends in .gz. As `write_output`, it replaces nothing of the user's."""
    content = csv_text(table).encode()
    packed = gzip.compress(content, 1, mtime=0) if path.suffix.lower() == ".gz" else content
    return write_output(path, packed, or_beside)


def csv_text(table: pd.DataFrame) -> str:
    """CSV in which no text is a spreadsheet formula. `read_table` gives the text back."""

    def inert(cell: object) -> object:
        return f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell

    table = table.copy()
    for name in table.select_dtypes(exclude="number"):
        if formulas := {cell: inert(cell) for cell in table[name].unique() if inert(cell) is not cell}:
            table[name] = table[name].replace(formulas)
    return table.rename(columns=inert).to_csv(index=False, lineterminator="\n")


def _names(hints: Sequence[str], columns: Sequence[str] = ()) -> dict[str, str]:
    """The keys by which a header is known, each with the name that its column gets, if any."""
    return dict.fromkeys(map(column_key, hints), "") | {column_key(name): name for name in columns}


def _header(rows: Iterable[Row], names: dict[str, str]) -> tuple[tuple[int, int], int]:
    """How well the likeliest header fits, and its position: most known names, else the first full row."""
    first = [cells for _, cells in islice(rows, HEADER_WITHIN)]
    fits = [
        (len({column_key(cell) for cell in cells} & names.keys()), sum(map(bool, cells))) for cells in first
    ]
    if not fits:
        return (0, 0), 0
    most_known, widest = max(fits)[0], max(width for _, width in fits)
    position = next(
        place
        for place, (known, width) in enumerate(fits)
        if known == most_known and (known or 2 * width > widest)
    )
    # A heading that is merged down two rows stands beside others that only the lower row spells out.
    if most_known and fits[position + 1 : position + 2] > [fits[position]]:
        position += first[position][0] == first[position + 1][0]
    return fits[position], position


def _content(path: Path) -> bytes:
    if path.suffix.lower() != ".gz":
        return path.read_bytes()
    try:
        with gzip.open(path) as file:
            content = file.read(MAX_BYTES + 1)
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise MetadermError(f"{path} is damaged: {error}.") from error
    if len(content) > MAX_BYTES:
        raise MetadermError(f"{path} unpacks to more than {MAX_BYTES >> 20} MB, the limit for a table.")
    return content


def read_text(path: Path, encoding: str | None) -> str:
    """The text of the file `path`. `encoding` is only for one that is not UTF-8, as metaderm's own are."""
    content, cause = _content(path), ""
    for name in dict.fromkeys(("UTF-8", encoding or "UTF-8")):
        try:
            if "\0" not in (text := content.decode(name)):
                return text.removeprefix("\ufeff")
        except UnicodeDecodeError as error:
            line = content.count(b"\n", 0, error.start) + 1
            cause = f" (line {line})"
    raise MetadermError(
        f"{path} is not {name} text{cause}. Name its encoding with --encoding, such as cp1252 or utf-16, "
        "or save it as CSV UTF-8 or as xlsx."
    )


def _text_rows(path: Path, text: str, names: dict[str, str], limit: int | None) -> list[Row]:
    lines = io.StringIO(text, newline="").readlines()
    if all(_LISTED.match(line) for line in lines if line.strip()):
        lines = [_LISTED.sub(r"\1\t", line) for line in lines]

    def fit(delimiter: str) -> tuple[int, int]:
        with suppress(csv.Error):
            return _header(_parse(lines, delimiter), names)[0]
        return 0, 2  # may be the right one, in a damaged file

    try:
        rows = list(islice(_parse(lines, max(DELIMITERS, key=fit)), limit))
    except csv.Error as error:
        raise MetadermError(f"{path}, {error}.") from error
    if "'" not in text:
        return rows
    return [
        (line, [cell[1:] if cell[:1] == "'" and _FORMULA.match(cell) else cell for cell in cells])
        for line, cells in rows
    ]


def _parse(lines: list[str], delimiter: str) -> Iterator[Row]:
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    line = 1
    try:
        for cells in reader:
            if reader.line_num > line:  # a cell of several lines, or a stray quote that swallows rows
                list(csv.reader(lines[line - 1 : reader.line_num], reader.dialect, strict=True))
            # Tuples of text, which the garbage collector stops visiting: a large table reads faster.
            if any(stripped := tuple(map(str.strip, cells))):
                yield line, stripped
            line = reader.line_num + 1
    except csv.Error as error:
        raise csv.Error(f"row {line}: a double quote is never closed, or a cell is too long") from error


def _sheet_rows(path: Path, names: dict[str, str]) -> list[Row]:
    sheets = {sheet.title: sheet.rows for sheet in read_sheets(path) if not sheet.hidden}
    fits = {title: _header(rows, names)[0][0] for title, rows in sheets.items()}
    tables = [title for title, known in fits.items() if known >= min(2, max(fits.values()))]
    if len(tables) > 1:
        raise several_sheets(path, tables)
    return [*sheets[tables[0]]] if tables else []


def _frame(
    where: str,
    rows: list[Row],
    names: dict[str, str],
    is_data: Callable[[Sequence[str]], bool],
    position: int | None = None,
) -> pd.DataFrame:
    if not rows:
        raise MetadermError(f"{where} is empty.")
    if position is None:
        (known, _), position = _header(rows, names)
        if not known and is_data(rows[position][1]):
            rows.insert(position, (0, [""] * len(rows[position][1])))
    header = rows[position][1]
    body = [row for row in rows[position + 1 :] if row[1] != header]  # joined files repeat their header
    width = len(header)
    for place, (line, cells) in enumerate(body):
        if len(cells) != width:
            if any(cells[width:]):
                raise MetadermError(
                    f"{where}, row {line}: {len(cells)} cells under a header of {width}. "
                    "Put a value that holds the separator in double quotes."
                )
            body[place] = line, (*cells[:width], *[""] * (width - len(cells)))
    columns = [names.get(column_key(cell)) or cell or f"column {at + 1}" for at, cell in enumerate(header)]
    if repeated := [name for name, count in Counter(columns).items() if count > 1]:
        raise MetadermError(f"{where} has more than one column called {some(repeated)}.")
    table = pd.DataFrame([cells for _, cells in body], [line for line, _ in body], columns, dtype=object)
    unused = [name for name, cell in zip(columns, header, strict=True) if not cell and not table[name].any()]
    return table.drop(columns=unused)
