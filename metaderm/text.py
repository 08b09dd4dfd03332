"""Names as people type them: when two spellings are one name, and how to list some in a message."""

import csv
import io
import re
import unicodedata
from collections.abc import Iterable, Sequence

UNKNOWN = {"", "-", "?", "na", "n/a", "nan", "unk", "unknown", "missing"}  # cells that hold no value
_GAPS = re.compile(r"[\s_\u200b\ufeff]+")
_WHOLE_NUMBER = re.compile(r"(-?\d+)(\.0+|,00?)")
_ACCENTS = re.compile("[\\u0300-\\u036f]")
_CAMEL = re.compile(r"(?<=[a-z])(?=[A-Z])")
_WORDS = re.compile(r"\d+|[^\W\d_]+|[#/]")
_LOOSE_GAP = re.compile(r"(?<!\d) | (?!\d)")


def folded(name: str) -> str:
    """The name without its case, spaces, underscores and Unicode form. 3.0 is 3; 1_11 and 11_1 stay apart."""
    plain = _LOOSE_GAP.sub("", _GAPS.sub(" ", unicodedata.normalize("NFKC", name).casefold()))
    return whole[1] if (whole := _WHOLE_NUMBER.fullmatch(plain)) else plain


def name_words(name: str) -> str:
    """The words and numbers in a name: 'chartID_2' has 'chart id 2'."""
    plain = _ACCENTS.sub("", unicodedata.normalize("NFKD", name))
    return " ".join(_WORDS.findall(_CAMEL.sub(" ", plain))).lower()


def comma_list(names: str | Sequence[str]) -> list[str]:
    """Split at commas. A name that holds one is written in double quotes."""
    if isinstance(names, str):
        names = next(csv.reader([" ".join(names.splitlines())], skipinitialspace=True))
    return [str(name).strip() for name in names if str(name).strip()]


def comma_text(names: Iterable[str]) -> str:
    """What `comma_list` reads back as these names."""
    csv.writer(text := io.StringIO(), lineterminator="").writerow(names)
    return text.getvalue()


def some(names: Iterable[object], limit: int = 5) -> str:
    listed = [str(name) for name in names]
    more = f" and {len(listed) - limit:,} more" if len(listed) > limit else ""
    return ", ".join(listed[:limit]) + more


def and_list(words: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(words[:-1]), words[-1]]))


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}" + ("" if number == 1 else "es" if noun.endswith("s") else "s")


def with_caveats(name: str, caveats: Sequence[str]) -> str:
    return name + (f" ({', '.join(caveats)})" if caveats else "")


def printable(text: str) -> str:
    """The text with control characters spelled out, so that a name cannot drive a terminal."""
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)


def file_text(name: str) -> str:
    """A file's name as text that can be saved. Old archives leave bytes in names that are not UTF-8."""
    return name.encode(errors="surrogateescape").decode(errors="backslashreplace")


def flag(option: str) -> str:
    return f"--{option.replace('_', '-')}"
