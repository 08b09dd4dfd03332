"""What the names of files and folders say about which images belong together."""

import re
from collections.abc import Iterator, Sequence
from itertools import zip_longest

import numpy as np
import pandas as pd

from metaderm.data.folders import stem
from metaderm.data.grouping.evidence import FEW_PATIENTS, Clue, joins_too_many, patient_rows
from metaderm.data.grouping.groups import equal_pairs
from metaderm.data.options import DataOptions
from metaderm.data.parts import PARTS
from metaderm.errors import MetadermError
from metaderm.text import counted, folded, name_words

MAX_FOLDER_IMAGES = 50  # folders that hold more, on average, are not taken for patients
MAX_NAMESAKES = 12  # nor are beginnings that more names share, on average

# These match `name_words`, in which `Patient12_visit2` is `patient 12 visit 2`.
_NUMBERED = r"(?: ?(?:id|no|nr|number))? ((?:[a-z]{1,2} )?\d+)\b"
_PATIENT = re.compile(rf".*\b(?:patient|subject|participant|person|pat|subj|pid|mrn){_NUMBERED}")
_MAYBE = [
    *(re.compile(rf".*\b({word} \d+)\b") for word in ("pt", "p", "sub", "id", "case")),
    re.compile(r"(.*\blesion \d+)\b"),  # lesions are often counted within what comes before
]
# These match the name as it is.
_CODED_PATIENT = re.compile(
    r".*(?:patient|subject)[ _-]((?=\d*[a-f])[0-9a-f]{6,}|[a-z]+)(?![a-z0-9])", re.IGNORECASE
)
# How a name may begin with an id that no word announces: 0412_left, 0412b or Smith_Ann_2.
_BEGINNINGS = [
    re.compile(r"(\D*\d[^\W_]*)[\W_]+[^\W_]"),
    re.compile(r"(.*[^\W_])(?:[\W_]+[^\W_]+\W*|(?<=\d)[a-z])$"),
]
_WITH_COUNTER = re.compile(r"(\D*\d.*?)[ _-]+\(?\d+\)?$")
_ENDS_IN_DATE = re.compile(r".*(?<!\d)((?:19|20)\d\d(?:[-_.]?\d\d){0,2})$")
_CHANGE = (
    r"aug(?:mented|mentation)?|[hv]?flip(?:ped)?|mirror(?:ed)?|rot(?:ated?)?|crop(?:ped)?|zoom(?:ed)?|copy"
)
_AUGMENTED = re.compile(
    r"[_.](?:jpe?g|png|bmp|tiff?|webp)(?=\.rf\.)|\.rf\.\w+$"  # Roboflow
    r"|^.*_original_|\.[a-z]{3,4}_[0-9a-f-]{36}$"  # Augmentor
    rf"|[ _-]+(?:{_CHANGE})(?![a-z]).*|^aug(?:mented)?\d*[_-]",
    re.IGNORECASE,
)


def name_clues(
    images: Sequence[str],
    labels: Sequence[str],
    options: DataOptions,
    trusted: Sequence[Clue],
    notes: list[str],
) -> list[Clue]:
    """The clues in these paths, by --group-pattern or else by the usual ways to name files."""
    pattern = options.group_pattern
    if pattern and pattern.lower() == "none":
        return []
    clues = [_by_pattern(images, pattern)] if pattern else _named_patients(images, trusted)
    guesses = [("the names of augmented images", _originals(images, labels))]
    if not (pattern or options.group_column):
        guesses += _possible_patients(images, labels, patient_rows([*trusted, *clues], len(images)))
    for origin, cells in guesses:
        clue = Clue(origin, _within_class(cells, labels), kind="")
        if _repeats(clue.ids) and not (
            _fills_classes(clue, labels) or joins_too_many(clue, [*trusted, *clues])
        ):
            clues.append(clue)
    for clue in clues:
        first = np.flatnonzero(clue.ids != "")[0]
        notes.append(
            f"Groups are joined by {clue.origin}, in {counted(int((clue.ids != '').sum()), 'image')}: "
            f"{images[first]} has {clue.cells[first]!r}."
            + ("" if pattern else " If that is wrong, give --group-pattern a pattern, or none.")
        )
    return clues


