"""Checks of the skin-tone audit that are too long for the tests.

    python benchmarks/accuracy/skin_tone.py scales DATA/isic2018
    python benchmarks/accuracy/skin_tone.py errors DATA/isic2018 SEGMENTER
    python benchmarks/accuracy/skin_tone.py types DATA/fitzpatrick17k [SEGMENTER]
    python benchmarks/accuracy/skin_tone.py pairs DATA/milk10k
    python benchmarks/accuracy/skin_tone.py gap [--trials 1000]

`scales` checks the colour conversion, and reproduces Kinyanjui et al.'s distribution on 8-bit Lab.
`errors` scores a segmenter without the audit's own filters, on both scales, and on larger masks.
`types` compares ITA with recorded Fitzpatrick types, on the images that chose no setting.
`pairs` compares the two photographs of each lesion, and each with the recorded tone, likewise.
`gap` simulates the gap test's level and power, and the coverage of a bin's interval.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.stats import chi2_contingency
from skimage.color import rgb2lab

import metaderm
from metaderm.audits.attributes import MIN_GROUPS, Bins
from metaderm.audits.breakdown.gap import gap_p_value
from metaderm.audits.breakdown.scores import accuracy_interval
from metaderm.audits.skin_tone.colour import skin_colours
from metaderm.audits.skin_tone.distribution import agreement
from metaderm.audits.skin_tone.healthy_skin import SIZE, Scene
from metaderm.audits.skin_tone.ita import angle, cielab, tone_names, typical
from metaderm.audits.skin_tone.tones import outliner_for
from metaderm.audits.skin_types import TONES, TYPES, column_types, type_columns
from metaderm.data.images.pictures import Pictures
from metaderm.progress import progress
from metaderm.reports.tables import aligned, sections_text
from metaderm.results.exhibits import Section
from metaderm.scoring.paired import LEVEL

PUBLISHED_MEDIAN, PUBLISHED_COUNTS = 43.6, (72, 1570, 5441, 2550, 343, 24, 5, 5)
MASK_SIDE = 450  # the shorter side of ISIC's own masks
CLASS_ACCURACY = np.array([0.95, 0.8, 0.55])
CLASS_MIX = np.array([[0.7, 0.2, 0.1], [0.4, 0.3, 0.3], [0.1, 0.2, 0.7]])  # of each of three tones
GROUPS = (200, 60, 20)


def plain_colour(lab: np.ndarray, lesion: np.ndarray) -> tuple[float, float]:
    """L* and b* as published: of every pixel outside the mask."""
    return (np.nan, np.nan) if lesion.all() else (typical(lab[0][~lesion]), typical(lab[2][~lesion]))


def eight_bit_angle(l_star: np.ndarray, b_star: np.ndarray) -> np.ndarray:
    """The same formula on Lab as image libraries store it in bytes."""
    return angle(2.55 * l_star, b_star + 128)


def scales(folder: str) -> None:
    levels = np.arange(0, 256, 3, dtype=np.uint8)
    grid = np.stack(np.meshgrid(levels, levels, levels), -1).reshape(len(levels), -1, 3)
    apart = np.abs(np.moveaxis(cielab(grid), 0, -1) - rgb2lab(grid)).max()
    print(f"Largest difference from scikit-image over {grid.size // 3:,} colours: {apart:.4f}\n")
    dataset = metaderm.load_dataset("isic2018", folder)
    every = np.arange(len(dataset))
    pixels, masks = dataset.pixels(SIZE), dataset.masks(SIZE, every)
    light, yellow = np.array([plain_colour(cielab(pixels[row]), masks[row] > 0) for row in every]).T
    audit = skin_colours(dataset, every)
    variants = {
        "8-bit Lab, all pixels outside the mask": eight_bit_angle(light, yellow),
        "CIELAB, all pixels outside the mask": angle(light, yellow),
        "CIELAB, the same with arctan": np.degrees(np.arctan((light - 50) / yellow)),
        "CIELAB, the audit": audit["ita"].to_numpy(),
    }
    rows = [
        ["", "median", *TONES, "none"],
        ["published", *map(str, (PUBLISHED_MEDIAN, *PUBLISHED_COUNTS, 0))],
    ]
    for name, ita in variants.items():
        counts = [str((tone_names(ita) == tone).sum()) for tone in (*TONES, "")]
        rows.append([name, f"{np.nanmedian(ita):.1f}", *counts])
    print(f"{dataset.title}\n{aligned(rows)}\n\nMedian by source")
    print(pd.DataFrame(variants).groupby(dataset.table["source"]).median().T.round(1).to_string())


def errors(folder: str, model: Path) -> None:
    from metaderm.audits.skin_tone.train_segmenter import split_rows
    from metaderm.audits.skin_tone.trained_outliner import open_segmenter

    dataset, segmenter = metaderm.load_dataset("isic2018", folder), open_segmenter(model)
    rows = split_rows(dataset, "test", segmenter.recipe.duplicates)[1]
    pixels, inputs = dataset.pixels(SIZE, rows), dataset.pixels(segmenter.recipe.size, rows)
    masks, large = dataset.masks(SIZE, rows), Pictures.of(dataset.take(rows).mask_origins)
    plain, filtered, right = [], [], []
    with progress("Outlining", len(rows), unit="image") as bar:
        for place in range(len(rows)):
            scene, image = Scene.of(pixels[place]), inputs[place][None]
            lesions = masks[place] > 0, segmenter.lesions(image)[0], scene.threshold_lesion()
            plain.append([plain_colour(scene.lab, lesion) for lesion in lesions])
            filtered.append([scene.measure(lesion)[:2] for lesion in lesions])
            right.append(
                (segmenter.lesions(image, MASK_SIDE) == (large.read(place, MASK_SIDE, True) > 0)).mean()
            )
            bar.update()
    table = [["mean ITA error, degrees", "segmenter", "without weights"]]
    for pixels_name, colours in (("the audit's pixels", filtered), ("all pixels outside the mask", plain)):
        for scale_name, formula in (("CIELAB", angle), ("8-bit Lab", eight_bit_angle)):
            true, *found = formula(*np.array(colours).T)
            table.append(
                [
                    f"{scale_name}, {pixels_name}",
                    *(f"{np.nanmean(abs(values - true)):.2f}" for values in found),
                ]
            )
    print(f"{dataset.title}, {len(rows):,} test images\n{aligned(table)}")
    print(f"Pixel accuracy on masks of {MASK_SIDE} px: {np.mean(right):.4f}")


def by_recorded_tone(colours: pd.DataFrame, recorded: np.ndarray) -> str:
    shares = {"no tone": colours["tone"] == ""} | {
        tone: colours["tone"] == tone for tone in ("dark", "very_lt")
    }
    table = (100 * pd.DataFrame(shares).groupby(recorded).mean()).add_suffix(" (%)")
    by_tone = colours["ita"].groupby(recorded)
    table = table.assign(images=by_tone.size(), median_ita=by_tone.median()).round(1)
    reasons = (100 * colours["doubt"].replace("", "a tone").value_counts(normalize=True)).round(1)
    return f"{table.to_string()}\nPercent of all: {reasons.to_dict()}"


def opposed(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return (first == "dark") & (second == "very_lt") | (first == "very_lt") & (second == "dark")


def pairs(folder: str) -> None:
    dataset = metaderm.load_dataset("milk10k", folder, modality="both", copies="ignore")
    table = dataset.table.assign(row=np.arange(len(dataset)))
    lesions = table.pivot(index="group", columns="modality", values="row").dropna().astype(int)
    lesions = lesions[np.arange(len(lesions)) % 4 > 0]  # every fourth lesion served to choose settings
    recorded = column_types(dataset, "skin_tone_class")[lesions["clinical"]]
    print(f"{dataset.title}, {len(lesions):,} lesions")
    kept, unchecked = [], []
    for modality, rows in lesions.items():
        colours = skin_colours(dataset, rows.to_numpy())
        correlation = colours["ita"].corr(pd.to_numeric(pd.Series(recorded)), method="spearman")
        print(f"\n{modality}: Spearman {correlation:.2f}\n{by_recorded_tone(colours, recorded)}")
        kept.append(colours["tone"].to_numpy())
        unchecked.append(tone_names(colours["measured_ita"].to_numpy()))
    print()
    for name, (first, second) in (("As measured", unchecked), ("The audit", kept)):
        both = (first != "") & (second != "")
        apart = abs(np.subtract(*(pd.Index(TONES).get_indexer(side[both]) for side in (first, second))))
        print(
            f"{name}: {both.sum():,} with two tones; {opposed(first, second).sum():,} dark and very_lt; "
            f"{np.mean(apart == 0):.1%} alike, {np.mean(apart <= 1):.1%} within one tone"
        )


def types(folder: str, model: Path | None) -> None:
    dataset = metaderm.load_dataset("fitzpatrick17k", folder)
    rows = np.flatnonzero(np.arange(len(dataset)) % 4 > 0)  # every fourth image served to choose settings
    recorded, second = (column_types(dataset, name)[rows] for name in type_columns(dataset)[:2])
    print(dataset.title)
    for outliner in map(outliner_for, dict.fromkeys([None, model])):
        colours = skin_colours(dataset, rows, outliner).assign(group=dataset.table["group"].to_numpy()[rows])
        exhibits = agreement(colours, Bins("fitzpatrick_scale", recorded), MIN_GROUPS)[1]
        print(sections_text([Section(title=f"Lesions from {outliner.name}", exhibits=exhibits)]))
        print(by_recorded_tone(colours, recorded))
    both = (recorded != "") & (second != "")
    apart = abs(np.subtract(*(pd.Index(TYPES).get_indexer(values[both]) for values in (recorded, second))))
    print(f"Its two annotations: {np.mean(apart == 0):.1%} alike, {np.mean(apart <= 1):.1%} within one")


def simulated(
    rng: np.random.Generator, times: int, drop: float = 0, mixed: float = 0
) -> tuple[np.ndarray, ...]:
    """Right, times, tone, class and group of each image. Lesions differ in difficulty and have 1 to 3 images.

    Tones differ in their classes alone, unless the last loses `drop` of its accuracy. A share `mixed` of the
    images is given a tone of its own.
    """
    tones = np.arange(len(GROUPS)).repeat(GROUPS)
    labels = (rng.random((len(tones), 1)) > CLASS_MIX.cumsum(1)[tones, :-1]).sum(1)
    mean = CLASS_ACCURACY[labels] - drop * (tones == tones[-1])
    ease = rng.beta(mean, 1 - mean)
    groups = np.arange(len(tones)).repeat(rng.integers(1, 4, len(tones)))
    judged = 1 + rng.poisson(times - 1, len(groups))
    seen = np.where(rng.random(len(groups)) < mixed, rng.permutation(tones[groups]), tones[groups])
    return rng.binomial(judged, ease[groups]), judged, seen, labels[groups], groups


def gap(trials: int) -> None:
    cases = {
        "one prediction an image": (1, 0, 0),
        "30 predictions an image": (30, 0, 0),
        "30, and lesions that span tones": (30, 0, 0.2),
        "30, and the smallest bin loses 30 points": (30, 0.3, 0),
    }
    rows = [["rejections at 5%", "gap test", "chi-squared on predictions", "smallest bin's interval covers"]]
    for name, (times, drop, mixed) in cases.items():
        rng, found = np.random.default_rng(0), []
        for _ in range(trials):
            right, judged, tones, _, groups = arrays = simulated(rng, times, drop, mixed)
            naive = chi2_contingency([np.bincount(tones, right), np.bincount(tones, judged - right)]).pvalue
            interval = accuracy_interval(
                *(values[tones == len(GROUPS) - 1] for values in (right, judged, groups))
            )
            covered = interval.low <= CLASS_MIX[-1] @ CLASS_ACCURACY - drop <= interval.high
            found.append((gap_p_value(*arrays, permutations=199) <= LEVEL, naive <= LEVEL, covered))
        shares = [f"{share:.1%}" for share in np.mean(found, 0)]
        rows.append([name, *shares[:2], "" if mixed else shares[2]])
    print(f"{trials:,} trials; tones of {GROUPS} lesions, with different mixes of classes\n{aligned(rows)}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    commands = parser.add_subparsers(required=True)
    parsers = {check: commands.add_parser(check.__name__) for check in (scales, errors, types, pairs, gap)}
    for check, subparser in parsers.items():
        subparser.set_defaults(check=check)
    for check in (scales, errors, types, pairs):
        parsers[check].add_argument("folder")
    parsers[errors].add_argument("model", type=Path)
    parsers[types].add_argument("model", type=Path, nargs="?")
    parsers[gap].add_argument("--trials", type=int, default=1000)
    arguments = vars(parser.parse_args())
    arguments.pop("check")(**arguments)


if __name__ == "__main__":
    main()
