"""Everything that is said about one result's predictions."""

from metaderm.store.documents import Frozen


class Interval(Frozen):
    """Half-widths of 95% intervals."""

    groups: float  # allows for episodes sharing lesions: the one to report
    episodes: float  # the usual one, which is too narrow


class ClassScores(Frozen):
    sensitivity: float
    specificity: float


class Scores(Frozen):
    accuracy: float  # as the protocol defines it
    accuracy_interval: Interval
    auc: float
    auc_interval: Interval
    plain_accuracy: float
    balanced_accuracy: float
    majority_rate: float  # the plain accuracy of always guessing an episode's largest class
    f1: float
    top3_accuracy: float
    calibration_error: float
    common_called_rare: float | None  # with head classes among the ways
    per_class: dict[str, ClassScores]
    # Over `per_class`'s classes, and left empty for very many of them:
    confusion: list[list[int]]  # [true][predicted], summed over the episodes
    pair_accuracy: list[list[float | None]]  # mean recall when only those two classes compete
    # For paired comparisons without the predictions:
    episode_accuracy: list[float]
    group_terms: dict[int, list[list[float]]]  # [2][G] for the first so many episodes
    joint_terms: dict[int, list[float]] = {}  # of combinations of groups, likewise; format 1 has none
