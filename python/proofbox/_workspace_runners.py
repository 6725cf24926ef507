"""Runs a workspace's calls, blocking or with asyncio. Neither takes a thread for the streams.

A call that is cut short kills its `proofbox`, and with that the command.
"""

from __future__ import annotations

import asyncio
import json
import os
import selectors
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Literal, TypeVar

from ._workspace_calls import Answer, Call

T = TypeVar("T")
_CHUNK = 1 << 16


class _Running:
    """A call whose process has been started, and whose streams do not block."""

    def __init__(self, call: Call[T], result: IO[bytes]) -> None:
        self._on_output = call.on_output
        self._result = result
        self._unsent = memoryview(call.input)
        self.child = subprocess.Popen(
            call.words(f"/dev/fd/{result.fileno()}" if call.has_result else None),
            pass_fds=[result.fileno()],
            env=call.environment(),
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
        )
        assert self.child.stdin and self.child.stdout and self.child.stderr
        self.stdin = self.child.stdin
        self.outputs: dict[int, Literal["stdout", "stderr"]] = {
            self.child.stdout.fileno(): "stdout",
            self.child.stderr.fileno(): "stderr",
        }
        self._printed = {"stdout": bytearray(), "stderr": bytearray()}
        for fd in [self.stdin.fileno(), *self.outputs]:
            os.set_blocking(fd, False)

    def write(self) -> bool:
        """Sends some input, and returns whether any is left."""
        try:
            self._unsent = self._unsent[os.write(self.stdin.fileno(), self._unsent[:_CHUNK]) :]
        except BlockingIOError:
            return True
        except BrokenPipeError:
            return False
        return bool(self._unsent)

    def read(self, fd: int) -> bool:
        """Takes some output, and returns whether there may be more."""
        try:
            data = os.read(fd, _CHUNK)
        except BlockingIOError:
            return True
        self._printed[self.outputs[fd]] += data
        if data and self._on_output:
            self._on_output(self.outputs[fd], data)
        return bool(data)

    def answer(self) -> Answer:
        """Waits for the process. Its streams close only as it exits, so after that this takes no time."""
        status = self.child.wait()
        result = json.loads(self._result.read() or b"null")
        return Answer(status, bytes(self._printed["stdout"]), bytes(self._printed["stderr"]), result)


@contextmanager
def _started(call: Call[T]) -> Iterator[_Running]:
    # The file has no name, so nothing is left of it if this process is killed.
    with tempfile.TemporaryFile() as result:
        running = _Running(call, result)
        with running.child:
            try:
                yield running
            finally:
                running.child.kill()


def run(call: Call[T]) -> T:
    with _started(call) as running, selectors.DefaultSelector() as selector:
        selector.register(running.stdin, selectors.EVENT_WRITE)
        for fd in running.outputs:
            selector.register(fd, selectors.EVENT_READ)
        while selector.get_map():
            for key, _ in selector.select():
                if key.fd in running.outputs:
                    if not running.read(key.fd):
                        selector.unregister(key.fd)
                elif not running.write():
                    selector.unregister(key.fd)
                    running.stdin.close()
        return call.interpret(running.answer())


async def run_async(call: Call[T]) -> T:
    loop = asyncio.get_running_loop()
    closed: asyncio.Future[None] = loop.create_future()

    def feed() -> None:
        if not running.write():
            loop.remove_writer(running.stdin.fileno())
            running.stdin.close()

    def drain(fd: int) -> None:
        if closed.done():
            return
        try:
            if not running.read(fd):
                loop.remove_reader(fd)
                open_outputs.remove(fd)
        except Exception as error:  # noqa: BLE001 (it is `on_output`'s, and goes to the caller)
            closed.set_exception(error)
        if not open_outputs:
            closed.set_result(None)

    with _started(call) as running:
        open_outputs = set(running.outputs)
        loop.add_writer(running.stdin.fileno(), feed)
        for fd in open_outputs:
            loop.add_reader(fd, drain, fd)
        try:
            await closed
        finally:
            for fd in open_outputs:
                loop.remove_reader(fd)
            if not running.stdin.closed:
                loop.remove_writer(running.stdin.fileno())
        return call.interpret(running.answer())
