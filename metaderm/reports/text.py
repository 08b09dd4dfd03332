"""Tables for a terminal or a log, which are never cut to fit its width."""

from collections.abc import Sequence

from rich.cells import cell_len


def aligned(rows: Sequence[Sequence[str] | str]) -> str:
    """Left-aligned columns. A row that is one string is a heading across them."""
    cells = [row for row in rows if not isinstance(row, str)]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]

    def line(row: Sequence[str]) -> str:
        return "  ".join(
            cell + " " * (width - cell_len(cell)) for cell, width in zip(row, widths, strict=True)
        )

    return "\n".join(row if isinstance(row, str) else line(row).rstrip() for row in rows)
