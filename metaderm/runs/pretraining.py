"""Whether declared pretraining data may hold the test images."""

# Names under which a dataset's images appear in descriptions of pretraining data.
ALIASES = {
    "isic2018": ("isic", "ham10000"),
    "derm7pt": ("derm7pt", "7point"),
    "fitzpatrick17k": ("fitzpatrick",),
    "pad-ufes-20": ("padufes",),
    "sd198": ("sd198", "sd260", "dermquest"),
}


def _letters(text: str) -> str:
    return "".join(filter(str.isalnum, text.lower()))


def saw_test_set(dataset: str, pretraining: str) -> bool:
    tested = dataset.partition("-from-")[0]
    return any(alias in _letters(pretraining) for alias in ALIASES.get(tested, (_letters(tested),)))
