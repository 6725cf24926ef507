"""What a further patch costs on projects that have only the recipe that `recipe init` writes."""

import shutil
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path
from statistics import geometric_mean, mean

from . import edits
from .cases import make_equally_old
from .edits import Edit
from .lanes import Lanes
from .official import sandbox_on, steps
from .process import Cost, Failure, run
from .project import Project
from .report import ERROR, Report
from .workspace import Workspace

FUNCTION_EDITS = 2
# The share of real patches that is taken to change a header.
HEADER_SHARE = 0.2
COLUMNS = (
    *("project", "a further patch", "the worst", "the first", "`--cold`", "official", "ccache", "floor"),
    *("`--cold` over ours", "ccache over ours", "ours over floor"),
)
# Seconds of CPU time, in the order of the columns.
Figures = tuple[float, float, float, float, float, float, float]


class Tree:
    """A pristine copy of a project, for the peers. Making it is not timed."""

    def __init__(self, project: Project, root: Path, ccache: Path | None = None) -> None:
        self._settings = project.settings
        self._folder = project.workspace.new_folder("tree")
        run(["cp", "-aT", project.release.tree, self._folder])
        make_equally_old(self._folder)
        self._sandbox = sandbox_on(root, self._folder, ccache)

    def _run(self, build: Sequence[str], edit: Edit | None) -> Cost:
        if edit:
            edit.apply(self._folder)
        script = steps(*build, self._settings["test"])
        return run([*self._sandbox, "bash", "-o", "pipefail", "-c", f"{script}\nexit $?"]).cost

    def build_and_test(self, edit: Edit | None = None) -> float:
        return self._run(self._settings["build"], edit).cpu

    def floors(self, candidates: Iterator[Edit], count: int) -> dict[Edit, float]:
        """On a built tree, times make and the tests for the first edits that reach a program."""
        timed = ((edit, self._run(self._settings["build"][-1:], edit).cpu) for edit in candidates)
        floors = dict(islice(((edit, cpu) for edit, cpu in timed if self._has_built(edit)), count))
        if len(floors) < count:
            raise Failure("too few edits reach a program")
        return floors

    def _has_built(self, edit: Edit) -> bool:
        search = ["grep", "-rlF", "--exclude=*.[ch]", f"{edit.mark}!", str(self._folder)]
        return bool(run(search, check=False).stdout)


def weighted(costs: Sequence[float]) -> float:
    """The last cost is that of the edit to a header."""
    *functions, header = costs
    return (1 - HEADER_SHARE) * mean(functions) + HEADER_SHARE * header if functions else header


def measure(workspace: Workspace, package: str) -> Figures:
    project = Project(workspace, package)
    root = workspace.root_with(project.settings["rootfs"], *project.settings["packages"], "ccache")
    tree = project.release.tree
    built = Tree(project, root)
    official = built.build_and_test()
    floors = built.floors(edits.to_functions(tree), FUNCTION_EDITS) if edits.files_of(tree, "*.c") else {}
    floors |= built.floors(edits.to_headers(tree), 1)

    cache = workspace.new_folder("ccache")
    Tree(project, root, cache).build_and_test()
    ccache = [Tree(project, root, cache).build_and_test(edit) for edit in floors]

    usual = next(iter(floors))
    row = project.row(usual)

    def grade(edit: Edit, *flags: str) -> float:
        return project.grade([(row, project.patch(edit))], *flags).cpu

    first = grade(replace(usual, mark="first"))
    ours = [grade(edit) for edit in floors]
    cold = grade(replace(usual, mark="audited"), "--audit", "1") - ours[0]
    return weighted(ours), max(ours), first, cold, official, weighted(ccache), weighted(list(floors.values()))


def cells(name: str, figures: Sequence[float]) -> list[str]:
    ours, _, _, cold, _, ccache, floor = figures
    ratios = [f"{cold / ours:.1f}", f"{ccache / ours:.1f}", f"{ours / floor:.2f}"]
    return [name, *(f"{seconds:.2f}" for seconds in figures), *ratios]


def table(report: Report, workspace: Workspace, packages: Sequence[str], lanes: Lanes) -> None:
    with report.table(
        "Projects with generated recipes: seconds of CPU time",
        f"A further patch, ccache and the floor are means over the same edits: {FUNCTION_EDITS} to random functions, "
        f"and one to a random header, which has a weight of {HEADER_SHARE}. The rest are measured once.",
        "The first patch includes preparing the instance and its reference run.",
        "`--cold` is what `--audit 1` adds to a further patch. That audit must agree.",
        f"Each project is pinned to one core, and they run {lanes.count} at a time.",
        "The peers run the recipe's commands in bwrap, on the same packages. ccache has seen the base. The floor is "
        "the last build command and the tests, on a built tree.",
        columns=COLUMNS,
    ):
        if not shutil.which("bwrap"):
            raise Failure("the peers need bwrap")
        # It is made before the lanes could race for it.
        _ = workspace.base
        jobs = [lanes.submit(package, partial(measure, workspace, package)) for package in packages]
        measured = []
        for package, job in zip(packages, jobs, strict=True):
            name = package.split("/")[0]
            figures = job.result()
            report.cells(*(cells(name, figures) if figures else [name, ERROR.text]))
            measured.append(figures)
        if any(measured):
            columns = zip(*filter(None, measured), strict=True)
            report.cells(*cells("**geometric mean**", [geometric_mean(column) for column in columns]))
