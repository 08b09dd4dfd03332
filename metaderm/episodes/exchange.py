"""Suites as files, for methods that run in other programs."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from metaderm.data.dataset import Dataset
from metaderm.data.tables.files import read_table, refuse_rows, whole_numbers
from metaderm.episodes.draws import uniform
from metaderm.episodes.protocols import check_lesions, find_protocol, group_numbers
from metaderm.episodes.sampler import Sampling, sample_episodes
from metaderm.episodes.split import Fold, make_folds
from metaderm.episodes.suite import Episodes
from metaderm.errors import MetadermError
from metaderm.progress import note

SHUFFLE_STREAM = 105


def trainable_table(dataset: Dataset, episodes: Episodes) -> pd.DataFrame:
    """The images that may be trained on: fold, image, label, group. Episode i belongs to fold i mod F."""
    parts = [dataset.table[["image", "label", "group"]].iloc[fold.train] for fold in episodes.folds]
    return pd.concat(parts, keys=range(len(parts)), names=["fold"]).reset_index("fold")


def image_rows(dataset: Dataset, table: pd.DataFrame, path: Path) -> np.ndarray:
    rows = pd.Index(dataset.table["image"]).get_indexer(table["image"].str.replace("\\", "/"))
    refuse_rows(table, rows < 0, path, "the dataset has no image {image}")
    return np.asarray(rows)


def read_suite(path: Path, dataset: Dataset, sampling: Sampling) -> tuple[Sampling, int, Episodes | None]:
    """The sampling with the file's ways and shots, its length, and its episodes if they are other ones."""
    table = _checked_rows(path, dataset, sampling)
    ways, shots = _shape(table, path)
    folds = make_folds(dataset, sampling.split, 2, sampling.with_head, sampling.episode_seed)
    common = len(set(table["label"]) & set(folds[0].common))
    sampling = replace(sampling, ways="all" if sampling.ways == "all" else ways - common, shots=shots)
    count = int(table["episode"].max()) + 1
    if _is_drawn(table, dataset, sampling, count):
        return sampling, count, None
    note(
        f"{path} is not the suite that these options draw, so it ranks apart from that one. "
        "If it came from `metaderm episodes`, give the options that made it."
    )
    folds = make_folds(
        dataset, sampling.split, max(2, ways - common), sampling.with_head, sampling.episode_seed
    )
    cases = dataset.cases if sampling.unit == "case" else None
    return sampling, count, replace(_arranged(table, folds, path, ways, shots), cases=cases)


def _checked_rows(path: Path, dataset: Dataset, sampling: Sampling) -> pd.DataFrame:
    table = read_table(path, ("episode", "role", "image"), ("label", "case"), encoding=dataset.encoding)
    if table.empty:
        raise MetadermError(f"{path} lists no episodes.")
    rows, role = image_rows(dataset, table, path), table["role"].str.lower()
    labels = dataset.table["label"].to_numpy(object)[rows]
    refuse_rows(
        table, ~role.isin(["support", "query"]), path, "the role must be support or query, not {role!r}"
    )
    if "label" in table:
        differs = table["label"].str.casefold() != pd.Series(labels, table.index).str.casefold()
        refuse_rows(table, differs, path, "the dataset does not label {image} as {label}")
    table = table.assign(
        episode=whole_numbers(table, "episode", path), row=rows, label=labels, support=role == "support",
        group=group_numbers(dataset)[rows],
    )  # fmt: skip
    refuse_rows(table, table.duplicated(["episode", "row"]), path, "episode {episode} has {image} twice")
    if sampling.unit == "case":
        check_lesions(dataset)
        table = table.assign(row=dataset.cases[rows]).drop_duplicates(["episode", "row", "support"])
        cause = "episode {episode} has the case of {image} in both its support and its queries"
        refuse_rows(table, table.duplicated(["episode", "row"]), path, cause)
    elif "case" in table and table.duplicated(["episode", "case"]).any():
        raise MetadermError(f"{path} holds episodes of cases. Add --unit case.")
    if find_protocol(sampling.protocol).by_group:
        cause = (
            f"episode {{episode}} has the group of {{image}} twice, against --protocol {sampling.protocol}"
        )
        refuse_rows(table, table.duplicated(["episode", "group"]), path, cause)
    numbers = np.unique(table["episode"])
    if len(gaps := np.flatnonzero(numbers != np.arange(len(numbers)))):
        raise MetadermError(f"{path} has no episode {gaps[0]}. Episodes are numbered 0, 1, 2 and so on.")
    return table


