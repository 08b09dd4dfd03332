"""Whether declared pretraining data may hold the test images."""

import re

# DermaMNIST is HAM10000 at a lower resolution, and HAM10000 is the training set of ISIC 2018.
_HAM10000 = "isic|ham10000|ham10k|humanagainstmachine|dermamnist|medmnist|skincancermnist"
# How a dataset, or a collection that holds its images, is named in descriptions of pretraining data.
ALIASES = {
    "isic2018": _HAM10000,
    "medmnist": _HAM10000 + "|mnist",  # the file may be DermaMNIST's
    "milk10k": "milk10k|isic(?!201|202[0-4])",  # it joined the ISIC Archive in 2025
    "derm7pt": "derm7|7point|sevenpoint|atlasofdermoscopy",
    "fitzpatrick17k": "fitzpatrick|fitz17k|f17k|skincon|dermaamin|atlasdermatologico",
    "pad-ufes-20": "padufes|medsiglip",
    "sd198": "sd198|sd128|sd260|dermquest",
}
# These hold photographs from atlases on the web, and ImageNet's larger sets have classes for diseases.
FROM_ATLASES = ("derm7pt", "fitzpatrick17k", "sd198")
# Data whose images are listed and fixed. A crawl of the web is not among them.
_WITHOUT_SKIN = "imagenet|imagenet1k|in1k|coco|mscoco"
_CLOSED = (
    _WITHOUT_SKIN + "|(imagenet|in)(12|21|22)k|isic20(1[6-9]|20)|ham10000|dermamnist|milk10k|padufes20|scin"
)


def _letters(text: str) -> str:
    return "".join(filter(str.isalnum, text.lower()))


def _names_test_set(dataset: str, pretraining: str) -> bool:
    """A dataset that is not ours is known by its name, which may be another name of one of ours."""
    tested = dataset.partition("-from-")[0]
    name = _letters(tested)
    same = [pattern for pattern in ALIASES.values() if re.match(pattern, name)][:1]
    return bool(re.search(ALIASES.get(tested, "|".join([name, *same])), _letters(pretraining)))


def saw_test_set(dataset: str, pretraining: str) -> bool | None:
    """Whether the test images were among the pretraining data. None means that it is unknown.

    Args:
        dataset: The tested dataset's name.
        pretraining: The data behind the starting weights, separated by commas. Empty means from scratch.
    """
    if _names_test_set(dataset, pretraining):
        return True
    tested = dataset.partition("-from-")[0]
    # Nothing tells where a user's own images came from, so only data without skin clears them.
    clear = _CLOSED if tested in ALIASES and tested not in FROM_ATLASES else _WITHOUT_SKIN
    corpora = filter(None, map(_letters, re.split("[,;+]", pretraining)))
    return False if all(re.fullmatch(clear, corpus) for corpus in corpora) else None
