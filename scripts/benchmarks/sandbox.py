"""The table of `proofbox run`: starting, building, the fallbacks and the watchdog."""

import json
import shutil
import statistics

from .cases import Instance, usual_case
from .process import Argv, Failure, interleaved, median, run
from .report import ERROR, Absent, Figure, Report, not_run, seconds
from .runtimes import bwrap_with_overlay, starting_true
from .workspace import Workspace

STARTS = 50
BUILDS = 5
SLOW_STARTS = 3
HOG_RUNS = 10
MEGABYTE = 1 << 20
HOG_LIMIT = 256 * MEGABYTE
# Each is bounded by itself at four times the limit, whatever the watchdog does.
HOGS = {
    "memory": "head -c 1G /dev/zero | tail -c 1G | sleep 5",
    "disk": "head -c 1G /dev/zero > /tmp/hog; sleep 5",
}
BWRAP = "bwrap with an overlay"


def wall(argv: Argv, runs: int) -> Figure:
    run(argv)
    return seconds(median(run(argv).cost for _ in range(runs)).wall)


def starting(report: Report, workspace: Workspace) -> None:
    def true(*flags: str) -> Argv:
        return workspace.base.command("run", "--no-checkout", *flags, "--", "true")

    with starting_true(workspace) as peers:
        working = {"proofbox": true()}
        run(working["proofbox"])
        for name, argv in peers.items():
            if not isinstance(argv, Absent):
                with report.attempt(name):
                    run(argv)
                    working[name] = argv
        figures: dict[str, Figure | Absent] = {
            name: argv if isinstance(argv, Absent) else ERROR for name, argv in peers.items()
        }
        figures |= {name: seconds(cost.wall) for name, cost in interleaved(working, STARTS).items()}
    ours, bwrap = figures.pop("proofbox"), figures.pop("bwrap")
    report.compare("`run -- true`", ours, BWRAP, bwrap)
    for name, figure in figures.items():
        report.compare("`run -- true`", ours, name, figure)
    report.compare("`run --no-overlay -- true`", wall(true("--no-overlay"), SLOW_STARTS), BWRAP, bwrap)
    vm = wall(true("--backend", "vm"), SLOW_STARTS) if shutil.which("qemu-system-x86_64") else not_run("no QEMU")
    report.compare("`run --backend vm -- true`", vm, BWRAP, bwrap)
    report.row("`rootfs build`, already built", wall(workspace.base.command("rootfs", "build"), STARTS))


def building(report: Report, workspace: Workspace) -> None:
    redis = Instance(workspace, usual_case(workspace, "redis/redis"))
    tree, make = redis.checkout, ["make", "-C", "deps/lua/src", "a"]
    commands: dict[str, Argv] = {"proofbox": workspace.base.command("run", "--checkout", tree, "--", *make)}
    peer = bwrap_with_overlay(workspace.root, "--overlay-src", tree, "--tmp-overlay", "/work", "--chdir", "/work")
    if not isinstance(peer, Absent):
        commands["bwrap"] = [*peer, *make]
    figures = {name: seconds(cost.wall) for name, cost in interleaved(commands, BUILDS).items()}
    theirs = peer if isinstance(peer, Absent) else figures["bwrap"]
    report.compare("`run -- make`, of redis's Lua", figures["proofbox"], BWRAP, theirs)


def overshoot(report: Report, workspace: Workspace) -> None:
    result = workspace.new_folder("hog") / "result.json"
    for limit, hog in HOGS.items():
        peaks = []
        for _ in range(HOG_RUNS):
            result.unlink(missing_ok=True)
            flags = ["--no-checkout", "--no-cgroup", f"--{limit}", str(HOG_LIMIT), "--result", str(result)]
            finished = run(workspace.base.command("run", *flags, "--", "sh", "-c", hog), check=False)
            if not result.exists() or (record := json.loads(result.read_text()))["limit"] != limit:
                raise Failure(f"the {limit} hog was not stopped by its limit: {finished.stderr}")
            peaks.append(record["peak"][limit] / MEGABYTE)
        ours = Figure(max(peaks), f"median {statistics.median(peaks):.0f}M, worst {max(peaks):.0f}M")
        allowed = Figure(HOG_LIMIT / MEGABYTE, f"{HOG_LIMIT // MEGABYTE}M")
        report.compare(f"{limit} in use when the watchdog strikes", ours, "the limit", allowed)


def table(report: Report, workspace: Workspace) -> None:
    with report.table(
        "The sandbox: wall time",
        f"Medians of whole invocations on the same root filesystem, with the peers interleaved: {STARTS} starts and "
        f"{BUILDS} builds. The two fallbacks are medians of {SLOW_STARTS}.",
        "bwrap has `--unshare-all`, and no seccomp filter or limits; its overlays and `/tmp` are in memory. podman "
        "uses runc, an overlay and no network. apptainer has `--containall`.",
        f"The overshoot is of {HOG_RUNS} single-threaded hogs. It grows with the cores that a job can fill memory "
        "from, and when the watchdog has to wait for a core.",
    ):
        starting(report, workspace)
        building(report, workspace)
        overshoot(report, workspace)