def _shape(table: pd.DataFrame, path: Path) -> tuple[int, int]:
    by_class = table.groupby(["episode", "label"])["support"]
    shots, size = by_class.transform("sum"), by_class.transform("size")
    ways = table.groupby("episode")["label"].transform("nunique")
    usual_ways, usual_shots = int(ways.mode()[0]), int(shots.mode()[0])
    refuse_rows(table, ways < 2, path, "episode {episode} has only one class")
    refuse_rows(
        table,
        ways != usual_ways,
        path,
        f"episode {{episode}} does not have {usual_ways} classes, as others do",
    )
    refuse_rows(
        table, (shots == 0) & (usual_shots > 0), path, "episode {episode} has no support image of {label}"
    )
    refuse_rows(
        table,
        shots != usual_shots,
        path,
        f"episode {{episode}} does not have {usual_shots} shots of {{label}}",
    )
    refuse_rows(table, size == shots, path, "episode {episode} has no query of {label}")
    return usual_ways, usual_shots


def _is_drawn(table: pd.DataFrame, dataset: Dataset, sampling: Sampling, count: int) -> bool:
    try:
        drawn = sample_episodes(dataset, sampling, count)
    except MetadermError:
        return False
    ours = np.stack(drawn.entries(), 1)
    theirs = table[["episode", "row", "support"]].to_numpy(int)
    return np.array_equal(ours[np.lexsort(ours.T)], theirs[np.lexsort(theirs.T)])


def _arranged(table: pd.DataFrame, folds: list[Fold], path: Path, ways: int, shots: int) -> Episodes:
    """Ways and queries are shuffled, so that the file's order can tell a learner nothing."""
    table = table.assign(fold=table["episode"] % len(folds))
    allowed = np.any(
        [(table["fold"] == number) & table["row"].isin(fold.test) for number, fold in enumerate(folds)], 0
    )
    refuse_rows(
        table, ~allowed, path, "{image} ({label}) is not among the test images. See --tail and --split"
    )
    codes, names = pd.factorize(table["label"], sort=True)
    episode, count = table["episode"].to_numpy(), int(table["episode"].max()) + 1
    table = table.assign(
        code=codes, way=uniform(SHUFFLE_STREAM, 0, episode, codes),
        order=uniform(SHUFFLE_STREAM, 1, episode, pd.factorize(table["row"], sort=True)[0]),
    )  # fmt: skip
    table["way"] = table.groupby("episode")["way"].rank(method="dense").astype(int) - 1
    support = table[table["support"]].sort_values(["episode", "way", "order"])
    queries = table[~table["support"]].sort_values(["episode", "order"])
    place = queries.groupby("episode").cumcount().to_numpy()
    query, target = np.full((2, count, place.max() + 1), -1)
    query[queries["episode"], place], target[queries["episode"], place] = queries["row"], queries["way"]
    return Episodes(
        names=tuple(names),
        classes=table.groupby(["episode", "way"])["code"].first().to_numpy().reshape(count, ways),
        support=support["row"].to_numpy().reshape(count, ways, shots).transpose(0, 2, 1).copy(),
        query=query,
        target=target,
        fold=np.arange(count) % len(folds),
        folds=tuple(folds),
        left_out=tuple(sorted({name for fold in folds for name in fold.rare} - set(names))),
    )
