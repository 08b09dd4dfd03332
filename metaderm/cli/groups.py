"""Groups of options that several commands share, each declared once as a dataclass."""

import functools
import inspect
from collections.abc import Callable
from dataclasses import fields, is_dataclass
from typing import Annotated, Any

import typer


def with_option_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Turn each parameter that is annotated with a dataclass into one option per field.

    A field needs a default, a type that Typer knows, and `help` in its metadata.
    """
    signature = inspect.signature(command)
    groups = {name: p.annotation for name, p in signature.parameters.items() if is_dataclass(p.annotation)}
    keyword = inspect.Parameter.KEYWORD_ONLY
    parameters = [p.replace(kind=keyword) for name, p in signature.parameters.items() if name not in groups]
    for group in groups.values():
        for item in fields(group):
            option = typer.Option(f"--{item.name.replace('_', '-')}", **item.metadata)
            annotation: Any = Annotated[item.type, option]
            parameters.append(
                inspect.Parameter(item.name, keyword, default=item.default, annotation=annotation)
            )

    @functools.wraps(command)
    def gathered(**options: Any) -> None:
        for name, group in groups.items():
            options[name] = group(**{item.name: options.pop(item.name) for item in fields(group)})  # type: ignore[operator]
        command(**options)

    gathered.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
    gathered.__annotations__ = {p.name: p.annotation for p in parameters}
    return gathered
