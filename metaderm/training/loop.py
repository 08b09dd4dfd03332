"""The one optimiser loop. It resumes from its checkpoint to the same numbers."""

import math
import time
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from metaderm.backbones.decorrelation import Decorrelation
from metaderm.backbones.encoder import as_images
from metaderm.compute import Compute, seeded
from metaderm.errors import MetadermError
from metaderm.precision import training_precision
from metaderm.progress import note, progress
from metaderm.store.weights import DamagedWeights, load_weights, save_weights, section
from metaderm.training.batches import Batches, TrainingSet
from metaderm.training.network import replica
from metaderm.training.recipe import Recipe, trainable

CHECKPOINT_SECONDS = 30
CHECK_STEPS = 20  # reading a loss makes the host wait for a GPU, so it is done in arrears
COLOR_PIXELS = 1 << 21  # about so many give the colours' statistics


def train(
    network: nn.Module,
    recipe: Recipe,
    data: TrainingSet,
    seed: int,
    compute: Compute,
    checkpoint: Path | None = None,
) -> tuple[np.ndarray, float]:
    """Train the network in place. Returns the loss at each step, and the seconds that all steps took.

    Args:
        network: It is moved to the device, and left in eval mode.
        recipe: The loss, the optimiser and the steps.
        data: From `training_set`.
        seed: Of the batches and of dropout.
        compute: The device and the precision.
        checkpoint: A file to resume from, and to save to now and then.
    """
    weights = list(trainable(network.to(compute.device).train()).values())
    _fit_colors(network, data)
    optimizer = recipe.optimizer_for(trainable(network))
    rates = [group["lr"] for group in optimizer.param_groups]
    losses = torch.zeros(recipe.steps, device=compute.device)
    first, seconds = _resume(checkpoint, network, optimizer, losses)
    # A step's batches share the weights, but each updates batch-norm statistics of its own.
    replicas = [network, *(replica(network) for _ in range(recipe.tasks - 1))]
    # Dropout draws from one global generator, so the batches must then take turns.
    random = first < recipe.steps and _draws_numbers(network, recipe, data, compute)

    def run_batch(step: int, place: int) -> list[Tensor]:
        rng = np.random.default_rng([seed, step, place])
        if random:
            torch.manual_seed(int(rng.integers(2**62)))
        with training_precision(compute.precision):
            loss, gradients = recipe.gradients(replicas[place], Batches(data, recipe.augmentation, rng))
        return [loss.detach(), *gradients]

    saved = time.monotonic()
    started = saved - seconds
    with (
        seeded(seed),
        compute.workers(1 if random else recipe.tasks) as spread,
        progress(f"Training ({recipe.name})", recipe.steps, first, "step") as bar,
    ):
        for step in range(first, recipe.steps):
            losses[step], *gradients = _mean(list(spread(partial(run_batch, step), range(recipe.tasks))))
            for weight, gradient in zip(weights, gradients, strict=True):
                # A fused optimiser reads a gradient in its weight's memory layout.
                weight.grad = torch.empty_like(weight).copy_(gradient)
            for group, rate in zip(optimizer.param_groups, rates, strict=True):
                group["lr"] = rate * recipe.decay(step)
            optimizer.step()
            _share_statistics(replicas)
            bar.update()
            due = time.monotonic() - saved > CHECKPOINT_SECONDS
            if due or step % CHECK_STEPS == 0 or step + 1 == recipe.steps:
                bar.set_postfix(loss=_checked_loss(losses[: step + 1], recipe), refresh=False)
            if due and checkpoint:
                saved = time.monotonic()
                _save(checkpoint, network, optimizer, losses[: step + 1], saved - started)
    optimizer.zero_grad()
    network.eval()
    return losses.cpu().numpy(), time.monotonic() - started


def _draws_numbers(network: nn.Module, recipe: Recipe, data: TrainingSet, compute: Compute) -> bool:
    """Whether a batch's loss uses torch's generator. One batch is tried on a replica, to see."""

    def states() -> list[Tensor]:
        device = [] if compute.kind == "cpu" else [getattr(torch, compute.kind).get_rng_state(compute.device)]
        return [torch.get_rng_state(), *device]

    with seeded(0), training_precision(compute.precision):
        before = states()
        recipe.gradients(replica(network), Batches(data, recipe.augmentation, np.random.default_rng(0)))
        return not all(map(torch.equal, before, states()))


def _fit_colors(network: nn.Module, data: TrainingSet) -> None:
    for module in network.modules():
        if isinstance(module, Decorrelation) and not module.fitted:
            stride = math.ceil(len(data.pixels) * math.prod(data.pixels[0].shape[:2]) / COLOR_PIXELS)
            module.fit(as_images(data.pixels[::stride]))


def _mean(lists: list[list[Tensor]]) -> list[Tensor]:
    total = lists[0]
    for other in lists[1:]:
        total = list(torch._foreach_add(total, other))
    return list(torch._foreach_div(total, len(lists)))


def _share_statistics(replicas: list[nn.Module]) -> None:
    statistics = [
        [buffer for buffer in network.buffers() if buffer.is_floating_point()] for network in replicas
    ]
    if len(replicas) > 1 and statistics[0]:
        mean = _mean(statistics)
        for buffers in statistics:
            torch._foreach_copy_(buffers, mean)


def _checked_loss(losses: Tensor, recipe: Recipe) -> float:
    loss = losses[-CHECK_STEPS:].mean().item()
    if not math.isfinite(loss):
        step = int(losses.isfinite().logical_not().nonzero()[0]) + 1
        raise MetadermError(
            f"Training ({recipe.name}) diverged: the loss is not finite at step {step}. "
            "Lower the learning rate."
        )
    return loss


def _save(
    path: Path, network: nn.Module, optimizer: torch.optim.Optimizer, losses: Tensor, seconds: float
) -> None:
    tensors = network.state_dict(prefix="network.") | {"losses": losses}
    for number, state in optimizer.state_dict()["state"].items():
        tensors |= {
            f"optimizer.{number}.{name}": torch.as_tensor(value)
            for name, value in state.items()
            if value is not None
        }
    save_weights(path, tensors, {"seconds": seconds})


def _resume(
    path: Path | None, network: nn.Module, optimizer: torch.optim.Optimizer, losses: Tensor
) -> tuple[int, float]:
    if path is None or not path.exists():
        return 0, 0.0
    try:
        tensors, header = load_weights(path)
    except DamagedWeights as error:
        note(f"{error} Training starts again.")
        return 0, 0.0
    network.load_state_dict(section(tensors, "network"))
    state = {}
    for number, weight in enumerate(w for group in optimizer.param_groups for w in group["params"]):
        if saved := section(tensors, f"optimizer.{number}"):
            state[number] = {k: torch.empty_like(weight).copy_(v) if v.ndim else v for k, v in saved.items()}
    optimizer.load_state_dict(optimizer.state_dict() | {"state": state})
    done = len(tensors["losses"])
    losses[:done] = tensors["losses"]
    note(f"Resuming training at step {done}")
    return done, header["seconds"]
