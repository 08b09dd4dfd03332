"""Any attribute of a dataset as a few named bins, whose names are safe to share."""

import math
import re
from dataclasses import dataclass
from itertools import pairwise
from typing import Annotated

import numpy as np
import pandas as pd
from pydantic import Field

from metaderm.audits.rare_values import FEW_GROUPS, RARE, group_counts, unnamable, years_for_dates
from metaderm.audits.skin_types import column_types, tone_order, type_columns
from metaderm.data.dataset import Dataset
from metaderm.errors import MetadermError, unknown
from metaderm.text import UNKNOWN, folded

ITA = "ita"  # stands for the estimated tone among the attributes
MAX_EXACT_NUMBERS = 10  # more distinct numbers than this are binned
MAX_BINS = 60
MIN_GROUPS = 20  # a bin with fewer gets TOO_FEW instead of a figure
TOO_FEW = "too few"
YEARS = (1900, 2100)
# Without patient ids a patient may be many groups, so the data alone cannot show that a name is one person's.
IDENTIFIER = re.compile(
    r"(patient|subject|person|case|lesion|record)(id|no|num|number|name)?|pt(id|no)|mrn|(sur)?name"
)


@dataclass(frozen=True)
class Binning:
    min_groups: Annotated[int, Field(ge=5, le=10_000)] = MIN_GROUPS  # of a bin that gets figures
    ranges: Annotated[int, Field(ge=2, le=MAX_EXACT_NUMBERS)] = 4  # into which a number such as age is cut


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
        def place(name: str) -> int:
            return -1 if re.match(r"under -?\d", name) else bool(self.unnamed) and name == RARE

        return sorted(tone_order(self.names), key=place)


def attribute_named(dataset: Dataset, name: str) -> str:
    """The dataset's own spelling. `tone` means its recorded tone if it has one, and otherwise ITA."""
    known = {"tone": next(iter(type_columns(dataset)), ITA)}
    known |= {folded(column): column for column in ("part", *dataset.attributes)} | {ITA: ITA}
    if folded(name) not in known:
        raise unknown(f"attribute of {dataset.name}", name, [*dataset.attributes, ITA])
    if IDENTIFIER.fullmatch(re.sub(r"\W", "", folded(name))):
        raise MetadermError(f"{name} seems to identify people, and a study may be shared. Use another --by.")
    return known[folded(name)]


def _round_cuts(numbers: pd.Series, count: int) -> list[float]:
    """Round numbers near those that would cut these into `count` equally full ranges."""
    spread = float(numbers.quantile(0.9) - numbers.quantile(0.1) or numbers.max() - numbers.min())
    step = max(digit * 10.0 ** math.floor(math.log10(spread / count / digit / 1.5)) for digit in (1, 5))
    even = numbers.quantile(np.arange(1, count) / count)
    if numbers.between(*YEARS).all():
        return sorted({round(cut / max(step, 5)) * max(step, 5) for cut in even})
    cuts = {float(f"{round(cut / step) * step:.2g}") for cut in even}
    # Even a round number may be somebody's hospital number.
    return sorted(cut for cut in cuts if abs(cut) < 1000 or not (numbers == cut).any())


def _ranges(numbers: pd.Series, groups: pd.Series, count: int) -> pd.Series | None:
    """Each number's range, or None if no two ranges would hold enough groups. The outer ends stay open."""
    cuts: list[float] = []
    for cut in _round_cuts(numbers, count):
        below = numbers.between(cuts[-1] if cuts else -np.inf, cut, "left")
        if min(groups[below].nunique(), groups[numbers >= cut].nunique()) >= FEW_GROUPS:
            cuts.append(cut)
    if not cuts:
        return None
    ends = [np.format_float_positional(float(cut), trim="-") for cut in cuts]
    inner = [f"{low} to under {high}" for low, high in pairwise(ends)]
    names = np.array([f"under {ends[0]}", *inner, f"{ends[-1]} and over"])
    return pd.Series(names[np.searchsorted(cuts, numbers, "right")], numbers.index)


def attribute_bins(dataset: Dataset, rows: np.ndarray, attribute: str, ranges: int, min_groups: int) -> Bins:
    """Dates count as their years, many numbers become ranges, and values of few groups are pooled as RARE."""
    groups = pd.Series(dataset.table["group"].to_numpy()[rows])
    if attribute in type_columns(dataset):
        cells = pd.Series(column_types(dataset, attribute)[rows])
    else:
        cells = dataset.table[attribute].iloc[rows].reset_index(drop=True)
        cells = years_for_dates(cells.mask(cells.str.lower().isin(UNKNOWN), ""))
    numbers = pd.to_numeric(cells, errors="coerce").replace([np.inf, -np.inf], np.nan).dropna()
    ranged = None
    if numbers.nunique() > MAX_EXACT_NUMBERS and len(numbers) > 0.9 * (cells != "").sum():
        ranged = _ranges(numbers, groups[numbers.index], ranges)
    if ranged is not None:
        cells = cells.astype(object)
        cells[ranged.index] = ranged  # text such as "90+" keeps its own bin
    sizes = group_counts(cells, groups)
    hidden = unnamable(sizes, min_groups).difference([] if ranged is None else ranged.unique())
    if (sizes.drop(hidden) >= min_groups).sum() > MAX_BINS:
        raise MetadermError(
            f"{attribute} has {len(sizes):,} values, and a breakdown takes at most {MAX_BINS}."
        )
    return Bins(attribute, np.array(cells.mask(cells.isin(hidden), RARE), str), len(hidden))
