"""The table of `proofbox workspace`: starting, running a command, and lying idle."""

import json
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from .cases import Instance, usual_case
from .process import Argv, interleaved, median, run
from .report import Absent, Figure, Report, not_run, seconds
from .runtimes import podman
from .workspace import Proofbox, Workspace

STARTS = 20
EXECS = 50
IDLE = 200
IDLE_SECONDS = 10
MEGABYTE = 1e6


@contextmanager
def container(workspace: Workspace) -> Iterator[tuple[Argv, Figure] | Absent]:
    """podman's command line for an exec, and what its start takes."""
    if not shutil.which("podman"):
        yield not_run("not installed")
        return
    engine = podman(workspace.new_folder("p"))
    start = [*engine, "run", "-d", "--network=none", "--rootfs", f"{workspace.root}:O", "sleep", "600"]
    try:
        name = run(start).stdout.strip()
        yield [*engine, "exec", name], seconds(median(run(start).cost for _ in range(5)).wall)
    finally:
        run([*engine, "rm", "--all", "--force", "--time=0"], check=False)
        run([*engine, "system", "migrate"], check=False)


def family(pid: int) -> list[int]:
    lists = Path(f"/proc/{pid}/task").glob("*/children")
    return [pid, *(member for each in lists for child in each.read_text().split() for member in family(int(child)))]


def kilobytes(file: str, *keys: str) -> int:
    rows = (line.split() for line in Path(file).read_text().splitlines())
    return sum(int(row[1]) * 1024 for row in rows if row[0].rstrip(":") in keys)


def cpu_seconds(pids: list[int]) -> float:
    threads = (thread for pid in pids for thread in Path(f"/proc/{pid}/task").iterdir())
    return sum(int((thread / "schedstat").read_text().split()[0]) for thread in threads) / 1e9


def lying_idle(report: Report, proofbox: Proofbox, start: Argv) -> None:
    time.sleep(3)
    before = kilobytes("/proc/meminfo", "MemAvailable")
    for _ in range(IDLE):
        run(proofbox.command("workspace", "exec", run(start).stdout.strip(), "true"))
    time.sleep(3)
    taken = before - kilobytes("/proc/meminfo", "MemAvailable")
    listed = run(proofbox.command("workspace", "list", "--json")).stdout.splitlines()
    pids = [member for line in listed for member in family(json.loads(line)["pid"])]
    private = sum(kilobytes(f"/proc/{pid}/status", "RssAnon", "RssShmem", "VmPTE") for pid in pids)
    for what, total in [("its processes' own memory", private), ("the host's loss of available memory", taken)]:
        each = total / len(listed) / MEGABYTE
        report.row(f"each of {len(listed)} idle: {what}", Figure(each, f"{each:.2f} MB"))
    began = cpu_seconds(pids)
    time.sleep(IDLE_SECONDS)
    report.row(f"all of them: CPU in {IDLE_SECONDS} s", seconds(cpu_seconds(pids) - began))


def table(report: Report, workspace: Workspace) -> None:
    proofbox = workspace.with_rootfs()
    jq = Instance(workspace, usual_case(workspace, "jqlang/jq"))
    start = proofbox.command("workspace", "start", jq.dataset, "-i", jq.id, "--repos", jq.repos)
    stop = proofbox.command("workspace", "stop", "--all")
    with report.table(
        "Workspaces",
        f"On {jq.id}, already built. Medians of whole invocations: {STARTS} starts (podman: 5), and {EXECS} execs, "
        "interleaved. podman uses runc, an overlay of the same toolchain and no network.",
        "A workspace is three processes. Their own memory is anonymous pages and page tables, with a page that two "
        "share counted twice. The host's loss includes the kernel's namespaces and mounts.",
    ):
        try:
            name = run(start).stdout.strip()
            started = seconds(median(run(start).cost for _ in range(STARTS)).wall)
            execs: dict[str, Argv] = {"proofbox": proofbox.command("workspace", "exec", name, "true")}
            with container(workspace) as peer:
                if not isinstance(peer, Absent):
                    execs["podman"] = [*peer[0], "true"]
                figures = {who: seconds(cost.wall) for who, cost in interleaved(execs, EXECS).items()}
            peers = (peer, peer) if isinstance(peer, Absent) else (peer[1], figures["podman"])
            report.row("`workspace start`", started)
            report.compare("`workspace start`", started, "`podman run -d`", peers[0])
            report.compare("`workspace exec true`", figures["proofbox"], "`podman exec`", peers[1])
            diff = proofbox.command("workspace", "diff", name)
            report.row("`workspace diff`", seconds(median(run(diff).cost for _ in range(5)).wall))
            run(stop)
            lying_idle(report, proofbox, start)
        finally:
            run(stop, check=False)
