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
COLUMNS = ("what", "proofbox", "peer", "ratio")


def not_run(why: str) -> Absent:
    return Absent(f"not run ({why})")


def seconds(value: float) -> Figure:
    return Figure(value, f"{value * 1000:.1f} ms" if value < 1 else f"{value:.{2 if value < 10 else 1}f} s")


def ratio_text(ratio: float) -> str:
    return f"1/{1 / ratio:.1f}" if 0 < ratio < 0.5 else f"{ratio:.2f}"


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

    def row(self, what: str, ours: Figure | Absent) -> None:
        self.cells(what, ours.text, "", "")

    def compare(self, what: str, ours: Figure | Absent, name: str, peer: Figure | Absent) -> None:
        ratio = ratio_text(ours.value / peer.value) if isinstance(ours, Figure) and isinstance(peer, Figure) else ""
        self.cells(what, ours.text, f"{name}: {peer.text}", ratio)

    @staticmethod
    def cells(*cells: str) -> None:
        print(f"| {' | '.join(cells)} |", flush=True)
