"""The real frameworks that call `docker`, each in a network of its own with proofbox under that name."""

import importlib.util
import os
import subprocess
import sys
from pathlib import Path

import proofbox
import pytest
from frameworks import private_network

CLIENTS = {
    "swerex": "with_swe_rex.py",
    "openhands": "with_openhands.py",
    "verifiers": "with_verifiers.py",
    "nemo_gym": "with_nemo_gym.py",
}


@pytest.mark.parametrize("package", CLIENTS)
def test_it_starts_executes_copies_and_cleans_up(package, tmp_path):
    if not importlib.util.find_spec(package):
        pytest.skip(f"{package} is not installed")
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/docker").symlink_to(proofbox.binary())
    (tmp_path / "files").mkdir()
    client = Path(__file__).with_name("docker_clients") / CLIENTS[package]
    with private_network(tmp_path) as network:
        said = network.run(
            sys.executable,
            client,
            tmp_path / "files",
            PATH=f"{tmp_path / 'bin'}:{os.environ['PATH']}",
            DO_NOT_TRACK="1",
            PROOFBOX_OFFLINE="1",
        )
    assert said.endswith("checked\n")
    assert subprocess.check_output([tmp_path / "bin/docker", "ps", "--all", "--quiet"]) == b""
