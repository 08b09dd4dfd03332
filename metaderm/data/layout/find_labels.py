"""The third step: what gives the labels. It is a column, one column for each class, or the folders."""

import re
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import replace

import pandas as pd

from metaderm.data.grouping.id_columns import id_name
from metaderm.data.layout.label_cells import marked_labels, text_labels
from metaderm.data.layout.listing import Listing
from metaderm.data.layout.marks import Marks, find_marks, mark_columns
from metaderm.data.options import DataOptions
from metaderm.data.parts import part_of_path
from metaderm.data.tables.columns import candidates, says_diagnosis, typed, undecided
from metaderm.data.tables.files import column_key
from metaderm.errors import MetadermError
from metaderm.text import comma_list, folded, name_words, some

# These match `name_words`.
_ABOUT_DIAGNOSIS = re.compile(r"\b(label|class|diagnos\w*|disease|dx|iddx|condition|malignant|histolog\w*)\b")
_BUT_NOT_ONE = re.compile(
    r"\b(type|confirm\w*|method|date|confidence|difficulty|duration|source|tone|gradable|symptoms?|history)\b"
)


def find_labels(
    tables: list[Listing], class_folders: Callable[[], Listing], options: DataOptions, notes: list[str]
) -> list[Listing]:
    """The tables, of which at least one has the role `label`, perhaps after the class folders.

    Args:
        tables: each has a row for each of its images.
        class_folders: reads them, or raises an error that says why the folders are no classes.
        options: --class-level or --label-column decides, if one is given.
        notes: gets a line on the other columns that could be the label.
    """
    if options.class_level:
        return [class_folders(), *tables]
    # The label of an image comes before that of its patient.
    direct = [table if table.link else _by_heading(table, tables, options) for table in tables]
    covered = {key for table in direct if "label" in table.roles for key in table.found["key"]}
    tables = [
        _by_heading(table, tables, options)
        if table.link and covered.isdisjoint(table.found["key"])
        else table
        for table in direct
    ]
    if not options.label_column:
        tables = [
            _by_marks(
                table, [m for m in _marks(table) if m.alone and m.exclusive and not _are_dummies(m)], options
            )
            for table in tables
        ]
        if not any("label" in table.roles for table in tables):
            tables = _by_weaker_signs(tables, class_folders, options, notes)
        else:
            tables = _with_training_folders(tables, class_folders, notes)
        tables = _like_the_others(tables, options)
        if others := [column for table in tables for column in _rivals(table)]:
            notes.append(f"--label-column could also name {some(map(repr, dict.fromkeys(others)))}.")
    elif not any("label" in table.roles for table in tables):
        cause = f"--label-column {options.label_column} gives no image a label."
        raise MetadermError(" ".join([cause, *notes]))
    return _without_templates(tables, notes)


def _by_heading(table: Listing, tables: list[Listing], options: DataOptions) -> Listing:
    columns = [name for name in candidates(table.cells, "label", options) if name not in table.taken]
    if not any(table.cells[column].any() for column in columns):
        return table
    several = len(comma_list(options.label_column or ())) > 1  # though this table may have only one of them
    if several and column_key(columns[0]) != column_key(str(options.label_column)):
        return _with_marks(table, columns, options)
    usual = candidates(table.cells, "label", replace(options, label_column=None))
    if columns[0] not in usual and any(columns[0] in marks.columns for marks in _likely_marks(table)):
        return _with_marks(table, columns, replace(options, unmarked=options.unmarked or f"not {columns[0]}"))
    if len(columns) > 1:
        raise undecided(columns, "label", table.where)
    others = [
        cell for other in tables if columns[0] in other.cells for cell in other.cells[columns[0]].unique()
    ]
    return _labelled(table, columns, text_labels(table.cells[columns[0]], options, others))


def _marks(table: Listing) -> list[Marks]:
    if "label" in table.roles:
        return []
    names = [column for column in table.cells if id_name(column) or column == "column 1"]
    return find_marks(table.cells, {*table.taken, *table.link, *names})


def _likely_marks(table: Listing) -> list[Marks]:
    return [
        m for m in _marks(table) if len(m.columns) > 1 and (m.alone or (m.exclusive and not _are_dummies(m)))
    ]


def _by_marks(table: Listing, choices: Sequence[Marks], options: DataOptions) -> Listing:
    return _with_marks(table, choices[0].columns, options) if choices else table


def _with_marks(table: Listing, columns: list[str], options: DataOptions) -> Listing:
    if unmarked := sorted(set(columns).difference(mark_columns(table.cells[columns], weights=True))):
        held = some(map(repr, table.cells[unmarked[0]].unique()), 3)
        raise MetadermError(
            f"{table.where}: --label-column names several columns, so each must be a class with marks "
            f"such as 1 and 0, but {unmarked[0]!r} holds {held}."
        )
    return _labelled(table, columns, marked_labels(table.cells[columns], options))


def _labelled(table: Listing, columns: list[str], labels: list[tuple[str, str]]) -> Listing:
    names, causes = zip(*labels, strict=True)
    return table.having({"label": columns}, label=names, no_label=causes)


