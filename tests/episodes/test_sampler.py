from collections import Counter
from dataclasses import replace
from itertools import permutations

import numpy as np
import pytest
from scipy.stats import chisquare

from metaderm import MetadermError, Sampling, sample_episodes
from metaderm.episodes.draws import distinct, uniform
from metaderm.episodes.split import make_folds

TAIL = ["t0", "t1", "t2", "t3"]


@pytest.fixture(params=range(6))
def dataset(request, table_dataset):
    """Classes of random sizes. With odd seeds, patients have several diagnoses, in the head too."""
    rng = np.random.default_rng(request.param)
    names = [f"h{number}" for number in range(6)] + TAIL
    labels = np.repeat(names, rng.integers(25, 70, len(names)))
    groups = rng.integers(400, size=len(labels)).astype(str)
    return table_dataset(labels, groups if request.param % 2 else np.char.add(labels, groups), TAIL)


@pytest.mark.parametrize("queries", [None, 4, "all"])
def test_strict_episodes_use_no_group_twice(dataset, queries):
    table = sample_episodes(dataset, Sampling(ways=3, shots=3, queries=queries), 60).table(dataset)
    assert not table.duplicated(["episode", "group"]).any()
    assert set(table.label) == set(TAIL)
    counts = table.groupby(["episode", "label"]).role.value_counts().unstack()
    assert (counts.groupby("episode").size() == 3).all()
    assert (counts.support == 3).all()
    assert counts["query"].min() >= 1
    assert queries == "all" or counts["query"].max() == (queries or 15)


@pytest.mark.parametrize("protocol", ["strict", "imagewise", "mahajan2020"])
def test_targets_name_the_images_classes(dataset, protocol):
    episodes = sample_episodes(dataset, Sampling(protocol, ways=3, shots=2), 40)
    labels, names = dataset.table.label.to_numpy(), np.array(episodes.names)[episodes.classes]
    real = episodes.query >= 0
    assert (labels[episodes.support] == names[:, None]).all()
    assert (labels[episodes.query] == np.take_along_axis(names, episodes.target, 1))[real].all()
    assert not episodes.table(dataset).duplicated(["episode", "image"]).any()
    assert (np.diff(real.astype(int)) <= 0).all()


@pytest.mark.parametrize("protocol", ["strict", "imagewise", "mahajan2020"])
@pytest.mark.parametrize("split", ["test", "validation"])
def test_a_short_suite_is_the_start_of_a_long_one(dataset, protocol, split):
    short, long = (
        sample_episodes(dataset, Sampling(protocol, split=split), n).table(dataset) for n in (1, 31)
    )
    assert short.equals(long[long.episode < 1])
    other = sample_episodes(dataset, Sampling(protocol, split=split, episode_seed=1), 31).table(dataset)
    assert not other.equals(long)


def test_episodes_ignore_the_names_of_groups_and_paths(dataset):
    table = dataset.table.assign(group=dataset.table.group.str[::-1], image="x/" + dataset.table.image)
    ours, theirs = (
        sample_episodes(version, Sampling(), 20) for version in (dataset, replace(dataset, table=table))
    )
    assert np.array_equal(ours.query, theirs.query)
    assert np.array_equal(ours.support, theirs.support)


def test_a_querys_place_says_nothing_of_its_class(dataset):
    target = sample_episodes(dataset, Sampling(queries=5), 2000).target
    assert np.abs(target.mean(0) - 0.5).max() < 0.05


def test_mahajan_queries_are_the_whole_test_part(table_dataset):
    parts = ["train", "validation", "test", "train", "test"] * 6
    dataset = table_dataset(np.repeat(["h", "a", "b"], 10), range(30), ["a", "b"], parts)
    table = sample_episodes(dataset, Sampling("mahajan2020", shots=6), 5).table(dataset)
    tested = set(dataset.table.query("part == 'test' and label != 'h'").image)
    for _, episode in table.groupby("episode"):
        assert set(episode.image[episode.role == "query"]) == tested


