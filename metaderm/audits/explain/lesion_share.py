"""How much saliency falls inside the lesion, beside maps that know nothing of the disease."""

from collections.abc import Callable

import numpy as np

from metaderm.audits.explain.saliency import METHODS, Saliency, saliency, with_random_weights
from metaderm.models.model import Model
from metaderm.results.exhibits import Table
from metaderm.scoring.bootstrap import bootstrapped
from metaderm.scoring.value import Value
from metaderm.text import counted

Explainer = Callable[[Model, np.ndarray, np.ndarray | None], Saliency]

RANDOM_NETWORKS = 20  # one alone may favour the lesion or the skin by chance
CONTROLS = {
    "blob": "centred blob",
    "centred": "its own values, centred",
    "random": "random weights",
    "uniform": "uniform: the lesion's area",
}


def share_inside(maps: np.ndarray, masks: np.ndarray) -> np.ndarray:
    """[N] from maps [N or 1, H, W] and boolean masks [N, H, W]. An empty map counts as a uniform one."""
    totals = maps.sum((1, 2), dtype=float)
    inside = (maps * masks).sum((1, 2), dtype=float) / np.where(totals > 0, totals, 1)
    return np.where(totals > 0, inside, masks.mean((1, 2)))


def _squared_radii(size: int) -> np.ndarray:
    """[size, size] from the centre, in sides."""
    offsets = ((np.arange(size) + 0.5) / size - 0.5) ** 2
    return offsets[:, None] + offsets


def centred_blob(size: int, width: float) -> np.ndarray:
    """[1, size, size]: a Gaussian whose deviation is `width` sides."""
    radii = _squared_radii(size)
    return np.exp((radii.min() - radii) / (2 * width**2))[None]


def centred(maps: np.ndarray) -> np.ndarray:
    """Each map's values, with the largest nearest the centre: a blob exactly as concentrated as the map."""
    ranks = _squared_radii(maps.shape[1]).ravel().argsort(kind="stable").argsort()
    return np.sort(maps.reshape(len(maps), -1))[:, ::-1][:, ranks].reshape(maps.shape)


def _mean(values: np.ndarray, groups: np.ndarray, unit: str = "percent") -> Value:
    return bootstrapped(lambda rows: {"mean": values[rows].mean()}, groups, unit=unit)["mean"]


def measure_shares(
    model: Model,
    pixels: np.ndarray,
    masks: np.ndarray,
    classes: np.ndarray | None,
    blob_width: float,
    seed: int = 0,
    explain: Explainer = saliency,
) -> tuple[dict[str, Value], Table]:
    """From images of different groups and their boolean masks, for `classes` or the predicted ones."""
    found, lesions = explain(model, pixels, classes), np.arange(len(pixels))
    networks = seed * RANDOM_NETWORKS + np.random.default_rng(seed).permutation(lesions) % RANDOM_NETWORKS
    weighted = bool(list(model.parameters()))
    random = {method: np.empty(len(pixels)) for method in METHODS if weighted}
    for network in np.unique(networks).tolist() if weighted else ():
        rows = networks == network
        control = explain(with_random_weights(model, network), pixels[rows], found.explained[rows])
        for method, maps in control.maps.items():
            random[method][rows] = share_inside(maps, masks[rows])
    values: dict[str, Value] = {}
    table = Table(
        title="Saliency inside the lesion",
        columns=["map", "inside", "model minus it"],
        notes=[
            f"Percent of a map's sum: the mean over {counted(len(pixels), 'image')} of different groups, "
            f"with 95% intervals. Differences are paired. The blob's deviation is {blob_width:g} of the side."
        ],
    )
    if weighted:
        table.notes.append(
            f"{len(set(networks))} random networks share the images, and their intervals resample networks."
        )
    for method, maps in found.maps.items():
        if empty := int((~maps.any((1, 2))).sum()):
            images = counted(empty, "image")
            table.notes.append(f"{METHODS[method]} is empty for {images}: counted as uniform.")
        found_inside = share_inside(maps, masks)
        values[f"{method}_inside"] = _mean(found_inside, lesions)
        table.rows.extend([METHODS[method], ["model", values[f"{method}_inside"], None]])
        controls = {
            "blob": share_inside(centred_blob(model.size, blob_width), masks),
            "centred": share_inside(centred(maps), masks),
            "random": random.get(method),
            "uniform": masks.mean((1, 2)),
        }
        for name, shares in controls.items():
            if shares is not None:
                groups = networks if name == "random" else lesions
                values[f"{method}_{name}_inside"] = inside = _mean(shares, groups)
                values[f"{method}_minus_{name}"] = difference = _mean(found_inside - shares, groups, "points")
                table.rows.append([CONTROLS[name], inside, difference])
    return values, table
