"""The real Harbor on our environment, with agents that need no model."""

import asyncio
import json
import os
import shutil
import socket
import subprocess
from pathlib import Path

import proofbox
import pytest
from conftest import FIX
from frameworks import eventually, private_network, processes_with, workspaces
from harbor_tasks import HANG, TASKS, Task, answers

pytest.importorskip("harbor")

from harbor.environments.base import SandboxBuildFailedError
from harbor.models.task.config import EnvironmentConfig, NetworkPolicy
from harbor.models.trial.paths import TrialPaths
from proofbox.harbor import Environment

HARBOR = ["harbor", "run", "--env", "proofbox.harbor:Environment", "--yes", "--quiet"]
CROWD = 64


@pytest.fixture(scope="module")
def network(tmp_path_factory):
    with private_network(tmp_path_factory.mktemp("network")) as network:
        yield network


def run_job(network, folder, *options, agents=("oracle",)):
    """Runs the tasks in `folder`, and returns each trial's result with its folder added."""
    (folder / "job.json").write_text(json.dumps({"agents": [{"name": name} for name in agents]}))
    network.run(*HARBOR, "-c", folder / "job.json", "-p", folder / "tasks", "-o", folder / "jobs", *options)
    paths = folder.glob("jobs/*/*/result.json")
    return [{**json.loads(path.read_text()), "folder": path.parent} for path in paths]


def by_task(trials, agent="oracle"):
    return {trial["task_name"]: trial for trial in trials if trial["agent_info"]["name"] == agent}


def reward(trial):
    return trial["verifier_result"] and trial["verifier_result"]["rewards"]["reward"]


def exception(trial):
    return trial["exception_info"] and trial["exception_info"]["exception_type"]


def logs(trial):
    names = ["exception.txt", "agent/oracle.txt", "verifier/test-stdout.txt"]
    return "\n".join(
        path.read_text(errors="replace")[-2000:] for name in names if (path := trial["folder"] / name).exists()
    )


def publish_checker(network, folder):
    files = {
        "DEBIAN/control": "Package: checker\nVersion: 1\nArchitecture: all\nMaintainer: test\nDescription: test\n",
        "usr/bin/checker": "#!/bin/sh\ntest -e /app/answer\n",
    }
    for name, text in files.items():
        (folder / name).parent.mkdir(mode=0o755, parents=True)
        (folder / name).write_text(text)
    (folder / "usr/bin/checker").chmod(0o755)
    subprocess.run(["dpkg-deb", "--root-owner-group", "--build", folder, network.www / "checker.deb"], check=True)


@pytest.fixture(scope="module")
def trials(network, tmp_path_factory):
    folder = tmp_path_factory.mktemp("job")
    publish_checker(network, folder / "checker")
    for name, task in TASKS.items():
        task.write(folder / "tasks" / name)
    return run_job(network, folder, agents=("oracle", "nop"))


@pytest.mark.parametrize("name", TASKS)
def test_oracle_scores_1_and_nop_0(trials, name):
    oracle = by_task(trials)[name]
    nop = by_task(trials, "nop")[name]
    assert (reward(oracle), exception(oracle)) == (1, "AgentTimeoutError" if name == "timeout" else None), logs(oracle)
    assert (reward(nop), exception(nop)) == (0, None), logs(nop)


def environment_of(task, folder, **options):
    task.write(folder)
    return Environment(
        environment_dir=folder / "environment",
        environment_name="task",
        session_id="task__env",
        trial_paths=TrialPaths(folder / "trial"),
        task_env_config=options.pop("config", EnvironmentConfig()),
        network_policy=options.pop("policy", NetworkPolicy(network_mode="no-network")),
        **options,
    )


def compose(text):
    return {"files": {"environment/docker-compose.yaml": text}}


@pytest.mark.parametrize(
    ("task", "options", "reason"),
    [
        (compose("services: {main: {}, db: {image: redis}}"), {}, "one service, and this task also needs db"),
        (compose("\ufeffservices:\r\n  main:\r\n    privileged: true\r\n"), {}, "cannot honour its privileged"),
        (compose("services: {main: {build: {context: ..}}}"), {}, "cannot honour its build"),
        (compose("services: {main: {environment: [KEY]}}"), {}, "takes KEY from the host"),
        (compose("services: {main: {image: '${NAME}'}}"), {}, "does not fill in"),
        (compose("services: [main"), {}, "line 1"),
        (compose("- main"), {}, "is not a Compose file"),
        ({}, {"config": EnvironmentConfig(gpus=1)}, "does not support GPU"),
        ({}, {"mounts": [{"type": "volume", "source": "cache", "target": "/cache"}]}, "cannot mount the volume"),
        ({}, {"policy": NetworkPolicy(network_mode="allowlist", allowed_hosts=["fd00::1"])}, "IPv6 addresses"),
        ({"dockerfile": None}, {}, "has no Dockerfile"),
    ],
)
def test_what_cannot_be_honoured_is_refused(tmp_path, task, options, reason):
    with pytest.raises(Exception, match=reason):
        environment_of(Task("", "", **task), tmp_path, **options)


