"""The one way to write a table: as terminal text, Markdown, LaTeX or CSV. Users' text stays text in each."""

import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import groupby
from operator import itemgetter

import pandas as pd
from rich.cells import cell_len

from metaderm.data.tables.files import csv_text
from metaderm.leaderboard.exhibits import Best, PaperTable
from metaderm.results.exhibits import Cell, HeatMap, Section, Table, Value
from metaderm.scoring.value import value_text
from metaderm.text import printable

MAX_PRINTED_MATRIX = 12  # columns; a larger one is only drawn
_LATEX = {letter: f"\\{letter}" for letter in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",  # after a line break it would open an argument, as would a star
    "]": "{]}",
    "*": "{*}",
    "±": r"$\pm$",
    "†": r"\dag{}",
    '"': "''",
    **{"\u2018": "`", "\u2019": "'", "“": "``", "”": "''", "\u2013": r"\textendash{}", "—": r"\textemdash{}"},
    **{
        "°": r"$^\circ$",
        "µ": r"$\mu$",
        "≥": r"$\geq$",
        "≤": r"$\leq$",
        "\u00d7": r"$\times$",
        "…": r"\dots{}",
    },
}
MAX_LATEX_ROWS = 40  # a tabular cannot run over a page
_ACCENTS = set("\u0300\u0301\u0302\u0303\u0308\u030a\u030c\u0327")


def cell_text(cell: Cell) -> str:
    if isinstance(cell, Value):
        return value_text(cell)
    return "" if cell is None else f"{cell:,}" if isinstance(cell, int) else printable(cell)


def numeric_columns(table: Table) -> list[bool]:
    rows = [row for row in table.rows if not isinstance(row, str)]
    return [any(isinstance(row[at], Value | int) for row in rows) for at in range(len(table.columns))]


def right_aligned(table: Table) -> list[bool]:
    """Numbers, unless only some of their kind are followed by a spread, which would push them out of line."""
    columns = zip(table.columns, *(row for row in table.rows if not isinstance(row, str)), strict=True)
    values = [[cell for cell in cells if isinstance(cell, Value)] for cells in columns]
    ragged = {cells[0].unit for cells in values if len({cell.spread is None for cell in cells}) > 1}
    return [
        numeric and not (cells and cells[0].unit in ragged)
        for numeric, cells in zip(numeric_columns(table), values, strict=True)
    ]


def aligned(rows: Sequence[Sequence[str] | str]) -> str:
    """Left-aligned columns, never cut to fit a terminal. A row that is one string is a heading."""
    cells = [row for row in rows if not isinstance(row, str)]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]

    def line(row: Sequence[str]) -> str:
        return "  ".join(
            cell + " " * (width - cell_len(cell)) for cell, width in zip(row, widths, strict=True)
        )

    return "\n".join(row if isinstance(row, str) else line(row).rstrip() for row in rows)


def _footnoted(table: Table) -> Table:
    if not table.long_last_column:
        return table
    texts = dict.fromkeys(row[-1] for row in table.rows if not isinstance(row, str))
    marks = {text: f"[{number}]" for number, text in enumerate(texts, 1)}
    rows = [row if isinstance(row, str) else [*row[:-1], marks[row[-1]]] for row in table.rows]
    notes = [*table.notes, *(f"{mark} {text}" for text, mark in marks.items())]
    return table.model_copy(update={"rows": rows, "notes": notes})


def as_text(table: Table) -> str:
    table = _footnoted(table)
    rows = [
        f"-- {printable(row)}" if isinstance(row, str) else [cell_text(cell) for cell in row]
        for row in [table.columns, *table.rows]
    ]
    return "\n".join(filter(None, [printable(table.title), aligned(rows), *map(printable, table.notes)]))


def markdown_text(text: str) -> str:
    inert = re.sub(r"[\\`*_\[\]<>|&~$]|^[#+=-](?![\d.])|(?<=^\d)\.(?= )|:(?=//)", r"\\\g<0>", printable(text))
    return re.sub(r"(?<=[^\W_])\\_(?=[^\W_])", "_", inert)  # inside a word it means nothing


def _with_bold(cell: Cell, escaped: Callable[[str], str], bold: str) -> str:
    """The best figure is set in the `bold` pattern, and its interval is not."""
    if not isinstance(cell, Best):
        return escaped(cell_text(cell))
    figure, space, rest = cell_text(cell).partition(" ")
    return bold.format(escaped(figure)) + space + escaped(rest)


def as_markdown(table: Table) -> str:
    def line(row: Sequence[Cell] | str) -> str:
        if isinstance(row, str):
            return f"| **{markdown_text(row)}** |" + " |" * (len(table.columns) - 1)
        return "| " + " | ".join(_with_bold(cell, markdown_text, "**{}**") for cell in row) + " |"

    rule = "|" + "".join("--:|" if numeric else "---|" for numeric in numeric_columns(table))
    body = "\n".join([line(table.columns), rule, *map(line, table.rows)])
    heading = [f"### {markdown_text(table.title)}"] * bool(table.title)
    return "\n\n".join([*heading, body, *map(markdown_text, table.notes)])


def latex_text(text: str) -> str:
    """A letter that pdfLaTeX's default fonts lack is spelled out by its code point."""

    def escaped(letter: str) -> str:
        base, *accents = list(unicodedata.normalize("NFD", letter))
        known = (base.isascii() and set(accents) <= _ACCENTS and letter < "\u0180") or letter in "ßæÆøØœŒłŁ"
        return _LATEX.get(letter, letter if known else f"U+{ord(letter):04X}")

    return "".join(map(escaped, printable(text.replace("\u00a0", " ")))).replace("--", "-{}-")


