"""CUDA without a GPU: tensors that have a device, a type and strides, but no values."""

import heapq
from contextlib import ExitStack, contextmanager
from types import SimpleNamespace
from unittest.mock import patch

import numpy as np
import torch
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.autograd.graph import get_gradient_edge

from metaderm.backbones import readout

aten = torch.ops.aten


def grad(loss, weights, materialize_grads):
    """`torch.autograd.grad`, node by node. Torch's own engine asks the driver for streams."""
    edges = [get_gradient_edge(weight) for weight in weights]
    gradients = {loss.grad_fn: {loss.output_nr: torch.ones_like(loss)}}
    waiting = [(0, loss.grad_fn)]
    with torch.no_grad():
        while waiting:
            _, node = heapq.heappop(waiting)  # the latest first, so its gradients are complete
            outputs = node(*map(gradients[node].get, range(len(node._input_metadata))))
            outputs = outputs if isinstance(outputs, tuple) else (outputs,)
            for (earlier, place), output in zip(node.next_functions, outputs, strict=True):
                if earlier is None or output is None:
                    continue
                if earlier not in gradients and earlier.next_functions:
                    heapq.heappush(waiting, (-earlier._sequence_nr(), earlier))
                wanted, sums = earlier._input_metadata[place], gradients.setdefault(earlier, {})
                sums[place] = sums.get(place, 0) + output.sum_to_size(wanted.shape).to(wanted.dtype)
    found = [gradients.get(edge.node, {}).get(edge.output_nr) for edge in edges]
    return [
        torch.zeros_like(w) if gradient is None else gradient
        for w, gradient in zip(weights, found, strict=True)
    ]


class _Mode(FakeTensorMode):
    """Goes on where fake tensors would stop for want of values or of a kernel."""

    def dispatch(self, func, types, args=(), kwargs=None):
        if func is aten._local_scalar_dense.default:
            return 1.0 if args[0].is_floating_point() else 1
        if func is aten.nonzero.default:
            with self:
                return args[0].new_empty(args[0].numel(), args[0].ndim, dtype=torch.long)
        return None if func is aten._fused_sgd_.default else super().dispatch(func, types, args, kwargs)


@contextmanager
def fake_cuda():
    """Real tensors that are moved to "cuda" become fake. Any value that is read is 1."""
    stand_ins = {
        "torch.autograd.grad": grad,
        "torch._subclasses.FakeTensor.numpy": lambda tensor: np.ones(tensor.shape, np.float32),
        "torch.nn.utils.skip_init": lambda kind, *sizes, device: kind(*sizes, device=device),
        "torch.utils.swap_tensors": lambda *_: None,  # `to` calls it for weights that are there already
        "torch.cuda.amp.common.amp_definitely_not_available": lambda: False,
        "torch.cuda.is_bf16_supported": lambda: True,
        "torch.cuda.get_device_properties": lambda _: SimpleNamespace(total_memory=16 << 30),
        "metaderm.training.loop._draws_numbers": lambda *_: False,
        "metaderm.backbones.readout._windows": readout._windows.__wrapped__,  # no fake may stay in its cache
    }
    with ExitStack() as stack:
        for name, stand_in in stand_ins.items():
            stack.enter_context(patch(name, stand_in))
        stack.enter_context(_Mode(allow_non_fake_inputs=True))
        yield
