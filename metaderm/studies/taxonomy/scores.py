"""The held-out scores of a taxonomy classifier, at each level and for malignancy."""

from functools import partial

import numpy as np

from metaderm.models.taxonomy.model import TaxonomyModel
from metaderm.results.exhibits import Chart, Exhibit, HeatMap, Series, Table
from metaderm.scoring.bootstrap import area_under_curve, bootstrapped, class_scores, confusion
from metaderm.scoring.value import Value

MAX_MATRIX_CLASSES = 200
SPECIFICITY = "specificity at {}% sensitivity"
SENSITIVITIES = np.arange(1, 101) / 100


def score_taxonomy(
    model: TaxonomyModel, fine: np.ndarray, target: np.ndarray, groups: np.ndarray
) -> tuple[dict[str, Value], list[Exhibit]]:
    """From probabilities of the training classes [N, F] and the true ones [N]."""
    values: dict[str, Value] = {}
    levels = Table(
        title="Accuracy at each level", columns=["level", "classes", "accuracy", "balanced accuracy"]
    )
    matrices: list[Exhibit] = []
    for depth, level in enumerate(model.tree.levels, 1):
        nodes, members = model.members(depth)
        true, predicted = members.argmax(1)[target], (fine @ members).argmax(1)
        scores = bootstrapped(partial(_level_scores, true, predicted, len(nodes)), groups)
        values[f"accuracy at {level}"] = scores["accuracy"]
        values[f"balanced accuracy at {level}"] = scores["recall"]
        levels.rows.append([level, len(nodes), scores["accuracy"], scores["recall"]])
        if len(nodes) <= MAX_MATRIX_CLASSES:
            counts = confusion(true, predicted, len(nodes))
            shares = (counts / counts.sum(1, keepdims=True).clip(1)).round(4).tolist()
            title = f"Confusion at {level}, % of each true class"
            axes: dict = {"row_label": "true", "column_label": "predicted", "rows": nodes, "columns": nodes}
            matrices.append(HeatMap(title=title, values=shares, **axes))
    malignant = np.array([model.tree.is_malignant(node) for node in model.fine])
    if len(set(malignant[target])) < 2:
        return values, [levels, *matrices]
    malignancy, exhibits = _malignancy(fine @ malignant, malignant[target], groups)
    return values | malignancy, [levels, *exhibits, *matrices]


def _level_scores(true: np.ndarray, predicted: np.ndarray, count: int, rows: np.ndarray) -> dict[str, float]:
    return class_scores(confusion(true[rows], predicted[rows], count))


def specificities(scores: np.ndarray, positive: np.ndarray) -> np.ndarray:
    """The best specificity at which each of `SENSITIVITIES` is reached."""
    ranked = np.sort(scores[positive])[::-1]
    thresholds = ranked[np.ceil(SENSITIVITIES * len(ranked) - 1e-9).astype(int) - 1]
    return np.searchsorted(np.sort(scores[~positive]), thresholds, "left") / (~positive).sum()


def _malignancy(
    scores: np.ndarray, positive: np.ndarray, groups: np.ndarray
) -> tuple[dict[str, Value], list[Exhibit]]:
    def statistics(rows: np.ndarray) -> dict[str, float]:
        if np.isnan(area := area_under_curve(scores[rows], positive[rows])):
            return {}
        curve = specificities(scores[rows], positive[rows])
        return {"malignancy AUC": area} | {SPECIFICITY.format(n): value for n, value in enumerate(curve, 1)}

    found = bootstrapped(statistics, groups)
    _, *points = found.values()
    names = ["malignancy AUC", *map(SPECIFICITY.format, (80, 90, 95))]
    curve = Series.of("held out", dict(zip((100 * SENSITIVITIES).round().tolist(), points, strict=True)))
    return {name: found[name] for name in names}, [
        Table(title="Malignancy", columns=["measure", "value"], rows=[[name, found[name]] for name in names]),
        Chart(
            title="Malignancy",
            style="curves",
            x_label="sensitivity (%)",
            y_label="specificity",
            series=[curve],
        ),
    ]
