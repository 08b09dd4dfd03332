"""Which labels of different datasets mean the same disease, or a kind of it.

The table is model-labelled from the class names. It errs towards overlap, which only costs training classes.
"""

import re
import unicodedata
from functools import cache

# The first pattern that a label matches gives its diseases. "nevus/blue" is a kind of "nevus".
_DISEASES = [
    (r"metasta.*melanoma|melanoma.*metasta", "melanoma/metastasis"),
    (r"(?<!non )\bmelanoma|lentigo maligna|^mel$", "melanoma"),
    (r"basal cell|^bcc$", "basal cell carcinoma"),
    (r"^akiec$", "actinic keratosis, squamous cell carcinoma"),
    (r"(actinic|solar) (keratos|cheilitis)|^(ack|ak)$", "actinic keratosis"),
    (r"squamous cell|bowen s|bowens|keratoacanthoma|^scc$", "squamous cell carcinoma"),
    (r"benign keratos|^bkl$", "seborrheic keratosis, lentigo"),
    (r"seborrho?eic keratos|dermatosis papulosa nigra|^(sek|sk)$", "seborrheic keratosis"),
    (r"lentigo", "lentigo"),
    (r"dermatofibroma|^df$", "dermatofibroma"),
    (r"pyogenic granuloma|granuloma pyogenic", "vascular/pyogenic granuloma"),
    (r"lymphangioma", "vascular/lymphangioma"),
    (r"angioma|angiokeratoma|port wine", "vascular/angioma"),
    (r"vascular lesion|^vasc$", "vascular"),
    (r"epidermal nevus", "epidermal nevus"),
    (r"nevus comedonicus", "comedo nevus"),
    (r"nevus sebaceous|sebaceous nevus", "sebaceous nevus"),
    (r"becker", "becker nevus"),
    (r"(clark|dysplastic|atypical) nevus", "nevus/dysplastic"),
    *((rf"\b{kind} nevus", f"nevus/{kind}") for kind in ("blue", "congenital", "halo", "spitz", "dermal")),
    *((rf"\b{kind} nevus", f"nevus/{kind}") for kind in ("combined", "recurrent", "compound", "nail")),
    (r"\bnevus|^(nv|nev|moles?)$", "nevus"),
    (r"mycosis fungoides|cutaneous t cell", "cutaneous t-cell lymphoma"),
    (r"acne keloidalis", "acne keloidalis"),
    (r"\bacne\b", "acne"),
    (r"eczema|atopic dermatitis", "eczema"),
    (r"neurodermatitis|lichen simplex", "lichen simplex"),
    (r"rosacea|rhinophyma", "rosacea"),
    (r"morphea|scleroderma", "scleroderma"),
    (r"histiocytosis", "histiocytosis"),
    (r"epiderm(al|oid) cyst", "epidermoid cyst"),
    (r"skin tag|fibroma molle|acrochordon", "skin tag"),
    (r"\bwarts?\b|verruca", "wart"),
    (r"(myxoid|mucous) cyst", "myxoid cyst"),
    *((word, word) for word in ("psoriasis", "lupus", "porokeratosis", "neurofibroma", "drug eruption")),
    *((word, word) for word in ("darier", "behcet", "hailey", "hidradenitis", "folliculitis", "ichthyosis")),
    *((word, word) for word in ("factitial", "erythema annulare", "stasis", "contact dermatitis", "keloid")),
]


@cache
def diseases(label: str) -> list[str]:
    plain = unicodedata.normalize("NFKD", label.casefold())
    words = " ".join(re.findall(r"[^\W_]+", re.sub(r"[\u0300-\u036f]", "", plain)))
    words = re.sub(r"\bna?ev(us|i)\b", "nevus", words)
    for pattern, names in _DISEASES:
        if re.search(pattern, words):
            return names.split(", ")
    return [words.replace(" ", "")]


def overlap(first: str, second: str) -> bool:
    """Whether one image could carry both labels."""
    return any(
        f"{one}/".startswith(f"{other}/") or f"{other}/".startswith(f"{one}/")
        for one in diseases(first)
        for other in diseases(second)
    )
