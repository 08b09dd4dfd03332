"""Loading a dataset by name."""

from dataclasses import fields
from importlib import import_module
from pathlib import Path
from typing import Any

from metaderm.data.assembly import assemble
from metaderm.data.catalog import DATASETS, default_folder
from metaderm.data.dataset import Dataset
from metaderm.data.folders import image_files
from metaderm.data.images import bad_images
from metaderm.data.options import DataOptions
from metaderm.data.source import Source
from metaderm.errors import unknown

__all__ = ["image_files", "load_dataset"]


def load_dataset(name: str, data: str | Path | None = None, **options: Any) -> Dataset:
    """Read a dataset, check every image, and split its classes. `options` are the fields of `DataOptions`."""
    chosen = data_options(**options)
    return dataset_from(read_source(name, data, chosen), chosen)


def data_options(**options: Any) -> DataOptions:
    known = [field.name for field in fields(DataOptions)]
    for name in options.keys() - known:
        raise unknown("dataset option", name, known)
    return DataOptions(**options)


def read_source(name: str, data: str | Path | None, options: DataOptions) -> Source:
    if name not in DATASETS:
        raise unknown("dataset", name, DATASETS)
    place = default_folder(name) if data is None else Path(data).expanduser()
    return import_module(f"metaderm.data.sources.{name.replace('-', '_')}").read(place.absolute(), options)


def dataset_from(source: Source, options: DataOptions) -> Dataset:
    assembly = assemble(source, options)
    if assembly.problems and not options.skip_bad_images:
        raise bad_images(assembly.problems)
    return assembly.dataset
