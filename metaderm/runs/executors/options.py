"""The options that say where jobs run. Imports nothing heavy: `--help` reads them."""

from dataclasses import dataclass

from metaderm.config.option import option
from metaderm.errors import check_range, unknown

EXECUTORS = ("local", "slurm", "submitit-local")


@dataclass(frozen=True)
class Execution:
    device: str = option("auto, cpu, cuda, cuda:N or mps.", "auto")
    jobs: int | None = option("Jobs at once: local processes, spread over the GPUs, or Slurm tasks.", None)
    executor: str = option("local, slurm, or submitit-local to try Slurm's path on this machine.", "local")
    partition: str | None = option("slurm: the partition.", None)
    gpus: int = option("slurm: GPUs for each job.", 0)
    cpus: int = option("slurm: cores for each job.", 2)
    memory: int = option("slurm: gigabytes for each job.", 8)
    minutes: int = option("slurm: the time limit, after which a job is requeued and resumes.", 240)
    show_settings: bool = option("Print every setting of each method, and not only the changed ones.", False)

    def __post_init__(self) -> None:
        if self.executor not in EXECUTORS:
            raise unknown("executor", self.executor, EXECUTORS)
        check_range("jobs", 1 if self.jobs is None else self.jobs, 1, 1024)
        for name, least in (("gpus", 0), ("cpus", 1), ("memory", 1), ("minutes", 1)):
            check_range(name, getattr(self, name), least, 1_000_000)