def as_latex(table: Table) -> str:
    """Needs the packages booktabs and graphicx. A table wider than the line is scaled down to it."""
    paper, size = PaperTable(**dict(_footnoted(table))), MAX_LATEX_ROWS
    starts = range(0, len(paper.rows) or 1, size)
    parts = []
    for start in starts:
        continued = {"title": f"{paper.title} (continued)", "label": ""} if start else {}
        shown = {"rows": paper.rows[start : start + size], "notes": paper.notes * (start == starts[-1])}
        parts.append(_tabular(paper.model_copy(update=shown | continued)))
    return "\n\n".join(parts)


def _latex_row(row: Sequence[Cell] | str, width: int) -> str:
    if isinstance(row, str):
        return rf"\addlinespace\multicolumn{{{width}}}{{l}}{{\emph{{{latex_text(row)}}}}} \\"
    texts = [_with_bold(cell, latex_text, r"\textbf{{{}}}") for cell in row]
    signed = [
        text.replace("-", "$-$") if isinstance(cell, Value) else text
        for cell, text in zip(row, texts, strict=True)
    ]
    return " & ".join(signed) + r" \\"


def _latex_header(table: PaperTable) -> list[str]:
    """Neighbouring columns that share a heading, such as a dataset, stand under it."""
    if not table.headings:
        return [_latex_row(table.columns, len(table.columns))]
    spans, rules, start = [], "", 1
    for shared, members in groupby(table.headings, itemgetter(0)):
        count = len(list(members))
        spans.append(rf"\multicolumn{{{count}}}{{c}}{{{latex_text(shared)}}}")
        rules += rf"\cmidrule(lr){{{start}-{start + count - 1}}}" * bool(shared)
        start += count
    return [" & ".join(spans) + r" \\", rules, _latex_row([name for _, name in table.headings], start - 1)]


def _tabular(table: PaperTable) -> str:
    title, columns = latex_text(table.title), "".join("lr"[right] for right in right_aligned(table))
    if table.floating:
        opening = [r"\begin{table}", r"\centering", rf"\caption{{{title}}}"]
        opening += [rf"\label{{{table.label}}}"] * bool(table.label)
    else:  # LaTeX holds only a few floats at once
        opening = [r"\begin{center}", rf"\textbf{{{title}}}\par\nopagebreak\smallskip"]
    notes = (
        " ".join(map(latex_text, table.notes))
        if table.floating
        else "\\par\n".join(map(latex_text, table.notes))
    )
    return "\n".join(
        [
            *opening,
            r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
            rf"\begin{{tabular}}{{{columns}}}",
            r"\toprule",
            *_latex_header(table),
            r"\midrule",
            *(_latex_row(row, len(columns)) for row in table.rows),
            r"\bottomrule",
            r"\end{tabular}}",
            *[rf"\par\smallskip{{\footnotesize\raggedright {notes}\par}}"] * bool(notes),
            r"\end{table}" if table.floating else r"\end{center}",
        ]
    )


def tables_of(section: Section) -> list[Table]:
    """Its tables, and its small heat maps as tables. Charts exist only in HTML."""
    tables = []
    for exhibit in section.exhibits:
        if isinstance(exhibit, Table):
            tables.append(exhibit)
        elif isinstance(exhibit, HeatMap) and len(exhibit.columns) <= MAX_PRINTED_MATRIX:
            rows: list[list[Cell] | str] = [
                [name, *(None if value is None else Value(value=value) for value in values)]
                for name, values in zip(exhibit.rows, exhibit.values, strict=True)
            ]
            corner = f"{exhibit.row_label} \\ {exhibit.column_label}"
            tables.append(Table(title=exhibit.title, columns=[corner, *exhibit.columns], rows=rows))
    return tables


# For each format: how to write a section's title, a table and a note.
_WRITERS: dict[str, tuple[Callable[[str], str], Callable[[Table], str], Callable[[str], str]]] = {
    "table": (lambda title: f"== {printable(title)}", as_text, printable),
    "markdown": (lambda title: f"## {markdown_text(title)}", as_markdown, markdown_text),
    "latex": (lambda title: rf"\subsection*{{{latex_text(title)}}}", as_latex, latex_text),
}


def sections_text(sections: Iterable[Section], form: str = "table") -> str:
    """Sections, such as studies, as `table` (for a terminal), `markdown` or `latex`."""
    title, table, note = _WRITERS[form]
    parts = [r"% Needs \usepackage{booktabs,graphicx}"] * (form == "latex")
    for section in sections:
        parts += [title(section.title)] * bool(section.title)
        parts += [*map(table, tables_of(section)), *map(note, section.notes)]
    return "\n\n".join(parts)


def format_study(study: Section) -> str:
    """A study's tables as plain text.

    Args:
        study: From an audit, a training or `read_study`.
    """
    return sections_text([study])


def _csv_rows(section: Section, table: Table) -> Iterator[dict[str, object]]:
    heading = ""
    for row in table.rows:
        if isinstance(row, str):
            heading = row
            continue
        fields: dict[str, object] = {**(table.csv_fields or {"section": section.title, "table": table.title})}
        fields["division"] = heading
        for name, cell in zip(table.columns, row, strict=True):
            if isinstance(cell, Value):
                parts = {"": cell.value, " low": cell.low, " high": cell.high, " sd": cell.spread}
                fields |= {name + part: round(share, 6) for part, share in parts.items() if share is not None}
                fields |= {f"{name} mark": cell.mark.strip()} if cell.mark else {}
            else:
                fields[name] = cell
        yield fields


def sections_csv(sections: Iterable[Section]) -> str:
    """All their tables as one, with shares from 0 to 1 and a column for each end of an interval."""
    rows = [row for section in sections for table in tables_of(section) for row in _csv_rows(section, table)]
    return csv_text(pd.DataFrame(rows, dtype=object))
