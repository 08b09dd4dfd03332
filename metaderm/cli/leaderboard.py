"""`metaderm leaderboard`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from metaderm.cli import options
from metaderm.cli.groups import with_option_groups
from metaderm.data.options import DataOptions
from metaderm.errors import MetadermError
from metaderm.text import counted

Filter = Annotated[str | None, Option(help="Show only these, with commas.")]


@with_option_groups
def leaderboard(
    runs: Annotated[
        list[Path] | None, Argument(help="Folders of records, or records. Default: runs.")
    ] = None,
    *,
    form: Annotated[
        str | None,
        Option("--format", help="table, markdown, latex, csv or html. Default: by --out's ending."),
    ] = None,
    out: Annotated[Path | None, Option(help="The file to write. Default: print.")] = None,
    benchmark: Annotated[
        str | None, Option(help="rare-skin: one overall table, with our results beside yours.")
    ] = None,
    pivot: Annotated[bool, Option("--pivot", help="Methods as rows, datasets and shots as columns.")] = False,
    baseline: Annotated[
        str | None, Option(help="Add paired differences from the method with this label.")
    ] = None,
    published: Annotated[
        list[Path] | None, Option(help="A table of more published figures. Repeatable.")
    ] = None,
    show_published: Annotated[
        bool, Option("--show-published", help="Put published figures into a pivot too.")
    ] = False,
    rename: Annotated[
        list[str] | None, Option(metavar="METHOD=NAME", help="Give a method a display name. Repeatable.")
    ] = None,
    order: Annotated[
        str, Option(help="The methods that come first, with commas. Default: by accuracy.")
    ] = "",
    caption: Annotated[str, Option(help="The table's title. In LaTeX it makes a numbered float.")] = "",
    label: Annotated[str, Option(help="That float's label, such as tab:main.")] = "",
    superseded: Annotated[
        bool, Option("--superseded", help="Show results of earlier revisions too.")
    ] = False,
    plot: Annotated[Path | None, Option(help="Save accuracy against shots: png, svg or pdf.")] = None,
    charts: Annotated[Path | None, Option(help="Save every chart of the report into this folder.")] = None,
    chart_format: Annotated[str, Option(help="For --charts: pdf, svg or png.")] = "pdf",
    dataset: Filter = None,
    protocol: Filter = None,
    split: Filter = None,
    ways: Filter = None,
    shots: Filter = None,
    learner: Filter = None,
    backbone: Filter = None,
    preset: Filter = None,
    seed: Filter = None,
    show_images: Annotated[
        bool, Option("--show-images", help="Put patient images of the tail into the HTML, from --data.")
    ] = False,
    data: options.Data = None,
    reading: DataOptions,
) -> None:
    """Rank the records in any folders, and show the audits and trainings beside them.

    Example: metaderm leaderboard runs --pivot --baseline protonet --format latex
    """
    from metaderm.leaderboard.leaderboard import make_leaderboard
    from metaderm.progress import note
    from metaderm.reports.leaderboard import FORMATS, format_leaderboard, save_charts, save_shots_plot
    from metaderm.store.outputs import write_output

    endings = {ending: name for name, ending in FORMATS.items()}
    if out and not form and out.suffix.lower() not in endings:
        raise MetadermError(f"The name {out} must end in {', '.join(endings)}. Or give --format.")
    form = form or (endings[out.suffix.lower()] if out else "table")
    if show_images and form != "html":
        raise MetadermError("--show-images needs --format html.")
    names = {
        method.strip(): name.strip() for method, _, name in (text.rpartition("=") for text in rename or ())
    }
    if not (all(names) and all(names.values())):
        raise MetadermError("--rename takes METHOD=NAME, as in --rename 'protonet p4m=ProtoNet'.")
    usual = ["runs"] * (not benchmark or Path("runs").exists())  # our own results need no folder
    found = make_leaderboard(
        runs or usual, benchmark=benchmark, pivot=pivot, baseline=baseline, published=published or (),
        show_published=show_published, rename=names, order=order, caption=caption, label=label,
        superseded=superseded, encoding=reading.encoding,
        dataset=dataset, protocol=protocol, split=split, ways=ways, shots=shots, learner=learner,
        backbone=backbone, preset=preset, seed=seed,
    )  # fmt: skip
    text = format_leaderboard(found, form, found.datasets(data, vars(reading)) if show_images else ())
    if plot:
        save_shots_plot(found, plot)
    if charts:
        note(f"Wrote {counted(len(save_charts(found, charts, chart_format)), 'chart')} into {charts}")
    if out:
        write_output(out, text.encode())
        note(f"Wrote {out}")
    else:
        print(text, end="")
