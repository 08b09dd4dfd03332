"""The columns of a user's table that tell patients, cases or lesions apart."""

import re
from collections.abc import Collection, Iterable, Sequence
from itertools import islice

import pandas as pd

from metaderm.data.grouping.evidence import FEW_IMAGES, Clue, joins_too_many, patient_rows, sets_of
from metaderm.data.source import PATIENT
from metaderm.data.tables.columns import named_columns, typed
from metaderm.data.tables.files import column_key
from metaderm.errors import MetadermError
from metaderm.text import name_words

MAX_GROUP_ROWS = 50  # a column whose values have more rows each, on average, is not asked about
MAX_PATIENTS = 5  # nor is one whose values have more known patients each
FEW_VALUES = 10

_NUMBER = "no|nr|num|number|#"
_ID = f"id|ids|uid|uuid|guid|identifier|code|key|ref|hash|{_NUMBER}"
_PERSON = "patient|subject|participant|person"
# Headings that are used without asking, by what they count, the widest first. They match a `column_key`.
_SURELY_PATIENTS = re.compile(
    rf"(anon|anonymi[sz]ed|pseudo|hashed|study)?(({_PERSON})({_ID}|name)?|(pat|pt|subj)({_ID}))\d?"
    rf"|id({_PERSON})|pid|mrn"
)
_USUAL = (
    (PATIENT, _SURELY_PATIENTS),
    ("record", re.compile(rf"(hospital|nhs|chart|medicalrecord|mrn?)({_NUMBER})")),
    (PATIENT, re.compile("group(id)?")),
    *((kind, re.compile(f"{kind}({_ID})?")) for kind in ("case", "visit", "lesion")),
)
# Headings that are asked about, and those that are plainly something else. They match `name_words`.
_MAY_BE_ID = re.compile(
    rf"\b({_ID}|name|initials|pseudonym|record|chart|mrn|nhs|ssn|uhid|accession|dossier|donor|client|case"
    rf"|individual|volunteer|subject|participant|person|nom|nombre|pt|proband|encounter|admission|email"
    rf"|urn?|hn|chi|emr|ehr|nhi|ipp|nhc|[a-z]{{1,2}}id)\b|subjid|#|pa[tcz]ient|nummer|numero|codigo|surname"
    r"|患者|病历|пациент"
)
_MEASUREMENTS = re.compile(
    r"\b(age|sex|gender|date|dob|birth|born|year|time|timestamp|weight|height|size|count|score|type|subtype"
    r"|tone|icd|snomed|dx|diagnosis|disease|histology|class|label|fold|zip|postal|postcode|body|ethnicity"
    r"|mm|cm|pixels|bytes|width|notes?|comments?|description)\b|\b(number|num|no) of\b"
)
# A clinic's number may be the clinic's or a patient's, so these are judged by their values alone.
_SURROUNDINGS = re.compile(
    r"\b(skin|site|location|region|clinic|cent(er|re)|country|camera|device"
    r"|doctor|physician|clinician|dermatologist|rater|annotator|photographer)\b"
)
_LIKE_A_CODE = re.compile(r"[A-Za-z]{1,5}[-_/]?\d[\d/-]*|\d{5,}|(?=.*[a-f])[0-9a-f-]{8,}|\S+@\S+")
_FRACTION_OR_DATE = re.compile(r"-?\d*[.,]\d*[1-9]\d*|\d{1,4}([-/.])\d\d?\1\d{1,4}\b.*")


def id_name(heading: str) -> str:
    """What the heading says that its column numbers, by which two tables are joined, or ''.

    'Lesion', 'lesion_id' and 'Lesion No.' all give 'lesion'.
    """
    if id_kind(heading):
        return re.sub(rf"(?<=...)({_ID})$", "", column_key(heading))
    return column_key(heading) if name_words(heading).rpartition(" ")[2] in ("id", "uid", "uuid") else ""


def shared_key(ours: pd.DataFrame, theirs: pd.DataFrame) -> dict[str, str]:
    """Without a usual heading in common: a column that tells our rows apart, and theirs that refers to it.

    The two have one heading that may be an id's, such as 'Biopsy no', or hold the same codes, such as H0412.
    """
    for column, cells in ours.items():
        keys, words = cells[cells != ""], name_words(column)
        if not keys.is_unique or is_measurement(column) or _mostly(_FRACTION_OR_DATE, keys):
            continue
        codes, known = _mostly(_LIKE_A_CODE, keys), set(keys)
        numbered = _MAY_BE_ID.search(words) and words not in ("id", "no", "nr", "number", "#")
        for twin, values in theirs.items():
            alike = numbered and column_key(twin) == column_key(column)
            if alike or (codes and 2 * len(known.intersection(values)) > min(len(known), values.nunique())):
                return {column: twin}
    return {}


def is_measurement(heading: str) -> bool:
    """Whether the heading is plainly something else than an id, such as an age or a type."""
    return bool(_MEASUREMENTS.search(name_words(heading)))


