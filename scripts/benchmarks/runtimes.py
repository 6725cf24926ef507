"""Other ways to run a command in a root filesystem without root."""

import getpass
import json
import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from .official import bwrap
from .process import Argv, run
from .report import Absent, not_run
from .workspace import Workspace


def bwrap_with_overlay(root: Path, *mounts: str | Path) -> Argv | Absent:
    if not shutil.which("bwrap") or "--tmp-overlay" not in run(["bwrap", "--help"]).stdout:
        return not_run("needs bubblewrap 0.10")
    return bwrap("--overlay-src", root, "--tmp-overlay", "/", *mounts)


def runc(root: Path, folder: Path) -> Argv:
    run(["runc", "spec", "--rootless", "--bundle", folder])
    config = json.loads((folder / "config.json").read_text())
    config["root"]["path"] = str(root)
    config["process"] |= {"terminal": False, "args": ["true"]}
    (folder / "config.json").write_text(json.dumps(config))
    return ["runc", "--root", folder / "state", "run", "--bundle", folder, folder.name]


def podman(folder: Path) -> Argv:
    """With no state outside `folder`."""
    places = ["env", f"HOME={folder}", f"XDG_RUNTIME_DIR={folder}"]
    directories = [f"--root={folder}/root", f"--runroot={folder}/run", f"--tmpdir={folder}/tmp"]
    return [*places, "podman", *directories, "--runtime=runc", "--cgroup-manager=cgroupfs", "--events-backend=none"]


@contextmanager
def starting_true(workspace: Workspace) -> Iterator[dict[str, Argv | Absent]]:
    """By name, each peer's command line for `true`."""
    root, folder = workspace.root, workspace.new_folder("p")
    # ch-run insists on it, and starting it through env would add to its time.
    os.environ.setdefault("USER", getpass.getuser())
    overlaid = bwrap_with_overlay(root)
    peers: dict[str, Argv | Absent] = {"bwrap": overlaid if isinstance(overlaid, Absent) else [*overlaid, "true"]}
    makers: dict[str, Callable[[], Argv]] = {
        "ch-run": lambda: ["ch-run", root, "--", "true"],
        "runc": lambda: runc(root, workspace.new_folder("runc")),
        "podman": lambda: [*podman(folder), "run", "--rm", "--network=none", "--rootfs", f"{root}:O", "true"],
        "apptainer": lambda: [
            "env",
            f"APPTAINER_CONFIGDIR={folder}",
            "apptainer",
            "exec",
            "--containall",
            root,
            "true",
        ],
    }
    for name, make in makers.items():
        peers[name] = make() if shutil.which(name) else not_run("not installed")
    try:
        yield peers
    finally:
        if shutil.which("podman"):
            # Ends the process in which podman keeps its user namespace.
            run([*podman(folder), "system", "migrate"], check=False)
