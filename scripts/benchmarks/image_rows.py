"""Two instances as SWE-bench 5 has them: a built checkout in an image, and a row for each of three patches."""

import hashlib
import json
import shlex
import shutil
import tarfile
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from .cases import Instance, usual_case
from .process import Argv, Failure, run
from .workspace import ROOTFS, Workspace

PACKAGES = ["python3-dev", "python3-venv", "python3-pytest", "python3-wheel", "python3-wheel-whl"]
# The second mends a bug in the C extension of the first, so a patch works only if pip builds it again.
MARKUPSAFE = {
    "3.0.1": "3e683ee4f5d0fa2dde4db77ed8dd8a876686e3fc417655c2ece9a90576905344",
    "3.0.2": "ee55d3edf80167e48ea11a923c7386f4669df67d7994554387f84e7d8b0a2bf0",
}
# Debian's wheels stand in for the network, in which the official harness would find the build tools.
PYTHON_SET_UP = """printf '[global]\\nno-index = true\\nfind-links = /usr/share/python-wheels\\n' > /etc/pip.conf
python3 -m venv --system-site-packages /opt/venv; . /opt/venv/bin/activate; python -m pip install -e ."""


@dataclass(frozen=True)
class Subject:
    name: str
    # As `docker save` writes it.
    archive: Path
    image: str
    rows: Path
    predictions: Path
    # By instance id, the list of the final report that it belongs in.
    expected: dict[str, str]


def with_a_comment(file: str, first_line: str, comment: str) -> str:
    return f"diff --git a/{file} b/{file}\n--- a/{file}\n+++ b/{file}\n@@ -1 +1,2 @@\n+{comment}\n {first_line}\n"


