"""Draws whole suites at once. Episode i depends on the table, the settings and i alone."""

from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np

from metaderm.data.dataset import Dataset
from metaderm.episodes.draws import distinct, uniform
from metaderm.episodes.pool import Pool
from metaderm.episodes.protocols import UNITS, drawable_rows, find_protocol, most_shots, pools
from metaderm.episodes.split import Fold, make_folds
from metaderm.episodes.suite import Episodes
from metaderm.errors import MetadermError, check_range, unknown

MAX_EPISODES = 1_000_000
MAX_SEED = 2**63 - 1
MAX_PREDICTIONS = 50_000_000  # episodes x queries x ways
MAX_ATTEMPTS = 100
CLASSES, SUPPORT, QUERIES, IMAGES, ORDER = range(5)  # independent streams of draws


@dataclass(frozen=True)
class Sampling:
    """Everything besides the dataset that decides episode i.

    Args:
        protocol: The rules of drawing: strict, mahajan2020 or imagewise.
        ways: Classes in an episode, or "all".
        shots: Labelled examples of each class. With 0, only the classes' names are known.
        queries: The most queries of each class, or "all". By default, the protocol decides.
        split: "test" for the tail, or "validation" for held-out classes on which to choose settings.
        with_head: Whether to add the common classes to each episode, from held-out groups.
        episode_seed: Seeds the episodes, and the parts where a dataset has none.
        unit: What a shot and a query are: one "image", or a "case", which is all photos of one lesion.
    """

    protocol: str = "strict"
    ways: int | Literal["all"] = 2
    shots: int = 5
    queries: int | Literal["all"] | None = None
    split: str = "test"
    with_head: bool = False
    episode_seed: int = 0
    unit: str = "image"

    def __post_init__(self) -> None:
        find_protocol(self.protocol)
        if self.unit not in UNITS:
            raise unknown("unit", self.unit, UNITS)
        limits = {
            "ways": (2, 10_000),
            "shots": (0, 1000),
            "queries": (1, 1000),
            "episode_seed": (0, MAX_SEED),
        }
        for name, (least, most) in limits.items():
            value = getattr(self, name)
            if (name, value) not in {("ways", "all"), ("queries", "all"), ("queries", None)}:
                check_range(name, value, least, most)


def count_or_word(value: Any) -> Any:
    """A number that was typed as text becomes a number. Words such as "all" stay."""
    return int(value) if isinstance(value, str) and value.removeprefix("-").isdecimal() else value


def sample_episodes(dataset: Dataset, sampling: Sampling, count: int = 600) -> Episodes:
    """The first episodes of a suite: the ones that `bench` tests on.

    Args:
        dataset: The images to draw from.
        sampling: The protocol, ways, shots and seed.
        count: How many episodes to draw. A longer suite begins with a shorter one's.
    """
    check_range("episodes", count, 1, MAX_EPISODES)
    least = 2 if sampling.ways == "all" else sampling.ways
    folds = make_folds(dataset, sampling.split, least, sampling.with_head, sampling.episode_seed)
    tested = sorted({name for fold in folds for name in fold.rare + fold.common})
    plans: list[tuple[Fold, list[_Stock]]] = []
    best, divided = np.zeros(0, int), False
    for fold in folds:
        drawable, stocks = drawable_rows(dataset, fold.test, sampling.protocol, sampling.unit), []
        for rows in drawable:
            support, query = pools(dataset, rows, tested, sampling.protocol, sampling.episode_seed)
            limits, is_rare = most_shots(support, query), np.isin(tested, fold.rare)
            rare, common = (np.flatnonzero((limits >= sampling.shots) & side) for side in (is_rare, ~is_rare))
            best = max(best, limits[is_rare], key=lambda shots: np.sort(shots)[-least:].tolist())
            if len(rare) >= least:
                stocks.append(_Stock(support, query, rare, common))
        divided |= len(drawable) > 1
        if stocks:
            plans.append((fold, _fullest(stocks, sampling)))
    if not plans:
        raise _too_few(dataset, sampling, least, best, divided)
    # Folds can differ in their usable classes, but a suite has one number of ways.
    every = [stock for _, stocks in plans for stock in stocks]
    ways = min(len(stock.rare) for stock in every) if sampling.ways == "all" else sampling.ways
    extra = min(len(stock.common) for stock in every)
    turns, parts = [], []
    for place, (_, stocks) in enumerate(plans):
        for turn, (support, query, rare, common) in enumerate(stocks):
            turns.append(np.arange(place, count, len(plans))[turn :: len(stocks)])
            parts.append(
                _Drawing(sampling, support, query, ((rare, ways), (common, extra)), count).draw(turns[-1])
            )
    classes, shots, queries, target = (_merged(arrays, turns) for arrays in zip(*parts, strict=True))
    used = np.unique(np.concatenate([np.append(stock.rare, stock.common) for stock in every]))
    width = int((queries >= 0).sum(1).max())
    return Episodes(
        names=tuple(tested[number] for number in used),
        classes=np.searchsorted(used, classes),
        support=shots.reshape(count, sampling.shots, classes.shape[1]),
        query=queries[:, :width],
        target=target[:, :width],
        fold=np.arange(count) % len(plans),
        folds=tuple(fold for fold, _ in plans),
        left_out=tuple(name for number, name in enumerate(tested) if number not in used),
        cases=dataset.cases if sampling.unit == "case" else None,
        kinds_apart=divided,
    )


