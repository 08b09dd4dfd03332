"""The error that users see."""

from collections.abc import Iterable
from difflib import get_close_matches
from numbers import Integral


class MetadermError(Exception):
    """A problem that the user can fix. The command line prints it without a traceback."""


def unknown(kind: str, name: str, known: Iterable[str]) -> MetadermError:
    """The error for a name that is not among `known`, with the likely one if there is one."""
    choices = sorted(known)
    close = get_close_matches(name.lower(), [choice.lower() for choice in choices], n=1)
    hint = "".join(f" Did you mean {choice!r}?" for choice in choices if choice.lower() in close)
    listed = ", ".join(choices[:40]) + (", ..." if len(choices) > 40 else "")
    return MetadermError(f"Unknown {kind} {name!r}.{hint} Choose from: {listed}.")


def check_range(name: str, value: object, least: int, most: int) -> None:
    if not isinstance(value, Integral) or not least <= int(value) <= most:
        option = name.replace("_", "-")
        raise MetadermError(f"--{option} must be a whole number from {least} to {most:,}, not {value!r}.")
