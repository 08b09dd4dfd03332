"""A result on disk. Records are made to be shared: they hold no paths, file names or patient ids."""

from pathlib import Path
from typing import Any, Self

from pydantic import model_validator

from metaderm.episodes.sampler import Sampling
from metaderm.scoring.intervals import JOINT_TERMS
from metaderm.scoring.scores import Scores
from metaderm.store.documents import DamagedRecord, read_document, write_document
from metaderm.store.files import is_whole

FORMAT = 2  # format 1 has no joint terms, and its group terms are those of a noisier jackknife
EXTERNAL = "external"  # the preset of a method that ran in another program
FIXED_FLOORS = ("color", "clinic")  # the same in every table
UNTRAINED = "untrained"  # the floor that follows each from-scratch backbone
FLOORS = (*FIXED_FLOORS, UNTRAINED)
BULKY = {"confusion", "pair_accuracy", "episode_accuracy", "group_terms", "joint_terms", "training_curve"}


class Record(Scores):
    """The scores of one method on one suite of episodes, with all that decided them."""

    format: int = FORMAT
    key: str
    version: str  # of metaderm
    command: str

    dataset: str
    dataset_revision: int
    caveats: tuple[str, ...]
    split_rule: str
    head: tuple[str, ...]
    tail: tuple[str, ...]
    pixels: str  # a hash of the tested images' contents
    head_pixels: str  # and of those that may be trained on
    class_sizes: dict[str, int]  # images

    protocol: str
    split: str
    ways: int
    all_ways: bool
    with_head: bool
    shots: int
    queries: int | str
    episode_seed: int
    episodes: int
    own_suite: bool = False  # whether the episodes came from a user's file
    suite: str  # equal for results on the same episodes, however many of them they ran
    listing: str  # the name of the episodes' table under --out
    classes: tuple[str, ...]
    left_out: tuple[str, ...]

    learner: str
    backbone: str
    revisions: dict[str, int] = {}
    preset: str
    variant: str = ""
    name: str = ""  # what tables call the method, if its author or a variant gave it a name
    settings: dict[str, Any] = {}
    user_files: str = ""  # a hash of the code and files that a user gave the method
    seed: int
    transductive: bool
    pretraining: str  # empty for a network trained from scratch
    saw_test_set: bool
    parameters: int | None = None
    flops: int | None = None

    device: str = ""
    precision: str = ""
    models: tuple[str, ...] = ()  # one key for each fold
    training_curve: list[tuple[int, float]] = []  # (step, mean loss since the last), of the first fold
    temperature: float | None = None  # that calibrates these probabilities; only for validation classes
    calibrates: str = ""  # with a temperature: the `head_pixels` of test runs on the same data
    train_seconds: float | None = None
    test_seconds: float | None = None

    @property
    def sampling(self) -> Sampling:
        common = len(set(self.head) & set(self.classes)) if self.with_head and self.split == "test" else 0
        ways: Any = "all" if self.all_ways else self.ways - common
        queries: Any = self.queries
        return Sampling(
            self.protocol, ways, self.shots, queries, self.split, self.with_head, self.episode_seed
        )

    @model_validator(mode="after")
    def _check_arrays(self) -> Self:
        halves = self.group_terms.get(self.episodes, [])
        even = all(len(own) == 2 and len(own[0]) == len(own[1]) for own in self.group_terms.values())
        joint = all(len(terms) == JOINT_TERMS for terms in self.joint_terms.values())
        if not (len(self.episode_accuracy) == self.episodes and halves and even and joint):
            raise ValueError("its arrays do not fit its episodes")
        return self

    @property
    def terms_layout(self) -> tuple[int, ...]:
        """Group terms can be subtracted only where this is equal."""
        return tuple(sorted({len(own[0]) for own in self.group_terms.values()}))

    @property
    def question(self) -> str:
        ways = ("all ways" if self.all_ways else f"{self.ways}-way") + " with the head" * self.with_head
        return f"{'validation' if self.split == 'validation' else 'tail'} classes, {self.protocol}, {ways}"

    @property
    def is_floor(self) -> bool:
        return self.learner in FLOORS and self.preset != EXTERNAL

    @property
    def division(self) -> str:
        """Entries are compared only within one division."""
        if self.is_floor:
            return "floor"
        return ("pretrained" if self.pretraining else "from scratch") + ", transductive" * self.transductive

    def summary(self) -> dict[str, Any]:
        """The record without its long arrays, as `--json` prints it."""
        return self.model_dump(mode="json", exclude=BULKY)


def write_record(record: Record, path: Path) -> None:
    """The description comes before the scores."""
    content = record.model_dump(mode="json")
    names = sorted(content, key=lambda name: (name in BULKY, name in Scores.model_fields))
    write_document({name: content[name] for name in names}, path)


def read_record(path: str | Path) -> Record:
    return read_document(path, Record)


def predictions_path(record_path: Path) -> Path:
    return record_path.parents[1] / "predictions" / f"{record_path.stem}.csv.gz"


def listing_path(out: Path, listing: str) -> Path:
    return out / "episodes" / f"{listing}.csv.gz"


def model_path(out: Path, key: str) -> Path:
    return out / "models" / f"{key}.safetensors"


def stored_record(path: Path) -> Record | None:
    """A finished result with today's scores and whole files, or None if it has to be computed."""
    try:
        record, out = read_record(path), path.parents[1]
    except (FileNotFoundError, DamagedRecord):
        return None
    models = [model_path(out, key) for key in record.models]
    whole = all(map(is_whole, [predictions_path(path), listing_path(out, record.listing), *models]))
    return record if whole and record.format == FORMAT else None
