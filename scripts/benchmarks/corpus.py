"""What a further patch costs on projects that have only the recipe that `recipe init` writes."""

import json
import shutil
import tomllib
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import islice
from pathlib import Path
from queue import SimpleQueue
from statistics import geometric_mean, mean

import debian_sources

from . import edits
from .cases import make_equally_old
from .debian_instances import Release
from .edits import Edit
from .grader import ONE_COLD_BUILD
from .official import PATH, bwrap, steps
from .process import Cost, Failure, cores, pinned, run, say
from .report import ERROR, Report
from .workspace import Workspace

FUNCTION_EDITS = 4
HEADER_EDITS = 1
COLUMNS = (
    *("project", "a further patch", "the dearest", "the first", "`--cold`", "official", "ccache", "floor"),
    *("official over ours", "ccache over ours", "ours over floor"),
)
# Seconds of CPU time, in the order of the columns.
Figures = tuple[float, float, float, float, float, float, float]


class Project:
    """A release as an instance. Its fix is an edit like any other, and every test that passes decides."""

    def __init__(self, workspace: Workspace, sources: debian_sources.Sources, package: str) -> None:
        self.name = package.split("/")[0]
        self.workspace = workspace
        self.folder = workspace.new_folder(self.name)
        self.release = Release(sources, self.folder, f"corpus/{self.name}", package)
        self.base = self.release.commit("release")
        self.recipe = self.folder / "recipe.toml"
        run(workspace.base.command("recipe", "init", self.release.tree, "-o", self.recipe))
        self.settings = tomllib.loads(self.recipe.read_text())["defaults"]

    def patch(self, edit: Edit) -> str:
        edit.apply(self.release.tree)
        patch = self.release.git("diff")
        self.release.git("reset", "--hard")
        return patch

    def write_row(self, fix: Edit) -> None:
        checked = run(self.workspace.base.command("recipe", "check", self.recipe, self.release.tree, "--json"))
        passing = [name for name, status in json.loads(checked.stdout)["tests"].items() if status == "passed"]
        row = {"instance_id": self.name, "repo": self.release.repo, "base_commit": self.base, "version": "1"}
        patches = {"patch": self.patch(fix), "test_patch": ""}
        lists = {"FAIL_TO_PASS": passing, "PASS_TO_PASS": [], "FAIL_TO_FAIL": []}
        (self.folder / "row.jsonl").write_text(json.dumps(row | patches | lists) + "\n")

    def grade(self, edit: Edit, *flags: str) -> float:
        prediction = {"instance_id": self.name, "model_name_or_path": "bench", "model_patch": self.patch(edit)}
        predictions = self.folder / "prediction.jsonl"
        predictions.write_text(json.dumps(prediction) + "\n")
        inputs: list[str | Path] = ["-p", predictions, "--repos", self.folder / "repos", "--recipe", self.recipe]
        options: list[str | Path] = ["--out", self.workspace.new_folder("out"), "--json", "-j", "1", *flags]
        finished = run(self.workspace.base.command("eval", self.folder / "row.jsonl", *inputs, *options))
        result = json.loads(finished.stdout)
        if not result["resolved"] or result["reused"]["result"]:
            raise Failure(f"{self.name}: {edit.file} was not resolved by a new run: {result['reason']}")
        return max(finished.cost.cpu, float(result["seconds"]["cpu"]))


class Tree:
    """A pristine copy of a project, for the peers. Making it is not timed."""

    def __init__(self, project: Project, root: Path, ccache: Path | None = None) -> None:
        self._settings = project.settings
        self._folder = project.workspace.new_folder("tree")
        run(["cp", "-aT", project.release.tree, self._folder])
        make_equally_old(self._folder)
        mounts: list[str | Path] = ["--ro-bind", root, "/", "--bind", self._folder, "/testbed", "--chdir", "/testbed"]
        if ccache:
            cache: list[str | Path] = ["--bind", ccache, "/ccache", "--setenv", "CCACHE_DIR", "/ccache"]
            self._sandbox = bwrap(*mounts, *cache, path=f"/usr/lib/ccache:{PATH}")
        else:
            # Meson would find ccache by itself.
            self._sandbox = bwrap(*mounts, "--setenv", "CCACHE_DISABLE", "1")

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


def measure(project: Project, root: Path) -> Figures:
    built = Tree(project, root)
    official = built.build_and_test()
    floors = built.floors(edits.to_functions(project.release.tree), FUNCTION_EDITS)
    floors |= built.floors(edits.to_headers(project.release.tree), HEADER_EDITS)

    cache = project.workspace.new_folder("ccache")
    Tree(project, root, cache).build_and_test()
    ccache = [Tree(project, root, cache).build_and_test(edit) for edit in floors]

    usual = next(iter(floors))
    project.write_row(replace(usual, mark="fix"))
    cold = project.grade(replace(usual, mark="cold"), *ONE_COLD_BUILD)
    first = project.grade(replace(usual, mark="first"))
    ours = [project.grade(edit) for edit in floors]
    return mean(ours), max(ours), first, cold, official, mean(ccache), mean(floors.values())


def cells(name: str, figures: Sequence[float]) -> list[str]:
    ours, _, _, _, official, ccache, floor = figures
    ratios = [f"{official / ours:.1f}", f"{ccache / ours:.1f}", f"{ours / floor:.2f}"]
    return [name, *(f"{seconds:.2f}" for seconds in figures), *ratios]


def table(report: Report, workspace: Workspace, packages: Sequence[str], lanes: int) -> None:
    with report.table(
        "Projects with generated recipes: seconds of CPU time",
        f"Each figure for a further patch, ccache and the floor is the mean of the same {FUNCTION_EDITS} edits to "
        f"random functions and {HEADER_EDITS} to a random header. The rest are measured once.",
        "The first patch includes preparing the instance and its reference run.",
        f"Each project is pinned to one core, and they run {lanes} at a time.",
        "The peers run the recipe's commands in bwrap, on the same packages. ccache has seen the base. The floor is "
        "the last build command and the tests, on a built tree.",
        columns=COLUMNS,
    ):
        if not shutil.which("bwrap"):
            raise Failure("the peers need bwrap")
        sources = debian_sources.Sources(workspace.folder / "debian")
        say("fetching the projects, and writing their recipes")
        try:
            projects = [Project(workspace, sources, package) for package in packages]
        except debian_sources.Failure as failure:
            raise Failure(str(failure)) from failure
        roots = [
            workspace.root_with(each.settings["rootfs"], *each.settings["packages"], "ccache") for each in projects
        ]
        idle: SimpleQueue[int] = SimpleQueue()
        for core in cores()[:lanes]:
            idle.put(core)

        def in_a_lane(project: Project, root: Path) -> Figures | None:
            core = idle.get()
            try:
                with pinned([core]), report.attempt(project.name):
                    return measure(project, root)
                return None
            finally:
                idle.put(core)

        measured = []
        with ThreadPoolExecutor(lanes) as pool:
            for project, figures in zip(projects, pool.map(in_a_lane, projects, roots), strict=True):
                report.cells(*(cells(project.name, figures) if figures else [project.name, ERROR.text]))
                measured.append(figures)
        if all(measured):
            columns = zip(*filter(None, measured), strict=True)
            report.cells(*cells("**geometric mean**", [geometric_mean(column) for column in columns]))
