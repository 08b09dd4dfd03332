"""Remembers which records answered a request, so that repeating it need not import torch."""

import json
from pathlib import Path

import metaderm
from metaderm.data.dataset import Dataset
from metaderm.runs.execution import Execution
from metaderm.runs.job import Job
from metaderm.store.cache import cache_path
from metaderm.store.files import write_text
from metaderm.store.keys import content_key

Answer = list[tuple[Path, str]]  # records, each with its variant's name


def _dataset_key(dataset: Dataset) -> str:
    columns = [
        dataset.table[name].tolist()
        for name in ("id", "image", "label", "group", "part", "source")
        if name in dataset.table
    ]
    split = dataset.head, dataset.tail, dataset.validation, dataset.families, dataset.test_share
    return content_key(
        dataset.name, columns, dataset.hashes.tolist(), split, dataset.caveats, dataset.missing_groups
    )


def request_path(jobs: list[Job], execution: Execution) -> Path | None:
    """Where the request's answer is kept. Any change to metaderm's own files makes it another request."""
    if not all(isinstance(job.learner, str) and isinstance(job.backbone, str | None) for job in jobs):
        return None
    if any(job.suite is not None for job in jobs):
        return None
    package = Path(metaderm.__file__).parent
    code = [
        (str(file), file.stat().st_mtime_ns)
        for file in sorted(package.rglob("*"))
        if file.suffix in (".py", ".toml")
    ]
    keys = {dataset: _dataset_key(dataset) for dataset in {job.dataset for job in jobs}}
    requests = [repr(vars(job) | {"dataset": keys[job.dataset]}) for job in jobs]
    return cache_path(
        "answers", content_key(code, requests, execution.device, execution.executor, execution.gpus)
    )


def recall(path: Path | None) -> Answer:
    try:
        return [(Path(name), variant) for name, variant in json.loads(path.read_bytes())] if path else []
    except (FileNotFoundError, ValueError):
        return []


def remember(path: Path, answer: Answer) -> None:
    write_text(path, json.dumps([(str(record), variant) for record, variant in answer]))
