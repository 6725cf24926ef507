"""NeMo Gym's sandbox provider `proofbox`. Each sandbox is a workspace, which ends with the process that made it."""

from __future__ import annotations

import asyncio
import math
import re
import signal as signals
import uuid
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from nemo_gym.sandbox.providers.base import (
    SandboxCreateError,
    SandboxEndpoint,
    SandboxExecResult,
    SandboxHandle,
    SandboxPtyError,
    SandboxPtySpec,
    SandboxResources,
    SandboxSpec,
    SandboxStatus,
)

from . import AsyncSession, AsyncWorkspace, ProofboxError
from ._frameworks import NEVER_IDLE, rootfs_of_image, user_name

# NeMo Gym's own providers give this status when the command has none.
_NO_STATUS = 125
# How long one read of a terminal waits for output before it is repeated, in seconds.
_READ_WAIT = 60.0


@dataclass
class _Sandbox:
    workspace: AsyncWorkspace
    shell: str


class Provider:
    """Its settings, and a spec's `provider_options`, are the flags of `proofbox workspace start`."""

    name = "proofbox"

    def __init__(self, **flags: Any) -> None:
        self._flags = {"expire": NEVER_IDLE, **flags}

    async def create(self, spec: SandboxSpec) -> SandboxHandle:
        flags = {**self._flags, **_flags_of(spec), **spec.provider_options}
        if "rootfs" not in flags and "dataset" not in flags:
            raise SandboxCreateError("the sandbox needs an `image`, or a `dataset` in its provider_options")
        # An image has a network, as with Docker. An instance has none, since an agent could download its fix.
        flags.setdefault("net", "none" if "dataset" in flags else "outbound")
        try:
            return await asyncio.wait_for(self._start(flags, spec.entrypoint), spec.ready_timeout_s)
        except asyncio.TimeoutError:
            raise SandboxCreateError(f"the sandbox was not ready in {spec.ready_timeout_s} seconds") from None
        except ProofboxError as error:
            raise SandboxCreateError(str(error)) from error

    async def _start(self, flags: dict[str, Any], entrypoint: list[str] | None) -> SandboxHandle:
        workspace = await AsyncWorkspace.start(**flags)
        try:
            if entrypoint:
                await workspace.session(entrypoint, terminal=False)
            return await self._handle(workspace)
        except BaseException:
            await workspace.stop()
            raise

    async def _handle(self, workspace: AsyncWorkspace) -> SandboxHandle:
        has_bash = (await workspace.exec("command -v bash")).exit_status == 0
        return SandboxHandle(workspace.name, self.name, _Sandbox(workspace, "bash" if has_bash else "sh"))

    async def exec(
        self,
        handle: SandboxHandle,
        command: str,
        *,
        cwd: str | None = None,
        env: dict[str, str] | None = None,
        timeout_s: float | None = None,
        user: str | int | None = None,
    ) -> SandboxExecResult:
        sandbox: _Sandbox = handle.raw
        words = [sandbox.shell, "-c", command]
        try:
            ran = await sandbox.workspace.exec(words, cwd=cwd, env=env, timeout=timeout_s, user=user_name(user))
        except ProofboxError as error:
            return SandboxExecResult(None, str(error), _NO_STATUS, "sandbox")
        stdout = ran.stdout.decode(errors="replace")
        stderr = ran.stderr.decode(errors="replace")
        if ran.outcome == "timeout":
            return SandboxExecResult(stdout, stderr, _NO_STATUS, "timeout")
        if ran.outcome == "infra_error":
            return SandboxExecResult(stdout, stderr, _NO_STATUS, "sandbox")
        return SandboxExecResult(stdout, stderr, ran.exit_status)

    async def upload_file(self, handle: SandboxHandle, source_path: Path, target_path: str) -> None:
        await _workspace(handle).upload(source_path, target_path)

    async def download_file(self, handle: SandboxHandle, source_path: str, target_path: Path) -> None:
        await _workspace(handle).download(source_path, target_path)

    async def status(self, handle: SandboxHandle) -> SandboxStatus:
        return SandboxStatus.RUNNING if await _workspace(handle).is_running() else SandboxStatus.STOPPED

    async def endpoint(self, handle: SandboxHandle, port: int) -> SandboxEndpoint:
        host_ports = (await _workspace(handle).info())["ports"]
        if port not in host_ports:
            raise ValueError(f"port {port} is not published; add it to the spec's `ports`")
        return SandboxEndpoint(f"http://127.0.0.1:{host_ports[port]}")

    async def create_pty(self, handle: SandboxHandle, spec: SandboxPtySpec) -> Terminal:
        sandbox: _Sandbox = handle.raw
        words = [sandbox.shell] if spec.command is None else [sandbox.shell, "-c", spec.command]
        session = await sandbox.workspace.session(
            words,
            terminal=spec.pty,
            rows=spec.rows,
            columns=spec.cols,
            cwd=spec.cwd,
            env=spec.env,
            user=user_name(spec.user),
        )
        return Terminal(session, "pty" if spec.pty else "pipe")

    async def serialize_handle(self, handle: SandboxHandle, *, scope: str | None = None) -> dict[str, Any]:
        return {"sandbox_id": handle.sandbox_id}

    async def connect(self, descriptor: Mapping[str, Any]) -> SandboxHandle:
        """Attaches to a sandbox that another process of this user has made on this node."""
        try:
            return await self._handle(AsyncWorkspace(descriptor["sandbox_id"]))
        except ProofboxError as error:
            raise SandboxCreateError(str(error)) from error

    async def close(self, handle: SandboxHandle) -> None:
        await _workspace(handle).stop()

    async def aclose(self) -> None:
        """Does nothing, since the provider itself holds no resources."""


