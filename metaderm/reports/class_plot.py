"""A dataset's check as text, and its long tail as a plot."""

from pathlib import Path

from metaderm.audits.data_check import DataCheck
from metaderm.leaderboard.collect import grouped
from metaderm.reports.tables import aligned
from metaderm.results.exhibits import Chart, Series
from metaderm.text import counted, printable, with_caveats

BAR_WIDTH = 30
LISTED_CLASSES = 200
LISTED_UNLABELLED = 20


def _sides(check: DataCheck) -> dict[str, str]:
    used = {label: side for side in ("head", "validation", "tail") for label in getattr(check, side)}
    return {label: used.get(label, "unused") for label in check.classes}


def _title(check: DataCheck) -> str:
    return with_caveats(check.dataset, check.caveats)


def check_text(check: DataCheck) -> str:
    sides, most = _sides(check), max(check.classes.values())
    classes: list[list[str] | str] = [["class", "side", "images", "groups", ""]]
    for label, count in list(check.classes.items())[:LISTED_CLASSES]:
        bar = "#" * max(1, round(BAR_WIDTH * count / most))
        classes.append([printable(label), sides[label], f"{count:,}", f"{check.class_groups[label]:,}", bar])
    if len(check.classes) > LISTED_CLASSES:
        classes.append(f"and {len(check.classes) - LISTED_CLASSES:,} more; --json lists them")
    ways = [["most ways at", *(counted(shots, "shot") for shots in check.most_ways["strict"])]]
    ways += [
        [name, *(str(n) if n > 1 else "-" for n in row.values())] for name, row in check.most_ways.items()
    ]
    unlabelled = check.unlisted[:LISTED_UNLABELLED] + ["..."] * (len(check.unlisted) > LISTED_UNLABELLED)
    lists = {
        "Attributes that predict the label (2-way accuracy without pixels; chance is 50%)": [
            f"{found.attribute}: {found.accuracy:.0%} in the {found.classes}" for found in check.confounds
        ],
        f"Images without a label ({len(check.unlisted):,})": unlabelled,
        "Notes": check.notes,
        f"Problems ({len(check.problems):,})": check.problems,
    }
    sections = [
        f"{_title(check)}: {counted(check.images, 'image')} of {counted(len(check.classes), 'class')}, in "
        f"{counted(check.groups, 'group')} of at most {check.largest_group}; {counted(check.masks, 'mask')}\n"
        f"{len(check.head)} head and {len(check.tail)} tail classes: {check.split_rule}",
        aligned(classes),
        aligned(ways),
        *("\n  ".join([f"{title}:", *map(printable, lines)]) for title, lines in lists.items() if lines),
    ]
    return "\n\n".join(sections if check.problems else [*sections, "No problems."])


def save_class_plot(check: DataCheck, path: Path) -> None:
    """Images per class on a log scale, coloured by side."""
    from metaderm.reports.charts import save_picture

    sides = grouped(check.classes, _sides(check).__getitem__)
    series = [
        Series(name=side, x=names, y=[check.classes[name] for name in names]) for side, names in sides.items()
    ]
    chart = Chart(
        title=_title(check),
        style="bars",
        x_label="classes",
        y_label="images",
        series=series,
        percent=False,
        log=True,
    )
    save_picture(chart, path)
