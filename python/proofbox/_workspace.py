"""Workspaces and their sessions."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from . import _workspace_calls as calls
from ._commands import RunResult
from ._process import Option, StrPath
from ._workspace_calls import Call, Command, OnOutput, SessionOutput, WorkspaceInfo
from ._workspace_runners import run


class Workspace:
    """A sandbox that lives between commands. Any number of threads may use it at once. Leaving `with` stops it."""

    def __init__(self, name: str) -> None:
        """Refers to a workspace that is running already."""
        self.name = name

    @classmethod
    def start(
        cls,
        rootfs: StrPath | None = None,
        *,
        dataset: StrPath | Sequence[StrPath] | None = None,
        name: str | None = None,
        env: Mapping[str, str] | None = None,
        labels: Mapping[str, str] | None = None,
        detach: bool = False,
        **options: Option,
    ) -> Workspace:
        """Starts one on a root filesystem, a Dockerfile, or an instance of `dataset`.

        The options are the flags of `proofbox workspace start`. Unless it is detached, it ends with this process.
        """
        call = calls.start(name or calls.new_name(), dataset, env, labels, detach, {**options, "rootfs": rootfs})
        return cls._launch(call, is_named_by_us=not name)

    def fork(
        self, name: str | None = None, *, labels: Mapping[str, str] | None = None, detach: bool = False
    ) -> Workspace:
        """Starts a workspace with the same files and none of the processes. A detached one has this one's owner."""
        call = calls.fork(self.name, name or calls.new_name(), labels, detach)
        return self._launch(call, is_named_by_us=not name)

    @classmethod
    def _launch(cls, call: Call[str], is_named_by_us: bool) -> Workspace:
        try:
            return cls(run(call))
        except BaseException:
            # It may have started at the last moment. A name of the user's may be another workspace's.
            if is_named_by_us:
                cls(str(call.options["name"])).stop()
            raise

    def exec(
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
        """Runs a line of sh, or a program with its arguments. A failure or a timeout is a result and no exception.

        `output` limits what it may print, and `on_output` gets that as it comes.
        """
        return run(
            calls.execute(
                self.name, command, input, env, on_output, user=user, workdir=cwd, timeout=timeout, output=output
            )
        )

    def session(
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
    ) -> Session:
        """Starts a shell or another command that runs on between calls. Without a terminal, it gets pipes."""
        size = (rows, columns) if terminal else None
        call = calls.start_session(self.name, command, size, env, name=name, user=user, workdir=cwd, timeout=timeout)
        return Session(self.name, run(call))

    def upload(self, source: StrPath, target: StrPath) -> None:
        """Copies a file or folder in, as `cp -R` does. A `source` that ends in `/.` gives its contents."""
        run(calls.upload(self.name, source, target))

    def download(self, source: StrPath, target: StrPath) -> None:
        """Copies a file or folder out, without `.git`, special files and links that lead out of it."""
        run(calls.download(self.name, source, target))

    def read_file(self, path: StrPath, *, user: str | None = None) -> bytes:
        return run(calls.read_file(self.name, path, user))

    def write_file(self, path: StrPath, data: str | bytes, mode: int | None = None, *, user: str | None = None) -> None:
        """Writes a file as the workspace's user would, and makes the folders above it."""
        run(calls.write_file(self.name, path, data, mode, user))

    def snapshot(self, name: str) -> str:
        """Stores the files as the root filesystem `name`, and returns its digest."""
        return run(calls.snapshot(self.name, name))

    def set_allowed(self, hosts: Sequence[str] | None) -> None:
        """Replaces what `net="outbound"` leads to. None allows all, and an empty list nothing."""
        run(calls.set_allowed(self.name, hosts))

    def diff(self) -> str:
        """Returns the changes to an instance's checkout, as a patch for `Scorer` or `evaluate`."""
        return run(calls.diff(self.name))

    def info(self) -> WorkspaceInfo:
        return run(calls.info(self.name))

    def is_running(self) -> bool:
        return run(calls.is_running(self.name))

    def stop(self) -> None:
        """Kills its processes and removes its files, if it is still running."""
        run(calls.stop(self.name))

    def __enter__(self) -> Workspace:  # noqa: PYI034 (Python 3.9 has no Self)
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()


class Session:
    """A command that runs on in a workspace, and whose recent output is kept there."""

    def __init__(self, workspace: str, name: str) -> None:
        self.workspace = workspace
        self.name = name

    def send(self, data: str | bytes) -> None:
        """Sends input as it is, so a line needs its newline."""
        run(calls.on_session("send", self.workspace, self.name, input=data))

    def read(self, wait: float | None = None, *, until: str | None = None) -> SessionOutput:
        """Returns the output since the last read.

        It waits up to `wait` seconds for any, or for a match of the regular expression `until`. By default that is
        30 seconds with `until`, and otherwise no time.
        """
        return run(calls.read_session(self.workspace, self.name, wait, until))

    def interrupt(self) -> None:
        """Presses Ctrl-C."""
        run(calls.on_session("interrupt", self.workspace, self.name))

    def signal(self, number: int) -> None:
        run(calls.on_session("signal", self.workspace, self.name, int(number)))

    def resize(self, rows: int, columns: int) -> None:
        run(calls.on_session("resize", self.workspace, self.name, rows, columns))

    def close_input(self) -> None:
        run(calls.on_session("close", self.workspace, self.name))

    def stop(self) -> None:
        """Kills the command and all that it started."""
        run(calls.on_session("stop", self.workspace, self.name))
