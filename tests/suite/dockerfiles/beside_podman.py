"""Builds Dockerfiles with proofbox and with podman, and compares the two images' files, modes and settings.

    beside_podman.py PROOFBOX CASES.toml|CASES.json [CASE]...

Run it in the build context. The base images are ../NAME.tar, where a + in NAME stands for the colon before a tag.
"""

import hashlib
import json
import os
import posixpath
import subprocess
import sys
import tarfile
import tempfile
import tomllib
from fnmatch import fnmatch
from pathlib import Path

# podman leaves the places where it mounted its own files.
MOUNT_POINTS = {"dev", "proc", "sys", "run", "run/.containerenv", "etc/hosts", "etc/hostname", "etc/resolv.conf"}

# As root, runc would make cgroups of its own on the host. With one uid, podman's chroot does not work.
BUILD_FLAGS = [f"--isolation={'chroot' if os.geteuid() == 0 else 'oci'}", "--network=host", "--ulimit=nofile=1024:1024"]
BUILD_FLAGS += ["--pull-never", "--format=docker"]


def run(*words):
    done = subprocess.run(words, capture_output=True, text=True, check=False)
    assert done.returncode == 0, f"{words}:\n{done.stdout[-3000:]}{done.stderr[-3000:]}"


def apply_layer(layer, files):
    added = {}
    for member in layer:
        path = posixpath.normpath(member.name).lstrip("/")
        folder, name = posixpath.split(path)
        if name.startswith(".wh."):
            hidden = folder if name == ".wh..wh..opq" else posixpath.join(folder, name[4:])
        else:
            hidden = path if not member.isdir() and files.get(path, [""])[0] == "folder" else None
        if hidden:
            for gone in [other for other in files if f"{other}/".startswith(f"{hidden}/")]:
                del files[gone]
        if name.startswith(".wh.") or path == ".":
            continue
        # Owners and set-id bits are not compared, since proofbox keeps none.
        mode = oct(member.mode & 0o1777)
        if member.isdir():
            added[path] = ("folder", mode)
        elif member.issym():
            added[path] = ("link", member.linkname)
        elif member.islnk():
            added[path] = added[posixpath.normpath(member.linkname).lstrip("/")]
        elif member.isfile():
            added[path] = ("file", mode, hashlib.sha256(layer.extractfile(member).read()).hexdigest()[:12])
    files.update(added)


def read_image(path):
    """Returns the files and the settings of an archive like that of `docker save`, in one table."""
    files = {}
    with tarfile.open(path) as archive:
        [manifest] = json.load(archive.extractfile("manifest.json"))
        config = json.load(archive.extractfile(manifest["Config"]))["config"]
        for name in manifest["Layers"]:
            with tarfile.open(fileobj=archive.extractfile(name), mode="r|*") as layer:
                apply_layer(layer, files)
    found = {f"/{path}": what for path, what in files.items() if path not in MOUNT_POINTS}
    found |= {key: config.get(key) or None for key in ["User", "WorkingDir", "Entrypoint", "Shell", "ExposedPorts"]}
    # podman keeps a slash at the end.
    found["WorkingDir"] = posixpath.normpath(found["WorkingDir"] or "/")
    # An export names a shell if the image names no program.
    found["Cmd"] = config.get("Cmd") or (None if found["Entrypoint"] else ["/bin/sh"])
    found["Env"] = sorted(config["Env"])
    found["Labels"] = {key: value for key, value in (config.get("Labels") or {}).items() if "buildah" not in key}
    return found


def differences(proofbox, podman, name, case):
    Path(".dockerignore").write_text(case.get("ignore", ""))
    for file, text in case.get("files", {}).items():
        Path(file).write_text(text)
    Path("../ours").write_text(case["dockerfile"])
    Path("../theirs").write_text(case.get("podman", case["dockerfile"]))
    tag = case.get("tag", f"localhost/{name}")
    flags = case.get("flags", [])
    run(proofbox, "rootfs", "build", "../ours", "--context", ".", "--name", tag, *flags)
    run(proofbox, "rootfs", "export", tag, "-o", "../ours.image")
    run(*podman, "build", *BUILD_FLAGS, "--layers=false", "-f", "../theirs", "-t", tag, *flags, ".")
    Path("../theirs.image").unlink(missing_ok=True)
    run(*podman, "save", "-o", "../theirs.image", tag)
    ours = read_image("../ours.image")
    theirs = read_image("../theirs.image")
    keys = [key for key in sorted(ours | theirs) if ours.get(key) != theirs.get(key)]
    keys = [key for key in keys if not any(fnmatch(key, pattern) for pattern in case.get("may_differ", []))]
    return [f"  {key}: ours {ours.get(key)}, podman's {theirs.get(key)}" for key in keys]


def main(proofbox, cases_file, *chosen):
    cases = (json if cases_file.endswith(".json") else tomllib).loads(Path(cases_file).read_text())
    home = Path("../podman").resolve()
    home.mkdir()
    failed = 0
    # podman's sockets need a short path.
    with tempfile.TemporaryDirectory(dir="/tmp") as state:
        podman = ["env", f"HOME={home}", f"XDG_RUNTIME_DIR={state}", f"TMPDIR={home}", "podman"]
        podman += ["--root", f"{home}/root", "--runroot", f"{state}/run", "--tmpdir", f"{state}/tmp"]
        podman += ["--storage-driver", "overlay", "--storage-opt", "overlay.ignore_chown_errors=true"]
        podman += ["--runtime", "runc", "--cgroup-manager", "cgroupfs", "--events-backend", "none"]
        try:
            for base in sorted(Path("..").glob("*.tar")):
                name = base.stem.replace("+", ":")
                run(proofbox, "rootfs", "import", str(base), "--name", name)
                run(*podman, "import", str(base), f"docker.io/library/{name}")
            for name in chosen or cases:
                try:
                    found = differences(proofbox, podman, name, cases[name])
                except AssertionError as failure:
                    found = [str(failure)]
                print(f"{name}: {'differs' if found else 'same'}", *found[:60], sep="\n", flush=True)
                failed += bool(found)
        finally:
            run(*podman, "rmi", "--all", "--force")
            # This ends the process that holds podman's user namespace.
            run(*podman, "system", "migrate")
            run(*([] if os.geteuid() == 0 else ["unshare", "-r"]), "rm", "-rf", str(home))
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
