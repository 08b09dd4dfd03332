"""The 7-point checklist: its criteria, as Derm7pt spells them, and the rule that adds them up."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

THRESHOLDS = (1, 3)  # melanoma is inferred from a score of at least so many points


@dataclass(frozen=True)
class Criterion:
    points: int  # for its last class; the others give none
    classes: dict[str, tuple[str, ...]]  # each with the finer values that it joins

    @property
    def values(self) -> dict[str, str]:
        """The class of every value that a table may hold."""
        return {value: name for name, finer in self.classes.items() for value in (name, *finer)}


CRITERIA = {
    "pigment_network": Criterion(2, {"absent": (), "typical": (), "atypical": ()}),
    "blue_whitish_veil": Criterion(2, {"absent": (), "present": ()}),
    "vascular_structures": Criterion(
        2,
        {
            "absent": (),
            "regular": ("arborizing", "comma", "hairpin", "within regression", "wreath"),
            "irregular": ("dotted", "linear irregular"),
        },
    ),
    "pigmentation": Criterion(
        1,
        {
            "absent": (),
            "regular": ("diffuse regular", "localized regular"),
            "irregular": ("diffuse irregular", "localized irregular"),
        },
    ),
    "streaks": Criterion(1, {"absent": (), "regular": (), "irregular": ()}),
    "dots_and_globules": Criterion(1, {"absent": (), "regular": (), "irregular": ()}),
    "regression_structures": Criterion(
        1, {"absent": (), "present": ("blue areas", "white areas", "combinations")}
    ),
}


def seven_point_score(found: Mapping[str, np.ndarray]) -> np.ndarray:
    """[N] from each criterion's class numbers [N]. Where one is missing (-1), so is the score."""
    points = [
        criterion.points * (found[name] == len(criterion.classes) - 1) for name, criterion in CRITERIA.items()
    ]
    return np.where(np.min([found[name] for name in CRITERIA], 0) < 0, -1, np.sum(points, 0))
