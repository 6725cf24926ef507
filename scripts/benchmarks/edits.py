"""Seeded edits to a C project that change what is compiled, and nothing that a test could notice."""

import random
import re
import uuid
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

NOT_THE_PRODUCT = re.compile(r"test|example|fuzz|bench|contrib|doc", re.IGNORECASE)
# A line that starts with a word, a list of parameters, and the brace of the body.
FUNCTION = re.compile(rb"^\w[^;{}()#=]*(?:\([^;{}()]*\)[^;{}()#=]*)?\([^;{}]*\)\s*\{", re.MULTILINE)


@dataclass(frozen=True)
class Edit:
    file: Path
    # The line whose first brace opens the function. With none, the edit goes at the end of the file.
    line: int | None
    # It is random, and is found in a program once the edit is built.
    mark: str

    def apply(self, tree: Path) -> None:
        """No line moves, so edits can be applied on top of one another."""
        name = f"bench_{self.mark}"
        lines = (tree / self.file).read_bytes().split(b"\n")
        if self.line is None:
            constant = f'static const char {name}_[] __attribute__((used)) = "{self.mark}!";'
            lines.append(f"#ifndef {name}\n#define {name}\n{constant}\n#endif\n".encode())
        else:
            variable = f'{{ const char *volatile {name} __attribute__((unused)) = "{self.mark}!";'
            lines[self.line] = lines[self.line].replace(b"{", variable.encode(), 1)
        (tree / self.file).write_bytes(b"\n".join(lines))


def files_of(tree: Path, pattern: str) -> list[Path]:
    files = (path.relative_to(tree) for path in sorted(tree.rglob(pattern)) if not path.is_symlink())
    return [file for file in files if not NOT_THE_PRODUCT.search(str(file))]


def shuffled(places: list[tuple[Path, int | None]]) -> Iterator[Edit]:
    random.Random(1).shuffle(places)
    return (Edit(file, line, uuid.uuid4().hex) for file, line in places)


def to_functions(tree: Path) -> Iterator[Edit]:
    places: list[tuple[Path, int | None]] = []
    for file in files_of(tree, "*.c"):
        text = (tree / file).read_bytes()
        places += [(file, text.count(b"\n", 0, found.end())) for found in FUNCTION.finditer(text)]
    return shuffled(places)


def to_headers(tree: Path) -> Iterator[Edit]:
    return shuffled([(file, None) for file in files_of(tree, "*.h")])
