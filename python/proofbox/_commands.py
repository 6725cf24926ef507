"""`proofbox eval` and `proofbox run`."""

from __future__ import annotations

import json
import os
import subprocess
import tempfile
from collections.abc import Iterable, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from ._process import Option, Process, StrPath, command_line, failure, grading_options
from ._results import Candidate, Result


def evaluate(
    dataset: StrPath | Sequence[StrPath],
    predictions: StrPath | Iterable[Candidate],
    *,
    strict: bool = True,
    reference: bool = True,
    out: StrPath | None = None,
    **options: Option,
) -> list[Result]:
    """Grades a file of predictions, a list of them, or "gold", and returns the results in the order of the input.

    `strict=False` gives the benchmark's own decision, and `reference=False` leaves out the run of each instance's own
    fix. Logs and reports are kept only if `out` names a folder.
    """
    with tempfile.TemporaryDirectory(prefix="proofbox-") as folder:
        if isinstance(predictions, (str, os.PathLike)):
            path = Path(predictions)
        else:
            path = Path(folder, "predictions.jsonl")
            with path.open("w") as file:
                file.writelines(json.dumps(prediction) + "\n" for prediction in predictions)
        options = {
            **grading_options(strict=strict, reference=reference),
            **options,
            "out": out or folder,
            "predictions": path,
            "json": True,
        }
        with closing(Process(command_line("eval", options, dataset))) as process:
            results: list[Result] = [json.loads(line) for line in process.output if line.endswith(b"\n")]
            if error := process.wait():
                raise error
    return sorted(results, key=lambda result: result["index"])


@dataclass(frozen=True)
class RunResult:
    outcome: Literal["exited", "signalled", "timeout", "out_of_memory", "limit_exceeded", "infra_error"]
    exit_status: int
    stdout: bytes
    stderr: bytes
    record: dict[str, Any]


def run(command: Sequence[StrPath], *, input: bytes = b"", **options: Option) -> RunResult:
    """Runs a command in a sandbox, on a copy-on-write view of `checkout` or the current directory."""
    with tempfile.TemporaryDirectory(prefix="proofbox-") as folder:
        result = Path(folder, "result.json")
        words = command_line("run", {**options, "result": result}, command)
        ran = subprocess.run(words, input=input, capture_output=True, check=False)
        if not result.exists() or not result.stat().st_size:
            raise failure(ran.returncode, ran.stderr[-4000:].decode(errors="replace"))
        record = json.loads(result.read_bytes())
    return RunResult(record["outcome"], record["exit_status"], ran.stdout, ran.stderr, record)
