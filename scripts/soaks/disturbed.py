"""The soak that throws signals and suspensions at running jobs.

Each round has a base commit of its own, so preparation is disturbed too. Its candidates are graded twice with one
store: first disturbed, then undisturbed. The second pass shows whatever the first one stored.
"""

import json
import math
import os
import random
import signal
import subprocess
import time
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

from benchmarks.process import say

from . import processes, project
from .project import Result

SIGNALS = [signal.SIGHUP, signal.SIGINT, signal.SIGUSR1, signal.SIGTERM, signal.SIGKILL]
SUSPENSIONS = ["SIGSTOP to proofbox", "SIGTSTP to its group", "SIGSTOP to all its processes"]
FAULTS = ["wrong", "lost", "doubled", "wrongly stored", "wrong afterwards", "bad exit status"]
CANDIDATES_PER_ROUND = 20
# These are graded only in the second pass, and so are built on whatever preparation the first one stored.
LATE_CANDIDATES = 4
# The suspension comes within this many seconds of a pass's start, or as soon afterwards as a job runs.
LATEST_SUSPENSION = 4
# A pass that takes longer than this many timeouts is taken to hang.
MOST_TIMEOUTS_PER_PASS = 30

FILES = {
    "Makefile": "check: check.o other.o\n\t$(CC) -o $@ $^\n",
    "other.c": "int other(void) { return 0; }\n",
}
# The sleep leaves time for a signal to strike during the tests.
TEST_RUNNERS = {
    "stops at a failure": "set -e\nsleep 0.2\n./check\n",
    # As most real runners do, this one reports a killed test as a failed one, and shows no sign of the signal.
    "hides signals": "{ sleep 0.2 && ./check; } 2> /dev/null || echo 'FAIL: answer'\n",
}
RECIPE = """format = 1
[defaults]
build = ['make']
test = 'sh run-tests'
parser = 'automake'
memory = '256M'
"""
SCRIPT = """#!/bin/bash
set -uxo pipefail
cd /testbed
git checkout {base} tested
git apply -v - <<'EOF'
{test_patch}
EOF
make
: '>>>>> Start Test Output'
sh run-tests
: '>>>>> End Test Output'
"""


@dataclass(frozen=True)
class Settings:
    # The binary with its store and scratch.
    proofbox: list[str]
    flags: list[str]
    candidates: int
    seed: int
    # The mean time between two signals, in seconds.
    interval: float
    timeout: float


@dataclass
class Disturber:
    """Disturbs one proofbox, which leads a process group of its own and has not been waited for."""

    pid: int
    settings: Settings
    chance: random.Random
    counts: Counter[str]
    log: list[str]

    def note(self, event: str) -> None:
        self.log.append(f"{time.strftime('%T')} {event}")

    def throw_a_signal(self) -> None:
        running = processes.in_jobs(self.pid)
        if not running:
            return
        # Choosing a name first gives a short-lived compiler the same chance as the many shells.
        name = self.chance.choice(sorted({process.name for process in running}))
        victim = self.chance.choice([process for process in running if process.name == name])
        number = self.chance.choice(SIGNALS)
        if processes.send(number, victim.pid, self.pid):
            self.counts[number.name] += 1
            self.note(f"{number.name} to {victim}")

    def suspend(self, how: str) -> None:
        """Suspends proofbox for longer than any of its jobs has left."""
        self.counts[how] += 1
        self.note(how)
        stopped = []
        try:
            if how == "SIGTSTP to its group":
                os.killpg(self.pid, signal.SIGTSTP)
            else:
                os.kill(self.pid, signal.SIGSTOP)
            if how == "SIGSTOP to all its processes":
                stopped = processes.descendants(self.pid)
                for process in stopped:
                    processes.send(signal.SIGSTOP, process.pid, self.pid)
            time.sleep(self.settings.timeout + 2)
        finally:
            for process in reversed(stopped):
                processes.send(signal.SIGCONT, process.pid, self.pid)
            os.killpg(self.pid, signal.SIGCONT)


