"""Runs the checks of NeMo Gym's provider in a network of their own."""

import importlib.util
import sys
from pathlib import Path

import pytest
from frameworks import private_network


@pytest.mark.skipif(not importlib.util.find_spec("nemo_gym"), reason="nemo-gym is not installed")
def test_the_provider(tmp_path):
    checks = Path(__file__).with_name("nemo_gym_checks.py")
    with private_network(tmp_path) as network:
        report = network.run(sys.executable, "-m", "pytest", "--quiet", "-p", "no:cacheprovider", checks)
    assert " passed" in report and "skipped" not in report
