"""The table of what each further patch costs on large projects."""

from .builds import Builds, Measured
from .process import Cost
from .report import Absent, Report

# The measurements, by the headings of their columns.
COSTS = {
    "a further patch": "warm",
    "the first": "first",
    "`--cold`": "cold",
    "official": "official",
    "ccache": "ccache",
    "floor": "floor",
}
# Each divides one measurement by another.
RATIOS = {
    "`--cold` over ours": ("cold", "warm"),
    "ccache over ours": ("ccache", "warm"),
    "ours over floor": ("warm", "floor"),
}


def cells(name: str, costs: dict[str, Cost | Absent]) -> list[str]:
    def seconds(key: str) -> str:
        cost = costs.get(key, Absent(""))
        return f"{cost.cpu:.2f}" if isinstance(cost, Cost) else cost.text

    def ratio(above: str, below: str) -> str:
        first, second = costs.get(above), costs.get(below)
        return f"{first.cpu / second.cpu:.2f}" if isinstance(first, Cost) and isinstance(second, Cost) else ""

    return [name, *map(seconds, COSTS.values()), *(ratio(*pair) for pair in RATIOS.values())]


def one_case(report: Report, each: Measured) -> None:
    case, cold = each.case, each.cost("cold")
    name = f"{case.name}, build only" if case.trivial_test else case.name
    report.cells(*cells(name, {key: each.cost(key) for key in COSTS.values()}))
    if case.header:
        report.cells(*cells(f"{name}, `{case.header}`", {"warm": each.cost("header"), "cold": cold}))
    if case.lto:
        report.cells(*cells(f"{name}, `--no-lto`", {"warm": each.cost("no-lto"), "cold": cold}))


def table(report: Report, builds: Builds) -> None:
    with report.table(
        "Large projects: seconds of CPU time",
        "Every patch is new: the instance's fix, and a random constant that is compiled into the program.",
        f"Each measurement is pinned to one core, and they run {builds.lanes.count} at a time. A further patch and the "
        f"floor are medians of {builds.runs}; the rest run once.",
        "CPU time is getrusage's for the whole invocation, supervisor included, or the result's if that is more.",
        "The peers run in bwrap on the same root filesystem, with `/tmp` in memory and the sources already copied. "
        "ccache has its default settings, and has seen the base with the test patch. The floor is `make` and the "
        "tests on a built tree.",
        "The header and `--no-lto` rows share their instance's `--cold` run, which has the official flags.",
        columns=("project", *COSTS, *RATIOS),
    ):
        for each in builds.measured:
            each.wait()
            one_case(report, each)
