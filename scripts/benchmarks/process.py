"""Running a command, and what it cost."""

import os
import random
import shlex
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

Argv = Sequence[str | Path]


class Failure(Exception):
    """A measurement that must not become a figure."""


@dataclass(frozen=True)
class Cost:
    """In seconds. `cpu` covers every process of the tree that was waited for."""

    cpu: float
    wall: float

    def __str__(self) -> str:
        return f"{self.cpu:.1f} s ({self.wall:.1f} s)"


@dataclass(frozen=True)
class Finished:
    cost: Cost
    stdout: str
    stderr: str


def run(argv: Argv, *, check: bool = True, env: Mapping[str, str] | None = None) -> Finished:
    """`env` adds to the environment."""
    environment = {**os.environ, **env} if env else None
    with tempfile.TemporaryFile() as out, tempfile.TemporaryFile() as err:
        began = time.perf_counter()
        child = subprocess.Popen(argv, stdin=subprocess.DEVNULL, stdout=out, stderr=err, env=environment)
        # Unlike RUSAGE_CHILDREN, this leaves out what other threads are running.
        _, status, usage = os.wait4(child.pid, 0)
        wall = time.perf_counter() - began
        child.returncode = os.waitstatus_to_exitcode(status)
        out.seek(0)
        err.seek(0)
        stdout, stderr = out.read().decode(errors="replace"), err.read().decode(errors="replace")
    if check and child.returncode != 0:
        command = shlex.join(map(str, argv))
        raise Failure(f"status {child.returncode} from {command[:1000]}\n{stdout[-1500:]}{stderr[-1500:]}")
    return Finished(Cost(usage.ru_utime + usage.ru_stime, wall), stdout, stderr)


def median(costs: Iterable[Cost]) -> Cost:
    cpus, walls = zip(*((cost.cpu, cost.wall) for cost in costs), strict=True)
    return Cost(statistics.median(cpus), statistics.median(walls))


def interleaved(commands: Mapping[str, Argv], runs: int) -> dict[str, Cost]:
    """Each command's median. Every round has a new order, so that none always follows another's clean-up."""
    costs: dict[str, list[Cost]] = {name: [] for name in commands}
    for _ in range(runs):
        for name in random.sample(list(commands), len(commands)):
            costs[name].append(run(commands[name]).cost)
    return {name: median(each) for name, each in costs.items()}


def cores() -> list[int]:
    return sorted(os.sched_getaffinity(0))


@contextmanager
def pinned(chosen: Iterable[int]) -> Iterator[None]:
    """As taskset does, for the calling thread and whatever it starts."""
    before = cores()
    os.sched_setaffinity(0, chosen)
    try:
        yield
    finally:
        os.sched_setaffinity(0, before)


def say(text: str) -> None:
    sys.stderr.write(f"{time.strftime('%T')} {text}\n")
