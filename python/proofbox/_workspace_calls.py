"""What each method of a workspace asks of the binary, and what it makes of the answer.

The blocking and the asynchronous classes differ only in how they run these calls.
"""

from __future__ import annotations

import json
import logging
import os
import uuid
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Generic, Literal, TypedDict, TypeVar, Union

from ._commands import RunResult
from ._process import BadInput, Option, ProofboxError, StrPath, binary, failure, flags_of, words_of

T = TypeVar("T")
Command = Union[str, Sequence[StrPath]]
"""A line for `sh -c`, or a program and its arguments."""
OnOutput = Callable[[Literal["stdout", "stderr"], bytes], object]

_WRITE = 'case $1 in */*) mkdir -p -- "${1%/*}/" || exit; esac; cat > "$1" && { [ -z "$2" ] || chmod "$2" -- "$1"; }'
_LARGEST_FILE = "16G"


class WorkspaceEnded(ProofboxError):
    """The workspace has been stopped, has expired, or never was."""


class WorkspaceInfo(TypedDict):
    name: str
    rootfs: str | None
    instance_id: str | None
    directory: str
    user: str | None
    entrypoint: list[str]
    cmd: list[str]
    labels: dict[str, str]
    ports: dict[int, int]
    """The host's port for each port inside that is published."""
    pid: int
    seconds: dict[str, float]
    isolation: dict[str, Any]


@dataclass(frozen=True)
class SessionOutput:
    stdout: bytes
    """On a terminal this is all of the output, with the echo of the input, and lines end in CR LF."""
    stderr: bytes
    matched: bool
    """Whether `until` was found."""
    dropped: int
    """How many bytes before these were dropped unread."""
    exit_status: int | None
    """None while the session runs."""
    outcome: str | None


@dataclass(frozen=True)
class Answer:
    status: int
    stdout: bytes
    stderr: bytes
    result: dict[str, Any] | None
    """What the call wrote to its `--result`."""

    def error(self) -> ProofboxError:
        message = self.stderr[-4000:].decode(errors="replace")
        if "error: there is no workspace " in message or ("error: workspace " in message and " has ended: " in message):
            return WorkspaceEnded(message.strip())
        return failure(self.status, message)

    def text(self) -> str:
        """Returns the output of a call that runs no command of the user's, and logs what else it said."""
        if self.status:
            raise self.error()
        for line in self.stderr.decode(errors="replace").splitlines():
            logging.getLogger("proofbox").info("%s", line)
        return self.stdout.decode(errors="replace")


@dataclass(frozen=True)
class Call(Generic[T]):
    verb: Sequence[str]
    options: Mapping[str, Option]
    operands: Sequence[StrPath]
    interpret: Callable[[Answer], T]
    input: bytes = b""
    env: Mapping[str, str] | None = None
    has_result: bool = False
    on_output: OnOutput | None = None

    def words(self, result: StrPath | None) -> list[str]:
        flags = flags_of({**self.options, "result": result})
        return [binary(), "workspace", *self.verb, *flags, "--", *words_of(self.operands)]

    def environment(self) -> dict[str, str]:
        """Returns the binary's variables. They carry the command's, since other users can read a command line."""
        for name, value in (self.env or {}).items():
            if not name or "=" in name or "\0" in name + value:
                raise BadInput(f"env: {name!r} is no name for a variable, or its value holds a zero byte")
        return {**os.environ, "PROOFBOX_ENV_JSON": json.dumps(dict(self.env or {}), ensure_ascii=False)}


def _nothing(answer: Answer) -> None:
    answer.text()


def _word(answer: Answer) -> str:
    return answer.text().strip()


def _argv(command: Command | None) -> Sequence[StrPath]:
    return ["/bin/sh", "-c", command] if isinstance(command, str) else command or []


def new_name() -> str:
    """A name is chosen before the start, so that a start which is cut short can be cleaned up after."""
    return uuid.uuid4().hex[:12]


def _keeping(name: str, labels: Mapping[str, str] | None, detach: bool) -> dict[str, Option]:
    return {
        "name": name,
        "label": [f"{key}={value}" for key, value in (labels or {}).items()],
        "owner": None if detach else os.getpid(),
    }


def start(
    name: str,
    dataset: StrPath | Sequence[StrPath] | None,
    env: Mapping[str, str] | None,
    labels: Mapping[str, str] | None,
    detach: bool,
    options: Mapping[str, Option],
) -> Call[str]:
    return Call(["start"], {**options, **_keeping(name, labels, detach)}, words_of(dataset or []), _word, env=env)


def fork(parent: str, name: str, labels: Mapping[str, str] | None, detach: bool) -> Call[str]:
    return Call(["fork"], _keeping(name, labels, detach), [parent], _word)


