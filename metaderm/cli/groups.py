"""Groups of options that several commands share, each declared once as a dataclass."""

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import MISSING, fields, is_dataclass
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from metaderm.text import flag


def with_option_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Turn each parameter that is annotated with a dataclass into one option per field.

    A field has a type that Typer knows, and either `help` in its metadata or one of the types in `options`.
    """
    signature = inspect.signature(command)
    groups = {name: p.annotation for name, p in signature.parameters.items() if is_dataclass(p.annotation)}
    keyword = inspect.Parameter.KEYWORD_ONLY
    parameters = [p.replace(kind=keyword) for name, p in signature.parameters.items() if name not in groups]
    for group in groups.values():
        for item in fields(group):
            option = typer.Option(flag(item.name), **item.metadata)
            annotation: Any = Annotated[item.type, option] if item.metadata else item.type
            default = inspect.Parameter.empty if item.default is MISSING else item.default
            parameters.append(inspect.Parameter(item.name, keyword, default=default, annotation=annotation))

    @functools.wraps(command)
    def gathered(**options: Any) -> None:
        for name, group in groups.items():
            options[name] = group(**{item.name: options.pop(item.name) for item in fields(group)})  # type: ignore[operator]
        command(**options)

    gathered.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
    gathered.__annotations__ = {p.name: p.annotation for p in parameters}
    return gathered


def help_by_topic(topics: Mapping[str, Sequence[str]]) -> type[TyperCommand]:
    """A command whose help lists each parameter under the first topic that names it. It needs no Rich."""

    class Command(TyperCommand):
        def format_options(self, ctx: Any, formatter: Any) -> None:
            left = {parameter.name: parameter.get_help_record(ctx) for parameter in self.get_params(ctx)}
            for topic, names in {**topics, "Other options": list(left)}.items():
                with formatter.section(topic):
                    formatter.write_dl([line for name in names if (line := left.pop(name, None))])

    return Command
