"""Several records, as a list and as a table."""

from collections.abc import Iterable
from typing import Any

import pandas as pd

from metaderm.errors import MetadermError
from metaderm.results.record import Record
from metaderm.text import counted

SHOWN = 12  # records in a `repr`
_COLUMNS = (
    *("name", "learner", "backbone", "variant", "dataset", "protocol", "split", "unit", "ways", "shots"),
    *(
        "seed",
        "episodes",
        "preset",
        "division",
        "accuracy",
        "auc",
        "balanced_accuracy",
        "f1",
        "calibration_error",
    ),
    *("parameters", "flops", "train_seconds", "test_seconds", "key"),
)


class Records(list[Record]):
    """A list of records. `to_frame` gives them as a table."""

    def __repr__(self) -> str:
        more = [f"... and {len(self) - SHOWN:,} more"] * (len(self) > SHOWN)
        return "[" + ",\n ".join([*map(repr, self[:SHOWN]), *more]) + "]"

    def to_frame(self) -> pd.DataFrame:
        """As `metaderm.results_frame`."""
        return results_frame(self)


class JobsFailed(MetadermError):
    """Some jobs failed. `records` holds the results of the others."""

    def __init__(self, failures: list[str], records: Records) -> None:
        listed = "".join(f"\n  {failure}" for failure in failures)
        super().__init__(
            f"{counted(len(failures), 'job')} failed. Running again does only what is missing.{listed}"
        )
        self.records = records


def _row(record: Record) -> dict[str, Any]:
    row = {column: getattr(record, column) for column in _COLUMNS} | {"name": record.name or record.learner}
    row |= {"accuracy_interval": record.accuracy_interval.groups, "auc_interval": record.auc_interval.groups}
    row["chosen_among"] = len(record.selection.scores) if record.selection else None
    for name, value in record.settings.items():
        # A tuple, unlike a list, can be grouped by.
        row[f"setting_{name}" if name in row else name] = tuple(value) if isinstance(value, list) else value
    return row


def results_frame(records: Iterable[Record]) -> pd.DataFrame:
    """One row for each record: what was run, its scores in 0..1, and a column for each setting.

    The intervals are the half-widths of 95% intervals over lesions and episodes. A setting that a method
    does not have is missing.

    Args:
        records: From `bench` or `read_record`.
    """
    rows = [_row(record) for record in records]
    return pd.DataFrame(rows) if rows else pd.DataFrame(columns=list(_COLUMNS))
