"""`metaderm list` and `metaderm cache`."""

import json
from typing import Annotated

from typer import Option

from metaderm.cli import options


def list_choices(as_json: options.Json = False) -> None:
    """List the datasets, learners, backbones, protocols and presets.

    Example: metaderm list
    """
    from metaderm.reports.tables import aligned
    from metaderm.runs.choices import choices

    if as_json:
        print(json.dumps(choices(), indent=1))
        return
    tables = {kind: aligned([["", *item] for item in items.items()]) for kind, items in choices().items()}
    print("\n\n".join(f"{kind}\n{table}" for kind, table in tables.items()))


def cache(
    clear: Annotated[bool, Option("--clear", help="Delete it. Results under --out stay.")] = False,
) -> None:
    """Show or clear the cache of pixels and embeddings.

    Example: metaderm cache --clear
    """
    from metaderm.reports.tables import aligned
    from metaderm.store.cache import cache_root, cache_usage, clear_cache

    sizes = [["", name, f"{size / 1e6:,.1f} MB"] for name, size in cache_usage().items()]
    if clear:
        clear_cache()
    print(aligned([f"{'Cleared ' * clear}{cache_root()}", *sizes]))
