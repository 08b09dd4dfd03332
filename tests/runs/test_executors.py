from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

from metaderm.results.records import JobsFailed

KILLED_ONCE = """
import os, pathlib, signal
import metaderm

class Fragile(metaderm.Learner):
    def logits(self, task):
        if pathlib.Path(__file__).with_name("kill").exists():
            os.kill(os.getpid(), signal.SIGKILL)
        return task.query @ task.prototypes.mT
"""


@pytest.mark.parametrize("where", [{"jobs": 2}, {"executor": "submitit-local", "cpus": 1}])
def test_other_processes_give_the_local_records_and_survive_a_killed_job(run, where):
    Path("fragile.py").write_text(KILLED_ONCE)
    learners = "fragile.py:Fragile,simpleshot"
    expected = run(learner=learners, out="here")
    Path("kill").touch()
    with pytest.raises(JobsFailed, match=r"1 job failed(.|\n)*Fragile.*Log: ") as failure:
        run(learner=learners, **where)
    assert [record.learner for record in failure.value.records] == ["simpleshot", "color", *["untrained"] * 2]
    Path("kill").unlink()
    records = run(learner=learners, **where)
    assert records[1] == failure.value.records[0]  # with its timings, so it did not run again
    assert [(r.key, r.accuracy) for r in records] == [(r.key, r.accuracy) for r in expected]
    logs = "".join(
        file.read_text(errors="replace")
        for file in Path("runs/logs").rglob("*")
        if file.suffix in (".log", ".err")
    )
    assert logs.count("Training plain (supervised) on") <= 1


@pytest.fixture
def submitted(monkeypatch):
    """The arrays that would go to submitit, which here ends every job at once without a result."""
    submitit, arrays = pytest.importorskip("submitit"), []
    ended = SimpleNamespace(done=lambda: True, paths=SimpleNamespace(stderr=Path("log")))
    monkeypatch.setattr(
        submitit.AutoExecutor, "map_array", lambda _, __, jobs: arrays.append(jobs) or [ended] * len(jobs)
    )
    return arrays


def test_no_array_is_larger_than_slurm_allows(run, submitted, monkeypatch):
    monkeypatch.setattr("metaderm.runs.executors.cluster.MAX_ARRAY", 2)
    with pytest.raises(JobsFailed, match="5 jobs failed"):
        run(learner="protonet,lda,logistic", executor="submitit-local")
    assert list(map(len, submitted)) == [2, 2, 1]


@pytest.mark.parametrize(("gpus", "device"), [(0, "cpu"), (1, "cuda")])
def test_a_job_plans_only_for_a_gpu_that_it_asks_for(run, submitted, monkeypatch, gpus, device):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda card: (8, 0))
    with pytest.raises(JobsFailed):
        run(executor="submitit-local", device="auto", gpus=gpus)
    assert {job.device for job in submitted[0]} == {device}
