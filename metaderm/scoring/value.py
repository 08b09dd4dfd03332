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

    def as_number(self, digits: int = 1) -> "Value":
        """The same figure, shown as it is and not in percent."""
        return self.model_copy(update={"unit": "number", "digits": digits})


def value_text(figure: Value) -> str:
    """As tables and sentences show it, such as `85.0 ± 2.6`."""
    scale, sign = 1 if figure.unit == "number" else 100, "+" if figure.unit == "points" else ""

    def shown(number: float, sign: str = sign) -> str:
        return f"{scale * number:{sign}z,.{figure.digits}f}"

    text, low, high = shown(figure.value), figure.low, figure.high
    if low is not None and high is not None:
        even = abs(low + high - 2 * figure.value) < 1e-9
        text += f" ± {shown(high - figure.value, '')}" if even else f" ({shown(low)} to {shown(high)})"
    return text + figure.mark + ("" if figure.spread is None else f" (sd {shown(figure.spread, '')})")
