"""The individual typology angle (ITA) of healthy skin, as in Kinyanjui et al. (MICCAI 2020), in CIELAB."""

import numpy as np

from metaderm.audits.skin_types import TONES

EDGES = (55, 48, 41, 34.5, 28, 19, 10)  # degrees; a value on an edge goes to the darker tone

_LEVELS = np.arange(256) / 255
_LINEAR = np.where(_LEVELS > 0.04045, ((_LEVELS + 0.055) / 1.055) ** 2.4, _LEVELS / 12.92).astype(np.float32)
_XYZ = np.array(
    [[0.412453, 0.357580, 0.180423], [0.212671, 0.715160, 0.072169], [0.019334, 0.119193, 0.950227]]
)
_D65 = np.array([0.95047, 1, 1.08883])
_RELATIVE_XYZ = (_XYZ / _D65[:, None]).astype(np.float32)


def cielab(pixels: np.ndarray) -> np.ndarray:
    """sRGB as uint8 [H, W, 3] to L*, a* and b* under D65, as float32 [3, H, W]."""
    xyz = _RELATIVE_XYZ @ _LINEAR.take(pixels.reshape(-1, 3).T)
    x, y, z = np.where(xyz > (6 / 29) ** 3, np.cbrt(xyz), xyz * (29 / 6) ** 2 / 3 + 4 / 29)
    return np.stack([116 * y - 16, 500 * (x - y), 200 * (y - z)]).reshape(3, *pixels.shape[:2])


def typical(values: np.ndarray) -> float:
    """The mean of the values within one standard deviation of their mean."""
    values = values.astype(float)
    distance = np.abs(values - values.mean())
    near = distance <= np.sqrt(distance @ distance / len(values)) + 1e-9
    return float(values @ near / np.count_nonzero(near))


def angle(l_star: np.ndarray, b_star: np.ndarray) -> np.ndarray:
    """In degrees. The plain arctangent of the ratio would call pink skin, whose b* is negative, dark."""
    return np.degrees(np.arctan2(l_star - 50, b_star))


def tone_names(ita: np.ndarray) -> np.ndarray:
    """Each angle's tone, or "" for NaN."""
    return np.where(np.isnan(ita), "", np.array(TONES)[(ita[:, None] <= np.array(EDGES)).sum(1)])
