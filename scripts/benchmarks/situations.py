"""What reuse gains in other situations than that of a further patch on a prepared toolchain."""

import json
import uuid
from dataclasses import replace
from itertools import islice
from pathlib import Path

from . import edits
from .edits import Edit
from .official import steps
from .process import cores, pinned, run
from .project import Project
from .report import Report, seconds
from .workspace import Workspace

PACKAGE = "libyaml/bookworm"
COMMITS = 10
BATCH = 6
IMAGE = "bench/libyaml:latest"


def unseen(edit: Edit) -> Edit:
    return replace(edit, mark=uuid.uuid4().hex)


def successive_commits(report: Report, project: Project) -> None:
    work = []
    places = edits.to_functions(project.release.tree)
    for change, fix in islice(zip(places, places, strict=False), COMMITS):
        change.apply(project.release.tree)
        project.release.git("commit", "--all", "--message", "Change a function")
        work.append((project.row(fix), project.patch(fix)))
    # The second run must not gain from the first's unpacking, so the one without reuse comes last.
    ours = project.grade(work)
    cold = project.grade(work, "--cold")
    report.compare(f"a first run over {COMMITS} commits, CPU", seconds(ours.cpu), "`--cold`", seconds(cold.cpu))


def cached_command(report: Report, project: Project, edit: Edit) -> None:
    script = steps(*project.settings["build"], project.settings["test"])

    def cost(*flags: str) -> float:
        options: list[str | Path] = ["--checkout", project.release.tree, *flags]
        return run(project.workspace.base.command("run", *options, "--", "bash", "-c", script)).cost.cpu

    plain = seconds(cost())
    report.compare("`run --cache`, the first time, CPU", seconds(cost("--cache")), "`run`", plain)
    unseen(edit).apply(project.release.tree)
    report.compare("`run --cache`, one file changed, CPU", seconds(cost("--cache")), "`run`", plain)
    project.release.git("reset", "--hard")


def image(report: Report, project: Project, edit: Edit) -> None:
    """The image holds a built checkout, and the row's script builds it again from nothing."""
    build = "\n".join(project.settings["build"])
    tests = f": '>>>>> Start Test Output'\n{project.settings['test']}\n: '>>>>> End Test Output'"
    script = f"#!/bin/bash\ncd /testbed\ngit clean -fdxq\n{build}\n{tests}\n"
    row = project.row(edit) | {"eval_script": script, "log_parser": project.settings["parser"], "image": IMAGE}
    del row["FAIL_TO_FAIL"]
    command = json.dumps(["bash", "-c", build])
    copy = f"COPY {project.release.tree.name} /testbed"
    dockerfile = project.release.tree.with_name("Dockerfile")
    dockerfile.write_text(f"FROM {project.settings['rootfs']}\n{copy}\nWORKDIR /testbed\nRUN {command}\n")
    run(project.workspace.base.command("rootfs", "build", dockerfile.parent, "--name", IMAGE))

    def further(*flags: str) -> float:
        project.grade([(row, project.patch(unseen(edit)))], *flags)
        return project.grade([(row, project.patch(unseen(edit)))], *flags).cpu

    on_image = seconds(further("--images", "--offline"))
    report.compare("a further patch on an image, CPU", on_image, "on a toolchain", seconds(further()))


def two_workers(report: Report, project: Project, edit: Edit) -> None:
    project.recipe.write_text(project.recipe.read_text().replace(" -j$(nproc)", ""))
    row = project.row(edit)

    def wall(place: Edit, count: int, workers: int) -> float:
        work = [(row, project.patch(unseen(place))) for _ in range(count)]
        with pinned(cores()[:2]):
            return project.grade(work, "-j", str(workers)).wall

    wall(edit, 1, 1)
    two, one = (seconds(wall(edit, BATCH, workers)) for workers in (2, 1))
    report.compare(f"{BATCH} patches with `-j 2`, wall", two, "`-j 1`", one)


def table(report: Report, workspace: Workspace) -> None:
    with report.table(
        "Other situations",
        f"All are measured once, on {PACKAGE} with its generated recipe. The last has a serial make.",
        "Each of the commits changes one function, and has one patch. Both runs include the reference runs.",
    ):
        project = Project(workspace, PACKAGE)
        edit = next(edits.to_functions(project.release.tree))
        with pinned(cores()[:1]):
            successive_commits(report, project)
            cached_command(report, project, edit)
            with report.attempt("an image"):
                image(report, project, edit)
        two_workers(report, project, edit)
