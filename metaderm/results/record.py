"""A result on disk. Records are made to be shared: they hold no paths, file names or patient ids."""

from pathlib import Path
from typing import Any, Self

from pydantic import model_validator

from metaderm.data.dataset import Dataset
from metaderm.episodes.exchange import read_suite
from metaderm.episodes.sampler import Sampling
from metaderm.episodes.suite import Episodes
from metaderm.errors import MetadermError
from metaderm.learners.catalog import FLOORS
from metaderm.results.migrations import migrated_record
from metaderm.results.run import Result
from metaderm.results.trial import Trial
from metaderm.scoring.intervals import JOINT_TERMS
from metaderm.scoring.scores import Scores
from metaderm.store.documents import DamagedRecord, Frozen, read_document, write_document
from metaderm.store.files import is_whole
from metaderm.store.layout import listing_path, model_path, predictions_path

FORMAT = 4
SCORED_AS_TODAY = 2  # format 1 has no joint terms, and its group terms are those of a noisier jackknife
EXTERNAL = "external"  # the preset of a method that ran in another program
SAME_DATA = "Give the --dataset, --data and other dataset options of that run."
BULKY = {"confusion", "pair_accuracy", "episode_accuracy", "group_terms", "joint_terms", "training_curve"}


class Selection(Frozen):
    """How a record's settings were chosen on validation classes."""

    rule: str
    chosen: str  # the variant
    scores: dict[str, float]  # of every variant that was tried
    seed: int  # that trained them


class Record(Scores, Result):
    """The scores of one method on one suite of episodes, with all that decided them.

    It has one of its `models` for each fold.
    """

    format: int = FORMAT

    dataset_revision: int
    split_rule: str
    head: tuple[str, ...]
    tail: tuple[str, ...]
    pixels: str  # a hash of the tested images' contents
    head_pixels: str  # and of those that may be trained on
    class_sizes: dict[str, int]  # images

    sampling: Sampling
    protocol: str
    split: str
    ways: int
    all_ways: bool
    with_head: bool
    shots: int
    queries: int | str
    episode_seed: int
    unit: str = "image"
    kinds_apart: bool = False  # whether there were several kinds of photo, and one in each episode
    own_suite: bool = False  # whether the episodes came from a user's file
    suite: str  # equal for results on the same episodes, however many of them they ran
    listing: str  # the name of the episodes' table under --out
    classes: tuple[str, ...]
    left_out: tuple[str, ...]

    revisions: dict[str, int] = {}
    variant: str = ""
    name: str = ""  # what tables call the method, if its author or a variant gave it a name
    selection: Selection | None = None
    user_files: str = ""  # a hash of the code and files that a user gave the method
    transductive: bool
    pretraining: str  # empty for a network trained from scratch
    saw_test_set: bool | None  # None where that is unknown
    uses_names: bool = False  # whether the method reads the classes' names
    parameters: int | None = None
    flops: int | None = None

    precision: str = ""
    training_curve: list[tuple[int, float]] = []  # (step, mean loss since the last), of the first fold
    temperature: float | None = None  # that calibrates these probabilities; only for validation classes
    calibrates: str = ""  # with a temperature: the `head_pixels` of test runs on the same data
    train_seconds: float | None = None
    test_seconds: float | None = None

    def __repr__(self) -> str:
        method = self.name or " ".join(filter(None, [self.learner, self.backbone, self.variant]))
        accuracy = f"{100 * self.accuracy:.1f} ± {100 * self.accuracy_interval.groups:.1f}%"
        question = f"{self.dataset}, {self.ways}-way {self.shots}-shot" + " by case" * (self.unit == "case")
        return f"<Record {method}, {question}, seed {self.seed}: {accuracy}>"

    __str__ = __repr__

    @model_validator(mode="after")
    def _check_arrays(self) -> Self:
        halves = self.group_terms.get(self.episodes, [])
        even = all(len(terms) == 2 and len(terms[0]) == len(terms[1]) for terms in self.group_terms.values())
        joint = all(len(terms) == JOINT_TERMS for terms in self.joint_terms.values())
        if not (len(self.episode_accuracy) == self.episodes and halves and even and joint):
            raise ValueError("its arrays do not fit its episodes")
        return self

    @property
    def terms_layout(self) -> tuple[int, ...]:
        """Group terms can be subtracted only where this is equal."""
        return tuple(sorted({len(terms[0]) for terms in self.group_terms.values()}))

    @property
    def question(self) -> str:
        ways = ("all ways" if self.all_ways else f"{self.ways}-way") + " with the head" * self.with_head
        ways += ", by case" * (self.unit == "case") + ", one kind of photo at a time" * self.kinds_apart
        return f"{'validation' if self.split == 'validation' else 'tail'} classes, {self.protocol}, {ways}"

    @property
    def attributes(self) -> list[str]:
        """Those that the method saw beside the images."""
        return list(self.settings.get("attributes", ()))

    @property
    def is_floor(self) -> bool:
        return self.learner in FLOORS and self.preset != EXTERNAL

    @property
    def division(self) -> str:
        """Entries are compared only within one division."""
        if self.is_floor:
            return "floor"
        extras = ", transductive" * self.transductive + ", with attributes" * bool(self.attributes)
        return (
            ("pretrained" if self.pretraining else "from scratch")
            + ", with class names" * self.uses_names
            + extras
        )

    def summary(self) -> dict[str, Any]:
        """The record without its long arrays, as `--json` prints it."""
        return self.model_dump(mode="json", exclude=BULKY)

    def open_model(
        self, place: int = 0, *, learner: str | None = None, backbone: str | None = None, device: str = "auto"
    ) -> Any:
        model = super().open_model(place, learner=learner, backbone=backbone, device=device)
        if model.info.user_files != self.user_files:
            raise MetadermError(
                f"{self.path} was made with other code or files than these. Run `metaderm bench` again."
            )
        return model

    def open_episodes(self, dataset: Dataset) -> Episodes:
        """The episodes that it was tested on.

        Args:
            dataset: From `open_dataset`. One with other images than the record's is refused.
        """
        given = None
        if self.own_suite:
            given = read_suite(listing_path(self.path.parents[1], self.listing), dataset, self.sampling)[2]
        episodes = Trial(dataset, self.sampling, self.episodes, given).episodes()
        trial = Trial(dataset, self.sampling, self.episodes, episodes)  # so that they are drawn once
        if trial.pixel_keys != {"pixels": self.pixels, "head_pixels": self.head_pixels}:
            raise MetadermError(
                f"{self._path or 'The record'} was made with other images than this {dataset.name}'s. "
                + SAME_DATA
            )
        return episodes


def write_record(record: Record, path: Path) -> Record:
    """The description comes before the scores."""
    content = record.model_dump(mode="json")
    names = sorted(content, key=lambda name: (name in BULKY, name in Scores.model_fields))
    write_document({name: content[name] for name in names}, path)
    return record.at(path)


def read_record(path: str | Path) -> Record:
    """Open a record's JSON file, of this or any earlier format.

    Args:
        path: A file in the folder `records` of an `--out` folder.
    """
    return read_document(path, Record, migrated_record).at(path)


def stored_record(path: Path) -> Record | None:
    """A finished result with today's scores and whole files, or None if it has to be computed."""
    try:
        record, out = read_record(path), path.parents[1]
    except (FileNotFoundError, DamagedRecord):
        return None
    models = [model_path(out, key) for key in record.models]
    whole = all(map(is_whole, [predictions_path(path), listing_path(out, record.listing), *models]))
    return record if whole and record.format >= SCORED_AS_TODAY else None
