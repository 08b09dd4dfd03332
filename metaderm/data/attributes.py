"""Attributes such as age, sex and site, as vectors that a learner can compare."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

from metaderm.data.dataset import Dataset
from metaderm.data.source import COLUMNS
from metaderm.data.tables.columns import USUAL_NAMES
from metaderm.data.tables.files import column_key
from metaderm.errors import MetadermError, unknown
from metaderm.text import UNKNOWN, folded, name_words

MAX_VALUES = 1000
FEW_NUMBERS = 6  # so few are categories, as skin types and codes are
KNOTS = np.arange(-6, 6.1, 0.5)  # in standard deviations from the middle
# What datasets call the three usual attributes. These match a `column_key`.
_HEADINGS = {
    "age": re.compile(r"(patient)?age(approx|(in)?years)?"),
    "sex": re.compile(r"(patient)?(sex|gender)"),
    "site": re.compile(r"(body|anatom(ic|ical)?)?(site|location|locali[sz]ation|region)(general.*)?"),
}
# These match `name_words`.
_FROM_DIAGNOSIS = re.compile(
    r"diagnos|\bdx\b|label|target|benign|malignan|histolog|patholog|biops|management|treatment|\bicd\b|snomed"
    r"|breslow|thick|mitotic|\biddx\b"
)
_LABELS = {column_key(name) for rank in USUAL_NAMES["label"] for name in rank}
_NUMBER = re.compile(r"^[<>~]?=? ?(-?\d+(?:[.,]\d+)?) ?\+? ?[a-z]*$")  # 45, 4,5 mm, >90 or 85+


def _tells_diagnosis(name: str) -> bool:
    return bool(_FROM_DIAGNOSIS.search(name_words(name))) or column_key(name) in _LABELS


def attribute_columns(dataset: Dataset, names: Sequence[str]) -> list[str]:
    """The table's column for each name. One that follows from the diagnosis is refused.

    Args:
        dataset: The images.
        names: Columns in any spelling. `age`, `sex` and `site` also find the dataset's own words for them.
    """
    offered = [column for column in dataset.attributes if not _tells_diagnosis(column)]
    columns = []
    for name in names:
        if _tells_diagnosis(name) or column_key(name) in COLUMNS:
            raise MetadermError(
                f"{name} names the image or follows from its diagnosis, so a learner may not see it. "
                f"{dataset.name} offers: {', '.join(offered) or 'no attributes'}."
            )
        found = [column for column in offered if column_key(column) == column_key(name)]
        if not found and (heading := _HEADINGS.get(column_key(name))):
            found = [column for column in offered if heading.fullmatch(column_key(column))]
        if not offered:
            raise MetadermError(f"{dataset.name} has no attributes, so it has no {name}.")
        if not found:
            raise unknown(f"attribute of {dataset.name}", name, offered)
        if len(found) > 1:
            raise MetadermError(f"{name} may be {' or '.join(found)} in {dataset.name}. Name one of those.")
        columns += found
    return list(dict.fromkeys(columns))


def attribute_vectors(
    dataset: Dataset, names: Sequence[str], rows: np.ndarray, training_rows: np.ndarray
) -> np.ndarray:
    """float32 [len(rows), A]. The product of two rows is the share of the attributes in which they agree.

    Numbers agree by degrees, and an unknown value agrees with nothing.

    Args:
        dataset: The images.
        names: As for `attribute_columns`.
        rows: The images to describe.
        training_rows: The images whose spread says how far apart two numbers are.
    """
    parts = [_vectors(dataset.table[name], rows, training_rows) for name in attribute_columns(dataset, names)]
    return np.asarray(np.hstack(parts) / np.sqrt(len(parts)), np.float32)


def _vectors(cells: pd.Series, rows: np.ndarray, training_rows: np.ndarray) -> np.ndarray:
    known = cells.mask(cells.str.lower().isin([*UNKNOWN, "-1"]))
    numbers = known.str.lower().str.extract(_NUMBER, expand=False).str.replace(",", ".").astype(float)
    if numbers.nunique() > FEW_NUMBERS and numbers.count() > 0.9 * known.count():
        return _bumps(numbers.iloc[rows].to_numpy(), numbers.iloc[training_rows].dropna())
    codes, values = pd.factorize(known.map(folded, na_action="ignore"), sort=True)
    if len(values) > MAX_VALUES:
        raise MetadermError(f"{cells.name} has over {MAX_VALUES:,} values, the limit for an attribute.")
    return np.asarray(codes[rows, None] == np.arange(max(1, len(values))), np.float32)


def _bumps(numbers: np.ndarray, usual: pd.Series) -> np.ndarray:
    """Unit vectors whose product is exp(-d^2 / 2), for numbers that are d standard deviations apart."""
    low, middle, high = usual.quantile([0.16, 0.5, 0.84])  # unlike the moments, these survive an age of 999
    if not (deviation := (high - low) / 2 or usual.std()) > 0:
        raise MetadermError(f"{usual.name} does not vary among the training images, so it has no scale.")
    places = ((numbers - middle) / deviation).clip(KNOTS[0], KNOTS[-1])
    bumps = np.exp(-((places[:, None] - KNOTS) ** 2))
    return np.asarray(np.nan_to_num(bumps / np.linalg.norm(bumps, axis=1, keepdims=True)))
