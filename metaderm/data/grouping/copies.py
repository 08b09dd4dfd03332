"""Copies of one photograph: resized, recompressed, flipped, turned by quarters, shifted or cropped.

A crop changes every hash of a whole image, but it keeps most of the image's spots. So images whose spots look
alike are candidates, and those spots tell roughly how one lies on the other. Skin images look alike too, so
a candidate counts only if its fine detail correlates once the two are aligned.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd

from metaderm.data.grouping.alignment import same_photograph
from metaderm.data.grouping.groups import components, equal_pairs
from metaderm.data.grouping.spots import LENGTH, Spots, find_spots, look_alikes, posed
from metaderm.data.images.pictures import STANDARD_SIZE, Pictures
from metaderm.store.cache import cache_path
from metaderm.store.keys import content_key
from metaderm.store.rows import Rows, cached_rows

REVISION = 4
SEARCHES = 10  # for similar spots, in each round
MIN_COSINE = 0.7  # between two spots that match
MAX_MOVE = 0.55  # between a spot's places in two copies, whose sides are 2
MIN_EVIDENCE = 0.55  # a match gives up to 0.4, less if its spots differ or it disagrees with the others
TRIES = 3  # candidates for each image, in each round
CHUNK = 64
_LUMA = np.array([0.299, 0.587, 0.114], np.float32)


class Overlays(NamedTuple):
    """How the second image of each pair may lie on the first."""

    images: np.ndarray  # [P, 2]
    signs: np.ndarray  # [P, 2] and [P]: the pose that the second is put in
    swapped: np.ndarray
    scale: np.ndarray  # [P, 2] each: the place x of the first is then `scale * x + shift` in the second
    shift: np.ndarray


def find_copies(pictures: Pictures) -> np.ndarray:
    """Pairs of rows [P, 2] that link the copies of each photograph."""
    keys, first = np.unique(pictures.keys, return_index=True)
    near = cached_rows(
        cache_path("checks", f"copies-{content_key(REVISION, keys)}"),
        ["pairs"],
        lambda at: [(at, near_pairs(pictures.take(first).decoded(STANDARD_SIZE))[None])],
    )[0]
    return np.concatenate([equal_pairs(pictures.keys.tolist()), first[near]])


def near_pairs(pixels: Rows) -> np.ndarray:
    """Pairs [P, 2] that link the images, uint8 [N, 64, 64, 3], that show one photograph."""
    pairs = np.empty((0, 2), int)
    if len(pixels) < 2:
        return pairs
    spots = find_spots((rows, _grey(pixels[rows])) for rows in _chunks(len(pixels)))
    generator, sets, among = np.random.default_rng(0), np.arange(len(pixels)), np.arange(len(spots.image))
    while len(among):
        found = _confirmed(pixels, _overlays(spots, *_matches(spots, among, sets, generator)))
        pairs = np.concatenate([pairs, found])
        # Close copies find only each other, so the sets that grew look again, outside themselves.
        sets = components(len(pixels), pairs)
        among = np.flatnonzero(np.isin(sets[spots.image], sets[found]))
    return pairs


def _matches(
    spots: Spots, among: np.ndarray, sets: np.ndarray, generator: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Pairs of spots [M, 2] that look alike and lie in about the same place, the earlier image first.

    Each comes with a code [M] for its two images and their pose, which at least one other match has too.
    """
    found, codes = [], []
    for _ in range(SEARCHES):
        matches, cosines = look_alikes(spots, among, sets, generator)
        matches = matches[cosines >= MIN_COSINE]
        matches = np.where(np.diff(spots.image[matches]) < 0, matches[:, ::-1], matches)
        signs, swapped, move = _laid_over(spots, matches)
        near = np.abs(move).max(1) <= MAX_MOVE
        found.append(matches[near] @ [len(spots.image), 1])
        codes.append((spots.image[matches] @ [8 * len(sets), 8] + 4 * swapped + (signs < 0) @ [2, 1])[near])
    distinct, first = np.unique(np.concatenate(found), return_index=True)
    code = np.concatenate(codes)[first]
    shared = pd.Index(code).duplicated(keep=False)
    return np.column_stack(np.divmod(distinct[shared], len(spots.image))), code[shared]


def _laid_over(spots: Spots, matches: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The pose that makes each second spot look like the first, and how far from it [M, 2] it then lies."""
    one, other = matches.T
    swapped = spots.swapped[one] != spots.swapped[other]
    signs = spots.signs[other] * np.where(swapped[:, None], spots.signs[one, ::-1], spots.signs[one])
    there = spots.place[other] * signs
    return signs, swapped, np.where(swapped[:, None], there[:, ::-1], there) - spots.place[one]


def _overlays(spots: Spots, matches: np.ndarray, codes: np.ndarray) -> Overlays:
    """For each image, the few overlays that its matches agree on best."""
    signs, swapped, move = _laid_over(spots, matches)
    images, place = spots.image[matches], spots.place[matches[:, 0]]
    _, example, overlay, votes = np.unique(codes, return_index=True, return_inverse=True, return_counts=True)

    def mean(values: np.ndarray) -> np.ndarray:
        return np.column_stack([np.bincount(overlay, column) for column in values.T]) / votes[:, None]

    # A line fitted to the moves along each axis. It stays flat where the spots are too close to tell.
    centre = mean(place)
    spread = place - centre[overlay]
    stretch = (mean(spread * move) / (mean(spread**2) + 0.005)).clip(-0.25, 0.3)
    shift = mean(move) - stretch * centre
    misfit = np.abs(move - stretch[overlay] * place - shift[overlay]).max(1)
    cosine = np.einsum("ij,ij->i", *spots.look[matches.T], dtype=np.int32) / LENGTH**2
    evidence = np.bincount(overlay, (cosine - 0.6) * np.exp(-((misfit / 0.08) ** 2)))

    best = np.argsort(-evidence, kind="stable")[: (evidence >= MIN_EVIDENCE).sum()]
    ends = pd.Series(images[example[best]].ravel())
    best = best[(ends.groupby(ends).cumcount().to_numpy() < TRIES).reshape(-1, 2).any(1)]
    rows = example[best]
    return Overlays(images[rows], signs[rows], swapped[rows], 1 + stretch[best], shift[best])


def _confirmed(pixels: Rows, overlays: Overlays) -> np.ndarray:
    """The pairs of images [P, 2] whose detail agrees."""
    same = np.zeros(len(overlays.images), bool)
    for rows in _chunks(len(same)):
        first, second = _grey(pixels[overlays.images[rows].T])
        second = posed(second, overlays.signs[rows], overlays.swapped[rows])
        same[rows] = same_photograph(first, second, overlays.scale[rows], overlays.shift[rows])
    return np.unique(overlays.images[same], axis=0)


def _chunks(length: int) -> list[np.ndarray]:
    return np.split(np.arange(length), range(CHUNK, length, CHUNK)) if length else []


def _grey(pixels: np.ndarray) -> np.ndarray:
    return (pixels.reshape(-1, 3).astype(np.float32) @ _LUMA).reshape(pixels.shape[:-1])
