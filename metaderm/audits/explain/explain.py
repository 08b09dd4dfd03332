"""`metaderm explain`: saliency maps and a t-SNE map, of a user's images or of a model's own dataset."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from metaderm.audits.attributes import Bins
from metaderm.audits.explain.embedding_map import MIN_POINTS, colour_names, layout, map_chart
from metaderm.audits.explain.explanation import Explaining, Explanation, Overlay, check_count, chosen_class
from metaderm.audits.explain.held_out import explain_dataset
from metaderm.audits.explain.saliency import saliency
from metaderm.audits.subject import ModelChoice, open_subject
from metaderm.config.settings import Settings, configured, flatten
from metaderm.data.dataset import Dataset
from metaderm.data.folders import image_files
from metaderm.data.images.reading import read_images
from metaderm.data.options import changed
from metaderm.errors import MetadermError, unknown
from metaderm.predict.classifier import Classifier
from metaderm.predict.photos import Files
from metaderm.progress import progress
from metaderm.store.keys import content_key
from metaderm.studies.draft import Draft
from metaderm.text import comma_list, flag, some

MAX_IMAGES = 1000  # of a user's own, since each gets a picture
FILE_COLOURINGS = ("class", "folder")
SUPPORT_OPTIONS = {"image_column", "label_column", "group_column", "sheet", "image_root", "skip_bad_images"}
SUPPORT_OPTIONS |= {"encoding", "class_level", "unmarked", "several_labels"}


def explain(
    model: ModelChoice | Classifier | None = None,
    images: Files | None = None,
    *,
    support: Files | None = None,
    by: str | Sequence[str] = "class",
    of_class: str | None = None,
    dataset: str | Dataset | None = None,
    data: str | Path | None = None,
    learner: str | None = None,
    backbone: str | None = None,
    settings: Settings | None = None,
    seed: int = 0,
    device: str = "auto",
    out: str | Path = "runs",
    **options: Any,
) -> Explanation:
    """Explain a model on `images`, or without them on its own dataset, which also saves a study.

    Args:
        model: The `--out` folder of `bench` or `train`, or a record or study in it. With `images`,
            also a saved or fitted `Classifier`.
        dataset: A name, or a `Dataset`. By default the model's own.
        data: The dataset's folder or table.
        learner, backbone: Choose among the runs in `model`, or name your own code.
        images: Files, or folders of them.
        support: The labelled examples for a few-shot model, as for `Classifier.fit`.
        by: What colours the t-SNE map: the class, the folder, or attributes of the dataset.
        of_class: The class to explain. By default the predicted one.
        settings: Changes to the settings in the docs.
        seed: Seeds the random draws.
        device: auto, cpu, cuda, cuda:N or mps.
        out: The folder for the study.
        options: Fields of `DataOptions`, for the dataset or for a table of support images.
    """
    draft = Draft("explain", out, settings, seed)
    colourings, settings = comma_list(by) or ["class"], draft.settings
    if images is None:
        if support or model is None or isinstance(model, Classifier) or str(model).endswith(".safetensors"):
            raise MetadermError(
                "Name the images to explain. Or, to examine a model's own dataset, give as --model the "
                "--out folder of bench or train, and no --support."
            )
        chosen = draft.configured(Explaining())
        subject = open_subject(model, dataset, data, options, learner, backbone, device, draft)
        return explain_dataset(subject, colourings, of_class, chosen, seed, draft)
    options = changed(options)
    given = changed(options | {"dataset": dataset, "data": data})
    if unused := sorted(given.keys() - (SUPPORT_OPTIONS if support else set())):
        raise MetadermError(
            f"{some(map(flag, unused))} cannot apply to the named images. Leave out one or the other."
        )
    for name in set(colourings) - set(FILE_COLOURINGS):
        raise unknown("--by for named images:", name, FILE_COLOURINGS)
    files = image_files(images)
    if not 0 < len(files) <= MAX_IMAGES:
        raise MetadermError(f"Name from 1 to {MAX_IMAGES:,} images to explain, not {len(files):,}.")
    if model is None and not support:
        raise MetadermError("Give --model or --support, as for `metaderm predict`.")
    # Without a model, other settings than our own are the pretrained network's, as for `predict`.
    ours = settings.keys() & flatten(Explaining()) if model is None else settings.keys()
    chosen = configured(Explaining(), "explain", {name: settings[name] for name in ours})
    theirs = {name: value for name, value in settings.items() if name not in ours}
    if not isinstance(model, Classifier):
        model = Classifier(
            model,
            learner=learner,
            backbone=backbone,
            settings=theirs,
            encoding=options.get("encoding"),
            device=device,
        )
    if support:
        model.fit(support, **options)
    return _explain_files(model, files, colourings, of_class, chosen, seed)


def _explain_files(
    classifier: Classifier,
    files: list[Path],
    by: list[str],
    of_class: str | None,
    chosen: Explaining,
    seed: int,
) -> Explanation:
    model = classifier.model
    check_count(len(files), model.size, "Name fewer.")
    asked = chosen_class(model, of_class, len(files))
    pixels, predictions = read_images(files, model.size), classifier.classify([[file] for file in files])
    probabilities = np.array([list(answer.probabilities.values()) for answer in predictions])
    predicted = probabilities.argmax(1)
    with progress("Saliency", len(files), unit="image") as bar:
        found = saliency(model, pixels, predicted if asked is None else asked, chosen.windowed, bar.update)
    overlays = [
        Overlay(
            str(file),
            str(file.absolute()),
            model.classes[way],
            {method: maps[place] for method, maps in found.maps.items()},
            float(probabilities[place, way]),
            predictions[place].reason,
        )
        for place, (file, way) in enumerate(zip(files, found.explained, strict=True))
    ]
    charts = {}
    if len(files) >= MIN_POINTS:
        points = layout(classifier.embed(pixels), chosen.perplexity, seed)
        columns = {
            "class": ("predicted class", np.array(model.classes, object)[predicted]),
            "folder": ("folder", [file.absolute().parent.name for file in files]),
        }
        for name in by:
            title, names = columns[name]
            colours = colour_names(Bins(title, np.array(names, str)))
            charts[name] = map_chart(points, colours, title, f"{len(files):,} images")
    key = content_key([str(file) for file in files], probabilities.round(4), by, of_class, chosen, seed)
    return Explanation(f"explain-images-{key[:12]}", overlays, charts)
