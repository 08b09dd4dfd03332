"""Tables and charts as plain data. Whatever has figures to show builds these, and `reports` draws them."""

from collections.abc import Mapping
from typing import Annotated, Literal

from pydantic import ConfigDict, Field

from metaderm.scoring.value import Value
from metaderm.store.documents import Frozen

Cell = Value | str | int | None


class Table(Frozen):
    model_config = ConfigDict(validate_by_name=True, serialize_by_alias=True)

    kind: Literal["table"] = "table"
    title: str
    columns: list[str]
    rows: list[list[Cell] | str] = []  # a row that is one string heads the rows under it
    notes: list[str] = []
    # What the title says, for the columns of a CSV file.
    csv_fields: dict[str, str | int] = Field(
        default={}, validation_alias="facts", serialization_alias="facts"
    )
    long_last_column: bool = False  # a narrow format moves it into footnotes
    folded: bool = False  # HTML shows it on request


class Series(Frozen):
    name: str
    x: list[float] | list[str]  # names for `bars` and `intervals`
    y: list[float | None]
    low: list[float | None] = []
    high: list[float | None] = []

    @classmethod
    def of(cls, name: str, points: Mapping[str, Value] | Mapping[float, Value]) -> "Series":
        ends = {end: [getattr(point, end) for point in points.values()] for end in ("value", "low", "high")}
        return cls.model_validate({"name": name, "x": list(points), "y": ends.pop("value")} | ends)


class Chart(Frozen):
    kind: Literal["chart"] = "chart"
    title: str
    style: Literal["lines", "curves", "bars", "intervals", "points"]  # curves have no markers
    x_label: str
    y_label: str
    series: list[Series]
    percent: bool = True  # whether y is a share of 0..1
    baseline: float | None = None  # a y to draw a line at, such as chance
    log: bool = False  # a logarithmic y axis


class HeatMap(Frozen):
    kind: Literal["heat map"] = "heat map"
    title: str
    row_label: str
    column_label: str
    rows: list[str]
    columns: list[str]
    values: list[list[float | None]]  # shares of 0..1
    limits: tuple[float, float] | None = (0, 1)  # of the colours; None spans the values


Exhibit = Annotated[Table | Chart | HeatMap, Field(discriminator="kind")]


class Section(Frozen):
    """Exhibits that belong together."""

    title: str
    exhibits: list[Exhibit]
    notes: list[str] = []
