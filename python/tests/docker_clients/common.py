"""What the clients share. test_docker.py runs each with an empty folder as its argument."""

import subprocess
import sys
from pathlib import Path

IMAGE = "bookworm-gcc12"
FOLDER = Path(sys.argv[1])
DATA = bytes(range(256)) * 1000
# Prints "hello", which the other machine of the test's network serves.
FETCH = "python3 -c \"import urllib.request as u; print(u.urlopen('http://packages.test:8080/hello').read().decode())\""


def python_volumes():
    """Shows a container this Python with its packages, so that it can run the framework's own server."""
    return [f"{prefix}:{prefix}:ro" for prefix in {sys.prefix, sys.base_prefix} - {"/usr"}]


def docker(*words, text_input=None):
    return subprocess.check_output(["docker", *words], input=text_input, text=True)
