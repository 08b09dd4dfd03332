"""The same work as `metaderm bench`, as a competent user of learn2learn and e2cnn would write it.

Images are decoded in memory, each learner trains once for all shots, a step's tasks go through the network
as one batch where the method allows, and torch has every core. Augmentation and whitening are metaderm's
own, so that they cost both sides the same.
"""

import copy

import learn2learn as l2l
import numpy as np
import torch
import torch.nn.functional as F
from learn2learn.data.transforms import FusedNWaysKShots, LoadData, RemapLabels
from torch import nn

from metaderm.backbones.gconv import transform
from metaderm.backbones.readout import CENTRE_WIDTH
from metaderm.backbones.steerable import import_e2cnn
from metaderm.learners.space import Space
from metaderm.training.loop import SCHEDULES

e2cnn = import_e2cnn()


class Network(nn.Module):
    def __init__(self, backbone):
        super().__init__()
        space = e2cnn.gspaces.FlipRot2dOnR2(4)
        self.source = source = e2cnn.nn.FieldType(space, 3 * [space.trivial_repr])
        self.readout, self.blocks = backbone.readout, nn.ModuleList()
        for fields in backbone.filters:
            target = e2cnn.nn.FieldType(space, fields * [space.regular_repr])
            conv = e2cnn.nn.R2Conv(source, target, 3, padding=1, bias=False)
            rest = (
                e2cnn.nn.PointwiseMaxPool(target, 2),
                e2cnn.nn.InnerBatchNorm(target),
                e2cnn.nn.ReLU(target, True),
            )
            self.blocks.append(e2cnn.nn.SequentialModule(conv, *rest))
            source = target
        self.width = backbone.filters[-1] if self.readout == "last" else 3 + sum(backbone.filters)

    def forward(self, images):
        maps, layers = e2cnn.nn.GeometricTensor(images.contiguous() - 0.5, self.source), []
        for block in self.blocks:
            maps = block(maps)
            layers.append(maps.tensor)
        if self.readout == "last":
            return layers[-1].mean((2, 3)).unflatten(1, (-1, 8)).mean(2)
        return torch.cat(
            [central(images), *(central(own).unflatten(1, (-1, 8)).mean(2) for own in layers)], 1
        )

    def copy_into(self, encoder):
        """Give metaderm's encoder the same function."""
        for depth, (theirs, ours) in enumerate(zip(self.blocks, encoder.network.blocks, strict=True)):
            conv, _, norm, _ = theirs.children()
            filters = conv.expand_parameters()[0].detach().unflatten(0, (-1, 8))
            if depth == 0:
                place = [
                    min(range(8), key=lambda h: (filters[:, h] - transform(filters[:, 0], g)).norm())
                    for g in range(8)
                ]
            own = filters[:, 0].unflatten(1, (-1, 8))[:, :, place] if depth else filters[:, 0, :, None]
            ours.conv.weight.data = own.permute(0, 3, 4, 2, 1).contiguous()
            ours.norm.load_state_dict(next(norm.children()).state_dict())


def central(maps):
    centres = ((2 * torch.arange(maps.shape[-1]) + 1) / maps.shape[-1] - 1).square()
    return maps.flatten(2) @ (-(centres[:, None] + centres) / (2 * CENTRE_WIDTH**2)).flatten().softmax(0)


def in_memory(dataset, rows, size):
    images = torch.as_tensor(dataset.pixels(size, rows)[:]).permute(0, 3, 1, 2).contiguous() / 255
    labels = dataset.table["label"].iloc[rows].factorize(sort=True)[0]
    return l2l.data.MetaDataset(torch.utils.data.StackDataset(images, labels.tolist()))


def training_tasks(data, ways, shots, augmentation):
    """Yields images and labels in which the classes alternate."""
    steps = [
        FusedNWaysKShots(data, ways, shots, replacement=True),
        LoadData(data),
        RemapLabels(data, shuffle=ways < len(data.labels)),
    ]
    tasks, rng = l2l.data.Taskset(data, steps), np.random.default_rng(0)
    while True:
        images, labels = tasks.sample()
        order = labels.argsort(stable=True).view(ways, shots).T.flatten()
        yield augmentation(images[order], rng), labels[order]


def optimise(network, recipe, loss):
    optimizer = torch.optim.AdamW(
        network.parameters(), recipe.lr, weight_decay=recipe.weight_decay, fused=True
    )
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimizer, lambda step: SCHEDULES[recipe.schedule](step / recipe.steps)
    )
    for _ in range(recipe.steps):
        optimizer.zero_grad()
        loss().backward()
        optimizer.step()
        schedule.step()


