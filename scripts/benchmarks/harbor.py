"""The table of a Harbor trial's overhead, on proofbox and on Harbor's own podman environment."""

import json
import os
import shlex
import shutil
import statistics
from datetime import datetime
from pathlib import Path
from typing import Any

from .process import Argv, Failure, run
from .report import Report, not_run, seconds
from .runtimes import podman
from .workspace import PROJECT, ROOTFS, Workspace

TRIALS = 5
IMAGE = "localhost/toolchain:latest"
TASK = {
    "instruction.md": "Make the file /tmp/answer.\n",
    "task.toml": f'[environment]\ndocker_image = "{IMAGE}"\n',
    "solution/solve.sh": "#!/bin/bash\ntouch /tmp/answer\n",
    "tests/test.sh": "#!/bin/bash\ntest -e /tmp/answer && echo 1 > /logs/verifier/reward.txt\n",
}
# Both favour podman. Without the second, each stop waits ten seconds for Harbor's `sleep` to end.
PODMAN_SERVICE = "services:\n  main:\n    network_mode: none\n    stop_grace_period: 0s\n"
PHASES = {"start": "environment_setup", "upload and run the solution": "agent_execution", "verify": "verifier"}


def duration(span: dict[str, Any]) -> float:
    return (datetime.fromisoformat(span["finished_at"]) - datetime.fromisoformat(span["started_at"])).total_seconds()


def run_trials(command: Argv, jobs: Path, variables: dict[str, str]) -> dict[str, float]:
    """Returns the seconds of each phase. The first trial unpacks the image, and is left out."""
    options = ["--agent", "oracle", "--n-concurrent", "1", "--n-attempts", str(TRIALS + 1), "--yes", "--quiet"]
    # Otherwise podman-compose removes the image after each trial.
    run([*command, *options, "--no-delete", "--jobs-dir", jobs], env=variables)
    trials = [json.loads(path.read_text()) for path in jobs.glob("*/*/result.json")]
    for trial in trials:
        if trial["exception_info"] or trial["verifier_result"]["rewards"] != {"reward": 1}:
            raise Failure(f"a trial failed: {trial['exception_info']}")
    trials = sorted(trials, key=lambda trial: trial["started_at"])[1:]
    figures = {name: statistics.median(duration(trial[key]) for trial in trials) for name, key in PHASES.items()}
    stops = [{"started_at": trial["verifier"]["finished_at"], "finished_at": trial["finished_at"]} for trial in trials]
    figures["stop"] = statistics.median(map(duration, stops))
    figures["the whole trial"] = statistics.median(map(duration, trials))
    figures["the slowest trial"] = max(map(duration, trials))
    return figures


def table(report: Report, workspace: Workspace) -> None:
    with report.table(
        "A Harbor trial",
        f"Harbor's own timings of its oracle agent on a task that does nothing: medians of {TRIALS} trials, one at a "
        "time, on the same stored image. podman is driven by podman-compose, with runc, no network and no grace "
        "period at the stop. proofbox has its outbound network.",
    ):
        if not all(map(shutil.which, ["harbor", "podman", "podman-compose"])):
            report.row("a trial", not_run("needs harbor, podman and podman-compose"))
            return
        proofbox = workspace.with_rootfs()
        folder = workspace.new_folder("h")
        engine = podman(workspace.new_folder("p"))
        # Harbor calls podman by name.
        wrapper = f'#!/bin/sh\nPATH={shlex.quote(os.environ["PATH"])}\nexec {shlex.join(map(str, engine))} "$@"\n'
        files = {f"task/{name}": text for name, text in TASK.items()}
        for name, text in {**files, "bin/podman": wrapper, "service.yaml": PODMAN_SERVICE}.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_text(text)
        (folder / "bin/podman").chmod(0o755)
        variables = {
            "HARBOR_TELEMETRY": "0",
            "LITELLM_LOCAL_MODEL_COST_MAP": "True",
            "PATH": f"{folder}/bin:{os.environ['PATH']}",
            "PYTHONPATH": str(PROJECT / "python"),
            "PROOFBOX_BINARY": str(proofbox.binary),
            "PROOFBOX_STORE": str(proofbox.store),
            "PROOFBOX_SCRATCH": str(proofbox.folder / "scratch"),
        }
        harbor: Argv = ["harbor", "run", "--path", folder / "task", "--env"]
        archive = folder / "image.tar"
        try:
            run(proofbox.command("rootfs", "export", ROOTFS, "-o", archive))
            run(proofbox.command("rootfs", "import", archive, "--name", IMAGE))
            run([*engine, "tag", run([*engine, "pull", "--quiet", f"oci-archive:{archive}"]).stdout.strip(), IMAGE])
            ours = run_trials([*harbor, "proofbox.harbor:Environment"], folder / "ours", variables)
            peer: Argv = [*harbor, "podman", "--extra-docker-compose", folder / "service.yaml"]
            theirs = run_trials(peer, folder / "theirs", variables)
        finally:
            run([*engine, "rm", "--all", "--force", "--time=0"], check=False)
            run([*engine, "rmi", "--all", "--force"], check=False)
            run([*engine, "system", "migrate"], check=False)
        for name in ours:
            report.compare(name, seconds(ours[name]), "podman", seconds(theirs[name]))
