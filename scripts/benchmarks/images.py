"""The table of `eval --images` beside the official harness on podman's socket. Their reports must be equal."""

import json
import shlex
import shutil
import sys
from pathlib import Path
from typing import Any

from .image_rows import Subject, Subjects
from .process import Argv, Cost, Failure, run, say
from .report import Figure, Report, not_run
from .runtimes import podman
from .workspace import Proofbox, Workspace

# A container's monitor leaves its parent. As the adopter of orphans, this counts its CPU time too.
WAIT_FOR_ALL = """
import contextlib, ctypes, os, subprocess, sys
PR_SET_CHILD_SUBREAPER = 36
ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
status = subprocess.call(sys.argv[1:])
with contextlib.suppress(ChildProcessError):
    while True:
        os.wait()
sys.exit(status)
"""
# The harness has no option for this, and podman's Docker API gives a network to whoever does not refuse one.
OFFICIAL = """
import functools, runpy
from docker.models.containers import ContainerCollection
ContainerCollection.create = functools.partialmethod(ContainerCollection.create, network_mode="none")
runpy.run_module("swebench.harness.run_evaluation", run_name="__main__")
"""
# Without the delay, a monitor would stay for minutes after its command.
SETTINGS = '[containers]\nnetns = "none"\nhttp_proxy = false\n[engine]\nexit_command_delay = 1\n'


class Podman:
    """With a store of its own, and no network for its containers."""

    def __init__(self, workspace: Workspace) -> None:
        self.folder = workspace.new_folder("p")
        (self.folder / "containers.conf").write_text(SETTINGS)
        storage = ["--storage-driver=overlay", "--storage-opt=overlay.ignore_chown_errors=true"]
        self.command: Argv = ["env", f"CONTAINERS_CONF={self.folder}/containers.conf", *podman(self.folder), *storage]
        self._line = shlex.join(map(str, self.command))

    def load(self, archive: Path) -> Cost:
        return self._timed(f"{self._line} load --input {shlex.quote(str(archive))}")

    def serve(self, client: Argv, directory: Path) -> Cost:
        socket = shlex.quote(str(self.folder / "api"))
        return self._timed(
            # In a group of its own, since podman may serve from a child.
            f"rm -f {socket}; set -m; {self._line} system service --time=0 unix://{socket} & service=$!; set +m\n"
            f"while [ ! -S {socket} ] && kill -0 $service; do sleep 0.01; done\n"
            f"cd {shlex.quote(str(directory))} && DOCKER_HOST=unix://{socket} {shlex.join(map(str, client))}"
        )

    def _timed(self, script: str) -> Cost:
        ending = f'[ -z "${{service-}}" ] || {{ kill -- -$service; wait; }}; {self._line} system migrate'
        return run(
            [sys.executable, "-c", WAIT_FOR_ALL, "bash", "-c", f"trap {shlex.quote(ending)} EXIT\n{script}"]
        ).cost

    def stop(self) -> None:
        """Ends any container, and the process in which podman keeps its user namespace."""
        run([*self.command, "rm", "--all", "--force", "--time=0"], check=False)
        run([*self.command, "system", "migrate"], check=False)


def timed(cost: Cost) -> Figure:
    return Figure(cost.cpu, str(cost))


def disk(folder: Path) -> Figure:
    # An overlay leaves directories that their owner cannot enter, and which are empty.
    size = int(run(["du", "--summarize", "--block-size=1", folder], check=False).stdout.split()[0])
    return Figure(size, f"{size / 1e6:.0f} MB")


def reports(out: Path) -> dict[str, Any]:
    found = {str(path.relative_to(out)): json.loads(path.read_text()) for path in out.glob("logs/**/report.json")}
    final = json.loads((out / "bench.run.json").read_text())
    # It lists the images that Docker still has.
    del final["unremoved_images"]
    return found | {"the final report": final}


def check(subject: Subject, ours: Path, theirs: Path) -> None:
    expected, found = reports(theirs), reports(ours)
    for key, wanted in subject.expected.items():
        if key not in expected["the final report"][wanted]:
            logs = "".join(path.read_text()[-2000:] for path in theirs.glob(f"logs/**/{key}/*.[lt][ox][gt]"))
            raise Failure(f"the official harness does not have {key} in {wanted}:\n{logs}")
    for name in sorted(expected.keys() | found.keys()):
        if found.get(name) != expected.get(name):
            raise Failure(f"{subject.name}: {name} differs:\nours:   {found.get(name)}\ntheirs: {expected.get(name)}")


def compare(
    report: Report, workspace: Workspace, subject: Subject, python: Path, peers: tuple[Proofbox, Podman]
) -> None:
    proofbox, engine = peers
    ours, theirs = workspace.new_folder("ours"), workspace.new_folder("theirs")
    flags: Argv = ["-d", subject.rows, "-p", subject.predictions, "--run_id", "run", "--max_workers", "1"]
    say(f"grading {subject.name}")
    imported = run(proofbox.command("rootfs", "import", f"docker-archive:{subject.archive}", "--name", subject.image))
    graded = run(proofbox.command("eval", *flags, "--images", "--offline", "--out", ours, "--json"))
    loaded = engine.load(subject.archive)
    official = engine.serve(["env", "HF_HUB_OFFLINE=1", python, "-c", OFFICIAL, *flags], theirs)
    check(subject, ours, theirs)
    recorded = sum(json.loads(line)["seconds"]["cpu"] for line in graded.stdout.splitlines())
    cost = Cost(max(graded.cost.cpu, recorded), graded.cost.wall)
    report.compare(f"{subject.name}: storing the image", timed(imported.cost), "`podman load`", timed(loaded))
    report.compare(f"{subject.name}: three patches, equal reports", timed(cost), "swebench", timed(official))


def table(report: Report, workspace: Workspace, python: Path | None) -> None:
    with report.table(
        "On images: CPU time (wall time), and disk",
        "Each instance has a patch that resolves it, one that does not and one that does not apply. They are graded "
        "once, by one worker. Every `report.json` is compared, and all of the final report but `unremoved_images`.",
        "The images are made with podman, and share a layer of Debian, which is counted with MarkupSafe. jq's holds a "
        "built tree. MarkupSafe 3.0.1's patch is the change that 3.0.2 made to its C extension.",
        "The peer is `swebench` 5 on podman with runc and no network. Its time includes podman's service, and its wall "
        "time 15 s for each container, whose `tail` ignores the request to stop.",
        "proofbox unpacks a layer when it is first graded on, and podman when it loads it. For the fix, proofbox's pip "
        "uses the image's build tools and the peer's installs them afresh.",
    ):
        if not python or not shutil.which("podman"):
            report.row("every row", not_run("needs podman and --swebench"))
            return
        proofbox, builder, engine = workspace.empty(), Podman(workspace), Podman(workspace)
        try:
            say("making the images")
            subjects = Subjects(workspace, builder.command, python)
            for make in (subjects.of_python, subjects.of_c):
                with report.attempt("an instance on its image"):
                    compare(report, workspace, make(), python, (proofbox, engine))
        finally:
            builder.stop()
            engine.stop()
        theirs = disk(engine.folder / "root")
        report.compare("both images, in the store", disk(proofbox.store), "podman", theirs)
        report.compare("both images, in the store and unpacked", disk(proofbox.folder), "podman", theirs)
