import asyncio
import inspect
import subprocess
import sys
import time
import uuid
from pathlib import Path

import proofbox
import pytest
from proofbox import AsyncSession, AsyncWorkspace, Session, Workspace

ROOTFS = "bookworm-gcc12"


def eventually(holds):
    deadline = time.monotonic() + 120
    while not holds():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def command_lines():
    for path in Path("/proc").glob("[0-9]*/cmdline"):
        try:
            yield path.read_bytes()
        except OSError:
            continue


def test_commands_and_files(tmp_path):
    secret = uuid.uuid4().hex
    with Workspace.start(ROOTFS, workdir="/app", env={"A": "é=1"}, labels={"step": "1"}, memory="256M") as workspace:
        assert workspace.info()["labels"] == {"step": "1"}
        ran = workspace.exec("cat; echo $A $PWD >&2; exit 3", input=b"\xff" * 3_000_000)
        assert (ran.exit_status, ran.stdout, ran.stderr) == (3, b"\xff" * 3_000_000, "é=1 /app\n".encode())
        assert workspace.exec(["sleep", "600"], timeout=0.2).outcome == "timeout"
        assert workspace.exec(["yes"], output=1000).outcome == "limit_exceeded"

        seen = []
        note = lambda *chunk: seen.append((chunk, any(secret.encode() in line for line in command_lines())))
        workspace.exec("echo ${#KEY}; sleep 0.3", env={"KEY": secret}, on_output=note)
        assert seen == [(("stdout", b"32\n"), False)]

        workspace.write_file("new/-run.sh", "echo ran", 0o755)
        assert workspace.exec("new/-run.sh").stdout == b"ran\n"
        workspace.download("new/.", tmp_path)
        workspace.upload(f"{tmp_path}/.", "/copy")
        assert workspace.read_file("/copy/-run.sh") == b"echo ran"
        with pytest.raises(proofbox.ProofboxError, match="absent"):
            workspace.read_file("absent")
        with pytest.raises(proofbox.BadInput, match="already"):
            Workspace.start(ROOTFS, name=workspace.name)
        assert workspace.is_running()
    assert not workspace.is_running()
    with pytest.raises(proofbox.WorkspaceEnded):
        workspace.exec("true")


def test_a_fork_of_an_instance_is_graded(project):
    with Workspace.start(**project) as parent:
        parent.exec("sed -i s/1/0/ check.c")
        with parent.fork() as fork:
            parent.stop()
            assert fork.exec("sh build && /testbed/check").exit_status == 0
            [result] = proofbox.evaluate(predictions=[{"instance_id": "tiny", "model_patch": fork.diff()}], **project)
    assert result["resolved"]


def test_a_session_is_interrupted():
    with Workspace.start(ROOTFS) as workspace:
        shell = workspace.session()
        shell.send("x=20; sh -c 'echo $((40 + 1)); exec sleep 600'\n")
        assert shell.read(120, until="41").matched
        shell.interrupt()
        shell.send("exit $((x + 1))\n")
        assert shell.read(120, until="never").exit_status == 21


def test_it_ends_with_the_python_that_started_it():
    script = f"import proofbox; print(proofbox.Workspace.start({ROOTFS!r}).name, flush=True); input()"
    with subprocess.Popen([sys.executable, "-c", script], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as python:
        workspace = Workspace(python.stdout.readline().decode().strip())
        assert workspace.is_running()
        python.kill()
    eventually(lambda: not workspace.is_running())


def test_rollouts_run_side_by_side_and_are_cancelled():
    async def rollout(parent, number):
        async with await parent.fork() as fork:
            await fork.write_file("/number", str(number))
            session = await fork.session("cat /base /number", terminal=False)
            return (await session.read(120, until=r"base\d")).stdout

    async def main():
        async with await AsyncWorkspace.start(ROOTFS) as parent:
            await parent.exec("cat > /base", input=b"base")
            assert await asyncio.gather(*(rollout(parent, n) for n in range(8))) == [b"base%d" % n for n in range(8)]

            started = asyncio.Event()
            running = asyncio.ensure_future(parent.exec("echo; sleep 600", on_output=lambda *_: started.set()))
            await started.wait()
            running.cancel()
            wait_for_its_end = "while grep -qx sleep /proc/*/comm; do :; done"
            assert (await parent.exec(wait_for_its_end, timeout=120)).outcome == "exited"

    asyncio.run(main())


@pytest.mark.parametrize(("blocking", "awaited"), [(Workspace, AsyncWorkspace), (Session, AsyncSession)])
def test_both_kinds_have_the_same_methods(blocking, awaited):
    def methods(kind):
        public = (name for name in vars(kind) if not name.startswith("_"))
        return {name: inspect.signature(getattr(kind, name)).parameters for name in public}

    assert methods(blocking) == methods(awaited)
