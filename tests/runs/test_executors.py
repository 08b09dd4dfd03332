from pathlib import Path

import pytest

from metaderm.runs.sweep import JobsFailed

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
