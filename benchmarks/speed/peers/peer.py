"""The same work as `metaderm bench`, as a competent user of learn2learn and e2cnn would write it.

Images are decoded in memory, each learner trains once for all shots, a step's tasks go through the network
as one batch where the method allows, and torch has every core. Each image is embedded once where the method
allows. The peer also gets metaderm's augmentation, colour decorrelation, contrast, Muon, readout and
whitening, so that the two sides differ in their layers alone.
"""

import learn2learn as l2l
import numpy as np
import torch
import torch.nn.functional as F
from learn2learn.data.transforms import FusedNWaysKShots, LoadData, RemapLabels
from torch import nn
from torch.nn.utils.parametrize import register_parametrization

from metaderm.backbones.decorrelation import Decorrelation
from metaderm.backbones.gconv import transform
from metaderm.backbones.readout import read_out
from metaderm.backbones.space import Space
from metaderm.backbones.steerable import import_e2cnn
from metaderm.training.muon import filter_direction, is_filter
from metaderm.training.recipe import trainable

e2cnn = import_e2cnn()


class ByField(nn.Module):
    """e2cnn keeps a layer's weights in one vector. Muon needs them with a row for each output field."""

    def __init__(self, fields):
        super().__init__()
        self.fields = fields

    def forward(self, rows):
        return rows.flatten()

    def right_inverse(self, weights):
        return weights.view(self.fields, 1, -1)


class Network(nn.Module):
    def __init__(self, backbone, data):
        super().__init__()
        space = e2cnn.gspaces.FlipRot2dOnR2(4)
        self.source = source = e2cnn.nn.FieldType(space, 3 * [space.trivial_repr])
        self.readout, self.blocks = backbone.readout, nn.ModuleList()
        for fields in backbone.filters:
            target = e2cnn.nn.FieldType(space, fields * [space.regular_repr])
            conv = e2cnn.nn.R2Conv(source, target, 3, padding=1, bias=False)
            register_parametrization(conv, "weights", ByField(fields), unsafe=True)
            rest = (
                e2cnn.nn.PointwiseMaxPool(target, 2),
                e2cnn.nn.InnerBatchNorm(target),
                e2cnn.nn.ReLU(target, True),
            )
            self.blocks.append(e2cnn.nn.SequentialModule(conv, *rest))
            source = target
        self.colors = Decorrelation()
        if backbone.input_colors == "decorrelated":
            self.colors.fit(data.dataset.datasets[0][:: len(data) // 500 + 1])
        with torch.no_grad():
            self.width = self(data[0][0].expand(2, -1, -1, -1)).shape[1]

    def forward(self, images):
        maps, layers = e2cnn.nn.GeometricTensor(self.colors(images).contiguous(), self.source), []
        for block in self.blocks:
            maps = block(maps)
            layers.append(maps.tensor)
        if self.readout == "last":
            return layers[-1].mean((2, 3)).unflatten(1, (-1, 8)).mean(2)
        # e2cnn orders channels by field, and the readout takes them by orientation.
        stacks = [layer.unflatten(1, (-1, 8)).transpose(1, 2).flatten(1, 2) for layer in layers]
        return read_out(self.readout, images, stacks, 8)

    def copy_into(self, encoder):
        """Give metaderm's encoder the same function. Its filters must keep their whole mean."""
        encoder.network.colors.load_state_dict(self.colors.state_dict())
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


def optimise(network, recipe, loss):
    optimizer = recipe.optimizer_for(trainable(network))
    schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, recipe.decay)
    for _ in range(recipe.steps):
        optimizer.zero_grad()
        loss().backward()
        optimizer.step()
        schedule.step()


def train_supervised(network, recipe, data):
    classifier, count = nn.Linear(network.width, len(data.labels)), recipe.tasks * recipe.batch
    tasks = training_tasks(data, len(data.labels), -(-count // len(data.labels)), recipe)

    def loss():
        images, labels = (values[: count * recipe.copies] for values in next(tasks))
        embeddings = network(images)
        return F.cross_entropy(classifier(embeddings), labels) + recipe.contrast(embeddings)

    optimise(nn.Sequential(network, classifier).train(), recipe, loss)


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


def recall(logits, target):
    return np.mean(
        [(logits.argmax(1)[target == way] == way).float().mean() for way in range(logits.shape[1])]
    )


@torch.no_grad()
def embedded(network, space, data):
    images, labels = data.dataset.datasets
    embeddings = space(torch.cat([network.eval()(batch) for batch in images.split(32)]))
    return l2l.data.MetaDataset(torch.utils.data.StackDataset(embeddings, labels))


def score_prototypes(tasks):
    """Of tasks that hold embeddings."""
    return float(np.mean([recall(prototype_logits(*task[:3]), task[3]) for task in tasks]))


def score_adapted(network, learner, tasks):
    """`network` is all that adapts before the classifier. For tasks that hold embeddings, that is nothing."""
    weights, scores, settings = list(network.parameters()), [], learner.adaptation
    start = [weight.detach().clone() for weight in weights]
    network.train()  # e2cnn expands its filters from the weights only in this mode
    for layer in network.modules():
        if isinstance(layer, e2cnn.nn.InnerBatchNorm):
            layer.eval()
    for support, ways, query, target in tasks:
        with torch.no_grad():
            means = network(support).unflatten(0, (-1, int(ways.max()) + 1)).mean(0)
        head = [
            (2 * learner.sharpness * means).requires_grad_(),
            (-learner.sharpness * means.square().sum(1)).requires_grad_(),
        ]
        optimizer = torch.optim.SGD(weights + head, settings.adapt_lr, fused=True)
        for _ in range(settings.adapt_steps):
            optimizer.zero_grad()
            F.cross_entropy(F.linear(network(support), *head), ways).backward()
            optimizer.step()
        with torch.no_grad():
            scores.append(recall(F.linear(network(query), *head), target))
            for weight, before in zip(weights, start, strict=True):
                weight.copy_(before)
    return float(np.mean(scores))
