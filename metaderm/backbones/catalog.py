"""The built-in backbones, by name. `timm`, `table` and `trained` take an argument after a colon."""

_HOMES = {
    "plain": "convnet:Plain",
    "p4": "convnet:P4",
    "p4m": "convnet:P4M",
    "c8": "steerable:C8",
    "d8": "steerable:D8",
    "conv4": "classic:Conv4",
    "resnet12": "classic:ResNet12",
    "color": "color:MeanColor",
    "clinic": "clinic:Source",
    "timm": "pretrained:Timm",
    "table": "table:EmbeddingTable",
}
BACKBONES = {name: f"metaderm.backbones.{home}" for name, home in _HOMES.items()}
BACKBONES["trained"] = "metaderm.classifiers.backbone:Trained"
FROM_FILES = ("table", "trained")
