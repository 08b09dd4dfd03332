"""The pretraining data that the tag of a timm model names, as in `laion2b_ft_in12k_in1k`."""

import re

CORPORA = {
    "in1k": "ImageNet-1k",
    "in12k": "ImageNet-12k",
    "in21k": "ImageNet-21k",
    "in22k": "ImageNet-22k",
    "lvd142m": "LVD-142M",
    "lvd1689m": "LVD-1689M",
    "laion2b": "LAION-2B",
    "laion400m": "LAION-400M",
    "laiona": "LAION-Aesthetics",
    "webli": "WebLI",
    "openai": "OpenAI's WIT-400M",
    "datacomp1b": "DataComp-1B",
    "datacompxl": "DataComp-1B",
    "dfn2b": "DFN-2B",
    "dfn5b": "DFN-5B",
    "cc12m": "CC12M",
    "yfcc15m": "YFCC-15M",
    "yfcc100m": "YFCC-100M",
    "ig1b": "IG-1B",
    "jft": "JFT",
    "sa1b": "SA-1B",
}
# Words that say only who trained the network, or how.
NO_DATA = re.compile(
    r"fb|ms|msft|goog|sail|sw|timm|gluon|miil|pycls|cvnets|naver|tf|mx|nv|dm|tv2?"
    r"|ft|orig|augreg2?|sbb2?|rsb|aa|ap|ns|ssl|swsl|wsl|mae|fcmae|lamb|rmsp|rvgg|bt|ra\d?|[acd]\dh?|ah|ch"
    r"|[re]?\d+(e|ep)?"
)


def corpora(name: str, tag: str) -> list[str]:
    """Any word that is not understood may be more data, so the model is then named too."""
    words = [word for word in re.split("[_-]", tag) if not NO_DATA.fullmatch(word)]
    unknown = f"that of timm's {name}"
    return list(dict.fromkeys(CORPORA.get(word, unknown) for word in words)) or [unknown]