def _by_pattern(images: Sequence[str], pattern: str) -> Clue:
    try:
        search = re.compile(pattern, re.IGNORECASE).search
    except re.error as error:
        raise MetadermError(f"--group-pattern is not a regular expression: {error}.") from error
    matches = map(search, images)
    clue = Clue(
        "--group-pattern", [" ".join(filter(None, m.groups() or [m[0]])) if m else "" for m in matches]
    )
    if not clue.ids.any():
        raise MetadermError(f"--group-pattern finds no id in any image's path, such as {images[0]}.")
    return clue


def _named_patients(images: Sequence[str], trusted: Sequence[Clue]) -> list[Clue]:
    numbers = [_found(_PATIENT, name_words(image)) for image in images]
    codes = [_found(_CODED_PATIENT, image) for image in images]
    origin = "the patients in the names"
    # A code such as 3fa9c2 is more than its first digits, but the word in patient_photos is nobody.
    for cells in (
        [
            code if re.search(r"\d", code) else number or code
            for number, code in zip(numbers, codes, strict=True)
        ],
        numbers,
    ):
        if (clue := Clue(origin, cells)).ids.any() and not joins_too_many(clue, trusted):
            return [clue]
    if any(numbers) and patient_rows(trusted, len(images)).mean() <= 0.5:
        example = next(image for image, number in zip(images, numbers, strict=True) if number)
        raise MetadermError(
            f"Names such as {example} may say who the patient is, but it is unclear which part is the id. "
            r"Mark it as in --group-pattern 'patient_(\d+-\d+)', or add --group-pattern none."
        )
    return []


def _originals(images: Sequence[str], labels: Sequence[str]) -> list[str]:
    """The name of the photograph, for each image that was augmented or was made by augmenting."""
    stems = [stem(image) for image in images]
    originals, present = [_AUGMENTED.sub("", name) for name in stems], set(stems)
    changed = {
        original
        for original, name, label in zip(originals, stems, labels, strict=True)
        if original != name
        # In nevus_crop_7, what remains names no photograph.
        and (
            ".rf." in name
            or original in present
            or (re.search(r"\d", original) and folded(original) != folded(label))
        )
    }
    return [name if name in changed else "" for name in originals]


def _possible_patients(
    images: Sequence[str], labels: Sequence[str], known: np.ndarray
) -> Iterator[tuple[str, list[str]]]:
    if not known.all():
        # A class may itself be called p53.
        names = [
            name_words(f"/{image}".replace(f"/{label}/", "/"))
            for image, label in zip(images, labels, strict=True)
        ]
        for pattern in _MAYBE:
            if _repeats(cells := [_found(pattern, name) for name in names]):
                yield "the numbers in the names", cells
                break
    if known.mean() <= 0.5:
        yield "the images' folders", _small_folders(images, labels)
        yield "the beginnings of the names", _shared_beginnings(images, labels)
        yield "the names that extend others", _extended(images)
        yield "equal names in several folders", _namesakes(images, labels)


def _small_folders(images: Sequence[str], labels: Sequence[str]) -> list[str]:
    """Each image's folder at the highest level that has many: a patient's may hold one for each visit."""
    not_patients = {*map(folded, set(labels)), *PARTS}
    upwards = (image.split("/")[-2::-1] for image in images)
    for folders in reversed(list(zip_longest(*upwards, fillvalue=""))):
        kept = {folder for folder in set(folders) if folded(folder) not in not_patients}
        one_label_each = len(set(zip(folders, labels, strict=True))) <= 1.25 * len(set(folders))
        if len(kept) > max((1 if one_label_each else 2) * len(set(labels)), len(images) / MAX_FOLDER_IMAGES):
            return [folder if folder in kept else "" for folder in folders]
    return [""] * len(images)


