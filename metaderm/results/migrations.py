"""Records before format 3, and studies before format 2, said what was run only in their command."""

import shlex
from dataclasses import fields
from typing import Any

from metaderm.backbones.pretraining import saw_test_set
from metaderm.episodes.sampler import Sampling, count_or_word

Content = dict[str, Any]
# The options that read a dataset then, and which of them a command spelled out.
_PUBLIC = ("head", "tail", "copies", "train_on", "modality", "skip_bad_images")
_PRIVATE = ("data", "where", "label_map", "groups", "train_data", "sheet", "image_root", "group_pattern")
_PRIVATE_COLUMNS = tuple(f"{name}_column" for name in ("image", "label", "group", "part", "mask"))
_SWITCHES = (
    "skip_bad_images",
    "with_head",
    "head_only",
    "meta_training",
    "search",
    "inductive",
    "transductive",
)


def _options(command: str) -> Content:
    words, options = iter(shlex.split(command)), {}
    for word in words:
        if word.startswith("--"):
            name = word.removeprefix("--").replace("-", "_")
            options[name] = name in _SWITCHES or next(words, "")
    return options


def _data(content: Content) -> Content:
    options = _options(content["command"])
    kept = [name for name in options if name in (*_PUBLIC, *_PRIVATE, *_PRIVATE_COLUMNS)]
    shared = {name: options[name] if name in _PUBLIC else None for name in kept}
    return {"name": options.get("dataset", content["dataset"]), "options": shared}


def migrated_record(content: Content) -> Content:
    if content["format"] < 4 and not content["saw_test_set"]:  # which then also stood for "unknown"
        known = saw_test_set(content["dataset"], content["pretraining"]) is False
        content = content | {"saw_test_set": False if known else None}
    if content["format"] >= 3:
        return content
    sampling = {field.name: content[field.name] for field in fields(Sampling) if field.name in content}
    if content["all_ways"]:
        sampling["ways"] = "all"
    elif content["with_head"] and content["split"] == "test":
        sampling["ways"] -= len(set(content["head"]) & set(content["classes"]))
    data = _data(content)
    if data["name"] == "derm7pt" and content["protocol"] == "strict":  # its kinds of photo met by default
        data["options"].setdefault("modality", "both")
    return content | {"data": data, "sampling": sampling}


def migrated_study(content: Content) -> Content:
    if content["format"] >= 2:
        return content
    options = _options(content.get("made_with") or content["command"])
    run: Content = {name: options.get(name, "") for name in ("learner", "backbone", "preset")}
    if "shots" in options:
        asked = {field.name: options[field.name] for field in fields(Sampling) if field.name in options}
        run["sampling"] = {name: count_or_word(value) for name, value in asked.items()}
        run["episodes"] = options["episodes"]
    return content | run | {"data": _data(content)}
