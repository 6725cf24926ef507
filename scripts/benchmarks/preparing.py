"""The table of what preparing an instance costs, in time and in the store."""

from statistics import fmean

from .builds import Builds, Measured
from .process import Cost
from .report import ERROR, Absent, Figure, Report, seconds


def preparing(each: Measured, prefix: str = "") -> Figure | Absent:
    first, warm = each.cost(f"{prefix}first"), each.cost(f"{prefix}warm")
    return seconds(first.wall - warm.wall) if isinstance(first, Cost) and isinstance(warm, Cost) else ERROR


def megabytes(size: float | None) -> Figure | Absent:
    return ERROR if size is None else Figure(size / 1e6, f"{size / 1e6:.1f} MB")


def table(report: Report, builds: Builds) -> None:
    with report.table(
        "Preparing: wall time, and the store",
        "Preparing is the first `eval -j 1` less a warm one, in a store with only the root filesystem and the sources. "
        "It includes the reference run. A cold build is the `build` step of `--cold`, without the tests.",
        f"Each measurement is pinned to one core, and they run {builds.lanes.count} at a time.",
        "Sizes include the sources. Only a second instance on a release shares a store with another.",
    ):
        sizes: dict[str, float | None] = {}
        for each in builds.measured:
            each.wait()
            case, build = each.case, each.amounts.get("cold build")
            cold = ERROR if build is None else seconds(build)
            report.compare(case.name, preparing(each), "a cold build", cold)
            sizes[case.name] = each.amounts.get("bytes")
            if case.sibling:
                what = f"{case.sibling.name}, on the same release"
                report.compare(what, preparing(each, "sibling "), case.name, preparing(each))
                sizes[case.sibling.name] = each.amounts.get("sibling bytes")
        for name, size in sizes.items():
            report.row(f"stored for {name}", megabytes(size))
        known = [size for size in sizes.values() if size is not None]
        average = fmean(known) if len(known) == len(sizes) else None
        report.row(f"stored, **mean** of {len(sizes)}", megabytes(average))
