"""The peer's network, of e2cnn's layers, and its loops that need no learn2learn. They run on any device."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.utils.parametrize import register_parametrization

from metaderm.backbones.decorrelation import Decorrelation
from metaderm.backbones.gconv import transform
from metaderm.backbones.readout import read_out
from metaderm.backbones.steerable import import_e2cnn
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
    def __init__(self, backbone, images):
        """`images` [N, 3, H, W] give the colours' statistics."""
        super().__init__()
        space = e2cnn.gspaces.FlipRot2dOnR2(4)
        source = e2cnn.nn.FieldType(space, 3 * [space.trivial_repr])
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
            self.colors.fit(images[:: len(images) // 500 + 1])
        with torch.no_grad():
            self.width = self(images[0].expand(2, -1, -1, -1)).shape[1]

    def forward(self, images):
        maps, layers = self.colors(images), []
        for block in self.blocks:
            maps = maps.contiguous(memory_format=torch.channels_last)  # e2cnn's batch norm undoes it
            layers.append(maps := block(e2cnn.nn.GeometricTensor(maps, block.in_type)).tensor)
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
            turned = filters[:, 0].unflatten(1, (-1, 8))[:, :, place] if depth else filters[:, 0, :, None]
            ours.conv.weight.data = turned.permute(0, 3, 4, 2, 1).contiguous()
            ours.norm.load_state_dict(next(norm.children()).state_dict())


def optimise(network, recipe, loss):
    optimizer = recipe.optimizer_for(trainable(network))
    schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, recipe.decay)
    for _ in range(recipe.steps):
        optimizer.zero_grad()
        loss().backward()
        optimizer.step()
        schedule.step()


def learn_classes(network, recipe, batches, classes):
    """`batches` yields augmented images and their labels, at least as many as a step takes."""
    classifier = nn.Linear(network.width, classes, device=network.colors.mean.device)

    def loss():
        images, labels = (values[: recipe.tasks * recipe.batch * recipe.copies] for values in next(batches))
        embeddings = network(images)
        return F.cross_entropy(classifier(embeddings), labels) + recipe.contrast(embeddings)

    optimise(nn.Sequential(network, classifier).train(), recipe, loss)


def recall(logits, target):
    guesses = logits.argmax(1).cpu()
    return np.mean([(guesses[target == way] == way).float().mean() for way in range(logits.shape[1])])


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
        classifier = [
            (2 * learner.sharpness * means).requires_grad_(),
            (-learner.sharpness * means.square().sum(1)).requires_grad_(),
        ]
        optimizer = torch.optim.SGD(weights + classifier, settings.adapt_lr, fused=True)
        for _ in range(settings.adapt_steps):
            optimizer.zero_grad()
            F.cross_entropy(F.linear(network(support), *classifier), ways).backward()
            optimizer.step()
        with torch.no_grad():
            scores.append(recall(F.linear(network(query), *classifier), target))
            for weight, before in zip(weights, start, strict=True):
                weight.copy_(before)
    return float(np.mean(scores))
