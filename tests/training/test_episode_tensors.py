import pickle
from dataclasses import replace

import numpy as np
import pytest
import torch

from metaderm import MetadermError, Sampling, bench, episode_tensors, score_predictions


def rows_of(dataset, images):
    known = {pixels.tobytes(): row for row, pixels in enumerate(dataset.pixels(16)[:])}
    return [known[(255 * image).round().byte().permute(1, 2, 0).numpy().tobytes()] for image in images]


@pytest.mark.parametrize(
    ("sampling", "fold"),
    [
        (Sampling(shots=2), 0),
        (Sampling("mahajan2020", shots=2), 0),
        (Sampling(shots=1, split="validation"), 1),
        (Sampling(shots=1, with_head=True), 0),
    ],
)
def test_training_episodes_hold_nothing_of_the_tail_or_the_held_out_groups(stripes, sampling, fold):
    dataset = stripes(images=24)
    table = dataset.table.copy()
    table.loc[table["label"].eq("c0").idxmax(), "group"] = table["group"][table["label"].eq("c1").idxmax()]
    dataset = replace(dataset, table=table)
    train, held_out = episode_tensors(
        dataset, sampling, episodes=20, training_episodes=60, size=16, fold=fold
    )
    seen, tested = set(), set()
    for episodes, rows in ((train, seen), (held_out, tested)):
        for episode in episodes:
            found = rows_of(dataset, torch.cat([episode.support, episode.query]))
            ways = torch.cat([episode.support_labels, episode.query_labels])
            assert [episode.class_names[way] for way in ways] == list(table["label"][found])
            rows.update(found)
    forbidden = {*table["group"][table["label"].isin(dataset.tail)], *table["group"][sorted(tested)]}
    assert len(seen) > 20 and forbidden.isdisjoint(table["group"][sorted(seen)])


def test_a_loop_of_ones_own_scores_what_bench_does(stripes):
    dataset = stripes()
    _, test = episode_tensors(dataset, Sampling(shots=2), episodes=8)
    probabilities = []
    for episode in torch.utils.data.DataLoader(pickle.loads(pickle.dumps(test)), batch_size=None):
        support, query = (
            images[..., 24:-24, 24:-24].mean((2, 3)) for images in (episode.support, episode.query)
        )
        means = torch.stack([support[episode.support_labels == way].mean(0) for way in range(2)])
        probabilities.append((-1000 * torch.cdist(query.double(), means.double())).softmax(1))
    test.write_predictions(probabilities, "mine.csv")
    declared = {"learner": "mine", "pretraining": "none", "transductive": False}
    ours = score_predictions("mine.csv", dataset, shots=2, episodes=8, **declared)
    (floor,) = bench(dataset, learner="color", shots=2, episodes=8)
    assert ours.suite == floor.suite
    np.testing.assert_allclose(ours.episode_accuracy, floor.episode_accuracy)
    with pytest.raises(MetadermError, match="each of the 8 episodes"):
        test.write_predictions(probabilities[1:], "mine.csv")
