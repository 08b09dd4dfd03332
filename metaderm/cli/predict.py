"""`metaderm predict`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from metaderm.cli import options
from metaderm.errors import MetadermError, unknown


def predict(
    images: Annotated[list[Path] | None, Argument(help="Images, or folders of them.")] = None,
    support: options.Support = None,
    classes: Annotated[
        str | None, Option(help="In place of --support: a comma list of diseases, for --learner zeroshot.")
    ] = None,
    model: Annotated[
        Path | None,
        Option(help="The --out folder of bench or train, one record in it, or a file from --save."),
    ] = None,
    learner: Annotated[
        str | None, Option(help="Default: portable. With --model, chooses among its runs.")
    ] = None,
    backbone: Annotated[
        str | None, Option(help="Default: the learner's own. With --model, chooses among its runs.")
    ] = None,
    assignments: options.Set = None,
    image_column: Annotated[str | None, Option(help="The support table's column of images.")] = None,
    label_column: Annotated[str | None, Option(help="The support table's column of diagnoses.")] = None,
    group_column: Annotated[
        str | None, Option(help="The support table's column of patients, cases or lesions, or 'none'.")
    ] = None,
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
    form: Annotated[str, Option("--format", help="table, csv or json.")] = "table",
    as_json: options.Json = False,
    device: options.Device = "auto",
) -> None:
    """Classify new images from a few labelled ones, or with a trained model. This is not a diagnosis.

    An image that is unlike the support set or the training images is flagged.

    Example: metaderm predict --support examples/ new_images/
    """
    from metaderm.config.settings import single
    from metaderm.predict import DISCLAIMER, Classifier
    from metaderm.progress import note
    from metaderm.reports.predictions import FORMATS, unlike_warning

    form, settings = "json" if as_json else form, single(assignments)
    if form not in FORMATS:
        raise unknown("format", form, FORMATS)
    if support and classes:
        raise MetadermError("--support already names the classes. Leave out --classes.")
    if not (support or classes or model) or not (images or save):
        raise MetadermError("Give --support or --model, and the images to classify.")
    classifier = Classifier(model, learner=learner, backbone=backbone, settings=settings, device=device)
    if support:
        classifier.fit(
            support,
            image_column=image_column,
            label_column=label_column,
            group_column=group_column,
            sheet=sheet,
            encoding=encoding,
            class_level=class_level,
            unmarked=unmarked,
            several_labels=several_labels,
            image_root=image_root,
            skip_bad_images=skip_bad_images,
        )
    if classes:
        classifier.fit_names(classes)
    if save:
        classifier.save(save)
        note(f"Saved the classifier as {save}")
    if images:
        predictions = classifier.classify(images, max_distance, skip_bad_images)
        print(FORMATS[form](predictions))
        if form != "table" and (warning := unlike_warning(predictions)):
            note(warning)
    if form != "table":
        note(DISCLAIMER)