def _by_weaker_signs(
    tables: list[Listing], class_folders: Callable[[], Listing], options: DataOptions, notes: list[str]
) -> list[Listing]:
    """Class folders, or else marks that could also be flags. If both or neither would do, it stops."""
    choices = list(map(_likely_marks, tables))
    try:
        folders = class_folders()
    except MetadermError as error:
        if not tables:
            raise MetadermError(" ".join([str(error), *notes])) from error
        if any(map(_has_unnamed_labels, tables)):
            return [_by_unnamed_column(table, options) for table in tables]
        marked = {column for marks in choices for m in marks for column in m.columns}
        rivalled = any(set(_rivals(table, filled=0.5)) - marked for table in tables)
        if any(choices) and all(
            len(marks) < 2 and (not rivalled or all(m.alone for m in marks)) for marks in choices
        ):
            return [_by_marks(table, marks, options) for table, marks in zip(tables, choices, strict=True)]
        raise _no_label(tables, " ".join([str(error), *notes])) from error
    classes = set(map(folded, folders.found["label"].unique()))
    for table, marks in zip(tables, choices, strict=True):
        readings = [m.columns for m in marks if m.exclusive and classes.isdisjoint(map(folded, m.columns))]
        readings += [[column] for column in _against_folders(table, folders)]
        if readings:
            raise MetadermError(
                f"{table.where}: the labels may be in {some(map(repr, readings[0]))}, or be the folders "
                f"{some(sorted(set(folders.found['label'])), 3)}. Add --label-column {typed(readings[0])}, "
                f"or --class-level {folders.found['level'][0]}."
            )
    return [folders, *tables]


def _unnamed_column(table: Listing) -> list[str]:
    """What stands beside the image in a table of two columns without a header."""
    return ["column 2"] if list(table.cells) == [*table.taken, "column 2"] == ["column 1", "column 2"] else []


def _has_unnamed_labels(table: Listing) -> bool:
    """Many values with a few images each may be patients."""
    return any(table.cells[column].nunique() ** 2 <= 2 * len(table) for column in _unnamed_column(table))


def _by_unnamed_column(table: Listing, options: DataOptions) -> Listing:
    columns = _unnamed_column(table)
    return _labelled(table, columns, text_labels(table.cells[columns[0]], options)) if columns else table


def _with_training_folders(
    tables: list[Listing], class_folders: Callable[[], Listing], notes: list[str]
) -> list[Listing]:
    """The train part may lie in class folders, while a table labels the test part."""
    labelled = pd.concat(table.found["key"] for table in tables if "label" in table.roles)
    if all(part_of_path(key) in ("validation", "test") for key in labelled):
        said = len(notes)
        with suppress(MetadermError):
            folders = class_folders()
            if (folders.found["part"] == "train").any() and not folders.found["key"].isin(labelled).any():
                return [
                    folders,
                    *(table.having({}, part=table.found["key"].map(part_of_path)) for table in tables),
                ]
        del notes[said:]  # about folders that are not used
    return tables


def _like_the_others(tables: list[Listing], options: DataOptions) -> list[Listing]:
    """The table of a small part may show its classes less clearly, but another table has named them."""
    labelled = [table for table in tables if "label" in table.roles]
    classes = {folded(column) for table in labelled for column in table.roles["label"]}
    covered = {key for table in labelled for key in table.found["key"]}
    return [
        _by_marks(table, [m for m in _marks(table) if classes & set(map(folded, m.columns))], options)
        if covered.isdisjoint(table.found["key"])
        else table
        for table in tables
    ]


def _without_templates(tables: list[Listing], notes: list[str]) -> list[Listing]:
    """A competition's sample submission gives every test image the same value, which is no label."""
    labels = {table: set(table.found["label"]) for table in tables if "label" in table.roles}
    templates = [
        table
        for table, names in labels.items()
        if len(names) == 1 < max(map(len, labels.values()))
        and (re.fullmatch(r"[\d.-]*", min(names)) or "submission" in table.name.lower())
        and set(table.cells) == set(table.taken)
        and len(table.cells[table.roles["label"]].drop_duplicates()) == 1
    ]
    notes += [
        f"{table.name} is not used: all its rows have one value, as a template does." for table in templates
    ]
    return [table for table in tables if table not in templates]


def _rivals(table: Listing, filled: float = 0) -> list[str]:
    """Other columns whose headings suggest a diagnosis, with more than this share of their cells filled."""
    return [
        column
        for column in table.cells
        if column not in table.taken
        and _ABOUT_DIAGNOSIS.search(words := name_words(column))
        and not _BUT_NOT_ONE.search(words)
        and (table.cells[column] != "").mean() > filled
    ]


def _are_dummies(marks: Marks) -> bool:
    """Whether they spell out some other attribute, as sex_male and sex_female do."""
    firsts = {name_words(column).partition(" ")[0] for column in marks.columns}
    return len(firsts) == 1 and not _ABOUT_DIAGNOSIS.search(min(firsts))


def _against_folders(table: Listing, folders: Listing) -> list[str]:
    """The columns that cut across the folders, or give several one diagnosis, as patients' folders have."""
    classes = table.found["key"].map(folders.found.set_index("key")["label"])
    across, coarser, confirmed = [], [], False
    for column in _rivals(table, filled=0.5):
        pairs = pd.DataFrame({"cell": table.cells[column], "folder": classes}).dropna()
        pairs = pairs[pairs["cell"] != ""].drop_duplicates()
        if pairs["cell"].is_unique:
            confirmed = True
        elif not pairs["folder"].is_unique:
            across.append(column)
        elif says_diagnosis(column):
            coarser.append(column)
    return across + ([] if confirmed else coarser)


def _no_label(tables: Collection[Listing], more: str) -> MetadermError:
    headings = dict.fromkeys(column for table in tables for column in table.cells)
    choices = [typed([column]) for table in tables for column in _rivals(table)]
    choices += [typed(m.columns) for table in tables for m in _marks(table) if 1 < len(m.columns) < 30]
    return MetadermError(
        f"{some((table.where for table in tables), 3)}: none of {some(map(repr, headings), 30)} is a "
        "usual name for the label. Name it with --label-column, "
        "or name one column for each class, with commas."
        + (f" It may be: {'; '.join(list(dict.fromkeys(choices))[:8])}." if choices else "")
        + f" {more}"
    )