class Subjects:
    def __init__(self, workspace: Workspace, podman: Argv, python: Path) -> None:
        self._workspace, self._podman, self._python = workspace, podman, python
        folder = workspace.new_folder("base")
        definition = folder / "both.toml"
        definition.write_text(f'format = 1\nbase = "{ROOTFS}"\npackages = {json.dumps(PACKAGES)}\n')
        pack = ["run", "--no-checkout", "--rootfs", str(definition), "--", "tar", "-cC/", "--one-file-system", "."]
        run(["bash", "-c", '"$@" > "$0"', folder / "root.tar", *workspace.base.command(*pack)])
        run([*podman, "import", folder / "root.tar", "localhost/base"])
        shutil.rmtree(folder)

    def of_c(self) -> Subject:
        """jq is built in the image, and its script builds only what a patch has changed."""
        case = replace(usual_case(self._workspace, "jqlang/jq"), script=None, when={"dialect": "multi-swe-bench"})
        instance = Instance(self._workspace, case)
        published, source = instance.row(), instance.case.source
        lists = {"FAIL_TO_PASS": instance.must_pass, "PASS_TO_PASS": list(published["p2p_tests"])}
        row = {"repo": "jqlang/jq", "test_patch": instance.test_patch, "log_parser": "parse_log_jq"} | lists
        image = self._build("jq", instance.checkout, "\n".join(instance.build))
        comment = with_a_comment(source, (instance.checkout / source).read_text().split("\n")[0], "/* A comment. */")
        patches = (published["fix_patch"], comment, instance.misfit())
        row |= {"base_commit": published["base"]["sha"]}
        return self._subject(instance.case.name, image, row, "make", "make check", patches)

    def of_python(self) -> Subject:
        folder = self._workspace.new_folder("markupsafe")
        old, new = (self._release(folder, version) for version in MARKUPSAFE)
        git: Argv = ["git", "-C", old, "-c", "user.name=bench", "-c", "user.email=bench@example.invalid"]
        for command in ("init", "add --all", "commit --message base"):
            run([*git, *command.split()])
        fix, tests = (run([*git, f"--work-tree={new}", "diff", "--", path]).stdout for path in ("*.c", "tests"))
        image = self._build("markupsafe", old, PYTHON_SET_UP)
        test = "pytest -rA tests/test_escape.py"
        before = run([*self._podman, "run", "--rm", image, "bash", "-c", f"/opt/venv/bin/python -m {test}"]).stdout
        row = {
            "repo": "pallets/markupsafe",
            "base_commit": run([*git, "rev-parse", "HEAD"]).stdout.strip(),
            "test_patch": tests,
            "log_parser": "parse_log_pytest",
            "FAIL_TO_PASS": ["tests/test_escape.py::test_subclass[markupsafe._speedups]"],
            "PASS_TO_PASS": [line.split()[1] for line in before.split("\n") if line.startswith("PASSED ")],
        }
        source = "src/markupsafe/__init__.py"
        comment = with_a_comment(source, (old / source).read_text().split("\n")[0], "# A comment.")
        patches = (fix, comment, fix.replace("CheckExact", "NoSuchLine"))
        install = "source /opt/venv/bin/activate\npython -m pip install -e ."
        return self._subject("MarkupSafe", image, row, install, f"python -m {test}", patches)

    def _release(self, folder: Path, version: str) -> Path:
        download = ["-m", "pip", "download", "--no-deps", "--no-binary=markupsafe", f"markupsafe=={version}"]
        run([self._python, *download, "--dest", folder])
        archive = folder / f"markupsafe-{version}.tar.gz"
        if hashlib.sha256(archive.read_bytes()).hexdigest() != MARKUPSAFE[version]:
            raise Failure(f"{archive.name} is not the published one")
        with tarfile.open(archive) as release:
            release.extractall(folder)
        return folder / f"markupsafe-{version}"

    def _build(self, name: str, checkout: Path, commands: str) -> str:
        image, podman = f"localhost/sweb.eval.x86_64.{name}:latest", self._podman
        script = f"cp -a /checkout /testbed\ncd /testbed\n{commands}"
        mount = f"--volume={checkout}:/checkout:ro"
        run([*podman, "run", "--pull=never", f"--name={name}", mount, "localhost/base", "bash", "-ec", script])
        run([*podman, "commit", "--change=WORKDIR=/testbed", name, image])
        run([*podman, "rm", name])
        return image

    def _subject(
        self, name: str, image: str, row: dict[str, Any], build: str, test: str, patches: tuple[str, str, str]
    ) -> Subject:
        folder, base = self._workspace.new_folder(name), row["base_commit"]
        run([*self._podman, "save", "--output", folder / "image.tar", image])
        files = shlex.join(line[6:] for line in row["test_patch"].split("\n") if line.startswith("--- a/"))
        script = (
            f"#!/bin/bash\nset -uxo pipefail\ncd /testbed\ngit status\ngit -c core.fileMode=false diff {base}\n{build}\n"
            f"git checkout {base} {files}\ngit apply -v - <<'EOF_TESTS'\n{row['test_patch']}\nEOF_TESTS\n"
            f": '>>>>> Start Test Output'\n{test}\n: '>>>>> End Test Output'\ngit checkout {base} {files}\n"
        )
        row = row | {"image": image, "version": "1", "eval_type": "pass_and_fail", "eval_script": script}
        lists = ("resolved_ids", "unresolved_ids", "error_ids")
        expected = {f"{row['repo'].replace('/', '__')}-{at}": key for at, key in enumerate(lists)}
        rows = [row | {"instance_id": key, "patch": patches[0]} for key in expected]
        predictions = [
            {"instance_id": key, "model_name_or_path": "bench", "model_patch": patch}
            for key, patch in zip(expected, patches, strict=True)
        ]
        for file, lines in (("rows.jsonl", rows), ("predictions.jsonl", predictions)):
            (folder / file).write_text("".join(json.dumps(line) + "\n" for line in lines))
        return Subject(name, folder / "image.tar", image, folder / "rows.jsonl", folder / "predictions.jsonl", expected)
