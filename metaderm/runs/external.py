"""`metaderm score`: a record like ours, from probabilities that another program computed."""

import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from metaderm.backbones.pretraining import saw_test_set
from metaderm.data.attributes import attribute_columns
from metaderm.data.dataset import Dataset
from metaderm.episodes.exchange import read_suite
from metaderm.episodes.sampler import Sampling, count_or_word
from metaderm.errors import MetadermError, check_range
from metaderm.results.record import EXTERNAL, Record
from metaderm.results.request import open_dataset
from metaderm.results.saving import save_record
from metaderm.results.trial import Trial, suite_length
from metaderm.scoring.predictions import read_predictions
from metaderm.store.keys import content_key
from metaderm.store.layout import out_folder
from metaderm.text import comma_list, comma_text

EPISODES = 600


def score_predictions(
    predictions: str | Path,
    dataset: str | Dataset,
    data: str | Path | None = None,
    *,
    learner: str,
    pretraining: str,
    transductive: bool,
    uses_names: bool = False,
    backbone: str = "",
    attributes: str | Sequence[str] = (),
    suite: str | Path | None = None,
    ways: int | str = 2,
    shots: int = 5,
    protocol: str = "strict",
    split: str = "test",
    queries: int | str | None = None,
    with_head: bool = False,
    episode_seed: int = 0,
    unit: str = "image",
    episodes: int | None = None,
    seed: int = 0,
    out: str | Path = "runs",
    **options: Any,
) -> Record:
    """Score a table of `episode`, `image`, `class`, `probability`, and save the record under `out`.

    Args:
        predictions: The table's file.
        dataset: A name, or a `Dataset`.
        data: The dataset's folder or table.
        learner: The method's name.
        pretraining: The data behind its starting weights, or "none".
        transductive: Whether a query's score may depend on the other queries.
        uses_names: Whether the method reads the classes' names. At 0 shots it must.
        backbone: Its network's name.
        attributes: Those that it saw beside the images, such as "age,sex,site".
        suite: A file from `metaderm episodes`. Without one, the arguments below draw the episodes.
        ways, shots, protocol, split, queries, with_head, episode_seed, unit: As in `Sampling`.
        episodes: How many there are. By default all of `suite`, or 600.
        seed: The one that the method was trained with.
        out: The folder for the record.
        options: Fields of `DataOptions`.
    """
    if not (learner.strip() and pretraining.strip()):
        raise MetadermError("Name the method with --learner, and its --pretraining: the data, or none.")
    check_range("seed", seed, 0, 2**32 - 1)
    sampling = Sampling(
        protocol, count_or_word(ways), shots, count_or_word(queries), split, with_head, episode_seed, unit
    )
    folder, (loaded, request) = out_folder(out), open_dataset(dataset, data, options, unit)
    count, given = EPISODES if episodes is None else episodes, None
    if suite:
        sampling, length, given = read_suite(Path(suite), loaded, sampling)
        count = suite_length(episodes, length)
    trial = Trial(loaded, sampling, count, given)
    drawn = trial.episodes()
    probabilities = read_predictions(Path(predictions), loaded, drawn)
    declared = ["--pretraining", pretraining, "--transductive" if transductive else "--inductive"]
    seen = comma_list(attributes)
    attribute_columns(loaded, seen)
    declared += ["--attributes", comma_text(seen)] * bool(seen)
    uses_names = uses_names or sampling.shots == 0
    declared += ["--uses-names"] * uses_names
    named = ["--learner", learner, *["--backbone", backbone] * bool(backbone), *declared, "--seed", str(seed)]
    key = content_key(trial.key, named, probabilities)
    corpus = "" if pretraining.strip().lower() == "none" else pretraining
    method = {
        "data": request,
        "key": key,
        "command": shlex.join(
            ["metaderm", "score", "PREDICTIONS", *request.words, *trial.arguments(), *named]
        ),
        "learner": learner,
        "backbone": backbone,
        "preset": EXTERNAL,
        "settings": {"attributes": seen} if seen else {},
        "seed": seed,
        "transductive": transductive,
        "uses_names": uses_names,
        "pretraining": corpus,
        "saw_test_set": saw_test_set(loaded.name, corpus),
    }
    return save_record(
        trial, drawn, probabilities, trial.record_path(folder, learner, backbone, key), **method
    )
