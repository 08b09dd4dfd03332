"""How much each part of an embedding should count, learned from the head.

Dermoscopy is told apart by the textures of early layers, and clinical photos by what a network makes of the
whole picture. No fixed weights suit both.
"""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

SHOTS = 3
LEAST_CLASS = 2 * (SHOTS + 1)  # images: each half of them needs a query and its support
TRIALS = 6000
CAUTION = 0.01  # the penalty on the squared changes of the weights' logarithms


def margins(parts: Sequence[Tensor], labels: Tensor) -> Tensor:
    """[TRIALS, parts]: how much more like a few images of its own class a query is than like another's.

    Args:
        parts: Each [N, width], with rows of length 1.
        labels: [N]. At least two classes have more than `SHOTS` images, and the others are left out.
    """
    generator = torch.Generator().manual_seed(0)
    members = F.one_hot(labels).T.float()
    members = members[members.sum(1) > SHOTS]
    pairs = torch.ones(TRIALS, len(members)).multinomial(2, generator=generator)
    same, other = (members[side].multinomial(SHOTS + 1, generator=generator) for side in pairs.T)
    query, each = same[:, :1], []
    for part in parts:
        similarities = part @ part.T
        each.append((similarities[query, same[:, 1:]] - similarities[query, other[:, 1:]]).mean(1))
    return torch.stack(each, 1)


@torch.enable_grad()
def fitted_weights(usual: Tensor, margins: Tensor) -> Tensor:
    """Weights [parts] near the usual ones, of the same length, that make the summed margins likely.

    A part's similarities count with the square of its weight.
    """
    changes, log_sharpness = torch.zeros_like(usual).requires_grad_(), torch.tensor(3.0, requires_grad=True)
    optimizer = torch.optim.Adam([changes, log_sharpness], 0.1)
    for _ in range(100):
        shares = (changes + 2 * usual.log()).softmax(0)
        optimizer.zero_grad()
        loss = F.softplus(-log_sharpness.exp() * margins @ shares).mean()
        (loss + CAUTION * changes.square().mean()).backward()
        optimizer.step()
    return shares.detach().sqrt() * usual.norm()
