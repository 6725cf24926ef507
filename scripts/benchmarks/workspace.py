"""The benchmark's private folder, and the stores and root filesystems in it."""

import json
import os
import shutil
import tempfile
import tomllib
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from debian_sources import Sources

from .process import run, say

PROJECT = Path(__file__).resolve().parents[2]
ROOTFS = "bookworm-gcc12"


def rootfs_lock() -> dict[str, Any]:
    lock: dict[str, Any] = tomllib.loads((PROJECT / "rootfs" / f"{ROOTFS}.lock").read_text())["lock"][0]
    return lock


def remove(folder: Path) -> None:
    # An overlay leaves directories that their owner cannot enter.
    run(["chmod", "-R", "u+rwX", folder], check=False)
    shutil.rmtree(folder)


@dataclass(frozen=True)
class Proofbox:
    """The binary, with a store and a scratch directory of its own."""

    binary: Path
    folder: Path

    @property
    def store(self) -> Path:
        return self.folder / "store"

    def command(self, verb: str, *arguments: str | Path) -> list[str | Path]:
        return [self.binary, verb, "--store", self.store, "--scratch", self.folder / "scratch", *arguments]

    def stored_bytes(self) -> int:
        """Less the results, which grow with the candidates and not with the instances."""
        files = (path for path in self.store.rglob("*") if path.is_file())
        return sum(path.stat().st_size for path in files if not path.is_relative_to(self.store / "results"))


class Workspace:
    def __init__(self, binary: Path, transplants: Path | None, folder: Path) -> None:
        self.binary = binary
        self.transplants = transplants
        self.folder = folder
        self.sources = Sources(folder / "debian")
        self._roots: dict[str, Path] = {}

    def new_folder(self, name: str) -> Path:
        return Path(tempfile.mkdtemp(prefix=f"{name}.", dir=self.folder))

    def empty(self) -> Proofbox:
        return Proofbox(self.binary, self.new_folder("proofbox"))

    @cached_property
    def base(self) -> Proofbox:
        """Has the root filesystem, and grades only the corpus. Only downloads are taken from the user's store."""
        say(f"building {ROOTFS}")
        proofbox = self.empty()
        run(proofbox.command("rootfs", "list"))
        cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
        downloads = Path(os.environ.get("PROOFBOX_STORE") or cache / "proofbox") / "blobs"
        (proofbox.store / "blobs").mkdir(exist_ok=True)
        for package in rootfs_lock()["packages"]:
            if (downloads / package["sha256"]).is_file():
                shutil.copy(downloads / package["sha256"], proofbox.store / "blobs")
        run(proofbox.command("rootfs", "build", ROOTFS))
        return proofbox

    def with_rootfs(self) -> Proofbox:
        proofbox = self.empty()
        shutil.copytree(self.base.store, proofbox.store, copy_function=os.link)
        return proofbox

    @cached_property
    def root(self) -> Path:
        """The root filesystem as a plain directory, for the peers."""
        return self._export(ROOTFS)

    @cached_property
    def root_with_ccache(self) -> Path:
        return self.root_with(ROOTFS, "ccache")

    def root_with(self, base: str, *packages: str) -> Path:
        """A root filesystem with more packages, as a plain directory."""
        text = f'format = 1\nbase = "{base}"\npackages = {json.dumps(sorted(packages))}\n'
        if text not in self._roots:
            definition = self.new_folder("definition") / "peers.toml"
            definition.write_text(text)
            self._roots[text] = self._export(definition)
        return self._roots[text]

    def _export(self, rootfs: str | Path) -> Path:
        root = self.new_folder("root")
        pack = self.base.command("run", "--no-checkout", "--rootfs", rootfs, "--", "tar", "-cC/", "--one-file-system")
        run(["bash", "-o", "pipefail", "-c", '"$@" . | tar -xC "$0"', root, *pack])
        # A peer that mounts the root read-only cannot make its own mount points.
        for name in ("ccache", "testbed", "work"):
            (root / name).mkdir(exist_ok=True)
        return root
