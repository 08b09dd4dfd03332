"""The same work as `metaderm bench`, as a competent user of learn2learn and e2cnn would write it.

Images are decoded in memory, each learner trains once for all shots, a step's tasks go through the network
as one batch where the method allows, and torch has every core. Each image is embedded once where the method
allows. Its convolutions get channels-last maps, and its process has metaderm's allocator settings.
The peer also gets metaderm's augmentation, colour decorrelation, contrast, Muon, readout and whitening,
so that the two sides differ in their layers alone.
"""

import learn2learn as l2l
import numpy as np
import torch
import torch.nn.functional as F
from learn2learn.data.transforms import FusedNWaysKShots, LoadData, RemapLabels
from torch import nn

from benchmarks.speed.peers.network import learn_classes, optimise, recall
from metaderm.backbones.space import Space
from metaderm.training.muon import filter_direction, is_filter


def in_memory(dataset, rows, size):
    images = torch.as_tensor(dataset.pixels(size, rows)[:]).permute(0, 3, 1, 2).contiguous() / 255
    labels = dataset.table["label"].iloc[rows].factorize(sort=True)[0]
    return l2l.data.MetaDataset(torch.utils.data.StackDataset(images, labels.tolist()))


def training_tasks(data, ways, shots, recipe):
    """Yields images and labels in which the classes alternate, with each image's copies in a row."""
    steps = [
        FusedNWaysKShots(
            data, ways, shots, replacement=shots > min(map(len, data.labels_to_indices.values()))
        ),
        LoadData(data),
        RemapLabels(data, shuffle=ways < len(data.labels)),
    ]
    tasks, rng = l2l.data.Taskset(data, steps), np.random.default_rng(torch.initial_seed())
    while True:
        images, labels = tasks.sample()
        order = labels.argsort(stable=True).view(ways, shots).T.flatten().repeat_interleave(recipe.copies)
        yield recipe.augmentation(images[order], rng), labels[order]


def train_supervised(network, recipe, data):
    ways = len(data.labels)
    tasks = training_tasks(data, ways, -(-recipe.tasks * recipe.batch // ways), recipe)
    learn_classes(network, recipe, tasks, ways)


def prototype_logits(support, labels, query):
    return l2l.nn.PrototypicalClassifier(support, labels, distance="euclidean")(query)


def train_episodic(network, recipe, data):
    ways = min(recipe.train_ways, len(data.labels))
    tasks = training_tasks(data, ways, recipe.train_shots + recipe.train_queries, recipe)
    cut = ways * recipe.train_shots * recipe.copies

    def loss():
        images, labels = zip(*(next(tasks) for _ in range(recipe.tasks)), strict=True)
        embeddings = network(torch.cat(images))
        each = [
            F.cross_entropy(recipe.train_sharpness * prototype_logits(z[:cut], y[:cut], z[cut:]), y[cut:])
            for z, y in zip(embeddings.chunk(recipe.tasks), labels, strict=True)
        ]
        return sum(each) / recipe.tasks + recipe.contrast(embeddings)

    optimise(network.train(), recipe, loss)


def train_reptile(network, recipe, data):
    ways, batch = recipe.train_ways, recipe.inner_batch * recipe.copies
    model = nn.Sequential(network, nn.Linear(network.width, ways)).train()
    weights = list(model.parameters())
    filters = list(filter(is_filter, weights))
    inner = torch.optim.Adam(
        [w for w in weights if not is_filter(w)], recipe.inner_lr, (0.0, 0.999), fused=True
    )
    tasks = training_tasks(data, ways, recipe.train_shots, recipe)
    for step in range(recipe.steps):
        start = nn.utils.parameters_to_vector(weights).detach()
        mean = torch.zeros_like(start)
        for _ in range(recipe.tasks):
            nn.utils.vector_to_parameters(start.clone(), weights)
            images, labels = next(tasks)
            with torch.no_grad():
                means = network(images[-batch:]).view(-1, ways, recipe.copies, network.width).mean((0, 2))
                model[1].weight.copy_(2 * means)
                model[1].bias.copy_(-means.square().sum(1))
            for picked in (torch.arange(recipe.inner_steps * batch) % len(images)).split(batch):
                model.zero_grad()
                embeddings = network(images[picked])
                (
                    F.cross_entropy(model[1](embeddings), labels[picked]) + recipe.contrast(embeddings)
                ).backward()
                inner.step()
                with torch.no_grad():
                    for weight in filters:
                        weight -= recipe.inner_lr * filter_direction(weight.grad[None], weight[None])[0]
            mean += nn.utils.parameters_to_vector(weights).detach() / recipe.tasks
        nn.utils.vector_to_parameters(start.lerp(mean, recipe.lr * recipe.decay(step)), weights)


TRAINERS = {"supervised": train_supervised, "episodic": train_episodic, "reptile": train_reptile}


@torch.no_grad()
def fit_space(network, learner, data, places):
    images, labels = zip(*(data[place] for place in places), strict=True)
    space = Space(learner.features, network.width)
    space.fit(
        torch.cat([network.eval()(batch) for batch in torch.stack(images).split(32)]),
        torch.tensor(labels),
        learner.ridge,
    )
    return space


def replayed(data, episodes, rows):
    """metaderm's episodes as learn2learn tasks. Yields support, its ways, queries and theirs."""
    lists = iter(np.concatenate([episodes.support.reshape(len(episodes), -1), episodes.query], 1))

    def replay(_):
        images = next(lists)
        return [l2l.data.DataDescription(int(place)) for place in np.searchsorted(rows, images[images >= 0])]

    tasks, ways = (
        l2l.data.Taskset(data, [replay, LoadData(data)]),
        torch.arange(episodes.ways).repeat(episodes.shots),
    )
    for target in episodes.target:
        images, _ = tasks.sample()
        yield images[: len(ways)], ways, images[len(ways) :], torch.as_tensor(target[target >= 0])


@torch.no_grad()
def embedded(network, space, data):
    images, labels = data.dataset.datasets
    embeddings = space(torch.cat([network.eval()(batch) for batch in images.split(32)]))
    return l2l.data.MetaDataset(torch.utils.data.StackDataset(embeddings, labels))


def score_prototypes(tasks):
    """Of tasks that hold embeddings."""
    return float(np.mean([recall(prototype_logits(*task[:3]), task[3]) for task in tasks]))
