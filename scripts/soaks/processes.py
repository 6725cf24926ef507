"""Finds and signals the descendants of a process that we started, and no other process."""

import os
import signal
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Process:
    pid: int
    parent: int
    name: str
    # How many pid namespaces it is in. A job's processes are in more than proofbox is.
    depth: int


def read_process(pid: int) -> Process | None:
    """Returns None if the process has ended."""
    try:
        text = Path(f"/proc/{pid}/status").read_text(errors="replace")
    except OSError:
        return None
    status = {key: value.strip() for key, _, value in (line.partition(":") for line in text.splitlines())}
    if status["State"].startswith(("Z", "X")):
        return None
    return Process(pid, int(status["PPid"]), status["Name"], len(status["NSpid"].split()))


def children(pid: int) -> list[int]:
    found: list[int] = []
    try:
        for thread in os.listdir(f"/proc/{pid}/task"):
            found += map(int, Path(f"/proc/{pid}/task/{thread}/children").read_text().split())
    except OSError:
        # The process or one of its threads has just ended.
        pass
    return found


def descendants(root: int) -> list[Process]:
    """Returns the living descendants of `root`, each after its parent."""
    found = []
    for pid in children(root):
        if process := read_process(pid):
            found += [process, *descendants(pid)]
    return found


def is_descendant(pid: int, root: int) -> bool:
    while process := read_process(pid):
        if process.parent == root:
            return True
        pid = process.parent
    return False


def send(number: signal.Signals, pid: int, root: int) -> bool:
    """Signals `pid` if it is still a descendant of `root`, which must not have been waited for. Returns whether it was.

    The pid is pinned by a descriptor before it is checked, so the signal cannot reach a later owner of the number.
    """
    try:
        descriptor = os.pidfd_open(pid)
    except OSError:
        return False
    try:
        if not is_descendant(pid, root):
            return False
        signal.pidfd_send_signal(descriptor, number)
        return True
    except ProcessLookupError:
        return False
    finally:
        os.close(descriptor)


def in_jobs(root: int) -> list[Process]:
    """Returns the processes inside the sandboxes of the proofbox `root`, and the keepers of those sandboxes."""
    proofbox = read_process(root)
    if proofbox is None:
        return []
    family = descendants(root)
    parents = {process.parent for process in family if process.depth > proofbox.depth}
    return [process for process in family if process.depth > proofbox.depth or process.pid in parents]
