"""The soak that grades very many candidates, and watches what each one costs.

Every eighth candidate is new, and the rest repeat earlier ones. Of the new ones, four in five are compiled and run. The
instance is prepared before the clock starts.
"""

import argparse
import json
import os
import random
import shutil
import subprocess
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO

from benchmarks.process import run, say
from benchmarks.workspace import remove

from . import project
from .project import Result

NEW_EVERY = 8
BURST = 512
RECIPE = """format = 1
[defaults]
build = ['gcc -o check check.c']
test = './check'
parser = 'automake'
memory = '128M'
"""


@dataclass
class Soak:
    """One run: its candidates' patch numbers, and what was seen."""

    numbers: list[int]
    seen: Counter[int] = field(default_factory=Counter)
    faults: Counter[str] = field(default_factory=Counter)
    tested: set[int] = field(default_factory=set)
    gradings: list[float] = field(default_factory=list)
    latencies: list[float] = field(default_factory=list)
    megabytes: list[float] = field(default_factory=list)
    descriptors: list[int] = field(default_factory=list)
    peak_megabytes: float = 0
    own_cpu: float = 0
    cpu: float = 0
    wall: float = 0
    files: int = 0

    @staticmethod
    def of(count: int) -> "Soak":
        draw = random.Random(1).randint
        return Soak([draw(0, id // NEW_EVERY) if id % NEW_EVERY else id // NEW_EVERY for id in range(count)])

    def lines(self, ids: range) -> Iterator[bytes]:
        for id in ids:
            yield project.prediction(id, "tiny", self.numbers[id])

    def check(self, result: Result) -> None:
        id = result["id"]
        outcome = result["outcome"]
        number = self.numbers[id]
        self.seen[id] += 1
        ran = outcome in ("resolved", "tests_failed")
        is_its_own = result["index"] == id and (not ran or f"number-{number}" in result["tests"])
        if outcome != project.right_outcome(number) or not is_its_own:
            self.faults["infra_error" if outcome == "infra_error" else "wrong"] += 1
            if self.faults.total() <= 5:
                say(f"candidate {id}, with patch {number}: {json.dumps(result)}")
        elif ran and not result["reused"]["result"]:
            self.tested.add(number)
            self.gradings.append(result["seconds"]["total"])

    def sample(self, pid: int) -> None:
        status = dict(line.split(":", 1) for line in Path(f"/proc/{pid}/status").read_text().splitlines())
        # After its last result, it may have ended already.
        if "VmRSS" in status:
            self.megabytes.append(int(status["VmRSS"].split()[0]) / 1024)
            self.peak_megabytes = int(status["VmHWM"].split()[0]) / 1024
            self.descriptors.append(len(os.listdir(f"/proc/{pid}/fd")))


def send(lines: Iterator[bytes], to: IO[bytes]) -> None:
    to.writelines(lines)
    to.flush()


def grade(soak: Soak, command: Sequence[str], in_bursts: bool, log: IO[bytes]) -> None:
    """A burst is sent once the last has been answered, as a training step would."""
    count = len(soak.numbers)
    began = time.perf_counter()
    child = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=log)
    assert child.stdin and child.stdout
    try:
        for start in range(0, count, BURST):
            ids = range(start, min(start + BURST, count))
            sent = time.perf_counter()
            sender = threading.Thread(target=send, args=[soak.lines(ids if in_bursts else range(0)), child.stdin])
            sender.start()
            for id, line in zip(ids, child.stdout, strict=False):
                soak.check(json.loads(line))
                if in_bursts:
                    soak.latencies.append(time.perf_counter() - sent)
                if id % max(count // 10, 1) == count // 20:
                    soak.sample(child.pid)
                    say(f"{id} of {count}")
            sender.join()
        child.stdin.close()
        for line in child.stdout:
            soak.check(json.loads(line))
    except BaseException:
        child.terminate()
        child.wait()
        raise
    os.waitid(os.P_PID, child.pid, os.WEXITED | os.WNOWAIT)
    ticks = Path(f"/proc/{child.pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    _, status, usage = os.wait4(child.pid, 0)
    child.returncode = os.waitstatus_to_exitcode(status)
    soak.own_cpu = sum(map(int, ticks)) / os.sysconf("SC_CLK_TCK")
    soak.cpu = usage.ru_utime + usage.ru_stime
    soak.wall = time.perf_counter() - began
    soak.faults.update(lost=count - len(soak.seen), doubled=soak.seen.total() - len(soak.seen))
    if child.returncode != 0:
        soak.faults["status"] += 1
        log.seek(max(log.seek(0, os.SEEK_END) - 2000, 0))
        say(f"status {child.returncode}, after:\n{log.read().decode(errors='replace')}")


def files_in(folder: Path) -> set[Path]:
    return {Path(parent, name) for parent, folders, files in os.walk(folder) for name in folders + files}


def measure(count: int, folder: Path, toolchain: Path, instance: list[str], arguments: argparse.Namespace) -> Soak:
    soak = Soak.of(count)
    kept = folder / "kept"
    shutil.copytree(toolchain, kept / "store")
    proofbox = [arguments.proofbox, f"--store={kept / 'store'}", f"--scratch={folder / 'scratch'}"]
    instance = instance + arguments.flag
    run([*proofbox, "eval", *instance, "--gold", f"--out={folder / 'warm-up'}"])
    unpacked = files_in(folder / "scratch")
    command = [*proofbox, "score", *instance]
    if arguments.eval:
        with (folder / "predictions.jsonl").open("wb") as file:
            send(soak.lines(range(count)), file)
        command = [*proofbox, "eval", *instance, "--json", f"--predictions={file.name}", f"--out={kept / 'out'}"]
    with tempfile.TemporaryFile(dir=folder) as log:
        grade(soak, command, not arguments.eval, log)
    soak.files = len(files_in(kept)) + len(files_in(folder / "scratch") - unpacked)
    if not arguments.keep:
        remove(folder)
    return soak


def percentiles(seconds: list[float]) -> str:
    ordered = sorted(seconds)
    return ", ".join(f"{ordered[int(len(ordered) * share)]:.3f} s" for share in (0.5, 0.99)) if ordered else "-"


def report(small: Soak, large: Soak) -> None:
    def each(seconds: float, soak: Soak) -> str:
        return f"{seconds / len(soak.numbers) * 1000:.2f} ms"

    rows: dict[str, Callable[[Soak], object]] = {
        "candidates": lambda soak: len(soak.numbers),
        "distinct, built and tested": lambda soak: len(soak.tested),
        "`infra_error`": lambda soak: soak.faults["infra_error"],
        "wrong, lost, doubled": lambda soak: ", ".join(str(soak.faults[name]) for name in ("wrong", "lost", "doubled")),
        "candidates a second": lambda soak: f"{len(soak.numbers) / soak.wall:.1f}",
        "wall time for each": lambda soak: each(soak.wall, soak),
        "CPU for each": lambda soak: each(soak.cpu, soak),
        "of which the supervisor's": lambda soak: each(soak.own_cpu, soak),
        "one build and test: median, p99": lambda soak: percentiles(soak.gradings),
        f"from a burst of {BURST} to a result: median, p99": lambda soak: percentiles(soak.latencies),
        "supervisor's RSS in each tenth, MB": lambda soak: " ".join(f"{size:.0f}" for size in soak.megabytes),
        "its peak by the last tenth, MB": lambda soak: f"{soak.peak_megabytes:.0f}",
        "its open files in each tenth": lambda soak: " ".join(map(str, soak.descriptors)),
        "files and folders left, unpacked layers aside": lambda soak: soak.files,
    }
    print("| | a tenth | the whole |\n|---|---|---|")
    for name, cell in rows.items():
        print(f"| {name} | {cell(small)} | {cell(large)} |")
    scale = len(small.numbers) / len(large.numbers)
    cpu = large.cpu / small.cpu * scale - 1
    wall = large.wall / small.wall * scale - 1
    targets = {
        "the supervisor stays under 200 MB": large.peak_megabytes < 200,
        "under 1,000 files are left": large.files < 1000,
        f"a candidate costs at most 10% more (CPU {cpu:+.1%}, wall {wall:+.1%})": max(cpu, wall) <= 0.1,
    }
    print("", *(f"- {'met' if is_met else 'MISSED'}: {name}" for name, is_met in targets.items()), sep="\n")


def soak(folder: Path, toolchain: Path, arguments: argparse.Namespace) -> bool:
    """Measures both runs, prints a table of them, and returns whether every result was right."""
    instance = project.write_dataset(folder, [project.make_repository(folder, {})], RECIPE)
    small = measure(arguments.candidates // 10, folder / "tenth", toolchain, instance, arguments)
    large = measure(arguments.candidates, folder / "whole", toolchain, instance, arguments)
    report(small, large)
    return small.faults.total() + large.faults.total() == 0
