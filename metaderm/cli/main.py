"""The `metaderm` command."""

import atexit
import errno
import gc
import io
import os
import sys
from contextlib import suppress
from typing import Annotated

import typer

from metaderm import __version__
from metaderm.cli import audit, bench, data, exchange, explain, info, leaderboard, predict, reproduce, train
from metaderm.cli.groups import help_by_topic
from metaderm.errors import MetadermError
from metaderm.runs.executors.allocator import keep_freed_memory
from metaderm.store.inputs import one_command

FULL = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)

# Plain help starts in half the time of Rich's.
app = typer.Typer(
    help="Few-shot diagnosis of rare skin diseases. For research, not for clinical use.\n\n"
    "Example: metaderm bench --dataset demo",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command(cls=help_by_topic(bench.TOPICS))(bench.bench)
app.command()(leaderboard.leaderboard)
app.command()(reproduce.reproduce)
app.command()(exchange.episodes)
app.command()(exchange.score)
app.command()(predict.predict)
app.add_typer(data.app, name="data")
app.add_typer(train.app, name="train")
app.add_typer(audit.app, name="audit")
app.command()(explain.explain)
app.command("list")(info.list_choices)
app.command()(info.cache)


@app.callback(invoke_without_command=True)
def _version(version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False) -> None:
    if version:
        print(f"metaderm {__version__}")
        raise typer.Exit


def _print_any_text() -> None:
    """Files and pipes get UTF-8, where Windows would choose a code page that lacks most letters."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding=None if stream.isatty() else "utf-8", errors="backslashreplace")


def main() -> None:
    _print_any_text()
    keep_freed_memory()
    # pandas uses pyarrow if it is there, whose own allocator reserves a gigabyte that counts against a cap.
    os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
    atexit.register(gc.freeze)  # collecting torch's objects at exit takes a second
    try:
        with one_command():
            try:
                app(prog_name="metaderm")
            finally:
                sys.stdout.flush()
    except (MetadermError, OSError) as error:
        if isinstance(error, OSError) and error.errno in FULL and not error.filename:
            error.filename = "standard output"  # every other write names its file
            with suppress(OSError):
                sys.stdout.close()  # or Python would try again as it exits
        sys.exit(f"Error: {error}")
    except (MemoryError, RuntimeError) as error:
        # On a CPU, torch has no class for it.
        if isinstance(error, RuntimeError) and "memory" not in str(error):
            raise
        sys.exit("Error: out of memory. Use a smaller size or batch, fewer episodes or fewer --jobs.")
