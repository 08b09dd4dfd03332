import pytest
import torch

from metaderm.compute import Compute
from metaderm.precision import float32_kernels

CPU = torch.device("cpu")


@pytest.mark.parametrize("shape", [(1, 512, 768, 768), (36, 256, 32, 64), (36, 24, 256, 256)])
def test_the_faster_products_keep_float32s_digits(shape):
    torch.manual_seed(0)
    left, right = torch.randn(shape[:3]), torch.randn(shape[0], *shape[2:])
    with float32_kernels(CPU):
        product = left @ right
    exact = left.double() @ right.double()
    assert (product - exact).norm() / exact.norm() < 1e-5  # bfloat16 would give 2e-3


def test_workers_leave_torchs_settings_as_they_were():
    def multiply(_):
        with float32_kernels(CPU):
            return (torch.ones(200, 200) @ torch.ones(200, 200)).mean().item()

    before, threads = torch.backends.mkldnn.matmul.fp32_precision, torch.get_num_threads()
    torch.set_num_threads(2)
    try:
        with Compute().workers(2) as spread:
            assert set(spread(multiply, range(200))) == {200}
    finally:
        torch.set_num_threads(threads)
    assert torch.backends.mkldnn.matmul.fp32_precision == before
