"""Releases of C projects, from Debian's source packages."""

import os
import re
import subprocess
from pathlib import Path

PROJECT = Path(__file__).resolve().parent.parent
# These were chosen before `recipe init` was first run.
CORPUS = [
    *(f"{name}/bookworm" for name in ("libyaml", "jansson", "libconfuse", "cjson", "cmocka", "http-parser")),
    *(f"{name}/trixie" for name in ("libcbor", "libinih", "libmpdclient", "libcyaml")),
]
# It may be compressed with gzip, bzip2 or xz. The pattern leaves out a signature's `.asc`.
UPSTREAM_ARCHIVE = "*.orig.tar.*[z2]"


class Failure(Exception):
    """A check that could not run."""


def run(*argv: str | Path, cwd: Path | None = None, env: dict[str, str] | None = None) -> str:
    done = subprocess.run(argv, cwd=cwd, env=os.environ | (env or {}), capture_output=True, text=True, check=False)
    if done.returncode:
        raise Failure(f"{Path(argv[0]).name} failed:\n{done.stderr.strip()}")
    return done.stdout


class Sources:
    """Debian's source packages, through the host's mirror and with lists of our own."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        settings = {
            "Etc::sourcelist": "sources.list",
            "Etc::sourceparts": "none",
            "State::lists": "lists",
            "Cache": "cache",
        }
        self._apt = ["apt-get", "-qq", *(f"-oDir::{key}={folder / name}" for key, name in settings.items())]
        self._is_updated = False

    def _update(self) -> None:
        mirrors = run("apt-get", "indextargets", "--no-release-info", "--format", "$(REPO_URI)").split()
        mirrors = [mirror for mirror in mirrors if mirror.rstrip("/").endswith("/debian")]
        if not (mirror := os.environ.get("PROOFBOX_DEBIAN_MIRROR") or next(iter(mirrors), None)):
            raise Failure("apt has no Debian mirror; set PROOFBOX_DEBIAN_MIRROR")
        for name in ("none", "lists/partial", "cache"):
            (self._folder / name).mkdir(parents=True, exist_ok=True)
        entry = f"deb-src [signed-by={PROJECT}/rootfs/debian-archive-keys.asc] {mirror}"
        suites = ("bullseye", "bookworm", "trixie")
        (self._folder / "sources.list").write_text("".join(f"{entry} {suite} main\n" for suite in suites))
        run(*self._apt, "update")
        self._is_updated = True

    def unpack(self, source: str, into: Path) -> str:
        """Unpacks the release as its makers published it, less what Debian left out. Returns its version."""
        folder = self._folder / source
        if not any(folder.glob(UPSTREAM_ARCHIVE)):
            if not self._is_updated:
                self._update()
            folder.mkdir(parents=True, exist_ok=True)
            try:
                run(*self._apt, "source", "--only-source", "--download-only", "--tar-only", source, cwd=folder)
            except Failure:
                # Debian's own patches come in a second archive, which is not needed.
                if not any(folder.glob(UPSTREAM_ARCHIVE)):
                    raise
        archive = next(folder.glob(UPSTREAM_ARCHIVE))
        into.mkdir(parents=True)
        run("tar", "-xf", archive, "-C", into, "--strip-components=1", "--no-same-owner")
        return re.split(r"_|\+|\.orig", archive.name)[1]
