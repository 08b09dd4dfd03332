"""Laying one image over another, to see whether their fine detail is the same."""

from functools import cache

import numpy as np

from metaderm.data.images.pictures import STANDARD_SIZE

# Each step of the alignment: the side of the grid on which it compares, and the correlation needed to go on.
STEPS = ((14, 0.2), (14, 0.4), (20, 0.45), (32, 0.35), (32, 0.5))
FINE_SIDE = 32
MIN_OVERLAP = 0.7  # of each image's width and height
MIN_CORRELATION = 0.7
MIN_CENTRE_CORRELATION = 0.5  # a wide frame that a clinic puts round every image can carry the whole
MIN_FLAT_CORRELATION = 0.95  # drawings and cut-outs on a plain ground correlate by their outline alone
# Any two simple shapes can be moved until they fit. So images count as unmoved, or they share some texture.
UNMOVED, MIN_SIGN_CHANGES = 0.98, 180

PIXEL = 2 / STANDARD_SIZE  # places run from -1 to 1 along each side
_FINENESS, _MAX_BLUR = 16, 3  # places and blurs are rounded to a sixteenth of a pixel


def grid(side: int) -> np.ndarray:
    """The places of the centres of so many cells."""
    return (np.arange(side) + 0.5) / side * 2 - 1


def sampler(places: np.ndarray, blur: np.ndarray | float) -> np.ndarray:
    """Weights [..., 64] that read a line of pixels at `places` [...], with a Gaussian blur."""
    place = ((places + 1) * (_FINENESS / PIXEL)).astype(int).clip(0, _FINENESS * STANDARD_SIZE - 1)
    return _weights()[np.asarray(blur * (_FINENESS / PIXEL), int), place]


@cache
def _weights() -> np.ndarray:
    gaps = (grid(_FINENESS * STANDARD_SIZE)[:, None] - grid(STANDARD_SIZE)).astype(np.float32)
    blurs = (np.arange(_MAX_BLUR * _FINENESS, dtype=np.float32)[:, None, None] + 0.5) * (PIXEL / _FINENESS)
    weights = np.exp(-np.minimum((gaps / blurs) ** 2 / 2, 30))  # smaller floats would be slow to multiply
    return weights / weights.sum(-1, keepdims=True)


def same_photograph(
    first: np.ndarray, second: np.ndarray, scale: np.ndarray, shift: np.ndarray
) -> np.ndarray:
    """Whether each pair of grey images [P, 64, 64] shows one photograph [P].

    The place x of the first lies near `scale * x + shift` in the second. Both are [P, 2]: down and across.
    """
    same, left = np.zeros(len(first), bool), np.arange(len(first))
    for side, least in STEPS:
        centre, radius = _overlap(scale, shift)
        one = _unit(_detail(first[left], centre, radius, side))
        other = _unit(_detail(second[left], scale * centre + shift, scale * radius, side))
        stretch, move = _correction(one, other)
        shift = shift + scale * (move * radius - stretch * centre)
        scale = scale * (1 + stretch)
        kept = ((one * other).sum((1, 2)) >= least) & (_shared(scale, shift) >= MIN_OVERLAP)
        left, scale, shift = left[kept], scale[kept], shift[kept]

    centre, radius = _overlap(scale, shift)
    one = _detail(first[left], centre, radius, FINE_SIDE)
    other = _detail(second[left], scale * centre + shift, scale * radius, FINE_SIDE)
    flat = (np.maximum(np.abs(one), np.abs(other)) < 0.1).mean((1, 2)) > 1 / 3
    whole, middle = (
        (_unit(one[:, part, part]) * _unit(other[:, part, part])).sum((1, 2))
        for part in (slice(None), slice(8, -8))
    )
    same[left] = (
        (whole >= np.where(flat, MIN_FLAT_CORRELATION, MIN_CORRELATION))
        & (middle >= MIN_CENTRE_CORRELATION)
        & ((_shared(scale, shift) >= UNMOVED) | (_sign_changes(one, other) >= MIN_SIGN_CHANGES))
    )
    return same


def _overlap(scale: np.ndarray, shift: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The centre and the half-sides [P, 2] of the part of the first image that the second shows too."""
    low, high = np.maximum((-1 - shift) / scale, -1), np.minimum((1 - shift) / scale, 1)
    return (high + low) / 2, (high - low) / 2


def _shared(scale: np.ndarray, shift: np.ndarray) -> np.ndarray:
    """The least share [P] of either image's width or height that lies in the overlap."""
    return (_overlap(scale, shift)[1] * np.minimum(scale, 1)).min(1)


def _detail(images: np.ndarray, centre: np.ndarray, radius: np.ndarray, side: int) -> np.ndarray:
    """The Laplacian of a part of each image, in grey levels [P, side - 2, side - 2]."""
    weights = sampler(centre[..., None] + radius[..., None] * grid(side), 0.8 * radius[..., None] / side)
    grey = weights[:, 0] @ images @ weights[:, 1].swapaxes(1, 2)
    around = grey[:, :-2, 1:-1] + grey[:, 2:, 1:-1] + grey[:, 1:-1, :-2] + grey[:, 1:-1, 2:]
    return 4 * grey[:, 1:-1, 1:-1] - around


def softened(detail: np.ndarray) -> np.ndarray:
    """Without this limit, the strong edge of a shared frame or watermark would outweigh the skin."""
    sizes = np.sort(np.abs(detail).reshape(len(detail), detail.shape[1] * detail.shape[2]))
    return np.tanh(detail / (2 * sizes[:, sizes.shape[1] // 2, None, None] + 2))


def _unit(detail: np.ndarray) -> np.ndarray:
    """Centred and of length 1, or of length 0 for a blank image."""
    detail = softened(detail)
    detail -= detail.mean((1, 2), keepdims=True)
    return detail / np.maximum(np.linalg.norm(detail, axis=(1, 2), keepdims=True), 0.5)


def _correction(one: np.ndarray, other: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A Gauss-Newton step: how to stretch and move [P, 2] the window of `other` so that it fits `one`."""
    count, side = len(one), one.shape[1] + 2
    places = grid(side)[1:-1].astype(np.float32)
    down, across = np.gradient((one + other) / 2, 2 / side, axis=(1, 2))
    slopes = np.stack([down * places[:, None], across * places, down, across], 1).reshape(
        count, 4, places.size**2
    )
    errors = (one - other).reshape(count, places.size**2, 1)
    step = np.linalg.solve(slopes @ slopes.swapaxes(1, 2) + 0.01 * np.eye(4), slopes @ errors)[..., 0]
    step = step.clip(-0.15, 0.15)
    return step[:, :2], step[:, 2:]


def _sign_changes(one: np.ndarray, other: np.ndarray) -> np.ndarray:
    """Between how many neighbouring cells [P] both details change their sign alike, beyond chance."""
    signs = np.where(np.abs([one, other]) > 0.2, np.sign([one, other]), 0)
    down, across = (np.trunc(np.diff(signs, axis=axis) / 2).prod(0).sum((1, 2)) for axis in (2, 3))
    return down + across
