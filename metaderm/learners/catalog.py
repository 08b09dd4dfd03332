"""The built-in learners, by name."""

_HOMES = {
    "reptile": "Reptile",
    "protonet": "ProtoNet",
    "finetune": "Finetune",
    "untrained": "Untrained",
    "color": "Color",
    "attributes": "Attributes",
    "best": "Best",
    "portable": "Portable",
    "zeroshot": "ZeroShot",
    "clap": "Clap",
    "simpleshot": "SimpleShot",
    "logistic": "Logistic",
    "lda": "Lda",
    "matching": "Matching",
    "fomaml": "Fomaml",
    "mixture": "Mixture",
    "bdcspn": "Bdcspn",
    "feat": "Feat",
    "relation": "Relation",
    "frn": "Frn",
}
LEARNERS = {name: f"metaderm.learners.{name}:{kind}" for name, kind in _HOMES.items()}
LEARNERS["clinic"] = "metaderm.learners.attributes:Clinic"
FIXED_FLOORS = ("color", "clinic")  # the same in every table
UNTRAINED = "untrained"  # the floor that follows each from-scratch backbone
ATTRIBUTES = "attributes"  # the floor that follows each choice of --attributes
FLOORS = (*FIXED_FLOORS, UNTRAINED, ATTRIBUTES)
AS_PUBLISHED = {name: f"{name}-paper" for name in ("reptile", "protonet", "finetune")}
LEARNERS |= {
    paper: f"metaderm.learners.as_published:{_HOMES[name]}Paper" for name, paper in AS_PUBLISHED.items()
}
