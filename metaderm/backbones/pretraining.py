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


def _letters(text: str) -> str:
    return "".join(filter(str.isalnum, text.lower()))


def saw_test_set(dataset: str, pretraining: str) -> bool:
    """A dataset that is not ours is known by its name, which may be another name of one of ours."""
    tested = dataset.partition("-from-")[0]
    name = _letters(tested)
    same = [pattern for pattern in ALIASES.values() if re.match(pattern, name)][:1]
    return bool(re.search(ALIASES.get(tested, "|".join([name, *same])), _letters(pretraining)))
