"""The instances that are measured: their rows, official commands, sources and patches."""

import json
import os
import re
import tomllib
import uuid
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from . import debian_instances
from .process import Failure, run
from .workspace import PROJECT, Workspace


@dataclass(frozen=True)
class Case:
    name: str
    repo: str
    dataset: str
    # A C file that the fix changes, and a program that it ends up in.
    source: str
    program: str
    # Picks the variant of the shipped recipe, for a row with no script.
    when: dict[str, Any] = field(default_factory=dict)
    # Replaces the recipe's test, so that only the build counts.
    trivial_test: str | None = None
    header: str | None = None
    lto: bool = False
    # The commands of a script that the row is given in place of its recipe, as Multilingual's rows have one.
    script: str | None = None
    # Another instance on the same release.
    sibling: "Case | None" = None
    # The source package to make the instance from, as apt spells it. Without one, it is a published instance.
    package: str | None = None


def redis(number: int, source: str, *, lto: bool = False, sibling: Case | None = None) -> Case:
    return Case(f"redis-{number}", "redis/redis", "multilingual", source, "src/redis-server", lto=lto, sibling=sibling)


JQ_SCRIPT = """git submodule update --init
autoreconf -fi
./configure --with-oniguruma=builtin
make clean
touch src/parser.y src/lexer.l
make -j$(nproc)
: '>>>>> Start Test Output'
(make check) | cat
: '>>>>> End Test Output'
"""
JQ = Case(
    "jq-3238",
    "jqlang/jq",
    "multi-swe-bench",
    "src/builtin.c",
    ".libs/libjq.so",
    script=JQ_SCRIPT,
    header="src/jv.h",
)
REDIS = redis(12272, "src/t_string.c", sibling=redis(13338, "src/t_stream.c"))
ZSTD = Case(
    "zstd-3942",
    "facebook/zstd",
    "swe-bench-c",
    "programs/zstdcli.c",
    "programs/zstd",
    when={"versions": ["playtest"]},
    trivial_test="programs/zstd --version",
)
PUBLISHED_CASES = [JQ, REDIS, ZSTD, redis(11734, "src/bitops.c", lto=True)]
DEBIAN_CASES = [
    replace(JQ, name="jq-trixie", package="jq/trixie", source="src/jv.c"),
    replace(REDIS, name="redis-bookworm", package="redis/bookworm", sibling=None),
    replace(ZSTD, name="zstd-trixie", package="libzstd/trixie"),
    replace(REDIS, name="redis-trixie", package="redis/trixie", sibling=None, lto=True),
]


def all_cases(workspace: Workspace) -> list[Case]:
    return PUBLISHED_CASES if workspace.transplants else DEBIAN_CASES


def usual_case(workspace: Workspace, repo: str) -> Case:
    """Returns the first case of `repo`, which is the one without LTO."""
    return next(case for case in all_cases(workspace) if case.repo == repo)


PLACEHOLDER = "@MARK@"
MARK = f"""
#ifndef BENCH_MARK
#define BENCH_MARK
static const char bench_mark[] __attribute__((used)) = "{PLACEHOLDER}";
#endif
"""
# 2020-01-01.
MTIME = 1577836800


def make_equally_old(tree: Path) -> None:
    """As in proofbox, no source is then newer than another, so make regenerates no file that is checked in."""
    for path in tree.rglob("*"):
        os.utime(path, (MTIME, MTIME), follow_symlinks=False)


@dataclass(frozen=True)
class Patch:
    text: str
    # Random, and found in the program once the patch is built.
    mark: str


