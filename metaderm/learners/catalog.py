"""The built-in learners, by name."""

_HOMES = {
    "reptile": "Reptile",
    "protonet": "ProtoNet",
    "finetune": "Finetune",
    "color": "Color",
    "clinic": "Clinic",
    "best": "Best",
    "portable": "Portable",
    "simpleshot": "SimpleShot",
    "logistic": "Logistic",
    "lda": "Lda",
    "matching": "Matching",
    "fomaml": "Fomaml",
    "mixture": "Mixture",
    "bdcspn": "Bdcspn",
}
LEARNERS = {name: f"metaderm.learners.{name}:{kind}" for name, kind in _HOMES.items()}
