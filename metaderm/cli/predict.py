"""`metaderm predict`."""

import gc
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from metaderm.cli import options
from metaderm.errors import MetadermError, unknown


def predict(
    images: Annotated[list[Path] | None, Argument(help="Images, folders of them, or tables.")] = None,
    support: options.Support = None,
    classes: Annotated[
        str | None, Option(help="In place of --support: a comma list of diseases, for --learner zeroshot.")
    ] = None,
    model: Annotated[
        Path | None,
        Option(help="The --out folder of bench or train, one record in it, or a file from --save."),
    ] = None,
    learner: Annotated[
        str | None, Option(help="Default: portable, or best with --reference. With --model, chooses a run.")
    ] = None,
    backbone: Annotated[
        str | None, Option(help="Default: the learner's own. With --model, chooses among its runs.")
    ] = None,
    reference: Annotated[
        Path | None, Option(help="Unlabelled images to whiten by, such as a clinic's archive. More accurate.")
    ] = None,
    unit: Annotated[
        str | None, Option(help="image, or case: one answer for all photos of a lesion. Default: as saved.")
    ] = None,
    assignments: options.Set = None,
    image_column: Annotated[str | None, Option(help="The tables' column of images.")] = None,
    label_column: Annotated[str | None, Option(help="The support table's column of diagnoses.")] = None,
    group_column: Annotated[
        str | None, Option(help="The support table's column of patients, cases or lesions, or 'none'.")
    ] = None,
    case_column: Annotated[str | None, Option(help="The tables' column of lesions, for --unit case.")] = None,
    sheet: Annotated[str | None, Option(help="The sheet of an xlsx file.")] = None,
    encoding: Annotated[str | None, Option(help="The encoding of a table that is not UTF-8.")] = None,
    class_level: Annotated[int | None, Option(help="The depth of the class folders, counted from 1.")] = None,
    unmarked: Annotated[str | None, Option(help="The class of the table's rows without a mark.")] = None,
    several_labels: Annotated[
        str | None, Option(help="For an image with several diagnoses: heaviest or combined.")
    ] = None,
    image_root: Annotated[Path | None, Option(help="The folder of images, if not the table's.")] = None,
    skip_bad_images: Annotated[
        bool, Option("--skip-bad-images", help="Go on without missing or unreadable images.")
    ] = False,
    max_distance: Annotated[
        float | None,
        Option(help="Flag images farther than this from the model's own. Default: 5% false alarms."),
    ] = None,
    save: Annotated[Path | None, Option(help="Save the fitted classifier as FILE.safetensors.")] = None,
    out: Annotated[
        Path | None, Option(help="Also write the answers as FILE.csv, FILE.json, or FILE.html with photos.")
    ] = None,
    show: Annotated[bool, Option("--list", help="List the classifier's classes and examples.")] = False,
    form: Annotated[str, Option("--format", help="table, csv or json.")] = "table",
    as_json: options.Json = False,
    device: options.Device = "auto",
) -> None:
    """Classify new images from a few labelled ones, or with a trained model. This is not a diagnosis.

    An answer has candidates, the classes that cannot be ruled out, and is unsure unless there is just one.

    Example: metaderm predict --support examples/ new_images/
    """
    gc.set_threshold(20_000)  # importing torch and timm makes many objects, and none is garbage
    from metaderm.config.settings import single
    from metaderm.predict import DISCLAIMER, Classifier
    from metaderm.predict.photos import named_cases
    from metaderm.progress import note
    from metaderm.reports.classifier_contents import format_contents, reliability
    from metaderm.reports.prediction_files import check_out, save_predictions
    from metaderm.reports.predictions import FORMATS, prediction_notes
    from metaderm.text import printable

    form, settings = "json" if as_json else form, single(assignments)
    if form not in FORMATS:
        raise unknown("format", form, FORMATS)
    if support and classes:
        raise MetadermError("--support already names the classes. Leave out --classes.")
    if not (support or classes or model) or (out and not images):
        raise MetadermError("Give --support or --model, and the images to classify.")
    if show and images:
        raise MetadermError("--list shows what a classifier holds. Classify images in another command.")
    classifier = Classifier(
        model,
        learner=learner,
        backbone=backbone,
        settings=settings,
        reference=reference,
        unit=unit,
        encoding=encoding,
        device=device,
    )
    of_tables: dict[str, Any] = {
        "image_column": image_column,
        "case_column": case_column,
        "encoding": encoding,
        "image_root": image_root,
        "skip_bad_images": skip_bad_images,
    }
    queries = named_cases(images, classifier.unit, **of_tables) if images else []
    if out:
        check_out(out, sum(map(len, queries)))
    if support:
        classifier.fit(
            support,
            label_column=label_column,
            group_column=group_column,
            sheet=sheet,
            class_level=class_level,
            unmarked=unmarked,
            several_labels=several_labels,
            **of_tables,
        )
    if classes:
        classifier.fit_names(classes)
    contents = classifier.contents
    if save:
        classifier.save(save)
        note(f"Saved the classifier as {save}")
    text, notes = "", reliability(contents)
    if queries:
        predictions = classifier.classify(queries, max_distance, skip_bad_images)
        text, notes = FORMATS[form](predictions), prediction_notes(predictions, contents)
    elif show or not save:
        text = format_contents(contents, form)
    footer = "\n".join(map(printable, [*notes, DISCLAIMER]))
    if text:
        print(f"{text}\n\n{footer}" if form == "table" else text)
    if not text or form != "table":
        note(footer)
    if out:
        save_predictions(predictions, contents, out)
        note(f"Wrote the answers to {out}")