def test_seeded_parts_have_the_papers_sizes_on_isic(table_dataset):
    labels = np.repeat(["NV", "AKIEC", "VASC", "DF"], [10, 327, 142, 115])
    dataset = table_dataset(labels, range(len(labels)), ["AKIEC", "DF", "VASC"])
    table = sample_episodes(dataset, Sampling("mahajan2020", ways=3), 30).table(dataset)
    queries = table[table.role == "query"].drop_duplicates("image")
    assert queries.label.value_counts().to_dict() == {"AKIEC": 81, "VASC": 35, "DF": 28}


@pytest.mark.parametrize("split", ["test", "validation"])
@pytest.mark.parametrize("with_head", [False, True])
def test_training_shares_no_group_with_the_tail_or_the_test(dataset, split, with_head):
    table = dataset.table
    tail_groups = set(table.group[table.label.isin(TAIL)])
    folds = make_folds(dataset, split, 2, with_head)
    for fold in folds:
        train, test = table.iloc[fold.train], table.iloc[fold.test]
        assert len(train) > 20
        assert not set(train.group) & (tail_groups | set(test.group))
        assert not set(train.label) & set(fold.rare)
        assert set(test.label) == {*fold.rare, *fold.common}
        assert split == "test" or not set(test.group) & tail_groups
    assert {name for fold in folds for name in fold.rare} == set(TAIL if split == "test" else dataset.head)


def test_validation_keeps_families_together_and_prefers_fixed_classes(dataset):
    related = replace(dataset, families={"h0": "f", "h3": "f"})
    assert all(("h0" in fold.rare) == ("h3" in fold.rare) for fold in make_folds(related, "validation", 2))
    fixed = replace(dataset, head=dataset.head[2:], validation=dataset.head[:2])
    assert [fold.rare for fold in make_folds(fixed, "validation", 2)] == [("h0", "h1")]


def test_all_ways_with_the_head(dataset):
    episodes = sample_episodes(dataset, Sampling(ways="all", shots=1, with_head=True), 5)
    assert episodes.ways == 10 - len(episodes.left_out) >= 9
    assert (episodes.common == np.char.startswith(np.array(episodes.names)[episodes.classes], "h")).all()


def test_small_classes_are_named_and_too_few_are_explained(table_dataset):
    labels = np.repeat(["h", "a", "b", "c"], [9, 9, 9, 4])
    dataset = table_dataset(labels, range(len(labels)), ["a", "b", "c"])
    assert sample_episodes(dataset, Sampling(shots=3), 5).left_out == ()
    assert sample_episodes(dataset, Sampling(shots=4), 5).left_out == ("c",)
    with pytest.raises(MetadermError, match="--ways 2 or --shots 3"):
        sample_episodes(dataset, Sampling(ways=3, shots=5), 5)


def test_strict_refuses_without_the_sources_groups(dataset):
    blind = replace(dataset, missing_groups="No lesion ids.")
    with pytest.raises(MetadermError, match="No lesion ids"):
        sample_episodes(blind, Sampling(), 5)
    assert len(sample_episodes(blind, Sampling("imagewise"), 5)) == 5


def test_classes_that_share_all_their_groups_are_refused(table_dataset):
    dataset = table_dataset(["h", "a", "a", "b", "b"], [0, 1, 2, 1, 2], ["a", "b"])
    with pytest.raises(MetadermError, match="share so many groups"):
        sample_episodes(dataset, Sampling(shots=1), 5)


def test_draws_without_replacement_are_uniform_over_orderings():
    picks = distinct(np.array(4), uniform(0, np.arange(24_000), np.arange(5)[:, None]))
    assert (picks[4] == -1).all()
    counts = Counter(map(tuple, picks[:4].T.tolist()))
    assert set(counts) == set(permutations(range(4)))
    assert chisquare(list(counts.values())).pvalue > 0.01


def test_the_generator_is_splitmix64():
    assert uniform(0)[0] == (0xE220A8397B1DCDAF >> 11) / 2**53  # its published first output for seed 0
