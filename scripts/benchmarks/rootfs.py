"""The table of building a root filesystem, against mmdebstrap."""

import hashlib
import os
import shutil
import tarfile
from email.utils import formatdate
from pathlib import Path
from typing import Any

from .process import Failure, run
from .report import ERROR, Absent, Figure, Report, not_run, seconds
from .workspace import ROOTFS, Workspace, rootfs_lock

# What proofbox leaves out too.
EXCLUDED = ("/usr/share/man/*", "/usr/share/info/*", "/usr/share/doc/*", "/usr/share/locale/*")


def local_mirror(workspace: Workspace, lock: dict[str, Any]) -> Path:
    """Holds the locked packages and no others, so that both tools install the same and neither downloads."""
    mirror = workspace.new_folder("mirror")
    for package in lock["packages"]:
        file = mirror / package["file"]
        file.parent.mkdir(parents=True, exist_ok=True)
        os.link(workspace.base.store / "blobs" / package["sha256"], file)
    return mirror


def index_for_apt(mirror: Path, lock: dict[str, Any]) -> None:
    index = ""
    for package in lock["packages"]:
        index += run(["dpkg-deb", "--field", mirror / package["file"]]).stdout
        index += f"Filename: {package['file']}\nSize: {package['size']}\nSHA256: {package['sha256']}\n\n"
    release, name, content = mirror / "dists" / lock["suite"], "main/binary-amd64/Packages", index.encode()
    (release / name).parent.mkdir(parents=True)
    (release / name).write_bytes(content)
    (release / "Release").write_text(
        f"Codename: {lock['suite']}\nDate: {formatdate(usegmt=True)}\nArchitectures: amd64\nComponents: main\n"
        f"SHA256:\n {hashlib.sha256(content).hexdigest()} {len(content)} {name}\n"
    )


def mmdebstrap(workspace: Workspace, lock: dict[str, Any], mirror: Path) -> Figure:
    index_for_apt(mirror, lock)
    folder = workspace.new_folder("mmdebstrap")
    names = [package["name"] for package in lock["packages"]]
    options = [
        "--mode=fakechroot",
        "--variant=essential",
        f"--include={','.join(names)}",
        "--hook-dir=/usr/share/mmdebstrap/hooks/merged-usr",
        *(f"--dpkgopt=path-exclude={pattern}" for pattern in EXCLUDED),
    ]
    source = f"deb [trusted=yes] copy://{mirror} {lock['suite']} main"
    variables = {"TMPDIR": str(folder), "PATH": f"{os.environ['PATH']}:/usr/sbin:/sbin"}
    cost = run(["mmdebstrap", *options, lock["suite"], folder / "root.tar", source], env=variables).cost
    with tarfile.open(folder / "root.tar") as archive:
        status = archive.extractfile("./var/lib/dpkg/status")
        installed = status.read().count(b"Status: install ok installed") if status else 0
    if installed != len(names):
        raise Failure(f"mmdebstrap installed {installed} of {len(names)} packages")
    return seconds(cost.wall)


def table(report: Report, workspace: Workspace) -> None:
    lock = rootfs_lock()
    with report.table(
        "A root filesystem: wall time",
        f"Both install the same {len(lock['packages'])} packages from a mirror on the local disk, once, without "
        "manuals or translations. proofbox starts with an empty store and writes a compressed layer; mmdebstrap runs "
        "in `fakechroot` mode, which needs only one uid, and writes a plain tar file.",
    ):
        missing = [tool for tool in ("mmdebstrap", "fakechroot", "fakeroot", "dpkg-deb") if not shutil.which(tool)]
        peer: Figure | Absent = not_run(f"no {missing[0]}") if missing else ERROR
        mirror = local_mirror(workspace, lock)
        build = workspace.empty().command("rootfs", "build", ROOTFS)
        ours = run(build, env={"PROOFBOX_DEBIAN_MIRROR": f"file:{mirror}"}).cost
        if not missing:
            with report.attempt("mmdebstrap"):
                peer = mmdebstrap(workspace, lock, mirror)
        report.compare(f"`rootfs build {ROOTFS}`", seconds(ours.wall), "mmdebstrap", peer)
