"""The table of what each further patch costs."""

from .builds import Builds, Measured
from .process import Cost
from .report import Absent, Figure, Report

PEERS = {"cold": "`--cold`", "official": "official commands", "ccache": "with ccache", "floor": "floor"}


def cpu(cost: Cost | Absent) -> Figure | Absent:
    return Figure(cost.cpu, str(cost)) if isinstance(cost, Cost) else cost


def one_case(report: Report, each: Measured) -> None:
    case, warm, cold = each.case, cpu(each.cost("warm")), cpu(each.cost("cold"))
    name = f"{case.name}, build only" if case.trivial_test else case.name
    for peer, label in PEERS.items():
        report.compare(name, warm, label, cpu(each.cost(peer)))
    if case.header:
        report.compare(f"{name}, changing `{case.header}`", cpu(each.cost("header")), PEERS["cold"], cold)
    if case.lto:
        report.compare(f"{name}, `--no-lto`", cpu(each.cost("no-lto")), PEERS["cold"], cold)


def table(report: Report, builds: Builds) -> None:
    with report.table(
        "Each further patch: CPU time (wall time)",
        "Every patch is new: the instance's fix, and a random constant that is compiled into the program.",
        f"Each measurement is pinned to one core, and they run {builds.lanes.count} at a time. Warm gradings and the floor "
        f"are medians of {builds.runs}; the rest run once.",
        "CPU time is getrusage's for the whole invocation, supervisor included, or the result's if that is more.",
        "The peers run in bwrap on the same root filesystem, with `/tmp` in memory and the sources already copied. "
        "ccache has its default settings, and has seen the base with the test patch. The floor is `make` and the "
        "tests on a built tree.",
        "The header and `--no-lto` rows share their instance's `--cold` run, which has the official flags.",
    ):
        for each in builds.measured:
            each.wait()
            one_case(report, each)
