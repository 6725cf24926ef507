"""`proofbox score`, kept running."""

from __future__ import annotations

import json
import re
import threading
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass
from queue import SimpleQueue
from typing import Any, final

from ._process import Option, Process, ProofboxError, StrPath, command_line, grading_options
from ._results import Candidate, Result

_NO_ID = object()
# JSON this short is neither nested too deeply nor too large a number for the binary.
_LONGEST_ID = 250


@dataclass(frozen=True)
class _Pending:
    future: Future[Result]
    id: Any


def _encode(candidate: Candidate) -> bytes:
    """Returns a line of input. An id may be any object, so it is sent, for the journal, only if it is short JSON."""
    keys = dict(candidate)
    if not _is_short_json(keys.get("id")):
        del keys["id"]
    # Escaping all but ASCII lets a lone surrogate through, which the binary takes for the byte that it stands for.
    return json.dumps(keys, ensure_ascii=True).encode() + b"\n"


def _is_short_json(value: object) -> bool:
    try:
        return len(json.dumps(value, allow_nan=False, ensure_ascii=False).encode()) <= _LONGEST_ID
    except (TypeError, ValueError, RecursionError):
        return False


@final
class Scorer:
    """Grades candidates as they come. Threads may share one; close it, or use it in a `with`.

    `strict=False` gives the benchmark's own decision, and `reference=False` leaves out the run of each instance's own
    fix. `log_tail`, in bytes or like "4K", asks for the end of the failing step's log. `out` names a folder in which to
    keep a journal for `proofbox report`.
    """

    def __init__(
        self,
        dataset: StrPath | Sequence[StrPath],
        *,
        strict: bool = True,
        reference: bool = True,
        log_tail: int | str | None = None,
        out: StrPath | None = None,
        queue: int = 1024,
        **options: Option,
    ) -> None:
        options = {
            **grading_options(strict=strict, reference=reference),
            **options,
            "log_tail": log_tail,
            "out": out,
            "queue": queue,
        }
        self._queue = queue
        # The key is a candidate's position in the stream, which comes back as its result's `index`.
        self._pending: dict[int, _Pending] = {}
        self._ended: ProofboxError | None = None
        self._changed = threading.Condition()
        self._submitting = threading.Lock()
        self._writing = threading.Lock()
        self._process = Process(command_line("score", options, dataset))
        try:
            # The result of this bad line says that the dataset is loaded.
            self._write(b"{}\n")
            if not self._process.output.readline():
                raise self._process.wait() or ProofboxError("proofbox ended at once")
        except BaseException:
            self._process.close()
            raise
        self._position = 1
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    def submit(self, candidate: Candidate) -> Future[Result]:
        """Waits while `queue` candidates are owed a result. Cancelling the future stops the grading, even midway.

        Callbacks of the future run on the thread that reads results, so they must not wait or submit.
        """
        future: Future[Result] = Future()
        with self._submitting:
            position = self._position
            line = _encode(candidate)
            with self._changed:
                # Waiting here, rather than in the pipe, keeps the way clear for cancellations.
                self._changed.wait_for(lambda: len(self._pending) < self._queue or self._ended)
            self._send(position, line, _Pending(future, candidate.get("id", _NO_ID)))
        future.add_done_callback(lambda done: self._cancel(position) if done.cancelled() else None)
        return future

    def score(self, candidates: Iterable[Candidate]) -> Iterator[Result]:
        """Yields the results as they finish. Closing the iterator early cancels the rest."""
        finished: SimpleQueue[Future[Result]] = SimpleQueue()
        unfinished: set[Future[Result]] = set()

        def take() -> Result:
            future = finished.get()
            unfinished.remove(future)
            return future.result()

        try:
            for candidate in candidates:
                future = self.submit(candidate)
                unfinished.add(future)
                future.add_done_callback(finished.put)
                while len(unfinished) >= self._queue or not finished.empty():
                    yield take()
            while unfinished:
                yield take()
        finally:
            for future in unfinished:
                future.cancel()

    def cancel(self, id: Any) -> None:
        """Every candidate that has this id and no verdict yet gets a result whose `error` is "cancelled"."""
        with self._changed:
            positions = [position for position, pending in self._pending.items() if pending.id == id]
        for position in positions:
            self._cancel(position)

    def close(self, *, wait: bool = True) -> None:
        """Without `wait`, what is still owed gets a result whose `error` is "interrupted", or else an exception."""
        try:
            with self._changed:
                self._ended = self._ended or ProofboxError("the scorer is closed")
                self._changed.notify_all()
                self._changed.wait_for(lambda: not (wait and self._pending))
        finally:
            # Closing its input would not do: a forked child of ours may hold that pipe too.
            self._process.stop()
            self._reader.join()
            self._process.close()

    def __enter__(self) -> Scorer:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self.close(wait=kind is None)

    def _send(self, position: int, line: bytes, pending: _Pending) -> None:
        try:
            with self._changed:
                if self._ended:
                    raise self._ended
                self._pending[position] = pending
            self._position += 1
            self._write(line)
        except BaseException:
            # After half a line, as when a signal handler raises, every later result would go to the wrong candidate.
            if position in self._pending:
                self._ended = self._ended or ProofboxError("a candidate was only partly sent; start a new Scorer")
                self._process.interrupt()
            raise

    def _cancel(self, position: int) -> None:
        self._write(b'{"cancel_index": %d}\n' % position)

    def _write(self, line: bytes) -> None:
        # If proofbox has ended or been closed, the reader tells everyone.
        with self._writing, suppress(BrokenPipeError, ValueError):
            self._process.input.write(line)
            self._process.input.flush()

    def _read(self) -> None:
        for line in self._process.output:
            if line.endswith(b"\n"):
                self._deliver(json.loads(line))
        error = self._process.wait() or ProofboxError("proofbox has ended")
        with self._changed:
            self._ended = self._ended or error
            lost = self._pending
            self._pending = {}
            self._changed.notify_all()
        for pending in lost.values():
            if pending.future.set_running_or_notify_cancel():
                pending.future.set_exception(error)

    def _deliver(self, result: Result) -> None:
        with self._changed:
            pending = self._pending.pop(result["index"])
            self._changed.notify_all()
        result["index"] -= 1
        if "error" in result:
            # The caller wrote no lines, and this number counts our own too.
            result["reason"] = re.sub(r"^line \d+: ", "", result["reason"])
        if pending.id is not _NO_ID:
            result["id"] = pending.id
        if pending.future.set_running_or_notify_cancel():
            pending.future.set_result(result)
