"""Does accuracy differ between bins, such as skin tones, by more than their mix of classes explains?"""

import numpy as np
import pandas as pd

PERMUTATIONS = 1999
CHUNK = 100


def gap_p_value(
    right: np.ndarray,
    times: np.ndarray,
    bins: np.ndarray,
    labels: np.ndarray,
    groups: np.ndarray,
    permutations: int = PERMUTATIONS,
) -> float | None:
    """The generalised Cochran-Mantel-Haenszel test on groups, by permuting them within each class.

    All arrays are by image. None if no class occurs in two bins, so that nothing can be compared. A group
    that spans several bins or classes counts in one of them, drawn without a look at the outcomes.
    """
    images = pd.DataFrame({"group": groups, "label": labels, "bin": bins, "right": right, "times": times})
    cells = images.groupby(["group", "label", "bin"], as_index=False).sum()
    cells = cells.sample(frac=1, random_state=0).drop_duplicates("group").sort_values(["label", "group"])
    cells = cells[cells.groupby("label")["bin"].transform("nunique") > 1]
    if cells.empty:
        return None
    members, rng = pd.get_dummies(cells["bin"]).to_numpy(float), np.random.default_rng(0)
    accuracy, bins_count = (cells["right"] / cells["times"]).to_numpy(), members.shape[1]
    sums, covariance = np.zeros((1 + permutations, bins_count)), np.zeros((bins_count, bins_count))
    for rows in cells.groupby("label").indices.values():
        residuals, sizes = accuracy[rows] - accuracy[rows].mean(), members[rows].sum(0)
        covariance += residuals.var(ddof=1) * (np.diag(sizes) - np.outer(sizes, sizes) / len(rows))
        sums[0] += residuals @ members[rows]
        for start in range(1, len(sums), CHUNK):
            part = sums[start : start + CHUNK]
            part += rng.permuted(np.tile(residuals, (len(part), 1)), axis=1) @ members[rows]
    if covariance.max() < 1e-12:  # each class is always right or always wrong
        return 1.0
    statistics = ((sums @ np.linalg.pinv(covariance, 1e-10, hermitian=True)) * sums).sum(1)
    return float((statistics >= statistics[0] - 1e-9).mean())
