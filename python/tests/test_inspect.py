"""Inspect's own self-checks on our provider, and a whole evaluation."""

import json
import subprocess
import sys

import proofbox
import pytest
from conftest import FIX

inspect_ai = pytest.importorskip("inspect_ai")

import anyio
from inspect_ai.dataset import Sample
from inspect_ai.solver import solver
from inspect_ai.util import SandboxEnvironmentSpec, SandboxUnavailableError, sandbox
from inspect_ai.util._sandbox import self_check
from proofbox.inspect_sandbox import WorkspaceConfig, WorkspaceSandbox

# These pass only with subordinate ids, since with one uid every user owns every file.
NEED_SUBORDINATE_IDS = {"test_read_file_as_user", "test_write_file_as_user"}


@pytest.fixture(scope="module")
def config(project, tmp_path_factory):
    """Some checks add users, and others expect file modes to refuse the sandbox's own user."""
    recipe = tmp_path_factory.mktemp("inspect") / "recipe.toml"
    recipe.write_text(project["recipe"].read_text() + "packages = ['adduser']\n")
    flags = (f"--repos={project['repos']}", f"--recipe={recipe}", "--user=nobody")
    return WorkspaceConfig(dataset=str(project["dataset"]), flags=flags)


@pytest.fixture(scope="module")
def has_subordinate_ids():
    command = [proofbox.binary(), "run", "--no-checkout", "--users=subordinate", "true"]
    return subprocess.run(command, check=False).returncode == 0


@pytest.fixture(scope="module")
def failures(config):
    """Runs all the checks at once, each in a workspace of its own, since the slow ones only sleep."""
    failed = {}

    async def check(name, turns):
        async with turns:
            environments = await WorkspaceSandbox.sample_init(name, config, {})
            try:
                await getattr(self_check, name)(environments["default"])
            except Exception as error:  # noqa: BLE001
                failed[name] = error
            finally:
                await WorkspaceSandbox.sample_cleanup(name, config, environments, False)

    async def check_all():
        turns = anyio.Semaphore(4)
        async with anyio.create_task_group() as group:
            for name in sorted(self_check.__all__, key=lambda name: "timeout" not in name):
                group.start_soon(check, name, turns)

    anyio.run(check_all)
    return failed


@pytest.mark.parametrize("name", self_check.__all__)
def test_self_check(name, failures, has_subordinate_ids, request):
    if name in NEED_SUBORDINATE_IDS and not has_subordinate_ids:
        request.applymarker(pytest.mark.xfail(reason="with one uid, every user owns every file", strict=True))
    if name in failures:
        raise failures[name]


def test_inspect_finds_the_provider_by_itself():
    find = "from inspect_ai.util._sandbox.registry import registry_find_sandboxenv as f; print(f('proofbox').__name__)"
    assert subprocess.check_output([sys.executable, "-c", find], text=True) == "WorkspaceSandbox\n"


def test_an_evaluation_yields_a_patch_and_leaves_no_workspace(config, project, tmp_path):
    seen = {}

    @solver
    def fixer():
        async def solve(state, generate):
            await sandbox().exec(["sh", "-c", "sed -i s/1/0/ check.c && sh build"])
            seen["workspace"] = sandbox().as_type(WorkspaceSandbox)
            seen["patch"] = await seen["workspace"].diff()
            return state

        return solve

    sample = Sample(input="fix it", metadata={"instance_id": "tiny"})
    task = inspect_ai.Task(dataset=[sample], solver=fixer(), sandbox=SandboxEnvironmentSpec("proofbox", config))
    (log,) = inspect_ai.eval(task, model="mockllm/model", log_dir=str(tmp_path), display="none")
    assert log.status == "success", log.error
    assert seen["patch"].endswith(FIX.partition("\n")[2])
    listed = subprocess.check_output([proofbox.binary(), "workspace", "list", "--json"], text=True)
    assert seen["workspace"].name not in [json.loads(line)["name"] for line in listed.splitlines()]
    with pytest.raises(SandboxUnavailableError):
        anyio.run(seen["workspace"].exec, ["true"])