def _flags_of(spec: SandboxSpec) -> dict[str, Any]:
    resources = spec.resources
    assert isinstance(resources, SandboxResources)
    if resources.gpu:
        raise SandboxCreateError("proofbox cannot give a sandbox a GPU; remove `gpu` from its resources")
    flags = {
        "rootfs": spec.image and rootfs_of_image(spec.image),
        "timeout": spec.ttl_s,
        "workdir": spec.workdir,
        "env": spec.env,
        "labels": spec.metadata,
        "publish": [str(port) for port in spec.ports],
        "cpus": resources.cpu and math.ceil(resources.cpu),
        "memory": resources.memory_mib and f"{resources.memory_mib}M",
        "disk": resources.disk_gib and f"{resources.disk_gib}G",
    }
    return {name: value for name, value in flags.items() if value}


def _workspace(handle: SandboxHandle) -> AsyncWorkspace:
    sandbox: _Sandbox = handle.raw
    return sandbox.workspace


class Terminal:
    """A workspace's session, as NeMo Gym's `SandboxPtySession`."""

    def __init__(self, session: AsyncSession, mode: str) -> None:
        self.session_id = session.name
        self.mode: str | None = mode
        self._session = session
        self._stdout = bytearray()
        self._stderr = bytearray()
        self._exit_status: int | None = None
        self._fetching: asyncio.Task[None] | None = None
        self._is_closed = False

    @property
    def closed(self) -> bool:
        return self._is_closed

    async def read(self, *, timeout_s: float | None = None) -> bytes:
        return await self._take(self._stdout, timeout_s)

    async def read_stderr(self, *, timeout_s: float | None = None) -> bytes:
        return await self._take(self._stderr, timeout_s)

    async def __aiter__(self) -> AsyncIterator[bytes]:
        while chunk := await self.read():
            yield chunk

    async def write(self, data: bytes) -> None:
        try:
            await self._session.send(data)
        except ProofboxError as error:
            raise SandboxPtyError(str(error)) from error

    async def resize(self, rows: int, cols: int) -> None:
        await self._session.resize(rows, cols)

    async def send_signal(self, signal: str) -> None:
        await self._session.signal(signals.Signals[signal].value)

    async def wait_exit(self, *, timeout_s: float | None = None) -> int:
        await asyncio.wait_for(self._fetch_until(lambda: False), timeout_s)
        assert self._exit_status is not None
        return self._exit_status

    async def run_detached(self, command: str, *, poll_interval_s: float = 15.0) -> tuple[bytes, int | None]:
        """Runs a command in this shell. A session holds no connection anyway, so nothing is polled."""
        mark = uuid.uuid4().hex
        # The terminal's echo of these lines has a space after the mark, and so matches neither pattern.
        lines = f"{{ printf '%s%s' {mark} '<'\n{command}\nprintf '%s>%s;' {mark} $?\n}} </dev/null 2>&1\n"
        end = re.compile(rf"{mark}>(\d+);".encode())
        await self.write(lines.encode())
        await self._fetch_until(lambda: end.search(self._stdout) is not None)
        output = bytes(self._stdout).partition(f"{mark}<".encode())[2]
        self._stdout.clear()
        if found := end.search(output):
            return output[: found.start()], int(found[1])
        return output, None

    async def close(self) -> None:
        if self._is_closed:
            return
        self._is_closed = True
        # A read that is under way ends with the session.
        with suppress(ProofboxError):
            await self._session.stop()
        if self._fetching:
            await asyncio.gather(self._fetching, return_exceptions=True)

    async def __aenter__(self) -> Terminal:  # noqa: PYI034 (Python 3.9 has no Self)
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def _take(self, buffer: bytearray, timeout: float | None) -> bytes:
        await asyncio.wait_for(self._fetch_until(lambda: bool(buffer)), timeout)
        chunk = bytes(buffer)
        buffer.clear()
        return chunk

    async def _fetch_until(self, is_enough: Callable[[], bool]) -> None:
        while not is_enough() and self._exit_status is None:
            if self._is_closed:
                raise SandboxPtyError("the session is closed")
            if self._fetching is None or self._fetching.done():
                self._fetching = asyncio.create_task(self._fetch())
            # All readers share one read, which outlives their timeouts so that no output is lost.
            await asyncio.shield(self._fetching)

    async def _fetch(self) -> None:
        try:
            output = await self._session.read(wait=_READ_WAIT)
        except ProofboxError as error:
            raise SandboxPtyError(str(error)) from error
        self._stdout += output.stdout
        self._stderr += output.stderr
        self._exit_status = output.exit_status
