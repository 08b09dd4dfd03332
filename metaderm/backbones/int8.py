"""Linear layers that multiply 8-bit integers, for frozen networks on a CPU."""

from functools import cached_property

import torch
from scipy.linalg import hadamard
from torch import Tensor, nn

from metaderm.backbones.winograd import has_own_kernels
from metaderm.errors import MetadermError

BLOCK = 32
# A few of a transformer's channels are so large that they would round the others to nothing. This rotation
# shares them out, and leaves the product as it is when both factors get it.
ROTATION = torch.tensor(hadamard(BLOCK) / BLOCK**0.5, dtype=torch.float32)
MOST_WEIGHT = 63  # without VNNI, sums of two products must fit 16 bits
MOST_INPUT, ZERO = 127, 128


def _scaled_rows(rows: Tensor, most: int) -> tuple[Tensor, Tensor]:
    """Rows [N, width], rotated and scaled to lie within ±`most`, and the scales [N, 1] that undo it."""
    rotated = (rows.reshape(-1, BLOCK) @ ROTATION).view(rows.shape)
    largest = torch.maximum(rotated.amax(1, keepdim=True), -rotated.amin(1, keepdim=True))
    scales = largest.clamp(min=1e-20) / most
    return rotated.div_(scales), scales


class Int8Linear(nn.Linear):
    """Each token has a scale of its own, so an image's embedding does not depend on its batch."""

    @cached_property
    def _packed(self) -> tuple[Tensor, Tensor, Tensor]:
        weights, scales = _scaled_rows(self.weight, MOST_WEIGHT)
        packed = torch.ops.onednn.qlinear_prepack(weights.round().to(torch.int8), None)
        return packed, scales[:, 0], torch.zeros(len(scales), dtype=torch.long)

    def __getstate__(self) -> dict[str, object]:
        """Packed weights cannot be copied, and a copy may be given other weights."""
        return {name: value for name, value in super().__getstate__().items() if name != "_packed"}

    def forward(self, inputs: Tensor) -> Tensor:
        if not has_own_kernels(inputs):
            return super().forward(inputs)
        tokens, scales = _scaled_rows(inputs.detach().reshape(-1, self.in_features), MOST_INPUT)
        levels = tokens.add_(ZERO + 0.5).to(torch.uint8)
        outputs = torch.ops.onednn.qlinear_pointwise(
            levels, 1.0, ZERO, *self._packed, None, 1.0, 0, torch.float32, "none", [], ""
        )
        outputs = (
            outputs.mul_(scales)
            if self.bias is None
            else torch.addcmul(self.bias, outputs, scales, out=outputs)
        )
        outputs = outputs.view(*inputs.shape[:-1], -1)
        if not inputs.requires_grad:
            return outputs
        exact = super().forward(inputs)  # rounding has no gradient, and saliency needs one
        return outputs + (exact - exact.detach())


def quantize(network: nn.Module) -> nn.Module:
    if not torch.backends.mkldnn.is_available():
        raise MetadermError("The setting int8 needs oneDNN, which this build of torch lacks.")
    for module in network.modules():
        if type(module) is nn.Linear and module.in_features % BLOCK == 0:
            module.__class__ = Int8Linear
    return network
