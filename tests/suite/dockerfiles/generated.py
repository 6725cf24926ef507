"""Prints cases for beside_podman.py: the Dockerfiles for C of the `swebench` and `multi-swe-bench` packages on the path.

The build context must have a git repository in the folder jq.
"""

import json
import runpy
import subprocess
import sys
from importlib.metadata import distribution
from types import SimpleNamespace
from unittest.mock import MagicMock

# These record a time, an inode or a random number.
MAY_DIFFER = ["/var/log/*", "/var/cache/ldconfig/aux-cache", "*/.git/index", "*/.git/logs/*"]


def module(package, path):
    """Importing the file would import all of its package, and that package's dependencies."""
    return runpy.run_path(str(distribution(package).locate_file(path)))


def swebench_cases():
    templates = module("swebench", "swebench/harness/dockerfiles/c.py")
    names = {"platform": "linux/x86_64", "env_image_name": "localhost/swebench_base"}
    set_up = "git init -q /testbed; cd /testbed; echo 'int main() {}' > a.c; make a; chmod -R 777 /testbed"
    return {
        "swebench_base": {"dockerfile": templates["_DOCKERFILE_BASE_C"].format(**names)},
        "swebench_instance": {
            "dockerfile": templates["_DOCKERFILE_INSTANCE_C"].format(**names),
            "files": {"setup_repo.sh": f"set -e; {set_up}"},
        },
    }


def multi_swe_bench_cases():
    for name in ["instance", "pull_request", "test_result"]:
        sys.modules[f"multi_swe_bench.harness.{name}"] = MagicMock(Instance=MagicMock())
    images = module("multi-swe-bench", "multi_swe_bench/harness/image.py")
    sys.modules["multi_swe_bench.harness.image"] = SimpleNamespace(**images)
    jq = module("multi-swe-bench", "multi_swe_bench/harness/repos/c/jqlang/jq.py")
    commit = subprocess.check_output(["git", "-C", "jq", "rev-parse", "HEAD"], text=True).strip()
    base = SimpleNamespace(sha=commit)
    pull = SimpleNamespace(org="jqlang", repo="jq", number=1, base=base, fix_patch="fix", test_patch="tests")
    instance = jq["ImageDefault"](pull, images["Config"](need_clone=False, global_env={"A": "1"}, clear_env=True))
    return {
        f"multi_swe_bench_{name}": {
            "dockerfile": image.dockerfile(),
            "tag": f"docker.io/{image.image_full_name()}",
            "files": {file.name: file.content for file in image.files()},
        }
        for name, image in [("base", instance.dependency()), ("instance", instance)]
    }


cases = swebench_cases() | multi_swe_bench_cases()
print(json.dumps({name: case | {"may_differ": MAY_DIFFER} for name, case in cases.items()}))
