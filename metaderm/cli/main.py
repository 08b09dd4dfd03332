"""The `metaderm` command."""

import sys

import typer

from metaderm.cli import audit, bench, data, info, predict
from metaderm.errors import MetadermError
from metaderm.runs.allocator import keep_freed_memory

# Plain help starts in half the time of Rich's.
app = typer.Typer(
    help="Few-shot diagnosis of rare skin diseases. For research, not for clinical use.\n\n"
    "Example: metaderm bench --dataset demo",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command()(bench.bench)
app.command()(bench.episodes)
app.command()(predict.predict)
app.add_typer(data.app, name="data")
app.add_typer(audit.app, name="audit")
app.command("list")(info.list_choices)
app.command()(info.cache)


def main() -> None:
    keep_freed_memory()
    try:
        app(prog_name="metaderm")
    except (MetadermError, OSError) as error:
        sys.exit(f"Error: {error}")
    except MemoryError:
        sys.exit("Error: out of memory. Use a smaller size, fewer episodes or fewer --jobs.")
