"""The table of what each further patch costs."""

from collections.abc import Sequence
from statistics import geometric_mean

from .builds import Builds, Measured
from .process import Cost
from .report import Absent, Figure, Report, Target, at_most, not_run, seconds

PEERS = {"cold": "`--cold`", "official": "official commands", "ccache": "with ccache", "floor": "floor"}
PROJECTS_IN_THE_MEAN = 3
NEAR_THE_FLOOR = at_most(1.2)


def cpu(cost: Cost | Absent) -> Figure | Absent:
    return Figure(cost.cpu, str(cost)) if isinstance(cost, Cost) else cost


def goal(target: Target) -> Target:
    return Target(f"goal: {target.text}", target.most)


def one_case(report: Report, each: Measured) -> None:
    case, warm, cold = each.case, cpu(each.cost("warm")), cpu(each.cost("cold"))
    name = f"{case.name}, build only" if case.trivial_test else case.name
    targets = {"floor": NEAR_THE_FLOOR} if case.lto else {"cold": at_most(1 / 6)}
    for peer, label in PEERS.items():
        report.compare(name, warm, label, cpu(each.cost(peer)), targets.get(peer))
    if case.header:
        report.compare(f"{name}, changing `{case.header}`", cpu(each.cost("header")), PEERS["cold"], cold)
    if case.lto:
        report.compare(f"{name}, `--no-lto`", cpu(each.cost("no-lto")), PEERS["cold"], cold, at_most(1 / 10))


def mean(measured: Sequence[Measured], name: str) -> Figure | Absent:
    costs = [each.cost(name) for each in measured if not each.case.lto]
    if len(costs) < PROJECTS_IN_THE_MEAN:
        return not_run("needs all three")
    absent = next((cost for cost in costs if isinstance(cost, Absent)), None)
    return absent or seconds(geometric_mean(cost.cpu for cost in costs if isinstance(cost, Cost)))


def table(report: Report, builds: Builds) -> None:
    with report.table(
        "Each further patch: CPU time (wall time)",
        "Every patch is new: the instance's fix, and a random constant that is compiled into the program.",
        f"Each measurement is pinned to one core, and they run {builds.lanes} at a time. Warm gradings and the floor "
        f"are medians of {builds.runs}; the rest run once.",
        "CPU time is getrusage's for the whole invocation, supervisor included, or the result's if that is more.",
        "The peers run in bwrap on the same root filesystem, with `/tmp` in memory and the sources already copied. "
        "ccache has its default settings, and has seen the base with the test patch. The floor is `make` and the "
        "tests on a built tree.",
        "The header and `--no-lto` rows share their instance's `--cold` run, which has the official flags.",
        "The means are geometric, over the three instances without LTO.",
    ):
        for each in builds.measured:
            each.wait()
            one_case(report, each)
        for peer, target in [
            ("cold", at_most(1 / 10)),
            ("cold", goal(at_most(1 / 30))),
            ("official", None),
            ("ccache", at_most(1 / 2)),
            ("floor", goal(NEAR_THE_FLOOR)),
        ]:
            report.compare("**mean**", mean(builds.measured, "warm"), PEERS[peer], mean(builds.measured, peer), target)
