"""Finds and runs the binary."""

from __future__ import annotations

import logging
import os
import shutil
import subprocess
import threading
from collections import deque
from collections.abc import Mapping, Sequence
from contextlib import suppress
from importlib import metadata
from typing import IO, Union

StrPath = Union[str, "os.PathLike[str]"]
Option = Union[StrPath, float, Sequence[StrPath], None]

BAD_INPUT = 2
_FATAL = "proofbox: error: "


class ProofboxError(Exception):
    """proofbox could not do its job. A patch that fails is never an exception."""


class BadInput(ProofboxError):
    """An option or a file is wrong. The message names the cure."""


def binary() -> str:
    """Returns PROOFBOX_BINARY, else the binary that was installed with this package, else the one on PATH."""
    if chosen := os.environ.get("PROOFBOX_BINARY"):
        return os.path.abspath(chosen)
    installed = []
    with suppress(metadata.PackageNotFoundError):
        installed = [str(file.locate()) for file in metadata.files("proofbox") or [] if file.name == "proofbox"]
    for name in [*installed, "proofbox"]:
        if found := shutil.which(name):
            return os.path.abspath(found)
    raise ProofboxError("there is no proofbox binary; install the wheel, or name one in PROOFBOX_BINARY")


def grading_options(*, strict: bool, reference: bool) -> dict[str, Option]:
    """Returns the flags for the checks that are on unless they are turned off."""
    return {"no_strict": not strict, "no_reference": not reference}


def command_line(name: str, options: Mapping[str, Option], operands: StrPath | Sequence[StrPath]) -> list[str]:
    return [binary(), name, *flags_of(options), "--", *words_of(operands)]


def flags_of(options: Mapping[str, Option]) -> list[str]:
    words = []
    for key, value in options.items():
        flag = "--" + key.replace("_", "-")
        if value is True:
            words.append(flag)
        elif value is not None and value is not False:
            words += [f"{flag}={word}" for word in words_of(value)]
    return words


def words_of(value: StrPath | float | Sequence[StrPath]) -> list[str]:
    if isinstance(value, (str, os.PathLike)):
        return [os.fspath(value)]
    if isinstance(value, Sequence):
        return [os.fspath(each) for each in value]
    return [str(value)]


def failure(status: int, stderr: str) -> ProofboxError:
    kind = BadInput if status == BAD_INPUT else ProofboxError
    return kind(f"proofbox ended with status {status}\n{stderr}".rstrip())


class Process:
    """A proofbox whose standard error is logged, with its last lines kept for an exception."""

    def __init__(self, words: Sequence[str]) -> None:
        self._child = subprocess.Popen(words, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.PIPE)
        assert self._child.stdin and self._child.stdout
        self.input = self._child.stdin
        self.output = self._child.stdout
        self._last_lines: deque[str] = deque(maxlen=20)
        self._has_failed = False
        self._listener = threading.Thread(target=self._listen, args=[self._child.stderr], daemon=True)
        self._listener.start()

    def _listen(self, stderr: IO[bytes]) -> None:
        with stderr:
            for raw in stderr:
                line = raw.decode(errors="replace").rstrip()
                self._last_lines.append(line)
                self._has_failed |= line.startswith(_FATAL)
                logging.getLogger("proofbox").info("%s", line)

    def wait(self) -> ProofboxError | None:
        """Returns the error that it ended with. Status 1 by itself only says that some result has no verdict."""
        status = self._child.wait()
        self._listener.join()
        if status in (0, 1) and not self._has_failed:
            return None
        return failure(status, "\n".join(self._last_lines))

    def interrupt(self) -> None:
        self._child.terminate()

    def stop(self) -> None:
        self.interrupt()
        self.wait()

    def close(self) -> None:
        self.stop()
        self.output.close()
        with suppress(BrokenPipeError):
            self.input.close()
