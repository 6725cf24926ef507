"""The Markdown tables, printed row by row."""

import textwrap
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from .process import Failure, say


@dataclass(frozen=True)
class Figure:
    value: float
    text: str


@dataclass(frozen=True)
class Absent:
    """Stands in a table where a figure should be."""

    text: str


ERROR = Absent("**error**")
COLUMNS = ("what", "proofbox", "peer", "ratio", "target", "met")


@dataclass(frozen=True)
class Target:
    """A bound on the ratio or, in a row with no peer, on the figure."""

    text: str
    most: float = float("inf")
    least: float = 0.0


def not_run(why: str) -> Absent:
    return Absent(f"not run ({why})")


def seconds(value: float) -> Figure:
    return Figure(value, f"{value * 1000:.1f} ms" if value < 1 else f"{value:.{2 if value < 10 else 1}f} s")


def ratio_text(ratio: float) -> str:
    return f"1/{1 / ratio:.1f}" if 0 < ratio < 0.5 else f"{ratio:.2f}"


def at_most(ratio: float) -> Target:
    return Target(f"≤ 1/{1 / ratio:g}" if ratio <= 0.5 else f"≤ {ratio:g}", most=ratio)


class Report:
    def __init__(self) -> None:
        self.failed = False

    @contextmanager
    def attempt(self, what: str) -> Iterator[None]:
        """A failure ends the block and fails the run, but spares the other measurements."""
        try:
            yield
        except Failure as failure:
            self.failed = True
            say(f"error: {what}: {failure}")

    @contextmanager
    def table(self, title: str, *notes: str, columns: Sequence[str] = COLUMNS) -> Iterator[None]:
        print(f"\n## {title}\n")
        self.cells(*columns)
        self.cells(*["---"] * len(columns))
        with self.attempt(title):
            try:
                yield
            except Failure:
                self.row("the rest of this table", ERROR)
                raise
        print()
        for note in notes:
            print(textwrap.fill(f"- {note}", 120, subsequent_indent="  ", break_on_hyphens=False), flush=True)

    def row(self, what: str, ours: Figure | Absent, target: Target | None = None) -> None:
        self.cells(what, ours.text, "", "", *self._judged(ours.value if isinstance(ours, Figure) else None, target))

    def compare(
        self, what: str, ours: Figure | Absent, name: str, peer: Figure | Absent, target: Target | None = None
    ) -> None:
        ratio = ours.value / peer.value if isinstance(ours, Figure) and isinstance(peer, Figure) else None
        shown = "" if ratio is None else ratio_text(ratio)
        self.cells(what, ours.text, f"{name}: {peer.text}", shown, *self._judged(ratio, target))

    @staticmethod
    def _judged(value: float | None, target: Target | None) -> tuple[str, str]:
        if target is None:
            return "", ""
        if value is None:
            return target.text, "unknown"
        return target.text, "yes" if target.least <= value <= target.most else "**no**"

    @staticmethod
    def cells(*cells: str) -> None:
        print(f"| {' | '.join(cells)} |", flush=True)
