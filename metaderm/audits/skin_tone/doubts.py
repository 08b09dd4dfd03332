"""Reasons not to believe a colour measured as skin. A lesion and poor light both pass for darker skin."""

import numpy as np

from metaderm.audits.skin_tone.healthy_skin import FRAME, RADIUS, SIZE, Scene
from metaderm.audits.skin_tone.ita import EDGES, angle

TOO_LITTLE, FILLED, DISCOLOURED, DIM = DOUBTS = (
    "too little skin",
    "the lesion fills the frame",
    "not the colour of skin",
    "dim exposure",
)
VERY_LIGHT, TAN, DEEP_TAN, DARK = EDGES[0], *EDGES[4:]  # degrees of ITA

# Redness and yellowness are a* and b* over L* + 16, which do not change with the exposure.
REDDEST = 0.5
# Anything as light as the first L*, or lighter than the skin by the second, shows enough light.
BRIGHT, SHINE = 75, 30
PALE = 0.2  # the yellowness below which skin holds too little melanin to be tan
# A camera makes any skin that fills its view about mid-grey. There, only deeply coloured skin is surely dark.
MID_GREY, DEEP = (44, 52), 0.4

CORNER = 150  # pixels
LIGHTER = 5  # L*, by which three corners must exceed the measured skin; thrice that for two corners
ENCLOSED, SOLID = 0.45, 0.9  # a patch holds less of the frame than the first, and the second of the middle

_MIDDLE = RADIUS < 0.6
_QUADRANT = (2 * (np.indices((SIZE, SIZE))[0] >= SIZE // 2) + (np.arange(SIZE) >= SIZE // 2)).ravel()
_OUTSIDE_FIRST = np.argsort(-RADIUS.ravel(), kind="stable")
_QUADRANTS = [_OUTSIDE_FIRST[_QUADRANT[_OUTSIDE_FIRST] == number] for number in range(4)]


def _fills_frame(scene: Scene, measured: float) -> bool:
    """Whether the measured L* is the middle's, and lighter skin shows only in the corners.

    Shading does the opposite: it darkens the edges of a body and of a photograph.
    """
    light, body = scene.lab[0].ravel(), scene.body.ravel()
    if np.median(scene.lab[0][_MIDDLE]) > measured + 1:
        return False
    corners = [pixels[body[pixels]][:CORNER] for pixels in _QUADRANTS]
    gains = np.array([np.median(light[pixels]) - measured for pixels in corners if len(pixels)])
    if (gains > LIGHTER).sum() >= 3 or (gains > 3 * LIGHTER).sum() >= 2:
        return True
    # Skin that is nearly white was taken for a backdrop. A limb would cross the frame, but a lesion does not.
    surround = min(np.median(light[pixels[:CORNER]]) for pixels in _QUADRANTS) - measured
    enclosed = scene.body[FRAME].mean() < ENCLOSED and scene.body[_MIDDLE].mean() > SOLID
    return bool(surround > 2 * LIGHTER and enclosed)


def doubt(scene: Scene, lesion: np.ndarray, l_star: float, b_star: float, true_mask: bool) -> str:
    """Why the colour measured outside this lesion gives no tone: one of DOUBTS, or "" if it gives one."""
    if np.isnan(l_star):
        return TOO_LITTLE
    if (ita := angle(np.array(l_star), np.array(b_star))) > VERY_LIGHT:
        return ""
    if not true_mask and _fills_frame(scene, l_star):
        return FILLED
    if ita > TAN:
        return ""
    a_star = np.median(scene.lab[1][scene.skin(lesion)])
    if a_star > REDDEST * (l_star + 16) or b_star < 0:
        return DISCOLOURED
    needed = np.interp(l_star, MID_GREY, (PALE, DEEP)) if ita <= DARK else PALE
    too_pale = ita <= DEEP_TAN and b_star < needed * (l_star + 16)
    unlit = np.percentile(scene.lab[0], 99.95) < min(BRIGHT, l_star + SHINE)
    return DIM if too_pale and unlit else ""