def id_columns(
    cells: pd.DataFrame, taken: Collection[str], named: str | Sequence[str] | None, notes: list[str]
) -> dict[str, Clue]:
    """The columns of --group-column, or else all with a usual heading. `taken` ones have other roles."""
    if named:
        return {column: _clue(cells, column) for column in named_columns(cells.columns, named)}
    chosen: dict[str, Clue] = {}
    for _, heading in _USUAL:
        for column in cells.columns.difference([*taken, *chosen], sort=False):
            if not heading.fullmatch(column_key(column)):
                continue
            clue = _clue(cells, column)
            if _counts_within_patients(clue, list(chosen.values())):
                notes.append(f"{column!r} does not join groups: several patients have the same numbers.")
            elif heading is _SURELY_PATIENTS or not joins_too_many(clue, list(chosen.values())):
                chosen[column] = clue
            else:
                notes.append(f"{column!r} does not join groups: its values would merge too many patients.")
    return chosen


def _counts_within_patients(clue: Clue, trusted: Sequence[Clue]) -> bool:
    """Whether lesions' numbers come again with other patients too often for a patient's id to be mistyped."""
    filled = clue.ids != ""
    if clue.kind != "lesion" or not filled.any() or not patient_rows(trusted, len(filled))[filled].all():
        return False
    patients = pd.Series(sets_of(trusted, len(filled))[filled]).groupby(clue.ids[filled]).nunique()
    return all(map(str.isdecimal, patients.index)) and (patients > 1).sum() > max(3, len(patients) / 20)


def passed_over(cells: pd.DataFrame, labels: pd.Series, used: Sequence[Clue]) -> list[str]:
    """Those of these columns that may hold ids, and that would join images which are now apart."""
    count = len(labels)
    rows = pd.DataFrame(
        {"set": sets_of(used, count), "label": labels.to_numpy(), "known": patient_rows(used, count)}
    )
    return [column for column in cells.columns if _may_hold_ids(cells, column, rows, used)]


def _may_hold_ids(cells: pd.DataFrame, column: str, rows: pd.DataFrame, used: Sequence[Clue]) -> bool:
    """By its heading, or else by its values: many, each in a few rows that agree on the label."""
    words = name_words(column)
    names_people = re.search(rf"\b({_PERSON}) ({_ID}|name)\b", words)
    if is_measurement(column) and not names_people:
        return False
    by_heading = (
        names_people or id_kind(column) or (_MAY_BE_ID.search(words) and not _SURROUNDINGS.search(words))
    )
    values = cells[column][cells[column] != ""].unique()
    codes = _mostly(_LIKE_A_CODE, values)
    if not by_heading and (
        not FEW_VALUES < len(values) < len(rows)
        or _mostly(_FRACTION_OR_DATE, values)
        or (rows["known"].all() and not codes)
    ):
        return False

    clue = _clue(cells, column)
    filled, ids = rows[clue.ids != ""], clue.ids[clue.ids != ""]
    sizes, distinct = filled.groupby(ids).size(), filled.groupby(ids).nunique()
    if not (joining := distinct["set"] > 1).any() or sizes.mean() >= MAX_GROUP_ROWS:
        return False
    if _counts_within_patients(clue, used):
        return False
    if filled["known"].all() and distinct["set"].mean() > MAX_PATIENTS:
        return False
    # With many values, it may be ids after all, among which one such as 0 stands for all the unknown.
    if (filled["known"].all() or len(sizes) <= FEW_VALUES) and joins_too_many(clue, used):
        return False
    one_label = distinct["label"] == 1
    if one_label.all() and len(sizes) == rows["label"].nunique() and len(filled) == len(rows):
        return False  # the label again
    if by_heading:  # unless it holds a few large categories
        return len(sizes) > FEW_VALUES or sizes.min() <= FEW_IMAGES or one_label.any()
    if codes and not filled["known"].any() and joining.mean() > 0.25:  # a patient may have two diseases
        return True
    return one_label[joining].mean() > 0.75 and (
        codes or (joining.mean() > 0.1 and distinct["set"].median() <= MAX_PATIENTS)
    )


def question(doubtful: Sequence[str], used: Collection[str], where: str) -> MetadermError:
    """To pass over patient ids with an unusual heading would put one patient in support and queries."""
    return MetadermError(
        f"{where}: {' and '.join(map(repr, doubtful))} may tell patients or lesions apart. "
        f"If so, add --group-column {typed([*used, *doubtful])}. "
        f"If not, add --group-column {typed(used or ['none'])}."
    )


def id_kind(column: str) -> str:
    """What a column with a usual heading of ids counts, such as patients, or ''."""
    return next((kind for kind, heading in _USUAL if heading.fullmatch(column_key(column))), "")


def _clue(cells: pd.DataFrame, column: str) -> Clue:
    return Clue(f"column {column!r}", cells[column].tolist(), id_kind(column) or PATIENT)


def _mostly(pattern: re.Pattern[str], values: Iterable[str]) -> bool:
    fits = [bool(pattern.fullmatch(value)) for value in islice(values, 200)]
    return sum(fits) > 0.75 * len(fits)