def _namesakes(images: Sequence[str], labels: Sequence[str]) -> list[str]:
    """Each image's name, if most come again under their label, as in close/0412.jpg and far/0412.jpg."""
    rows = pd.DataFrame({"stem": [stem(image) for image in images], "label": labels})
    if rows.duplicated("stem", keep=False).mean() > 0.5:
        # Each part, class and clinic may count its images from the start.
        parts = [" ".join(PARTS.get(folded(folder), "") for folder in image.split("/")) for image in images]
        names_class = [
            folded(label) in folded(name) for name, label in zip(rows["stem"], labels, strict=True)
        ]
        again = rows.assign(part=parts).duplicated(keep=False) & ~np.array(names_class)
        if (again & (rows.groupby("stem")["label"].transform("nunique") == 1)).mean() > 0.5:
            return rows["stem"].tolist()
    return [""] * len(images)


def _extended(images: Sequence[str]) -> list[str]:
    """M07_01_3.jpg is made from M07_01.jpg, or shows the same, if that is there too."""
    stems = [stem(image) for image in images]
    shorter = [_found(_WITH_COUNTER, name) for name in stems]
    originals = set(stems).intersection(shorter)
    return [
        start if start in originals else name if name in originals else ""
        for start, name in zip(shorter, stems, strict=True)
    ]


def _shared_beginnings(images: Sequence[str], labels: Sequence[str]) -> list[str]:
    """The part of each name that it shares with a few others, if those mostly have its label."""
    names = pd.DataFrame({"stem": [stem(image) for image in images], "label": labels})
    for pattern in _BEGINNINGS:
        cells = [_found(pattern, name) for name in names["stem"]]
        rows = names.assign(cell=cells, set=_within_class(cells, labels))
        rows = rows[(rows["cell"] != "") & (rows.groupby("set")["stem"].transform("nunique") > 1)]
        sets = rows.groupby("set").agg(
            cell=("cell", "first"), label=("label", "first"), size=("cell", "size")
        )
        if sets["cell"].nunique() <= len(set(labels)) or sets["size"].mean() > MAX_NAMESAKES:
            continue
        impersonal = list(map(_is_impersonal, sets["cell"], sets["label"]))
        if np.mean(impersonal) < 0.5 < (rows.groupby("set")["label"].nunique() == 1).mean():
            return rows["cell"].reindex(names.index, fill_value="").tolist()
    return [""] * len(images)


def _is_impersonal(name: str, label: str) -> bool:
    """Whether it names a day, or a class and its kind. Many patients share those."""
    words, of_label = set(name_words(name).split()), set(name_words(label).split())
    numbered = any(map(str.isdecimal, words - of_label))
    return bool(_ENDS_IN_DATE.match(name) if numbered else words & of_label)


def _fills_classes(clue: Clue, labels: Sequence[str]) -> bool:
    """Whether it makes most classes one group, as a word that all their names share would."""
    ids = pd.Series(clue.ids).groupby(np.array(labels))
    return bool(((ids.nunique() == 1) & (ids.first() != "") & (ids.size() > FEW_PATIENTS)).mean() > 0.5)


def _repeats(cells: Sequence[str] | np.ndarray) -> bool:
    return len(equal_pairs(cells)) > 0


def _found(pattern: re.Pattern[str], text: str) -> str:
    return match[1] if (match := pattern.match(text)) else ""


def _within_class(cells: list[str], labels: Sequence[str]) -> list[str]:
    """Where every class counts from the start again, case 1 of one class is not case 1 of another."""
    rows = pd.DataFrame({"cell": cells, "label": labels})
    classes = rows[rows["cell"] != ""].groupby("cell")["label"].transform("nunique")
    if not (classes.max() == len(set(labels)) and (classes > 1).mean() > 0.5):
        return cells
    return [cell and f"{label}/{cell}" for cell, label in zip(cells, labels, strict=True)]
