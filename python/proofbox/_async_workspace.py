"""Workspaces and their sessions, for asyncio. `Workspace` and `Session` describe each method."""

from __future__ import annotations

import asyncio
from collections.abc import Mapping, Sequence

from . import _workspace_calls as calls
from ._commands import RunResult
from ._process import Option, StrPath
from ._workspace_calls import Call, Command, OnOutput, SessionOutput, WorkspaceInfo
from ._workspace_runners import run_async


class AsyncWorkspace:
    """A `Workspace` whose methods are awaited. Cancelling `exec` kills its command."""

    def __init__(self, name: str) -> None:
        """Refers to a workspace that is running already."""
        self.name = name

    @classmethod
    async def start(
        cls,
        rootfs: StrPath | None = None,
        *,
        dataset: StrPath | Sequence[StrPath] | None = None,
        name: str | None = None,
        env: Mapping[str, str] | None = None,
        labels: Mapping[str, str] | None = None,
        detach: bool = False,
        **options: Option,
    ) -> AsyncWorkspace:
        call = calls.start(name or calls.new_name(), dataset, env, labels, detach, {**options, "rootfs": rootfs})
        return await cls._launch(call, is_named_by_us=not name)

    async def fork(
        self, name: str | None = None, *, labels: Mapping[str, str] | None = None, detach: bool = False
    ) -> AsyncWorkspace:
        call = calls.fork(self.name, name or calls.new_name(), labels, detach)
        return await self._launch(call, is_named_by_us=not name)

    @classmethod
    async def _launch(cls, call: Call[str], is_named_by_us: bool) -> AsyncWorkspace:
        try:
            return cls(await run_async(call))
        except BaseException:
            # It may have started at the last moment. A name of the user's may be another workspace's.
            if is_named_by_us:
                await cls(str(call.options["name"])).stop()
            raise

    async def exec(
        self,
        command: Command,
        *,
        input: bytes = b"",
        user: str | None = None,
        cwd: StrPath | None = None,
        env: Mapping[str, str] | None = None,
        timeout: float | None = None,
        output: int | str | None = None,
        on_output: OnOutput | None = None,
    ) -> RunResult:
        return await run_async(
            calls.execute(
                self.name, command, input, env, on_output, user=user, workdir=cwd, timeout=timeout, output=output
            )
        )

    async def session(
        self,
        command: Command | None = None,
        *,
        name: str | None = None,
        terminal: bool = True,
        rows: int = 24,
        columns: int = 80,
        user: str | None = None,
        cwd: StrPath | None = None,
        env: Mapping[str, str] | None = None,
        timeout: float | None = None,
    ) -> AsyncSession:
        size = (rows, columns) if terminal else None
        call = calls.start_session(self.name, command, size, env, name=name, user=user, workdir=cwd, timeout=timeout)
        return AsyncSession(self.name, await run_async(call))

    async def upload(self, source: StrPath, target: StrPath) -> None:
        await run_async(calls.upload(self.name, source, target))

    async def download(self, source: StrPath, target: StrPath) -> None:
        await run_async(calls.download(self.name, source, target))

    async def read_file(self, path: StrPath, *, user: str | None = None) -> bytes:
        return await run_async(calls.read_file(self.name, path, user))

    async def write_file(
        self, path: StrPath, data: str | bytes, mode: int | None = None, *, user: str | None = None
    ) -> None:
        await run_async(calls.write_file(self.name, path, data, mode, user))

    async def snapshot(self, name: str) -> str:
        return await run_async(calls.snapshot(self.name, name))

    async def set_allowed(self, hosts: Sequence[str] | None) -> None:
        await run_async(calls.set_allowed(self.name, hosts))

    async def diff(self) -> str:
        return await run_async(calls.diff(self.name))

    async def info(self) -> WorkspaceInfo:
        return await run_async(calls.info(self.name))

    async def is_running(self) -> bool:
        return await run_async(calls.is_running(self.name))

    async def stop(self) -> None:
        # A task that has been cancelled must still get rid of its workspace.
        await asyncio.shield(run_async(calls.stop(self.name)))

    async def __aenter__(self) -> AsyncWorkspace:  # noqa: PYI034 (Python 3.9 has no Self)
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.stop()


class AsyncSession:
    """A `Session` whose methods are awaited."""

    def __init__(self, workspace: str, name: str) -> None:
        self.workspace = workspace
        self.name = name

    async def send(self, data: str | bytes) -> None:
        await run_async(calls.on_session("send", self.workspace, self.name, input=data))

    async def read(self, wait: float | None = None, *, until: str | None = None) -> SessionOutput:
        return await run_async(calls.read_session(self.workspace, self.name, wait, until))

    async def interrupt(self) -> None:
        await run_async(calls.on_session("interrupt", self.workspace, self.name))

    async def signal(self, number: int) -> None:
        await run_async(calls.on_session("signal", self.workspace, self.name, int(number)))

    async def resize(self, rows: int, columns: int) -> None:
        await run_async(calls.on_session("resize", self.workspace, self.name, rows, columns))

    async def close_input(self) -> None:
        await run_async(calls.on_session("close", self.workspace, self.name))

    async def stop(self) -> None:
        await run_async(calls.on_session("stop", self.workspace, self.name))
