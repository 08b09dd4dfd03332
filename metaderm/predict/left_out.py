"""Leaving examples out of the support set and classifying them, which shows how far to trust the answers."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd
import torch

from metaderm.data.grouping.groups import equal_pairs, joined
from metaderm.learners.few_shot import FewShotModel, FittedModel, LeftOut
from metaderm.learners.support import Support
from metaderm.predict.comparison import Comparison, compare, logarithms, misfits
from metaderm.predict.unlike import Reference
from metaderm.progress import progress

FEWEST_FOLDS = 5
FITTED_IMAGES = 10_000  # over all folds, so up to 100 images are left out one group at a time
TEMPERATURE_DOUBT = 0.4  # the deviation of its logarithm before any example is seen


def whole_groups(support: Support) -> np.ndarray:
    """[N] numbers that the photos of one group, of one case, and copies of one image share."""
    groups = Reference(support.features["embeddings"], support.groups, {}).groups_with_copies
    return pd.factorize(joined(groups, equal_pairs(support.case_numbers.astype(str))))[0]


def folds(labels: np.ndarray, groups: np.ndarray, most: int) -> Iterator[np.ndarray]:
    """Masks [N] of whole groups to leave out. Every class stays in, so its only group is in no fold.

    Args:
        labels: [N] each photo's class.
        groups: [N] numbers from 0.
        most: The number of folds, if there are more groups than that. Each class is spread over them.
    """
    firsts = np.unique(groups, return_index=True)[1]
    turns = np.argsort(np.argsort(labels[firsts], kind="stable"))[groups] % most
    for turn in np.unique(turns):
        out = turns == turn
        for label in np.setdiff1d(labels[out], labels[~out]):
            if not (labels[~out] == label).any():
                out &= groups != groups[labels == label][0]
        if out.any():
            yield out


def weights(labels: np.ndarray, groups: np.ndarray) -> tuple[np.ndarray, float]:
    """Weights [C] that are equal over classes, and within a class over groups; and their worth in groups."""
    table = pd.DataFrame({"label": labels, "group": groups})
    sizes = table.groupby(["label", "group"])["group"].transform("size")
    shares = 1 / sizes / table.groupby("label")["group"].transform("nunique") / len(set(labels))
    return shares.to_numpy(), float(1 / (shares.groupby(groups).sum() ** 2).sum())


def _compared(source: FewShotModel, support: Support, out: np.ndarray) -> Comparison:
    model, queries = source.fit(support.take(np.flatnonzero(~out))), support.take(np.flatnonzero(out))
    features = queries.features
    if "images" in features:  # the network has adapted, and must read them anew
        features = model.read_pixels((255 * features["images"]).round().byte().movedim(1, -1).cpu().numpy())
    return compare(model, features, queries.features["embeddings"], queries.case_numbers)


def _temperature(probabilities: np.ndarray, ways: np.ndarray, counts: np.ndarray) -> float:
    """The mean of its posterior, so that a few examples move it only a little from 1."""
    exponents = np.linspace(-2, 2, 41)
    likelihoods = [
        logarithms(probabilities, np.exp(exponent))[np.arange(len(ways)), ways] @ counts
        for exponent in exponents
    ]
    posterior = torch.as_tensor(likelihoods - (exponents / TEMPERATURE_DOUBT) ** 2 / 2).softmax(0).numpy()
    return round(float(1 / (posterior @ np.exp(-exponents))), 4)


def leave_out(model: FittedModel, support: Support, with_temperature: bool = False) -> None:
    """Put the answers for left-out examples into the model's `info`.

    Args:
        model: Fitted to `support`.
        support: In the model's order, and with the images if its network adapts.
        with_temperature: Also fit the model's temperature to them.
    """
    if "images" in model.source.needs and "images" not in support.features:
        return  # a file from before examples were left out, which lacks the pixels to do it now
    labels, groups = np.array(support.labels), whole_groups(support) if len(support) else np.zeros(0, int)
    # Training a network is dear, and a transductive learner needs several queries at once.
    few = "images" in support.features or model.transductive
    most = FEWEST_FOLDS if few else max(FEWEST_FOLDS, FITTED_IMAGES // max(1, len(support)))
    masks, found = list(folds(labels, groups, most)), []
    with progress("Leaving examples out", len(masks), unit="fit") as bar:
        for out in masks:
            found.append(replace(_compared(model.source, support, out), similarities=torch.empty(0)))
            bar.update()
    if not found:
        model.info = model.info.model_copy(update={"left_out": []})
        return
    rows = np.concatenate([np.intersect1d(np.flatnonzero(out), support.first_photos) for out in masks])
    probabilities, class_distances, nearest = (
        np.concatenate([getattr(comparison, name) for comparison in found])
        for name in ("probabilities", "class_distances", "nearest_distances")
    )
    ways, temperature = np.searchsorted(model.classes, labels[rows]), model.info.support_temperature
    if with_temperature:
        shares, worth = weights(labels[rows], groups[rows])
        temperature = _temperature(probabilities, ways, shares * worth)
    scores = misfits(logarithms(probabilities, temperature), class_distances)
    answers = [
        LeftOut(
            example=row,
            group=groups[row],
            answer=model.classes[probabilities[at].argmax()],
            misfit=scores[at, way],
            distance=nearest[at],
        )
        for at, (row, way) in enumerate(zip(rows, ways, strict=True))
    ]
    model.info = model.info.model_copy(update={"left_out": answers, "support_temperature": temperature})
