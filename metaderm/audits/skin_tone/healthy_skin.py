"""Which pixels show healthy skin: not the lesion, a vignette, hair, glare or a backdrop."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from metaderm.audits.skin_tone.ita import cielab, typical

REVISION = 4  # also of the rules in doubts.py
SIZE = 128  # the side at which skin is measured; the distances below are in its pixels
MIN_SKIN = 0.01  # of the image; with less, it gets no tone
BLACK = 10  # L*; the darkest skin is lighter
GREY = 2  # chroma, below which a pixel is white glare, paper or a frame
GREEN, BLUE = -3, -25  # a* and b* below which a pixel is a drape or ink
RUDDY, PALE = 4, 50  # a sheet or a wall has an a* below the first, and an L* above the second
REACHES_FRAME = 0.1  # the share of the frame that ruddier pixels must hold, to be more than a lesion
SHADOW = 0.6  # of the skin's median L*
THIN, CONTRAST = 2, 6  # hair and glints: their half-width, and the L* by which they stand out
MARGIN = 2  # round the lesion and a vignette, whose edges fade

# Of the method without weights.
SMOOTHING, GROWTH = 5, 3  # a threshold cuts a lesion well inside its faint edge
FAINTEST = 2  # CIELAB units; an image that varies less shows no lesion
SURROUNDS = 0.8  # the share of the rim that the darker side must hold, and leave of the middle, to be skin
SPILLS = 0.5  # a patch with more of the frame's skin than this is shading, not a lesion

RADIUS = np.hypot(*np.mgrid[-1 : 1 : SIZE * 1j, -1 : 1 : SIZE * 1j])
_CENTRAL, _MIDDLE, _RIM = np.exp(-4 * RADIUS**2), RADIUS < 0.3, RADIUS > 0.85
FRAME = np.pad(np.zeros((SIZE - 12, SIZE - 12), bool), 6, constant_values=True)


def _spread(values: np.ndarray, reach: int, pick: np.ufunc = np.maximum) -> np.ndarray:
    """The largest (or smallest) value in a square round each pixel. Several times faster than scipy's."""
    # With a neutral margin, a shift along either axis is one shift of the flat array.
    width, neutral = SIZE + 2 * reach, values.min() if pick is np.maximum else values.max()
    padded = np.full((width + 1, width), neutral)
    padded[reach : reach + SIZE, reach : reach + SIZE] = values
    flat = padded.ravel()
    for stride in (1, width):
        covered = 1
        while step := min(covered, 2 * reach + 1 - covered):
            flat, covered = pick(flat[: -step * stride], flat[step * stride :]), covered + step
    return flat[: SIZE * width].reshape(SIZE, width)[:, :SIZE].copy()


@dataclass(frozen=True)
class Scene:
    """An image, before anything is known of its lesion."""

    lab: np.ndarray  # [3, SIZE, SIZE]
    body: np.ndarray  # [SIZE, SIZE] whether a pixel could be skin or lesion

    @classmethod
    def of(cls, pixels: np.ndarray) -> "Scene":
        light, a_star, b_star = lab = cielab(pixels)
        shaved = _spread(_spread(light, THIN), THIN, np.minimum)
        matt = _spread(_spread(shaved, THIN, np.minimum), THIN)
        hair, glints = shaved - light > CONTRAST, light - matt > CONTRAST
        coloured = (a_star**2 + b_star**2 > GREY**2) & (a_star > GREEN) & (b_star > BLUE)
        body = coloured & ~(hair | glints | _spread(shaved < BLACK, MARGIN))
        # Otherwise a dark limb on a white sheet passes for a lesion on light skin.
        if (body & (a_star >= RUDDY))[FRAME].mean() > REACHES_FRAME:
            body &= (a_star >= RUDDY) | (light <= PALE)
        return cls(lab, body)

    def skin(self, lesion: np.ndarray) -> np.ndarray:
        """[SIZE, SIZE] whether a pixel is usable, given whether it lies in the lesion."""
        skin, light = self.body & ~_spread(lesion, MARGIN), self.lab[0]
        # Relative to the skin itself, so that dark skin is not taken for a shadow.
        return skin & (light > SHADOW * np.median(light[skin])) if skin.any() else skin

    def measure(self, lesion: np.ndarray) -> tuple[float, float, float]:
        """The skin's L* and b*, which are NaN if there is too little, and its share of the image."""
        skin = self.skin(lesion)
        if (share := np.count_nonzero(skin) / skin.size) < MIN_SKIN:
            return np.nan, np.nan, share
        return typical(self.lab[0][skin]), typical(self.lab[2][skin]), share

    def threshold_lesion(self) -> np.ndarray:
        """The lesion without weights: the most central patch that Otsu's threshold finds pigmented."""
        from skimage.filters import threshold_otsu

        if not self.body.any():
            return self.body
        pigment = self.lab[2] - self.lab[0]  # melanin is both darker and yellower than skin
        pigment = (pigment - np.percentile(pigment[self.body], 10)).clip(0) * self.body
        pigment = ndimage.uniform_filter(pigment, SMOOTHING)
        if np.ptp(pigment[self.body]) < FAINTEST:
            return np.zeros_like(self.body)
        side = pigment > threshold_otsu(pigment[self.body])
        rim, middle = side[self.body & _RIM], side[self.body & _MIDDLE]
        if rim.sum() > SURROUNDS * len(rim) and middle.sum() < (1 - SURROUNDS) * len(middle):
            side = self.body & ~side  # a pale lesion, such as vitiligo
        patches = ndimage.label(side)[0]
        patch = patches == 1 + np.bincount(patches.ravel(), _CENTRAL.ravel(), 2)[1:].argmax()
        outside = ndimage.label(np.pad(~patch, 1, constant_values=True))[0]
        lesion = _spread(outside[1:-1, 1:-1] != outside[0, 0], GROWTH)  # with its holes filled
        frame = lesion[self.body & FRAME]
        return np.zeros_like(lesion) if frame.sum() > SPILLS * len(frame) else lesion