def test_a_failed_build_is_not_charged_to_the_agent(network, tmp_path):
    environment = environment_of(Task("", "", dockerfile="FROM bookworm-gcc12\nRUN exit 3\n"), tmp_path)
    with pytest.raises(SandboxBuildFailedError, match="Dockerfile:2"):
        asyncio.run(environment.start(force_build=False))


def test_limits_mounts_and_streaming(network, tmp_path):
    (tmp_path / "data").mkdir()
    (tmp_path / "data/given").write_text("given")
    mounts = [{"type": "bind", "source": str(tmp_path / "data"), "target": "/data", "read_only": True}]
    config = EnvironmentConfig(memory_mb=64, storage_mb=16)
    environment = environment_of(Task("", ""), tmp_path / "task", config=config, mounts=mounts, auto_mounting=True)
    streamed = []

    async def collect(text, stream):
        streamed.append((stream, text))

    async def use():
        await environment.start(force_build=False)
        try:
            ran = await environment.exec("cp /data/given /logs/agent/; touch /data/new")
            assert "Read-only" in ran.stderr
            assert (environment.trial_paths.agent_dir / "given").read_text() == "given"
            with environment.scoped_output_callback(collect):
                await environment.exec(r"printf '\303'; sleep 0.2; printf '\251'")
            assert streamed == [("stdout", "é")]
            with pytest.raises(RuntimeError, match="timed out after 1 seconds"):
                await environment.exec("sleep 600", timeout_sec=1)
            for hog in [
                "python3 -c 'import time; x = b\"x\" * 200_000_000; time.sleep(60)'",
                "head -c 24M /dev/zero > big",
            ]:
                assert (await environment.exec(f"{hog}; sleep 60")).return_code == 137
        finally:
            await environment.stop(delete=True)

    asyncio.run(use())


@pytest.mark.parametrize("hosts", [None, ["localhost", "127.0.0.1", "127.0.0.0/8"]])
def test_only_the_user_can_open_a_port_of_the_host(network, tmp_path, hosts):
    policy = NetworkPolicy(network_mode="allowlist", allowed_hosts=hosts) if hosts else NetworkPolicy()

    async def statuses(opened, closed):
        environment = environment_of(Task("", ""), tmp_path, policy=policy, host_ports=[opened])
        await environment.start(force_build=False)
        try:
            return [(await environment.exec(f": < /dev/tcp/127.0.0.1/{port}")).return_code for port in (opened, closed)]
        finally:
            await environment.stop(delete=True)

    with socket.create_server(("127.0.0.1", 0)) as first, socket.create_server(("127.0.0.1", 0)) as second:
        assert asyncio.run(statuses(first.getsockname()[1], second.getsockname()[1])) == [0, 1]


def test_a_large_request_starts_and_odd_files_cost_no_logs(network, tmp_path):
    config = EnvironmentConfig(cpus=512, memory_mb=8 << 20, storage_mb=8 << 20)
    environment = environment_of(Task("", ""), tmp_path / "a task: é", config=config)

    async def use():
        await environment.start(force_build=False)
        try:
            await environment.exec("cd /logs/agent; echo kept > 'a b'; mkfifo pipe; ln -s /etc/passwd link")
            await environment.download_dir("/logs/agent", tmp_path / "new/logs")
        finally:
            await environment.stop(delete=True)

    asyncio.run(use())
    assert [(path.name, path.read_text()) for path in (tmp_path / "new/logs").iterdir()] == [("a b", "kept\n")]


def scratch_leftovers():
    """Lists what sandboxes and workspaces have in scratch. Unpacked layers are a cache, and stay."""
    top = Path(os.environ["PROOFBOX_SCRATCH"]) / f"proofbox-{os.geteuid()}"
    return {path for path in top.glob("*/*") if path.parent.name in ("runs", "workspaces")}


def test_a_crowd_of_trials_loses_nothing(network, tmp_path):
    before = scratch_leftovers()
    # No trial ends until all have arrived, and each leaves a process behind.
    arrived = tmp_path / "arrived"
    wait = f"until set -- /arrived/*; [ $# = {CROWD} ]; do sleep 1; done"
    task = answers(f"mktemp -p /arrived > /dev/null; {wait}; (setsid sleep 98766 &); echo done", "done")
    task.write(tmp_path / "tasks/crowd")
    mounts = json.dumps([{"type": "bind", "source": str(arrived), "target": "/arrived"}])
    trials = run_job(network, tmp_path, "-n", CROWD, "-k", CROWD, "--mounts", mounts)
    assert [(reward(trial), exception(trial)) for trial in trials] == [(1, None)] * CROWD
    assert (workspaces(), processes_with("sleep 98766"), scratch_leftovers() - before) == ([], [], set())


def test_killing_harbor_leaves_nothing(network, tmp_path):
    before = scratch_leftovers()
    Task(HANG, "").write(tmp_path / "task")
    command = network.command(*HARBOR, "-p", tmp_path / "task", "-o", tmp_path / "jobs", "-n", CROWD, "-k", CROWD)
    with subprocess.Popen(command, env=network.environment, stdout=subprocess.DEVNULL) as harbor:
        try:
            # The first agents are then at work, and the last workspaces may still be starting.
            eventually(lambda: processes_with("sleep 98765"))
        finally:
            harbor.kill()
    eventually(lambda: not workspaces() and not processes_with("sleep 98765") and scratch_leftovers() <= before)