class _Stock(NamedTuple):
    """What some of a fold's episodes are drawn from: all its test images, or those of one kind."""

    support: Pool
    query: Pool
    rare: np.ndarray  # the numbers of the classes that are large enough
    common: np.ndarray


def _fullest(stocks: list[_Stock], sampling: Sampling) -> list[_Stock]:
    """Where an episode is to hold all classes, a kind of photo that lacks some would narrow the question."""

    def asked_for(stock: _Stock) -> int:
        return len(stock.common) + len(stock.rare) * (sampling.ways == "all")

    return [stock for stock in stocks if asked_for(stock) == max(map(asked_for, stocks))]


def _merged(arrays: tuple[np.ndarray, ...], turns: list[np.ndarray]) -> np.ndarray:
    merged = np.full((sum(map(len, turns)), max(array.shape[1] for array in arrays)), -1)
    for numbers, array in zip(turns, arrays, strict=True):
        merged[numbers, : array.shape[1]] = array
    return merged


def _too_few(
    dataset: Dataset, sampling: Sampling, ways: int, limits: np.ndarray, divided: bool
) -> MetadermError:
    usable = int((limits >= sampling.shots).sum())
    options = [f"--ways {usable}"] if usable >= 2 else []
    if len(limits) >= ways and np.sort(limits)[-ways] >= 1:
        options.append(f"--shots {np.sort(limits)[-ways]}")
    side = "tail" if sampling.split == "test" else "validation"
    return MetadermError(
        f"{ways}-way {sampling.shots}-shot episodes need {ways} {side} classes with the shots and "
        f"a query each. Under {sampling.protocol}, {usable} of {dataset.name}'s {len(limits)} have that. "
        f"What would work: {' or '.join(options) or 'more images, or other classes in --tail'}."
        + " Each kind of photo counts by itself; --modality both lets them meet."
        * divided
    )