def snapshot(workspace: str, name: str) -> Call[str]:
    return Call(["snapshot"], {"name": name}, [workspace], _word)


def set_allowed(workspace: str, hosts: Sequence[str] | None) -> Call[None]:
    options = {"allow": hosts, "all": hosts is None, "none": hosts is not None and not hosts}
    return Call(["network"], options, [workspace], _nothing)


def diff(workspace: str) -> Call[str]:
    return Call(["diff"], {}, [workspace], Answer.text)


def stop(workspace: str) -> Call[None]:
    return Call(["stop"], {}, [workspace], _nothing)


def is_running(workspace: str) -> Call[bool]:
    return Call(["list"], {"json": True}, [workspace], lambda answer: bool(answer.text()))


def info(workspace: str) -> Call[WorkspaceInfo]:
    def interpret(answer: Answer) -> WorkspaceInfo:
        if not answer.text():
            raise WorkspaceEnded(answer.stderr.decode(errors="replace").strip())
        found: WorkspaceInfo = json.loads(answer.stdout)
        found["ports"] = {each["port"]: each["host_port"] for each in found["isolation"].get("published", [])}
        return found

    return Call(["list"], {"json": True}, [workspace], interpret)


def _ran(answer: Answer) -> RunResult:
    if answer.result is None:
        raise answer.error()
    result = answer.result
    return RunResult(result["outcome"], result["exit_status"], answer.stdout, answer.stderr, result)


def execute(
    workspace: str,
    command: Command,
    input: bytes,
    env: Mapping[str, str] | None,
    on_output: OnOutput | None,
    **options: Option,
) -> Call[RunResult]:
    if not command:
        raise BadInput("the command is empty")
    operands = [workspace, *_argv(command)]
    return Call(["exec"], options, operands, _ran, input, env, has_result=True, on_output=on_output)


def _on_file(workspace: str, script: str, arguments: Sequence[StrPath], data: bytes, user: str | None) -> Call[bytes]:
    def interpret(answer: Answer) -> bytes:
        if _ran(answer).exit_status:
            raise ProofboxError(answer.stderr.decode(errors="replace").strip())
        return answer.stdout

    operands = [workspace, "/bin/sh", "-c", script, "sh", *arguments]
    return Call(["exec"], {"user": user, "output": _LARGEST_FILE}, operands, interpret, data, has_result=True)


def read_file(workspace: str, path: StrPath, user: str | None) -> Call[bytes]:
    return _on_file(workspace, 'exec cat < "$1"', [path], b"", user)


def write_file(workspace: str, path: StrPath, data: str | bytes, mode: int | None, user: str | None) -> Call[bytes]:
    return _on_file(workspace, _WRITE, [path, "" if mode is None else f"{mode:o}"], _bytes(data), user)


def _on_host(path: StrPath) -> str:
    """Returns a path that cannot be taken for NAME:PATH. A trailing `/.` stays."""
    return os.path.join(os.getcwd(), path)


def upload(workspace: str, source: StrPath, target: StrPath) -> Call[None]:
    return Call(["cp"], {}, [_on_host(source), f"{workspace}:{os.fspath(target)}"], _nothing)


def download(workspace: str, source: StrPath, target: StrPath) -> Call[None]:
    return Call(["cp"], {}, [f"{workspace}:{os.fspath(source)}", _on_host(target)], _nothing)


def start_session(
    workspace: str,
    command: Command | None,
    size: tuple[int, int] | None,
    env: Mapping[str, str] | None,
    **options: Option,
) -> Call[str]:
    streams: dict[str, Option] = {"rows": size[0], "columns": size[1]} if size else {"no_terminal": True}
    return Call(["session", "start"], {**options, **streams}, [workspace, *_argv(command)], _word, env=env)


def on_session(verb: str, workspace: str, session: str, *more: int, input: str | bytes = b"") -> Call[None]:
    return Call(["session", verb], {}, [workspace, session, *map(str, more)], _nothing, _bytes(input))


def read_session(workspace: str, session: str, wait: float | None, until: str | None) -> Call[SessionOutput]:
    def interpret(answer: Answer) -> SessionOutput:
        if answer.result is None:
            raise answer.error()
        end = answer.result["end"] or {}
        return SessionOutput(
            stdout=answer.stdout,
            stderr=answer.stderr,
            matched=answer.result["matched"],
            dropped=answer.result["dropped"],
            exit_status=end.get("exit_status"),
            outcome=end.get("outcome"),
        )

    # A millisecond is the shortest time that the binary takes.
    options = {"wait": None if wait is None else max(wait, 0.001), "until": until}
    return Call(["session", "read"], options, [workspace, session], interpret, has_result=True)


def _bytes(data: str | bytes) -> bytes:
    return data.encode() if isinstance(data, str) else data
