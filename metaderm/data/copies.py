"""Copies of one photograph: resized, recompressed, flipped, or turned by quarters.

An image's hash is the signs of its 16 x 16 lowest cosine coefficients. A flip or a turn only permutes and
inverts those bits, so one hash serves all eight poses. Images that agree on a whole band of bits are
candidates, which a sort finds. Skin images look alike, so a close hash is not enough: the fine detail must
correlate too.
"""

import numpy as np

from metaderm.data.groups import equal_pairs
from metaderm.data.pictures import STANDARD_SIZE, Pictures
from metaderm.store.cache import cache_path
from metaderm.store.keys import content_key
from metaderm.store.rows import Rows, cached_rows

REVISION = 3
SIDE = 16
BANDS = 48
BAND_PAIRS = 12  # a band is this many coefficients and their mirror images across the diagonal
NEIGHBOURS = 16  # compared within a bucket, so that a crowded one costs no more than linear time
MAX_DISTANCE = 52  # bits
MIN_CORRELATION = 0.7
MIN_FLAT_CORRELATION = 0.95  # drawings and cut-outs on a plain ground correlate by their outline alone
MIN_CENTRE_CORRELATION = 0.5  # a wide frame that a clinic puts round every image can carry the whole
CHUNK = 2048
POSES = [(swap, down, across) for swap in (False, True) for down in (1, -1) for across in (1, -1)]

_STEPS = np.arange(STANDARD_SIZE)
_COSINES = np.cos(np.pi * np.outer(_STEPS[:SIDE], _STEPS + 0.5) / STANDARD_SIZE).astype(np.float32)
_LUMA = np.array([0.299, 0.587, 0.114], np.float32)
_VIEWS = (slice(None), slice(8, 22))  # of the 30 x 30 detail: all, and the centre
_ONES = np.unpackbits(np.arange(256, dtype=np.uint8)[:, None], axis=1).sum(1, dtype=np.uint8)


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
    """The pairs [P, 2] of images, uint8 [N, 64, 64, 3], that show one photograph."""
    if len(pixels) < 2:
        return np.empty((0, 2), int)
    bits = np.concatenate(
        [_COSINES @ _grey(pixels[chunk]) @ _COSINES.T > 0 for chunk in _chunks(np.arange(len(pixels)))]
    )
    hashes = np.stack([np.packbits(_posed(bits, *pose).reshape(len(bits), -1), axis=1) for pose in POSES], 1)
    pairs = []
    for chunk in _chunks(_candidates(bits)):
        distances = _ONES[hashes[chunk[:, 0], :1] ^ hashes[chunk[:, 1]]].sum(2)
        close = distances.min(1) <= MAX_DISTANCE
        if close.any():
            chunk, poses = chunk[close], distances.argmin(1)[close]
            pairs.append(chunk[_same_detail(pixels, chunk, poses)])
    return np.concatenate([np.empty((0, 2), int), *pairs])


def _chunks(values: np.ndarray) -> list[np.ndarray]:
    return np.array_split(values, len(values) // CHUNK + 1)


def _grey(pixels: np.ndarray) -> np.ndarray:
    return pixels.astype(np.float32) @ _LUMA


def _posed(bits: np.ndarray, swap: bool, down: int, across: int) -> np.ndarray:
    """The bits [..., 16, 16] of the image in another pose. A flip negates the odd frequencies."""
    odd = np.arange(SIDE) % 2 == 1
    return (bits.swapaxes(-1, -2) if swap else bits) ^ (odd & (down < 0))[:, None] ^ (odd & (across < 0))


def _candidates(bits: np.ndarray) -> np.ndarray:
    """Pairs [P, 2] that agree, in some pose, on all the bits of some band."""
    count, generator = len(bits), np.random.default_rng(0)
    upper = np.column_stack(np.triu_indices(SIDE, 1))
    # Low frequencies survive recompression best; the even ones are alike in all centred lesions.
    odds = np.where((upper % 2).any(1), 1, 0.3) / np.hypot(*upper.T)
    flat, codes = bits.reshape(count, -1), []
    inverted = np.stack([_posed(np.zeros((SIDE, SIDE), bool), *pose) for pose in POSES]).reshape(
        len(POSES), -1
    )
    places = 1 << np.arange(2 * BAND_PAIRS)
    for _ in range(BANDS):
        rows, columns = upper[generator.choice(len(upper), BAND_PAIRS, replace=False, p=odds / odds.sum())].T
        band = np.concatenate([rows * SIDE + columns, columns * SIDE + rows])
        plain = flat[:, band] @ places
        swapped = plain >> BAND_PAIRS | (plain & (1 << BAND_PAIRS) - 1) << BAND_PAIRS
        posed = [
            (swapped if swap else plain) ^ mask
            for (swap, _, _), mask in zip(POSES, inverted[:, band] @ places, strict=True)
        ]
        keys = np.min(posed, axis=0)  # the same whatever the image's pose
        order = np.lexsort((generator.permutation(count), keys))
        keys = keys[order]
        for gap in range(1, NEIGHBOURS + 1):
            same = np.flatnonzero(keys[gap:] == keys[:-gap])
            ends = np.sort([order[same], order[same + gap]], axis=0)
            codes.append(ends[0] * count + ends[1])
    return np.column_stack(np.divmod(np.unique(np.concatenate(codes)), count))


def _same_detail(pixels: Rows, pairs: np.ndarray, poses: np.ndarray) -> np.ndarray:
    """Whether each pair's fine detail correlates [P], with the second image in the given pose."""
    first, second = _laplacian(pixels[pairs[:, 0]]), _laplacian(pixels[pairs[:, 1]])
    for index, (swap, down, across) in enumerate(POSES):
        images = second[poses == index]
        second[poses == index] = (images.swapaxes(1, 2) if swap else images)[:, ::down, ::across]
    flat = (np.maximum(np.abs(first), np.abs(second)) < 0.1).mean((1, 2)) > 1 / 3
    whole, centre = (
        (_unit(first[:, part, part]) * _unit(second[:, part, part])).sum((1, 2)) for part in _VIEWS
    )
    return (whole >= np.where(flat, MIN_FLAT_CORRELATION, MIN_CORRELATION)) & (
        centre >= MIN_CENTRE_CORRELATION
    )


def _laplacian(pixels: np.ndarray) -> np.ndarray:
    """Fine detail at half the size, in grey levels [N, 30, 30]."""
    half = STANDARD_SIZE // 2
    grey = _grey(pixels).reshape(-1, half, 2, half, 2).mean((2, 4))
    around = grey[:, :-2, 1:-1] + grey[:, 2:, 1:-1] + grey[:, 1:-1, :-2] + grey[:, 1:-1, 2:]
    return 4 * grey[:, 1:-1, 1:-1] - around


def _unit(detail: np.ndarray) -> np.ndarray:
    """Centred and of length 1, or of length 0 for a blank image."""
    # Without this limit, the strong edge of a shared frame or watermark would outweigh the skin.
    detail = np.tanh(detail / (2 * np.median(np.abs(detail), axis=(1, 2), keepdims=True) + 2))
    detail -= detail.mean((1, 2), keepdims=True)
    return detail / np.maximum(np.linalg.norm(detail, axis=(1, 2), keepdims=True), 1)
