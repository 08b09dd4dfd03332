"""From a source's table to a dataset: check the images, join groups, split the classes."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from metaderm.data.cases import photo_kinds, with_lesions
from metaderm.data.dataset import Dataset
from metaderm.data.grouping.copies import find_copies
from metaderm.data.grouping.groups import components, joined
from metaderm.data.grouping.groups_file import read_groups
from metaderm.data.images.pictures import STANDARD_SIZE, Pictures
from metaderm.data.images.reading import bad_images, stored_size
from metaderm.data.options import DataOptions
from metaderm.data.selection import select
from metaderm.data.source import COLUMNS, LESION, MASK, NO_GROUP_IDS, ORIGIN, Source, identified
from metaderm.data.split import split_classes
from metaderm.errors import MetadermError
from metaderm.text import some

SIZE_SAMPLE = 25


@dataclass(frozen=True)
class Assembly:
    dataset: Dataset  # of the usable images
    problems: list[str]  # one for each image that had to be left out
    unlisted: tuple[str, ...]  # images in the folder that no row names


def assemble(source: Source, options: DataOptions) -> Assembly:
    incomplete = source.table[ORIGIN].notna().sum() < source.full_count
    source = _of_modality(select(with_lesions(source, options), options), options.modality)
    table, pictures, problems = _usable(source)
    if table.empty:
        raise bad_images(problems) if problems else MetadermError(f"{source.name} has no images.")
    caveats, notes = list(source.caveats), list(source.notes)
    if problems or incomplete:
        caveats.append("partial copy")
    if _is_reduced(pictures, source.full_side):
        caveats.append("reduced copy")

    ids = source.ids
    if options.groups:
        pairs, listed = read_groups(Path(options.groups), table, notes, options.encoding)
        table["group"], ids = joined(table["group"], pairs), pd.concat([ids, listed], ignore_index=True)
        caveats.append("groups from a file")
    if options.copies == "join" or (options.copies == "auto" and (incomplete or not source.fixed_groups)):
        pairs = find_copies(pictures)
        table["group"] = joined(table["group"], pairs)
        notes += _copy_notes(table, pairs)
    if options.copies != "auto":
        caveats.append("copies joined" if options.copies == "join" else "copies not joined")

    split = split_classes(source, set(table["label"]), options)
    has_id = table["id"].isin(identified(ids))
    if NO_GROUP_IDS in caveats and has_id.mean() > 0.5:
        caveats.remove(NO_GROUP_IDS)
        if has_id[table["label"].isin(split.tail)].mean() <= 0.5:
            caveats.append("tail without group ids")
    kinds, mixes_kinds = photo_kinds(table).value_counts(), options.modality == "both"
    if len(kinds) > 1 and not mixes_kinds:
        listed = some(f"{count:,} {kind}" for kind, count in kinds.items())
        notes.append(
            f"The photos are of several kinds: {listed}. Under strict, an episode of single photos holds "
            "one kind, unless you add --modality both."
        )
    attributes = [column for column in table.columns if column not in (*COLUMNS, ORIGIN, MASK, LESION)]
    dataset = Dataset(
        name=source.name,
        table=table[[*COLUMNS, *attributes]].astype(str),
        head=split.head,
        tail=split.tail,
        split_rule=split.rule,
        validation=split.validation,
        families=source.families,
        test_share=source.test_share,
        revision=source.revision,
        missing_groups=source.missing_groups,
        caveats=tuple(caveats),
        notes=tuple(notes),
        pictures=pictures,
        mask_origins=table[MASK].tolist() if MASK in table else (),
        ids=ids,
        encoding=options.encoding,
        lesions={image: lesion for image, lesion in zip(table["id"], table[LESION], strict=True) if lesion},
        mixes_kinds=mixes_kinds,
    )
    return Assembly(dataset, problems, source.unlisted)


def label_conflicts(table: pd.DataFrame, pairs: np.ndarray) -> list[str]:
    """One line for each set of copies whose labels differ."""
    photograph = components(len(table), pairs)
    mixed = table["label"].groupby(photograph).transform("nunique").to_numpy() > 1
    return [
        " = ".join(f"{image} ({label})" for image, label in zip(rows["image"], rows["label"], strict=True))
        for _, rows in table[mixed].groupby(photograph[mixed])
    ]


def _of_modality(source: Source, modality: str | None) -> Source:
    """The photos of one kind, if that was asked for and the source has not chosen them already."""
    if modality in (None, "both"):
        return source
    kinds = photo_kinds(source.table)
    if (kinds == "").all():
        note = f"--modality has no effect, as no column of {source.name} gives the kind of photo."
        return replace(source, notes=(*source.notes, note))
    kept = kinds == modality if modality == "dermoscopic" else ~kinds.isin(["dermoscopic", "unknown"])
    if kept.all():
        return source
    if not kept.any():
        raise MetadermError(f"{source.name} has no {modality} photos, only: {some(kinds.unique())}.")
    return replace(source, table=source.table[kept], caveats=(*source.caveats, f"{modality} images only"))


def _usable(source: Source) -> tuple[pd.DataFrame, Pictures, list[str]]:
    """Decode every image once, at the standard size: that checks it, and fills the cache."""
    found = source.table[ORIGIN].notna()
    problems = [source.missing[name] for name in source.table["id"][~found] if name in source.missing]
    table = source.table[found]
    pictures = Pictures.of(table[ORIGIN].tolist(), source.border)
    _, unreadable = pictures.attempt(STANDARD_SIZE)
    usable = np.delete(np.arange(len(table)), list(unreadable))
    return table.iloc[usable].reset_index(drop=True), pictures.take(usable), [*problems, *unreadable.values()]


def _is_reduced(pictures: Pictures, full_side: int) -> bool:
    sample = pictures.origins[:: len(pictures.origins) // SIZE_SAMPLE + 1] if full_side else []
    sides = [min(stored_size(origin)) for origin in sample if isinstance(origin, str)]
    return bool(sides) and bool(np.median(sides) < full_side)


def _copy_notes(table: pd.DataFrame, pairs: np.ndarray) -> list[str]:
    if not len(pairs):
        return []
    notes = [f"{len(np.unique(pairs)):,} images are copies of one another; each set shares a group."]
    if conflicts := label_conflicts(table, pairs):
        notes.append(f"Copies with conflicting labels ({len(conflicts):,}): {some(conflicts, 3)}.")
    return notes
