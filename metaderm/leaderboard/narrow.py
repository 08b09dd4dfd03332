"""Tables for a narrow screen, which keeps only the first column in place and shows little beside it."""

from collections.abc import Sequence

from metaderm.results.exhibits import Cell, Exhibit, Table, Value

NAME_COLUMNS = 3  # at most so many make up a row's name


def with_columns(table: Table, names: Sequence[str]) -> Table:
    places = [table.columns.index(name) for name in names]
    rows = [row if isinstance(row, str) else [row[place] for place in places] for row in table.rows]
    return table.model_copy(update={"columns": list(names), "rows": rows})


def _name_width(table: Table) -> int:
    """How many of the first columns it takes to tell the rows apart."""
    rows = [row for row in table.rows if not isinstance(row, str)]
    for width in range(1, min(NAME_COLUMNS + 1, len(table.columns))):
        if any(isinstance(row[width - 1], Value) for row in rows):
            break
        if len({tuple(row[:width]) for row in rows}) == len(rows):
            return width
    return 1


def _name(columns: Sequence[str], cells: Sequence[Cell]) -> str:
    parts = [f"{cell}-shot" if name == "shots" else cell for name, cell in zip(columns, cells, strict=True)]
    return ", ".join(str(part) for part in parts if part is not None)


def for_narrow_screens(exhibit: Exhibit) -> Exhibit:
    """A study's table with each row's whole name in the first column, and its accuracy in the second."""
    if not isinstance(exhibit, Table):
        return exhibit
    width = _name_width(exhibit) * all(not isinstance(row, str) for row in exhibit.rows)
    if width > 1:
        naming = exhibit.columns[:width]
        rows = [[_name(naming, row[:width]), *row[width:]] for row in exhibit.rows]
        exhibit = exhibit.model_copy(
            update={"columns": [", ".join(naming), *exhibit.columns[width:]], "rows": rows}
        )
    leading = list(dict.fromkeys([*exhibit.columns[:1], "accuracy", *exhibit.columns]))
    return (
        with_columns(exhibit, leading)
        if len(leading) == len(exhibit.columns) == len(set(exhibit.columns))
        else exhibit
    )
