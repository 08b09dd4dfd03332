"""The cells of an xlsx file, as the text that the sheet shows."""

import datetime
import re
import warnings
import zipfile
import zlib
from pathlib import Path
from typing import Any, NamedTuple

from metaderm.errors import MetadermError
from metaderm.store.inputs import protect

MAX_UNPACKED_BYTES = 100 << 20
MAX_CELLS = 20_000_000


class Sheet(NamedTuple):
    title: str
    rows: list[tuple[int, list[str]]]  # the filled ones, with their numbers
    hidden: bool

    @property
    def first_cells(self) -> list[str]:
        return [cell for _, cells in self.rows[:50] for cell in cells if cell]


def read_sheets(path: Path) -> list[Sheet]:
    """Those that are not empty."""
    import openpyxl  # which is slow to import

    protect(path)
    try:
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > MAX_UNPACKED_BYTES:
                limit = f"{MAX_UNPACKED_BYTES >> 20} MB"
                raise MetadermError(
                    f"{path} unpacks to more than {limit}, the limit for xlsx. Save it as CSV."
                )
        with warnings.catch_warnings(action="ignore"):  # about styles and extensions, which are not read
            book = openpyxl.load_workbook(path, data_only=True)
    except (zipfile.BadZipFile, zlib.error, KeyError, ValueError, TypeError, SyntaxError) as error:
        raise MetadermError(
            f"{path} is damaged, has a password, or is not an xlsx file ({error})."
        ) from error
    except OSError as error:
        raise MetadermError(f"Cannot read {path}: {error.strerror}.") from error
    sheets = [Sheet(page.title, _rows(path, page), page.sheet_state != "visible") for page in book.worksheets]
    return [sheet for sheet in sheets if sheet.rows]


def _rows(path: Path, page: Any) -> list[tuple[int, list[str]]]:
    if page.max_row * page.max_column > MAX_CELLS:
        raise MetadermError(
            f"{path}: sheet {page.title!r} spans more than {MAX_CELLS:,} cells. Save it as CSV."
        )
    rows = [[_text(cell) for cell in row] for row in page.iter_rows(min_row=1, min_col=1)]
    # A patient's id that is merged down several rows belongs to each of them.
    for area in page.merged_cells.ranges:
        for row in rows[area.min_row : area.max_row]:
            row[area.min_col - 1] = rows[area.min_row - 1][area.min_col - 1]
    return [(number, row) for number, row in enumerate(rows, 1) if any(row)]


def _text(cell: Any) -> str:
    value = cell.value
    if value is None:
        return ""
    if isinstance(value, datetime.datetime):
        return value.isoformat(" ").removesuffix(" 00:00:00")
    if type(value) in (int, float) and float(value).is_integer():
        # The format 000 shows the number 7 as the id 007.
        return str(int(value)).zfill(len(cell.number_format) if re.fullmatch("0+", cell.number_format) else 0)
    return str(value).strip()
