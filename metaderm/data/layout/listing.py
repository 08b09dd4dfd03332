"""What the steps hand to one another."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd

NO_FILE = "//"  # begins the `key` of a row without a file, as no path does


@dataclass(frozen=True, eq=False)
class Listing:
    """A user's table, or the class folders, with what has been found out about each row.

    `cells` and `found` have the same rows, under a plain 0..N-1 index. `found` starts with `row`, the place
    in the file, and the steps add these columns:

    - `id`, ORIGIN and MASK: the image's name and files, or `no_file`: why the row has none;
    - `key`: by which tables are joined, which is the `id` wherever there is a file;
    - `together`: shared by the images that one row or one folder cell stands for;
    - `column`: the table's column that names the image, if a table does;
    - `label`, or `no_label`: why the row has none;
    - `part`, from a column, and `named_part`, from the name of the table or of a folder.
    """

    where: str  # for messages
    cells: pd.DataFrame  # as the user wrote them
    found: pd.DataFrame
    path: str = ""  # relative to the data folder, if the table was found in one; then /SHEET
    folder: str = ""  # where its paths start, relative to the root of the images
    roles: dict[str, list[str]] = field(default_factory=dict)  # the columns of the image, the label and so on
    link: tuple[str, ...] = ()  # the id columns by which a table without images is joined
    doubt: Exception | None = None  # which column is the image; it matters only if the table has labels
    workbook: str = ""  # its file, if it is one of several sheets
    aside: bool = False  # a hidden sheet, or another than --sheet names: it gives no labels

    @classmethod
    def of(cls, where: str | Path, cells: pd.DataFrame, path: str = "", folder: str = "") -> Self:
        """A table whose `cells` are as `read_table` gives them. The other arguments are the fields."""
        found = pd.DataFrame({"row": cells.index.map(str)}, dtype=object)
        return cls(str(where), cells.reset_index(drop=True), found, path, folder)

    def __len__(self) -> int:
        return len(self.found)

    @property
    def name(self) -> str:
        return self.path or self.where

    @property
    def taken(self) -> list[str]:
        """The columns that have a role."""
        return [column for columns in self.roles.values() for column in columns]

    @property
    def has_file(self) -> np.ndarray:
        """Whether each row's image was found [N]."""
        return np.array([not key.startswith(NO_FILE) for key in self.found["key"]], bool)

    def take(self, rows: np.ndarray | list[int]) -> Self:
        """These rows, which may repeat."""
        cells, found = (frame.iloc[rows].reset_index(drop=True) for frame in (self.cells, self.found))
        return replace(self, cells=cells, found=found)

    def having(self, roles: dict[str, list[str]], **found: object) -> Self:
        """With more roles, and more columns of `found`."""
        columns = {name: pd.Series(values, self.found.index, object) for name, values in found.items()}
        return replace(self, roles=self.roles | roles, found=self.found.assign(**columns))
