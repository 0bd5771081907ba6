"""`--max-tasks-per-child`, made to count the tasks that were handed off. Billiard counts only jobs."""

from typing import Any

from billiard import current_process
from billiard.pool import Worker


class Allowance:
    """It stands in for a pool process's `maxtasks`, with which billiard compares its count of jobs."""

    def __init__(self) -> None:
        self._most: int | None = None
        self._jobs = self._handed = 0

    def adopt(self, **_: Any) -> None:
        """Call it in a pool's process, before its first job."""
        worker = getattr(current_process(), "_target", None)
        if isinstance(worker, Worker) and worker.maxtasks:
            self._most, worker.maxtasks = worker.maxtasks, self

    def count_handed(self) -> None:
        self._handed += 1

    def is_used_up(self) -> bool:
        """Whether the process is to be replaced after the task that it is running."""
        return self._most is not None and self._jobs + 1 + self._handed >= self._most

    def __gt__(self, jobs: int) -> bool:
        self._jobs = jobs
        return jobs + self._handed < (self._most or 0)

    def __eq__(self, jobs: object) -> bool:
        return isinstance(jobs, int) and not self > jobs