@dataclass
class Round:
    number: int
    folder: Path
    settings: Settings
    counts: Counter[str]
    dataset: list[str] = field(default_factory=list)
    events: list[str] = field(default_factory=list)

    def run(self) -> None:
        runner = list(TEST_RUNNERS)[self.number // 2 % len(TEST_RUNNERS)]
        say(f"round {self.number}: the test runner {runner}")
        files = {**FILES, "run-tests": TEST_RUNNERS[runner], "round": f"{self.folder}\n"}
        row = project.make_repository(self.folder, files)
        script = SCRIPT.format(base=row["base_commit"], test_patch=project.TEST_PATCH)
        rows = [
            {**row, "instance_id": "by-recipe"},
            {**row, "instance_id": "by-script", "eval_script": script, "log_parser": "parse_log_jq"},
        ]
        self.dataset = project.write_dataset(self.folder, rows, RECIPE)
        faults_before = count_faults(self.counts)
        for result in self.grade("disturbed", CANDIDATES_PER_ROUND, disturb=True):
            self.counts["candidates"] += 1
            if result["outcome"] == "infra_error":
                self.counts["infra_error"] += 1
            elif not is_right(result):
                self.fault("wrong", describe(result))
        for result in self.grade("undisturbed", CANDIDATES_PER_ROUND + LATE_CANDIDATES, disturb=False):
            is_stored = result["reused"]["result"]
            self.counts["read back from the store"] += is_stored
            if not is_right(result):
                self.fault("wrongly stored" if is_stored else "wrong afterwards", describe(result))
        (self.folder / "disturbances.log").write_text("".join(f"{event}\n" for event in self.events))
        if count_faults(self.counts) > faults_before:
            say("\n  ".join([f"round {self.number} was disturbed by:", *self.events]))

    def fault(self, kind: str, detail: str) -> None:
        self.counts[kind] += 1
        say(f"round {self.number}: {kind}: {detail}")

    def grade(self, name: str, count: int, disturb: bool) -> list[Result]:
        """Grades the first `count` candidates, by `eval` and `score` in alternate rounds, and returns their results."""
        predictions = self.folder / f"{name}-predictions.jsonl"
        predictions.write_bytes(b"".join(project.prediction(id, instance_of(id), id) for id in range(count)))
        if self.number % 2 == 0:
            command = ["eval", "--json", f"--predictions={predictions}", f"--out={self.folder / name}"]
        else:
            command = ["score"]
        command += [*self.dataset, f"--timeout={self.settings.timeout}", *self.settings.flags]
        output = self.folder / f"{name}-results.jsonl"
        log = self.folder / f"{name}.log"
        with predictions.open("rb") as stdin, output.open("wb") as stdout, log.open("wb") as stderr:
            argv = self.settings.proofbox + command
            child = subprocess.Popen(argv, stdin=stdin, stdout=stdout, stderr=stderr, process_group=0)
        try:
            self.watch(child, disturb)
        finally:
            child.kill()
            child.wait()

        results = [json.loads(line) for line in output.read_text().splitlines()]
        seen = Counter(result["id"] for result in results)
        for id in range(count):
            if seen[id] != 1:
                self.fault("doubled" if seen[id] else "lost", f"candidate {id}, {name}")
        right_status = 1 if any(result["outcome"] == "infra_error" for result in results) else 0
        if child.returncode != right_status:
            self.fault("bad exit status", f"{child.returncode}, after:\n{log.read_text(errors='replace')[-2000:]}")
        return results

    def watch(self, child: subprocess.Popen[bytes], disturb: bool) -> None:
        """Returns once `child` has ended or is taken to hang. Meanwhile throws signals at it, and suspends it once."""
        chance = random.Random(f"{self.settings.seed} {self.number}")
        disturber = Disturber(child.pid, self.settings, chance, self.counts, self.events)
        deadline = time.monotonic() + MOST_TIMEOUTS_PER_PASS * self.settings.timeout
        suspension: str | None = SUSPENSIONS[self.number % len(SUSPENSIONS)]
        suspend_at = time.monotonic() + chance.uniform(0, LATEST_SUSPENSION)
        while child.poll() is None and time.monotonic() < deadline:
            if disturb and suspension and time.monotonic() > suspend_at and processes.in_jobs(child.pid):
                disturber.suspend(suspension)
                suspension = None
            elif disturb:
                disturber.throw_a_signal()
            time.sleep(chance.expovariate(1 / self.settings.interval))


def instance_of(id: int) -> str:
    """Gives each instance every kind of patch."""
    return "by-script" if id // len(project.OUTCOMES) % 2 else "by-recipe"


def is_right(result: Result) -> bool:
    """A patch that fails must fail for its own reason, and not because a signal cut its build or its tests short."""
    number = result["id"]
    outcome = project.right_outcome(number)
    if result["outcome"] != outcome:
        return False
    if outcome == "patch_failed":
        return True
    if outcome == "build_failed":
        return "undeclared" in result["reason"]
    answer = "passed" if outcome == "resolved" else "failed"
    return bool(result["tests"] == {f"number-{number}": "passed", "answer": answer})


def describe(result: Result) -> str:
    shown = {key: result.get(key) for key in ("id", "instance_id", "outcome", "reason", "flags", "tests")}
    return f"should be {project.right_outcome(result['id'])}: {json.dumps(shown)}"


def count_faults(counts: Counter[str]) -> int:
    return sum(counts[kind] for kind in FAULTS)


def soak(folder: Path, settings: Settings) -> bool:
    """Runs the rounds, prints a table of what happened, and returns whether every result was right."""
    counts: Counter[str] = Counter()
    rounds = math.ceil(settings.candidates / CANDIDATES_PER_ROUND)
    for number in range(1, rounds + 1):
        Round(number, folder / f"round-{number}", settings, counts).run()
    signal_names = [number.name for number in SIGNALS]
    print("| | count |\n|---|---|")
    for name in ["candidates", *signal_names, *SUSPENSIONS, "infra_error", "read back from the store", *FAULTS]:
        print(f"| {name} | {counts[name]} |")
    if not any(counts[name] for name in signal_names):
        say("no signal reached a job, so this shows nothing")
        return False
    return count_faults(counts) == 0
