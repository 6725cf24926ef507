"""A Harbor task that `proofbox convert` wrote: the workspace that its agent gets, and the grading of the changes."""

from __future__ import annotations

import asyncio
import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

from ._process import BadInput, Option, ProofboxError
from ._results import Result
from ._scorer import Scorer

SETTINGS = "proofbox.json"
_FORMAT = 1
# Each of these names a file in the task, and stands for that flag.
_FILE_FLAGS = {"recipe": "recipe", "log_parsers": "log_parsers", "rootfs_file": "rootfs"}
# A task may be a stranger's, so it cannot set any flag that would open the sandbox.
_ENVIRONMENT_FLAGS = {"dialect", "repos", "rootfs", "images", "namespace", "image_tag", *_FILE_FLAGS}
_VERDICT_FLAGS = {"strict", "reference", "fuzzy", "retries", "timeout", "memory", "pids", "cpus", "disk", "output"}

_grading_slots: WeakKeyDictionary[asyncio.AbstractEventLoop, asyncio.Semaphore] = WeakKeyDictionary()


class ConvertedTask:
    def __init__(self, environment_folder: Path, overrides: Mapping[str, Option]) -> None:
        """`overrides` are the flags that suit this host, such as where its clones are."""
        self._file = environment_folder / SETTINGS
        self._tests = (environment_folder.parent / "tests").resolve()
        try:
            settings = json.loads(self._file.read_bytes())
            if settings["format"] != _FORMAT:
                raise BadInput(f"{self._file}: has format {settings['format']}; upgrade proofbox")
            self._instance_id: str = settings["instance_id"]
            self._verdict_flags = self._checked(settings["verdict"], _VERDICT_FLAGS)
            flags = self._checked(settings["environment"], _ENVIRONMENT_FLAGS)
        except (ValueError, KeyError, TypeError) as error:
            raise BadInput(f"{self._file}: is damaged ({error!r}); run `proofbox convert` again") from None
        for key, flag in _FILE_FLAGS.items():
            if name := flags.pop(key, None):
                flags[flag] = self._own_file(name)
        self.row = self._own_file("row.jsonl")
        self.flags = {**flags, **overrides}

    def _checked(self, flags: Mapping[str, Any], known: set[str]) -> dict[str, Any]:
        if unknown := sorted(set(flags) - known):
            raise BadInput(f"{self._file}: a task cannot set {', '.join(unknown)}; remove it")
        return dict(flags)

    def _own_file(self, name: str) -> Path:
        path = (self._tests / name).resolve()
        if not path.is_relative_to(self._tests):
            raise BadInput(f"{self._file}: {name} is outside the task's tests folder; copy it there")
        return path

    async def grade(self, patch: str, **flags: Option) -> Result:
        """Returns a result that has a verdict. A fault of the host or of the instance raises ProofboxError."""
        # With more gradings than cores, tests would meet time limits that they do not meet under `eval`.
        slots = asyncio.Semaphore(len(os.sched_getaffinity(0)))
        async with _grading_slots.setdefault(asyncio.get_running_loop(), slots):
            options = {**self.flags, **self._verdict_flags, **flags, "jobs": 1, "log_tail": "256K", "max_line": "1G"}
            scorer = await asyncio.to_thread(Scorer, self.row, **options)
            try:
                candidate = scorer.submit({"instance_id": self._instance_id, "model_patch": patch})
                result = await asyncio.wrap_future(candidate)
            finally:
                await asyncio.to_thread(scorer.close, wait=False)
        if result["resolved"] is None:
            raise ProofboxError(f"there is no verdict: {result['reason']}")
        return result


def write_verdict(folder: Path, result: Result) -> None:
    """Writes the files that the task's `test.sh` reads."""
    folder.mkdir()
    (folder / "reward.txt").write_text("1\n" if result["resolved"] else "0\n")
    (folder / "result.json").write_text(json.dumps(result, indent=2) + "\n")
    parts = [result.get("log_tail"), result["outcome"], result["reason"]]
    (folder / "summary.txt").write_text("".join(f"{part}\n" for part in parts if part), encoding="utf-8")
