"""A sandbox provider for Inspect: each sample gets a workspace on the instance that its metadata names."""

from __future__ import annotations

import errno
import json
import os
import shlex
import subprocess
import tempfile
import uuid
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Literal, overload

import anyio
from anyio.abc import ByteReceiveStream, ByteSendStream
from inspect_ai.util import (
    ExecResult,
    OutputLimitExceededError,
    SandboxConnection,
    SandboxEnvironment,
    SandboxEnvironmentConfigType,
    SandboxEnvironmentLimits,
    SandboxTimeoutError,
    SandboxUnavailableError,
    sandboxenv,
)
from pydantic import BaseModel

from ._process import binary, failure

_PREFIX = "inspect-"
_FILE_TIMEOUT = 600
_ERRORS = {os.strerror(code): code for code in (errno.ENOENT, errno.EACCES, errno.EISDIR, errno.ENOTDIR, errno.EROFS)}
_READ = 'exec /bin/cat < "$1"'
_WRITE = 'case $1 in */*) /bin/mkdir -p -- "${1%/*}/" || exit; esac; exec /bin/cat > "$1"'


class WorkspaceConfig(BaseModel, frozen=True):
    dataset: str
    instance_id: str | None = None
    """Without one, the sample's `instance_id` metadata, or the dataset's only row."""
    flags: tuple[str, ...] = ()
    """For `proofbox workspace start`, such as `("--repos", "repos")`."""


@dataclass
class _Completed:
    status: int
    stdout: bytes
    stderr: bytes


async def _run(words: Sequence[str], data: bytes = b"") -> _Completed:
    """Runs `proofbox workspace`. Cancelling this kills that client, and with it the command."""
    stdout = bytearray()
    stderr = bytearray()

    async def drain(stream: ByteReceiveStream | None, into: bytearray) -> None:
        assert stream
        async for chunk in stream:
            into.extend(chunk)

    async def feed(stream: ByteSendStream | None) -> None:
        assert stream
        with suppress(anyio.BrokenResourceError, BrokenPipeError, ConnectionResetError):
            if data:
                await stream.send(data)
            await stream.aclose()

    async with await anyio.open_process([binary(), "workspace", *words], stdin=subprocess.PIPE) as process:
        async with anyio.create_task_group() as group:
            group.start_soon(drain, process.stdout, stdout)
            group.start_soon(drain, process.stderr, stderr)
            group.start_soon(feed, process.stdin)
        return _Completed(await process.wait(), bytes(stdout), bytes(stderr))


async def _output_of(*words: str) -> str:
    ran = await _run(words)
    if ran.status:
        raise failure(ran.status, ran.stderr.decode(errors="replace"))
    return ran.stdout.decode()


