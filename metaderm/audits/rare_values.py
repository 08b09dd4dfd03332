"""Which values of an attribute a shared file may name. The values decide that, whatever their heading."""

import re

import pandas as pd

RARE = "rare values"
FEW_GROUPS = 5  # no value that fewer groups hold is ever named
# These say so little about a person that FEW_GROUPS is enough. Other text needs a whole bin's least size.
_PLAIN = r"(?i)\d{1,2}|[IV]{1,3}|[mf]|(fe)?male|yes|no|true|false|train|validation|test"
_MONTH = r"(jan|feb|m[aä]r|apr|ma[yi]|jun|jul|aug|sep|o[ck]t|nov|de[cz])[a-z]*\.?"
_DATE_FORMS = (
    r"\d{1,4}[-/.] ?\d{1,2}[-/.] ?\d{2,4}",  # 17.04.1930
    r"\d{4}[-/.]\d{1,2}[-/.]\d",  # 1930-4-7
    rf"\d[-/. ]*{_MONTH}[-/, ]*\d\d",  # 17 Apr 30
    rf"\b{_MONTH} \d{{1,2}}\w*,? \d\d",  # April 17th, 1930
)
_DATE = re.compile("|".join(_DATE_FORMS), re.IGNORECASE)
_YEAR = re.compile(r"(?<!\d)(19|20)\d\d(?!\d)")
_LONG_NUMBER = re.compile(r"(?<![.\d])\d{5}")


def years_for_dates(cells: pd.Series) -> pd.Series:
    """A date that spells out its year becomes that year."""
    dates = [cell for cell in cells.unique() if _DATE.search(cell)]
    years = {date: year[0] for date in dates if (year := _YEAR.search(date))}
    return cells.map(years).fillna(cells) if years else cells


def group_counts(cells: pd.Series, groups: pd.Series) -> pd.Series:
    """How many groups hold each value but the empty one."""
    return groups[cells != ""].groupby(cells).nunique()


def unnamable(sizes: pd.Series, min_groups: int) -> pd.Index:
    """Those among `group_counts` that might identify someone.

    Dates and long numbers always might: without patient ids, one patient's images are many groups.
    """
    return pd.Index(
        value
        for value, size in sizes.items()
        if size < (FEW_GROUPS if re.fullmatch(_PLAIN, str(value)) else min_groups)
        or _DATE.search(str(value))
        or _LONG_NUMBER.search(str(value))
    )
