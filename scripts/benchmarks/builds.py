"""Every measurement that needs a whole build, made once for all the tables that use it."""

import shutil
from collections.abc import Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from functools import partial

from .cases import Case, Instance
from .grader import ONE_COLD_BUILD, Grader
from .lanes import Lanes
from .official import Tree, with_warm_ccache
from .process import Cost, median, say
from .report import ERROR, Absent, Report, not_run
from .workspace import Workspace


@dataclass
class Measured:
    """What is known of one case. A measurement that failed leaves no entry."""

    case: Case
    grader: Grader
    costs: dict[str, Cost | Absent] = field(default_factory=dict)
    amounts: dict[str, float] = field(default_factory=dict)
    jobs: list[Future[None]] = field(default_factory=list)

    def cost(self, name: str) -> Cost | Absent:
        return self.costs.get(name, ERROR)

    def note(self, name: str, cost: Cost) -> None:
        self.costs[name] = cost
        say(f"{self.case.name}, {name}: {cost}")

    def wait(self) -> None:
        for job in self.jobs:
            job.result()


class Builds:
    """Runs jobs in lanes of one core each. A case has a store of its own, so that none gains from another."""

    def __init__(self, workspace: Workspace, report: Report, lanes: Lanes, runs: int) -> None:
        self.lanes = lanes
        self.runs = runs
        self.measured: list[Measured] = []
        self._workspace = workspace
        self._report = report

    def start(self, cases: Sequence[Case], *, peers: bool, sibling: bool) -> None:
        self._peers, self._sibling = peers, sibling
        self.measured = [Measured(case, self._new_grader(case)) for case in cases]
        jobs = [self._warm, self._cold]
        if peers and shutil.which("bwrap"):
            # Made now, while nothing is being timed.
            _ = self._workspace.root
            jobs.insert(1, self._official)
            with self._report.attempt("a root filesystem with ccache"):
                _ = self._workspace.root_with_ccache
                jobs.insert(1, self._ccache)
        elif peers:
            for each in self.measured:
                each.costs |= dict.fromkeys(("official", "ccache", "floor"), not_run("no bwrap"))
        for each in self.measured:
            each.jobs = [self.lanes.submit(f"{each.case.name}, {job.__name__[1:]}", partial(job, each)) for job in jobs]

    def prepared(self, case: Case) -> Grader:
        """For use once the lanes are idle."""
        if not any(each.case == case for each in self.measured):
            self.measured.append(Measured(case, self._new_grader(case)))
        each = next(each for each in self.measured if each.case == case)
        if "first" not in each.costs:
            each.note("first", each.grader.unseen().cost)
        return each.grader

    def _new_grader(self, case: Case) -> Grader:
        return Grader(self._workspace.with_rootfs(), Instance(self._workspace, case))

    def _prepare(self, each: Measured, grader: Grader, prefix: str, runs: int) -> None:
        before = grader.proofbox.stored_bytes()
        grader.take_sources()
        each.note(f"{prefix}first", grader.unseen("-j", "1").cost)
        each.amounts[f"{prefix}bytes"] = grader.proofbox.stored_bytes() - before
        warm = [grader.unseen("-j", "1") for _ in range(runs)]
        each.note(f"{prefix}warm", median(graded.cost for graded in warm))

    def _warm(self, each: Measured) -> None:
        case, grader = each.case, each.grader
        self._prepare(each, grader, "", self.runs)
        if self._sibling and case.sibling:
            self._prepare(each, Grader(grader.proofbox, Instance(self._workspace, case.sibling)), "sibling ", 1)
        if self._peers and case.header:
            each.note("header", grader.unseen("-j", "1", file=case.header).cost)
        if self._peers and case.lto:
            grader.unseen("-j", "1", "--no-lto")
            each.note("no-lto", median(grader.unseen("-j", "1", "--no-lto").cost for _ in range(self.runs)))

    def _cold(self, each: Measured) -> None:
        grader = Grader(self._workspace.with_rootfs(), each.grader.instance)
        grader.take_sources()
        graded = grader.unseen("-j", "1", *ONE_COLD_BUILD)
        each.note("cold", graded.cost)
        each.amounts["cold build"] = graded.recorded("build")

    def _official(self, each: Measured) -> None:
        tree = Tree(self._workspace, each.grader.instance)
        each.note("official", tree.grade())
        # The first make on a tree that was just built does more than later ones.
        tree.regrade()
        each.note("floor", median(tree.regrade() for _ in range(self.runs)))

    def _ccache(self, each: Measured) -> None:
        each.note("ccache", with_warm_ccache(self._workspace, each.grader.instance))