class Instance:
    def __init__(self, workspace: Workspace, case: Case) -> None:
        self.case = case
        self.id = f"{case.repo.split('/')[0]}__{case.name}"
        self._folder = workspace.new_folder(case.name)
        self.dataset = (workspace.transplants or self._folder) / f"{case.dataset}.jsonl"
        self.repos = self.dataset.with_name("repos")
        if case.package:
            debian_instances.create(workspace, self.id, case.repo, case.package, self.dataset)
        self.checkout = self._folder / "checkout"
        if case.script:
            self._write_row_with_script(case.script)
        row = self.row()
        self.test_patch: str = row["test_patch"]
        self.script: str | None = row.get("eval_script")
        self.must_pass: list[str] = [] if case.trivial_test else list(row.get("f2p_tests") or row["FAIL_TO_PASS"])
        self.build, self.test = self._commands()
        self.recipe = self._trivial_recipe() if case.trivial_test else None
        self._check_out(row.get("base_commit") or row["base"]["sha"])
        gold = row.get("patch") or row["fix_patch"]
        self._templates = {file: self._template(gold, file) for file in (case.source, case.header) if file}
        make_equally_old(self.checkout)

    def unseen(self, file: str | None = None) -> Patch:
        """The fix, with a random constant added to its C file or to `file`."""
        mark = uuid.uuid4().hex
        return Patch(self._templates[file or self.case.source].replace(PLACEHOLDER, mark), mark)

    def misfit(self) -> str:
        """Replaces a line that is not there, which no fuzz can forgive."""
        file = self.case.source
        hunk = f"@@ -1 +1 @@\n-int a{uuid.uuid4().hex};\n+int b;\n"
        return f"diff --git a/{file} b/{file}\n--- a/{file}\n+++ b/{file}\n{hunk}"

    def row(self) -> Any:
        for line in self.dataset.read_text().split("\n"):
            if line.strip() and (row := json.loads(line))["instance_id"] == self.id:
                return row
        raise Failure(f"{self.dataset} has no {self.id}")

    def _write_row_with_script(self, commands: str) -> None:
        """Turns a row of Multi-SWE-bench into one of Multilingual."""
        old = self.row()
        start = f"#!/bin/bash\nset -uxo pipefail\ncd /testbed\ngit apply -v - <<'EOF_TESTS'\n{old['test_patch']}\nEOF_TESTS\n"
        names = {"instance_id": self.id, "repo": self.case.repo, "base_commit": old["base"]["sha"], "version": "1"}
        patches = {"patch": old["fix_patch"], "test_patch": old["test_patch"]}
        tests = {"FAIL_TO_PASS": list(old["f2p_tests"]), "PASS_TO_PASS": list(old["p2p_tests"])}
        script = {"eval_script": start + commands, "log_parser": "parse_log_jq"}
        self.dataset = self._folder / "with-script.jsonl"
        self.dataset.write_text(json.dumps(names | patches | tests | script) + "\n")

    def _commands(self) -> tuple[list[str], str]:
        """The build and the test, less any cleaning or patching that a row's script does."""
        if self.script:
            found = re.search(
                r"\nmake (?:dist)?clean\n(?:touch [^\n]*\n)?(.*)\n: '>+ Start Test Output'\n(.*)\n: '>+ End",
                self.script,
                re.DOTALL,
            )
            if not found:
                raise Failure(f"the script of {self.id} has an unknown shape")
            return [found[1]], found[2]
        recipe = tomllib.loads((PROJECT / "recipes" / f"{self.case.repo.split('/')[1]}.toml").read_text())
        settings = recipe["defaults"] | next(each for each in recipe["variant"] if each.get("when") == self.case.when)
        return settings["build"], self.case.trivial_test or settings["test"]

    def _trivial_recipe(self) -> Path:
        settings = {"build": self.build, "test": self.test, "parser": "exit-status", "uses_ports": False}
        lines = "".join(f"{key} = {json.dumps(value)}\n" for key, value in settings.items())
        recipe = self._folder / "recipe.toml"
        recipe.write_text(f"format = 1\n[defaults]\n{lines}")
        return recipe

    def _git(self, *arguments: str | Path) -> str:
        settings = {"GIT_CONFIG_GLOBAL": str(self._folder / "gitconfig"), "GIT_CONFIG_NOSYSTEM": "1"}
        return run(["git", "-C", self.checkout, *arguments], env=settings).stdout

    def _check_out(self, commit: str) -> None:
        # The clones may be another user's.
        (self._folder / "gitconfig").write_text("[safe]\ndirectory = *\n[protocol]\nallow = never\n")
        self.checkout.mkdir()
        local = ("-c", "protocol.file.allow=always")
        self._git(*local, "clone", "--no-hardlinks", "--no-checkout", self.repos / self.case.repo, ".")
        self._git("checkout", "--detach", commit)
        if (self.checkout / ".gitmodules").exists():
            for line in self._git("config", "--file", ".gitmodules", "--get-regexp", r"\.url$").splitlines():
                key, address = line.split()
                self._git("config", key, self.repos.joinpath(*address.removesuffix(".git").split("/")[-2:]))
            self._git(*local, "submodule", "update", "--init")

    def _template(self, gold: str, file: str) -> str:
        (self._folder / "gold.diff").write_text(gold)
        self._git("apply", "--index", self._folder / "gold.diff")
        with (self.checkout / file).open("a") as source:
            source.write(MARK)
        diff = self._git("diff", "HEAD")
        self._git("reset", "--hard")
        # The ids of the blobs would be wrong once the mark is filled in.
        return re.sub(r"^index .*\n", "", diff, flags=re.MULTILINE)
