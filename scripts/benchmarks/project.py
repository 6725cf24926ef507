"""A Debian source package as an instance, with the recipe that `recipe init` writes for it."""

import json
import shutil
import tomllib
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from threading import Lock
from typing import Any

import debian_sources

from .debian_instances import Release
from .edits import Edit
from .process import Cost, Failure, run
from .workspace import Workspace

# apt takes one caller at a time.
FETCHING = Lock()
WRITTEN_RECIPES = {"fmtlib": Path(__file__).with_name("fmt.toml")}


class Project:
    """Its fix is an edit like any other, and every test that passes decides."""

    def __init__(self, workspace: Workspace, package: str) -> None:
        self.name = package.split("/")[0]
        self.workspace = workspace
        self.folder = workspace.new_folder(self.name)
        try:
            with FETCHING:
                self.release = Release(workspace.sources, self.folder, f"corpus/{self.name}", package)
        except debian_sources.Failure as failure:
            raise Failure(f"{package}: {failure}") from failure
        self.base = self.release.commit("release")
        self.recipe = self.folder / "recipe.toml"
        if self.name in WRITTEN_RECIPES:
            shutil.copy(WRITTEN_RECIPES[self.name], self.recipe)
        else:
            run(workspace.base.command("recipe", "init", self.release.tree, "-o", self.recipe))
        self.settings = tomllib.loads(self.recipe.read_text())["defaults"]

    def patch(self, edit: Edit) -> str:
        edit.apply(self.release.tree)
        patch = self.release.git("diff")
        self.release.git("reset", "--hard")
        return patch

    @cached_property
    def passing_tests(self) -> list[str]:
        checked = run(self.workspace.base.command("recipe", "check", self.recipe, self.release.tree, "--json"))
        return [name for name, status in json.loads(checked.stdout)["tests"].items() if status == "passed"]

    def row(self, fix: Edit) -> dict[str, Any]:
        """Returns a row on the present commit, whose fix is an edit at the same place as `fix`."""
        base = self.release.git("rev-parse", "HEAD").strip()
        names = {"instance_id": f"{self.name}-{base[:8]}", "repo": self.release.repo, "base_commit": base}
        patches = {"patch": self.patch(replace(fix, mark="fix")), "test_patch": ""}
        lists = {"FAIL_TO_PASS": self.passing_tests, "PASS_TO_PASS": [], "FAIL_TO_FAIL": []}
        return names | patches | lists | {"version": "1"}

    def grade(self, work: Sequence[tuple[dict[str, Any], str]], *flags: str) -> Cost:
        """Grades each row's patch in one invocation, with one worker unless `flags` say otherwise."""
        folder = self.workspace.new_folder("eval")
        rows = {row["instance_id"]: row for row, _ in work}
        predictions = [
            {"instance_id": row["instance_id"], "model_name_or_path": "bench", "model_patch": patch}
            for row, patch in work
        ]
        (folder / "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows.values()))
        (folder / "patches.jsonl").write_text("".join(json.dumps(each) + "\n" for each in predictions))
        options: list[str | Path] = ["-p", folder / "patches.jsonl", "--out", folder, "--json", *flags]
        if "--images" not in flags:
            options += ["--repos", self.folder / "repos", "--recipe", self.recipe]
        if "-j" not in flags:
            options += ["-j", "1"]
        finished = run(self.workspace.base.command("eval", folder / "rows.jsonl", *options))
        results = [json.loads(line) for line in finished.stdout.splitlines()]
        for result in results:
            if not result["resolved"] or result["reused"]["result"]:
                raise Failure(f"{self.name}: a patch was not resolved by a new run: {result['reason']}")
            if "--audit" in flags and result["audit"] != "agrees":
                raise Failure(f"{self.name}: the audit does not agree")
        recorded = sum(float(result["seconds"]["cpu"]) for result in results)
        return replace(finished.cost, cpu=max(finished.cost.cpu, recorded))
