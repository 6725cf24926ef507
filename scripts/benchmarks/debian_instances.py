"""Instances made from Debian's source packages alone, for those who do not have the published rows.

Each is a release of the same project as a published instance, with the same commands and a small fix of our own.
"""

import json
import os
from pathlib import Path
from typing import Any

import debian_sources

from .process import Failure, run, say
from .workspace import PROJECT, Workspace

GIT = {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"} | {
    f"GIT_{role}_{key}": value
    for role in ("AUTHOR", "COMMITTER")
    for key, value in (("NAME", "bench"), ("EMAIL", "bench@example.invalid"), ("DATE", "2025-01-01T00:00:00Z"))
}

REDIS_TEST_NAME = "SETRANGE explains a negative offset"
REDIS_TEST = f"""
start_server {{tags {{"string"}}}} {{
    test {{{REDIS_TEST_NAME}}} {{
        assert_error {{*must not be negative*}} {{r setrange key -1 x}}
    }}
}}
"""
REDIS_SCRIPT = """#!/bin/bash
set -uxo pipefail
cd /testbed
git checkout {base} tests/unit/type/string.tcl
git apply -v - <<'EOF_TESTS'
{test_patch}
EOF_TESTS
make distclean
make
: '>>>>> Start Test Output'
(TERM=dumb ./runtest --durable --single unit/type/string --only "/.*SETRANGE.*") | cat
: '>>>>> End Test Output'
git checkout {base} tests/unit/type/string.tcl
"""


class Release:
    """A source package as a repository of one commit, below `folder`/repos."""

    def __init__(self, sources: debian_sources.Sources, folder: Path, repo: str, package: str) -> None:
        self.repo = repo
        self.tree = folder / "repos" / repo
        self.version = sources.unpack(package, self.tree)
        # What Debian left of a submodule becomes ordinary files.
        (self.tree / ".gitmodules").unlink(missing_ok=True)

    def git(self, *arguments: str) -> str:
        return run(["git", "-C", self.tree, *arguments], env=GIT).stdout

    def commit(self, tag: str) -> str:
        self.git("init")
        self.git("add", "--all", "--force")
        self.git("commit", "--message", "Release")
        self.git("tag", tag)
        return self.git("rev-parse", "HEAD").strip()

    def replacing(self, file: str, old: str, new: str) -> str:
        """Returns the patch that replaces the first `old` in `file`."""
        text = (self.tree / file).read_text()
        if old not in text:
            raise Failure(f"{file} of {self.repo} {self.version} does not hold {old!r}")
        return self._patch(file, text.replace(old, new, 1))

    def appending(self, file: str, more: str) -> str:
        return self._patch(file, (self.tree / file).read_text() + more)

    def _patch(self, file: str, text: str) -> str:
        (self.tree / file).write_text(text)
        patch = self.git("diff")
        self.git("reset", "--hard")
        return patch


def jq_row(release: Release, sources: debian_sources.Sources) -> dict[str, Any]:
    """Returns the demo's bug as a row of Multi-SWE-bench."""
    oniguruma = release.tree / "modules/oniguruma"
    if oniguruma.exists():
        oniguruma.rmdir()
    sources.unpack("libonig/bookworm", oniguruma)
    example = PROJECT / "examples/jq-indices"
    lists = json.loads((example / "instance.json").read_text())
    fixed, kept = lists["FAIL_TO_PASS"], lists["PASS_TO_PASS"]
    return {
        "org": "jqlang",
        "repo": "jq",
        "number": 1,
        "base": {"sha": release.commit(f"jq-{release.version}")},
        "fix_patch": (example / "fixes-it.patch").read_text(),
        "test_patch": (example / "test.patch").read_text(),
        "f2p_tests": {name: {} for name in fixed},
        "p2p_tests": {name: {} for name in kept},
        "s2p_tests": {},
        "n2p_tests": {},
        "run_result": {"passed_tests": kept, "failed_tests": []},
        "test_patch_result": {"passed_tests": kept, "failed_tests": fixed},
    }


def redis_row(release: Release, _: debian_sources.Sources) -> dict[str, Any]:
    """Returns a row of SWE-bench Multilingual whose fix rewords an error."""
    base = release.commit(release.version)
    test_patch = release.appending("tests/unit/type/string.tcl", REDIS_TEST)
    return {
        "repo": release.repo,
        "base_commit": base,
        "version": release.version,
        "patch": release.replacing("src/t_string.c", "offset is out of range", "offset must not be negative"),
        "test_patch": test_patch,
        "eval_script": REDIS_SCRIPT.format(base=base, test_patch=test_patch),
        "log_parser": "parse_log_redis",
        "FAIL_TO_PASS": [REDIS_TEST_NAME],
        "PASS_TO_PASS": ["SETRANGE against non-existing key"],
    }


def zstd_row(release: Release, _: debian_sources.Sources) -> dict[str, Any]:
    """Returns a row of SWE-bench-C whose fix rewords the banner. Only its build is measured, so it needs no real test."""
    return {
        "repo": release.repo,
        "base_commit": release.commit(f"v{release.version}"),
        "version": "playtest",
        "patch": release.replacing("programs/zstdcli.c", '"Zstandard CLI"', '"Zstandard command line"'),
        "test_patch": release.appending("tests/playTests.sh", 'zstd --version | grep "command line"\n'),
        "FAIL_TO_PASS": ["playtest"],
        "PASS_TO_PASS": [],
        "FAIL_TO_FAIL": [],
    }


ROWS = {"jqlang/jq": jq_row, "redis/redis": redis_row, "facebook/zstd": zstd_row}


def create(workspace: Workspace, instance_id: str, repo: str, package: str, dataset: Path) -> None:
    """Writes `dataset` with one row, and that row's repository in `repos` beside it."""
    say(f"fetching {package}")
    sources = workspace.sources
    try:
        row = ROWS[repo](Release(sources, dataset.parent, repo, package), sources)
    except debian_sources.Failure as failure:
        raise Failure(f"{package}: {failure}") from failure
    dataset.write_text(json.dumps({"instance_id": instance_id} | row) + "\n")
