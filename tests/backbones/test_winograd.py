import pytest
import torch
import torch.nn.functional as F

from metaderm.backbones import winograd


@pytest.mark.parametrize("shape", [(13, 8, 8), (2, 21, 30), (1, 70, 67), (300, 4, 4)])
@pytest.mark.parametrize(("inputs", "outputs"), [(64, 128), (45, 91), (184, 67)])
def test_values_and_gradients_match_a_direct_convolution(shape, inputs, outputs):
    torch.manual_seed(0)
    maps = torch.randn(shape[0], inputs, *shape[1:], requires_grad=True)
    filters = (torch.randn(outputs, inputs, 3, 3) / 24).requires_grad_()
    fast, direct = winograd.convolve(maps, filters), F.conv2d(maps, filters, padding=1)
    assert "Winograd" in fast.grad_fn.name()
    upstream = torch.randn_like(direct)
    ours, expected = ((out, *torch.autograd.grad(out, [maps, filters], upstream)) for out in (fast, direct))
    for actual, wanted in zip(ours, expected, strict=True):
        assert (actual - wanted).abs().max() < 1e-4 * wanted.std()
    with torch.no_grad():
        torch.testing.assert_close(winograd.convolve(maps, filters), fast)
