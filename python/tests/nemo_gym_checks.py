"""NeMo Gym's own sandbox API on our provider, which it finds by the entry point. test_nemo_gym.py runs these."""

import asyncio
import functools
import urllib.request

import proofbox
import pytest
from frameworks import eventually, processes_with, workspaces
from nemo_gym.sandbox import AsyncSandbox, Sandbox, SandboxSpec, SandboxStatus
from nemo_gym.sandbox.providers import create_provider
from nemo_gym.sandbox.providers.base import SandboxCreateError, SandboxPtySession

PROVIDER = {"proofbox": {}}
IMAGE = "bookworm-gcc12"
CONNECT = ": < /dev/tcp/packages.test/8080"


def asynchronous(test):
    @functools.wraps(test)
    def run(*arguments, **keywords):
        asyncio.run(test(*arguments, **keywords))
        assert workspaces() == []

    return run


def test_it_starts_executes_copies_and_cleans_up(tmp_path):
    spec = SandboxSpec(
        image=IMAGE,
        workdir="/work",
        env={"GIVEN": "a b"},
        files={"/work/deep/given": "text"},
        resources={"cpu": 0.5, "memory_mib": 256},
    )
    data = bytes(range(256)) * 1000
    (tmp_path / "in").write_bytes(data)
    with Sandbox(PROVIDER, spec) as sandbox:
        sandbox.start()
        ran = sandbox.exec(
            'echo "$PWD $GIVEN $MORE $(< deep/given) $(nproc)"; echo no >&2; exit 124', env={"MORE": "c"}
        )
        assert (ran.stdout, ran.stderr, ran.return_code, ran.error_type) == ("/work a b c text 1\n", "no\n", 124, None)
        assert sandbox.exec("id -un", user="nobody").stdout == "nobody\n"
        assert sandbox.exec("sleep 600", timeout_s=0.5).error_type == "timeout"
        assert sandbox.exec(f"setsid sleep 98767 > /dev/null 2>&1 & {CONNECT}").return_code == 0
        sandbox.upload(tmp_path / "in", "/new/folder/file")
        sandbox.download("/new/folder/file", tmp_path / "new/out")
        assert (tmp_path / "new/out").read_bytes() == data
        assert sandbox.status() == SandboxStatus.RUNNING
    assert (workspaces(), processes_with("sleep 98767")) == ([], [])


@asynchronous
async def test_a_terminal():
    async with AsyncSandbox(PROVIDER, SandboxSpec(image=IMAGE)) as sandbox:
        await sandbox.start()
        async with await sandbox.pty.create(rows=30, cols=100) as shell:
            assert isinstance(shell, SandboxPtySession)
            await sandbox.pty.exec("cd /tmp; KEPT=yes")
            assert (
                await sandbox.pty.exec("echo $PWD $KEPT $(stty size < /dev/tty)")
            ).stdout.strip() == "/tmp yes 30 100"
            await shell.resize(40, 120)
            ran = await sandbox.pty.exec("stty size < /dev/tty; (exit 3)", session=shell, detach=True)
            assert (ran.stdout.strip(), ran.return_code) == ("40 120", 3)

        ran = await sandbox.pty.exec("echo out; echo error >&2; exit 2", pty=False)
        assert (ran.stdout, ran.stderr, ran.return_code) == ("out\n", "error\n", 2)

        async with await sandbox.pty.create('read line; echo "got $line"; exec sleep 600', pty=False) as session:
            with pytest.raises(TimeoutError):
                await session.read(timeout_s=0.2)
            await session.write(b"this\n")
            assert await session.read() == b"got this\n"
            await session.send_signal("SIGTERM")
            assert (await session.wait_exit(), await session.read()) == (143, b"")


@asynchronous
async def test_an_endpoint_with_no_network_and_a_second_client():
    spec = SandboxSpec(image=IMAGE, ports=[8000], entrypoint=["python3", "-m", "http.server", "-d", "/etc", "8000"])
    async with AsyncSandbox({"proofbox": {"net": "none"}}, spec) as sandbox:
        await sandbox.start()
        await sandbox.exec("until : < /dev/tcp/127.0.0.1/8000; do sleep 0.1; done")
        address = (await sandbox.endpoint(8000)).endpoint
        with await asyncio.to_thread(urllib.request.urlopen, f"{address}/passwd") as page:
            assert page.read().startswith(b"root:")
        assert (await sandbox.exec(f"touch /mark; {CONNECT}")).return_code == 1
        second = await AsyncSandbox.connect(await sandbox.serialize(), provider=create_provider(PROVIDER))
        assert (await second.exec("ls /mark")).stdout == "/mark\n"


@asynchronous
async def test_a_sandbox_ends_with_its_time_to_live():
    async with AsyncSandbox(PROVIDER, SandboxSpec(image=IMAGE, ttl_s=8)) as sandbox:
        await sandbox.start()
        eventually(lambda: not workspaces())
        assert await sandbox.status() == SandboxStatus.STOPPED
        assert (await sandbox.exec("true")).error_type == "sandbox"


@asynchronous
async def test_an_instance_of_a_dataset(project):
    options = {name: str(path) for name, path in project.items()}
    async with AsyncSandbox(PROVIDER, SandboxSpec(provider_options=options)) as sandbox:
        await sandbox.start()
        assert (await sandbox.exec(f"sed -i s/1/0/ check.c; {CONNECT}")).return_code == 1
        patch = await proofbox.AsyncWorkspace((await sandbox.serialize())["sandbox_id"]).diff()
    prediction = {"instance_id": "tiny", "model_name_or_path": "test", "model_patch": patch}
    assert proofbox.evaluate(predictions=[prediction], **project)[0]["resolved"]


@pytest.mark.parametrize(
    ("spec", "reason"),
    [
        (SandboxSpec(), "needs an `image`"),
        (SandboxSpec(image=IMAGE, resources={"gpu": 1}), "GPU"),
        (SandboxSpec(image=IMAGE, provider_options={"run_args": ["--privileged"]}), "--run-args"),
    ],
)
def test_what_cannot_be_honoured_is_refused(spec, reason):
    with pytest.raises(SandboxCreateError, match=reason), Sandbox(PROVIDER, spec) as sandbox:
        sandbox.start()
