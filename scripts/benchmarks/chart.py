"""Draws the ratios of the tables of projects as an SVG picture."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from html import escape

WIDTH = 760
LABEL_WIDTH = 230
PLOT_WIDTH = 470
TOP = 74
ROW_HEIGHT = 20
# The scale is logarithmic, so that equal ratios are equal distances.
TICKS = (1, 2, 5, 10, 20, 50, 100)
LOWEST = 0.8
HIGHEST = 100
STYLE = """
text { font: 12px sans-serif; fill: #1f2328 }
.title, .group { font-weight: bold }
.grid { stroke: #d8dee4 }
.ours { fill: #0969da }
.ccache { fill: white; stroke: #bc4c00; stroke-width: 2 }
.floor { stroke: #1f2328; stroke-width: 2 }
"""


@dataclass(frozen=True)
class Project:
    """Says how many times less CPU than `--cold` each way of grading takes."""

    name: str
    ours: float
    ccache: float | None
    floor: float | None


def number(cell: str | None) -> float | None:
    try:
        return float(cell or "")
    except ValueError:
        return None


def project_of(row: dict[str, str]) -> Project | None:
    cold, ours, ccache, floor = (number(row.get(key)) for key in ("`--cold`", "a further patch", "ccache", "floor"))
    if not cold or not ours:
        return None
    name = row["project"].replace("`", "").replace("*", "")
    return Project(name, cold / ours, ccache and cold / ccache, floor and cold / floor)


def groups_in(markdown: str) -> dict[str, list[Project]]:
    """Returns the rows of the tables of projects, by the headings above them."""
    groups: dict[str, list[Project]] = {}
    title = ""
    columns: list[str] = []
    for line in markdown.splitlines():
        cells = [cell.strip() for cell in line.split("|")[1:-1]]
        if line.startswith("#"):
            title = line.lstrip("# ").split(":")[0]
        elif not cells or not columns:
            columns = cells
        elif project := project_of(dict(zip(columns, cells, strict=False))):
            groups.setdefault(title, []).append(project)
    return groups


def position(ratio: float) -> int:
    share = math.log(min(max(ratio, LOWEST), HIGHEST) / LOWEST, HIGHEST / LOWEST)
    return round(LABEL_WIDTH + PLOT_WIDTH * share)


def bar(left: int, right: int, middle: int) -> str:
    return f'<rect class="ours" x="{left}" y="{middle - 6}" width="{max(right - left, 2)}" height="12"/>'


def ccache_mark(x: int, middle: int) -> str:
    return f'<circle class="ccache" cx="{x}" cy="{middle}" r="4"/>'


def floor_mark(x: int, middle: int) -> str:
    return f'<path class="floor" d="M{x} {middle - 8}v16"/>'


def text(x: int, middle: int, words: str, attributes: str = "") -> str:
    return f'<text x="{x}" y="{middle + 4}" {attributes}>{escape(words)}</text>'


def heading(bottom: int) -> Iterator[str]:
    yield text(10, 16, "A further patch: how many times less CPU than grading from scratch", 'class="title"')
    yield bar(10, 30, 38) + text(36, 38, "proofbox")
    yield ccache_mark(120, 38) + text(130, 38, "ccache")
    yield floor_mark(200, 38) + text(208, 38, "floor: make and the tests, on a built tree")
    for tick in TICKS:
        x = position(tick)
        yield f'<path class="grid" d="M{x} {TOP - 6}V{bottom}"/>'
        yield text(x, TOP - 14, f"{tick}x", 'text-anchor="middle"')


def row(project: Project, middle: int) -> Iterator[str]:
    yield text(20, middle, project.name)
    yield text(WIDTH - 8, middle, f"{project.ours:.1f}x", 'text-anchor="end"')
    left, right = sorted([position(1), position(project.ours)])
    yield bar(left, right, middle)
    if project.ccache:
        yield ccache_mark(position(project.ccache), middle)
    if project.floor:
        yield floor_mark(position(project.floor), middle)


def draw(markdown: str) -> str:
    """Returns the picture for the benchmark's own output, or for a page that quotes it."""
    rows = []
    middle = TOP
    for title, projects in groups_in(markdown).items():
        rows.append(text(10, middle + 4, title, 'class="group"'))
        middle += ROW_HEIGHT + 4
        for project in projects:
            rows.append("".join(row(project, middle)))
            middle += ROW_HEIGHT
    start = f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {middle}" width="{WIDTH}" role="img">'
    background = '<rect width="100%" height="100%" fill="white"/>'
    return "\n".join([start, f"<style>{STYLE}</style>", background, *heading(middle - 8), *rows, "</svg>\n"])
