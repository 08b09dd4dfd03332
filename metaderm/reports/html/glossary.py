"""Terms and codes, explained where they appear."""

import re
import tomllib
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import Any

from markupsafe import Markup, escape

from metaderm.text import printable

_WITHIN = {"anywhere": r"(?<![\w=-])({})(?![\w=-])", "alone": r"(?:^|(?<=, )|(?<=“))({})(?=$|,|”| \()"}


@cache
def _meanings() -> dict[str, Any]:
    return tomllib.loads(Path(__file__).with_name("glossary.toml").read_text(encoding="utf-8"))


class Glossary:
    """For one part of a page. `used` gathers the terms that it has explained."""

    def __init__(self, datasets: Iterable[str] = ()) -> None:
        listed = _meanings()
        codes = {code: text for name in datasets for code, text in listed["datasets"].get(name, {}).items()}
        kinds = {"anywhere": listed["anywhere"] | codes, "alone": listed["alone"]}
        self._texts = [text for terms in kinds.values() for text in terms.values()]
        self._pattern = re.compile(
            "|".join(_WITHIN[kind].format(term) for kind in kinds for term in kinds[kind])
        )
        self.used: dict[str, str] = {}  # each meaning's first spelling

    def __call__(self, text: str) -> Markup:
        """The text as HTML, with each term's meaning at hand."""
        text, pieces, end = printable(text), [], 0
        for found in self._pattern.finditer(text):
            meaning = self._texts[(found.lastindex or 1) - 1]
            self.used.setdefault(meaning, found[0])
            pieces += [
                escape(text[end : found.start()]),
                Markup('<abbr title="{}">{}</abbr>').format(meaning, found[0]),
            ]
            end = found.end()
        return Markup().join([*pieces, text[end:]])
