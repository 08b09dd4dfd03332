"""The gated multi-task network of Coppola, Lee and Guan (CVPR Workshops 2020).

Each of T label columns has a column of blocks. These lie side by side in one tensor, [B, T * C, H, W].
"""

import math
from collections.abc import Callable, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from metaderm.backbones.base import Backbone
from metaderm.backbones.encoder import Encoder
from metaderm.training.network import Network

FILTERS = (2, 4, 8, 16)  # of each block
READ = (8, 16, 32, 64)  # of the 1x1 convolution that reads each block; the last begins the classifier
DENSE = 64
GATE_SLOPE = 3
CPU_SLICE_PIXELS = 1 << 20  # of images at a time between normalisations: larger maps cost page faults


class GatedReading(nn.Module):
    """Each column's 1x1 convolution of all columns' normalised features, with a gate on each channel."""

    diagonal: Tensor

    def __init__(self, columns: int, channels: int, outputs: int, sharing: bool) -> None:
        super().__init__()
        self.norm = nn.BatchNorm2d(columns * channels)
        self.conv = nn.Conv2d(columns * channels, columns * outputs, 1)
        self.gate = nn.Parameter(torch.zeros(columns, columns, channels)) if sharing else None
        diagonal = torch.eye(columns)[..., None].repeat(1, 1, channels)
        self.register_buffer("diagonal", diagonal, persistent=False)

    def gates(self) -> Tensor:
        """[reader, source, channel]. A column's own are 1."""
        if self.gate is None:
            return self.diagonal
        return self.diagonal + (1 - self.diagonal) * torch.sigmoid(GATE_SLOPE * self.gate)

    def forward(self, features: Tensor) -> Tensor:
        """Takes features that have been through `norm`."""
        # Gating the weights equals gating the features, without a copy of them for each reader.
        gates = self.gates().flatten(1)[:, None, :, None, None]
        weight = (self.conv.weight.unflatten(0, (len(gates), -1)) * gates).flatten(0, 1)
        return F.conv2d(features, weight, self.conv.bias).relu_()


class GatedColumns(nn.Module):
    """From images [B, 3, H, W] in 0..1 to maps. The last has every column's features, [B, T * 64, h, w]."""

    mean: Tensor
    deviation: Tensor

    def __init__(self, columns: int, sharing: bool = True, width: int = 1) -> None:
        super().__init__()
        filters = [width * count for count in FILTERS]
        read = [*(width * count for count in READ[:-1]), READ[-1]]
        self.convs = nn.ModuleList([nn.Conv2d(3, columns * filters[0], 5, stride=2, padding=2)])
        for inputs, outputs in zip(read, filters[1:], strict=False):
            self.convs.append(nn.Conv2d(columns * inputs, columns * outputs, 3, padding=1, groups=columns))
        self.readings = nn.ModuleList(
            GatedReading(columns, *sizes, sharing) for sizes in zip(filters, read, strict=True)
        )
        self.register_buffer("mean", torch.full((3, 1, 1), 0.5))
        self.register_buffer("deviation", torch.full((3, 1, 1), 0.25))

    def standardized(self, images: Tensor) -> Tensor:
        # Channels last, spelled with permutes because vmap does not know memory formats.
        return ((images - self.mean) / self.deviation).permute(0, 2, 3, 1).contiguous().permute(0, 3, 1, 2)

    def forward(self, images: Tensor) -> list[Tensor]:
        """Each block's normalised features, then the map that the classifiers pool."""
        on_cpu = images.device.type == "cpu"
        step = max(1, CPU_SLICE_PIXELS // images.shape[2:].numel() if on_cpu else len(images))
        read: Callable[[Tensor], Tensor] = self.standardized
        maps = [images]
        for conv, reading in zip(self.convs, self.readings, strict=True):
            assert isinstance(reading, GatedReading)
            # Pooling first gives the same, and leaves ReLU a quarter of the work.
            pooled = [F.max_pool2d(conv(read(part)), 2, ceil_mode=True) for part in maps[-1].split(step)]
            maps.append(reading.norm(torch.cat(pooled).relu_()))
            read = reading
        return [*maps[1:], read(maps[-1])]

    def sharing_fractions(self) -> Tensor:
        """[block, reader, source] the mean gate."""
        readings = [reading for reading in self.readings if isinstance(reading, GatedReading)]
        return torch.stack([reading.gates().detach().mean(2) for reading in readings])


class ColumnLinear(nn.Module):
    """A dense layer for each column: [B, T, inputs] to [B, T, outputs]."""

    def __init__(self, columns: int, inputs: int, outputs: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.empty(columns, inputs, outputs).uniform_(-1, 1) / math.sqrt(inputs))
        self.bias = nn.Parameter(torch.zeros(columns, outputs))

    def forward(self, features: Tensor) -> Tensor:
        return torch.einsum("bti,tio->bto", features, self.weight) + self.bias


class ColumnClassifiers(nn.Module):
    """From [B, T * 64] to logits [B, T, most classes], which are -inf past a column's own classes."""

    padding: Tensor

    def __init__(self, classes: Sequence[int], dropout: float = 0.3) -> None:
        super().__init__()
        self.dropout = nn.Dropout(dropout)
        self.dense = ColumnLinear(len(classes), READ[-1], DENSE)
        self.logits = ColumnLinear(len(classes), DENSE, max(classes))
        padding = torch.arange(max(classes)) >= torch.tensor(classes)[:, None]
        self.register_buffer("padding", padding, persistent=False)

    def forward(self, embeddings: Tensor) -> Tensor:
        hidden = self.dense(self.dropout(embeddings.unflatten(1, (len(self.padding), -1)))).relu()
        return self.logits(self.dropout(hidden)).masked_fill(self.padding, -math.inf)


def gated_network(
    classes: Sequence[int], size: int, sharing: bool = True, width: int = 1, dropout: float = 0.3
) -> Network:
    """For label columns with these numbers of classes."""
    columns = GatedColumns(len(classes), sharing, width)
    encoder = Encoder(Backbone(size=size), columns, f"gated columns at {size} px")
    return Network(encoder, ColumnClassifiers(classes, dropout))
