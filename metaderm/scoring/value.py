"""One measured figure."""

from typing import Literal

from metaderm.store.documents import Frozen


class Value(Frozen):
    """A figure, with its 95% interval if it has one."""

    value: float
    low: float | None = None
    high: float | None = None
    # `percent` shows a share of 0..1 times 100, and `points` a difference of shares, with its sign.
    unit: Literal["percent", "points", "number"] = "percent"
    digits: int = 1
    spread: float | None = None  # the standard deviation over training seeds
    mark: str = ""  # shown after it, and explained in the table's notes

    @classmethod
    def within(cls, value: float, half_width: float, **style: object) -> "Value":
        return cls.model_validate(
            {"value": value, "low": value - half_width, "high": value + half_width} | style
        )
