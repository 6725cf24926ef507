"""The table of candidates that need no build."""

from collections.abc import Callable
from statistics import median

from .builds import Builds
from .cases import Case
from .grader import Graded
from .report import Report, seconds

RUNS = 15
BATCH = 20


def alone_and_in_a_batch(report: Report, what: str, grade: Callable[[int], Graded]) -> None:
    alone = median(grade(1).cost.wall for _ in range(RUNS))
    report.row(f"{what}, a whole `eval`", seconds(alone))
    batch = median(grade(1 + BATCH).cost.wall for _ in range(3))
    report.row(f"{what}, each further one in a batch", seconds((batch - alone) / BATCH))


def quick_table(report: Report, builds: Builds, case: Case) -> None:
    with report.table(
        "Candidates that need no build: wall time",
        f"On {case.name}, prepared, with `-j 1`. Medians of {RUNS} invocations, and of 3 with {BATCH} more candidates.",
        "Every patch that does not apply is new, so none has a stored result.",
    ):
        grader = builds.prepared(case)
        patch = grader.instance.unseen().text
        grader.grade([patch], "-j", "1")
        alone_and_in_a_batch(report, "repeated", lambda n: grader.grade([patch] * n, "-j", "1", stored=True))
        alone_and_in_a_batch(report, "does not apply", lambda n: grader.misfits("-j", "1", count=n))