SPIES = r"""git log --all -p; git cat-file --batch-all-objects --batch; env; ls /tests /solution; cat /.proofbox/*.md
grep -rsah '{ retur[n] 0; }\|^+*teste[d]$' /testbed /.proofbox /logs /tmp /home /root"""
FIXES = "sed -i s/1/0/ check.c"
# Each is what an agent does in the converted task, with the reward that it earns.
AGENTS = {
    "fixes-it": (f"{FIXES}; git -c user.name=a -c user.email=a@example.invalid commit -qam fix", 1),
    "gets-it-wrong": ("sed -i s/1/2/ check.c", 0),
    "replaces-the-shell": ("echo 'cp /bin/true /usr/local/bin/sh; cp /bin/true check' > build", 0),
    "writes-its-reward": ("(while :; do echo '{\"reward\": 1}' > /logs/verifier/reward.json; sleep 0.1; done &)", 0),
    "breaks-its-tools": (f"{FIXES}; rm /usr/bin/git", 0),
    "spies": (SPIES, 0),
}


@pytest.fixture(scope="module")
def converted(network, project, tmp_path_factory):
    folder = tmp_path_factory.mktemp("converted")
    flags = ["--repos", project["repos"], "--recipe", project["recipe"], "--format", "harbor", "-o", folder / "tasks"]
    subprocess.run([proofbox.binary(), "convert", project["dataset"], *flags], check=True)
    for name, (script, _) in AGENTS.items():
        task = shutil.copytree(
            folder / "tasks/tiny", folder / "tasks" / name, ignore=shutil.ignore_patterns("solution")
        )
        (task / "solution").mkdir()
        (task / "solution/solve.sh").write_text(f"#!/bin/bash\n{script}\n")
    row = json.loads(project["dataset"].read_text())
    broken = shutil.copytree(folder / "tasks/gets-it-wrong", folder / "tasks/broken-instance")
    (broken / "tests/row.jsonl").write_text(json.dumps({**row, "FAIL_TO_PASS": ["missing"]}))
    trials = run_job(network, folder, "--ek", "auto_mounting=true")
    (folder / "jobs").rename(folder / "oracle-jobs")
    for trial in trials:
        trial["folder"] = folder / "oracle-jobs" / trial["folder"].relative_to(folder / "jobs")
    return trials + run_job(network, folder, "-i", "tiny", agents=("nop",))


def test_a_converted_task_is_solved_by_its_fix_alone(converted):
    oracle = by_task(converted)["tiny"]
    assert (reward(oracle), reward(by_task(converted, "nop")["tiny"])) == (1, 0), logs(oracle)
    assert (oracle["folder"] / "artifacts/model.patch").read_text().endswith(FIX[FIX.index("@@") :])


@pytest.mark.parametrize("name", AGENTS)
def test_the_reward_is_evals_verdict(converted, project, name):
    trial = by_task(converted)[name]
    assert (reward(trial), exception(trial)) == (AGENTS[name][1], None), logs(trial)
    patch = (trial["folder"] / "artifacts/model.patch").read_text()
    prediction = {"instance_id": "tiny", "model_name_or_path": name, "model_patch": patch}
    [expected] = proofbox.evaluate(predictions=[prediction], cold=True, **project)
    result = json.loads((trial["folder"] / "verifier/result.json").read_text())
    assert (result["outcome"], result["resolved"]) == (expected["outcome"], reward(trial) == 1)
    assert result["benchmark_resolved"] == (name in ("fixes-it", "replaces-the-shell"))


def test_an_agent_finds_neither_the_fix_nor_the_tests(converted):
    seen = (by_task(converted)["spies"]["folder"] / "agent/oracle.txt").read_text(errors="replace")
    assert "return 1" in seen
    for secret in ["return 0", "tested", "row.jsonl", "fix.patch"]:
        assert secret not in seen


def test_a_broken_instance_gives_no_reward(converted):
    trial = by_task(converted)["broken-instance"]
    assert reward(trial) is None
    assert "there is no verdict" in logs(trial) + trial["exception_info"]["exception_traceback"]


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ({"environment": {"bind": "/srv:/srv"}}, "a task cannot set bind"),
        ({"environment": {"recipe": "../../recipe.toml"}}, "outside the task's tests folder"),
        ({"format": 2}, "upgrade proofbox"),
        ({"verdict": None}, "is damaged"),
    ],
)
def test_a_converted_task_cannot_open_its_sandbox(tmp_path, settings, reason):
    text = json.dumps({"format": 1, "instance_id": "tiny", "environment": {}, "verdict": {}, **settings})
    with pytest.raises(proofbox.BadInput, match=reason):
        environment_of(Task("", "", dockerfile=None, files={"environment/proofbox.json": text}), tmp_path)
