"""The built-in backbones, by name. Some take an argument after a colon."""

_HOMES = {
    "plain": "convnet:Plain",
    "p4": "convnet:P4",
    "p4m": "convnet:P4M",
    "c8": "steerable:C8",
    "d8": "steerable:D8",
    "conv4": "classic:Conv4",
    "resnet12": "classic:ResNet12",
    "color": "color:MeanColor",
    "no-pixels": "no_pixels:NoPixels",
    "clinic": "no_pixels:NoPixels",
    "timm": "pretrained:Timm",
    "hf": "pretrained:Transformers",
    "open_clip": "pretrained:OpenClip",
    "table": "table:EmbeddingTable",
}
BUILT_IN = {name: f"metaderm.backbones.{home}" for name, home in _HOMES.items()}
PRETRAINED = ("timm", "hf", "open_clip")
FROM_FILES = ("table", "trained")
