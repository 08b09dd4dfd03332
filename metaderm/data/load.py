"""Loading a dataset by name."""

from dataclasses import fields, replace
from pathlib import Path
from typing import Any

import pandas as pd

from metaderm.data.assembly import Assembly, assemble
from metaderm.data.cases import with_lesions
from metaderm.data.catalog import DATASETS, default_folder
from metaderm.data.crossing import crossed
from metaderm.data.dataset import Dataset
from metaderm.data.images.reading import bad_images
from metaderm.data.options import READ_BY, DataOptions, changed
from metaderm.data.selection import select
from metaderm.data.source import LESION, ORIGIN, Source
from metaderm.data.sources import (
    custom,
    demo,
    derm7pt,
    fitzpatrick17k,
    isic2018,
    medmnist,
    milk10k,
    pad_ufes_20,
    sd198,
)
from metaderm.errors import MetadermError, unknown
from metaderm.progress import note
from metaderm.text import counted, flag, printable

_READERS = {
    "demo": demo.read,
    "isic2018": isic2018.read,
    "milk10k": milk10k.read,
    "derm7pt": derm7pt.read,
    "sd198": sd198.read,
    "fitzpatrick17k": fitzpatrick17k.read,
    "pad-ufes-20": pad_ufes_20.read,
    "medmnist": medmnist.read,
    "custom": custom.read,
}
_UNUSED = dict.fromkeys(("group_column", "group_pattern", "part_column", "mask_column"), "none")
_ADVICE = "Mend them, or add --skip-bad-images to go on without them as a partial copy."


def read_dataset(name: str, data: str | Path | None = None, **options: Any) -> Dataset:
    """What `metaderm.load_dataset` does, without importing torch."""
    chosen = data_options(**options)
    return accepted(inspect_dataset(name, data, chosen), chosen)


def labelled_images(path: str | Path, **options: Any) -> pd.DataFrame:
    """The `path`, `image`, `label`, `group` and `case` of each image in class folders or a table.

    It opens no image. The case is "" where the image's lesion is not known.
    """
    chosen = data_options(**_UNUSED | options)
    return _found_images(_read_source("custom", path, chosen), chosen)


def listed_images(path: str | Path, **options: Any) -> pd.DataFrame:
    """As `labelled_images`, for a table whose images need no labels."""
    chosen = data_options(**_UNUSED | {"group_column": None} | options)
    return _found_images(custom.read_unlabelled(Path(path).expanduser().absolute(), chosen), chosen)


def _found_images(source: Source, options: DataOptions) -> pd.DataFrame:
    source = select(with_lesions(source, options), options)
    found = source.table[ORIGIN].notna()
    _report([source.missing[name] for name in source.table["id"][~found]], source.notes, options)
    table = source.table[found].reset_index(drop=True)
    table = table.assign(path=table[ORIGIN].map(Path), case=table[LESION])
    return table[["path", "image", "label", "group", "case"]]


def data_options(**options: Any) -> DataOptions:
    known = [field.name for field in fields(DataOptions)]
    for name in options.keys() - known:
        raise unknown("dataset option", name, known)
    return DataOptions(**options)


def inspect_dataset(name: str, data: str | Path | None, options: DataOptions) -> Assembly:
    """The dataset of the usable images, and what is wrong with the others."""
    for option, readers in READ_BY.items():
        if option in changed(vars(options)) and not {name, options.train_on} & set(readers):
            note(f"{flag(option)} is for --dataset {' or '.join(readers)}, and has no effect on {name}.")
    if not options.train_on:
        return assemble(_read_source(name, data, options), options)
    test = inspect_dataset(name, data, _only(options, name, head=None, train_on=None, train_data=None))
    for_test_only = dict.fromkeys(("tail", "where", "label_map", "groups", "train_on", "train_data"))
    train = inspect_dataset(
        options.train_on, options.train_data, _only(options, options.train_on, **for_test_only)
    )
    return Assembly(crossed(train.dataset, test.dataset), train.problems + test.problems, test.unlisted)


def dataset_from(source: Source, options: DataOptions) -> Dataset:
    if options.train_on:
        raise MetadermError("To train on another dataset, use metaderm.data.crossing.crossed(train, test).")
    return accepted(assemble(source, options), options)


def accepted(assembly: Assembly, options: DataOptions) -> Dataset:
    _report(assembly.problems, assembly.dataset.notes, options)
    if assembly.unlisted:
        note(f"No label, so not used: {counted(len(assembly.unlisted), 'image')}. See `metaderm data check`.")
    return assembly.dataset


def _report(problems: list[str], notes: tuple[str, ...], options: DataOptions) -> None:
    for line in notes:
        note(printable(line))
    if problems and not options.skip_bad_images:
        raise bad_images(problems, _ADVICE)
    if problems:
        note(str(bad_images(problems, "Going on without them.")))


def _only(options: DataOptions, name: str, **changes: Any) -> DataOptions:
    """The options without those that another dataset reads."""
    foreign = {option: getattr(DataOptions, option) for option in READ_BY if name not in READ_BY[option]}
    return replace(options, **foreign, **changes)


def _read_source(name: str, data: str | Path | None, options: DataOptions) -> Source:
    if name not in DATASETS:
        raise unknown("dataset", name, DATASETS)
    place = default_folder(name) if data is None else Path(data).expanduser()
    return _READERS[name](place.absolute(), options)
