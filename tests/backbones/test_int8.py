import copy

import numpy as np
import pytest
import timm
import torch
from safetensors.torch import save_file
from torch import nn

from metaderm import MetadermError
from metaderm.backbones.embed import embed_dataset
from metaderm.backbones.int8 import quantize
from metaderm.backbones.resolve import resolve_backbone

pytestmark = pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="needs oneDNN")


def error(found, exact):
    return ((found - exact).norm(dim=-1) / exact.norm(dim=-1)).max()


@pytest.mark.parametrize("bias", [True, False])
def test_tokens_of_any_size_are_nearly_exact_whatever_their_batch(bias):
    torch.manual_seed(0)
    usual = nn.Linear(96, 40, bias).requires_grad_(False)
    rounded = quantize(copy.deepcopy(usual))
    tokens = torch.randn(2, 6, 96) * torch.logspace(-3, 3, 6)[:, None]
    tokens[..., 5] *= 30
    assert 1e-4 < error(rounded(tokens), usual(tokens)) < 0.03
    torch.testing.assert_close(rounded(tokens[1, :2]), rounded(tokens)[1, :2])
    torch.testing.assert_close(rounded(torch.zeros(1, 96)), usual(torch.zeros(1, 96)))


def test_the_largest_products_do_not_overflow():
    usual = nn.Linear(64, 1, bias=False).requires_grad_(False)
    usual.weight.copy_(spikes := (torch.arange(64) % 32 == 0).float())  # rotated, all are equal
    assert quantize(usual)(spikes[None]).item() == pytest.approx(2)


def test_a_copy_of_a_used_layer_follows_its_own_weights():
    torch.manual_seed(0)
    rounded, tokens = quantize(nn.Linear(32, 3, bias=False)).requires_grad_(False), torch.randn(4, 32)
    before, other = rounded(tokens), copy.deepcopy(rounded)
    other.weight.neg_()
    torch.testing.assert_close(other(tokens), -before)


def test_saliency_gets_the_exact_layers_gradient():
    torch.manual_seed(0)
    usual, tokens = nn.Linear(32, 3).requires_grad_(False), torch.randn(4, 32, requires_grad=True)
    rounded = quantize(copy.deepcopy(usual))
    torch.testing.assert_close(rounded(tokens), rounded(tokens.detach()))
    torch.testing.assert_close(
        *(torch.autograd.grad(layer(tokens).sum(), tokens) for layer in (usual, rounded))
    )


def test_the_setting_gives_close_embeddings_from_a_cache_of_their_own(stripes, tmp_path):
    torch.manual_seed(0)
    save_file(timm.create_model("test_vit", img_size=32).state_dict(), file := tmp_path / "vit.safetensors")
    dataset, settings = stripes(images=2), {"size": 32, "weights": str(file)}
    exact, rounded = (embed_dataset(dataset, "timm:test_vit", int8=on, **settings) for on in (False, True))
    assert 1e-4 < np.linalg.norm(rounded - exact) / np.linalg.norm(exact) < 0.05
    with pytest.raises(MetadermError, match="int8 is for frozen networks"):
        resolve_backbone("timm:test_vit", [settings | {"int8": True, "tune": True}]).encoder()