def train_supervised(network, recipe, data):
    model, count = (
        nn.Sequential(network, nn.Linear(network.width, len(data.labels))).train(),
        recipe.tasks * recipe.batch,
    )
    tasks = training_tasks(data, len(data.labels), -(-count // len(data.labels)), recipe.augmentation)

    def loss():
        images, labels = next(tasks)
        return F.cross_entropy(model(images[:count]), labels[:count])

    optimise(model, recipe, loss)


def prototype_logits(support, labels, query):
    return l2l.nn.PrototypicalClassifier(support, labels, distance="euclidean")(query)


def train_episodic(network, recipe, data):
    ways = min(recipe.train_ways, len(data.labels))
    tasks, cut = (
        training_tasks(data, ways, recipe.train_shots + recipe.train_queries, recipe.augmentation),
        ways * recipe.train_shots,
    )

    def loss():
        images, labels = zip(*(next(tasks) for _ in range(recipe.tasks)), strict=True)
        pairs = zip(network(torch.cat(images)).chunk(recipe.tasks), labels, strict=True)
        each = [
            F.cross_entropy(recipe.train_sharpness * prototype_logits(z[:cut], y[:cut], z[cut:]), y[cut:])
            for z, y in pairs
        ]
        return sum(each) / recipe.tasks

    optimise(network.train(), recipe, loss)


def train_reptile(network, recipe, data):
    model = nn.Sequential(network, nn.Linear(network.width, recipe.train_ways)).train()
    weights = list(model.parameters())
    inner = torch.optim.Adam(weights, recipe.inner_lr, (0.0, 0.999), fused=True)
    tasks = training_tasks(data, recipe.train_ways, recipe.train_shots, recipe.augmentation)
    for step in range(recipe.steps):
        start = nn.utils.parameters_to_vector(weights).detach()
        mean = torch.zeros_like(start)
        for _ in range(recipe.tasks):
            nn.utils.vector_to_parameters(start.clone(), weights)
            images, labels = next(tasks)
            with torch.no_grad():
                means = (
                    network(images[-recipe.inner_batch :]).view(-1, recipe.train_ways, network.width).mean(0)
                )
                model[1].weight.copy_(2 * means)
                model[1].bias.copy_(-means.square().sum(1))
            for batch in torch.arange(recipe.inner_steps * recipe.inner_batch).split(recipe.inner_batch):
                inner.zero_grad()
                F.cross_entropy(model(images[batch % len(images)]), labels[batch % len(images)]).backward()
                inner.step()
            mean += nn.utils.parameters_to_vector(weights).detach() / recipe.tasks
        nn.utils.vector_to_parameters(
            start.lerp(mean, recipe.lr * SCHEDULES[recipe.schedule](step / recipe.steps)), weights
        )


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


def recall(logits, target):
    return np.mean(
        [(logits.argmax(1)[target == way] == way).float().mean() for way in range(logits.shape[1])]
    )


@torch.no_grad()
def score_prototypes(network, space, tasks):
    scores = []
    network.eval()
    for support, ways, query, target in tasks:
        embeddings = space(network(torch.cat([support, query])))
        scores.append(
            recall(prototype_logits(embeddings[: len(ways)], ways, embeddings[len(ways) :]), target)
        )
    return float(np.mean(scores))


def score_adapted(network, space, learner, tasks):
    weights, scores, settings = list(network.parameters()), [], learner.adaptation
    start = copy.deepcopy([weight.detach() for weight in weights])
    for support, ways, query, target in tasks:
        network.train()  # e2cnn expands its filters from the weights only in this mode
        for layer in network.modules():
            if isinstance(layer, e2cnn.nn.InnerBatchNorm):
                layer.eval()
        with torch.no_grad():
            torch._foreach_copy_(weights, start)
            means = space(network(support)).view(-1, int(ways.max()) + 1, network.width).mean(0)
        head = [
            (2 * learner.sharpness * means).requires_grad_(),
            (-learner.sharpness * means.square().sum(1)).requires_grad_(),
        ]
        optimizer = torch.optim.SGD(weights + head, settings.adapt_lr, fused=True)
        for _ in range(settings.adapt_steps):
            optimizer.zero_grad()
            F.cross_entropy(F.linear(space(network(support)), *head), ways).backward()
            optimizer.step()
        with torch.no_grad():
            scores.append(recall(F.linear(space(network(query)), *head), target))
    with torch.no_grad():
        torch._foreach_copy_(weights, start)
    return float(np.mean(scores))
