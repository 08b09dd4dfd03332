"""How every command that trains or audits opens its data, takes its settings and saves its study."""

import time
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, TypeVar

from metaderm.config.settings import Settings, configured, default_preset, preset_settings, shareable
from metaderm.data.dataset import Dataset
from metaderm.errors import check_range
from metaderm.results.exhibits import Exhibit
from metaderm.results.request import DataRequest, open_dataset, recorded_command
from metaderm.results.run import Result
from metaderm.results.study import Study, write_study
from metaderm.scoring.value import Value
from metaderm.store.keys import content_key
from metaderm.store.layout import out_folder

Component = TypeVar("Component")


class Draft:
    """A study while its command runs. `command` is as typed, such as "audit ood".

    `known` holds the fields of `Study` that are settled so far.
    """

    def __init__(
        self, command: str, out: str | Path, settings: Settings | None, seed: int | None = None
    ) -> None:
        check_range("seed", seed or 0, 0, 2**32 - 1)
        self.command, self.kind, self.seed, self.preset = command, command.split()[-1], seed, ""
        self.folder, self.settings, self.started = out_folder(out), dict(settings or {}), time.monotonic()
        self.known: dict[str, Any] = {"kind": self.kind, "seed": seed or 0, "device": "cpu"}
        self.values: dict[str, Value] = {}
        self.exhibits: list[Exhibit] = []
        self.notes: list[str] = []
        self.words: list[str] = []  # of the recorded command, before its own options

    def configured(self, component: Component) -> Component:
        """A dataclass with the preset's and the user's settings, which must all be its own."""
        preset = preset_settings(self.preset, self.kind) if self.preset else {}
        chosen = configured(component, self.command, {**preset, **self.settings})
        self.known["settings"] = shareable(chosen)
        return chosen

    def open(self, dataset: str | Dataset, data: str | Path | None, options: Mapping[str, Any]) -> Dataset:
        return self.uses(*open_dataset(dataset, data, options))

    def uses(self, dataset: Dataset, request: DataRequest) -> Dataset:
        self.known |= {"data": request, "dataset": dataset.name, "caveats": dataset.caveats}
        self.words += request.words
        return dataset

    def examines(self, result: Result) -> None:
        method = ("learner", "backbone", "preset", "sampling", "episodes")
        self.known |= {name: getattr(result, name) for name in method} | {"made_with": result.command}
        self.words += ["--model", "MODEL"]

    def choose_preset(self, name: str | None) -> Settings:
        self.known["preset"] = self.preset = name or default_preset(self.known["dataset"])
        return preset_settings(self.preset, self.kind)

    def add(self, values: Mapping[str, Value], exhibits: Iterable[Exhibit], *notes: str) -> None:
        """Findings, in the order in which they are shown."""
        self.values |= values
        self.exhibits += exhibits
        self.notes += notes

    def save(self, title: str, key: tuple[object, ...], options: Mapping[str, Any], **fields: Any) -> Study:
        """`key` is all that decides the study, `options` the command's own, and `fields` are of `Study`."""
        if self.seed is not None:  # only a command that takes a seed takes a preset
            options = {**options, "preset": self.preset or None, "seed": self.seed}
        command = recorded_command(self.command, self.words, self.settings, **options)
        study = Study(
            **self.known | fields, title=title, values=self.values, exhibits=self.exhibits, notes=self.notes,
            key=content_key(*key), command=command, seconds=round(time.monotonic() - self.started, 1),
        )  # fmt: skip
        return write_study(study, self.folder)
