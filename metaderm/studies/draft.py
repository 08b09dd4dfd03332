"""How every command that trains or audits opens its data, takes its settings and saves its study."""

import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar

from metaderm.config.settings import Settings, configured, default_preset, preset_settings
from metaderm.data.dataset import Dataset
from metaderm.errors import check_range
from metaderm.results.request import DataRequest, open_dataset, recorded_command
from metaderm.results.run import Result
from metaderm.results.study import Study, write_study
from metaderm.store.keys import content_key
from metaderm.store.layout import out_folder

Component = TypeVar("Component")


class Draft:
    """A study while its command runs. `command` is as typed, such as "audit ood"."""

    dataset: Dataset
    request: DataRequest

    def __init__(
        self, command: str, out: str | Path, settings: Settings | None, seed: int | None = None
    ) -> None:
        check_range("seed", seed or 0, 0, 2**32 - 1)
        self.command, self.kind, self.seed = command, command.split()[-1], seed
        self.folder, self.settings, self.started = out_folder(out), dict(settings or {}), time.monotonic()
        self.preset = ""
        self.examined: Result | None = None

    def configured(self, component: Component) -> Component:
        """A dataclass with the preset's and the user's settings, which must all be its own."""
        preset = preset_settings(self.preset, self.kind) if self.preset else {}
        return configured(component, self.command, {**preset, **self.settings})

    def open(self, dataset: str | Dataset, data: str | Path | None, options: Mapping[str, Any]) -> Dataset:
        self.dataset, self.request = open_dataset(dataset, data, options)
        return self.dataset

    def choose_preset(self, name: str | None) -> Settings:
        self.preset = name or default_preset(self.dataset.name)
        return preset_settings(self.preset, self.kind)

    def save(self, key: tuple[object, ...], options: Mapping[str, Any], **found: Any) -> Study:
        """`key` is all that decides the study, `options` the command's own, and `found` fields of `Study`."""
        words = ["--model", "MODEL"] * bool(self.examined) + self.request.words
        described: dict[str, Any] = {
            "kind": self.kind,
            "key": content_key(*key),
            "command": recorded_command(
                self.command, words, self.settings, **options, preset=self.preset or None, seed=self.seed
            ),
            "data": self.request,
            "dataset": self.dataset.name,
            "caveats": self.dataset.caveats,
            "preset": self.preset,
            "seed": self.seed or 0,
            "device": "cpu",
            "seconds": round(time.monotonic() - self.started, 1),
        }
        if self.examined:
            method = ("learner", "backbone", "preset", "sampling", "episodes")
            described |= {name: getattr(self.examined, name) for name in method}
            described["made_with"] = self.examined.command
        return write_study(Study(**described | found), self.folder)
