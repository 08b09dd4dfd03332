"""`metaderm predict`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from metaderm.cli import options
from metaderm.errors import MetadermError, unknown


def predict(
    images: Annotated[list[Path] | None, Argument(help="Images, or folders of them.")] = None,
    support: Annotated[Path | None, Option(help="Labelled examples: class folders, or a table.")] = None,
    model: Annotated[
        Path | None, Option(help="An earlier run's --out folder or record, or a file from --save.")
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
    sheet: Annotated[str | None, Option(help="The sheet of an xlsx file.")] = None,
    image_root: Annotated[Path | None, Option(help="The folder of images, if not the table's.")] = None,
    skip_bad_images: Annotated[
        bool, Option("--skip-bad-images", help="Go on without support images that are missing.")
    ] = False,
    save: Annotated[Path | None, Option(help="Save the fitted classifier as FILE.safetensors.")] = None,
    form: Annotated[str, Option("--format", help="table, csv or json.")] = "table",
    as_json: options.Json = False,
    device: Annotated[str, Option(help="auto, cpu, cuda, cuda:N or mps.")] = "auto",
) -> None:
    """Classify new images from a few labelled ones. For research: this is not a diagnosis.

    Example: metaderm predict --support examples/ new_images/
    """
    from metaderm.predict import DISCLAIMER, Classifier
    from metaderm.progress import note
    from metaderm.reports.predictions import FORMATS
    from metaderm.runs.settings import sweep

    form, variants = "json" if as_json else form, list(sweep(assignments or []).values())
    if form not in FORMATS:
        raise unknown("format", form, FORMATS)
    if not (support or model) or not (images or save) or len(variants) > 1:
        raise MetadermError(
            "Give --support or --model, the images to classify, and one value for each --set."
        )
    classifier = Classifier(model, learner=learner, backbone=backbone, settings=variants[0], device=device)
    if support:
        classifier.fit(
            support,
            image_column=image_column,
            label_column=label_column,
            sheet=sheet,
            image_root=image_root,
            skip_bad_images=skip_bad_images,
        )
    if save:
        classifier.save(save)
        note(f"Saved the classifier as {save}")
    if images:
        print(FORMATS[form](classifier.classify(images)))
    if form != "table":
        note(DISCLAIMER)
