"""The table of `proofbox workspace fork`: what a fork of a built jq takes in time, disk and memory."""

import json
import shutil
from pathlib import Path

from .agents import MEGABYTE, family, kilobytes
from .cases import Instance, usual_case
from .process import Cost, median, run
from .report import Absent, Figure, Report, not_run, seconds
from .runtimes import podman
from .workspace import ROOTFS, Proofbox, Workspace

FORKS = 64
PEER_FORKS = 3
BUILD = "autoreconf -fi; ./configure --with-oniguruma=builtin; make -j$(nproc)"
EDIT = "echo >> src/jv.c"


def megabytes(count: int) -> Figure:
    return Figure(count, f"{count / MEGABYTE:.1f} MB")


def disk_bytes(folder: Path) -> int:
    # An overlay has an empty folder that its owner cannot enter.
    return int(run(["du", "-sx", "--block-size=1", folder], check=False).stdout.split()[0])


def memory_bytes(proofbox: Proofbox) -> int:
    listed = run(proofbox.command("workspace", "list", "--json")).stdout.splitlines()
    pids = [member for line in listed for member in family(json.loads(line)["pid"])]
    return sum(kilobytes(f"/proc/{pid}/status", "RssAnon", "RssShmem", "VmPTE") for pid in pids)


def fork_with_podman(workspace: Workspace, built: Path) -> Figure | Absent:
    """Returns what it takes to commit a container that has the built tree, and to start another on that."""
    if not shutil.which("podman"):
        return not_run("not installed")
    folder = workspace.new_folder("p")
    engine = podman(folder)
    start = [*engine, "run", "-d", "--network=none", "--workdir=/testbed"]
    try:
        run(["tar", "-cf", folder / "root.tar", "-C", workspace.root, "."])
        run([*engine, "import", folder / "root.tar", "localhost/toolchain"])
        parent = run([*start, "localhost/toolchain", "sleep", "600"]).stdout.strip()
        run([*engine, "cp", f"{built}/.", f"{parent}:/testbed"])
        costs = []
        for _ in range(PEER_FORKS):
            run([*engine, "exec", parent, "sh", "-c", EDIT])
            commit = run([*engine, "commit", "--quiet", parent])
            started = run([*start, commit.stdout.strip(), "sleep", "600"])
            costs.append(Cost(commit.cost.cpu + started.cost.cpu, commit.cost.wall + started.cost.wall))
        return seconds(median(costs).wall)
    finally:
        run([*engine, "rm", "--all", "--force", "--time=0"], check=False)
        run([*engine, "rmi", "--all", "--force"], check=False)
        run([*engine, "system", "migrate"], check=False)


def table(report: Report, workspace: Workspace) -> None:
    proofbox = workspace.with_rootfs()
    jq = Instance(workspace, usual_case(workspace, "jqlang/jq"))
    scratch = proofbox.folder / "scratch"

    def ask(*words: str | Path) -> str:
        return run(proofbox.command("workspace", *words)).stdout.strip()

    with report.table(
        "Forks",
        f"{jq.id} is copied into a workspace on {ROOTFS} and built there, so all of it counts as changed. Each of "
        f"{FORKS} forks but the first follows an edit of one file. Times are of whole invocations.",
        "Disk is the growth of scratch. Memory is the anonymous pages and page tables of the forks' processes, with a "
        "page that two share counted twice.",
        f"podman commits a container that has the same built tree and starts another; the median of {PEER_FORKS}.",
    ):
        try:
            parent = ask("start", "--rootfs", ROOTFS, "--workdir", "/testbed")
            ask("cp", f"{jq.checkout}/.", f"{parent}:")
            ask("exec", parent, "bash", "-ec", BUILD)
            built = workspace.new_folder("built")
            ask("cp", f"{parent}:/testbed/.", built)
            disk = disk_bytes(scratch)
            memory = memory_bytes(proofbox)

            forks = []
            for _ in range(FORKS):
                forks.append(run(proofbox.command("workspace", "fork", parent)))
                ask("exec", parent, "sh", "-c", EDIT)
            disk = disk_bytes(scratch) - disk
            memory = memory_bytes(proofbox) - memory
            ask("exec", forks[-1].stdout.strip(), "./jq", "--null-input", "1")

            first, *later = (fork.cost for fork in forks)
            usual = seconds(median(later).wall)
            report.row("the first fork, after the build", seconds(first.wall))
            report.row("a fork after an edit: the slowest", seconds(max(cost.wall for cost in later)))
            report.row(f"{FORKS} forks: disk", megabytes(disk))
            report.row(f"{FORKS} forks: memory", megabytes(memory))
            snapshot = run(proofbox.command("workspace", "snapshot", parent, "--name", "built-jq"))
            report.row("`workspace snapshot`", seconds(snapshot.cost.wall))
            ask("stop", "--all")
            peer = fork_with_podman(workspace, built)
            report.compare("a fork after an edit: the median", usual, "`podman commit` and `run -d`", peer)
        finally:
            run(proofbox.command("workspace", "stop", "--all"), check=False)
