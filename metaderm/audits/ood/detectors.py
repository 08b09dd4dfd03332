"""The detectors of the audit. Nothing here ever sees an anomaly before it scores one."""

from dataclasses import dataclass
from functools import cached_property
from itertools import combinations

import numpy as np
import torch

from metaderm.audits.ood.odin import EMBEDDING, Reading, confidence
from metaderm.audits.ood.subset_scan import Background, PValues, scan_group, scan_images
from metaderm.predict.unlike import nearest_distances
from metaderm.scoring.bootstrap import area_under_curve

ODIN_SCAN, SCAN, SOFTMAX, ODIN = "ODIN and scan", "scan alone", "maximum softmax", "ODIN alone"
NEAREST, WHITENED = "nearest neighbour", "nearest neighbour, whitened"
PRETENDED_CLASSES = 10
MAX_COMBINED = 10  # the deepest layers, of which every subset is tried


@dataclass(frozen=True)
class Scan:
    """The combined score is the sum of these layers' scores."""

    layers: tuple[str, ...]
    sides: int


def choose_scan(background: Reading, labels: np.ndarray) -> Scan:
    """The layers and sides that best find a known class, when half the background pretends not to know it."""
    names = list(background.layers)[-MAX_COMBINED:]
    choices = [subset for count in range(len(names), 0, -1) for subset in combinations(names, count)]
    classes, counts = np.unique(labels, return_counts=True)
    first_half = np.zeros(len(labels), bool)
    first_half[np.argsort(labels, kind="stable")[::2]] = True
    areas = []
    # The commonest class stays: without it, little background is left.
    for name in classes[np.argsort(-counts, kind="stable")[1 : 1 + PRETENDED_CLASSES]]:
        pretended = labels == name
        rest = first_half & ~pretended
        known = {layer: Background(background.layers[layer][rest]) for layer in names}
        tested = {layer: background.layers[layer][~rest] for layer in names}
        for sides in (1, 2):
            scores = {layer: scan_images(known[layer].p_values(tested[layer], sides)) for layer in names}
            sums = (np.sum([scores[layer] for layer in choice], 0) for choice in choices)
            areas.append([area_under_curve(total, pretended[~rest]) for total in sums])
    means = np.nan_to_num(np.reshape(areas, (-1, 2, len(choices))), nan=0.5).sum(0)
    side, choice = np.unravel_index(means.argmax(), means.shape)
    return Scan(choices[choice], 1 + int(side))


@dataclass(frozen=True)
class Detectors:
    """A higher score always means a stranger image."""

    background: Reading
    scan: Scan
    temperature: float
    whitened: bool  # whether the model whitens its embeddings

    @cached_property
    def _sorted(self) -> dict[str, Background]:
        return {name: Background(values) for name, values in self.background.layers.items()}

    def p_values(self, reading: Reading) -> dict[str, PValues]:
        sides = self.scan.sides
        return {name: known.p_values(reading.layers[name], sides) for name, known in self._sorted.items()}

    def scores(self, clean: Reading, perturbed: Reading) -> dict[str, np.ndarray]:
        """[N] for each detector, then for each layer of the two scans as "DETECTOR, LAYER"."""
        scores, by_layer = {}, dict[str, np.ndarray]()
        for title, reading in ((ODIN_SCAN, perturbed), (SCAN, clean)):
            scan = {name: scan_images(p) for name, p in self.p_values(reading).items()}
            scores[title] = np.sum([scan[name] for name in self.scan.layers], 0)
            by_layer |= {f"{title}, {name}": layer for name, layer in scan.items()}
        scores[SOFTMAX] = -confidence(clean.logits).numpy()
        scores[ODIN] = -confidence(perturbed.logits, self.temperature).numpy()
        scores[NEAREST] = nearest_distances(clean.embeddings, self.background.embeddings)
        if self.whitened:
            distances = torch.cdist(clean.layers[EMBEDDING], self.background.layers[EMBEDDING])
            scores[WHITENED] = distances.amin(1).numpy()
        return scores | by_layer

    def group_scores(
        self, p_values: dict[str, PValues], members: np.ndarray, rng: np.random.Generator
    ) -> dict[str, float]:
        """Of one group of images: combined as ODIN_SCAN, then for each layer."""
        layers = {name: scan_group(p[members], rng).score for name, p in p_values.items()}
        return {ODIN_SCAN: sum(layers[name] for name in self.scan.layers)} | layers
