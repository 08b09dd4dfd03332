"""Any attribute of a dataset as a few named bins."""

import re
from dataclasses import dataclass

import numpy as np
import pandas as pd

from metaderm.audits.skin_tone.tones import column_types, tone_order, type_columns
from metaderm.data.dataset import Dataset
from metaderm.data.names import UNKNOWN, folded
from metaderm.errors import MetadermError, unknown

ITA = "ita"  # stands for the estimated tone among the attributes
MAX_EXACT_NUMBERS = 10  # more distinct numbers than this are binned
MAX_NAMED_THIN = 12  # with more values than this, no thin one is named
# Any other text that few patients share may identify them.
HARMLESS = r"(?i)[-+.\d]+( to [-+.\d]+)?|[IV]+|[mf]|(fe)?male|yes|no|true|false|train|validation|test"
MAX_BINS = 60
RARE = "rare values"
IDENTIFIER = re.compile(
    r"(patient|subject|person|case|lesion|record)(id|no|num|number|name)?|pt(id|no)|mrn|(sur)?name"
)


@dataclass(frozen=True)
class Bins:
    attribute: str
    names: np.ndarray  # [N] each image's bin, or "" for none
    unnamed: int = 0  # how many values RARE stands for

    @property
    def title(self) -> str:
        return "estimated tone" if self.attribute == ITA else self.attribute

    @property
    def order(self) -> list[str]:
        return sorted(tone_order(self.names), key=lambda name: bool(self.unnamed) and name == RARE)


def attribute_named(dataset: Dataset, name: str) -> str:
    """The dataset's own spelling. `tone` means ITA unless the dataset has such a column."""
    known = {"tone": ITA} | {folded(own): own for own in ("part", *dataset.attributes)} | {ITA: ITA}
    if folded(name) not in known:
        raise unknown(f"attribute of {dataset.name}", name, [*dataset.attributes, ITA])
    if IDENTIFIER.fullmatch(re.sub(r"\W", "", folded(name))):
        raise MetadermError(f"{name} seems to identify people, and a study may be shared. Use another --by.")
    return known[folded(name)]


def _ranges(numbers: pd.Series, count: int) -> pd.Series:
    """About equally full bins, each named by its smallest and largest number."""
    parts = numbers.groupby(pd.qcut(numbers, count, labels=False, duplicates="drop"))
    names = {part: f"{own.min():g} to {own.max():g}" for part, own in parts}
    return parts.transform(lambda own: pd.Series(names[own.name], own.index)).fillna("")


def attribute_bins(dataset: Dataset, rows: np.ndarray, attribute: str, ranges: int, min_groups: int) -> Bins:
    cells = dataset.table[attribute].iloc[rows].reset_index(drop=True)
    cells = cells.mask(cells.str.lower().isin(UNKNOWN), "")
    numbers = pd.to_numeric(cells, errors="coerce").replace([np.inf, -np.inf], np.nan)
    if attribute in type_columns(dataset):
        cells = pd.Series(column_types(dataset, attribute)[rows])
    elif numbers.nunique() > MAX_EXACT_NUMBERS and numbers.notna().sum() > 0.9 * (cells != "").sum():
        cells = _ranges(numbers, ranges).where(numbers.notna(), cells)  # text such as "90+" keeps its own bin
    groups = pd.Series(dataset.table["group"].to_numpy()[rows])
    sizes = groups[cells != ""].groupby(cells).nunique()
    if (sizes >= min_groups).sum() > MAX_BINS:
        raise MetadermError(
            f"{attribute} has {len(sizes):,} values, and a breakdown takes at most {MAX_BINS}."
        )
    harmless = sizes.index.astype(str).str.fullmatch(HARMLESS) | (attribute in type_columns(dataset))
    thin = sizes.index[(sizes < min_groups) & ~(harmless & (len(sizes) <= MAX_NAMED_THIN))]
    return Bins(attribute, np.array(cells.mask(cells.isin(thin), RARE), str), len(thin))
