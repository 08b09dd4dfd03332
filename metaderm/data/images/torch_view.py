"""A dataset as torch sees it. Apart from `Dataset`, so that loading one does not wait for torch."""

from functools import cached_property
from typing import Any

import numpy as np
import torch

from metaderm.data.images.pictures import Pictures
from metaderm.store.rows import Rows


class TorchView(torch.utils.data.Dataset):
    """Items are (float [3, size, size] in 0..1, class index)."""

    def __init__(self, pictures: Pictures, targets: np.ndarray, size: int) -> None:
        self.pictures, self.targets, self.size = pictures, targets, size

    @cached_property
    def _pixels(self) -> Rows:
        return self.pictures.decoded(self.size)

    def __getstate__(self) -> dict[str, Any]:
        # A worker maps the cache itself; pickling would copy it.
        return {name: value for name, value in vars(self).items() if name != "_pixels"}

    def __len__(self) -> int:
        return len(self.targets)

    def __getitem__(self, row: int) -> tuple[torch.Tensor, int]:
        image = torch.from_numpy(self._pixels[int(row)]).permute(2, 0, 1)
        return image.contiguous() / 255, int(self.targets[row])
