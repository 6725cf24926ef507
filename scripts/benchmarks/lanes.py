"""Running measurements side by side, each pinned to a core of its own."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from queue import SimpleQueue
from typing import TypeVar

from .process import cores, pinned
from .report import Report

T = TypeVar("T")


class Lanes:
    def __init__(self, report: Report, count: int) -> None:
        self.count = count
        self._report = report
        self._pool = ThreadPoolExecutor(count)
        self._idle: SimpleQueue[int] = SimpleQueue()
        for core in cores()[:count]:
            self._idle.put(core)

    def submit(self, name: str, job: Callable[[], T]) -> Future[T | None]:
        """A job that fails is reported under `name`, and gives None."""
        return self._pool.submit(self._run, name, job)

    def stop(self) -> None:
        self._pool.shutdown(cancel_futures=True)

    def _run(self, name: str, job: Callable[[], T]) -> T | None:
        core = self._idle.get()
        try:
            with pinned([core]), self._report.attempt(name):
                return job()
            return None
        finally:
            self._idle.put(core)