@dataclass(frozen=True)
class _Drawing:
    """Arrays here are [place, episode, way], where earlier places have the first claim to a group."""

    sampling: Sampling
    support: Pool
    query: Pool
    choices: tuple[tuple[np.ndarray, int], ...]  # sets of classes, and how many to take from each
    total: int

    def draw(self, numbers: np.ndarray) -> list[np.ndarray]:
        """Classes [E, W], support [E, K * W], query and target [E, Q]."""
        *arrays, complete = self._attempt(numbers, 0)
        for attempt in range(1, MAX_ATTEMPTS):  # other classes can take all of a small class's groups
            again = np.flatnonzero(~complete)
            if not len(again):
                return arrays
            *fresh, complete[again] = self._attempt(numbers[again], attempt)
            for array, values in zip(arrays, fresh, strict=True):
                array[again] = values
        raise MetadermError(
            "The classes share so many groups that no episode keeps support and queries apart. "
            "Use fewer --ways or --shots."
        )

    def _attempt(self, numbers: np.ndarray, attempt: int) -> list[np.ndarray]:
        def draws(stream: int, places: int, ways: int) -> np.ndarray:
            where = numbers[:, None], np.arange(ways), np.arange(places)[:, None, None]
            return uniform(self.sampling.episode_seed, attempt, stream, *where)

        chosen = [
            names[distinct(np.array(len(names)), draws(CLASSES, wanted, 2)[..., side])].T
            for side, (names, wanted) in enumerate(self.choices)
        ]
        classes = np.concatenate(chosen, 1)
        shots, ways = self.sampling.shots, classes.shape[1]
        wanted = self.sampling.queries or find_protocol(self.sampling.protocol).queries
        largest = int(self.query.sizes.max())
        queries = largest if wanted == "all" else min(wanted, largest)
        if self.total * queries * ways * ways > MAX_PREDICTIONS:
            raise MetadermError(
                f"{self.total:,} episodes of {ways} ways with up to {queries} queries a class exceed "
                f"the limit of {MAX_PREDICTIONS:,} predictions. Use fewer --episodes or --queries."
            )

        def units(pool: Pool, stream: int, count: int) -> np.ndarray:
            picks = distinct(pool.sizes[classes], draws(stream, min(count, pool.sizes.max()), ways))
            return np.where(picks >= 0, pool.starts[classes] + picks, -1)

        def rows(pool: Pool, picked: np.ndarray) -> np.ndarray:
            return np.where(picked >= 0, pool.pick(picked.clip(0), draws(IMAGES, len(picked), ways)), -1)

        place = np.arange(queries)[:, None, None]
        everything = np.where(place < self.query.sizes[classes], self.query.starts[classes] + place, -1)
        if self.support is self.query:
            pool = self.support
            shared = len(pool.groups) - len(np.unique(pool.groups))
            drawn = shots if wanted == "all" else shots + queries
            picked = units(pool, SUPPORT, drawn + min(2 * shared, (ways - 1) * drawn))
            if wanted == "all":
                picked = np.concatenate([picked, everything])
            if shared or wanted == "all":
                picked = _first_claims(picked, pool.groups)
            support, query = np.split(rows(pool, picked[: shots + queries]), [shots])
        else:
            support = rows(self.support, units(self.support, SUPPORT, shots))
            query = rows(self.query, everything if wanted == "all" else units(self.query, QUERIES, queries))
        complete = (support >= 0).all((0, 2)) & (query[0] >= 0).all(1)
        order = np.where(query >= 0, draws(ORDER, len(query), ways), 2)
        support, query, order = (_by_episode(array) for array in (support, query, order))
        order = order.argsort(1)
        query = np.take_along_axis(query, order, 1)
        return [classes, support, query, np.where(query >= 0, order % ways, -1), complete]


def _by_episode(array: np.ndarray) -> np.ndarray:
    places, episodes, ways = array.shape
    return array.transpose(1, 0, 2).reshape(episodes, places * ways)


def _first_claims(units: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Drop every later unit of a group that an episode already has, and close the gaps."""
    places, episodes, ways = units.shape
    claims = _by_episode(np.where(units >= 0, groups[units], -1))
    order = claims.argsort(1, kind="stable")
    repeated = np.empty(claims.shape, bool)
    np.put_along_axis(repeated, order, np.diff(np.take_along_axis(claims, order, 1), prepend=-1) == 0, 1)
    units = np.where(repeated.reshape(episodes, places, ways).transpose(1, 0, 2), -1, units)
    return np.take_along_axis(units, (units < 0).argsort(0, kind="stable"), 0)