@sandboxenv(name="proofbox")
class WorkspaceSandbox(SandboxEnvironment):
    _started: ClassVar[dict[str, SandboxEnvironmentConfigType | None]] = {}

    def __init__(self, name: str) -> None:
        super().__init__()
        self.name = name

    async def diff(self) -> str:
        """Returns the changes so far, as a patch for `proofbox.Scorer` or `proofbox.evaluate`."""
        return await _output_of("diff", self.name)

    @classmethod
    def config_deserialize(cls, config: dict[str, Any]) -> BaseModel:
        return WorkspaceConfig(**config)

    @classmethod
    async def sample_init(
        cls, task_name: str, config: SandboxEnvironmentConfigType | None, metadata: dict[str, str]
    ) -> dict[str, SandboxEnvironment]:
        chosen = WorkspaceConfig(dataset=config) if isinstance(config, str) else config
        if not isinstance(chosen, WorkspaceConfig):
            raise TypeError('the proofbox sandbox needs a dataset: give sandbox=("proofbox", "rows.jsonl")')
        if any(flag.startswith("--scratch") for flag in chosen.flags):
            raise ValueError("every call needs the scratch directory, so name it in PROOFBOX_SCRATCH and not in flags")
        instance = chosen.instance_id or metadata.get("instance_id")
        name = _PREFIX + uuid.uuid4().hex[:12]
        cls._started[name] = config
        choice = [f"--instance={instance}"] if instance else []
        await _output_of("start", f"--name={name}", *choice, *chosen.flags, "--", chosen.dataset)
        return {"default": cls(name)}

    @classmethod
    async def sample_cleanup(
        cls,
        task_name: str,
        config: SandboxEnvironmentConfigType | None,
        environments: dict[str, SandboxEnvironment],
        interrupted: bool,
    ) -> None:
        await cls._stop([environment.as_type(cls).name for environment in environments.values()])

    @classmethod
    async def task_cleanup(cls, task_name: str, config: SandboxEnvironmentConfigType | None, cleanup: bool) -> None:
        if cleanup:
            # Inspect calls it once for all tasks, under a name of its own.
            await cls._stop([name for name, used in cls._started.items() if used == config])

    @classmethod
    async def cli_cleanup(cls, id: str | None) -> None:
        listed = [json.loads(line)["name"] for line in (await _output_of("list", "--json")).splitlines()]
        await cls._stop([id] if id else [name for name in listed if name.startswith(_PREFIX)])

    @classmethod
    async def _stop(cls, names: Sequence[str]) -> None:
        if names:
            with anyio.CancelScope(shield=True):
                await _output_of("stop", *names)
        for name in names:
            cls._started.pop(name, None)

    async def connection(self, *, user: str | None = None) -> SandboxConnection:
        command = ["proofbox", "workspace", "exec", self.name, *_flags(user=user)]
        return SandboxConnection(type="proofbox", command=shlex.join(command))

    async def _exec(
        self, flags: Sequence[str], cmd: Sequence[str], data: bytes, most: int, most_in_words: str
    ) -> _Completed:
        with tempfile.TemporaryDirectory(prefix="proofbox-") as folder:
            result_file = Path(folder, "result.json")
            ran = await _run(
                ["exec", self.name, f"--result={result_file}", f"--output={2 * most}", *flags, "--", *cmd], data
            )
            result = json.loads(result_file.read_bytes()) if result_file.exists() else {"outcome": "infra_error"}
        if result["outcome"] == "infra_error":
            raise SandboxUnavailableError(ran.stderr[-2000:].decode(errors="replace"))
        if result["outcome"] == "timeout":
            raise SandboxTimeoutError(result["reason"], ran.stdout[-most:].decode(errors="replace"), reason="command")
        if result["limit"] == "output" or max(len(ran.stdout), len(ran.stderr)) > most:
            raise OutputLimitExceededError(most_in_words, (ran.stdout + ran.stderr)[:most].decode(errors="replace"))
        return ran

    async def exec(
        self,
        cmd: list[str],
        input: str | bytes | None = None,
        cwd: str | None = None,
        env: dict[str, str] | None = None,
        user: str | None = None,
        timeout: int | None = None,
        timeout_retry: bool = True,
        concurrency: bool = True,
    ) -> ExecResult[str]:
        if not cmd:
            raise ValueError("the command is empty")
        flags = [f"--env={name}={value}" for name, value in (env or {}).items()]
        flags += _flags(workdir=cwd, timeout=timeout, user=user)
        limits = SandboxEnvironmentLimits
        ran = await self._exec(
            flags, cmd, _bytes(input or b""), limits.MAX_EXEC_OUTPUT_SIZE, limits.MAX_EXEC_OUTPUT_SIZE_STR
        )
        stdout, stderr = (stream.decode(errors="replace") for stream in (ran.stdout, ran.stderr))
        if ran.status == 126 and stderr.startswith(f"proofbox: {cmd[0]}: Permission denied"):
            raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), cmd[0])
        return ExecResult(ran.status == 0, ran.status, stdout, stderr)

    async def _on_file(self, script: str, file: str, user: str | None, data: bytes = b"") -> bytes:
        limits = SandboxEnvironmentLimits
        flags = [f"--timeout={_FILE_TIMEOUT}", "--env=LC_ALL=C", "--env=BASH_ENV=", *_flags(user=user)]
        cmd = ["/bin/bash", "-c", script, "bash", file]
        ran = await self._exec(flags, cmd, data, limits.MAX_READ_FILE_SIZE, limits.MAX_READ_FILE_SIZE_STR)
        if ran.status:
            message = ran.stderr.decode(errors="replace").strip()
            code = _ERRORS.get(message.rpartition(": ")[2])
            raise OSError(code, os.strerror(code), file) if code else OSError(f"{file}: {message}")
        return ran.stdout

    async def write_file(self, file: str, contents: str | bytes, *, user: str | None = None) -> None:
        await self._on_file(_WRITE, file, user, _bytes(contents))

    @overload
    async def read_file(self, file: str, text: Literal[True] = True, *, user: str | None = None) -> str: ...

    @overload
    async def read_file(self, file: str, text: Literal[False], *, user: str | None = None) -> bytes: ...

    async def read_file(self, file: str, text: bool = True, *, user: str | None = None) -> str | bytes:
        contents = await self._on_file(_READ, file, user)
        return contents.decode() if text else contents


def _bytes(data: str | bytes) -> bytes:
    return data.encode() if isinstance(data, str) else data


def _flags(**values: str | int | None) -> list[str]:
    return [f"--{flag}={value}" for flag, value in values.items() if value]
