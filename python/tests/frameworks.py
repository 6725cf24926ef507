"""A network of the tests' own for the frameworks, so that none of them can reach a real service."""

import json
import os
import subprocess
import sys
import time
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import proofbox

HOSTS = "127.0.0.1 localhost\n10.77.0.2 packages.test mirror.packages.test\n10.77.0.3 other.test\n"
NO_TELEMETRY = {
    "HARBOR_TELEMETRY": "0",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "NEMO_GYM_OTEL_ENABLED": "0",
    "RAY_USAGE_STATS_ENABLED": "0",
    "WANDB_MODE": "disabled",
}
EXAMPLES = Path(__file__).resolve().parents[2] / "examples"


@dataclass
class Network:
    # The files that the other machine serves on port 8080.
    www: Path
    # Runs its arguments in this network.
    enter: list
    environment: dict

    def command(self, *words):
        return [*self.enter, f"--wd={Path.cwd()}", *map(str, words)]

    def run(self, *words, **variables):
        ran = subprocess.run(
            self.command(*words), env={**self.environment, **variables}, capture_output=True, text=True, check=False
        )
        assert ran.returncode == 0, ran.stdout[-4000:] + ran.stderr[-4000:]
        return ran.stdout


@contextmanager
def private_network(folder):
    # Toolchains are downloaded outside it.
    subprocess.run([proofbox.binary(), "rootfs", "build"], check=True, capture_output=True)
    (folder / "hosts").write_text(HOSTS)
    (folder / "www").mkdir()
    (folder / "www/hello").write_text("hello\n")
    unshare = ["unshare", "--user", "--map-current-user", "--keep-caps", "--net", "--mount"]
    command = [*unshare, "bash", Path(__file__).resolve().with_name("private-network.sh")]
    with subprocess.Popen(command, cwd=folder, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        assert holder.stdout.readline() == b"started\n"
        enter = ["nsenter", "--user", "--net", "--mount", "--preserve-credentials", f"--target={holder.pid}"]
        environment = {name: value for name, value in os.environ.items() if not name.lower().endswith("_proxy")}
        environment["PATH"] = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
        yield Network(folder / "www", enter, {**environment, **NO_TELEMETRY})


def workspaces():
    listed = subprocess.check_output([proofbox.binary(), "workspace", "list", "--json"])
    return [json.loads(line) for line in listed.splitlines()]


def processes_with(mark):
    found = []
    for path in Path("/proc").glob("[0-9]*/cmdline"):
        try:
            if mark.encode() in path.read_bytes().replace(b"\0", b" "):
                found.append(path.parent.name)
        except OSError:
            continue
    return found


def eventually(holds, seconds=300):
    deadline = time.monotonic() + seconds
    while not holds():
        assert time.monotonic() < deadline, "it never came true"
        time.sleep(0.2)
