"""A dataclass field that is also an option of the command line. Imports nothing heavy."""

from dataclasses import field
from typing import Any


def option(text: str, default: Any = None) -> Any:
    return field(default=default, metadata={"help": text})
