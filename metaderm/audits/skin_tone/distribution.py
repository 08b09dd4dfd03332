"""How recorded and estimated tones are spread over a dataset, and how they agree."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from metaderm.audits.attributes import TOO_FEW, Bins
from metaderm.audits.rare_values import FEW_GROUPS, RARE
from metaderm.audits.skin_tone.doubts import DOUBTS
from metaderm.audits.skin_types import SCALE_NOTES, TONES, TYPES
from metaderm.results.exhibits import Cell, Chart, Exhibit, HeatMap, Series, Table
from metaderm.scoring.bootstrap import bootstrapped
from metaderm.scoring.value import Value
from metaderm.text import folded

MAX_PLOTTED = 40
HISTOGRAM_STEP = 5  # degrees
# The Fitzpatrick type of each tone: the light and the intermediate pairs are each one type.
TYPE_OF_TONE = dict(zip(TONES, (0, 1, 1, 2, 2, 3, 4, 5), strict=True))
Findings = tuple[dict[str, Value], list[Exhibit]]


def _bars(title: str, tones: Sequence[str], shares: dict[str, Value]) -> Chart:
    series = Series.of("all", {tone: shares[tone] for tone in tones})
    return Chart(title=title, style="bars", x_label="tone", y_label="images", series=[series])


def recorded_tones(types: Bins, groups: np.ndarray, labels: np.ndarray) -> Findings:
    """The distribution of the tones that the dataset records, in all and by class."""
    known, order = types.names != "", types.order
    places = pd.Index(order).get_indexer(types.names[known])

    def shares(rows: np.ndarray) -> dict[str, float]:
        return dict(zip(order, np.bincount(places[rows], minlength=len(order)) / len(rows), strict=True))

    found, title = bootstrapped(shares, groups[known]), f"Tones recorded in {types.attribute}"
    notes = [SCALE_NOTES[name]] if (name := folded(types.attribute)) in SCALE_NOTES else []
    table = Table(title=title, columns=["tone", "images", "groups", "share (%)"], notes=notes)
    for tone in order + [""] * (not known.all()):
        members = groups[types.names == tone]
        table.rows.append([tone or "not recorded", len(members), len(set(members)), found.get(tone)])
    counts = pd.crosstab(labels, types.names).reindex(columns=[*order, ""], fill_value=0)
    sizes = pd.Series(groups).groupby(labels).nunique().to_dict()  # a tiny class would show one person's tone
    by_class = Table(
        title="Images of each recorded tone, by class",
        columns=["class", *order, "none"],
        rows=[
            [str(label), *(row.tolist() if sizes[label] >= FEW_GROUPS else [TOO_FEW] * len(row))]
            for label, row in counts.iterrows()
        ],
    )
    chart = _bars(". ".join([title, *notes]), order, found)
    return {f"recorded_share/{tone}": share for tone, share in found.items()}, [table, chart, by_class]


def overall(colours: pd.DataFrame) -> Findings:
    """`colours` has `ita`, `tone`, `doubt` and `group` for each image. The first chart is of the tones."""
    toned = colours[colours["tone"] != ""]
    ita, tones = toned["ita"].to_numpy(), pd.Index(TONES).get_indexer(toned["tone"])

    def statistics(rows: np.ndarray) -> dict[str, float]:
        shares = np.bincount(tones[rows], minlength=len(TONES)) / len(rows)
        return dict(zip(TONES, shares, strict=True)) | {"median": float(np.median(ita[rows]))}

    found = bootstrapped(statistics, toned["group"].to_numpy()) if len(toned) else {}
    table = Table(title="Estimated tones", columns=["tone", "images", "groups", "share (%)"])
    for tone in TONES:
        members = colours["group"][colours["tone"] == tone]
        table.rows.append([tone, len(members), members.nunique(), found[tone] if len(members) else None])
    for doubt in DOUBTS:
        if len(members := colours["group"][colours["doubt"] == doubt]):
            table.rows.append([f"none: {doubt}", len(members), members.nunique(), None])
    toneless = {"without_tone": Value(value=1 - len(toned) / len(colours))}
    if not found:
        return toneless, [table]
    steps = np.floor(ita / HISTOGRAM_STEP).astype(int)
    shares = np.bincount(steps - steps.min()) / len(ita)
    middles = (steps.min() + np.arange(len(shares)) + 0.5) * HISTOGRAM_STEP
    curve = Series(name="all", x=middles.tolist(), y=shares.round(5).tolist())
    values = {f"share/{tone}": found[tone] for tone in TONES} | {"median_ita": found["median"].as_number()}
    title = f"ITA, in steps of {HISTOGRAM_STEP} degrees"
    histogram = Chart(title=title, style="lines", x_label="ITA (degrees)", y_label="images", series=[curve])
    return values | toneless, [table, _bars("Skin tones by ITA", TONES, found), histogram]


def spread_over(colours: pd.DataFrame, bins: Bins) -> list[Exhibit]:
    """The tones within each class, or each bin of an attribute."""
    columns = [bins.title, "median ITA", *TONES, "none"]
    table, quartiles = Table(title=f"Images of each tone, by {bins.title}", columns=columns), {}
    parts = dict(iter(colours.groupby(bins.names)))
    for name in bins.order:
        images, median = parts[name], None
        if images["ita"].notna().any():
            quartiles[name] = images["ita"].quantile([0.5, 0.25, 0.75]).round(2).tolist()
            median = Value(value=quartiles[name][0], unit="number")
        counts: list[Cell] = [int((images["tone"] == tone).sum()) for tone in (*TONES, "")]
        table.rows.append([name, median, *counts])
    if not quartiles:
        return [table]
    largest = sorted(quartiles, key=lambda name: -len(parts[name]))[:MAX_PLOTTED]
    names = [name for name in quartiles if name in largest]
    y, low, high = ([quartiles[name][end] for name in names] for end in range(3))
    chart = Chart(
        title=f"ITA by {bins.title}" + f", for the {MAX_PLOTTED} largest" * (len(quartiles) > MAX_PLOTTED),
        style="intervals",
        x_label=bins.title,
        y_label="median and quartiles (degrees; higher is lighter)",
        series=[Series(name="ITA", x=names, y=y, low=low, high=high)],
        percent=False,
    )
    return [table, chart]


def agreement(colours: pd.DataFrame, types: Bins, min_groups: int) -> Findings:
    """With recorded Fitzpatrick types, beside the best that one answer for all images achieves."""
    from scipy.stats import rankdata

    if not set(types.order) <= {*TYPES, RARE}:
        return {}, []
    both = np.isin(types.names, TYPES) & (colours["tone"] != "").to_numpy()
    images, recorded = colours[both], pd.Index(TYPES).get_indexer(types.names[both])
    title = f"Estimated tones against {types.attribute}"
    if images["group"].nunique() < min_groups:
        return {}, [Table(title=title, columns=["images", "agreement"], rows=[[len(images), TOO_FEW]])]
    estimated, darkness = images["tone"].map(TYPE_OF_TONE).to_numpy(int), -images["ita"].to_numpy()

    def statistics(rows: np.ndarray) -> dict[str, float]:
        apart, sizes = np.abs(estimated - recorded)[rows], np.bincount(recorded[rows], minlength=len(TYPES))
        with np.errstate(invalid="ignore", divide="ignore"):
            correlation = np.corrcoef(rankdata(darkness[rows]), rankdata(recorded[rows]))[0, 1]
        return {
            "same_type": (apart == 0).mean(),
            "within_one_type": (apart <= 1).mean(),
            "constant_same_type": sizes.max() / len(rows),
            "constant_within_one_type": np.convolve(sizes, np.ones(3)).max() / len(rows),
            "spearman": correlation,
        }

    values = bootstrapped(statistics, images["group"].to_numpy())
    if "spearman" in values:
        values["spearman"] = values["spearman"].as_number(2)
    table = Table(
        title=f"{title}, on {len(images):,} images",
        columns=["", "ITA", "one type for all"],
        rows=[
            ["same type (%)", values["same_type"], values["constant_same_type"]],
            ["within one type (%)", values["within_one_type"], values["constant_within_one_type"]],
            ["Spearman's correlation with darker ITA", values.get("spearman"), None],
        ],
    )
    counts = pd.crosstab(recorded, estimated, normalize="index")
    counts = counts.reindex(columns=range(len(TYPES)), fill_value=0)
    heat = HeatMap(
        title=f"{title}, in percent of each recorded type",
        row_label="recorded type",
        column_label="type by ITA",
        rows=[TYPES[number] for number in counts.index],
        columns=list(TYPES),
        values=counts.round(4).to_numpy().tolist(),
    )
    return values, [table, heat]
