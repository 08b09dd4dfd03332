import copy

import pytest
import torch
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

from metaderm.backbones import linear
from metaderm.backbones.winograd import direct_convolutions


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="needs oneDNN")
def test_frozen_layers_agree_with_torchs_in_values_gradients_and_cost(monkeypatch):
    monkeypatch.setattr(linear, "SUITABLE", True)
    torch.manual_seed(0)
    usual = nn.Sequential(nn.Linear(7, 9), nn.GELU(), nn.Linear(9, 5, bias=False))
    frozen, inputs = (
        linear.freeze(copy.deepcopy(usual)),
        torch.randn(3, 7, 4, 2).movedim(1, 3).requires_grad_(),
    )
    outputs = usual(inputs), frozen(inputs)
    assert "Product" in outputs[1].grad_fn.name()
    torch.testing.assert_close(*outputs)
    torch.testing.assert_close(*(torch.autograd.grad(output.square().sum(), inputs) for output in outputs))
    with FlopCounterMode(display=False) as counter, direct_convolutions():
        frozen(inputs)
    assert counter.get_total_flops() == 2 * 24 * (7 * 9 + 9 * 5)
