"""MkDocs hooks that generate the reference, and bring in the pages that lie outside this folder."""

import logging
import posixpath
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files
from mkdocs.structure.pages import Page
from typer.main import get_command

import metaderm
from metaderm.cli.main import app

ROOT = Path(__file__).parents[1]
# A file's path in the repository, and its path in the site.
OUTSIDE = {
    "README.md": "index.md",
    "CHANGELOG.md": "changelog.md",
    "results/README.md": "measurements/results.md",
    "results/LEADERBOARD.md": "measurements/leaderboard.md",
    "results/isic2018.png": "isic2018.png",
}
LINK = re.compile(r"(?<=\]\()(?!https?:)[^)#]+")
INLINE_CODE = re.compile(r"`[^`\n]*`")
REMOTE = re.compile(r'<(?:script|link|img|iframe)\b[^>]*\b(?:src|href)="((?:https?:)?//[^"]*)')


def command_help(command: Any, name: str, parent: Any = None) -> Iterator[str]:
    """A section with the `--help` of a command, and one for each command below it."""
    context = command.context_class(command, info_name=name, parent=parent, terminal_width=90)
    yield f"## {context.command_path}\n\n```text\n{command.get_help(context)}\n```"
    for word, below in getattr(command, "commands", {}).items():
        yield from command_help(below, word, context)


def python_names() -> Iterator[str]:
    """For each public name, the block that mkdocstrings replaces with its signature and docstring."""
    for name in sorted(metaderm.__all__, key=str.lower):
        yield f"::: {getattr(metaderm, name).__module__}.{name}"


def with_site_links(markdown: str, address: str) -> str:
    """Links are written to work in the repository, where some of their targets lie elsewhere."""
    source = {site: path for path, site in OUTSIDE.items()}.get(address, f"docs/{address}")

    def moved(link: re.Match[str]) -> str:
        target = posixpath.normpath(posixpath.join(posixpath.dirname(source), link[0]))
        return posixpath.relpath(
            OUTSIDE.get(target, target.removeprefix("docs/")), posixpath.dirname(address)
        )

    return LINK.sub(moved, markdown)


def on_files(files: Files, config: MkDocsConfig) -> Files:
    for path, address in OUTSIDE.items():
        files.append(File.generated(config, address, abs_src_path=str(ROOT / path)))
    return files


def on_page_markdown(markdown: str, page: Page, **_: Any) -> str:
    address = page.file.src_uri
    # In a table, GitHub needs a backslash before a bar in code, and Python-Markdown would show it.
    markdown = INLINE_CODE.sub(lambda code: code[0].replace(r"\|", "|"), markdown)
    generated = {
        "reference/commands.md": command_help(get_command(app), "metaderm"),
        "reference/python.md": python_names(),
    }
    return "\n\n".join([with_site_links(markdown, address), *generated.get(address, ())])


def on_post_page(html: str, page: Page, **_: Any) -> None:
    for url in REMOTE.findall(html):
        logging.getLogger("mkdocs").warning(f"{page.file.src_uri} loads {url}, so it would not work offline")
