"""The tables of candidates that need no build, and of grading on two cores."""

from collections.abc import Callable
from statistics import median

from .builds import Builds
from .cases import Case
from .grader import Graded
from .process import cores, pinned
from .report import Figure, Report, Target, not_run, seconds

RUNS = 15
BATCH = 20
THROUGHPUT_PATCHES = 6


def alone_and_in_a_batch(report: Report, what: str, grade: Callable[[int], Graded], milliseconds: int) -> None:
    target = Target(f"≤ {milliseconds} ms", most=milliseconds / 1000)
    alone = median(grade(1).cost.wall for _ in range(RUNS))
    report.row(f"{what}, a whole `eval`", seconds(alone), target)
    batch = median(grade(1 + BATCH).cost.wall for _ in range(3))
    report.row(f"{what}, each further one in a batch", seconds((batch - alone) / BATCH), target)


def quick_table(report: Report, builds: Builds, case: Case) -> None:
    with report.table(
        "Candidates that need no build: wall time",
        f"On {case.name}, prepared, with `-j 1`. Medians of {RUNS} invocations, and of 3 with {BATCH} more candidates.",
        "Every patch that does not apply is new, so none has a stored result.",
    ):
        grader = builds.prepared(case)
        patch = grader.instance.unseen().text
        grader.grade([patch], "-j", "1")
        alone_and_in_a_batch(report, "repeated", lambda n: grader.grade([patch] * n, "-j", "1", stored=True), 20)
        alone_and_in_a_batch(report, "does not apply", lambda n: grader.misfits("-j", "1", count=n), 100)


def throughput_table(report: Report, builds: Builds, case: Case) -> None:
    def rate(jobs: int) -> Figure:
        grader = builds.prepared(case)
        with pinned(cores()[:jobs]):
            wall = grader.unseen("-j", str(jobs), count=THROUGHPUT_PATCHES).cost.wall
        per_minute = THROUGHPUT_PATCHES * 60 / wall
        return Figure(per_minute, f"{per_minute:.1f} a minute")

    with report.table(
        "Throughput", f"One batch of {THROUGHPUT_PATCHES} new patches for {case.name} each way, prepared."
    ):
        two = rate(2) if len(cores()) >= 2 else not_run("one core")
        report.compare("`-j 2` on two cores", two, "`-j 1` on one", rate(1), Target("≥ 1.8", least=1.8))
