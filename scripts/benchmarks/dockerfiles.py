"""The table of building Dockerfiles, against podman."""

import shutil
from pathlib import Path

from .process import Argv, Cost, interleaved, median, run
from .report import Report, not_run, seconds
from .runtimes import podman
from .workspace import ROOTFS, Workspace

RUNS = 3
BASE = "localhost/base"
SOURCES = 20
DATA_FILES = 3000

DOCKERFILES = {
    "a task of 9 short steps": """
        WORKDIR /app
        ENV LANG=C.UTF-8
        COPY Makefile .
        COPY src src
        RUN git init -q && git add . && git -c user.name=a -c user.email=a@example.invalid commit -qm base
        RUN python3 -c 'print(sum(range(1000)))' > answer
        RUN mkdir -p /logs /tests && chmod 777 /logs
        COPY --chmod=755 Makefile /tests/
        CMD ["bash"]
    """,
    f"two stages, compiling {SOURCES} files": f"""
        COPY Makefile /build/
        COPY src /build/src
        RUN make -C /build
        FROM {BASE}
        COPY --from=0 /build/program /usr/local/bin/
        RUN program
    """,
    f"{DATA_FILES:,} files copied in, and 90M written": """
        COPY data /data
        RUN cp -a /usr/include /opt/include && cp -a /usr/lib/python3.11 /usr/bin/cmake /usr/bin/c[tp]* /opt
    """,
}


def write_context(folder: Path) -> None:
    for name in ("src", "data"):
        (folder / name).mkdir()
    (folder / "Makefile").write_text("CFLAGS = -O2\nprogram: $(patsubst %.c,%.o,$(wildcard src/*.c))\n\tcc -o $@ $^\n")
    for number in range(SOURCES):
        name = f"part{number}" if number else "main"
        (folder / "src" / f"{name}.c").write_text(f'#include <stdio.h>\nint {name}(void) {{ return !puts("a"); }}\n')
    for number in range(DATA_FILES):
        (folder / "data" / f"{number}.txt").write_text(f"line {number}\n" * 200)


def first_builds(commands: dict[str, Argv]) -> dict[str, Cost]:
    costs: dict[str, list[Cost]] = {name: [] for name in commands}
    for _ in range(RUNS):
        for name, command in commands.items():
            costs[name].append(run([*command[:-1], "--no-cache", command[-1]]).cost)
    return {name: median(each) for name, each in costs.items()}


def measure(report: Report, workspace: Workspace, peer: Argv) -> None:
    proofbox = workspace.with_rootfs()
    context = workspace.new_folder("context")
    write_context(context)
    archive = workspace.new_folder("image") / "base.tar"
    run(proofbox.command("rootfs", "export", ROOTFS, "--name", BASE, "-o", archive))
    run([*peer, "load", "-i", archive])
    run(proofbox.command("rootfs", "build", ROOTFS, "--name", BASE))
    # podman has unpacked the base while loading it.
    run(proofbox.command("run", "--rootfs", BASE, "--no-checkout", "--", "true"))
    commands: dict[str, Argv] = {
        "proofbox": proofbox.command("rootfs", "build", "--name", "built", context),
        "podman": [
            *peer,
            "build",
            "--network=host",
            "--ulimit=nofile=1024:1024",
            "--pull-never",
            "-t",
            "built",
            context,
        ],
    }
    for what, instructions in DOCKERFILES.items():
        (context / "Dockerfile").write_text(f"FROM {BASE}\n{instructions}")
        for when, costs in [("first", first_builds(commands)), ("unchanged", interleaved(commands, RUNS))]:
            report.compare(f"{what}: {when}", seconds(costs["proofbox"].wall), "podman", seconds(costs["podman"].wall))


def table(report: Report, workspace: Workspace) -> None:
    with report.table(
        "A Dockerfile: wall time",
        f"Both start from `{ROOTFS}`, already unpacked. Each figure is the median of {RUNS} builds; a first build has "
        "`--no-cache`. podman has the kernel's overlay, runc and the host's network.",
    ):
        if not shutil.which("podman"):
            report.row("all", not_run("no podman"))
            return
        storage = ["--storage-driver=overlay", "--storage-opt=overlay.ignore_chown_errors=true"]
        peer = [*podman(workspace.new_folder("p")), *storage]
        try:
            measure(report, workspace, peer)
        finally:
            run([*peer, "rmi", "--all", "--force"], check=False)
            run([*peer, "system", "migrate"], check=False)
