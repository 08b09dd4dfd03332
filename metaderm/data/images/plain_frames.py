"""Frames that show no skin, told from their pixels alone.

A network trained from scratch on skin has had no reason to learn this: it puts a chest X-ray or an empty
frame in the middle of its images, where no distance can find them.
"""

import numpy as np
from PIL import Image

SIDE = 16  # coarse enough to average sensor noise away
MIN_CONTRAST = 2.0  # grey levels, once the lighting is taken out
MIN_REDNESS = 3  # grey levels of red over green, which skin of every tone has
MIN_RED_SHARE = 0.02
PLAIN_KINDS = ("blank", "no skin colour")

_Y, _X = np.mgrid[-1 : 1 : SIDE * 1j, -1 : 1 : SIDE * 1j].reshape(2, -1)
_LIGHTING = np.linalg.qr(np.stack([_X**0, _X, _Y, _X * _X, _X * _Y, _Y * _Y], 1))[0]


def plain_frames(pixels: np.ndarray) -> dict[str, np.ndarray]:
    """For uint8 images [N, H, W, 3]: [N] whether each is `blank`, and whether it has `no skin colour`."""
    small = np.array([Image.fromarray(image).resize((SIDE, SIDE), Image.Resampling.BOX) for image in pixels])
    colours = small.reshape(len(small), -1, 3).astype(float)
    contrast = (colours - _LIGHTING @ (_LIGHTING.T @ colours)).std(1).max(1)
    red_share = (colours[..., 0] - colours[..., 1] > MIN_REDNESS).mean(1)
    return dict(zip(PLAIN_KINDS, (contrast < MIN_CONTRAST, red_share < MIN_RED_SHARE), strict=True))


def plain_shares(pixels: np.ndarray) -> dict[str, float]:
    """How common each kind of plain frame is among a model's own images."""
    return {kind: float(found.mean()) for kind, found in plain_frames(pixels).items()}
