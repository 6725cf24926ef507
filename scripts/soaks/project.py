"""A tiny C project, and numbered patches for it whose outcomes are known."""

import json
import os
from pathlib import Path
from typing import Any

from benchmarks.process import run

Result = dict[str, Any]

OUTCOMES = ["resolved"] * 4 + ["tests_failed"] * 4 + ["build_failed", "patch_failed"]
BUGGY = "int number = -1, answer = 41;\n"
MAIN = """int printf(const char *, ...);
int main(void) { return printf("PASS: number-%d\\n%s: answer\\n", number, answer == 42 ? "PASS" : "FAIL") < 0; }
"""
TEST_PATCH = "diff --git a/tested b/tested\n--- a/tested\n+++ b/tested\n@@ -1 +1 @@\n-no\n+yes\n"
GOLD_NUMBER = 10**9


def right_outcome(number: int) -> str:
    return OUTCOMES[number % len(OUTCOMES)]


def patch(number: int) -> str:
    """Returns a patch that is unlike any other. If it compiles, it prints its own number as a test's name."""
    outcome = right_outcome(number)
    answer = {"tests_failed": "43", "build_failed": "undeclared"}.get(outcome, "42")
    old = "int elsewhere;\n" if outcome == "patch_failed" else BUGGY
    context = "".join(f" {line}\n" for line in MAIN.splitlines())
    new = f"int number = {number}, answer = {answer};\n"
    return f"diff --git a/check.c b/check.c\n--- a/check.c\n+++ b/check.c\n@@ -1,3 +1,3 @@\n-{old}+{new}{context}"


def prediction(id: int, instance_id: str, number: int) -> bytes:
    """Returns a line of input for `eval` or `score`."""
    fields = {"id": id, "instance_id": instance_id, "model_name_or_path": "soak", "model_patch": patch(number)}
    return json.dumps(fields).encode() + b"\n"


def make_repository(folder: Path, more_files: dict[str, str]) -> dict[str, Any]:
    """Commits the project under `folder`, and returns a row for it."""
    repo = folder / "repos/soak/tiny"
    repo.mkdir(parents=True)
    for name, text in {"check.c": BUGGY + MAIN, "tested": "no\n", **more_files}.items():
        (repo / name).write_text(text)
    git = ["git", "-C", str(repo), "-c", "user.name=soak", "-c", "user.email=soak@example.invalid"]
    for words in (["init"], ["add", "."], ["commit", "-m", "base"]):
        run([*git, *words], env={"GIT_CONFIG_GLOBAL": os.devnull})
    return {
        "instance_id": "tiny",
        "repo": "soak/tiny",
        "base_commit": run([*git, "rev-parse", "HEAD"]).stdout.strip(),
        "version": "1",
        "patch": patch(GOLD_NUMBER),
        "test_patch": TEST_PATCH,
        "FAIL_TO_PASS": ["answer"],
        "PASS_TO_PASS": [],
    }


def write_dataset(folder: Path, rows: list[dict[str, Any]], recipe: str) -> list[str]:
    """Writes the rows and their recipe, and returns the arguments that name them to proofbox."""
    (folder / "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    (folder / "recipe.toml").write_text(recipe)
    return [str(folder / "rows.jsonl"), f"--repos={folder / 'repos'}", f"--recipe={folder / 'recipe.toml'}"]
