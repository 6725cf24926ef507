"""The table of `collect` on a long history, against git printing the same diffs."""

import json
import os
import subprocess
from collections.abc import Iterator

from .process import Failure, run
from .report import Report, seconds
from .workspace import Workspace

COMMITS = 20_000
FILES = 500


def history() -> Iterator[str]:
    """As git fast-import reads it. Every commit but the first is a squash that changes a source file and a test."""
    for number in range(COMMITS):
        message = f"Mend case {number} (#{number})\n\n{'It went wrong for an input of this kind. ' * 10}"
        yield f"commit refs/heads/main\ncommitter bench <bench@example.invalid> {10**9 + number} +0000\n"
        yield f"data {len(message)}\n{message}\n"
        for file in [number % FILES] if number else range(FILES):
            text = "".join(f"int line_{line} = {number if line % 50 == 0 else file};\n" for line in range(200))
            for folder in ("src", "tests"):
                yield f"M 644 inline {folder}/part{file // 25}/file{file}.c\ndata {len(text)}\n{text}\n"
        if number % 100 == 0:
            yield f"reset refs/tags/v1.{number // 100}\nfrom refs/heads/main\n"


def table(report: Report, workspace: Workspace) -> None:
    with report.table(
        "Collecting: wall time",
        f"`--offline`, once, on a made-up history of {2 * FILES:,} files in which every commit becomes a row.",
    ):
        folder = workspace.new_folder("history")
        git = ["git", "--git-dir", str(folder / "bench/long")]
        run(["git", "init", "--bare", "--initial-branch=main", git[-1]], env={"GIT_CONFIG_GLOBAL": os.devnull})
        subprocess.run([*git, "fast-import", "--quiet"], input="".join(history()), text=True, check=True)
        options = ["--offline", "--json", f"--repos={folder}", f"--out-file={folder / 'rows.jsonl'}"]
        ours = run(workspace.empty().command("collect", "bench/long", *options))
        if json.loads(ours.stdout)["collected"] != COMMITS - 1:
            raise Failure(f"not every commit became a row: {ours.stdout}")
        peer, what = run([*git, "log", "--patch"]).cost, f"{COMMITS:,} commits"
        report.row(what, seconds(ours.cost.wall))
        report.compare(what, seconds(ours.cost.wall), "`git log --patch`", seconds(peer.wall))
